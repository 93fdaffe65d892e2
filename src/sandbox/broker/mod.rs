//! Makes each change to the granted host trees on the task's behalf.
//!
//! The broker adds and the kernel denies. The task itself cannot change a tree, so a call that the
//! broker lets through gains nothing from a race on its arguments. For a call that it serves, the
//! broker copies the arguments, finds the file's one name with no link in it, asks its [`Guard`]
//! about that name, and acts on that name with no link followed.

mod call;
mod domains;
pub mod guard;
mod links;
mod lock;
mod metadata;
mod names;
pub mod net;
mod open;
mod proc;
mod processes;
mod regions;
mod request;
mod reserved;
mod resolve;
mod terminals;
mod thread_names;
mod visitor;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use crate::identity::Identity;
use crate::sandbox::backend::HostTmp;
use crate::sandbox::layout::Cache;
use crate::sys::notify::{Listener, Notification, read_memory};
use crate::sys::{cpu, privilege, signal};
pub use guard::{Caller, Change, Entry, Guard, Readable, Verdict};
pub use lock::Hold;
use request::Request;
pub use reserved::{Reservation, Reservations};
use visitor::Order;
pub use visitor::Visitor;

/// How often an open of a FIFO looks for the other end.
const RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// Every path is absolute and holds no link.
pub struct Config {
    /// Directories and files of the host, which the task sees at the same paths.
    pub trees: Vec<PathBuf>,
    /// Trees of which the task has only the names that its run made.
    pub host_tmps: Vec<Arc<HostTmp>>,
    /// Where the task writes by itself.
    pub private: Vec<PathBuf>,
    /// Their files may be linked into a tree.
    pub caches: Vec<Cache>,
    pub identity: Identity,
    /// Without them the kernel never runs a metadata call, since Landlock does not see those.
    pub read_only_mounts: bool,
    /// The task's Landlock ruleset, under which the broker makes its `openat2` calls.
    pub ruleset: Option<OwnedFd>,
    /// Holds the lock that all of the user's brokers share.
    /// A task that can change nothing has none, and so waits for no other broker.
    pub state_dir: Option<PathBuf>,
    /// The hold that this task's own run has taken.
    pub hold: Option<Arc<Hold>>,
    /// Where the kernel cannot keep the task from all of the host's sockets.
    pub net: Option<net::Config>,
    /// The sandbox's init, where it shares the host's process numbers and segments.
    pub init_on_host: Option<Pid>,
}

/// Explains what the kernel denies.
pub trait Observer: Send {
    /// Sees each call first, and may refuse it.
    fn received(&mut self, notification: &Notification) -> Option<Errno>;
    /// Sees each change that is aimed at neither a tree nor a private place.
    fn aimed_outside(&mut self, notification: &Notification);
}

pub struct Broker<G> {
    state: State,
    guard: G,
}

struct State {
    regions: regions::Regions,
    identity: Identity,
    read_only_mounts: bool,
    /// There are no namespaces, and so no shadow directories.
    serves_reads: bool,
    proc: proc::Proc,
    lock: lock::Lock,
    links: links::OwnLinks,
    net: Option<net::Net>,
    processes: Option<processes::Processes>,
    domains: domains::Domains,
    terminals: terminals::Terminals,
    /// Names that the task believes it made, which the guard discarded or redirected.
    diverted: HashMap<PathBuf, FileType>,
    /// The last name that it believes it removed. Git then makes it anew with `O_EXCL`.
    spared: Option<PathBuf>,
    /// The last link in a private place that a path led through.
    last_link: RefCell<Option<PathBuf>>,
}

/// What a broker gets from the task's own process.
pub struct Begin {
    pub listener: Listener,
    /// A tree of this task alone: where it sees a directory, and that directory on a writable mount.
    pub own_tree: (PathBuf, OwnedFd),
}

/// A broker's thread.
pub struct Running<G> {
    pub visitor: Visitor<G>,
    begin: Option<SyncSender<Begin>>,
    connecting: Option<net::Connecting>,
    thread: Option<JoinHandle<(G, Result<()>)>>,
}

/// Whether this host lets the supervisor read the arguments of a child's calls.
pub fn can_read(child: Pid) -> bool {
    static INHERITED: u8 = 1;
    // A broker that changes its user makes the supervisor not dumpable, which keeps that user out
    // of it. Later children are born so, and cannot be read until they have changed theirs.
    static HAS_READ: AtomicBool = AtomicBool::new(false);
    match read_memory(child.as_raw_pid() as u32, (&raw const INHERITED) as u64, &mut [0]) {
        Ok(()) => HAS_READ.store(true, Ordering::SeqCst),
        // It has given up already, and will say what it lacked.
        Err(Errno::SRCH) => return true,
        Err(_) => {}
    }
    HAS_READ.load(Ordering::SeqCst)
}

impl<G: Guard + 'static> Broker<G> {
    /// Opens the trees, with the caller's credentials.
    pub fn new(mut config: Config, guard: G) -> io::Result<Self> {
        let state = State {
            regions: regions::Regions::open(&mut config)?,
            identity: config.identity,
            read_only_mounts: config.read_only_mounts,
            serves_reads: config.net.is_some() && !config.read_only_mounts,
            proc: proc::Proc::open()?,
            lock: lock::Lock::open(config.state_dir.as_deref(), config.hold)?,
            links: links::OwnLinks::default(),
            net: config.net.map(net::Net::new).transpose()?,
            processes: config.init_on_host.map(processes::Processes::new),
            domains: domains::Domains::new(config.ruleset),
            terminals: terminals::Terminals::default(),
            diverted: HashMap::new(),
            spared: None,
            last_link: RefCell::default(),
        };
        Ok(Self { state, guard })
    }

    /// Serves the listener from [`Running::begin`] until the task's last process has gone. If the
    /// thread fails or panics, it calls `stop_task`, and every call that it would have served fails.
    pub fn start(
        mut self,
        mut observer: Box<dyn Observer>,
        stop_task: impl FnOnce() + Send + 'static,
    ) -> io::Result<Running<G>> {
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?);
        let ((orders, ordered), (begin, begun)) = (channel(), sync_channel(1));
        let visitor = Visitor { orders, wake: Arc::clone(&wake) };
        let connecting = self.state.net.as_ref().map(|net| net.connecting.clone());
        let thread = std::thread::Builder::new().name("broker".into()).spawn(move || {
            let serve =
                std::panic::AssertUnwindSafe(|| self.serve(begun, &mut *observer, &wake, ordered));
            let result = std::panic::catch_unwind(serve).unwrap_or(Err(Errno::NOTRECOVERABLE));
            if result.is_err() {
                stop_task();
            }
            (self.guard, result)
        })?;
        Ok(Running { visitor, begin: Some(begin), connecting, thread: Some(thread) })
    }

    fn serve(
        &mut self,
        begun: Receiver<Begin>,
        observer: &mut dyn Observer,
        wake: &OwnedFd,
        orders: Receiver<Order<G>>,
    ) -> Result<()> {
        let Identity { user, group, switched } = self.state.identity;
        if switched {
            privilege::become_user(user.outside, group.outside, true)?;
        }
        privilege::keep_only_ptrace()?;
        // A signal in the middle of handing over a descriptor would end the call with 0.
        signal::Set::ALL.block()?;
        // Read now, while there is time. It is remembered, and so is an error.
        let _ = self.state.proc.own_umask();
        let Ok(Begin { ref listener, own_tree: (top, dir) }) = begun.recv() else { return Ok(()) };
        self.state.regions.add_tree(top.clone(), dir, top, false);
        let (mut received, mut postponed) = (VecDeque::new(), Vec::new());
        let mut last_caller = 0;
        loop {
            let timeout = match (received.is_empty(), postponed.is_empty()) {
                (false, _) => Some(Timespec::default()),
                (true, false) => Some(RETRY),
                (true, true) => None,
            };
            let events = self.guard.events();
            let sockets = self.state.net.as_ref().map(net::Net::events);
            let [calls, ordered, events, sockets] =
                wait(listener, wake, [events, sockets], timeout)?;
            if calls.contains(PollFlags::HUP) {
                return Ok(());
            }
            if !ordered.is_empty() {
                let Ok(Order::Visit(visit)) = orders.recv() else { return Ok(()) };
                rustix::io::read(wake, &mut [0; 8])?;
                visit(&mut self.guard);
                continue;
            }
            if events.contains(PollFlags::IN) {
                self.guard.on_event();
            }
            if let (PollFlags::IN, Some(net)) = (sockets, &mut self.state.net) {
                net.on_event()?;
            }
            // A signal can interrupt a call until it is received, so receiving comes first, unless
            // one thread is making call after call.
            if calls.contains(PollFlags::IN) {
                let Some(notification) = listener.receive()? else { continue };
                let is_alone = received.is_empty() && last_caller == notification.thread;
                last_caller = notification.thread;
                match observer.received(&notification) {
                    Some(errno) => listener.answer(&notification, Err(errno)),
                    None => received.push_back((notification, None)),
                }
                if !is_alone {
                    continue;
                }
            }
            let retried = std::mem::take(&mut postponed);
            for (notification, fifo) in received.pop_front().into_iter().chain(retried) {
                let request =
                    Request::new(&mut self.state, &mut self.guard, listener, &notification, fifo);
                if let Some(fifo) = request.answer(observer) {
                    postponed.push((notification, fifo));
                }
            }
        }
    }
}

fn wait(
    listener: &Listener,
    stop: &OwnedFd,
    others: [Option<BorrowedFd<'_>>; 2],
    timeout: Option<Timespec>,
) -> Result<[PollFlags; 4]> {
    let [events, sockets] = others.map(|fd| fd.unwrap_or(stop.as_fd()));
    let fds = [listener.as_fd(), stop.as_fd(), events, sockets];
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
    Ok(fds.map(|fd| fd.revents()))
}

impl<G> Running<G> {
    /// If the thread has failed already, the listener is closed.
    pub fn begin(&mut self, begin: Begin) {
        let _ = self.begin.take().map(|sender| sender.send(begin));
    }

    pub fn pin(&self, core: Option<usize>) {
        self.thread.iter().for_each(|thread| cpu::pin(thread, core));
    }

    /// Ends the thread. An error says why it had ended early.
    pub fn stop(mut self) -> (G, io::Result<()>) {
        let ended = self.join().expect("only this and the drop take the thread");
        let (guard, result) = ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (guard, result.map_err(Into::into))
    }

    fn join(&mut self) -> Option<std::thread::Result<(G, Result<()>)>> {
        let thread = self.thread.take()?;
        self.begin = None;
        self.visitor.order(Order::Stop);
        if let Some(connecting) = &self.connecting {
            connecting.interrupt();
        }
        Some(thread.join())
    }
}

/// The thread holds the sandbox's init, which is reaped only once nothing does.
impl<G> Drop for Running<G> {
    fn drop(&mut self) {
        self.join();
    }
}
