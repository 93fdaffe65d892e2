//! The entries of git's index, versions 2 to 4, as `gitformat-index(5)` lays them out.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Stat;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::disk;

pub const MAX_INDEX_BYTES: u64 = 1 << 30;
const MAX_PATH: usize = 4096;
const HEADER: usize = 12;
/// Times, device, inode, mode, owner and size.
const STAT: usize = 40;
const MODE_AT: usize = 24;
const ASSUME_UNCHANGED: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const LENGTH: u16 = 0xfff;
/// These two are among the extended flags.
const SKIP_WORKTREE: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;
const GITLINK: u32 = 0o160000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha1,
    Sha256,
}

impl Hash {
    pub fn length(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }

    pub fn of(self, content: impl Read) -> io::Result<Vec<u8>> {
        if self == Self::Sha1 { digest::<Sha1>(content) } else { digest::<Sha256>(content) }
    }
}

fn digest<D: Digest>(mut content: impl Read) -> io::Result<Vec<u8>> {
    let (mut digest, mut buffer) = (D::new(), [0; 16 << 10]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(digest.finalize().to_vec()),
            length => digest.update(&buffer[..length]),
        }
    }
}

pub struct Index {
    pub bytes: Vec<u8>,
    pub hash: Hash,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub path: Vec<u8>,
    pub id: Vec<u8>,
    pub marks: Marks,
    stat: Vec<u8>,
    stage: u16,
    is_intent: bool,
}

/// Either one keeps git from looking at the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub assume: bool,
    pub skip: bool,
}

impl Entry {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// What an index is sorted by.
    pub fn key(&self) -> (&[u8], u16) {
        (&self.path, self.stage)
    }

    /// Its mode and id, as git prints them.
    pub fn version(&self) -> String {
        format!("{:06o} {}", self.field(MODE_AT), crate::digest::hex(&self.id))
    }

    pub fn is_same_version(&self, other: &Self) -> bool {
        self.id == other.id && self.field(MODE_AT) == other.field(MODE_AT)
    }

    pub fn is_gitlink(&self) -> bool {
        self.field(MODE_AT) & libc::S_IFMT == GITLINK
    }

    pub fn is_conflict(&self) -> bool {
        self.stage != 0
    }

    pub fn modified_seconds(&self) -> u32 {
        self.field(8)
    }

    /// Whether it has the time, inode and size of the file that has this `stat`.
    pub fn describes(&self, stat: &Stat) -> bool {
        let fields = fields(stat);
        [0, 2, 5, 9].into_iter().all(|index| self.field(4 * index) == fields[index])
    }

    /// Gives it this `stat`, but for the mode. Returns whether that agrees anyway.
    pub fn describe(&mut self, stat: &Stat) -> bool {
        let (mut fields, mode) = (fields(stat), self.field(MODE_AT));
        fields[MODE_AT / 4] = mode;
        self.stat = fields.into_iter().flat_map(u32::to_be_bytes).collect();
        (stat.st_mode ^ mode) & (libc::S_IFMT | libc::S_IXUSR) == 0
    }

    /// Whether it never described a file, as when a checkout had to leave the file as it was.
    pub fn is_stale(&self) -> bool {
        self.modified_seconds() == 0
    }

    /// Makes git compare the file's content.
    pub fn forget_stat(&mut self) {
        self.stat[..MODE_AT].fill(0);
        self.stat[MODE_AT + 4..].fill(0);
    }

    /// Git checks a path when it is added, and trusts it when it is checked out.
    pub fn is_in_worktree(&self) -> bool {
        // A sparse index has entries for directories.
        let mut steps = self.path.strip_suffix(b"/").unwrap_or(&self.path).split(|it| *it == b'/');
        steps.all(|step| !matches!(step, b"" | b"." | b"..") && !step.eq_ignore_ascii_case(b".git"))
    }

    fn field(&self, at: usize) -> u32 {
        number(&self.stat, at).unwrap_or_default()
    }

    fn extended_flags(&self) -> u16 {
        flag(self.marks.skip, SKIP_WORKTREE) | flag(self.is_intent, INTENT_TO_ADD)
    }
}

impl Index {
    pub fn read(path: &Path, hash: Hash) -> io::Result<Self> {
        Ok(Self { bytes: disk::read(path, MAX_INDEX_BYTES)?, hash })
    }

    /// Shows each entry, and returns where they end, or `None` when this is no index.
    pub fn visit(&self, mut each: impl FnMut(&Entry)) -> Option<usize> {
        let bytes = self.body()?;
        let version = number(bytes.strip_prefix(b"DIRC")?, 0).filter(|v| (2..=4).contains(v))?;
        let short = |at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let (mut at, mut entry) = (HEADER, Entry::default());
        for _ in 0..number(bytes, 8)? {
            let (start, flags_at) = (at, at + STAT + self.hash.length());
            let flags = short(flags_at)?;
            let extended = if flags & EXTENDED == 0 { 0 } else { short(flags_at + 2)? };
            at = flags_at + if flags & EXTENDED == 0 { 2 } else { 4 };
            // Version 4 spells a path as a change to the one before.
            let path = &mut entry.path;
            let dropped = if version == 4 { varint(bytes, &mut at)? } else { path.len() };
            path.truncate(path.len().checked_sub(dropped)?);
            let rest = bytes.get(at..)?;
            let length = memchr::memchr(0, rest)?;
            path.extend_from_slice(&rest[..length]);
            // Git goes by the stated length, so the two readings must agree.
            if path.len() > MAX_PATH || flags & LENGTH != stated_length(path) {
                return None;
            }
            at += length + 1;
            if version < 4 {
                at = start + (at - start).next_multiple_of(8);
            }
            bytes[start..start + STAT].clone_into(&mut entry.stat);
            bytes[start + STAT..flags_at].clone_into(&mut entry.id);
            let (assume, skip) = (flags & ASSUME_UNCHANGED != 0, extended & SKIP_WORKTREE != 0);
            (entry.marks, entry.stage) = (Marks { assume, skip }, flags & STAGE);
            entry.is_intent = extended & INTENT_TO_ADD != 0;
            each(&entry);
        }
        (at <= bytes.len()).then_some(at)
    }

    /// `None` also when they are out of order, or need an extension to make sense, as those of a
    /// split index do.
    pub fn entries(&self) -> Option<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut extensions = &self.body()?[self.visit(|entry| entries.push(entry.clone()))?..];
        while let Some(name) = extensions.get(..4) {
            if !name[0].is_ascii_uppercase() && name != b"sdir" {
                return None;
            }
            extensions = extensions.get(8 + number(extensions, 4)? as usize..)?;
        }
        entries.is_sorted_by(|one, other| one.key() < other.key()).then_some(entries)
    }

    /// A digest of what is staged, which a mere refresh of the index leaves the same.
    pub fn staged(&self) -> Option<Vec<u8>> {
        let mut digest = Sha256::new();
        self.visit(|entry| {
            let kind = entry.field(MODE_AT) | u32::from(entry.stage) << 16;
            for part in [&entry.path[..], b"\0", &kind.to_be_bytes(), &entry.id] {
                digest.update(part);
            }
        })?;
        Some(digest.finalize().to_vec())
    }

    /// An index of version 2 or 3. It has no cache, since a forged one could make a commit differ
    /// from the entries, or hide an edit.
    pub fn of(entries: &[Entry], hash: Hash) -> io::Result<Self> {
        let version = if entries.iter().any(|it| it.extended_flags() != 0) { 3 } else { 2 };
        let mut bytes =
            [*b"DIRC", u32::to_be_bytes(version), (entries.len() as u32).to_be_bytes()].concat();
        for entry in entries {
            let (start, extended) = (bytes.len(), entry.extended_flags());
            let flags = flag(entry.marks.assume, ASSUME_UNCHANGED) | flag(extended != 0, EXTENDED);
            bytes.extend(entry.stat.iter().chain(&entry.id));
            bytes.extend((flags | entry.stage | stated_length(&entry.path)).to_be_bytes());
            if extended != 0 {
                bytes.extend(extended.to_be_bytes());
            }
            bytes.extend(&entry.path);
            bytes.resize(start + (bytes.len() + 1 - start).next_multiple_of(8), 0);
        }
        if entries.iter().any(|entry| entry.path.ends_with(b"/")) {
            bytes.extend(b"sdir\0\0\0\0");
        }
        bytes.extend(hash.of(bytes.as_slice())?);
        Ok(Self { bytes, hash })
    }

    fn body(&self) -> Option<&[u8]> {
        self.bytes.get(..self.bytes.len().checked_sub(self.hash.length())?)
    }
}

/// Git keeps the low 32 bits of each.
#[allow(clippy::unnecessary_cast, reason = "the types differ between architectures")]
fn fields(it: &Stat) -> [u32; 10] {
    let times =
        [it.st_ctime as u32, it.st_ctime_nsec as u32, it.st_mtime as u32, it.st_mtime_nsec as u32];
    let [a, b, c, d] = times;
    [
        a,
        b,
        c,
        d,
        it.st_dev as u32,
        it.st_ino as u32,
        it.st_mode,
        it.st_uid,
        it.st_gid,
        it.st_size as u32,
    ]
}

fn flag(is_set: bool, flag: u16) -> u16 {
    if is_set { flag } else { 0 }
}

fn stated_length(path: &[u8]) -> u16 {
    path.len().min(LENGTH.into()) as u16
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0;
    while value <= MAX_PATH {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
        value = (value + 1) << 7;
    }
    None
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn made_by_git(version: &str) -> Index {
        let dir = tempfile::tempdir().unwrap();
        let script = "git init -q && mkdir a && touch .env a/$(printf %0200d 0) b && git add . \
            && git write-tree && touch c && git add -N c && git update-index --index-version $0";
        let made = Command::new("sh").args(["-c", script, version]).current_dir(&dir).output();
        assert!(made.unwrap().status.success());
        Index::read(&dir.path().join(".git/index"), Hash::Sha1).unwrap()
    }

    #[test]
    fn every_version_gives_the_same_entries() {
        for version in ["3", "4"] {
            let mut entries = made_by_git(version).entries().unwrap();
            let seen: Vec<_> = entries.iter().map(|it| (it.path.len(), it.is_intent)).collect();
            assert_eq!(seen, [(4, false), (202, false), (1, false), (1, true)]);
            entries[2].marks = Marks { assume: true, skip: true };
            assert_eq!(Index::of(&entries, Hash::Sha1).unwrap().entries().unwrap(), entries);
        }
    }

    #[test]
    fn a_damaged_index_is_refused_or_written_back_the_same() {
        crate::fuzz::bytes(&["3", "4"].map(|version| made_by_git(version).bytes), 6000, |bytes| {
            let index = Index { bytes: bytes.to_vec(), hash: Hash::Sha1 };
            let Some(entries) = index.entries() else { return false };
            assert_eq!(Index::of(&entries, Hash::Sha1).unwrap().entries().unwrap(), entries);
            true
        });
    }

    #[test]
    fn paths_stay_in_the_working_tree() {
        let stays = |path: &str| Entry { path: path.into(), ..Entry::default() }.is_in_worktree();
        assert!(["a", ".github/x", "a/b/"].into_iter().all(stays));
        let others = ["", "/a", "../a", "a/../../b", ".git/hooks/x", "a/.GIT/config"];
        assert!(!others.into_iter().any(stays));
    }
}
