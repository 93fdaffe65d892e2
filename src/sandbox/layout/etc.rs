//! The entries of /etc that a task may read when root started it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::FileType;

use super::system::SYSTEM;
use crate::disk::{self, DirEntry};

pub const DIR: &str = "/etc";

/// Whether `path` is a listed entry, or lies in one.
pub fn is_listed(path: &Path) -> bool {
    let Ok(inside) = path.strip_prefix(DIR) else { return false };
    SYSTEM.etc.iter().any(|listed| match listed.strip_suffix('*') {
        Some(prefix) => inside.as_os_str().as_bytes().starts_with(prefix.as_bytes()),
        None => inside.starts_with(listed),
    })
}

/// The listed entries that this host may have, relative to /etc. One that is further down is of no
/// known kind.
pub fn entries() -> Vec<DirEntry> {
    let mut names = disk::list_dir_best_effort(Path::new(DIR), usize::MAX);
    names.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    let mut found = Vec::new();
    for listed in &SYSTEM.etc {
        let first = listed.split(['/', '*']).next().unwrap_or(listed);
        let from = names[names.partition_point(|entry| *entry.name < *OsStr::new(first))..].iter();
        let mut begun = from.take_while(|it| it.name.as_bytes().starts_with(first.as_bytes()));
        if listed.ends_with('*') {
            found.extend(begun.cloned());
        } else if let Some(entry) = begun.next().filter(|it| it.name == first) {
            let kind = if first == *listed { entry.kind } else { FileType::Unknown };
            found.push(DirEntry { name: listed.into(), kind });
        }
    }
    found
}
