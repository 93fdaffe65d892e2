//! The TCP ports of the task's loopback. Each stands for a spare port of the host's, which is held
//! so that nothing else can listen there, and the task reaches no other.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::event::epoll;
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{set_ipv6_v6only, set_socket_reuseaddr};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::address::{spelt_for, wildcard};
use crate::lock::locked;
use crate::sandbox::loopback;
use crate::sys::netlink::LOOPBACK_INDEX;

const MAX_PORTS: usize = 4096;
const FIRST_SWEEP: usize = 64;
/// How many connections that no server has asked about are remembered.
const MAX_UNCLAIMED: usize = 1024;

#[derive(Debug, Default)]
pub struct Ports(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    by_number: HashMap<u16, Arc<Port>>,
    survivors: usize,
    /// Lists each socket that was bound, for as long as anyone has it.
    bound: Option<OwnedFd>,
    /// For each connection to a port of another number: its two real ends, and that number.
    unclaimed: VecDeque<(SocketAddr, SocketAddr, u16)>,
}

#[derive(Debug)]
pub struct Port {
    pub number: u16,
    real: u16,
    /// Bound on every address.
    holder: OwnedFd,
}

/// Keeps a socket from every packet that is not the machine's own. Undoing it takes a capability.
pub fn on_loopback(socket: OwnedFd) -> Result<OwnedFd> {
    let device = LOOPBACK_INDEX as i32;
    crate::sys::net::set_option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, device)
        .map_err(|_| Errno::ACCESS)?;
    Ok(socket)
}

pub fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    let address = SocketAddr::try_from(rustix::net::getsockname(socket)?)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

/// The task sees the host's interfaces, so their addresses stand for its loopback too.
pub fn is_of_host(ip: IpAddr) -> bool {
    let bind = |socket| rustix::net::bind(socket, &SocketAddr::new(ip, 0));
    !ip.is_multicast() && loopback::socket(ip.is_ipv6()).and_then(bind).is_ok()
}

impl Port {
    fn hold(number: u16) -> Result<Self> {
        let (holder, family) = match loopback::socket(true) {
            Ok(socket) => {
                set_ipv6_v6only(&socket, false).map(|()| (socket, AddressFamily::INET6))?
            }
            Err(Errno::AFNOSUPPORT) => (loopback::socket(false)?, AddressFamily::INET),
            Err(errno) => return Err(errno),
        };
        rustix::net::bind(&holder, &wildcard(family))?;
        let real = local_address(&holder)?.port();
        Ok(Self { number: if number == 0 { real } else { number }, real, holder })
    }

    pub fn real(&self, ip: IpAddr) -> SocketAddr {
        SocketAddr::new(ip, self.real)
    }

    /// Lets `socket` share the port while `act` binds it or makes it listen.
    pub fn share(&self, socket: &OwnedFd, act: impl FnOnce() -> Result<()>) -> Result<()> {
        set_socket_reuseaddr(socket, true)?;
        set_socket_reuseaddr(&self.holder, true)?;
        let result = act();
        set_socket_reuseaddr(&self.holder, false).and(result)
    }
}

impl Ports {
    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.0)
    }

    pub fn has(&self, number: u16) -> bool {
        self.state().by_number.contains_key(&number)
    }

    /// The port of this number, or any free one for 0. It lasts at least as long as `socket`.
    pub fn take(&self, number: u16, socket: &OwnedFd) -> Result<Arc<Port>> {
        let mut state = self.state();
        let port = match state.by_number.get(&number) {
            Some(port) => Arc::clone(port),
            None => state.add(number)?,
        };
        let bound = match &mut state.bound {
            Some(bound) => bound,
            none => none.insert(epoll::create(epoll::CreateFlags::CLOEXEC)?),
        };
        let (key, flags) = (epoll::EventData::new_u64(port.number.into()), epoll::EventFlags::ET);
        epoll::add(&*bound, socket, key, flags)
            .or_else(|_| epoll::modify(bound, socket, key, flags))?;
        Ok(port)
    }

    /// Starts to connect a socket that does not block to `to`, which is on the loopback.
    pub fn connect(&self, socket: &OwnedFd, family: AddressFamily, to: SocketAddr) -> Result<()> {
        let mut state = self.state();
        let port = state.by_number.get(&to.port()).filter(|_| to.ip().is_loopback());
        let real = port.ok_or(Errno::CONNREFUSED)?.real(to.ip());
        let result = rustix::net::connect(socket, &spelt_for(family, real));
        if real != to && result == Err(Errno::INPROGRESS) {
            if state.unclaimed.len() == MAX_UNCLAIMED {
                state.unclaimed.pop_front();
            }
            state.unclaimed.push_back((local_address(socket)?, real, to.port()));
        }
        result
    }

    /// The inode and the address of each socket that a server has accepted since the last call.
    pub fn accepted(&self) -> Vec<(u64, SocketAddr)> {
        let (mut state, mut found) = (self.state(), Vec::new());
        if state.unclaimed.is_empty() {
            return found;
        }
        let protocol = Some(rustix::net::netlink::SOCK_DIAG as Protocol);
        let flags = SocketFlags::CLOEXEC;
        if let Ok(kernel) =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)
        {
            state.unclaimed.retain(|(client, server, number)| {
                match look_up(&kernel, *server, *client) {
                    Some((0, _)) => true,
                    Some((inode, family)) => {
                        found.push((
                            inode,
                            spelt_for(family, SocketAddr::new(server.ip(), *number)),
                        ));
                        false
                    }
                    None => false,
                }
            });
        }
        found
    }
}

impl State {
    fn add(&mut self, number: u16) -> Result<Arc<Port>> {
        if self.by_number.len() >= FIRST_SWEEP.max(2 * self.survivors).min(MAX_PORTS) {
            crate::sys::descriptors::raise_limit();
            self.sweep();
        }
        if self.by_number.len() >= MAX_PORTS {
            return Err(Errno::ADDRINUSE);
        }
        let mut in_use = Vec::new();
        loop {
            let port = Arc::new(Port::hold(number)?);
            if let std::collections::hash_map::Entry::Vacant(free) =
                self.by_number.entry(port.number)
            {
                free.insert(Arc::clone(&port));
                return Ok(port);
            }
            in_use.push(port);
        }
    }

    /// Gives back the ports whose sockets have all been closed.
    fn sweep(&mut self) {
        let path = |bound: &OwnedFd| format!("/proc/self/fdinfo/{}", bound.as_raw_fd());
        let Some(Ok(list)) = self.bound.as_ref().map(path).map(std::fs::read_to_string) else {
            return;
        };
        let key = |rest: &str| u16::from_str_radix(rest.split_whitespace().next()?, 16).ok();
        let live: Vec<_> = list.split("data:").skip(1).filter_map(key).collect();
        self.by_number.retain(|number, _| live.contains(number));
        self.survivors = self.by_number.len();
    }
}

/// The inode and family of the TCP socket with these ends. The inode is 0 until it is accepted.
fn look_up(kernel: &OwnedFd, local: SocketAddr, peer: SocketAddr) -> Option<(u64, AddressFamily)> {
    const BY_FAMILY: u16 = 20;
    const ESTABLISHED: u8 = 1;
    const SYN_RECEIVED: u8 = 3;
    const CLOSE_WAIT: u8 = 8;
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    // A netlink header, then `struct inet_diag_req_v2` with any state and any cookie.
    let question: [&[u8]; _] = [
        &72u32.to_ne_bytes(),
        &BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0, !0, !0, !0, !0],
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &octets(local),
        &octets(peer),
        &LOOPBACK_INDEX.to_ne_bytes(),
        &[!0; 8],
    ];
    rustix::net::send(kernel, &question.concat(), SendFlags::empty()).ok()?;
    let mut answer = [0; 88];
    rustix::net::recv(kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;
    let (header, message) = answer.split_at(16);
    let &[family, ESTABLISHED | SYN_RECEIVED | CLOSE_WAIT, .., a, b, c, d] = message else {
        return None;
    };
    let found = (u32::from_ne_bytes([a, b, c, d]).into(), AddressFamily::from_raw(family.into()));
    (header[4..6] == BY_FAMILY.to_ne_bytes()).then_some(found)
}
