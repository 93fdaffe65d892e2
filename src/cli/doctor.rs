//! `pinfold doctor`.

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::project::Selection;
use crate::tools::doctor::diagnose;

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
        let found = diagnose(&context.host, &selection)?;
        Ok(CommandOutput::either(context.json, found.exit_code(), &found, || found.text()))
    }
}
