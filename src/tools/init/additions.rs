//! What a repository that keeps its ota.yaml needs beside it.

use super::Proposal;
use super::draft::canaries;
use super::text::{list, scalar};
use crate::contract::plan::{self, Lane, Node, NodeKind};
use crate::contract::{Contract, FILE_NAMES, Target};

/// It declares nothing safe: that stays the author's decision.
pub fn propose(contract: &Contract) -> Proposal {
    let mut text = format!(
        "# Maps here merge with those of ota.yaml. Lists and scalars replace.\nextends: {}\n",
        FILE_NAMES[1]
    );
    let safe = plan::effective_safety(contract);
    let named = |wanted: bool| {
        let tasks = contract.tasks.iter().zip(&safe).filter(move |(_, safe)| **safe == wanted);
        tasks.map(|(task, _)| task.name.as_str())
    };
    let canaries = canaries(named(false));
    if contract.agent.refusal_canaries.is_empty() && !canaries.is_empty() {
        text += &format!("\nagent:\n{canaries}");
    }
    let plan = plan::every_task(contract, Lane::Human);
    let tasks: String =
        plan.roots.iter().filter_map(|root| registries(&plan.nodes[*root])).collect();
    if !tasks.is_empty() {
        text += &format!("\ntasks:\n{tasks}");
    }
    let first_task =
        named(true).find(|name| *name == "test").or(named(true).next()).map(str::to_owned);
    Proposal { text, sources: vec![FILE_NAMES[1]], first_task }
}

/// The lines for a task that installs among other commands, and so gets no registry by itself.
fn registries(node: &Node) -> Option<String> {
    let granted = node.sandbox.network.as_deref().unwrap_or_default();
    let offline = node.effects.is_offline();
    let settled = granted.iter().any(|host| host.value.target != Target::Public);
    if node.kind != NodeKind::Task || offline || settled {
        return None;
    }
    let mut hosts: Vec<_> = node
        .commands
        .iter()
        .flat_map(|command| command.registries_among())
        .map(|tool| format!("registry:{tool}"))
        .collect();
    hosts.first()?;
    hosts.extend(granted.iter().map(|host| host.value.to_string()));
    hosts.sort();
    hosts.dedup();
    Some(format!("  {}:\n    sandbox:\n{}", scalar(&node.name), list("      network", &hosts)))
}
