//! Runs a task, confined and traced, and works out the least that its contract should grant.

mod edit;
mod least;
mod outline;
mod patch;

use serde::Serialize;

use crate::admit::gate::Admitted;
use crate::contract::plan::{NodeId, NodeKind, Plan};
use crate::contract::{Contract, Destination, Located, Requests};
use crate::project::{Ask, Error, Project};
use crate::receipt::{Receipt, Remedy};
use crate::scheduler::RunOptions;
use crate::supervisor::Settings;
use least::Evidence;
pub use patch::Patch;

/// What a traced run showed. Nothing has been written.
#[derive(Debug)]
pub struct Learned {
    pub receipt: Receipt,
    pub changes: Vec<Change>,
    /// `None` when it would change nothing.
    pub patch: Option<Patch>,
}

/// The keys of one task that should differ, each with its whole new value.
#[derive(Debug, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub keys: Remedy,
    /// Otherwise its place in the contract has a form that must be edited by hand.
    pub in_diff: bool,
}

pub fn learn(
    project: &Project,
    ask: &Ask,
    narrows_write: bool,
    settings: Settings,
    options: &RunOptions,
) -> Result<Learned, Error> {
    let (plan, mut patch) = (project.plan(ask)?, Patch::of(project.contract()?));
    let declared = project.admit(plan.clone()).ok();
    let extra_hosts = project.operator().ceiling_network(project.workspace(), project.host());
    // Trust covers a task's whole closure, which then has to run as it was trusted.
    let contract = project.contract()?;
    let widened = declared.as_ref().map(|declared| widen(declared, contract, &extra_hosts));
    let plan = widened.filter(|wider| project.admit(wider.clone()).is_ok()).unwrap_or(plan);
    let receipt =
        project.run_plan(&mut None, plan, Settings { trace: true, ..settings }, options)?;

    let mut changes = Vec::new();
    for (admitted, id) in declared.iter().flat_map(|all| tasks(all).map(move |id| (all, id))) {
        let node = &admitted.plan().nodes[id];
        let label = node.label();
        let steps = receipt.steps.iter().filter(|step| step.task == label && step.trace.is_some());
        let evidence = Evidence { admitted, id, steps: steps.collect() };
        let Some(keys) = propose(project, &evidence, &extra_hosts, narrows_write) else { continue };
        let is_here = node.member == contract.member;
        let in_diff = is_here && patch.as_mut().is_some_and(|patch| patch.set(&node.name, &keys));
        changes.push(Change { keys, in_diff });
    }
    let patch = if changes.iter().any(|change| change.in_diff) { patch } else { None };
    Ok(Learned { receipt, changes, patch })
}

fn tasks(admitted: &Admitted) -> impl Iterator<Item = NodeId> {
    let nodes = &admitted.plan().nodes;
    (0..nodes.len()).filter(|id| nodes[*id].kind == NodeKind::Task)
}

/// Grants each task the hosts that a contract could grant it, so that one run shows them all. A task
/// that holds something above the ceiling gets no new way out, nor does one that is declared to be
/// offline or has a boundary. A whole host would also lift the rules on a task's requests.
fn widen(declared: &Admitted, contract: &Contract, extra_hosts: &[Destination]) -> Plan {
    let mut plan = declared.plan().clone();
    for id in tasks(declared).filter(|id| !declared.permits()[*id].shares_nothing) {
        let node = &mut plan.nodes[id];
        let is_offline =
            node.sandbox.network.as_ref().is_some_and(Vec::is_empty) || node.effects.is_offline();
        let own = contract.task(&node.name).map(|index| &contract.tasks[index].boundary);
        let mut boundaries = own.into_iter().chain([&contract.execution.boundary]);
        let is_ruled = |to: &Located<Destination>| matches!(to.value.requests, Requests::Only(_));
        let has_rules = node.sandbox.network.iter().flatten().any(is_ruled)
            || !declared.permits()[id].secrets.is_empty();
        if !is_offline && !has_rules && boundaries.all(|boundary| boundary.network.is_none()) {
            let network = node.sandbox.network.get_or_insert_default();
            network.extend(extra_hosts.iter().cloned().map(Located::from));
        }
    }
    plan
}

fn propose(
    project: &Project,
    evidence: &Evidence<'_>,
    extra_hosts: &[Destination],
    narrows_write: bool,
) -> Option<Remedy> {
    evidence.steps.first()?;
    let plan = evidence.admitted.plan();
    let declared = &plan.nodes[evidence.id];
    let mut least = declared.clone();
    least.sandbox = evidence.least(extra_hosts, narrows_write);
    let denials: Vec<_> = evidence.steps.iter().flat_map(|step| &step.denials).collect();
    let mut keys = Remedy::new(plan, &least, &denials, project.operator(), project.host());
    for key in ["read", "write", "network", "sockets", "devices"] {
        let list = keys.sandbox.remove(key).unwrap_or_else(|| Remedy::stated(&least, key));
        if list != Remedy::stated(declared, key) {
            keys.sandbox.insert(key.to_owned(), list);
        }
    }
    // Trust is bound to the grants, so a smaller set needs it again.
    keys.needs_trust |= evidence.admitted.by_trust();
    Some(keys).filter(|keys| !keys.sandbox.is_empty())
}
