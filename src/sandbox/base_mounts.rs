//! The part of every root that no contract decides: /dev and /proc. Init builds it while the
//! supervisor is still reading the contract.

use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir};
use rustix::io::Result;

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
pub fn steps(started_by_root: bool) -> Result<Encoded> {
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
        roots_part_of_proc(mask)?;
    }
    steps.push(&Op::RemountReadOnly);
    steps.push(&Op::Terminals);
    let (shm, staging_path) = (BorrowedCStr(c"dev/shm"), BorrowedCStr(c".pinfold/shm"));
    steps.push(&Op::Dir(staging_path, 0o700));
    steps.push(&Op::Bind { from: staging_path, at: shm, right: Right::Write, add_rule: true });
    Ok(steps)
}

/// Shows `found` each entry at the top of /proc that only its owner can read.
fn roots_part_of_proc(mut found: impl FnMut(&Path, bool)) -> Result<()> {
    let proc = rustix::fs::open(c"/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    // The kernel lists the processes last and slowly, so it is asked for little at a time.
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut entries = RawDir::new(&proc, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name();
        if name == c"self" || name.to_bytes().iter().all(u8::is_ascii_digit) {
            break;
        }
        let stat = || rustix::fs::statat(&proc, name, AtFlags::SYMLINK_NOFOLLOW);
        if entry.file_type() != FileType::Symlink
            && !name.to_bytes().starts_with(b".")
            && stat()?.st_mode & 0o404 == 0o400
        {
            let path = Path::new("/proc").join(std::ffi::OsStr::from_bytes(name.to_bytes()));
            found(&path, entry.file_type().is_dir());
        }
    }
    Ok(())
}
