//! What a task has for itself on a host that gives it no mounts.

use std::ffi::CStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::split_dirs::{Pool, pool_outside};
use super::{HostTmp, LockedTempDir};
use crate::admit::policy::{BuiltIn, Grants, Origin};
use crate::disk::Dir;
use crate::host::Host;
use crate::identity::Identity;
use crate::profiles::{MountKind, ProfileContext, Right};
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::layout::system::{ORIGIN, SYSTEM};
use crate::sandbox::probe;
use crate::sandbox::ruleset::LandlockRuleset;

/// What a run's tasks have in common in place of a `/tmp`.
pub struct SharedTmp {
    dir: LockedTempDir,
    host_tmps: OnceLock<Vec<Arc<HostTmp>>>,
}

/// The spares of one sandbox.
#[derive(Default)]
pub struct Stock {
    pub(super) host_tmps: Vec<Arc<HostTmp>>,
    pub(super) tmps_have_rules: bool,
    /// For the workspace, with their rules.
    pub(super) entries: Option<Pool>,
}

/// Where a task with no mounts can leave files of its own.
pub struct PrivateFiles {
    pub dirs: [PathBuf; 2],
    pub host_tmps: Vec<Arc<HostTmp>>,
}

pub struct PrivateDirs {
    own: LockedTempDir,
    dir: Dir,
    has_fixtures: OnceLock<io::Result<()>>,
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
        let take_tmp =
            || take("tmp").map(|dir| Arc::new(SharedTmp { dir, host_tmps: OnceLock::new() }));
        let tmp = match shared {
            _ if grants.shares_nothing => take_tmp()?,
            Some(tmp) => Arc::clone(tmp),
            None => Arc::clone(shared.insert(take_tmp()?)),
        };
        let own = take("task")?;
        let dir = Dir::open(own.path())?.filled_for(identity);
        dir.make("home")?;
        Ok(Self { own, dir, tmp, layers, has_fixtures: OnceLock::new() })
    }

    /// Makes the probes' files, or waits for the thread that is making them.
    pub fn make_fixtures(&self, owner: Identity) -> io::Result<()> {
        let make =
            || Ok(probe::lay_out(&self.dir.make("probes")?, owner.switched.then_some(owner))?);
        let made = self.has_fixtures.get_or_init(make).as_ref().copied();
        made.map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }

    /// Makes the fixtures, and gives rules to the spares that only this task can fill, which needs no
    /// layout. Those of `/tmp` and `/dev/shm` are among them if it `is_alone` in its run. Otherwise
    /// another task's file could take one's place in a directory that this one's layout hides.
    pub fn stock_up(
        &self,
        host: &Host,
        written: Option<&Path>,
        is_alone: bool,
        owner: Identity,
        ruleset: &LandlockRuleset,
    ) -> io::Result<Stock> {
        self.make_fixtures(owner)?;
        if !self.layers.has(Layer::Broker) || !self.layers.has(Layer::Landlock) {
            return Ok(Stock::default());
        }
        let host_tmps = self.tmp.host_tmps.get_or_init(|| HostTmp::take_all(host, owner)).clone();
        if is_alone {
            host_tmps.iter().try_for_each(|tmp| tmp.spares.add_rules(ruleset))?;
        }
        let entries = written.map(|dir| pool_outside(host, owner, dir, ruleset)).transpose()?;
        Ok(Stock { host_tmps, tmps_have_rules: is_alone, entries: entries.flatten() })
    }

    /// Saves the end of the run some time. The task may be running, so no mode is changed, and
    /// what is left goes with the rest.
    pub fn remove_fixtures(&self) {
        let _ = std::fs::remove_dir_all(self.fixtures());
    }

    pub(super) fn files(&self) -> PrivateFiles {
        let dirs = [self.own(), self.tmp.dir.path()].map(Path::to_owned);
        PrivateFiles { dirs, host_tmps: self.tmp.host_tmps.get().cloned().unwrap_or_default() }
    }

    pub fn own(&self) -> &Path {
        self.own.path()
    }

    /// Where the probes' files are, since there is no root to hold them.
    pub fn fixtures(&self) -> PathBuf {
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
