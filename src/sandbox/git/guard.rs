//! Protects what git would obey on the host, and takes credentials out of its configuration.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::config::Config;
use super::user::MOST_FILES;
use super::{ORIGIN, Repository};
use crate::host::real;
use crate::sandbox::credentials::{Cleaner, Owner};
use crate::sandbox::disk;
use crate::sandbox::furnish::Scene;
use crate::sandbox::view::Error;

const MOST_REPOSITORIES: usize = 1000;
/// How many folders under `.git/modules` are looked into.
const MOST_FOLDERS: usize = 16 * MOST_REPOSITORIES;

/// Guards one repository. When `done`, its git folder is read-only and its `config` clean already.
pub fn repository(
    scene: &mut Scene,
    repository: &Repository,
    users_hooks: &[String],
    done: bool,
) -> Result<(), Error> {
    let Repository { top, private, common, config, .. } = repository;
    if !done && *common != top.join(".git") {
        protect(scene, common)?;
    }
    let mut hooks = users_hooks.to_vec();
    let mut pending = vec![common.join("config")];
    if config.all("extensions", "worktreeconfig").next().is_some() {
        pending.push(private.join("config.worktree"));
    }
    let mut seen = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        if seen.len() > MOST_FILES {
            return Err(Error::TooMany { path, most: MOST_FILES, what: "included files" });
        }
        let is_read = seen.len() == 1 && path == common.join("config") && !config.0.is_empty();
        let config = if is_read { config.clone() } else { Config::read(&path)? };
        for included in config.includes() {
            let included = path.with_file_name("").join(scene.user_path(included));
            protect(scene, &included)?;
            // A task may have made a nested repository, so that one cannot lead out of its sight.
            let (included, workspace) = (real(&included), &scene.view.workspace);
            let followed = workspace.starts_with(top) || repository.shows(workspace, &included);
            pending.extend((followed && included.is_file()).then_some(included));
        }
        for file in config.login_files() {
            let file = real(&top.join(scene.user_path(file)));
            let mirrored = done && file.starts_with(common);
            let shown = !mirrored && repository.shows(&scene.view.workspace, &file);
            if shown && file.is_file() && !scene.is_granted(&file) {
                scene.view.hide(&file, ORIGIN)?;
            }
        }
        hooks.extend(config.all("core", "hookspath").map(str::to_owned));
        let mirrored = done && path == common.join("config");
        if !mirrored && repository.shows(&scene.view.workspace, &path) {
            cover(scene, &path, config)?;
        }
    }
    for folder in hooks {
        let folder = top.join(scene.user_path(&folder));
        protect(scene, &folder)?;
        protect_linked_hooks(scene, &folder)?;
    }
    protect_linked_hooks(scene, &common.join("hooks"))?;
    cover_modules(scene, &private.join("modules"))
}

/// Guards submodules and the other repositories that the survey found.
pub fn nested(scene: &mut Scene, users_hooks: &[String]) -> Result<(), Error> {
    let workspace = scene.view.workspace.clone();
    let mut pending: Vec<_> =
        scene.survey.repositories.iter().map(|it| workspace.join(it)).collect();
    if scene.survey.has(".gitmodules") {
        pending.extend(submodules(scene, &workspace)?);
    }
    let mut seen = BTreeSet::new();
    while let Some(top) = pending.pop() {
        if !seen.insert(top.clone()) {
            continue;
        }
        if seen.len() > MOST_REPOSITORIES {
            let path = workspace.join(".gitmodules");
            return Err(Error::TooMany { path, most: MOST_REPOSITORIES, what: "submodules" });
        }
        protect(scene, &top.join(".git"))?;
        if real(&top) != top {
            continue;
        }
        let Some(found) = Repository::at(&top)? else { continue };
        pending.extend(submodules(scene, &top)?);
        if found.common.starts_with(&workspace) {
            // One that lives in another git folder is protected and cleaned with that folder.
            let absorbed = found.common.with_file_name("").iter().any(|name| name == ".git");
            repository(scene, &found, users_hooks, absorbed)?;
        }
    }
    Ok(())
}

/// Also protects the list, or a task could take a submodule out of the next run's sight.
fn submodules(scene: &mut Scene, top: &Path) -> Result<Vec<PathBuf>, Error> {
    let path = top.join(".gitmodules");
    let list = Config::read(&path)?;
    if !list.0.is_empty() {
        protect(scene, &path)?;
    }
    let beneath = |path: &&Path| path.components().all(|step| matches!(step, Component::Normal(_)));
    let paths = list.all("submodule", "path").filter(|path| !path.is_empty()).map(Path::new);
    Ok(paths.filter(beneath).map(|path| top.join(path)).collect())
}

/// `ln -s ../../scripts/pre-commit .git/hooks` makes a hook of a file in the working tree.
fn protect_linked_hooks(scene: &mut Scene, hooks: &Path) -> Result<(), Error> {
    let entries = disk::entries(hooks).map_err(Error::at(hooks))?.into_iter();
    let links = entries.filter(|entry| entry.kind == FileType::Symlink);
    let links: Vec<_> = links.map(|entry| hooks.join(entry.name)).collect();
    let folder = hooks.is_symlink().then(|| hooks.to_owned());
    links.into_iter().chain(folder).try_for_each(|link| protect(scene, &link))
}

/// Protects `path` if it leads into the workspace.
fn protect(scene: &mut Scene, path: &Path) -> Result<(), Error> {
    let workspace = &scene.view.workspace;
    let real = real(path);
    let inside = |path: &Path| path.starts_with(workspace) && path != workspace;
    match (inside(path), inside(&real)) {
        _ if real == *workspace => Ok(()),
        (true, _) => scene.view.protect(path, ORIGIN),
        (false, true) => scene.view.protect(&real, ORIGIN),
        (false, false) => Ok(()),
    }
}

fn cover_modules(scene: &mut Scene, modules: &Path) -> Result<(), Error> {
    let mut pending = vec![modules.to_owned()];
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = pending.pop() else { return Ok(()) };
        let entries = disk::entries(&folder).map_err(Error::at(&folder))?;
        for entry in entries.iter().filter(|entry| entry.kind == FileType::Directory) {
            let module = folder.join(&entry.name);
            let config = module.join("config");
            if config.is_file() {
                cover(scene, &config, Config::read(&config)?)?;
                pending.push(module.join("modules"));
            } else {
                pending.push(module);
            }
        }
    }
    Err(Error::TooMany { path: modules.to_owned(), most: MOST_FOLDERS, what: "folders" })
}

/// Shows a configuration without its credentials. Most have none, and cost no mount.
fn cover(scene: &mut Scene, path: &Path, mut config: Config) -> Result<(), Error> {
    let real = real(path);
    if real != path {
        protect(scene, path)?;
        protect(scene, &real)?;
    }
    let mut cleaner = Cleaner::new(Owner::Project);
    config.clean(&mut cleaner);
    let elsewhere = real != path && !real.starts_with(&scene.view.workspace);
    if cleaner.changed && !elsewhere && !scene.is_granted(path) {
        scene.view.file(&real, config.to_string(), ORIGIN);
    }
    Ok(())
}
