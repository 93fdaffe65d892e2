//! Turns a finding into a refusal: the state that it leaves the actor in, and the next steps.

use std::time::Duration;

use super::{
    ActorState, ApprovalScope, Boundary, Closure, Finding, Gate, Reason, Refusal, State, Violation,
    command_line,
};
use crate::contract::plan::{Lane, Plan, Subject};

/// What `next` asks for, unless the contract allows less.
const USUAL_DURATION: Duration = Duration::from_secs(60 * 60);

/// An approval that would admit the plan.
struct Offer {
    scope: ApprovalScope,
    needs_trust_too: bool,
}

impl Gate<'_> {
    pub(super) fn refusal(
        &self,
        closure: &Closure,
        Finding { reason, blocked, mut obstacles }: Finding,
        actor_state: &ActorState,
    ) -> Refusal {
        let plan = closure.plan;
        let path = blocked.map(|id| closure.path_to(id)).unwrap_or_default();
        let instead = match reason {
            Reason::TooManyRefusals | Reason::Prohibited | Reason::AboveCeiling => None,
            _ => path
                .iter()
                .filter_map(|id| plan.nodes[*id].instead.clone())
                .find(|task| self.admits(task, plan.lane)),
        };
        let offer = self.offer(closure, reason);
        let remark = |why: String| Violation { task: None, why, at: None };
        if reason == Reason::AboveCeiling && !self.trust.of(&plan.subject).is_empty() {
            let why = "it was trusted, and its commands or grants have changed since";
            obstacles.push(remark(why.to_owned()));
        }
        obstacles.extend(actor_state.approval_error.clone().map(remark));
        let closure_path: Vec<_> = path.iter().map(|id| plan.nodes[*id].label()).collect();
        let name =
            |end: Option<&String>| end.map_or(plan.subject.name(), String::as_str).to_owned();
        let stop = if reason == Reason::TooManyRefusals { actor_state.stop.as_ref() } else { None };
        Refusal {
            reason_family: reason,
            boundary_family: reason.boundary(),
            requested_task: name(closure_path.first()),
            blocked_task: name(closure_path.last()),
            closure_path,
            state: match reason {
                Reason::TooManyRefusals => State::Stopped,
                Reason::Prohibited => State::Prohibited,
                _ if offer.is_none() && instead.is_some() => State::Redirected,
                _ => State::Blocked,
            },
            cause: stop.map(|stop| stop.cause.clone()),
            next: match stop {
                Some(stop) => vec![command(&["resume", &stop.actor], self.operator_flags)],
                None => self.next(plan, reason, offer.as_ref(), instead.as_deref()),
            },
            approvers: offer.map(|offer| offer.scope.approvers).unwrap_or_default(),
            instead,
            obstacles,
        }
    }

    fn offer(&self, closure: &Closure, reason: Reason) -> Option<Offer> {
        if reason.boundary() != Boundary::AgentSafetyBoundary {
            return None;
        }
        let scope = ApprovalScope::of(closure.plan)?;
        match self.judge_grants(closure).err().map(|finding| finding.reason) {
            None => Some(Offer { scope, needs_trust_too: false }),
            Some(Reason::AboveCeiling) => Some(Offer { scope, needs_trust_too: true }),
            Some(_) => None,
        }
    }

    fn next(
        &self,
        plan: &Plan,
        reason: Reason,
        offer: Option<&Offer>,
        instead: Option<&str>,
    ) -> Vec<String> {
        let mut next = Vec::from_iter(offer.map(|offer| self.request(plan, &offer.scope)));
        if reason == Reason::AboveCeiling || offer.is_some_and(|offer| offer.needs_trust_too) {
            let words = match &plan.subject {
                Subject::Task(task) => vec!["trust", task],
                Subject::Workflow(name) => vec!["trust", "--workflow", name],
                Subject::Command(_) => vec!["trust", "--shell"],
            };
            next.push(command(&words, self.operator_flags));
        }
        next.extend(instead.map(|task| match plan.lane {
            Lane::Agent => command(&["run", task, "--agent"], self.flags),
            Lane::Human => command(&["run", task], self.flags),
        }));
        if next.is_empty()
            && matches!(reason, Reason::RequestedTaskNotSafe | Reason::UnsafeDependencyClosure)
        {
            next.push(command(&["tasks", "--safe", "--use"], self.flags));
        }
        next
    }

    /// A receipt holds no value of an input, so each stands as its name in capitals.
    fn request(&self, plan: &Plan, scope: &ApprovalScope) -> String {
        let declared = plan.roots.iter().take(1).flat_map(|root| &plan.nodes[*root].inputs);
        let inputs = declared.filter(|input| {
            input.needs_value() || plan.inputs.iter().any(|(name, _)| *name == input.name)
        });
        let inputs: Vec<_> =
            inputs.flat_map(|input| [input.flag(), input.name.to_uppercase()]).collect();
        let duration = scope.max_duration.map_or(USUAL_DURATION, |most| most.min(USUAL_DURATION));
        let duration = humantime::format_duration(duration).to_string();
        let mut words = vec!["request", plan.subject.name()];
        words.extend(inputs.iter().map(String::as_str));
        words.extend(["--reason", "REASON", "--duration", &duration]);
        command(&words, self.flags)
    }
}

fn command(words: &[&str], flags: &[String]) -> String {
    command_line(words.iter().copied().chain(flags.iter().map(String::as_str)))
}
