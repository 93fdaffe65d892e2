//! `pinfold diff`.

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::exit;
use crate::supervisor::RunContext;
use crate::tools::audit::diff::{Acceptance, diff, is_path};

#[derive(Args)]
pub struct Diff {
    /// A git revision, a .yaml file, or a directory written as a path (`.`, `./old`)
    old: String,
    /// The same, for the version that is proposed
    new: String,
    /// Pass this widening, which was reviewed; with a date such as 2030-01-31, through that day
    #[arg(long, value_name = "ID[@DATE]", value_delimiter = ',')]
    accept: Vec<Acceptance>,
    /// How to print the widenings
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

impl Diff {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let Context { host, selection, json, .. } = context;
        if selection.revision.is_some() {
            return Err(Failure::usage(
                "`diff` takes its revisions as OLD and NEW: leave out --contract-from",
            ));
        }
        let names = [&*self.old, &self.new];
        let warm = (!names.into_iter().all(is_path)).then(|| RunContext::warm().for_the_last_run());
        let found = diff(host, selection, names, &self.accept, warm)?;
        let code = if found.ok { 0 } else { exit::FINDING };
        let text = || if self.format == Format::Markdown { found.markdown() } else { found.text() };
        Ok(CommandOutput::either(*json || self.format == Format::Json, code, &found, text))
    }
}
