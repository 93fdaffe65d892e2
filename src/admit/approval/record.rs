//! A request, and what becomes of it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::VERSION;
use crate::admit::gate::{Refusal, command_line};
use crate::contract::plan::{Lane, Request};

/// A request as it was filed. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Also that of its receipt.
    pub id: String,
    pub requester: String,
    pub requested_at: String,
    pub workspace: String,
    /// The flags that select the same contract and policy.
    pub flags: Vec<String>,
    pub target: String,
    pub inputs: BTreeMap<String, String>,
    pub arguments: Vec<String>,
    pub skip_deps: bool,
    pub reason: String,
    pub duration_seconds: u64,
    pub approvers: Vec<String>,
    pub contract_snapshot_hash: Option<String>,
    /// Each task that would run, with its commands and grants.
    pub closure: Value,
    pub fingerprint: String,
    pub refusal: Refusal,
}

impl Record {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.duration_seconds)
    }

    /// What was asked of `target`.
    pub fn request(&self) -> Request {
        Request {
            skip_deps: self.skip_deps,
            inputs: self.inputs.clone().into_iter().collect(),
            arguments: self.arguments.iter().map(Into::into).collect(),
            ..Request::new(Lane::Agent)
        }
    }

    /// What an approver types, in the workspace.
    pub fn approve_command(&self) -> String {
        let words = ["approve", &self.id, "--key", "KEY"];
        command_line(words.into_iter().chain(self.flags.iter().map(String::as_str)))
    }
}

/// What an approver signs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub version: u32,
    pub approved_at: String,
    pub expires_at: String,
    /// The digest of the workspace as the approver was shown it.
    pub files: String,
    pub request: Record,
}

impl Statement {
    /// An approval that begins now.
    pub fn new(request: Record, files: String) -> Self {
        let now = SystemTime::now();
        let [approved_at, expires_at] = [now, now + request.duration()]
            .map(|time| humantime::format_rfc3339_millis(time).to_string());
        Self { version: VERSION, approved_at, expires_at, files, request }
    }

    pub fn is_current(&self) -> bool {
        humantime::parse_rfc3339(&self.expires_at).is_ok_and(|end| SystemTime::now() < end)
    }
}

/// The end of a request. It has one at most.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "as", rename_all = "snake_case")]
pub enum Closing {
    Used { receipt: String },
    Rejected { by: String, reason: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    PendingApproval,
    Approved,
    Rejected,
    Expired,
    Used,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PendingApproval => "waiting for an approver",
            Self::Approved => "already approved",
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Used => "used, and admits only one run",
        })
    }
}

/// A request as it stands. Its signature has not been checked.
#[derive(Clone, Debug, Serialize)]
pub struct Filed {
    pub status: Status,
    #[serde(flatten)]
    pub record: Record,
    pub expires_at: Option<String>,
    pub closed: Option<Closing>,
}
