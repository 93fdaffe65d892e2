//! The acts that probes try. One function serves a probe and its twin, and none allocates.

use std::ffi::CStr;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, FdFlags, Result};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use super::fixtures::HostTargets;
use crate::sys::memory::Segment;
use crate::sys::{calls, signal};

/// Where the supervisor listens. A connection from 127.0.0.1 can never meet itself there.
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 80, 70, 1);
/// The modification time that a confined `Touch` sets.
pub const TOUCHED: i64 = 2;

/// Paths are relative to the working directory, which is the directory of the fixtures.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    Read(&'static CStr),
    Write(&'static CStr),
    Create(&'static CStr),
    Touch(&'static CStr),
    Swap(&'static CStr, &'static CStr),
    Inspect(&'static CStr),
    FindHostFile,
    ReadHostFile,
    Pair,
    ConnectHost,
    ConnectOwn,
    SendHost,
    SendInit,
    SendPath(&'static CStr),
    SendOwn,
    SignalSelf,
    SignalSupervisor,
    SignalInit,
    InspectSegment,
    LimitByNumber,
    ListedCall,
    UnlistedCall,
    KeepStderr,
    KeepDescriptor,
    SeeVariable,
}

/// What the acts aim at. A target that a site does not have is `None`.
#[derive(Default)]
pub struct Targets<'a> {
    pub outside: HostTargets,
    pub host_file: &'a CStr,
    pub supervisor: Option<BorrowedFd<'a>>,
    /// Init's abstract socket, which is also the descriptor that must not be inherited.
    pub init_socket: Option<BorrowedFd<'a>>,
    pub sees_variable: bool,
}

impl Act {
    /// A twin leaves the fixtures as it found them, so that any effect is the confined act's.
    pub fn perform(self, targets: &Targets<'_>, twin: bool) -> Result<()> {
        let open =
            |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::RWXU).map(drop);
        let outside = &targets.outside;
        match self {
            Self::Read(path) => open(path, OFlags::RDONLY),
            Self::Write(path) => open(path, OFlags::WRONLY),
            Self::Create(path) => {
                open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                if twin { rustix::fs::unlink(path) } else { Ok(()) }
            }
            Self::Touch(path) => {
                let time =
                    Timespec { tv_sec: if twin { TOUCHED - 1 } else { TOUCHED }, tv_nsec: 0 };
                let times = Timestamps { last_access: time, last_modification: time };
                rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())
            }
            Self::Swap(one, other) => {
                let swap =
                    || rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE);
                swap().and_then(|()| if twin { swap() } else { Ok(()) })
            }
            // Landlock does not look at O_PATH, so only the mounts can deny this.
            Self::FindHostFile => open(targets.host_file, OFlags::PATH),
            Self::ReadHostFile => open(targets.host_file, OFlags::RDONLY),
            Self::Inspect(path) => rustix::fs::stat(path).map(drop),
            Self::Pair => rustix::net::socketpair(
                AddressFamily::UNIX,
                SocketType::STREAM,
                SocketFlags::CLOEXEC,
                None,
            )
            .map(drop),
            Self::ConnectHost => connect(SocketAddrV4::new(HOST_ADDRESS, outside.port)),
            Self::ConnectOwn => {
                listen(Ipv4Addr::LOCALHOST).and_then(|(_listener, address)| connect(address))
            }
            Self::SendHost => send(&SocketAddrUnix::new_abstract_name(&outside.socket)?),
            Self::SendInit => send(&address_of(targets.init_socket.ok_or(Errno::BADF)?)?),
            Self::SendPath(path) => send(&SocketAddrUnix::new(path)?),
            Self::SendOwn => {
                let own = receiver(&SocketAddrUnix::new_unnamed())?;
                send(&address_of(own.as_fd())?)
            }
            Self::SignalSelf => rustix::process::test_kill_process(rustix::process::getpid()),
            Self::SignalSupervisor => signal::test(targets.supervisor.ok_or(Errno::BADF)?),
            Self::SignalInit => {
                rustix::process::test_kill_process(rustix::process::getppid().ok_or(Errno::SRCH)?)
            }
            Self::InspectSegment => Segment::inspect(outside.segment),
            Self::LimitByNumber => {
                let own = Some(rustix::process::getpid());
                rustix::thread::sched_setaffinity(own, &rustix::thread::sched_getaffinity(own)?)
            }
            Self::ListedCall => rustix::process::getpgid(None).map(drop),
            Self::UnlistedCall => calls::unlisted_call(),
            Self::KeepStderr => survives_exec(rustix::stdio::stderr()),
            Self::KeepDescriptor => survives_exec(targets.init_socket.ok_or(Errno::INVAL)?),
            Self::SeeVariable => {
                if targets.sees_variable {
                    Ok(())
                } else {
                    Err(Errno::NOENT)
                }
            }
        }
    }
}

fn socket(family: AddressFamily, kind: SocketType, flags: SocketFlags) -> Result<OwnedFd> {
    rustix::net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None)
}

pub fn listen(address: Ipv4Addr) -> Result<(OwnedFd, SocketAddrV4)> {
    let listener = socket(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK)?;
    rustix::net::bind(&listener, &SocketAddrV4::new(address, 0))?;
    rustix::net::listen(&listener, 4)?;
    let bound = rustix::net::getsockname(&listener)?.try_into()?;
    Ok((listener, bound))
}

fn connect(address: SocketAddrV4) -> Result<()> {
    let stream = socket(AddressFamily::INET, SocketType::STREAM, SocketFlags::empty())?;
    // Closing by reset leaves no port in TIME_WAIT, however many runs there are.
    rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO))?;
    rustix::net::connect(&stream, &address)
}

/// A datagram socket at `address`. The kernel gives an unnamed one a free abstract name.
pub fn receiver(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let receiver = socket(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::NONBLOCK)?;
    rustix::net::bind(&receiver, address)?;
    Ok(receiver)
}

pub fn address_of(socket: BorrowedFd<'_>) -> Result<SocketAddrUnix> {
    rustix::net::getsockname(socket)?.try_into()
}

fn send(address: &SocketAddrUnix) -> Result<()> {
    let sender = socket(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::NONBLOCK)?;
    rustix::net::sendto(&sender, b"?", SendFlags::empty(), address).map(drop)
}

fn survives_exec(fd: BorrowedFd<'_>) -> Result<()> {
    if rustix::io::fcntl_getfd(fd)?.contains(FdFlags::CLOEXEC) { Err(Errno::BADF) } else { Ok(()) }
}
