//! `pinfold exec`.

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};

use super::launch::Launch;
use super::telling::Telling;
use super::{CommandOutput, Context, Failure, enter};
use crate::agent::hook::{AgentHost, HookedShell};
use crate::contract::{
    Destination, Git, Limits, Located, SandboxKeys, SecretGrant, parse_duration, parse_size,
    variable_name,
};
use crate::exit;
use crate::host::Host;
use crate::project::{Ask, Selection};

#[derive(Args, Default)]
#[command(group = clap::ArgGroup::new("confinement").args(["profile", "unconfined"]))]
pub struct Exec {
    #[command(flatten)]
    flags: ExecFlags,
    #[command(flatten)]
    telling: Telling,
    /// Run it in this session, whose grants are fixed
    #[arg(long, value_name = "ID", conflicts_with = "from_hook")]
    session: Option<String>,
    /// Run it in the session that has this key and these flags, which is started if there is none
    #[arg(long, value_name = "KEY", conflicts_with = "session")]
    conversation: Option<String>,
    /// End that session when no command has run for this long [default: 2h]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, requires = "conversation")]
    idle: Option<Duration>,
    /// Run only under the contract that the hook accepts, and only in the workspace
    #[arg(long, hide = true, requires = "agent", conflicts_with = "profile")]
    from_hook: Option<AgentHost>,
    /// The program of the host that has the hook
    #[arg(long, hide = true, requires = "from_hook")]
    host_program: Option<PathBuf>,
    #[command(flatten)]
    launch: Launch,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

// All that the operator can say of one command's sandbox.
#[derive(Args, Default)]
pub struct ExecFlags {
    #[command(flatten)]
    pub grants: GrantFlags,
    /// Stop it after this long, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub timeout: Option<Duration>,
    /// Stop it when its processes hold more than this, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
    /// Start it in this folder
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
}

impl ExecFlags {
    /// Returns the flags that are keys of a `sandbox` block, and puts the rest in the selection.
    pub fn apply(self, Context { host, selection, .. }: &mut Context) -> SandboxKeys {
        let Self { grants, timeout, memory, cwd } = self;
        selection.cwd = cwd.map(|dir| host.cwd.join(dir));
        grants.set_variables(selection);
        let limits = Some(Limits { timeout, memory, ..Limits::default() });
        let limits = limits.filter(|limits| *limits != Limits::default()).map(Located::from);
        SandboxKeys { limits, ..grants.keys(host) }
    }
}

// The operator's grants to one command.
#[derive(Args, Default)]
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
    /// Publish this port of its loopback on the host's
    #[arg(long, value_name = "PORT")]
    listen: Vec<NonZeroU16>,
    /// Let it connect to this Unix socket of the host's
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Let it use this device
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Pass in this variable of the host's, or set it
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(String, Option<OsString>)>,
    /// Put this variable, or your `login`, into its requests to HOST. It sees only a placeholder
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<SecretGrant>,
    /// What it may do to the repository
    #[arg(long)]
    git: Option<Git>,
    /// Confine a known agent, with its API, login and settings: claude, codex, gemini, opencode or your own
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

impl GrantFlags {
    pub fn set_variables(&self, selection: &mut Selection) {
        let set = self.env.iter().filter_map(|(name, value)| Some((name.into(), value.clone()?)));
        selection.variables.extend(set);
    }

    pub fn keys(self, host: &Host) -> SandboxKeys {
        let from_here =
            |path: PathBuf| if path.starts_with("~") { path } else { host.cwd.join(path) };
        SandboxKeys {
            read: key(self.read.into_iter().map(from_here)),
            write: key(self.write.into_iter().map(from_here)),
            sockets: key(self.socket.into_iter().map(from_here)),
            devices: key(self.device.into_iter().map(from_here)),
            network: key(self.net),
            listen: key(self.listen.into_iter().map(NonZeroU16::get)),
            env: key(self.env.into_iter().filter(|(_, value)| value.is_none()).map(|it| it.0)),
            secrets: key(self.secret),
            git: self.git.map(Located::from),
            ..SandboxKeys::default()
        }
    }
}

impl Exec {
    /// `[--session ID] -- CMD…` with no other flag, which spares a start the building of the parser.
    pub fn plain(words: &[OsString]) -> Option<Self> {
        let (session, rest) = match words {
            [flag, id, rest @ ..] if flag == "--session" => {
                (Some(id.to_str().filter(|id| !id.starts_with('-'))?.into()), rest)
            }
            _ => (None, words),
        };
        let (dashes, command) = rest.split_first()?;
        (dashes == "--" && !command.is_empty()).then(|| Self {
            session,
            command: command.to_vec(),
            ..Self::default()
        })
    }

    pub fn execute(mut self, mut context: Context) -> Result<CommandOutput, Failure> {
        let (program, conversation) = (self.host_program, self.conversation.clone());
        self.launch.hooked =
            self.from_hook.map(|agent| HookedShell { agent, program, conversation });
        self.launch.profile = self.flags.grants.profile.clone();
        let flags = self.flags.apply(&mut context);
        let is_in_session = self.session.is_some() || self.conversation.is_some();
        self.launch.teller = self.telling.open(self.from_hook.is_some() || is_in_session)?;
        if let Some(id) = &self.session {
            return enter::session(context, self.launch, flags, self.command, id);
        } else if let Some(key) = self.conversation {
            let mut ran =
                enter::conversation(context, self.launch, flags, self.command, key, self.idle);
            if let (Some(_), Err(Failure { code: exit::CANNOT_CONFINE, message, .. })) =
                (self.from_hook, &mut ran)
            {
                *message += ". The host's own sandbox may be in the way; the user can check with `pinfold doctor`";
            }
            return ran;
        }
        let ask =
            Ask::Command { argv: self.command, lane: self.launch.lane(), flags: Box::new(flags) };
        self.launch.execute(context, &ask, 1, false)
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|it| !it.is_zero()).ok_or("it must be longer than zero")
}

fn variable(word: OsString) -> Result<(String, Option<OsString>), &'static str> {
    let mut parts = word.as_encoded_bytes().splitn(2, |byte| *byte == b'=');
    let name = variable_name(&String::from_utf8_lossy(parts.next().unwrap_or_default()));
    let name = name.or(Err("write NAME or NAME=VALUE, with a name in letters, digits and `_`"))?;
    Ok((name, parts.next().map(|value| OsString::from_vec(value.to_owned()))))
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
