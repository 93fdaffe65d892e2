//! `pinfold exec --session` and `--conversation`.

use std::ffi::OsString;
use std::time::Duration;

use super::actions::SuspendedCommands;
use super::daemon::{self, Daemon};
use super::launch::Launch;
use super::{CommandOutput, Context, Failure};
use crate::agent::session::{Client, ClientError, Ended, Registry, Run};
use crate::contract::{Limits, SandboxKeys};
use crate::project::session::SessionOptions;
use crate::project::{Ask, Selection};
use crate::report::Text;
use crate::supervisor::Signals;
use crate::supervisor::job::Output;

/// A session that has just been started can be found over, if the policy changes at that moment.
const ATTEMPTS: usize = 3;

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::new(error.exit_code(), error)
    }
}

pub fn session(
    mut context: Context,
    launch: Launch,
    mut flags: SandboxKeys,
    argv: Vec<OsString>,
    id: &str,
) -> Result<CommandOutput, Failure> {
    let run = take_command(&mut context, &launch, &mut flags, argv);
    let Selection { file, revision, policies, waived, actor, .. } = &context.selection;
    let fixed = [
        ("--file", file.is_some()),
        ("--contract-from", revision.is_some()),
        ("--policy", !policies.is_empty()),
        ("--waive", !waived.is_empty()),
        ("--actor", actor.is_some()),
        ("--profile", launch.profile.is_some()),
        ("--memory", flags.limits.is_some()),
        ("the grants", flags != SandboxKeys::default()),
    ];
    if let Some((flag, _)) = fixed.into_iter().chain(launch.given()).find(|(_, given)| *given) {
        return Err(Failure::usage(format_args!(
            "leave out {flag}: a session's sandbox is fixed at its start, and only \
             `pinfold session allow` adds to it"
        )));
    }
    let ended = execute(&context, id, run)?;
    tell(ended, launch, context.json)
}

pub fn conversation(
    mut context: Context,
    launch: Launch,
    mut flags: SandboxKeys,
    argv: Vec<OsString>,
    key: String,
    idle: Option<Duration>,
) -> Result<CommandOutput, Failure> {
    if launch.dry_run {
        return Err(Failure::usage("leave out --conversation to see what would run"));
    } else if key.is_empty() {
        return Err(Failure::usage("--conversation needs a key that is not empty"));
    }
    let run = take_command(&mut context, &launch, &mut flags, argv);
    let (lane, idle) = (launch.lane(), idle.unwrap_or(SessionOptions::IDLE));
    let ask = Ask::Command { argv: Vec::new(), lane, flags: Box::default() };
    let project = launch.open(context.host.clone(), context.selection.clone(), &ask)?;
    // No caller gets a session with other grants than it asked for.
    let contract = project.contract().ok().map(|contract| &contract.hash);
    let (guest, selection) = ((&launch.profile, &launch.hooked), project.selection());
    let parts = (&key, project.workspace(), contract, selection, lane, &flags, guest, idle);
    let link = Registry::conversation(&format!("{} {parts:?}", env!("CARGO_PKG_VERSION")));
    drop(project);

    let registry = Registry::under(&context.host.state);
    let options = SessionOptions { lane, flags, idle };
    let daemon = Daemon { launch: &launch, options, conversation: Some((key, link.clone())) };
    for _ in 1..ATTEMPTS {
        match execute(&context, &link, run.clone()) {
            Err(ClientError::Unknown(_) | ClientError::Over(_)) => {}
            ended => return tell(ended?, launch, context.json),
        }
        let _turn = registry.lock().map_err(ClientError::Io)?;
        if Client::connect(&registry, &link).and_then(Client::describe).is_err()
            && let Err(refused) = daemon::start(&context, &daemon)?
        {
            return launch.teller.tell(&refused, context.json);
        }
    }
    tell(execute(&context, &link, run)?, launch, context.json)
}

/// Takes out of the flags what holds for this command alone.
fn take_command(
    Context { host, selection, json, .. }: &mut Context,
    launch: &Launch,
    flags: &mut SandboxKeys,
    argv: Vec<OsString>,
) -> Run {
    let bytes = OsString::into_encoded_bytes;
    let timeout = flags.limits.as_mut().and_then(|limits| limits.value.timeout.take());
    flags.limits.take_if(|limits| limits.value == Limits::default());
    let variables = selection.variables.drain(..);
    Run {
        argv: argv.into_iter().map(bytes).collect(),
        cwd: selection.cwd.take().map(|dir| bytes(dir.into())),
        callers_dir: bytes(host.cwd.clone().into()),
        variables: variables.map(|(name, value)| (bytes(name), bytes(value))).collect(),
        timeout,
        as_agent: launch.agent,
        wants_receipt: *json || launch.teller.wants_receipt(),
    }
}

fn execute(
    Context { host, json, .. }: &Context,
    name: &str,
    run: Run,
) -> Result<Ended, ClientError> {
    let client = Client::connect(&Registry::under(&host.state), name)?;
    let signals = Signals::take_over()?;
    let suspended = SuspendedCommands::begin(host, !json);
    let output = if *json { Output::Stderr } else { Output::Inherit };
    let ended = client.run(host, run, output, signals)?;
    if let (Some(suspended), Some(receipt)) = (suspended, &ended.receipt) {
        suspended.resume(receipt);
    }
    Ok(ended)
}

fn tell(ended: Ended, launch: Launch, json: bool) -> Result<CommandOutput, Failure> {
    let mut output = match &ended.receipt {
        Some(receipt) => launch.teller.tell(receipt, json)?,
        None => CommandOutput { code: ended.code, ..CommandOutput::default() },
    };
    if let Some(why) = ended.lost_output {
        let warning = format!("pinfold: some of the command's output was lost: {why}");
        output.stderr.append(&Text::of(warning));
        output.code = output.code.max(1);
    }
    Ok(output)
}
