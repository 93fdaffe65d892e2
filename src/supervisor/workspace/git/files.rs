//! Files that a task may still hold open. What it wrote is judged and installed as a copy, on an
//! inode that it never had.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{CWD, OFlags};

use crate::digest::random_hex;
use crate::disk::{self, Dir};
pub use crate::file_id::FileId;
use crate::profiles::git::MAX_INDEX_BYTES;

/// A file's checked content, and what it is installed with.
pub struct Checked {
    pub content: Vec<u8>,
    pub modified: Option<SystemTime>,
}

impl From<Vec<u8>> for Checked {
    fn from(content: Vec<u8>) -> Self {
        Self { content, modified: None }
    }
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The content of a file in a git directory. An absent one is empty.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    match disk::read(path, MAX_INDEX_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

/// The whole of a small file that has lost its name.
pub fn read_unnamed(file: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; file.metadata()?.len().min(disk::MAX_TEXT_BYTES) as usize];
    file.read_exact_at(&mut content, 0).map(|()| content)
}

/// The directory that holds `path`, reached through no link, and the name in it.
pub fn parent(path: &Path) -> io::Result<(Dir, &std::ffi::OsStr)> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((Dir::reopen(disk::open_without_links(CWD, dir, flags)?)?, name))
}

pub fn remove(path: &Path) -> io::Result<()> {
    parent(path).and_then(|(dir, name)| dir.remove(name))
}

/// Puts a new file in place of `path`. It has the old one's mode, but cannot be run.
pub fn replace(
    path: &Path,
    mut content: impl Read,
    modified: Option<SystemTime>,
) -> io::Result<()> {
    let ((dir, name), draft) = (parent(path)?, format!(".draft-{}", random_hex::<8>()));
    let mode = dir.stat(name)?.st_mode & 0o666 | 0o400;
    let mut file = dir.create(&draft)?;
    let mut install = || {
        file.set_permissions(Permissions::from_mode(mode))?;
        io::copy(&mut content, &mut file)?;
        modified.map_or(Ok(()), |at| file.set_modified(at))?;
        dir.rename(&draft, name)
    };
    // The first error is the one to report.
    install().inspect_err(|_| drop(dir.remove(&draft)))
}

/// Puts a copy in place of `path`, and opens it.
pub fn seal(path: &Path) -> io::Result<File> {
    let file = disk::open(path)?;
    let metadata = file.metadata()?;
    // Git makes no such file, and its copy would fill the disk.
    if metadata.len() > MAX_INDEX_BYTES + 1000 * 512 * metadata.blocks() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    replace(path, file.take(metadata.len()), None)?;
    disk::open(path)
}
