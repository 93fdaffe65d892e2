//! `pinfold` inside the agent's shell: the commands that cross the channel, and their answers.

use super::launch::{from_receipt, preview};
use super::request::Wait;
use super::{Cli, Command, CommandOutput, Failure, Global, progress, request, session, tasks};
use crate::agent::channel::{Call, Message};
use crate::agent::shell::{self, Connection};
use crate::exit;
use crate::project::{self, Ask, Project};
use crate::report::Text;
use crate::scheduler::RunOptions;
use crate::supervisor::job::{Output, Stream};

/// Whether a command means the same inside as outside.
pub fn stays(command: &Command) -> bool {
    matches!(command, Command::Hook(_) | Command::Validate)
}

/// Has the supervisor outside answer this command line.
pub fn forward(Cli { command, global }: Cli) -> Result<CommandOutput, Failure> {
    let Global { file, contract_from, policy, waive, actor, json } = global;
    refuse_flags([
        ("--file", file.is_some()),
        ("--contract-from", contract_from.is_some()),
        ("--policy", !policy.is_empty()),
        ("--waive", !waive.is_empty()),
        ("--actor", actor.is_some()),
    ])?;
    let call = match command {
        Command::Run(run) => run.call()?,
        Command::Request(request) => request.call()?,
        Command::Tasks(tasks) => tasks.call()?,
        Command::Session(session) if session.only_lists() => Call::Session,
        _ => {
            return Err(Failure::usage(
                "this command is the operator's, to be typed outside the agent's shell; \
                 inside there are `run`, `tasks`, `request` and `session list`",
            ));
        }
    };
    let code = shell::call(&Message { call, json });
    let code = code.map_err(|error| Failure::new(exit::CANNOT_CONFINE, error))?;
    Ok(CommandOutput { code, ..CommandOutput::default() })
}

/// Fails on the first of these flags that was given.
pub fn refuse_flags<const N: usize>(flags: [(&str, bool); N]) -> Result<(), Failure> {
    flags.into_iter().find(|(_, given)| *given).map_or(Ok(()), |(flag, _)| {
        Err(Failure::usage(format_args!(
            "leave out {flag}: inside the agent's shell, that is fixed by whoever started it"
        )))
    })
}

/// The supervisor's side.
pub fn serve(project: &Project, Message { call, json }: Message, line: &Connection) -> u8 {
    let current = line.session.iter().try_for_each(|session| session.check_current());
    let answer = match (call, current) {
        (Call::Session, _) => {
            Ok(session::list(&Vec::from_iter(line.session.iter().map(|it| it.describe())), json))
        }
        (_, Err(error)) => Err(project::Error::from(error).into()),
        (Call::Run(task), _) => run(project, &task.ask(), json, line),
        (Call::Preview(task), _) => preview(project, &task.ask(), json),
        (Call::Request { task, reason, duration, wait }, _) => {
            let say = |text: &Text| line.write(Stream::Stderr, text.as_str().as_bytes());
            let has_left = || line.has_left();
            let wait = wait.map(|time| Wait { time, say: &say, has_left: &has_left });
            request::file(project, &task.ask(), &reason, duration, wait, json)
        }
        (Call::Tasks(filter), _) => tasks::list(project, filter, json),
    };
    let CommandOutput { code, stdout, stderr } =
        answer.unwrap_or_else(|failure| failure.execute(json));
    line.write(Stream::Stderr, stderr.as_str().as_bytes());
    line.write(Stream::Stdout, stdout.as_str().as_bytes());
    code
}

fn run(
    project: &Project,
    ask: &Ask,
    json: bool,
    line: &Connection,
) -> Result<CommandOutput, Failure> {
    let output =
        |stream, bytes: &[u8]| line.write(if json { Stream::Stderr } else { stream }, bytes);
    let say = |text: Text| line.write(Stream::Stderr, text.as_str().as_bytes());
    let options = RunOptions {
        jobs: 1,
        until_ready: false,
        output: Output::Capture(&output),
        progress: Some(&|event| {
            if let Some(line) = progress::line(event, 1) {
                say(line)
            }
        }),
    };
    Ok(from_receipt(&line.run(project, ask, &options)?, json))
}
