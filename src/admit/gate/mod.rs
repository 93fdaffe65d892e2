//! Admits or refuses a whole closure before anything starts. Nothing here touches the disk.

mod actor;
mod check_all;
mod closure;
mod next;
mod refusal;
mod safety;

pub use actor::{ActorState, ApprovalScope, Approved, Stop};
pub use refusal::{Boundary, Reason, Refusal, State, Violation, command_line, quoted};

use closure::Closure;
pub use closure::needs;

use super::Permit;
use crate::admit::policy::{Denied, Derived, Grants, Operator, Origin, Trust, derive};
use crate::contract::Location;
use crate::contract::plan::{Lane, NodeId, Plan};
use crate::host::Host;

/// A plan with a permit for each of its nodes. The fields are private: holding one means that the
/// gate said yes to exactly this.
#[derive(Debug)]
pub struct Admitted {
    plan: Plan,
    permits: Vec<Permit>,
    by_trust: bool,
    approved: Option<Approved>,
}

impl Admitted {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// In the order of the plan's nodes.
    pub(crate) fn permits(&self) -> &[Permit] {
        &self.permits
    }

    /// Whether it would have been refused without `pinfold trust`.
    pub fn by_trust(&self) -> bool {
        self.by_trust
    }

    /// The approval without which it would have been refused.
    pub(crate) fn approved(&self) -> Option<&Approved> {
        self.approved.as_ref()
    }
}

/// Everything that a plan is judged against.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub host: &'a Host,
    pub operator: &'a Operator,
    pub trust: &'a Trust,
    /// The flags that chose this contract and policy, which the commands in `next` repeat.
    pub flags: &'a [String],
    /// The same for the commands that the operator types, even where an agent can pass no flags.
    pub operator_flags: &'a [String],
    /// The plan of another task, to judge an `instead`.
    pub plan_of: &'a dyn Fn(&str, Lane) -> Option<Plan>,
}

/// Why a plan is refused, before it is worded.
struct Finding {
    reason: Reason,
    blocked: Option<NodeId>,
    obstacles: Vec<Violation>,
}

impl Finding {
    fn of_whole(plan: &Plan, reason: Reason, why: String) -> Self {
        let obstacles = vec![Violation { task: None, why, at: None }];
        Self { reason, blocked: plan.roots.first().copied(), obstacles }
    }
}

impl<'a> Gate<'a> {
    /// A gate for Pinfold's own questions, which offers no commands and no other task.
    pub fn plain(host: &'a Host, operator: &'a Operator, trust: &'a Trust) -> Self {
        Self { host, operator, trust, flags: &[], operator_flags: &[], plan_of: &|_, _| None }
    }

    /// The answer for an actor that is not stopped and holds no approval.
    pub fn admit(&self, plan: Plan) -> Result<Admitted, Box<Refusal>> {
        self.admit_with(plan, &ActorState::default())
    }

    pub fn admit_with(
        &self,
        plan: Plan,
        actor_state: &ActorState,
    ) -> Result<Admitted, Box<Refusal>> {
        let closure = Closure::of(&plan);
        let approved = actor_state.approved.clone().filter(|approved| {
            ApprovalScope::of(&plan).is_some_and(|scope| scope.fingerprint == approved.fingerprint)
        });
        let judged = match (&actor_state.stop, &approved) {
            (Some(Stop { actor, cause }), _) => Err(Finding::of_whole(
                &plan,
                Reason::TooManyRefusals,
                format!("`{actor}` is stopped: {cause}"),
            )),
            (None, Some(_)) => self.judge_grants(&closure),
            (None, None) => self.judge(&closure),
        };
        let derived = judged.map_err(|finding| self.refusal(&closure, finding, actor_state))?;
        let by_trust = derived.iter().any(|node| !node.objections.needs_trust.is_empty());
        let permit = |Derived { grants, .. }| {
            Permit::admitted(Grants {
                shares_nothing: grants.shares_nothing || approved.is_some(),
                ..grants
            })
        };
        let permits = derived.into_iter().map(permit).collect();
        Ok(Admitted { plan, permits, by_trust, approved })
    }

    /// Agent safety comes first, so that no other refusal can hide its absence.
    fn judge(&self, closure: &Closure) -> Result<Vec<Derived>, Finding> {
        safety::judge(closure)?;
        self.judge_grants(closure)
    }

    /// The ceiling comes last, so that trust is offered only when it would be enough.
    fn judge_grants(&self, closure: &Closure) -> Result<Vec<Derived>, Finding> {
        let plan = closure.plan;
        self.judge_workspace(plan)?;
        let derived = derive(plan, self.operator, self.host);
        closure.refuse_any(Reason::PolicyDenied, |id| {
            let word = |Denied { what, by }: &Denied| match by {
                Some(_) => (format!("may not {what}"), by.clone()),
                None => (format!("may not {what}, which is Pinfold's own"), None),
            };
            derived[id].objections.denied.iter().map(word).collect()
        })?;
        closure.refuse_any(Reason::Unsupported, |id| {
            plan.nodes[id]
                .unsupported
                .iter()
                .map(|need| (format!("needs {}", need.value), need.at.clone()))
                .collect()
        })?;
        let above = closure.refuse_any(Reason::AboveCeiling, |id| {
            derived[id]
                .objections
                .needs_trust
                .iter()
                .map(|ask| (format!("asks to {}", ask.value), line(&ask.origin)))
                .collect()
        });
        match above {
            Err(finding) if !self.trust.admits(plan, &derived) => Err(finding),
            _ => Ok(derived),
        }
    }

    fn judge_workspace(&self, plan: &Plan) -> Result<(), Finding> {
        let Host { home, state, config, .. } = self.host;
        let system = Host::SYSTEM_CONFIG.as_ref();
        let dirs =
            [("home", home.as_path()), ("state", state), ("policy", config), ("policy", system)];
        let overlaps = |(name, dir): &(&str, &std::path::Path)| {
            dir.starts_with(&plan.workspace) || *name != "home" && plan.workspace.starts_with(dir)
        };
        let Some((name, dir)) = dirs.into_iter().find(overlaps) else { return Ok(()) };
        let why = format!(
            "the workspace {} exposes the {name} folder {}; work in a folder apart from it",
            plan.workspace.display(),
            dir.display(),
        );
        Err(Finding::of_whole(plan, Reason::PolicyDenied, why))
    }

    fn admits(&self, task: &str, lane: Lane) -> bool {
        (self.plan_of)(task, lane).is_some_and(|plan| self.judge(&Closure::of(&plan)).is_ok())
    }
}

fn line(origin: &Origin) -> Option<Location> {
    match origin {
        Origin::Line(at) => Some(at.clone()),
        _ => None,
    }
}
