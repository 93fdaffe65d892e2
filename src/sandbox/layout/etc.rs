//! The entries of /etc that a task may read when root started it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::system::SYSTEM;
use crate::disk;

pub const DIR: &str = "/etc";

/// Whether `path` is a listed entry, or lies in one.
pub fn is_listed(path: &Path) -> bool {
    let Ok(inside) = path.strip_prefix(DIR) else { return false };
    SYSTEM.etc.iter().any(|listed| match listed.strip_suffix('*') {
        Some(prefix) => inside.as_os_str().as_bytes().starts_with(prefix.as_bytes()),
        None => inside.starts_with(listed),
    })
}

/// The listed entries that this host may have, relative to /etc.
pub fn entries() -> Vec<PathBuf> {
    let mut names = disk::list_dir_best_effort(Path::new(DIR), usize::MAX);
    names.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    let mut found = Vec::new();
    for listed in &SYSTEM.etc {
        let first = listed.split(['/', '*']).next().unwrap_or(listed);
        let from = names[names.partition_point(|entry| *entry.name < *OsStr::new(first))..].iter();
        let mut begun = from
            .map(|entry| &entry.name)
            .take_while(|name| name.as_bytes().starts_with(first.as_bytes()));
        if listed.ends_with('*') {
            found.extend(begun.map(PathBuf::from));
        } else if begun.next().is_some_and(|name| name == first) {
            found.push(listed.into());
        }
    }
    found
}
