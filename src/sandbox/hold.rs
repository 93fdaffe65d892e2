//! Keeps a new file beside a secret out of sight until it has settled.
//!
//! `sed -i` and many editors save a secret by way of a file with a random name, which no rule can
//! know. Such a file is renamed soon after it is closed.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::fs::inotify::ReadFlags;

use crate::lock::locked;
use crate::sys::lease;

const WHILE_OPEN: Duration = Duration::from_secs(2);
pub const AFTER_CLOSE: Duration = Duration::from_millis(100);
const MAX_KNOWN: usize = 1024;

/// Names that are no editor's temporary ones: a task made them, or was shown them until just now.
/// The sandboxes of this process share them, so that one sees at once what another has built.
static KNOWN: Mutex<VecDeque<PathBuf>> = Mutex::new(VecDeque::new());

pub fn remember(on_host: PathBuf) {
    let mut known = locked(&KNOWN);
    known.truncate(MAX_KNOWN);
    known.push_front(on_host);
}

fn is_known(on_host: &Path) -> bool {
    locked(&KNOWN).iter().any(|name| name == on_host)
}

/// The same rule where no event is heard, for a `file` that is open for reading.
pub fn is_settling(on_host: &Path, file: &File) -> io::Result<bool> {
    if is_known(on_host) {
        return Ok(false);
    }
    let found = file.metadata()?;
    let is_within = |time: SystemTime, limit| time.elapsed().is_ok_and(|age| age < limit);
    let changed =
        UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
    Ok(is_within(found.created().unwrap_or(changed), WHILE_OPEN)
        && (is_within(changed, AFTER_CLOSE) || lease::has_writer(file.as_fd()).unwrap_or(true)))
}

#[derive(Default)]
pub struct Holds {
    until: HashMap<PathBuf, Instant>,
    /// A file that was found with no event may have been renamed into place, as git's are. The
    /// view is not current without it, so it is waited for.
    awaited: Option<Instant>,
}

impl Holds {
    pub fn take(&mut self, path: &Path) -> Option<Instant> {
        self.until.remove(path)
    }

    /// Returns whether a file that is not shown yet has to wait.
    pub fn hold(
        &mut self,
        path: &Path,
        on_host: &Path,
        heard: ReadFlags,
        earlier: Option<Instant>,
    ) -> bool {
        if heard.contains(ReadFlags::MOVED_TO) || is_known(on_host) {
            return false;
        }
        let now = Instant::now();
        let mut until = match earlier {
            Some(until) => until,
            None if heard.contains(ReadFlags::CREATE) => now + WHILE_OPEN,
            None => *self.awaited.insert(now + AFTER_CLOSE),
        };
        if heard.contains(ReadFlags::CLOSE_WRITE) {
            until = until.min(now + AFTER_CLOSE);
        }
        if until > now {
            self.until.insert(path.to_owned(), until);
        }
        until > now
    }

    pub fn due(&mut self) -> Vec<PathBuf> {
        if let Some(until) = self.awaited.take() {
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
        }
        let now = Instant::now();
        self.until
            .iter()
            .filter(|(_, until)| **until <= now)
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn next(&self) -> Option<Instant> {
        self.until.values().min().copied()
    }
}
