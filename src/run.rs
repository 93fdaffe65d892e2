//! A whole run: plan, admit, record its start, execute, record its end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::admit::approval::{self, Closing, Snapshot};
use crate::admit::gate::{ActorState, Admitted, Refusal};
use crate::admit::policy::Operator;
use crate::contract::plan::Plan;
use crate::host::Host;
use crate::project::{Ask, Error, Project, Unrecorded};
use crate::receipt::{Denial, Journal, Ledger, Receipt, Remedy, Step};
use crate::sandbox::broker::Hold;
use crate::scheduler::{self, RunOptions, RunSummary};
use crate::supervisor::{RunContext, Settings, secrets};

/// What the gate is to know of the actor, and the files that an approval is bound to.
type Standing = (ActorState, Option<Snapshot>);

impl Project {
    /// Plans, judges, runs and records one request. A refusal is a receipt, not an error.
    pub fn run(
        &self,
        ask: &Ask,
        settings: Settings,
        options: &RunOptions,
    ) -> Result<Receipt, Error> {
        self.run_plan(&mut None, self.plan(ask)?, settings, options)
    }

    /// The gate judges `plan` as it is. The caller keeps `context`, since dropping it waits while
    /// the kernel takes the emptied namespaces down.
    pub(crate) fn run_plan(
        &self,
        context: &mut Option<RunContext>,
        plan: Plan,
        settings: Settings,
        options: &RunOptions,
    ) -> Result<Receipt, Error> {
        let (mut receipt, live) = (self.receipt(&plan), settings.live.clone());
        if let Some(live) = &live {
            (receipt.id, receipt.session) = (live.id.clone(), Some(live.id.clone()));
        }
        self.admit_and_record(plan, receipt, |admitted, journal, hold| {
            let plan = admitted.plan();
            // An agent's shell outlives this plan, and may ask for any task of the contract.
            let tasks = self.contract().into_iter().flat_map(|contract| &contract.tasks);
            let blocks = tasks.flat_map(|task| &task.sandbox);
            let mut blocks = blocks.chain(plan.nodes.iter().map(|node| &node.sandbox));
            if blocks.any(|keys| keys.secrets.is_some()) {
                secrets::expect();
            }
            let single = scheduler::is_single(plan);
            let context = context.insert(self.context(Settings { single, ..settings }));
            (context.hold, context.journal) = (hold, Some(journal));
            context.variables = self.variables(plan).to_vec();
            let mut ran = scheduler::run(admitted, context, self.host(), options);
            context.release_tmp();
            context.hold = None;
            ran.notes.extend(live.and_then(|live| live.why_ended.get().cloned()));
            ran
        })
    }

    /// Calls `execute` only if the gate admits `plan`, and between the two records of its receipt.
    pub(crate) fn admit_and_record(
        &self,
        plan: Plan,
        mut receipt: Receipt,
        execute: impl FnOnce(&Admitted, Arc<Journal>, Option<Arc<Hold>>) -> RunSummary,
    ) -> Result<Receipt, Error> {
        let (hold, (actor, approved_files)) = self.hold_if_approved(&plan)?;
        let admitted = match self.at_gate(|gate| gate.admit_with(plan, &actor)) {
            Ok(admitted) => admitted,
            Err(refusal) => return Ok(self.refuse(receipt, *refusal)),
        };
        let plan = admitted.plan();
        if let Some(error) = &plan.usage_error {
            return Err(error.clone().into());
        }
        if let Some(refusal) = self.use_up_approval(&admitted, &receipt)? {
            return Ok(self.refuse(receipt, refusal));
        }

        let (began, ledger) = (Instant::now(), Ledger::under(&self.host().state));
        (receipt.by_trust, receipt.approval) = (admitted.by_trust(), admitted.approved().cloned());
        ledger.append(&receipt).map_err(Unrecorded::Start)?;
        let journal = Arc::new(Journal::new(&self.host().state, self.workspace(), &receipt.id));
        let ran = execute(&admitted, Arc::clone(&journal), hold.clone());

        let finished = journal.finish();
        receipt.changes = finished.changes;
        receipt.notes.extend(ran.notes.into_iter().chain(finished.warnings));
        receipt.notes.extend(approved_files.and_then(|files| self.changed_since(&files, plan)));
        drop(hold);
        receipt.remedies = remedies(plan, &ran.steps, self.operator(), self.host());
        let receipt = receipt.ended(ran.steps, ran.exit_code, began.elapsed());
        ledger.append(&receipt).map_err(|error| Unrecorded::End(ran.exit_code, error))?;
        Ok(receipt)
    }

    /// An approval is for the files as they were shown. So every other sandbox is kept from
    /// changing them, and only then are they compared for good.
    fn hold_if_approved(&self, plan: &Plan) -> Result<(Option<Arc<Hold>>, Standing), Error> {
        let state = self.actor_state(plan);
        if state.0.approved.is_none() {
            return Ok((None, state));
        }
        let hold = Hold::take(&self.host().state, self.workspace())
            .map_err(|error| approval::Error::WorkspaceBusy(error.to_string()))?;
        if let Some(files) = &state.1 {
            files.check_still()?;
        }
        Ok((Some(Arc::new(hold)), self.actor_state(plan)))
    }

    /// An approval admits one run. Of two that race for it, the loser gets this refusal.
    fn use_up_approval(
        &self,
        admitted: &Admitted,
        receipt: &Receipt,
    ) -> Result<Option<Refusal>, Error> {
        let Some(approved) = admitted.approved() else { return Ok(None) };
        let used = Closing::Used { receipt: receipt.id.clone() };
        let Err(lost) = self.requests().close(&approved.request, used) else { return Ok(None) };
        let actor = ActorState { approval_error: Some(lost.to_string()), ..ActorState::default() };
        let refusal = self.at_gate(|gate| gate.admit_with(admitted.plan().clone(), &actor)).err();
        Ok(Some(*refusal.ok_or(lost)?))
    }
}

fn remedies(plan: &Plan, steps: &[Step], operator: &Operator, host: &Host) -> Vec<Remedy> {
    let mut by_task = BTreeMap::<&str, Vec<Denial>>::new();
    for step in steps {
        for denial in step.denials.iter().cloned().chain(step.spared_denials()) {
            by_task.entry(&step.task).or_default().push(denial);
        }
    }
    let remedy = |node: &crate::contract::plan::Node| {
        let denials = by_task.remove(&*node.label())?;
        Some(Remedy::new(plan, node, &Vec::from_iter(&denials), operator, host))
    };
    plan.nodes.iter().filter_map(remedy).collect()
}
