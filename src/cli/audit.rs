//! `pinfold audit`.

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::exit;
use crate::tools::audit::{self, Severity};

#[derive(Args)]
pub struct Audit {
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
    /// Exit 1 only for a finding of at least this severity
    #[arg(long, value_name = "SEVERITY", default_value = "low")]
    fail_on: Severity,
    /// Only this member of the monorepo
    #[arg(long)]
    member: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

impl Audit {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let project = context.project(self.member.into_iter().collect())?;
        let review = audit::review(&project, self.fail_on)?;
        let code = if review.ok { 0 } else { exit::FINDING };
        Ok(match self.format {
            Format::Sarif => CommandOutput::json(code, &audit::sarif(&review, project.workspace())),
            other => {
                CommandOutput::either(context.json || other == Format::Json, code, &review, || {
                    review.text()
                })
            }
        })
    }
}
