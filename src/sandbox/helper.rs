//! A thread that does a part of a start on another core, one job after another.

use std::cell::OnceCell;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{Builder, JoinHandle};

use rustix::thread::sched_getcpu;

use crate::sys::cpu::{self, Cores};
use crate::sys::signal;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub struct Helper {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

/// The result of a job. Dropping it waits for the job too.
#[derive(Debug)]
pub struct Pending<T> {
    coming: Receiver<T>,
    result: OnceCell<T>,
}

impl Helper {
    pub fn start() -> io::Result<Self> {
        let ((jobs, queue), cores, here) = (channel::<Job>(), Cores::of_caller(), sched_getcpu());
        // It may be queued behind its parent or take the core from it, so both send it away.
        let work = move || {
            cores.keep_off(None, here);
            queue.into_iter().for_each(|job| job());
        };
        // The supervisor may not have blocked its signals yet, and one would kill it through this thread.
        let thread = signal::Set::ALL.blocked_during(|| Builder::new().spawn(work))??;
        cores.keep_thread_off(&thread, here);
        Ok(Self { jobs, thread })
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
        let (sender, coming) = sync_channel(1);
        self.run_and_forget(move || drop(sender.send(job())));
        Pending { coming, result: OnceCell::new() }
    }

    pub fn run_and_forget(&self, job: impl FnOnce() + Send + 'static) {
        // The thread ends first only by a panic, which the wait for any result reports.
        let _ = self.jobs.send(Box::new(job));
    }
}

impl Drop for Helper {
    /// The thread ends on the caller's core, since the other has the task by now.
    fn drop(&mut self) {
        cpu::pin(&self.thread, Some(sched_getcpu()));
    }
}

impl<T> Pending<T> {
    pub fn wait(&self) -> &T {
        self.result.get_or_init(|| self.receive())
    }

    pub fn take(mut self) -> T {
        self.result.take().unwrap_or_else(|| self.receive())
    }

    fn receive(&self) -> T {
        self.coming.recv().expect("the helper does every job unless it panics")
    }
}

impl<T> Pending<io::Result<T>> {
    /// As [`Self::wait`], with a copy of the error.
    pub fn wait_ok(&self) -> io::Result<&T> {
        self.wait().as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        let _ = self.coming.recv();
    }
}
