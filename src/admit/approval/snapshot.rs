//! The hash of each file of a workspace. The supervisor lists and reads them itself, following no
//! link, so a file is bound unless a commit's rules ignore it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::Error;
use crate::admit::policy::is_in_output;
use crate::contract::identity;
use crate::digest::hex;
use crate::disk::{self, Dir, DirEntry};
use crate::sys::lease::has_writer;

const MAX_ENTRIES: usize = 2_000_000;
const MAX_BYTES: u64 = 16 << 30;

/// What the commit at `HEAD` says of the workspace. Paths are relative to the workspace.
#[derive(Clone, Debug, Default)]
pub struct Committed {
    /// `None` when there is no commit, and so nothing is ignored.
    pub commit: Option<String>,
    pub tree: BTreeMap<PathBuf, Blob>,
    /// The files and directories on disk that its `.gitignore` files match.
    pub ignored: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Blob {
    pub mode: u32,
    pub id: String,
    /// `None` for a submodule.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// As git has it.
    pub mode: u32,
    pub size: u64,
    /// Its id as a blob, in a repository of either hash. Only `sha256` is bound.
    pub sha256: String,
    pub sha1: String,
}

#[derive(Debug)]
pub struct Snapshot {
    pub(super) workspace: PathBuf,
    pub committed: Committed,
    pub(super) files: BTreeMap<PathBuf, Entry>,
}

impl Snapshot {
    /// Committed files, and those of `always`, are bound even where a rule ignores them.
    pub fn take(workspace: &Path, committed: Committed, always: &[PathBuf]) -> Result<Self, Error> {
        let kept: BTreeSet<&Path> = committed.tree.keys().chain(always).map(|p| &**p).collect();
        let leads_to_kept =
            |path: &Path| kept.range(path..).next().is_some_and(|next| next.starts_with(path));
        let (mut files, mut seen, mut bytes) = (BTreeMap::new(), 0, 0);
        let mut dirs = vec![(PathBuf::new(), false)];
        while let Some((dir, in_ignored)) = dirs.pop() {
            let listed = Dir::open(workspace)
                .and_then(|top| top.child(Path::new(".").join(&dir))?.list(MAX_ENTRIES + 1));
            for DirEntry { name, kind } in listed.map_err(unbound(&dir))? {
                let path = dir.join(name);
                let is_ignored = in_ignored || committed.ignored.contains(&path);
                seen += 1;
                if seen > MAX_ENTRIES {
                    let cause = format!("the workspace has over {MAX_ENTRIES} files");
                    return Err(unbound(&dir)(io::Error::other(cause)));
                } else if path == Path::new(".git") || is_ignored && !leads_to_kept(&path) {
                    continue;
                } else if kind == FileType::Directory {
                    dirs.push((path, is_ignored));
                } else {
                    let entry = Entry::of(&workspace.join(&path), kind, MAX_BYTES - bytes);
                    let entry = entry.map_err(unbound(&path))?;
                    bytes += entry.size;
                    files.insert(path, entry);
                }
            }
        }
        Ok(Self { workspace: workspace.to_owned(), committed, files })
    }

    /// Of the commit, and of each file's name, mode and content.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        hash.update(self.committed.commit.as_deref().unwrap_or_default());
        for (path, Entry { mode, sha256, .. }) in &self.files {
            hash.update(format!("\0{mode:o} {sha256} "));
            hash.update(path.as_os_str().as_bytes());
        }
        identity(&hash.finalize())
    }

    /// Fails if a bound file could change although no broker allows it.
    pub fn check_still(&self) -> Result<(), Error> {
        let regular =
            self.files.iter().filter(|(_, it)| FileType::from_raw_mode(it.mode).is_file());
        for (path, _) in regular {
            let file = disk::open(&self.workspace.join(path)).map_err(unbound(path))?;
            let busy = |what| Err(Error::WorkspaceBusy(format!("{} {what}", path.display())));
            if is_in_output(path) && file.metadata().map_err(unbound(path))?.nlink() > 1 {
                return busy("has another hard link, which may be in a cache");
            }
            match has_writer(file.as_fd()) {
                Ok(true) => return busy("is open for writing"),
                // There are no leases on another user's file, or on some file systems.
                Ok(false) | Err(Errno::ACCESS | Errno::INVAL) => {}
                Err(errno) => return Err(unbound(path)(errno.into())),
            }
        }
        Ok(())
    }

    /// The files that were added, changed or removed between the two.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a Path> {
        let all = BTreeSet::from_iter(self.files.keys().chain(other.files.keys())).into_iter();
        all.filter(|path| self.files.get(*path) != other.files.get(*path)).map(|p| &**p).collect()
    }

    /// The content of a bound file, unless it is no longer what was hashed.
    pub(super) fn content(&self, path: &Path, entry: &Entry) -> Result<Vec<u8>, Error> {
        let read = || {
            let kind = FileType::from_raw_mode(entry.mode);
            let (_, _, reader) = open(&self.workspace.join(path), kind)?;
            let mut bytes = Vec::new();
            reader.take(entry.size).read_to_end(&mut bytes)?;
            let again = Entry::hashed(entry.mode, entry.size, &bytes[..])?;
            (again == *entry).then_some(bytes).ok_or_else(changing)
        };
        read().map_err(unbound(path))
    }
}

impl Entry {
    fn of(path: &Path, kind: FileType, max: u64) -> io::Result<Self> {
        let (mode, size, reader) = open(path, kind)?;
        if size > max {
            let max = MAX_BYTES >> 30;
            return Err(io::Error::other(format!("with it the files exceed {max} GiB")));
        }
        Self::hashed(mode, size, reader)
    }

    fn hashed(mode: u32, size: u64, reader: impl Read) -> io::Result<Self> {
        let header = format!("blob {size}\0");
        let (mut sha256, mut sha1) =
            (Sha256::new_with_prefix(&header), Sha1::new_with_prefix(&header));
        let (mut reader, mut buffer) = (reader.take(size + 1), [0; 1 << 15]);
        while let length @ 1.. = reader.read(&mut buffer)? {
            sha256.update(&buffer[..length]);
            sha1.update(&buffer[..length]);
        }
        let entry =
            Self { mode, size, sha256: hex(&sha256.finalize()), sha1: hex(&sha1.finalize()) };
        (reader.limit() == 1).then_some(entry).ok_or_else(changing)
    }
}

/// Git's mode, the size and the content. A link's content is its target.
fn open(path: &Path, kind: FileType) -> io::Result<(u32, u64, Box<dyn Read>)> {
    let content = match kind {
        FileType::RegularFile => {
            let file = disk::open(path)?;
            let metadata = file.metadata()?;
            let mode = if metadata.permissions().mode() & 0o100 == 0 { 0o100644 } else { 0o100755 };
            return Ok((mode, metadata.len(), Box::new(file)));
        }
        FileType::Symlink => path.read_link()?.into_os_string().into_encoded_bytes(),
        _ => Vec::new(),
    };
    Ok((kind.as_raw_mode(), content.len() as u64, Box::new(io::Cursor::new(content))))
}

fn changing() -> io::Error {
    io::Error::other("it changed while it was read")
}

fn unbound(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Unbound { path: Path::new(".").join(path), cause }
}
