//! The shadows' ways to init, to the host's events and to the clock.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::protocol::{Notice, Request};
use super::skeleton::path_of;
use crate::disk::Dir;
use crate::sandbox::channel::{Channel, Descriptors};

/// A full queue of the default size. With no bound, a busy writer could keep a read from ending.
const MAX_EVENTS: usize = 16 << 10;

pub struct Link {
    /// `None` when there was no instance or watch to be had. It is closed before the channel, whose
    /// end lets init close the last copy.
    inotify: Option<OwnedFd>,
    channel: Channel,
    timer: OwnedFd,
    /// For the timer and inotify.
    pub epoll: OwnedFd,
}

impl Link {
    pub fn new(channel: Channel) -> Result<Self> {
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        Ok(Self { inotify: None, channel, timer, epoll })
    }

    pub fn next_notice(&self, wait: bool) -> Result<Option<(Notice, Descriptors)>> {
        let mut fds = [PollFd::new(&self.channel, PollFlags::IN)];
        if wait || retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Timespec::default())))? > 0
        {
            self.channel.receive().map(Some)
        } else {
            Ok(None)
        }
    }

    /// `EPIPE` means that init has gone.
    pub fn ask(&self, request: Request, fds: &[BorrowedFd<'_>]) -> Result<()> {
        match self.channel.send(&request, fds) {
            Err(Errno::CONNRESET) => return Err(Errno::PIPE),
            sent => sent?,
        }
        let (answer, _): (std::result::Result<(), i32>, _) = self.channel.receive()?;
        answer.map_err(Errno::from_raw_os_error)
    }

    pub fn start_watching(&mut self) -> Result<()> {
        if let Ok(inotify) = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            self.ask(Request::HoldInotify, &[inotify.as_fd()])?;
            epoll::add(&self.epoll, &inotify, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            self.inotify = Some(inotify);
        }
        Ok(())
    }

    pub fn stop_watching(&mut self) -> Result<()> {
        self.inotify.take().map_or(Ok(()), |inotify| epoll::delete(&self.epoll, inotify))
    }

    pub fn is_watching(&self) -> bool {
        self.inotify.is_some()
    }

    /// If one directory cannot be watched, none is.
    pub fn watch(&mut self, dir: &Dir) -> Result<Option<i32>> {
        let Some(inotify) = &self.inotify else { return Ok(None) };
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let contents = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        match inotify::add_watch(inotify, path_of(dir), names | contents | WatchFlags::EXCL_UNLINK)
        {
            Ok(watch) => Ok(Some(watch)),
            Err(_) => self.stop_watching().map(|()| None),
        }
    }

    /// Passes on each queued event, and returns whether those are all that happened.
    pub fn read_events(&self, mut each: impl FnMut(i32, ReadFlags, &OsStr)) -> Result<bool> {
        let Some(inotify) = &self.inotify else { return Ok(false) };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        for _ in 0..MAX_EVENTS {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(true),
                event => event?,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                break;
            }
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            each(event.wd(), event.events(), name);
        }
        Ok(false)
    }

    /// Also clears the last alarm.
    pub fn set_alarm(&self, at: Option<Instant>) -> Result<()> {
        let left = at.map(|at| at.duration_since(Instant::now()) + Duration::from_nanos(1));
        let it_value = Timespec::try_from(left.unwrap_or_default()).map_err(|_| Errno::INVAL)?;
        let time = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time).map(drop)
    }
}
