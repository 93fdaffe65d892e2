//! Shadow directories: in place of a directory that holds or may get a secret, the task sees a
//! private skeleton with each permitted entry mounted in.
//!
//! A mask over a file is lost when the file is saved by rename. A shadow has nothing to lose: a
//! change on the host arrives late, and only after its name has been judged.

mod link;
pub(super) mod protocol;
mod skeleton;
mod tree;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, OFlags, Stat};
use rustix::io::Errno;

use super::channel::Channel;
use super::hold;
use super::spec::{BorrowedCStr, Encoded, List};
use crate::disk::{Dir, open_without_links};
use crate::host::Host;
use crate::profiles::Right;
use crate::sandbox::Layout;
use crate::sandbox::backend::mounts::{relative, text};
use link::Link;
use protocol::{Notice, Spec};
use skeleton::Skeleton;
pub use skeleton::places;
use tree::Tree;

/// In one tree. Each is a mount, and the kernel allows a namespace 100,000.
const MAX_ENTRIES: usize = 50_000;
/// Init's notices must all fit in the channel.
const MAX_TREES: usize = 64;
/// Watching starts this late, or with the task's first change, so the shortest tasks are spared it.
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// Between looks when inotify has no instance or watch left.
const POLL: Duration = Duration::from_millis(50);
/// Between looks for what inotify cannot report, such as another machine's change on NFS. The search
/// for late secrets wakes by the same alarm.
const SLOW_POLL: Duration = Duration::from_secs(1);

/// What a task sees of one entry of a shadow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shown {
    Real {
        writable: bool,
    },
    Absent,
    /// For a regular file. Anything else is then absent.
    Copy(Vec<u8>),
    /// For a directory. Anything else is then absent.
    Shadow,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot show {} without its hidden files: {source}", top.display())]
pub struct Error {
    top: PathBuf,
    source: io::Error,
}

/// The owned form of init's step for one tree.
pub struct Step {
    index: usize,
    at: CString,
    slot: CString,
    dirs: Encoded,
}

impl Step {
    pub fn spec(&self, right: Right) -> Spec<'_> {
        let (at, slot) = (BorrowedCStr(&self.at), BorrowedCStr(&self.slot));
        Spec { index: self.index, at, slot, right, dirs: List::of(&self.dirs) }
    }
}

/// The shadows of one sandbox.
pub struct Shadows {
    trees: Vec<Tree>,
    link: Link,
    /// Whether init answers requests yet.
    serving: bool,
    next_look: Instant,
}

impl Shadows {
    /// Also returns init's end of the channel.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (channel, Channel(for_init)) = Channel::pair()?;
        let (link, next_look) = (Link::new(channel)?, Instant::now() + FIRST_LOOK);
        link.set_alarm(Some(next_look))?;
        Ok((Self { trees: Vec::new(), link, serving: false, next_look }, for_init))
    }

    /// Makes `top` a shadow. `show` is asked about each entry of a shadow, by its absolute path,
    /// now and whenever it appears or changes.
    pub fn add(
        &mut self,
        host: &Host,
        layout: &Layout,
        top: &Path,
        show: impl Fn(&Path, &Stat) -> Shown + Send + 'static,
    ) -> Result<Step, Error> {
        let index = self.trees.len();
        let build = || {
            if index == MAX_TREES {
                let fix = "grant a folder above them";
                let message = format!("more than {MAX_TREES} separate grants hold some; {fix}");
                return Err(io::Error::other(message));
            }
            let real = Dir::reopen(open_without_links(CWD, top, OFlags::PATH)?)?;
            let skeleton = Skeleton::take(host, layout, top, rustix::fs::fstat(&real)?.st_dev)?;
            let on_behalf_of = (host.uid == 0).then_some(layout.identity);
            let mut tree = Tree::new(top.to_owned(), real, skeleton, Box::new(show), on_behalf_of);
            Ok((tree.build()?, tree))
        };
        let (dirs, tree) = build().map_err(|source| Error { top: top.to_owned(), source })?;
        let step = Step { index, at: relative(top), slot: text(&tree.skeleton.slot), dirs };
        self.trees.push(tree);
        Ok(step)
    }

    /// The skeleton of `dir`, if that is a shadow. What is made there under a hidden name is the
    /// task's own, and is gone when this value is dropped.
    pub fn private_dir(&mut self, dir: &Path) -> io::Result<Option<OwnedFd>> {
        let found = self.find_shadow(dir);
        found.map(|(tree, dir)| tree.private_dir(&dir)).transpose()
    }

    /// Whether init can mount anything yet.
    pub fn is_serving(&self) -> bool {
        self.serving
    }

    /// Puts `content` in place of the secret at `path`, unless its directory is a shadow.
    pub fn mask(&mut self, path: &Path, content: Vec<u8>) -> Result<(), Error> {
        if self.is_in_shadow(path) {
            return Ok(());
        }
        let mut holders =
            self.trees.iter_mut().rev().filter_map(|it| Some((it.relative(path)?, it)));
        let Some((path, tree)) = holders.next() else { return Ok(()) };
        match tree.mask(&path, content, &self.link) {
            // Init has gone, and the task with it.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            masked => masked.map_err(|source| Error { top: tree.top.clone(), source }),
        }
    }

    /// A later tree may be mounted inside an earlier one.
    fn find_shadow(&mut self, dir: &Path) -> Option<(&mut Tree, PathBuf)> {
        let mut holders =
            self.trees.iter_mut().rev().filter_map(|it| Some((it.relative(dir)?, it)));
        holders.next().filter(|(dir, tree)| tree.is_shadow(dir)).map(|(dir, tree)| (tree, dir))
    }

    /// Readable when [`Self::on_event`] has work.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.link.epoll.as_fd()
    }

    /// After an error the view may be stale, and the task must be stopped.
    pub fn on_event(&mut self) -> Result<(), Error> {
        self.step(true)
    }

    /// Makes the view current. `made` is the name that the task has just given to a file, if any,
    /// and `is_all` says that nothing else has changed. It waits for init, and so must not be called
    /// for a probe that precedes the task's `execve`.
    pub fn sync(&mut self, made: Option<&Path>, is_all: bool) -> Result<(), Error> {
        match made {
            Some(path) if self.is_in_shadow(path) => hold::remember(path.to_owned()),
            Some(_) if is_all && self.serving => return Ok(()),
            _ => {}
        }
        self.step(false)
    }

    /// As [`Self::sync`], but also waits for each file that has just been saved on the host.
    pub fn refresh(&mut self) -> Result<(), Error> {
        self.step(false)?;
        let latest = Instant::now() + crate::sandbox::hold::AFTER_CLOSE;
        while let Some(due) = self.trees.iter().filter_map(Tree::next_release).min()
            && due <= latest
            && self.serving
        {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            self.step(true)?;
        }
        Ok(())
    }

    fn is_in_shadow(&mut self, path: &Path) -> bool {
        path.parent().and_then(|dir| self.find_shadow(dir)).is_some()
    }

    fn step(&mut self, woken: bool) -> Result<(), Error> {
        let mut index = 0;
        let stepped = match self.try_step(woken, &mut index) {
            // Init has gone, and the task with it.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.serving = false;
                self.link.stop_watching().and(self.link.set_alarm(None)).map_err(io::Error::from)
            }
            other => other,
        };
        let top = self.trees.get(index).or(self.trees.first()).map(|tree| &tree.top);
        stepped.map_err(|source| Error { top: top.cloned().unwrap_or_default(), source })
    }

    /// `index` is left at the tree that an error is about.
    fn try_step(&mut self, woken: bool, index: &mut usize) -> io::Result<()> {
        let is_first = !self.serving;
        if is_first && !self.connect(!woken)? {
            return Ok(self.link.set_alarm(Some(Instant::now() + FIRST_LOOK))?);
        }
        // A removal is found in one round and shown in the next.
        for is_first_round in [true, false] {
            let complete = self.link.read_events(|watch, heard, name| {
                self.trees.iter_mut().for_each(|tree| tree.hear(watch, heard, name));
            })?;
            let is_due = is_first_round && (is_first || woken && self.next_look <= Instant::now());
            let has_work = || self.trees.iter().any(Tree::has_work);
            if !woken && complete && !is_due && !has_work() {
                break;
            }
            self.catch_up(is_due || !complete, index)?;
            if !self.trees.iter().any(Tree::has_work) {
                break;
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, look_at_all: bool, index: &mut usize) -> io::Result<()> {
        let mut alarms = Vec::new();
        for (at, tree) in self.trees.iter_mut().enumerate() {
            *index = at;
            alarms.extend(tree.catch_up(look_at_all, &mut self.link)?);
        }
        if look_at_all {
            self.next_look =
                Instant::now() + if self.link.is_watching() { SLOW_POLL } else { POLL };
        }
        Ok(self.link.set_alarm(alarms.into_iter().chain([self.next_look]).min())?)
    }

    /// Takes init's notices, and returns whether it is serving.
    fn connect(&mut self, wait: bool) -> io::Result<bool> {
        while let Some((notice, passed)) = self.link.next_notice(wait)? {
            let Notice::Covered { index, as_listed } = notice else {
                self.serving = true;
                self.link.start_watching()?;
                break;
            };
            self.trees.get_mut(index).ok_or(Errno::BADMSG)?.adopt_mounts(passed, as_listed)?;
        }
        Ok(self.serving)
    }
}
