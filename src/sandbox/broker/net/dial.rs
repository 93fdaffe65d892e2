//! A connection to the outside, from the task's `connect` to the gateway's verdict.
//!
//! The task's socket dials a listener that drops its packets for their low TTL, and so waits as it would for a slow
//! server. The gateway then dials back from that listener's address, and TCP's simultaneous open
//! joins the two sockets.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::{Errno, Result};
use rustix::net::sockopt::{set_socket_reuseport, set_tcp_congestion};

use super::ports::local_address;
use crate::sandbox::loopback;

pub struct WaitingRoom {
    _listener: OwnedFd,
    pub address: SocketAddr,
}

#[derive(Clone)]
pub enum Progress {
    Waiting(Arc<OwnedFd>),
    Connected,
    Refused(Arc<OwnedFd>),
}

pub struct Dial {
    progress: Mutex<Progress>,
    /// Written to when the progress changes, if a call waits for that.
    wake: Option<Arc<OwnedFd>>,
}

/// The gateway's side of a dial. Dropping it refuses the connection.
pub struct Attempt {
    /// Where the task wants to go.
    pub to: SocketAddr,
    from: SocketAddr,
    other_end: Option<OwnedFd>,
    dial: Arc<Dial>,
}

impl WaitingRoom {
    pub fn new() -> Result<Self> {
        let listener = loopback::socket(false)?;
        // Newer kernels attach a filter to a TCP socket only for a caller with a capability.
        crate::sys::net::set_option(&listener, libc::SOL_IP, libc::IP_MINTTL, 255)
            .map_err(|_| Errno::NOPROTOOPT)?;
        rustix::net::bind(&listener, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        set_socket_reuseport(&listener, true)?;
        rustix::net::listen(&listener, 1)?;
        Ok(Self { address: local_address(&listener)?, _listener: listener })
    }

    /// `socket` has just dialled this room.
    pub fn admit(
        &self,
        socket: Arc<OwnedFd>,
        to: SocketAddr,
        wake: Option<Arc<OwnedFd>>,
    ) -> Result<(Arc<Dial>, Attempt)> {
        let from = local_address(&socket)?;
        let dial = Arc::new(Dial { progress: Progress::Waiting(socket).into(), wake });
        let mut attempt = Attempt { to, from, other_end: None, dial: Arc::clone(&dial) };
        // Only sockets of one user can share a port, and the gateway may be another.
        let other_end = attempt.other_end.insert(loopback::socket(false)?);
        set_socket_reuseport(&*other_end, true)?;
        rustix::net::bind(&*other_end, &self.address)?;
        Ok((dial, attempt))
    }
}

/// A host's own choice may pace its packets with timers, which on `lo` only costs time.
pub fn do_not_pace(socket: &OwnedFd) {
    let _ = set_tcp_congestion(socket, "reno");
}

impl Dial {
    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_connected(&self) -> bool {
        matches!(*self.progress(), Progress::Connected)
    }

    /// Whether it is connected, and no call waits to be told so.
    pub fn is_done_with(&self) -> bool {
        self.wake.is_none() && self.is_connected()
    }

    fn announce(&self) {
        if let Some(wake) = &self.wake {
            // The counter is far from full, so this cannot fail.
            let _ = rustix::io::write(wake, &1u64.to_ne_bytes());
        }
    }
}

impl Attempt {
    /// Completes the task's connection, and gives its other end, which does not block.
    pub fn accept(mut self) -> Result<OwnedFd> {
        let mut progress = self.dial.progress();
        let (Progress::Waiting(task), Some(other_end)) = (&*progress, self.other_end.take()) else {
            return Err(Errno::CONNABORTED);
        };
        // A socket that the task has shut down has given its port back to the host.
        if !crate::sys::net::is_dialling(task) {
            return Err(Errno::CONNABORTED);
        }
        do_not_pace(&other_end);
        match rustix::net::connect(&other_end, &self.from) {
            Ok(()) | Err(Errno::INPROGRESS) => *progress = Progress::Connected,
            Err(errno) => return Err(errno),
        }
        Ok(other_end)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut progress = self.dial.progress();
        if let Progress::Waiting(task) = &*progress {
            // This ends the wait with ECONNRESET, which the broker reports as a refusal.
            let _ = rustix::net::shutdown(task, rustix::net::Shutdown::Both);
            *progress = Progress::Refused(Arc::clone(task));
        }
        drop(progress);
        self.dial.announce();
    }
}
