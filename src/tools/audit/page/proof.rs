//! The latest proof, by guarantee.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::moment;
use crate::guarantee::Guarantee;
use crate::report::{count, word};
use crate::sandbox::probe::guarantee_of;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::evidence::Evidence;
use crate::tools::proof;
use crate::verdict::{Case, Kind, Outcome, Verdict};

pub struct Proof {
    pub verdict: Verdict,
    /// A sentence that says what was proved, and when.
    pub source: String,
    pub is_current: bool,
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
    pub fn latest(analysis: &ContractAnalysis, evidence: &Evidence) -> Option<Self> {
        match proof::Proof::latest(analysis.host, analysis.workspace()) {
            Ok(Some(whole)) => Some(Self::of_suite(analysis, whole)),
            Ok(None) => Self::of_run(analysis, evidence),
            Err(error) => {
                let source = format!("The latest proof cannot be read: {error}.");
                let gaps = vec!["anything, until `pinfold prove` runs again".to_owned()];
                Some(Self { gaps, ..Self::new(Verdict::Invalid, source, &BTreeMap::new(), &[]) })
            }
        }
    }

    fn of_suite(analysis: &ContractAnalysis, whole: proof::Proof) -> Self {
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
        this.dated(analysis, whole.findings.contract_snapshot_hash.as_deref())
    }

    /// Every run probes its own sandbox, which is a smaller proof.
    fn of_run(analysis: &ContractAnalysis, evidence: &Evidence) -> Option<Self> {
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
        Some(this.dated(analysis, run.contract_snapshot_hash.as_deref()))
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
            is_current: true,
            guarantees: mechanisms.iter().map(held).collect(),
            faults: cases.iter().filter(|case| case.outcome != Outcome::Pass).map(fault).collect(),
            gaps: waived.map(|(name, _)| format!("`{name}`, which was waived")).collect(),
        }
    }

    fn dated(mut self, analysis: &ContractAnalysis, contract: Option<&str>) -> Self {
        self.is_current = contract == Some(&analysis.contract.hash);
        if !self.is_current {
            self.gaps.insert(0, "anything about this contract, which has changed since".to_owned());
        }
        self
    }

    pub fn class(&self) -> &'static str {
        match self.verdict {
            Verdict::Pass if self.is_current => "good",
            Verdict::Fail => "high",
            Verdict::Pass | Verdict::Invalid => "medium",
        }
    }
}
