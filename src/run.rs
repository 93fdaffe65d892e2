//! Runs what the gate admitted, between two records in the ledger.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::admit::gate::Admitted;
use crate::admit::policy::Operator;
use crate::contract::plan::Plan;
use crate::host::Host;
use crate::project::Unrecorded;
use crate::receipt::{Denial, Ledger, Receipt, Remedy, Step};
use crate::scheduler::{self, RunOptions, RunSummary};
use crate::supervisor::RunContext;

/// `receipt` is the one that was opened for this plan. `afterwards` has the last note.
pub fn run(
    admitted: &Admitted,
    mut receipt: Receipt,
    session: &RunContext,
    host: &Host,
    operator: &Operator,
    options: &RunOptions,
    afterwards: impl FnOnce() -> Option<String>,
) -> Result<Receipt, Unrecorded> {
    let (began, ledger) = (Instant::now(), Ledger::under(&host.state));
    receipt.by_trust = admitted.by_trust();
    receipt.approval = admitted.approved().cloned();
    ledger.append(&receipt).map_err(Unrecorded::Start)?;

    let RunSummary { steps, exit_code, notes } = scheduler::run(admitted, session, host, options);

    // The tasks may have filled the ledger's disk with their temporary files.
    crate::supervisor::locked(&session.tmp_on_host).take();
    receipt.notes.extend(notes.into_iter().chain(afterwards()));
    receipt.remedies = remedies(admitted.plan(), &steps, operator, host);
    let receipt = receipt.ended(steps, exit_code, began.elapsed());
    ledger.append(&receipt).map_err(|error| Unrecorded::End(exit_code, error))?;
    Ok(receipt)
}

fn remedies(plan: &Plan, steps: &[Step], operator: &Operator, host: &Host) -> Vec<Remedy> {
    let mut by_task = BTreeMap::<&str, Vec<&Denial>>::new();
    for step in steps.iter().filter(|step| !step.denials.is_empty()) {
        by_task.entry(&step.task).or_default().extend(&step.denials);
    }
    let remedy = |node: &crate::contract::plan::Node| {
        Some(Remedy::new(plan, node, &by_task.remove(&*node.label())?, operator, host))
    };
    plan.nodes.iter().filter_map(remedy).collect()
}
