//! `pinfold undo`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use serde::Serialize;

use super::changes::{self, NO_RUN, Run, UNENDED};
use super::{CommandOutput, Context, Failure};
use crate::admit::gate::command_line;
use crate::exit;
use crate::host::canonicalize_existing;
use crate::receipt::{Changes, Ledger, Left, Receipt, Saved};
use crate::report::{self, Text};

/// A shorter first word is a path.
const MIN_ID_LENGTH: usize = 4;

#[derive(Args)]
pub struct Undo {
    /// A receipt's id [default: the workspace's last run that changed something], then the paths to
    /// put back [default: all]
    #[arg(value_name = "ID|PATH")]
    words: Vec<OsString>,
    /// Also put back files that have changed since
    #[arg(long)]
    force: bool,
}

#[derive(Default, Serialize)]
struct Document {
    ok: bool,
    /// The run that was undone.
    undoes: Option<String>,
    /// The undo's own receipt.
    id: Option<String>,
    /// What the undo changed.
    changes: Changes,
    left: Vec<Left>,
    outputs: Vec<String>,
    notes: Vec<String>,
}

impl Undo {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let is_id = |word: &&str| {
            *word == "last"
                || word.len() >= MIN_ID_LENGTH && word.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let id = self.words.first().and_then(|word| word.to_str()).filter(is_id);
        let paths = self.words.iter().skip(usize::from(id.is_some()));
        let paths: Vec<_> = paths.map(|path| absolute(&context.host.cwd.join(path))).collect();
        let document = match changes::find(context, id)? {
            Some(Run::Journaled(saved)) => undo(context, *saved, &paths, self.force)?,
            Some(Run::Recorded(receipt)) if receipt.changes.is_some() => {
                let id = receipt.id;
                return Err(Failure::usage(format_args!(
                    "the journal of run {id} is gone, so it cannot be undone"
                )));
            }
            Some(Run::Recorded(receipt)) => {
                Document { ok: true, undoes: Some(receipt.id), ..Document::default() }
            }
            None => Document { ok: true, ..Document::default() },
        };
        let code = if document.ok { 0 } else { exit::FINDING };
        Ok(CommandOutput::either(context.json, code, &document, || describe(context, &document)))
    }
}

/// A link at the end is the thing that is meant.
fn absolute(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(dir), Some(name)) => canonicalize_existing(dir).join(name),
        _ => canonicalize_existing(path),
    }
}

fn undo(
    context: &Context,
    saved: Saved,
    paths: &[PathBuf],
    force: bool,
) -> Result<Document, Failure> {
    let (began, ledger) = (Instant::now(), Ledger::under(&context.host.state));
    let selected = saved.select(paths)?;
    let receipt =
        Receipt::of_undo(&saved.id, &saved.workspace, &context.selection.actor(&context.host));
    ledger.append(&receipt)?;
    let mut notes = if saved.has_ended() { Vec::new() } else { vec![UNENDED.to_owned()] };
    let undone = saved.undo(&selected, &receipt.id, force);
    notes.extend(undone.finished.warnings);
    let code = if undone.left.is_empty() { 0 } else { exit::FINDING };
    let receipt = Receipt { changes: undone.finished.changes, notes, ..receipt };
    let mut receipt = receipt.ended(Vec::new(), code, began.elapsed());
    if let Err(error) = ledger.append(&receipt) {
        receipt.notes.push(format!("The end of this undo was not recorded: {error}"));
    }
    Ok(Document {
        ok: receipt.ok,
        undoes: receipt.undoes,
        id: Some(receipt.id),
        changes: receipt.changes.unwrap_or_default(),
        left: undone.left,
        outputs: undone.outputs,
        notes: receipt.notes,
    })
}

fn describe(
    context: &Context,
    Document { undoes, id, changes, left, outputs, notes, .. }: &Document,
) -> Text {
    let Some(run) = undoes else { return Text::of(NO_RUN) };
    let (run, mut text) = (changes::label(context, run), Text::default());
    match id {
        Some(id) if !changes.is_empty() => {
            text.line(format_args!("Undid run {run}: {}", report::change_counts(changes)));
            report::changed_paths(&mut text, changes);
            text.line(format_args!("To take this back: {}", command_line(["undo", id])))
        }
        _ => text.line(format_args!("Nothing of run {run} was put back.")),
    };
    if !outputs.is_empty() {
        text.line(format_args!(
            "Output folders are not kept, so these were not put back: {}",
            outputs.join(" ")
        ));
    }
    report::left_alone(&mut text, left);
    text.each("", notes);
    text
}
