//! Keeps two threads that take turns on one core. Otherwise each turn wakes an idle core, which
//! takes longer than most turns do.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use rustix::io::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The calling thread, and any child of it, stays on `core` until it calls [`Pinned::release`].
pub struct Pinned {
    pub core: usize,
    allowed: CpuSet,
}

impl Pinned {
    /// `None` where the host does not allow it, which is only slower.
    pub fn here() -> Option<Self> {
        let (allowed, core) = (sched_getaffinity(None).ok()?, sched_getcpu());
        sched_setaffinity(None, &only(core)).ok().map(|()| Self { core, allowed })
    }

    pub fn release(&self) -> Result<()> {
        sched_setaffinity(None, &self.allowed)
    }
}

/// Holds `thread` to `core`, or with `None` gives it the caller's cores. A failure only costs time.
pub fn pin<T>(thread: &JoinHandle<T>, core: Option<usize>) {
    // The C library would take a thread that has ended for the caller.
    if thread.is_finished() {
        return;
    }
    let Ok(cores) = core.map_or_else(|| sched_getaffinity(None), |core| Ok(only(core))) else {
        return;
    };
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
