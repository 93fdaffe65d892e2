//! What the supervisor and init tell each other about shadow directories.

use std::ffi::CStr;

use rustix::fs::{Stat, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

use crate::profiles::Right;
use crate::sandbox::spec::{BorrowedCStr, List};

/// The directory of a slot that the task sees.
pub const VIEW: &CStr = c"view";
/// The directory of a slot where entries are prepared and retired.
pub const STAGE: &CStr = c"stage";
/// The stage's name while init opens it.
pub const STAGE_IN_VIEW: &CStr = c".pinfold-stage";
/// How often a mount is tried of an entry that keeps being replaced.
pub const RETRIES: usize = 64;

/// The step that covers the host tree at `at`, which must be mounted read-only already.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spec<'a> {
    pub index: usize,
    #[serde(borrow)]
    pub at: BorrowedCStr<'a>,
    pub slot: BorrowedCStr<'a>,
    /// Landlock's rule on the whole tree.
    pub right: Right,
    pub dirs: List<'a, DirSpec<'a>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DirSpec<'a> {
    /// From the top of the tree.
    #[serde(borrow)]
    pub path: BorrowedCStr<'a>,
    pub binds: List<'a, Bind<'a>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bind<'a> {
    #[serde(borrow)]
    pub name: BorrowedCStr<'a>,
    pub kind: u32,
    pub inode: u64,
    pub writable: bool,
}

/// From init, unasked.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// With the host tree, the view and the stage, as init has them mounted.
    Covered { index: usize, as_listed: bool },
    /// Requests will be answered from now on.
    Serving,
}

/// The answer is a `Result<(), i32>`.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With the descriptor.
    HoldInotify,
    /// With the source and the mount point.
    Mount { writable: bool },
}

pub fn timestamps(of: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: of.st_atime, tv_nsec: of.st_atime_nsec as i64 },
        last_modification: Timespec { tv_sec: of.st_mtime, tv_nsec: of.st_mtime_nsec as i64 },
    }
}
