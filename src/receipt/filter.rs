//! Picks receipts by workspace, task and date.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Decision, Receipt};

/// A receipt must meet all that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// That directory, or one beneath it.
    pub workspace: Option<String>,
    pub task: Option<String>,
    /// Written as `started_at` is, so that the order of the texts is that of the times.
    pub since: Option<String>,
    /// The first moment that is left out.
    pub until: Option<String>,
}

impl Filter {
    pub fn admits(&self, receipt: &Receipt) -> bool {
        let is_about = |task: &str| {
            receipt.subject.name() == task
                || receipt.steps.iter().any(|step| step.task == task)
                || receipt.refusal.as_ref().is_some_and(|refusal| refusal.blocked_task == task)
                || receipt.decision.as_ref().and_then(Decision::task) == Some(task)
        };
        self.workspace.as_ref().is_none_or(|dir| Path::new(&receipt.workspace).starts_with(dir))
            && self.task.as_deref().is_none_or(is_about)
            && self.since.as_ref().is_none_or(|since| receipt.started_at >= *since)
            && self.until.as_ref().is_none_or(|until| receipt.started_at < *until)
    }
}
