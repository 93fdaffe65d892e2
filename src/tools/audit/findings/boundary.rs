//! Findings about where the agent-safety boundary is drawn, and what watches it.

use std::collections::HashSet;

use super::{Draft, Rule, Severity, listed};
use crate::contract::plan::NodeId;
use crate::contract::{Canary, Safety};
use crate::tools::audit::analysis::{ContractAnalysis, Reachability};
use crate::tools::audit::patterns::PATTERNS;

pub(super) fn find<'a>(analysis: &'a ContractAnalysis) -> Vec<Draft<'a>> {
    let draft = |rule, severity, id, message| Draft {
        rule,
        severity,
        node: Some(id),
        thing: None,
        message,
        at: None,
    };
    let mut drafts = Vec::new();
    let is_declared = |id| analysis.node(id).safety == Safety::Declared;
    for id in analysis.actors().filter(|id| analysis.is_agents(*id) || is_declared(*id)) {
        if let Some((severity, what)) = outward_effect(analysis, id) {
            let message = format!("`{}` counts as safe for agents, and {what}.", analysis.name(id));
            let at = analysis.command_line(id);
            drafts.push(Draft { at, ..draft(Rule::SafeTaskPublishes, severity, id, message) });
        }
    }

    let mut watched = HashSet::new();
    for canary in &analysis.contract.agent.refusal_canaries {
        let Some((id, task)) = target(analysis, &canary.value) else { continue };
        watched.extend(task);
        if analysis.is_agents(id) {
            let message =
                format!("`{}` has a refusal canary, but is safe for agents.", analysis.name(id));
            let at = canary.at.as_ref();
            drafts.push(Draft { at, ..draft(Rule::CanaryNotRefused, Severity::High, id, message) });
        }
    }

    let blockers = blockers(analysis);
    for id in analysis.tasks().filter(|id| !analysis.is_agents(*id)) {
        let name = analysis.name(id);
        if let Some(blocker) = blockers[id]
            && is_declared(id)
        {
            let blocker = analysis.name(blocker);
            let message =
                format!("`{name}` is declared safe, but needs `{blocker}`, which is not.");
            drafts.push(draft(Rule::SafeButRefused, Severity::Low, id, message));
        } else if let Some(why) = materiality(analysis, id)
            && !watched.contains(&id)
        {
            let message =
                format!("`{name}` {why}, and no canary checks that agents are refused it.");
            drafts.push(draft(Rule::MissingCanary, Severity::Medium, id, message));
        }
    }
    drafts.extend(no_positive_lane(analysis));
    drafts
}

/// For each node, the nearest task of its closure that is not declared safe.
pub fn blockers(analysis: &ContractAnalysis) -> Vec<Option<NodeId>> {
    analysis
        .nearest(|id| matches!(analysis.node(id).safety, Safety::Undeclared | Safety::Prohibited))
}

/// What a node's commands or declarations say that it changes outside. It completes a sentence.
pub fn outward_effect(analysis: &ContractAnalysis, id: NodeId) -> Option<(Severity, String)> {
    let state = &analysis.node(id).effects.external_state;
    match analysis.runs[id].acts.first() {
        Some(act) => Some((Severity::High, format!("{} with {}", act.verb, act.shown))),
        None if state.is_empty() => None,
        None => Some((Severity::Medium, format!("declares that it changes {}", listed(state)))),
    }
}

/// The node that a canary asks for, and the task that it is there to watch.
fn target(analysis: &ContractAnalysis, canary: &Canary) -> Option<(NodeId, Option<NodeId>)> {
    match canary {
        Canary::Task(name) => analysis.contract.task(name).map(|id| (id, Some(id))),
        Canary::Workflow(name) => {
            let (id, workflow) = &analysis.whole.workflows[analysis.contract.workflow(name)?];
            Some((*id, workflow.run.as_ref().map(|run| run.value)))
        }
        Canary::Effect(_) => None,
    }
}

/// Why it would matter if an agent ran this task.
fn materiality(analysis: &ContractAnalysis, id: NodeId) -> Option<String> {
    let (node, secrets) = (analysis.node(id), analysis.secrets(id));
    let mut words = node.name.split(|c: char| !c.is_alphanumeric());
    let is_named_so =
        node.name == "release" || words.any(|word| PATTERNS.material_names.contains(&word));
    outward_effect(analysis, id).map(|(_, what)| what).or_else(|| {
        if node.commands.is_empty() && !is_named_so && node.safety != Safety::Prohibited {
            None
        } else if analysis.grants(id).unconfined {
            Some("runs with no sandbox".to_owned())
        } else if !secrets.is_empty() {
            Some(format!("holds {}", listed(secrets.iter().map(|it| &it.name))))
        } else if node.safety == Safety::Prohibited {
            Some("is prohibited".to_owned())
        } else if node.approval.is_some() {
            Some("needs an approval".to_owned())
        } else {
            is_named_so.then(|| "has the name of a task that ships something".to_owned())
        }
    })
}

fn no_positive_lane<'a>(analysis: &'a ContractAnalysis) -> Option<Draft<'a>> {
    let best = analysis.tasks().map(|id| analysis.reachabilities[id]).max()?;
    let why = match best {
        Reachability::Open => return None,
        Reachability::Blocked => "Every safe task is unsupported or denied by policy",
        Reachability::Outside => "No task is safe with its whole closure",
    };
    Some(Draft {
        rule: Rule::NoPositiveLane,
        severity: Severity::Medium,
        node: None,
        thing: Some(analysis.contract.member.display().to_string()).filter(|it| !it.is_empty()),
        message: format!(
            "{why}, so a refusal proves nothing, and an agent must work outside the contract."
        ),
        at: None,
    })
}
