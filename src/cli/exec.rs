//! `pinfold exec`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::launch::Launch;
use super::{CommandOutput, Context, Failure};
use crate::agent::shell::Profile;
use crate::contract::{Destination, Git, Located, SandboxKeys, SecretGrant, variable_name};
use crate::host::Host;
use crate::project::Ask;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("confinement").args(["profile", "unconfined"]))]
pub struct Exec {
    #[command(flatten)]
    wider: GrantFlags,
    /// Run only under the contract that the hook accepts, and only in the workspace
    #[arg(long, hide = true, requires = "agent")]
    from_hook: bool,
    #[command(flatten)]
    launch: Launch,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

// The operator's grants to one command.
#[derive(Args)]
pub struct GrantFlags {
    /// Let it read and execute this too
    #[arg(long, value_name = "PATH", value_parser = PathBufValueParser::new().try_map(granted))]
    pub read: Vec<PathBuf>,
    /// Let it write here. A path inside the workspace makes the rest of the workspace read-only
    #[arg(long, value_name = "PATH", value_parser = PathBufValueParser::new().try_map(granted))]
    write: Vec<PathBuf>,
    /// Let it connect here: NAME, NAME:PORT, *.NAME, IP:PORT, localhost:PORT, registry:TOOL, publish:TOOL, public, or "METHOD HOST/PATH"
    #[arg(long, value_name = "HOST")]
    net: Vec<Destination>,
    /// Let it connect to this Unix socket of the host's
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Let it use this device
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Pass in this variable of the host's
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    env: Vec<String>,
    /// Put this variable, or your `login`, into its requests to HOST. It sees only a placeholder
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<SecretGrant>,
    /// What it may do to the repository
    #[arg(long)]
    git: Option<Git>,
    /// Confine a known agent, with its API and its own login: claude, codex or gemini
    #[arg(long, value_name = "NAME", value_parser = Profile::named)]
    pub profile: Option<&'static Profile>,
}

impl GrantFlags {
    pub fn keys(mut self, host: &Host) -> SandboxKeys {
        if let Some(profile) = self.profile {
            self.read.extend(profile.readable(host));
            self.write.extend(profile.writable(host));
            self.net.extend(profile.network());
            self.env.extend(profile.variables());
        }
        let from_here =
            |path: PathBuf| if path.starts_with("~") { path } else { host.cwd.join(path) };
        SandboxKeys {
            read: key(self.read.into_iter().map(from_here)),
            write: key(self.write.into_iter().map(from_here)),
            sockets: key(self.socket.into_iter().map(from_here)),
            devices: key(self.device.into_iter().map(from_here)),
            network: key(self.net),
            env: key(self.env),
            secrets: key(self.secret),
            git: self.git.map(Located::from),
            ..SandboxKeys::default()
        }
    }
}

impl Exec {
    pub fn execute(mut self, context: Context) -> Result<CommandOutput, Failure> {
        self.launch.from_hook = self.from_hook;
        self.launch.profile = self.wider.profile;
        let flags = self.wider.keys(&context.host);
        let ask =
            Ask::Command { argv: self.command, lane: self.launch.lane(), flags: Box::new(flags) };
        self.launch.execute(context, &ask, 1, false)
    }
}

/// A shell leaves a pattern that matches nothing as it is.
fn granted(path: PathBuf) -> Result<PathBuf, &'static str> {
    if !path.exists() {
        crate::pattern::check_grant(&path)?;
    }
    Ok(path)
}

/// A flag that was never given is an absent key, not an empty list.
fn key<T>(values: impl IntoIterator<Item = T>) -> Option<Vec<Located<T>>> {
    Some(values.into_iter().map(Located::from).collect::<Vec<_>>()).filter(|list| !list.is_empty())
}
