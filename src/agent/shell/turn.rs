//! An approval is for the files as they were shown. While an approved task runs, the shell that
//! asked for it can change none of them, by its own hand or through another task.

use std::io;
use std::sync::{PoisonError, RwLock};

use crate::admit::approval;
use crate::admit::gate::ApprovalScope;
use crate::project::{Ask, Error, Project};
use crate::receipt::Receipt;
use crate::supervisor::Guards;

/// Shared by a shell's ordinary runs, and held alone by an approved one.
#[derive(Debug, Default)]
pub struct Turn(RwLock<()>);

impl Turn {
    pub fn take(
        &self,
        shell: Option<&Guards>,
        project: &Project,
        ask: &Ask,
        run: impl FnOnce() -> Result<Receipt, Error>,
    ) -> Result<Receipt, Error> {
        let has_approvals = project.contract()?.tasks.iter().any(|task| task.approval.is_some());
        let plan = has_approvals.then(|| project.plan(ask)).transpose()?;
        let Some(plan) = plan.filter(|plan| ApprovalScope::of(plan).is_some()) else {
            let _shared = self.0.read().unwrap_or_else(PoisonError::into_inner);
            return run();
        };
        // The refusal is final. Asking again could meet an approval that was given meanwhile.
        let receipt = project.receipt(&plan);
        if let Err(refusal) = project.admit_actor(plan) {
            return Ok(project.refuse(receipt, *refusal));
        }
        let restless = |why: &str| approval::Error::WorkspaceBusy(why.to_owned());
        let _alone = self.0.try_write().map_err(|_| restless("another task is running"))?;
        let shell = shell.ok_or_else(|| restless("the shell has not started"))?;
        let _sealed = shell.seal(project.workspace()).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => restless("a file in it is open for writing"),
            _ => restless(&error.to_string()),
        })?;
        run()
    }
}
