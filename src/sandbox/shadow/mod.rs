//! Shadow directories: in place of a directory that holds or may get a secret, the task sees a
//! private skeleton with each permitted entry mounted in.
//!
//! A mask over a file is lost when the file is saved by rename. A shadow has nothing to lose: a
//! change on the host arrives late, and only after its name has been judged.

mod hold;
pub(super) mod protocol;
mod skeleton;
mod tree;

use std::ffi::{CString, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::fs::inotify::{self, ReadFlags, WatchFlags};
use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::channel::Channel;
use super::compile::{relative, text};
use super::programme::{BorrowedCStr, Encoded, List};
use super::view::Right;
use crate::disk::{Dir, open_without_links};
use crate::host::Host;
use crate::identity::Identity;
use protocol::{Notice, Request, Spec};
use skeleton::{Skeleton, path_of};
use tree::{Changes, Mounted, TOP, Tree};

/// In one tree. Each is a mount, and the kernel allows a namespace 100,000.
const MAX_ENTRIES: usize = 50_000;
/// Init's notices must all fit in the channel.
const MAX_TREES: usize = 64;
/// Watching starts this late, or with the task's first change, so the shortest tasks are spared it.
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// Between looks when inotify has no instance or watch left.
const POLL: Duration = Duration::from_millis(50);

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
    /// An epoll descriptor for the timer and inotify.
    events: OwnedFd,
    timer: OwnedFd,
    alarm: Option<Instant>,
}

/// The ways to init and to the host's events.
struct Link {
    /// Closed before the channel, whose end lets init close the last copy.
    inotify: Option<OwnedFd>,
    polling: bool,
    channel: Channel,
}

impl Shadows {
    /// Also returns init's end of the channel.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (channel, Channel(for_init)) = Channel::pair()?;
        let mut shadows = Self {
            trees: Vec::new(),
            link: Link { inotify: None, polling: false, channel },
            serving: false,
            events: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            alarm: None,
        };
        shadows.listen_to(&shadows.timer)?;
        shadows.set_alarm(Some(Instant::now() + FIRST_LOOK))?;
        Ok((shadows, for_init))
    }

    /// Makes `top` a shadow. `show` is asked about each entry of a shadow, by its absolute path,
    /// now and whenever it appears or changes.
    pub fn add(
        &mut self,
        host: &Host,
        identity: Identity,
        top: &Path,
        show: impl Fn(&Path, FileType) -> Shown + Send + 'static,
    ) -> Result<Step, Error> {
        let index = self.trees.len();
        let build = || {
            if index == MAX_TREES {
                let fix = "grant a folder above them";
                let message = format!("more than {MAX_TREES} separate grants hold some; {fix}");
                return Err(io::Error::other(message));
            }
            let real = Dir::reopen(open_without_links(CWD, top, OFlags::PATH)?)?;
            let skeleton = Skeleton::take(host, identity, top, rustix::fs::fstat(&real)?.st_dev)?;
            let on_behalf_of = (host.uid == 0).then_some(identity);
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

    /// A later tree may be mounted inside an earlier one.
    fn find_shadow(&mut self, dir: &Path) -> Option<(&mut Tree, PathBuf)> {
        let mut holders =
            self.trees.iter_mut().rev().filter_map(|it| Some((it.relative(dir)?, it)));
        holders.next().filter(|(dir, tree)| tree.is_shadow(dir)).map(|(dir, tree)| (tree, dir))
    }

    /// Readable when [`Self::on_event`] has work.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// After an error the view may be stale, and the task must be stopped.
    pub fn on_event(&mut self) -> Result<(), Error> {
        self.step(true)
    }

    /// Makes the view current. `made` is the name that the task has just given to a file, if any.
    pub fn sync(&mut self, made: Option<&Path>) -> Result<(), Error> {
        if let Some(path) = made
            && path.parent().and_then(|dir| self.find_shadow(dir)).is_some()
        {
            hold::remember(path.to_owned());
        }
        self.step(false)
    }

    fn step(&mut self, woken: bool) -> Result<(), Error> {
        let mut index = 0;
        match self.try_step(woken, &mut index) {
            // Init has gone, and the task with it.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.link.inotify = None;
                self.serving = false;
                self.set_alarm(None).map_err(io::Error::from)
            }
            other => other,
        }
        .map_err(|source| Error {
            top: self.trees.get(index).map(|tree| tree.top.clone()).unwrap_or_default(),
            source,
        })
    }

    /// `index` is left at the tree that an error is about.
    fn try_step(&mut self, woken: bool, index: &mut usize) -> io::Result<()> {
        let was_serving = self.serving;
        if !was_serving && !self.connect()? {
            return Ok(self.set_alarm(Some(Instant::now() + FIRST_LOOK))?);
        }
        let mut changes = self.read_events()?;
        if !was_serving || self.link.polling {
            changes.iter_mut().for_each(|changes| note(changes, TOP.into(), ReadFlags::empty()));
        }
        if !woken && changes.iter().all(Changes::is_empty) {
            return Ok(());
        }
        let mut alarms = Vec::new();
        for (tree, changes) in self.trees.iter_mut().zip(changes) {
            tree.update(changes, &mut self.link)?;
            alarms.extend(tree.do_due(&mut self.link)?);
            *index += 1;
        }
        if self.link.polling {
            if let Some(inotify) = self.link.inotify.take() {
                epoll::delete(&self.events, inotify)?;
            }
            alarms.push(Instant::now() + POLL);
        }
        Ok(self.set_alarm(alarms.into_iter().min())?)
    }

    /// Takes init's notices, and returns whether it is serving.
    fn connect(&mut self) -> io::Result<bool> {
        let channel = &self.link.channel;
        while !self.serving {
            let mut ready = [PollFd::new(channel, PollFlags::IN)];
            let poll = || rustix::event::poll(&mut ready, Some(&Timespec::default()));
            if rustix::io::retry_on_intr(poll)? == 0 {
                return Ok(false);
            }
            match channel.receive()? {
                (Notice::Covered { index, as_listed }, mut passed) => {
                    let tree = self.trees.get_mut(index).ok_or(Errno::BADMSG)?;
                    let (real, view) = (passed.take_one()?, passed.take_one()?);
                    tree.mounted = Some(Mounted { real, stage: passed.take_one()? });
                    if !as_listed {
                        tree.adopt_mounts(&view);
                    }
                }
                (Notice::Serving, _) => self.serving = true,
            }
        }
        match inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK) {
            Ok(inotify) => {
                self.link.ask(Request::HoldInotify, &[inotify.as_fd()])?;
                self.listen_to(&inotify)?;
                self.link.inotify = Some(inotify);
            }
            Err(_) => self.link.polling = true,
        }
        Ok(true)
    }

    /// For each tree, what has been queued so far.
    fn read_events(&mut self) -> io::Result<Vec<Changes>> {
        // A full queue of the default size. Beyond it, a busy writer would keep this loop going.
        const MAX_EVENTS: usize = 16 << 10;
        let mut changes = vec![Changes::new(); self.trees.len()];
        let Some(inotify) = &self.link.inotify else { return Ok(changes) };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        for count in 0.. {
            let cut_short = count > MAX_EVENTS && reader.is_buffer_empty();
            let (watch, heard, name) = match cut_short {
                true => (-1, ReadFlags::QUEUE_OVERFLOW, None),
                false => match reader.next() {
                    Err(Errno::AGAIN) => break,
                    Err(errno) => return Err(errno.into()),
                    Ok(event) => (event.wd(), event.events(), event.file_name().map(CString::from)),
                },
            };
            for (tree, changes) in self.trees.iter_mut().zip(&mut changes) {
                match (tree.watches.get(&watch), &name) {
                    _ if heard.contains(ReadFlags::QUEUE_OVERFLOW) => {
                        note(changes, TOP.into(), heard)
                    }
                    _ if heard.contains(ReadFlags::IGNORED) => drop(tree.watches.remove(&watch)),
                    (Some(dir), Some(name)) => {
                        note(changes, dir.join(OsStr::from_bytes(name.to_bytes())), heard);
                    }
                    (Some(dir), None) => note(changes, dir.clone(), heard),
                    (None, _) => {}
                }
            }
            if cut_short {
                break;
            }
        }
        Ok(changes)
    }

    fn listen_to(&self, fd: &OwnedFd) -> Result<(), Errno> {
        epoll::add(&self.events, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
    }

    /// Setting the timer also clears it.
    fn set_alarm(&mut self, alarm: Option<Instant>) -> Result<(), Errno> {
        let now = Instant::now();
        if alarm != self.alarm || alarm.is_some_and(|at| at <= now) {
            let left = alarm.map(|at| at.saturating_duration_since(now) + Duration::from_nanos(1));
            let it_value =
                Timespec::try_from(left.unwrap_or_default()).map_err(|_| Errno::INVAL)?;
            let time = Itimerspec { it_interval: Timespec::default(), it_value };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time)?;
            self.alarm = alarm;
        }
        Ok(())
    }
}

fn note(changes: &mut Changes, path: PathBuf, heard: ReadFlags) {
    *changes.entry(path).or_insert(heard) |= heard;
}

impl Link {
    fn ask(&self, request: Request, fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        match self.channel.send(&request, fds) {
            Err(Errno::CONNRESET) => return Err(Errno::PIPE),
            sent => sent?,
        }
        let (answer, _): (Result<(), i32>, _) = self.channel.receive()?;
        answer.map_err(Errno::from_raw_os_error)
    }

    fn watch(&mut self, dir: &Dir) -> Option<i32> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let contents = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        let flags = names | contents | WatchFlags::EXCL_UNLINK;
        let watch = inotify::add_watch(self.inotify.as_ref()?, path_of(dir), flags);
        self.polling |= watch.is_err();
        watch.ok()
    }
}
