//! The streams of a session's command. Whoever asks for it carries them, which may be another process.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::OpenptFlags;

use crate::host::Host;
use crate::identity::Identity;
use crate::sandbox::spec::Stream;
use crate::supervisor::job::{Input, Output};
use crate::supervisor::pumps::Pumps;
use crate::supervisor::streams::Streams;

/// The command's ends.
pub struct Stdio {
    pub kinds: [Stream; 3],
    pub has_terminal: bool,
    /// One for each [`Stream::Passed`], and then the terminal.
    pub passed: Vec<OwnedFd>,
}

impl Stdio {
    pub fn arrange<'a>(
        host: &Host,
        input: Input<'_>,
        output: Output<'a>,
    ) -> io::Result<(Self, Pumps<'a>)> {
        let mut streams = Streams::arrange_for(input, output, Identity::of_caller(host), true)?;
        let mut passed = std::mem::take(&mut streams.passed);
        let (master, terminal) = streams.terminal.map(|_| open_terminal()).transpose()?.unzip();
        passed.extend(terminal);
        let stdio = Self { kinds: streams.stdio, has_terminal: master.is_some(), passed };
        Ok((stdio, Pumps::new(streams, master)?))
    }

    /// Only a pipe's owner can open it again as /dev/stdout.
    pub(super) fn give_to(&self, identity: Identity) -> io::Result<()> {
        for fd in self.passed.iter().filter(|_| identity.switched) {
            std::os::unix::fs::fchown(fd, Some(identity.user.outside), None)?;
        }
        Ok(())
    }
}

fn open_terminal() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, terminal))
}

/// Reads and drops what background processes still write, so that they neither wait nor die of SIGPIPE.
pub fn discard(streams: Vec<OwnedFd>) {
    for stream in streams {
        let read = move || {
            rustix::io::ioctl_fionbio(&stream, false)?;
            io::copy(&mut File::from(stream), &mut io::sink())
        };
        // With no thread to be had, the writer learns that its reader has gone.
        let _ =
            std::thread::Builder::new().name("discard".into()).stack_size(128 << 10).spawn(read);
    }
}
