//! Keeps the files of git's configuration that a task can see unchanged, and without credentials.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::ORIGIN;
use super::config::Config;
use super::guard::protect;
use crate::host::real;
use crate::sandbox::credentials::{Cleaner, Owner};
use crate::sandbox::disk;
use crate::sandbox::furnish::Scene;
use crate::sandbox::view::Error;

/// Bounds a chain or a cycle of includes.
pub const MOST_FILES: usize = 64;
/// How many folders under `.git/modules` and `.git/worktrees` are looked into.
const MOST_FOLDERS: usize = 16_000;

/// What a task sees of the place that some settings belong to.
pub struct Sight<'a> {
    /// What a relative path in them starts from.
    pub top: &'a Path,
    pub shows: &'a dyn Fn(&Path) -> bool,
    /// A git folder whose `config` the task gets a clean copy of.
    pub cleaned: Option<&'a PathBuf>,
    /// Whether includes are read where the task cannot. It may have made a nested repository.
    pub follows_out: bool,
}

/// Guards `pending`, of which some were read already, and all that they include. Returns each
/// `core.hooksPath`.
pub fn guard(
    scene: &mut Scene,
    mut pending: Vec<(PathBuf, Option<Config>)>,
    sight: &Sight,
) -> Result<Vec<String>, Error> {
    let (mut hooks, mut included) = (Vec::new(), BTreeSet::new());
    while let Some((path, config)) = pending.pop() {
        let config = config.map_or_else(|| Config::read(&path), Ok)?;
        for name in config.includes() {
            let file = path.with_file_name("").join(scene.user_path(name));
            protect(scene, &file)?;
            let file = real(&file);
            let followed = sight.follows_out || (sight.shows)(&file);
            if followed && file.is_file() && included.insert(file.clone()) {
                pending.push((file, None));
            }
            if included.len() > MOST_FILES {
                return Err(Error::TooMany { path, most: MOST_FILES, what: "included files" });
            }
        }
        for file in config.login_files() {
            let file = real(&sight.top.join(scene.user_path(file)));
            let mirrored = sight.cleaned.is_some_and(|folder| file.starts_with(folder));
            if !mirrored && (sight.shows)(&file) && file.is_file() && !scene.is_granted(&file) {
                scene.view.hide(&file, ORIGIN)?;
            }
        }
        hooks.extend(config.all("core", "hookspath").map(str::to_owned));
        let copied = sight.cleaned.is_some_and(|folder| path == folder.join("config"));
        if !copied || path.is_symlink() {
            cover(scene, &path, config, sight)?;
        }
    }
    Ok(hooks)
}

/// Covers the settings of every worktree and submodule that the git folder `common` holds.
pub fn cover_inner(scene: &mut Scene, common: &Path, sight: &Sight) -> Result<(), Error> {
    let mut pending = vec![(common.to_owned(), true)];
    for _ in 0..MOST_FOLDERS {
        let Some((folder, is_gits)) = pending.pop() else { return Ok(()) };
        let entries = disk::entries(&folder).map_err(Error::at(&folder))?;
        let has = |name| entries.iter().any(|it| it.name == name && it.kind != FileType::Directory);
        // Any other folder is a part of a submodule's name.
        let is_gits = is_gits || has("config") || has("commondir");
        for entry in &entries {
            let (name, path) = (&entry.name, folder.join(&entry.name));
            if entry.kind == FileType::Directory {
                let leads_on = !is_gits || name == "modules" || name == "worktrees";
                pending.extend(leads_on.then_some((path, false)));
            } else if name == "config.worktree" || name == "config" && folder != common {
                cover(scene, &path, Config::read(&path)?, sight)?;
            }
        }
    }
    Err(Error::TooMany { path: common.to_owned(), most: MOST_FOLDERS, what: "folders" })
}

/// Shows a configuration without its credentials. Most have none, and cost no mount.
fn cover(scene: &mut Scene, path: &Path, mut config: Config, sight: &Sight) -> Result<(), Error> {
    let real = real(path);
    if real != path {
        protect(scene, path)?;
    }
    let mut cleaner = Cleaner::new(Owner::Project);
    config.clean(&mut cleaner);
    if !(sight.shows)(&real) || scene.is_granted(path) {
        return Ok(());
    }
    if config.damaged {
        return scene.view.hide(&real, ORIGIN);
    }
    if cleaner.changed {
        scene.view.file(&real, config.to_string(), ORIGIN);
    }
    Ok(())
}
