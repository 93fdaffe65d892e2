//! One task's cgroup. Init stays outside it, so that it survives to clear up.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::{Current, Meminfo};
use rustix::process::Pid;

use super::delegation::Delegation;
use super::{limits_of, parse_field};
use crate::contract::Limits;
use crate::receipt::Limit;

pub struct Cgroup {
    dir: PathBuf,
    kept: Vec<Limit>,
    _parent: Delegation,
}

impl Cgroup {
    /// `None` where no cgroup is delegated, or the one that is can keep none of the limits.
    pub fn around(task: Pid, limits: Limits) -> Option<Self> {
        let parent = Delegation::take()?;
        let dir = parent.make(&task.as_raw_pid().to_string()).ok()?;
        let mut cgroup = Self { dir, kept: Vec::new(), _parent: parent };
        let set = |name, value: u64| fs::write(cgroup.dir.join(name), value.to_string()).is_ok();
        let keep = |(limit, max): &(Limit, u64)| match limit {
            // Otherwise a task at its limit would spill into swap, and not stop.
            Limit::Memory => set("memory.max", *max) && (set("memory.swap.max", 0) || !has_swap()),
            _ => set("pids.max", *max),
        };
        let kept: Vec<_> = limits_of(limits).filter(keep).map(|(limit, _)| limit).collect();
        let entered = !kept.is_empty() && set("cgroup.procs", task.as_raw_pid() as u64);
        cgroup.kept = kept;
        entered.then_some(cgroup)
    }

    pub fn keeps(&self, limit: Limit) -> bool {
        self.kept.contains(&limit)
    }

    /// The limit that the kernel has had to enforce.
    pub fn exceeded(&self) -> io::Result<Option<Limit>> {
        for &limit in &self.kept {
            let (file, event) = match limit {
                Limit::Memory => ("memory.events", "oom "),
                _ => ("pids.events", "max "),
            };
            if parse_field(&fs::read_to_string(self.dir.join(file))?, event) > Some(0) {
                return Ok(Some(limit));
            }
        }
        Ok(None)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.dir.join("cgroup.kill"), "1");
        remove(&self.dir, || {});
    }
}

/// Removes a cgroup, waiting a few seconds at most for its last process to go.
pub fn remove(dir: &Path, vacate: impl Fn()) {
    for _ in 0..1000 {
        vacate();
        if !fs::remove_dir(dir).is_err_and(|error| error.raw_os_error() == Some(libc::EBUSY)) {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn has_swap() -> bool {
    Meminfo::current().map_or(true, |memory| memory.swap_total > 0)
}
