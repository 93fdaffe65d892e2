//! Brings a task's `HEAD`, index and shallow list back to the real git directory, once they are checked.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::index::Index;
use super::{Mirror, RULES};
use crate::admit::policy::is_secret;
use crate::disk::{self, Dir};

const MAX_LIST: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not valid")]
    Malformed,
    #[error("it was also changed outside meanwhile")]
    Conflict,
    #[error("it names a path outside the working tree, or in .git")]
    Path,
    #[error("it adds a submodule, whose settings git on the host would obey")]
    Submodule,
    #[error("it adds a .env file, which is hidden only while git does not track it")]
    Secret,
    #[error("another git process holds its lock")]
    Locked,
}

impl Mirror {
    /// Call it when no process of the task is left. Returns what the user must be told.
    pub fn copy_back(self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.commits {
            return notes;
        }
        if let Err(why) = self.head_back() {
            notes.push(format!("git's HEAD was not copied back, as {why}; branches are intact"));
        }
        if let Err(why) = self.index_back() {
            let fix = "commits and files are intact; after reviewing them, `git reset` brings the index up to date";
            notes.push(format!("git's index was not copied back, as {why}; {fix}"));
        }
        if let Err(why) = self.shallow_back() {
            let fix = "if history seems broken, fetch with the same depth outside";
            notes.push(format!("git's shallow list was not copied back, as {why}; {fix}"));
        }
        notes.extend(self.unfinished());
        self.sweep(&mut notes);
        notes
    }

    /// Commits that were fetched without their parents break the repository unless it lists them.
    fn shallow_back(&self) -> Result<(), Refusal> {
        let theirs = shallow_of(&self.store.data_path())?;
        if theirs == self.shallow {
            return Ok(());
        }
        if !theirs.lines().all(|line| is_id(line.as_bytes(), self.hash.length())) {
            return Err(Refusal::Malformed);
        }
        self.replace(&self.common, "shallow", theirs.as_bytes(), None, |_| {
            Ok([&self.shallow, &theirs].contains(&&shallow_of(&self.common)?))
        })?;
        // Git takes even an empty list to mean a shallow repository.
        if theirs.is_empty() {
            Dir::open(&self.common)?.remove("shallow")?;
        }
        Ok(())
    }

    /// What to say of a merge or rebase whose state ends with the throwaway directory.
    fn unfinished(&self) -> Option<String> {
        let dir = self.store.data_path().join(&self.private);
        RULES.in_progress.iter().find(|name| dir.join(name).symlink_metadata().is_ok())?;
        let stashes = RULES.autostashes.iter();
        let mut stashes = stashes.filter_map(|name| disk::read_text(&dir.join(name)).ok());
        let stash = stashes.find(|id| is_id(id.trim().as_bytes(), self.hash.length())).map(|id| {
            format!("; `git stash apply {}` brings back the changes that it stashed", id.trim())
        });
        Some(format!(
            "the task left a merge, rebase or cherry-pick unfinished, and git has forgotten it; \
             `git reset --merge` and `git switch BRANCH` undo it{}",
            stash.unwrap_or_default()
        ))
    }

    fn head_back(&self) -> Result<(), Refusal> {
        let head = disk::read(&self.store.data_path().join(&self.private).join("HEAD"), 4096)?;
        if head == self.head {
            return Ok(());
        }
        if !is_head(&head, self.hash.length()) {
            return Err(Refusal::Malformed);
        }
        self.replace(&self.common.join(&self.private), "HEAD", &head, None, |real| {
            Ok([&self.head, &head].contains(&&disk::read(real, 4096)?))
        })
    }

    fn index_back(&self) -> Result<(), Refusal> {
        let path = self.store.data_path().join(&self.private).join("index");
        let theirs = match Index::read(&path, self.hash) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            read => read?,
        };
        let (before, after) = (self.index.as_ref().and_then(Index::staged), theirs.staged());
        if after.is_some() && after == before {
            return Ok(());
        }
        let checked = self.checked(&theirs)?;
        let modified = path.symlink_metadata()?.modified()?.min(SystemTime::now());
        self.replace(
            &self.common.join(&self.private),
            "index",
            checked.bytes(),
            Some(modified),
            |real| {
                let now = Index::read(real, self.hash).ok().and_then(|index| index.staged());
                Ok(now == before || now == after)
            },
        )
    }

    fn checked(&self, theirs: &Index) -> Result<Index, Refusal> {
        let [mut assumed, mut submodules, mut secrets] = [const { BTreeSet::new() }; 3];
        self.index.as_ref().and_then(|ours| {
            ours.visit(|entry| {
                assumed.extend(entry.is_assumed_unchanged().then(|| entry.path.to_vec()));
                secrets.extend(self.is_secret(entry.path).then(|| entry.path.to_vec()));
                submodules.extend(entry.is_submodule().then(|| entry.path.to_vec()));
            })
        });
        let mut refusal = None;
        let checked = theirs.rewritten(|entry| {
            if !is_in_working_tree(entry.path) {
                refusal = Some(Refusal::Path);
            } else if entry.is_submodule() && !submodules.contains(entry.path) {
                refusal = Some(Refusal::Submodule);
            } else if self.is_secret(entry.path) && !secrets.contains(entry.path) {
                refusal = Some(Refusal::Secret);
            }
            assumed.contains(entry.path)
        });
        let checked = checked.ok_or(Refusal::Malformed)?;
        refusal.map_or(Ok(checked), Err)
    }

    /// Whether it is a `.env` file at the root of this workspace, or anywhere outside it.
    fn is_secret(&self, path: &[u8]) -> bool {
        let last = || path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
        let name = path.strip_prefix(self.prefix.as_slice()).unwrap_or_else(last);
        is_secret(OsStr::from_bytes(name).as_ref())
    }

    /// Writes a file of the real git directory as git does: through its lock file.
    fn replace(
        &self,
        path: &Path,
        name: &str,
        content: &[u8],
        modified: Option<SystemTime>,
        undisturbed: impl Fn(&Path) -> io::Result<bool>,
    ) -> Result<(), Refusal> {
        let (dir, lock) = (Dir::open(path)?.filled_for(self.identity), format!("{name}.lock"));
        let mut file = take(&dir, &lock)?;
        let mut write = || {
            if !undisturbed(&path.join(name))? {
                return Err(Refusal::Conflict);
            }
            file.write_all(content)?;
            modified.map_or(Ok(()), |at| file.set_modified(at))?;
            Ok(dir.rename(&lock, name)?)
        };
        write().inspect_err(|_| drop(dir.remove(&lock)))
    }
}

/// The commits whose parents the git directory lacks, one on each line.
pub(super) fn shallow_of(dir: &Path) -> io::Result<String> {
    match disk::read(&dir.join("shallow"), MAX_LIST) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => Ok(String::from_utf8_lossy(&read?).into_owned()),
    }
}

/// An editor that polls `git status` holds the lock for moments.
fn take(dir: &Dir, lock: &str) -> Result<File, Refusal> {
    for _ in 0..100 {
        match dir.create(lock) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                std::thread::sleep(Duration::from_millis(20));
            }
            created => return Ok(created?),
        }
    }
    Err(Refusal::Locked)
}

fn is_id(text: &[u8], hash_length: usize) -> bool {
    text.len() == 2 * hash_length && text.iter().all(u8::is_ascii_hexdigit)
}

/// Whether it names a branch, or is a commit's id.
fn is_head(head: &[u8], hash_length: usize) -> bool {
    let head = head.strip_suffix(b"\n").unwrap_or(head);
    let Some(branch) = head.strip_prefix(b"ref: refs/heads/") else {
        return is_id(head, hash_length);
    };
    let legal = |byte: &u8| *byte > b' ' && !b"\x7f~^:?*[\\".contains(byte);
    let step =
        |step: &[u8]| !step.is_empty() && !step.starts_with(b".") && !step.ends_with(b".lock");
    branch.iter().all(legal)
        && branch.split(|byte| *byte == b'/').all(step)
        && !branch.windows(2).any(|pair| pair == b".." || pair == b"@{")
}

/// Git checks a path when it is added, and trusts it when it is checked out.
fn is_in_working_tree(path: &[u8]) -> bool {
    // A sparse index has entries for directories.
    let mut steps = path.strip_suffix(b"/").unwrap_or(path).split(|byte| *byte == b'/');
    steps.all(|step| !matches!(step, b"" | b"." | b"..") && !step.eq_ignore_ascii_case(b".git"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_a_branch_or_an_id() {
        let id = "0123456789".repeat(4);
        for good in ["ref: refs/heads/main\n", "ref: refs/heads/a/b-é", &id] {
            assert!(is_head(good.as_bytes(), 20), "{good}");
        }
        for bad in ["", "ref: refs/heads/", "ref: refs/heads/../../config", "ref: config", &id[1..]]
        {
            assert!(!is_head(bad.as_bytes(), 20), "{bad}");
        }
    }

    #[test]
    fn paths_stay_in_the_working_tree() {
        assert!(["a", ".github/x", "a/b/"].map(str::as_bytes).into_iter().all(is_in_working_tree));
        let bad = ["", "/a", "../a", "a/../../b", ".git/hooks/x", "a/.GIT/config"];
        assert!(!bad.map(str::as_bytes).into_iter().any(is_in_working_tree));
    }
}
