//! `pinfold receipts export`, and `receipts verify FILE`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::receipt_filter::FilterFlags;
use super::{CommandOutput, Context, Failure};
use crate::admit::gate::quoted;
use crate::exit;
use crate::receipt::{Bundle, BundleError, Damage, Filter, Ledger};
use crate::report::{Text, count};

#[derive(Args)]
pub struct Export {
    /// Write it here, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only the newest N records; a run has two
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
    #[command(flatten)]
    filter: FilterFlags,
}

impl From<BundleError> for Failure {
    fn from(error: BundleError) -> Self {
        let is_finding = matches!(error, BundleError::Damaged(_));
        Self::new(if is_finding { exit::FINDING } else { exit::USAGE }, error)
    }
}

impl Export {
    pub fn execute(self, ledger: &Ledger, context: &Context) -> Result<CommandOutput, Failure> {
        let (filter, json) = (self.filter.filter(&context.host), context.json);
        let filter = (filter != Filter::default()).then_some(filter);
        let bundle = ledger.export(self.last.map_or(usize::MAX, usize::from), filter)?;
        let anchor = Text::of(format_args!("{}: {}", name_of_head(&bundle), bundle.head));
        let whole = CommandOutput::json(0, &bundle);
        let Some(file) = self.output else { return Ok(CommandOutput { stderr: anchor, ..whole }) };
        super::output::write(&file, whole.stdout.as_str())?;
        let document = json!({"ok": true, "path": file.to_string_lossy(), "head": bundle.head});
        Ok(CommandOutput::either(json, 0, &document, || anchor))
    }
}

/// `head` is the hash that the export printed, which came by another way than the bundle.
pub fn verify(file: &Path, head: Option<&str>, json: bool) -> Result<CommandOutput, Failure> {
    let bundle = Bundle::read(file)?;
    let mut found = bundle.verify(file);
    let is_another =
        head.is_some_and(|head| found.head.as_deref() != Some(&head.to_ascii_lowercase()));
    found.damage = found.damage.or(is_another.then_some(Damage::Head));
    let mut document = json!(found);
    document["ok"] = found.damage.is_none().into();
    document["anchored"] = (head.is_some() && found.damage.is_none()).into();
    document["filter"] = json!(bundle.filter);
    let code = if found.damage.is_none() { 0 } else { exit::FINDING };
    Ok(CommandOutput::either(json, code, &document, || {
        let records = count(found.records as usize, "record");
        let extent = match &bundle.filter {
            None => format!("after {} that it leaves out", found.pruned),
            Some(filter) => format!("picked by {}", flags(filter)),
        };
        let mut text = Text::default();
        match (&found.damage, head) {
            (Some(Damage::Head), _) => text.line("The bundle does not end in the expected hash."),
            (Some(damage), _) => text.line(format_args!("The bundle is damaged after {records}: {damage}")),
            (None, anchor) => text
                .line(format_args!("The bundle is intact: {records}, {extent}."))
                .line(format_args!("{}: {}", name_of_head(&bundle), found.head.as_deref().unwrap_or_default()))
                .each("", anchor.is_none().then_some("It is not signed: `--head HASH` holds it to the hash that the export printed.")),
        };
        text
    }))
}

fn name_of_head(bundle: &Bundle) -> &'static str {
    if bundle.filter.is_some() { "Hash of the selection" } else { "Newest hash" }
}

fn flags(Filter { workspace, task, since, until }: &Filter) -> String {
    let all =
        [("--workspace", workspace), ("--task", task), ("--since", since), ("--until", until)];
    quoted(all.into_iter().filter_map(|(flag, value)| Some([flag, value.as_deref()?])).flatten())
}
