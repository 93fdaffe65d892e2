//! Takes the steps of an undo, each as soon as its way is clear.

use std::collections::{HashMap, HashSet};

use super::editor::temporary_name;
use super::survey::{Action, Step};
use super::{Undo, Why};
use crate::receipt::journal::changes::shown;
use crate::receipt::journal::history::Event;
use crate::receipt::journal::tree::{Id, ROOT, Slot};

enum Progress {
    Done,
    /// Another step must come first.
    Waiting,
}

impl Undo<'_> {
    pub(super) fn apply(&mut self, mut steps: Vec<Step>) {
        let moves = steps.iter().filter(|(_, action)| *action != Action::Revert);
        let mut pending: HashSet<Id> = moves.map(|(id, _)| *id).collect();
        let (mut parked, mut dirs) = (HashMap::new(), HashSet::new());
        while !steps.is_empty() {
            let before = steps.len();
            steps.retain(|&(id, action)| {
                let progress = self.take(id, action, &pending, &mut dirs);
                if matches!(progress, Ok(Progress::Waiting)) {
                    return true;
                }
                if action != Action::Revert {
                    pending.remove(&id);
                }
                if let Err(why) = progress {
                    self.give_up(id, why, &parked);
                }
                false
            });
            if steps.len() == before && !self.park_one(&steps, &pending, &mut parked) {
                for (id, _) in steps.drain(..) {
                    self.give_up(id, Why::NoPlace, &parked);
                }
            }
        }
        self.close_dirs(&dirs);
    }

    /// `dirs` collects the directories whose metadata goes back at the end.
    fn take(
        &mut self,
        id: Id,
        action: Action,
        pending: &HashSet<Id>,
        dirs: &mut HashSet<Id>,
    ) -> Result<Progress, Why> {
        match (action, self.tree[id].origin.clone(), self.tree[id].old.clone()) {
            (Action::Remove, ..) => return self.remove(id, pending),
            (Action::Revert, ..) if self.tree[id].is_dir => drop(dirs.insert(id)),
            (Action::Revert, _, Some(old)) => {
                let path = self.reach(&self.tree[id].at.clone())?;
                // Git distrusts the entries that are as new as the index itself.
                let is_index = self.tree.git.as_ref().is_some_and(|git| git.index() == path);
                match self.tree[id].written {
                    true => self.editor.restore(&path, &old, true, is_index)?,
                    false => self.editor.restore_metadata(&path, &old)?,
                }
                self.note(Event::Reverted(id));
            }
            (_, Some(origin), Some(old)) => {
                if let Some(obstacle) = self.obstacle(id, &origin, pending) {
                    return if pending.contains(&obstacle) {
                        Ok(Progress::Waiting)
                    } else {
                        Err(Why::NoPlace)
                    };
                }
                let replace =
                    self.editor.force && action == Action::Recreate && !self.tree[id].is_dir;
                if !replace && self.look(&origin)?.is_some() {
                    return Err(Why::NoPlace);
                }
                let path = self.reach(&origin)?;
                if action == Action::MoveBack {
                    return self.move_to(id, origin).map(|()| Progress::Done);
                } else if self.tree[id].is_dir {
                    self.editor.make_dir(&path)?;
                    dirs.insert(id);
                } else {
                    self.editor.restore(&path, &old, replace, !self.tree[id].written)?;
                }
                self.note(Event::Placed(id, origin));
                self.note(Event::Reverted(id));
            }
            _ => return Err(Why::NotKept),
        }
        Ok(Progress::Done)
    }

    /// What must change before `id` can have its old slot.
    fn obstacle(&self, id: Id, origin: &Slot, pending: &HashSet<Id>) -> Option<Id> {
        let above: Vec<_> = self.tree.ancestors(origin.parent).collect();
        if let Some(absent) = above.iter().find(|above| !self.tree[**above].attached) {
            return Some(*absent);
        }
        // Its old directory is beneath it now.
        if let Some(position) = above.iter().position(|above| *above == id) {
            return Some(
                *above[..position].iter().find(|it| pending.contains(it)).unwrap_or(&ROOT),
            );
        }
        self.tree.child(origin.parent, &origin.name)
    }

    fn move_to(&mut self, id: Id, slot: Slot) -> Result<(), Why> {
        // A directory must be writable to get another parent.
        if self.tree[id].is_dir {
            self.enter(id)?;
        }
        let (from, to) = (self.reach(&self.tree[id].at.clone())?, self.reach(&slot)?);
        self.editor.rename(&from, &to)?;
        self.note(Event::Placed(id, slot));
        Ok(())
    }

    fn remove(&mut self, id: Id, pending: &HashSet<Id>) -> Result<Progress, Why> {
        let path = self.reach(&self.tree[id].at.clone())?;
        if self.tree[id].is_dir {
            self.enter(id)?;
            let (mut is_waiting, mut stays) = (false, false);
            for entry in self.editor.cursor.open(&path)?.entries()? {
                match self.tree.child(id, &entry.name) {
                    Some(child) if pending.contains(&child) => is_waiting = true,
                    Some(child) if self.tree[child].is_made() || self.tree[child].is_moved() => {
                        stays = true
                    }
                    _ => {
                        stays = true;
                        let added = shown(&path.join(entry.name), entry.kind.is_dir());
                        self.left.entry(added).or_insert(Why::AddedSince);
                    }
                }
            }
            // What keeps it is named in its own right.
            if stays || is_waiting {
                return Ok(if stays { Progress::Done } else { Progress::Waiting });
            }
        }
        self.editor.remove(&path, self.tree[id].is_dir)?;
        self.note(Event::Removed(id));
        Ok(Progress::Done)
    }

    /// Steps that all wait for each other need one file out of the way, as after an exchange.
    fn park_one(
        &mut self,
        steps: &[Step],
        pending: &HashSet<Id>,
        parked: &mut HashMap<Id, Slot>,
    ) -> bool {
        let is_movable =
            |(id, action): &&Step| *action == Action::MoveBack && !parked.contains_key(id);
        let Some(&(id, _)) = steps.iter().find(is_movable) else { return false };
        let at = self.tree[id].at.clone();
        let outermost = self.tree.ancestors(id).filter(|above| pending.contains(above)).last();
        let parent = self.tree[outermost.unwrap_or(id)].at.parent;
        parked.insert(id, at);
        // If it cannot move, another is tried.
        let _ = self.move_to(id, Slot { parent, name: temporary_name().into() });
        true
    }

    fn give_up(&mut self, id: Id, why: Why, parked: &HashMap<Id, Slot>) {
        if let Some(slot) = parked.get(&id)
            && self.obstacle(id, slot, &HashSet::new()).is_none()
        {
            // Otherwise it is named where it was parked.
            let _ = self.move_to(id, slot.clone());
        }
        self.leave(id, why);
    }

    /// Entries come before their directory, which may close itself to its owner.
    fn close_dirs(&mut self, restored: &HashSet<Id>) {
        for id in self.tree.preorder().into_iter().rev() {
            let closed = match (&self.tree[id].old, self.entered.get(&id)) {
                (Some(old), _) if restored.contains(&id) => {
                    self.editor.restore_metadata(&self.tree.path(id), old)
                }
                (_, Some(Some(mode))) => self.editor.set_mode(&self.tree.path(id), *mode),
                _ => Ok(()),
            };
            match closed {
                Ok(()) if restored.contains(&id) => self.note(Event::Reverted(id)),
                Ok(()) => {}
                Err(error) => self.leave(id, error.into()),
            }
        }
    }
}
