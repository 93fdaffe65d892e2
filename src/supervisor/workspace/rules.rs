//! Puts one change to the rule tree, under every name that it touches.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::admit::policy::{Access, AccessKind, BuiltIn, Origin, PathRules, PathStatus};
use crate::disk::Dir;
use crate::sandbox::broker::{Change, Entry};

/// The error is the path that may not be changed.
pub fn check(rules: &PathRules, change: &Change) -> Result<(), PathBuf> {
    match *change {
        Change::Create { at, kind: FileType::Directory }
        | Change::Remove { at, kind: FileType::Directory } => {
            if rules.allows_new_dir(at.path) {
                Ok(())
            } else {
                Err(at.path.into())
            }
        }
        Change::Create { at, kind } | Change::Remove { at, kind } => name(rules, at.path, kind),
        Change::Write { at } | Change::Metadata { at } => {
            name(rules, at.path, FileType::RegularFile)
        }
        // Under a second name, a restricted file would be open.
        Change::Link { from: Some(from), to } => {
            [from, to].iter().try_for_each(|it| name(rules, it.path, kind_of(from)))
        }
        Change::Link { from: None, to } => name(rules, to.path, FileType::Symlink),
        Change::Rename { from, to, kind, exchange } => {
            moved(rules, from, to, kind)?;
            match kind_of(to) {
                replaced if exchange => moved(rules, to, from, replaced),
                replaced => name(rules, to.path, replaced),
            }
        }
    }
}

/// The name that a change leaves behind, or takes away.
pub fn target<'a>(change: &Change<'a>) -> Entry<'a> {
    match *change {
        Change::Create { at, .. }
        | Change::Write { at }
        | Change::Metadata { at }
        | Change::Remove { at, .. } => at,
        Change::Rename { to, .. } | Change::Link { to, .. } => to,
    }
}

/// The other name that a change has.
pub fn source<'a>(change: &Change<'a>) -> Option<Entry<'a>> {
    match *change {
        Change::Rename { from, .. } => Some(from),
        Change::Link { from, .. } => from,
        _ => None,
    }
}

/// Whether `path` is hidden only for having the usual name of a secret.
pub fn is_secret(rules: &PathRules, path: &Path) -> bool {
    let decision = rules.decide(path, AccessKind::Read);
    decision.status == PathStatus::Hidden
        && decision.levels_up == 0
        && decision.by.is_some_and(|rule| rule.origin == Origin::BuiltIn(BuiltIn::Secrets))
}

/// Whether the change is to such a file, in a directory that the task may write.
pub fn is_own_secret(rules: &PathRules, change: &Change) -> bool {
    let path = target(change).path;
    !matches!(change, Change::Rename { .. } | Change::Link { .. })
        && is_secret(rules, path)
        && !rules.names().cover(path, Access::Protect)
        && path.parent().is_some_and(|dir| rules.allows(dir, AccessKind::Write))
}

fn name(rules: &PathRules, path: &Path, kind: FileType) -> Result<(), PathBuf> {
    // A symlink in place of `.github` would choose what `.github/workflows` is.
    let redirects = kind == FileType::Symlink && rules.leads_to_restricted(path);
    if redirects || !rules.allows(path, AccessKind::Write) { Err(path.into()) } else { Ok(()) }
}

pub fn kind_of(entry: Entry) -> FileType {
    let stat = rustix::fs::statat(entry.dir, entry.name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW);
    stat.map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode))
}

/// Everything in a directory moves with it, so each entry must be open under both of its names.
fn moved(rules: &PathRules, from: Entry, to: Entry, kind: FileType) -> Result<(), PathBuf> {
    let mut pending = vec![(PathBuf::new(), kind)];
    while let Some((rest, kind)) = pending.pop() {
        let [old, new] =
            [from.path, to.path].map(|top| top.iter().chain(&rest).collect::<PathBuf>());
        name(rules, &old, kind)?;
        name(rules, &new, kind)?;
        if kind.is_dir() && (rules.varies_beneath(&old) || rules.varies_beneath(&new)) {
            let list = || -> io::Result<_> {
                Dir::reopen(from.dir)?.child(Path::new(from.name).join(&rest))?.entries()
            };
            // What cannot be listed cannot be shown to be open.
            let entries = list().map_err(|_| old)?;
            pending.extend(entries.into_iter().map(|entry| (rest.join(entry.name), entry.kind)));
        }
    }
    Ok(())
}
