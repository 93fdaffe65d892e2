//! The agent's own shell: a confined command from which declared tasks can still be asked for.

mod client;
mod connection;
mod server;
mod socket;

use std::ffi::OsString;
use std::sync::Arc;

pub use client::{call, has_channel, is_inside};
pub use connection::Connection;
pub use server::ShellServer;

use super::channel::Message;
use super::hook::HookedShell;
use super::profile::{self, Agent};
use crate::contract::SandboxKeys;
use crate::project::session::SessionState;
use crate::project::{Ask, Error, Project};
use crate::receipt::Receipt;
use crate::scheduler::RunOptions;
use crate::supervisor::Settings;

/// Where the shell finds its channel. No other sandbox has anything at this path.
const SOCKET: &str = "/run/pinfold/channel";
/// Where nothing can be mounted, the broker serves the channel's path as this file, which only
/// root could really make.
const POINTER: &str = "/.pinfold-channel";
/// Set in the shell to the channel's path, which is another where there are no mounts.
const MARK: &str = "PINFOLD_CHANNEL";

/// Answers one message from inside, and returns the client's exit code.
pub type Serve = fn(&Project, Message, &Connection) -> u8;

/// Whom the shell is fitted out for.
#[derive(Debug, Default)]
pub enum Guest {
    #[default]
    Unknown,
    /// A whole agent, by `--profile`.
    Agent(Box<Agent>),
    /// The commands of a host that has the hook.
    Hooked(HookedShell),
}

impl Guest {
    /// Adds the profile's grants to `flags`, and what the agent needs to `argv`.
    pub fn of_profile(
        name: Option<&str>,
        project: &mut Project,
        flags: &mut SandboxKeys,
        argv: &mut Vec<OsString>,
    ) -> Result<Self, profile::Error> {
        let Some(name) = name else { return Ok(Self::Unknown) };
        let workspace = project.workspace().to_owned();
        let mut agent = Agent::new(name, project.host_mut(), &workspace, flags)?;
        agent.amend(name, argv);
        Ok(Self::Agent(agent.into()))
    }

    pub fn notes(&self) -> &[String] {
        if let Self::Agent(agent) = self { agent.notes() } else { &[] }
    }
}

/// Runs `ask`, a command on the agent lane, with a channel to `serve`. Returns when the command
/// and every task that it asked for have ended. Its calls are put to `calls`, which must be
/// [`Project::fixed`].
pub fn run(
    project: &Project,
    calls: Arc<Project>,
    ask: &Ask,
    guest: Guest,
    serve: Serve,
    settings: Settings,
    options: &RunOptions,
) -> Result<Receipt, Error> {
    let server = Arc::new(ShellServer::new(calls, None, guest, serve));
    let receipt = project.run(ask, Settings { door: Some(server.clone()), ..settings }, options);
    server.close();
    receipt
}

/// As [`run`], for the one program of `session`.
pub fn run_as_session(
    session: &Arc<SessionState>,
    ask: &Ask,
    guest: Guest,
    serve: Serve,
    settings: Settings,
    options: &RunOptions,
) -> Result<Receipt, Error> {
    let (server, live) = (ShellServer::of(session, guest, serve), Arc::clone(&session.live));
    let settings = Settings { door: Some(server.clone()), live: Some(live), ..settings };
    let receipt = session.project.run(ask, settings, options);
    server.close();
    session.live.close(None);
    receipt
}

/// The shell for a line that a model wrote.
pub fn program() -> &'static str {
    let has_bash = ["/bin/bash", "/run/current-system/sw/bin/bash"].map(std::path::Path::new);
    if has_bash.into_iter().any(std::path::Path::exists) { "bash" } else { "sh" }
}
