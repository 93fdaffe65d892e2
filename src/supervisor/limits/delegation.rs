//! The cgroup that Pinfold was started in, where it may make others. They lie beneath it, so its
//! own limits still bind them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process};

use super::process_tree::ProcessTree;
use crate::supervisor::locked;

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 2] = ["memory", "pids"];
const PASSED_DOWN: &str = "cgroup.subtree_control";
const PROCESSES: &str = "cgroup.procs";

/// A process has one cgroup, whatever the number of its sessions and tasks.
static SHARED: Mutex<Option<Shared>> = Mutex::new(None);

struct Shared {
    top: PathBuf,
    /// Where Pinfold's own processes wait, since a cgroup that passes controllers down holds none.
    leaf: Option<PathBuf>,
    users: usize,
}

/// When the last is dropped, the cgroup is as it was found.
pub struct Delegation(PathBuf);

impl Delegation {
    pub fn take() -> Option<Self> {
        let mut shared = locked(&SHARED);
        if shared.is_none() {
            *shared = Shared::find();
        }
        let shared = shared.as_mut()?;
        shared.users += 1;
        Some(Self(shared.top.clone()))
    }

    pub fn make(&self, name: &str) -> io::Result<PathBuf> {
        make(&self.0, name)
    }
}

impl Drop for Delegation {
    fn drop(&mut self) {
        locked(&SHARED).take_if(|shared| {
            shared.users -= 1;
            shared.users == 0
        });
    }
}

impl Shared {
    fn find() -> Option<Self> {
        let cgroups = procfs::process::Process::myself().ok()?.cgroups().ok()?;
        let own = cgroups.into_iter().find(|cgroup| cgroup.hierarchy == 0)?;
        let top = Path::new(MOUNT).join(own.pathname.strip_prefix('/')?);
        // A container can have another cgroup mounted at that path.
        let present = processes(&top);
        if !present.contains(&getpid().as_raw_pid()) {
            return None;
        }
        sweep(&top);
        let mut shared = Self { top, leaf: None, users: 0 };
        if !controllers(&shared.top.join(PASSED_DOWN), "").is_empty() {
            return Some(shared);
        }
        let wanted = controllers(&shared.top.join("cgroup.controllers"), "+");
        if wanted.is_empty() || !are_own(&present) {
            return None;
        }
        let leaf = shared.leaf.insert(make(&shared.top, "supervisor").ok()?);
        move_all(&shared.top, leaf);
        fs::write(shared.top.join(PASSED_DOWN), wanted).ok()?;
        Some(shared)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Some(leaf) = &self.leaf else { return };
        let passed_down = self.top.join(PASSED_DOWN);
        let _ = fs::write(&passed_down, controllers(&passed_down, "-"));
        // A process that is ending cannot be moved, and keeps the cgroup busy until it has.
        super::cgroup::remove(leaf, || move_all(leaf, &self.top));
    }
}

fn make(top: &Path, name: &str) -> io::Result<PathBuf> {
    let dir = top.join(format!("pinfold-{}-{name}", std::process::id()));
    fs::create_dir(&dir).map(|()| dir)
}

/// Removes what killed supervisors left. The kernel refuses while a cgroup holds a process.
fn sweep(top: &Path) {
    for entry in fs::read_dir(top).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix("pinfold-")?.split_once('-'));
        let owner = owner.and_then(|(pid, _)| Pid::from_raw(pid.parse().ok()?));
        if owner.is_some_and(|pid| pid == getpid() || test_kill_process(pid) == Err(Errno::SRCH)) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// The useful controllers that `file` lists, each after `sign`.
fn controllers(file: &Path, sign: &str) -> String {
    let listed = fs::read_to_string(file).unwrap_or_default();
    let useful = listed.split_whitespace().filter(|name| CONTROLLERS.contains(name));
    useful.map(|name| format!("{sign}{name} ")).collect()
}

fn processes(cgroup: &Path) -> Vec<i32> {
    let listed = fs::read_to_string(cgroup.join(PROCESSES)).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}

fn are_own(pids: &[i32]) -> bool {
    let descendants = ProcessTree::of(getpid()).scan().unwrap_or_default();
    let own = || descendants.iter().map(|process| process.pid).chain([getpid()]);
    pids.iter().all(|pid| own().any(|own| own.as_raw_pid() == *pid))
}

/// The second round takes what another thread forked during the first.
fn move_all(from: &Path, to: &Path) {
    for pid in (0..2).flat_map(|_| processes(from)) {
        let _ = fs::write(to.join(PROCESSES), pid.to_string());
    }
}
