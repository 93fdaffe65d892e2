//! Folds Ota's keys into a node's `sandbox` block.

use std::path::PathBuf;

use super::Node;
use crate::contract::{
    Body, Boundary, Contract, Destination, FileBoundary, Located, NetworkBoundary, SandboxKeys,
    Target, covers,
};

/// The contract's block, with `env.vars` as its `env`.
pub(super) fn inherited(contract: &Contract) -> SandboxKeys {
    let mut block = contract.sandbox.clone();
    let names = contract.env.variables.iter().map(|variable| &variable.name);
    for name in names.filter(|name| name.value != "PATH") {
        block.env.get_or_insert_default().push(name.clone());
    }
    block
}

impl Node {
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
        network.extend(self.effects.network.as_ref().map(public).or(open.map(public)));
        for tool in body.iter().flat_map(|body| &body.registries) {
            let value = Destination::new(Target::Registry((*tool).to_owned()), None);
            if !network.iter().any(|earlier| earlier.value == value) {
                network.push(Located { value, at: body.map(|body| body.at.clone()) });
            }
        }
        Some(network).filter(|network| !network.is_empty())
    }

    /// Applies a workflow's boundary, which can only take away.
    pub(super) fn narrow(&mut self, boundary: &Boundary) {
        self.narrow_both(boundary.files.as_ref(), boundary.network.as_ref());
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
