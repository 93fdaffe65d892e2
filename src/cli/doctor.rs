//! `pinfold doctor`.

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::agent::hook::Status;
use crate::project::Selection;
use crate::tools::doctor::{Category, Look, Severity, diagnose};

#[derive(Args)]
pub struct Doctor {
    /// Examine this member of the monorepo
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
}

impl Doctor {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let selection =
            Selection { members: Vec::from_iter(self.member), ..context.selection.clone() };
        let hooks = |project: &_| Status::all(project).iter().flat_map(looks).collect();
        let found = diagnose(&context.host, &selection, hooks)?;
        Ok(CommandOutput::either(context.json, found.exit_code(), &found, || found.text()))
    }
}

pub fn looks(status: &Status) -> Vec<Look> {
    let hook = format!("the {} hook in {}", status.agent.name(), status.file.display());
    let ready =
        status.is_in_force().then(|| Category::Hook.ready(format_args!("{hook} is in force")));
    let findings = status.faults.iter().map(|fault| {
        let state = if fault.is_fatal { " is NOT in force" } else { "" };
        let summary = format_args!("{hook}{state}: {}", fault.what);
        Category::Hook.finding(Severity::of_required(fault.is_fatal), summary, &fault.fix)
    });
    ready.map(Ok).into_iter().chain(findings.map(Err)).collect()
}
