//! The entries of git's index, versions 2 to 4, as `gitformat-index(5)` lays them out.

use std::io;
use std::path::Path;

use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::disk;

const MAX_BYTES: u64 = 1 << 30;
const MAX_PATH: usize = 4096;
const HEADER: usize = 12;
/// Times, device, inode, mode, owner and size.
const STAT: usize = 40;
const ASSUME_UNCHANGED: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const SUBMODULE: u32 = 0o160000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha1,
    Sha256,
}

impl Hash {
    pub fn length(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }
}

pub struct Index {
    bytes: Vec<u8>,
    hash: Hash,
}

pub struct Entry<'a> {
    pub path: &'a [u8],
    mode: u32,
    pub id: &'a [u8],
    flags: u16,
    flags_at: usize,
}

impl Entry<'_> {
    pub fn is_submodule(&self) -> bool {
        self.mode == SUBMODULE
    }

    pub fn is_assumed_unchanged(&self) -> bool {
        self.flags & ASSUME_UNCHANGED != 0
    }
}

impl Index {
    pub fn read(path: &Path, hash: Hash) -> io::Result<Self> {
        Ok(Self { bytes: disk::read(path, MAX_BYTES)?, hash })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Shows each entry, and returns where they end, or `None` when this is no index.
    pub fn visit(&self, mut each: impl FnMut(&Entry)) -> Option<usize> {
        let bytes = self.body()?;
        let version = number(bytes.strip_prefix(b"DIRC")?, 0).filter(|v| (2..=4).contains(v))?;
        let (mut at, mut path) = (HEADER, Vec::new());
        for _ in 0..number(bytes, 8)? {
            let (start, flags_at) = (at, at + STAT + self.hash.length());
            let flags = u16::from_be_bytes(*bytes.get(flags_at..)?.first_chunk()?);
            at = flags_at + if flags & EXTENDED == 0 { 2 } else { 4 };
            // Version 4 spells a path as a change to the one before.
            let dropped = if version == 4 { varint(bytes, &mut at)? } else { path.len() };
            path.truncate(path.len().checked_sub(dropped)?);
            let rest = bytes.get(at..)?;
            let length = rest.iter().position(|byte| *byte == 0)?;
            path.extend_from_slice(&rest[..length]);
            // Git goes by the stated length, so the two readings must agree.
            if path.len() > MAX_PATH || usize::from(flags & 0xfff) != path.len().min(0xfff) {
                return None;
            }
            at += length + 1;
            if version < 4 {
                at = start + (at - start).next_multiple_of(8);
            }
            let (mode, id) = (number(bytes, start + 24)?, &bytes[start + STAT..flags_at]);
            each(&Entry { path: &path, mode, id, flags, flags_at });
        }
        (at <= bytes.len()).then_some(at)
    }

    /// A digest of what is staged, which a mere refresh of the index leaves the same.
    pub fn staged(&self) -> Option<Vec<u8>> {
        let mut digest = Sha256::new();
        self.visit(|entry| {
            let kind = entry.mode | u32::from(entry.flags & STAGE) << 16;
            [entry.path, b"\0", &kind.to_be_bytes(), entry.id]
                .iter()
                .for_each(|b| digest.update(b));
        })?;
        Some(digest.finalize().to_vec())
    }

    /// The same entries, with git told to assume unchanged exactly those that `assume` picks.
    /// Extensions go, since a forged one could make a commit differ from the entries. An index that
    /// needs one to make sense gives `None`, except for the bare mark of a sparse index.
    pub fn rewritten(&self, mut assume: impl FnMut(&Entry) -> bool) -> Option<Self> {
        let mut bytes = self.bytes.clone();
        let end = self.visit(|entry| {
            let flag = if assume(entry) { ASSUME_UNCHANGED } else { 0 };
            let flags = entry.flags & !ASSUME_UNCHANGED | flag;
            bytes[entry.flags_at..][..2].copy_from_slice(&flags.to_be_bytes());
        })?;
        bytes.truncate(end);
        let mut extensions = &self.body()?[end..];
        while !extensions.is_empty() {
            let (extension, rest) =
                extensions.split_at_checked(8 + number(extensions, 4)? as usize)?;
            match extension {
                b"sdir\0\0\0\0" => bytes.extend_from_slice(extension),
                [b'A'..=b'Z', ..] => {}
                _ => return None,
            }
            extensions = rest;
        }
        match self.hash {
            Hash::Sha1 => bytes.extend(Sha1::digest(&bytes)),
            Hash::Sha256 => bytes.extend(Sha256::digest(&bytes)),
        }
        Some(Self { bytes, hash: self.hash })
    }

    fn body(&self) -> Option<&[u8]> {
        self.bytes.get(..self.bytes.len().checked_sub(self.hash.length())?)
    }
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
            let index = made_by_git(version);
            let marked = index.rewritten(|entry| entry.path == b"b").unwrap();
            let mut seen = Vec::new();
            marked
                .visit(|entry| seen.push((entry.path.len(), entry.is_assumed_unchanged())))
                .unwrap();
            assert_eq!(seen, [(4, false), (202, false), (1, true), (1, false)]);
            assert_eq!(marked.staged(), index.staged());
        }
    }

    #[test]
    fn a_damaged_index_is_refused_or_rewritten_to_one_that_reads() {
        crate::fuzz::bytes(&["3", "4"].map(|version| made_by_git(version).bytes), 6000, |bytes| {
            let rewritten = Index { bytes: bytes.to_vec(), hash: Hash::Sha1 }.rewritten(|_| true);
            rewritten.inspect(|index| assert!(index.visit(|_| {}).is_some())).is_some()
        });
    }
}
