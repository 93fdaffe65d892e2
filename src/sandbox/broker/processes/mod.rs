//! Stands in for the PID and IPC namespaces.
//!
//! The kernel runs a call only if its target cannot end while the caller lives. Any other number
//! could pass to a host process before the caller next gets a processor, so the broker makes that
//! call itself.

#![allow(non_upper_case_globals, reason = "the C library names the calls")]

mod scheduling;
mod segments;
mod signals;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::request::{Reply, Request, Served};
use crate::sandbox::descendants::Descendants;

pub struct Processes {
    members: Descendants,
    segments: segments::Segments,
}

impl Processes {
    pub fn new(init: Pid) -> Self {
        Self { members: Descendants(init), segments: segments::Segments::default() }
    }
}

impl Request<'_> {
    /// `None` when the call is another part's to serve. This never gives `Stop::Pass`, so a failure
    /// to judge a call refuses it.
    pub(super) fn serve_process(&mut self) -> Option<Served<Reply>> {
        let mut processes = self.state.processes.take()?;
        let reply = signals::serve(self, processes.members)
            .or_else(|| scheduling::serve(self, processes.members))
            .or_else(|| processes.segments.serve(self));
        self.state.processes = Some(processes);
        reply.map(|reply| Ok(reply?))
    }

    fn own_process(&self) -> Result<Pid> {
        pid(self.state.proc.process(self.thread())? as i32)
    }

    /// Whether this is the number of the calling thread, or of its process.
    fn is_own(&self, target: Pid) -> bool {
        target.as_raw_pid() as u32 == self.thread() || self.own_process() == Ok(target)
    }

    fn copy<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.notification.read(address, &mut bytes)?;
        Ok(bytes)
    }
}

fn pid(number: i32) -> Result<Pid> {
    Pid::from_raw(number.max(0)).ok_or(Errno::INVAL)
}
