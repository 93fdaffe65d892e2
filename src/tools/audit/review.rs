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
    pub contract_snapshot_hash: String,
    pub summary: Summary,
    pub findings: Vec<Finding>,
    pub claims: Vec<Claim>,
    pub unused_grants: Vec<Unused>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Summary {
    pub high: usize,
    pub medium: usize,
    pub low: usize,
    pub suppressed: usize,
}

/// Audits the contract, and with it each member of a monorepo. Findings below `fail_on` are listed
/// and leave it `ok`.
pub fn review(project: &Project, fail_on: Severity) -> Result<Review, Error> {
    with_analyses(project, |analyses, evidence| Review::new(analyses, evidence, fail_on))
}

/// Calls `read` with the analysis of the project's contract, then of its members if it is the root.
pub(super) fn with_analyses<T>(
    project: &Project,
    read: impl FnOnce(&[ContractAnalysis], &Evidence) -> T,
) -> Result<T, Error> {
    let contract = project.contract()?;
    let members =
        if contract.member.as_os_str().is_empty() { project.members()? } else { Vec::new() };
    let analysis = |contract| {
        project
            .at_gate(|gate| ContractAnalysis::new(contract, project.host(), gate, project.source()))
    };
    let analyses: Vec<_> = [contract].into_iter().chain(&members).map(analysis).collect();
    Ok(read(&analyses, &Evidence::read(project.host(), project.workspace())))
}

impl Review {
    pub(super) fn new(
        analyses: &[ContractAnalysis],
        evidence: &Evidence,
        fail_on: Severity,
    ) -> Self {
        let findings = findings::find(analyses);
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
            for Finding { id, message, at, .. } in alike {
                text.line(format_args!("  {at}  [{id}]")).line(format_args!("    {message}"));
            }
            text.line(format_args!("  fix: {}", alike[0].fix)).line("");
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
        let Summary { high, medium, low, suppressed } = self.summary;
        let suppressed =
            if suppressed > 0 { format!(", and {suppressed} suppressed") } else { String::new() };
        match open.len() {
            0 => text.line(format_args!("No findings{suppressed}.")),
            all => text.line(format_args!(
                "{} ({high} high, {medium} medium, {low} low){suppressed}.",
                count(all, "finding")
            )),
        };
        text
    }
}

fn section<const N: usize>(text: &mut Text, title: &str, rows: Vec<[String; N]>) {
    if !rows.is_empty() {
        text.line(format_args!("{title}:")).table("  ", rows).line("");
    }
}
