//! Questions about commits, which a confined git answers.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::refusal::Refusal;
use crate::supervisor::confined_git::Git;

/// A file's mode and id, as git prints them.
pub type Version = String;

/// With more paths than this, git is asked about the directories at the top that hold them.
const MAX_PATHS: usize = 256;

/// No setting of the repository's changes what this prints.
const LOG: &str = "-c log.follow=false -c log.diffMerges=separate -c diff.relative=false \
    -c log.showSignature=false log --format=%H --raw -z --root --no-abbrev --no-renames --no-color \
    --ignore-submodules=none";

pub struct History {
    questions: Sender<Vec<OsString>>,
    answers: Receiver<io::Result<Vec<u8>>>,
    /// From the workspace to the top of its working tree.
    up: PathBuf,
    /// Revisions that count as the user's, beside every branch, tag and remote-tracking branch.
    pub trusted: BTreeSet<String>,
    /// Ids that passed already.
    pub accepted: BTreeSet<String>,
}

/// What a commit does to a file. For a merge, `old` is the first parent's.
#[derive(Debug, PartialEq)]
pub struct Edit {
    pub path: PathBuf,
    pub old: Version,
    pub new: Version,
}

pub struct NewEdits {
    /// Of a merge, only what none of its parents did.
    pub own: Vec<Edit>,
    /// How each merge differs from each of its parents.
    pub merged: Vec<Edit>,
}

impl History {
    /// Git is started from a thread of its own, because the broker's has given up the rights that
    /// building a sandbox takes.
    pub fn start(git: Result<Git, String>, up: PathBuf, fetches: bool) -> io::Result<Self> {
        let ((questions, asked), (answered, answers)) = (channel::<Vec<OsString>>(), channel());
        std::thread::Builder::new().name("git".into()).spawn(move || {
            // The run's signals are for the thread that supervises it.
            crate::sys::signal::Set::ALL.block().ok()?;
            let run =
                |words: &[_]| git.as_ref().map_err(|why| io::Error::other(&**why))?.run(words, b"");
            asked.iter().try_for_each(|words| answered.send(run(&words)).ok())
        })?;
        let mut trusted = BTreeSet::from(["HEAD".to_owned()]);
        if fetches {
            trusted.insert("FETCH_HEAD".into());
        }
        Ok(Self { questions, answers, up, trusted, accepted: BTreeSet::new() })
    }

    pub fn run<'a>(&self, words: impl IntoIterator<Item = &'a OsStr>) -> Result<Vec<u8>, Refusal> {
        let stopped = || io::Error::other("git has stopped answering");
        self.questions.send(words.into_iter().map(Into::into).collect()).map_err(|_| stopped())?;
        Ok(self.answers.recv().map_err(|_| stopped())??)
    }

    /// An unborn `HEAD` is no error. The option does not reach back to the ids before it.
    fn trusted(&self) -> impl Iterator<Item = &str> {
        let all = ["--ignore-missing", "--branches", "--tags", "--remotes"];
        all.into_iter().chain(self.trusted.iter().map(String::as_str))
    }

    /// What the commits that only `id` leads to do, or `None` if there are none.
    pub fn new_edits(&self, id: &str) -> Result<Option<NewEdits>, Refusal> {
        let log = |how: [&str; 2]| {
            let words =
                LOG.split_whitespace().chain(how).chain([id, "--not"]).chain(self.trusted());
            self.run(words.chain(["--"]).map(OsStr::new))
        };
        let own = log(["-c", "--format=%H %P"])?;
        if own.is_empty() {
            return Ok(None);
        }
        let merged = if has_merge(&own) { log(["-m", "--merges"])? } else { Vec::new() };
        let (own, merged) = edits(&own).zip(edits(&merged)).ok_or(Refusal::Malformed)?;
        Ok(Some(NewEdits { own, merged }))
    }

    /// The id that `git add` would give each of these files of the working tree `top`.
    pub fn blob_ids(&self, top: &Path, paths: &[&Path]) -> Result<Vec<String>, Refusal> {
        let words = [Path::new("-C"), top, Path::new("hash-object"), Path::new("--")];
        let ids = self.run(words.iter().chain(paths).map(|word| word.as_os_str()))?;
        Ok(String::from_utf8_lossy(&ids).lines().map(str::to_owned).collect())
    }

    /// What trusted commits did to `paths`, and perhaps to others.
    pub fn known_edits(&self, paths: &[&Path]) -> Result<Vec<Edit>, Refusal> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let depth = if paths.len() > MAX_PATHS { 1 } else { usize::MAX };
        let from_workspace = |path: &&Path| self.up.iter().chain(path.iter().take(depth)).collect();
        let paths: BTreeSet<PathBuf> = paths.iter().map(from_workspace).collect();
        let words = LOG.split_whitespace().chain(["-m", "--full-history"]).chain(self.trusted());
        let words = words.chain(["--"]).map(OsStr::new);
        edits(&self.run(words.chain(paths.iter().map(|it| it.as_os_str())))?)
            .ok_or(Refusal::Malformed)
    }
}

impl Edit {
    pub fn adds_gitlink(&self) -> bool {
        self.new.starts_with("160000") && !self.old.starts_with("160000")
    }

    /// Whether `known` edits, one after another, do the same. That is so when a commit is amended,
    /// rebased, picked or squashed.
    pub fn repeats(&self, known: &[Self]) -> bool {
        // A file that was removed and added again starts anew.
        self.leads(&self.old, &self.new, known, |version| !version.starts_with("000000"))
    }

    /// Whether it only takes `known` edits back, as a merge does that sides with an older commit.
    pub fn undoes(&self, known: &[Self]) -> bool {
        self.leads(&self.new, &self.old, known, |_| true) && !self.repeats(known)
    }

    /// Whether `known` edits of its file lead from one version to another, through those that `pass`.
    fn leads(&self, from: &Version, to: &Version, known: &[Self], pass: fn(&str) -> bool) -> bool {
        let known: Vec<_> = known.iter().filter(|edit| edit.path == self.path).collect();
        let (mut reached, mut pending) = (BTreeSet::new(), vec![from]);
        while let Some(version) = pending.pop() {
            let next = known.iter().filter(|edit| edit.old == *version).map(|edit| &edit.new);
            pending.extend(next.filter(|version| reached.insert(*version) && pass(version)));
        }
        reached.contains(to)
    }
}

/// Whether some commit's line has the ids of two parents after its own.
fn has_merge(log: &[u8]) -> bool {
    log.split(|byte| *byte == 0)
        .map(<[u8]>::trim_ascii)
        .any(|field| !field.starts_with(b":") && field.split(|byte| *byte == b' ').count() > 2)
}

/// Reads `git log --raw -z`.
fn edits(log: &[u8]) -> Option<Vec<Edit>> {
    let (mut fields, mut edits) = (log.split(|byte| *byte == 0), Vec::new());
    while let Some(field) = fields.next() {
        let field = str::from_utf8(field).ok()?.trim_start();
        let parents = field.bytes().take_while(|byte| *byte == b':').count();
        if parents > 0 {
            let words: Vec<_> = field[parents..].split(' ').collect();
            let version = |at| Some(format!("{} {}", words.get(at)?, words.get(at + parents + 1)?));
            let path = OsStr::from_bytes(fields.next()?).into();
            edits.push(Edit { path, old: version(0_usize)?, new: version(parents)? });
        }
    }
    Some(edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(path: &str, old: &str, new: &str) -> Edit {
        Edit { path: path.into(), old: old.into(), new: new.into() }
    }

    #[test]
    fn a_log_gives_the_edits_of_commits_and_merges() {
        let log = b"c1\0\n:1 2 a b M\0:odd\0c2\0\0::1 2 3 a b c MM\0m\0";
        assert_eq!(edits(log).unwrap(), [edit(":odd", "1 a", "2 b"), edit("m", "1 a", "3 c")]);
        assert_eq!(edits(b"c\0\n:1 2\0p\0"), None);
    }

    #[test]
    fn only_going_forward_repeats_history() {
        let known = [edit("f", "1", "2"), edit("f", "2", "3"), edit("g", "3", "4")];
        assert!(edit("f", "1", "2").repeats(&known) && edit("f", "1", "3").repeats(&known));
        assert!(!edit("f", "2", "1").repeats(&known) && !edit("f", "1", "4").repeats(&known));
    }
}
