//! Whether a receipt says more than its exit code does.

use crate::receipt::{Receipt, Status, Step};

/// What a shell returns for a program that it could not start.
const NOT_RUN: [Option<u8>; 2] = [Some(126), Some(127)];

pub fn has_news(receipt: &Receipt) -> bool {
    let in_step = |step: &Step| {
        step.error.is_some()
            || step.limit_hit.is_some()
            || step.connections.iter().any(|made| made.observed)
            || !step.warnings.is_empty()
            || step.denials.iter().any(|denial| !denial.incidental)
            || NOT_RUN.contains(&step.exit_code)
                && step.notes.iter().any(|note| note.starts_with("cannot "))
    };
    !matches!(receipt.status, Status::Succeeded | Status::Failed)
        || !receipt.notes.is_empty()
        || receipt.changes.as_ref().is_some_and(|changes| !changes.moved_out.is_empty())
        || receipt.steps.iter().any(in_step)
}
