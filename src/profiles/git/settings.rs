//! Keeps the files of git's configuration that a task can see unchanged, and without credentials.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::ORIGIN;
use super::config::Config;
use super::guard::protect;
use crate::disk;
use crate::host::canonicalize_existing;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;
use crate::profiles::redact::{Owner, Redactor};

/// Bounds a chain or a cycle of includes.
pub const MAX_FILES: usize = 64;
/// How many directories under `.git/modules` and `.git/worktrees` are looked into.
const MAX_DIRS: usize = 16_000;

/// What a task sees of the place that some settings belong to.
pub struct Sight<'a> {
    /// What a relative path in them starts from.
    pub top: &'a Path,
    pub shows: &'a dyn Fn(&Path) -> bool,
    /// A git directory whose `config` the task gets a clean copy of.
    pub cleaned: Option<&'a PathBuf>,
    /// Whether includes are read where the task cannot. It may have made a nested repository.
    pub follows_out: bool,
}

/// Guards `pending`, of which some were read already, and all that they include. Returns each
/// `core.hooksPath`.
pub fn guard(
    ctx: &mut ProfileContext,
    mut pending: Vec<(PathBuf, Option<Config>)>,
    sight: &Sight,
) -> Result<Vec<String>, Error> {
    let (mut hooks, mut included) = (Vec::new(), BTreeSet::new());
    while let Some((path, config)) = pending.pop() {
        let config = config.map_or_else(|| Config::read(&path), Ok)?;
        for name in config.includes() {
            let file = path.with_file_name("").join(ctx.user_path(name));
            protect(ctx, &file)?;
            let file = canonicalize_existing(&file);
            let followed = sight.follows_out || (sight.shows)(&file);
            if followed && file.is_file() && included.insert(file.clone()) {
                pending.push((file, None));
            }
            if included.len() > MAX_FILES {
                return Err(Error::TooMany { path, most: MAX_FILES, what: "included files" });
            }
        }
        for file in config.login_files() {
            let file = canonicalize_existing(&sight.top.join(ctx.user_path(file)));
            let mirrored = sight.cleaned.is_some_and(|dir| file.starts_with(dir));
            if !mirrored && (sight.shows)(&file) && file.is_file() && !ctx.is_granted(&file) {
                ctx.out.hide(&file, ORIGIN);
            }
        }
        hooks.extend(config.all("core", "hookspath").map(str::to_owned));
        let copied = sight.cleaned.is_some_and(|dir| path == dir.join("config"));
        if !copied || path.is_symlink() {
            cover(ctx, &path, config, sight)?;
        }
    }
    Ok(hooks)
}

/// Covers the settings of every worktree and submodule that the git directory `common` holds.
pub fn cover_inner(ctx: &mut ProfileContext, common: &Path, sight: &Sight) -> Result<(), Error> {
    let mut pending = vec![(common.to_owned(), true)];
    for _ in 0..MAX_DIRS {
        let Some((dir, is_gits)) = pending.pop() else { return Ok(()) };
        let entries = disk::entries(&dir).map_err(Error::at(&dir))?;
        let has = |name| entries.iter().any(|it| it.name == name && it.kind != FileType::Directory);
        // Any other directory is a part of a submodule's name.
        let is_gits = is_gits || has("config") || has("commondir");
        for entry in &entries {
            let (name, path) = (&entry.name, dir.join(&entry.name));
            if entry.kind == FileType::Directory {
                let leads_on = !is_gits || name == "modules" || name == "worktrees";
                pending.extend(leads_on.then_some((path, false)));
            } else if name == "config.worktree" || name == "config" && dir != common {
                cover(ctx, &path, Config::read(&path)?, sight)?;
            }
        }
    }
    Err(Error::TooMany { path: common.to_owned(), most: MAX_DIRS, what: "folders" })
}

/// Shows a configuration without its credentials. Most have none, and cost no mount.
fn cover(
    ctx: &mut ProfileContext,
    path: &Path,
    mut config: Config,
    sight: &Sight,
) -> Result<(), Error> {
    let real = canonicalize_existing(path);
    if real != path {
        protect(ctx, path)?;
    }
    let mut redactor = Redactor::new(Owner::Project);
    config.clean(&mut redactor);
    if !(sight.shows)(&real) || ctx.is_granted(path) {
        return Ok(());
    }
    if config.damaged {
        ctx.out.hide(&real, ORIGIN);
        return Ok(());
    }
    if redactor.changed {
        ctx.out.file(&real, config.to_string(), ORIGIN);
    }
    Ok(())
}
