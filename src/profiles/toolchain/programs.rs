//! Decides what the directories on `PATH` make readable.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::bounds::{expose_dir, expose_file, is_closed, is_system, may_show};
use super::profile::{Place, Programs, TOOLCHAINS};
use super::{Use, settings};
use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::disk::{self, DirEntry, has_no_dotdot};
use crate::glob::matches_any;
use crate::paths::Within;
use crate::profiles::Error;
use crate::profiles::context::ProfileContext;

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::Path);
/// The most entries of one directory that are looked at.
const MAX_ENTRIES: usize = 2048;

fn rules() -> &'static Programs {
    &TOOLCHAINS.programs
}

pub fn add(ctx: &mut ProfileContext, uses: &[Use]) -> Result<(), Error> {
    let variable = |name: &str| ctx.out.variables.get(OsStr::new(name));
    let mut dirs: Vec<_> = variable("PATH").into_iter().flat_map(std::env::split_paths).collect();
    let homes = rules().variables.iter().filter_map(|name| variable(name));
    dirs.extend(homes.map(|home| Path::new(home).join("bin")));
    dirs.extend(
        rules().lists.iter().filter_map(|name| variable(name)).flat_map(std::env::split_paths),
    );

    let managers = rules().managers.iter().map(|place| place.on(ctx.host)).collect();
    let mut finder = Finder { ctx, managers, shown: Vec::new(), seen: BTreeSet::new() };
    for dir in dirs.iter().filter(|dir| dir.is_absolute()) {
        finder.path_entry(dir)?;
    }
    for place in &rules().choices {
        expose_file(ctx, &place.on(ctx.host), ORIGIN);
    }
    for used in uses.iter().filter(|used| used.is_active()) {
        let mirrors =
            if used.marked || used.fetches { &used.profile.local_mirrors[..] } else { &[] };
        let mirrors =
            mirrors.iter().filter_map(|name| ctx.out.variables.get(OsStr::new(name))?.to_str());
        let mirrors = mirrors.flat_map(str::split_whitespace);
        let dirs: Vec<PathBuf> = mirrors.map(|m| m.trim_start_matches("file://").into()).collect();
        for dir in dirs {
            expose_dir(ctx, &dir, used.origin());
        }
        used.profile.installs.iter().for_each(|place| show_install(ctx, *place, used.origin()));
    }
    Ok(())
}

/// A task that does not get the variable that moves `place` looks at the default place.
fn show_install(ctx: &mut ProfileContext, place: Place, origin: Origin) {
    if let Some(real) = expose_dir(ctx, &place.on(ctx.host), origin.clone())
        && let Some((name, _)) = place.moved_by(ctx.host)
        && !ctx.out.variables.contains_key(OsStr::new(name))
        && real != place.under(&ctx.dirs.home)
    {
        ctx.out.link(&place.under(&ctx.dirs.home), &real, origin);
    }
}

struct Finder<'a, 'b> {
    ctx: &'a mut ProfileContext<'b>,
    managers: Vec<PathBuf>,
    /// Trees that are readable whole.
    shown: Vec<PathBuf>,
    /// Directories that were dealt with.
    seen: BTreeSet<PathBuf>,
}

impl Finder<'_, '_> {
    fn path_entry(&mut self, entry: &Path) -> Result<(), Error> {
        if rules().linking.contains(&entry) && self.seen.insert(entry.to_owned()) {
            return self.follow_links(entry, &disk::list_dir_best_effort(entry, MAX_ENTRIES));
        }
        if is_system(entry) || is_closed(self.ctx, entry) || self.managed(entry)? {
            return Ok(());
        }
        let Some(real) = expose_dir(self.ctx, entry, ORIGIN) else { return Ok(()) };
        if is_system(&real) || self.managed(&real)? || !self.seen.insert(real.clone()) {
            return Ok(());
        }
        let entries = disk::entries(&real).map_err(Error::at(&real))?;
        for personal in entries.iter().filter(|entry| is_personal(entry)) {
            self.ctx.out.hide(&real.join(&personal.name), ORIGIN);
        }
        self.shown.push(real.clone());
        if let Some(prefix) = prefix_of(&real) {
            self.installation(prefix)?;
        }
        // Packages that npm installed here import one another.
        if let Some(packages) = real.parent().filter(|_| real.ends_with("node_modules/.bin")) {
            self.shown.extend(expose_dir(self.ctx, packages, ORIGIN));
        }
        self.follow_links(&real, &entries[..entries.len().min(MAX_ENTRIES)])
    }

    /// Shows the version manager that holds `path`, if one does.
    fn managed(&mut self, path: &Path) -> Result<bool, Error> {
        let found = self.managers.iter().find(|root| path.is_within(root) && has_no_dotdot(path));
        let Some(root) = found.cloned() else { return Ok(false) };
        if !self.shown.contains(&root) {
            if expose_dir(self.ctx, &root, ORIGIN).is_none() {
                return Ok(false);
            }
            self.shown.push(root.clone());
        }
        let version = prefix_of(path).filter(|prefix| prefix.is_within(&root) && *prefix != root);
        if let Some(prefix) = version.filter(|prefix| self.seen.insert(prefix.to_path_buf())) {
            self.clean_settings(prefix);
        }
        Ok(true)
    }

    /// Shows what the programs of `prefix` need beside them, and nothing else that it holds.
    fn installation(&mut self, prefix: &Path) -> Result<(), Error> {
        if !may_show(self.ctx, prefix) || !self.seen.insert(prefix.join("*")) {
            return Ok(());
        }
        // Nothing is shown of a prefix that cannot be listed.
        let entries = disk::default_if_missing(disk::entries(prefix)).map_err(Error::at(prefix))?;
        let is = |patterns: &[&str], entry: &DirEntry| matches_any(patterns, entry.name.as_bytes());
        let recognised = entries.iter().any(|entry| is(&rules().signatures, entry))
            || prefix.parent().is_some_and(|parent| rules().packages.contains(&parent))
            || entries.iter().all(|entry| is(&rules().parts, entry));
        if recognised
            && !entries.is_empty()
            && entries.len() < MAX_ENTRIES
            && !entries.iter().any(is_personal)
        {
            self.shown.extend(self.ctx.expose(prefix, ORIGIN));
        } else {
            for part in entries.iter().filter(|entry| is(&rules().parts, entry)) {
                self.shown.extend(expose_dir(self.ctx, &prefix.join(&part.name), ORIGIN));
            }
        }
        self.clean_settings(prefix);
        // A virtual environment links to the interpreter that made it.
        if entries.iter().any(|entry| entry.name == "pyvenv.cfg") {
            self.ctx.expose(&prefix.join("pyvenv.cfg"), ORIGIN);
            self.program(&prefix.join("bin/python"))?;
        }
        Ok(())
    }

    fn clean_settings(&mut self, prefix: &Path) {
        let cover = |file| settings::cover_visible(self.ctx, prefix, file, ORIGIN);
        rules().settings.iter().for_each(cover);
    }

    fn follow_links(&mut self, dir: &Path, entries: &[DirEntry]) -> Result<(), Error> {
        for entry in entries.iter().filter(|entry| entry.kind == FileType::Symlink) {
            let link = dir.join(&entry.name);
            let Ok(target) = link.read_link() else { continue };
            // Most lead straight into something that is readable already.
            let target = joined(dir, &target);
            if !self.is_shown(&target) && !self.managed(&target)? {
                self.program(&link)?;
            }
        }
        Ok(())
    }

    fn program(&mut self, link: &Path) -> Result<(), Error> {
        let runs = |file: std::fs::Metadata| file.permissions().mode() & 0o111 != 0;
        let real = link.metadata().is_ok_and(runs).then(|| expose_file(self.ctx, link, ORIGIN));
        let Some(real) = real.flatten() else { return Ok(()) };
        let Some(dir) = real.parent() else { return Ok(()) };
        if self.is_shown(&real) || self.managed(dir)? {
            return Ok(());
        }
        self.installation(prefix_of(dir).unwrap_or(dir))
    }

    fn is_shown(&self, path: &Path) -> bool {
        is_system(path)
            || (has_no_dotdot(path) && self.shown.iter().any(|tree| path.is_within(tree)))
    }
}

/// The installation that `dir` is the `bin` of.
fn prefix_of(dir: &Path) -> Option<&Path> {
    if dir.as_os_str().as_bytes().ends_with(b"bin") { dir.parent() } else { None }
}

fn is_personal(entry: &DirEntry) -> bool {
    matches_any(&rules().personal, entry.name.as_bytes())
}

/// A link's target, with the leading `..` taken off `dir`, which holds no link.
fn joined(mut dir: &Path, mut target: &Path) -> PathBuf {
    while let (Ok(rest), Some(parent)) = (target.strip_prefix(".."), dir.parent()) {
        (dir, target) = (parent, rest);
    }
    dir.join(target)
}
