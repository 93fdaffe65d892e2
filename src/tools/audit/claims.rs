//! Checks each "safe for agents" against the commands and the ledger.

use serde::Serialize;

use super::analysis::ContractAnalysis;
use super::evidence::Steps;
use super::findings::{blockers, outward_effect};
use super::prose::listed;
use super::reach::egress;
use crate::contract::plan::{NodeId, NodeKind};
use crate::contract::{Location, Safety};
use crate::receipt::{Denial, Operation, Receipt, Step};
use crate::verdict::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Contradicted,
    Unknown,
    Supported,
}

#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    pub task: String,
    pub status: Status,
    pub why: String,
    #[serde(flatten)]
    pub at: Location,
}

/// One claim for each task that is declared safe. It is as strong as the weakest of its closure.
pub fn claims(analysis: &ContractAnalysis, steps: &Steps) -> Vec<Claim> {
    let own: Vec<_> = (0..analysis.nodes().len()).map(|id| weigh(analysis, id, steps)).collect();
    let blockers = blockers(analysis);
    let weakest =
        [Status::Contradicted, Status::Unknown].map(|it| analysis.nearest(|id| own[id].0 == it));
    let claim = |id: NodeId| {
        let (status, why) = match (blockers[id], weakest.iter().find_map(|nearest| nearest[id])) {
            (Some(blocker), _) if own[id].0 != Status::Contradicted => (
                Status::Contradicted,
                format!("it needs `{}`, which is not safe", analysis.name(blocker)),
            ),
            (_, Some(other)) if other != id => {
                (own[other].0, format!("it needs `{}`: {}", analysis.name(other), own[other].1))
            }
            _ => own[id].clone(),
        };
        Claim {
            task: analysis.name(id),
            status,
            why: super::tokens::masked(&why),
            at: analysis.place(analysis.node(id).at.as_ref()),
        }
    };
    analysis.tasks().filter(|id| analysis.node(*id).safety == Safety::Declared).map(claim).collect()
}

fn weigh(analysis: &ContractAnalysis, id: NodeId, steps: &Steps) -> (Status, String) {
    if let Some((_, what)) = outward_effect(analysis, id) {
        return (Status::Contradicted, format!("it {what}"));
    }
    let node = analysis.node(id);
    let runs = steps.get(node.label().as_str()).map_or(&[][..], Vec::as_slice);
    let planted = runs.iter().find_map(|(receipt, step)| {
        let makes = |it: &&Denial| it.rule.is_some() && it.operation == Some(Operation::Create);
        let denied = step.denials.iter().filter(|it| !it.incidental).find(makes);
        let made = step.reverted.first().map(|it| &it.path);
        Some((receipt, denied.map(|it| &it.target).or(made)?))
    });
    if let Some((receipt, path)) = planted {
        let path = analysis.shown(path.as_ref());
        let why = format!("it tried to make the protected `{path}` in run {}", receipt.id);
        return (Status::Contradicted, why);
    }
    if let Some(gap) = gap(analysis, id) {
        return (Status::Unknown, gap);
    }
    if node.commands.is_empty() || node.kind != NodeKind::Task {
        return (Status::Supported, "all that it starts is supported".to_owned());
    }
    witness(runs)
}

/// What keeps the commands from settling it, whatever the ledger holds.
fn gap(analysis: &ContractAnalysis, id: NodeId) -> Option<String> {
    let (runs, grants) = (&analysis.runs[id], analysis.grants(id));
    let secrets = analysis.secrets(id);
    let leaves = egress(grants).any(|to| !to.only_downloads() || !secrets.is_empty());
    match runs.unread.first() {
        _ if analysis.node(id).commands.is_empty() => None,
        _ if runs.fetched.is_some() => Some("it runs what it downloads".to_owned()),
        _ if leaves && !secrets.is_empty() => {
            Some(format!("it could send {} out", listed(secrets.iter().map(|it| &it.name))))
        }
        Some(unread) if leaves => {
            Some(format!("it has a network, and the audit did not read {unread}"))
        }
        _ => None,
    }
}

fn witness(runs: &[(&Receipt, &Step)]) -> (Status, String) {
    let denied = runs.iter().find_map(|(receipt, step)| Some((receipt, step.denials.first()?)));
    if let Some((receipt, denial)) = denied {
        return (
            Status::Unknown,
            format!("it was denied `{}` in run {}", denial.target, receipt.id),
        );
    }
    let held = |step: &Step| {
        step.exit_code == Some(0)
            && step.probes.as_ref().is_some_and(|probes| probes.verdict == Verdict::Pass)
            && step.guarantees.values().all(|mechanism| mechanism != "waived")
    };
    match runs.iter().find(|(_, step)| held(step)) {
        Some((receipt, _)) => {
            (Status::Supported, format!("it succeeded confined in run {}", receipt.id))
        }
        None => (Status::Unknown, "no confined run has succeeded under this contract".to_owned()),
    }
}
