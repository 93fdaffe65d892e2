//! Datagram sockets, which no packet stands behind. The task has one end of a sequenced pair, and
//! the broker passes what it sends to another of the task's, to the resolver or to a granted socket.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use rustix::event::epoll::{self, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use super::address::{Address, localhost, spelt_for, wildcard};
use super::ports::is_of_host;
use super::table::Kind;
use super::unix::Key;
use super::{Memory, Net, Network, split_type};
use crate::lock::locked;
use crate::sandbox::broker::request::{Reply, Request, Served};
use crate::sandbox::loopback;

/// More than the kernel lets a datagram hold by default.
pub const MAX_BYTES: usize = 1 << 18;
const MAX_UDP_BYTES: usize = 65_507;
const DNS_PORT: u16 = 53;
const SPARE_PORTS: std::ops::Range<u16> = 32_768..61_000;
/// The broker's filter hands over the calls that keep an address in a struct only for the last
/// 64 descriptor numbers of every 1,024, so that a connection's data is not slowed.
const BLOCK: i32 = 1024;
const WATCHED: i32 = 64;

pub struct Datagram {
    pub family: AddressFamily,
    pub inbox: Arc<Inbox>,
    local: Option<Address>,
    key: Option<Key>,
    /// A real socket, which holds a Unix name and takes no datagram.
    holder: Option<Arc<OwnedFd>>,
    peer: Option<(Address, Route)>,
    pub v6_only: bool,
    pub shares_port: bool,
    /// Its peer had no room for what it has written.
    stalled: bool,
    /// A call that waits for a datagram, and when it began.
    pub waiting: Option<(u64, Instant)>,
}

#[derive(Clone)]
pub enum Route {
    Inet(SocketAddr),
    Own(Key),
    Granted(Arc<OwnedFd>),
}

/// The broker's end of the pair, and the source and length of each datagram that it has sent.
pub struct Inbox {
    end: OwnedFd,
    sources: Mutex<VecDeque<(Address, usize)>>,
}

fn real_socket() -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)
}

/// A free number that the filter watches, well above those that the task is about to be given.
fn watched_number(request: &Request) -> Option<i32> {
    let is_free = |fd: &i32| request.state.proc.path(request.thread(), *fd) == Err(Errno::BADF);
    let ends = (1..=64).map(|block| block * BLOCK).filter(|end| is_free(&(end - 2 * WATCHED)));
    ends.take(1).flat_map(|end| (end - WATCHED..end).rev()).find(is_free)
}

impl Inbox {
    pub fn sources(&self) -> MutexGuard<'_, VecDeque<(Address, usize)>> {
        locked(&self.sources)
    }

    fn deliver(&self, from: Address, bytes: &[u8]) -> Result<()> {
        /// More than the pair can hold, so the oldest were read by calls that want no address.
        const MAX_SOURCES: usize = 1 << 14;
        let mut sources = self.sources();
        rustix::net::send(&self.end, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
        if sources.len() == MAX_SOURCES {
            sources.pop_front();
        }
        sources.push_back((from, bytes.len()));
        Ok(())
    }

    fn is_closed(&self) -> bool {
        let mut end = [PollFd::new(&self.end, PollFlags::RDHUP)];
        poll(&mut end, Some(&Timespec::default())) == Ok(1)
    }
}

impl Datagram {
    pub fn name(&self) -> Address {
        match (&self.local, &self.peer) {
            (Some(Address::Inet(at)), Some((_, Route::Inet(to)))) if at.ip().is_unspecified() => {
                Address::Inet(spelt_for(self.family, (localhost(to.ip()), at.port()).into()))
            }
            (Some(Address::Inet(at)), _) => Address::Inet(spelt_for(self.family, *at)),
            (Some(local), _) => local.clone(),
            (None, _) if self.family == AddressFamily::UNIX => Address::Unnamed,
            (None, _) => Address::Inet(wildcard(self.family)),
        }
    }

    pub fn peer_name(&self) -> Option<Address> {
        self.peer.as_ref().map(|(name, _)| name.clone())
    }

    pub fn route(&self) -> Option<Route> {
        self.peer.as_ref().map(|(_, route)| route.clone())
    }

    fn port(&self) -> Option<u16> {
        if let Some(Address::Inet(at)) = self.local { Some(at.port()) } else { None }
    }

    fn is_at(&self, to: SocketAddr) -> bool {
        let Some(Address::Inet(at)) = self.local else { return false };
        let has_family = at.is_ipv6() == to.is_ipv6() || (at.is_ipv6() && !self.v6_only);
        at.port() == to.port() && (at.ip() == to.ip() || (at.ip().is_unspecified() && has_family))
    }
}

impl Net {
    fn sequenced_pair(&self, flags: SocketFlags) -> Result<[OwnedFd; 2]> {
        let pair = match &self.network {
            Network::Host(_) => loopback::pair(),
            Network::Namespace(make) => make(),
        }?;
        if flags.contains(SocketFlags::NONBLOCK) {
            pair.iter().try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
        }
        Ok(pair)
    }

    /// Stands in for a pair of datagram sockets, either of which could be aimed elsewhere.
    pub fn datagram_pair(&self, request: &Request, kind: u32, numbers_at: u64) -> Result<()> {
        let (_, flags) = split_type(kind)?;
        let memory = Memory::of(request)?;
        for (end, offset) in self.sequenced_pair(flags)?.iter().zip([0, 4]) {
            let close_on_exec = flags.contains(SocketFlags::CLOEXEC);
            let number = request.listener.lend_file(request.notification, end, close_on_exec)?;
            memory.write(numbers_at.wrapping_add(offset), &(number as i32).to_ne_bytes())?;
        }
        Ok(())
    }

    pub fn datagram_socket(
        &mut self,
        request: &Request,
        family: AddressFamily,
        flags: SocketFlags,
    ) -> Result<Reply> {
        let [theirs, end] = self.sequenced_pair(flags)?;
        let key = epoll::EventData::new_u64(rustix::fs::fstat(&theirs)?.st_ino);
        let room =
            if family == AddressFamily::UNIX { EventFlags::OUT } else { EventFlags::empty() };
        epoll::add(&self.events, &end, key, EventFlags::IN | EventFlags::ET | room)?;
        let datagram = Datagram {
            family,
            inbox: Arc::new(Inbox { end, sources: Mutex::default() }),
            local: None,
            key: None,
            holder: None,
            peer: None,
            v6_only: false,
            shares_port: false,
            stalled: false,
            waiting: None,
        };
        let process = request.state.proc.process(request.thread())?;
        let close_on_exec = flags.contains(SocketFlags::CLOEXEC);
        let add = |at| request.listener.add_file(request.notification, &theirs, at, close_on_exec);
        // A number above the task's limit is refused.
        let number = add(watched_number(request)).or_else(|_| add(None))? as i32;
        self.table.keep(
            &theirs.into(),
            family,
            (process, number),
            Kind::Datagram(datagram.into()),
        )?;
        Ok(Reply::Sent)
    }

    pub fn bind_datagram(&mut self, request: &mut Request, inode: u64, at: Address) -> Served<()> {
        let this =
            self.table.datagram(inode).filter(|it| it.local.is_none()).ok_or(Errno::INVAL)?;
        if this.family == AddressFamily::UNIX {
            // Something real takes the name, for as long as the stand-in has it.
            self.sweep(
                &request.state.proc,
                |it| matches!(&it.kind, Kind::Datagram(it) if it.key.is_some()),
            );
            let holder = Arc::new(request.act(real_socket)?);
            rustix::net::shutdown(&holder, Shutdown::Read)?;
            let (local, key) = self.unix.bind(request, Arc::clone(&holder), at)?;
            let this = self.table.datagram(inode).ok_or(Errno::BADF)?;
            (this.local, this.key, this.holder) = (Some(local), Some(key), Some(holder));
            return Ok(());
        }
        let (mut at, shares, v6_only) = (at.inet(this.family)?, this.shares_port, this.v6_only);
        if !at.ip().is_loopback() && !at.ip().is_unspecified() {
            at.set_ip(
                Some(at.ip())
                    .filter(|ip| is_of_host(*ip))
                    .map(localhost)
                    .ok_or(Errno::ADDRNOTAVAIL)?,
            );
        }
        let clashes = |other: &Datagram| {
            let Some(Address::Inet(theirs)) = other.local else { return false };
            let has_family = at.is_ipv6() == theirs.is_ipv6() || (at.is_ipv6() && !v6_only);
            let covers = at.ip().is_unspecified() && has_family && at.port() == theirs.port();
            (covers || other.is_at(at)) && !(shares && other.shares_port)
        };
        self.sweep(&request.state.proc, |it| matches!(&it.kind, Kind::Datagram(it) if clashes(it)));
        if self.table.datagrams().any(|(_, other)| clashes(other)) {
            return Err(Errno::ADDRINUSE.into());
        }
        Ok(self.give_address(inode, at)?)
    }

    fn give_address(&mut self, inode: u64, mut at: SocketAddr) -> Result<()> {
        if at.port() == 0 {
            let start = inode as usize % SPARE_PORTS.len();
            let mut ports = SPARE_PORTS.cycle().skip(start).take(SPARE_PORTS.len());
            let is_free =
                |port: &u16| self.table.datagrams().all(|(_, it)| it.port() != Some(*port));
            at.set_port(ports.find(is_free).ok_or(Errno::ADDRINUSE)?);
        }
        self.table.datagram(inode).ok_or(Errno::BADF)?.local = Some(Address::Inet(at));
        Ok(())
    }

    pub fn connect_datagram(
        &mut self,
        request: &Request,
        inode: u64,
        to: Address,
    ) -> Served<Reply> {
        self.forward(inode);
        let peer = match to {
            Address::Unspecified => None,
            to => Some((to.clone(), self.route(request, inode, &to)?)),
        };
        self.table.datagram(inode).ok_or(Errno::BADF)?.peer = peer;
        Ok(Reply::Success)
    }

    /// Where datagrams to this address go, if anywhere. It gives a UDP socket its port.
    pub fn route(&mut self, request: &Request, inode: u64, to: &Address) -> Served<Route> {
        let this = self.table.datagram(inode).ok_or(Errno::BADF)?;
        let (family, is_bound) = (this.family, this.local.is_some());
        if family == AddressFamily::UNIX {
            let target = self.unix.find(request, to)?;
            let (key, is_granted) = (target.key.clone(), target.is_granted);
            if !is_granted && self.table.datagrams().all(|(_, it)| it.key.as_ref() != Some(&key)) {
                return Err(Errno::CONNREFUSED.into());
            }
            // Also for the task's own, since the caller may have narrowed itself.
            let socket = real_socket()?;
            let socket = request.act(move || target.connect(&socket).map(|()| socket))?;
            return Ok(if is_granted { Route::Granted(socket.into()) } else { Route::Own(key) });
        }
        let mut to = to.inet(family)?;
        // Whichever resolver the host's files name, the gateway answers for it.
        if !to.ip().is_loopback() && to.port() != DNS_PORT {
            if !to.ip().is_unspecified() && !is_of_host(to.ip()) {
                return Err(Errno::NETUNREACH.into());
            }
            to.set_ip(localhost(to.ip()));
        }
        if !is_bound {
            self.give_address(inode, wildcard(family))?;
        }
        Ok(Route::Inet(to))
    }

    /// `EAGAIN` means that a Unix socket has no room. UDP drops what does not fit.
    pub fn pass_on(&mut self, inode: u64, route: &Route, bytes: &[u8]) -> Result<()> {
        let this = self.table.datagram(inode).ok_or(Errno::BADF)?;
        let (name, family, inbox) = (this.name(), this.family, Arc::clone(&this.inbox));
        let to = match route {
            Route::Granted(socket) => {
                return rustix::net::send(socket, bytes, SendFlags::NOSIGNAL).map(drop);
            }
            Route::Own(key) => {
                let other = self.table.datagrams().find(|(_, it)| it.key.as_ref() == Some(key));
                return other.ok_or(Errno::CONNREFUSED)?.1.inbox.deliver(name, bytes);
            }
            Route::Inet(_) if bytes.len() > MAX_UDP_BYTES => return Err(Errno::MSGSIZE),
            Route::Inet(to) => *to,
        };
        let mut from = name.inet(family)?;
        if from.ip().is_unspecified() {
            from.set_ip(localhost(to.ip()));
        }
        let hears = |other: &Datagram| match other.peer {
            Some((_, Route::Inet(peer))) => other.is_at(to) && peer == from,
            _ => other.is_at(to),
        };
        // Of those that share a port, the newest is the likeliest to be open.
        match self.table.datagrams().filter(|(_, it)| hears(it)).max_by_key(|(inode, _)| *inode) {
            Some((_, other)) => {
                _ = other.inbox.deliver(Address::Inet(spelt_for(other.family, from)), bytes)
            }
            None if to.port() == DNS_PORT => {
                let server = Address::Inet(spelt_for(family, to));
                let reply = move |bytes: Vec<u8>| _ = inbox.deliver(server, &bytes);
                self.inet()?.outside.query(bytes.into(), Box::new(reply));
            }
            None => {}
        }
        Ok(())
    }

    pub fn on_datagram_event(&mut self, inode: u64, events: EventFlags) {
        self.forward(inode);
        if events.contains(EventFlags::OUT) {
            let stalled =
                self.table.datagrams().filter(|(_, it)| it.stalled).map(|(inode, _)| inode);
            Vec::from_iter(stalled).into_iter().for_each(|inode| self.forward(inode));
        }
    }

    /// Passes on what the task has written with no address, and forgets a socket that is closed.
    pub fn forward(&mut self, inode: u64) {
        let Some(this) = self.table.datagram(inode) else { return };
        let (inbox, route) = (Arc::clone(&this.inbox), this.route());
        let receive = |into: &mut [u8], flags| {
            rustix::net::recv(&inbox.end, into, flags | RecvFlags::DONTWAIT | RecvFlags::TRUNC)
        };
        // Closing an end that holds datagrams leaves an error on the other, which reading clears.
        let _ = rustix::net::sockopt::socket_error(&inbox.end);
        let (mut stalled, mut closed) = (false, false);
        while !stalled && let Ok((_, length)) = receive(&mut [], RecvFlags::PEEK) {
            closed = length == 0 && inbox.is_closed();
            if closed {
                break;
            }
            let mut bytes = vec![0; length];
            let passed = receive(&mut bytes, RecvFlags::PEEK)
                .and_then(|_| self.pass_on(inode, route.as_ref().ok_or(Errno::NOTCONN)?, &bytes));
            stalled = passed == Err(Errno::AGAIN) && matches!(route, Some(Route::Own(_)));
            if !stalled {
                let _ = receive(&mut [], RecvFlags::empty());
            }
        }
        if closed && self.table.kept.get(&inode).is_some_and(|kept| kept.socket.is_none()) {
            self.table.kept.remove(&inode);
        } else if let Some(this) = self.table.datagram(inode) {
            this.stalled = stalled;
        }
    }
}
