//! The record of one process that a run started, or tried to.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::guarantee::Guarantee;
use crate::verdict::Graded;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    pub task: String,
    /// As a shell reports it, 124 when a limit was hit, and at least 1 when output was lost.
    /// `None` when the task did not start.
    pub exit_code: Option<u8>,
    pub duration_ms: f64,
    /// The mechanism behind each guarantee, or `waived` or `observed`.
    pub guarantees: BTreeMap<Guarantee, Cow<'static, str>>,
    /// What it was granted, by the contract's keys. The built-in protections are left out.
    #[serde(default)]
    pub grants: BTreeMap<Cow<'static, str>, Vec<String>>,
    /// `None` for an unconfined task, and when the sandbox could not be built.
    pub probes: Option<Graded>,
    pub denials: Vec<Denial>,
    /// Each host and port that it was allowed to reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// Present when the task was traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// Protected paths that the task created, and that were renamed aside.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reverted: Vec<Reverted>,
    /// Names of the variables that the task was given. Never their values.
    #[serde(default)]
    pub variables: Vec<String>,
    /// The mechanism behind each limit that was set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<Limit, Cow<'static, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_hit: Option<Limit>,
    /// Known limits that applied here, and anything else that the reader should be told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What the task left behind that the user must hear of, even when it succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// For a task that failed with no denial: what it lacked, and may have needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub likely_causes: Vec<String>,
    /// Why the task did not start, with the fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Step {
    /// The denials that it would have met without `--observe network`.
    pub(crate) fn spared_denials(&self) -> impl Iterator<Item = Denial> {
        let observed = self.connections.iter().filter(|made| made.observed);
        observed.map(|made| Denial::new(DenialKind::Connect, made.to.clone(), None))
    }

    /// A task whose output is relayed may never see the error, so the step fails in its place.
    pub(crate) fn lose_output(&mut self, why: impl std::fmt::Display) {
        self.warnings.push(format!("some of the task's output was lost: {why}"));
        self.exit_code = self.exit_code.map(|code| code.max(1));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    Timeout,
    Memory,
    Processes,
}

/// A task's connections to one host and port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Connection {
    /// `HOST:PORT`.
    pub to: String,
    pub count: u64,
    /// No grant lists it: it was reached under `--observe network`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
    /// Known only where the relay reads the requests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<HttpRequest>,
}

/// Requests that were alike. It has no query and no header.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HttpRequest {
    pub method: String,
    pub path: String,
    /// What the task was answered. `None` when no answer came.
    pub status: Option<u16>,
    pub count: u64,
}

/// Something that the sandbox is known to have refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    pub kind: DenialKind,
    /// A path, `NAME`, `NAME:PORT`, `IP:PORT`, `METHOD HOST/PATH` or the name of a system call. The task chose it.
    pub target: String,
    /// Why, when that is more than "not granted".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What protects or hides the path: its line, or the reason for a built-in name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
    /// The name of the executable that made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// Programs try such things on every start and do well without, so no grant is suggested.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incidental: bool,
    /// For a request, the entry of `network` that would grant it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
}

impl Denial {
    pub(crate) fn new(kind: DenialKind, target: String, reason: Option<String>) -> Self {
        Self {
            kind,
            target,
            reason,
            rule: None,
            operation: None,
            program: None,
            incidental: false,
            grant: None,
        }
    }
}

/// What a task tried to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operation {
    /// See whether it exists.
    Look,
    Open,
    Run,
    Connect,
    Change,
    Create,
    Remove,
    Replace,
}

impl Operation {
    /// Whether it takes the right to write the directory above the path.
    pub(crate) fn changes_dir(self) -> bool {
        matches!(self, Self::Create | Self::Remove | Self::Replace)
    }
}

/// What a traced task made use of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trace {
    /// The granted paths, sockets and devices at or beneath which it used something. Absolute.
    pub paths: Vec<String>,
    /// The least that `write` would have to list for what it wrote. Absolute.
    pub written: Vec<String>,
    /// Each `HOST:PORT` that it was allowed to reach.
    pub hosts: Vec<String>,
    /// Those of `hosts` that a `registry:TOOL` stood for.
    pub registry_hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DenialKind {
    Read,
    Write,
    Connect,
    Syscall,
    Request,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reverted {
    pub path: String,
    /// Where it is now. Nothing was deleted.
    pub set_aside_as: String,
}
