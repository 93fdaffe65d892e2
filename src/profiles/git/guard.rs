//! Protects what git would obey on the host.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::config::Config;
use super::settings::{self, Sight};
use super::{ORIGIN, RULES, Repository};
use crate::admit::policy::builtin_names;
use crate::disk;
use crate::glob::matches_any;
use crate::host::canonicalize_existing;
use crate::pattern;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;
use crate::profiles::obeyed;

const MAX_REPOSITORIES: usize = 10_000;

/// Guards one repository, and returns its settings after the `users`.
pub fn repository(
    ctx: &mut ProfileContext,
    repository: &Repository,
    users: &Config,
) -> Result<Config, Error> {
    let Repository { top, private, common, config, .. } = repository;
    if *common != top.join(".git") && !common.starts_with(ctx.workspace.join(".git")) {
        protect(ctx, common);
    }
    let mut files =
        vec![(common.join("config"), Some(config.clone()).filter(|it| !it.settings.is_empty()))];
    if config.all("extensions", "worktreeconfig").next().is_some() {
        files.push((private.join("config.worktree"), None));
    }
    let workspace = ctx.workspace;
    let shows = &|path: &Path| repository.shows(workspace, path);
    let sight = Sight { top, shows, follows_out: workspace.starts_with(top) };
    let mut all = users.clone();
    all.settings.extend(settings::guard(ctx, files, &sight)?);
    for dir in all.all("core", "hookspath").filter(|dir| !dir.is_empty()) {
        let dir = top.join(ctx.user_path(dir));
        protect(ctx, &dir);
        protect_linked_hooks(ctx, &dir)?;
    }
    protect_linked_hooks(ctx, &common.join("hooks"))?;
    for setting in
        all.settings.iter().filter(|it| matches_any(&RULES.commands, it.name().as_bytes()))
    {
        let line = setting.value.as_deref().unwrap_or_default().trim_start_matches('!');
        for script in obeyed::scripts_of_command(line, top, &ctx.host.home) {
            // What a build or an install makes could not be made again.
            let inside = script.strip_prefix(workspace).unwrap_or(&script);
            if !script.is_dir() && !builtin_names::is_exempt(&pattern::names(inside)) {
                protect(ctx, &script);
            }
        }
    }
    settings::cover_inner(ctx, common, &sight)?;
    Ok(all)
}

/// Guards submodules and the other repositories that the scan found. The broker protects every
/// `.git` by name; these rules are for explaining, and for submodules in output directories.
pub fn nested(ctx: &mut ProfileContext, users: &Config) -> Result<(), Error> {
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
            let path = workspace.to_owned();
            return Err(Error::TooMany {
                path,
                most: MAX_REPOSITORIES,
                what: "nested repositories",
            });
        }
        protect(ctx, &top.join(".git"));
        if canonicalize_existing(&top) != top {
            continue;
        }
        let Some(found) = Repository::at(&top)? else { continue };
        pending.extend(submodules(ctx, &top)?);
        if found.common.starts_with(workspace) {
            repository(ctx, &found, users)?;
        }
    }
    Ok(())
}

/// Also protects the list, or a task could take a submodule out of the next run's sight.
fn submodules(ctx: &mut ProfileContext, top: &Path) -> Result<Vec<PathBuf>, Error> {
    let path = top.join(".gitmodules");
    let list = Config::read(&path)?;
    if path.symlink_metadata().is_ok() {
        protect(ctx, &path);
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
    links.into_iter().chain(dir).for_each(|link| protect(ctx, &link));
    Ok(())
}

/// Protects `path` if it leads into the workspace.
pub(super) fn protect(ctx: &mut ProfileContext, path: &Path) {
    let workspace = ctx.workspace;
    let real = canonicalize_existing(path);
    let inside = |path: &Path| path.starts_with(workspace) && path != workspace;
    match (inside(path), inside(&real)) {
        _ if real == *workspace => {}
        (true, _) => ctx.out.protect(path, ORIGIN),
        (false, true) => ctx.out.protect(&real, ORIGIN),
        (false, false) => {}
    }
}
