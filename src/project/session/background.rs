//! Records what a session's processes change while no command runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::SessionState;
use crate::receipt::{Journal, Ledger, Receipt};

pub struct Background {
    /// It reaches the ledger only if something changed.
    receipt: Receipt,
    journal: Arc<Journal>,
    began: Instant,
    count: Arc<AtomicU64>,
    /// The count at the last look.
    seen: u64,
}

impl Background {
    /// Once this returns, the last one's journal gets no more.
    pub fn begin(state: &SessionState) -> Option<Self> {
        let project = &state.project;
        let plan = project.plan(&state.ask(vec!["background processes".into()])).ok()?;
        let receipt = Receipt { session: Some(state.live.id.clone()), ..project.receipt(&plan) };
        let journal = Arc::new(Journal::new(&project.host.state, &project.workspace, &receipt.id));
        let count = Arc::default();
        state.live.renew_background(Arc::clone(&journal), Arc::clone(&count));
        Some(Self { receipt, journal, began: Instant::now(), count, seen: 0 })
    }

    pub fn has_changes(&self) -> bool {
        self.count.load(Ordering::SeqCst) > 0
    }

    /// Whether it has changes, and none since the last look.
    pub fn has_settled(&mut self) -> bool {
        let count = self.count.load(Ordering::SeqCst);
        count > 0 && std::mem::replace(&mut self.seen, count) == count
    }

    pub fn finish(self, state: &SessionState) {
        let finished = self.journal.finish();
        if finished.changes.is_some() || !finished.warnings.is_empty() {
            let receipt =
                Receipt { changes: finished.changes, notes: finished.warnings, ..self.receipt };
            let receipt = receipt.ended(Vec::new(), 0, self.began.elapsed());
            // `undo` needs only the journal, and the next command will say that the ledger fails.
            let _ = Ledger::under(&state.project.host.state).append(&receipt);
        }
    }
}
