//! Closes a journal when its run has ended.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::SystemTime;

use super::changes::{Changes, MAX_LISTED};
use super::files::{self, Cursor};
use super::record::{Content, End, Op, Record, Stamp};
use super::recorder::Recorder;
use super::retimed::Retimed;
use super::store::Store;
use super::tree::{Id, Tree};

const MAX_NAMED: usize = 3;

#[derive(Debug, Default)]
pub struct Finished {
    /// `None` if the run changed nothing.
    pub changes: Option<Changes>,
    /// What cannot be undone, for the receipt's notes.
    pub warnings: Vec<String>,
}

pub fn finish(recorder: &mut Recorder, root: Option<BorrowedFd<'_>>, store: &Store) -> Finished {
    match root {
        Some(root) if recorder.writer.is_some() => close(recorder, &mut Cursor::new(root)),
        _ => recorder.tree.fold(),
    }
    let mut changes = Changes::of(&recorder.tree, MAX_LISTED);
    changes.moved_out = std::mem::take(&mut recorder.moves).named(&recorder.tree);
    let is_empty = changes.is_empty() && changes.moved_out.is_empty();
    if let Some(writer) = recorder.stopped_writer.take() {
        store.prune_if_due(writer.kept_bytes);
    } else if let Some(writer) = recorder.writer.take() {
        // If any of this fails, the journal is pruned in time, or an undo leaves more alone.
        if is_empty && recorder.retimed.is_empty() {
            let _ = std::fs::remove_dir_all(&recorder.dir);
        } else {
            if !recorder.retimed.is_empty() {
                let _ = Retimed::save(&recorder.dir, &recorder.retimed);
            }
            let _ = writer.touch();
            store.prune_if_due(writer.kept_bytes);
        }
    }
    let changes = if is_empty { None } else { Some(changes) };
    Finished { changes, warnings: warnings(recorder) }
}

fn close(recorder: &mut Recorder, cursor: &mut Cursor) {
    for id in recorder.tree.preorder() {
        let node = &recorder.tree[id];
        if node.end.is_none()
            && (node.is_made() || node.old.is_some())
            && recorder.tree.is_present(id)
        {
            let path = recorder.tree.path(id);
            match cursor.stat(&path) {
                Ok(stat) => drop(
                    recorder.record(Record::Settled { path: path.into(), stamp: Stamp::of(&stat) }),
                ),
                // The guard has cleared it away, or the user has.
                Err(error) if files::is_absent(&error) && node.is_made() => {
                    recorder.record(Record::Begin(Op::Remove { path: path.into() }));
                    recorder.record(Record::Done(true));
                }
                Err(_) => {}
            }
        }
    }
    let Recorder { tree, writer: Some(writer), dir, scope, retimed, .. } = recorder else { return };
    tree.fold();
    let mut unchanged = find_unchanged(tree, cursor, writer.dir());
    for node in unchanged.iter().map(|id| &tree[*id]) {
        if let (Some(old), Some(end)) = (&node.old, node.end)
            && end.modified != old.stamp.modified
        {
            retimed.push((end.modified, end.size, old.stamp.modified));
        }
    }
    let (mut head, mut staged) = (None, None);
    if let Some(git) = tree.git.clone() {
        let path = git.index();
        if let Some(id) = tree.find(&path)
            && cursor.stat(&path).is_ok_and(|stat| Some(Stamp::of(&stat)) == tree[id].end)
        {
            staged = git.staged(&scope.workspace.join(&path));
            // `git status` rewrites the index and stages nothing.
            if let Some(Content::Kept(number)) = tree[id].old.as_ref().map(|old| &old.content)
                && staged.is_some()
                && staged == git.staged(&dir.join(number.to_string()))
            {
                unchanged.push(id);
            }
        }
        if tree.find(&git.common).is_some() {
            head = Some(git.head(&scope.workspace));
        }
    }
    unchanged.iter().for_each(|id| tree.mark_unchanged(*id));
    let unchanged = unchanged.into_iter().map(|id| tree.path(id).into()).collect();
    writer.push(&Record::End(End { at: SystemTime::now().into(), unchanged, head, staged }));
    recorder.flush();
}

/// What the run touched and left as it was.
pub fn find_unchanged(tree: &Tree, cursor: &mut Cursor, kept: BorrowedFd<'_>) -> Vec<Id> {
    let mut is_unchanged = |id: Id| -> io::Result<bool> {
        match &tree[id].old {
            Some(old) if tree[id].touched => {
                cursor.open(&tree.path(id))?.is_as(old, tree[id].written, kept)
            }
            _ => Ok(false),
        }
    };
    tree.preorder().into_iter().filter(|id| is_unchanged(*id).unwrap_or(false)).collect()
}

fn warnings(recorder: &Recorder) -> Vec<String> {
    let tree = &recorder.tree;
    let is_unharmed = |path: &Path| {
        tree.find(path)
            .is_some_and(|id| tree[id].old.is_some() && !tree[id].written && !tree[id].is_moved())
    };
    let lost: Vec<_> = recorder.unkept.iter().filter(|(path, _)| !is_unharmed(path)).collect();
    let mut warnings: Vec<_> = (lost.iter().take(MAX_NAMED))
        .map(|(path, why)| {
            format!("The old {} was not kept, so undo cannot put it back: {why}.", path.display())
        })
        .collect();
    if lost.len() > MAX_NAMED {
        warnings.push(format!("{} more could not be kept.", lost.len() - MAX_NAMED));
    }
    if let Some(why) = &recorder.stopped {
        warnings.push(format!(
            "Not every change was recorded, so undo cannot put them all back: {why}."
        ));
    }
    warnings
}
