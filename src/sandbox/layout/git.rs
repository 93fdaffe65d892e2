//! The workspace's repository in a layout: which of its paths no commit may change, and how the
//! task sees its git directory.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{Stat, lstat};

use super::Layout;
use crate::admit::policy::{AccessKind, BuiltIn, Grants, Origin, PathRule, PathStatus};
use crate::contract::Git;
use crate::disk;
use crate::paths::Within;
use crate::profiles::git::{Index, Marks, Repository};
use crate::profiles::{Mount, MountKind};

#[derive(Clone, Debug)]
pub struct GitView {
    pub repository: Repository,
    /// Whether the task has `git: commit`.
    pub commits: bool,
    agent_protected: Vec<Origin>,
    /// What is hidden or cleaned and may be tracked, from the top of the working tree.
    masked: Vec<PathBuf>,
    copies: Vec<PathBuf>,
    last_index: Arc<Mutex<Option<LastIndex>>>,
}

/// The index as it was last shown, with the files that it was made from.
#[derive(Debug)]
struct LastIndex {
    stamps: Vec<(PathBuf, Option<[i64; 3]>)>,
    shown: Option<Vec<u8>>,
}

fn stamp(path: &Path) -> Option<[i64; 3]> {
    let found = path.symlink_metadata().ok()?;
    Some([found.ino() as i64, found.ctime(), found.ctime_nsec()])
}

impl GitView {
    pub(super) fn new(repository: Repository, grants: &Grants, layout: &Layout) -> Self {
        let (commits, agent_protected) =
            (grants.git == Git::Commit, grants.agent_protected.clone());
        let is_masked = |mount: &&Mount| {
            matches!(mount.kind, MountKind::Hidden | MountKind::File(_))
                && mount.path.is_within(&layout.workspace)
                && !mount.path.is_within(&repository.common)
                // These are hidden only while git does not track them.
                && mount.origin != Origin::BuiltIn(BuiltIn::Secrets)
        };
        let masked = layout.mounts.iter().filter(is_masked);
        let masked = masked.filter_map(|it| it.path.strip_prefix(&repository.top).ok());
        let (masked, mut copies) = (Vec::from_iter(masked.map(Path::to_owned)), Vec::new());
        if commits || !masked.is_empty() || !repository.prefix.is_empty() {
            copies.push(repository.private.join("index"));
        }
        if commits {
            copies.push(repository.common.join("info/exclude"));
        }
        copies.retain(|path| !layout.rules.allows(path, AccessKind::Write));
        Self { repository, commits, agent_protected, masked, copies, last_index: Arc::default() }
    }

    /// Whether git inside would take the tracked `path` for changed or deleted.
    fn is_unseen(&self, path: &Path) -> bool {
        !path.as_os_str().as_encoded_bytes().starts_with(&self.repository.prefix)
            || self.masked.iter().any(|masked| path.is_within(masked))
    }
}

impl Layout {
    /// Whether a rule protects or hides `path`. A task may commit what it merely cannot write.
    pub fn is_restricted(&self, path: &Path) -> bool {
        match self.rules.decide(path, AccessKind::Write).status {
            PathStatus::Allowed => false,
            PathStatus::Protected | PathStatus::Hidden => true,
            _ => !self.restrictions(path).is_empty(),
        }
    }

    /// The rules that protect or hide `path`.
    pub fn restrictions(&self, path: &Path) -> Vec<&PathRule> {
        let by_name = self.rules.names().covering(path).into_iter().map(|(_, found)| found.rule);
        let all = path.ancestors().flat_map(|above| self.rules.at(above)).chain(by_name);
        all.filter(|rule| !rule.access.grants()).collect()
    }

    /// Whether only `agent.protected_paths` protects `path`. That stops edits by hand, so the file
    /// may be committed as it is, like a lock file that a declared task has renewed.
    pub fn commits_as_is(&self, path: &Path) -> bool {
        let Some(git) = self.git.as_ref().filter(|git| !git.agent_protected.is_empty()) else {
            return false;
        };
        let rules = self.restrictions(path);
        !rules.is_empty() && rules.iter().all(|rule| git.agent_protected.contains(&rule.origin))
    }

    /// Whether no commit may change `path`, which is from the top of the working tree.
    pub fn keeps_from_commits(&self, path: &Path) -> bool {
        let Some(git) = &self.git else { return true };
        let whole = git.repository.top.join(path);
        path.is_absolute()
            || !disk::has_no_dotdot(path)
            || git.is_unseen(path)
            || self.is_restricted(&whole)
            || self.rules.leads_to_restricted(&whole)
    }

    /// Whether `path` is a git directory's `refs`, or is in it no deeper than people name refs.
    pub(in crate::sandbox) fn is_among_refs(&self, path: &Path) -> bool {
        const MAX_DEPTH: usize = 16;
        let is_gits = |dir: &Path| {
            dir.iter().any(|name| name == ".git")
                || self.git.as_ref().is_some_and(|git| dir.is_within(&git.repository.common))
        };
        let top =
            path.ancestors().enumerate().filter(|(_, it)| it.ends_with("refs") && is_gits(it));
        top.last().is_some_and(|(depth, _)| depth <= MAX_DEPTH)
    }

    /// The files of the git directory that the task may have to see in another form.
    pub(in crate::sandbox) fn git_copies(&self) -> &[PathBuf] {
        self.git.as_ref().map_or(&[], |git| &git.copies)
    }

    /// What the task gets now of one of them. `None` when the real one serves.
    pub(in crate::sandbox) fn git_copy(&self, path: &Path) -> Option<Vec<u8>> {
        let git = self.git.as_ref().filter(|git| git.copies.iter().any(|it| it == path))?;
        if path.ends_with("index") { self.shown_index(git, path) } else { self.excludes(git, path) }
    }

    /// Git ignores the protected paths. Then `git add -A` passes over an untracked one, and one that
    /// a checkout had to leave behind is not in the way of the next.
    fn excludes(&self, git: &GitView, path: &Path) -> Option<Vec<u8>> {
        let mut text = disk::read(path, disk::MAX_TEXT_BYTES).ok()?;
        let kept = self.rules.beneath(&self.workspace).iter().filter(|it| !it.access.grants());
        let is_ignored = |path: &Path| self.is_restricted(path) && !self.commits_as_is(path);
        for rule in kept.filter(|it| it.path != self.workspace && is_ignored(&it.path)) {
            text.extend(b"\n/");
            for byte in rule.path.strip_prefix(&git.repository.top).ok()?.as_os_str().as_bytes() {
                match byte {
                    b'\n' => text.push(b'?'),
                    b'*' | b'?' | b'[' | b'\\' | b' ' => text.extend([b'\\', *byte]),
                    _ => text.push(*byte),
                }
            }
        }
        Some(text)
    }

    /// The index, in which no file looks changed that the task cannot see as it is. If the task
    /// commits, nor does a protected one that you have edited, or that a checkout has left stale.
    fn shown_index(&self, git: &GitView, path: &Path) -> Option<Vec<u8>> {
        let mut last = git.last_index.lock().ok()?;
        if let Some(last) = &*last
            && last.stamps.iter().all(|(path, old)| stamp(path) == *old)
        {
            return last.shown.clone();
        }
        let (mut stamps, written) = (vec![(path.to_owned(), stamp(path))], lstat(path).ok()?);
        let index = git.repository.index().ok()?;
        let (mut entries, mut differs) = (index.entries()?, false);
        for entry in entries.iter_mut().filter(|entry| !entry.is_conflict()) {
            let is_masked = if git.is_unseen(entry.path()) {
                true
            } else if git.commits && self.keeps_from_commits(entry.path()) {
                let file = git.repository.top.join(entry.path());
                stamps.push((file.clone(), stamp(&file)));
                match lstat(&file).map(|stat| self.as_seen(stat)) {
                    Ok(stat) if entry.describes(&stat) => {
                        // Inside, the file may seem to have another owner.
                        let before = entry.clone();
                        entry.describe(&stat);
                        differs |= *entry != before;
                        continue;
                    }
                    _ if !entry.is_stale() && self.commits_as_is(&file) => continue,
                    // A mark would stop the next checkout of it, so git is made to trust the entry.
                    Ok(stat) => !entry.describe(&stat) || stat.st_mtime >= written.st_mtime,
                    Err(_) => true,
                }
            } else {
                continue;
            };
            if is_masked {
                entry.marks = Marks { assume: true, skip: true };
            }
            differs = true;
        }
        let shown = if differs { Some(Index::of(&entries, index.hash).ok()?.bytes) } else { None };
        last.insert(LastIndex { stamps, shown }).shown.clone()
    }

    fn as_seen(&self, mut stat: Stat) -> Stat {
        for (id, number) in
            [(self.identity.user, &mut stat.st_uid), (self.identity.group, &mut stat.st_gid)]
        {
            if *number == id.outside {
                *number = id.inside;
            }
        }
        stat
    }

    /// Whether `path` is where new settings wait to be renamed, with any credentials in them.
    pub(super) fn is_pending_config(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        (name == b"config.lock" || name.starts_with(b".draft-"))
            && self.cleaned.iter().any(|(cleaned, _)| *cleaned == path.with_file_name("config"))
    }
}
