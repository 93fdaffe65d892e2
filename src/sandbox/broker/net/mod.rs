//! The task's sockets, where there is no network namespace. [`namespace`] has the other case.
//!
//! The task never holds a socket that it can aim. The broker makes each stream socket, keeps a
//! copy, and binds and connects that copy to an address that it has copied. A datagram socket is one
//! end of a sequenced pair, which ignores addresses. So the descriptor numbers and the memory that
//! another thread can swap only choose among the task's own sockets, and no call that the kernel
//! runs for the task takes an address that matters.

mod address;
mod datagram;
mod dial;
mod message;
mod namespace;
mod options;
mod ports;
mod stream;
mod table;
mod unix;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{Timespec, epoll};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::request::{Reply, Request, Served, Stop};
use address::Address;
pub use dial::Attempt;
pub use ports::Ports;
pub(super) use stream::Connecting;
use table::{Kind, Table};

/// The kernel may run the call, since it takes no address or ignores the one that it is given.
const HARMLESS: Stop = Stop::Pass(Errno::NOTSOCK);

/// Of the waiting calls that have `SO_SNDTIMEO`, and of narrowed processes' names.
const MAX_REMEMBERED: usize = 1024;

/// What lies beyond the task's loopback.
pub trait Outside: Send + Sync {
    /// Whether this address of the loopback leads to the host's or to another sandbox's.
    fn takes(&self, address: SocketAddr) -> bool;
    fn connect(&self, attempt: Attempt);
    /// Nothing of the task's was at this address of its loopback.
    fn unanswered(&self, address: SocketAddr);
    fn query(&self, bytes: Vec<u8>, reply: Box<dyn FnOnce(Vec<u8>) + Send>);
}

/// What stands in for a network namespace.
#[derive(Clone)]
pub struct Inet {
    pub ports: Arc<Ports>,
    pub outside: Arc<dyn Outside>,
    /// Files of the resolver's that the task reads in place of the host's.
    pub files: Arc<[(&'static str, String)]>,
}

pub enum Network {
    Host(Inet),
    /// Makes a sequenced pair in the task's namespace. One of the host's would tell its interfaces.
    Namespace(Box<dyn Fn() -> Result<[OwnedFd; 2]> + Send>),
}

pub struct Config {
    pub network: Network,
    /// The host's Unix sockets that the task may reach.
    pub granted: Vec<PathBuf>,
}

pub(super) struct Net {
    network: Network,
    table: Table,
    pub connecting: Connecting,
    unix: unix::Names,
    waiting_room: Option<dial::WaitingRoom>,
    /// When each `connect` with a time limit began to wait.
    timed: BTreeMap<u64, Instant>,
    /// The mark of the process that bound each of these abstract names.
    narrowed: BTreeMap<Vec<u8>, u64>,
    events: OwnedFd,
}

impl Net {
    pub fn new(Config { network, granted }: Config) -> Result<Self> {
        Ok(Self {
            network,
            table: Table::default(),
            unix: unix::Names::new(granted),
            connecting: Connecting::default(),
            waiting_room: None,
            timed: BTreeMap::new(),
            narrowed: BTreeMap::new(),
            events: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        })
    }

    fn inet(&self) -> Result<Inet> {
        match &self.network {
            Network::Host(inet) => Ok(inet.clone()),
            Network::Namespace(_) => Err(Errno::AFNOSUPPORT),
        }
    }

    fn has_namespace(&self) -> bool {
        matches!(self.network, Network::Namespace(_))
    }

    pub fn events(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    pub fn on_event(&mut self) -> Result<()> {
        let mut events = Vec::with_capacity(64);
        let room = rustix::buffer::spare_capacity(&mut events);
        epoll::wait(&self.events, room, Some(&Timespec::default()))?;
        for event in events {
            self.on_datagram_event(event.data.u64(), event.flags);
        }
        Ok(())
    }

    /// What stands in for the host's file at this very path.
    pub fn file(&self, path: &[u8]) -> Option<&str> {
        let Network::Host(Inet { files, .. }) = &self.network else { return None };
        files.iter().find(|(at, _)| at.as_bytes() == path).map(|(_, content)| content.as_str())
    }

    /// `None` when the call is not about a socket.
    #[allow(non_upper_case_globals, reason = "the C library names the calls")]
    pub(super) fn serve(&mut self, request: &mut Request) -> Option<Served<Reply>> {
        use libc::*;
        let [_, b, c, d, ..] = request.notification.arguments;
        let done = |result: Result<()>| Ok(result.map(|()| Reply::Success)?);
        Some(match request.notification.call {
            SYS_socket => self.socket(request).map_err(Stop::Fail),
            SYS_socketpair => done(self.datagram_pair(request, b as u32, d)),
            SYS_bind if self.has_namespace() => Address::read(request, b, c)
                .map_err(Stop::Pass)
                .and_then(|at| self.bind_in_namespace(request, at))
                .map(|()| Reply::Success),
            SYS_connect if self.has_namespace() => Address::read(request, b, c)
                .map_err(Stop::Fail)
                .and_then(|to| self.connect_in_namespace(request, to))
                .map_err(never_pass),
            SYS_bind => self.bind(request, b, c).map_err(never_pass),
            SYS_listen => done(self.listen(request, b as i32)),
            SYS_connect => self.connect(request, b, c).map_err(never_pass),
            SYS_getsockname => self.name(request, false, b, c),
            SYS_getpeername => self.name(request, true, b, c),
            SYS_sendto | SYS_sendmsg | SYS_sendmmsg => self.send(request),
            SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg => self.receive(request),
            SYS_getsockopt => self.get_option(request),
            SYS_setsockopt => self.set_option(request),
            SYS_ioctl if options::asks_for_interface(b) => options::interface(request, b, c),
            _ => return None,
        })
    }

    fn socket(&mut self, request: &Request) -> Result<Reply> {
        let [family, kind, protocol, ..] = request.notification.arguments.map(|word| word as u32);
        let family = AddressFamily::from_raw(family.try_into().map_err(|_| Errno::AFNOSUPPORT)?);
        let (kind, flags) = split_type(kind)?;
        let close_on_exec = flags.contains(SocketFlags::CLOEXEC);
        let open =
            move |kind| rustix::net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None);
        self.make_room(request)?;
        let socket = match (family, kind, protocol as i32) {
            (AddressFamily::NETLINK, _, libc::NETLINK_ROUTE) => {
                let file = open(kind)?;
                rustix::net::bind(&file, &SocketAddrNetlink::new(0, 0))?;
                return Ok(Reply::File { file, close_on_exec, executable: false });
            }
            (AddressFamily::UNIX, SocketType::STREAM | SocketType::SEQPACKET, _) => {
                // Landlock tells a narrowed process's own sockets by the domain that made them.
                request.act(move || open(kind))?
            }
            (AddressFamily::UNIX, SocketType::DGRAM | SocketType::RAW, _)
            | (
                AddressFamily::INET | AddressFamily::INET6,
                SocketType::DGRAM,
                0 | libc::IPPROTO_UDP,
            ) => {
                return self.datagram_socket(request, family, flags);
            }
            (
                AddressFamily::INET | AddressFamily::INET6,
                SocketType::STREAM,
                0 | libc::IPPROTO_TCP,
            ) => ports::on_loopback(open(kind)?)?,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let socket = Arc::new(socket);
        let number = request.listener.add_file(request.notification, &socket, None, close_on_exec);
        self.table.keep(&socket, family, (request.thread(), number? as i32), Kind::Stream)?;
        Ok(Reply::Sent)
    }

    fn bind(&mut self, request: &mut Request, address: u64, length: u64) -> Served<Reply> {
        let (inode, address) = (inode(request)?, Address::read(request, address, length)?);
        match (self.table.kept.get(&inode).map(|kept| &kept.kind), address) {
            // It was bound when it was made.
            (None, Address::Netlink) => {}
            (Some(Kind::Stream), address) => self.bind_stream(request, inode, address)?,
            (Some(Kind::Datagram(_)), address) => self.bind_datagram(request, inode, address)?,
            _ => return Err(Errno::INVAL.into()),
        }
        Ok(Reply::Success)
    }

    fn connect(&mut self, request: &Request, address: u64, length: u64) -> Served<Reply> {
        let (inode, address) = (inode(request)?, Address::read(request, address, length)?);
        match (self.table.kept.get(&inode).map(|kept| &kept.kind), address) {
            (None, Address::Netlink) => Ok(Reply::Success),
            (None, _) => Err(Errno::ISCONN.into()),
            (Some(Kind::Datagram(_)), address) => self.connect_datagram(request, inode, address),
            (Some(_), address) => self.connect_stream(request, inode, address),
        }
    }

    /// Where the real address is not the one that the task used, the broker answers.
    fn name(&mut self, request: &Request, of_peer: bool, at: u64, length: u64) -> Served<Reply> {
        let inode = inode(request).map_err(Stop::Pass)?;
        let inet = self.inet();
        let address = match self.table.datagram(inode) {
            Some(datagram) if of_peer => datagram.peer_name().ok_or(Errno::NOTCONN)?,
            Some(datagram) => datagram.name(),
            None if of_peer => match self.table.kept.get(&inode) {
                Some(kept) if !kept.is_connected() => return Err(Errno::NOTCONN.into()),
                _ => self.table.shown(inode).and_then(|it| it.peer.clone()).ok_or(HARMLESS)?,
            },
            None => {
                if let (None, Ok(inet)) = (self.table.shown(inode), inet) {
                    for (accepted, local) in inet.ports.accepted() {
                        self.table.show(accepted).local = Some(Address::Inet(local));
                    }
                }
                self.table.shown(inode).and_then(|it| it.local.clone()).ok_or(HARMLESS)?
            }
        };
        Memory::of(request)?.write_sized(at, length, &address.to_bytes())?;
        Ok(Reply::Success)
    }
}

/// The kernel would run these calls on whatever the number and the address have become.
fn never_pass(stop: Stop) -> Stop {
    Stop::Fail(stop.errno())
}

fn split_type(bits: u32) -> Result<(SocketType, SocketFlags)> {
    const TYPE: u32 = 0xf;
    let flags = SocketFlags::from_bits_retain(bits & !TYPE);
    if !(SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).contains(flags) {
        return Err(Errno::INVAL);
    }
    Ok((SocketType::from_raw(bits & TYPE), flags))
}

/// Of the socket that is the call's first argument.
fn inode(request: &Request) -> Result<u64> {
    match request.notification.arguments[0] as i32 {
        ..0 => Err(Errno::BADF),
        fd => {
            table::inode_in(&request.state.proc.path(request.thread(), fd)?).ok_or(Errno::NOTSOCK)
        }
    }
}

/// The caller's memory, and never that of a later owner of its number.
struct Memory<'a>(OwnedFd, &'a crate::sys::notify::Notification);

impl<'a> Memory<'a> {
    fn of(request: &Request<'a>) -> Result<Self> {
        let file = request.state.proc.file(request.thread(), "mem", OFlags::WRONLY)?;
        request.still_waits()?;
        Ok(Self(file, request.notification))
    }

    fn write(&self, at: u64, bytes: &[u8]) -> Result<()> {
        match rustix::io::pwrite(&self.0, bytes, at) {
            Ok(written) if written == bytes.len() => Ok(()),
            _ => Err(Errno::FAULT),
        }
    }

    /// Writes as much as the `socklen_t` at `length` has room for, and the whole length there.
    fn write_sized(&self, at: u64, length: u64, bytes: &[u8]) -> Result<()> {
        let mut room = [0; 4];
        self.1.read(length, &mut room)?;
        let room = usize::try_from(i32::from_ne_bytes(room)).map_err(|_| Errno::INVAL)?;
        self.write(at, &bytes[..room.min(bytes.len())])?;
        self.write(length, &(bytes.len() as u32).to_ne_bytes())
    }
}

/// The answer to a call that would block.
fn wait(request: &Request) -> Result<Reply> {
    if request.state.proc.is_signalled(request.thread())? {
        return Err(super::open::RESTART_OR_INTERRUPT);
    }
    Ok(Reply::Later(None))
}

fn blocks(socket: &OwnedFd) -> Result<bool> {
    Ok(!rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))
}
