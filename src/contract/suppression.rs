//! `audit.suppress`: findings that the author has weighed and accepts.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::Located;
use super::yaml::{Fields, Item};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suppression {
    /// One finding's id, in full.
    pub id: Located<String>,
    pub reason: String,
    /// The finding's digest when it was weighed.
    pub reviewed: Option<String>,
    pub expires: Option<Day>,
}

/// The last day, in UTC, on which something holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(SystemTime);

impl Day {
    pub fn has_passed(self) -> bool {
        SystemTime::now() >= self.0 + Duration::from_secs(24 * 60 * 60)
    }
}

impl FromStr for Day {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let start = humantime::parse_rfc3339(&format!("{text}T00:00:00Z"));
        start.map(Self).or(Err("write a date as in 2030-01-31"))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&humantime::format_rfc3339_seconds(self.0).to_string()[..10])
    }
}

impl Suppression {
    pub(super) fn read_all(audit: Item) -> Vec<Self> {
        audit.fields(|keys| keys.get("suppress").list(|item| item.fields(Self::read)))
    }

    fn read(keys: &Fields) -> Option<Self> {
        let text = |key, fix: &'static str| {
            let filled = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
            keys.get(key).required().parsed_by(|text| filled(text).ok_or(fix))
        };
        let id = text("id", "copy the id that `pinfold audit` prints");
        let reason = text("reason", "say why this finding is accepted");
        let reviewed = keys.get("reviewed").string();
        let expires = keys.get("expires").parsed().map(|day| day.value);
        Some(Self { id: id?, reason: reason?.value, reviewed, expires })
    }
}
