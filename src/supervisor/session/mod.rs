//! A running sandbox that other threads can stop, grant a host, and start commands in.

mod commands;
mod stdio;

use std::collections::HashMap;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

pub use commands::{Caller, Command, Commands};
use rustix::event::{EventfdFlags, eventfd};
pub use stdio::{Stdio, discard};

use super::error::SetupError;
use super::{SandboxHandle, locked};
use crate::admit::Permit;
use crate::contract::Destination;
use crate::egress::{Gateway, OnRefusal, Remote, WidenError};
use crate::receipt::Step;
use crate::sandbox::channel::{Channel, End};

/// Put it in the [`Settings`](super::Settings) of the run that is to be the session.
pub struct Live {
    /// Also the id of that run's receipt.
    pub id: String,
    /// `None` where the run's own program is the only one.
    spawner: Option<Channel>,
    spawners_end: Mutex<Option<Channel>>,
    /// Why it was ended, for its receipt. The first reason counts.
    pub why_ended: OnceLock<String>,
    on_refusal: OnRefusal,
    state: Mutex<State>,
    changed: Condvar,
    /// By the number of each command's process.
    exits: Mutex<HashMap<i32, Arc<Exit>>>,
}

enum State {
    Building,
    Running(Arc<Parts>),
    /// With the step of its run.
    Ended(Option<Box<Step>>),
}

struct Parts {
    handle: SandboxHandle,
    network: Option<Remote>,
    commands: Option<Commands>,
}

/// How a command's process ended. If `event` can be read and `end` is empty, the session did.
struct Exit {
    end: OnceLock<End>,
    event: OwnedFd,
}

impl Live {
    /// Holds the id, inside.
    pub const VARIABLE: &str = "PINFOLD_SESSION";

    /// One that `lasts` runs no program of its own, and takes commands until it is stopped.
    pub fn new(id: String, lasts: bool, on_refusal: OnRefusal) -> std::io::Result<Self> {
        let (spawner, theirs) = lasts.then(Channel::pair).transpose()?.unzip();
        let (state, (changed, exits, why_ended)) =
            (Mutex::new(State::Building), Default::default());
        Ok(Self {
            id,
            spawner,
            spawners_end: theirs.into(),
            on_refusal,
            why_ended,
            state,
            changed,
            exits,
        })
    }

    pub fn lasts(&self) -> bool {
        self.spawner.is_some()
    }

    pub(super) fn spawners_end(&self) -> Option<OwnedFd> {
        locked(&self.spawners_end).as_ref()?.0.try_clone().ok()
    }

    /// The probes have passed, and the task has been told to start.
    pub(super) fn attach(
        &self,
        handle: &SandboxHandle,
        gateway: Option<&mut Gateway>,
        commands: Option<Commands>,
    ) -> Result<(), SetupError> {
        let network = gateway.map(|it| it.remote(Arc::clone(&self.on_refusal))).transpose()?;
        locked(&self.spawners_end).take();
        self.set(State::Running(Parts { handle: handle.clone(), network, commands }.into()));
        Ok(())
    }

    pub(super) fn reaped(&self, pid: i32, end: End) {
        if let Some(exit) = locked(&self.exits).remove(&pid) {
            let _ = exit.end.set(end);
            exit.wake();
        }
    }

    /// Call it when the run has returned.
    pub fn close(&self, step: Option<Step>) {
        self.set(State::Ended(step.map(Box::new)));
        locked(&self.exits).drain().for_each(|(_, exit)| exit.wake());
    }

    fn set(&self, state: State) {
        let _old = std::mem::replace(&mut *locked(&self.state), state);
        self.changed.notify_all();
    }

    /// Waits while the sandbox is being built.
    fn parts(&self) -> Option<Arc<Parts>> {
        let is_building = |state: &mut State| matches!(state, State::Building);
        let state = self.changed.wait_while(locked(&self.state), is_building);
        match &*state.unwrap_or_else(PoisonError::into_inner) {
            State::Running(parts) => Some(Arc::clone(parts)),
            _ => None,
        }
    }

    /// Waits while the sandbox is being built, and says whether it runs.
    pub fn runs(&self) -> bool {
        self.parts().is_some()
    }

    /// Waits for the end, but no longer than `time`, and says whether it came.
    pub fn ends_within(&self, time: std::time::Duration) -> bool {
        let lasts = |state: &mut State| !matches!(state, State::Ended(_));
        let waited = self.changed.wait_timeout_while(locked(&self.state), time, lasts);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Asks every process to end, and kills those that are left two seconds later.
    pub fn stop(&self) {
        self.parts().inspect(|parts| parts.handle.stop());
    }

    /// Puts `permit` in force, which differs from the last one by granting `to`.
    pub fn widen(&self, permit: &Permit, to: &Destination) -> Result<(), WidenError> {
        let parts = self.parts().ok_or(WidenError::Ended)?;
        parts.network.as_ref().ok_or(WidenError::NoRelay)?.widen(permit, to)?;
        parts.commands.iter().for_each(|commands| commands.adopt(permit));
        Ok(())
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Exit {
    fn new() -> rustix::io::Result<Self> {
        Ok(Self { end: OnceLock::new(), event: eventfd(0, EventfdFlags::CLOEXEC)? })
    }

    fn wake(&self) {
        // The counter is far from full, so this cannot fail.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }
}
