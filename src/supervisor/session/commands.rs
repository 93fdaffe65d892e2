//! Takes one command of a session from a probed process to its end.
//!
//! The process for the next command is made, and tries its probes, while this one runs.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Exit, Live, Parts, State, Stdio};
use crate::admit::Permit;
use crate::admit::policy::Grants;
use crate::egress::{Remote, Termination};
use crate::exit;
use crate::guarantee::Guarantee;
use crate::host::{Env, Host};
use crate::receipt::{Journal, Step};
use crate::sandbox::Layout;
use crate::sandbox::broker::Visitor;
use crate::sandbox::channel::{Channel, End, Event, Request};
use crate::sandbox::probe::{self, Fixtures};
use crate::sandbox::spec::{BorrowedCStr, CommandSpec, List};
use crate::supervisor::build::{Sandbox, c_string};
use crate::supervisor::error::SetupError;
use crate::supervisor::job::{Exec, Output};
use crate::supervisor::launch::{encode, environment, set_typed};
use crate::supervisor::pumps::Pumps;
use crate::supervisor::signals::SignalRouter;
use crate::supervisor::trace::Tracer;
use crate::supervisor::workspace::WorkspaceGuard;
use crate::supervisor::{Cancel, locked, outcome, secrets_probe};
use crate::verdict::{Graded, Verdict};

/// Between asking a command to end and killing it.
const GRACE: Duration = Duration::from_secs(2);
/// Probes take a millisecond. This only ends the wait for a spawner that a command has stopped.
const PROBES_TIMEOUT: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };
/// How often to look at a [`Cancel`], which has no descriptor.
const CANCEL_CHECK: Duration = Duration::from_millis(20);

/// What all the commands of one session start from.
pub struct Commands {
    grants: Mutex<Grants>,
    variables: Env,
    /// What holds for each of them: the guarantees, their mechanisms and limits.
    step: Step,
    /// The warnings of the start, until a command has told them.
    untold: Mutex<Vec<String>>,
    fixtures: Fixtures,
    fixtures_dir: OwnedFd,
    /// Where a command sees it.
    fixtures_path: PathBuf,
    secrets: Option<(Arc<Termination>, Arc<Layout>)>,
    guard: Option<Visitor<WorkspaceGuard>>,
    tracer: Option<Tracer>,
    /// The channel to the next command's process. One process at a time uses the fixtures.
    spare: Mutex<Option<Channel>>,
}

pub struct Command<'a> {
    pub permit: &'a Permit,
    pub argv: &'a [OsString],
    pub cwd: &'a Path,
    pub variables: &'a [(OsString, OsString)],
    pub timeout: Option<Duration>,
    pub journal: Arc<Journal>,
    pub refresh: Refresh,
}

/// The broker is catching up with what the host has saved. The command starts when it has.
pub struct Refresh(Option<Receiver<()>>);

/// Whoever waits for a command.
pub enum Caller<'a> {
    /// A thread of this process.
    Here(Option<&'a Cancel>),
    /// Each time the socket can be read, the closure gives a signal to pass on, or `None` if the
    /// caller has gone.
    Remote(BorrowedFd<'a>, &'a mut dyn FnMut() -> Option<i32>),
}

/// A process whose probes passed.
struct Probed {
    channel: Channel,
    pid: i32,
}

impl Commands {
    pub(in crate::supervisor) fn new(
        sandbox: &Sandbox<'_>,
        fixtures: Fixtures,
        fixtures_dir: OwnedFd,
        variables: Env,
        broker: Option<(Visitor<WorkspaceGuard>, Tracer)>,
        step: &Step,
    ) -> Self {
        let are_probed = step.guarantees.get(&Guarantee::Secrets).is_some_and(|it| it != "waived");
        let secrets = sandbox.termination.clone().zip(sandbox.layout.clone());
        let (guard, tracer) = broker.unzip();
        Self {
            grants: sandbox.grants.clone().into(),
            variables,
            step: Step { probes: None, warnings: Vec::new(), ..step.clone() },
            untold: step.warnings.clone().into(),
            fixtures,
            fixtures_dir,
            secrets: secrets.filter(|_| are_probed),
            guard,
            tracer,
            fixtures_path: sandbox.fixtures.clone(),
            spare: Mutex::default(),
        }
    }

    pub(super) fn adopt(&self, permit: &Permit) {
        locked(&self.grants).clone_from(permit);
    }

    fn fork(&self, spawner: &Channel) -> rustix::io::Result<Channel> {
        let (ours, theirs) = Channel::pair()?;
        spawner.send(&Request::Fork, &[theirs.as_fd(), self.fixtures.supervisor.as_fd()])?;
        Ok(ours)
    }

    /// `None` unless every probe passed.
    fn grade(
        &self,
        channel: Channel,
        parts: &Parts,
        (argv, variables): (&[OsString], &Env),
        step: &mut Step,
    ) -> Result<Option<Probed>, SetupError> {
        if events(&channel, &PROBES_TIMEOUT).is_empty() {
            return Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
        }
        let (pid, results) = match channel.receive()?.0 {
            Event::Forked(pid, results) => (pid, results),
            Event::Failed(failure) => return Err(SetupError::of_init(failure, &[])),
            _ => return Err(SetupError::Vanished),
        };
        let claimed = parts.handle.init.claimed;
        let mut cases = probe::grade(&results, claimed, &self.fixtures, self.fixtures_dir.as_fd());
        if let Some((termination, layout)) = &self.secrets {
            cases.extend(secrets_probe::cases(termination, layout, variables, argv));
        }
        let passed = step.probes.insert(Graded::from(cases)).verdict == Verdict::Pass;
        Ok(passed.then_some(Probed { channel, pid }))
    }
}

fn events(channel: &Channel, timeout: &Timespec) -> PollFlags {
    let mut fds = [PollFd::new(channel, PollFlags::IN)];
    let _ = rustix::io::retry_on_intr(|| poll(&mut fds, Some(timeout)));
    fds[0].revents()
}

impl Live {
    /// Gives what changes between commands a new journal, and `count` the number of those changes.
    /// The old journal gets no more once this returns.
    pub fn renew_background(&self, journal: Arc<Journal>, count: Arc<AtomicU64>) {
        if let Some(done) = self.visit(|guard| guard.renew_background(journal, count)) {
            let _ = done.recv();
        }
    }

    /// Call it as soon as a command is asked for, so that the gate works meanwhile.
    pub fn refresh(&self) -> Refresh {
        Refresh(self.visit(WorkspaceGuard::refresh))
    }

    /// `None` where there is no broker.
    fn visit(
        &self,
        visit: impl FnOnce(&mut WorkspaceGuard) + Send + 'static,
    ) -> Option<Receiver<()>> {
        Some(self.parts()?.commands.as_ref()?.guard.as_ref()?.visit(visit))
    }

    /// Protects the scripts and hooks that the host has come to run since the session began.
    pub fn protect_anew(&self, host: &Host, workspace: &Path) {
        let parts = self.parts();
        let Some(commands) = parts.as_ref().and_then(|it| it.commands.as_ref()) else { return };
        let grants = locked(&commands.grants).clone();
        // While no new sandbox could be built, those that were last found stay protected.
        if let Some(guard) = &commands.guard
            && let Ok(now) = Layout::explain(host, workspace, &grants)
        {
            let _ = guard.visit(move |guard| guard.rules.protect_as(&now)).recv();
        }
    }

    /// Runs `command` if its probes pass, and returns when its first process has ended. `pumps` are
    /// carried meanwhile. Several threads may call it at once.
    pub fn execute(
        &self,
        command: Command<'_>,
        stdio: Stdio,
        pumps: &mut Pumps<'_>,
        caller: Caller<'_>,
    ) -> Step {
        let (began, parts) = (Instant::now(), self.parts());
        let commands = parts.as_ref().and_then(|parts| parts.commands.as_ref());
        let mut step = commands.map(|it| it.step.clone()).unwrap_or_default();
        step.warnings
            .extend(commands.iter().flat_map(|it| std::mem::take(&mut *locked(&it.untold))));
        step.task = command.argv.first().map(|it| it.to_string_lossy().into()).unwrap_or_default();
        let ran = match (&parts, commands, &self.spawner) {
            (Some(parts), Some(commands), Some(spawner)) => {
                let run = Run { live: self, parts, commands, command };
                run.start(spawner, stdio, &mut step).and_then(|started| match started {
                    Some((probed, exit)) => run.attend(&probed, &exit, pumps, caller, &mut step),
                    None => Ok(()),
                })
            }
            _ => Err(SetupError::SessionEnded),
        };
        step.error = step.error.or(ran.err().as_ref().map(SetupError::explained));
        step.duration_ms = began.elapsed().as_micros() as f64 / 1000.0;
        step
    }
}

struct Run<'a> {
    live: &'a Live,
    parts: &'a Parts,
    commands: &'a Commands,
    command: Command<'a>,
}

impl Run<'_> {
    fn exec(&self) -> Exec<'_> {
        Exec::new(self.command.argv, self.command.cwd, Output::Stderr)
    }

    fn start(
        &self,
        spawner: &Channel,
        stdio: Stdio,
        step: &mut Step,
    ) -> Result<Option<(Probed, Arc<Exit>)>, SetupError> {
        let Self { live, parts, commands, command } = self;
        if **command.permit != *locked(&commands.grants) {
            return Err(SetupError::OtherGrants);
        }
        let mut variables = environment(commands.variables.clone(), &self.exec());
        set_typed(&mut variables, command.variables, command.permit)?;
        if !command.variables.is_empty() {
            step.variables = variables.keys().map(|name| name.to_string_lossy().into()).collect();
        }
        let (argv, envp) = encode(command.argv, &variables)?;
        let cwd = c_string(PathBuf::from(command.cwd))?;
        let spec = CommandSpec {
            stdio: stdio.kinds,
            terminal: stdio.has_terminal,
            cwd: BorrowedCStr(&cwd),
            argv: List::of(&argv),
            envp: List::of(&envp),
        };
        stdio.give_to(parts.handle.init.identity)?;
        let exit = Arc::new(Exit::new()?);

        let mut spare = locked(&commands.spare);
        // An earlier command may have killed it.
        let lives =
            |channel: &Channel| !events(channel, &Timespec::default()).contains(PollFlags::HUP);
        let channel = spare.take().filter(lives).map_or_else(|| commands.fork(spawner), Ok)?;
        let Some(probed) = commands.grade(channel, parts, (command.argv, &variables), step)? else {
            return Ok(None);
        };
        *spare = commands.fork(spawner).ok();
        let (pid, journal) = (probed.pid, Arc::clone(&command.journal));
        // The number is the word of a process that a command could have taken over.
        if locked(&live.exits).contains_key(&pid) {
            return Err(SetupError::Vanished);
        }
        if let Some(guard) = &commands.guard {
            let refreshed = command.refresh.0.as_ref().and_then(|done| done.recv().ok());
            refreshed.ok_or(SetupError::SessionEnded)?;
            // The broker takes its orders ahead of any call that comes after them.
            guard.visit(move |guard| guard.command_starts(pid, journal));
        }
        locked(&live.exits).insert(pid, Arc::clone(&exit));
        let passed = Vec::from_iter(stdio.passed.iter().map(OwnedFd::as_fd));
        if let Err(error) = probed.channel.hand_over(Request::Start, &spec, &passed) {
            locked(&live.exits).remove(&pid);
            self.collect(pid, step);
            return Err(error.into());
        }
        Ok(Some((probed, exit)))
    }

    fn attend(
        &self,
        probed: &Probed,
        exit: &Exit,
        pumps: &mut Pumps<'_>,
        caller: Caller<'_>,
        step: &mut Step,
    ) -> Result<(), SetupError> {
        let timed_out = self.wait(probed.pid, exit, pumps, caller);
        self.collect(probed.pid, step);
        // A process that did not become its program has said why.
        let has_word = events(&probed.channel, &Timespec::default()).contains(PollFlags::IN);
        let word = has_word.then(|| probed.channel.receive().ok()).flatten();
        let end = match (word.map(|(event, _)| event), exit.end.get()) {
            (Some(Event::Failed(failure)), _) => return Err(SetupError::of_init(failure, &[])),
            (Some(Event::Ended(end @ End::NotRun { .. })), _) => end,
            _ if timed_out? => End::TimedOut,
            (_, Some(end)) => *end,
            (_, None) => End::Killed(SIGKILL),
        };
        outcome::record_end(end, &self.exec(), true, step);
        self.commands.tracer.iter().for_each(|tracer| tracer.record_so_far(step));
        // The next command's probes have been denied meanwhile.
        let fixtures = &self.commands.fixtures_path;
        step.denials.retain(|denial| !Path::new(&denial.target).starts_with(fixtures));
        if exit.end.get().is_none()
            && let State::Ended(Some(last)) = &*locked(&self.live.state)
        {
            (step.limit_hit, step.error) = (last.limit_hit, last.error.clone());
            step.exit_code = last.limit_hit.map(|_| exit::LIMIT).or(step.exit_code);
        }
        Ok(())
    }

    /// Returns whether the command ran out of time.
    fn wait(
        &self,
        group: i32,
        exit: &Exit,
        pumps: &mut Pumps<'_>,
        mut caller: Caller<'_>,
    ) -> Result<bool, SetupError> {
        // Unlike a signal for a whole run, this must not be dropped while init's queue is full.
        let channel = &self.parts.handle.init.channel;
        let signal = |number| _ = channel.send(&Request::SignalGroup { group, number }, &[]);
        let timeout = self.command.timeout.and_then(|time| Instant::now().checked_add(time));
        let (mut deadline, mut stopping, mut timed_out) = (timeout, false, false);
        let signal_router = SignalRouter::default();
        let waited = loop {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let (socket, check) = match &caller {
                Caller::Remote(socket, _) => (Some(*socket), None),
                Caller::Here(cancel) => (None, cancel.map(|_| CANCEL_CHECK)),
            };
            let fds = Vec::from_iter([exit.event.as_fd()].into_iter().chain(socket));
            let ready = match pumps.turn(&fds, left.into_iter().chain(check).min(), &signal_router)
            {
                Ok(ready) if ready.contains(&0) => break Ok(timed_out),
                Ok(ready) => ready,
                Err(errno) => break Err(errno.into()),
            };
            let has_left = match &mut caller {
                Caller::Remote(_, hear) => !ready.is_empty() && hear().map(signal).is_none(),
                Caller::Here(cancel) => cancel.is_some_and(Cancel::is_cancelled),
            };
            if has_left {
                caller = Caller::Here(None);
            }
            let is_due = deadline.is_some_and(|at| at <= Instant::now());
            if stopping && is_due {
                signal(SIGKILL);
                deadline = None;
            } else if !stopping && (is_due || has_left) {
                [SIGTERM, SIGCONT].into_iter().for_each(signal);
                (deadline, stopping, timed_out) = (Some(Instant::now() + GRACE), true, is_due);
            }
        };
        if stopping || waited.is_err() {
            signal(SIGKILL);
        }
        waited
    }

    /// Adds what the broker and the gateway saw of the command.
    fn collect(&self, pid: i32, step: &mut Step) {
        let network = self.parts.network.as_ref().map(Remote::report);
        let guard = self.commands.guard.as_ref();
        let files = guard.map(|guard| guard.visit(move |guard| guard.command_ended(pid)));
        if let Some(Ok(report)) = network.map(|report| report.recv()) {
            outcome::record_network(report, step);
        }
        if let Some(Ok(seen)) = files.map(|seen| seen.recv()) {
            step.denials.extend(seen.denials);
            step.notes.extend(seen.notes);
            step.warnings.extend(seen.warnings);
        }
    }
}
