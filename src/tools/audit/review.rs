//! The result of `audit`.

use serde::Serialize;

use super::analysis::ContractAnalysis;
use super::claims::{Claim, claims};
use super::evidence::Evidence;
use super::findings::{self, Finding, Severity};
use super::unused::{Unused, unused};
use crate::project::{Error, Project};
use crate::report::{Text, count, word};

#[derive(Serialize)]
pub struct Review {
    version: u32,
    /// No finding that counts is left.
    pub ok: bool,
    pub path: String,
    #[serde(skip)]
    pub workspace: std::path::PathBuf,
    pub contract_snapshot_hash: String,
    pub summary: Summary,
    pub findings: Vec<Finding>,
    pub claims: Vec<Claim>,
    pub unused_grants: Vec<Unused>,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub high: usize,
    pub medium: usize,
    pub low: usize,
    pub suppressed: usize,
}

/// Audits the contract, and with it each member of a monorepo. Findings below `fail_on` are listed
/// and leave it `ok`.
pub fn review(project: &Project, fail_on: Severity) -> Result<Review, Error> {
    with_analyses(project, |analyses| {
        Review::new(project, analyses, &Evidence::of(project), fail_on)
    })
}

/// Calls `read` with the analysis of the project's contract, then of its members if it is the root.
pub(super) fn with_analyses<T>(
    project: &Project,
    read: impl FnOnce(&[ContractAnalysis]) -> T,
) -> Result<T, Error> {
    let contract = project.contract()?;
    let members =
        if contract.member.as_os_str().is_empty() { project.members()? } else { Vec::new() };
    let analysis = |contract| {
        project
            .at_gate(|gate| ContractAnalysis::new(contract, project.host(), gate, project.source()))
    };
    let analyses: Vec<_> = [contract].into_iter().chain(&members).map(analysis).collect();
    Ok(read(&analyses))
}

impl Review {
    pub(super) fn new(
        project: &Project,
        analyses: &[ContractAnalysis],
        evidence: &Evidence,
        fail_on: Severity,
    ) -> Self {
        let findings = findings::find(analyses, project.source());
        let open = || findings.iter().filter(|finding| finding.suppressed.is_none());
        let of = |severity| open().filter(|finding| finding.severity == severity).count();
        let summary = Summary {
            high: of(Severity::High),
            medium: of(Severity::Medium),
            low: of(Severity::Low),
            suppressed: findings.len() - open().count(),
        };
        let contract = analyses[0].contract;
        let mut review = Self {
            version: super::VERSION,
            ok: open().all(|finding| finding.severity < fail_on),
            path: contract.workspace.join(&contract.files[0]).display().to_string(),
            workspace: contract.workspace.clone(),
            contract_snapshot_hash: contract.hash.clone(),
            summary,
            findings,
            claims: Vec::new(),
            unused_grants: Vec::new(),
            notes: evidence
                .fault
                .iter()
                .map(|why| format!("No run was taken as evidence: {why}"))
                .collect(),
        };
        for analysis in analyses {
            let steps = evidence.steps(&analysis.contract.hash);
            review.claims.extend(claims(analysis, &steps));
            review.unused_grants.extend(unused(analysis, &steps));
        }
        review
    }

    pub fn text(&self) -> Text {
        let mut text = Text::default();
        let open: Vec<_> = self.findings.iter().filter(|it| it.suppressed.is_none()).collect();
        for alike in open.chunk_by(|a, b| (a.severity, a.rule) == (b.severity, b.rule)) {
            text.line(format_args!("{}: {}", word(alike[0].severity), alike[0].rule.title()));
            for same_fix in alike.chunk_by(|a, b| a.fix == b.fix) {
                for Finding { id, message, at, reviewed, lapsed, .. } in same_fix {
                    text.line(format_args!("  {at}  [{id}]  reviewed: {reviewed}"));
                    text.each("    ", [message].into_iter().chain(lapsed));
                }
                text.line(format_args!("  fix: {}", same_fix[0].fix));
            }
            text.line("");
        }
        let suppressed =
            self.findings.iter().filter_map(|it| Some([it.id.clone(), it.suppressed.clone()?]));
        section(&mut text, "Suppressed", suppressed.collect());
        let claim = |it: &Claim| [it.task.clone(), word(it.status), it.why.clone()];
        section(&mut text, "Declared safe for agents", self.claims.iter().map(claim).collect());
        let idle = |it: &Unused| {
            [it.task.clone(), it.grant.clone(), it.at.to_string(), count(it.traced_runs, "run")]
        };
        section(
            &mut text,
            "Never used in traced runs",
            self.unused_grants.iter().map(idle).collect(),
        );
        text.each("", self.notes.iter().flat_map(|note| note.lines()));
        text.line(&self.summary);
        text
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { high, medium, low, suppressed } = *self;
        let suppressed =
            if suppressed > 0 { format!(", and {suppressed} suppressed") } else { String::new() };
        match high + medium + low {
            0 => write!(f, "No findings{suppressed}."),
            all => write!(
                f,
                "{} ({high} high, {medium} medium, {low} low){suppressed}.",
                count(all, "finding")
            ),
        }
    }
}

fn section<const N: usize>(text: &mut Text, title: &str, rows: Vec<[String; N]>) {
    if !rows.is_empty() {
        text.line(format_args!("{title}:")).table("  ", rows).line("");
    }
}
