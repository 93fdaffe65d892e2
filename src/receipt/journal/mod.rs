//! The record behind `pinfold changes` and `pinfold undo`.
//!
//! A run's journal is a directory with a log and the old files that the log names. A call is logged
//! before it is made, so the log holds after a kill. Nothing is made until the run changes something.

mod changes;
mod diff;
mod files;
mod finish;
mod git;
mod history;
mod moves;
mod record;
mod recorder;
mod retimed;
mod saved;
mod scope;
mod settle;
mod store;
mod tree;
mod undo;
mod writer;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

pub use changes::{Changed, Changes, How};
use finish::Finished;
use record::{GitDirs, Op, Record};
use recorder::Recorder;
pub use saved::Saved;
pub use store::{JournalError, Store};
pub use undo::{Left, Why};

use crate::lock::locked;
use crate::profiles::git::{Hash, Repository};
use crate::sandbox::broker::{Change, Entry};

/// How long one broker's call may hold up another's.
const TURN_TIMEOUT: Duration = Duration::from_secs(2);

/// One run's journal while it is written. The brokers of all its tasks share it.
pub struct Journal {
    shared: Arc<Shared>,
    store: Store,
}

struct Shared {
    state: Mutex<State>,
    /// The workspace.
    root: Option<OwnedFd>,
    /// The pending call opens a file for writing.
    is_opening: Mutex<bool>,
    turn: Condvar,
    wake: Condvar,
}

struct State {
    recorder: Recorder,
    /// Whose call is pending. Calls take turns, so that the log has them in their real order.
    caller: Option<ThreadId>,
    waiting: usize,
    settler: Option<JoinHandle<()>>,
    prompt_probes: usize,
    had_calls: bool,
    is_asleep: bool,
    is_finished: bool,
}

impl Shared {
    fn wait<'a>(
        &self,
        condition: &Condvar,
        state: MutexGuard<'a, State>,
        timeout: Duration,
        keep_waiting: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waited = condition.wait_timeout_while(state, timeout, keep_waiting);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Closes a call whose outcome nobody reported.
    fn close_pending(&self, state: &mut State) {
        if let (Some(op), Some(root)) = (&state.recorder.tree.pending, &self.root) {
            let succeeded = saved::took_effect(op, &mut files::Cursor::new(root.as_fd()));
            state.recorder.after(None, succeeded);
        }
        state.caller = None;
    }
}

impl Journal {
    /// For the run whose receipt has this `id`. Call it with the caller's own credentials.
    pub fn new(state_dir: &Path, workspace: &Path, id: &str) -> Self {
        let store = Store::under(state_dir);
        let mut recorder = Recorder::new(workspace, store.dir_of(workspace, id));
        let root = files::open_root(workspace);
        match root.as_ref().map(rustix::fs::fstat) {
            // The brokers will run as the workspace's owner, who cannot reach root's state by path.
            Ok(Ok(stat)) if stat.st_uid != 0 && rustix::process::geteuid().is_root() => {
                recorder.open(Some((stat.st_uid, stat.st_gid)));
            }
            Ok(_) => {}
            Err(error) => recorder.stopped = Some(format!("cannot open the workspace: {error}")),
        }
        let state = Mutex::new(State {
            recorder,
            caller: None,
            waiting: 0,
            settler: None,
            prompt_probes: settle::PROMPT_PROBES,
            had_calls: false,
            is_asleep: false,
            is_finished: false,
        });
        let (is_opening, turn, wake) = Default::default();
        Self { shared: Arc::new(Shared { state, root: root.ok(), is_opening, turn, wake }), store }
    }

    /// Names the workspace's repository, before a task starts. The first one counts.
    pub fn set_repository(&self, repository: &Repository) {
        let mut state = locked(&self.shared.state);
        let scope = &mut state.recorder.scope;
        scope.top.get_or_insert_with(|| repository.top.clone());
        let [private, common] =
            [&repository.private, &repository.common].map(|dir| scope.relative(dir).into());
        let dirs = GitDirs { private, common, sha256: repository.config.hash() == Hash::Sha256 };
        match (&state.recorder.tree.git, &state.recorder.writer) {
            (Some(_), _) => {}
            (None, Some(_)) => drop(state.recorder.record(Record::Git(dirs))),
            (None, None) => state.recorder.tree.git = Some(dirs),
        }
    }

    /// Just before a call that will be made. The same thread must then call [`Journal::after`].
    /// Returns false if the change could not be undone, which the run's warnings will say.
    pub fn before(&self, change: &Change) -> bool {
        let (shared, this) = (&*self.shared, thread::current().id());
        let mut state = locked(&shared.state);
        if (1..=state.prompt_probes).contains(&state.recorder.unsettled.len()) {
            state.prompt_probes -= state.recorder.unsettled.len();
            state = shared.settle(state);
        }
        if state.caller.is_some_and(|caller| caller != this) {
            state.waiting += 1;
            state = shared.wait(&shared.turn, state, TURN_TIMEOUT, |state| state.caller.is_some());
            state.waiting -= 1;
        }
        if state.is_finished {
            return false;
        }
        shared.close_pending(&mut state);
        let is_reversible = state.recorder.before(change);
        if matches!(state.recorder.tree.pending, Some(Op::Write { .. })) {
            *locked(&shared.is_opening) = true;
        }
        // A call that looks sure to do nothing is not recorded, so no other may change that meanwhile.
        if state.recorder.is_covered {
            state.caller = Some(this);
        }
        is_reversible
    }

    /// After [`Journal::before`] has returned false: whether that was only for want of descriptors.
    /// The call must then fail, and can be tried again.
    pub fn is_short(&self) -> bool {
        locked(&self.shared.state).recorder.is_short
    }

    /// Just after that call, and before the task resumes.
    pub fn after(&self, change: &Change, succeeded: bool) {
        let shared = &self.shared;
        let mut state = locked(&shared.state);
        if state.caller != Some(thread::current().id()) {
            return;
        }
        if matches!(change, Change::Write { .. }) {
            *locked(&shared.is_opening) = false;
        }
        state.recorder.after(Some(change), succeeded);
        (state.caller, state.had_calls) = (None, true);
        if state.waiting > 0 {
            shared.turn.notify_one();
        }
        if std::mem::take(&mut state.is_asleep) {
            shared.wake.notify_one();
        }
        if state.settler.is_none() {
            let (shared, builder) = (Arc::clone(shared), thread::Builder::new());
            // Without the thread, files are settled when the run ends.
            state.settler =
                builder.name("pinfold-journal".into()).spawn(move || shared.keep_settling()).ok();
        }
    }

    /// The guard has put a checked copy in place of a file of the task's, which is no outside edit.
    pub fn replaced(&self, path: &Path) {
        locked(&self.shared.state).recorder.replaced(path);
    }

    /// A rename to a private directory was refused, so `mv` will copy the file and remove it.
    pub fn moving_out(&self, from: &Entry, to: &Entry) {
        locked(&self.shared.state).recorder.moving_out(from, to);
    }

    /// While the task's private directories are still there.
    pub fn task_ended(&self) {
        locked(&self.shared.state).recorder.moves.find_stranded();
    }

    /// Once no task is left. Call it with the caller's own credentials.
    pub fn finish(&self) -> Finished {
        let mut state = self.stop();
        self.shared.close_pending(&mut state);

        let root = self.shared.root.as_ref().map(AsFd::as_fd);
        finish::finish(&mut state.recorder, root, &self.store)
    }

    fn stop(&self) -> MutexGuard<'_, State> {
        let mut state = locked(&self.shared.state);
        state.is_finished = true;
        let Some(settler) = state.settler.take() else { return state };
        drop(state);
        self.shared.wake.notify_one();
        // A thread that panicked has only left files unsettled.
        let _ = settler.join();
        locked(&self.shared.state)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

#[cfg(test)]
mod tests;
