//! Holds a task to its limits on memory and processes: by a cgroup where one is delegated, else by
//! watching it. Init keeps the time.

mod cgroup;
mod delegation;
mod host_files;
mod memory;
mod process_tree;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit};
use rustix::time::{ClockId, clock_gettime};

use super::SandboxHandle;
use super::error::SetupError;
use crate::contract::Limits;
use crate::exit;
use crate::receipt::{Limit, Step};
use crate::sandbox::backend::PrivateFiles;
use crate::sandbox::layers::Layer;
use cgroup::Cgroup;
use memory::MemoryMeter;
use process_tree::ProcessTree;

const TICK: Duration = Duration::from_millis(10);
/// After each piece of work the watch rests this many times as long as it took.
const IDLE_FACTOR: u32 = 8;
/// How far past its limit the kernel lets a task fork. Were there no margin, a task could die of a
/// failed fork between two looks, and nobody would know why.
const FORK_MARGIN: u64 = 1024;

/// A thread that stops the task at a limit, whatever the rest of the supervisor is waiting for.
pub struct Limiter {
    ended: Sender<()>,
    thread: JoinHandle<io::Result<Option<Limit>>>,
}

struct Watch {
    handle: SandboxHandle,
    tree: ProcessTree,
    cgroup: Option<Cgroup>,
    /// The limits that the cgroup does not keep.
    processes: Option<u32>,
    meter: Option<MemoryMeter>,
}

impl Limiter {
    /// Call it while the task's process waits to start. `root` is the sandbox's own root, and
    /// `private` what it has in place of one.
    pub fn start(
        limits: Limits,
        handle: &SandboxHandle,
        root: Option<OwnedFd>,
        private: Option<PrivateFiles>,
        step: &mut Step,
    ) -> io::Result<Option<Self>> {
        step.limits.extend(limits.timeout.map(|_| (Limit::Timeout, "timer".into())));
        if !limits.bounds_resources() {
            return Ok(None);
        }
        let mut tree = ProcessTree::of(handle.init.pid);
        let task = tree.scan()?.first().map(|process| process.pid);
        let task = task.ok_or_else(|| io::Error::other("/proc does not show the task"))?;
        let cgroup = Cgroup::around(task, limits);
        let kept = |limit| cgroup.as_ref().is_some_and(|cgroup| cgroup.keeps(limit));
        for (limit, _) in limits_of(limits) {
            step.limits.insert(limit, if kept(limit) { "cgroup v2" } else { "watch" }.into());
        }
        let processes = if kept(Limit::Processes) { None } else { limits.processes };
        if let Some(max) = processes
            && handle.init.layers.has(Layer::Namespaces)
        {
            bound_forks(task, u64::from(max) + FORK_MARGIN)?;
        }
        let memory = if kept(Limit::Memory) { None } else { limits.memory };
        let meter = memory.map(|max| MemoryMeter::new(max, root, private)).transpose()?;
        let mut watch = Watch { handle: handle.clone(), tree, cgroup, processes, meter };
        let (ended, has_ended) = mpsc::channel();
        let thread = std::thread::Builder::new().name("limits".into()).spawn(move || {
            watch.run(|rest| has_ended.recv_timeout(rest) != Err(RecvTimeoutError::Timeout))
        })?;
        Ok(Some(Self { ended, thread }))
    }

    /// Call it once the task has ended. An error is why the watch stopped the task.
    pub fn finish(self, step: &mut Step) -> Result<(), SetupError> {
        drop(self.ended);
        match self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the watch panicked"))) {
            Ok(None) => {}
            Ok(Some(limit)) => (step.limit_hit, step.exit_code) = (Some(limit), Some(exit::LIMIT)),
            Err(error) => {
                step.exit_code = Some(exit::CANNOT_CONFINE);
                return Err(SetupError::Unguarded(Box::new(SetupError::Limits(error))));
            }
        }
        Ok(())
    }
}

impl Watch {
    /// A task that cannot be measured is stopped like one that is over its limit.
    fn run(&mut self, ends_within: impl Fn(Duration) -> bool) -> io::Result<Option<Limit>> {
        let mut rest = TICK;
        while !ends_within(rest) {
            let (exceeded, cost) = with_cost(|| self.check());
            if !matches!(exceeded, Ok(None)) {
                self.stop();
                return exceeded;
            }
            rest = (cost * IDLE_FACTOR).clamp(TICK, TICK * 10);
        }
        self.cgroup.as_ref().map_or(Ok(None), Cgroup::exceeded)
    }

    fn check(&mut self) -> io::Result<Option<Limit>> {
        let by_cgroup = self.cgroup.as_ref().map_or(Ok(None), Cgroup::exceeded)?;
        if by_cgroup.is_some() || (self.processes.is_none() && self.meter.is_none()) {
            return Ok(by_cgroup);
        }
        let members = self.tree.scan()?;
        let threads: u64 = members.iter().map(|process| process.threads).sum();
        if self.processes.is_some_and(|max| threads > max.into()) {
            return Ok(Some(Limit::Processes));
        }
        let Some(meter) = &mut self.meter else { return Ok(None) };
        Ok(meter.is_over(&members)?.then_some(Limit::Memory))
    }

    fn stop(&mut self) {
        // An unconfined task's init signals only its process group.
        if !self.handle.init.layers.has(Layer::Landlock) {
            self.tree.kill();
        }
        self.handle.kill();
    }
}

fn limits_of(limits: Limits) -> impl Iterator<Item = (Limit, u64)> {
    let memory = limits.memory.map(|bytes| (Limit::Memory, bytes));
    memory.into_iter().chain(limits.processes.map(|count| (Limit::Processes, count.into())))
}

/// The kernel counts a user namespace's processes apart from the user's others, but exempts root.
fn bound_forks(task: Pid, max: u64) -> io::Result<()> {
    let max = rustix::process::getrlimit(Resource::Nproc).current.map_or(max, |n| n.min(max));
    let limit = Rlimit { current: Some(max), maximum: Some(max) };
    match rustix::process::prlimit(Some(task), Resource::Nproc, limit) {
        Ok(_) => Ok(()),
        Err(errno) => Err(io::Error::other(format!("prlimit: {errno}"))),
    }
}

/// The cost is processor time, which a busy machine does not stretch.
fn with_cost<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = spent();
    (work(), spent() - before)
}

/// The number on the line that begins with `key`.
fn parse_field(table: &str, key: &str) -> Option<u64> {
    let line = table.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_whitespace().next()?.parse().ok()
}
