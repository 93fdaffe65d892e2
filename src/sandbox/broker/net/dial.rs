//! A connection to the outside, from the task's `connect` to the gateway's verdict.
//!
//! The task's socket dials a listener that drops its packets for their low TTL, and so waits as it would for a slow
//! server. The gateway then dials back from that listener's address, and TCP's simultaneous open
//! joins the two sockets.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustix::io::{Errno, Result};
use rustix::net::sockopt::{set_socket_reuseport, set_tcp_congestion};

use super::ports::local_address;
use crate::lock::locked;
use crate::sandbox::loopback;
use crate::sys::notify::{Listener, Notification};

pub struct WaitingRoom {
    _listener: OwnedFd,
    calls: Arc<Listener>,
    pub address: SocketAddr,
}

#[derive(Clone)]
pub enum Progress {
    Waiting(Arc<OwnedFd>),
    Connected,
    Refused(Arc<OwnedFd>),
}

pub struct Dial(Mutex<Progress>);

/// The gateway's side of a dial. Dropping it refuses the connection.
pub struct Attempt {
    /// Where the task wants to go.
    pub to: SocketAddr,
    from: SocketAddr,
    other_end: Option<OwnedFd>,
    dial: Arc<Dial>,
    call: Option<(Weak<Listener>, Notification)>,
}

impl WaitingRoom {
    pub fn new(calls: &Listener) -> Result<Self> {
        let listener = loopback::socket(false)?;
        // Newer kernels attach a filter to a TCP socket only for a caller with a capability.
        crate::sys::net::set_option(&listener, libc::SOL_IP, libc::IP_MINTTL, 255)
            .map_err(|_| Errno::NOPROTOOPT)?;
        rustix::net::bind(&listener, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        set_socket_reuseport(&listener, true)?;
        rustix::net::listen(&listener, 1)?;
        let calls = Arc::new(Listener::new(rustix::io::fcntl_dupfd_cloexec(calls, 0)?));
        Ok(Self { address: local_address(&listener)?, _listener: listener, calls })
    }

    /// `socket` has just dialled this room, and `call` blocks until it is connected.
    pub fn admit(
        &self,
        socket: Arc<OwnedFd>,
        to: SocketAddr,
        call: Option<&Notification>,
    ) -> Result<(Arc<Dial>, Attempt)> {
        let from = local_address(&socket)?;
        let dial = Arc::new(Dial(Progress::Waiting(socket).into()));
        let call = call.map(|call| (Arc::downgrade(&self.calls), call.clone()));
        let mut attempt = Attempt { to, from, other_end: None, dial: Arc::clone(&dial), call };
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
        locked(&self.0)
    }

    pub fn is_connected(&self) -> bool {
        matches!(*self.progress(), Progress::Connected)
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
        // The broker would find out only when it next tries the call.
        if let Some((calls, call)) = &self.call
            && let Some(calls) = calls.upgrade()
        {
            calls.answer(call, Ok(()));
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
    }
}
