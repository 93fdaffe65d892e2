//! What the ledger knows of one workspace.

use std::collections::HashMap;

use crate::project::Project;
use crate::receipt::{Ledger, Receipt, Step};

/// How many of the ledger's newest receipts are read, so that its length does not matter.
const WINDOW: usize = 1000;
/// How many refusals a report lists. More runs that went alike than that say nothing new.
pub const REFUSALS: usize = 20;

#[derive(Default)]
pub struct Evidence {
    /// The workspace's, newest first.
    pub receipts: Vec<Receipt>,
    /// Why the ledger could not be read.
    pub fault: Option<String>,
}

/// The steps of each task, newest first.
pub type Steps<'a> = HashMap<&'a str, Vec<(&'a Receipt, &'a Step)>>;

impl Evidence {
    pub fn of(project: &Project) -> Self {
        match Ledger::under(&project.host().state).recent(project.workspace(), WINDOW, REFUSALS) {
            Ok(receipts) => Self { receipts, fault: None },
            Err(error) => Self { receipts: Vec::new(), fault: Some(error.to_string()) },
        }
    }

    /// The steps that declared tasks ran under exactly this contract.
    pub fn steps(&self, hash: &str) -> Steps<'_> {
        let mut steps = Steps::new();
        let is_ours = |receipt: &&Receipt| {
            receipt.contract_snapshot_hash.as_deref() == Some(hash)
                && !receipt.canary
                && !matches!(receipt.subject, crate::contract::plan::Subject::Command(_))
        };
        for receipt in self.receipts.iter().filter(is_ours) {
            for step in receipt.steps.iter().filter(|step| step.exit_code.is_some()) {
                steps.entry(&step.task).or_default().push((receipt, step));
            }
        }
        steps
    }
}
