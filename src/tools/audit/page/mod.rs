//! One HTML page about a contract. It has no script, and loads nothing.

mod graph;
mod matrix;
mod proof;

use std::collections::HashMap;

use askama::Template;
use graph::Graph;
use matrix::Matrix;
use proof::Proof;

use super::analysis::{ContractAnalysis, Reachability};
use super::claims::Claim;
use super::evidence::{Evidence, REFUSALS};
use super::findings::{Finding, Severity};
use super::prose::runs;
use super::review::{Review, with_analyses};
use crate::admit::gate::{Reason, Refusal};
use crate::contract::plan::NodeId;
use crate::project::{Error, Project};
use crate::receipt::Receipt;
use crate::report::{Text, count, word, words};

/// The template escapes every value, and [`Text`] then takes out what a terminal would obey.
pub fn page(project: &Project) -> Result<Text, Error> {
    with_analyses(project, |analyses| {
        let evidence = &Evidence::of(project);
        let review = Review::new(project, analyses, evidence, Severity::Low);
        let proof = Proof::latest(project, &analyses[0], evidence);
        let mut text = Text::default();
        text.lines("", Page::new(analyses, &review, evidence, proof));
        text
    })
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    title: String,
    made: String,
    review: &'a Review,
    tasks: usize,
    open: usize,
    /// Those of one rule and severity together, after the first of them.
    findings: Vec<(&'a Finding, Vec<&'a Finding>)>,
    suppressed: Vec<&'a Finding>,
    parts: Vec<Part<'a>>,
    proof: Option<Proof>,
    refusals: Vec<(&'a Receipt, &'a Refusal)>,
}

/// The root's contract, or one member's.
struct Part<'a> {
    member: String,
    graph: Graph,
    matrix: Matrix,
    /// Beside the matrix's rows.
    lines: Vec<Line<'a>>,
    /// The worst open finding of each task.
    alarms: Vec<Option<Severity>>,
}

struct Line<'a> {
    name: String,
    command: String,
    class: &'static str,
    agents: &'static str,
    claim: Option<&'a Claim>,
}

impl<'a> Page<'a> {
    fn new(
        analyses: &[ContractAnalysis],
        review: &'a Review,
        evidence: &'a Evidence,
        proof: Option<Proof>,
    ) -> Self {
        let contract = analyses[0].contract;
        let dir = contract.workspace.file_name().unwrap_or_default().to_string_lossy();
        let (open, suppressed): (Vec<_>, _) =
            review.findings.iter().partition(|it| it.suppressed.is_none());
        let claims = review.claims.iter().map(|claim| (claim.task.as_str(), claim)).collect();
        let alarms = open
            .iter()
            .rev()
            .flat_map(|it| it.tasks.iter().map(|task| (task.as_str(), it.severity)))
            .collect();
        let all_reachabilities = || analyses.iter().flat_map(|it| &it.reachabilities[it.tasks()]);
        // A canary asks in order to be refused.
        let refusals = evidence
            .receipts
            .iter()
            .filter(|it| !it.canary)
            .filter_map(|it| Some((it, it.refusal.as_ref()?)));
        Self {
            title: contract.project.clone().unwrap_or(dir.into_owned()),
            made: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            review,
            tasks: all_reachabilities().count(),
            open: all_reachabilities().filter(|it| **it == Reachability::Open).count(),
            findings: open
                .chunk_by(|a, b| (a.severity, a.rule) == (b.severity, b.rule))
                .map(|alike| (alike[0], alike.to_vec()))
                .collect(),
            suppressed,
            parts: analyses.iter().map(|it| Part::new(it, &claims, &alarms)).collect(),
            proof,
            refusals: refusals.take(REFUSALS).collect(),
        }
    }
}

impl<'a> Part<'a> {
    fn new(
        analysis: &ContractAnalysis,
        claims: &HashMap<&str, &'a Claim>,
        alarms: &HashMap<&str, Severity>,
    ) -> Self {
        let others = analysis.actors().filter(|id| !analysis.tasks().contains(id));
        let mut nodes: Vec<_> = analysis.tasks().chain(others).collect();
        nodes.sort_by_key(|id| std::cmp::Reverse(analysis.reachabilities[*id]));
        let line = |id: &NodeId| {
            let (name, node) = (analysis.name(*id), analysis.node(*id));
            let members = crate::admit::gate::needs(node).map(|to| analysis.node(to).name.as_str());
            let command = match node.commands.last() {
                Some(command) => super::tokens::masked(&words(command)),
                None if *id == analysis.whole.shell => "any command".to_owned(),
                None => format!("→ {}", members.take(8).collect::<Vec<_>>().join(", ")),
            };
            let claim = claims.get(name.as_str()).copied();
            Line {
                name,
                command,
                class: graph::class(analysis, *id),
                agents: admission(analysis, *id),
                claim,
            }
        };
        Self {
            member: analysis.contract.member.display().to_string(),
            graph: Graph::of(analysis),
            matrix: Matrix::of(analysis, &nodes),
            lines: nodes.iter().map(line).collect(),
            alarms: analysis
                .tasks()
                .map(|id| alarms.get(analysis.name(id).as_str()).copied())
                .collect(),
        }
    }
}

/// What an agent that asked for the node would be told.
fn admission(analysis: &ContractAnalysis, id: NodeId) -> &'static str {
    match analysis.agent.refusals[id] {
        Some(Reason::Prohibited) => "prohibited",
        Some(Reason::RequestedTaskNotSafe) if analysis.node(id).approval.is_some() => "by approval",
        Some(Reason::UnsafeDependencyClosure) => "unsafe closure",
        _ if !analysis.is_agents(id) => "refused",
        None => "admitted",
        Some(Reason::AboveCeiling) => "needs consent",
        Some(Reason::Unsupported) => "unsupported",
        Some(_) => "denied",
    }
}

/// Whether any has no fix of its own, but the rule's.
fn shares_a_fix(alike: &[&Finding]) -> bool {
    alike.iter().any(|it| it.fix == it.rule.fix())
}

/// `2027-01-02 08:41:20`.
fn moment(rfc3339: &str) -> String {
    rfc3339.get(..19).unwrap_or(rfc3339).replace('T', " ")
}
