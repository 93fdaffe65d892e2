//! What `run`, `up` and `exec` have in common.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::actions::SuspendedCommands;
use super::telling::Teller;
use super::{CommandOutput, Context, Failure, inside, progress};
use crate::agent::channel::{Call, Task};
use crate::agent::hook::{self, HookedShell};
use crate::agent::session::Listing;
use crate::agent::shell::{self, Guest};
use crate::contract::plan::{Lane, Request};
use crate::contract::{Backend, SandboxKeys};
use crate::exit;
use crate::host::Host;
use crate::project::session::SessionState;
use crate::project::{Ask, Error, Project, Selection};
use crate::receipt::Receipt;
use crate::report::{self, Preview, Text};
use crate::scheduler::RunOptions;
use crate::supervisor::job::Output;
use crate::supervisor::{Settings, Signals};

#[derive(Args, Default)]
pub struct Launch {
    /// Ask on the agent lane, where every task of the closure must be declared safe
    #[arg(long)]
    pub agent: bool,
    /// Run with no sandbox
    #[arg(long, conflicts_with = "agent")]
    unconfined: bool,
    /// Show what would run, and with which grants
    #[arg(long)]
    pub dry_run: bool,
    /// Also record the files and system calls that are denied; this slows the task
    #[arg(long, conflicts_with = "unconfined")]
    trace: bool,
    /// Let public hosts that no grant lists be reached, and record them
    #[arg(long, value_name = "WHAT", conflicts_with = "unconfined")]
    observe: Option<Observed>,
    #[arg(skip)]
    pub hooked: Option<HookedShell>,
    #[arg(skip)]
    pub teller: Teller,
    #[arg(skip)]
    pub profile: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Observed {
    Network,
}

// The flags of a request for something that the contract declares.
#[derive(Args)]
pub struct RequestFlags {
    #[command(flatten)]
    launch: Launch,
    /// Start nothing, and exit 0 only if the agent-safety boundary refuses this declared canary
    #[arg(long, requires = "agent", conflicts_with_all = ["dry_run", "observe"])]
    expect_refusal: bool,
    /// Which of a task's modes to run
    #[arg(long, value_parser = backend())]
    mode: Option<Backend>,
    /// Run it for this member of the monorepo
    #[arg(long)]
    member: Vec<String>,
    /// Run up to N independent tasks at once
    #[arg(short, long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Stop a server task, and succeed, once it is ready
    #[arg(long)]
    until_ready: bool,
}

pub fn backend() -> impl TypedValueParser<Value = Backend> {
    let named = |name: String| {
        Backend::ALL.into_iter().find(|one| one.name() == name).ok_or("unknown mode")
    };
    PossibleValuesParser::new(Backend::ALL.map(Backend::name)).try_map(named)
}

impl RequestFlags {
    pub fn request(&self) -> Request {
        Request { mode: self.mode, ..Request::new(self.launch.lane()) }
    }

    pub fn execute(self, mut context: Context, ask: &Ask) -> Result<CommandOutput, Failure> {
        context.selection.members = self.member;
        if self.expect_refusal {
            return super::canary::execute(context, ask).map_err(Failure::learned_nothing);
        }
        self.launch.execute(context, ask, self.jobs.get(), self.until_ready)
    }

    /// The call for the agent's channel.
    pub fn call(&self, task: Task) -> Result<Call, Failure> {
        inside::refuse_flags([
            ("--unconfined", self.launch.unconfined),
            ("--trace", self.launch.trace),
            ("--observe", self.launch.observe.is_some()),
            ("--expect-refusal", self.expect_refusal),
            ("--until-ready", self.until_ready),
            ("--mode", self.mode.is_some()),
            ("--member", !self.member.is_empty()),
            ("--jobs", self.jobs.get() > 1),
        ])?;
        Ok(if self.launch.dry_run { Call::Preview(task) } else { Call::Run(task) })
    }
}

impl Launch {
    pub fn lane(&self) -> Lane {
        if self.agent || self.profile.is_some() { Lane::Agent } else { Lane::Human }
    }

    /// Which of its flags were given, but for `--agent`.
    pub fn given(&self) -> [(&'static str, bool); 4] {
        [
            ("--unconfined", self.unconfined),
            ("--trace", self.trace),
            ("--dry-run", self.dry_run),
            ("--observe", self.observe.is_some()),
        ]
    }

    pub fn open(&self, host: Host, selection: Selection, ask: &Ask) -> Result<Project, Failure> {
        let observe_network = self.observe.is_some();
        let selection = Selection { unconfined: self.unconfined, observe_network, ..selection };
        let project = match ask {
            Ask::Command { .. } => Project::open_anywhere(host, selection)?,
            _ => Project::open(host, selection)?,
        };
        if self.hooked.is_some() {
            hook::recheck(&project).map_err(|why| Failure::new(exit::REFUSED, why))?;
        }
        Ok(project)
    }

    /// A profile adds to `flags` and `argv`.
    pub fn guest(
        &self,
        project: &mut Project,
        flags: &mut SandboxKeys,
        argv: &mut Vec<OsString>,
    ) -> Result<Guest, Failure> {
        let guest = match &self.hooked {
            Some(shell) => Ok(Guest::Hooked(shell.clone())),
            None => Guest::of_profile(self.profile.as_deref(), project, flags, argv)
                .map_err(Failure::usage),
        }?;
        for note in guest.notes() {
            let _ = io::stderr()
                .write_all(Text::of(format_args!("pinfold: {note}")).as_str().as_bytes());
        }
        Ok(guest)
    }

    pub fn execute(
        self,
        context: Context,
        ask: &Ask,
        jobs: usize,
        until_ready: bool,
    ) -> Result<CommandOutput, Failure> {
        let Context { host, selection, json, warm } = context;
        let (mut project, mut ask) = (self.open(host, selection, ask)?, ask.clone());
        let guest = match &mut ask {
            Ask::Command { flags, argv, .. } => self.guest(&mut project, flags, argv)?,
            _ => Guest::Unknown,
        };
        let ask = &ask;
        if self.dry_run {
            return preview(&project, ask, json);
        }
        let settings = Settings {
            warm,
            signals: Some(take_signals()?),
            trace: self.trace,
            ..Settings::default()
        };
        let output = if json { Output::Stderr } else { Output::Inherit };
        let options = RunOptions {
            jobs,
            output,
            until_ready,
            progress: Some(&|event| progress::show(event, jobs)),
        };
        let suspended = SuspendedCommands::begin(project.host(), !json);
        let receipt = match ask {
            Ask::Command { lane: Lane::Agent, argv, flags } => {
                let (project, program) = (Arc::new(project.fixed()), argv[0].to_string_lossy());
                let (flags, program) = (SandboxKeys::clone(flags), Some(program.into_owned()));
                let state = SessionState::new(project, Lane::Agent, flags, program, None)?;
                let _listed = Listing::open(Arc::clone(&state), None, None)?;
                shell::run_as_session(&state, ask, guest, inside::serve, settings, &options)?
            }
            _ => project.run(ask, settings, &options)?,
        };
        if let Some(suspended) = suspended {
            suspended.resume(&receipt);
        }
        self.teller.tell(&receipt, json)
    }
}

pub fn take_signals() -> Result<Signals, Failure> {
    Signals::take_over().map_err(|error| {
        Failure::new(exit::CANNOT_CONFINE, format_args!("cannot watch for signals: {error}"))
    })
}

pub fn from_receipt(receipt: &Receipt, json: bool) -> CommandOutput {
    let code = receipt.exit_code.unwrap_or(exit::CANNOT_CONFINE);
    if json {
        CommandOutput::json(code, receipt)
    } else {
        CommandOutput { code, stderr: report::summary(receipt), ..CommandOutput::default() }
    }
}

pub fn preview(project: &Project, ask: &Ask, json: bool) -> Result<CommandOutput, Failure> {
    let plan = project.plan(ask)?;
    let blank = project.receipt(&plan);
    let judged = project.admit_actor(plan);
    if let Some(error) =
        judged.as_ref().ok().and_then(|admitted| admitted.plan().usage_error.clone())
    {
        return Err(Error::from(error).into());
    }
    let preview = Preview::new(&blank, judged.as_ref().map_err(|refusal| &**refusal));
    Ok(match (json, &judged) {
        (true, Ok(_)) => CommandOutput::json(0, &preview),
        (true, Err(_)) => CommandOutput::json(exit::REFUSED, &preview),
        (false, Ok(_)) => CommandOutput::text(0, preview.text()),
        (false, Err(_)) => CommandOutput {
            code: exit::REFUSED,
            stderr: preview.text(),
            ..CommandOutput::default()
        },
    })
}
