//! Judges changes in the host's own `/tmp` and `/dev/shm`, where a run has only what it made.

use std::io;
use std::path::Path;

use rustix::fs::FileType;

use crate::admit::policy::PathRules;
use crate::sandbox::backend::HostTmp;
use crate::sandbox::broker::Change;

/// A name that a rule mentions is left to that rule, even while it is absent.
pub fn may_take(tmp: &HostTmp, rules: &PathRules, path: &Path) -> bool {
    tmp.owns(path)
        || tmp.is_free(path) && rules.at(path).is_empty() && rules.beneath(path).is_empty()
}

pub fn allows(tmp: &HostTmp, rules: &PathRules, change: &Change) -> bool {
    // A host program that uses a fixed name there would follow the link.
    let may_be = |path: &Path, kind| {
        may_take(tmp, rules, path) && (kind != FileType::Symlink || path.parent() != Some(&tmp.top))
    };
    match *change {
        Change::Create { at, kind } => may_be(at.path, kind),
        Change::Write { at } | Change::Metadata { at } | Change::Remove { at, .. } => {
            tmp.owns(at.path)
        }
        Change::Rename { from, to, kind, exchange } => {
            tmp.owns(from.path)
                && may_be(to.path, kind)
                && (!exchange || may_be(from.path, super::rules::kind_of(to)))
        }
        Change::Link { from, to } => {
            from.is_none_or(|from| tmp.owns(from.path))
                && may_be(to.path, from.map_or(FileType::RegularFile, super::rules::kind_of))
        }
    }
}

pub fn record(tmp: &HostTmp, change: &Change) -> io::Result<()> {
    match *change {
        Change::Remove { at, .. } => tmp.changed(at.path, false),
        Change::Rename { from, to, exchange, .. } => {
            tmp.changed(from.path, exchange).and(tmp.changed(to.path, true))
        }
        _ => tmp.changed(super::rules::target(change).path, true),
    }
}
