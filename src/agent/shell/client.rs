//! The end of the channel that is inside the shell.

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::{MARK, POINTER, SOCKET};
use crate::agent::channel::{self, Message, Reply};

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error(
        "this agent's shell has no channel to Pinfold ({0}). The channel needs a seccomp \
         listener, Landlock ABI 9 or `--waive sockets`; with none of them, give the agent `pinfold mcp`"
    )]
    Connect(io::Error),
    #[error(transparent)]
    Channel(#[from] channel::Error),
}

/// Whether this process runs in an agent's shell. Some agents clear the environment of what they start.
pub fn is_inside() -> bool {
    std::env::var_os(MARK).is_some() || has_channel()
}

/// Unlike a variable, this cannot be faked by whoever writes a file that a host loads.
pub fn has_channel() -> bool {
    channel().is_some()
}

fn channel() -> Option<OsString> {
    if Path::new(SOCKET).exists() {
        return Some(SOCKET.into());
    }
    std::fs::read(POINTER).ok().map(OsString::from_vec)
}

/// Sends `message`, copies the answer to this process's own streams, and returns its exit code.
pub fn call(message: &Message) -> Result<u8, Unreachable> {
    let socket = connect().map_err(Unreachable::Connect)?;
    match channel::send(&socket, message) {
        // A supervisor that turns a caller away says why before it hangs up.
        Ok(()) | Err(channel::Error::Io(_)) => {}
        Err(error) => return Err(error.into()),
    }
    let mut replies = BufReader::new(&socket);
    loop {
        let copied = match channel::receive(&mut replies)? {
            Reply::Stdout(bytes) => copy(io::stdout(), &bytes),
            Reply::Stderr(bytes) => copy(io::stderr(), &bytes),
            Reply::Exit(code) => return Ok(code),
        };
        match copied {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(128 + libc::SIGPIPE as u8);
            }
            copied => copied.map_err(channel::Error::from)?,
        }
    }
}

fn connect() -> io::Result<UnixStream> {
    let path = std::env::var_os(MARK).or_else(channel).ok_or(io::ErrorKind::NotFound)?;
    // An address holds 108 bytes, and the path may be longer.
    let name = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    UnixStream::connect(format!("/proc/self/fd/{}", name.as_raw_fd()))
}

fn copy(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).and_then(|()| to.flush())
}
