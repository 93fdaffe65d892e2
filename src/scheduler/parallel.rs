//! Runs independent nodes together. With one job there are no threads.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::Scope;

use super::{Frame, Outcome, Scheduler};
use crate::contract::plan::NodeId;
use crate::supervisor::locked;

/// More threads than jobs, because one that waits for a shared dependency does no work.
const THREADS_PER_JOB: usize = 4;

pub(super) struct Slots {
    /// The nodes whose commands are running. One node never runs beside itself.
    busy: Mutex<HashSet<NodeId>>,
    freed: Condvar,
    spare_threads: AtomicUsize,
}

impl Slots {
    pub fn new(jobs: usize) -> Self {
        let threads = if jobs == 1 { 0 } else { jobs * THREADS_PER_JOB };
        Self { busy: Mutex::default(), freed: Condvar::new(), spare_threads: threads.into() }
    }

    fn take_thread(&self) -> bool {
        let take = |spare: usize| spare.checked_sub(1);
        self.spare_threads.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }
}

/// A list that several threads work through.
struct WorkQueue<'a> {
    nodes: &'a [NodeId],
    run: &'a (dyn Fn(NodeId) -> Outcome + Sync),
    next: AtomicUsize,
    /// With their places in the list.
    failures: Mutex<Vec<(usize, Outcome)>>,
}

impl Scheduler<'_> {
    /// Runs `nodes` until one fails, and gives the failure that comes first in the list.
    pub(super) fn each(
        &self,
        nodes: &[NodeId],
        run: &(dyn Fn(NodeId) -> Outcome + Sync),
    ) -> Outcome {
        if self.options.jobs == 1 || nodes.len() < 2 {
            let mut outcomes = nodes.iter().map(|id| run(*id));
            return outcomes.find(|outcome| outcome.failed()).unwrap_or(Outcome::SUCCESS);
        }
        let queue = WorkQueue { nodes, run, next: 0.into(), failures: Mutex::default() };
        std::thread::scope(|scope| self.work(&queue, scope));
        let mut failures = locked(&queue.failures);
        failures.sort_by_key(|(place, _)| *place);
        failures.iter().map(|(_, outcome)| *outcome).fold(Outcome::SUCCESS, Outcome::or)
    }

    fn work<'s>(&'s self, queue: &'s WorkQueue<'_>, scope: &'s Scope<'s, '_>) {
        while locked(&queue.failures).is_empty() {
            let place = queue.next.fetch_add(1, Ordering::Relaxed);
            let Some(&id) = queue.nodes.get(place) else { return };
            if place + 1 < queue.nodes.len() && self.slots.take_thread() {
                // If no thread can be had, this one does the rest.
                let _ = self.thread().spawn_scoped(scope, move || {
                    self.work(queue, scope);
                    self.slots.spare_threads.fetch_add(1, Ordering::Relaxed);
                });
            }
            let outcome = (queue.run)(id);
            if outcome.failed() {
                locked(&queue.failures).push((place, outcome));
            }
        }
    }

    /// Waits for a turn to run a node's commands.
    pub(super) fn with_job_slot(
        &self,
        id: NodeId,
        frame: Frame<'_, '_>,
        run: impl FnOnce() -> Outcome,
    ) -> Outcome {
        if self.options.jobs == 1 {
            return run();
        }
        let Slots { busy, freed, .. } = &self.slots;
        let full = |busy: &mut HashSet<_>| busy.len() >= self.options.jobs || busy.contains(&id);
        freed.wait_while(locked(busy), full).unwrap_or_else(PoisonError::into_inner).insert(id);
        let outcome = self.stopped(frame).unwrap_or_else(run);
        locked(busy).remove(&id);
        freed.notify_all();
        outcome
    }
}
