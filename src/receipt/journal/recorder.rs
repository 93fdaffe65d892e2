//! Turns the broker's calls into records, and keeps each old file before the call that would lose it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::files::{self, Handle};
use super::moves::Moves;
use super::record::{Content, Old, Op, Record, Stamp};
use super::retimed::NewTime;
use super::scope::{Scope, Zone};
use super::tree::{Id, Tree};
use super::writer::{Bounds, Writer};
use crate::sandbox::broker::{Change, Entry};

/// What a call is about to do to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Threat {
    /// Its content stays.
    Metadata,
    Write,
    Remove,
    /// It goes where nothing is recorded, and can be written there.
    Leave,
}

/// What is left to do once the pending call has an outcome.
#[derive(Default)]
struct Sequel {
    /// A file that was kept by a link, and how it was recorded before. If the call fails, the
    /// inode can still be written.
    linked: Option<(PathBuf, Old, u32)>,
    /// One of git's files, as its lock file was when it took the name.
    committed: Option<(OsString, Stamp)>,
    /// A new output directory.
    output: Option<PathBuf>,
    /// What comes from where nothing is recorded, and whether that is outside the workspace.
    arrival: Option<(PathBuf, bool)>,
}

pub struct Recorder {
    pub scope: Scope,
    pub tree: Tree,
    pub writer: Option<Writer>,
    pub dir: PathBuf,
    pub bounds: Bounds,
    /// Why nothing more is recorded.
    pub stopped: Option<String>,
    pub stopped_writer: Option<Writer>,
    /// The files that could not be kept, and why.
    pub unkept: BTreeMap<PathBuf, String>,
    /// The files that the task may still have open.
    pub unsettled: Vec<Id>,
    /// Counts the renames of directories, which change the paths beneath them.
    pub dir_moves: u64,
    pub retimed: Vec<NewTime>,
    pub moves: Moves,
    sequel: Sequel,
    is_reversible: bool,
    /// The last call found no descriptor for the log or for an old file.
    pub is_short: bool,
    /// The last call named a path that the journal covers, whether or not it was recorded.
    pub is_covered: bool,
    /// The records from before the log could be made.
    backlog: Vec<Record>,
}

fn owned(path: &Path) -> OsString {
    path.as_os_str().to_owned()
}

fn is_dir(at: &Entry) -> bool {
    files::stat(at.dir, at.name).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

impl Recorder {
    pub fn new(workspace: &Path, dir: PathBuf) -> Self {
        Self {
            scope: Scope::new(workspace),
            tree: Tree::default(),
            writer: None,
            dir,
            bounds: Bounds::default(),
            stopped: None,
            stopped_writer: None,
            unkept: BTreeMap::new(),
            unsettled: Vec::new(),
            dir_moves: 0,
            retimed: Vec::new(),
            moves: Moves::default(),
            sequel: Sequel::default(),
            is_reversible: true,
            is_short: false,
            is_covered: false,
            backlog: Vec::new(),
        }
    }

    pub fn open(&mut self, owner: Option<(u32, u32)>) {
        if self.writer.is_some() || self.stopped.is_some() {
            return;
        }
        match Writer::create(&self.dir, owner, self.bounds) {
            Ok(mut writer) => {
                writer.push(&Record::Start { workspace: owned(&self.scope.workspace) });
                if let Some(git) = &self.tree.git {
                    writer.push(&Record::Git(git.clone()));
                }
                self.backlog.drain(..).for_each(|record| writer.push(&record));
                self.writer = Some(writer);
            }
            Err(error) if files::is_shortage(&error) => self.is_short = true,
            Err(error) => {
                self.stopped = Some(format!("cannot make {}: {error}", self.dir.display()))
            }
        }
    }

    pub fn record(&mut self, record: Record) -> Option<Id> {
        self.open(None);
        if let Some(writer) = &mut self.writer {
            writer.push(&record);
        } else if self.stopped.is_none() {
            self.backlog.push(record.clone());
        }
        self.tree.apply(record)
    }

    pub fn flush(&mut self) {
        if let Some(Err(error)) = self.writer.as_mut().map(Writer::flush) {
            self.stop(error.to_string());
        }
    }

    /// The log stays locked, and the tree goes on for the receipt's counts.
    fn stop(&mut self, why: String) {
        self.stopped.get_or_insert(why);
        if let Some(writer) = self.writer.take() {
            writer.mark_cut_short();
            self.stopped_writer = Some(writer);
        }
    }

    /// False if the change cannot be undone.
    pub fn before(&mut self, change: &Change) -> bool {
        (self.is_short, self.is_covered) = (false, false);
        if self.tree.ids().len() > self.bounds.paths {
            self.stop(format!("one run's paths are at most {}", self.bounds.paths));
            return false;
        }
        self.is_reversible = true;
        if let Some(op) = self.prepare(change) {
            self.record(Record::Begin(op));
            self.flush();
        }
        self.is_reversible && !self.is_short && self.stopped.is_none()
    }

    fn zone(&mut self, at: &Entry, kind: Option<FileType>) -> Zone {
        let zone = self
            .scope
            .zone(&self.tree, at.path, || kind.map_or_else(|| is_dir(at), FileType::is_dir));
        self.is_covered |= zone.path().is_some();
        if let Zone::InOutput(dir) = &zone
            && self.tree.find(dir).is_none()
        {
            self.record(Record::Output { path: owned(dir) });
            self.flush();
        }
        zone
    }

    /// Keeps what exists at `at`, if the journal covers it.
    fn protect(&mut self, at: &Entry, kind: Option<FileType>, threat: Threat) -> Option<OsString> {
        let zone = self.zone(at, kind);
        let path = zone.path()?;
        if matches!(zone, Zone::OutputDir(_)) {
            self.record(Record::Output { path: owned(path) });
        }
        self.keep(at, path, threat);
        Some(owned(path))
    }

    fn prepare(&mut self, change: &Change) -> Option<Op> {
        match change {
            Change::Create { at, kind } => self.create(at, *kind),
            Change::Write { at } => {
                let path = self.protect(at, Some(FileType::RegularFile), Threat::Write)?;
                Some(Op::Write { path })
            }
            Change::Metadata { at } => {
                Some(Op::Metadata { path: self.protect(at, None, Threat::Metadata)? })
            }
            Change::Remove { at, kind } => {
                if !kind.is_dir() && self.moves.is_followed(self.scope.relative(at.path)) {
                    // Without a record, the run does not offer to bring it back.
                    let _ = self.rescue(at);
                }
                Some(Op::Remove { path: self.protect(at, Some(*kind), Threat::Remove)? })
            }
            Change::Link { from, to } => {
                // It can be changed under its new name from now on.
                if let Some(from) = from
                    && let Some(path) = self.protect(from, None, Threat::Write)
                    && !self.is_short
                {
                    self.record(Record::Begin(Op::Write { path }));
                    self.record(Record::Done(true));
                    self.flush();
                }
                self.create(to, FileType::RegularFile)
            }
            Change::Rename { from, to, kind, exchange } => self.rename(from, to, *kind, *exchange),
        }
    }

    pub fn replaced(&mut self, path: &Path) {
        let path = self.scope.relative(path);
        if self.tree.find(path).is_some() {
            let id = self.record(Record::Unsettled { path: owned(path) });
            self.watch(id);
        }
    }

    pub fn moving_out(&mut self, from: &Entry, to: &Entry) {
        let path = self.scope.relative(from.path);
        let is_kept = match self.scope.zone(&self.tree, from.path, || is_dir(from)) {
            Zone::Covered(_) => self
                .tree
                .find(path)
                .is_none_or(|id| !self.tree[id].is_made() && !self.tree[id].is_output),
            Zone::OutputDir(_) | Zone::InOutput(_) => false,
            Zone::Skipped | Zone::Elsewhere => return,
        };
        self.moves.add(path, to, is_kept);
    }

    fn rescue(&mut self, at: &Entry) -> io::Result<()> {
        let file = Handle::open(at.dir, at.name)?;
        let mut old = file.describe()?;
        self.open(None);
        if let (true, Some(writer)) = (file.kind().is_file(), &mut self.writer) {
            old.content = Content::Kept(writer.keep(&file, false)?);
        }
        self.record(Record::Rescued { path: owned(self.scope.relative(at.path)), old });
        self.flush();
        Ok(())
    }

    fn create(&mut self, at: &Entry, kind: FileType) -> Option<Op> {
        let zone = self.zone(at, Some(kind));
        if let Zone::OutputDir(path) = &zone {
            self.sequel.output = Some(path.clone());
        }
        Some(Op::Create { path: owned(zone.path()?), is_dir: kind.is_dir() })
    }

    fn rename(&mut self, from: &Entry, to: &Entry, kind: FileType, exchange: bool) -> Option<Op> {
        let (source, target) = (self.zone(from, Some(kind)), self.zone(to, Some(kind)));
        if source.path().is_none() && target.path().is_none() {
            return None;
        }
        let moved = files::stat(from.dir, from.name).ok()?;
        let mut replaced = files::stat(to.dir, to.name).ok();
        if replaced.is_some_and(|it| (it.st_dev, it.st_ino) == (moved.st_dev, moved.st_ino)) {
            // Between two names of one inode it does nothing, unless they differ only in case.
            if from.path == to.path || moved.st_nlink > 1 && !kind.is_dir() {
                return None;
            }
            replaced = None;
        }
        let other = replaced.map(|it| FileType::from_raw_mode(it.st_mode));
        self.dir_moves += u64::from(kind.is_dir() || exchange);
        // A later run would take a directory with an output's name for one.
        let threat = |destination: &Zone| match destination {
            Zone::Covered(_) => Threat::Metadata,
            _ => Threat::Leave,
        };
        self.protect(from, Some(kind), threat(&target));
        if other.is_some() {
            self.protect(to, other, if exchange { threat(&source) } else { Threat::Remove });
        }
        let (at, kind, origin) = match (source.path(), target.path()) {
            (Some(from), Some(to)) => {
                // Another git can commit within the moment that a probe would take.
                if self.tree.is_gits(to) && kind.is_file() {
                    self.sequel.committed = Some((owned(to), Stamp::of(&moved)));
                }
                // Cargo makes `target` under a temporary name.
                if !exchange && matches!(target, Zone::OutputDir(_)) && self.tree.is_all_made(from)
                {
                    self.sequel.output = Some(to.to_owned());
                }
                let inode = moved.st_ino;
                return Some(Op::Rename { from: owned(from), to: owned(to), exchange, inode });
            }
            (Some(from), None) if !exchange => return Some(Op::Remove { path: owned(from) }),
            (Some(_), None) => (from, other?, &target),
            _ => (to, kind, &source),
        };
        let path = self.scope.relative(at.path).to_owned();
        self.sequel.arrival = Some((path, *origin == Zone::Elsewhere));
        self.create(at, kind)
    }

    fn keep(&mut self, at: &Entry, path: &Path, threat: Threat) {
        match self.try_keep(at, path, threat) {
            Err(error) if files::is_shortage(&error) => self.is_short = true,
            Err(error) if !files::is_absent(&error) => {
                self.is_reversible = false;
                self.unkept.insert(path.to_owned(), error.to_string());
            }
            _ => {}
        }
    }

    fn try_keep(&mut self, at: &Entry, path: &Path, threat: Threat) -> io::Result<()> {
        let id = self.tree.find(path);
        if let Some(id) = id {
            // A probe that is under way must not count.
            self.tree[id].generation += 1;
            if let Some(end) = self.tree[id].end
                && Stamp::of(&files::stat(at.dir, at.name)?) != end
            {
                self.record(Record::Foreign { path: owned(path) });
            }
        }
        let node = id.map(|id| &self.tree[id]);
        let is_output = node.is_some_and(|node| node.is_output);
        // Someone else's edit would go with it, so theirs is the version to keep.
        let renew = node.is_some_and(|node| node.foreign)
            && matches!(threat, Threat::Remove | Threat::Leave);
        let is_known = node.is_some_and(|node| {
            let needs_content = threat != Threat::Metadata && !node.written;
            node.is_made() || node.old.as_ref().is_some_and(|old| old.is_whole() || !needs_content)
        });
        if renew || !is_known {
            let earlier = if renew { None } else { node.and_then(|node| node.old.clone()) };
            self.keep_file(&Handle::open(at.dir, at.name)?, path, earlier, threat)?;
        }
        if threat == Threat::Leave && !is_output {
            self.each_entry(at, path, |this, at, _| {
                this.protect(at, None, Threat::Leave);
            })?;
        }
        Ok(())
    }

    fn keep_file(
        &mut self,
        file: &Handle,
        path: &Path,
        earlier: Option<Old>,
        threat: Threat,
    ) -> io::Result<()> {
        let mut old = earlier.map_or_else(|| file.describe(), Ok)?;
        let mut outcome = Ok(());
        self.open(None);
        if threat != Threat::Metadata
            && file.kind().is_file()
            && let Some(writer) = &mut self.writer
        {
            let link = threat == Threat::Remove && file.stat.st_nlink == 1;
            outcome = writer.keep(file, link).map(|number| {
                if link {
                    self.sequel.linked = Some((path.to_owned(), old.clone(), number));
                }
                old.content = Content::Kept(number);
            });
        }
        self.record(Record::Old { path: owned(path), old });
        outcome
    }

    /// Does nothing unless `at` is a directory.
    fn each_entry(
        &mut self,
        at: &Entry,
        path: &Path,
        mut visit: impl FnMut(&mut Self, &Entry, FileType),
    ) -> io::Result<()> {
        let dir = Handle::open(at.dir, at.name)?;
        if !dir.kind().is_dir() {
            return Ok(());
        }
        // This also bounds the depth of the recursion.
        if path.as_os_str().len() >= libc::PATH_MAX as usize / 2 {
            return Err(io::Error::other("its path is too long"));
        }
        for entry in dir.entries()? {
            let path = at.path.join(&entry.name);
            visit(self, &Entry { path: &path, dir: dir.as_fd(), name: &entry.name }, entry.kind);
        }
        Ok(())
    }

    /// `change` is `None` when the outcome was found on the disk.
    pub fn after(&mut self, change: Option<&Change>, succeeded: bool) {
        let Sequel { linked, committed, output, arrival } = std::mem::take(&mut self.sequel);
        let exchanged = match &self.tree.pending {
            Some(Op::Rename { from, exchange: true, .. }) => Some(from.clone()),
            _ => None,
        };
        let changed = self.record(Record::Done(succeeded));
        if !succeeded {
            if let (Some((path, old, number)), Some(writer)) = (linked, &mut self.writer) {
                writer.discard(number, old.stamp.size);
                self.record(Record::Old { path: path.into(), old });
            }
            return self.flush();
        }
        if let Some((path, stamp)) = committed {
            self.record(Record::Settled { path, stamp });
        }
        self.watch(changed);
        self.watch(exchanged.and_then(|path| self.tree.find(path)));
        if let Some(path) = output {
            self.begin_output(&path);
        }
        if let (Some((path, is_foreign)), Some(Change::Rename { from, to, .. })) = (arrival, change)
        {
            self.arrive(if self.scope.relative(to.path) == path { to } else { from }, is_foreign);
            self.flush();
        }
    }

    /// It is one entry from now on, so what the run has made in it is forgotten.
    fn begin_output(&mut self, path: &Path) {
        self.record(Record::Output { path: owned(path) });
        let names = self.tree.find(path).into_iter().flat_map(|id| self.tree[id].children.keys());
        for path in Vec::from_iter(names.map(|name| path.join(name))) {
            self.record(Record::Begin(Op::Remove { path: path.into() }));
            self.record(Record::Done(true));
        }
    }

    fn watch(&mut self, id: Option<Id>) {
        if let Some(id) = id
            && self.writer.is_some()
            && !self.tree[id].is_dir
            && self.tree[id].end.is_none()
            && self.unsettled.last() != Some(&id)
        {
            self.unsettled.push(id);
        }
    }

    /// What was moved in from another tree is its only copy, which an undo must not remove.
    fn arrive(&mut self, at: &Entry, is_foreign: bool) {
        let path = self.scope.relative(at.path).to_owned();
        if is_foreign {
            self.record(Record::Foreign { path: owned(&path) });
        }
        if self.tree.find(&path).is_none_or(|id| self.tree[id].is_output) {
            return;
        }
        // An entry that goes unrecorded is one that an undo leaves alone.
        let _ = self.each_entry(at, &path, |this, at, kind| {
            if let Some(op) = this.create(at, kind) {
                this.record(Record::Begin(op));
                this.after(None, true);
                this.arrive(at, is_foreign);
            }
        });
    }
}
