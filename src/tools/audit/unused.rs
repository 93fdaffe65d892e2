//! Grants that traced runs never used.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use serde::Serialize;

use super::analysis::ContractAnalysis;
use super::evidence::Steps;
use super::reach::line;
use crate::admit::policy::{Access, Origin};
use crate::contract::plan::NodeId;
use crate::contract::{Destination, Location, Target};
use crate::receipt::Trace;

#[derive(Serialize)]
pub struct Unused {
    pub task: String,
    pub grant: String,
    pub traced_runs: usize,
    #[serde(flatten)]
    pub at: Location,
}

/// Only runs that succeeded count, since one that failed may not have got as far as a grant.
pub fn unused(analysis: &ContractAnalysis, steps: &Steps) -> Vec<Unused> {
    let of_node = |id: NodeId| {
        let runs = steps.get(analysis.node(id).label().as_str()).into_iter().flatten();
        let traces: Vec<_> = runs
            .filter(|(_, step)| step.exit_code == Some(0))
            .filter_map(|(_, step)| step.trace.as_ref())
            .collect();
        let idle = if traces.is_empty() { Vec::new() } else { idle(analysis, id, &traces) };
        idle.into_iter().filter_map(move |(grant, origin)| {
            let at = line(origin)?.clone();
            Some(Unused { task: analysis.name(id), grant, traced_runs: traces.len(), at })
        })
    };
    analysis.actors().flat_map(of_node).collect()
}

fn idle<'a>(
    analysis: &'a ContractAnalysis,
    id: NodeId,
    traces: &[&Trace],
) -> Vec<(String, &'a Origin)> {
    let grants = analysis.grants(id);
    let used: HashSet<_> = traces.iter().flat_map(|it| &it.paths).map(Path::new).collect();
    let written: BTreeSet<_> = traces.iter().flat_map(|it| &it.written).map(Path::new).collect();
    let was_written = |path: &Path| {
        written.range(path..).next().is_some_and(|first| first.starts_with(path))
            || path.ancestors().any(|above| written.contains(above))
    };
    let mut idle = Vec::new();
    for rule in grants.paths.without_denials() {
        let key = match rule.access {
            Access::Read if !used.contains(rule.path.as_path()) => "read",
            Access::Write | Access::WriteIfExists if !was_written(&rule.path) => "write",
            _ => continue,
        };
        idle.push((format!("{key} {}", analysis.shown(&rule.path)), &rule.origin));
    }
    for (key, list) in [("socket", &grants.sockets), ("device", &grants.devices)] {
        let list = list.iter().filter(|it| !used.contains(it.value.as_path()));
        idle.extend(list.map(|it| (format!("{key} {}", analysis.shown(&it.value)), &it.origin)));
    }

    let hosts = traces.iter().flat_map(|it| &it.hosts).filter_map(|host| host.parse().ok());
    let hosts: HashSet<Destination> = hosts.collect();
    let named =
        || grants.network.iter().map(|it| &it.value).filter(|to| to.target != Target::Public);
    // A trace does not say which registry a host belongs to.
    let reached_others = hosts.iter().any(|host| !named().any(|to| to.host().covers(host)));
    let list = grants.network.iter().filter(|to| match to.value.target {
        Target::Registry(_) | Target::Public => !reached_others,
        _ => !hosts.iter().any(|host| to.value.host().covers(host)),
    });
    idle.extend(list.map(|to| (format!("network {}", to.value), &to.origin)));
    idle
}
