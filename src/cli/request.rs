//! `pinfold request`.

use std::time::Duration;

use clap::Args;

use super::launch::from_receipt;
use super::run::TaskArgs;
use super::{CommandOutput, Context, Failure, inside};
use crate::agent::channel::Call;
use crate::contract::parse_duration;
use crate::contract::plan::{self, Lane};
use crate::project::{Ask, Project, Requested};
use crate::report;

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
        Ok(Call::Request { task: self.named.task()?, reason: self.reason, duration: self.duration })
    }

    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let ask = self.named.ask(plan::Request::new(Lane::Agent))?;
        file(&context.project(self.member)?, &ask, &self.reason, self.duration, context.json)
    }
}

pub fn file(
    project: &Project,
    ask: &Ask,
    reason: &str,
    duration: Duration,
    json: bool,
) -> Result<CommandOutput, Failure> {
    Ok(match project.request(ask, reason, duration)? {
        Requested::Filed(filed) => {
            CommandOutput::either(json, 0, &report::request_document(&filed), || {
                report::filed(&filed)
            })
        }
        Requested::Refused(receipt) => from_receipt(&receipt, json),
    })
}
