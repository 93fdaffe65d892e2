//! `pinfold mcp`.

use super::{CommandOutput, Context, Failure};
use crate::agent::mcp;

pub fn execute(context: &Context) -> Result<CommandOutput, Failure> {
    mcp::serve(context.project(Vec::new())?).map_err(Failure::usage)?;
    Ok(CommandOutput::default())
}
