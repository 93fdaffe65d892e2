//! Decides what the folders on `PATH` make readable.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::bounds::{expose_file, expose_folder, is_closed, is_system, may_show};
use super::profile::{Programs, TOOLCHAINS};
use super::{Use, settings};
use crate::paths::Within;
use crate::policy::Origin;
use crate::sandbox::disk::{self, Listed, is_plain};
use crate::sandbox::furnish::Scene;
use crate::sandbox::view::Error;
use crate::variables::matches_any;

const ORIGIN: Origin = Origin::BuiltIn("PATH");
/// The most entries of one folder that are looked at.
const MOST_ENTRIES: usize = 2048;

fn rules() -> &'static Programs {
    &TOOLCHAINS.programs
}

pub fn furnish(scene: &mut Scene, uses: &[Use]) -> Result<(), Error> {
    let variable = |name: &str| scene.view.variables.get(OsStr::new(name));
    let mut folders: Vec<_> =
        variable("PATH").into_iter().flat_map(std::env::split_paths).collect();
    let homes = rules().variables.iter().filter_map(|name| variable(name));
    folders.extend(homes.map(|home| Path::new(home).join("bin")));

    let managers = rules().managers.iter().map(|place| place.on(scene.host)).collect();
    let mut finder = Finder { scene, managers, shown: Vec::new(), seen: BTreeSet::new() };
    for folder in folders.iter().filter(|folder| folder.is_absolute()) {
        finder.path_entry(folder)?;
    }
    for place in &rules().choices {
        expose_file(scene, &place.on(scene.host), ORIGIN);
    }
    for used in uses {
        let mirrors = used.profile.local_mirrors.iter().filter(|_| used.marked || used.fetches);
        let mirrors =
            mirrors.filter_map(|name| scene.view.variables.get(OsStr::new(name))?.to_str());
        let mirrors = mirrors.flat_map(str::split_whitespace);
        let mut folders: Vec<_> = mirrors.map(|m| m.trim_start_matches("file://").into()).collect();
        folders.extend(used.profile.installs.iter().map(|place| place.on(scene.host)));
        for folder in folders {
            expose_folder(scene, &folder, used.origin());
        }
    }
    Ok(())
}

struct Finder<'a, 'b> {
    scene: &'a mut Scene<'b>,
    managers: Vec<PathBuf>,
    /// Trees that are readable whole.
    shown: Vec<PathBuf>,
    /// Folders that were dealt with.
    seen: BTreeSet<PathBuf>,
}

impl Finder<'_, '_> {
    fn path_entry(&mut self, entry: &Path) -> Result<(), Error> {
        if rules().linking.contains(&entry) && self.seen.insert(entry.to_owned()) {
            return self.follow_links(entry, &disk::glance(entry, MOST_ENTRIES));
        }
        if is_system(entry) || is_closed(self.scene, entry) || self.managed(entry)? {
            return Ok(());
        }
        let Some(real) = expose_folder(self.scene, entry, ORIGIN) else { return Ok(()) };
        if is_system(&real) || self.managed(&real)? || !self.seen.insert(real.clone()) {
            return Ok(());
        }
        let entries = disk::entries(&real).map_err(Error::at(&real))?;
        for personal in entries.iter().filter(|entry| is_personal(entry)) {
            self.scene.view.hide(&real.join(&personal.name), ORIGIN)?;
        }
        self.shown.push(real.clone());
        if let Some(prefix) = prefix_of(&real) {
            self.installation(prefix)?;
        }
        self.follow_links(&real, &entries[..entries.len().min(MOST_ENTRIES)])
    }

    /// Shows the version manager that holds `path`, if one does.
    fn managed(&mut self, path: &Path) -> Result<bool, Error> {
        let found = self.managers.iter().find(|root| path.is_within(root) && is_plain(path));
        let Some(root) = found.cloned() else { return Ok(false) };
        if !self.shown.contains(&root) {
            if expose_folder(self.scene, &root, ORIGIN).is_none() {
                return Ok(false);
            }
            self.shown.push(root.clone());
        }
        let version = prefix_of(path).filter(|prefix| prefix.is_within(&root) && *prefix != root);
        if let Some(prefix) = version.filter(|prefix| self.seen.insert(prefix.to_path_buf())) {
            self.clean_settings(prefix)?;
        }
        Ok(true)
    }

    /// Shows what the programs of `prefix` need beside them, and nothing else that it holds.
    fn installation(&mut self, prefix: &Path) -> Result<(), Error> {
        if !may_show(self.scene, prefix) || !self.seen.insert(prefix.join("*")) {
            return Ok(());
        }
        // Nothing is shown of a prefix that cannot be listed.
        let entries = disk::or_nothing(disk::entries(prefix)).map_err(Error::at(prefix))?;
        let is = |patterns: &[&str], entry: &Listed| matches_any(patterns, entry.name.as_bytes());
        let recognised = entries.iter().any(|entry| is(&rules().signatures, entry))
            || prefix.parent().is_some_and(|parent| rules().packages.contains(&parent))
            || entries.iter().all(|entry| is(&rules().parts, entry));
        if recognised
            && !entries.is_empty()
            && entries.len() < MOST_ENTRIES
            && !entries.iter().any(is_personal)
        {
            self.shown.extend(self.scene.view.expose(prefix, ORIGIN));
        } else {
            for part in entries.iter().filter(|entry| is(&rules().parts, entry)) {
                self.shown.extend(expose_folder(self.scene, &prefix.join(&part.name), ORIGIN));
            }
        }
        self.clean_settings(prefix)?;
        // A virtual environment links to the interpreter that made it.
        if entries.iter().any(|entry| entry.name == "pyvenv.cfg") {
            self.scene.view.expose(&prefix.join("pyvenv.cfg"), ORIGIN);
            self.program(&prefix.join("bin/python"))?;
        }
        Ok(())
    }

    fn clean_settings(&mut self, prefix: &Path) -> Result<(), Error> {
        let cover = |file| settings::cover_visible(self.scene, prefix, file, ORIGIN);
        rules().settings.iter().try_for_each(cover)
    }

    fn follow_links(&mut self, folder: &Path, entries: &[Listed]) -> Result<(), Error> {
        for entry in entries.iter().filter(|entry| entry.kind == FileType::Symlink) {
            let link = folder.join(&entry.name);
            let Ok(target) = link.read_link() else { continue };
            // Most lead straight into something that is readable already.
            let target = joined(folder, &target);
            if !self.is_shown(&target) && !self.managed(&target)? {
                self.program(&link)?;
            }
        }
        Ok(())
    }

    fn program(&mut self, link: &Path) -> Result<(), Error> {
        let runs = |file: std::fs::Metadata| file.permissions().mode() & 0o111 != 0;
        let real = link.metadata().is_ok_and(runs).then(|| expose_file(self.scene, link, ORIGIN));
        let Some(real) = real.flatten() else { return Ok(()) };
        let Some(folder) = real.parent().filter(|_| !self.is_shown(&real)) else { return Ok(()) };
        if self.managed(folder)? {
            return Ok(());
        }
        self.installation(prefix_of(folder).unwrap_or(folder))
    }

    fn is_shown(&self, path: &Path) -> bool {
        is_system(path) || (is_plain(path) && self.shown.iter().any(|tree| path.is_within(tree)))
    }
}

/// The installation that `folder` is the `bin` of.
fn prefix_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|_| folder.as_os_str().as_bytes().ends_with(b"bin"))
}

fn is_personal(entry: &Listed) -> bool {
    matches_any(&rules().personal, entry.name.as_bytes())
}

/// A link's target, with the leading `..` taken off `folder`, which holds no link.
fn joined(mut folder: &Path, mut target: &Path) -> PathBuf {
    while let (Ok(rest), Some(parent)) = (target.strip_prefix(".."), folder.parent()) {
        (folder, target) = (parent, rest);
    }
    folder.join(target)
}
