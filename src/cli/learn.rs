//! `pinfold learn`.

use std::io::Write;

use clap::Args;

use super::actions::SuspendedCommands;
use super::launch::{from_receipt, take_signals};
use super::run::TaskArgs;
use super::{CommandOutput, Context, Failure, progress};
use crate::admit::gate::command_line;
use crate::contract::plan::{Lane, Request};
use crate::exit;
use crate::receipt::Receipt;
use crate::report::{self, Text};
use crate::scheduler::RunOptions;
use crate::supervisor::Settings;
use crate::supervisor::job::Output;
use crate::tools::learn::{Change, Learned, Patch, learn};

#[derive(Args)]
#[command(after_help = "Standard output is the diff: pinfold learn test > grants.diff")]
pub struct Learn {
    #[command(flatten)]
    named: TaskArgs,
    /// Also cut `write` down to what the task wrote
    #[arg(long)]
    narrow_write: bool,
    /// Change the contract, and still print the diff
    #[arg(long)]
    apply: bool,
}

impl Learn {
    pub fn execute(self, context: Context) -> Result<CommandOutput, Failure> {
        if context.selection.revision.is_some() {
            return Err(Failure::usage(
                "leave out --contract-from: `learn` changes the file on disk",
            ));
        }
        let project = context.project(Vec::new())?;
        let ask = self.named.ask(Request::new(Lane::Human))?;
        let settings = Settings { signals: Some(take_signals()?), ..Settings::default() };
        let progress = |event: crate::scheduler::Progress<'_>| progress::show(event, 1);
        let options = RunOptions {
            jobs: 1,
            output: Output::Stderr,
            progress: Some(&progress),
            until_ready: true,
        };
        let _suspended = SuspendedCommands::begin(project.host(), !context.json);
        let Learned { receipt, changes, patch } =
            learn(&project, &ask, self.narrow_write, settings, &options)?;
        if !receipt.execution_started && !context.json {
            return Ok(from_receipt(&receipt, false));
        }
        if let Some(patch) = &patch
            && self.apply
        {
            let failure = |error| format!("cannot change {}: {error}", patch.file.display());
            patch.apply().map_err(|error| Failure::usage(failure(error)))?;
        }
        let code = if changes.is_empty() { receipt.exit_code.unwrap_or(exit::USAGE) } else { 0 };
        let diff = patch.as_ref().map(Patch::diff).unwrap_or_default();
        if context.json {
            let applied = self.apply && patch.is_some();
            let document = serde_json::json!({
                "ok": code == 0, "changes": changes, "diff": diff, "applied": applied, "receipt": receipt,
            });
            return Ok(CommandOutput::json(code, &document));
        }
        // `Text` would trim the lines, which must match the file's to the byte.
        let unwritten = |error| Failure::usage(format_args!("cannot write the diff: {error}"));
        std::io::stdout().write_all(diff.as_bytes()).map_err(unwritten)?;
        let stderr = advice(receipt, &changes, patch.as_ref(), self.apply);
        Ok(CommandOutput { code, stderr, ..CommandOutput::default() })
    }
}

fn advice(mut receipt: Receipt, changes: &[Change], patch: Option<&Patch>, applied: bool) -> Text {
    // The summary's own lines would repeat the diff, and name the hosts that were only granted for the trace.
    for remedy in &mut receipt.remedies {
        remedy.sandbox.clear();
    }
    let by_hand = changes.iter().filter(|change| !change.in_diff);
    receipt.remedies.extend(by_hand.map(|change| change.keys.clone()));
    let mut text = report::summary(&receipt);
    match patch.map(|patch| patch.file.display()) {
        None if changes.is_empty() => text.line("This run showed no grant to add or to remove."),
        None => {
            text.line("The contract shares that block or is not plain UTF-8, so edit it by hand.")
        }
        Some(file) if applied => text.line(format_args!("Changed {file}.")),
        Some(file) => text.line(format_args!(
            "{file} is unchanged. Read the diff, then give it to `git apply` or `patch -p1`."
        )),
    };
    if changes.iter().any(|change| change.in_diff && change.keys.needs_trust) {
        let trust = command_line(["trust"]);
        text.line(format_args!(
            "Some of it is above the ceiling, so the operator then runs: {trust}"
        ));
    }
    if !receipt.ok && !changes.is_empty() {
        text.line("The task failed, so it may need more than this. Learn again afterwards.");
    }
    text
}
