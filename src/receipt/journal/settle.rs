//! Notes how the task left each file, soon after it has closed it. Whatever changes the file after
//! that is someone else, though the run goes on or was killed.
//!
//! Writes through a descriptor never reach the broker, and inotify costs a run 10 ms to close, so
//! this asks the kernel whether the file still has a writer.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::MutexGuard;
use std::time::Duration;

use rustix::fs::{self, FileType, Mode, OFlags};

use super::files::{self, Cursor};
use super::record::{Record, Stamp};
use super::tree::Id;
use super::{Shared, State, locked};
use crate::sys::lease::has_writer;

const BUSY_TICK: Duration = Duration::from_millis(10);
/// While files stay open and nothing else happens.
const IDLE_TICK: Duration = Duration::from_millis(100);
/// How long after its last sign of life a killed run may still have written.
pub const GRACE: Duration = Duration::from_millis(250);
/// In each tick, this many files are probed before the next call, and not left to the thread.
pub const PROMPT_PROBES: usize = 16;

enum Probe {
    Closed(Stamp),
    Open,
    Unknown,
}

fn probe(dir: BorrowedFd<'_>, name: &std::ffi::OsStr) -> std::io::Result<Probe> {
    let stat = files::stat(dir, name)?;
    // It can change under another name.
    if stat.st_nlink > 1 {
        return Ok(Probe::Unknown);
    }
    if !FileType::from_raw_mode(stat.st_mode).is_file() {
        return Ok(Probe::Closed(Stamp::of(&stat)));
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(dir, name, flags, Mode::empty())?;
    Ok(match has_writer(file.as_fd())? {
        true => Probe::Open,
        false => Probe::Closed(Stamp::of(&fs::fstat(&file)?)),
    })
}

impl Shared {
    /// Probes the unsettled files, with the journal unlocked meanwhile.
    pub(super) fn settle<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let Some(root) = &self.root else { return state };
        let recorder = &mut state.recorder;
        let (mut ids, dir_moves) = (std::mem::take(&mut recorder.unsettled), recorder.dir_moves);
        let tree = &recorder.tree;
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| tree.is_present(*id) && tree[*id].end.is_none());
        let files: Vec<(Id, u32, PathBuf)> =
            ids.into_iter().map(|id| (id, tree[id].generation, tree.path(id))).collect();
        drop(state);

        let mut cursor = Cursor::new(root.as_fd());
        let mut look = |path: &Path| {
            // A lease would fail the task's own open, if that has O_NONBLOCK.
            let is_opening = locked(&self.is_opening);
            if *is_opening {
                return Probe::Open;
            }
            cursor.parent(path).and_then(|(dir, name)| probe(dir, name)).unwrap_or(Probe::Unknown)
        };
        let probes: Vec<_> = files.iter().map(|(.., path)| look(path)).collect();

        let mut state = locked(&self.state);
        let recorder = &mut state.recorder;
        let pending = recorder.tree.pending.as_ref().map(|op| op.paths().map(PathBuf::from));
        for ((id, generation, path), probe) in files.into_iter().zip(probes) {
            let is_stale = recorder.dir_moves != dir_moves
                || recorder.tree[id].generation != generation
                || pending.iter().flatten().any(|busy| path.starts_with(busy))
                || recorder.tree.find(&path) != Some(id);
            match probe {
                Probe::Closed(stamp) if !is_stale => {
                    recorder.record(Record::Settled { path: path.into(), stamp });
                }
                Probe::Unknown if !is_stale => {}
                _ => recorder.unsettled.push(id),
            }
        }
        state
    }

    /// The body of the thread.
    pub(super) fn keep_settling(&self) {
        let (mut state, mut tick) = (locked(&self.state), BUSY_TICK);
        loop {
            state = self.wait(&self.wake, state, tick, |state| !state.is_finished);
            if state.is_finished || state.recorder.stopped.is_some() {
                return;
            }
            tick = if std::mem::take(&mut state.had_calls) { BUSY_TICK } else { IDLE_TICK };
            state = self.settle(state);
            state.prompt_probes = PROMPT_PROBES;
            let Some(writer) = &state.recorder.writer else { return };
            // Without a later time, an undo after a kill only leaves more alone.
            let _ = writer.touch();
            if writer.has_unwritten() {
                state.recorder.flush();
            }
            if state.recorder.unsettled.is_empty() {
                state.is_asleep = true;
                let is_idle = |state: &mut State| state.is_asleep && !state.is_finished;
                state = self.wake.wait_while(state, is_idle).unwrap_or_else(|it| it.into_inner());
                tick = BUSY_TICK;
            }
        }
    }
}
