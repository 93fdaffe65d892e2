//! Puts back what a run changed: first a survey of what is there now, and then the changes.

mod apply;
mod editor;

mod survey;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use editor::Editor;

use serde::Serialize;

use super::changes::shown;
use super::files::{self, Cursor, Handle};
use super::history::Event;
use super::record::{Old, Record, Time};
use super::retimed::Retimed;
use super::saved::lock;
use super::tree::{Id, ROOT, Slot, Tree};
use super::{Finished, Journal, JournalError, Saved, locked};

pub struct Selected {
    nodes: BTreeSet<Id>,
    /// What earlier undos did.
    done: Vec<Event>,
    rescued: Vec<(PathBuf, Old)>,
    /// What was asked for, if the log may lack some of it.
    in_doubt: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Undone {
    /// What the undo itself changed.
    pub finished: Finished,
    pub left: Vec<Left>,
    /// The output directories that stay as the run left them.
    pub outputs: Vec<String>,
}

/// Something that was not put back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Left {
    pub path: String,
    #[serde(flatten)]
    pub why: Why,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "reason", content = "error")]
pub enum Why {
    ChangedSince,
    /// Someone else put it in a directory that the run made.
    AddedSince,
    NotKept,
    /// The log ends before the run did.
    NotRecorded,
    /// Something else has its old name, or its directory is gone.
    NoPlace,
    /// Git's files go back together or not at all.
    RepositoryChanged,
    Failed(String),
}

impl From<io::Error> for Why {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// `tree` follows the disk as the undo goes on.
struct Undo<'a> {
    tree: Tree,
    editor: Editor<'a>,
    ended: Time,
    retimed: Retimed,
    /// The directories that were entered, each with its mode if it had to be opened up.
    entered: HashMap<Id, Option<u32>>,
    events: Vec<Event>,
    left: BTreeMap<String, Why>,
    outputs: Vec<String>,
}

impl Saved {
    /// Picks the changes at or beneath `paths`, or all, and keeps any other undo off this journal.
    pub fn select(&self, paths: &[PathBuf]) -> Result<Selected, JournalError> {
        if self.is_running || !lock(|| self.log.try_lock()).map_err(JournalError::at(&self.path))? {
            return Err(JournalError::Running(self.id.clone()));
        }
        let relative =
            |path: &PathBuf| path.strip_prefix(&self.workspace).unwrap_or(path).to_owned();
        let paths: Vec<_> = paths.iter().map(relative).collect();
        let nodes = survey::select(&self.tree, &paths)
            .map_err(|path| JournalError::NoSuchPath { id: self.id.clone(), path })?;
        let done = self
            .history
            .standing(&self.store, &self.workspace)
            .map_err(JournalError::at(&self.path))?;
        // They did not exist before the run, or were outputs, so they come back only when named.
        let rescued = self
            .tree
            .rescued
            .iter()
            .filter(|(file, _)| paths.iter().any(|path| file.starts_with(path)));
        let rescued = rescued.rev().cloned().collect();
        let in_doubt = match self.was_cut_short() {
            true if paths.is_empty() => vec![".".into()],
            true => paths
                .into_iter()
                .filter(|it| self.tree.find(it).is_none_or(|id| self.tree[id].is_dir))
                .collect(),
            false => Vec::new(),
        };
        Ok(Selected { nodes, done, rescued, in_doubt })
    }

    /// `id` names the undo's own journal. `force` also undoes what has changed since.
    pub fn undo(mut self, selected: &Selected, id: &str, force: bool) -> Undone {
        selected.done.iter().for_each(|event| event.apply(&mut self.tree));
        let journal = Journal::new(&self.store.state, &self.workspace, id);
        {
            let recorder = &mut locked(&journal.shared.state).recorder;
            recorder.scope.has_outputs = false;
            if let Some(git) = &self.tree.git {
                recorder.record(Record::Git(git.clone()));
            }
        }
        let editor = Editor {
            cursor: Cursor::new(self.root.as_fd()),
            workspace: &self.workspace,
            journal: &journal,
            kept: self.dir.as_fd(),
            force,
            retimed: Vec::new(),
        };
        let mut undo = Undo {
            tree: self.tree,
            editor,
            ended: self.ended,
            retimed: Retimed::load(&self.store, &self.workspace),
            entered: HashMap::new(),
            events: Vec::new(),
            left: BTreeMap::new(),
            outputs: Vec::new(),
        };
        let steps = undo.survey(&selected.nodes);
        undo.apply(steps);
        undo.left
            .extend(selected.in_doubt.iter().map(|path| (shown(path, true), Why::NotRecorded)));
        for (path, old) in &selected.rescued {
            if let Err(error) = undo.editor.rescue(path, old) {
                undo.left.insert(shown(path, false), error.into());
            }
        }
        locked(&journal.shared.state).recorder.retimed = undo.editor.retimed;
        let mut finished = journal.finish();
        if finished.changes.is_some() {
            self.history.undos.push((id.to_owned(), undo.events));
            if let Err(error) = self.history.save(&self.dir) {
                finished.warnings.push(format!(
                    "Another undo of this run will take these files for changed: {error}."
                ));
            }
        }
        let left = undo.left.into_iter().map(|(path, why)| Left { path, why }).collect();
        Undone { finished, left, outputs: undo.outputs }
    }
}

impl Undo<'_> {
    fn shown(&self, id: Id) -> String {
        let path =
            if self.tree.is_present(id) { self.tree.path(id) } else { self.tree.old_path(id) };
        shown(&path, self.tree[id].is_dir)
    }

    fn note(&mut self, event: Event) {
        event.apply(&mut self.tree);
        self.events.push(event);
    }

    fn leave(&mut self, id: Id, why: Why) {
        self.left.entry(self.shown(id)).or_insert(why);
    }

    /// Lets the owner search and write a directory and those above it, until the undo ends.
    fn enter(&mut self, dir: Id) -> io::Result<()> {
        let chain = self.tree.ancestors(dir).chain([ROOT]);
        let closed: Vec<_> = chain.take_while(|id| !self.entered.contains_key(id)).collect();
        for id in closed.into_iter().rev() {
            let path = self.tree.path(id);
            let stat = self.editor.cursor.stat(&path)?;
            if !rustix::fs::FileType::from_raw_mode(stat.st_mode).is_dir() {
                return Err(rustix::io::Errno::NOTDIR.into());
            }
            let is_ours = path.is_relative() || self.tree.is_gits(&path);
            let is_closed =
                is_ours && stat.st_mode & 0o700 != 0o700 && stat.st_uid == crate::host::caller().0;
            if is_closed {
                self.editor.set_mode(&path, stat.st_mode | 0o700)?;
            }
            self.entered.insert(id, if is_closed { Some(stat.st_mode) } else { None });
        }
        Ok(())
    }

    /// The path of a slot whose directory is present.
    fn reach(&mut self, slot: &Slot) -> io::Result<PathBuf> {
        self.enter(slot.parent)?;
        let dir = self.tree.path(slot.parent);
        Ok(if slot.name.is_empty() { dir } else { dir.join(Path::new(&slot.name)) })
    }

    /// What the disk has in a slot.
    fn look(&mut self, slot: &Slot) -> io::Result<Option<Handle>> {
        if !self.tree.is_present(slot.parent) {
            return Ok(None);
        }
        match self.reach(slot).and_then(|path| self.editor.cursor.open(&path)) {
            Err(error) if files::is_absent(&error) => Ok(None),
            found => found.map(Some),
        }
    }
}
