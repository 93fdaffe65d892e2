//! The lines of contract that would grant what a task was denied.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Denial, DenialKind, Operation};
use crate::admit::policy::{
    AccessKind, Capability, Operator, PathRules, PathStatus, Protections, paths_of,
};
use crate::contract::plan::{Node, NodeKind, Plan};
use crate::contract::{Destination, Located};
use crate::host::Host;

/// The reason of a denial that `git: commit` would lift.
pub(crate) const NEEDS_COMMIT: &str = "the repository is read-only without `git: commit`";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remedy {
    pub task: String,
    /// Whole values for keys of the task's `sandbox` block, since a task's key replaces the
    /// contract's. For `exec`, only what is missing.
    pub sandbox: BTreeMap<String, Vec<String>>,
    /// Some of it is above the ceiling.
    pub needs_trust: bool,
    /// The targets that no grant would allow.
    pub ungrantable: Vec<String>,
}

impl Remedy {
    pub(crate) fn new(
        plan: &Plan,
        node: &Node,
        denials: &[&Denial],
        operator: &Operator,
        host: &Host,
    ) -> Self {
        let mut remedy = Self { task: node.label(), ..Self::default() };
        let (protections, rules) = (Protections::of(plan), paths_of(plan, node, operator, host));
        // A path or host that was denied for a reason of its own was not for want of a grant.
        let explained = |denial: &Denial| {
            denial.kind != DenialKind::Syscall && denial.reason.is_some() && denial.grant.is_none()
        };
        for denial in denials.iter().filter(|denial| !denial.incidental) {
            if denial.reason.as_deref() == Some(NEEDS_COMMIT) {
                remedy.sandbox.insert("git".to_owned(), vec!["commit".to_owned()]);
                continue;
            } else if explained(denial) {
                continue;
            }
            let wanted = wanted(denial, &protections, &rules)
                .filter(|wanted| operator.forbids(wanted, host).is_none());
            let Some((key, entry)) = wanted.as_ref().and_then(|wanted| entry(wanted, plan, host))
            else {
                remedy.ungrantable.push(denial.target.clone());
                continue;
            };
            let list =
                remedy.sandbox.entry(key.to_owned()).or_insert_with(|| Self::stated(node, key));
            if !list.contains(&entry) {
                list.push(entry);
            }
            // Trust is bound to the grants of a task that has a secret.
            let is_bound = node.sandbox.secrets.iter().flatten().any(|secret| {
                let secret = Capability::Secret(secret.value.clone());
                !operator.is_under_ceiling(&secret, &plan.workspace)
                    && !operator.allows(node, &secret)
            });
            remedy.needs_trust |= node.kind != NodeKind::Command
                && wanted.is_some_and(|wanted| {
                    is_bound
                        || !operator.is_under_ceiling(&wanted, &plan.workspace)
                            && !operator.allows(node, &wanted)
                });
        }
        remedy
    }

    /// What `key` holds now.
    pub(crate) fn stated(node: &Node, key: &str) -> Vec<String> {
        let paths = |list: &[Located<PathBuf>]| {
            list.iter().map(|path| path.value.display().to_string()).collect()
        };
        match key {
            _ if node.kind == NodeKind::Command => Vec::new(),
            "read" => node.sandbox.read.as_deref().map(paths).unwrap_or_default(),
            "sockets" => node.sandbox.sockets.as_deref().map(paths).unwrap_or_default(),
            "devices" => node.sandbox.devices.as_deref().map(paths).unwrap_or_default(),
            "write" => node.sandbox.write.as_deref().map_or_else(|| vec![".".to_owned()], paths),
            _ => node.sandbox.network.iter().flatten().map(|to| to.value.to_string()).collect(),
        }
    }

    /// The value of one key of `sandbox`, as a contract writes it.
    pub(crate) fn as_yaml(key: &str, list: &[String]) -> String {
        let quoted = list.iter().map(|entry| serde_json::Value::from(entry.as_str()).to_string());
        match key {
            "git" => list.concat(),
            _ => format!("[{}]", Vec::from_iter(quoted).join(", ")),
        }
    }
}

fn wanted(denial: &Denial, protections: &Protections, rules: &PathRules) -> Option<Capability> {
    let path = PathBuf::from(&denial.target);
    let is_device = path.metadata().is_ok_and(|found| {
        found.file_type().is_char_device() || found.file_type().is_block_device()
    });
    match denial.kind {
        DenialKind::Read | DenialKind::Write if is_device => Some(Capability::Device(path)),
        DenialKind::Connect if path.is_absolute() => Some(Capability::Socket(path)),
        DenialKind::Read => {
            Some(Capability::Read { lifted_protection: protections.against_reading(&path), path })
        }
        DenialKind::Write => {
            // A grant of a missing file would make a directory of it.
            let in_place = path.exists() && !denial.operation.is_some_and(Operation::changes_dir);
            let grantable = match restricted(rules, &path) {
                _ if in_place => &path,
                Some(restricted) => restricted,
                None if is_restricted_itself(rules, &path) => return None,
                None => path.parent()?,
            };
            let lifted_protection = protections.against_writing(grantable);
            // A wider grant lifts no protection, and nobody means to grant the whole disk.
            if lifted_protection.is_none() && protections.against_writing(&path).is_some() {
                return None;
            }
            grantable.parent()?;
            Some(Capability::Write { path: grantable.to_owned(), lifted_protection })
        }
        DenialKind::Connect => Destination::asked_for(&denial.target).map(Capability::Network),
        DenialKind::Request => denial.grant.as_ref()?.parse().ok().map(Capability::Network),
        DenialKind::Syscall => None,
    }
}

/// What must be granted by name before `path` can be made, replaced or removed.
fn restricted<'a>(rules: &PathRules, path: &'a Path) -> Option<&'a Path> {
    let decision = rules.decide(path, AccessKind::Write);
    let is_named = rules.names().covering(path).iter().any(|(at, _)| *at == path);
    match decision.status {
        PathStatus::Protected | PathStatus::Hidden if is_named => Some(path),
        PathStatus::Protected | PathStatus::Hidden if decision.levels_up == 0 && path.exists() => {
            Some(path)
        }
        _ => None,
    }
}

/// Whether a rule names this very path, so that a grant of its folder would change nothing.
fn is_restricted_itself(rules: &PathRules, path: &Path) -> bool {
    rules.at(path).iter().any(|rule| !rule.access.grants())
}

fn entry(wanted: &Capability, plan: &Plan, host: &Host) -> Option<(&'static str, String)> {
    let portable =
        |path: &Path| match (path.strip_prefix(&plan.workspace), path.strip_prefix(&host.home)) {
            (Ok(inside), _) if inside.as_os_str().is_empty() => ".".to_owned(),
            (Ok(inside), _) => inside.display().to_string(),
            (_, Ok(at_home)) => format!("~/{}", at_home.display()),
            _ => path.display().to_string(),
        };
    match wanted {
        Capability::Read { path, .. } => Some(("read", portable(path))),
        Capability::Write { path, .. } => Some(("write", portable(path))),
        Capability::Socket(path) => Some(("sockets", portable(path))),
        Capability::Device(path) => Some(("devices", portable(path))),
        Capability::Network(to) => Some(("network", to.to_string())),
        _ => None,
    }
}
