//! `pinfold tasks`.

use clap::Args;

use super::{CommandOutput, Context, Failure, inside};
use crate::agent::channel::{Call, Filter};
use crate::contract::plan::{Lane, listing};
use crate::project::Project;
use crate::report::{Answers, TaskList};

#[derive(Args)]
pub struct Tasks {
    /// Only those whose whole closure is declared safe for agents
    #[arg(long)]
    safe: bool,
    /// Only the others
    #[arg(long = "unsafe", conflicts_with = "safe")]
    not_safe: bool,
    /// Show the command that runs each
    #[arg(long = "use")]
    usage: bool,
    /// Internal tasks too
    #[arg(long)]
    all: bool,
    /// The tasks of this member of the monorepo
    #[arg(long)]
    member: Option<String>,
}

impl Tasks {
    fn filter(&self) -> Filter {
        Filter { safe: self.safe, not_safe: self.not_safe, usage: self.usage, all: self.all }
    }

    /// The call for the agent's channel.
    pub fn call(self) -> Result<Call, Failure> {
        inside::refuse_flags([("--member", self.member.is_some())])?;
        Ok(Call::Tasks(self.filter()))
    }

    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        list(&context.project(self.member.iter().cloned().collect())?, self.filter(), context.json)
    }
}

pub fn list(project: &Project, filter: Filter, json: bool) -> Result<CommandOutput, Failure> {
    let contract = project.contract()?;
    let tasks = listing(contract).into_iter().enumerate().filter(|(_, listed)| {
        let unwanted = if listed.effective_safe_for_agent { filter.not_safe } else { filter.safe };
        !unwanted && (filter.all || !listed.task.internal)
    });
    let list = TaskList { contract, tasks: tasks.collect(), flags: project.flags() };
    if !json && !filter.usage {
        return Ok(CommandOutput::text(0, list.text()));
    }
    let answers =
        Answers { human: project.check_all(Lane::Human)?, agent: project.check_all(Lane::Agent)? };
    Ok(if json {
        CommandOutput::json(0, &list.document(&answers))
    } else {
        CommandOutput::text(0, list.usage(&answers, filter.safe))
    })
}
