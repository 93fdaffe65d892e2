//! Lets git work on real git directories, under the rules of `policies/git.yaml`: nothing that
//! makes git run a program or find another directory changes, no object is altered or removed, and
//! no commit changes a protected path.
//!
//! A file that git obeys changes only by a rename. Its content is judged then, and the source is
//! swapped for a copy, since the task may still hold it open.

mod changes;
mod excuses;
mod files;
mod history;
mod nested;
mod notes;
mod objects;
mod place;
mod refs;
mod refusal;
mod remotes;
mod rules;
mod settings;
mod staging;
mod stat_cache;
mod unwritten;
mod worktrees;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType};

use self::files::FileId;
use self::history::History;
use self::notes::Notes;
pub use self::place::ByCommit;
use self::place::{Owner, Place};
pub use self::refusal::Refusal;
use self::rules::{Kind, is_listed, rules};
use self::unwritten::Unwritten;
use crate::admit::policy::{AccessKind, Grants, PathRule, Priority};
use crate::disk;
use crate::paths::Within;
use crate::profiles::git::{Config, Hash, Repository};
use crate::receipt::Journal;
use crate::sandbox::Layout;
use crate::sandbox::broker::{Caller, Change, Verdict};
use crate::supervisor::RunContext;
use crate::supervisor::confined_git::Git;
use crate::sys::lease::has_writer;

/// `Verdict::Deny` comes with what the receipt says of it.
pub type Decision = Result<Verdict, Refusal>;

pub struct GitGuard {
    layout: Arc<Layout>,
    /// Whether the task can reach one of the remotes, outside the workspace.
    fetches: bool,
    /// With `git: commit`.
    history: Option<History>,
    /// The task's own repositories, locks and temporary files.
    made: HashMap<FileId, Made>,
    /// Files that are written in place. Each stays empty while the task writes to an unnamed one.
    deferred: Vec<(Place, File)>,
    placeholders: Vec<(PathBuf, FileId)>,
    unwritten: Unwritten,
    after: After,
    /// What the change in hand removes or renames.
    leaving: Option<FileId>,
    thread: u32,
    notes: Notes,
    pub(super) journal: Option<Arc<Journal>>,
}

struct Made {
    path: PathBuf,
    thread: u32,
}

/// What is left to do once the broker has made the change.
#[derive(Default)]
enum After {
    #[default]
    Nothing,
    Record,
    /// The new file gets this content, whatever the task writes.
    Fill(Vec<u8>),
    Defer(Place),
    Placeholder,
    /// The copy may hold credentials.
    RemoveOnFailure(PathBuf),
}

impl GitGuard {
    /// Call it before the broker's thread gives up its rights.
    pub fn new(layout: Arc<Layout>, grants: &Grants, run: &RunContext) -> io::Result<Self> {
        let fetches = (layout.git.as_ref()).is_some_and(|git| {
            git.commits && remotes::are_in_reach(&git.repository, &layout, grants)
        });
        let history = match &layout.git {
            Some(git) if git.commits => {
                let depth = git.repository.prefix.iter().filter(|byte| **byte == b'/').count();
                Some(History::start(Git::beside(run), "../".repeat(depth).into(), fetches)?)
            }
            _ => None,
        };
        Ok(Self {
            layout,
            fetches,
            history,
            made: HashMap::new(),
            deferred: Vec::new(),
            placeholders: Vec::new(),
            unwritten: Unwritten::default(),
            after: After::Nothing,
            leaving: None,
            thread: 0,
            notes: Notes::default(),
            journal: run.journal.clone(),
        })
    }

    /// `None` leaves the change to the rule tree.
    pub fn check(&mut self, change: &Change, caller: &Caller) -> Option<Decision> {
        (self.after, self.leaving, self.thread) = (After::Nothing, None, caller.thread);
        self.install_deferred();
        let Some(decision) = self.dot_git(change).or_else(|| self.decide(change)) else {
            return self.check_outside(change, caller.thread).err().map(Err);
        };
        if let Change::Remove { at, .. } | Change::Rename { from: at, .. } = change {
            self.leaving = FileId::of(at.path);
        }
        Some(decision)
    }

    /// Whether git may be asked about `change`. No other sandbox can touch this one's temporary file.
    pub fn is_slow(&self, change: &Change) -> bool {
        let is_temp = |place: Place| place.owner == Owner::Workspace && place.kind() == Kind::Temp;
        matches!(change, Change::Rename { from, kind: FileType::RegularFile, exchange: false, .. }
            if self.history.is_some() && self.place(from.path).is_some_and(is_temp) && self.is_own(from.path))
    }

    /// Call it for every change that was not denied. After an error the task must not go on.
    pub fn done(&mut self, change: &Change, succeeded: bool) -> io::Result<()> {
        let (path, after) = (paths(change)[0], std::mem::take(&mut self.after));
        if !succeeded {
            return if let After::RemoveOnFailure(it) = after {
                files::remove(&it)
            } else {
                Ok(())
            };
        }
        if let Some(made) = self.leaving.take().and_then(|id| self.made.remove(&id))
            && matches!(change, Change::Rename { .. })
            && self.place(path).is_some_and(|place| place.kind() == Kind::Temp)
        {
            self.record(path, made.thread);
        }
        if let Change::Rename { from, to, kind: FileType::Directory, .. } = change {
            self.unwritten.moved(from.path, to.path);
        }
        match after {
            After::Nothing | After::RemoveOnFailure(_) => {}
            After::Record => self.record(path, self.thread),
            After::Fill(content) => drop(detach(path, &content)?),
            After::Defer(place) => self.deferred.push((place, detach(path, b"")?)),
            After::Placeholder => {
                if !path.is_dir() {
                    detach(path, b"")?;
                }
                self.placeholders.extend(FileId::of(path).map(|id| (path.to_owned(), id)));
            }
        }
        Ok(())
    }

    /// `None` leaves the answer to the rule tree.
    pub fn may_write(&self, path: &Path) -> Option<bool> {
        // An installer sets the mode of what it has open, which is no longer the placeholder.
        if self.placeholders.iter().any(|(placeholder, _)| placeholder == path) {
            return Some(true);
        }
        let place = self.place(path)?;
        let is_dir = place.name.as_os_str().is_empty() || is_listed(&rules().dirs, &place.name);
        let commits = place.owner == Owner::Task || self.history.is_some();
        Some(commits && self.open(&place).is_ok() && (is_dir || place.kind() != Kind::Never))
    }

    /// Call it when no process of the task is left. Returns what the user must be told.
    pub fn finish(mut self) -> Vec<String> {
        [self.clear_up(|_| true), self.unmark()].concat()
    }

    /// As [`Self::finish`], between a session's commands. Git may go on in the background.
    pub fn settle(&mut self) -> Vec<String> {
        let has_ended = |made: &Made| !Path::new(&format!("/proc/{}", made.thread)).exists();
        let lines = self.clear_up(has_ended);
        self.made.retain(|id, made| FileId::of(&made.path) == Some(*id));
        (self.placeholders, self.notes) = Default::default();
        lines
    }

    fn clear_up(&mut self, has_ended: impl Fn(&Made) -> bool) -> Vec<String> {
        self.install_deferred();
        // A mark such as `pack-ID.promisor` is meant to last.
        let is_temp = |path: &Path| {
            self.place(path).is_some_and(|it| {
                it.kind() == Kind::Temp && !is_listed(&["objects/pack/pack-*"], it.name)
            })
        };
        let temps = self.made.iter().filter(|(_, made)| is_temp(&made.path) && has_ended(made));
        let placeholders = self.placeholders.iter().rev().map(|(path, id)| (path, id));
        let mut lines = Vec::new();
        for (path, id) in temps.map(|(id, made)| (&made.path, id)).chain(placeholders) {
            let flags = if path.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            let remove = |(dir, name)| Ok(rustix::fs::unlinkat(dir, name, flags)?);
            self.replaced(path);
            // What the user has put there meanwhile stays.
            if FileId::of(path) == Some(*id)
                && path.metadata().is_ok_and(|it| it.is_dir() || it.len() == 0 || is_temp(path))
                && let Err(error) = files::parent(path).and_then(remove)
                && error.kind() != io::ErrorKind::DirectoryNotEmpty
            {
                lines.push(format!("the task left {path:?}, which could not be removed: {error}"));
            }
        }
        let signs = self.repository().is_some_and(|it| it.signs);
        lines.extend(self.notes.lines(&self.layout.workspace, signs));
        lines
    }

    /// Installs what the task has written to each deferred file, once it is closed and passes.
    pub fn install_deferred(&mut self) {
        for (place, file) in std::mem::take(&mut self.deferred) {
            let is_open = has_writer(file.as_fd()) == Ok(true);
            let content = files::read_unnamed(&file).unwrap_or_default();
            let path = place.path();
            if !path.symlink_metadata().is_ok_and(|it| it.len() == 0) {
                continue;
            }
            if is_open || content.is_empty() || place.kind() == Kind::Gitdir {
                self.deferred.push((place, file));
                continue;
            }
            let installed = self.check_content(&place, content).and_then(|checked| {
                Ok(files::replace(&path, checked.content.as_slice(), checked.modified)?)
            });
            self.replaced(&path);
            if let Err(why) = installed {
                self.notes.empty.insert(path, why.to_string());
            }
        }
    }

    /// The journal would take a change that it is not told of for someone else's.
    fn replaced(&self, path: &Path) {
        if let Some(journal) = &self.journal {
            journal.replaced(path);
        }
    }

    fn record(&mut self, path: &Path, thread: u32) {
        self.made.extend(FileId::of(path).map(|id| (id, Made { path: path.to_owned(), thread })));
    }

    fn history(&self) -> Result<&History, Refusal> {
        self.history.as_ref().ok_or(Refusal::ReadOnly)
    }

    fn hash(&self, place: &Place) -> io::Result<Hash> {
        match self.repository() {
            Some(repository) if place.owner == Owner::Workspace => Ok(repository.config.hash()),
            _ => {
                let config = files::read(&place.common.join("config"))?;
                Ok(Config::parse(&String::from_utf8_lossy(&config)).hash())
            }
        }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.layout.rules.allows(path, AccessKind::Write)
    }

    /// Whether the operator lets the task write `path` by naming the git directory `dir`, or a
    /// part of it.
    fn is_granted(&self, dir: &Path, path: &Path) -> bool {
        let decision = self.layout.rules.decide(path, AccessKind::Write);
        let names_it = |by: &PathRule| by.priority >= Priority::Consent && by.path.is_within(dir);
        decision.is_allowed() && decision.by.is_some_and(names_it) && dir != self.layout.workspace
    }

    /// Whether `path` may be committed as it is, and its file in `top` has this `version` now.
    fn is_as_on_disk(&self, top: &Path, path: &Path, version: &str) -> bool {
        let Some(repository) = self.repository() else { return false };
        self.layout.commits_as_is(&repository.top.join(path))
            && self.has_version(top, path, version)
    }

    fn has_version(&self, top: &Path, path: &Path, version: &str) -> bool {
        let Some(repository) = self.repository() else { return false };
        let file = top.join(path);
        disk::has_no_dotdot(path)
            && objects::version_of(&file, repository.config.hash()).is_ok_and(|it| it == version)
    }

    fn repository(&self) -> Option<&Repository> {
        self.layout.git.as_ref().map(|git| &git.repository)
    }
}

/// Puts `content` in place of a file that the task is about to get open, and returns the task's.
fn detach(path: &Path, content: &[u8]) -> io::Result<File> {
    let detached = disk::open(path).and_then(|it| files::replace(path, content, None).map(|()| it));
    // The first error is the one to report.
    detached.inspect_err(|_| drop(files::remove(path)))
}

/// The name that is changed, and after it the one that it comes from.
fn paths<'a>(change: &Change<'a>) -> Vec<&'a Path> {
    match *change {
        Change::Create { at, .. } | Change::Remove { at, .. } => vec![at.path],
        Change::Write { at } | Change::Metadata { at } => vec![at.path],
        Change::Rename { from, to, .. } => vec![to.path, from.path],
        Change::Link { to, .. } => vec![to.path],
    }
}

/// Whether it is `git status` or its like, which carries on without the lock.
pub fn only_refreshes(change: &Change, caller: &Caller) -> bool {
    let writes = |word: &Vec<u8>| rules().writing_commands.iter().any(|it| it.as_bytes() == word);
    paths(change)[0].ends_with("index.lock") && !excuses::arguments(caller).iter().any(writes)
}
