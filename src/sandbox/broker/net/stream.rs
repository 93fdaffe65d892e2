//! Binds and connects the broker's copy of a stream socket.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::net::{AddressFamily, Shutdown};

use super::address::{Address, localhost, spelt_for, wildcard};
use super::dial::{Progress, WaitingRoom, do_not_pace};
use super::ports::is_of_host;
use super::table::Kind;
use super::unix::Target;
use super::{Inet, MAX_REMEMBERED, Net, blocks, inode, wait};
use crate::lock::locked;
use crate::sandbox::broker::domains::Domain;
use crate::sandbox::broker::request::{Reply, Request, Served};

/// How long a `connect` that should not block at all is waited for.
const STUCK: Duration = Duration::from_secs(5);

/// The socket that the broker is connecting. The task shares its `O_NONBLOCK`, and by clearing that
/// at the right moment can make the broker wait. That must not outlast the task.
#[derive(Clone, Default)]
pub struct Connecting(Arc<Mutex<Option<Arc<OwnedFd>>>>);

impl Connecting {
    fn socket(&self) -> MutexGuard<'_, Option<Arc<OwnedFd>>> {
        locked(&self.0)
    }

    /// Runs a `connect` that must not block the broker, on a socket that may be set to.
    pub(super) fn without_blocking(
        &self,
        domain: Option<&Domain>,
        socket: &Arc<OwnedFd>,
        blocking: bool,
        connect: impl FnOnce(&OwnedFd) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = Arc::clone(socket);
        if blocking {
            rustix::io::ioctl_fionbio(socket, true)?;
        }
        *self.socket() = Some(Arc::clone(socket));
        let result = match domain {
            Some(domain) => domain.run(move || connect(&shared)),
            None => connect(&shared),
        };
        *self.socket() = None;
        if blocking { rustix::io::ioctl_fionbio(socket, false).and(result) } else { result }
    }

    pub fn interrupt(&self) {
        let current = || self.socket().clone();
        while let Some(socket) = current() {
            // It fails while the `connect` has not begun.
            let _ = rustix::net::shutdown(socket, Shutdown::Both);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// A shutdown does not end a Unix socket's `connect`, so one that waits is left behind. It ends
/// with its listener.
pub fn connect_apart(socket: &OwnedFd, target: Target) -> Result<()> {
    let ((sender, result), socket) = (sync_channel(1), fcntl_dupfd_cloexec(socket, 0)?);
    let connect = move || sender.send(target.connect(&socket));
    std::thread::Builder::new().spawn(connect).map_err(|_| Errno::NOMEM)?;
    result.recv_timeout(STUCK).unwrap_or(Err(Errno::TIMEDOUT))
}

impl Inet {
    /// `None` for an address that leads out.
    fn on_own_loopback(&self, to: SocketAddr) -> Option<SocketAddr> {
        let ip = to.ip();
        let is_own = ip.is_unspecified() || (self.ports.has(to.port()) && is_of_host(ip));
        let own = match ip {
            ip if ip.is_loopback() => to,
            ip if is_own => SocketAddr::new(localhost(ip), to.port()),
            _ => return None,
        };
        (!self.outside.takes(own)).then_some(own)
    }
}

impl Net {
    pub fn bind_stream(&mut self, request: &mut Request, inode: u64, at: Address) -> Served<()> {
        let Inet { ports, outside, .. } = self.inet()?;
        let (kept, socket) = self.table.get(inode)?;
        if kept.bound {
            return Err(Errno::INVAL.into());
        }
        let shown = if kept.family == AddressFamily::UNIX {
            self.unix.bind(request, socket, at)?.0
        } else {
            let wanted = at.inet(kept.family)?;
            let ip = match wanted.ip() {
                ip if ip.is_loopback() || ip.is_unspecified() => ip,
                ip if is_of_host(ip) => localhost(ip),
                _ => return Err(Errno::ADDRNOTAVAIL.into()),
            };
            let reached_at = if ip.is_unspecified() { localhost(ip) } else { ip };
            if outside.takes(SocketAddr::new(reached_at, wanted.port())) {
                return Err(Errno::ADDRINUSE.into());
            }
            let port = ports.take(wanted.port(), &socket)?;
            let (real, shared) = (spelt_for(kept.family, port.real(ip)), Arc::clone(&socket));
            port.share(&socket, || request.act(move || rustix::net::bind(shared, &real)))?;
            let number = kept.port.insert(port).number;
            Address::Inet(spelt_for(kept.family, SocketAddr::new(wanted.ip(), number)))
        };
        kept.bound = true;
        self.table.show(inode).local = Some(shown);
        Ok(())
    }

    pub fn listen(&mut self, request: &mut Request, backlog: i32) -> Result<()> {
        let inode = inode(request)?;
        if self.table.datagram(inode).is_some() {
            return Err(Errno::OPNOTSUPP);
        }
        if self.table.shown(inode).is_some_and(|shown| shown.listens) {
            return Ok(());
        }
        request.still_waits()?;
        let (kept, socket) = self.table.get(inode)?;
        if !kept.bound && kept.family != AddressFamily::UNIX {
            let anywhere = Address::Inet(wildcard(kept.family));
            self.bind_stream(request, inode, anywhere).map_err(|stop| stop.errno())?;
        }
        let listen = || rustix::net::listen(&socket, backlog);
        match &self.table.get(inode)?.0.port {
            Some(port) => port.share(&socket, listen),
            None => listen(),
        }?;
        self.table.kept.remove(&inode);
        self.table.show(inode).listens = true;
        Ok(())
    }

    pub fn connect_stream(&mut self, request: &Request, inode: u64, to: Address) -> Served<Reply> {
        if let Some(Kind::Dialling(dial)) = self.table.kept.get(&inode).map(|kept| &kept.kind) {
            let progress = dial.progress().clone();
            return Ok(self.follow(request, inode, progress)?);
        }
        let (kept, socket) = self.table.get(inode)?;
        let (family, blocking) = (kept.family, blocks(&socket)?);
        let result = if family == AddressFamily::UNIX {
            let target = self.unix.find(request, &to)?;
            let connect = move |socket: &OwnedFd| connect_apart(socket, target);
            match self.connecting.without_blocking(request.domain()?, &socket, blocking, connect) {
                Err(Errno::AGAIN) if blocking => {
                    return Ok(self.wait_for_peer(request, &socket, Errno::AGAIN)?);
                }
                result => result,
            }
        } else {
            let wanted = to.inet(family)?;
            let inet = self.inet()?;
            let Some(own) = inet.on_own_loopback(wanted) else {
                return Ok(self.dial(request, inode, wanted, blocking)?);
            };
            let ports = inet.ports;
            let connect = move |socket: &OwnedFd| ports.connect(socket, family, own);
            let mut result = self.connecting.without_blocking(
                request.domain()?,
                &socket,
                blocking,
                connect.clone(),
            );
            // The loopback has nearly always answered by now.
            if result == Err(Errno::INPROGRESS) {
                result =
                    self.connecting.without_blocking(request.domain()?, &socket, blocking, connect);
            }
            match result {
                Err(Errno::ALREADY) if blocking => {
                    return Ok(self.wait_for_peer(request, &socket, Errno::INPROGRESS)?);
                }
                Err(Errno::ALREADY) => Err(Errno::INPROGRESS),
                Err(Errno::CONNREFUSED) => {
                    inet.outside.unanswered(own);
                    self.table.get(inode)?.0.made = None;
                    result
                }
                result => result,
            }
        };
        if let Ok(()) | Err(Errno::INPROGRESS) = result {
            self.table.kept.remove(&inode);
            self.table.show(inode).peer = Some(to);
        }
        Ok(result.map(|()| Reply::Success)?)
    }

    /// The answer to a `connect` that would block. It is `late` once the socket's time is up.
    pub fn wait_for_peer(
        &mut self,
        request: &Request,
        socket: &OwnedFd,
        late: Errno,
    ) -> Result<Reply> {
        if let Some(limit) = socket_timeout(socket, Timeout::Send)? {
            let since = self.timed.entry(request.notification.id()).or_insert_with(Instant::now);
            if since.elapsed() >= limit {
                return Err(late);
            }
            if self.timed.len() > MAX_REMEMBERED {
                self.timed.pop_first();
            }
        }
        wait(request)
    }

    fn dial(
        &mut self,
        request: &Request,
        inode: u64,
        to: SocketAddr,
        blocks: bool,
    ) -> Result<Reply> {
        let room = match &mut self.waiting_room {
            Some(room) => room,
            none => none.insert(WaitingRoom::new(request.listener)?),
        };
        let (kept, socket) = self.table.get(inode)?;
        let (family, at) = (kept.family, spelt_for(kept.family, room.address));
        if family == AddressFamily::INET6 {
            // The room has only an IPv4 address. This fails on a bound socket, which may not need it.
            let _ = rustix::net::sockopt::set_ipv6_v6only(&socket, false);
        }
        rustix::net::sockopt::set_ip_ttl(&socket, 64)?;
        do_not_pace(&socket);
        match self.connecting.without_blocking(request.domain()?, &socket, blocks, move |it| {
            rustix::net::connect(it, &at)
        }) {
            Err(Errno::INPROGRESS) => {}
            result => return Err(result.err().unwrap_or(Errno::ISCONN)),
        }
        let to = if to.ip().is_unspecified() { (localhost(to.ip()), to.port()).into() } else { to };
        let (dial, attempt) = room.admit(socket, to, blocks.then_some(request.notification))?;
        (kept.kind, kept.socket) = (Kind::Dialling(dial), None);
        self.inet()?.outside.connect(attempt);
        self.table.show(inode).peer = Some(Address::Inet(spelt_for(family, to)));
        if blocks { Ok(Reply::Later(None)) } else { Err(Errno::INPROGRESS) }
    }

    /// Answers a `connect` that is tried again, by the task or by the broker.
    fn follow(&mut self, request: &Request, inode: u64, progress: Progress) -> Result<Reply> {
        match progress {
            Progress::Waiting(socket) if blocks(&socket)? => {
                self.wait_for_peer(request, &socket, Errno::INPROGRESS)
            }
            Progress::Waiting(_) => Err(Errno::ALREADY),
            Progress::Connected => {
                self.table.kept.remove(&inode);
                Ok(Reply::Success)
            }
            Progress::Refused(_) => Err(self.take_refusal(inode).unwrap_or(Errno::CONNREFUSED)),
        }
    }

    /// The error of a dial that has failed, once. The socket can then be connected again.
    pub fn take_refusal(&mut self, inode: u64) -> Option<Errno> {
        let kept = self.table.kept.get_mut(&inode)?;
        let Kind::Dialling(dial) = &kept.kind else { return None };
        let Progress::Refused(socket) = dial.progress().clone() else { return None };
        let _ = rustix::net::sockopt::socket_error(&socket);
        (kept.kind, kept.socket) = (Kind::Stream, Some(socket));
        Some(Errno::CONNREFUSED)
    }
}
