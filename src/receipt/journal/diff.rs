//! The lines that a run changed.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::changes::Changes;
use super::files::{self, Cursor};
use super::record::{Content, Stamp};
use super::retimed::Retimed;
use super::saved::Saved;
use super::tree::Id;
use crate::admit::approval::unified;
use crate::admit::policy::is_secret;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BYTES: usize = 64 << 20;
/// After this, diffs are still true but no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(5);

impl Saved {
    /// [`Saved::changes`], each with a unified diff or a line in parentheses on why it has none.
    pub fn changes_with_diffs(&self) -> Changes {
        let (mut cursor, deadline) = (Cursor::new(self.root.as_fd()), Instant::now() + TIMEOUT);
        let (retimed, mut total) = (Retimed::load(&self.store, &self.workspace), 0);
        Changes::with_diffs(&self.tree, usize::MAX, |id, path| {
            let node = &self.tree[id];
            let mut text = match (&node.old, node.end) {
                (Some(old), Some(end)) if node.attached && old.stamp.mode != end.mode => {
                    format!("(mode {:o} to {:o})\n", old.stamp.mode & 0o7777, end.mode & 0o7777)
                }
                _ => String::new(),
            };
            if !node.is_dir && (node.written || node.is_made() || !node.attached) {
                let lines = match total > MAX_BYTES {
                    true => Err(io::Error::other("the diff is too long already")),
                    false => {
                        self.sides(id, path, &mut cursor, &retimed).and_then(|(before, after)| {
                            unified(&before, &after, deadline)
                                .ok_or_else(|| io::Error::other("it is binary"))
                        })
                    }
                };
                text += &lines.unwrap_or_else(|why| format!("(not shown: {why})\n"));
            }
            total += text.len();
            if text.is_empty() { None } else { Some(text) }
        })
    }

    fn sides(
        &self,
        id: Id,
        path: &Path,
        cursor: &mut Cursor,
        retimed: &Retimed,
    ) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let node = &self.tree[id];
        if is_secret(path) || is_secret(&self.tree.old_path(id)) {
            return Err(io::Error::other("it may hold secrets"));
        }
        let before = match &node.old {
            None => Vec::new(),
            Some(old) if !old.is_whole() => {
                return Err(io::Error::other("the old file was not kept"));
            }
            Some(old) => match &old.content {
                Content::Kept(number) => read(files::read_kept(self.dir.as_fd(), *number)?)?,
                other => target(other),
            },
        };
        if !node.attached {
            return Ok((before, Vec::new()));
        }
        let changed = || io::Error::other("it has changed since");
        let file = cursor
            .open(path)
            .map_err(|error| if files::is_absent(&error) { changed() } else { error })?;
        if node.end.is_some_and(|end| !retimed.is_same(Stamp::of(&file.stat), end)) {
            return Err(changed());
        }
        let after = if file.kind().is_file() {
            read(file.read()?)?
        } else {
            target(&file.describe()?.content)
        };
        Ok((before, after))
    }
}

fn target(content: &Content) -> Vec<u8> {
    match content {
        Content::Target(target) => [b"-> ", target.as_bytes(), b"\n"].concat(),
        _ => Vec::new(),
    }
}

fn read(file: std::fs::File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 1 MiB")),
    }
}
