//! What may become readable merely because a variable or a setting names it.

use std::path::{Path, PathBuf};

use super::profile::{Place, TOOLCHAINS};
use crate::host::Host;
use crate::paths::Within;
use crate::policy::Origin;
use crate::sandbox::disk::is_plain;
use crate::sandbox::furnish::Scene;

pub struct Bounds {
    /// No folder at or above one of these is shown.
    shared: Vec<PathBuf>,
    /// Nor is anything in one of these.
    closed: Vec<PathBuf>,
}

impl Bounds {
    pub fn on(host: &Host) -> Self {
        let expand = |place: &Place| place.on(host);
        let own = [&host.home, &host.state, &host.cache, &host.config].map(PathBuf::clone);
        let rules = &TOOLCHAINS.programs;
        Self {
            shared: rules.shared.iter().map(expand).chain(own).collect(),
            closed: rules.closed.iter().map(expand).collect(),
        }
    }
}

/// Makes a file or folder of CA certificates readable.
pub fn expose_certificates(scene: &mut Scene, path: &Path) {
    let origin = Origin::BuiltIn("certificates");
    if !is_system(path) && expose_file(scene, path, origin.clone()).is_none() {
        expose_folder(scene, path, origin);
    }
}

pub fn expose_file(scene: &mut Scene, path: &Path, origin: Origin) -> Option<PathBuf> {
    scene
        .locate(path)
        .filter(|real| real.is_file() && !is_closed(scene, real) && !is_closed(scene, path))?;
    scene.view.expose(path, origin)
}

pub fn expose_folder(scene: &mut Scene, path: &Path, origin: Origin) -> Option<PathBuf> {
    scene
        .locate(path)
        .filter(|real| may_show(scene, real) && (real == path || may_show(scene, path)))?;
    scene.view.expose(path, origin)
}

/// Whether all of `folder` may be read, judging by its name.
pub fn may_show(scene: &Scene, folder: &Path) -> bool {
    let Bounds { shared, closed } = scene.bounds;
    let a_home = folder.parent() == Some(Path::new("/home")) || folder == Path::new("/home");
    let mut kept_out = shared.iter().chain(closed).chain([&scene.view.workspace]);
    !a_home && !kept_out.any(|path| path.is_within(folder)) && !is_closed(scene, folder)
}

pub fn is_closed(scene: &Scene, path: &Path) -> bool {
    scene.bounds.closed.iter().any(|closed| path.is_within(closed))
}

/// Whether every task can read `path` already.
pub fn is_system(path: &Path) -> bool {
    TOOLCHAINS.programs.system.iter().any(|folder| path.is_within(folder)) && is_plain(path)
}
