//! Whose approval admits an agent to each task. The gate asks for every group of the closure.

use std::collections::BTreeSet;
use std::time::Duration;

use super::grants::raised;
use crate::contract::Safety;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::prose::in_full;

#[derive(Clone, Default)]
pub struct Terms<'a> {
    groups: BTreeSet<&'a str>,
    max_duration: Option<Duration>,
}

/// By node. `None` is one that needs no approval, or that none admits.
pub fn terms<'a>(analysis: &'a ContractAnalysis) -> Vec<Option<Terms<'a>>> {
    let node = |id| analysis.node(id);
    let own = |id| node(id).approval.as_ref().map(|it| (it.approvers.as_str(), it.max_duration));
    let mut all = vec![None::<Terms>; analysis.nodes().len()];
    let distinct = BTreeSet::from_iter(analysis.tasks().filter_map(own));
    if distinct.is_empty() {
        return all;
    }
    let is_undeclared = |id| node(id).safety == Safety::Undeclared;
    let barred = analysis
        .nearest(|id| node(id).safety == Safety::Prohibited || node(id).sandbox.off.is_some());
    let uncovered = analysis
        .nearest_along(|id, _| own(id).is_none(), |id| own(id).is_none() && is_undeclared(id));
    let is_approvable =
        |id: &usize| !analysis.is_agents(*id) && barred[*id].or(uncovered[*id]).is_none();
    for approval @ (group, duration) in distinct {
        let holders = analysis.nearest(|id| own(id) == Some(approval));
        for id in analysis.tasks().filter(|id| holders[*id].is_some()).filter(is_approvable) {
            let terms = all[id].get_or_insert_default();
            terms.groups.insert(group);
            terms.max_duration = terms.max_duration.into_iter().chain(duration).min();
        }
    }
    all
}

impl Terms<'_> {
    /// How these ask less than `old`. `runs` ends a sentence with the task's command.
    pub fn easing(&self, old: Option<&Self>, runs: &str) -> Option<String> {
        match old {
            Some(old) if old.groups.is_subset(&self.groups) => {
                let show = |time| humantime::format_duration(time).to_string();
                raised("An approval's `max_duration`", old.max_duration, self.max_duration, show)
            }
            Some(old) if self.groups.is_subset(&old.groups) => Some(format!(
                "An approval admits it without {}",
                in_full(old.groups.difference(&self.groups))
            )),
            _ => Some(format!("{} can now admit an agent to it{runs}", in_full(&self.groups))),
        }
    }
}
