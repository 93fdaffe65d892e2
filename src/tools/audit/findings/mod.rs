//! What a security engineer should know about one contract.

mod boundary;
mod files;
mod grants;
mod rule;

use std::collections::HashMap;

pub(super) use boundary::{blockers, outward_effect};
pub use rule::{Rule, Severity};
use serde::Serialize;

use super::analysis::ContractAnalysis;
use super::prose::listed;
use crate::contract::Location;
use crate::contract::plan::NodeId;
use crate::report::word;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The rule, the task and the thing. It holds no line number, so edits leave it the same.
    pub id: String,
    pub rule: Rule,
    pub severity: Severity,
    pub task: Option<String>,
    pub message: String,
    #[serde(flatten)]
    pub at: Location,
    pub fix: &'static str,
    /// The contract's reason for accepting it.
    pub suppressed: Option<String>,
}

/// A finding before it has an id.
struct Draft<'a> {
    rule: Rule,
    severity: Severity,
    node: Option<NodeId>,
    /// Tells it from the node's other findings of the same rule.
    thing: Option<String>,
    message: String,
    at: Option<&'a Location>,
}

impl Draft<'_> {
    fn finish(self, analysis: &ContractAnalysis) -> Finding {
        let task = self.node.map(|id| analysis.name(id));
        let parts = [Some(word(self.rule)), task.clone(), self.thing];
        let own_line = || analysis.node(self.node?).at.as_ref();
        Finding {
            id: parts.into_iter().flatten().collect::<Vec<_>>().join("/"),
            rule: self.rule,
            severity: self.severity,
            task,
            message: self.message,
            at: analysis.place(self.at.or_else(own_line)),
            fix: self.rule.fix(),
            suppressed: None,
        }
    }
}

/// The findings of a contract and its members, the most severe first.
pub fn find(analyses: &[ContractAnalysis]) -> Vec<Finding> {
    let mut findings = Vec::new();
    // Every member inherits the root's list, so one use in any of them is enough.
    let mut suppressions = HashMap::new();
    for analysis in analyses {
        let list = &analysis.contract.suppressions;
        let by_id: HashMap<_, _> = list.iter().map(|it| (it.id.value.as_str(), it)).collect();
        for it in list {
            suppressions.entry(&it.id.value).or_insert((analysis, it, false));
        }
        let drafts = [grants::find(analysis), files::find(analysis), boundary::find(analysis)];
        for draft in drafts.into_iter().flatten() {
            let mut finding = draft.finish(analysis);
            if let Some(it) = by_id.get(finding.id.as_str()) {
                finding.suppressed = Some(it.reason.clone());
                suppressions.insert(&it.id.value, (analysis, it, true));
            }
            findings.push(finding);
        }
    }
    for (id, (analysis, it, _)) in suppressions.into_iter().filter(|(_, (.., used))| !used) {
        let draft = Draft {
            rule: Rule::StaleSuppression,
            severity: Severity::Low,
            node: None,
            thing: Some(id.clone()),
            message: format!("No finding has the id `{id}`."),
            at: it.id.at.as_ref(),
        };
        findings.push(draft.finish(analysis));
    }
    findings.sort_by(|a, b| (b.severity, a.rule, &a.id).cmp(&(a.severity, b.rule, &b.id)));
    findings.dedup_by(|a, b| a.id == b.id);
    findings
}
