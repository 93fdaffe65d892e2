//! The gateway's thread: answers the task's queries, SYNs and ports until told to stop.

mod brokered;
mod orders;

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::Namespace;
use super::brokered::Calls;
use super::dial::{self, Dialer, Failure};
use super::dns::Query;
use super::host_files::LocalNames;
use super::inspect::Inspector;
use super::log::{ConnectionLog, Report};
use super::names::{self, FakeIpTable, Resolver};
use super::ports::{Port, PortTarget};
use super::proxy::{Forwarding, Proxies};
use super::raw_socket::{RawSocket, Segment, Syn};
use super::relay::{Relay, Unflushed, reset_on_close};
use super::remote::Orders;
use super::routes::bind_transparent;
use super::rules::{NameGrant, Request, Rules};
use super::terminate::{Site, Termination, Terminator};
use crate::contract::{Destination, HostName, Target};
use crate::sys::net::watch;
use crate::sys::signal;

const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Threads in the host's resolver, and queries that wait for them.
const LOOK_UP_THREADS: usize = 16;
const WAITING_QUERIES: usize = 1024;
/// How many sockets are fetched at once. The trip to the sandbox costs more than making them.
const SOCKET_BATCH: usize = 16;

pub struct ServerConfig {
    pub rules: Rules,
    pub proxies: Proxies,
    pub dry: bool,
    pub termination: Option<Arc<Termination>>,
    pub log: ConnectionLog,
    pub namespace: Arc<dyn Namespace>,
    pub dns: Option<UdpSocket>,
    pub calls: Option<Calls>,
    pub orders: Option<Orders>,
    /// What the `registry:TOOL` grants stand for.
    pub registries: Vec<Destination>,
    pub raw_sockets: Vec<RawSocket>,
    pub ports: Vec<Port>,
}

struct Server {
    /// A session that is granted a host gets another.
    dialer: RefCell<Rc<Dialer>>,
    /// The task's ports on the host.
    published: Vec<u16>,
    relay: Relay,
    dry: bool,
    namespace: Arc<dyn Namespace>,
    /// Spare sockets of the task's namespace, for IPv4 and IPv6.
    spare_sockets: RefCell<[Vec<OwnedFd>; 2]>,
    fake_ips: RefCell<FakeIpTable>,
    log: Rc<RefCell<ConnectionLog>>,
    terminator: Option<Terminator>,
    /// SYNs that are being served. Their retransmissions are ignored.
    in_progress: RefCell<HashSet<Syn>>,
    queries: Semaphore,
}

/// A socket that the task's activity arrives on.
enum Source {
    Dns(Rc<UdpSocket>),
    RawSocket(Rc<RawSocket>),
    Port(Port),
    Broker(Calls, LocalNames),
    Orders(Orders),
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Dns(socket) => socket.as_fd(),
            Self::RawSocket(raw_socket) => raw_socket.as_fd(),
            Self::Port(port) => port.listener.as_fd(),
            Self::Broker(calls, _) => calls.as_fd(),
            Self::Orders(orders) => orders.as_fd(),
        }
    }
}

pub fn run(config: ServerConfig, stopped: oneshot::Receiver<()>) -> io::Result<Report> {
    let ServerConfig {
        rules,
        proxies,
        dry,
        termination,
        log,
        namespace,
        dns,
        calls,
        orders,
        registries: _,
        raw_sockets,
        ports,
    } = config;
    let log = Rc::new(RefCell::new(log));
    // Unlike `send`, `splice` cannot be told to spare the process this signal.
    signal::Set::of([libc::SIGPIPE]).block()?;
    let own = ports.iter().filter(|port| matches!(port.leads_to, PortTarget::Task));
    let server = Rc::new(Server {
        fake_ips: FakeIpTable::new(&rules.allowed).into(),
        dialer: Rc::new(Dialer { rules, proxies, resolver: Resolver::default() }).into(),
        published: own.map(|port| port.number).collect(),
        relay: Relay::new(),
        terminator: termination.map(|plan| Terminator::new(plan, Rc::clone(&log))),
        log,
        in_progress: RefCell::default(),
        spare_sockets: RefCell::default(),
        queries: Semaphore::new(WAITING_QUERIES),
        dry,
        namespace,
    });
    let raw_sockets =
        raw_sockets.into_iter().map(|raw_socket| Source::RawSocket(raw_socket.into()));
    let sources = (raw_sockets.chain(dns.map(|dns| Source::Dns(dns.into()))))
        .chain(calls.map(|calls| Source::Broker(calls, LocalNames::read())))
        .chain(ports.into_iter().map(Source::Port))
        .chain(orders.map(Source::Orders));
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(LOOK_UP_THREADS).build()?;
    let served = LocalSet::new().block_on(&runtime, server.serve(sources, stopped));
    // A look-up cannot be cancelled, and must not hold up the run.
    runtime.shutdown_background();
    served.map(|()| server.log.take().close(&server.published))
}

impl Server {
    fn dialer(&self) -> Rc<Dialer> {
        Rc::clone(&self.dialer.borrow())
    }

    async fn serve(
        self: &Rc<Self>,
        sources: impl Iterator<Item = Source>,
        stopped: oneshot::Receiver<()>,
    ) -> io::Result<()> {
        let mut watched = Vec::new();
        for source in sources {
            let (events, source) = (watch(source.as_fd().try_clone_to_owned()?)?, Rc::new(source));
            watched.push((
                spawn_local(Rc::clone(self).serve_source(events, Rc::clone(&source))),
                source,
            ));
        }
        let _ = stopped.await;
        for (watcher, source) in watched {
            watcher.abort();
            // The task may have sent something and ended before this thread ever saw it.
            if !matches!(*source, Source::Port(Port { leads_to: PortTarget::Task, .. })) {
                while self.take(&source).is_ok() {}
            }
        }
        if !self.relay.flush().await {
            let warning = "an upload was cut: the task ended, and a server did not take the rest \
                           of what it had sent; have the task wait for the answer";
            self.log.borrow_mut().warn(warning.into());
        }
        Ok(())
    }

    async fn serve_source(self: Rc<Self>, events: AsyncFd<OwnedFd>, source: Rc<Source>) {
        loop {
            if events.async_io(Interest::READABLE, |_| self.take(&source)).await.is_err() {
                // Out of descriptors or memory, most likely. Asking again at once would spin.
                sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// Handles one query, packet or connection, without waiting.
    fn take(self: &Rc<Self>, source: &Source) -> io::Result<()> {
        match source {
            Source::Dns(socket) => {
                let mut bytes = [0; 512];
                let (length, client) = socket.recv_from(&mut bytes)?;
                let socket = Rc::clone(socket);
                self.query(&bytes[..length], move |reply| _ = socket.send_to(&reply, client));
            }
            Source::Broker(calls, names) => self.on_call(calls.take()?, names)?,
            Source::Orders(orders) => self.on_order(orders.take()?)?,
            Source::RawSocket(raw_socket) => match raw_socket.read()? {
                Some(Segment::Syn(syn)) => self.on_syn(raw_socket, syn),
                Some(Segment::LocalReset(port)) => self.log.borrow_mut().local_reset(port),
                None => {}
            },
            Source::Port(Port { listener, number, leads_to }) => {
                let (stream, _) = listener.accept()?;
                stream.set_nonblocking(true)?;
                let (stream, unflushed) = (TcpStream::from_std(stream)?, self.relay.unflushed());
                spawn_local(Rc::clone(self).accepted(stream, *number, leads_to.clone(), unflushed));
            }
        }
        Ok(())
    }

    fn query(self: &Rc<Self>, bytes: &[u8], send: impl FnOnce(Vec<u8>) + 'static) {
        let send = move |reply: Option<Vec<u8>>| reply.map_or((), send);
        let query = match Query::parse(bytes) {
            Ok(query) if query.is_reverse() => return send(query.reply(None)),
            Ok(query) => query,
            Err(reply) => return send(reply),
        };
        let name = query.name().map_err(|spelling| self.log.borrow_mut().deny(spelling, None));
        let Some((name, (address, grant))) = name.ok().and_then(|name| {
            let found = self.fake_ip(&name)?;
            Some((name, found))
        }) else {
            return send(query.reply(None));
        };
        let secure = Request { target: Target::Name(name.clone()), port: 443 };
        let direct = matches!(self.dialer().proxies.choose(&secure), Ok(None));
        if grant == NameGrant::ByName || self.dry || !direct {
            return send(query.reply(Some(address)));
        }
        // Where every name is granted, programs expect to learn that one does not exist.
        let server = Rc::clone(self);
        spawn_local(async move {
            let Ok(_waiting) = server.queries.try_acquire() else { return };
            send(query.reply(server.dialer().resolver.resolve(&name).await.ok().map(|_| address)));
        });
    }

    fn fake_ip(&self, name: &HostName) -> Option<(Ipv4Addr, NameGrant)> {
        let mut log = self.log.borrow_mut();
        match self.dialer().rules.name(name) {
            Ok(NameGrant::AsPublic) | Err(_)
                if name.as_str().rsplit('.').next() == Some("localhost") =>
            {
                return Some((Ipv4Addr::LOCALHOST, NameGrant::ByName));
            }
            Ok(grant) => match self.fake_ips.borrow_mut().address(name) {
                Some(address) => return Some((address, grant)),
                None => log.deny(name, Some(format!("over {} names", names::MAX_NAMES))),
            },
            Err(refusal) => log.refuse(name, &refusal),
        }
        None
    }

    fn request_for(&self, to: SocketAddr) -> Request {
        match self.fake_ips.borrow().name(to.ip()) {
            Some(name) => Request { target: Target::Name(name.clone()), port: to.port() },
            None => to.into(),
        }
    }

    fn on_syn(self: &Rc<Self>, raw_socket: &Rc<RawSocket>, syn: Syn) {
        let request = self.request_for(syn.to);
        if !self.admits(&request) {
            return raw_socket.refuse(syn);
        }
        if self.in_progress.borrow_mut().insert(syn) {
            let (server, raw_socket) = (Rc::clone(self), Rc::clone(raw_socket));
            spawn_local(async move {
                if let Err(failure) = server.answer(&request, || server.meet(syn)).await {
                    server.record(&request, failure);
                    raw_socket.refuse(syn);
                }
                server.in_progress.borrow_mut().remove(&syn);
            });
        }
    }

    fn admits(&self, request: &Request) -> bool {
        let verdict = self.dialer().rules.request(request);
        if let Err(refusal) = &verdict {
            self.log.borrow_mut().refuse(request.destination(), refusal);
        }
        verdict.is_ok()
    }

    /// Completes the task's connection. `None` if the task has given up.
    async fn meet(&self, syn: Syn) -> io::Result<Option<TcpStream>> {
        let socket = self.inner_socket(syn.to.is_ipv6())?;
        bind_transparent(&socket, syn.to)?;
        // Two sockets that dial each other are joined by TCP's simultaneous open. So no listener
        // has to hold a port that the task may want.
        let task = timeout(DIAL_TIMEOUT, dial::connect(Ok(socket), syn.from)).await;
        Ok(task.ok().and_then(Result::ok))
    }

    /// Dials first, so that the task's `connect` tells it the truth about the real server.
    async fn answer(
        &self,
        request: &Request,
        meet: impl AsyncFnOnce() -> io::Result<Option<TcpStream>>,
    ) -> Result<(), Failure> {
        let _slot = self.relay.slot()?;
        let upstream = self.reach(request).await?;
        let (unflushed, task) = (self.relay.unflushed(), meet().await?);
        let (Some(task), Some((other, forwarding))) = (task, upstream) else { return Ok(()) };
        if let Some((terminator, site)) = self.terminated(request) {
            Box::pin(terminator.serve(site, task, other, forwarding, unflushed)).await;
            return Ok(());
        }
        let dialer = self.dialer();
        let inspector = Inspector::new(&dialer.rules, request, forwarding.as_ref());
        if let Err(violation) = self.relay.join(&task, &other, Some(inspector), unflushed).await {
            self.log.borrow_mut().deny(request.destination(), Some(violation.to_string()));
        }
        Ok(())
    }

    fn terminated(&self, request: &Request) -> Option<(&Terminator, Rc<Site>)> {
        let terminator = self.terminator.as_ref()?;
        // No entry says which requests may pass there, and no secret goes to an unlisted host.
        if self.dialer().rules.only_observes(request) {
            return None;
        }
        Some((terminator, terminator.site(request)?))
    }

    fn inner_socket(&self, ipv6: bool) -> io::Result<OwnedFd> {
        let spare_sockets = &mut self.spare_sockets.borrow_mut()[usize::from(ipv6)];
        if spare_sockets.is_empty() {
            *spare_sockets = self.namespace.sockets(ipv6, SOCKET_BATCH)?;
        }
        spare_sockets.pop().ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// Gives no connection in a dry run.
    async fn reach(
        &self,
        request: &Request,
    ) -> Result<Option<(TcpStream, Option<Forwarding>)>, Failure> {
        let dialled = match request.target {
            Target::Address(address) if self.dry => {
                let (address, own) = names::classify(address)?;
                Ok(self.dialer().rules.address(request, address, own).map(|()| None)?)
            }
            _ if self.dry => Ok(None),
            _ => match timeout(DIAL_TIMEOUT, Box::pin(self.dialer().dial(request))).await {
                Ok(dialled) => dialled.map(Some),
                Err(elapsed) => Err(io::Error::from(elapsed).into()),
            },
        };
        if !matches!(dialled, Err(Failure::Refused(_))) {
            let observed = self.dialer().rules.only_observes(request);
            self.log.borrow_mut().used(request.destination(), observed);
        }
        dialled
    }

    fn record(&self, request: &Request, failure: Failure) {
        let (mut log, to) = (self.log.borrow_mut(), request.destination());
        match failure {
            Failure::Refused(refusal) => log.refuse(to, &refusal),
            Failure::Unreachable(error) => {
                tracing::debug!(%to, verdict = "unreachable", "connection");
                log.note(format!("{to} is granted but was not reached: {error}"));
            }
        }
    }

    async fn accepted(
        self: Rc<Self>,
        stream: TcpStream,
        port: u16,
        leads_to: PortTarget,
        unflushed: Unflushed,
    ) {
        match leads_to {
            PortTarget::Task => tracing::debug!(port, verdict = "inbound", "connection"),
            PortTarget::Sandbox(_) => tracing::debug!(port, verdict = "bridged", "connection"),
            PortTarget::Host(_) => {}
        }
        let slot = self.relay.slot();
        let other = match (&slot, &leads_to) {
            (Err(error), _) => {
                self.log.borrow_mut().note(format!("port {port} refused a connection: {error}"));
                None
            }
            (_, PortTarget::Task) => dial::inward(&*self.namespace, port).await.ok(),
            (_, PortTarget::Sandbox(_)) if self.dry => None,
            (_, PortTarget::Sandbox(namespace)) => dial::inward(&**namespace, port).await.ok(),
            (_, PortTarget::Host(request)) if !self.admits(request) => None,
            (_, PortTarget::Host(request)) => {
                let reached =
                    self.reach(request).await.map_err(|failure| self.record(request, failure));
                reached.ok().flatten().map(|(other, _)| other)
            }
        };
        let Some(other) = other else { return reset_on_close(&stream) };
        if let PortTarget::Host(request) = &leads_to
            && let Some((terminator, site)) = self.terminated(request)
        {
            return Box::pin(terminator.serve(site, stream, other, None, unflushed)).await;
        }
        let (task, other) =
            if matches!(leads_to, PortTarget::Task) { (other, stream) } else { (stream, other) };
        let _ = self.relay.join(&task, &other, None, unflushed).await;
    }
}
