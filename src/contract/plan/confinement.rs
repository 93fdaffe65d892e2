//! Folds Ota's keys into a node's `sandbox` block.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Environment, Lane, Node};
use crate::contract::{
    Body, Boundary, Builtin, Contract, Destination, FileBoundary, Fill, Layer, Located,
    NetworkBoundary, SandboxKeys, Target, Variable, covers,
};

/// The optional entries of `env.vars` that some task requires. No other task gets those.
pub(super) fn reserved(contract: &Contract) -> Vec<&Variable> {
    let branches = contract.tasks.iter().flat_map(|task| task.branches());
    let required: HashSet<_> =
        branches.flat_map(|branch| &branch.required_env).map(|name| &name.value).collect();
    let optional =
        contract.env.variables.iter().filter(|it| !it.required && it.name.value != "PATH");
    optional.filter(|it| required.contains(&it.name.value)).collect()
}

/// The contract's block, with the entries of `env.vars` that every task gets as its `env`.
pub(super) fn inherited(contract: &Contract, reserved: &[&Variable]) -> SandboxKeys {
    let mut block = contract.sandbox.clone();
    let reserved: HashSet<_> = reserved.iter().map(|it| &it.name.value).collect();
    let names = contract.env.variables.iter().map(|variable| &variable.name);
    for name in names.filter(|name| name.value != "PATH" && !reserved.contains(&name.value)) {
        block.env.get_or_insert_default().push(name.clone());
    }
    block
}

impl Node {
    /// Passes in those of `reserved` that it needs, unless its own `env` decides. Of the others, a
    /// secret does not come from `env.sources` either.
    pub(super) fn take_variables(&mut self, reserved: &[&Variable], has_own_env: bool) {
        let (needed, others): (Vec<&Variable>, Vec<_>) =
            reserved.iter().partition(|it| self.needs_variable(&it.name.value));
        if !has_own_env && !needed.is_empty() {
            self.sandbox
                .env
                .get_or_insert_default()
                .extend(needed.iter().map(|it| it.name.clone()));
        }
        let withheld: HashSet<_> =
            others.iter().filter(|it| it.secret).map(|it| &it.name.value).collect();
        if !withheld.is_empty() {
            let declared = self.environment.declared.iter();
            self.environment.declared =
                declared.filter(|it| !withheld.contains(&it.name.value)).cloned().collect();
        }
    }

    fn needs_variable(&self, name: &str) -> bool {
        let Environment { required, layers, .. } = &self.environment;
        let mut edits = self.commands.iter().flat_map(|command| match command.builtin.as_deref() {
            Some(Builtin::EnvFile(file)) => &file.edits[..],
            _ => &[],
        });
        required.iter().chain(self.sandbox.env.iter().flatten()).any(|it| it.value == name)
            || layers.iter().any(|it| matches!(it, Layer::Url { password, .. } if password == name))
            || edits.any(|edit| matches!(&edit.fill, Some(Fill::Variable(from)) if from == name))
    }

    /// Applies the node's `own` boundary, block by block in place of the contract's, and gives it the
    /// network that follows when no block states one.
    pub(super) fn bound(
        &mut self,
        body: Option<&Body>,
        hosts: Vec<Located<Destination>>,
        own: &Boundary,
        contract: &Boundary,
    ) {
        let files = own.files.as_ref().or(contract.files.as_ref());
        let network = own.network.as_ref().or(contract.network.as_ref());
        let offline = self.effects.is_offline();
        if self.sandbox.network.is_none() && !offline {
            let targets = network.and_then(|boundary| boundary.value.targets.clone());
            self.sandbox.network = targets.or_else(|| self.implied_network(body, hosts, network));
        }
        self.narrow_both(files, network);
    }

    fn implied_network(
        &self,
        body: Option<&Body>,
        mut network: Vec<Located<Destination>>,
        open: Option<&Located<NetworkBoundary>>,
    ) -> Option<Vec<Located<Destination>>> {
        let only_installs = self.effects.network_kind.as_deref() == Some("dependency_hydration");
        match body.filter(|body| only_installs && !body.registries.is_empty()) {
            Some(body) => network.extend_from_slice(&body.hosts),
            None => network.extend(self.effects.network.as_ref().map(public).or(open.map(public))),
        }
        for tool in body.iter().flat_map(|body| &body.registries) {
            let value = Destination::new(Target::Registry((*tool).to_owned()), None);
            if !network.iter().any(|earlier| earlier.value == value) {
                network.push(Located { value, at: body.map(|body| body.at.clone()) });
            }
        }
        Some(network).filter(|network| !network.is_empty())
    }

    /// Applies a workflow's boundary, which can only take away.
    pub(super) fn narrow(&mut self, boundary: &Boundary, contract: &Contract, lane: Lane) {
        let for_agents =
            if lane == Lane::Agent { &contract.agent.protected_paths[..] } else { &[] };
        let mut files = boundary.files.clone();
        if let Some(writable) = files.as_mut().and_then(|files| files.value.writable.as_mut()) {
            // Naming a path would lift its protection. What the node names beneath it stays.
            let own = self.sandbox.write.iter().flatten().chain(&self.writes);
            let beneath =
                own.filter(|it| writable.iter().any(|wide| covers(&wide.value, &it.value)));
            let beneath = Vec::from_iter(beneath.cloned());
            let count = writable.len();
            writable.retain(|path| !self.restricts(&path.value, for_agents));
            if writable.len() < count {
                writable.extend(beneath);
            }
        }
        self.narrow_both(files.as_ref(), boundary.network.as_ref());
    }

    /// Whether one of its keys, or of `more`, keeps `path` from being written, and no `write` lifts it.
    fn restricts(&self, path: &Path, more: &[Located<PathBuf>]) -> bool {
        let SandboxKeys { read, write, protect, hide, .. } = &self.sandbox;
        let is_lifted = |wall: &Path| {
            write.iter().flatten().any(|it| covers(wall, &it.value) && covers(&it.value, path))
        };
        let walls = [read, protect, hide].into_iter().flatten().flatten();
        let mut walls = walls.chain(&self.also_protect).chain(&self.also_hide).chain(more);
        walls.any(|wall| covers(&wall.value, path) && !is_lifted(&wall.value))
    }

    fn narrow_both(
        &mut self,
        files: Option<&Located<FileBoundary>>,
        network: Option<&Located<NetworkBoundary>>,
    ) {
        if let Some(files) = files {
            self.narrow_files(files);
        }
        if let Some(network) = network {
            self.narrow_network(network);
        }
    }

    fn require_sandbox<T>(&mut self, boundary: &Located<T>) {
        if self.sandbox.off.is_some() {
            self.unsupported
                .push(boundary.with("a `runtime_boundary` with `sandbox: off`".to_owned()));
        }
    }

    fn narrow_files(&mut self, boundary: &Located<FileBoundary>) {
        self.require_sandbox(boundary);
        let FileBoundary { writable, protected } = &boundary.value;
        if let Some(writable) = writable {
            let write = self.sandbox.write.take();
            let common =
                write.map(|write| intersect(&write, writable, |wide, path| covers(wide, path)));
            self.sandbox.write = Some(common.unwrap_or_else(|| writable.clone()));
            self.writes.retain(|path| writable.iter().any(|wide| covers(&wide.value, &path.value)));
        }
        // Naming a path would lift its protection.
        let free = |path: &Located<PathBuf>| {
            !protected.iter().any(|wide| covers(&wide.value, &path.value))
        };
        self.writes.retain(free);
        if let Some(write) = &mut self.sandbox.write {
            write.retain(free);
        }
        self.sandbox.protect.get_or_insert_default().extend_from_slice(protected);
    }

    fn narrow_network(&mut self, boundary: &Located<NetworkBoundary>) {
        self.unsupported.extend_from_slice(&boundary.value.unsupported);
        let Some(targets) = &boundary.value.targets else { return };
        self.require_sandbox(boundary);
        let granted = self.sandbox.network.take().unwrap_or_default();
        self.sandbox.network = Some(intersect(&granted, targets, Destination::covers));
    }
}

fn public<T>(line: &Located<T>) -> Located<Destination> {
    line.with(Destination::new(Target::Public, None))
}

/// The entries of each list that the other covers.
fn intersect<T: Clone + PartialEq>(
    one: &[Located<T>],
    other: &[Located<T>],
    covers: impl Fn(&T, &T) -> bool,
) -> Vec<Located<T>> {
    let within = |list: &[Located<T>], entry: &Located<T>| {
        list.iter().any(|wide| covers(&wide.value, &entry.value))
    };
    let mut common: Vec<_> = one.iter().filter(|entry| within(other, entry)).cloned().collect();
    let rest: Vec<_> = other
        .iter()
        .filter(|entry| within(one, entry) && !within(&common, entry))
        .cloned()
        .collect();
    common.extend(rest);
    common
}
