//! The commit that is checked out, read from git's files, since every run asks and a process would
//! cost more than the run. A task may have written them, so nothing but an object's name is believed.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::host::canonicalize_existing;

const MAX_REF_BYTES: u64 = 8192;
const MAX_PACKED_BYTES: u64 = 1 << 30;
/// Git follows no more symbolic refs either.
const MAX_HOPS: usize = 5;

/// `None` outside a repository, before its first commit, and where its refs are in a reftable.
pub fn commit(workspace: &Path, home: &Path) -> Option<String> {
    // A repository of dotfiles at home has nothing to do with each project beneath it.
    let mut tops = workspace.ancestors().take_while(|dir| !home.starts_with(dir));
    let (private, mut target) = tops.find_map(|top| {
        let dot_git = top.join(".git");
        match disk::read(&dot_git.join("HEAD"), MAX_REF_BYTES) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            Ok(head) => Some(Some((dot_git, head))),
            Err(_) => Some(linked(top, &dot_git)),
        }
    })??;
    for _ in 0..MAX_HOPS {
        let Some(name) = target.strip_prefix(b"ref:") else { return object_name(&target) };
        let name = Path::new(OsStr::from_bytes(name.trim_ascii()));
        if !name.starts_with("refs") || !disk::has_no_dotdot(name) {
            return None;
        }
        target = disk::read(&private.join(name), MAX_REF_BYTES).ok().or_else(|| {
            let common = named_in(&private.join("commondir"), "", &private);
            let loose =
                common.as_ref().and_then(|dir| disk::read(&dir.join(name), MAX_REF_BYTES).ok());
            loose.or_else(|| packed(common.as_ref().unwrap_or(&private), name))
        })?;
    }
    None
}

/// The git directory and the `HEAD` of a linked worktree or a submodule.
fn linked(top: &Path, dot_git: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let private =
        named_in(dot_git, "gitdir:", top).unwrap_or_else(|| canonicalize_existing(dot_git));
    let head = disk::read(&private.join("HEAD"), MAX_REF_BYTES).ok()?;
    Some((private, head))
}

fn named_in(file: &Path, label: &str, base: &Path) -> Option<PathBuf> {
    crate::profiles::git::named_in(file, label, base).ok()?
}

/// Branches sort before the tags and remote refs that can make this file large.
fn packed(common: &Path, name: &Path) -> Option<Vec<u8>> {
    let file = disk::open(&common.join("packed-refs")).ok()?.take(MAX_PACKED_BYTES);
    BufReader::new(file).split(b'\n').map_while(Result::ok).find_map(|line| {
        Some(line.strip_suffix(name.as_os_str().as_bytes())?.strip_suffix(b" ")?.to_vec())
    })
}

fn object_name(text: &[u8]) -> Option<String> {
    let name = str::from_utf8(text.trim_ascii()).ok()?;
    let is_one = matches!(name.len(), 40 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_one.then(|| name.to_owned())
}
