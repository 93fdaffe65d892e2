//! Keeps the size and times in an entry that the task wrote from hiding an edit.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;

use super::GitGuard;
use super::staging::find;
use crate::digest::hex;
use crate::disk;
use crate::profiles::git::Entry;
use crate::sys::lease::has_writer;

/// The clock that stamps files lags by up to a tick.
const TICK: Duration = Duration::from_millis(20);

/// So many of the longest paths fit in one command.
const BATCH: usize = 256;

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
        let (mut time, mut too_old) = (written.max(earliest), Vec::new());
        for entry in new {
            let modified = entry.modified_seconds().into();
            if modified < written && find(old, entry) == Some(entry) {
                continue;
            }
            if modified >= earliest {
                time = time.min(modified);
            } else if is_settled(top, entry, now) {
                too_old.push(entry);
            } else {
                entry.forget_stat();
            }
        }
        let matches = self.match_files(top, &Vec::from_iter(too_old.iter().map(|it| &**it)));
        for (entry, matches) in too_old.into_iter().zip(matches) {
            if !matches || described(top, entry).is_none() {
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
            false => self.match_files(top, &[entry]) == [true],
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

    /// Whether each entry's file has its content. Git is asked about those that it may have converted.
    pub(super) fn match_files(&self, top: &Path, entries: &[&Entry]) -> Vec<bool> {
        let is_same = |entry: &&Entry| self.has_version(top, entry.path(), &entry.version());
        let mut matches = Vec::from_iter(entries.iter().map(is_same));
        let is_file = |at: &usize| disk::open(&top.join(entries[*at].path())).is_ok();
        let rest = Vec::from_iter((0..entries.len()).filter(|at| !matches[*at]).filter(is_file));
        for batch in rest.chunks(BATCH) {
            let paths = Vec::from_iter(batch.iter().map(|at| entries[*at].path()));
            let ids = self.history().and_then(|git| git.blob_ids(top, &paths)).unwrap_or_default();
            for (at, id) in batch.iter().zip(ids) {
                matches[*at] = id == hex(&entries[*at].id);
            }
        }
        matches
    }
}

fn described(top: &Path, entry: &Entry) -> Option<Stat> {
    rustix::fs::lstat(top.join(entry.path())).ok().filter(|stat| entry.describes(stat))
}

/// Whether git would notice the next change to the entry's file. It compares times to the second, so
/// this waits out the one in which the file last changed.
fn is_settled(top: &Path, entry: &Entry, now: u64) -> bool {
    let changed = described(top, entry).map(|stat| stat.st_ctime as u64);
    let Some(changed) = changed.filter(|at| *at <= now) else { return false };
    let settled = UNIX_EPOCH + Duration::from_secs(changed + 1) + TICK;
    std::thread::sleep(settled.duration_since(SystemTime::now()).unwrap_or_default());
    // A write through a mapping need not change the file's times.
    let path = top.join(entry.path());
    path.is_symlink() || disk::open(&path).is_ok_and(|it| has_writer(it.as_fd()) == Ok(false))
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
