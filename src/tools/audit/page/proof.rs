//! The latest proof, by guarantee.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::moment;
use crate::guarantee::Guarantee;
use crate::project::Project;
use crate::receipt::Status;
use crate::report::{count, word};
use crate::sandbox::probe::guarantee_of;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::evidence::Evidence;
use crate::tools::proof;
use crate::verdict::{Case, Kind, Outcome, Verdict};

/// Kernels and their settings change, and no record says when.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Proof {
    pub verdict: Verdict,
    /// A sentence that says what was proved, and when.
    pub source: String,
    /// Why it no longer speaks for this workspace. It completes "it is".
    pub stale: Option<&'static str>,
    /// It is only the probes of one run.
    pub is_partial: bool,
    pub guarantees: Vec<Held>,
    pub faults: Vec<String>,
    pub gaps: Vec<String>,
}

pub struct Held {
    pub name: Guarantee,
    pub mechanism: String,
    /// How many passed, of how many.
    pub denials: String,
    pub controls: String,
}

impl Proof {
    pub fn latest(
        project: &Project,
        analysis: &ContractAnalysis,
        evidence: &Evidence,
    ) -> Option<Self> {
        match proof::Proof::latest(analysis.host, analysis.workspace()) {
            Ok(Some(whole)) => Some(Self::of_suite(project, evidence, analysis, whole)),
            Ok(None) => Self::of_run(project, analysis, evidence),
            Err(error) => {
                let source = format!("The latest proof cannot be read: {error}.");
                let gaps = vec!["anything, until `pinfold prove` runs again".to_owned()];
                Some(Self { gaps, ..Self::new(Verdict::Invalid, source, &BTreeMap::new(), &[]) })
            }
        }
    }

    fn of_suite(
        project: &Project,
        evidence: &Evidence,
        analysis: &ContractAnalysis,
        whole: proof::Proof,
    ) -> Self {
        let proof::Findings { cases, guarantees, sandboxes, notes, .. } = &whole.findings;
        let source = format!(
            "`pinfold prove` at {} UTC, with {}. Distinct sandboxes: {}.",
            moment(&whole.proved_at),
            count(cases.len(), "case"),
            sandboxes.len(),
        );
        let cases: Vec<_> = cases.iter().map(|entry| &entry.case).collect();
        let mut this = Self::new(whole.verdict, source, guarantees, &cases);
        this.gaps.extend(notes.iter().chain(&whole.not_proved).cloned());
        let mut later = evidence
            .receipts
            .iter()
            .take_while(|run| moment(&run.started_at) >= moment(&whole.proved_at));
        if later.any(|run| run.status == Status::Unsound) {
            this.stale = Some("older than a run whose probes got through");
        }
        this.dated(
            project,
            analysis,
            whole.findings.contract_snapshot_hash.as_deref(),
            &whole.proved_at,
        )
    }

    /// Every run probes its own sandbox, which is a smaller proof.
    fn of_run(project: &Project, analysis: &ContractAnalysis, evidence: &Evidence) -> Option<Self> {
        let steps = evidence
            .receipts
            .iter()
            .flat_map(|run| run.steps.iter().rev().map(move |step| (run, step)));
        let (run, step, probes) =
            steps.into_iter().find_map(|(run, step)| Some((run, step, step.probes.as_ref()?)))?;
        let cases: Vec<_> = probes.cases.iter().collect();
        let source = format!(
            "The probes before `{}`, in run {} at {} UTC.",
            step.task,
            run.id,
            moment(&run.started_at)
        );
        let mut this = Self::new(probes.verdict, source, &step.guarantees, &cases);
        this.gaps.push(
            "other sandboxes, `cleanup` or the canaries, which `pinfold prove` covers".to_owned(),
        );
        this.gaps.extend(step.notes.iter().cloned());
        this.is_partial = true;
        Some(this.dated(project, analysis, run.contract_snapshot_hash.as_deref(), &run.started_at))
    }

    fn new(
        verdict: Verdict,
        source: String,
        mechanisms: &BTreeMap<Guarantee, Cow<str>>,
        cases: &[&Case],
    ) -> Self {
        let tally = |name: Guarantee, kind: Kind| {
            let cases = || {
                cases.iter().filter(|case| guarantee_of(case) == Some(name) && case.kind == kind)
            };
            match (cases().filter(|case| case.outcome == Outcome::Pass).count(), cases().count()) {
                (_, 0) => "none".to_owned(),
                (passed, all) => format!("{passed} of {all}"),
            }
        };
        let held = |(&name, mechanism): (&Guarantee, &Cow<str>)| Held {
            name,
            mechanism: mechanism.to_string(),
            denials: tally(name, Kind::Assertion),
            controls: tally(name, Kind::Control),
        };
        let fault = |case: &&Case| {
            let detail =
                case.detail.as_ref().map(|detail| format!(", {detail}")).unwrap_or_default();
            format!("`{}`: {}{detail}", case.name, word(case.outcome))
        };
        let waived = mechanisms.iter().filter(|(_, mechanism)| *mechanism == "waived");
        Self {
            verdict,
            source,
            stale: None,
            is_partial: false,
            guarantees: mechanisms.iter().map(held).collect(),
            faults: cases.iter().filter(|case| case.outcome != Outcome::Pass).map(fault).collect(),
            gaps: waived.map(|(name, _)| format!("`{name}`, which was waived")).collect(),
        }
    }

    fn dated(
        mut self,
        project: &Project,
        analysis: &ContractAnalysis,
        contract: Option<&str>,
        time: &str,
    ) -> Self {
        // A proof's time is in whole seconds.
        let time = humantime::parse_rfc3339(time).unwrap_or(SystemTime::UNIX_EPOCH)
            + Duration::from_secs(1);
        let mut edits = project
            .operator()
            .files
            .iter()
            .filter_map(|file| file.metadata().ok()?.modified().ok());
        if contract != Some(&analysis.contract.hash) {
            self.stale = Some("of another contract");
        } else if edits.any(|edited| edited > time) {
            self.stale = Some("older than the operator's policy");
        } else if time.elapsed().is_ok_and(|age| age > MAX_AGE) {
            self.stale = Some("over a week old");
        }
        if let Some(why) = self.stale {
            self.gaps.insert(0, format!("anything about today, since it is {why}"));
        }
        self
    }

    /// A pass that is stale is no pass. A failure stands until a proof passes.
    pub fn headline(&self) -> String {
        match (self.verdict, self.stale) {
            (Verdict::Pass, Some(_)) => "STALE".to_owned(),
            (verdict, _) => word(verdict),
        }
    }

    pub fn caption(&self) -> String {
        let what = if self.is_partial { "the last run's probes" } else { "the latest proof" };
        let is_waived = self.guarantees.iter().any(|it| it.mechanism == "waived");
        match self.stale {
            Some(why) => format!("{what}: {why}"),
            None if is_waived => format!("{what}, with waivers"),
            None => what.to_owned(),
        }
    }

    pub fn class(&self) -> &'static str {
        match self.verdict {
            Verdict::Pass if self.stale.is_none() => "good",
            Verdict::Fail => "high",
            Verdict::Pass | Verdict::Invalid => "medium",
        }
    }
}
