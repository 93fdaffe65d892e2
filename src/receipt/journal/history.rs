//! What undos have already put back of one journal, so that the next one does only the rest.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::store::Store;
use super::tree::{Id, Slot, Tree};
use crate::disk::{self, Dir};

/// In the journal that was undone.
const FILE: &str = "undone";

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// What the first undo found of a call with no recorded outcome. The disk no longer shows it.
    pub last_call_succeeded: Option<bool>,
    /// By the id of each undo, oldest first.
    pub undos: Vec<(String, Vec<Event>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Event {
    Removed(Id),
    Placed(Id, Slot),
    /// Its content and metadata are back.
    Reverted(Id),
}

impl Event {
    /// An event that does not fit is passed over, and the survey then finds the file changed.
    pub fn apply(&self, tree: &mut Tree) {
        let (Self::Removed(id) | Self::Placed(id, _) | Self::Reverted(id)) = *self;
        let fits = |slot: &Slot| {
            tree.ids().contains(&slot.parent)
                && tree.ancestors(slot.parent).all(|above| above != id)
        };
        match self {
            _ if !tree.ids().contains(&id) => {}
            Self::Removed(_) => tree.detach(id),
            Self::Placed(_, slot) if fits(slot) => tree.attach(id, slot.clone()),
            Self::Placed(..) => {}
            Self::Reverted(_) => {
                tree.mark_unchanged(id);
                (tree[id].end, tree[id].foreign) =
                    (tree[id].old.as_ref().map(|old| old.stamp), false);
            }
        }
    }
}

impl History {
    pub fn load(journal: &Path) -> io::Result<Self> {
        match disk::default_if_missing(fs::read(journal.join(FILE)))?.as_slice() {
            [] => Ok(Self::default()),
            bytes => postcard::from_bytes(bytes).map_err(io::Error::other),
        }
    }

    pub fn save(&self, journal: &Dir) -> io::Result<()> {
        journal.put(FILE, &*postcard::to_allocvec(self).map_err(io::Error::other)?, None)
    }

    /// The events of the undos that have not been undone in their turn.
    pub fn standing(&self, store: &Store, workspace: &Path) -> io::Result<Vec<Event>> {
        let mut standing = Vec::new();
        for (id, events) in &self.undos {
            if Self::load(&store.dir_of(workspace, id))?.standing(store, workspace)?.is_empty() {
                standing.extend_from_slice(events);
            }
        }
        Ok(standing)
    }
}
