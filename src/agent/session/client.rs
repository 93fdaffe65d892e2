//! The operator's end of a connection to a session.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use super::Registry;
use super::wire::{self, Hello, Notice, Order, Reply, Run};
use crate::agent::channel;
use crate::contract::Destination;
use crate::exit;
use crate::host::Host;
use crate::project::session::Description;
use crate::receipt::Receipt;
use crate::supervisor::Signals;
use crate::supervisor::job::{Input, Output};
use crate::supervisor::session::Stdio;
use crate::supervisor::signals::SignalRouter;

/// An `exec --agent` that was suspended with Ctrl-Z answers nothing.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no session `{0}` is running; `pinfold session list` shows those that are")]
    Unknown(String),
    /// It did nothing for this caller.
    #[error("{0}")]
    Over(String),
    #[error("{message}")]
    Failed { code: u8, message: String },
    #[error("the session's supervisor has gone, and its processes with it")]
    Gone,
    #[error(transparent)]
    Wire(channel::Error),
    #[error("cannot reach the session: {0}")]
    Io(#[from] io::Error),
}

impl ClientError {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Unknown(_) => exit::USAGE,
            Self::Failed { code, .. } => *code,
            _ => exit::CANNOT_CONFINE,
        }
    }
}

/// How a command ended.
pub struct Ended {
    pub code: u8,
    /// Left out if it was not wanted and says no more than the code.
    pub receipt: Option<Receipt>,
    /// Why some of its output was lost.
    pub lost_output: Option<io::Error>,
}

/// Carries one order.
pub struct Client {
    socket: Arc<UnixStream>,
    registry: Registry,
}

impl Client {
    pub fn connect(registry: &Registry, name: &str) -> Result<Self, ClientError> {
        let socket = registry.connect(name)?.ok_or_else(|| ClientError::Unknown(name.into()))?;
        Ok(Self { socket: socket.into(), registry: registry.clone() })
    }

    /// Each session that runs and answers, the oldest first.
    pub fn describe_all(registry: &Registry) -> Result<Vec<Description>, ClientError> {
        let describe = |socket: UnixStream| {
            Self { socket: socket.into(), registry: registry.clone() }.describe().ok()
        };
        let mut all = Vec::from_iter(registry.connect_all()?.into_iter().filter_map(describe));
        all.sort_by(|a, b| (&a.started_at, a.pid).cmp(&(&b.started_at, b.pid)));
        Ok(all)
    }

    pub fn describe(self) -> Result<Description, ClientError> {
        self.socket.set_read_timeout(Some(DESCRIBE_TIMEOUT))?;
        match self.ask(Order::Describe)? {
            Reply::Described(description) => Ok(*description),
            _ => Err(ClientError::Wire(channel::Error::Malformed)),
        }
    }

    /// Returns when it has ended.
    pub fn stop(self) -> Result<(), ClientError> {
        self.ask(Order::Stop).map(drop)
    }

    pub fn allow(self, host: &Destination) -> Result<(), ClientError> {
        self.ask(Order::Allow(host.to_string())).map(drop)
    }

    /// Runs a command on this process's own streams, and passes its signals on.
    pub fn run(
        self,
        host: &Host,
        run: Run,
        output: Output<'_>,
        signals: Signals,
    ) -> Result<Ended, ClientError> {
        let (Stdio { kinds, has_terminal, passed }, mut pumps) =
            Stdio::arrange(host, Input::Inherit, output)?;
        self.send(Order::Run { run, stdio: kinds, has_terminal }, &passed)?;
        drop(passed);
        let (router, socket) = (SignalRouter::new(Some(signals)), Arc::clone(&self.socket));
        router.forward(&pumps, move |number| _ = wire::send(&socket, &Notice::Signal(number), &[]));
        let fds = Vec::from_iter([self.socket.as_fd()].into_iter().chain(router.events()));
        loop {
            match pumps.turn(&fds, None, &router).map_err(io::Error::from)?.first() {
                Some(0) => break,
                Some(_) => router.dispatch(),
                None => {}
            }
        }
        let reply = self.receive();
        pumps.finish(matches!(reply, Ok(Reply::Ran { code: 130, .. })), &router);
        let (lost_output, open) = (pumps.error().map(io::Error::from), pumps.into_open());
        let Reply::Ran { code, receipt } = reply? else {
            return Err(ClientError::Wire(channel::Error::Malformed));
        };
        if !open.is_empty() {
            // If the session has ended, so have their writers.
            let _ = wire::send(&self.socket, &Notice::Discard, &open);
        }
        let receipt = receipt.map(|json| serde_json::from_str(&json)).transpose();
        Ok(Ended { code, receipt: receipt.map_err(io::Error::from)?, lost_output })
    }

    fn ask(&self, order: Order) -> Result<Reply, ClientError> {
        self.send(order, &[]).and_then(|()| self.receive())
    }

    fn send(&self, order: Order, fds: &[OwnedFd]) -> Result<(), ClientError> {
        match wire::send(&self.socket, &Hello { key: self.registry.key()?, order }, fds) {
            Err(channel::Error::Io(_)) => {
                Err(ClientError::Over("the session has just ended".into()))
            }
            sent => sent.map_err(ClientError::Wire),
        }
    }

    fn receive(&self) -> Result<Reply, ClientError> {
        match wire::receive(&self.socket) {
            Ok((Reply::Over(why), _)) => Err(ClientError::Over(why)),
            Ok((Reply::Failed { code, message }, _)) => Err(ClientError::Failed { code, message }),
            Ok((reply, _)) => Ok(reply),
            Err(channel::Error::Io(_)) => Err(ClientError::Gone),
            Err(error) => Err(ClientError::Wire(error)),
        }
    }
}
