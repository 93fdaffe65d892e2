//! Carries all of one process's streams.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::relay::{InputPipe, OutputPipe, Sink};
use super::signals::SignalRouter;
use super::streams::Streams;
use super::terminal::Terminal;

/// How often to see whether the keyboard has become the task's, which no event announces.
const KEYBOARD_CHECK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pumps<'a> {
    taps: Vec<OutputPipe<'a>>,
    feeds: Vec<InputPipe>,
    pub(super) terminal: Option<Arc<Terminal>>,
}

impl<'a> Pumps<'a> {
    /// `master` is the other side of the process's terminal.
    pub(super) fn new(streams: Streams<'a>, master: Option<OwnedFd>) -> io::Result<Self> {
        let Streams { mut taps, feed, terminal, .. } = streams;
        let mut feeds = Vec::from_iter(feed);
        let terminal = terminal.zip(master).map(|(outer, master)| Terminal::new(outer, master));
        let terminal = terminal.transpose()?.map(Arc::new);
        if let Some(terminal) = &terminal {
            let screen = Sink::Screen(Arc::clone(terminal));
            taps.push(OutputPipe::new(terminal.master.try_clone()?, screen)?);
            feeds.push(InputPipe::from_keyboard(Arc::clone(terminal))?);
        }
        Ok(Self { taps, feeds, terminal })
    }

    /// Waits once, and copies what is ready. Returns the places in `others` of those that can be read.
    pub fn turn(
        &mut self,
        others: &[BorrowedFd<'_>],
        timeout: Option<Duration>,
        signal_router: &SignalRouter,
    ) -> rustix::io::Result<Vec<usize>> {
        let taps = self.taps.iter().map(OutputPipe::waiting);
        let feeds = self.feeds.iter().map(InputPipe::waiting);
        let others = others.iter().map(|fd| Some(PollFd::from_borrowed_fd(*fd, PollFlags::IN)));
        let all = taps.chain(feeds).chain(others).enumerate();
        let (places, mut fds): (Vec<_>, Vec<_>) =
            all.filter_map(|(place, fd)| Some((place, fd?))).unzip();
        let timeout = timeout.into_iter().chain(self.terminal.as_ref().map(|_| KEYBOARD_CHECK));
        match poll(&mut fds, timeout.min().and_then(|it| Timespec::try_from(it).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
        let events = places.into_iter().zip(fds.iter().map(PollFd::revents));
        let events = Vec::from_iter(events.filter(|(_, events)| !events.is_empty()));
        let (first_feed, first_other) = (self.taps.len(), self.taps.len() + self.feeds.len());
        let mut ready = Vec::new();
        for (place, events) in events {
            if place < first_feed {
                self.taps[place].pump(signal_router);
            } else if place < first_other {
                self.feeds[place - first_feed].pump(events);
            } else {
                ready.push(place - first_other);
            }
        }
        Ok(ready)
    }

    pub fn drain(&mut self, signal_router: &SignalRouter) {
        self.taps.iter_mut().for_each(|tap| tap.drain(signal_router));
    }

    /// Copies the last output, and gives the user's terminal back.
    pub fn finish(&mut self, was_interrupted: bool, signal_router: &SignalRouter) {
        self.drain(signal_router);
        if let Some(terminal) = &self.terminal {
            terminal.restore();
            if was_interrupted {
                signal_router.follow_into_interruption(terminal);
            }
        }
    }

    /// Why output was lost, other than its reader having gone.
    pub fn error(&self) -> Option<Errno> {
        self.taps.iter().find_map(|tap| tap.error)
    }

    /// The reading ends of the streams that some process can still write to.
    pub fn into_open(self) -> Vec<OwnedFd> {
        self.taps.into_iter().filter_map(OutputPipe::into_source).collect()
    }
}
