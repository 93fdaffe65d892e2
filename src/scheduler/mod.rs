//! Runs an admitted plan: each node in its turn, each in its own sandbox.

mod atomic;
mod builtin;
mod commands;
mod env;
mod error;
mod files;
mod order;
mod output;
mod parallel;
mod probe;
mod readiness;
mod running;
mod servers;
mod service_wrapper;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::Scope;
use std::time::Duration;

use crate::admit::Permit;
use crate::admit::gate::Admitted;
use crate::contract::plan::{Node, NodeId, NodeKind, Plan};
use crate::host::Host;
use crate::receipt::Step;
use crate::supervisor::job::Output;
use crate::supervisor::{RunContext, locked};
use parallel::Slots;
use servers::Servers;

/// A plan with more nodes than this could be too deep for the caller's stack.
const MAX_NODES_ON_CALLER_STACK: usize = 200;
/// The most stack that one level of a plan takes.
const STACK_PER_NODE: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct RunOptions<'a> {
    /// How many tasks may run at once. Above one, each line of output names its task.
    pub jobs: usize,
    pub output: Output<'a>,
    /// A server that was asked for is stopped once it is ready, instead of being waited for.
    pub until_ready: bool,
    /// Told of each task when the plan has more than one.
    pub progress: Option<&'a (dyn Fn(Progress<'_>) + Sync)>,
}

impl Default for RunOptions<'_> {
    /// One task at a time, on the program's own streams.
    fn default() -> Self {
        Self { jobs: 1, output: Output::Inherit, until_ready: false, progress: None }
    }
}

/// Something that happened during a run. Names come from the contract, and are not yet printable.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// The `number`th to start, `of` about so many: a task may be skipped, or run again.
    Started {
        task: &'a str,
        number: usize,
        of: usize,
    },
    /// A server can now be used.
    Ready(&'a str),
    Finished {
        task: &'a str,
        exit_code: u8,
        took: Duration,
    },
}

#[derive(Debug, Default)]
pub struct RunSummary {
    /// In the order that they ended. One with an error and no exit code did not start.
    pub steps: Vec<Step>,
    /// The run's own. A step may fail and leave it 0, as a `when` check or a stopped server does.
    pub exit_code: u8,
    pub notes: Vec<String>,
}

pub fn run(
    admitted: &Admitted,
    run_context: &RunContext,
    host: &Host,
    options: &RunOptions,
) -> RunSummary {
    let (plan, permits) = (admitted.plan(), admitted.permits());
    let runs = |node: &&Node| node.kind != NodeKind::Check && !node.commands.is_empty();
    let tasks = plan.nodes.iter().filter(runs).count();
    let jobs = options.jobs.clamp(1, tasks.max(1));
    let progress = if tasks > 1 { options.progress } else { None };
    let scheduler = Scheduler {
        run_context,
        host,
        plan,
        permits,
        options: RunOptions { jobs, progress, ..*options },
        tasks,
        started: AtomicUsize::new(0),
        summary: Mutex::default(),
        results: Mutex::default(),
        generations: AtomicUsize::new(1),
        failing: AtomicBool::new(false),
        slots: Slots::new(jobs),
        servers: Servers::default(),
    };
    let exit_code = std::thread::scope(|scope| {
        let scheduler = &scheduler;
        let all = move || scheduler.all(Frame { scope, generation: 0, in_hook: false });
        if plan.nodes.len() <= MAX_NODES_ON_CALLER_STACK {
            return all();
        }
        match scheduler.thread().spawn_scoped(scope, all) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => {
                scheduler.blocked(plan.roots[0], &error::StartError::Thread(error)).code()
            }
        }
    });
    let mut summary = RunSummary { exit_code, ..std::mem::take(&mut *locked(&scheduler.summary)) };
    let mut seen = HashSet::new();
    summary.notes.retain(|note| seen.insert(note.clone()));
    summary
}

/// Whether `plan` starts one sandbox at most, so that no other need be prepared.
pub fn is_single(plan: &Plan) -> bool {
    let [node] = &plan.nodes[..] else { return false };
    let reads = !node.pins.is_empty() || node.environment.reads_files();
    !reads
        && plan.roots.len() == 1
        && matches!(&node.commands[..], [only] if only.builtin.is_none())
}

/// How a node ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Exited(u8),
    /// It failed with this code before its own body started.
    Blocked(u8),
    /// It was given up because another failed.
    Dropped,
}

impl Outcome {
    const SUCCESS: Self = Self::Exited(0);

    fn failed(self) -> bool {
        self != Self::SUCCESS
    }

    fn code(self) -> u8 {
        match self {
            Self::Exited(code) | Self::Blocked(code) => code,
            Self::Dropped => 1,
        }
    }

    /// The first failure of the two, and a real one before one that only followed.
    fn or(self, later: Self) -> Self {
        match self {
            Self::SUCCESS => later,
            Self::Dropped if later.failed() => later,
            _ => self,
        }
    }
}

/// The state that a node inherits from the one that started it.
#[derive(Clone, Copy)]
struct Frame<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// A task runs once in each generation.
    generation: usize,
    /// Hooks run even though the run is failing.
    in_hook: bool,
}

/// A task's result in one generation. Whoever runs the task holds the lock, and others wait on it.
type SharedOutcome = Arc<Mutex<Option<Outcome>>>;

struct Scheduler<'a> {
    run_context: &'a RunContext,
    host: &'a Host,
    plan: &'a Plan,
    permits: &'a [Permit],
    options: RunOptions<'a>,
    /// How many nodes have commands of their own, checks aside, and how many have started.
    tasks: usize,
    started: AtomicUsize,
    summary: Mutex<RunSummary>,
    results: Mutex<HashMap<(NodeId, usize), SharedOutcome>>,
    generations: AtomicUsize,
    /// A task has failed, so only hooks may still start.
    failing: AtomicBool,
    slots: Slots,
    servers: Servers,
}

impl Scheduler<'_> {
    fn report(&self, progress: Progress<'_>) {
        if let Some(report) = self.options.progress {
            report(progress);
        }
    }

    fn announce(&self, task: &str) {
        let number = self.started.fetch_add(1, Ordering::Relaxed) + 1;
        self.report(Progress::Started { task, number, of: self.tasks.max(number) });
    }

    fn record(&self, step: Step) {
        locked(&self.summary).steps.push(step);
    }

    fn note(&self, note: String) {
        locked(&self.summary).notes.push(note);
    }

    /// A thread with stack enough for any path through the plan.
    fn thread(&self) -> std::thread::Builder {
        let depth = self.plan.nodes.len().min(2 * crate::contract::MAX_DEPTH);
        std::thread::Builder::new().stack_size((2 << 20) + depth * STACK_PER_NODE)
    }
}
