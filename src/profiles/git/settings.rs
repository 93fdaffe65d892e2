//! Keeps the files of git's configuration that a task can see unchanged, and without credentials.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::config::{Config, Setting};
use super::guard::protect;
use super::{ORIGIN, Repository};
use crate::disk;
use crate::host::canonicalize_existing;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;
use crate::profiles::{Cleaned, Cleaner};

/// Bounds a chain or a cycle of includes.
pub const MAX_FILES: usize = 64;
/// How many directories under `.git/modules` and `.git/worktrees` are looked into.
const MAX_DIRS: usize = 16_000;

/// What a task sees of the place that some settings belong to.
pub struct Sight<'a> {
    /// What a relative path in them starts from.
    pub top: &'a Path,
    pub shows: &'a dyn Fn(&Path) -> bool,
    /// Whether includes are read where the task cannot. It may have made a nested repository.
    pub follows_out: bool,
}

/// Guards `pending`, of which some were read already, and all that they include. Returns their
/// settings.
pub fn guard(
    ctx: &mut ProfileContext,
    mut pending: Vec<(PathBuf, Option<Config>)>,
    sight: &Sight,
) -> Result<Vec<Setting>, Error> {
    let (mut settings, mut included) = (Vec::new(), BTreeSet::new());
    while let Some((path, config)) = pending.pop() {
        let config = config.map_or_else(|| Config::read(&path), Ok)?;
        for name in config.includes() {
            let file = path.with_file_name("").join(ctx.user_path(name));
            protect(ctx, &file);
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
            if (sight.shows)(&file) && file.is_file() && !ctx.is_granted(&file) {
                ctx.out.hide(&file, ORIGIN);
            }
        }
        cover(ctx, &path, &config, sight);
        settings.extend(config.settings);
    }
    Ok(settings)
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
                cover(ctx, &path, &Config::read(&path)?, sight);
            }
        }
    }
    Err(Error::TooMany { path: common.to_owned(), most: MAX_DIRS, what: "folders" })
}

/// Shows a configuration without its credentials. Most have none, and cost no mount.
fn cover(ctx: &mut ProfileContext, path: &Path, config: &Config, sight: &Sight) {
    let real = canonicalize_existing(path);
    if real != path {
        protect(ctx, path);
    }
    if !(sight.shows)(&real) || ctx.is_granted(path) {
        return;
    }
    match cleaned(config, &real, String::new()) {
        Cleaned::Same(_) => return,
        Cleaned::Copy(text) => ctx.out.file(&real, text, ORIGIN),
        Cleaned::Hidden(_) => ctx.out.hide(&real, ORIGIN),
    }
    ctx.out.cleaned.push((real, Cleaner::Git));
}

/// The user's git may add a credential to the workspace's own settings while the task runs.
pub fn watch(ctx: &mut ProfileContext, repository: &Repository) {
    let path = repository.common.join("config");
    if ctx.is_granted(&path) {
        return;
    }
    ctx.out.cleaned.retain(|(other, _)| *other != path);
    ctx.out.cleaned.push((path, Cleaner::Git));
    if let Err(place) = ctx.out.at_risk.binary_search(&repository.common) {
        ctx.out.at_risk.insert(place, repository.common.clone());
    }
}

/// The user may run `git init` in the workspace while the task runs.
pub fn watch_future(ctx: &mut ProfileContext) {
    let path = ctx.workspace.join(".git/config");
    if !ctx.is_granted(&path) {
        ctx.out.cleaned.push((path, Cleaner::Git));
    }
}

/// What a task gets of the configuration at `path`.
pub fn clean(path: &Path) -> Cleaned {
    match disk::read_text(path) {
        Ok(text) => cleaned(&Config::parse(&text), path, text),
        Err(error) => Cleaned::Hidden(error.to_string()),
    }
}

fn cleaned(config: &Config, path: &Path, text: String) -> Cleaned {
    if config.damaged {
        return Cleaned::Hidden("git cannot read it".into());
    }
    config.cleaned(path).map_or(Cleaned::Same(text), |config| Cleaned::Copy(config.to_string()))
}
