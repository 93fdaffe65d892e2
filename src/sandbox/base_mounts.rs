//! The part of every root that no contract decides: /dev and /proc. Init builds it while the
//! supervisor is still reading the contract.

use std::path::Path;

use super::backend::mounts::{relative, text};
use super::layout::system::SYSTEM;
use super::spec::{BorrowedCStr, DIR_MASK, Encoded, FILE_MASK, Op};
use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::profiles::Right;

/// Marks the items of a layout that are built here.
pub const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::BaseMounts);
pub const DIRS: [&str; 4] = ["/dev", "/dev/pts", "/dev/shm", "/proc"];

/// A task that root started still owns root's files, so those in /proc are masked.
pub fn steps(started_by_root: bool) -> Encoded {
    let mut steps = Encoded::default();
    for dir in DIRS {
        steps.push(&Op::Dir(BorrowedCStr(&relative(Path::new(dir))), 0o755));
    }
    for device in &SYSTEM.devices {
        let at = relative(device);
        steps.push(&Op::MakeMountPoint(BorrowedCStr(&at)));
        steps.push(&Op::BindIfExists { from: BorrowedCStr(&text(device)), at: BorrowedCStr(&at) });
    }
    for (at, target) in &SYSTEM.device_links {
        steps.push(&Op::Link {
            at: BorrowedCStr(&relative(at)),
            target: BorrowedCStr(&text(target)),
        });
    }
    steps.push(&Op::Allow(BorrowedCStr(c"dev"), Right::Device));
    steps.push(&Op::Proc);
    let mut mask = |path: &Path, dir| {
        let from = BorrowedCStr(if dir { DIR_MASK } else { FILE_MASK });
        steps.push(&Op::BindIfExists { from, at: BorrowedCStr(&relative(path)) });
    };
    SYSTEM.proc_hidden.iter().for_each(|file| mask(file, false));
    if started_by_root {
        SYSTEM.proc_dirs_of_root.iter().for_each(|dir| mask(dir, true));
        steps.push(&Op::MaskRootsPartOfProc);
    }
    steps.push(&Op::RemountReadOnly);
    steps.push(&Op::Terminals);
    let (shm, staging_path) = (BorrowedCStr(c"dev/shm"), BorrowedCStr(c".pinfold/shm"));
    steps.push(&Op::Dir(staging_path, 0o700));
    steps.push(&Op::Bind { from: staging_path, at: shm, right: Right::Write, add_rule: true });
    steps
}
