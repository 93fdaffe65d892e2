//! What one node's grants amount to, in the terms that findings and differences share.

use std::path::Path;

use super::patterns::PATTERNS;
use crate::admit::policy::{Access, Grants, Origin, is_secret};
use crate::admit::policy::{AccessKind, PathStatus};
use crate::contract::plan::Node;
use crate::contract::{Destination, Limits, Location, Requests, Target};
use crate::paths::Within;
use crate::report::shown_path;
use crate::variables::is_harmless;

/// What the rules say of a path, least first. Links and the built-in view are not looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EffectiveAccess {
    Hidden,
    /// No rule covers it, so only the system's or a toolchain's profile could show it.
    Unlisted,
    Read,
    Write,
}

pub fn reach(grants: &Grants, workspace: &Path, path: &Path) -> EffectiveAccess {
    if grants.unconfined {
        return EffectiveAccess::Write;
    }
    if path.is_within(workspace) && !grants.lets_read(workspace, path) {
        return EffectiveAccess::Hidden;
    }
    match grants.paths.decide(path, AccessKind::Write).status {
        PathStatus::Allowed => EffectiveAccess::Write,
        PathStatus::Protected | PathStatus::ReadOnly => EffectiveAccess::Read,
        PathStatus::Hidden => EffectiveAccess::Hidden,
        PathStatus::Outside | PathStatus::Private => EffectiveAccess::Unlisted,
    }
}

pub fn line(origin: &Origin) -> Option<&Location> {
    match origin {
        Origin::Line(at) => Some(at),
        Origin::BuiltIn(_) | Origin::Flag => None,
    }
}

/// A credential that a node can read.
pub struct Secret<'a> {
    pub name: String,
    pub at: Option<&'a Location>,
}

pub fn secrets<'a>(
    node: &Node,
    grants: &'a Grants,
    workspace: &Path,
    home: &Path,
) -> Vec<Secret<'a>> {
    let marked = node.environment.declared.iter().filter(|variable| variable.secret);
    let marked: std::collections::HashSet<_> =
        marked.map(|variable| &variable.name.value).collect();
    let variables = grants.env.iter().filter(|name| {
        let name = &name.value;
        marked.contains(name) || !is_harmless(name) && PATTERNS.is_secret_variable(name)
    });
    let holds_credentials = |path: &Path| match path.strip_prefix(workspace) {
        Ok(inside) => is_secret(inside),
        Err(_) => PATTERNS.secret_files.iter().map(|file| home.join(file)).any(|file| {
            path.is_within(&file)
                || file.is_within(path) && reach(grants, workspace, &file) >= EffectiveAccess::Read
        }),
    };
    let files = grants
        .paths
        .without_denials()
        .filter(|rule| rule.access >= Access::Read && holds_credentials(&rule.path));
    (variables.map(|name| Secret { name: name.value.clone(), at: line(&name.origin) }))
        .chain(files.map(|rule| Secret {
            name: shown(&rule.path, workspace, home),
            at: line(&rule.origin),
        }))
        .collect()
}

/// A path as a contract would name it on any machine.
pub fn shown(path: &Path, workspace: &Path, home: &Path) -> String {
    match path.strip_prefix(home) {
        Ok(rest) if !path.is_within(workspace) => {
            format!("~/{}", rest.display()).trim_end_matches('/').to_owned()
        }
        _ => shown_path(path, workspace),
    }
}

/// The destinations that leave the machine.
pub fn egress(grants: &Grants) -> impl Iterator<Item = &Destination> {
    grants.network.iter().map(|to| &to.value).filter(|to| to.target != Target::Localhost)
}

/// Why a stranger may be at the other end of `to`, for a host that looks like one party's.
pub fn sharing(to: &Destination) -> Option<&'static str> {
    // Where the first segment of the path is spelled out, so is the owner.
    let names_an_owner = matches!((&to.requests, &to.target), (Requests::Only(_), Target::Name(_)))
        && to.to_string().split('/').nth(1).is_some_and(|first| !first.contains('*'));
    if names_an_owner {
        return None;
    }
    if let Target::Beneath(parent) = &to.target {
        let is_over = |name: &&str| {
            let front = name.strip_suffix(parent.as_str());
            front.is_some_and(|front| front.is_empty() || front.ends_with('.'))
        };
        if PATTERNS.shared_parents.iter().any(is_over) {
            return Some("anyone can get a name beneath it");
        }
    }
    let any_port = Destination::new(to.target.clone(), None);
    let is_covered = |host: &&str| host.parse().is_ok_and(|host| any_port.covers(&host));
    let named = matches!(to.target, Target::Name(_) | Target::Beneath(_) | Target::Address(_));
    let mut lists = PATTERNS.shared_hosts.iter();
    lists.find(|(_, hosts)| named && hosts.iter().any(is_covered)).map(|(why, _)| *why)
}

/// Whether whoever controls a task could be the one that listens at `to`.
pub fn is_open(to: &Destination) -> bool {
    to.target == Target::Public || sharing(to).is_some()
}

/// Each limit's name and, if it is set, its size and its words.
pub fn limit_words(limits: &Limits) -> [(&'static str, Option<(u128, String)>); 3] {
    let time =
        |time: std::time::Duration| (time.as_nanos(), humantime::format_duration(time).to_string());
    [
        ("timeout", limits.timeout.map(time)),
        (
            "memory",
            limits.memory.map(|bytes| (bytes.into(), bytesize::ByteSize(bytes).to_string())),
        ),
        ("processes", limits.processes.map(|most| (most.into(), most.to_string()))),
    ]
}
