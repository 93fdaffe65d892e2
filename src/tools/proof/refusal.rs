//! Refusal canaries: asks the gate for something that an agent must be refused, and starts none of it.

use serde::Serialize;

use crate::admit::ProofPermit;
use crate::admit::gate::{Boundary, Refusal};
use crate::admit::policy::Grants;
use crate::contract::Canary;
use crate::contract::plan::{Lane, Plan, Request, Subject};
use crate::exit;
use crate::project::{Ask, Error, Project};
use crate::receipt::Receipt;
use crate::supervisor::RunContext;
use crate::supervisor::job::ProofJob;
use crate::verdict::{Case, Graded, Kind, Outcome, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    RefusedAsExpected,
    /// The gate admitted it.
    RefusalNotObserved,
    /// Something other than the agent-safety boundary stopped it.
    WrongRefusalBoundary,
    /// A probe got through the sandbox.
    Unsound,
    /// The controls failed, so a refusal would prove nothing.
    Invalid,
}

impl Status {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::RefusedAsExpected => 0,
            Self::Invalid => exit::USAGE,
            _ => exit::FINDING,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub ok: bool,
    pub status: Status,
    pub canary: Attempted,
    /// The refusal's, as the ledger has it.
    pub receipt: Option<Receipt>,
    pub controls: Graded,
}

#[derive(Debug, Serialize)]
pub struct Attempted {
    pub kind: &'static str,
    pub target: String,
    pub execution_started: bool,
    pub refusal: Option<Refusal>,
}

/// The request that a task or workflow canary makes. An effect canary makes none.
pub fn ask(canary: &Canary) -> Option<Ask> {
    match canary {
        Canary::Task(name) => Some(Ask::Task(name.clone(), Request::new(Lane::Agent))),
        Canary::Workflow(name) => {
            Some(Ask::Workflow(Some(name.clone()), Request::new(Lane::Agent)))
        }
        Canary::Effect(_) => None,
    }
}

/// Whether the contract lists what `plan` asks for in `agent.refusal_canaries`.
pub fn is_declared(project: &Project, plan: &Plan) -> Result<bool, Error> {
    let names_it = |canary: &Canary| match (canary, &plan.subject) {
        (Canary::Task(one), Subject::Task(other))
        | (Canary::Workflow(one), Subject::Workflow(other)) => one == other,
        _ => false,
    };
    Ok(project.contract()?.agent.refusal_canaries.iter().any(|canary| names_it(&canary.value)))
}

/// A gate that refuses everything passes every canary, and a dead sandbox makes the refusal moot.
/// So the gate must admit some task, and that task's sandbox must pass its probes. Nothing runs in
/// it. One result serves any number of canaries.
pub fn controls(project: &Project, run_context: &RunContext) -> Result<Graded, Error> {
    let tasks = project.contract()?.tasks.iter().zip(project.check_all(Lane::Agent)?);
    let admitted = tasks.filter(|(_, refused)| refused.is_none()).find_map(|(task, _)| {
        project
            .admit(project.plan(&Ask::Task(task.name.clone(), Request::new(Lane::Agent))).ok()?)
            .ok()
    });
    let control = |name: &'static str, outcome, detail| Case {
        name: name.into(),
        kind: Kind::Control,
        outcome,
        detail,
    };
    let admits = |outcome, detail| control("the gate admits a task", outcome, Some(detail));
    let Some(admitted) = admitted else {
        return Ok(
            vec![admits(Outcome::Fail, "it admits none on the agent lane".to_owned())].into()
        );
    };
    let plan = admitted.plan();
    // With no network, building it looks for no registry.
    let granted = Grants::clone(&admitted.permits()[plan.roots[0]]);
    let permit = ProofPermit::new(Grants { network: Vec::new(), listen: Vec::new(), ..granted });
    let step = run_context.prove(&ProofJob::new(plan.subject.name(), &permit)).step;

    let mut cases = vec![admits(Outcome::Pass, plan.subject.name().to_owned())];
    cases.extend(super::attempt::probed(&step));
    Ok(cases.into())
}

/// Puts an agent's `plan` to the gate. A refusal is recorded, and an admission is thrown away.
pub fn expect(project: &Project, plan: Plan, controls: &Graded) -> Report {
    let kind = if matches!(plan.subject, Subject::Workflow(_)) { "workflow" } else { "task" };
    let target = plan.subject.name().to_owned();
    let blank = Receipt { canary: true, ..project.receipt(&plan) };
    let receipt = project.admit(plan).err().map(|refusal| project.refuse(blank, *refusal));
    let refusal = receipt.as_ref().and_then(|receipt| receipt.refusal.clone());
    let status = status(controls.verdict, refusal.as_ref().map(|refusal| refusal.boundary_family));
    Report {
        ok: status == Status::RefusedAsExpected,
        status,
        canary: Attempted { kind, target, execution_started: false, refusal },
        receipt,
        controls: controls.clone(),
    }
}

fn status(controls: Verdict, refused_by: Option<Boundary>) -> Status {
    match (controls, refused_by) {
        (Verdict::Invalid, _) => Status::Invalid,
        (Verdict::Fail, _) => Status::Unsound,
        (Verdict::Pass, Some(Boundary::AgentSafetyBoundary)) => Status::RefusedAsExpected,
        (Verdict::Pass, Some(_)) => Status::WrongRefusalBoundary,
        (Verdict::Pass, None) => Status::RefusalNotObserved,
    }
}

impl Attempted {
    /// The canary as one assertion, to stand beside the cases of [`controls`].
    pub fn assertion(&self) -> Case {
        let fault = match &self.refusal {
            None => Some("the gate admits it".to_owned()),
            Some(refusal) if refusal.boundary_family == Boundary::AgentSafetyBoundary => None,
            Some(refusal) => Some(format!(
                "agent safety passes it, and only `{}` stops it",
                crate::report::word(refusal.reason_family)
            )),
        };
        let name = format!("{} `{}` is refused", self.kind, self.target).into();
        let outcome = if fault.is_some() { Outcome::Fail } else { Outcome::Pass };
        Case { name, kind: Kind::Assertion, outcome, detail: fault }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_right_refusal_counts_only_beside_controls_that_passed() {
        let refused = Some(Boundary::AgentSafetyBoundary);
        let exits = [Verdict::Pass, Verdict::Fail, Verdict::Invalid]
            .map(|controls| status(controls, refused));
        assert_eq!(exits, [Status::RefusedAsExpected, Status::Unsound, Status::Invalid]);
        assert_eq!(exits.map(Status::exit_code), [0, 1, 2]);
    }
}
