//! The files that a run touched, each with where it was and where it is. The recorder and a reader
//! build the same tree from the same records. Nothing here touches the disk.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::record::{End, GitDirs, Old, Op, Record, Stamp};

pub type Id = usize;

/// The workspace. Absolute paths hang from a child of it that is named `/`.
pub const ROOT: Id = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub parent: Id,
    pub name: OsString,
}

#[derive(Debug, Default)]
pub struct Node {
    /// Where it is, or last was.
    pub at: Slot,
    pub attached: bool,
    /// Where it was before the run. `None` if the run made it.
    pub origin: Option<Slot>,
    /// `None` if the run made it, or only changed what is beneath it.
    pub old: Option<Old>,
    /// How the run left it, if that is known.
    pub end: Option<Stamp>,
    pub is_dir: bool,
    pub is_output: bool,
    /// Its content may have changed.
    pub written: bool,
    /// Its content or its metadata may have.
    pub touched: bool,
    pub foreign: bool,
    /// Counts the calls that named it.
    pub generation: u32,
    pub children: BTreeMap<OsString, Id>,
}

impl Node {
    pub fn is_made(&self) -> bool {
        self.origin.is_none()
    }

    pub fn is_moved(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| *origin != self.at)
    }
}

#[derive(Debug)]
pub struct Tree {
    nodes: Vec<Node>,
    pub git: Option<GitDirs>,
    /// The call that has begun and has no outcome yet.
    pub pending: Option<Op>,
    pub end: Option<End>,
    /// Outputs and files of the run's own that it moved to a private directory.
    pub rescued: Vec<(PathBuf, Old)>,
}

impl Default for Tree {
    fn default() -> Self {
        let origin = Some(Slot::default());
        let root = Node { attached: true, is_dir: true, origin, ..Node::default() };
        Self { nodes: vec![root], git: None, pending: None, end: None, rescued: Vec::new() }
    }
}

impl Index<Id> for Tree {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<Id> for Tree {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id]
    }
}

impl Tree {
    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.nodes.len()
    }

    pub fn child(&self, parent: Id, name: &OsStr) -> Option<Id> {
        self[parent].children.get(name).copied()
    }

    pub fn find(&self, path: impl AsRef<Path>) -> Option<Id> {
        path.as_ref().iter().try_fold(ROOT, |parent, name| self.child(parent, name))
    }

    /// `id` and those above it, without the root.
    pub fn ancestors(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |id| Some(self[*id].at.parent)).take_while(|id| *id != ROOT)
    }

    pub fn is_present(&self, id: Id) -> bool {
        self.ancestors(id).all(|id| self[id].attached)
    }

    pub fn path(&self, id: Id) -> PathBuf {
        let names: Vec<_> = self.ancestors(id).map(|id| &self[id].at.name).collect();
        names.into_iter().rev().collect()
    }

    /// Where it was before the run.
    pub fn old_path(&self, id: Id) -> PathBuf {
        let slot = |id: Id| self[id].origin.as_ref().unwrap_or(&self[id].at);
        let chain = std::iter::successors(Some(id), |id| Some(slot(*id).parent));
        // Changes from outside can leave a loop among the origins.
        let chain = chain.take_while(|id| *id != ROOT).take(self.nodes.len());
        let names: Vec<_> = chain.map(|id| &slot(id).name).collect();
        names.into_iter().rev().collect()
    }

    /// What is present, each directory before its entries.
    pub fn preorder(&self) -> Vec<Id> {
        self.subtree(ROOT)
    }

    /// Whether the run made `path` and all that is known beneath it, and nobody else has changed any.
    pub fn is_all_made(&self, path: &Path) -> bool {
        let is_own = |id: &Id| self[*id].is_made() && !self[*id].foreign;
        self.find(path).is_some_and(|top| self.subtree(top).iter().all(is_own))
    }

    fn subtree(&self, top: Id) -> Vec<Id> {
        let (mut order, mut stack) = (Vec::new(), vec![top]);
        while let Some(id) = stack.pop() {
            order.push(id);
            stack.extend(self[id].children.values().rev());
        }
        order
    }

    pub fn detach(&mut self, id: Id) {
        if std::mem::take(&mut self[id].attached) {
            let Slot { parent, name } = self[id].at.clone();
            self[parent].children.remove(&name);
        }
    }

    /// Whatever had the slot is detached.
    pub fn attach(&mut self, id: Id, slot: Slot) {
        self.detach(id);
        if let Some(replaced) = self[slot.parent].children.insert(slot.name.clone(), id) {
            self[replaced].attached = false;
        }
        (self[id].at, self[id].attached) = (slot, true);
    }

    pub fn add(&mut self, slot: Slot, node: Node) -> Id {
        self.nodes.push(node);
        let id = self.nodes.len() - 1;
        self.attach(id, slot);
        id
    }

    /// A name that is not in the tree yet is one that the run did not make.
    fn ensure(&mut self, path: impl AsRef<Path>) -> Id {
        path.as_ref().iter().fold(ROOT, |parent, name| {
            self.child(parent, name).unwrap_or_else(|| {
                let slot = Slot { parent, name: name.to_owned() };
                self.add(slot.clone(), Node { origin: Some(slot), is_dir: true, ..Node::default() })
            })
        })
    }

    fn slot(&mut self, path: &OsStr) -> Slot {
        let path = Path::new(path);
        let parent = self.ensure(path.parent().unwrap_or(path));
        Slot { parent, name: path.file_name().unwrap_or_default().to_owned() }
    }

    /// Returns the node that a successful call made or changed.
    pub fn apply(&mut self, record: Record) -> Option<Id> {
        match record {
            Record::Start { .. } => {}
            Record::Git(git) => self.git = Some(git),
            Record::Old { path, old } => {
                let id = self.ensure(path);
                let node = &mut self[id];
                node.origin.get_or_insert_with(|| node.at.clone());
                (node.is_dir, node.old) = (old.stamp.kind().is_dir(), Some(old));
            }
            Record::Begin(op) => self.pending = Some(op),
            Record::Done(succeeded) => {
                let op = self.pending.take()?;
                if succeeded {
                    return self.perform(op);
                }
            }
            Record::Output { path } => {
                let id = self.ensure(path);
                self[id].is_output = true;
            }
            Record::Settled { path, stamp } => {
                let id = self.find(path)?;
                self[id].end = Some(stamp);
            }
            Record::Unsettled { path } => {
                let id = self.find(path)?;
                self[id].end = None;
                self[id].generation += 1;
                return Some(id);
            }
            Record::Foreign { path } => {
                let id = self.find(path)?;
                self[id].foreign = true;
            }
            Record::Rescued { path, old } => self.rescued.push((path.into(), old)),
            Record::End(end) => self.end = Some(end),
        }
        None
    }

    fn perform(&mut self, op: Op) -> Option<Id> {
        let id = match op {
            Op::Create { path, is_dir } => {
                let slot = self.slot(&path);
                self.add(slot, Node { is_dir, ..Node::default() })
            }
            Op::Write { path } => {
                let id = self.ensure(path);
                (self[id].written, self[id].touched, self[id].end) = (true, true, None);
                id
            }
            Op::Metadata { path } => {
                let id = self.ensure(path);
                (self[id].touched, self[id].end) = (true, None);
                id
            }
            Op::Remove { path } => {
                let id = self.ensure(path);
                self.detach(id);
                return None;
            }
            Op::Rename { from, to, exchange, .. } => {
                if Path::new(&to).starts_with(&from) || Path::new(&from).starts_with(&to) {
                    return None;
                }
                let (id, slot) = (self.ensure(from), self.slot(&to));
                if exchange {
                    let other = self.ensure(to);
                    self.attach(other, self[id].at.clone());
                    self[other].generation += 1;
                }
                self.attach(id, slot);
                id
            }
        };
        self[id].generation += 1;
        Some(id)
    }

    /// Reduces the calls to their net effect: what was made in the place of something removed is
    /// that thing, changed. No record may follow.
    pub fn fold(&mut self) {
        let absent: Vec<_> = self.ids().filter(|id| !self.is_present(*id)).collect();
        let mut removed = HashMap::new();
        for id in absent {
            self.detach(id);
            // Someone else made the name again in between, and theirs is the one to keep.
            if let (Some(origin), Some(_)) = (&self[id].origin, &self[id].old)
                && let Some(earlier) = removed.insert(origin.clone(), id)
            {
                (self[earlier].origin, self[earlier].old) = (None, None);
            }
        }
        let mut heirs = HashMap::new();
        let mut forebears = HashMap::new();
        for id in self.preorder() {
            if !self[id].is_made() {
                continue;
            }
            let Slot { parent, name } = self[id].at.clone();
            let slot = Slot { parent: *forebears.get(&parent).unwrap_or(&parent), name };
            let Some(&gone) = removed.get(&slot) else { continue };
            if self[gone].is_dir == self[id].is_dir {
                self[id].origin = self[gone].origin.take();
                self[id].old = self[gone].old.take();
                self[id].foreign |= self[gone].foreign;
                (self[id].written, self[id].touched) = (!self[id].is_dir, true);
                self[gone].is_output = false;
                heirs.insert(gone, id);
                forebears.insert(id, gone);
            }
        }
        for origin in self.nodes.iter_mut().flat_map(|node| &mut node.origin) {
            origin.parent = *heirs.get(&origin.parent).unwrap_or(&origin.parent);
        }
        self.keep_foreign_parents();
        for path in self.end.as_ref().map(|end| end.unchanged.clone()).unwrap_or_default() {
            if let Some(id) = self.find(path) {
                self.mark_unchanged(id);
            }
        }
    }

    pub fn mark_unchanged(&mut self, id: Id) {
        (self[id].written, self[id].touched) = (false, false);
    }

    /// A file that someone else put in a directory of the run's making needs it to come back to.
    fn keep_foreign_parents(&mut self) {
        for id in self.ids() {
            let (Some(origin), Some(old)) = (&self[id].origin, &self[id].old) else { continue };
            let (mut parent, owner) = (origin.parent, old.stamp.owner);
            while self[parent].is_made() {
                let node = &mut self[parent];
                node.old = Some(Old::plain_dir(owner));
                (node.origin, node.touched) = (Some(node.at.clone()), false);
                parent = node.at.parent;
            }
        }
    }
}
