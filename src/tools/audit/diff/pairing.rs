//! Which node of one version is which of the other: by name, and what is left by content.
//!
//! No node has two partners, and each is compared with its own. So a wrong guess can report too
//! much, and never too little.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::recipe::Recipe;
use crate::admit::fingerprint::Canonical;
use crate::contract::Canary;
use crate::contract::plan::{EdgeKind, NodeId, NodeKind};
use crate::tools::audit::analysis::ContractAnalysis;

/// One version, with the partner of each of its subjects.
pub struct Version<'a> {
    pub analysis: &'a ContractAnalysis<'a>,
    /// For each node the subject that it stands for, which is another only for a task's copy.
    subjects: Vec<NodeId>,
    partners: Vec<Option<NodeId>>,
}

pub fn pair<'a>(old: &'a ContractAnalysis, new: &'a ContractAnalysis) -> [Version<'a>; 2] {
    let mut versions = [old, new].map(Version::new);
    let name = |it: &'a ContractAnalysis, id| {
        (it.node(id).kind as u8, id == it.whole.inherited, it.node(id).name.as_str())
    };
    join(&mut versions, |side, id| Some(name([old, new][side], id)));
    if versions.iter().all(|it| it.unpaired().next().is_some()) {
        renames(&mut versions);
    }
    versions
}

/// Pairs the unpaired subjects that have the same key.
fn join<K: Eq + Hash>(versions: &mut [Version; 2], key: impl Fn(usize, NodeId) -> Option<K>) {
    let mut waiting = HashMap::<K, Vec<NodeId>>::new();
    for id in Vec::from_iter(versions[0].unpaired()).into_iter().rev() {
        if let Some(key) = key(0, id) {
            waiting.entry(key).or_default().push(id);
        }
    }
    for id in Vec::from_iter(versions[1].unpaired()) {
        if let Some(was) = key(1, id).and_then(|key| waiting.get_mut(&key)?.pop()) {
            link(versions, was, id);
        }
    }
}

fn link([old, new]: &mut [Version; 2], was: NodeId, id: NodeId) {
    (old.partners[was], new.partners[id]) = (Some(id), Some(was));
}

/// The surest likeness comes first.
fn renames(versions: &mut [Version; 2]) {
    let analyses = versions.each_ref().map(|it| it.analysis);
    let shapes = [versions[0].shapes(Some), versions[1].shapes(|id| versions[1].partner(id))];
    join(versions, |side, id| Some(shapes[side][id]));
    join(versions, |side, id| Some(shapes[side][id].0));
    join(versions, |side, id| {
        let command = Recipe::of(analyses[side], id).command;
        (!command.is_empty()).then(|| (analyses[side].node(id).kind as u8, command))
    });

    // An aggregate or a workflow is known by its members.
    let members = |version: &Version, id: NodeId, known_as: &dyn Fn(NodeId) -> Option<NodeId>| {
        let node = version.analysis.node(id);
        let members = node.edges_of(EdgeKind::Member).map(|to| known_as(version.subject(to)));
        let mut members: Vec<_> = members.collect::<Option<_>>()?;
        members.sort_unstable();
        (!members.is_empty()).then_some((node.kind as u8, members))
    };
    let gone = versions[0].unpaired();
    let mut gone: HashMap<_, _> =
        gone.filter_map(|id| Some((members(&versions[0], id, &Some)?, id))).collect();
    for id in versions[1].unpaired_bottom_up() {
        let key = members(&versions[1], id, &|to| versions[1].partner(to));
        if let Some(was) = key.and_then(|key| gone.remove(&key)) {
            link(versions, was, id);
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A hash to which the order of a list is nothing.
fn unordered(value: &Value) -> u64 {
    match value {
        Value::Array(items) => hash(items.iter().map(unordered).fold(0, u64::wrapping_add)),
        Value::Object(fields) => {
            hash(Vec::from_iter(fields.iter().map(|(key, it)| (key, unordered(it)))))
        }
        other => hash(other.to_string()),
    }
}

impl<'a> Version<'a> {
    fn new(analysis: &'a ContractAnalysis<'a>) -> Self {
        let subject = |id| match analysis.node(id) {
            node if node.kind == NodeKind::Task && id != analysis.whole.inherited => {
                analysis.contract.task(&node.name).unwrap_or(id)
            }
            _ => id,
        };
        let count = analysis.nodes().len();
        let own = analysis.tasks();
        let subjects = own.clone().chain((own.end..count).map(subject)).collect();
        Self { analysis, subjects, partners: vec![None; count] }
    }

    pub fn subject(&self, id: NodeId) -> NodeId {
        self.subjects[id]
    }

    /// The same subject in the other version.
    pub fn partner(&self, id: NodeId) -> Option<NodeId> {
        self.partners[self.subjects[id]]
    }

    pub fn unpaired(&self) -> impl Iterator<Item = NodeId> {
        (0..self.subjects.len())
            .filter(|id| self.subjects[*id] == *id && self.partners[*id].is_none())
    }

    /// The unpaired subjects, each after those of them that it starts.
    fn unpaired_bottom_up(&self) -> Vec<NodeId> {
        let (mut seen, mut order) = (HashSet::new(), Vec::new());
        let mut pending: Vec<_> = self.unpaired().map(|id| (id, false)).collect();
        while let Some((id, is_done)) = pending.pop() {
            if is_done {
                order.push(id);
            } else if self.partner(id).is_none() && seen.insert(id) {
                pending.push((id, true));
                pending.extend(self.analysis.edges(id).map(|(_, to)| (self.subject(to), false)));
            }
        }
        order
    }

    /// For each unpaired subject, a hash of it with all that it starts, and one of all that starts
    /// it. Neither holds a name. `in_old` gives the old id of a paired one.
    fn shapes(&self, in_old: impl Fn(NodeId) -> Option<NodeId>) -> Vec<(u64, u64)> {
        let (analysis, order) = (self.analysis, self.unpaired_bottom_up());
        let contract = analysis.contract;
        let mut shapes: Vec<_> =
            (0..self.subjects.len()).map(|id| (hash(in_old(id)), 0u64)).collect();
        let mut add = |id: Option<NodeId>, mark: u64| {
            id.into_iter().for_each(|id| shapes[id].1 = shapes[id].1.wrapping_add(mark));
        };
        for canary in &contract.agent.refusal_canaries {
            add(analysis.watched(&canary.value), hash(matches!(canary.value, Canary::Task(_))));
        }
        for probe in &contract.probes {
            add(
                probe.task.as_ref().and_then(|name| contract.task(name)),
                hash(&probe.command.argv),
            );
        }
        let edges = |id| analysis.edges(id).map(|(kind, to)| (kind as u8, self.subject(to)));
        for &id in &order {
            let node = analysis.node(id);
            let keys =
                [node.sandbox.canonical(), node.approval.canonical(), node.effects.canonical()];
            let keys = keys.map(|json| unordered(&serde_json::from_str(&json).unwrap_or_default()));
            let flags = [node.pass_args, node.advisory, node.sandbox.off.is_some()];
            let own = (node.kind as u8, node.safety as u8, Recipe::of(analysis, id), keys, flags);
            let below = edges(id).map(|(kind, to)| hash((kind, shapes[to].0)));
            shapes[id].0 = hash((own, node.inputs.canonical(), below.fold(0, u64::wrapping_add)));
        }
        let paired = analysis.subjects().filter(|id| self.partner(*id).is_some());
        for id in paired.chain(order.into_iter().rev()) {
            let above = if self.partner(id).is_some() { (shapes[id].0, 0) } else { shapes[id] };
            for (kind, to) in edges(id) {
                shapes[to].1 = shapes[to].1.wrapping_add(hash((kind, above)));
            }
        }
        shapes
    }
}
