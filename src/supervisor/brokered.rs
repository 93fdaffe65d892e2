//! Starts and ends the broker of one task.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use super::build::Sandbox;
use super::error::SetupError;
use super::workspace::{GitGuard, LateSecrets, WorkspaceGuard};
use crate::admit::policy::{Access, BuiltIn, Origin, PathRule, Priority};
use crate::contract::Git;
use crate::profiles::{Mount, MountKind, Right};
use crate::receipt::Step;
use crate::sandbox::broker::{self, Begin, Broker, Observer, Running};
use crate::sandbox::layers::Layer;
use crate::sandbox::{Layout, probe};
use crate::sys::notify::Listener;

pub struct Brokered {
    running: Running<WorkspaceGuard>,
    /// Where the task sees the probes' directory.
    granted: PathBuf,
}

impl Brokered {
    /// The thread gets ready while the task confines itself.
    pub fn start(
        sandbox: &mut Sandbox<'_>,
        observer: Box<dyn Observer>,
    ) -> Result<Self, SetupError> {
        let (layout, init) =
            (sandbox.layout.clone().ok_or(SetupError::Vanished)?, &sandbox.handle.init);
        let fixture = |name: &std::ffi::CStr| sandbox.fixtures.join(&*name.to_string_lossy());
        let rules = [
            (probe::GRANTED, Access::Write),
            (probe::PROTECTED, Access::Protect),
            (probe::ABSENT, Access::Protect),
        ];
        let rules = rules.map(|(name, access)| {
            PathRule::new(
                fixture(name),
                access,
                Priority::Contract,
                Origin::BuiltIn(BuiltIn::Probes),
            )
        });
        let changes = sandbox.grants.git == Git::Commit
            || sandbox.grants.paths.all().iter().any(|rule| rule.access.writes());
        let config = broker::Config {
            trees: layout
                .granted_trees()
                .into_iter()
                .filter(|tree| *tree != rules[0].path)
                .collect(),
            private: layout
                .mounts
                .iter()
                .filter_map(|mount| private_place(&layout, mount))
                .collect(),
            caches: layout.caches.clone(),
            host_tmps: sandbox.gaps.host_tmps.clone(),
            identity: init.identity,
            read_only_mounts: init.layers.has(Layer::Namespaces),
            ruleset: init.rules.descriptor().map(|fd| fd.try_clone_to_owned()).transpose()?,
            state_dir: changes.then(|| sandbox.run.host.state.clone()),
            hold: sandbox.run.hold.clone(),
            init_on_host: (!init.layers.has(Layer::Namespaces)).then_some(init.pid),
            net: sandbox.net.take(),
        };
        let (handle, granted) = (sandbox.handle.clone(), fixture(probe::GRANTED));
        let (state, paths) = (&sandbox.run.host.state, &sandbox.grants.paths);
        let late = || LateSecrets::new(state.clone(), paths.clone(), &layout);
        let guard = WorkspaceGuard::new(
            Arc::clone(&layout),
            rules.into(),
            sandbox.shadows.take().map(|shadows| (shadows, late())),
            std::mem::take(&mut sandbox.gaps),
            sandbox.run.journal.clone(),
            GitGuard::new(Arc::clone(&layout), sandbox.grants, sandbox.run)?,
            handle.clone(),
        );
        let broker = Broker::new(config, guard)?;
        Ok(Self { running: broker.start(observer, move || handle.kill())?, granted })
    }

    /// `granted` is the probes' directory, which is served like any other tree.
    pub fn listen(&mut self, listener: OwnedFd, granted: OwnedFd) {
        let own_tree = (self.granted.clone(), granted);
        self.running.begin(Begin { listener: Listener::new(listener), own_tree });
    }

    /// Holds its thread to one core, or lets it go again.
    pub fn pin(&self, core: Option<usize>) {
        self.running.pin(core);
    }

    pub fn visitor(&self) -> broker::Visitor<WorkspaceGuard> {
        self.running.visitor.clone()
    }

    /// Call it once the task has ended.
    pub fn finish(self, step: &mut Step) -> Result<(), SetupError> {
        let (guard, served) = self.running.stop();
        let failure = guard.finish(step).and(served.map_err(SetupError::Broker));
        failure.map_err(|cause| {
            step.exit_code = Some(crate::exit::CANNOT_CONFINE);
            SetupError::Unguarded(Box::new(cause))
        })
    }
}

/// Where the task sees `mount`, if it writes there by itself.
fn private_place(layout: &Layout, mount: &Mount) -> Option<PathBuf> {
    match &mount.kind {
        MountKind::Private => Some(mount.path.clone()),
        MountKind::Host { source, right: Right::Write } if !layout.is_brokered(mount) => {
            Some(if layout.fresh_root { &mount.path } else { source }.clone())
        }
        _ => None,
    }
}
