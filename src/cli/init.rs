//! `pinfold init`.

use std::fs::File;
use std::io::{ErrorKind, Write};

use clap::Args;
use serde_json::json;

use super::{CommandOutput, Context, Failure};
use crate::admit::gate::command_line;
use crate::contract::FILE_NAMES;
use crate::project::Error;
use crate::report::Text;
use crate::tools::init::{Proposal, propose};

#[derive(Args)]
pub struct Init {
    /// Print the contract, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Init {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        if context.selection.file.is_some() || context.selection.revision.is_some() {
            return Err(Failure::usage(
                "`init` writes pinfold.yaml in the current folder: run it there",
            ));
        }
        let (dir, name) = (&context.host.cwd, FILE_NAMES[0]);
        let Proposal { text: contract, sources, first_task } = propose(dir).map_err(Error::from)?;
        let path = dir.join(name);
        if !self.dry_run {
            let mut file = File::create_new(&path).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => Failure::usage(format_args!(
                    "{name} exists; `pinfold init --dry-run` shows a fresh one"
                )),
                _ => Failure::usage(format_args!("cannot create {name}: {error}")),
            })?;
            file.write_all(contract.as_bytes()).map_err(|error| {
                let _ = std::fs::remove_file(&path);
                Failure::usage(format_args!("cannot write {name}: {error}"))
            })?;
        }
        let next = first_task.map(|task| command_line(["run", &task, "--agent"]));
        let document = json!({
            "ok": true, "path": path.to_string_lossy(), "written": !self.dry_run,
            "sources": sources, "contract": contract, "next": Vec::from_iter(&next),
        });
        Ok(CommandOutput::either(context.json, 0, &document, || {
            let mut text = Text::default();
            match (self.dry_run, sources.join(", ")) {
                (true, _) => text.lines("", &contract),
                (false, from) if from.is_empty() => {
                    text.line(format_args!("Wrote {name}, with an example task."))
                }
                (false, from) => text
                    .line(format_args!("Wrote {name} from {from}. Read it before you rely on it.")),
            };
            if !self.dry_run {
                text.each("Next: ", &next);
            }
            text
        }))
    }
}
