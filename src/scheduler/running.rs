//! What is known of a server that was started, shared with the thread that waits for it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Outcome;
use crate::contract::plan::NodeId;
use crate::egress::Namespace;
use crate::receipt::Step;
use crate::supervisor::{SandboxHandle, locked};

pub(super) struct Running {
    pub id: NodeId,
    pub state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub handle: Option<SandboxHandle>,
    pub returned: bool,
    pub ended: bool,
    /// Until it has been recorded.
    pub step: Option<Step>,
    pub outcome: Option<Outcome>,
}

impl Running {
    pub fn new(id: NodeId) -> Self {
        Self { id, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut locked(&self.state));
        self.changed.notify_all();
    }

    pub fn wait(&self, max: Duration, until: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited =
            self.changed.wait_timeout_while(locked(&self.state), max, |state| !until(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn network(&self) -> Option<Arc<dyn Namespace>> {
        let handle = locked(&self.state).handle.clone()?;
        Some(handle.network().unwrap_or_else(|| Arc::new(HostNetwork)))
    }
}

/// Where an unconfined server listens.
#[derive(Debug)]
struct HostNetwork;

impl Namespace for HostNetwork {
    fn socket(&self, ipv6: bool) -> std::io::Result<std::os::fd::OwnedFd> {
        Ok(crate::sandbox::loopback::socket(ipv6)?)
    }
}
