//! Protects what git would obey on the host.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::config::Config;
use super::settings::{self, Sight};
use super::{ORIGIN, Repository};
use crate::host::real;
use crate::sandbox::disk;
use crate::sandbox::furnish::Scene;
use crate::sandbox::view::Error;

const MOST_REPOSITORIES: usize = 1000;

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
    let mut files =
        vec![(common.join("config"), Some(config.clone()).filter(|it| !it.settings.is_empty()))];
    if config.all("extensions", "worktreeconfig").next().is_some() {
        files.push((private.join("config.worktree"), None));
    }
    let workspace = scene.view.workspace.clone();
    let sight = Sight {
        top,
        shows: &|path| repository.shows(&workspace, path),
        cleaned: done.then_some(common),
        follows_out: workspace.starts_with(top),
    };
    let own_hooks = settings::guard(scene, files, &sight)?;
    for folder in users_hooks.iter().chain(&own_hooks).filter(|folder| !folder.is_empty()) {
        let folder = top.join(scene.user_path(folder));
        protect(scene, &folder)?;
        protect_linked_hooks(scene, &folder)?;
    }
    protect_linked_hooks(scene, &common.join("hooks"))?;
    settings::cover_inner(scene, common, &sight)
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
    if path.symlink_metadata().is_ok() {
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
pub(super) fn protect(scene: &mut Scene, path: &Path) -> Result<(), Error> {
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
