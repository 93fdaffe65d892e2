//! What passes between a session's supervisor and the operator's other processes.
//!
//! A connection begins with a [`Hello`] and gets one [`Reply`]. While a command runs, and after it,
//! the caller may send [`Notice`]s.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::agent::channel::{self, Error};
use crate::project::session::Description;
use crate::sandbox::spec::Stream;

/// More than the kernel lets one program's arguments and variables be.
const MAX_BYTES: usize = 64 << 20;
/// Three streams and a terminal.
const MAX_DESCRIPTORS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub key: Vec<u8>,
    pub order: Order,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the streams that are passed, and then the terminal if there is one.
    Run {
        run: Run,
        stdio: [Stream; 3],
        has_terminal: bool,
    },
    Describe,
    Stop,
    Allow(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    pub argv: Vec<Vec<u8>>,
    /// Absolute.
    pub cwd: Option<Vec<u8>>,
    /// The caller's own, which counts only inside the workspace.
    pub callers_dir: Vec<u8>,
    pub variables: Vec<(Vec<u8>, Vec<u8>)>,
    pub timeout: Option<Duration>,
    /// Fail unless the session is on the agent lane.
    pub as_agent: bool,
    /// Send the receipt even if it says no more than the exit code.
    pub wants_receipt: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Signal(i32),
    /// With the streams that background processes still hold.
    Discard,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The receipt is JSON.
    Ran {
        code: u8,
        receipt: Option<String>,
    },
    Described(Box<Description>),
    Done,
    /// The session is over, and did nothing for this caller.
    Over(String),
    Failed {
        code: u8,
        message: String,
    },
}

pub fn send(socket: &UnixStream, value: &impl Serialize, fds: &[OwnedFd]) -> Result<(), Error> {
    let fds = fds.iter().map(OwnedFd::as_fd).collect();
    channel::send_within(MAX_BYTES, Sending { socket, fds }, value)
}

pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> Result<(T, Vec<OwnedFd>), Error> {
    let mut receiving = Receiving { socket, fds: Vec::new() };
    Ok((channel::receive_within(MAX_BYTES, &mut receiving)?, receiving.fds))
}

/// The descriptors go with the first bytes.
struct Sending<'a> {
    socket: &'a UnixStream,
    fds: Vec<BorrowedFd<'a>>,
}

impl Write for Sending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !self.fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&self.fds)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let bytes = [IoSlice::new(bytes)];
        let sent = rustix::net::sendmsg(self.socket, &bytes, &mut control, SendFlags::NOSIGNAL)?;
        self.fds.clear();
        Ok(sent)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Receiving<'a> {
    socket: &'a UnixStream,
    fds: Vec<OwnedFd>,
}

impl Read for Receiving<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (bytes, flags) = (&mut [IoSliceMut::new(bytes)], RecvFlags::CMSG_CLOEXEC);
        let received = rustix::net::recvmsg(self.socket, bytes, &mut control, flags)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                self.fds.extend(passed);
            }
        }
        self.fds.truncate(MAX_DESCRIPTORS);
        Ok(received.bytes)
    }
}
