//! The workspace's repository in a layout: which of its paths no commit may change, and how the
//! task sees its index.

use std::path::{Path, PathBuf};

use super::Layout;
use crate::admit::policy::{Access, AccessKind, BuiltIn, Origin, PathStatus};
use crate::paths::Within;
use crate::profiles::git::{Index, Marks, Repository};
use crate::profiles::{Mount, MountKind};

#[derive(Clone, Debug)]
pub struct GitView {
    pub repository: Repository,
    /// Whether the task has `git: commit`.
    pub commits: bool,
    /// What is hidden or cleaned and may be tracked, from the top of the working tree.
    masked: Vec<PathBuf>,
}

impl GitView {
    pub(super) fn new(repository: Repository, commits: bool, layout: &Layout) -> Self {
        let is_masked = |mount: &&Mount| {
            matches!(mount.kind, MountKind::Hidden | MountKind::File(_))
                && mount.path.is_within(&layout.workspace)
                && !mount.path.is_within(&repository.common)
                // These are hidden only while git does not track them.
                && mount.origin != Origin::BuiltIn(BuiltIn::Secrets)
        };
        let masked = layout.mounts.iter().filter(is_masked);
        let masked = masked.filter_map(|it| it.path.strip_prefix(&repository.top).ok());
        Self { masked: masked.map(Path::to_owned).collect(), repository, commits }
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
            _ => {
                let mut above = path.ancestors().flat_map(|above| self.rules.at(above));
                above.any(|rule| !rule.access.grants())
                    || self.rules.names().cover(path, Access::Protect)
            }
        }
    }

    /// Whether no commit may change `path`, which is from the top of the working tree.
    pub fn keeps_from_commits(&self, path: &Path) -> bool {
        let Some(git) = &self.git else { return true };
        let whole = git.repository.top.join(path);
        path.is_absolute()
            || !crate::disk::has_no_dotdot(path)
            || git.is_unseen(path)
            || self.is_restricted(&whole)
            || self.rules.leads_to_restricted(&whole)
    }

    /// The index, if the task may have to see it in another form.
    pub(in crate::sandbox) fn marked_index_path(&self) -> Option<PathBuf> {
        let git = self.git.as_ref()?;
        let path = git.repository.private.join("index");
        let may_differ = git.commits || !git.masked.is_empty() || !git.repository.prefix.is_empty();
        (may_differ && !self.rules.allows(&path, AccessKind::Write)).then_some(path)
    }

    /// The index with git told not to look at the files that the task cannot see as they are, nor,
    /// if it commits, at those that it cannot change. `None` when the real one serves.
    pub(in crate::sandbox) fn marked_index(&self) -> Option<Vec<u8>> {
        let git = self.git.as_ref()?;
        let index = git.repository.index().ok()?;
        let (mut entries, mut marked) = (index.entries()?, false);
        for entry in entries.iter_mut().filter(|entry| !entry.is_conflict()) {
            if git.is_unseen(entry.path()) || git.commits && self.keeps_from_commits(entry.path()) {
                entry.marks = Marks { assume: true, skip: true };
                marked = true;
            }
        }
        if marked { Index::of(&entries, index.hash).ok().map(|it| it.bytes) } else { None }
    }

    /// Whether `path` is where new settings wait to be renamed, with any credentials in them.
    pub(super) fn is_pending_config(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        (name == b"config.lock" || name.starts_with(b".draft-"))
            && self.cleaned.iter().any(|(cleaned, _)| *cleaned == path.with_file_name("config"))
    }
}
