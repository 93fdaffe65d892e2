//! `pinfold session`.

use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;

use super::daemon::{self, Daemon};
use super::exec::{ExecFlags, positive_duration};
use super::launch::{Launch, from_receipt, preview};
use super::{CommandOutput, Context, Failure, approve};
use crate::agent::session::{Client, ClientError, Registry};
use crate::contract::Destination;
use crate::project::Ask;
use crate::project::session::{Description, SessionOptions};
use crate::receipt::Decision;
use crate::report::{self, Text, count, word};

#[derive(Args)]
pub struct Session {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Build a sandbox that stays, and print its id
    Start(Box<Start>),
    /// List your sessions, and the hosts that each was refused
    List,
    /// End a session and all of its processes
    Stop {
        /// The session's id, or its conversation's key
        id: String,
    },
    /// Let a session connect to a host from now on
    Allow {
        id: String,
        /// NAME, NAME:PORT, *.NAME, IP:PORT, localhost:PORT or public
        #[arg(long, value_name = "HOST", required = true)]
        net: Vec<Destination>,
    },
}

#[derive(Args)]
struct Start {
    #[command(flatten)]
    flags: ExecFlags,
    /// End it when no command has run for this long [default: 2h]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    idle: Option<Duration>,
    #[command(flatten)]
    launch: Launch,
}

impl Session {
    pub fn only_lists(&self) -> bool {
        matches!(self.command, Command::List)
    }

    pub fn execute(self, context: Context) -> Result<CommandOutput, Failure> {
        let registry = Registry::under(&context.host.state);
        match self.command {
            Command::Start(start) => start.execute(context),
            Command::List => Ok(list(&Client::describe_all(&registry)?, context.json)),
            Command::Stop { id } => stop(&registry, id, context.json),
            Command::Allow { id, net } => allow(&context, &registry, id, &net),
        }
    }
}

impl Start {
    fn execute(self, mut context: Context) -> Result<CommandOutput, Failure> {
        let Self { flags, idle, mut launch } = self;
        launch.profile = flags.grants.profile.clone();
        let (lane, flags) = (launch.lane(), flags.apply(&mut context));
        let argv = vec!["pinfold session".into()];
        let ask = Ask::Command { argv: argv.clone(), lane, flags: Box::default() };
        // The faults of a contract are told in full from here.
        let mut project = launch.open(context.host.clone(), context.selection.clone(), &ask)?;
        if launch.dry_run {
            let mut flags = Box::new(flags);
            launch.guest(&mut project, &mut flags, &mut Vec::new())?;
            return preview(&project, &Ask::Command { argv, lane, flags }, context.json);
        }
        drop(project);
        let options = SessionOptions { lane, flags, idle: idle.unwrap_or(SessionOptions::IDLE) };
        Ok(
            match daemon::start(&context, &Daemon { launch: &launch, options, conversation: None })?
            {
                Ok(session) => {
                    let mut document = json!(session);
                    document["ok"] = true.into();
                    CommandOutput::either(context.json, 0, &document, || Text::of(&session.id))
                }
                Err(receipt) => from_receipt(&receipt, context.json),
            },
        )
    }
}

pub fn list(all: &[Description], json: bool) -> CommandOutput {
    CommandOutput::either(json, 0, &json!({"ok": true, "sessions": all}), || {
        let mut text = Text::default();
        if all.is_empty() {
            text.line("No sessions.");
        }
        for session in all {
            let Description { id, started_at, lane, actor, workspace, refused, allowed, .. } =
                session;
            let doing = match (&session.program, count(session.commands as usize, "command")) {
                (Some(program), _) => format!("`{program}`"),
                (None, commands) if session.running == 0 => commands,
                (None, commands) => format!("{commands}, {} running", session.running),
            };
            let lane = word(lane);
            text.line(format_args!("{id}  {started_at}  {lane}  {actor}  {workspace}  {doing}"));
            text.each("  allowed ", allowed);
            for host in refused {
                let command = report::allow_command(id, [host]);
                text.line(format_args!("  refused {host}; the operator grants it with: {command}"));
            }
        }
        text
    })
}

fn stop(registry: &Registry, id: String, json: bool) -> Result<CommandOutput, Failure> {
    let ids = match Client::connect(registry, &id) {
        Err(ClientError::Unknown(_)) => {
            let all = Client::describe_all(registry)?.into_iter();
            Vec::from_iter(all.filter(|it| it.conversation.as_ref() == Some(&id)).map(|it| it.id))
        }
        found => found.map(|_| vec![id.clone()])?,
    };
    if ids.is_empty() {
        return Err(ClientError::Unknown(id).into());
    }
    for id in &ids {
        match Client::connect(registry, id).and_then(Client::stop) {
            Ok(()) | Err(ClientError::Unknown(_) | ClientError::Over(_) | ClientError::Gone) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(CommandOutput::either(json, 0, &json!({"ok": true, "stopped": ids}), Text::default))
}

fn allow(
    context: &Context,
    registry: &Registry,
    id: String,
    hosts: &[Destination],
) -> Result<CommandOutput, Failure> {
    let workspace = Client::connect(registry, &id)?.describe()?.workspace;
    // One decision each, so that the ledger is right when a later one is refused.
    for host in hosts {
        let decision = Decision::Allow { session: id.clone(), network: vec![host.to_string()] };
        let grant = |_: &mut _| Ok(Client::connect(registry, &id)?.allow(host)?);
        approve::recorded(context, workspace.as_ref(), decision, grant)?;
    }
    let hosts = Vec::from_iter(hosts.iter().map(Destination::to_string));
    let document = json!({"ok": true, "id": id, "allowed": hosts});
    Ok(CommandOutput::either(context.json, 0, &document, || {
        Text::of(format_args!("Session {id} can now reach {}.", hosts.join(", ")))
    }))
}
