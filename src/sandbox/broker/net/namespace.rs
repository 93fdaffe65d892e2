//! The task's sockets in a network namespace of its own, where only a path can lead out of it.
//!
//! The task makes its own sockets, but for Unix datagram ones. Another thread could swap any socket
//! for a Unix one, so the broker makes every `connect`, on a copy of the descriptor.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{SocketAddrAny, SocketAddrUnix, connect, connect_unspec};

use super::address::Address;
use super::stream::connect_apart;
use super::unix::place_for;
use super::{HARMLESS, MAX_REMEMBERED, Net, blocks};
use crate::sandbox::broker::request::{Reply, Request, Served, Stop};

type Connect = Box<dyn FnOnce(&OwnedFd) -> Result<()> + Send>;

impl Net {
    pub fn bind_in_namespace(&mut self, request: &mut Request, at: Address) -> Served<()> {
        if let Ok(inode) = self.datagram_of(request) {
            return self.bind_datagram(request, inode, at);
        }
        let path = match at {
            Address::Path(path) => path,
            Address::Abstract(name) => return self.bind_name(request, Some(name)),
            Address::Unnamed => return self.bind_name(request, None),
            _ => return Err(HARMLESS),
        };
        let place = place_for(request, &path).map_err(|it| Stop::Pass(it.errno()))?;
        if !place.region.is_tree() && !place.region.is_cache() {
            return Err(HARMLESS);
        }
        let socket = copy(request)?;
        self.unix.bind_file(request, socket, &place).map(drop)
    }

    /// Landlock takes a process's own socket for a stranger's when the broker connects to it in that
    /// process's rules. So the broker learns which abstract names a narrowed process has.
    fn bind_name(&mut self, request: &Request, name: Option<Vec<u8>>) -> Served<()> {
        let Some(mark) = request.mark()? else {
            name.and_then(|name| self.narrowed.remove(&name));
            return Err(HARMLESS);
        };
        let socket = copy(request)?;
        let named = name.as_deref().map(SocketAddrUnix::new_abstract_name).transpose()?;
        rustix::net::bind(&socket, &named.unwrap_or_else(SocketAddrUnix::new_unnamed))?;
        let bound = SocketAddrUnix::try_from(rustix::net::getsockname(&socket)?)?;
        if self.narrowed.len() == MAX_REMEMBERED {
            self.narrowed.pop_first();
        }
        self.narrowed.extend(bound.abstract_name().map(|name| (name.into(), mark)));
        Ok(())
    }

    pub fn connect_in_namespace(&mut self, request: &Request, to: Address) -> Served<Reply> {
        if let Ok(inode) = self.datagram_of(request) {
            return self.connect_datagram(request, inode, to);
        }
        let socket = copy(request)?;
        let blocking = blocks(&socket)?;
        let attempt: Connect = match to {
            Address::Path(_) => {
                let target = self.unix.find(request, &to)?;
                Box::new(move |socket| connect_apart(socket, target))
            }
            Address::Abstract(ref name) => direct(SocketAddrUnix::new_abstract_name(name)?),
            // The loopback has nearly always answered by the second try.
            Address::Inet(at) if blocking => Box::new(move |socket| match connect(socket, &at) {
                Err(Errno::INPROGRESS) => connect(socket, &at),
                result => result,
            }),
            Address::Inet(at) => direct(at),
            // Only the kernel: the broker has capabilities in the namespace, and the task has none.
            Address::Netlink => direct(SocketAddrNetlink::new(0, 0)),
            Address::Unspecified => Box::new(|socket| connect_unspec(socket)),
            Address::Unnamed => return Err(Errno::INVAL.into()),
        };
        let domain = match &to {
            Address::Abstract(name) if self.narrowed.get(name).copied() == request.mark()? => None,
            _ => request.domain()?,
        };
        match self.connecting.without_blocking(domain, &socket, blocking, attempt) {
            Err(Errno::INPROGRESS | Errno::ALREADY) if blocking => {
                // This only wakes the broker before its next try is due.
                let (key, when) = (EventData::new_u64(0), EventFlags::OUT | EventFlags::ONESHOT);
                let _ = epoll::add(&self.events, &socket, key, when)
                    .or_else(|_| epoll::modify(&self.events, &socket, key, when));
                Ok(self.wait_for_peer(request, &socket, Errno::INPROGRESS)?)
            }
            Err(Errno::AGAIN) if blocking && !matches!(to, Address::Inet(_)) => {
                Ok(self.wait_for_peer(request, &socket, Errno::AGAIN)?)
            }
            result => Ok(result.map(|()| Reply::Success)?),
        }
    }
}

fn direct(to: impl Into<SocketAddrAny>) -> Connect {
    let to = to.into();
    Box::new(move |socket| connect(socket, &to))
}

/// Of the socket that is the call's first argument.
fn copy(request: &Request) -> Result<Arc<OwnedFd>> {
    let fd = request.notification.arguments[0] as i32;
    let socket = request.state.proc.duplicate(request.thread(), fd)?;
    request.still_waits().map(|()| socket.into())
}
