//! Finds the files that a task with no mounts has on the host's own tmpfs, such as `/dev/shm`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use crate::disk::Dir;
use crate::sandbox::backend::{HostTmp, PrivateFiles};

/// About what the kernel spends on an empty file.
pub const INODE_BYTES: u64 = 1024;
/// Each level holds a descriptor.
const MAX_DEPTH: usize = 128;

/// The size of each file, by device and inode.
pub type Sizes = HashMap<(u64, u64), u64>;

#[derive(Default)]
pub struct HostFiles {
    dirs: Vec<(PathBuf, Dir)>,
    host_tmps: Vec<Arc<HostTmp>>,
}

fn is_in_memory(dir: impl AsFd) -> bool {
    rustix::fs::fstatfs(dir).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC)
}

impl HostFiles {
    pub fn new(PrivateFiles { dirs, mut host_tmps }: PrivateFiles) -> std::io::Result<Self> {
        host_tmps.retain(|tmp| is_in_memory(&tmp.dir));
        let mut this = Self { dirs: Vec::new(), host_tmps };
        for path in dirs {
            let dir = Dir::open(&path)?;
            this.dirs.extend(is_in_memory(&dir).then_some((path, dir)));
        }
        Ok(this)
    }

    /// Whether a file that the task has open at `path`, perhaps deleted since, would be one.
    pub fn may_hold(&self, path: &Path) -> bool {
        let tops = self.host_tmps.iter().map(|tmp| &tmp.top);
        tops.chain(self.dirs.iter().map(|(top, _)| top)).any(|top| path.starts_with(top))
    }

    pub fn sizes(&self) -> Sizes {
        let mut sizes = Sizes::new();
        for (_, dir) in &self.dirs {
            add(dir, ".".as_ref(), 0, &mut sizes);
        }
        for tmp in &self.host_tmps {
            tmp.own_names().iter().for_each(|name| add(&tmp.dir, name, 0, &mut sizes));
        }
        sizes
    }
}

/// The task changes these while they are read, so what is gone is passed over.
fn add(parent: &Dir, name: &OsStr, depth: usize, sizes: &mut Sizes) {
    let Ok(stat) = parent.stat(name) else { return };
    sizes.insert((stat.st_dev, stat.st_ino), stat.st_blocks as u64 * 512 + INODE_BYTES);
    if FileType::from_raw_mode(stat.st_mode).is_dir()
        && depth < MAX_DEPTH
        && let Ok(dir) = parent.child(name)
    {
        dir.entries().iter().flatten().for_each(|entry| add(&dir, &entry.name, depth + 1, sizes));
    }
}
