//! What a proof found, and the latest one of each workspace in the state directory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::contract::plan::Lane;
use crate::digest::sha256;
use crate::disk::Dir;
use crate::guarantee::Guarantee;
use crate::host::{Host, make_private};
use crate::receipt::Step;
use crate::verdict::{Case, Verdict};

const VERSION: u32 = 1;
const DIR: &str = "proofs";

const NOT_PROVED: [&str; 4] = [
    "that every dangerous task was declared, or that each is rightly called safe or unsafe",
    "that nothing runs outside Pinfold",
    "that CI requires this check",
    "that the kernel has no flaw which a task could use",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub version: u32,
    pub ok: bool,
    pub verdict: Verdict,
    /// RFC 3339, in UTC.
    pub proved_at: String,
    #[serde(flatten)]
    pub findings: Findings,
    pub not_proved: Vec<String>,
}

/// A proof before its verdict.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// `None` when only fixtures were tried.
    pub contract_snapshot_hash: Option<String>,
    /// The one task that the proof was limited to.
    pub task: Option<String>,
    /// What the operator would do without. `guarantees` says which of these the host lacks.
    pub waived: Vec<Guarantee>,
    /// The mechanism behind each guarantee, or `waived`.
    pub guarantees: BTreeMap<Guarantee, Cow<'static, str>>,
    pub sandboxes: Vec<Sandbox>,
    pub cases: Vec<Entry>,
    /// What was not tried, and why.
    pub notes: Vec<String>,
}

/// One distinct set of grants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sandbox {
    /// The `group` of its cases.
    pub name: String,
    pub users: Vec<User>,
}

/// Something that runs in a sandbox, such as ``task `test` ``.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub lane: Lane,
}

impl User {
    pub const SHELL: &str = "the agent's shell";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// A sandbox's name, or one of the constants of this type.
    pub group: String,
    #[serde(flatten)]
    pub case: Case,
}

impl Entry {
    pub const FIXTURES: &str = "fixtures";
    pub const CANARIES: &str = "canaries";
    pub const PROBES: &str = "probes";
    pub const KNOCK_OUTS: &str = "knock-outs";
}

impl Findings {
    pub(super) fn add(&mut self, group: &str, cases: impl IntoIterator<Item = Case>) {
        self.cases.extend(cases.into_iter().map(|case| Entry { group: group.to_owned(), case }));
    }

    pub(super) fn note(&mut self, notes: impl IntoIterator<Item = String>) {
        self.notes.extend(notes);
    }

    /// A guarantee that one sandbox lacks is shown as waived for all.
    pub(super) fn learn_mechanisms(&mut self, step: &Step) {
        for (guarantee, mechanism) in &step.guarantees {
            if is_waived(step, *guarantee) || !self.guarantees.contains_key(guarantee) {
                self.guarantees.insert(*guarantee, mechanism.clone());
            }
        }
    }
}

pub(super) fn is_waived(step: &Step, guarantee: Guarantee) -> bool {
    step.guarantees.get(&guarantee).is_some_and(|mechanism| mechanism == "waived")
}

impl From<Findings> for Proof {
    fn from(mut findings: Findings) -> Self {
        findings.notes.sort_unstable();
        findings.notes.dedup();
        let cases: Vec<_> = findings.cases.iter().map(|entry| entry.case.clone()).collect();
        let verdict = Verdict::of(&cases);
        Self {
            version: VERSION,
            ok: verdict == Verdict::Pass,
            verdict,
            proved_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            findings,
            not_proved: NOT_PROVED.map(str::to_owned).into(),
        }
    }
}

impl Proof {
    /// The last proof of the workspace's whole contract, which may have changed since.
    pub fn latest(host: &Host, workspace: &Path) -> io::Result<Option<Self>> {
        let bytes = match std::fs::read(host.state.join(DIR).join(file_name(workspace))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        match serde_json::from_slice(&bytes)? {
            proof @ Self { version: VERSION, .. } => Ok(Some(proof)),
            _ => Err(io::Error::other("it is of another version; run `pinfold prove` again")),
        }
    }

    /// Makes this the latest.
    pub fn store(&self, host: &Host, workspace: &Path) -> io::Result<()> {
        let dir = host.state.join(DIR);
        make_private(&dir)?;
        Dir::open(&dir)?.put(file_name(workspace), &serde_json::to_vec(self)?[..], None)
    }
}

fn file_name(workspace: &Path) -> String {
    format!("{}.json", sha256(workspace.as_os_str().as_bytes()))
}
