//! Protects what git would obey on the host.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::config::Config;
use super::settings::{self, Sight};
use super::{ORIGIN, Repository};
use crate::disk;
use crate::host::canonicalize_existing;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;

const MAX_REPOSITORIES: usize = 1000;

/// Guards one repository. When `done`, its git directory is read-only and its `config` clean already.
pub fn repository(
    ctx: &mut ProfileContext,
    repository: &Repository,
    users_hooks: &[String],
    done: bool,
) -> Result<(), Error> {
    let Repository { top, private, common, config, .. } = repository;
    if !done && *common != top.join(".git") {
        protect(ctx, common)?;
    }
    let mut files =
        vec![(common.join("config"), Some(config.clone()).filter(|it| !it.settings.is_empty()))];
    if config.all("extensions", "worktreeconfig").next().is_some() {
        files.push((private.join("config.worktree"), None));
    }
    let workspace = ctx.workspace;
    let sight = Sight {
        top,
        shows: &|path| repository.shows(workspace, path),
        cleaned: done.then_some(common),
        follows_out: workspace.starts_with(top),
    };
    let own_hooks = settings::guard(ctx, files, &sight)?;
    for dir in users_hooks.iter().chain(&own_hooks).filter(|dir| !dir.is_empty()) {
        let dir = top.join(ctx.user_path(dir));
        protect(ctx, &dir)?;
        protect_linked_hooks(ctx, &dir)?;
    }
    protect_linked_hooks(ctx, &common.join("hooks"))?;
    settings::cover_inner(ctx, common, &sight)
}

/// Guards submodules and the other repositories that the survey found.
pub fn nested(ctx: &mut ProfileContext, users_hooks: &[String]) -> Result<(), Error> {
    let workspace = ctx.workspace;
    let mut pending: Vec<_> = ctx.scan.repositories.iter().map(|it| workspace.join(it)).collect();
    if ctx.scan.has(".gitmodules") {
        pending.extend(submodules(ctx, workspace)?);
    }
    let mut seen = BTreeSet::new();
    while let Some(top) = pending.pop() {
        if !seen.insert(top.clone()) {
            continue;
        }
        if seen.len() > MAX_REPOSITORIES {
            let path = workspace.join(".gitmodules");
            return Err(Error::TooMany { path, most: MAX_REPOSITORIES, what: "submodules" });
        }
        protect(ctx, &top.join(".git"))?;
        if canonicalize_existing(&top) != top {
            continue;
        }
        let Some(found) = Repository::at(&top)? else { continue };
        pending.extend(submodules(ctx, &top)?);
        if found.common.starts_with(workspace) {
            // One that lives in another git directory is protected and cleaned with that directory.
            let absorbed = found.common.with_file_name("").iter().any(|name| name == ".git");
            repository(ctx, &found, users_hooks, absorbed)?;
        }
    }
    Ok(())
}

/// Also protects the list, or a task could take a submodule out of the next run's sight.
fn submodules(ctx: &mut ProfileContext, top: &Path) -> Result<Vec<PathBuf>, Error> {
    let path = top.join(".gitmodules");
    let list = Config::read(&path)?;
    if path.symlink_metadata().is_ok() {
        protect(ctx, &path)?;
    }
    let beneath = |path: &&Path| path.components().all(|step| matches!(step, Component::Normal(_)));
    let paths = list.all("submodule", "path").filter(|path| !path.is_empty()).map(Path::new);
    Ok(paths.filter(beneath).map(|path| top.join(path)).collect())
}

/// `ln -s ../../scripts/pre-commit .git/hooks` makes a hook of a file in the working tree.
fn protect_linked_hooks(ctx: &mut ProfileContext, hooks: &Path) -> Result<(), Error> {
    let entries = disk::entries(hooks).map_err(Error::at(hooks))?.into_iter();
    let links = entries.filter(|entry| entry.kind == FileType::Symlink);
    let links: Vec<_> = links.map(|entry| hooks.join(entry.name)).collect();
    let dir = hooks.is_symlink().then(|| hooks.to_owned());
    links.into_iter().chain(dir).try_for_each(|link| protect(ctx, &link))
}

/// Protects `path` if it leads into the workspace.
pub(super) fn protect(ctx: &mut ProfileContext, path: &Path) -> Result<(), Error> {
    let workspace = ctx.workspace;
    let real = canonicalize_existing(path);
    let inside = |path: &Path| path.starts_with(workspace) && path != workspace;
    match (inside(path), inside(&real)) {
        _ if real == *workspace => {}
        (true, _) => ctx.out.protect(path, ORIGIN),
        (false, true) => ctx.out.protect(&real, ORIGIN),
        (false, false) => {}
    }
    Ok(())
}
