//! Reads the facts about an actor that the gate is handed: whether it is stopped, and whether it
//! holds an approval. On the human lane nothing is read.

use std::num::NonZeroU32;

use super::committed::committed;
use super::{Error, Project};
use crate::admit::approval::{
    self, Closing, Committed, Filed, Keygen, Record, RefusalCounter, Snapshot, Status, Store,
};
use crate::admit::gate::{ActorState, ApprovalScope, Approved, Reason};
use crate::contract::plan::{Lane, Plan};
use crate::host::repository_root;
use crate::receipt::Receipt;
use crate::report::{at_most, word};
use crate::supervisor::Settings;
use crate::supervisor::confined_git::Git;

/// More changed files than this are only counted.
const NAMED: usize = 10;

impl Project {
    fn stop_after(&self) -> Option<NonZeroU32> {
        self.contracts.iter().filter_map(|contract| contract.agent.stop_after).min()
    }

    fn counter(&self, actor: &str) -> RefusalCounter {
        RefusalCounter::of(&self.host.state, &self.workspace, actor)
    }

    pub(crate) fn requests(&self) -> Store {
        Store::under(&self.host.state)
    }

    /// Refuses `actor` everything on the agent lane, until it is resumed.
    pub(crate) fn stop(&self, actor: &str, reason: Option<&str>) -> Result<(), Error> {
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        Ok(self.counter(actor).halt(format!("`{}` stopped it by hand{reason}", self.actor()))?)
    }

    /// Lets `actor` ask again. False when it had no refusals to forget.
    pub(crate) fn resume(&self, actor: &str) -> Result<bool, Error> {
        Ok(self.counter(actor).clear()?)
    }

    /// Counts a refusal towards `stop_after` and `stop_on`, and returns what the actor must be told.
    pub(super) fn count(&self, receipt: &Receipt) -> Option<String> {
        let reason = receipt.refusal.as_ref()?.reason_family;
        let counts = receipt.lane == Lane::Agent
            && !receipt.canary
            && receipt.request.is_none()
            && reason != Reason::TooManyRefusals;
        if !counts {
            return None;
        }
        let (id, subject) = (&receipt.id, receipt.subject.name());
        let counter = self.counter(&receipt.actor);
        let counted = if self.operator.stop_on.contains(&reason) {
            let reason = word(reason);
            counter.halt(format!(
                "the policy's `stop_on` has `{reason}`, for which it was refused `{subject}` (receipt {id})"
            ))
        } else {
            counter.add(id, subject, self.stop_after()?)
        };
        match counted {
            Ok(()) => counter.stop(self.stop_after()).map(|stop| {
                format!(
                    "With this refusal `{}` is stopped, until the operator resumes it.",
                    stop.actor
                )
            }),
            Err(error) => Some(format!("This refusal was not counted: {error}")),
        }
    }

    /// The state of an actor that has no approval.
    pub(super) fn unapproved(&self, plan: &Plan) -> ActorState {
        let stop = match plan.lane {
            Lane::Agent => self.counter(&self.actor()).stop(self.stop_after()),
            Lane::Human => None,
        };
        ActorState { stop, ..ActorState::default() }
    }

    /// With an approval come the files that it was checked against.
    pub(crate) fn actor_state(&self, plan: &Plan) -> (ActorState, Option<Snapshot>) {
        let mut actor_state = self.unapproved(plan);
        let (Some(scope), None) = (ApprovalScope::of(plan), &actor_state.stop) else {
            return (actor_state, None);
        };
        let mut files = None;
        let mine = self.own_requests().unwrap_or_else(|error| {
            actor_state.approval_error = Some(error.to_string());
            Vec::new()
        });
        for filed in mine.iter().filter(|filed| filed.record.target == plan.subject.name()) {
            match self.check(filed, plan, &scope, &mut files) {
                Ok(approved) => {
                    return (
                        ActorState { approved: Some(approved), ..ActorState::default() },
                        files,
                    );
                }
                Err(why) => drop(actor_state.approval_error.get_or_insert(why)),
            }
        }
        (actor_state, None)
    }

    /// This actor's, in this workspace, the newest first.
    pub(super) fn own_requests(&self) -> Result<Vec<Filed>, approval::Error> {
        let (actor, workspace) = (self.actor(), self.workspace.display().to_string());
        let mut all = self.requests().all()?;
        all.retain(|Filed { record, .. }| {
            record.requester == actor && record.workspace == workspace
        });
        Ok(all)
    }

    fn check(
        &self,
        Filed { status, record, closed, .. }: &Filed,
        plan: &Plan,
        scope: &ApprovalScope,
        files: &mut Option<Snapshot>,
    ) -> Result<Approved, String> {
        let (Record { id, fingerprint, .. }, store) = (record, self.requests());
        let void = |why: &str| format!("the approval of request {id} admits nothing: {why}");
        let failed = |error: approval::Error| void(&error.to_string());
        match (status, closed) {
            (Status::Approved, _) => {}
            (_, Some(Closing::Rejected { reason: Some(reason), .. })) => {
                return Err(format!("request {id} is {status}: {reason}"));
            }
            _ => return Err(format!("request {id} is {status}")),
        }
        let statement = store.statement(id).filter(|statement| statement.request == *record);
        let statement = statement.ok_or_else(|| void("it is not for the request as it stands"))?;
        if record.contract_snapshot_hash != plan.contract_hash {
            return Err(void("the contract has changed"));
        } else if *fingerprint != scope.fingerprint {
            return Err(void("it is for other inputs or arguments"));
        }
        let keygen = self.keygen(scope).map_err(failed)?;
        let signers = keygen.verify(&store.statement_path(id)).map_err(failed)?;
        let files = match files {
            Some(files) => files,
            None => files.insert(self.snapshot(self.git().as_ref(), plan).map_err(failed)?),
        };
        if files.digest() != statement.files {
            return Err(void("the workspace's files or its commit have changed"));
        } else if !statement.is_current() {
            return Err(void("it has expired"));
        }
        Ok(Approved { request: id.clone(), signers, fingerprint: fingerprint.clone() })
    }

    pub(super) fn keygen(&self, scope: &ApprovalScope) -> Result<Keygen<'_>, approval::Error> {
        Keygen::new(&self.host, &self.workspace, &self.operator, &scope.approvers)
    }

    /// Git and the commit at `HEAD`. Without them nothing is ignored, which only binds more.
    pub(super) fn git(&self) -> Option<(Git, String)> {
        let waived = self.operator.waived.iter().copied().collect();
        let git = Git::open(
            &self.host,
            repository_root(&self.workspace)?,
            Settings { waived, ..Settings::default() },
        )
        .ok()?;
        let commit = git.commit("HEAD").ok()?;
        Some((git, commit))
    }

    pub(super) fn snapshot(
        &self,
        git: Option<&(Git, String)>,
        plan: &Plan,
    ) -> Result<Snapshot, approval::Error> {
        let committed = git.map_or(Ok(Committed::default()), |(git, commit)| {
            committed(git, commit.clone(), &self.workspace).map_err(approval::Error::Git)
        });
        Snapshot::take(&self.workspace, committed?, &plan.contract_files)
    }

    /// For the receipt of an approved run.
    pub(crate) fn changed_since(&self, before: &Snapshot, plan: &Plan) -> Option<String> {
        let after = match self.snapshot(self.git().as_ref(), plan) {
            Ok(after) => after,
            Err(error) => return Some(format!("The files were not compared afterwards: {error}")),
        };
        let changed = before.differences(&after);
        let named =
            at_most(NAMED, changed.iter().map(|path| path.display().to_string())).join(", ");
        (!changed.is_empty()).then(|| format!("Changed during the approved run: {named}"))
    }
}
