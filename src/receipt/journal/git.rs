//! What the journal knows of git's files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::record::GitDirs;
use super::scope::is_output_name;
use crate::disk;
use crate::paths::Within;
use crate::profiles::git::{Hash, Index};

const MAX_REFS_BYTES: u64 = 1 << 30;

impl GitDirs {
    pub fn holds(&self, path: &Path) -> bool {
        path.is_within(&self.common) || path.is_within(&self.private)
    }

    /// Objects only accumulate. HEAD's reflog keeps an undone commit from being collected.
    pub fn skips(&self, path: &Path) -> bool {
        let is_store = |inside: &Path| inside.starts_with("objects") || inside.starts_with("lfs");
        path.strip_prefix(&self.common).is_ok_and(is_store)
            || path.strip_prefix(&self.private).is_ok_and(|inside| inside == Path::new("logs/HEAD"))
    }

    pub fn index(&self) -> PathBuf {
        Path::new(&self.private).join("index")
    }

    fn read_index(&self, file: &Path) -> Option<Index> {
        Index::read(file, if self.sha256 { Hash::Sha256 } else { Hash::Sha1 }).ok()
    }

    /// A digest of the index in `file`, which `git status` leaves the same.
    pub fn staged(&self, file: &Path) -> Option<Vec<u8>> {
        self.read_index(file)?.staged()
    }

    /// A digest that any commit, switch or packing of refs changes.
    pub fn head(&self, workspace: &Path) -> Vec<u8> {
        let [private, common] = [&self.private, &self.common].map(|dir| workspace.join(dir));
        let read = |file: PathBuf| disk::read(&file, MAX_REFS_BYTES).unwrap_or_default();
        let head = read(private.join("HEAD"));
        let branch = head.strip_prefix(b"ref:").unwrap_or_default().trim_ascii();
        let files = [
            common.join(OsStr::from_bytes(branch)),
            common.join("packed-refs"),
            common.join("reftable/tables.list"),
            private.join("reftable/tables.list"),
        ];
        let mut digest = Sha256::new_with_prefix(&head);
        for file in files {
            digest.update(Sha256::digest(read(file)));
        }
        digest.finalize().to_vec()
    }
}

/// The directories of the workspace that are named like outputs and hold a tracked file.
pub fn tracked_outputs(dirs: &GitDirs, top: &Path, workspace: &Path) -> HashSet<PathBuf> {
    let mut found = HashSet::new();
    let (Ok(prefix), Some(index)) =
        (workspace.strip_prefix(top), dirs.read_index(&workspace.join(dirs.index())))
    else {
        return found;
    };
    let mut previous = Vec::new();
    index.visit(|entry| {
        let end = if entry.is_gitlink() {
            Some(entry.path.len())
        } else {
            memchr::memrchr(b'/', &entry.path)
        };
        let dir = &entry.path[..end.unwrap_or(0)];
        if dir != previous
            && let Ok(inside) = Path::new(OsStr::from_bytes(dir)).strip_prefix(prefix)
        {
            let named =
                inside.ancestors().filter(|dir| dir.file_name().is_some_and(is_output_name));
            found.extend(named.map(Path::to_owned));
            dir.clone_into(&mut previous);
        }
    });
    found
}
