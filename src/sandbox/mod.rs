//! Turns grants into a confined process.
//!
//! A [`View`] decides what the task sees. It is compiled into a programme, which [`Init`] carries
//! out in fresh namespaces. The task's process then confines itself and runs the probes.

mod base_mounts;
pub(crate) mod channel;
pub(crate) mod compile;
pub mod features;
pub(crate) mod in_place;
mod init;
pub mod layers;
pub mod loopback;
pub mod probe;
mod process;
pub(crate) mod programme;
pub(crate) mod rules;
pub mod seccomp;
pub(crate) mod traced;
pub mod trial;
pub mod view;

use std::path::Path;

use crate::profiles::context::{self as furnish, PostRun};
pub(crate) use process::{CpuPlacement, Init, SpawnError};
pub use view::View;

use crate::admit::policy::Grants;
use crate::host::Host;

/// The whole of what a task with these grants sees.
pub fn furnished(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
) -> Result<(view::Layout, PostRun), view::Error> {
    furnished_with(host, workspace, grants, view::ViewOptions::default(), |_| Ok(()))
}

/// As [`furnished`], with what `more` adds last.
pub fn furnished_with(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
    ground: view::ViewOptions,
    more: impl FnOnce(&mut View) -> Result<(), view::Error>,
) -> Result<(view::Layout, PostRun), view::Error> {
    let mut view = View::new(host, workspace, grants, ground)?;
    let afterwards = furnish::furnish(&mut view, host, grants, false)?;
    view.link_home(host);
    more(&mut view)?;
    Ok((view.settle()?, afterwards))
}

/// As [`furnished`], with nothing made on the disk. It is for explaining, and cannot be run.
pub fn foreseen(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
) -> Result<view::Layout, view::Error> {
    let mut view = View::new(host, workspace, grants, view::ViewOptions::default())?;
    drop(furnish::furnish(&mut view, host, grants, true)?);
    view.settle()
}
