//! Removes links and pipes that a task left where git writes. The host's git would append its next
//! reflog line to whatever a link in `logs` names.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{FileType, OFlags};

use super::{Mirror, RULES};
use crate::digest::random_hex;
use crate::disk::{Dir, open_without_links};

/// Deeper than git itself goes in practice.
const MAX_DEPTH: usize = 64;

struct Sweep<'a> {
    began: i64,
    notes: &'a mut Vec<String>,
}

impl Mirror {
    pub(super) fn sweep(&self, notes: &mut Vec<String>) {
        let began = self.began.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        // File times come from a coarser clock.
        let mut sweep = Sweep { began: began.as_secs() as i64 - 2, notes };
        let mut paths = vec![self.common.clone(), self.common.join(&self.private)];
        paths.dedup();
        for (path, dir) in paths.iter().filter_map(|at| Some((at, Dir::open(at).ok()?))) {
            for name in RULES.written.iter().map(OsStr::new) {
                if dir.stat(name).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir()) {
                    sweep.dir(&dir, name, &path.join(name), 0);
                }
            }
        }
    }
}

impl Sweep<'_> {
    fn dir(&mut self, parent: &Dir, name: &OsStr, path: &Path, depth: usize) {
        let searched = match depth {
            MAX_DEPTH => set_aside(parent, name).map(|aside| {
                self.notes.push(format!("{path:?} is too deep to check, and is now {aside}"));
            }),
            _ => self.search(parent, name, path, depth),
        };
        if let Some(error) = searched.err().filter(|it| it.kind() != io::ErrorKind::NotFound) {
            let fix = "look for links there before you run git";
            self.notes.push(format!("{path:?} could not be checked: {error}; {fix}"));
        }
    }

    fn search(&mut self, parent: &Dir, name: &OsStr, path: &Path, depth: usize) -> io::Result<()> {
        reopen_to_owner(parent, name)?;
        let dir = parent.child(name)?;
        for entry in dir.entries()? {
            match entry.kind {
                FileType::RegularFile => {}
                FileType::Directory => {
                    self.dir(&dir, &entry.name, &path.join(&entry.name), depth + 1);
                }
                _ if dir.stat(&entry.name).is_ok_and(|it| it.st_ctime >= self.began) => {
                    let what = match dir.remove(&entry.name) {
                        Ok(()) => "was removed",
                        Err(_) => "could not be removed; remove it before you run git",
                    };
                    let path = path.join(&entry.name);
                    self.notes
                        .push(format!("the task left a link or pipe at {path:?}, which {what}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Git can write through a directory that cannot be listed, so a task may have closed one.
fn reopen_to_owner(parent: &Dir, name: &OsStr) -> io::Result<()> {
    let mode = parent.stat(name)?.st_mode;
    if mode & 0o700 == 0o700 {
        return Ok(());
    }
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let handle = open_without_links(parent, name.as_ref(), flags)?;
    let opened = Permissions::from_mode(mode & 0o7777 | 0o700);
    fs::set_permissions(format!("/proc/self/fd/{}", handle.as_raw_fd()), opened)
}

/// Gives it a name that no `HEAD` or ref of the task's can have foreseen.
fn set_aside(parent: &Dir, name: &OsStr) -> io::Result<String> {
    let aside = format!("{}.set-aside", random_hex::<8>());
    parent.rename(name, &aside).map(|()| aside)
}
