//! How a node's closure has changed: what it newly starts, the checks that it has lost, and what runs
//! before a task that is entrusted with something.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::nodes::Pair;
use super::pairing::Version;
use super::{Change, Kind, grants};
use crate::admit::gate::needs;
use crate::contract::Git;
use crate::contract::plan::{EdgeKind, NodeId, NodeKind};
use crate::tools::audit::analysis::{ContractAnalysis, is_hook};
use crate::tools::audit::patterns::{PATTERNS, has_word};
use crate::tools::audit::prose::code;

/// How a check bears on a node, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Afterwards,
    /// It runs first, and the node runs whatever it says.
    Advises,
    Skips,
    Fails,
}

/// A check, or a task that is named for verifying.
pub fn is_check(analysis: &ContractAnalysis, id: NodeId) -> bool {
    let node = analysis.node(id);
    let verifies = || !node.commands.is_empty() && has_word(&node.name, &PATTERNS.checking_names);
    node.kind == NodeKind::Check || node.kind == NodeKind::Task && verifies()
}

/// Where each node stands to the entrusted ones.
pub struct Order {
    /// The nearest one in its closure.
    leads_to: Vec<Option<NodeId>>,
    /// One that it can run before, with all that it starts. Members and dependencies may run side
    /// by side, so their order in a list does not count.
    wholly_before: Vec<Option<NodeId>>,
}

impl Order {
    pub fn of(analysis: &ContractAnalysis, entrusted: &[bool]) -> Self {
        let leads_to = analysis.nearest(|id| entrusted[id]);
        let mut pending = Vec::new();
        for id in (0..entrusted.len()).filter(|id| leads_to[*id].is_some()) {
            let leading = analysis.edges(id).filter(|(_, to)| leads_to[*to].is_some());
            let (hooks, others): (Vec<_>, Vec<_>) = leading.partition(|(kind, _)| is_hook(*kind));
            for (kind, to) in analysis.edges(id) {
                let siblings = hooks.iter().chain(if is_hook(kind) { &[][..] } else { &others });
                let mut siblings = siblings.filter(|(_, other)| *other != to);
                let later = match entrusted[id] && !is_hook(kind) {
                    true => Some(id),
                    false => siblings.next().and_then(|(_, other)| leads_to[*other]),
                };
                pending.extend(later.map(|later| (to, later)));
            }
        }
        let mut wholly_before = vec![None; entrusted.len()];
        while let Some((id, later)) = pending.pop() {
            if wholly_before[id].is_none() {
                wholly_before[id] = Some(later);
                pending.extend(needs(analysis.node(id)).map(|to| (to, later)));
            }
        }
        Self { leads_to, wholly_before }
    }

    /// An entrusted node that can run after this one's own commands.
    pub fn after(&self, analysis: &ContractAnalysis, id: NodeId) -> Option<NodeId> {
        self.wholly_before[id].or_else(|| {
            let is_workflow = analysis.node(id).kind == NodeKind::Action;
            let mut later = analysis.edges(id).filter(|(kind, _)| is_workflow || is_hook(*kind));
            later.find_map(|(_, to)| self.leads_to[to])
        })
    }
}

impl<'a> Pair<'a> {
    /// Whether running it can do more than change the workspace.
    fn is_powerful(&self, id: NodeId) -> bool {
        let grants = self.new.grants(id);
        self.entrusted[id] || !grants.network.is_empty() || grants.git == Git::Commit
    }

    /// Whether the old node `was` had all the grants of the new node `id`.
    fn covers(&self, was: NodeId, id: NodeId, for_agents: bool) -> bool {
        let Self { old, new, .. } = *self;
        let lanes = [(&old.human, &new.human), (&old.agent, &new.agent)];
        !old.node(was).commands.is_empty()
            && lanes[..1 + usize::from(for_agents)].iter().all(|(before, after)| {
                let (before, after) = (&before.derived[was].grants, &after.derived[id].grants);
                grants::beyond((old, before), (new, after), new.node(id)).is_empty()
            })
    }

    /// What the node did not start before, and can do more than anything that it did start.
    pub(super) fn started(&self, was: NodeId, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let is_in =
            |set: &BTreeSet<_>, to| self.after.partner(to).is_some_and(|to| set.contains(&to));
        let direct = needs(old.node(was)).map(|to| self.before.subject(to)).collect();
        let mut fresh: Vec<_> = needs(new.node(id)).filter(|to| !is_in(&direct, *to)).collect();
        let earlier = LazyCell::new(|| {
            let all = reached(old, was, |_| true).into_iter();
            BTreeSet::from_iter(all.map(|to| self.before.subject(to)))
        });
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        let is_within = |was: &NodeId| self.covers(*was, id, self.has_agents(id));
        if old.node(was).commands.is_empty()
            && !new.node(id).commands.is_empty()
            && !earlier.iter().any(is_within)
        {
            let what = "Now has a command, which can do more than anything that it started before";
            found.push(Change::new(Kind::ClosureWidened, what, None));
        }
        while let Some(to) = fresh.pop() {
            if !seen.insert(to) || self.after.partner(to).is_some() && is_in(&earlier, to) {
                continue;
            }
            let covers = |was: NodeId| self.covers(was, to, self.has_agents(id));
            let why = if new.node(to).commands.is_empty() {
                None
            } else if self.is_powerful(to) {
                Some("has more than the workspace")
            } else {
                (!covers(was) && !earlier.iter().copied().any(covers))
                    .then_some("can read or write more than what it started before")
            };
            match why {
                Some(why) => {
                    let what = format!("Now also starts {}, which {why}", code(new.name(to)));
                    found.push(Change::new(Kind::ClosureWidened, what, None).about(to));
                }
                None => fresh.extend(needs(new.node(to))),
            }
        }
        found
    }

    /// The checks that held the node back, and hold it less or not at all.
    pub(super) fn unchecked(&self, was: NodeId, id: NodeId) -> Vec<Change<'a>> {
        let old = self.old;
        let kept = LazyCell::new(|| self.former_edges(id));
        let mut guarding = old.edges(was).filter(|(_, to)| self.old_checks[*to].is_some());
        if guarding.all(|(kind, to)| kept.contains(&(kind, Some(self.before.subject(to))))) {
            return Vec::new();
        }
        let now = holds(&self.after, id);
        let lost = |(check, hold): (NodeId, Hold)| {
            if !is_check(old, check) {
                return None;
            }
            let what = match self.before.partner(check).and_then(|check| now.get(&check)) {
                Some(now) if *now >= hold => return None,
                Some(Hold::Skips) => "It is skipped, and no longer fails, without",
                _ => "It no longer waits for",
            };
            let what = format!("{what} {}", code(old.name(check)));
            Some(Change::new(Kind::ProtectionRemoved, what, None))
        };
        holds(&self.before, was).into_iter().filter_map(lost).collect()
    }

    /// The edges of a new node, to the old ids.
    fn former_edges(&self, id: NodeId) -> BTreeSet<(EdgeKind, Option<NodeId>)> {
        self.new.edges(id).map(|(kind, to)| (kind, self.after.partner(to))).collect()
    }

    /// The edges that came and went on the way to an entrusted node.
    pub(super) fn preceding(&self, was: Option<NodeId>, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, order, .. } = self;
        let after = order.after(new, id);
        let Some(later) = after.or(order.leads_to[id]) else { return Vec::new() };
        let change = |what: String| {
            let what = format!("{what} before {}", code(new.name(later)));
            Change::new(Kind::ClosureWidened, what, None)
        };
        let matters = |(kind, _): &(EdgeKind, NodeId)| after.is_some() || !is_hook(*kind);
        let earlier = was.into_iter().flat_map(|was| old.edges(was)).filter(matters);
        let earlier =
            BTreeSet::from_iter(earlier.map(|(kind, to)| (kind, self.before.subject(to))));
        let is_new = |(kind, to): &(EdgeKind, NodeId)| {
            order.wholly_before[*to].is_some()
                && self.after.partner(*to).is_none_or(|to| !earlier.contains(&(*kind, to)))
        };
        let added = new.edges(id).filter(matters).filter(is_new);
        let mut found: Vec<_> = added
            .map(|(_, to)| change(format!("Now starts {}", code(new.name(to)))).about(to))
            .collect();
        let kept = self.former_edges(id);
        for &(kind, to) in &earlier {
            if !kept.contains(&(kind, Some(to))) && !is_check(old, to) {
                found.push(change(format!("No longer starts {}", code(old.name(to)))));
            }
        }
        if was.is_none() && after.is_some() && !new.node(id).commands.is_empty() {
            found.push(change("It is new, and runs".to_owned()));
        }
        found
    }
}

/// What `root` starts along such edges, without itself.
fn reached(
    analysis: &ContractAnalysis,
    root: NodeId,
    follows: fn(EdgeKind) -> bool,
) -> HashSet<NodeId> {
    let (mut seen, mut pending) = (HashSet::new(), vec![root]);
    while let Some(id) = pending.pop() {
        let next = analysis.edges(id).filter(|(kind, to)| follows(*kind) && seen.insert(*to));
        pending.extend(next.map(|(_, to)| to));
    }
    seen
}

/// All of a closure, each with the hold that it would have as a check.
fn holds(version: &Version, root: NodeId) -> BTreeMap<NodeId, Hold> {
    let analysis = version.analysis;
    let waited = reached(analysis, root, |kind| !is_hook(kind));
    let mut holds = BTreeMap::new();
    for id in reached(analysis, root, |_| true).into_iter().chain([root]) {
        for (kind, to) in analysis.edges(id) {
            let hold = match kind {
                _ if is_hook(kind) || id != root && !waited.contains(&id) => Hold::Afterwards,
                EdgeKind::When if id == root => Hold::Skips,
                _ if kind == EdgeKind::When || analysis.node(to).advisory => Hold::Advises,
                _ => Hold::Fails,
            };
            let most = holds.entry(version.subject(to)).or_insert(hold);
            *most = hold.max(*most);
        }
    }
    holds
}
