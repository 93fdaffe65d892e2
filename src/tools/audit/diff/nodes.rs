//! Pairs each node of the new version with what it was, and lists how it has grown.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::grants::{self, is_covered, raised};
use super::recipe::Recipe;
use super::{Change, Changes, Kind};
use crate::admit::gate::{Reason, needs};
use crate::admit::policy::Capability;
use crate::contract::plan::{EdgeKind, Node, NodeId};
use crate::contract::{Git, Input, Safety, Workflow};
use crate::tools::audit::analysis::{ContractAnalysis, Reachability};
use crate::tools::audit::prose::code;

pub(super) fn compare(old: &ContractAnalysis, new: &ContractAnalysis, changes: &mut Changes) {
    let known: HashMap<_, _> = old.subjects().map(|id| (old.name(id), id)).collect();
    let former = |id| {
        if id == new.whole.shell {
            Some(old.whole.shell)
        } else {
            known.get(&new.name(id)).copied()
        }
    };
    let pair = Pair {
        old,
        new,
        former: (0..new.nodes().len()).map(former).collect(),
        powerful: new.nearest(|id| is_powerful(new, id)),
    };
    for id in new.subjects().filter(|id| *id != new.whole.inherited) {
        let (was, recipe) = (pair.former[id], Recipe::of(new, id));
        let mut found = pair.grants(id);
        found.extend(pair.reachability(id, &recipe));
        if let Some(was) = was {
            found.extend(pair.closure(was, id));
            found.extend(pair.guards(was, id));
            found.extend(pair.commands(was, id, &recipe));
        }
        for change in found {
            let binds = matches!(change.kind, Kind::NewlyReachable | Kind::CommandChanged);
            let bound = binds.then(|| serde_json::to_string(&recipe).expect("it is only text"));
            let at = change.at.or(new.node(id).at.as_ref());
            changes.add(
                new,
                Change { at, ..change },
                Some((new.name(id), bound.unwrap_or_default())),
            );
        }
    }
}

/// Whether it holds something above the ceiling, other than a plain variable that all tasks get.
fn is_entrusted(analysis: &ContractAnalysis, id: NodeId) -> bool {
    let common: HashSet<_> =
        analysis.grants(analysis.whole.inherited).env.iter().map(|it| &it.value).collect();
    let is_common =
        |ask: &Capability| matches!(ask, Capability::Env(name) if common.contains(name));
    let asks = &analysis.derived(id).objections.needs_trust;
    asks.iter().any(|ask| !is_common(&ask.value)) || !analysis.secrets(id).is_empty()
}

/// Whether running it can do more than change the workspace.
fn is_powerful(analysis: &ContractAnalysis, id: NodeId) -> bool {
    let grants = analysis.grants(id);
    !analysis.node(id).commands.is_empty()
        && (is_entrusted(analysis, id) || !grants.network.is_empty() || grants.git == Git::Commit)
}

struct Pair<'a> {
    old: &'a ContractAnalysis<'a>,
    new: &'a ContractAnalysis<'a>,
    /// For each new node, the old one of the same name.
    former: Vec<Option<NodeId>>,
    /// For each new node, the nearest one of its closure that [`is_powerful`].
    powerful: Vec<Option<NodeId>>,
}

impl<'a> Pair<'a> {
    /// Whether an agent, or a consent that the operator gave by name, would run whatever it says.
    fn is_sensitive(&self, id: NodeId) -> bool {
        let node = self.new.node(id);
        self.new.is_agents(id) || node.approval.is_some() || is_entrusted(self.new, id)
    }

    /// A node that is new, or had no command, is held against what any task used to inherit.
    fn grants(&self, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let (node, is_shell) = (new.node(id), id == new.whole.shell);
        let was = self.former[id].filter(|was| is_shell || !old.node(*was).commands.is_empty());
        if node.commands.is_empty() && !is_shell {
            return Vec::new();
        }
        let was = was.unwrap_or(old.whole.inherited);
        let has_agents = new.is_agents(id) || node.approval.is_some();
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
        let (node, was) = (new.node(id), self.former[id]);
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
        let approval =
            if node.safety == Safety::Undeclared { node.approval.as_ref() } else { None };
        let earlier = was.and_then(|was| old.node(was).approval.as_ref());
        let newly_approvable = if before == Reachability::Outside { approval } else { None };
        match newly_approvable.map(|now| (earlier, now)) {
            Some((Some(was), now)) if was.approvers == now.approvers => {
                let show = |time| humantime::format_duration(time).to_string();
                found.extend(raised(
                    "An approval's `max_duration`",
                    was.max_duration,
                    now.max_duration,
                    show,
                ));
            }
            Some((_, now)) => {
                found.push(format!("`{}` can now admit an agent to it{runs}", now.approvers))
            }
            None => {}
        }
        found.into_iter().map(|what| Change::new(Kind::NewlyReachable, what, None)).collect()
    }

    /// New edges that lead to something powerful which the node did not start before.
    fn closure(&self, was: NodeId, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let direct: HashSet<_> = needs(old.node(was)).collect();
        let is_in =
            |set: &HashSet<_>, to: NodeId| self.former[to].is_some_and(|to| set.contains(&to));
        let mut fresh: Vec<_> = needs(new.node(id))
            .filter(|to| self.powerful[*to].is_some() && !is_in(&direct, *to))
            .collect();
        if fresh.is_empty() {
            return Vec::new();
        }
        let (before, mut seen, mut found) =
            (LazyCell::new(|| closure(old, was)), HashSet::new(), Vec::new());
        while let Some(to) = fresh.pop() {
            if self.former[to].is_some() && is_in(&before, to) || !seen.insert(to) {
                continue;
            }
            if is_powerful(new, to) {
                let what = format!(
                    "Now also starts `{}`, which has more than the workspace",
                    new.name(to)
                );
                found.push(Change::new(Kind::ClosureWidened, what, None));
            } else {
                fresh.extend(needs(new.node(to)).filter(|next| self.powerful[*next].is_some()));
            }
        }
        found
    }

    fn guards(&self, was: NodeId, id: NodeId) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        let (before, after) = (old.node(was), new.node(id));
        let mut found = Vec::new();
        if before.safety == Safety::Prohibited && after.safety != Safety::Prohibited {
            found.push("It is no longer prohibited".to_owned());
        }
        if let Some((before, after)) = old.workflow(was).zip(new.workflow(id)) {
            if boundary(before, after) {
                found.push("Its `runtime_boundary` is wider".to_owned());
            }
        } else if self.is_sensitive(id) {
            let kept: HashSet<_> = checks(after).filter_map(|to| self.former[to]).collect();
            let dropped = checks(before).filter(|check| !kept.contains(check));
            found.extend(
                dropped.map(|check| format!("It no longer waits for `{}`", old.name(check))),
            );
            let kept: HashSet<_> =
                after.pins.iter().map(|pin| (&pin.path.value, &pin.identity)).collect();
            let lost = before.pins.iter().filter(|pin| pin.identity.is_some());
            let lost = lost.filter(|pin| !kept.contains(&(&pin.path.value, &pin.identity)));
            found.extend(lost.map(|pin| {
                format!("`{}` is no longer pinned to its hash", pin.path.value.display())
            }));
        }
        found.into_iter().map(|what| Change::new(Kind::ProtectionRemoved, what, None)).collect()
    }

    fn commands(&self, was: NodeId, id: NodeId, recipe: &Recipe) -> Vec<Change<'a>> {
        let Self { old, new, .. } = *self;
        if !self.is_sensitive(id) {
            return Vec::new();
        }
        let (before, after) = (old.node(was), new.node(id));
        let mut found = recipe.changes(&Recipe::of(old, was));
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

fn closure(analysis: &ContractAnalysis, root: NodeId) -> HashSet<NodeId> {
    let (mut seen, mut pending) = (HashSet::new(), vec![root]);
    while let Some(id) = pending.pop() {
        pending.extend(needs(analysis.node(id)).filter(|to| seen.insert(*to)));
    }
    seen
}

fn checks(node: &Node) -> impl Iterator<Item = NodeId> {
    node.edges_of(EdgeKind::When).chain(node.edges_of(EdgeKind::Requires))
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

/// Whether a workflow narrows its tasks less than it did.
fn boundary(old: &Workflow, new: &Workflow) -> bool {
    let files = |it: &Workflow| it.boundary.files.as_ref().map(|files| files.value.clone());
    let targets =
        |it: &Workflow| it.boundary.network.as_ref().and_then(|it| it.value.targets.clone());
    let within = |list: &[crate::contract::Located<std::path::PathBuf>], path: &std::path::Path| {
        list.iter().any(|wide| wide.value.as_os_str() == "." || path.starts_with(&wide.value))
    };
    let (was, now) = (files(old), files(new));
    let protected = now.as_ref().map_or(&[][..], |now| &now.protected);
    let unprotects =
        was.iter().flat_map(|was| &was.protected).any(|path| !within(protected, &path.value));
    let writes_more = was.and_then(|was| was.writable).is_some_and(|was| {
        now.as_ref()
            .and_then(|now| now.writable.as_ref())
            .is_none_or(|now| now.iter().any(|it| !within(&was, &it.value)))
    });
    let reaches_more = targets(old).is_some_and(|was| {
        targets(new).is_none_or(|now| {
            now.iter().any(|to| !is_covered(&to.value, was.iter().map(|it| &it.value)))
        })
    });
    unprotects || writes_more || reaches_more
}
