//! Lists how each node of the new version has grown.

use std::collections::{HashMap, HashSet};

use super::approvals::{Terms, terms};
use super::closure::{Order, is_check};
use super::pairing::{Version, pair};
use super::recipe::Recipe;
use super::{Change, Changes, Kind, grants};
use crate::admit::fingerprint::Canonical;
use crate::admit::gate::Reason;
use crate::admit::policy::Capability;
use crate::contract::Input;
use crate::contract::plan::{NodeId, NodeKind};
use crate::tools::audit::analysis::{ContractAnalysis, Reachability};
use crate::tools::audit::prose::code;

pub(super) fn compare(old: &ContractAnalysis, new: &ContractAnalysis, changes: &mut Changes) {
    let ([before, after], entrusted) = (pair(old, new), entrusted(new));
    let old_checks = old.nearest(|id| is_check(old, id));
    let terms = [old, new].map(terms);
    let approved = approved(new, &terms[1]);
    let order = Order::of(new, &entrusted);
    let pair = Pair { old, new, before, after, entrusted, terms, approved, order, old_checks };
    for id in new.subjects().filter(|id| *id != new.whole.inherited) {
        let (was, recipe) = (pair.after.partner(id), Recipe::of(new, id));
        let mut found = pair.grants(id);
        found.extend(pair.reachability(id, &recipe));
        found.extend(pair.preceding(was, id));
        if let Some(was) = was {
            found.extend(pair.started(was, id));
            found.extend(pair.unchecked(was, id));
            found.extend(pair.guards(was, id));
            found.extend(pair.commands(was, id, &recipe));
        }
        for change in found {
            let (node, other) = (new.node(id), change.about.map(|other| Recipe::of(new, other)));
            // Each grant is a widening of its own, and does not void the acceptance of another.
            let is_grant = matches!(change.kind, Kind::GrantWidened | Kind::ProtectionRemoved);
            let held = new.node(change.about.unwrap_or(id));
            let keys = (!is_grant).then(|| (held.sandbox.canonical(), held.sandbox.off.is_some()));
            let bound = serde_json::to_string(&(&recipe, other, keys)).expect("it is only text");
            let at = change.at.or(node.at.as_ref());
            changes.add(new, Change { at, ..change }, Some((new.name(id), bound)));
        }
    }
    pair.of_the_contract().into_iter().for_each(|change| changes.add(new, change, None));
    pair.renames().for_each(|(was, id)| changes.rename(old.name(was), new.name(id)));
}

/// For each node, whether its commands run under an approval, with a secret, or with something else
/// above the ceiling than a plain variable that all tasks get.
fn entrusted(analysis: &ContractAnalysis) -> Vec<bool> {
    let common: HashSet<_> =
        analysis.grants(analysis.whole.inherited).env.iter().map(|it| &it.value).collect();
    let is_common =
        |ask: &Capability| matches!(ask, Capability::Env(name) if common.contains(name));
    let is_entrusted = |id| {
        let (node, asks) = (analysis.node(id), &analysis.derived(id).objections.needs_trust);
        !node.commands.is_empty()
            && (node.approval.is_some()
                || asks.iter().any(|ask| !is_common(&ask.value))
                || !analysis.secrets(id).is_empty())
    };
    (0..analysis.nodes().len()).map(is_entrusted).collect()
}

fn approved(analysis: &ContractAnalysis, terms: &[Option<Terms>]) -> Vec<bool> {
    let mut approved = vec![false; analysis.nodes().len()];
    let mut pending = Vec::from_iter(analysis.tasks().filter(|id| terms[*id].is_some()));
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut approved[id], true) {
            pending.extend(analysis.edges(id).map(|(_, to)| to));
        }
    }
    approved
}

pub(super) struct Pair<'a> {
    pub old: &'a ContractAnalysis<'a>,
    pub new: &'a ContractAnalysis<'a>,
    pub before: Version<'a>,
    pub after: Version<'a>,
    /// By new node.
    pub entrusted: Vec<bool>,
    /// By old node, and by new.
    terms: [Vec<Option<Terms<'a>>>; 2],
    /// By new node: whether an approval can admit an agent to it.
    approved: Vec<bool>,
    pub order: Order,
    /// For each old node, the nearest check of its closure.
    pub old_checks: Vec<Option<NodeId>>,
}

impl<'a> Pair<'a> {
    /// The old id and the new of each node whose name has changed.
    pub(super) fn renames(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let pairs = self.new.subjects().filter_map(|id| Some((self.after.partner(id)?, id)));
        pairs.filter(|(was, id)| self.old.node(*was).name != self.new.node(*id).name)
    }

    pub(super) fn has_agents(&self, id: NodeId) -> bool {
        self.new.is_agents(id) || self.approved[id]
    }

    /// A node that is new, or had no command, is held against what any task used to inherit.
    fn grants(&self, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let (node, is_shell) = (new.node(id), id == new.whole.shell);
        let was =
            self.after.partner(id).filter(|was| is_shell || !old.node(*was).commands.is_empty());
        if node.commands.is_empty() && !is_shell {
            return Vec::new();
        }
        let was = was.unwrap_or(old.whole.inherited);
        let has_agents = self.has_agents(id);
        let lanes = [(!is_shell, &old.human, &new.human), (has_agents, &old.agent, &new.agent)];
        let compared =
            lanes.into_iter().filter(|(applies, ..)| *applies).flat_map(|(_, before, after)| {
                grants::compare(
                    (old, &before.derived[was].grants),
                    (new, &after.derived[id].grants),
                    node,
                )
            });
        compared.collect()
    }

    fn reachability(&self, id: NodeId, recipe: &Recipe) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let was = self.after.partner(id);
        let before = was.map_or(Reachability::Outside, |was| old.reachabilities[was]);
        let runs = match recipe.command.as_str() {
            "" => String::new(),
            command => format!(": {}", code(command)),
        };
        let mut found = Vec::new();
        // A workflow that only strings tasks together offers nothing that they do not.
        let is_empty = new.workflow(id).is_some() && *recipe == Recipe::default();
        if new.reachabilities[id] > before && !is_empty {
            found.push(match new.reachabilities[id] {
                Reachability::Open => format!("Agents can now run it{runs}"),
                _ => format!("It is now safe for agents, though it cannot run here yet{runs}"),
            });
        }
        let is_denied =
            |it: &ContractAnalysis, id: NodeId| it.human.refusals[id] == Some(Reason::PolicyDenied);
        if was.is_some_and(|was| is_denied(old, was)) && !is_denied(new, id) {
            found.push("The organisation's policy no longer denies it".to_owned());
        }
        let is_unsupported =
            |it: &ContractAnalysis, id: NodeId| it.human.refusals[id] == Some(Reason::Unsupported);
        let runs_here = !is_unsupported(new, id) && !is_denied(new, id);
        if found.is_empty() && runs_here && was.is_some_and(|was| is_unsupported(old, was)) {
            found.push(format!("It was refused as unsupported, and can now run here{runs}"));
        }
        if let Some(now) = self.terms[1][id].as_ref().filter(|_| before == Reachability::Outside) {
            found.extend(now.easing(was.and_then(|was| self.terms[0][was].as_ref()), &runs));
        }
        found.into_iter().map(|what| Change::new(Kind::NewlyReachable, what, None)).collect()
    }

    fn commands(&self, was: NodeId, id: NodeId, recipe: &Recipe) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let (before, after) = (old.node(was), new.node(id));
        let later = self.order.after(new, id).filter(|_| !self.entrusted[id]);
        let is_guarded = self.entrusted[id] || later.is_some() || after.kind == NodeKind::Check;
        if !is_guarded && !self.has_agents(id) {
            return Vec::new();
        }
        let mut found = recipe.changes(&Recipe::of(old, was), is_guarded);
        if let Some(later) = later {
            let later = code(new.name(later));
            found.iter_mut().for_each(|what| *what = format!("{what}. It runs before {later}"));
        }
        if after.pass_args && !before.pass_args {
            found.push("Agents can now add arguments".to_owned());
        }
        let earlier: HashMap<_, _> = before.inputs.iter().map(|it| (&it.name, it)).collect();
        found.extend(
            after.inputs.iter().filter_map(|now| input(earlier.get(&now.name).copied(), now)),
        );
        found
            .into_iter()
            .map(|what| Change::new(Kind::CommandChanged, what, new.command_line(id)))
            .collect()
    }
}

fn input(old: Option<&Input>, new: &Input) -> Option<String> {
    let (flag, values) = (new.flag(), new.allowed.join(", "));
    let takes = if values.is_empty() { "any value".to_owned() } else { format!("`{values}`") };
    let Some(old) = old else {
        return Some(format!("The input `{flag}` is new, and takes {takes}"));
    };
    let is_wider = !old.allowed.is_empty()
        && (values.is_empty() || !new.allowed.iter().all(|it| old.allows(it)));
    let new_default = if new.default == old.default { None } else { new.default.as_ref() };
    match new_default {
        Some(default) => {
            Some(format!("The input `{flag}` now has the default `{default}`, and takes {takes}"))
        }
        None => is_wider.then(|| format!("The input `{flag}` now takes {takes}")),
    }
}
