//! A handle on a running sandbox, for other threads.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use super::locked;
use crate::egress::Namespace;
use crate::sandbox::Init;
use crate::sandbox::channel::{Channel, Descriptors, Request, SocketRequest};

/// Every call is harmless once the sandbox has ended.
#[derive(Clone, Debug)]
pub struct SandboxHandle {
    pub(super) init: Arc<Init>,
    pub(super) network: Option<Arc<dyn Namespace>>,
}

impl SandboxHandle {
    /// Signals the task's process group.
    pub fn signal(&self, number: i32) {
        self.init.channel.try_send(&Request::Signal(number));
    }

    /// Asks every process to end, and kills those that are left two seconds later.
    pub fn stop(&self) {
        self.init.channel.try_send(&Request::Stop);
    }

    pub fn kill(&self) {
        // Unlike a message, the end of the channel cannot be lost to a full queue.
        self.init.shutdown();
    }

    /// Ends init's channel with no word, as the supervisor's death would.
    pub fn abandon(&self) {
        self.init.shutdown();
    }

    /// The task's loopback, unless it uses the host's.
    pub fn network(&self) -> Option<Arc<dyn Namespace>> {
        self.network.clone()
    }
}

/// Has init make sockets in its network namespace, one request at a time.
#[derive(Debug)]
pub struct Network {
    pub(super) channel: Mutex<Channel>,
    /// For IPv4 and IPv6, one that init made unasked.
    pub(super) ahead: Mutex<[Option<OwnedFd>; 2]>,
}

impl Network {
    pub fn pair(&self) -> rustix::io::Result<[OwnedFd; 2]> {
        let channel = locked(&self.channel);
        channel.send(&SocketRequest::Pair, &[])?;
        let mut passed = answer(&channel)?;
        Ok([passed.take_one()?, passed.take_one()?])
    }
}

fn answer(channel: &Channel) -> rustix::io::Result<Descriptors> {
    let (answer, passed) = channel.receive::<Result<(), i32>>()?;
    answer.map(|()| passed).map_err(rustix::io::Errno::from_raw_os_error)
}

impl Namespace for Network {
    fn socket(&self, ipv6: bool) -> io::Result<OwnedFd> {
        let ahead = locked(&self.ahead)[usize::from(ipv6)].take();
        ahead.map_or_else(|| Ok(self.sockets(ipv6, 1)?.remove(0)), Ok)
    }

    fn sockets(&self, ipv6: bool, count: usize) -> io::Result<Vec<OwnedFd>> {
        let channel = locked(&self.channel);
        (0..count).try_for_each(|_| channel.send(&SocketRequest::Tcp { ipv6 }, &[]))?;
        let receive = |_| Ok(answer(&channel)?.take_one()?);
        // Every answer is read, even after a failure, or the next caller would get the rest.
        Vec::from_iter((0..count).map(receive)).into_iter().collect()
    }
}
