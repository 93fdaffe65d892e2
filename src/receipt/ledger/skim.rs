//! Tells from a line's bytes whether it is worth parsing. A quote inside a JSON string is escaped,
//! so the text of a key can occur only as that key.

use std::path::Path;

use memchr::memmem::Finder;

use super::line::SEAL;

pub enum Skimmed {
    /// The record from before a run, or no record.
    Unended,
    Elsewhere,
    /// The receipt without its id, process and times, which is the same for runs that went alike.
    Ours(Vec<u8>),
}

pub struct Skimmer {
    workspace: String,
    ok: Finder<'static>,
    started_at: Finder<'static>,
    execution_started: Finder<'static>,
    duration: Finder<'static>,
}

impl Skimmer {
    pub fn new(workspace: &Path) -> Self {
        Self {
            workspace: format!(r#""workspace":{}"#, serde_json::json!(workspace.to_string_lossy())),
            ok: Finder::new(r#","ok":"#),
            started_at: Finder::new(r#","started_at":"#),
            execution_started: Finder::new(r#","execution_started":"#),
            duration: Finder::new(r#","duration_ms":"#),
        }
    }

    pub fn skim(&self, line: &[u8]) -> Skimmed {
        let parts = || {
            let line = &line[self.ok.find(line)?..];
            let (asked, rest) = line.split_at(self.started_at.find(line)?);
            Some((
                asked,
                rest.get(self.execution_started.find(rest)?..rest.len().checked_sub(SEAL)?)?,
            ))
        };
        match parts() {
            None => Skimmed::Unended,
            Some((asked, _)) if asked.starts_with(br#","ok":false,"status":"running""#) => {
                Skimmed::Unended
            }
            Some((asked, _)) if !asked.ends_with(self.workspace.as_bytes()) => Skimmed::Elsewhere,
            Some((asked, mut outcome)) => {
                let mut likeness = Vec::with_capacity(line.len());
                likeness.extend(asked);
                while let Some(at) = self.duration.find(outcome) {
                    likeness.extend(&outcome[..at]);
                    outcome = &outcome[at + 1..];
                    outcome = &outcome[memchr::memchr(b',', outcome).unwrap_or(0)..];
                }
                likeness.extend(outcome);
                Skimmed::Ours(likeness)
            }
        }
    }
}
