//! `pinfold audit`.

use std::path::PathBuf;

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::contract::Destination;
use crate::exit;
use crate::project::{self, Project};
use crate::tools::audit::fleet::{self, Reviews, Unread};
use crate::tools::audit::{self, Holders, Query, Severity};

#[derive(Args)]
pub struct Audit {
    /// Workspaces or contracts, in place of the nearest
    #[arg(value_name = "PATH", conflicts_with = "member")]
    paths: Vec<PathBuf>,
    /// List the tasks that hold this variable, secret or file; `*` stands for any text
    #[arg(long, value_name = "SECRET", conflicts_with = "fail_on")]
    holds: Option<String>,
    /// List the tasks that can reach this host
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "fail_on")]
    reaches: Option<Destination>,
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
        if !self.paths.is_empty() && context.selection.file.is_some() {
            return Err(Failure::usage("give the contracts as PATH, and leave out --file"));
        }
        let json = context.json || self.format == Format::Json;
        if self.holds.is_some() || self.reaches.is_some() {
            if self.format == Format::Sarif {
                return Err(Failure::usage("--holds and --reaches answer as text or JSON"));
            }
            let query = Query { secret: self.holds.clone(), host: self.reaches.clone() };
            let found = Holders::new(self.each(context, |project| query.ask(project))?);
            let code = if found.ok { 0 } else { exit::USAGE };
            return Ok(CommandOutput::either(json, code, &found, || found.text()));
        }
        let all = Reviews::new(self.each(context, |project| audit::review(project, self.fail_on))?);
        let code = match all.ok {
            true => 0,
            false if all.unread.is_empty() => exit::FINDING,
            false => exit::USAGE,
        };
        Ok(match &all.workspaces[..] {
            reviews if self.format == Format::Sarif => {
                let mut output =
                    CommandOutput::json(code, &audit::sarif(reviews, &context.host.cwd));
                fleet::tell(&all.unread, &mut output.stderr);
                output
            }
            [only] if self.paths.is_empty() => {
                CommandOutput::either(json, code, only, || only.text())
            }
            _ => CommandOutput::either(json, code, &all, || all.text()),
        })
    }

    fn each<T>(
        &self,
        context: &Context,
        ask: impl Fn(&Project) -> Result<T, project::Error>,
    ) -> Result<(Vec<T>, Vec<Unread>), Failure> {
        if self.paths.is_empty() {
            let project = context.project(self.member.iter().cloned().collect())?;
            return Ok((vec![ask(&project)?], Vec::new()));
        }
        Ok(fleet::each(&context.host, &context.selection, &self.paths, ask))
    }
}
