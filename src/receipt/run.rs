//! The record of one request, whether it ran or was refused.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{Changes, Decision, Remedy, Step};
use crate::admit::gate::{Approved, Refusal};
use crate::contract::plan::{Lane, Plan, Subject};
use crate::exit;
use crate::guarantee::Guarantee;
use crate::verdict::Verdict;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    pub id: String,
    pub ok: bool,
    pub status: Status,
    pub subject: Subject,
    pub lane: Lane,
    pub actor: String,
    pub workspace: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub duration_ms: f64,
    /// The supervisor's.
    pub pid: u32,
    /// `None` only in a receipt of release 0.1.0.
    #[serde(default)]
    pub pinfold_version: Option<String>,
    /// What was checked out when it began. Files may have differed from it.
    #[serde(default)]
    pub source_commit: Option<String>,
    /// Whether any task started. For a run that never ended, whether one may have.
    pub execution_started: bool,
    /// Pinfold's own. `None` until the run has ended.
    pub exit_code: Option<u8>,
    pub contract_snapshot_hash: Option<String>,
    /// `sha256:` over the operator's policy files, or `None` when there were none.
    #[serde(default)]
    pub policy_hash: Option<String>,
    /// The guarantees that `--observe` had recorded, and not enforced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<Guarantee>,
    /// The commit that `--contract-from` named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contract_revision: Option<String>,
    /// Admitted only because of `pinfold trust`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_trust: bool,
    /// The approval that it used up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approved>,
    /// The request that was filed, by someone who did not try to run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// Asked by a refusal canary, and by nobody who wanted it to run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
    pub refusal: Option<Refusal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_task: Option<String>,
    /// What the reader should know that belongs to no step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// For each task that was denied something, what would grant it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// What it did to the workspace, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// For `pinfold undo`, the id of the run that it undid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
    /// The session that it ran in. A session's own receipt has its own id here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// For an operator's decision, which starts nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    Succeeded,
    Failed,
    /// The gate refused it.
    Blocked,
    /// A probe got through.
    Unsound,
    /// The sandbox could not be built, or its probes proved nothing.
    Invalid,
    Running,
    /// Its supervisor died before it could record the end.
    Interrupted,
}

impl Receipt {
    /// The receipt of a request that has neither run nor been refused yet.
    pub(crate) fn open(plan: &Plan, actor: &str, revision: Option<&str>) -> Self {
        Self {
            contract_snapshot_hash: plan.contract_hash.clone(),
            contract_revision: revision.map(str::to_owned),
            ..Self::begin(plan.subject.clone(), plan.lane, &plan.workspace, actor)
        }
    }

    /// The receipt of an undo of the run with this id, before it starts.
    pub(crate) fn of_undo(run: &str, workspace: &Path, actor: &str) -> Self {
        let subject = Subject::Command(format!("pinfold undo {run}"));
        Self { undoes: Some(run.to_owned()), ..Self::begin(subject, Lane::Human, workspace, actor) }
    }

    /// The receipt of an operator's decision, before it takes effect.
    pub(crate) fn of_decision(decision: Decision, workspace: &Path, actor: &str) -> Self {
        let begun =
            Self::begin(Subject::Command(decision.command()), Lane::Human, workspace, actor);
        Self { decision: Some(decision), execution_started: false, ..begun }
    }

    fn begin(subject: Subject, lane: Lane, workspace: &Path, actor: &str) -> Self {
        Self {
            id: crate::digest::random_hex::<8>(),
            ok: false,
            status: Status::Running,
            subject,
            lane,
            actor: actor.to_owned(),
            workspace: workspace.display().to_string(),
            started_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            duration_ms: 0.0,
            pid: std::process::id(),
            pinfold_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            source_commit: None,
            execution_started: true,
            exit_code: None,
            contract_snapshot_hash: None,
            policy_hash: None,
            observed: Vec::new(),
            contract_revision: None,
            by_trust: false,
            approval: None,
            request: None,
            canary: false,
            refusal: None,
            failed_task: None,
            notes: Vec::new(),
            remedies: Vec::new(),
            changes: None,
            undoes: None,
            session: None,
            decision: None,
            steps: Vec::new(),
        }
    }

    pub(crate) fn refused(self, refusal: Refusal) -> Self {
        let (status, exit_code) = (Status::Blocked, Some(exit::REFUSED));
        Self { status, exit_code, execution_started: false, refusal: Some(refusal), ..self }
    }

    /// Closes the receipt of a run. A sandbox that did not hold outranks whatever the tasks did.
    pub(crate) fn ended(self, steps: Vec<Step>, exit_code: u8, elapsed: Duration) -> Self {
        let any = |verdict| {
            steps
                .iter()
                .any(|step| step.probes.as_ref().is_some_and(|probes| probes.verdict == verdict))
        };
        let unbuilt =
            exit_code == exit::CANNOT_CONFINE && steps.iter().any(|step| step.error.is_some());
        let (status, exit_code) = match exit_code {
            _ if any(Verdict::Fail) => (Status::Unsound, exit::CANNOT_CONFINE),
            _ if any(Verdict::Invalid) || unbuilt => (Status::Invalid, exit::CANNOT_CONFINE),
            0 => (Status::Succeeded, 0),
            code => (Status::Failed, code),
        };
        Self {
            ok: status == Status::Succeeded,
            status,
            exit_code: Some(exit_code),
            duration_ms: elapsed.as_micros() as f64 / 1000.0,
            failed_task: steps
                .iter()
                .rfind(|step| exit_code != 0 && step.exit_code.is_none_or(|code| code == exit_code))
                .map(|step| step.task.clone()),
            execution_started: steps.iter().any(|step| step.exit_code.is_some()),
            steps,
            ..self
        }
    }

    /// For a listing, where the probes' cases would be most of the size.
    pub(crate) fn without_cases(mut self) -> Self {
        self.steps
            .iter_mut()
            .flat_map(|step| &mut step.probes)
            .for_each(|probes| probes.cases = Vec::new());
        self
    }

    pub fn has_ended(&self) -> bool {
        self.status != Status::Running
    }

    /// A run with no record of its end is still running, or was killed.
    pub(super) fn settled(self) -> Self {
        if self.has_ended() || self.supervisor_lives().unwrap_or(false) {
            self
        } else {
            Self { status: Status::Interrupted, ..self }
        }
    }

    /// A process that is younger than the run has only inherited the supervisor's number.
    fn supervisor_lives(&self) -> Option<bool> {
        let stat = procfs::process::Process::new(self.pid as i32).ok()?.stat().ok()?;
        let born =
            Duration::from_secs_f64(stat.starttime as f64 / procfs::ticks_per_second() as f64);
        let age = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.saturating_sub(born);
        let run_age = humantime::parse_rfc3339(&self.started_at).ok()?.elapsed().ok()?;
        Some(stat.state != 'Z' && age + Duration::from_secs(1) >= run_age)
    }
}
