//! What a task has for itself on a host that gives it no mounts.

use std::ffi::CStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{HostTmp, LockedTempDir};
use crate::admit::policy::{BuiltIn, Grants, Origin};
use crate::disk::Dir;
use crate::host::Host;
use crate::identity::Identity;
use crate::profiles::{MountKind, ProfileContext, Right};
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::layout::system::{ORIGIN, SYSTEM};
use crate::sandbox::probe;

/// What a run's tasks have in common in place of a `/tmp`.
pub struct SharedTmp {
    dir: LockedTempDir,
    host_tmps: Vec<Arc<HostTmp>>,
}

pub struct PrivateDirs {
    own: LockedTempDir,
    tmp: Arc<SharedTmp>,
    pub(super) layers: Layers,
}

impl PrivateDirs {
    /// `shared` is the temporary directory of the run's earlier tasks, and becomes this one's.
    pub fn new(
        host: &Host,
        grants: &Grants,
        identity: Identity,
        layers: Layers,
        shared: &mut Option<Arc<SharedTmp>>,
    ) -> io::Result<Self> {
        let take = |kind| LockedTempDir::take(host, grants, kind, identity);
        let take_tmp = || -> io::Result<_> {
            let brokered = layers.has(Layer::Broker) && layers.has(Layer::Landlock);
            let host_tmps = if brokered { HostTmp::take_all(host, identity) } else { Vec::new() };
            Ok(Arc::new(SharedTmp { dir: take("tmp")?, host_tmps }))
        };
        let tmp = match shared {
            _ if grants.shares_nothing => take_tmp()?,
            Some(tmp) => Arc::clone(tmp),
            None => Arc::clone(shared.insert(take_tmp()?)),
        };
        let own = take("task")?;
        let dir = Dir::open(own.path())?.filled_for(identity);
        dir.make("home")?;
        probe::lay_out(&dir.make("probes")?, identity.switched.then_some(identity))?;
        Ok(Self { own, tmp, layers })
    }

    pub(super) fn host_tmps(&self) -> &[Arc<HostTmp>] {
        &self.tmp.host_tmps
    }

    pub(super) fn own(&self) -> &Path {
        self.own.path()
    }

    pub(super) fn fixtures(&self) -> PathBuf {
        self.own().join("probes")
    }

    /// Adds these directories, and the parts of the host that a fresh root would have had its own of.
    pub(in crate::sandbox) fn add_to(&self, ctx: &mut ProfileContext) {
        for path in ["/proc", "/etc/passwd", "/etc/hosts", "/etc/resolv.conf"] {
            ctx.out.expose(Path::new(path), ORIGIN);
        }
        for device in SYSTEM.devices.iter().filter_map(|device| ctx.resolver.trusted_walk(device)) {
            ctx.out.mount(&device.path, &device.path, Right::Device, ORIGIN);
        }
        let out = &mut ctx.out;
        if !self.layers.has(Layer::Broker) {
            out.variables.append(&mut out.fallback_variables);
        }
        out.variables.entry("TMPDIR".into()).or_insert_with(|| self.tmp.dir.path().into());
        out.put(&self.own().join("home"), MountKind::Private, ORIGIN);
        out.put(self.tmp.dir.path(), MountKind::Private, ORIGIN);

        // The probes' fixtures get their rules from the code that gives the workspace its own.
        const PROBES: Origin = Origin::BuiltIn(BuiltIn::Probes);
        let path = |name: &CStr| self.fixtures().join(&*name.to_string_lossy());
        out.mount(&path(probe::GRANTED), &path(probe::GRANTED), Right::Write, PROBES);
        out.hide(&path(probe::DECOY), PROBES);
        if self.layers.has(Layer::SplitRules) {
            out.protect(&path(probe::PROTECTED), PROBES);
            out.hide(&path(probe::HIDDEN), PROBES);
        }
    }
}
