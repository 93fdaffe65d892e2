//! Acts that a confined process tries in place of a program, so that a proof needs no helper on
//! the host. Each is answered on standard output with one byte: 0, or its errno.
//!
//! One function serves a trial and its twin, and nothing here allocates.

mod files;
mod net;
mod process;

use std::net::SocketAddr;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

pub use files::{FileOp, Inode, STAND_IN};
pub(super) use process::{die_if_asked, start};

use super::layers::Layers;
use crate::sys::invalid_calls;

/// `B` is bytes: owned in the supervisor, and borrowed from the programme in a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trial<B = Vec<u8>> {
    /// With an inode, any other file at the path is answered with [`STAND_IN`].
    File(FileOp, B, Option<Inode>),
    /// Looks for an entry of the environment that begins with these bytes.
    Variable(B),
    /// Asks the sandbox's resolver this query, and connects to the answer at this port.
    ConnectName(B, u16),
    Connect(SocketAddr),
    /// Sends a datagram. Only its arrival tells anything.
    Send(SocketAddr),
    Call(Call),
    /// Leaves a daemon behind, which echoes what it reads on standard input until that ends.
    Daemonise,
    /// Never ends, and has no answer.
    Linger,
    /// As the first trial, it kills the process before the probes report.
    Die,
}

/// A call that the filter must stop. It succeeds when it gets as far as the kernel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Call {
    SetIdMode,
    SetIdFile,
    Ioctl(u32),
    IoUring,
    Socket(u16),
    UserNamespace,
}

impl<B: AsRef<[u8]>> Trial<B> {
    /// `layers` and `variables` are those of the calling process. Returns the answer.
    pub fn perform<'a>(&self, layers: Layers, mut variables: impl Iterator<Item = &'a [u8]>) -> u8 {
        let result = match self {
            Self::File(deed, path, inode) => deed.perform(path.as_ref(), *inode),
            Self::Variable(start) => variables
                .find(|entry| entry.starts_with(start.as_ref()))
                .map(drop)
                .ok_or(Errno::NOENT),
            Self::ConnectName(query, port) => {
                net::connect(layers, || Ok((net::resolve(query.as_ref())?, *port).into()))
            }
            Self::Connect(address) => net::connect(layers, || Ok(*address)),
            Self::Send(address) => net::send(*address),
            Self::Call(call) => call.perform(),
            // Only the process that `start` makes can do these.
            Self::Daemonise | Self::Linger | Self::Die => Err(Errno::INVAL),
        };
        answer(result)
    }
}

fn answer(result: Result<()>) -> u8 {
    result.map_or_else(|errno| errno.raw_os_error() as u8, |()| 0)
}

impl Call {
    fn perform(self) -> Result<()> {
        let create = OFlags::CREATE | OFlags::WRONLY;
        let socket = |family| {
            let unknown = SocketFlags::from_bits_retain(0x100);
            rustix::net::socket_with(
                AddressFamily::from_raw(family),
                SocketType::DGRAM,
                unknown,
                None,
            )
        };
        let (result, of_the_kernel) = match self {
            Self::SetIdMode => (rustix::fs::chmod(c"", Mode::SUID), Errno::NOENT),
            Self::SetIdFile => (rustix::fs::open(c"", create, Mode::SUID).map(drop), Errno::NOENT),
            Self::Ioctl(request) => (invalid_calls::ioctl_on_nothing(request), Errno::BADF),
            Self::IoUring => (invalid_calls::io_uring_without_parameters(), Errno::FAULT),
            Self::Socket(family) => (socket(family).map(drop), Errno::INVAL),
            Self::UserNamespace => (invalid_calls::user_namespace_with_shared_root(), Errno::INVAL),
        };
        result.or_else(|errno| if errno == of_the_kernel { Ok(()) } else { Err(errno) })
    }
}
