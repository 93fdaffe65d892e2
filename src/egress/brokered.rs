//! The gateway's door for a task with no network namespace, whose broker brings it each query and
//! each connection that is not for the task's own loopback.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, RwLock};

use rustix::event::{EventfdFlags, eventfd};
use rustix::net::AddressFamily;
use tokio::sync::mpsc;

use super::Namespace;
use super::ports::{PortTarget, loopbacks};
use crate::sandbox::broker::net::{Attempt, Outside, Ports};

/// Beyond this many that wait, a query is dropped and a connection is refused.
const MAX_WAITING: usize = 8192;

pub enum Call {
    /// With the place that it leads to, for an address of the loopback.
    Connect(Attempt, Option<PortTarget>),
    Query(Vec<u8>, Box<dyn FnOnce(Vec<u8>) + Send>),
    Unanswered(u16),
}

/// A session may be granted more while it runs.
pub type OutboundPorts = Arc<RwLock<Vec<(SocketAddr, PortTarget)>>>;

/// The broker's side.
pub struct Caller {
    outbound_ports: OutboundPorts,
    calls: mpsc::Sender<Call>,
    count: Arc<OwnedFd>,
}

/// The gateway's side. It is readable while a call waits.
pub struct Calls {
    pub outbound_ports: OutboundPorts,
    calls: Mutex<mpsc::Receiver<Call>>,
    count: Arc<OwnedFd>,
}

pub fn channel(outbound_ports: Vec<(SocketAddr, PortTarget)>) -> io::Result<(Caller, Calls)> {
    let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
    let (count, (sender, calls)) = (Arc::new(eventfd(0, flags)?), mpsc::channel(MAX_WAITING));
    let outbound_ports = Arc::new(RwLock::new(outbound_ports));
    let caller = Caller {
        outbound_ports: Arc::clone(&outbound_ports),
        calls: sender,
        count: Arc::clone(&count),
    };
    Ok((caller, Calls { outbound_ports, calls: calls.into(), count }))
}

impl Caller {
    fn target(&self, address: SocketAddr) -> Option<PortTarget> {
        let outbound_ports = self.outbound_ports.read().ok()?;
        outbound_ports.iter().find(|(at, _)| *at == address).map(|(_, target)| target.clone())
    }

    fn send(&self, call: Call) {
        if self.calls.try_send(call).is_ok() {
            // The counter is far from full, so this cannot fail.
            let _ = rustix::io::write(&self.count, &1u64.to_ne_bytes());
        }
    }
}

impl Outside for Caller {
    fn takes(&self, address: SocketAddr) -> bool {
        self.target(address).is_some()
    }

    fn connect(&self, attempt: Attempt) {
        let target = self.target(attempt.to);
        self.send(Call::Connect(attempt, target));
    }

    fn unanswered(&self, address: SocketAddr) {
        if loopbacks(address.port()).contains(&address) {
            self.send(Call::Unanswered(address.port()));
        }
    }

    fn query(&self, bytes: Vec<u8>, reply: Box<dyn FnOnce(Vec<u8>) + Send>) {
        self.send(Call::Query(bytes, reply));
    }
}

impl Calls {
    pub fn take(&self) -> io::Result<Call> {
        rustix::io::read(&self.count, &mut [0; 8])?;
        let call = self.calls.lock().ok().and_then(|mut calls| calls.try_recv().ok());
        call.ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

impl AsFd for Calls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }
}

impl Namespace for Ports {
    fn socket(&self, ipv6: bool) -> io::Result<OwnedFd> {
        Ok(crate::sandbox::loopback::socket(ipv6)?)
    }

    fn start_connecting(&self, socket: &OwnedFd, to: SocketAddr) -> rustix::io::Result<()> {
        let family = if to.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
        self.connect(socket, family, to)
    }
}
