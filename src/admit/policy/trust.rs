//! The operator's consent to what one workspace's tasks ask for above the ceiling.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Access, BuiltIn, Derived, Origin, PathRule, PathRules, Priority};
use crate::admit::fingerprint::{Bytes, hash};
use crate::contract::plan::{Plan, Subject};
use crate::digest::sha256;
use crate::host::{Host, make_private};

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("cannot write the trust record {path}: {cause}")]
pub struct TrustError {
    path: PathBuf,
    cause: io::Error,
}

/// Consent to one task or workflow, as it was when it was shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trusted {
    pub subject: Subject,
    /// The monorepo members that it was asked of.
    pub members: Vec<PathBuf>,
    /// What the operator was shown.
    pub grants: Vec<String>,
    /// One for each way to run it, such as with and without its dependencies.
    pub fingerprints: Vec<String>,
}

/// What records are sorted and found by. Every command is the agent's one shell.
fn key(subject: &Subject) -> (u8, &str) {
    match subject {
        Subject::Task(name) => (0, name),
        Subject::Workflow(name) => (1, name),
        Subject::Command(_) => (2, ""),
    }
}

/// Added to the code of a pattern.
const PATTERN: u8 = 16;

/// Stored fingerprints depend on these numbers.
fn stored_code(access: Access) -> u8 {
    match access {
        Access::Hide => 0,
        Access::Protect => 1,
        Access::Read => 2,
        Access::Write => 3,
        Access::WriteIfExists => 4,
    }
}

/// The trust record of one workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trust {
    version: u32,
    /// For whoever reads the file. The fingerprints bind it.
    workspace: String,
    /// Sorted by subject.
    trusted: Vec<Trusted>,
}

impl Trust {
    /// A hash of all that decides what a plan runs and what it is granted. Comments, line numbers
    /// and tasks outside the closure are not part of it, nor is anything that the caller typed.
    pub fn fingerprint(plan: &Plan, derived: &[Derived]) -> String {
        Self::hash_with(plan, derived, |node| &node.grants.paths)
    }

    /// The hash of a record from before a task's `protect` and `hide` added to the top-level ones.
    /// That consent was to more than the task gets now.
    fn older_fingerprint(plan: &Plan, derived: &[Derived]) -> String {
        Self::hash_with(plan, derived, |node| node.own_paths.as_ref().unwrap_or(&node.grants.paths))
    }

    fn hash_with(plan: &Plan, derived: &[Derived], rules: fn(&Derived) -> &PathRules) -> String {
        let asked = derived.iter().flat_map(|node| &node.objections.needs_trust);
        let asked: Vec<_> = asked.map(|ask| ask.value.to_string()).collect();
        let workspace = Bytes(plan.workspace.as_os_str());
        if let Subject::Command(_) = plan.subject {
            // The operator types the command and its flags, so the contract alone is bound.
            return hash(&[&workspace, &plan.contract_hash, &asked]);
        }
        let mut paths = Vec::new();
        for rules in derived.iter().map(rules) {
            let is_bound = |rule: &PathRule| {
                rule.priority < Priority::Operator
                    && rule.origin != Origin::BuiltIn(BuiltIn::Protected)
            };
            let stated = rules.all().iter().filter(|rule| is_bound(rule));
            paths.extend(stated.map(|rule| (&rule.path, stored_code(rule.access))));
            let patterns =
                rules.names().patterns().iter().map(|it| &it.rule).filter(|it| is_bound(it));
            paths.extend(patterns.map(|rule| (&rule.path, PATTERN + stored_code(rule.access))));
        }
        let unconfined: Vec<_> = derived.iter().map(|node| node.grants.unconfined).collect();
        hash(&[&workspace, &asked, &paths, &unconfined, &plan.subject, &plan.roots, &plan.nodes])
    }

    pub fn admits(&self, plan: &Plan, derived: &[Derived]) -> bool {
        let has = |hash| self.of(&plan.subject).iter().any(|it| it.fingerprints.contains(&hash));
        has(Self::fingerprint(plan, derived)) || has(Self::older_fingerprint(plan, derived))
    }

    /// The consent that was given to `subject`, even if it no longer fits.
    pub fn of(&self, subject: &Subject) -> &[Trusted] {
        let from = self.trusted.partition_point(|trusted| key(&trusted.subject) < key(subject));
        let length =
            self.trusted[from..].partition_point(|trusted| key(&trusted.subject) == key(subject));
        &self.trusted[from..from + length]
    }

    fn path(host: &Host, workspace: &Path) -> PathBuf {
        host.state
            .join("trust")
            .join(sha256(workspace.as_os_str().as_bytes()))
            .with_extension("json")
    }

    /// A record that cannot be read or understood consents to nothing, and `trust` replaces it.
    pub fn load(host: &Host, workspace: &Path) -> Self {
        let bytes = fs::read(Self::path(host, workspace)).unwrap_or_default();
        serde_json::from_slice::<Self>(&bytes)
            .ok()
            .filter(|trust| trust.version == VERSION)
            .unwrap_or_default()
    }

    /// Replaces the workspace's record, all at once, by this one with `newer` laid over it.
    pub fn store(
        &self,
        host: &Host,
        workspace: &Path,
        newer: Vec<Trusted>,
    ) -> Result<(), TrustError> {
        let mut trusted: Vec<_> = newer.into_iter().chain(self.trusted.iter().cloned()).collect();
        trusted.sort_by(|a, b| (key(&a.subject), &a.members).cmp(&(key(&b.subject), &b.members)));
        trusted.dedup_by(|a, b| key(&a.subject) == key(&b.subject) && a.members == b.members);
        let path = Self::path(host, workspace);
        let record = Self { version: VERSION, workspace: workspace.display().to_string(), trusted };
        let draft = path.with_extension(std::process::id().to_string());
        let write = || {
            make_private(&host.state.join("trust"))?;
            fs::write(&draft, serde_json::to_vec_pretty(&record)?)?;
            fs::rename(&draft, &path)
        };
        write().map_err(|cause| TrustError { path: path.clone(), cause })
    }
}
