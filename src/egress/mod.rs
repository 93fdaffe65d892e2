//! A task's only way out of its own loopback.
//!
//! The task resolves a listed name to a fake address and connects to it, or to a raw address. The
//! kernel there cannot answer for either, so the connection waits while the gateway judges it and
//! dials the real host. The gateway then refuses it, or completes it and relays.

mod brokered;
mod dial;
mod dns;
mod host_files;
mod inspect;
mod log;
mod names;
mod ports;
mod proxy;
mod pump;
mod raw_socket;
mod relay;
mod remote;
mod routes;
pub(crate) mod rules;
pub(crate) mod secrets;
mod server;
mod terminate;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::sync::oneshot;

use crate::admit::policy::Grants;
use crate::contract::Destination;
use crate::host::Host;
use crate::sandbox::broker::net::{self, Ports};
use crate::sandbox::loopback::{self, Loopback};
pub use log::Report;
use raw_socket::RawSocket;
pub use remote::{OnRefusal, Remote, WidenError};
use server::ServerConfig;
pub use terminate::{Authority, Registry, Termination};

/// A sandbox's loopback.
pub trait Namespace: std::fmt::Debug + Send + Sync {
    /// What [`crate::sandbox::loopback::socket`] returns when it is called in there.
    fn socket(&self, ipv6: bool) -> io::Result<OwnedFd>;

    /// At least one and at most `count`, where asking for several at once is cheaper.
    fn sockets(&self, ipv6: bool, _count: usize) -> io::Result<Vec<OwnedFd>> {
        Ok(vec![self.socket(ipv6)?])
    }

    /// Has one of those sockets dial an address of this loopback.
    fn start_connecting(&self, socket: &OwnedFd, to: SocketAddr) -> rustix::io::Result<()> {
        rustix::net::connect(socket, &to)
    }
}

/// A port on the task's loopback that leads to the same port in another sandbox.
#[derive(Clone)]
pub struct Bridge {
    pub port: u16,
    pub to: Arc<dyn Namespace>,
}

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// Its variables name the operator's upstream proxy.
    pub host: &'a Host,
    pub grants: &'a Grants,
    /// What the task's `registry:TOOL` grants stand for. These may be on private addresses.
    pub registries: &'a [Destination],
    pub bridges: &'a [Bridge],
    /// `None` when no request is to be read.
    pub termination: Option<&'a Arc<Termination>>,
    /// Judges and records connections, but looks nothing up and contacts nobody. One that would
    /// have been dialled is accepted and closed.
    pub dry: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot route the task's network: {0}")]
    Routes(io::Error),
    #[error("cannot publish port {port} on the host: {cause}; free it, or change `listen`")]
    Listen { port: u16, cause: io::Error },
    #[error("cannot open port {port} on the task's loopback: {cause}")]
    Bridge { port: u16, cause: io::Error },
    #[error("port {0} is both the task's own, in `listen`, and one that it connects out to")]
    BothWays(u16),
}

/// Serves one sandbox. It costs no thread until [`Gateway::start`].
pub struct Gateway(State);

enum State {
    Waiting(Box<ServerConfig>),
    Running(oneshot::Sender<()>, JoinHandle<io::Result<Report>>),
    Failed(io::Error),
}

impl Gateway {
    /// Must return before the task starts.
    pub fn new(
        setup: Setup<'_>,
        [netlink, dns, raw_v4, raw_v6]: Loopback,
        namespace: Arc<dyn Namespace>,
    ) -> Result<Self, Error> {
        routes::catch_ipv4(netlink.as_fd()).map_err(Error::Routes)?;
        let mut raw_sockets = vec![RawSocket::new(raw_v4, false).map_err(Error::Routes)?];
        // Where the kernel cannot route IPv6, such a connection fails at once by itself.
        raw_sockets.extend(
            routes::catch_ipv6(netlink.as_fd()).and_then(|()| RawSocket::new(raw_v6, true)),
        );
        let rules = rules::Rules::new(setup.grants, setup.registries);
        let ports = ports::open(&setup, &rules, Some(&*namespace))?;
        let config = Self::config(&setup, rules, ports, namespace);
        Ok(Self(State::Waiting(
            ServerConfig { dns: Some(dns.into()), raw_sockets, ..config }.into(),
        )))
    }

    /// For a task with no network namespace. It also gives what that task's broker needs.
    pub fn for_broker(setup: Setup<'_>) -> Result<(Self, net::Inet), Error> {
        let (rules, own) =
            (rules::Rules::new(setup.grants, setup.registries), Arc::<Ports>::default());
        let ports = ports::open(&setup, &rules, None)?;
        let outbound_ports = ports::outbound_ports(setup.bridges, &rules.allowed);
        let (caller, calls) = brokered::channel(outbound_ports).map_err(Error::Routes)?;
        let mut files = Vec::new();
        if host_files::would_mislead(&rules) {
            files.push(("/etc/hosts", loopback::hosts()));
            files.push(("/etc/resolv.conf", loopback::RESOLV_CONF.into()));
            files.push(("/etc/nsswitch.conf", loopback::NSSWITCH_CONF.into()));
        }
        let config =
            ServerConfig { calls: Some(calls), ..Self::config(&setup, rules, ports, own.clone()) };
        let for_broker = net::Inet { ports: own, outside: Arc::new(caller), files: files.into() };
        Ok((Self(State::Waiting(config.into())), for_broker))
    }

    fn config(
        setup: &Setup<'_>,
        rules: rules::Rules,
        ports: Vec<ports::Port>,
        namespace: Arc<dyn Namespace>,
    ) -> ServerConfig {
        ServerConfig {
            ports,
            proxies: proxy::Proxies::new(|name| setup.host.variable(name)),
            dns: None,
            calls: None,
            orders: None,
            registries: setup.registries.to_vec(),
            dry: setup.dry,
            termination: setup.termination.cloned(),
            log: log::ConnectionLog::hiding(setup.host, setup.grants),
            raw_sockets: Vec::new(),
            rules,
            namespace,
        }
    }

    /// Call it before [`Gateway::start`].
    pub fn remote(&mut self, on_refusal: OnRefusal) -> io::Result<Remote> {
        let State::Waiting(config) = &mut self.0 else { return Err(io::ErrorKind::Other.into()) };
        Remote::attach(config, on_refusal)
    }

    /// Call [`Gateway::start`] when one of these can be read. There are none after that.
    pub fn waiting(&self) -> Vec<BorrowedFd<'_>> {
        let State::Waiting(config) = &self.0 else { return Vec::new() };
        let ports = config.ports.iter().map(|port| port.listener.as_fd());
        config
            .raw_sockets
            .iter()
            .map(RawSocket::as_fd)
            .chain(config.dns.as_ref().map(AsFd::as_fd))
            .chain(config.calls.as_ref().map(AsFd::as_fd))
            .chain(config.orders.as_ref().map(AsFd::as_fd))
            .chain(ports)
            .collect()
    }

    /// Starts the gateway's thread, unless there turns out to be nothing to serve.
    pub fn start(&mut self) {
        let State::Waiting(config) = &mut self.0 else { return };
        config.raw_sockets.iter_mut().for_each(RawSocket::drain_ignored);
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut fds: Vec<_> = self.waiting().into_iter().map(readable).collect();
        if rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(0) {
            return;
        }
        let placeholder = State::Failed(io::ErrorKind::Other.into());
        self.0 = match std::mem::replace(&mut self.0, placeholder) {
            State::Waiting(config) => {
                let (stop, stopped) = oneshot::channel();
                let thread = std::thread::Builder::new().name("egress".into());
                let prepared = config.raw_sockets.iter().try_for_each(RawSocket::prepare);
                let thread = prepared.and_then(|()| thread.spawn(|| server::run(*config, stopped)));
                thread.map_or_else(State::Failed, |thread| State::Running(stop, thread))
            }
            started => started,
        };
    }

    /// Call when the task has ended. Delivers what it sent last, then closes every connection.
    pub fn finish(mut self) -> Report {
        self.start();
        let outcome = match self.0 {
            State::Waiting(_) => Ok(Report::default()),
            State::Failed(error) => Err(error),
            State::Running(stop, thread) => {
                drop(stop);
                thread.join().unwrap_or_else(|_| Err(io::Error::other("it panicked")))
            }
        };
        outcome.unwrap_or_else(|error| Report {
            notes: vec![format!("the task had no network, because the relay failed: {error}")],
            ..Report::default()
        })
    }
}

/// Connects to a port on a sandbox's loopback, as a readiness check does. The stream blocks.
pub fn dial(namespace: &dyn Namespace, port: u16) -> io::Result<TcpStream> {
    let [v4, v6] = ports::loopbacks(port);
    let attempt = |address| {
        let stream = start_connecting(namespace, address)?;
        // A server that has stopped accepting would otherwise hold `connect` for minutes.
        let limit = Timespec { tv_sec: 2, tv_nsec: 0 };
        if rustix::event::poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&limit))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(std::time::Duration::from_secs(2)))?;
        stream.take_error()?.map_or(Ok(stream), Err)
    };
    attempt(v4).or_else(|error: io::Error| attempt(v6).map_err(|_| error))
}

fn start_connecting(namespace: &dyn Namespace, to: SocketAddr) -> io::Result<TcpStream> {
    let socket = namespace.socket(to.is_ipv6())?;
    match namespace.start_connecting(&socket, to) {
        Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}
