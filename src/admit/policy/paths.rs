//! Merges all that the contract, the flags and the defaults say about a path into one rule for it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::BuiltIn;
use super::{
    Access, NameRules, Origin, PathRule, PathRules, PatternRule, Priority, Protections, output_dirs,
};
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
pub(super) struct RuleCache(BTreeMap<Access, PathRules>);

/// The entries for one node's paths.
pub(super) struct RuleBuilder<'a> {
    plan: &'a Plan,
    node: &'a Node,
    host: &'a Host,
    protections: &'a Protections<'a>,
    rules: Vec<(Rank, PathRule)>,
    patterns: Vec<PatternRule>,
}

impl<'a> RuleBuilder<'a> {
    pub fn gather(
        plan: &'a Plan,
        node: &'a Node,
        host: &'a Host,
        protections: &'a Protections<'a>,
    ) -> Self {
        let mut this =
            Self { plan, node, host, protections, rules: Vec::new(), patterns: Vec::new() };
        this.add_entries_of(Access::Read, |keys| &keys.read);
        this.add_entries_of(Access::Write, |keys| &keys.write);
        this.add_entries_of(Access::Protect, |keys| &keys.protect);
        this.add_entries_of(Access::Hide, |keys| &keys.hide);
        for (list, access) in
            [(&node.also_protect, Access::Protect), (&node.also_hide, Access::Hide)]
        {
            list.iter().for_each(|entry| this.entry(Rank::Inherited, entry, access));
        }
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
            || self.patterns.iter().any(|it| it.rule.access == Access::Hide && it.covers(path))
    }

    fn push(&mut self, rank: Rank, path: PathBuf, access: Access, origin: Origin) {
        self.rules.push((rank, PathRule::new(path, access, Priority::Contract, origin)));
    }

    fn resolve(&self, entry: &Located<PathBuf>) -> PathBuf {
        absolute(&entry.value, &self.plan.workspace, &self.host.home)
    }

    fn entry(&mut self, rank: Rank, entry: &Located<PathBuf>, access: Access) {
        let patterns = self.patterns_of(rank, entry, access);
        if patterns.is_empty() {
            self.push(rank, self.resolve(entry), access, Origin::of_key(self.node, &entry.at));
        }
        self.patterns.extend(patterns);
    }

    fn patterns_of(
        &self,
        rank: Rank,
        entry: &Located<PathBuf>,
        access: Access,
    ) -> Vec<PatternRule> {
        if access.grants() {
            return Vec::new();
        }
        let priority = if rank >= Rank::Shell { Priority::Consent } else { Priority::Contract };
        let origin = Origin::of_key(self.node, &entry.at);
        let written = PathRule::new(entry.value.clone(), access, priority, origin);
        PatternRule::of(&written, &self.plan.workspace, &self.host.home)
    }

    fn add_entries_of(
        &mut self,
        access: Access,
        key: fn(&SandboxKeys) -> &Option<Vec<Located<PathBuf>>>,
    ) {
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
        for file in &self.protections.contract_files {
            let origin = Origin::BuiltIn(BuiltIn::Protected);
            self.push(Rank::BuiltIn, file.clone(), Access::Protect, origin);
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
        let is_shell = self.node.kind == NodeKind::Command;
        let rank = if is_shell { Rank::Shell } else { Rank::Inherited };
        for entry in &self.plan.agent_protected {
            let patterns = self.patterns_of(rank, entry, Access::Protect);
            if patterns.is_empty() && (is_shell || !is_output(&entry.value)) {
                self.entry(rank, entry, Access::Protect);
            }
            for mut pattern in patterns {
                // `*.lock` is there to stop edits by hand, and not the locks that a build takes.
                pattern.spares_outputs = pattern.floats();
                if is_shell || pattern.base == self.plan.workspace || !is_output(&pattern.base) {
                    self.patterns.push(pattern);
                }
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

    /// One rule for each path, and those that match by name.
    pub fn into_rules(mut self, earlier: &mut RuleCache) -> PathRules {
        self.workspace();
        let is_plain = self.rules.len() == 1
            && self.patterns.is_empty()
            && self.node.kind != NodeKind::Command;
        match is_plain.then(|| self.rules[0].1.access) {
            Some(access) => earlier.0.entry(access).or_insert_with(|| self.merge()).clone(),
            None => self.merge(),
        }
    }

    fn merge(mut self) -> PathRules {
        self.built_in();
        if self.plan.lane == Lane::Agent {
            self.agent_protected();
        }
        // What the agent's shell gets unasked does not name a path in order to lift a pattern.
        self.rules.retain(|(rank, rule)| {
            let is_unasked = rule.access == Access::WriteIfExists && *rank <= Rank::Inherited;
            !is_unasked || !self.patterns.iter().any(|pattern| pattern.covers(&rule.path))
        });
        let mut names = self.protections.names.clone();
        names.add(self.patterns);
        // Within a rank, a restriction is applied after a grant and so beats it.
        self.rules.sort_by_key(|(rank, rule)| {
            let order =
                [Access::Read, Access::WriteIfExists, Access::Write, Access::Protect, Access::Hide];
            (*rank, order.iter().position(|access| *access == rule.access))
        });
        let mut by_path = BTreeMap::<Key, (Access, Origin)>::new();
        for (_, PathRule { path, access, origin, .. }) in self.rules {
            let secret = access == Access::Protect && names.cover(&path, Access::Hide);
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
        PathRules::new(drop_redundant_rules(by_path, &names, &self.plan.workspace), names)
    }
}

/// Drops the rules that add nothing to the next wider one, and pins what is read-only inside a
/// writable tree.
fn drop_redundant_rules(
    by_path: BTreeMap<Key, (Access, Origin)>,
    names: &NameRules,
    workspace: &Path,
) -> Vec<PathRule> {
    let mut rules: Vec<PathRule> = Vec::with_capacity(by_path.len());
    let mut enclosing: Vec<usize> = Vec::new();
    for (Key(path), (access, origin)) in by_path {
        while enclosing.pop_if(|index| !path.is_within(&rules[*index].path)).is_some() {}
        let wider = enclosing.last().map(|index| rules[*index].access);
        let inside = path.is_within(workspace) && path != workspace;
        // The names that match between the wider rule and this one.
        let top = enclosing.last().map_or(0, |index| rules[*index].path.as_os_str().len());
        let mut named = if access.grants() { names.covering(&path) } else { Vec::new() };
        named.retain(|(at, _)| at.as_os_str().len() > top);
        let lifts = named.iter().any(|(_, it)| access.writes() || it.rule.access == Access::Hide);
        let access = match (wider, access) {
            (Some(Access::Hide), Access::Protect) => continue,
            _ if lifts => access,
            (Some(Access::Write | Access::WriteIfExists), Access::Read)
                if named.iter().any(|(at, _)| *at != path) =>
            {
                continue;
            }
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
