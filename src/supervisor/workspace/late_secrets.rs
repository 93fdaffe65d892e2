//! Finds the secrets that are first saved during a run in a directory that is no shadow.
//!
//! The kernel has no rule for a name, and a watch on every directory would use up the watches that
//! the user's own tools need. So the workspace is walked again, as often as that is cheap.

use std::path::PathBuf;
use std::time::Instant;

use crate::admit::policy::PathRules;
use crate::disk::{self, MAX_TEXT_BYTES};
use crate::profiles::WorkspaceScan;
use crate::sandbox::Layout;
use crate::sandbox::broker::Readable;

/// The pause after a walk, as a multiple of the time that it took.
const REST: u32 = 100;

pub struct LateSecrets {
    state_dir: PathBuf,
    /// As the first walk had them, whose listings are then used again.
    rules: PathRules,
    due: Instant,
}

impl LateSecrets {
    pub fn new(state_dir: PathBuf, rules: PathRules, layout: &Layout) -> Self {
        Self { state_dir, rules, due: Instant::now() + layout.walk_time * REST }
    }

    /// Each path that the task may not read as it is, with what it gets in its place. There are
    /// none until the next walk is due.
    pub fn find(&mut self, layout: &Layout) -> Vec<(PathBuf, Vec<u8>)> {
        if Instant::now() < self.due {
            return Vec::new();
        }
        let started = Instant::now();
        // It fails only for a workspace that cannot be listed, in which the task finds nothing either.
        let scan = WorkspaceScan::of(&self.state_dir, &layout.workspace, &self.rules, false);
        let found = scan.into_iter().flat_map(|scan| scan.found);
        let secrets = found.filter_map(|found| {
            let path = layout.workspace.join(found.path);
            match layout.readable(&path, found.kind) {
                Readable::Real => None,
                Readable::Copy(copy) => {
                    let is_clean = disk::read(&path, MAX_TEXT_BYTES).is_ok_and(|it| it == copy);
                    (!is_clean).then_some((path, copy))
                }
                Readable::Absent | Readable::Denied => Some((path, Vec::new())),
            }
        });
        let secrets = secrets.collect();
        self.due = Instant::now() + started.elapsed() * REST;
        secrets
    }
}
