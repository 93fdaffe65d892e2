//! What becomes of an index that a task installs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use super::GitGuard;
use super::files::{self, Checked, exists};
use super::history::Version;
use super::place::{Owner, Place};
use super::refusal::{Refusal, ensure};
use crate::profiles::git::{Entry, Index, Marks};

impl GitGuard {
    pub(super) fn check_index(&mut self, place: &Place, new: Vec<u8>) -> Result<Checked, Refusal> {
        let hash = self.hash(place)?;
        let mut entries = Index { bytes: new, hash }.entries().ok_or(Refusal::Index)?;
        ensure(entries.iter().all(Entry::is_in_worktree), Refusal::Malformed)?;
        let top = self.worktree(place).ok_or(Refusal::OtherWorktree)?;
        if place.owner == Owner::Task {
            self.mark_unwritten(&top, &place.private, hash, &mut entries);
            let mut gitlinks = entries.iter().filter(|entry| entry.is_gitlink());
            return match gitlinks.find(|entry| !self.guards(&top.join(entry.path()))) {
                Some(entry) => Err(Refusal::Gitlink(top.join(entry.path()))),
                None => Ok(Index::of(&entries, hash)?.bytes.into()),
            };
        }
        let (old, written) = match files::read(&place.path())? {
            old if old.is_empty() => (Vec::new(), SystemTime::now()),
            old => (
                Index { bytes: old, hash }.entries().ok_or(Refusal::Index)?,
                place.path().symlink_metadata()?.modified()?,
            ),
        };
        self.put_back(&top, &old, &mut entries)?;
        self.take_marks_off(&top, &old, &mut entries);
        let modified = self.distrust(&top, &old, &mut entries, written);
        self.mark_unwritten(&top, &place.private, hash, &mut entries);
        Ok(Checked { content: Index::of(&entries, hash)?.bytes, modified: Some(modified) })
    }

    /// A protected path or a new submodule is staged only in a version that trusted history holds,
    /// as a checkout does. Otherwise its entry stays as it was, so that `git add -A` works.
    fn put_back(&mut self, top: &Path, old: &[Entry], new: &mut Vec<Entry>) -> Result<(), Refusal> {
        let is_guarded = |entry: &Entry, other: &[Entry]| match find(other, entry) {
            Some(other) if other.is_same_version(entry) => false,
            other => {
                let is_new_gitlink = entry.is_gitlink() && !other.is_some_and(Entry::is_gitlink);
                is_new_gitlink
                    || self.layout.keeps_from_commits(entry.path())
                        && !self.is_as_on_disk(top, entry.path(), &entry.version())
            }
        };
        let changed: Vec<_> = new.iter().filter(|it| is_guarded(it, old)).cloned().collect();
        let gone = old
            .iter()
            .filter(|it| find(new, it).is_none() && self.layout.keeps_from_commits(it.path()));
        let mut stale: BTreeMap<_, Option<Version>> = gone.map(|it| (it.path(), None)).collect();

        let paths: Vec<_> = changed.iter().map(Entry::path).collect();
        let known = self.history()?.known_edits(&paths)?;
        let mut refused = Vec::new();
        for entry in &changed {
            let (path, version) = (entry.path(), entry.version());
            // A secret is hidden only while git does not track it.
            let is_hidden = self.layout.rules.hides(&top.join(path));
            let reveals =
                is_hidden && exists(&top.join(path)) && !old.iter().any(|it| it.path() == path);
            // In an output directory the task could plant a repository with any settings.
            let is_open = entry.is_gitlink() && !self.guards(&top.join(path));
            if reveals
                || is_open
                || !known.iter().any(|edit| edit.path == path && edit.new == version)
            {
                refused.push(path);
            } else if !entry.is_gitlink() {
                stale.insert(path, Some(version));
            }
        }
        if !refused.is_empty() {
            new.retain(|entry| !refused.contains(&entry.path()));
            new.extend(old.iter().filter(|entry| refused.contains(&entry.path())).cloned());
            new.sort_by(|one, other| one.key().cmp(&other.key()));
        }
        stale.retain(|path, now| {
            !refused.contains(path) && (now.is_some() || exists(&top.join(path)))
        });
        self.notes.unstaged.extend(refused.iter().map(|path| top.join(path)));
        for (path, now) in stale {
            let before = || old.iter().find(|it| it.path() == path).map(Entry::version);
            // What is protected only at the workspace's root is written in another worktree.
            let entry = changed.iter().find(|entry| entry.path() == path);
            let is_written = entry.is_some_and(|entry| self.match_files(top, &[entry]) == [true]);
            let stale = &mut self.notes.checkouts.entry(top.to_owned()).or_default().stale;
            if is_written {
                stale.remove(&top.join(path));
            } else {
                stale.entry(top.join(path)).or_insert_with(|| (before(), None)).1 = now;
            }
        }
        Ok(())
    }

    /// Leaves only the marks that were there.
    fn take_marks_off(&self, top: &Path, old: &[Entry], new: &mut [Entry]) {
        let is_sparse =
            old.iter().any(|it| it.marks.skip && !self.layout.is_restricted(&top.join(it.path())));
        for entry in new {
            entry.marks = match find(old, entry) {
                Some(Entry { marks, .. }) => Marks {
                    assume: marks.assume && entry.marks.assume,
                    skip: marks.skip && entry.marks.skip,
                },
                // A sparse checkout leaves new files out.
                None if is_sparse && !exists(&top.join(entry.path())) => {
                    Marks { assume: false, ..entry.marks }
                }
                None => Marks::default(),
            };
        }
    }
}

pub(super) fn find<'a>(sorted: &'a [Entry], like: &Entry) -> Option<&'a Entry> {
    sorted.binary_search_by(|entry| entry.key().cmp(&like.key())).ok().map(|at| &sorted[at])
}
