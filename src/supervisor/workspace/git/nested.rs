//! Ways in which a repository could appear whole, with none of its files having been judged.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::GitGuard;
use super::files::{self, exists};
use super::place::{Owner, Place, is_git_dir};
use super::refusal::{Refusal, ensure};
use super::rules::{Kind, is_listed, rules};
use super::settings::{is_allowed_key, is_allowed_value};
use crate::disk::{self, DirEntry};
use crate::profiles::git::Config;
use crate::sandbox::broker::{Change, Entry};

impl GitGuard {
    /// Checks a change that is in no git directory.
    pub(super) fn check_outside(&mut self, change: &Change, thread: u32) -> Result<(), Refusal> {
        match *change {
            Change::Create { at, kind } => self.check_new_name(at, Some(kind), thread),
            Change::Link { to, .. } => self.check_new_name(to, None, thread),
            Change::Rename { from, to, kind, exchange } => {
                if self.guards(from.path) != self.guards(to.path) {
                    let moved = [from.path, to.path].into_iter().take(1 + usize::from(exchange));
                    for dir in moved.filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_dir()))
                    {
                        // `mv` then copies and removes, and each step is judged.
                        ensure(!holds_repository(dir)?, Refusal::Quiet(Errno::XDEV))?;
                    }
                }
                self.check_new_name(to, Some(kind).filter(|kind| kind.is_file()), thread)
            }
            _ => Ok(()),
        }
    }

    /// A name that completes a bare repository makes it the task's own, if all that git would obey
    /// there could have been written under the rules.
    fn check_new_name(
        &mut self,
        at: Entry,
        kind: Option<FileType>,
        thread: u32,
    ) -> Result<(), Refusal> {
        let is_new = |name: &str| at.name.eq_ignore_ascii_case(name);
        let Some(dir) = at.path.parent() else { return Ok(()) };
        if !["HEAD", "objects", "refs", "commondir"].into_iter().any(is_new)
            || !self.guards(dir)
            || !is_git_dir(|name| is_new(name) || exists(&dir.join(name)))
            || self.is_granted(dir, at.path)
        {
            return Ok(());
        }
        let wanted = if is_new("HEAD") { FileType::RegularFile } else { FileType::Directory };
        let mut is_sound =
            kind == Some(wanted) && dir != self.layout.workspace && !is_new("commondir");
        let mut pending = entries(dir)?;
        pending.retain(|(_, entry)| is_listed(&rules().bare_names, &entry.name));
        while is_sound && let Some((path, entry)) = pending.pop() {
            let kind = Place::new(Owner::Task, dir, &path).map(|place| place.kind());
            match (entry.kind, kind) {
                (FileType::Directory, _) => pending.extend(entries(&path)?),
                (FileType::RegularFile, Some(Kind::Free)) => {}
                (FileType::RegularFile, Some(Kind::Temp)) => {
                    is_sound = is_new("HEAD") && entry.name == "HEAD.lock"
                }
                (FileType::RegularFile, Some(Kind::Config)) => {
                    is_sound = is_harmless(&path)?;
                    self.replaced(&path);
                }
                _ => is_sound = false,
            }
        }
        ensure(is_sound, Refusal::Bare(dir.to_owned()))?;
        self.record(dir, thread);
        Ok(())
    }
}

fn is_harmless(config: &Path) -> io::Result<bool> {
    files::seal(config)?;
    let config = Config::parse(&String::from_utf8_lossy(&files::read(config)?));
    let is_allowed = |it| is_allowed_key(it, true) && is_allowed_value(it, &config);
    Ok(!config.damaged && config.settings.iter().all(is_allowed))
}

fn entries(dir: &Path) -> io::Result<Vec<(PathBuf, DirEntry)>> {
    let entries = disk::Dir::open(dir)?.entries()?.into_iter();
    Ok(entries.map(|entry| (dir.join(&entry.name), entry)).collect())
}

fn holds_repository(top: &Path) -> io::Result<bool> {
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        let entries = entries(&dir)?;
        let has = |name: &str| entries.iter().any(|(_, it)| it.name.eq_ignore_ascii_case(name));
        if has(".git") || is_git_dir(has) {
            return Ok(true);
        }
        pending
            .extend(entries.into_iter().filter(|(_, it)| it.kind.is_dir()).map(|(path, _)| path));
    }
    Ok(false)
}
