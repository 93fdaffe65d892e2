//! Says where the threads of a start run. The scheduler often wakes one behind its waker while another
//! core is idle, and wakes an idle core for threads that only take turns, which takes longer than
//! most turns do. A host that forbids all this is only slower.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use rustix::io::Result;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The cores that a thread was allowed.
#[derive(Clone, Copy, Debug)]
pub struct Cores(Option<CpuSet>);

impl Cores {
    pub fn of_caller() -> Self {
        Self(sched_getaffinity(None).ok())
    }

    /// Holds `thread`, or the caller, to all of these but `core`, if there is another.
    pub fn keep_off(self, thread: Option<Pid>, core: usize) {
        if let Some(others) = self.without(core) {
            let _ = sched_setaffinity(thread, &others);
        }
    }

    /// As [`Self::keep_off`], for a thread of this process.
    pub fn keep_thread_off<T>(self, thread: &JoinHandle<T>, core: usize) {
        if let Some(others) = self.without(core) {
            hold(thread, others);
        }
    }

    fn without(self, core: usize) -> Option<CpuSet> {
        let mut others = self.0.filter(|_| core < CpuSet::MAX_CPU)?;
        others.unset(core);
        Some(others)
    }

    /// Holds the calling thread, and any child of it, to the core that it is on.
    pub fn pin_here(self) -> Option<Pinned> {
        let (allowed, core) = (self.0?, sched_getcpu());
        sched_setaffinity(None, &only(core)).ok().map(|()| Pinned { core, allowed })
    }
}

pub struct Pinned {
    pub core: usize,
    allowed: CpuSet,
}

impl Pinned {
    pub fn release(&self) -> Result<()> {
        sched_setaffinity(None, &self.allowed)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // A failure only makes the thread slower.
        let _ = self.release();
    }
}

/// Holds `thread` to `core`, or with `None` gives it the caller's cores. A failure only costs time.
pub fn pin<T>(thread: &JoinHandle<T>, core: Option<usize>) {
    if let Ok(cores) = core.map_or_else(|| sched_getaffinity(None), |core| Ok(only(core))) {
        hold(thread, cores);
    }
}

fn hold<T>(thread: &JoinHandle<T>, cores: CpuSet) {
    // The C library would take a thread that has ended for the caller.
    if thread.is_finished() {
        return;
    }
    // SAFETY: the handle keeps the thread from being joined, and `CpuSet` is a `cpu_set_t`.
    unsafe {
        libc::pthread_setaffinity_np(
            thread.as_pthread_t(),
            size_of_val(&cores),
            (&raw const cores).cast(),
        )
    };
}

fn only(core: usize) -> CpuSet {
    let mut cores = CpuSet::new();
    if core < CpuSet::MAX_CPU {
        cores.set(core);
    }
    cores
}
