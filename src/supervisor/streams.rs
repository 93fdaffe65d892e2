//! Decides what a task's standard streams are. A descriptor keeps its rights inside a sandbox: a
//! file's can be chmod-ed and a directory's leads out. So only pipes are passed, and the rest relayed.

use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, MemfdFlags, Stat};
use rustix::net::{AddressFamily, SocketType};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio::{stderr, stdin, stdout};

use super::job::{self, Input, Output};
use super::relay::{InputPipe, OutputPipe, Sink};
use super::terminal::{Keys, Outer};
use crate::identity::Identity;
use crate::sandbox::spec::Stream;

const PIPEFS_MAGIC: u32 = 0x5049_5045;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pipe,
    /// A connected Unix socket. Unlike one for TCP, it cannot be disconnected and aimed elsewhere.
    StreamSocket,
    Terminal,
    Null,
    Other,
}

/// One of Pinfold's own streams.
#[derive(Clone, Copy)]
struct Own {
    fd: BorrowedFd<'static>,
    kind: Kind,
    stat: Stat,
}

impl Own {
    fn inspect(fd: BorrowedFd<'static>) -> io::Result<Self> {
        let stat = rustix::fs::fstat(fd)?;
        let connected = || {
            rustix::net::sockopt::socket_domain(fd) == Ok(AddressFamily::UNIX)
                && rustix::net::getpeername(fd).is_ok()
        };
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Fifo if rustix::fs::fstatfs(fd)?.f_type as u32 == PIPEFS_MAGIC => Kind::Pipe,
            FileType::Socket
                if rustix::net::sockopt::socket_type(fd)? == SocketType::STREAM && connected() =>
            {
                Kind::StreamSocket
            }
            FileType::CharacterDevice if stat.st_rdev == rustix::fs::makedev(1, 3) => Kind::Null,
            FileType::CharacterDevice if rustix::termios::isatty(fd) => Kind::Terminal,
            FileType::Directory => Kind::Null,
            _ => Kind::Other,
        };
        Ok(Self { fd, kind, stat })
    }

    fn is(&self, other: &Self) -> bool {
        (self.stat.st_dev, self.stat.st_ino) == (other.stat.st_dev, other.stat.st_ino)
    }
}

pub struct Streams<'a> {
    pub stdio: [Stream; 3],
    /// The task's ends, one for each [`Stream::Passed`].
    pub passed: Vec<OwnedFd>,
    pub taps: Vec<OutputPipe<'a>>,
    pub feed: Option<InputPipe>,
    pub terminal: Option<Outer>,
    shows_on_terminal: bool,
    /// The task's processes may outlive the caller, who must not be left waiting for a pipe's end.
    outlives: bool,
    identity: Identity,
}

impl<'a> Streams<'a> {
    pub fn arrange(input: Input<'_>, output: Output<'a>, identity: Identity) -> io::Result<Self> {
        Self::arrange_for(input, output, identity, false)
    }

    pub fn arrange_for(
        input: Input<'_>,
        output: Output<'a>,
        identity: Identity,
        outlives: bool,
    ) -> io::Result<Self> {
        let (passed, taps) = (Vec::new(), Vec::new());
        let mut streams = Self {
            stdio: [Stream::Null; 3],
            passed,
            taps,
            feed: None,
            terminal: None,
            shows_on_terminal: false,
            outlives,
            identity,
        };
        streams.stdio[0] = streams.input(input)?;
        let (out, err) = match output {
            Output::Inherit => (Own::inspect(stdout())?, Own::inspect(stderr())?),
            Output::Stderr => Own::inspect(stderr()).map(|own| (own, own))?,
            Output::Capture(capture) => {
                streams.stdio[1] = match input {
                    Input::Conversation(socket) => streams.pass(socket.try_clone_to_owned()?),
                    _ => streams.tap(Sink::Capture(capture, job::Stream::Stdout))?,
                };
                streams.stdio[2] = streams.tap(Sink::Capture(capture, job::Stream::Stderr))?;
                return Ok(streams);
            }
        };
        streams.stdio[1] = streams.output(out)?;
        // Through one pipe, the two streams keep their order.
        streams.stdio[2] = match streams.passed.last() {
            Some(shared) if streams.stdio[1] == Stream::Passed && out.is(&err) => {
                streams.pass(shared.try_clone()?)
            }
            _ => streams.output(err)?,
        };
        let in_pipeline = matches!(Own::inspect(stdout())?.kind, Kind::Pipe | Kind::StreamSocket);
        if let Some(Outer { keys: keys @ Keys::Lines, .. }) = &mut streams.terminal
            && !in_pipeline
            && streams.shows_on_terminal
        {
            *keys = Keys::Raw;
        }
        Ok(streams)
    }

    fn input(&mut self, input: Input<'_>) -> io::Result<Stream> {
        let own = match input {
            Input::Bytes([]) => return Ok(Stream::Null),
            Input::Bytes(bytes) => {
                let mut file =
                    std::fs::File::from(rustix::fs::memfd_create(c"input", MemfdFlags::CLOEXEC)?);
                file.write_all(bytes)?;
                file.rewind()?;
                return Ok(self.pass(file.into()));
            }
            Input::Socket(socket) | Input::Conversation(socket) => {
                return Ok(self.pass(socket.try_clone_to_owned()?));
            }
            Input::Inherit => Own::inspect(stdin())?,
        };
        Ok(match own.kind {
            Kind::Null => Stream::Null,
            // A process that stays must not keep the stream.
            Kind::Pipe | Kind::StreamSocket if self.outlives => {
                let (reader, writer) = self.pipe()?;
                self.feed = Some(InputPipe::from_shared(own.fd, writer, reader.try_clone()?)?);
                self.pass(reader)
            }
            // A relay would read ahead, and take input that was meant for a later command.
            Kind::Pipe | Kind::StreamSocket => self.pass(own.fd.try_clone_to_owned()?),
            Kind::Terminal => {
                self.terminal = Some(Outer { fd: own.fd, screen: own.fd, keys: Keys::Lines });
                Stream::Terminal
            }
            Kind::Other => {
                let (reader, writer) = self.pipe()?;
                self.feed = Some(InputPipe::from_file(own.fd, writer, reader.try_clone()?)?);
                self.pass(reader)
            }
        })
    }

    fn output(&mut self, own: Own) -> io::Result<Stream> {
        match own.kind {
            Kind::Null => Ok(Stream::Null),
            // Only a pipe's owner can open it again as /dev/stdout.
            Kind::Pipe if !self.outlives && own.stat.st_uid == self.identity.user.outside => {
                Ok(self.pass(own.fd.try_clone_to_owned()?))
            }
            Kind::Terminal => {
                let alone = Outer { fd: own.fd, screen: own.fd, keys: Keys::Prompted };
                self.terminal.get_or_insert(alone).screen = own.fd;
                self.shows_on_terminal = true;
                Ok(Stream::Terminal)
            }
            _ => self.tap(Sink::Own(own.fd)),
        }
    }

    fn tap(&mut self, sink: Sink<'a>) -> io::Result<Stream> {
        let (reader, writer) = self.pipe()?;
        self.taps.push(OutputPipe::new(reader, sink)?);
        Ok(self.pass(writer))
    }

    fn pipe(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        if self.identity.switched {
            std::os::unix::fs::fchown(reader.as_fd(), Some(self.identity.user.outside), None)?;
        }
        Ok((reader, writer))
    }

    fn pass(&mut self, fd: OwnedFd) -> Stream {
        self.passed.push(fd);
        Stream::Passed
    }
}
