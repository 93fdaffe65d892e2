//! One actor's refusals and stops in one workspace, a line each. Appending needs no lock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Error, VERSION, at};
use crate::admit::gate::Stop;
use crate::digest::sha256;
use crate::host::make_private;

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    receipt: String,
    subject: String,
    /// The limit at the time, so that raising it resumes nobody.
    stop_after: usize,
    /// Why the operator stopped the actor, whatever its count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

pub struct RefusalCounter {
    actor: String,
    path: PathBuf,
}

impl RefusalCounter {
    pub fn of(state: &Path, workspace: &Path, actor: &str) -> Self {
        let name = sha256(&[workspace.as_os_str().as_bytes(), actor.as_bytes()].join(&0));
        let path = state.join("refusals").join(name).with_extension("jsonl");
        Self { actor: actor.to_owned(), path }
    }

    pub fn add(&self, receipt: &str, subject: &str, stop_after: NonZeroU32) -> Result<(), Error> {
        self.append(&Line {
            version: VERSION,
            receipt: receipt.to_owned(),
            subject: subject.to_owned(),
            stop_after: stop_after.get() as usize,
            cause: None,
        })
    }

    /// Stops the actor now.
    pub fn halt(&self, cause: String) -> Result<(), Error> {
        let (receipt, subject) = Default::default();
        self.append(&Line { version: VERSION, receipt, subject, stop_after: 1, cause: Some(cause) })
    }

    fn append(&self, line: &Line) -> Result<(), Error> {
        let append = || {
            self.path.parent().map_or(Ok(()), make_private)?;
            let mut file = File::options().append(true).create(true).open(&self.path)?;
            file.write_all((serde_json::to_string(line)? + "\n").as_bytes())
        };
        append().map_err(at(&self.path))
    }

    /// A count that cannot be read stops the actor too.
    pub fn stop(&self, stop_after: Option<NonZeroU32>) -> Option<Stop> {
        let cause = match self.lines() {
            Ok(lines) if lines.iter().any(|line| line.cause.is_some()) => {
                lines.into_iter().find_map(|line| line.cause)?
            }
            Ok(lines) => {
                let reached = |(before, line): (usize, &Line)| before + 1 >= line.stop_after;
                let (count, last) = (lines.len(), lines.last()?);
                if count < stop_after?.get() as usize && !lines.iter().enumerate().any(reached) {
                    return None;
                }
                format!(
                    "its refusals reached `agent.stop_after`: {count}, the last for `{}` (receipt {})",
                    last.subject, last.receipt
                )
            }
            Err(error) => format!("its count of refusals cannot be read: {error}"),
        };
        Some(Stop { actor: self.actor.clone(), cause })
    }

    fn lines(&self) -> io::Result<Vec<Line>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let text = match fs::read_to_string(&self.path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => String::new(),
            text => text?,
        };
        let parse = |line| match serde_json::from_str::<Line>(line)? {
            line if line.version == VERSION => Ok(line),
            _ => Err(io::Error::other("its format is unknown")),
        };
        text.lines().map(parse).collect()
    }

    /// Starts the count again. False when there was none.
    pub fn clear(&self) -> Result<bool, Error> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(at(&self.path)),
        }
    }
}
