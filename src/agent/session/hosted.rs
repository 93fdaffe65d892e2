//! A session that takes commands, is listed, and on the agent lane has the channel to tasks.

use std::sync::Arc;

use super::Listing;
use crate::agent::shell::ShellServer;
use crate::project::Error;
use crate::project::session::{Session, SessionState};
use crate::receipt::Receipt;
use crate::supervisor::{Door, Settings};

/// Dropping it stops the session, and waits until all that ran in it is recorded.
pub struct Hosted {
    pub session: Arc<Session>,
    shell: Option<Arc<ShellServer>>,
    _listing: Listing,
}

impl Hosted {
    /// `conversation` is its key, and the name of its link.
    pub fn start(
        state: Arc<SessionState>,
        shell: Option<Arc<ShellServer>>,
        settings: Settings,
        conversation: Option<(String, String)>,
    ) -> Result<Result<Self, Box<Receipt>>, Error> {
        let door = shell.clone().map(|shell| shell as Arc<dyn Door>);
        let session = match Session::start(Arc::clone(&state), Settings { door, ..settings })? {
            Ok(session) => Arc::new(session),
            Err(receipt) => return Ok(Err(receipt)),
        };
        let listing = Listing::open(state, Some(Arc::clone(&session)), conversation)?;
        Ok(Ok(Self { session, shell, _listing: listing }))
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        self.session.end();
        self.shell.iter().for_each(|shell| shell.close());
    }
}
