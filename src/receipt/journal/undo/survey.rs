//! Compares a journal with the disk, and decides what to put back.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::{Undo, Why};
use crate::receipt::journal::changes::shown;
use crate::receipt::journal::files::Handle;
use crate::receipt::journal::record::{Stamp, Time};
use crate::receipt::journal::tree::{Id, Node, Slot, Tree};
use crate::receipt::journal::writer::Bounds;

/// In the order in which they are first tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Its content or metadata, where it is now.
    Revert,
    Remove,
    Recreate,
    MoveBack,
}

pub type Step = (Id, Action);

/// The changed nodes at or beneath `paths`, with the directories that they need. The error is a
/// path that matches none.
pub fn select(tree: &Tree, paths: &[PathBuf]) -> Result<BTreeSet<Id>, PathBuf> {
    let changed = tree.ids().filter_map(|id| Some((id, tree.change(id)?.1)));
    let changed: Vec<_> = changed.map(|(id, path)| (id, path, tree.old_path(id))).collect();
    if paths.is_empty() {
        return Ok(changed.into_iter().map(|(id, ..)| id).collect());
    }
    let mut selected = BTreeSet::new();
    for wanted in paths {
        let is_wanted = |path: &Path| match tree.is_gits(path) {
            true => tree.is_gits(wanted) || wanted == Path::new(".git"),
            false => path.starts_with(wanted),
        };
        let matching = changed.iter().filter(|(_, path, old)| is_wanted(path) || is_wanted(old));
        let mut matching = matching.map(|(id, ..)| *id).peekable();
        if matching.peek().is_none()
            && !tree.rescued.iter().any(|(file, _)| file.starts_with(wanted))
        {
            return Err(wanted.clone());
        }
        for mut id in matching {
            while selected.insert(id)
                && let Some(origin) = &tree[id].origin
                && !tree[origin.parent].attached
            {
                id = origin.parent;
            }
        }
    }
    Ok(selected)
}

impl Undo<'_> {
    pub(super) fn survey(&mut self, selected: &BTreeSet<Id>) -> Vec<Step> {
        let is_gits = |id: &Id| self.tree.is_gits(&self.tree.old_path(*id));
        let (gits, others): (Vec<_>, Vec<_>) = selected.iter().copied().partition(is_gits);
        let (gits, others) = (self.survey_git(&gits), self.survey_all(&others));
        gits.into_iter().chain(others).collect()
    }

    fn survey_all(&mut self, ids: &[Id]) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut ids = ids.to_vec();
        ids.sort_by_cached_key(|id| self.tree.old_path(*id).iter().count());
        for id in ids {
            if let Err(why) = self.survey_one(id, &mut steps) {
                self.leave(id, why);
            }
        }
        steps.sort_by_cached_key(|&(id, action)| {
            let depth = self.tree.old_path(id).iter().count() as isize;
            (action, if action == Action::Remove { -depth } else { depth })
        });
        steps
    }

    fn survey_git(&mut self, ids: &[Id]) -> Vec<Step> {
        let steps = self.survey_all(ids);
        let Some(git) = self.tree.git.clone() else { return steps };
        let head = self.tree.end.as_ref().and_then(|end| end.head.clone());
        let has_moved_on = !self.editor.force
            && !steps.is_empty()
            && (head.is_some_and(|head| head != git.head(self.editor.workspace))
                || steps.iter().any(|(id, _)| self.is_locked(*id)));
        if self.left.is_empty() && !has_moved_on {
            return steps;
        }
        self.left.insert(shown(Path::new(&git.common), true), Why::RepositoryChanged);
        Vec::new()
    }

    /// Whether some other git is changing this file just now.
    fn is_locked(&mut self, id: Id) -> bool {
        let mut lock = self.tree.old_path(id).into_os_string();
        lock.push(".lock");
        self.tree.find(&lock).is_none() && self.editor.cursor.stat(Path::new(&lock)).is_ok()
    }

    fn is_as_before(&self, id: Id, file: &Handle) -> io::Result<bool> {
        let node = &self.tree[id];
        let written = node.written || !node.attached;
        node.old.as_ref().map_or(Ok(false), |old| file.is_as(old, written, self.editor.kept))
    }

    /// Whether nobody has changed a file since the run did.
    fn is_as_left(&self, id: Id, file: &Handle) -> bool {
        let node = &self.tree[id];
        match node.end {
            _ if node.is_dir != file.kind().is_dir() => false,
            // A directory is removed only when it is empty, and loses nothing by moving.
            _ if node.is_dir && (node.is_made() || !node.touched) => true,
            _ if node.foreign => false,
            Some(end) => {
                self.retimed.is_same(Stamp::of(&file.stat), end) || self.is_refreshed_index(id)
            }
            None => node.is_dir || self.is_old_enough(file),
        }
    }

    fn is_old_enough(&self, file: &Handle) -> bool {
        Time(file.stat.st_ctime, file.stat.st_ctime_nsec as u32) <= self.ended
    }

    fn is_refreshed_index(&self, id: Id) -> bool {
        let (Some(git), Some(end)) = (&self.tree.git, &self.tree.end) else { return false };
        self.tree.find(git.index()) == Some(id)
            && end.staged.is_some()
            && end.staged == git.staged(&self.editor.workspace.join(git.index()))
    }

    fn survey_one(&mut self, id: Id, steps: &mut Vec<Step>) -> Result<(), Why> {
        if self.tree[id].is_output && self.tree[id].is_made() && self.tree[id].attached {
            return self.survey_output(id, steps);
        }
        if self.tree[id].is_output
            && !self.tree[id].is_made()
            && !(self.tree[id].attached && self.tree[id].is_moved())
        {
            self.outputs.push(self.shown(id));
            return Ok(());
        }
        if !self.tree.is_present(id) {
            return self.survey_removed(id, steps);
        }
        let Some(mut file) = self.look(&self.tree[id].at.clone())? else {
            if !self.tree[id].is_made() && !self.editor.force {
                return Err(Why::ChangedSince);
            }
            self.tree.detach(id);
            return self.survey_removed(id, steps);
        };
        if let Some(Some(mode)) = self.entered.get(&id) {
            file.stat.st_mode = *mode;
        }
        let node = &self.tree[id];
        let is_as_before = self.is_as_before(id, &file)?;
        if !node.is_made() && !node.is_moved() && (is_as_before || !node.touched) {
            return Ok(());
        }
        let is_forced = self.editor.force && node.is_dir == file.kind().is_dir();
        if !is_forced && !self.is_as_left(id, &file) {
            return Err(Why::ChangedSince);
        }
        if node.is_made() {
            steps.push((id, Action::Remove));
            return Ok(());
        }
        if node.touched && !is_as_before {
            if node.old.as_ref().is_none_or(|old| node.written && !old.is_whole()) {
                return Err(Why::NotKept);
            }
            steps.push((id, Action::Revert));
        }
        if node.is_moved() {
            steps.push((id, Action::MoveBack));
        }
        Ok(())
    }

    fn survey_removed(&mut self, id: Id, steps: &mut Vec<Step>) -> Result<(), Why> {
        self.tree.detach(id);
        let Some(origin) = self.tree[id].origin.clone() else { return Ok(()) };
        let is_taken = self.tree.child(origin.parent, &origin.name).is_some();
        if !is_taken && let Some(file) = self.look(&origin)? {
            // Someone has put it back by hand.
            if self.tree[id].is_dir && file.kind().is_dir() || self.is_as_before(id, &file)? {
                self.tree.attach(id, origin);
                return Ok(());
            }
            if !self.editor.force {
                return Err(Why::ChangedSince);
            }
        }
        if self.tree[id].old.as_ref().is_none_or(|old| !old.is_whole()) {
            return Err(Why::NotKept);
        }
        // What the run left under this name may have been built from, so its time must be new.
        self.tree[id].written = is_taken;
        steps.push((id, Action::Recreate));
        Ok(())
    }

    /// An output directory that the run made goes too, if nothing in it is newer than the run and
    /// the undo can keep it all.
    fn survey_output(&mut self, id: Id, steps: &mut Vec<Step>) -> Result<(), Why> {
        let (mut found, mut bytes, mut next) = (vec![id], 0, 0);
        let mut is_removable = true;
        while is_removable && let Some(&id) = found.get(next) {
            next += 1;
            let Some(file) = self.look(&self.tree[id].at.clone())? else {
                self.tree.detach(id);
                continue;
            };
            self.tree[id].is_dir = file.kind().is_dir();
            bytes += file.stat.st_size as u64;
            is_removable = (file.kind().is_dir() || self.is_old_enough(&file))
                && !self.tree[id].foreign
                && bytes < Bounds::default().copied_bytes;
            if file.kind().is_dir() {
                self.enter(id)?;
                for entry in file.entries()? {
                    found.push(
                        self.tree.add(Slot { parent: id, name: entry.name }, Node::default()),
                    );
                }
            }
        }
        if is_removable {
            steps.extend(
                found
                    .into_iter()
                    .filter(|id| self.tree[*id].attached)
                    .map(|id| (id, Action::Remove)),
            );
        } else {
            self.outputs.push(self.shown(id));
        }
        Ok(())
    }
}
