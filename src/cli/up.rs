//! `pinfold up`.

use clap::Args;

use super::launch::RequestFlags;
use super::{CommandOutput, Context, Failure};
use crate::project::Ask;

#[derive(Args)]
pub struct Up {
    /// The workflow, in place of the default one
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    #[command(flatten)]
    declared: RequestFlags,
}

impl Up {
    pub fn execute(self, context: Context) -> Result<CommandOutput, Failure> {
        let ask = Ask::Workflow(self.workflow, self.declared.request());
        self.declared.execute(context, &ask)
    }
}
