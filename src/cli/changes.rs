//! `pinfold changes`.

use clap::Args;
use serde::Serialize;

use super::{CommandOutput, Context, Failure, receipts};
use crate::project::Project;
use crate::receipt::{self, JournalError, Ledger, Receipt, Saved, Store};
use crate::report::{self, Text};

#[derive(Args)]
pub struct Changes {
    /// A receipt's id, or its start [default: the workspace's last run that changed something]
    id: Option<String>,
    /// Show the changed lines too
    #[arg(long)]
    diff: bool,
}

pub enum Run {
    Journaled(Box<Saved>),
    /// It changed nothing, or its journal has been pruned.
    Recorded(Box<Receipt>),
}

impl From<JournalError> for Failure {
    fn from(error: JournalError) -> Self {
        Self::usage(error)
    }
}

/// `None` if no run is named and none has changed the workspace.
pub fn find(context: &Context, id: Option<&str>) -> Result<Option<Run>, Failure> {
    let (store, ledger) = (Store::under(&context.host.state), Ledger::under(&context.host.state));
    let journaled = |saved| Run::Journaled(Box::new(saved));
    let Some(id) = id else {
        let project = Project::open_anywhere(context.host.clone(), context.selection.clone())?;
        return Ok(store.last(project.workspace())?.map(journaled));
    };
    if let Some(saved) = store.find(id)? {
        return Ok(Some(journaled(saved)));
    }
    let receipt = receipts::find(&ledger, id)?;
    Ok(Some(store.find(&receipt.id)?.map_or_else(|| Run::Recorded(Box::new(receipt)), journaled)))
}

/// A run's id, with what it ran and when, if its receipt is still there.
pub fn label(context: &Context, id: &str) -> String {
    match receipts::find(&Ledger::under(&context.host.state), id) {
        Ok(receipt) => format!("{id} (`{}`, {})", receipt.subject.name(), receipt.started_at),
        Err(_) => id.to_owned(),
    }
}

pub const NO_RUN: &str = "No run that is still on record has changed this workspace. With no \
    contract, a run's workspace is the directory in which it started.";
pub const UNENDED: &str =
    "The run has no recorded end: it goes on, was killed, or could not record all that it did.";

#[derive(Default, Serialize)]
struct Document {
    ok: bool,
    id: Option<String>,
    workspace: Option<String>,
    /// Whether the run recorded its end.
    ended: bool,
    /// Whether its journal is still there.
    kept: bool,
    changes: receipt::Changes,
}

impl Changes {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let document = match find(context, self.id.as_deref())? {
            None => Document { ok: true, ..Document::default() },
            Some(Run::Journaled(saved)) => Document {
                ok: true,
                ended: saved.has_ended(),
                kept: true,
                changes: if self.diff { saved.changes_with_diffs() } else { saved.changes() },
                workspace: Some(saved.workspace.display().to_string()),
                id: Some(saved.id),
            },
            Some(Run::Recorded(receipt)) => Document {
                ok: true,
                ended: receipt.exit_code.is_some(),
                kept: false,
                changes: receipt.changes.unwrap_or_default(),
                workspace: Some(receipt.workspace),
                id: Some(receipt.id),
            },
        };
        Ok(CommandOutput::either(context.json, 0, &document, || describe(context, &document)))
    }
}

fn describe(
    context: &Context,
    Document { id, workspace, ended, kept, changes, .. }: &Document,
) -> Text {
    let (Some(id), Some(workspace)) = (id, workspace) else { return Text::of(NO_RUN) };
    let (id, counts) = (label(context, id), report::change_counts(changes));
    let mut text = Text::of(format_args!("Changes of run {id} in {workspace}: {counts}"));
    report::changed_paths(&mut text, changes);
    if !ended {
        text.line(UNENDED);
    }
    if !kept && !changes.is_empty() {
        text.line("This is from its receipt. Its journal is gone, so it cannot be undone.");
    }
    text
}
