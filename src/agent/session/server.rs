//! The supervisor's end: lists a session, and takes the operator's orders for it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};

use super::Registry;
use super::wire::{self, Hello, Notice, Order, Reply, Run};
use crate::contract::plan::Lane;
use crate::exit;
use crate::project::Error;
use crate::project::session::{
    Description, Session, SessionCommand, SessionError, SessionState, TICK,
};
use crate::report;
use crate::supervisor::Pumps;
use crate::supervisor::session::{Caller, Stdio, discard};

/// How long a caller may leave its message unfinished, and how long it waits for a session's end.
const TIMEOUT: Duration = Duration::from_secs(30);
/// More threads than this do not wait for callers.
const MAX_WAITING: usize = 2;

/// While it lives, the session can be found. Dropping it waits until each command has had its answer.
pub struct Listing(Arc<Server>);

struct Server {
    state: Arc<SessionState>,
    /// `None` for a session that takes no commands.
    session: Option<Arc<Session>>,
    /// Its key, and the name of its link.
    conversation: Option<(String, String)>,
    registry: Registry,
    listener: UnixListener,
    waiting: AtomicUsize,
    /// Shared while an order is carried out.
    answering: RwLock<()>,
}

impl Listing {
    pub fn open(
        state: Arc<SessionState>,
        session: Option<Arc<Session>>,
        conversation: Option<(String, String)>,
    ) -> Result<Self, Error> {
        let open = || -> io::Result<_> {
            let registry = Registry::under(&state.project.host().state);
            let listener = registry.listen(&state.live.id)?;
            let (waiting, answering) = Default::default();
            let server =
                Server { state, session, conversation, registry, listener, waiting, answering };
            let listing = Self(server.into());
            let Server { state, session, conversation, registry, listener, .. } = &*listing.0;
            if let Some((_, link)) = conversation {
                registry.link(link, &state.live.id)?;
            }
            // A session that takes commands has a thread for these checks.
            if session.is_none() {
                sockopt::set_socket_timeout(listener, Timeout::Recv, Some(TICK))?;
            }
            listing.0.add_thread().map(|()| listing)
        };
        Ok(open().map_err(SessionError::Io)?)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let Server { state, conversation, registry, listener, answering, .. } = &*self.0;
        registry.remove(&state.live.id, conversation.as_ref().map(|(_, link)| link.as_str()));
        let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        drop(answering.write());
    }
}

impl Server {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let server = Arc::clone(self);
        std::thread::Builder::new().name("control".into()).spawn(move || server.take_callers())?;
        Ok(())
    }

    /// Each thread answers the caller that it accepts, which spares a command a hand-over.
    fn take_callers(self: Arc<Self>) {
        while self.waiting.fetch_add(1, Ordering::SeqCst) < MAX_WAITING {
            let accepted = self.listener.accept();
            let is_last = self.waiting.fetch_sub(1, Ordering::SeqCst) == 1;
            match accepted {
                Ok((socket, _)) => {
                    // Without another thread, later callers wait for this one.
                    let _ = is_last.then(|| self.add_thread());
                    self.answer(&socket);
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.state.check(),
                // Out of descriptors or memory, most likely. Asking again at once would spin.
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        self.waiting.fetch_sub(1, Ordering::SeqCst);
    }

    fn answer(&self, socket: &UnixStream) {
        let is_own_user = sockopt::socket_peercred(socket)
            .is_ok_and(|peer| peer.uid == rustix::process::geteuid());
        if !is_own_user || socket.set_read_timeout(Some(TIMEOUT)).is_err() {
            return;
        }
        let hello = wire::receive::<Hello>(socket);
        let answering = self.answering.read();
        let reply = match hello {
            Ok((Hello { key, order }, fds)) if self.is_key(&key) => self.obey(order, fds, socket),
            Ok(_) => {
                failed(exit::REFUSED, "a session takes orders only from outside every sandbox")
            }
            Err(error) => failed(exit::CANNOT_CONFINE, error),
        };
        let _ = wire::send(socket, &reply, &[]);
        drop(answering);
        if let (Reply::Ran { .. }, Ok(())) = (reply, socket.set_read_timeout(None)) {
            while let Ok((notice, fds)) = wire::receive(socket) {
                if let Notice::Discard = notice {
                    discard(fds);
                }
            }
        }
    }

    /// Hashes are compared, so the time that it takes tells nothing of the key.
    fn is_key(&self, key: &[u8]) -> bool {
        let hash = crate::digest::sha256;
        self.registry.key().is_ok_and(|own| !own.is_empty() && hash(&own) == hash(key))
    }

    fn obey(&self, order: Order, passed: Vec<OwnedFd>, socket: &UnixStream) -> Reply {
        let state = &self.state;
        let obeyed = match order {
            Order::Run { run, stdio: kinds, has_terminal } => {
                self.run(run, Stdio { kinds, has_terminal, passed }, socket)
            }
            Order::Describe => state.check_open().map_err(Error::from).map(|()| {
                let conversation = self.conversation.as_ref().map(|(key, _)| key.clone());
                Reply::Described(Description { conversation, ..state.describe() }.into())
            }),
            Order::Stop => {
                state.stop("it was told to stop");
                state.live.ends_within(TIMEOUT);
                Ok(Reply::Done)
            }
            Order::Allow(host) => match host.parse() {
                Ok(host) => state.allow(&host).map(|()| Reply::Done),
                Err(error) => Ok(failed(exit::USAGE, error)),
            },
        };
        obeyed.unwrap_or_else(|error| match error {
            Error::Session(SessionError::Ended { .. }) => {
                // The caller may start another, which needs this one's ports.
                state.live.ends_within(TIMEOUT);
                Reply::Over(error.to_string())
            }
            _ => failed(error.exit_code(), error),
        })
    }

    fn run(&self, run: Run, stdio: Stdio, socket: &UnixStream) -> Result<Reply, Error> {
        let Some(session) = &self.session else {
            let why = "this session is an `exec --agent`, which runs one program; `pinfold session \
                       start --agent` makes one that takes commands";
            return Ok(failed(exit::USAGE, why));
        };
        if run.as_agent && self.state.lane != Lane::Agent {
            return Ok(failed(exit::USAGE, "this session was started without --agent"));
        }
        let (text, project) = (OsString::from_vec, &self.state.project);
        let callers_dir = PathBuf::from(text(run.callers_dir));
        let follows =
            project.selection().cwd.is_none() && callers_dir.starts_with(project.workspace());
        let command = SessionCommand {
            argv: run.argv.into_iter().map(text).collect(),
            cwd: run.cwd.map(|dir| text(dir).into()).or(follows.then_some(callers_dir)),
            variables: run.variables.into_iter().map(|(name, to)| (text(name), text(to))).collect(),
            timeout: run.timeout,
            ..SessionCommand::default()
        };
        let hear = &mut || match wire::receive(socket) {
            Ok((Notice::Signal(number), _)) => Some(number),
            _ => None,
        };
        let caller = Caller::Remote(socket.as_fd(), hear);
        let receipt = session.execute(&command, stdio, &mut Pumps::default(), caller)?;
        let is_wanted = run.wants_receipt || report::has_news(&receipt);
        Ok(Reply::Ran {
            code: receipt.exit_code.unwrap_or(exit::CANNOT_CONFINE),
            receipt: is_wanted.then(|| serde_json::to_string(&receipt).ok()).flatten(),
        })
    }
}

fn failed(code: u8, why: impl ToString) -> Reply {
    Reply::Failed { code, message: why.to_string() }
}
