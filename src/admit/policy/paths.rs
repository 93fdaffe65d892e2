//! Merges all that the contract, the flags and the defaults say about a path into one rule for it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::BuiltIn;
use super::protected::{Protections, is_root_secret, output_dirs};
use super::{Access, Origin, PathRule, Priority};
use crate::contract::plan::{Lane, Node, NodeKind, Plan};
use crate::contract::{Located, SandboxKeys};
use crate::host::Host;
use crate::paths::{Key, Within};

/// A path as written in a contract or policy, made absolute without looking at the disk.
pub fn absolute(written: &Path, workspace: &Path, home: &Path) -> PathBuf {
    let (base, rest) = match written.strip_prefix("~") {
        Ok(rest) => (home, rest),
        Err(_) => (workspace, written),
    };
    let mut path = base.to_owned();
    for component in rest.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
    }
    path
}

/// Where an entry was written. Of two entries for one path, the later rank decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Default,
    BuiltIn,
    Inherited,
    Task,
    /// `agent.protected_paths` against the agent's own shell, which no key of the contract lifts.
    Shell,
    Flag,
}

/// The rules of one plan's nodes that name no path, as most do, by their right to the workspace.
#[derive(Default)]
pub(super) struct RuleCache(BTreeMap<Access, Vec<PathRule>>);

/// The entries for one node's paths.
pub(super) struct RuleBuilder<'a> {
    plan: &'a Plan,
    node: &'a Node,
    host: &'a Host,
    protections: &'a Protections<'a>,
    rules: Vec<(Rank, PathRule)>,
}

impl<'a> RuleBuilder<'a> {
    pub fn gather(
        plan: &'a Plan,
        node: &'a Node,
        host: &'a Host,
        protections: &'a Protections<'a>,
    ) -> Self {
        let mut this = Self { plan, node, host, protections, rules: Vec::new() };
        this.key(Access::Read, |keys| &keys.read);
        this.key(Access::Write, |keys| &keys.write);
        this.key(Access::Protect, |keys| &keys.protect);
        this.key(Access::Hide, |keys| &keys.hide);
        for entry in &node.writes {
            this.entry(Rank::Task, entry, Access::WriteIfExists);
        }
        if let Some(writable) = this.shell_writable() {
            this.shell(writable);
        }
        this
    }

    /// What the contract or the flags asked for, before any protection is weighed against it.
    pub fn grants(&self) -> impl Iterator<Item = &PathRule> {
        let asked = self.rules.iter().filter(|(rank, _)| *rank >= Rank::Inherited);
        asked.map(|(_, rule)| rule).filter(|rule| rule.access >= Access::Read)
    }

    /// Whether a `hide` covers `path`, even if a more specific rule lifts it.
    pub fn hides(&self, path: &Path) -> bool {
        self.rules.iter().any(|(_, rule)| rule.access == Access::Hide && path.is_within(&rule.path))
    }

    fn push(&mut self, rank: Rank, path: PathBuf, access: Access, origin: Origin) {
        self.rules.push((rank, PathRule::new(path, access, Priority::Contract, origin)));
    }

    fn resolve(&self, entry: &Located<PathBuf>) -> PathBuf {
        absolute(&entry.value, &self.plan.workspace, &self.host.home)
    }

    fn entry(&mut self, rank: Rank, entry: &Located<PathBuf>, access: Access) {
        self.push(rank, self.resolve(entry), access, Origin::of_key(self.node, &entry.at));
    }

    fn key(&mut self, access: Access, key: fn(&SandboxKeys) -> &Option<Vec<Located<PathBuf>>>) {
        let shared = key(&self.plan.sandbox).as_deref().unwrap_or_default();
        let place = |entry: &Located<PathBuf>| entry.at.as_ref().map(|at| (at.line, at.column));
        let is_shared = |entry| {
            shared
                .binary_search_by_key(&place(entry), place)
                .is_ok_and(|found| shared[found] == *entry)
        };
        for entry in key(&self.node.sandbox).iter().flatten() {
            let rank = match Origin::of_key(self.node, &entry.at) {
                Origin::Flag => Rank::Flag,
                _ if is_shared(entry) => Rank::Inherited,
                _ => Rank::Task,
            };
            self.entry(rank, entry, access);
        }
    }

    fn built_in(&mut self) {
        for protection in &self.protections.read_only {
            let origin = Origin::BuiltIn(BuiltIn::Protected);
            self.push(Rank::BuiltIn, protection.path.clone(), Access::Protect, origin);
        }
        if self.host.cache.is_within(&self.plan.workspace) {
            self.push(
                Rank::BuiltIn,
                self.host.cache.clone(),
                Access::Hide,
                Origin::BuiltIn(BuiltIn::Caches),
            );
        }
    }

    fn agent_protected(&mut self) {
        let is_output = |path: &Path| {
            path.file_name().is_some_and(|name| output_dirs().iter().any(|output| name == *output))
        };
        for entry in &self.plan.agent_protected {
            match self.node.kind {
                NodeKind::Command => self.entry(Rank::Shell, entry, Access::Protect),
                _ if is_output(&entry.value) => {}
                _ => self.entry(Rank::Inherited, entry, Access::Protect),
            }
        }
    }

    /// `agent.writable_paths`, when it binds this node.
    fn shell_writable(&self) -> Option<&'a [Located<PathBuf>]> {
        let is_shell = self.plan.lane == Lane::Agent && self.node.kind == NodeKind::Command;
        self.plan.agent_writable.as_deref().filter(|_| is_shell)
    }

    fn shell(&mut self, writable: &[Located<PathBuf>]) {
        for entry in writable {
            if self.protections.against_writing(&self.resolve(entry)).is_none() {
                self.entry(Rank::Inherited, entry, Access::WriteIfExists);
            }
        }
        let closed = |(_, rule): &(_, PathRule)| {
            rule.access < Access::Read && rule.path == self.plan.workspace
        };
        if !self.rules.iter().any(closed) {
            for dir in output_dirs() {
                let path = self.plan.workspace.join(dir);
                self.push(
                    Rank::Default,
                    path,
                    Access::WriteIfExists,
                    Origin::BuiltIn(BuiltIn::Outputs),
                );
            }
        }
    }

    /// The workspace is writable unless `write` or `agent.writable_paths` narrows it. A flag narrows
    /// it only by naming something that would have been writable anyway.
    fn workspace(&mut self) {
        let workspace = &self.plan.workspace;
        let narrows = |entry: &Located<PathBuf>| {
            let path = self.resolve(entry);
            Origin::of_key(self.node, &entry.at) != Origin::Flag
                || path.is_within(workspace) && self.protections.against_writing(&path).is_none()
        };
        let narrowed = match (self.shell_writable(), self.node.sandbox.write.as_deref()) {
            (Some(_), _) | (_, Some([])) => true,
            (_, None) => false,
            (_, Some(write)) => {
                write.iter().any(narrows)
                    && !write.iter().any(|entry| workspace.is_within(self.resolve(entry)))
            }
        };
        let access = if narrowed { Access::Read } else { Access::Write };
        self.push(Rank::Default, workspace.clone(), access, Origin::BuiltIn(BuiltIn::Workspace));
    }

    /// One rule for each path, sorted.
    pub fn resolve_rules(mut self, earlier: &mut RuleCache) -> Vec<PathRule> {
        self.workspace();
        let is_plain = self.rules.len() == 1 && self.node.kind != NodeKind::Command;
        match is_plain.then(|| self.rules[0].1.access) {
            Some(access) => earlier.0.entry(access).or_insert_with(|| self.merge()).clone(),
            None => self.merge(),
        }
    }

    fn merge(mut self) -> Vec<PathRule> {
        self.built_in();
        if self.plan.lane == Lane::Agent {
            self.agent_protected();
        }
        // Within a rank, a restriction is applied after a grant and so beats it.
        self.rules.sort_by_key(|(rank, rule)| {
            let order =
                [Access::Read, Access::WriteIfExists, Access::Write, Access::Protect, Access::Hide];
            (*rank, order.iter().position(|access| *access == rule.access))
        });
        let mut by_path = BTreeMap::<Key, (Access, Origin)>::new();
        for (_, PathRule { path, access, origin, .. }) in self.rules {
            let secret = is_root_secret(&self.plan.workspace, &path);
            let path = Key(path);
            let earlier = by_path.get(&path).map(|(access, _)| *access);
            match (earlier, access) {
                // Reading takes nothing away, and protecting never shows what was hidden.
                (Some(Access::Write | Access::WriteIfExists), Access::Read)
                | (Some(Access::Write), Access::WriteIfExists)
                | (Some(Access::Hide), Access::Protect) => {}
                // A path that was granted stays readable where no wider rule would allow it.
                (Some(Access::Read), Access::Protect) => {}
                (Some(Access::Write | Access::WriteIfExists), Access::Protect) if !secret => {
                    by_path.insert(path, (Access::Read, origin));
                }
                _ => drop(by_path.insert(path, (access, origin))),
            }
        }
        against_wider_rules(by_path, &self.plan.workspace)
    }
}

/// Drops the rules that add nothing to the next wider one, and pins what is read-only inside a
/// writable tree.
fn against_wider_rules(
    by_path: BTreeMap<Key, (Access, Origin)>,
    workspace: &Path,
) -> Vec<PathRule> {
    let mut rules: Vec<PathRule> = Vec::with_capacity(by_path.len());
    let mut enclosing: Vec<usize> = Vec::new();
    for (Key(path), (access, origin)) in by_path {
        while enclosing.pop_if(|index| !path.is_within(&rules[*index].path)).is_some() {}
        let wider = enclosing.last().map(|index| rules[*index].access);
        let inside = path.is_within(workspace) && path != workspace;
        let access = match (wider, access) {
            (Some(Access::Hide), Access::Protect) => continue,
            _ if is_root_secret(workspace, &path) => access,
            (Some(Access::Write | Access::WriteIfExists), Access::Read) => Access::Protect,
            (Some(Access::Write | Access::WriteIfExists), Access::WriteIfExists)
            | (Some(Access::Read | Access::Protect), Access::Read)
                if inside =>
            {
                continue;
            }
            _ => access,
        };
        enclosing.push(rules.len());
        rules.push(PathRule::new(path, access, Priority::Contract, origin));
    }
    rules
}
