//! Ends a run from outside the thread that waits for it.

use std::sync::Arc;

use super::signals::SignalRouter;

/// Put a clone in [`Settings::cancel`](super::Settings::cancel), and keep one.
#[derive(Clone, Debug, Default)]
pub struct Cancel(pub(super) Arc<SignalRouter>);

impl Cancel {
    /// Sends SIGTERM to the run's tasks, kills what does not end, and lets no other start. It
    /// returns at once, and may be called before the run begins or after it has ended.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.interrupted().is_some()
    }
}
