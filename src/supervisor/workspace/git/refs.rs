//! A commit cannot change a protected path, except by merging it. That is judged when a ref moves.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use rustix::fs::{RenameFlags, renameat_with};

use super::GitGuard;
use super::files::{self, exists};
use super::history::{Edit, NewEdits};
use super::place::Place;
use super::refusal::{Refusal, ensure};
use super::rules::{Kind, is_listed, rules};
use crate::disk;

impl GitGuard {
    pub(super) fn check_ref(&mut self, place: &Place, content: &[u8]) -> Result<(), Refusal> {
        let content = text(content)?.trim_end();
        self.remember(place)?;
        let Some(target) = content.strip_prefix("ref: ") else {
            return self.check_move(&place.name, content);
        };
        // Otherwise a ref that is not judged could move one that is.
        let is_remote = place.name.starts_with("refs/remotes");
        let prefix = if is_remote { "refs/remotes/" } else { "refs/heads/" };
        let is_plain = disk::has_no_dotdot(target.as_ref()) && !target.contains('\n');
        ensure(target.starts_with(prefix) && is_plain, Refusal::Malformed)
    }

    fn check_move(&mut self, name: &Path, id: &str) -> Result<(), Refusal> {
        ensure(is_id(id), Refusal::Malformed)?;
        // What a task fetches is somebody else's work, and cannot be told from what it made up.
        // Any other ref can stand in for a trusted one, as `refs/HEAD` does for an unborn `HEAD`.
        let is_judged = is_listed(&["head", "refs/heads/**"], name)
            || !self.fetches && !is_listed(&["refs/stash", "refs/notes/**"], name);
        let history = self.history()?;
        if !is_judged || id.bytes().all(|digit| digit == b'0') || history.accepted.contains(id) {
            return Ok(());
        }
        if let Some(NewEdits { mut own, mut merged }) = history.new_edits(id)? {
            let top = self.repository().map_or(&self.layout.workspace, |it| &it.top);
            let is_guarded = |edit: &Edit| {
                (edit.adds_gitlink() || self.layout.keeps_from_commits(&edit.path))
                    && !self.is_as_on_disk(top, &edit.path, &edit.new)
            };
            own.retain(is_guarded);
            merged.retain(|edit| !edit.adds_gitlink() && is_guarded(edit));
            let paths: Vec<_> = own.iter().chain(&merged).map(|edit| edit.path.as_path()).collect();
            let known = history.known_edits(&paths)?;
            let undone = merged.into_iter().filter(|edit| edit.undoes(&known));
            let mut refused = own.into_iter().filter(|edit| !edit.repeats(&known)).chain(undone);
            if let Some(Edit { path, .. }) = refused.next() {
                return Err(Refusal::Commit(path));
            }
            self.notes.committed = true;
        }
        if let Some(history) = &mut self.history {
            history.accepted.insert(id.to_owned());
        }
        Ok(())
    }

    /// Keeps trusting what the ref at `place` holds, for a task that renames or rewrites a branch.
    pub(super) fn remember(&mut self, place: &Place) -> Result<(), Refusal> {
        if let Ok(id) = str::from_utf8(&files::read(&place.path())?) {
            self.trust(&place.name, id.trim_end());
        }
        if !exists(&place.path()) {
            let packed = files::read(&place.common.join("packed-refs"))?;
            let packed = String::from_utf8_lossy(&packed);
            let mut refs = packed.lines().filter_map(|line| line.split_once(' '));
            if let Some((id, _)) = refs.find(|(_, name)| place.name.as_os_str() == *name) {
                self.trust(&place.name, id);
            }
        }
        Ok(())
    }

    fn trust(&mut self, name: &Path, id: &str) {
        if let Some(history) = &mut self.history
            && is_id(id)
            && is_trusted(name)
            && !history.accepted.contains(id)
        {
            history.trusted.insert(id.to_owned());
        }
    }

    /// Refs can only leave the file.
    pub(super) fn check_packed_refs(&mut self, place: &Place, new: &[u8]) -> Result<(), Refusal> {
        let old = files::read(&place.path())?;
        let mut new = lines(new).filter(|line| !line.starts_with(b"#")).peekable();
        for line in lines(&old) {
            if new.next_if_eq(&line).is_none()
                && let Some((id, name)) = String::from_utf8_lossy(line).split_once(' ')
            {
                self.trust(name.as_ref(), id);
            }
        }
        ensure(new.next().is_none(), Refusal::NotListed)
    }

    /// A commit that is listed loses its parents, and the next `gc` removes them.
    pub(super) fn check_shallow(&mut self, place: &Place, new: &[u8]) -> Result<(), Refusal> {
        let old = files::read(&place.path())?;
        let old: BTreeSet<_> = text(&old)?.lines().collect();
        let new: BTreeSet<_> = text(new)?.lines().collect();
        let added = &new - &old;
        ensure(added.iter().all(|id| is_id(id)), Refusal::Malformed)?;
        self.check_parents(&(&old - &new))?;
        if added.is_empty() {
            return Ok(());
        }
        // The parents of a commit that was just fetched are absent, and cannot be walked.
        let held = self.history()?.run(["rev-list", "--parents", "--branches"].map(OsStr::new))?;
        let mut with_parents = text(&held)?.lines().filter_map(|line| line.split_once(' '));
        ensure(!with_parents.any(|(id, _)| added.contains(id)), Refusal::Shallow)
    }

    /// Commits that cease to be shallow bring their parents into the trusted history.
    fn check_parents(&mut self, ids: &BTreeSet<&str>) -> Result<(), Refusal> {
        if self.fetches || ids.is_empty() {
            return Ok(());
        }
        ensure(ids.iter().all(|id| is_id(id)), Refusal::Malformed)?;
        // This format alone has the parents that the commit itself names.
        let words =
            "-c log.showSignature=false log --ignore-missing --no-walk --no-color --format=raw";
        let words = words.split(' ').chain(ids.iter().copied()).chain(["--"]);
        let commits = self.history()?.run(words.map(OsStr::new))?;
        let commits = String::from_utf8_lossy(&commits);
        let mut parents = commits.lines().filter_map(|line| line.strip_prefix("parent "));
        parents.try_for_each(|id| self.check_move(Path::new("HEAD"), id))
    }

    /// Git alone reads a reftable, so the new list is put in place while git lists the refs. The
    /// task holds the lock meanwhile.
    pub(super) fn check_tables(&mut self, source: &Path, to: &Place) -> Result<(), Refusal> {
        files::seal(source)?;
        for name in text(&files::read(source)?)?.lines() {
            let is_table = rules().kind(&to.name.with_file_name(name), false) == Kind::Table;
            ensure(is_table && exists(&to.path().with_file_name(name)), Refusal::Malformed)?;
        }
        if !exists(&to.path()) {
            files::parent(&to.path()).and_then(|(dir, name)| dir.create(name))?;
        }
        let ((dir, name), (source_dir, source)) = (
            files::parent(&to.path()).map(|(dir, name)| (dir, name.to_owned()))?,
            files::parent(source)?,
        );
        let swap = || renameat_with(&source_dir, source, &dir, &name, RenameFlags::EXCHANGE);
        let before = self.list_refs(to)?;
        swap()?;
        let after = self.list_refs(to);
        swap()?;
        let after = after?;
        for (name, id) in before.difference(&after) {
            self.trust(name.as_ref(), id);
        }
        after.difference(&before).try_for_each(|(name, id)| {
            ensure(rules().kind(name.as_ref(), false) == Kind::Ref, Refusal::NotListed)?;
            self.check_move(name.as_ref(), id)
        })
    }

    fn list_refs(&self, place: &Place) -> Result<BTreeSet<(String, String)>, Refusal> {
        let mut dir = OsString::from("--git-dir=");
        dir.push(&place.private);
        let run = |words: &str| {
            self.history()?
                .run([dir.as_os_str()].into_iter().chain(words.split(' ').map(OsStr::new)))
        };
        let refs = run("for-each-ref --format=%(refname):%(objectname)")?;
        let head = run("rev-list --ignore-missing --no-walk HEAD --")?;
        let refs = String::from_utf8_lossy(&refs);
        let refs = refs.lines().filter_map(|line| line.split_once(':'));
        let refs = refs.chain(text(&head)?.lines().map(|id| ("HEAD", id)));
        Ok(refs.map(|(name, id)| (name.into(), id.into())).collect())
    }
}

/// Whether the commits that this ref leads to count as the user's.
fn is_trusted(name: &Path) -> bool {
    is_listed(&["head", "refs/heads/**", "refs/tags/**", "refs/remotes/**"], name)
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn text(bytes: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(bytes).map_err(|_| Refusal::Malformed)
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}
