//! `pinfold receipts`.

use std::ops::ControlFlow;

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::receipt_filter::FilterFlags;
use super::{CommandOutput, Context, Failure, bundle};
use crate::exit;
use crate::receipt::{Filter, Ledger, Receipt, Verified};
use crate::report::{self, Text, count};

#[derive(Args)]
pub struct Receipts {
    #[command(subcommand)]
    command: Option<Command>,
    /// List the newest N [default: 20, and all under --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Show one receipt
    Show {
        /// Its id, the start of its id, or `last`
        id: String,
    },
    /// Check the whole hash chain
    Verify {
        /// A bundle from `export`, in place of this machine's ledger
        bundle: Option<std::path::PathBuf>,
        /// The hash that the bundle must end in
        #[arg(long, value_name = "HASH", requires = "bundle")]
        head: Option<String>,
    },
    /// Write the chain as a bundle that verifies on any machine
    Export(bundle::Export),
    /// Drop all but the newest receipts
    Prune {
        /// How many to keep
        #[arg(long, value_name = "N", default_value = "1000")]
        keep: usize,
    },
}

impl Receipts {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let (ledger, json) = (Ledger::under(&context.host.state), context.json);
        let filter = self.filter.filter(&context.host);
        if self.command.is_some() && filter != Filter::default() {
            return Err(Failure::usage("a filter is for the listing, or comes after `export`"));
        }
        let limit = self.limit.unwrap_or(if json { usize::MAX } else { 20 });
        match self.command {
            None => list(&ledger, &filter, limit, json),
            Some(Command::Show { id }) => {
                let receipt = find(&ledger, &id)?;
                Ok(CommandOutput::either(json, 0, &receipt, || report::receipt(&receipt)))
            }
            Some(Command::Verify { bundle: None, .. }) => verify(&ledger, json),
            Some(Command::Verify { bundle: Some(file), head }) => {
                bundle::verify(&file, head.as_deref(), json)
            }
            Some(Command::Export(export)) => export.execute(&ledger, context),
            Some(Command::Prune { keep }) => {
                let pruned = ledger.prune(keep)?;
                let text =
                    || Text::of(format_args!("Pruned {}.", count(pruned as usize, "record")));
                Ok(CommandOutput::either(json, 0, &json!({"ok": true, "pruned": pruned}), text))
            }
        }
    }
}

fn list(
    ledger: &Ledger,
    filter: &Filter,
    limit: usize,
    json: bool,
) -> Result<CommandOutput, Failure> {
    #[derive(Serialize)]
    struct Document {
        ok: bool,
        receipts: Vec<Receipt>,
    }
    let mut receipts = Vec::new();
    ledger.newest_first(|receipt| {
        if receipts.len() == limit {
            return ControlFlow::Break(());
        }
        if filter.admits(&receipt) {
            receipts.push(receipt.without_cases());
        }
        ControlFlow::Continue(())
    })?;
    let document = Document { ok: true, receipts };
    Ok(CommandOutput::either(json, 0, &document, || report::receipts(&document.receipts)))
}

pub fn find(ledger: &Ledger, id: &str) -> Result<Receipt, Failure> {
    let mut found = Vec::new();
    ledger.newest_first(|receipt| {
        let is_certain = id == "last" || receipt.id == id;
        if is_certain || receipt.id.starts_with(id) {
            found.push(receipt);
        }
        if is_certain || found.len() > 1 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    match (found.pop(), found.is_empty()) {
        (Some(only), true) => Ok(only),
        (Some(_), false) => {
            Err(Failure::usage(format_args!("several ids begin with `{id}`: give more of it")))
        }
        (None, _) => {
            Err(Failure::usage(format_args!("no receipt `{id}`: `pinfold receipts` lists them")))
        }
    }
}

fn verify(ledger: &Ledger, json: bool) -> Result<CommandOutput, Failure> {
    #[derive(Serialize)]
    struct Document {
        ok: bool,
        #[serde(flatten)]
        found: Verified,
    }
    let found = ledger.verify()?;
    let document = Document { ok: found.damage.is_none(), found };
    let code = if document.ok { 0 } else { exit::FINDING };
    Ok(CommandOutput::either(json, code, &document, || report::verified(&document.found)))
}
