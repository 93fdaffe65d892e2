//! Keeps protected and hidden paths so: before the task starts, while it runs, and once more after
//! its last process has gone.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};

use super::files::{Buffer, bind, open_path_nofollow, pin, status};
use super::root::Root;
use crate::profiles::Right;
use crate::sandbox::channel::{At, Channel, Event, Failure, Stage};
use crate::sandbox::layers::Layer;
use crate::sandbox::spec::{DIR_MASK, Duty, FILE_MASK, Guard, List, MAX_STEPS, Op};

/// Git and some editors save a file by removing it and making it anew. Only someone outside can
/// remove a guarded path, so it is given this long to come back before it counts as absent.
const SAVING: Duration = Duration::from_millis(500);

pub struct Guards {
    /// For each step that is a guard, whether its path has been seen to be absent.
    absent: [u64; MAX_STEPS / 64],
    /// A lent path never counts as absent.
    lent: [u64; MAX_STEPS / 64],
    /// Since when every patrol has missed a path that is not yet taken for absent.
    missed_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Running,
    /// No process of the task is left, so nothing more needs mounting.
    Over,
}

impl Guards {
    pub fn new() -> Self {
        Self { absent: [0; _], lent: [0; _], missed_since: None }
    }

    pub fn lend(&mut self, step: usize, lent: bool) {
        let (word, bit) = (step / 64 % self.lent.len(), 1 << (step % 64));
        if lent {
            self.absent[word] &= !bit;
        }
        self.lent[word] = if lent { self.lent[word] | bit } else { self.lent[word] & !bit };
        // Whatever is missing when a loan ends is absent at once.
        self.missed_since = Instant::now().checked_sub(SAVING).filter(|_| !lent);
    }

    /// Before the task starts, whatever exists is the user's.
    pub fn establish(&mut self, root: &Root, step: usize, guard: Guard<'_>) -> Result<()> {
        match open_path_nofollow(anchor(root, guard)?, guard.path.0) {
            Ok(found) => enforce(root, found.as_fd(), guard.duty),
            Err(Errno::NOENT | Errno::NOTDIR) => self.mark_absent(step),
            Err(errno) => Err(errno),
        }
    }

    /// Checks every guard, also after one has failed, and returns the first failure.
    pub fn patrol(
        &mut self,
        root: &Root,
        ops: List<'_, Op<'_>>,
        moment: Moment,
        channel: &Channel,
    ) -> Option<Failure> {
        if !root.layers.has(Layer::Guards) {
            return None;
        }
        let (mut first, missed_before) = (None, self.missed_since.take());
        for (step, op) in ops.enumerate() {
            let Op::Guard(guard) = op else { continue };
            match self.check(root, step, guard, moment, missed_before).at(Stage::Step(step as u32))
            {
                Ok(Some(event)) => channel.try_send(&event),
                Ok(None) => {}
                Err(failure) => first = first.or(Some(failure)),
            }
        }
        first
    }

    fn check(
        &mut self,
        root: &Root,
        step: usize,
        guard: Guard<'_>,
        moment: Moment,
        missed_before: Option<Instant>,
    ) -> Result<Option<Event>> {
        let anchor = anchor(root, guard)?;
        let protects = matches!(guard.duty, Duty::Protect | Duty::HideAndProtect);
        let was_absent = self.absent[step / 64] & 1 << (step % 64) != 0;
        let (step, running) = (step as u32, moment == Moment::Running);
        match open_path_nofollow(anchor, guard.path.0) {
            Err(Errno::NOENT | Errno::NOTDIR) if was_absent || self.is_lent(step as usize) => {
                Ok(None)
            }
            Err(Errno::NOENT | Errno::NOTDIR) => {
                let since = missed_before.unwrap_or_else(Instant::now);
                if since.elapsed() >= SAVING {
                    return self.mark_absent(step as usize).map(|()| None);
                }
                self.missed_since = Some(since);
                Ok(None)
            }
            found @ (Ok(_) | Err(Errno::LOOP | Errno::ACCESS)) if protects && was_absent => {
                let moved = set_aside(anchor, guard.path.0)?;
                if let (Ok(found), Duty::HideAndProtect, true) = (found, guard.duty, running) {
                    unless_gone(enforce(root, found.as_fd(), guard.duty))?;
                }
                Ok(moved.map(|(depth, suffix)| Event::Reverted { step, depth, suffix }))
            }
            // The mount is gone, so someone outside has saved this path by rename or has made it.
            Ok(found) if running && !status(&found)?.is_mount => {
                let restore = || {
                    if protects {
                        pin_dirs_above(anchor, guard.path.0)?;
                    }
                    enforce(root, open_path_nofollow(anchor, guard.path.0)?.as_fd(), guard.duty)
                };
                Ok(unless_gone(restore())?.map(|()| Event::Restored { step }))
            }
            Ok(_) | Err(Errno::ACCESS) => Ok(None),
            Err(Errno::LOOP) if !protects => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    fn is_lent(&self, step: usize) -> bool {
        self.lent.get(step / 64).is_some_and(|word| word & 1 << (step % 64) != 0)
    }

    fn mark_absent(&mut self, step: usize) -> Result<()> {
        *self.absent.get_mut(step / 64).ok_or(Errno::TOOBIG)? |= 1 << (step % 64);
        Ok(())
    }
}

/// A file that is being removed loses its mount first, and then cannot take another.
fn unless_gone(mounted: Result<()>) -> Result<Option<()>> {
    if mounted == Err(Errno::NOENT) { Ok(None) } else { mounted.map(Some) }
}

fn anchor<'a>(root: &'a Root, guard: Guard<'_>) -> Result<BorrowedFd<'a>> {
    root.anchors[usize::from(guard.anchor)].as_ref().map(OwnedFd::as_fd).ok_or(Errno::BADF)
}

/// Mounts over `found` as its duty requires.
pub fn enforce(root: &Root, found: BorrowedFd<'_>, duty: Duty<'_>) -> Result<()> {
    if !root.layers.has(Layer::Guards) {
        return Ok(());
    }
    let cover = match duty {
        Duty::Protect => None,
        Duty::Hide | Duty::HideAndProtect => {
            Some(if status(found)?.kind.is_dir() { DIR_MASK } else { FILE_MASK })
        }
        Duty::Cover(staging_path) => Some(staging_path.0),
    };
    let cover = cover.map(|path| open_path_nofollow(&root.dir, path)).transpose()?;
    bind(cover.as_ref().map_or(found, OwnedFd::as_fd), found, root.flags(Right::Read)).map(drop)
}

/// A directory that was replaced from outside has lost its pin.
fn pin_dirs_above(anchor: BorrowedFd<'_>, path: &CStr) -> Result<()> {
    let mut buffer = Buffer::new();
    let bytes = path.to_bytes();
    for slash in (0..bytes.len()).filter(|index| bytes[*index] == b'/') {
        let dir = open_path_nofollow(anchor, buffer.join(&bytes[..slash], format_args!(""))?)?;
        if !status(&dir)?.is_mount {
            pin(dir)?;
        }
    }
    Ok(())
}

/// Renames `path`, or the first link on the way to it. Returns how many components lay beyond what
/// was renamed, and the number that was added to the new name if the plain one was taken.
fn set_aside(anchor: BorrowedFd<'_>, path: &CStr) -> Result<Option<(u8, Option<u32>)>> {
    let (mut name_buffer, mut aside_buffer) = (Buffer::new(), Buffer::new());
    let mut names = path.to_bytes().split(|byte| *byte == b'/');
    let mut dir = rustix::io::fcntl_dupfd_cloexec(anchor, 0)?;
    while let Some(bytes) = names.next() {
        let name = name_buffer.join(bytes, format_args!(""))?;
        let found = match with_access(&dir, || open_path_nofollow(&dir, name)) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            found => found?,
        };
        let beyond = names.clone().count();
        if beyond > 0 && status(&found)?.kind != FileType::Symlink {
            dir = found;
            continue;
        }
        let mut suffix = None;
        loop {
            let aside = match suffix {
                None => aside_buffer.join(bytes, format_args!(".set-aside"))?,
                Some(number) => aside_buffer.join(bytes, format_args!(".set-aside-{number}"))?,
            };
            let rename =
                || rustix::fs::renameat_with(&dir, name, &dir, aside, RenameFlags::NOREPLACE);
            match with_access(&dir, rename) {
                Ok(()) => return Ok(Some((beyond.min(255) as u8, suffix))),
                // Another sandbox on the same workspace was quicker.
                Err(Errno::NOENT) => return Ok(None),
                // A file system without NOREPLACE gets a name that cannot have been guessed.
                Err(Errno::INVAL) if suffix.is_some() => {
                    rustix::fs::renameat(&dir, name, &dir, aside)?;
                    return Ok(Some((beyond.min(255) as u8, suffix)));
                }
                Err(Errno::EXIST | Errno::INVAL) => suffix = Some(random()?),
                Err(errno) => return Err(errno),
            }
        }
    }
    Ok(None)
}

/// A task can take the permissions off a directory to keep init out. Init has the same owner, and
/// puts them back.
fn with_access<T>(dir: &OwnedFd, act: impl Fn() -> Result<T>) -> Result<T> {
    match act() {
        Err(Errno::ACCESS) => {
            let mut buffer = Buffer::new();
            let itself = buffer.join(b"/proc/self/fd/", format_args!("{}", dir.as_raw_fd()))?;
            // What is another user's and closed to init is closed to the task as well.
            rustix::fs::chmod(itself, status(dir)?.mode | Mode::RWXU).map_err(|_| Errno::NOENT)?;
            act()
        }
        other => other,
    }
}

fn random() -> Result<u32> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u32::from_ne_bytes(bytes))
}
