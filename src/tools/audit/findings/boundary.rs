//! Findings about where the agent-safety boundary is drawn, and what watches it.

use std::collections::HashSet;

use super::{Draft, Rule, Severity, listed};
use crate::contract::plan::NodeId;
use crate::contract::{Canary, Safety};
use crate::tools::audit::authority::{Authority, Standing};
use crate::tools::audit::patterns::PATTERNS;

pub(super) fn find<'a>(authority: &'a Authority) -> Vec<Draft<'a>> {
    let draft = |rule, severity, id, message| Draft {
        rule,
        severity,
        node: Some(id),
        thing: None,
        message,
        at: None,
    };
    let mut drafts = Vec::new();
    let is_declared = |id| authority.node(id).safety == Safety::Declared;
    for id in authority.actors().filter(|id| authority.is_agents(*id) || is_declared(*id)) {
        if let Some((severity, what)) = outward_effect(authority, id) {
            let message =
                format!("`{}` counts as safe for agents, and {what}.", authority.name(id));
            let at = authority.command_line(id);
            drafts.push(Draft { at, ..draft(Rule::SafeTaskPublishes, severity, id, message) });
        }
    }

    let mut watched = HashSet::new();
    for canary in &authority.contract.agent.refusal_canaries {
        let Some((id, task)) = target(authority, &canary.value) else { continue };
        watched.extend(task);
        if authority.is_agents(id) {
            let message =
                format!("`{}` has a refusal canary, but is safe for agents.", authority.name(id));
            let at = canary.at.as_ref();
            drafts.push(Draft { at, ..draft(Rule::CanaryNotRefused, Severity::High, id, message) });
        }
    }

    let blockers = blockers(authority);
    for id in authority.tasks().filter(|id| !authority.is_agents(*id)) {
        let name = authority.name(id);
        if let Some(blocker) = blockers[id].filter(|_| is_declared(id)) {
            let blocker = authority.name(blocker);
            let message =
                format!("`{name}` is declared safe, but needs `{blocker}`, which is not.");
            drafts.push(draft(Rule::SafeButRefused, Severity::Low, id, message));
        } else if let Some(why) = materiality(authority, id).filter(|_| !watched.contains(&id)) {
            let message =
                format!("`{name}` {why}, and no canary checks that agents are refused it.");
            drafts.push(draft(Rule::MissingCanary, Severity::Medium, id, message));
        }
    }
    drafts.extend(no_positive_lane(authority));
    drafts
}

/// For each node, the nearest task of its closure that is not declared safe.
pub fn blockers(authority: &Authority) -> Vec<Option<NodeId>> {
    authority
        .nearest(|id| matches!(authority.node(id).safety, Safety::Undeclared | Safety::Prohibited))
}

/// What a node's commands or declarations say that it changes outside. It completes a sentence.
pub fn outward_effect(authority: &Authority, id: NodeId) -> Option<(Severity, String)> {
    let state = &authority.node(id).effects.external_state;
    match authority.runs[id].acts.first() {
        Some(act) => Some((Severity::High, format!("{} with {}", act.verb, act.shown))),
        None if state.is_empty() => None,
        None => Some((Severity::Medium, format!("declares that it changes {}", listed(state)))),
    }
}

/// The node that a canary asks for, and the task that it is there to watch.
fn target(authority: &Authority, canary: &Canary) -> Option<(NodeId, Option<NodeId>)> {
    match canary {
        Canary::Task(name) => authority.contract.task(name).map(|id| (id, Some(id))),
        Canary::Workflow(name) => {
            let (id, workflow) = &authority.whole.workflows[authority.contract.workflow(name)?];
            Some((*id, workflow.run.as_ref().map(|run| run.value)))
        }
        Canary::Effect(_) => None,
    }
}

/// Why it would matter if an agent ran this task.
fn materiality(authority: &Authority, id: NodeId) -> Option<String> {
    let (node, secrets) = (authority.node(id), authority.secrets(id));
    let mut words = node.name.split(|c: char| !c.is_alphanumeric());
    let is_named_so =
        node.name == "release" || words.any(|word| PATTERNS.material_names.contains(&word));
    outward_effect(authority, id).map(|(_, what)| what).or_else(|| match () {
        () if node.commands.is_empty() && !is_named_so && node.safety != Safety::Prohibited => None,
        () if authority.grants(id).unconfined => Some("runs with no sandbox".to_owned()),
        () if !secrets.is_empty() => {
            Some(format!("holds {}", listed(secrets.iter().map(|it| &it.name))))
        }
        () if node.safety == Safety::Prohibited => Some("is prohibited".to_owned()),
        () if node.approval.is_some() => Some("needs an approval".to_owned()),
        () => is_named_so.then(|| "has the name of a task that ships something".to_owned()),
    })
}

fn no_positive_lane<'a>(authority: &'a Authority) -> Option<Draft<'a>> {
    let best = authority.tasks().map(|id| authority.standing[id]).max()?;
    let why = match best {
        Standing::Open => return None,
        Standing::Blocked => "Every safe task is unsupported or denied by policy",
        Standing::Outside => "No task is safe with its whole closure",
    };
    Some(Draft {
        rule: Rule::NoPositiveLane,
        severity: Severity::Medium,
        node: None,
        thing: Some(authority.contract.member.display().to_string()).filter(|it| !it.is_empty()),
        message: format!(
            "{why}, so a refusal proves nothing, and an agent must work outside the contract."
        ),
        at: None,
    })
}
