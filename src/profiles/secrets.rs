//! Tells which files with the name of a secret are none: those that git tracks, and some directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::context::ProfileContext;
use super::git::Repository;
use super::walk::Stamp;
use crate::admit::policy::builtin_names;
use crate::resolve::Found;
use crate::{disk, pattern};

/// Searching an index smaller than this again is quicker than remembering what it held.
const WORTH_REMEMBERING: usize = 16 << 10;

/// As absolute paths. An index that cannot be read shows nothing.
pub fn shown(ctx: &ProfileContext, repository: Option<&Repository>) -> Vec<PathBuf> {
    // Absent ones too, so that git can check them out.
    let tracked = repository.and_then(|repository| tracked(ctx, repository)).unwrap_or_default();
    let tracked = tracked.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    let mut shown: Vec<_> =
        tracked.map(|path| ctx.workspace.join(OsStr::from_bytes(path))).collect();
    let is_absent = |path: &&PathBuf| Found::at(path).is_ok_and(|found| found == Found::Nothing);
    shown.extend(ctx.grants.makes.iter().filter(is_absent).cloned());
    for found in &ctx.scan.found {
        let names = pattern::names(&found.path);
        if builtin_names::hiding(&names).is_none() {
            continue;
        }
        let path = ctx.workspace.join(&found.path);
        let is_no_secret = match found.kind {
            // Such as `com.example.env`, or a virtual environment called `.env`.
            FileType::Directory => {
                !names[names.len() - 1].starts_with(b".") || path.join("pyvenv.cfg").is_file()
            }
            _ => is_checked_out(ctx, &found.path) == Some(true),
        };
        if is_no_secret {
            shown.push(path);
        }
    }
    shown
}

/// The tracked paths that have the name of a secret, from the workspace, each ended by a NUL.
fn tracked(ctx: &ProfileContext, repository: &Repository) -> Option<Vec<u8>> {
    let stamp = Stamp::settled(disk::open(&repository.private.join("index")).ok()?).ok()?;
    let mut memory = ctx.scan.memory.borrow_mut();
    if let Some(known) = stamp.and_then(|stamp| memory.note(stamp)) {
        return Some(known.to_vec());
    }
    let (index, mut tracked) = (repository.index().ok()?, Vec::new());
    let size = index.visit(|entry| {
        if let Some(path) = entry.path.strip_prefix(repository.prefix.as_slice())
            && builtin_names::hiding(&pattern::names(OsStr::from_bytes(path).as_ref())).is_some()
        {
            tracked.extend(path.iter().chain(b"\0"));
        }
    })?;
    if let Some(stamp) = stamp
        && size >= WORTH_REMEMBERING
    {
        memory.set_note(stamp, tracked.clone());
    }
    Some(tracked)
}

/// Whether a nested repository tracks `file` as it is now. A task can make such a repository around
/// a secret, and list the name in its index, but not the hash of what it cannot read.
fn is_checked_out(ctx: &ProfileContext, file: &Path) -> Option<bool> {
    let mut above = file.ancestors().skip(1);
    let top = above.find(|dir| ctx.scan.repositories.iter().any(|top| top == dir))?;
    let index = Repository::at(&ctx.workspace.join(top)).ok()??.index().ok()?;
    let content = disk::read(&ctx.workspace.join(file), disk::MAX_TEXT_BYTES).ok()?;
    let blob = [format!("blob {}\0", content.len()).as_bytes(), &content].concat();
    let (inside, mut is_it) = (file.strip_prefix(top).ok()?.as_os_str().as_bytes(), false);
    index.visit(|entry| {
        is_it |= entry.path == inside
            && (*entry.id == *Sha1::digest(&blob) || *entry.id == *Sha256::digest(&blob));
    })?;
    Some(is_it)
}
