//! A sandbox that stays. The session is one run, whose task only starts commands. Each command
//! passes the gate as well, and has its own probes, journal and receipt.

mod background;
mod state;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use background::Background;
pub(crate) use state::{Description, SessionState};

use super::{Error, Project};
use crate::contract::plan::Lane;
use crate::contract::{Destination, SandboxKeys};
use crate::exit;
use crate::receipt::{Receipt, Status};
use crate::scheduler::{RunOptions, RunSummary};
use crate::supervisor::job::{Input, Output};
use crate::supervisor::session::{Caller, Command, Stdio, discard};
use crate::supervisor::signals::SignalRouter;
use crate::supervisor::{Cancel, Pumps, Settings, locked};

/// Between looks at the contract, the policy, trust and the background's changes.
pub(crate) const TICK: Duration = Duration::from_secs(1);
/// The pause after a look at what the host runs, as a multiple of the time that it took.
const REST: u32 = 200;
const MAX_REST: Duration = Duration::from_secs(20);
/// The most commands that run at once in one session.
const MAX_RUNNING: usize = 256;

#[derive(Clone, Debug)]
pub struct SessionOptions {
    pub lane: Lane,
    /// They count as the operator's consent. A time-out among them holds for each command.
    pub flags: SandboxKeys,
    /// It ends when no command has run for this long.
    pub idle: Duration,
}

impl SessionOptions {
    pub const IDLE: Duration = Duration::from_secs(2 * 60 * 60);

    pub fn new(lane: Lane) -> Self {
        Self { lane, flags: SandboxKeys::default(), idle: Self::IDLE }
    }
}

#[derive(Clone, Debug, Default)]
pub struct SessionCommand {
    pub argv: Vec<OsString>,
    /// A relative one starts from where the session does.
    pub cwd: Option<PathBuf>,
    pub variables: Vec<(OsString, OsString)>,
    /// No longer than the session's.
    pub timeout: Option<Duration>,
    /// Its standard input.
    pub input: Vec<u8>,
    pub cancel: Option<Cancel>,
}

impl SessionCommand {
    pub fn new(argv: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SessionError {
    #[error("session {id} is over, and nothing ran. {}", why.as_deref().unwrap_or("Start a new one."))]
    Ended { id: String, why: Option<String> },
    #[error(
        "the contract has changed since this began, so nothing new runs under it; ask the user to start the agent again"
    )]
    Outdated,
    #[error("a session is always confined, and is not traced")]
    Unconfined,
    #[error("no program was named")]
    NoProgram,
    #[error("this session gives a command at most {}; ask for less", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("{MAX_RUNNING} commands are running in this session; wait for one to end")]
    Busy,
    #[error(
        "only a host can be allowed while a session runs; for `{0}`, start a new one with --net"
    )]
    NotAHost(String),
    #[error("{}", .0.trim_start_matches("pinfold: ").trim_end())]
    Refused(String),
    #[error("cannot allow {host}: {why}")]
    NotAllowed { host: String, why: String },
    #[error("cannot keep a session: {0}")]
    Io(#[from] std::io::Error),
}

impl SessionError {
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Unconfined | Self::NoProgram | Self::Timeout(_) | Self::NotAHost(_) => {
                exit::USAGE
            }
            Self::Refused(_) | Self::Outdated => exit::REFUSED,
            _ => exit::CANNOT_CONFINE,
        }
    }
}

/// Dropping it stops the session, and waits until that is recorded.
pub struct Session {
    pub(crate) state: Arc<SessionState>,
    background: Arc<Mutex<Option<Background>>>,
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    run: JoinHandle<Result<Receipt, Error>>,
    keeper: Option<JoinHandle<()>>,
}

impl Project {
    /// Builds a sandbox that stays, under the contract, policy and trust as they are now. The inner
    /// error is the receipt of a session that was refused, or whose sandbox could not be proved.
    pub fn session(&self, options: SessionOptions) -> Result<Result<Session, Box<Receipt>>, Error> {
        let SessionOptions { lane, flags, idle } = options;
        let state = SessionState::new(self.reopen()?.into(), lane, flags, None, Some(idle))?;
        Session::start(state, Settings::default())
    }
}

impl Session {
    pub(crate) fn start(
        state: Arc<SessionState>,
        settings: Settings,
    ) -> Result<Result<Self, Box<Receipt>>, Error> {
        let plan = state.project.plan(&state.own_ask())?;
        if settings.trace || plan.nodes.iter().any(|node| node.sandbox.off.is_some()) {
            return Err(SessionError::Unconfined.into());
        }
        let (theirs, live) = (Arc::clone(&state), Some(Arc::clone(&state.live)));
        let run = thread("session", move || {
            let options =
                RunOptions { output: Output::Capture(&|_, _| {}), ..RunOptions::default() };
            let context = &mut None;
            let ran =
                theirs.project.run_plan(context, plan, Settings { live, ..settings }, &options);
            theirs.live.close(ran.as_ref().ok().and_then(|it| it.steps.last().cloned()));
            ran
        })?;
        let has_started = state.live.runs();
        let threads = Some(Threads { run, keeper: None }).into();
        let session = Self { state, background: Arc::default(), threads };
        if !has_started {
            return Ok(Err(session.join()?.into()));
        }
        *locked(&session.background) = Background::begin(&session.state);
        let (state, background) = (Arc::clone(&session.state), Arc::clone(&session.background));
        let keeper = thread("keeper", move || keep(&state, &background))?;
        if let Some(threads) = &mut *locked(&session.threads) {
            threads.keeper = Some(keeper);
        }
        Ok(Ok(session))
    }

    /// Also the id of its own receipt.
    pub fn id(&self) -> &str {
        &self.state.live.id
    }

    /// Runs one command, and returns when its first process has ended. What it leaves running goes
    /// on, and what that prints is dropped. Several threads may call it at once.
    pub fn run(&self, command: &SessionCommand, output: Output<'_>) -> Result<Receipt, Error> {
        let input = Input::Bytes(&command.input);
        let arranged = Stdio::arrange(&self.state.project.host, input, output);
        let (stdio, mut pumps) = arranged.map_err(SessionError::Io)?;
        let receipt =
            self.execute(command, stdio, &mut pumps, Caller::Here(command.cancel.as_ref()));
        pumps.finish(false, &SignalRouter::default());
        discard(pumps.into_open());
        receipt
    }

    pub(crate) fn execute(
        &self,
        command: &SessionCommand,
        stdio: Stdio,
        pumps: &mut Pumps<'_>,
        caller: Caller<'_>,
    ) -> Result<Receipt, Error> {
        let (state, SessionCommand { argv, variables, .. }) = (&*self.state, command);
        argv.first().ok_or(SessionError::NoProgram)?;
        let refresh = state.live.refresh();
        state.check_files();
        let _running = Running::begin(state)?;
        renew(state, &self.background, |it| it.has_changes());

        let plan = state.project.plan(&state.ask(argv.clone()))?;
        let allowed = plan.nodes[0].sandbox.limits.as_ref().and_then(|it| it.value.timeout);
        if let Some(allowed) = allowed.filter(|allowed| command.timeout > Some(*allowed)) {
            return Err(SessionError::Timeout(allowed).into());
        }
        let cwd = plan.workspace.join(&plan.nodes[0].commands[0].cwd);
        let cwd = command.cwd.as_ref().map_or(cwd.clone(), |dir| cwd.join(dir));
        let receipt = Receipt { session: Some(self.id().into()), ..state.project.receipt(&plan) };
        let receipt = state.project.admit_and_record(plan, receipt, |admitted, journal, _| {
            let permit = &admitted.permits()[0];
            let timeout = command.timeout.into_iter().chain(permit.limits.timeout).min();
            let command = Command { permit, argv, cwd: &cwd, variables, timeout, journal, refresh };
            let mut step = state.live.execute(command, stdio, pumps, caller);
            step.grants = crate::report::grants(permit, &state.project.workspace);
            let exit_code = step.exit_code.filter(|_| step.error.is_none());
            let notes = Vec::from_iter(state.live.why_ended.get().cloned());
            let exit_code = exit_code.unwrap_or(exit::CANNOT_CONFINE);
            RunSummary { steps: vec![step], exit_code, notes }
        })?;
        let verdict = receipt.steps.iter().find_map(|step| Some(step.probes.as_ref()?.verdict));
        if verdict.is_some_and(|it| it != crate::verdict::Verdict::Pass) {
            state.stop("a command's probes did not pass");
        } else if receipt.status == Status::Blocked {
            state.check();
        }
        Ok(receipt)
    }

    /// Grants a host from now on, unless the operator's policy denies it.
    pub fn allow(&self, host: &Destination) -> Result<(), Error> {
        self.state.allow(host)
    }

    /// The hosts that it has asked for in vain, and that are not granted yet.
    pub fn refused(&self) -> Vec<String> {
        self.state.describe().refused
    }

    /// Sends SIGTERM to its processes, kills what does not end, and returns its own receipt.
    pub fn stop(self) -> Result<Receipt, Error> {
        self.state.stop("it was told to stop");
        self.join()
    }

    pub(crate) fn end(&self) {
        self.state.stop("its owner let go of it");
        let _ = self.join();
    }

    /// Waits for its end.
    pub(crate) fn join(&self) -> Result<Receipt, Error> {
        let gone = || SessionError::Ended { id: self.id().into(), why: None };
        let Threads { run, keeper } = locked(&self.threads).take().ok_or_else(gone)?;
        let ran = run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let _ = keeper.map(JoinHandle::join);
        ran
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}

/// Counts a command for as long as it runs.
struct Running<'a>(&'a SessionState);

impl<'a> Running<'a> {
    /// The lock keeps the session from ending as idle just after it has taken a command.
    fn begin(state: &'a SessionState) -> Result<Self, SessionError> {
        let mut activity = locked(&state.activity);
        state.check_open()?;
        if activity.running == MAX_RUNNING {
            return Err(SessionError::Busy);
        }
        activity.running += 1;
        activity.commands += 1;
        Ok(Self(state))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut activity = locked(&self.0.activity);
        (activity.running, activity.last) = (activity.running - 1, Instant::now());
    }
}

fn thread<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    std::thread::Builder::new().name(name.into()).spawn(body).map_err(Error::Thread)
}

fn renew(
    state: &SessionState,
    background: &Mutex<Option<Background>>,
    is_due: impl FnOnce(&mut Background) -> bool,
) {
    let mut background = locked(background);
    if background.as_mut().is_some_and(is_due)
        && let Some(old) = std::mem::replace(&mut *background, Background::begin(state))
    {
        old.finish(state);
    }
}

/// Looks after the session between commands, until it ends.
fn keep(state: &SessionState, background: &Mutex<Option<Background>>) {
    let idle = state.idle.unwrap_or(Duration::MAX);
    let mut next_look = Instant::now();
    while !state.live.ends_within(TICK.min(idle)) {
        state.check();
        let now = Instant::now();
        if now >= next_look {
            state.live.protect_anew(&state.project.host, &state.project.workspace);
            next_look = now + (now.elapsed() * REST).min(MAX_REST);
        }
        renew(state, background, Background::has_settled);
        let activity = locked(&state.activity);
        if activity.running == 0 && activity.last.elapsed() >= idle {
            state.stop(&format!("it was idle for {}", humantime::format_duration(idle)));
        }
    }
    if let Some(last) = locked(background).take() {
        last.finish(state);
    }
}
