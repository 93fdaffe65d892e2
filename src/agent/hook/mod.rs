//! The hook of an agent host. Each shell call is rewritten to run under `exec --agent`, and each
//! file tool is judged by what that shell could do.
//!
//! A host runs the tool anyway when its hook fails, so whoever calls this must turn every
//! [`Blocked`], and every panic, into exit 2.

mod cd;
mod files;
mod install;
mod line;
mod normalize;
mod pin;
mod protocol;
mod search;
mod shell;
mod status;
mod tools;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cd::Cd;
use line::HookCommand;
pub use pin::Pin;
pub use protocol::{AgentHost, Event};
use serde_json::Value;
pub use shell::HookedShell;
pub use status::Status;
use tools::ToolAction;

use crate::admit::gate::command_line;
use crate::contract::plan::Lane;
use crate::host::{Host, canonicalize_existing};
use crate::project::{self, Ask, Project, Selection};
use crate::report::{self, Text};
use crate::sandbox::broker::{Reservation, Reservations};

/// How long a checked path stays reserved, if the host says when its tool has ended. It may ask a
/// person first.
const UNTIL_RELEASED: Duration = Duration::from_secs(3600);
/// The same if it does not. A change waits this out.
const BRIEFLY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Blocked {
    #[error("the hook's input is not what {host} sends: {why}")]
    Input { host: &'static str, why: String },
    #[error(transparent)]
    Project(#[from] project::Error),
    #[error(transparent)]
    View(#[from] crate::profiles::Error),
    #[error("{0}")]
    Refused(Text),
    #[error(
        "the contract has changed since the hook was installed. Nothing runs until the operator \
         has read it and typed, in {}: {trust}", workspace.display()
    )]
    Changed { workspace: PathBuf, trust: String },
    #[error("cannot add the hook to {}: {source}; `--settings` prints it, to merge by hand", path.display())]
    Install { path: PathBuf, source: io::Error },
    #[error("cannot record the contract in {}: {source}", path.display())]
    Pin { path: PathBuf, source: io::Error },
    #[error("cannot keep the path from changing while the tool runs: {0}")]
    Reserve(io::Error),
    #[error("{} is outside the workspace {}, so no command runs there", cwd.display(), workspace.display())]
    Elsewhere { cwd: PathBuf, workspace: PathBuf },
    #[error("{} is in the workspace, where the agent could replace it; install Pinfold elsewhere", .0.display())]
    Replaceable(PathBuf),
    #[error("cannot name {} in a command: {why}", path.display())]
    Unnamable { path: PathBuf, why: String },
    #[error("a command cannot hold a NUL character")]
    Nul,
    #[error("the command is too long to start; write it to a file, and run that")]
    TooLong,
    #[error("`{0}` cannot be confined or checked; use the shell tool")]
    Unchecked(String),
    #[error("cannot tell which file `{0}` means; give its plain, absolute path")]
    Ambiguous(String),
    #[error("cannot {operation} {}: {why}", path.display())]
    Denied { operation: &'static str, path: PathBuf, why: String },
    #[error(
        "{} holds {}, which the agent may not read. Search a narrower path, or use `grep` or `rg` \
         in the shell, where it is hidden", dir.display(), withheld.display()
    )]
    Search { dir: PathBuf, withheld: PathBuf },
    #[error(
        "{} holds a hidden file, so this search was made in the sandbox; the tool itself runs on a \
         narrower path. The result:", dir.display()
    )]
    Searched { dir: PathBuf, found: String },
    #[error(
        "this tool would make the host load {}, which a confined command can write. Use the shell, \
         or remove that folder", .0.display()
    )]
    Loads(PathBuf),
}

/// One agent host's hook in one workspace.
pub struct Hook {
    agent: AgentHost,
    project: Project,
    line: HookCommand,
}

impl Hook {
    /// For the operator, who is in the workspace. The contract is accepted as it is now.
    pub fn install(agent: AgentHost, host: Host, selection: Selection) -> Result<Self, Blocked> {
        let hook = Self::open(agent, host, selection)?;
        Pin::accept(&hook.project)?;
        Ok(hook)
    }

    /// For a call of the host's. Nothing in that call has a say in the workspace.
    pub fn installed(agent: AgentHost, mut host: Host, chosen: Selection) -> Result<Self, Blocked> {
        if chosen.file.is_none() {
            // The host's directory follows the agent, who could plant a contract further down.
            let started_in = agent.config().project_variable.and_then(|name| host.variable(name));
            let dir = started_in
                .map_or_else(|| host.cwd.clone(), |path| canonicalize_existing(path.as_ref()));
            host.cwd = Pin::outermost(&host, &dir).unwrap_or(&dir).to_owned();
        }
        let hook = Self::open(agent, host, chosen)?;
        match Pin::of(&hook.project)? {
            Pin::Absent => Pin::accept(&hook.project)?,
            pin => pin.require(&hook.project)?,
        }
        Ok(hook)
    }

    fn open(agent: AgentHost, host: Host, mut selection: Selection) -> Result<Self, Blocked> {
        selection.actor.get_or_insert_with(|| agent.name().to_owned());
        let project = Project::open(host, selection.clone())?;
        Ok(Self { agent, line: HookCommand::new(&project, &selection)?, project })
    }

    /// The settings that install it. `ask` keeps the host's own prompt for each command.
    pub fn settings(&self, ask: bool) -> Value {
        self.agent.settings(&self.line.hook(self.agent, ask), &self.line.release(self.agent))
    }

    pub fn status(&self) -> Option<Status> {
        Status::of(self.agent, &self.project)
    }

    /// What the hook prints for a call that may go ahead. `is_released` says that [`release`] follows.
    pub fn answer(&self, event: Event, ask: bool, is_released: bool) -> Result<Value, Blocked> {
        let workspace = self.project.workspace();
        let cwd = canonicalize_existing(event.cwd.as_deref().unwrap_or(workspace));
        let (host, owner) = (self.project.host(), event.owner(self.agent));
        let release = |call: &str| {
            Reservations::release(&host.state, &owner, Some(call)).map_err(Blocked::Reserve)
        };
        if let Some(call) = event.lone_call(self.agent) {
            release(&call)?;
        }
        match tools::action(self.agent, &event)? {
            ToolAction::Nothing => Ok(AgentHost::unchanged()),
            ToolAction::Files(files) => {
                let admitted = self.admit()?;
                let grants = &admitted.permits()[0];
                let call = event.call(self.agent);
                let lifetime = if is_released { UNTIL_RELEASED } else { BRIEFLY };
                let reservation = Reservation::new(owner.clone(), call.clone(), lifetime);
                let routes = files::reserve(host, &event, &cwd, &files, reservation)?;
                let checked =
                    files::check(&self.project, grants, self.agent, &event, &cwd, &files, &routes);
                if checked.is_err() {
                    release(&call)?;
                }
                match checked {
                    Err(Blocked::Search { dir, withheld }) => {
                        Err(match search::confined(&self.line, &event, &dir) {
                            Some(found) => Blocked::Searched { dir, found },
                            None => Blocked::Search { dir, withheld },
                        })
                    }
                    checked => checked.map(|()| AgentHost::unchanged()),
                }
            }
            ToolAction::Shell(command) => {
                within(&cwd, workspace)?;
                self.admit()?;
                let line = self.confined(&event, &cwd, command)?;
                Ok(self.agent.rewritten(&event, line, ask))
            }
        }
    }

    /// A line that runs `command` in the conversation's session.
    fn confined(&self, event: &Event, cwd: &Path, command: &str) -> Result<String, Blocked> {
        let (name, config) = (self.agent.name(), self.agent.config());
        let conversation = format!("{name}-{}", event.session_id.as_deref().unwrap_or(""));
        let (cd, program) = (Cd::of(self.agent, event, command), self.host_program());
        let mut flags = vec!["--from-hook", name, "--conversation", &conversation, cd.flag()];
        let program = program.as_deref().and_then(Path::to_str);
        flags.extend(program.into_iter().flat_map(|it| ["--host-program", it]));
        let start = match config.keeps_cd && cd != Cd::Ignore {
            true => cd::destination(self.project.host(), &conversation, cwd),
            false => None,
        };
        self.line.confined(&flags, command, start.as_deref(), config.rules_see)
    }

    /// What the host's own shell would run for an alias: a link on `PATH`, or else the host itself.
    fn host_program(&self) -> Option<PathBuf> {
        let (host, config) = (self.project.host(), self.agent.config());
        let on_path = host.program_outside(self.project.workspace(), config.aliases.first()?);
        let itself = || {
            let pid: u32 = host.variable(config.pid_variable?)?.to_str()?.parse().ok()?;
            Some(PathBuf::from(format!("/proc/{pid}/exe")))
        };
        let program = on_path.or_else(itself)?.canonicalize().ok()?;
        // Only a build of the host's own has the tools in it.
        (!program.ends_with("node")).then_some(program)
    }

    fn admit(&self) -> Result<crate::admit::gate::Admitted, Blocked> {
        let argv = vec![super::shell::program().into()];
        let ask = Ask::Command { argv, lane: Lane::Agent, flags: Box::default() };
        let plan = self.project.plan(&ask)?;
        let receipt = self.project.receipt(&plan);
        let refused = |refusal: Box<_>| report::summary(&self.project.refuse(receipt, *refusal));
        self.project.admit_actor(plan).map_err(|refusal| Blocked::Refused(refused(refusal)))
    }
}

/// For the events that follow a tool. One that names no tool ends all of its agent's calls.
pub fn release(agent: AgentHost, host: &Host, input: impl io::Read) -> Result<(), Blocked> {
    let event = agent.read_any(input)?;
    let call = (!event.tool_name.is_empty()).then(|| event.call(agent));
    Reservations::release(&host.state, &event.owner(agent), call.as_deref())
        .map_err(Blocked::Reserve)
}

/// For the command that the hook made. The host may start it later, and in a directory that the hook
/// was not told of.
pub fn recheck(project: &Project) -> Result<(), Blocked> {
    within(&project.host().cwd, project.workspace())?;
    Pin::of(project)?.require(project)
}

fn within(cwd: &Path, workspace: &Path) -> Result<(), Blocked> {
    let elsewhere = || Blocked::Elsewhere { cwd: cwd.to_owned(), workspace: workspace.to_owned() };
    if cwd.starts_with(workspace) { Ok(()) } else { Err(elsewhere()) }
}

fn trust_command(project: &Project) -> String {
    command_line(["trust"].into_iter().chain(project.flags().iter().map(String::as_str)))
}
