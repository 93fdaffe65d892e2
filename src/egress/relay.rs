//! Joins a task's connection to the other end, until both directions have ended.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::net::{Shutdown, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};

use super::inspect::{Inspector, Violation};
use super::pump::Pump;
use crate::sys::descriptors;

/// The most connections that one task can have open.
pub const MAX_CONNECTIONS: usize = 8192;
/// Descriptors that connections leave to the rest of the supervisor.
const RESERVED_FDS: u64 = 256;

/// How long a task that has ended waits for a server to take more of what it sent last, and how often.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FLUSH_ROUNDS: usize = 12;

/// How much is read for inspection at a time, and how much any connection may hold of it.
const SHORT_HEAD: usize = 2048;
/// How many connections may hold more than that at once.
const LONG_HEADS: usize = 64;

/// How many more connections fit in the descriptors of this process, whichever task makes them.
static FD_BUDGET: LazyLock<AtomicU64> = LazyLock::new(|| {
    let limit = descriptors::raise_limit();
    AtomicU64::new((limit - RESERVED_FDS.min(limit / 2)) / 2)
});

/// The right to one connection.
pub struct ConnectionSlot<'a> {
    _of_this_task: tokio::sync::SemaphorePermit<'a>,
}

impl Drop for ConnectionSlot<'_> {
    fn drop(&mut self) {
        FD_BUDGET.fetch_add(1, Ordering::Relaxed);
    }
}

/// Held for as long as a connection may carry bytes that the task sent.
pub type Unflushed = watch::Receiver<()>;

pub struct Relay {
    pump: Pump,
    slots: Semaphore,
    long_heads: Semaphore,
    unflushed: watch::Sender<()>,
}

/// A plain close would tell the server that it has the whole of an upload.
struct ResetIfCut<'a>(Option<&'a TcpStream>);

impl Drop for ResetIfCut<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(reset_on_close);
    }
}

enum Stop {
    Broken,
    Violation(Violation),
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

impl Relay {
    pub fn new() -> Self {
        Self {
            pump: Pump::new(),
            slots: Semaphore::new(MAX_CONNECTIONS),
            long_heads: Semaphore::new(LONG_HEADS),
            unflushed: watch::Sender::new(()),
        }
    }

    pub fn slot(&self) -> io::Result<ConnectionSlot<'_>> {
        let take = |_: &_| {
            FD_BUDGET
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(1))
                .is_ok()
        };
        let permit = self.slots.try_acquire().ok().filter(take);
        permit.map(|_of_this_task| ConnectionSlot { _of_this_task }).ok_or_else(|| {
            io::Error::other(format!(
                "over {MAX_CONNECTIONS} open connections, or half of `ulimit -Hn`"
            ))
        })
    }

    pub fn unflushed(&self) -> Unflushed {
        self.unflushed.subscribe()
    }

    /// Waits while servers go on taking what the task sent. False when one has stopped doing so.
    pub async fn flush(&self) -> bool {
        for _ in 0..MAX_FLUSH_ROUNDS {
            let before = self.pump.progress.get();
            if tokio::time::timeout(FLUSH_TIMEOUT, self.unflushed.closed()).await.is_ok() {
                return true;
            } else if self.pump.progress.get() == before {
                break;
            }
        }
        false
    }

    /// Passes on each side's end of stream as it comes, and a failure as a reset.
    pub async fn join(
        &self,
        task: &TcpStream,
        other: &TcpStream,
        inspector: Option<Inspector<'_>>,
        unflushed: Unflushed,
    ) -> Result<(), Violation> {
        tune(task, other);
        let outward = async {
            let mut cut = ResetIfCut(Some(other));
            let copied = self.send(task, other, inspector).await;
            cut.0.take();
            drop(unflushed);
            close_direction(copied, task, other)
        };
        let inward = async {
            let copied = self.pump.copy(other, task, u64::MAX).await;
            close_direction(copied.map(drop).map_err(Stop::from), other, task)
        };
        let Err(stop) = tokio::try_join!(outward, inward) else { return Ok(()) };
        reset_on_close(task);
        reset_on_close(other);
        match stop {
            Stop::Broken => Ok(()),
            Stop::Violation(violation) => Err(violation),
        }
    }

    async fn send(
        &self,
        task: &TcpStream,
        other: &TcpStream,
        inspector: Option<Inspector<'_>>,
    ) -> Result<(), Stop> {
        let Some(mut inspector) = inspector else {
            return Ok(self.pump.copy(task, other, u64::MAX).await.map(drop)?);
        };
        let mut long_head = None;
        while self.pump.copy(task, other, inspector.skip()).await? {
            if inspector.held() < SHORT_HEAD {
                long_head = None;
            } else if long_head.is_none() {
                long_head = self.long_heads.acquire().await.ok();
            }
            let feed = |bytes: &[u8]| (!bytes.is_empty()).then(|| inspector.feed(bytes));
            let Some(passed) = self.pump.read(task, SHORT_HEAD, feed).await? else { break };
            let passed = passed.map_err(Stop::Violation)?;
            let mut rest = &passed[..];
            while !rest.is_empty() {
                let send = || Ok(rustix::net::send(other, rest, rustix::net::SendFlags::NOSIGNAL)?);
                rest = &rest[other.async_io(Interest::WRITABLE, send).await?..];
            }
        }
        Ok(())
    }
}

/// The task's own choice of batching has been made, and its keep-alives end here.
pub fn tune(task: &TcpStream, other: &TcpStream) {
    let _ = task.set_nodelay(true).and(other.set_nodelay(true));
    let _ = sockopt::set_tcp_keepidle(other, Duration::from_secs(60));
    let _ = sockopt::set_socket_keepalive(other, true);
}

/// Ends one direction. When it was `to` that failed, the other direction goes on, because a server
/// that rejects an upload has often said why before it hung up.
fn close_direction(copied: Result<(), Stop>, from: &TcpStream, to: &TcpStream) -> Result<(), Stop> {
    match copied {
        Ok(()) => _ = rustix::net::shutdown(to, Shutdown::Write),
        Err(Stop::Broken) if to.peer_addr().is_err() => reset_on_close(from),
        Err(stop) => return Err(stop),
    }
    Ok(())
}

pub fn reset_on_close(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
