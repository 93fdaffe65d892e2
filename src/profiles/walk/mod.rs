//! Finds the entries of a tree that a filter wants. A directory whose times are as they were at an
//! earlier walk is not listed again, so a warm walk costs one `stat` for each directory.

mod memory;
mod stamp;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

pub use memory::Memory;
use memory::{Listing, Listings};
pub use stamp::Stamp;

use super::Error;
use crate::disk::Dir;
use crate::pattern;

/// What listing one directory costs, in entries read.
const DIR_COST: usize = 20;

/// What a filter says of one entry. It must depend on nothing but the path, the kind, and the key
/// of the [`Memory`].
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    pub report: bool,
    /// If it is a directory.
    pub enter: bool,
}

/// It is given the names of an entry's path, from `/`.
pub type Filter<'a> = &'a dyn Fn(&[&[u8]], FileType) -> Wanted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// From the root.
    pub path: PathBuf,
    pub kind: FileType,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Walked {
    pub found: Vec<Found>,
    /// Directories that this user may not list or enter. Anything may be in them.
    pub closed: Vec<PathBuf>,
}

/// Follows no link.
pub fn walk(top: &Path, filter: Filter, memory: &mut Memory) -> Result<Walked, Error> {
    let root = Dir::open(top).map_err(Error::at(top))?;
    let mut clock = stamp::Clock::now();
    let mut known = Listings::of(memory);
    let mut listings = Vec::with_capacity(known.len());
    let (mut walked, mut cost) = (Walked::default(), 0);
    // The paths still to visit, end to end, and where each starts.
    let (mut pending, mut starts, mut path) = (Vec::new(), vec![0], Vec::new());
    while let Some(start) = starts.pop() {
        path.clear();
        path.extend(pending.drain(start..));
        let dir = Path::new(OsStr::from_bytes(&path));
        let listing = match known.get(dir).filter(|old| is_current(&root, old)) {
            Some(old) => old,
            None => match list(&root, top, dir, filter, &mut clock, &mut cost) {
                Ok(listing) => listing,
                Err(error) if path.is_empty() => return Err(Error::at(top)(error)),
                Err(error) if is_gone(&error) => continue,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    walked.closed.push(dir.into());
                    continue;
                }
                Err(error) => return Err(Error::at(&top.join(dir))(error)),
            },
        };
        for (name, kind, wanted) in listing.entries() {
            if wanted.report {
                walked.found.push(Found { path: dir.join(OsStr::from_bytes(name)), kind });
            }
            if wanted.enter {
                starts.push(pending.len());
                if !path.is_empty() {
                    pending.extend_from_slice(&path);
                    pending.push(b'/');
                }
                pending.extend_from_slice(name);
            }
        }
        listings.push(listing);
    }
    if let Some(encoded) = memory.encode_if_worth(&listings, cost) {
        memory.set_listings(encoded);
    }
    Ok(walked)
}

fn is_current(root: &Dir, old: &Listing) -> bool {
    let path = if old.path.is_empty() { b"." } else { &*old.path };
    old.stamp.is_some()
        && root.stat(OsStr::from_bytes(path)).is_ok_and(|now| Some(Stamp::of(&now)) == old.stamp)
}

/// Whether the directory was removed or replaced after its parent was listed.
fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

fn list(
    root: &Dir,
    top: &Path,
    path: &Path,
    filter: Filter,
    clock: &mut stamp::Clock,
    cost: &mut usize,
) -> io::Result<Listing<'static>> {
    // The dot makes it fail for a directory that can be listed but not entered.
    let dir = root.child(path.join("."))?;
    // Before the listing, so that a change during it spoils the stamp.
    let stamp = clock.stamp(&dir)?;
    let entries = dir.entries()?;
    if stamp.is_some() {
        *cost += DIR_COST + entries.len();
    }
    let mut names = [pattern::names(top), pattern::names(path)].concat();
    let mut kept = Vec::new();
    for entry in &entries {
        names.push(entry.name.as_bytes());
        let mut wanted = filter(&names, entry.kind);
        wanted.enter &= matches!(entry.kind, FileType::Directory | FileType::Unknown);
        names.pop();
        if wanted.report || wanted.enter {
            kept.push((entry.name.as_bytes(), entry.kind, wanted));
        }
    }
    // Last first, so that the stack gives them back in the order of their paths.
    kept.sort_unstable_by(|a, b| b.0.cmp(a.0));
    Ok(Listing::new(Cow::Owned(path.as_os_str().as_bytes().to_vec()), stamp, &kept))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;

    use super::*;

    /// Walks `tree` with the memory in `state`, and counts the entries that were looked at.
    fn walked(tree: &Path, state: Option<&Path>) -> (Walked, usize) {
        let looked = Cell::new(0);
        let filter = |names: &[&[u8]], _| {
            looked.set(looked.get() + 1);
            Wanted { report: names[names.len() - 1] == b"s", enter: true }
        };
        let mut memory = Memory::load(state.unwrap_or(Path::new("/proc/absent")), tree, &[], &[]);
        let walked = walk(tree, &filter, &mut memory).unwrap();
        if state.is_some() {
            memory.save();
        }
        (walked, looked.get())
    }

    fn tree_with_a_warm_memory() -> (tempfile::TempDir, tempfile::TempDir) {
        let [tree, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for dir in 0..60 {
            fs::create_dir_all(tree.path().join(format!("{}/{}", dir % 8, dir / 8))).unwrap();
        }
        fs::write(tree.path().join("1/1/s"), "").unwrap();
        let is_warm = (0..100).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            walked(tree.path(), Some(state.path())).1 == 0
        });
        assert!(is_warm, "an unchanged tree is listed every time");
        (tree, state)
    }

    #[test]
    fn a_walk_with_a_memory_finds_what_one_without_finds() {
        let (tree, state) = tree_with_a_warm_memory();
        let (mut random, mut found) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..crate::fuzz::rounds(300) {
            let [a, b] = [(); 2].map(|()| {
                let names = (0..random.usize(1..4)).map(|_| random.u8(..8).to_string());
                tree.path().join(names.collect::<PathBuf>())
            });
            let modified = a.metadata().and_then(|it| it.modified());
            let _ = match random.u8(..8) {
                0..3 => fs::write(a.join("s"), ""),
                3 => fs::remove_file(a.join("s")),
                4 => fs::rename(&a, b),
                5 => std::os::unix::fs::symlink("..", &a),
                _ => fs::create_dir(&a),
            };
            // As `tar` and `rsync` do.
            let _ = modified.and_then(|at| fs::File::open(&a)?.set_modified(at));
            let cold = walked(tree.path(), None).0;
            assert_eq!(walked(tree.path(), Some(state.path())).0, cold);
            found += cold.found.len();
        }
        assert!(found > 1000);
    }

    #[test]
    fn a_damaged_memory_hides_nothing_from_the_walk() {
        let (tree, state) = tree_with_a_warm_memory();
        let file = fs::read_dir(state.path().join("listings")).unwrap().next().unwrap().unwrap();
        let (whole, mut random) = (fs::read(file.path()).unwrap(), fastrand::Rng::with_seed(6));
        for _ in 0..crate::fuzz::rounds(50) {
            fs::write(file.path(), crate::fuzz::damage(&mut random, whole.clone())).unwrap();
            let found = walked(tree.path(), Some(state.path())).0.found;
            assert_eq!(found, [Found { path: "1/1/s".into(), kind: FileType::RegularFile }]);
        }
    }
}
