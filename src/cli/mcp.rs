//! `pinfold mcp`.

use clap::Args;

use super::{CommandOutput, Context, Failure, inside};
use crate::agent::{mcp, shell};

#[derive(Args)]
pub struct Mcp {
    /// Also offer `run_command`, which runs any command in a session with the agent's own grants
    #[arg(long)]
    commands: bool,
}

impl Mcp {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let commands = self.commands.then_some(inside::serve as shell::Serve);
        mcp::serve(context.project(Vec::new())?, commands).map_err(Failure::usage)?;
        Ok(CommandOutput::default())
    }
}
