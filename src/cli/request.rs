//! `pinfold request`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;

use super::launch::from_receipt;
use super::run::TaskArgs;
use super::{CommandOutput, Context, Failure, inside};
use crate::agent::channel::Call;
use crate::contract::parse_duration;
use crate::contract::plan::{self, Lane};
use crate::project::{Ask, Project, Requested};
use crate::report::{self, Text};

#[derive(Args)]
#[command(after_help = "A task's inputs are flags too: pinfold request deploy --region eu ...")]
pub struct Request {
    #[command(flatten)]
    named: TaskArgs,
    /// Why it must run, for the approver
    #[arg(long)]
    reason: String,
    /// How long the approval is to last once it is given, such as 30m or 2d
    #[arg(long, value_parser = parse_duration)]
    duration: Duration,
    /// Wait until it is approved or rejected, for a day or this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, num_args = 0..=1, require_equals = true, default_missing_value = "1d")]
    wait: Option<Duration>,
    /// For this member of the monorepo
    #[arg(long)]
    member: Vec<String>,
    /// A request is always on the agent lane
    #[arg(long = "agent", hide = true)]
    _agent: bool,
}

impl Request {
    /// The call for the agent's channel.
    pub fn call(self) -> Result<Call, Failure> {
        inside::refuse_flags([("--member", !self.member.is_empty())])?;
        Ok(Call::Request {
            task: self.named.task()?,
            reason: self.reason,
            duration: self.duration,
            wait: self.wait,
        })
    }

    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let ask = self.named.ask(plan::Request::new(Lane::Agent))?;
        let say = |text: &Text| _ = io::stderr().write_all(text.as_str().as_bytes());
        let wait = self.wait.map(|time| Wait { time, say: &say, has_left: &|| false });
        file(&context.project(self.member)?, &ask, &self.reason, self.duration, wait, context.json)
    }
}

pub struct Wait<'a> {
    pub time: Duration,
    /// Tells the caller at once what it is waiting for.
    pub say: &'a dyn Fn(&Text),
    pub has_left: &'a dyn Fn() -> bool,
}

pub fn file(
    project: &Project,
    ask: &Ask,
    reason: &str,
    duration: Duration,
    wait: Option<Wait<'_>>,
    json: bool,
) -> Result<CommandOutput, Failure> {
    let (filed, notes) = match project.request(ask, reason, duration)? {
        Requested::Filed(filed, notes) => (filed, notes),
        Requested::Refused(receipt) => return Ok(from_receipt(&receipt, json)),
    };
    let mut stderr = Text::default();
    stderr.each("pinfold: ", notes);
    let Some(Wait { time, say, has_left }) = wait else {
        let document = report::request_document(&filed);
        let output = CommandOutput::either(json, 0, &document, || report::filed(&filed));
        return Ok(CommandOutput { stderr, ..output });
    };
    say(stderr.append(&report::filed(&filed)));
    let filed = project.await_decision(&filed.record.id, time, has_left)?;
    let (code, document, text) = report::decided(&filed);
    Ok(CommandOutput::either(json, code, &document, || text))
}
