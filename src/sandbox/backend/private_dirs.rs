//! What a task has for itself on a host that gives it no mounts.

use std::ffi::CStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::split_dirs::Pool;
use super::{HeadStart, HostTmp, LockedTempDir};
use crate::admit::policy::{BuiltIn, Grants, Origin};
use crate::disk::{Dir, DirEntry};
use crate::host::Host;
use crate::identity::Identity;
use crate::profiles::{MountKind, ProfileContext, Right};
use crate::sandbox::helper::{Helper, Pending};
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::layout::system::{ORIGIN, SYSTEM};
use crate::sandbox::{Init, probe};

/// What a run's tasks have in common in place of a `/tmp`.
pub struct SharedTmp {
    dir: LockedTempDir,
    host_tmps: OnceLock<Vec<Arc<HostTmp>>>,
}

/// Where a task with no mounts can leave files of its own.
pub struct PrivateFiles {
    pub dirs: [PathBuf; 3],
    pub host_tmps: Vec<Arc<HostTmp>>,
}

pub struct PrivateDirs {
    own: LockedTempDir,
    tmp: Arc<SharedTmp>,
    fixtures: Pending<io::Result<LockedTempDir>>,
    host_tmps: Pending<io::Result<Vec<Arc<HostTmp>>>>,
    /// The only task of its run, so the spares of `host_tmps` have their rules already. Otherwise
    /// another task's file could take one's place in a directory that this one's layout hides.
    pub(super) is_alone: bool,
    head_start: HeadStart,
    pub(super) layers: Layers,
}

impl PrivateDirs {
    /// `shared` is the temporary directory of the run's earlier tasks, and becomes this one's.
    pub fn new(
        host: &Host,
        grants: &Grants,
        init: &Init,
        (helper, head_start): (&Helper, HeadStart),
        shared: &mut Option<Arc<SharedTmp>>,
        is_alone: bool,
    ) -> io::Result<Self> {
        let (parent, owner, layers) =
            (LockedTempDir::parent_dir(host, grants), init.identity, init.layers);
        let places = (LockedTempDir::parent_in_memory(host, grants), parent.clone());
        let fixtures = helper.run(move || match places.0.map(|it| make_fixtures(&it, owner)) {
            Some(Ok(dir)) => Ok(dir),
            _ => make_fixtures(&places.1, owner),
        });
        let take = |kind| LockedTempDir::take(&parent, kind, owner);
        let take_tmp =
            || take("tmp").map(|dir| Arc::new(SharedTmp { dir, host_tmps: OnceLock::new() }));
        let tmp = match shared {
            _ if grants.shares_nothing => take_tmp()?,
            Some(tmp) => Arc::clone(tmp),
            None => Arc::clone(shared.insert(take_tmp()?)),
        };
        let (of_run, uid, rules) = (Arc::clone(&tmp), host.uid, Arc::clone(&init.rules));
        let host_tmps = helper.run(move || {
            if !layers.has(Layer::Broker) || !layers.has(Layer::Landlock) {
                return Ok(Vec::new());
            }
            let all = of_run.host_tmps.get_or_init(|| HostTmp::take_all(uid, owner));
            if is_alone {
                all.iter().try_for_each(|tmp| tmp.spares.add_rules(&rules))?;
            }
            Ok(all.clone())
        });
        let own = take("task")?;
        Dir::open(own.path())?.filled_for(owner).make("home")?;
        Ok(Self { own, tmp, fixtures, host_tmps, is_alone, head_start, layers })
    }

    /// Where the probes' files are, since there is no root to hold them.
    pub fn fixtures(&self) -> io::Result<&Path> {
        self.fixtures.wait_ok().map(LockedTempDir::path)
    }

    /// Saves the end of the run some time. The task may be running, so no mode is changed, and
    /// what is left goes with the rest.
    pub fn remove_fixtures(&self) {
        let _ = self.fixtures().and_then(std::fs::remove_dir_all);
    }

    pub(super) fn host_tmps(&self) -> io::Result<&[Arc<HostTmp>]> {
        self.host_tmps.wait_ok().map(Vec::as_slice)
    }

    /// For the workspace, with their rules.
    pub(super) fn spares(&self) -> io::Result<Option<Pool>> {
        self.head_start.spares.wait_ok().cloned()
    }

    /// The listed entries of /etc, if root is the caller.
    pub(in crate::sandbox) fn etc(&self) -> &[DirEntry] {
        self.head_start.etc.wait()
    }

    pub(super) fn files(&self) -> io::Result<PrivateFiles> {
        let dirs = [self.own(), self.tmp.dir.path(), self.fixtures()?].map(Path::to_owned);
        Ok(PrivateFiles { dirs, host_tmps: self.host_tmps()?.to_vec() })
    }

    pub fn own(&self) -> &Path {
        self.own.path()
    }

    /// Adds these directories, and the parts of the host that a fresh root would have had its own of.
    pub(in crate::sandbox) fn add_to(&self, ctx: &mut ProfileContext) -> io::Result<()> {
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
        let fixtures = self.fixtures()?;
        let path = |name: &CStr| fixtures.join(&*name.to_string_lossy());
        out.mount(&path(probe::GRANTED), &path(probe::GRANTED), Right::Write, PROBES);
        out.hide(&path(probe::DECOY), PROBES);
        if self.layers.has(Layer::SplitRules) {
            out.protect(&path(probe::PROTECTED), PROBES);
            out.hide(&path(probe::HIDDEN), PROBES);
        }
        Ok(())
    }
}

impl Drop for PrivateDirs {
    /// Most tasks leave their home empty, and then no directory need be listed.
    fn drop(&mut self) {
        let _ = rustix::fs::rmdir(self.own().join("home"));
    }
}

fn make_fixtures(parent: &Path, owner: Identity) -> io::Result<LockedTempDir> {
    let dir = LockedTempDir::take(parent, "probes", owner)?;
    probe::lay_out(Dir::open(dir.path())?, owner.switched.then_some(owner))?;
    Ok(dir)
}
