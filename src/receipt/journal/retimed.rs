//! Files whose time changed while their content did not: touched, rewritten as they were, or put
//! back by an undo. With this an earlier run still knows such a file as its own.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use super::record::{Stamp, Time};
use super::store::Store;

/// In the journal of the run that changed the times.
const FILE: &str = "times";

/// The new time, the size and the earlier time.
pub type NewTime = (Time, u64, Time);

/// For each new time and size, the times that it stands for.
#[derive(Default)]
pub struct Retimed(HashMap<(Time, u64), Vec<Time>>);

impl Retimed {
    /// What cannot be read only makes an undo leave more alone.
    pub fn load(store: &Store, workspace: &Path) -> Self {
        let mut all = Self::default();
        for dir in store.dirs_of(workspace).unwrap_or_default() {
            let bytes = fs::read(dir.join(FILE)).unwrap_or_default();
            let noted: Vec<NewTime> = postcard::from_bytes(&bytes).unwrap_or_default();
            for (new, size, old) in noted {
                all.0.entry((new, size)).or_default().push(old);
            }
        }
        all
    }

    pub fn save(dir: &Path, noted: &[NewTime]) -> io::Result<()> {
        fs::write(dir.join(FILE), postcard::to_allocvec(noted).map_err(io::Error::other)?)
    }

    pub fn is_same(&self, now: Stamp, then: Stamp) -> bool {
        let mut times = vec![now.modified];
        let mut next = 0;
        while let Some(&modified) = times.get(next) {
            if (Stamp { modified, ..now }) == then {
                return true;
            }
            for earlier in self.0.get(&(modified, now.size)).into_iter().flatten() {
                if !times.contains(earlier) {
                    times.push(*earlier);
                }
            }
            next += 1;
        }
        false
    }
}
