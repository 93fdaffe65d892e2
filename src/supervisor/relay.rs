//! Copies bytes between a task's streams and Pinfold's own.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::SeekFrom;
use rustix::io::{Errno, ReadWriteFlags, ioctl_fionbio, ioctl_fionread, pwritev2};
use rustix::net::RecvFlags;
use rustix::pipe::{PIPE_BUF, SpliceFlags};

use super::job::Stream;
use super::signals::SignalRouter;
use super::terminal::Terminal;

const CHUNK: usize = 1 << 16;
/// More than a pipe can hold, so that a writer who outlives an unconfined task cannot hold the run.
const LAST_CHUNKS: usize = 64;
/// How long an interrupted run waits for a reader that has stopped reading.
const STALL: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub enum Sink<'a> {
    Own(BorrowedFd<'static>),
    Screen(Arc<Terminal>),
    Capture(&'a (dyn Fn(Stream, &[u8]) + Sync), Stream),
}

/// Carries a task's output to its sink.
pub struct OutputPipe<'a> {
    source: Option<OwnedFd>,
    sink: Sink<'a>,
    buffer: Vec<u8>,
    /// Why output was lost, other than its reader having gone.
    pub error: Option<Errno>,
}

impl<'a> OutputPipe<'a> {
    pub fn new(source: OwnedFd, sink: Sink<'a>) -> io::Result<Self> {
        ioctl_fionbio(&source, true)?;
        Ok(Self { source: Some(source), sink, buffer: Vec::new(), error: None })
    }

    pub fn waiting(&self) -> Option<PollFd<'_>> {
        self.source.as_ref().map(|source| PollFd::new(source, PollFlags::IN))
    }

    /// Copies one chunk, and says whether there may be another. When the sink fails the source is
    /// closed, so the task learns of it as it would have without a relay.
    pub fn pump(&mut self, signal_router: &SignalRouter) -> bool {
        let Some(source) = &self.source else { return false };
        self.buffer.clear();
        self.buffer.reserve(CHUNK);
        let open = match rustix::io::read(source, spare_capacity(&mut self.buffer)) {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            Ok(0) | Err(_) => false,
            Ok(_) => {
                let delivered = self.deliver(signal_router);
                self.error = delivered.err().filter(|errno| *errno != Errno::PIPE);
                delivered.is_ok()
            }
        };
        if !open {
            self.source = None;
        }
        open
    }

    pub fn into_source(self) -> Option<OwnedFd> {
        self.source
    }

    pub fn drain(&mut self, signal_router: &SignalRouter) {
        (0..LAST_CHUNKS).take_while(|_| self.pump(signal_router)).count();
    }

    fn deliver(&mut self, signal_router: &SignalRouter) -> rustix::io::Result<()> {
        match &self.sink {
            Sink::Own(fd) => write_all(*fd, &self.buffer, signal_router),
            Sink::Screen(terminal) => {
                terminal.present(&mut self.buffer);
                write_all(terminal.outer.screen, &self.buffer, signal_router)
            }
            Sink::Capture(capture, stream) => {
                capture(*stream, &self.buffer);
                Ok(())
            }
        }
    }
}

/// Signals are still passed on while a reader is slow. The descriptor is shared with other
/// programs, so it cannot be made non-blocking.
pub fn write_all(
    fd: BorrowedFd<'_>,
    mut bytes: &[u8],
    signal_router: &SignalRouter,
) -> rustix::io::Result<()> {
    let mut flags = ReadWriteFlags::NOWAIT;
    while !bytes.is_empty() {
        match pwritev2(fd, &[IoSlice::new(bytes)], u64::MAX, flags) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) if is_stream(fd) => wait_for_room(fd, signal_router)?,
            // Terminals and most files cannot be written without waiting.
            Err(_) if !flags.is_empty() => flags = ReadWriteFlags::empty(),
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

fn is_stream(fd: BorrowedFd<'_>) -> bool {
    rustix::fs::tell(fd).is_err()
}

fn wait_for_room(fd: BorrowedFd<'_>, signal_router: &SignalRouter) -> rustix::io::Result<()> {
    let patience = signal_router.interrupted().map(|_| &STALL);
    let signals = signal_router.events().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut fds = Vec::from_iter(signals.into_iter().chain([PollFd::new(&fd, PollFlags::OUT)]));
    match poll(&mut fds, patience) {
        Ok(0) => Err(Errno::TIMEDOUT),
        _ => Ok(()),
    }
}

enum Source {
    /// With the reading end of the task's pipe, which tells how much the task left unread.
    File(BorrowedFd<'static>, OwnedFd),
    Keyboard(Arc<Terminal>),
    /// A pipe or socket that the caller's later commands read too, and the same reading end. Bytes
    /// are lent to the task as a copy, and taken from the stream once it has read them.
    Shared {
        stream: BorrowedFd<'static>,
        reader: OwnedFd,
        lent: usize,
    },
}

/// Carries Pinfold's standard input to the task.
pub struct InputPipe {
    source: Source,
    target: Option<OwnedFd>,
    pending: Vec<u8>,
}

impl InputPipe {
    pub fn from_file(
        file: BorrowedFd<'static>,
        writer: OwnedFd,
        reader: OwnedFd,
    ) -> io::Result<Self> {
        ioctl_fionbio(&writer, true)?;
        Ok(Self { source: Source::File(file, reader), target: Some(writer), pending: Vec::new() })
    }

    pub fn from_shared(
        stream: BorrowedFd<'static>,
        writer: OwnedFd,
        reader: OwnedFd,
    ) -> io::Result<Self> {
        ioctl_fionbio(&writer, true)?;
        // With room for one buffer, the pipe can be written only when all of the last has been read.
        rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BUF)?;
        let source = Source::Shared { stream, reader, lent: 0 };
        Ok(Self { source, target: Some(writer), pending: Vec::new() })
    }

    pub fn from_keyboard(terminal: Arc<Terminal>) -> io::Result<Self> {
        let target = Some(terminal.master.try_clone()?);
        Ok(Self { source: Source::Keyboard(terminal), target, pending: Vec::new() })
    }

    /// `None` at the end of the input, and while the keyboard is someone else's.
    pub fn waiting(&self) -> Option<PollFd<'_>> {
        let target = self.target.as_ref()?;
        match &self.source {
            _ if !self.pending.is_empty() => Some(PollFd::new(target, PollFlags::OUT)),
            Source::Shared { lent: 1.., .. } => Some(PollFd::new(target, PollFlags::OUT)),
            Source::File(stream, _) | Source::Shared { stream, .. } => {
                Some(PollFd::new(stream, PollFlags::IN))
            }
            Source::Keyboard(terminal) => {
                terminal.has_keyboard().then(|| PollFd::new(&terminal.outer.fd, PollFlags::IN))
            }
        }
    }

    pub fn pump(&mut self, events: PollFlags) {
        if let (Source::Shared { stream, lent, .. }, Some(target)) =
            (&mut self.source, &self.target)
        {
            skip(*stream, std::mem::take(lent));
            match lend(*stream, target) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => self.target = None,
                Ok(count) => *lent = count,
            }
            return;
        }
        if self.pending.is_empty() && !self.fill(events) {
            self.target = None;
        }
        let Some(target) = &self.target else { return };
        match rustix::io::write(target, &self.pending) {
            Ok(count) => drop(self.pending.drain(..count)),
            Err(Errno::AGAIN | Errno::INTR) if !events.contains(PollFlags::HUP) => {}
            Err(_) => self.target = None,
        }
    }

    /// Reads what is ready, and says whether more can follow.
    fn fill(&mut self, events: PollFlags) -> bool {
        let source = match &self.source {
            Source::File(file, _) => file.as_fd(),
            Source::Keyboard(terminal) if terminal.has_keyboard() => terminal.outer.fd,
            Source::Keyboard(_) | Source::Shared { .. } => return true,
        };
        self.pending.reserve(CHUNK);
        match (rustix::io::read(source, spare_capacity(&mut self.pending)), &self.source) {
            (Err(Errno::AGAIN | Errno::INTR), _) => {}
            // Ctrl-D on a terminal in line mode ends one read, not the terminal.
            (Ok(0), Source::Keyboard(terminal)) if !events.contains(PollFlags::HUP) => {
                self.pending.push(terminal.end_of_file())
            }
            (Ok(0) | Err(_), _) => return false,
            (Ok(_), Source::Keyboard(terminal)) => terminal.typed(&self.pending),
            (Ok(_), _) => {}
        }
        true
    }
}

/// Copies the first bytes of `stream` to the empty pipe `target`, and leaves them in `stream`.
fn lend(stream: BorrowedFd<'_>, target: &OwnedFd) -> rustix::io::Result<usize> {
    let mut bytes = [0; PIPE_BUF];
    match rustix::net::recv(stream, &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Err(Errno::NOTSOCK) => rustix::pipe::tee(stream, target, PIPE_BUF, SpliceFlags::NONBLOCK),
        peeked => rustix::io::write(target, &bytes[..peeked?.0]),
    }
}

/// Drops up to `count` of the bytes that wait in `stream`, and says how many.
fn skip(stream: BorrowedFd<'_>, count: usize) -> usize {
    let count = count.min(PIPE_BUF).min(ioctl_fionread(stream).unwrap_or(0) as usize);
    rustix::io::read(stream, &mut [0; PIPE_BUF][..count]).unwrap_or(0)
}

impl Drop for InputPipe {
    /// Gives back what was read ahead, so that the next reader of the file starts where the task stopped.
    fn drop(&mut self) {
        if let Source::File(file, pipe) = &self.source {
            let unread = ioctl_fionread(pipe).unwrap_or(0) + self.pending.len() as u64;
            let _ = rustix::fs::seek(file, SeekFrom::Current(-(unread as i64)));
        } else if let Source::Shared { stream, reader, lent } = &self.source {
            // A process that outlives the command may be reading too.
            let _ = ioctl_fionbio(reader, true);
            skip(*stream, lent - skip(reader.as_fd(), *lent));
        }
    }
}
