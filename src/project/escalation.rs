//! Files a request for approval, and lets an approver read and sign one.

use std::path::Path;
use std::time::{Duration, Instant};

use super::notify::Notice;
use super::{Ask, Error, Project};
use crate::admit::approval::{
    self, Change, Filed, MAX_PENDING, MAX_REASON_BYTES, Record, Snapshot, Statement, Status,
};
use crate::admit::gate::{ApprovalScope, quoted};
use crate::admit::policy::{Derived, derive};
use crate::contract::plan::Plan;
use crate::receipt::Receipt;
use crate::report;

/// For a task that states no `max_duration`.
const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const DECISION_CHECK: Duration = Duration::from_millis(100);

/// What came of a request. Either way nothing ran.
#[derive(Debug)]
pub enum Requested {
    /// With why the operator could not be told.
    Filed(Box<Filed>, Vec<String>),
    /// No approval could admit it.
    Refused(Box<Receipt>),
}

/// A pending request, with all that its approver is shown.
pub struct Review {
    pub record: Record,
    pub plan: Plan,
    pub derived: Vec<Derived>,
    pub files: Snapshot,
    pub changes: Vec<Change>,
    scope: ApprovalScope,
}

impl Project {
    /// Asks for an approval of `ask`, a task on the agent lane. Asking twice files it once.
    pub(crate) fn request(
        &self,
        ask: &Ask,
        reason: &str,
        duration: Duration,
    ) -> Result<Requested, Error> {
        let plan = self.plan(ask)?;
        let (receipt, actor_state) = (self.receipt(&plan), self.unapproved(&plan));
        let Err(refusal) = self.at_gate(|gate| gate.admit_with(plan.clone(), &actor_state)) else {
            return Err(approval::Error::Needless(plan.subject.name().to_owned()).into());
        };
        let (Some(scope), [_, ..]) = (ApprovalScope::of(&plan), &refusal.approvers[..]) else {
            return Ok(Requested::Refused(self.refuse(receipt, *refusal).into()));
        };
        if let Some(error) = plan.usage_error {
            return Err(error.into());
        }
        check_limits(&scope, reason, duration)?;
        let record = Record {
            version: approval::VERSION,
            id: receipt.id.clone(),
            requester: receipt.actor.clone(),
            requested_at: receipt.started_at.clone(),
            workspace: receipt.workspace.clone(),
            flags: self.selection.flags(),
            target: plan.subject.name().to_owned(),
            inputs: plan.inputs.iter().cloned().collect(),
            arguments: plan.arguments.iter().map(|word| word.to_string_lossy().into()).collect(),
            skip_deps: matches!(ask, Ask::Task(_, request) if request.skip_deps),
            reason: reason.to_owned(),
            duration_seconds: duration.as_secs(),
            approvers: scope.approvers,
            contract_snapshot_hash: plan.contract_hash.clone(),
            closure: report::closure(&plan, &derive(&plan, &self.operator, &self.host)),
            fingerprint: scope.fingerprint,
            refusal: *refusal,
        };
        self.file(record, receipt)
    }

    fn file(&self, record: Record, receipt: Receipt) -> Result<Requested, Error> {
        let mut pending = self.own_requests()?;
        pending.retain(|filed| filed.status == Status::PendingApproval);
        let asks_the_same = |Filed { record: old, .. }: &&Filed| {
            (&old.fingerprint, &old.reason, old.duration_seconds)
                == (&record.fingerprint, &record.reason, record.duration_seconds)
        };
        if let Some(earlier) = pending.iter().find(asks_the_same) {
            return Ok(Requested::Filed(earlier.clone().into(), Vec::new()));
        } else if pending.len() >= MAX_PENDING {
            return Err(approval::Error::TooMany.into());
        }
        let filed = self.requests().file(&record)?;
        self.refuse(Receipt { request: Some(record.id), ..receipt }, record.refusal);
        let Record { id, requester, target, reason, .. } = &filed.record;
        let message = format!("{requester} asks to run `{target}`: {reason}");
        let command = filed.record.approve_command();
        let notes =
            self.notify(&Notice { event: "request", id, subject: target, message, command });
        Ok(Requested::Filed(filed.into(), notes))
    }

    /// The request once it is no longer pending, or as it is when `time` is up or the caller has left.
    pub(crate) fn await_decision(
        &self,
        id: &str,
        time: Duration,
        has_left: &dyn Fn() -> bool,
    ) -> Result<Filed, Error> {
        let began = Instant::now();
        loop {
            let filed = self.requests().find(id)?;
            if filed.status != Status::PendingApproval || began.elapsed() >= time || has_left() {
                return Ok(filed);
            }
            std::thread::sleep(DECISION_CHECK);
        }
    }

    /// What is shown comes from the contract and the files as they are now, not from the record.
    pub(crate) fn review(&self, Filed { status, record, .. }: Filed) -> Result<Review, Error> {
        let id = record.id.clone();
        if status != Status::PendingApproval {
            return Err(approval::Error::Settled { id, status }.into());
        }
        let is_here = record.workspace == self.workspace.display().to_string();
        let plan = self.plan(&Ask::Task(record.target.clone(), record.request())).ok();
        let found = plan.and_then(|plan| Some((ApprovalScope::of(&plan)?, plan)));
        let Some((scope, plan)) =
            found.filter(|(it, _)| is_here && it.fingerprint == record.fingerprint)
        else {
            let command =
                format!("{} && {}", quoted(["cd", &record.workspace]), record.approve_command());
            return Err(Error::Approval(if is_here && record.flags == self.selection.flags() {
                approval::Error::Outdated(id)
            } else {
                approval::Error::Elsewhere { id, command }
            }));
        };
        check_limits(&scope, &record.reason, record.duration())?;
        self.keygen(&scope)?;
        let git = self.git();
        let files = self.snapshot(git.as_ref(), &plan)?;
        let read = |ids: &[&str]| git.map_or(Ok(Vec::new()), |(git, _)| git.blobs(ids));
        let changes = approval::changes(&files, read)?;
        let derived = derive(&plan, &self.operator, &self.host);
        Ok(Review { record, plan, derived, files, changes, scope })
    }

    /// Signs for exactly what was reviewed. Returns the request, and the signer's names.
    pub(crate) fn approve(
        &self,
        review: Review,
        key: &Path,
    ) -> Result<(Filed, Vec<String>), Error> {
        let (keygen, store) = (self.keygen(&review.scope)?, self.requests());
        let statement = Statement::new(review.record, review.files.digest());
        let signers = store.approve(&statement, |draft| {
            keygen.sign(draft, key)?;
            keygen.verify(draft)
        })?;
        match store.find(&statement.request.id)? {
            Filed { status: status @ Status::Rejected, record, .. } => {
                Err(approval::Error::Settled { id: record.id, status }.into())
            }
            filed => Ok((filed, signers)),
        }
    }
}

fn check_limits(
    scope: &ApprovalScope,
    reason: &str,
    duration: Duration,
) -> Result<(), approval::Error> {
    let max = scope.max_duration.unwrap_or(MAX_DURATION);
    if reason.trim().is_empty() || reason.len() > MAX_REASON_BYTES {
        Err(approval::Error::Reason)
    } else if duration.as_secs() == 0 {
        Err(approval::Error::TooShort)
    } else if duration > max {
        Err(approval::Error::TooLong(max))
    } else {
        Ok(())
    }
}
