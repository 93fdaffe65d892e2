//! Keeps the size and times in an entry that the task wrote from hiding an edit.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::GitGuard;
use super::staging::find;
use crate::disk;
use crate::profiles::git::Entry;
use crate::sys::lease::has_writer;

/// The clock that stamps files lags by up to a tick.
const TICK: Duration = Duration::from_millis(20);

impl GitGuard {
    /// Git does not trust an entry for a file that is as new as the index. So this returns a time for
    /// the index that is no later than the `new` entries', nor than when the `old` one was `written`.
    pub(super) fn distrust(
        &self,
        top: &Path,
        old: &[Entry],
        new: &mut [Entry],
        written: SystemTime,
    ) -> SystemTime {
        let (now, written) = (seconds(SystemTime::now()), seconds(written));
        let earliest = self.keep_stale(top, old, new, now);
        let mut time = written.max(earliest);
        for entry in new {
            let modified = entry.modified_seconds().into();
            if modified < written && find(old, entry) == Some(entry) {
                continue;
            }
            if modified >= earliest {
                time = time.min(modified);
            } else if !self.is_accurate(top, entry, now) {
                entry.forget_stat();
            }
        }
        UNIX_EPOCH + Duration::from_secs(time)
    }

    /// Lets git outside see each protected file that differs from its entry. Returns the earliest
    /// time for the index: such a file must be older, or git inside would read it.
    fn keep_stale(&self, top: &Path, old: &[Entry], new: &mut [Entry], now: u64) -> u64 {
        // Only the workspace's index is shown to the task in another form.
        let is_shown = self.repository().is_some_and(|it| it.top == top);
        let is_current = |entry: &Entry| match is_shown {
            true => self.is_as_on_disk(top, entry.path(), &entry.version()),
            false => self.has_version(top, entry.path(), &entry.version()),
        };
        // To git, an index of time zero has no time.
        let mut earliest = 1;
        for entry in new {
            let before = find(old, entry);
            if before == Some(entry) && !entry.is_stale()
                || !self.layout.keeps_from_commits(entry.path())
                || is_current(entry)
            {
                continue;
            }
            match before.filter(|before| before.is_same_version(entry)) {
                Some(before) => entry.clone_from(before),
                None => entry.forget_stat(),
            }
            if is_shown
                && entry.is_stale()
                && let Ok(file) = top.join(entry.path()).symlink_metadata()
            {
                let modified = seconds(file.modified().unwrap_or(UNIX_EPOCH));
                earliest = earliest.max(modified.min(now) + 1);
            }
        }
        earliest
    }

    /// Whether the file has the entry's content, and cannot change unseen. Git compares times to
    /// the second, so this waits out the one in which the file last changed.
    fn is_accurate(&self, top: &Path, entry: &Entry, now: u64) -> bool {
        let path = top.join(entry.path());
        let described = || rustix::fs::lstat(&path).ok().filter(|stat| entry.describes(stat));
        let Some(changed) = described().map(|it| it.st_ctime as u64).filter(|at| *at <= now) else {
            return false;
        };
        let settled = UNIX_EPOCH + Duration::from_secs(changed + 1) + TICK;
        std::thread::sleep(settled.duration_since(SystemTime::now()).unwrap_or_default());
        // A write through a mapping need not change the file's times.
        let is_closed = || disk::open(&path).is_ok_and(|it| has_writer(it.as_fd()) == Ok(false));
        (path.is_symlink() || is_closed())
            && self.has_version(top, entry.path(), &entry.version())
            && described().is_some()
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
