//! What a security engineer should know about one contract.

mod boundary;
mod files;
mod grants;
mod literals;
mod rule;

use std::collections::HashMap;

pub(super) use boundary::{blockers, outward_effect};
pub use rule::{Rule, Severity};
use serde::Serialize;

use super::analysis::ContractAnalysis;
use super::prose::{code, listed};
use super::texts::Texts;
use super::tokens::masked;
use crate::admit::fingerprint::Canonical;
use crate::contract::plan::NodeId;
use crate::contract::{Location, Source, Suppression};
use crate::digest::sha256;
use crate::report::word;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The rule, the task and the thing. It holds no line number, so edits leave it the same.
    pub id: String,
    pub rule: Rule,
    pub severity: Severity,
    pub task: Option<String>,
    /// Every task that has it from the same cause.
    pub tasks: Vec<String>,
    pub message: String,
    #[serde(flatten)]
    pub at: Location,
    pub fix: String,
    /// A hash of what it says and of the tasks' commands, to which a suppression is bound.
    pub reviewed: String,
    /// The contract's reason for accepting it.
    pub suppressed: Option<String>,
    /// Why the contract's suppression of it does not hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lapsed: Option<String>,
}

/// A finding before it has an id.
struct Draft {
    rule: Rule,
    severity: Severity,
    node: Option<NodeId>,
    /// It comes from a line that tasks inherit, and is named for that.
    is_inherited: bool,
    /// Tells it from the node's other findings of the same rule.
    thing: Option<String>,
    /// Drafts of one rule with the same cause are one finding.
    cause: Option<String>,
    /// What a reviewer weighs beside the commands. It names no task, so a rename leaves it.
    facts: Vec<String>,
    message: String,
    at: Option<Location>,
    /// In place of the rule's.
    fix: Option<String>,
}

impl Draft {
    fn new(rule: Rule, severity: Severity, node: Option<NodeId>, message: String) -> Self {
        let (thing, cause, facts, at, fix) = Default::default();
        Self { rule, severity, node, is_inherited: false, thing, cause, facts, message, at, fix }
    }

    fn task(&self, analysis: &ContractAnalysis) -> Option<String> {
        self.node
            .map(|id| analysis.name(if self.is_inherited { analysis.whole.inherited } else { id }))
    }

    fn id(&self, analysis: &ContractAnalysis) -> String {
        let parts = [Some(word(self.rule)), self.task(analysis), self.thing.clone()];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }
}

/// A draft, and the contract that it is from.
type Found<'a> = (&'a ContractAnalysis<'a>, Draft);

/// The findings of a contract and its members, the most severe first.
pub fn find(analyses: &[ContractAnalysis], source: &dyn Source) -> Vec<Finding> {
    let mut texts = Texts::new(source, analyses[0].workspace());
    let (mut groups, mut places) = (Vec::<Vec<Found>>::new(), HashMap::new());
    for analysis in analyses {
        let literals = literals::find(analysis, &mut texts);
        let drafts =
            [grants::find(analysis), files::find(analysis), boundary::find(analysis), literals];
        for draft in drafts.into_iter().flatten() {
            let cause = draft.cause.clone().unwrap_or_else(|| draft.id(analysis));
            let place = *places.entry((draft.rule, cause)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push((analysis, draft));
        }
    }

    // Every member inherits the root's list, so one use in any of them is enough.
    let lists =
        analyses.iter().flat_map(|it| it.contract.suppressions.iter().map(move |one| (it, one)));
    let by_id: HashMap<_, _> =
        lists.clone().map(|(it, one)| ((&it.contract.member, &one.id.value), one)).collect();
    let mut unused: HashMap<_, _> =
        lists.map(|(it, one)| (one.id.value.as_str(), (it, one))).collect();
    let mut findings = Vec::new();
    for mut group in groups {
        group.sort_by_key(|(_, draft)| std::cmp::Reverse(draft.severity));
        let mut finding = merged(&group);
        if let Some(suppression) = by_id.get(&(&group[0].0.contract.member, &finding.id)) {
            unused.remove(finding.id.as_str());
            finding.lapsed = lapse(suppression, &finding, &group);
            finding.suppressed = finding.lapsed.is_none().then(|| suppression.reason.clone());
        }
        findings.push(finding);
    }
    for (id, (analysis, it)) in unused {
        let message = format!("No finding has the id {}.", code(id));
        let draft = Draft::new(Rule::StaleSuppression, Severity::Low, None, message);
        let draft = Draft { thing: Some(id.to_owned()), at: it.id.at.clone(), ..draft };
        findings.push(merged(&[(analysis, draft)]));
    }
    findings.sort_by(|a, b| (b.severity, a.rule, &a.id).cmp(&(a.severity, b.rule, &b.id)));
    findings.dedup_by(|a, b| a.id == b.id);
    findings
}

/// One finding, in the words of the first draft.
fn merged(group: &[Found]) -> Finding {
    let (analysis, first) = &group[0];
    let mut tasks: Vec<_> =
        group.iter().filter_map(|(it, draft)| Some(it.name(draft.node?))).collect();
    tasks.dedup();
    let others = match tasks.get(1..) {
        Some(others @ [_, ..]) if !first.is_inherited => {
            format!(" It also concerns {}.", listed(others))
        }
        _ => String::new(),
    };
    let weighed = |(it, draft): &Found| {
        let commands = draft.node.map(|id| it.node(id).commands.iter().map(crate::report::words));
        let commands =
            Vec::from_iter(commands.into_iter().flatten().map(|text| text.trim().to_owned()));
        let mut facts = draft.facts.clone();
        facts.sort_unstable();
        format!("{:?}{}{}", draft.thing, facts.canonical(), commands.canonical())
            + &word(draft.severity)
    };
    let mut weighed: Vec<_> = group.iter().map(weighed).collect();
    weighed.sort_unstable();
    let own_line = || analysis.node(first.node?).at.as_ref();
    Finding {
        id: first.id(analysis),
        rule: first.rule,
        severity: first.severity,
        task: first.task(analysis),
        tasks,
        message: masked(&first.message) + &others,
        at: analysis.place(first.at.as_ref().or_else(own_line)),
        fix: first.fix.clone().unwrap_or_else(|| first.rule.fix().to_owned()),
        reviewed: sha256(weighed.canonical().as_bytes())[..16].to_owned(),
        suppressed: None,
        lapsed: None,
    }
}

/// Why `suppression` does not hold. It can do without `reviewed` only where the id says it all.
fn lapse(suppression: &Suppression, finding: &Finding, group: &[Found]) -> Option<String> {
    let (first, now) = (&group[0].1, &finding.reviewed);
    let id_says_it_all = first.rule == Rule::LiteralSecret
        || first.facts.is_empty()
            && first.severity < Severity::High
            && (group.len() == 1 || first.is_inherited);
    match (suppression.expires, &suppression.reviewed) {
        (Some(day), _) if day.has_passed() => Some(format!("Its suppression expired on {day}.")),
        (_, Some(then)) if then != now => Some(format!(
            "It has changed since it was suppressed. Weigh it again, and write `reviewed: {now}`."
        )),
        (_, None) if !id_says_it_all => {
            Some(format!("Its suppression does not say what was weighed. Add `reviewed: {now}`."))
        }
        _ => None,
    }
}
