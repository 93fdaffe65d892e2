//! What a task has for itself on a host that gives it no mounts.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{RunContext, locked};
use crate::admit::policy::{Grants, Origin};
use crate::disk::Dir;
use crate::sandbox::in_place::LockedTempDir;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::probe;
use crate::sandbox::view::{self, Identity, Private, View};

pub struct PrivateDirs {
    own: LockedTempDir,
    tmp: Arc<LockedTempDir>,
}

impl PrivateDirs {
    pub fn take(session: &RunContext, grants: &Grants, identity: Identity) -> io::Result<Self> {
        let take = |kind| LockedTempDir::take(&session.host, grants, kind, identity);
        let mut shared = locked(&session.tmp_in_place);
        let tmp = match shared.clone().filter(|_| !grants.isolated) {
            Some(tmp) => tmp,
            None => Arc::new(take("tmp")?),
        };
        if !grants.isolated {
            *shared = Some(Arc::clone(&tmp));
        }
        drop(shared);
        let own = take("task")?;
        let dir = Dir::open(own.path())?.filled_for(identity);
        dir.make("home")?;
        probe::lay_out(&dir.make("probes")?, identity.switched.then_some(identity))?;
        Ok(Self { own, tmp })
    }

    pub fn private(&self) -> Private {
        Private { home: self.own.path().join("home"), tmp: self.tmp.path().to_owned() }
    }

    pub fn fixtures(&self) -> PathBuf {
        self.own.path().join("probes")
    }

    /// The probes' fixtures get their rules from the code that gives the workspace its own.
    pub fn grant_fixtures(&self, view: &mut View, layers: Layers) -> Result<(), view::Error> {
        const ORIGIN: Origin = Origin::BuiltIn("probes");
        let path =
            |name: &std::ffi::CStr| self.fixtures().join(Path::new(&*name.to_string_lossy()));
        view.mount(&path(probe::GRANTED), &path(probe::GRANTED), view::Right::Write, ORIGIN)?;
        view.hide(&path(probe::DECOY), ORIGIN)?;
        if layers.has(Layer::Carving) {
            view.protect(&path(probe::PROTECTED), ORIGIN)?;
            view.hide(&path(probe::HIDDEN), ORIGIN)?;
        }
        Ok(())
    }
}
