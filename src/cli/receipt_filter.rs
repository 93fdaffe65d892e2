//! The flags that pick receipts, for the listing and for `export`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Args;

use crate::contract::parse_duration;
use crate::host::{Host, canonicalize_existing};
use crate::receipt::Filter;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// RFC 3339 has four digits for the year.
const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);

#[derive(Args)]
pub struct FilterFlags {
    /// Only those of this folder, and of the workspaces beneath it
    #[arg(long, value_name = "PATH")]
    workspace: Option<PathBuf>,
    /// Only those that asked for, ran, refused or decided on this task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only from then on: 2027-01-31, 2027-01-31T12:00:00Z, or an age such as 7d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, Duration::ZERO))]
    since: Option<String>,
    /// Only before then. A date counts whole
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, DAY))]
    until: Option<String>,
}

impl FilterFlags {
    pub fn filter(self, host: &Host) -> Filter {
        let absolute = |dir| canonicalize_existing(&host.cwd.join(dir)).display().to_string();
        let Self { workspace, task, since, until } = self;
        Filter { workspace: workspace.map(absolute), task, since, until }
    }
}

/// A date stands for the moment that is `into_day` after its start, in UTC.
fn moment(text: &str, into_day: Duration) -> Result<String, &'static str> {
    let date = humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).map(|day| day + into_day);
    let time = date.or_else(|_| humantime::parse_rfc3339(text)).ok();
    let time = time.or_else(|| Some(SystemTime::now() - parse_duration(text).ok()?));
    let time = time.ok_or("write 2027-01-31, 2027-01-31T12:00:00Z or an age such as 7d, in UTC")?;
    Ok(humantime::format_rfc3339_millis(time.min(SystemTime::UNIX_EPOCH + END_OF_9999)).to_string())
}
