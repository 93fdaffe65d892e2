//! A mirror with no mounts: links lead to the real parts, and a launcher points git at it.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::config::Config;
use super::{Mirror, ORIGIN, Repository};
use crate::gate::quoted;
use crate::sandbox::credentials::{Cleaner, Owner};
use crate::sandbox::disk::{self, Folder};
use crate::sandbox::furnish::Scene;

const LAUNCHERS: &str = "launchers";

/// Whether git would stop at a configuration file that is closed to the task. With mounts, such a
/// file is replaced or absent.
pub fn is_stuck(scene: &Scene, repository: &Repository) -> bool {
    let config = &repository.config;
    let mut cleaner = Cleaner::new(Owner::Project);
    config.clone().clean(&mut cleaner);
    (cleaner.changed && !scene.is_granted(&repository.common.join("config")))
        || config.includes().any(|name| included(scene, repository, name).is_none())
}

/// Where an included file is, if the task can read it.
fn included(scene: &Scene, repository: &Repository, name: &str) -> Option<String> {
    let path = crate::host::real(&repository.common.join(scene.user_path(name)));
    repository.shows(&scene.view.workspace, &path).then(|| path.to_string_lossy().into_owned())
}

impl Mirror {
    pub(super) fn link_up(
        &self,
        scene: &mut Scene,
        repository: &Repository,
        mut config: Config,
    ) -> io::Result<()> {
        let folder = self.store.data()?;
        config.rewrite_includes(|name| included(scene, repository, name));
        folder.put("config", super::with_overrides(&config).as_bytes(), None)?;
        if let Ok(packed) = disk::open(&self.common.join("packed-refs")) {
            folder.put("packed-refs", packed, None)?;
        }
        // Git needs these names to replace the two files, which would only change the copies.
        folder.make("config.lock")?;
        folder.make("packed-refs.new")?;
        if self.commits {
            // Nothing can be made directly beside the protected `objects/info`.
            let objects = Folder::open(&self.common.join("objects"))?.filled_for(self.identity);
            (0..=u8::MAX).try_for_each(|byte| objects.make(format!("{byte:02x}")).map(drop))?;
        }
        self.install_launcher(scene, &folder, &repository.top)?;
        scene.view.expose(&self.common, ORIGIN);
        Ok(())
    }

    fn install_launcher(&self, scene: &mut Scene, data: &Folder, top: &Path) -> io::Result<()> {
        let word = |path: &Path| {
            path.to_str()
                .map(|path| quoted([path]))
                .ok_or(io::Error::other("its path is not UTF-8"))
        };
        let mirror = self.store.data_path().join(&self.private);
        let paths = format!("top={} mirror={}", word(top)?, word(&mirror)?);
        data.make(LAUNCHERS)?
            .script("git", &include_str!("launcher.sh").replace("#PATHS", &paths))?;

        let mut path = OsString::from(self.store.data_path().join(LAUNCHERS));
        path.push(":");
        path.extend(scene.view.variables.remove(&OsString::from("PATH")));
        scene.view.set("PATH", path);
        Ok(())
    }
}
