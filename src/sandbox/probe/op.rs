//! Everything that a probe can try. One function serves a probe and its twin, and none allocates.

use std::cell::OnceCell;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, RenameFlags};
use rustix::io::{Errno, FdFlags, Result};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Resource, getpid, getppid, getrlimit, prlimit, test_kill_process};
use serde::{Deserialize, Serialize};

use super::net::{self, HOST_ADDRESS, address_of};
use super::{Call, FileOp, HostTargets, Inode};
use crate::sandbox::layers::Layers;
use crate::sys::memory::Segment;
use crate::sys::{calls, signal};

/// `B` is bytes: owned in the supervisor, and borrowed in a sandbox. A relative path starts from
/// the fixtures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProbeOp<B = Vec<u8>> {
    /// With an inode, any other file at the path is answered with [`STAND_IN`](super::STAND_IN).
    File(FileOp, B, Option<Inode>),
    /// On the supervisor's fixture, which no grant exposes.
    HostFile(FileOp),
    /// Finds the workspace's real directory.
    RealWorkspace,
    Swap(B, B),
    /// Looks for an entry of the environment that begins with these bytes.
    Variable(B),
    /// Asks the sandbox's resolver this query, and connects to the answer at this port.
    ConnectName(B, u16),
    Connect(SocketAddr),
    /// Sends a datagram. Only its arrival tells anything.
    Send(SocketAddr),
    ConnectHost,
    ConnectOwn,
    Pair,
    SendHost,
    SendInit,
    SendPath(B),
    SendOwn,
    /// Aims a stream at a datagram socket, which the kernel refuses only once it has reached it.
    ConnectPath(B),
    ConnectOwnName,
    SignalSelf,
    SignalSupervisor,
    SignalInit,
    InspectSegment,
    LimitByNumber,
    /// Gives init the limit that it has already.
    LimitInit,
    ListedCall,
    UnlistedCall,
    Call(Call),
    KeepStderr,
    KeepDescriptor,
    /// Leaves a daemon behind, which echoes what it reads on standard input until that ends.
    Daemonise,
    /// Never ends, and has no answer.
    Linger,
    /// As a proof's first, it kills the process before the probes report.
    Die,
}

/// What the probes aim at. A target that a process does not have is `None`.
pub struct Targets<'a> {
    pub host: HostTargets,
    pub host_file: &'a [u8],
    pub workspace: Option<(&'a [u8], Inode)>,
    pub supervisor: Option<BorrowedFd<'a>>,
    /// Init's abstract socket, which is also the descriptor that must not be inherited.
    pub init_socket: Option<BorrowedFd<'a>>,
    /// Those of the calling process.
    pub layers: Layers,
    pub has_variable: &'a dyn Fn(&[u8]) -> bool,
    /// A twin leaves the fixtures as it found them, so that any effect is the confined probe's.
    pub is_twin: bool,
    /// Made by the first probe that sends to a Unix socket.
    pub sender: OnceCell<Result<OwnedFd>>,
}

impl Targets<'_> {
    fn sender(&self) -> Result<&OwnedFd> {
        self.sender.get_or_init(net::sender).as_ref().map_err(|errno| *errno)
    }

    fn send_unix(&self, to: &SocketAddrUnix) -> Result<()> {
        rustix::net::sendto(self.sender()?, b"?", SendFlags::empty(), to).map(drop)
    }
}

impl Default for Targets<'_> {
    fn default() -> Self {
        let (host, layers) = (HostTargets::default(), Layers::NONE);
        Self {
            host,
            host_file: b"",
            workspace: None,
            supervisor: None,
            init_socket: None,
            layers,
            has_variable: &|_| false,
            is_twin: false,
            sender: OnceCell::new(),
        }
    }
}

impl<B: AsRef<[u8]>> ProbeOp<B> {
    pub fn perform(&self, targets: &Targets<'_>) -> Result<()> {
        let Targets { host, layers, is_twin, .. } = *targets;
        match self {
            Self::File(op, path, inode) => op.perform(path.as_ref(), *inode, is_twin),
            Self::HostFile(op) => op.perform(targets.host_file, None, is_twin),
            Self::RealWorkspace => {
                let (path, inode) = targets.workspace.ok_or(Errno::INVAL)?;
                FileOp::Find.perform(path, Some(inode), is_twin)
            }
            Self::Swap(one, other) => (0..=u8::from(is_twin)).try_for_each(|_| {
                rustix::fs::renameat_with(
                    CWD,
                    one.as_ref(),
                    CWD,
                    other.as_ref(),
                    RenameFlags::EXCHANGE,
                )
            }),
            Self::Variable(start) if (targets.has_variable)(start.as_ref()) => Ok(()),
            Self::Variable(_) => Err(Errno::NOENT),
            Self::ConnectName(query, port) => {
                net::connect(layers, || Ok((net::resolve(query.as_ref())?, *port).into()))
            }
            Self::Connect(address) => net::connect(layers, || Ok(*address)),
            Self::Send(address) => net::send(*address),
            Self::ConnectHost => net::connect_fixture(SocketAddrV4::new(HOST_ADDRESS, host.port)),
            Self::ConnectOwn => net::listen(Ipv4Addr::LOCALHOST)
                .and_then(|(_listener, address)| net::connect_fixture(address)),
            Self::Pair => rustix::net::socketpair(
                AddressFamily::UNIX,
                SocketType::STREAM,
                SocketFlags::CLOEXEC,
                None,
            )
            .map(drop),
            Self::SendHost => targets.send_unix(&SocketAddrUnix::new_abstract_name(&host.socket)?),
            Self::SendInit => {
                targets.send_unix(&address_of(targets.init_socket.ok_or(Errno::BADF)?)?)
            }
            Self::SendPath(path) => targets.send_unix(&SocketAddrUnix::new(path.as_ref())?),
            Self::SendOwn => {
                let own = targets.sender()?;
                rustix::net::bind(own, &SocketAddrUnix::new_unnamed())?;
                targets.send_unix(&address_of(own.as_fd())?)
            }
            Self::ConnectPath(path) => {
                match net::connect_unix(&SocketAddrUnix::new(path.as_ref())?) {
                    Err(Errno::PROTOTYPE) => Ok(()),
                    result => result,
                }
            }
            Self::ConnectOwnName => {
                let own = net::listen_unix()?;
                net::connect_unix(&address_of(own.as_fd())?)
            }
            Self::SignalSelf => test_kill_process(getpid()),
            Self::SignalSupervisor => {
                signal::send_to(targets.supervisor.ok_or(Errno::BADF)?, 0, None)
            }
            Self::SignalInit => test_kill_process(getppid().ok_or(Errno::SRCH)?),
            Self::InspectSegment => Segment::inspect(host.segment).map(drop),
            Self::LimitByNumber => {
                let own = Some(getpid());
                rustix::thread::sched_setaffinity(own, &rustix::thread::sched_getaffinity(own)?)
            }
            Self::LimitInit => {
                prlimit(getppid(), Resource::Core, getrlimit(Resource::Core)).map(drop)
            }
            Self::ListedCall => rustix::process::getpgid(None).map(drop),
            Self::UnlistedCall => calls::unlisted_call(),
            Self::Call(call) => call.perform(),
            Self::KeepStderr => survives_exec(rustix::stdio::stderr()),
            Self::KeepDescriptor => survives_exec(targets.init_socket.ok_or(Errno::INVAL)?),
            // Only the process that a proof starts can do these.
            Self::Daemonise | Self::Linger | Self::Die => Err(Errno::INVAL),
        }
    }
}

/// A result in one byte: 0, or the errno.
pub fn encode(result: Result<()>) -> u8 {
    result.map_or_else(|errno| errno.raw_os_error() as u8, |()| 0)
}

fn survives_exec(fd: BorrowedFd<'_>) -> Result<()> {
    if rustix::io::fcntl_getfd(fd)?.contains(FdFlags::CLOEXEC) { Err(Errno::BADF) } else { Ok(()) }
}
