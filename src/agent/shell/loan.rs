//! The shell's sandbox sets aside a protected path that appears. A task that was admitted to make
//! that very path, as an install makes `node_modules`, borrows it for as long as it runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use super::turn::Turn;
use crate::admit::policy::{Access, Protections, absolute};
use crate::project::{Ask, Project};
use crate::supervisor::{Guards, locked};

#[derive(Debug, Default)]
pub struct Lender {
    pub guards: OnceLock<Guards>,
    pub turn: Turn,
    /// How many runs hold each path.
    lent: Mutex<BTreeMap<PathBuf, usize>>,
}

impl Lender {
    pub fn while_lent<T>(&self, project: &Project, ask: &Ask, run: impl FnOnce() -> T) -> T {
        let paths = written_by(project, ask).unwrap_or_default();
        self.count(&paths, 1);
        let ran = run();
        self.count(&paths, -1);
        ran
    }

    fn count(&self, paths: &[PathBuf], change: isize) {
        let mut lent = locked(&self.lent);
        for path in paths {
            let holders = lent.entry(path.clone()).or_default();
            *holders = holders.saturating_add_signed(change);
            self.guards.get().inspect(|guards| guards.lend(path, *holders > 0));
        }
    }
}

/// The `agent.protected_paths` that `ask` is admitted to write. The shell could make a lent path
/// itself, so one that the host obeys or runs is never among them.
fn written_by(project: &Project, ask: &Ask) -> Option<Vec<PathBuf>> {
    let plan = project.plan(ask).ok().filter(|plan| !plan.agent_protected.is_empty())?;
    let admitted = project.admit_actor(plan).ok()?;
    let (plan, home) = (admitted.plan(), &project.host().home);
    let built_in = Protections::of(plan);
    let is_written = |path: &PathBuf| {
        let mut rules = admitted.permits().iter().filter_map(|grants| grants.paths.nearest(path));
        rules.any(|rule| rule.access >= Access::Write) && built_in.against_writing(path).is_none()
    };
    let protected = plan.agent_protected.iter();
    let protected = protected.map(|entry| absolute(&entry.value, &plan.workspace, home));
    plan.usage_error.is_none().then(|| protected.filter(is_written).collect())
}
