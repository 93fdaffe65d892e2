//! `pinfold report`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::{CommandOutput, Context, Failure, output};
use crate::report::Text;
use crate::tools::audit::page;

#[derive(Args)]
pub struct Report {
    /// Where to write the page; `-` is standard output
    #[arg(long, short, value_name = "FILE", default_value = "pinfold-report.html")]
    output: PathBuf,
    /// Only this member of the monorepo
    #[arg(long)]
    member: Option<String>,
}

impl Report {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let page = page(&context.project(self.member.into_iter().collect())?)?;
        if self.output == Path::new("-") {
            let document = json!({"ok": true, "html": context.json.then(|| page.as_str())});
            return Ok(CommandOutput::either(context.json, 0, &document, || page));
        }
        output::write(&self.output, page.as_str())?;
        let path = self.output.display();
        let document = json!({"ok": true, "path": path.to_string()});
        Ok(CommandOutput::either(context.json, 0, &document, || {
            Text::of(format_args!("Wrote {path}."))
        }))
    }
}
