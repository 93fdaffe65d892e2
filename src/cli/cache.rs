//! `pinfold cache`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::{CommandOutput, Context, Failure};
use crate::profiles::store::{self, CacheEntry};
use crate::report::{Text, count};

#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Remove the caches that are stale or over the bound
    Prune,
    /// Remove every cache that is not in use
    Clear,
}

impl Cache {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let host = &context.host;
        let (key, verb, caches) = match self.command {
            None => ("caches", "Keeping", Ok(store::list(host))),
            Some(Command::Prune) => ("removed", "Removed", store::prune(host)),
            Some(Command::Clear) => ("removed", "Removed", store::clear(host)),
        };
        let caches = caches.map_err(|error| {
            Failure::usage(format_args!(
                "cannot remove a cache in {}: {error}",
                host.cache.display()
            ))
        })?;
        let document = json!({"ok": true, key: caches});
        Ok(CommandOutput::either(context.json, 0, &document, || describe(verb, &caches)))
    }
}

fn describe(verb: &str, caches: &[CacheEntry]) -> Text {
    let size = |bytes: u64| format!("{} MiB", bytes.div_ceil(1 << 20));
    let total = size(caches.iter().map(|kept| kept.bytes).sum());
    let row = |kept: &CacheEntry| {
        let unused = format!("unused for {}", count(kept.unused_days as usize, "day"));
        [size(kept.bytes), unused, kept.workspace.clone()]
    };
    let mut text = Text::of(format_args!("{verb} {}, {total}.", count(caches.len(), "cache")));
    text.table("  ", caches.iter().map(row));
    text
}
