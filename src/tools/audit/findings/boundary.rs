//! Findings about where the agent-safety boundary is drawn, and what watches it.

use std::collections::{BTreeSet, HashSet};

use super::grants::is_minor;
use super::{Draft, Rule, Severity};
use crate::contract::Safety;
use crate::contract::plan::NodeId;
use crate::tools::audit::analysis::{ContractAnalysis, Reachability};
use crate::tools::audit::patterns::{PATTERNS, has_word};
use crate::tools::audit::prose::{code, in_full, listed};
use crate::tools::audit::reach::egress;
use crate::tools::audit::runs::ExternalAction;

pub(super) fn find(analysis: &ContractAnalysis) -> Vec<Draft> {
    let mut drafts = Vec::new();
    let is_declared = |id| analysis.node(id).safety == Safety::Declared;
    for id in analysis.actors().filter(|id| analysis.is_agents(*id) || is_declared(*id)) {
        drafts.extend(changes_the_world(analysis, id));
        drafts.extend(pass_args(analysis, id));
    }

    let mut watched = HashSet::new();
    for canary in &analysis.contract.agent.refusal_canaries {
        let Some(id) = analysis.watched(&canary.value) else { continue };
        // A workflow's canary is there for its run task.
        watched.extend(analysis.workflow(id).map_or(Some(id), |it| Some(it.run.as_ref()?.value)));
        if analysis.is_agents(id) {
            let message = format!(
                "{} has a refusal canary, but is safe for agents.",
                code(analysis.name(id))
            );
            let draft = Draft::new(Rule::CanaryNotRefused, Severity::High, Some(id), message);
            drafts.push(Draft { at: canary.at.clone(), ..draft });
        }
    }

    let (blockers, mut blocked) = (blockers(analysis), Vec::new());
    for id in analysis.tasks().filter(|id| !analysis.is_agents(*id)) {
        if let Some(blocker) = blockers[id]
            && is_declared(id)
        {
            blocked.push((id, blocker));
        } else if !watched.contains(&id)
            && let Some((severity, why)) = materiality(analysis, id)
        {
            let name = analysis.name(id);
            let message =
                format!("{} {why}, and no canary checks that agents are refused it.", code(&name));
            let entry = code(format!("- task: {}", analysis.node(id).name));
            let fix = format!(
                "Add {entry} to `agent.refusal_canaries`, so that CI fails if it ever becomes safe."
            );
            drafts.push(Draft {
                fix: Some(fix),
                ..Draft::new(Rule::MissingCanary, severity, Some(id), message)
            });
        }
    }
    let refused = |&(id, blocker): &(NodeId, NodeId)| {
        let (name, blocker) = (code(analysis.name(id)), code(analysis.name(blocker)));
        let message = format!("{name} is declared safe, but needs {blocker}, which is not.");
        Draft {
            cause: Some(blocker),
            ..Draft::new(Rule::SafeButRefused, Severity::Low, Some(id), message)
        }
    };
    match no_positive_lane(analysis, &blocked) {
        Some(draft) => drafts.push(draft),
        None => drafts.extend(blocked.iter().map(refused)),
    }
    drafts
}

fn changes_the_world(analysis: &ContractAnalysis, id: NodeId) -> Option<Draft> {
    let (severity, what) = outward_effect(analysis, id)?;
    let destroys = gravest(analysis, id).is_some_and(ExternalAction::is_destructive);
    let rule = if destroys { Rule::SafeTaskDestroys } else { Rule::SafeTaskPublishes };
    let message = format!("{} counts as safe for agents, and {what}.", code(analysis.name(id)));
    let (node, acts) =
        (analysis.node(id), analysis.runs[id].acts.iter().map(|act| act.shown.clone()));
    let fix = "Move the command into a task that is not safe, since agents start every check and service that a safe task needs.";
    Some(Draft {
        facts: acts.chain(node.effects.external_state.iter().cloned()).collect(),
        at: analysis.command_line(id).cloned(),
        fix: (node.safety == Safety::NotATask).then(|| fix.to_owned()),
        ..Draft::new(rule, severity, Some(id), message)
    })
}

fn pass_args(analysis: &ContractAnalysis, id: NodeId) -> Option<Draft> {
    let (tool, derived) = (analysis.runs[id].whole_tool.as_ref()?, analysis.derived(id));
    let asks = derived.objections.needs_trust.iter().filter(|ask| !is_minor(&ask.value));
    let facts: Vec<_> = (egress(&derived.grants).map(ToString::to_string))
        .chain(derived.grants.secrets.iter().map(|it| it.value.to_string()))
        .chain(analysis.secrets(id).into_iter().map(|it| it.name))
        .collect();
    let (severity, with) = match (&facts[..], asks.count()) {
        ([], 0) => (Severity::Medium, String::new()),
        ([], _) => (Severity::High, ", with grants above the ceiling".to_owned()),
        _ => (Severity::High, format!(", with {}", listed(&facts))),
    };
    let (name, shown) = (code(analysis.name(id)), code(tool));
    let message = format!(
        "{name} hands an agent's words to {shown}, so the agent chooses what it does{with}."
    );
    Some(Draft {
        facts: facts.into_iter().chain([tool.clone()]).collect(),
        at: analysis.command_line(id).cloned(),
        ..Draft::new(Rule::PassArgs, severity, Some(id), message)
    })
}

/// For each node, the nearest task of its closure that is not declared safe.
pub fn blockers(analysis: &ContractAnalysis) -> Vec<Option<NodeId>> {
    analysis
        .nearest(|id| matches!(analysis.node(id).safety, Safety::Undeclared | Safety::Prohibited))
}

fn gravest<'a>(analysis: &'a ContractAnalysis, id: NodeId) -> Option<&'a ExternalAction> {
    analysis.runs[id].acts.iter().min_by_key(|act| act.may_be_local())
}

/// What a node's commands or declarations say that it changes outside. It completes a sentence.
pub fn outward_effect(analysis: &ContractAnalysis, id: NodeId) -> Option<(Severity, String)> {
    let (state, grants) = (&analysis.node(id).effects.external_state, analysis.grants(id));
    let stays_here = egress(grants).all(|to| to.only_downloads()) && grants.sockets.is_empty();
    match gravest(analysis, id) {
        Some(act) if act.may_be_local() && stays_here => {
            Some((Severity::Medium, format!("{} with {}", act.verb, act.shown)))
        }
        Some(act) => Some((Severity::High, format!("{} with {}", act.verb, act.shown))),
        None if state.is_empty() => None,
        None => Some((Severity::Medium, format!("declares that it changes {}", listed(state)))),
    }
}

pub(super) fn is_named_for_shipping(analysis: &ContractAnalysis, id: NodeId) -> bool {
    let name = &analysis.node(id).name;
    name == "release" || has_word(name, &PATTERNS.material_names)
}

/// Why it would matter if an agent ran this task. A name or a declaration alone is weak evidence.
fn materiality(analysis: &ContractAnalysis, id: NodeId) -> Option<(Severity, String)> {
    let (node, grants) = (analysis.node(id), analysis.grants(id));
    let effect = outward_effect(analysis, id);
    let secrets = analysis.secrets(id).into_iter().map(|it| it.name);
    let brokered = grants.secrets.iter().filter(|it| !it.value.to.only_downloads());
    let secrets: Vec<_> = secrets.chain(brokered.map(|it| it.value.name.clone())).collect();
    let runs = !node.commands.is_empty();
    let why = match effect {
        Some((Severity::High, what)) => what,
        _ if runs && grants.unconfined => "runs with no sandbox".to_owned(),
        _ if runs && !secrets.is_empty() => format!("holds {}", listed(secrets)),
        _ if node.safety == Safety::Prohibited => "is prohibited".to_owned(),
        _ if node.approval.is_some() => "needs an approval".to_owned(),
        Some((_, what)) => return Some((Severity::Low, what)),
        None if is_named_for_shipping(analysis, id) => {
            return Some((Severity::Low, "has the name of a task that ships something".to_owned()));
        }
        None => return None,
    };
    Some((Severity::Medium, why))
}

/// `blocked` has the tasks that are declared safe in vain, each with what blocks it. Without any, the
/// author has not offered agents a task, or has written for another runner.
fn no_positive_lane(analysis: &ContractAnalysis, blocked: &[(NodeId, NodeId)]) -> Option<Draft> {
    let best = analysis.tasks().map(|id| analysis.reachabilities[id]).max()?;
    let blockers = BTreeSet::from_iter(blocked.iter().map(|(_, blocker)| analysis.name(*blocker)));
    let why = match best {
        Reachability::Open => return None,
        _ if !blockers.is_empty() => format!(
            "Tasks that are declared safe need {}, which agents may not run",
            listed(&blockers)
        ),
        Reachability::Blocked => "Every safe task is unsupported or denied by policy".to_owned(),
        Reachability::Outside => "No task is safe".to_owned(),
    };
    let severity = if blockers.is_empty() { Severity::Low } else { Severity::Medium };
    let message =
        format!("{why}, so a refusal proves nothing, and an agent must work outside the contract.");
    let fix = || {
        format!(
            "Declare {} safe too, with all that it depends on, or drop the dependency.",
            in_full(&blockers)
        )
    };
    Some(Draft {
        thing: Some(analysis.contract.member.display().to_string()).filter(|it| !it.is_empty()),
        at: blocked.first().and_then(|(_, blocker)| analysis.node(*blocker).at.clone()),
        fix: (!blockers.is_empty()).then(fix),
        ..Draft::new(Rule::NoPositiveLane, severity, None, message)
    })
}
