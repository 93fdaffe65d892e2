//! The gateway's thread: answers the task's queries, knocks and ports until told to stop.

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
use super::dial::{self, Dialler, Failure};
use super::dns::Query;
use super::inspect::Inspector;
use super::journal::{Journal, Report};
use super::knock::{Door, Knock, Seen};
use super::names::{self, Book, Resolver};
use super::ports::{Lead, Port};
use super::proxy::{Forwarding, Proxies};
use super::relay::{Relay, Unflushed, reset_on_close};
use super::routes::stand_in;
use super::rules::{Listing, Request, Rules};
use crate::contract::{HostName, Target};
use crate::sys::net::watch;
use crate::sys::signal;

const DIAL: Duration = Duration::from_secs(30);
/// How long a task that has ended waits for slow servers to take what it sent last.
const FLUSH: Duration = Duration::from_secs(5);
/// Threads in the host's resolver, and queries that wait for them.
const LOOK_UP_THREADS: usize = 16;
const WAITING_QUERIES: usize = 1024;
/// How many sockets are fetched at once. The trip to the sandbox costs more than making them.
const STAGING_DIR: usize = 16;

pub struct Parts {
    pub rules: Rules,
    pub proxies: Proxies,
    pub dry: bool,
    pub namespace: Arc<dyn Namespace>,
    pub dns: UdpSocket,
    pub doors: Vec<Door>,
    pub ports: Vec<Port>,
}

struct Server {
    dialler: Dialler,
    relay: Relay,
    dry: bool,
    namespace: Arc<dyn Namespace>,
    /// Spare sockets of the task's namespace, for IPv4 and IPv6.
    stock: RefCell<[Vec<OwnedFd>; 2]>,
    book: RefCell<Book>,
    journal: RefCell<Journal>,
    /// Knocks that are being served, whose repeats mean nothing.
    answered: RefCell<HashSet<Knock>>,
    queries: Semaphore,
}

/// A socket that the task's activity arrives on.
enum Source {
    Dns(Rc<UdpSocket>),
    Door(Rc<Door>),
    Port(Port),
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Dns(socket) => socket.as_fd(),
            Self::Door(door) => door.as_fd(),
            Self::Port(port) => port.listener.as_fd(),
        }
    }
}

pub fn run(parts: Parts, stopped: oneshot::Receiver<()>) -> io::Result<Report> {
    let Parts { rules, proxies, dry, namespace, dns, doors, ports } = parts;
    // Unlike `send`, `splice` cannot be told to spare the process this signal.
    signal::Set::of([libc::SIGPIPE]).block()?;
    let own = ports.iter().filter(|port| matches!(port.lead, Lead::Task));
    let published: Vec<_> = own.map(|port| port.number).collect();
    let server = Rc::new(Server {
        book: Book::new(&rules.allowed).into(),
        dialler: Dialler { rules, proxies, resolver: Resolver::default() },
        relay: Relay::new(),
        journal: RefCell::default(),
        answered: RefCell::default(),
        stock: RefCell::default(),
        queries: Semaphore::new(WAITING_QUERIES),
        dry,
        namespace,
    });
    let doors = doors.into_iter().map(|door| Source::Door(door.into()));
    let sources = doors.chain([Source::Dns(dns.into())]).chain(ports.into_iter().map(Source::Port));
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(LOOK_UP_THREADS).build()?;
    let served = LocalSet::new().block_on(&runtime, server.serve(sources, stopped));
    // A look-up cannot be cancelled, and must not hold up the run.
    runtime.shutdown_background();
    served.map(|()| server.journal.take().close(&published))
}

impl Server {
    async fn serve(
        self: &Rc<Self>,
        sources: impl Iterator<Item = Source>,
        stopped: oneshot::Receiver<()>,
    ) -> io::Result<()> {
        let mut watched = Vec::new();
        for source in sources {
            let (events, source) = (watch(source.as_fd().try_clone_to_owned()?)?, Rc::new(source));
            watched.push((spawn_local(Rc::clone(self).attend(events, Rc::clone(&source))), source));
        }
        let _ = stopped.await;
        for (watcher, source) in watched {
            watcher.abort();
            // The task may have sent something and ended before this thread ever saw it.
            if !matches!(*source, Source::Port(Port { lead: Lead::Task, .. })) {
                while self.take(&source).is_ok() {}
            }
        }
        if timeout(FLUSH, self.relay.flushed()).await.is_err() {
            let note = "a server had not taken all that the task sent, 5s after the task ended";
            self.journal.borrow_mut().note(note.into());
        }
        Ok(())
    }

    async fn attend(self: Rc<Self>, events: AsyncFd<OwnedFd>, source: Rc<Source>) {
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
                let (length, asker) = socket.recv_from(&mut bytes)?;
                self.query(socket, &bytes[..length], asker);
            }
            Source::Door(door) => match door.read()? {
                Some(Seen::Knock(knock)) => self.knock(door, knock),
                Some(Seen::NobodyAt(port)) => self.journal.borrow_mut().nobody_at(port),
                None => {}
            },
            Source::Port(Port { listener, number, lead }) => {
                let (stream, _) = listener.accept()?;
                stream.set_nonblocking(true)?;
                let (stream, unflushed) = (TcpStream::from_std(stream)?, self.relay.unflushed());
                spawn_local(Rc::clone(self).accepted(stream, *number, lead.clone(), unflushed));
            }
        }
        Ok(())
    }

    fn query(self: &Rc<Self>, socket: &Rc<UdpSocket>, bytes: &[u8], asker: SocketAddr) {
        let socket = Rc::clone(socket);
        let send =
            move |reply: Option<Vec<u8>>| _ = reply.map(|bytes| socket.send_to(&bytes, asker));
        let query = match Query::parse(bytes) {
            Ok(query) if query.is_reverse() => return send(query.reply(None)),
            Ok(query) => query,
            Err(reply) => return send(reply),
        };
        let name = query.name().map_err(|spelling| self.journal.borrow_mut().deny(spelling, None));
        let Some((name, (address, listing))) = name.ok().and_then(|name| {
            let found = self.spare_address(&name)?;
            Some((name, found))
        }) else {
            return send(query.reply(None));
        };
        let secure = Request { target: Target::Name(name.clone()), port: 443 };
        let direct = matches!(self.dialler.proxies.choose(&secure), Ok(None));
        if listing == Listing::ByName || self.dry || !direct {
            return send(query.reply(Some(address)));
        }
        // Where every name is granted, programs expect to learn that one does not exist.
        let server = Rc::clone(self);
        spawn_local(async move {
            let Ok(_waiting) = server.queries.try_acquire() else { return };
            send(query.reply(server.dialler.resolver.resolve(&name).await.ok().map(|_| address)));
        });
    }

    fn spare_address(&self, name: &HostName) -> Option<(Ipv4Addr, Listing)> {
        let mut journal = self.journal.borrow_mut();
        match self.dialler.rules.name(name) {
            Ok(Listing::AsPublic) | Err(_)
                if name.as_str().rsplit('.').next() == Some("localhost") =>
            {
                return Some((Ipv4Addr::LOCALHOST, Listing::ByName));
            }
            Ok(listing) => match self.book.borrow_mut().address(name) {
                Some(address) => return Some((address, listing)),
                None => journal.deny(name, Some(format!("over {} names", names::LIMIT))),
            },
            Err(refusal) => journal.refuse(name, &refusal),
        }
        None
    }

    fn knock(self: &Rc<Self>, door: &Rc<Door>, knock: Knock) {
        let request = match self.book.borrow().name(knock.to.ip()) {
            Some(name) => Request { target: Target::Name(name.clone()), port: knock.to.port() },
            None => knock.to.into(),
        };
        if !self.admits(&request) {
            return door.refuse(knock);
        }
        if self.answered.borrow_mut().insert(knock) {
            let (server, door) = (Rc::clone(self), Rc::clone(door));
            spawn_local(async move {
                if let Err(failure) = server.answer(knock, &request).await {
                    server.record(&request, failure);
                    door.refuse(knock);
                }
                server.answered.borrow_mut().remove(&knock);
            });
        }
    }

    fn admits(&self, request: &Request) -> bool {
        let verdict = self.dialler.rules.request(request);
        verdict.map_err(|refusal| self.record(request, refusal.into())).is_ok()
    }

    /// Dials first, so that the task's `connect` tells it the truth about the real server.
    async fn answer(&self, knock: Knock, request: &Request) -> Result<(), Failure> {
        let _seat = self.relay.seat()?;
        let upstream = self.reach(request).await?;
        let unflushed = self.relay.unflushed();
        let socket = self.inner_socket(knock.to.is_ipv6())?;
        stand_in(&socket, knock.to)?;
        // Two sockets that dial each other are joined by TCP's simultaneous open. So no listener
        // has to hold a port that the task may want. This fails if the task has given up.
        let task = timeout(DIAL, dial::connect(Ok(socket), knock.from)).await;
        let (Ok(Ok(task)), Some((other, forwarding))) = (task, upstream) else { return Ok(()) };
        let inspector = Inspector::new(&self.dialler.rules, request, forwarding.as_ref());
        if let Err(violation) = self.relay.join(&task, &other, Some(inspector), unflushed).await {
            self.journal.borrow_mut().deny(request.destination(), Some(violation.to_string()));
        }
        Ok(())
    }

    fn inner_socket(&self, ipv6: bool) -> io::Result<OwnedFd> {
        let stock = &mut self.stock.borrow_mut()[usize::from(ipv6)];
        if stock.is_empty() {
            *stock = self.namespace.sockets(ipv6, STAGING_DIR)?;
        }
        stock.pop().ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// Gives no connection in a dry run.
    async fn reach(
        &self,
        request: &Request,
    ) -> Result<Option<(TcpStream, Option<Forwarding>)>, Failure> {
        let dialled = match request.target {
            Target::Address(address) if self.dry => {
                let (address, own) = names::classify(address)?;
                Ok(self.dialler.rules.address(request, address, own).map(|()| None)?)
            }
            _ if self.dry => Ok(None),
            _ => match timeout(DIAL, Box::pin(self.dialler.dial(request))).await {
                Ok(dialled) => dialled.map(Some),
                Err(elapsed) => Err(io::Error::from(elapsed).into()),
            },
        };
        if !matches!(dialled, Err(Failure::Refused(_))) {
            self.journal.borrow_mut().used(request.destination());
        }
        dialled
    }

    fn record(&self, request: &Request, failure: Failure) {
        let (mut journal, to) = (self.journal.borrow_mut(), request.destination());
        match failure {
            Failure::Refused(refusal) => journal.refuse(to, &refusal),
            Failure::Unreachable(error) => {
                journal.note(format!("{to} is granted but was not reached: {error}"));
            }
        }
    }

    async fn accepted(
        self: Rc<Self>,
        stream: TcpStream,
        port: u16,
        lead: Lead,
        unflushed: Unflushed,
    ) {
        let seat = self.relay.seat();
        let other = match (&seat, &lead) {
            (Err(error), _) => {
                self.journal
                    .borrow_mut()
                    .note(format!("port {port} refused a connection: {error}"));
                None
            }
            (_, Lead::Task) => dial::inward(&*self.namespace, port).await.ok(),
            (_, Lead::Sandbox(_)) if self.dry => None,
            (_, Lead::Sandbox(namespace)) => dial::inward(&**namespace, port).await.ok(),
            (_, Lead::Host(request)) if !self.admits(request) => None,
            (_, Lead::Host(request)) => {
                let reached =
                    self.reach(request).await.map_err(|failure| self.record(request, failure));
                reached.ok().flatten().map(|(other, _)| other)
            }
        };
        let Some(other) = other else { return reset_on_close(&stream) };
        let (task, other) =
            if matches!(lead, Lead::Task) { (other, stream) } else { (stream, other) };
        let _ = self.relay.join(&task, &other, None, unflushed).await;
    }
}
