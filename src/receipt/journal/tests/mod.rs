//! Real file calls, reported to a journal as a broker reports them.

mod cases;
mod random;
mod repository;
mod stored;

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, FileType, RenameFlags};

use super::*;
use crate::sandbox::broker::Entry;

struct Fixture {
    top: tempfile::TempDir,
    workspace: PathBuf,
    state: PathBuf,
}

type Snapshot = BTreeMap<PathBuf, String>;

impl Fixture {
    fn new(script: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let [workspace, state] =
            ["work", "state"].map(|name| top.path().canonicalize().unwrap().join(name));
        fs::create_dir(&workspace).unwrap();
        let fixture = Self { top, workspace, state };
        if !script.is_empty() {
            fixture.outside(script);
        }
        fixture
    }

    fn outside(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.workspace).env_clear();
        let output =
            shell.env("PATH", "/usr/bin:/bin").env("HOME", self.top.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn run(&self) -> Run {
        let id = crate::digest::random_hex::<8>();
        let journal = Journal::new(&self.state, &self.workspace, &id);
        Run { journal, id, workspace: self.workspace.clone(), linked: Mutex::default() }
    }

    fn saved(&self, id: &str) -> Saved {
        Store::under(&self.state).find(id).unwrap().unwrap()
    }

    /// The undo's id, and what it left alone.
    fn undo_some(&self, id: &str, paths: &[&str], force: bool) -> (String, Vec<(String, Why)>) {
        let own = crate::digest::random_hex::<8>();
        let Some(saved) = Store::under(&self.state).find(id).unwrap() else {
            return (own, Vec::new());
        };
        let paths: Vec<_> = paths.iter().map(|path| self.workspace.join(path)).collect();
        let selected = saved.select(&paths).unwrap();
        let undone = saved.undo(&selected, &own, force);
        (own, undone.left.into_iter().map(|left| (left.path, left.why)).collect())
    }

    #[track_caller]
    fn undo(&self, id: &str) -> String {
        let (own, left) = self.undo_some(id, &[], false);
        assert_eq!(left, []);
        own
    }

    fn left_by_undo(&self, id: &str) -> Vec<(String, Why)> {
        self.undo_some(id, &[], false).1
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    fn snapshot(&self) -> Snapshot {
        let mut all = Snapshot::new();
        snapshot(&self.workspace, Path::new(""), &mut all);
        all
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if !rustix::process::geteuid().is_root() {
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.top.path()).status();
        }
    }
}

fn snapshot(root: &Path, path: &Path, all: &mut Snapshot) {
    let whole = root.join(path);
    let metadata = whole.symlink_metadata().unwrap();
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    let is_closed = metadata.mode() & needed != needed && !rustix::process::geteuid().is_root();
    if is_closed {
        fs::set_permissions(&whole, Permissions::from_mode(0o700)).unwrap();
    }
    let content = match metadata.file_type() {
        kind if kind.is_file() => String::from_utf8_lossy(&fs::read(&whole).unwrap()).into_owned(),
        kind if kind.is_symlink() => fs::read_link(&whole).unwrap().display().to_string(),
        _ => String::new(),
    };
    let mut value = [0; 16];
    let length = rustix::fs::lgetxattr(&whole, "user.note", &mut value).unwrap_or(0);
    let (mode, uid, note) = (metadata.mode(), metadata.uid(), &value[..length]);
    all.insert(path.to_owned(), format!("{mode:o} {uid} {note:?} {content}"));
    if metadata.is_dir() {
        for entry in fs::read_dir(&whole).unwrap() {
            snapshot(root, &path.join(entry.unwrap().file_name()), all);
        }
    }
    if is_closed {
        fs::set_permissions(&whole, metadata.permissions()).unwrap();
    }
}

struct Run {
    journal: Journal,
    id: String,
    workspace: PathBuf,
    linked: Mutex<Vec<u64>>,
}

impl Run {
    fn at<T>(&self, path: &str, act: impl FnOnce(Entry) -> io::Result<T>) -> io::Result<T> {
        let path = crate::host::canonicalize_existing(self.workspace.join(path).parent().unwrap())
            .join(Path::new(path).file_name().unwrap());
        let dir = files::open_root(path.parent().unwrap())?;
        act(Entry { path: &path, dir: dir.as_fd(), name: path.file_name().unwrap() })
    }

    fn call<T>(&self, change: Change, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.journal.before(&change);
        let outcome = act();
        self.journal.after(&change, outcome.is_ok());
        outcome
    }

    fn create<T>(
        &self,
        path: &str,
        kind: FileType,
        make: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        self.at(path, |at| match kind_of(at) {
            Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
            Err(_) => self.call(Change::Create { at, kind }, || make(at.path)),
        })
    }

    fn open(&self, path: &str, append: bool) -> io::Result<File> {
        let open = |path: &Path| {
            File::options().create(true).write(true).append(append).truncate(!append).open(path)
        };
        self.at(path, |at| match kind_of(at) {
            Ok(FileType::RegularFile) => self.call(Change::Write { at }, || {
                self.unshare(at.path)?;
                open(at.path)
            }),
            _ => self.create(path, FileType::RegularFile, open),
        })
    }

    /// The broker gives a file a copy of its own first, unless the task made its other names.
    fn unshare(&self, path: &Path) -> io::Result<()> {
        let metadata = path.metadata()?;
        if !metadata.is_file()
            || metadata.nlink() == 1
            || locked(&self.linked).contains(&metadata.ino())
        {
            return Ok(());
        }
        let (copy, file) = (
            self.workspace.with_file_name("private copy"),
            files::Handle::open(CWD, path.as_os_str())?,
        );
        io::copy(&mut file.read()?, &mut File::create_new(&copy)?)?;
        for (name, value) in file.attributes()? {
            rustix::fs::setxattr(&copy, name, &value, rustix::fs::XattrFlags::empty())?;
        }
        File::open(&copy)?.set_modified(metadata.modified()?)?;
        fs::set_permissions(&copy, metadata.permissions())?;
        fs::rename(&copy, path).inspect_err(|_| fs::remove_file(&copy).unwrap())
    }

    fn write(&self, path: &str, text: &str) -> io::Result<()> {
        self.open(path, false)?.write_all(text.as_bytes())
    }

    fn mkdir(&self, path: &str) -> io::Result<()> {
        self.create(path, FileType::Directory, |path| fs::create_dir(path))
    }

    fn metadata(&self, path: &str, act: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        self.at(path, |at| match kind_of(at)? {
            FileType::Symlink => Ok(()),
            _ => self.call(Change::Metadata { at }, || {
                self.unshare(at.path).and_then(|()| act(at.path))
            }),
        })
    }

    fn chmod(&self, path: &str, mode: u32) -> io::Result<()> {
        self.metadata(path, |path| fs::set_permissions(path, Permissions::from_mode(mode)))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.at(path, |at| {
            let kind = kind_of(at)?;
            let remove =
                || if kind.is_dir() { fs::remove_dir(at.path) } else { fs::remove_file(at.path) };
            self.call(Change::Remove { at, kind }, remove)
        })
    }

    fn remove_all(&self, path: &str) -> io::Result<()> {
        if self.at(path, kind_of)?.is_dir() {
            for entry in fs::read_dir(self.workspace.join(path))? {
                self.remove_all(&format!("{path}/{}", entry?.file_name().display()))?;
            }
        }
        self.remove(path)
    }

    fn rename_with(&self, from: &str, to: &str, exchange: bool) -> io::Result<()> {
        let flags = if exchange { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        self.at(from, |from| {
            self.at(to, |to| {
                let change = Change::Rename { from, to, kind: kind_of(from)?, exchange };
                self.call(change, || {
                    Ok(rustix::fs::renameat_with(CWD, from.path, CWD, to.path, flags)?)
                })
            })
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.rename_with(from, to, false)
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.at(from, |from| {
            self.at(to, |to| match (kind_of(from)?, kind_of(to)) {
                (FileType::Directory | FileType::Fifo, _) | (_, Ok(_)) => Ok(()),
                _ => self.call(Change::Link { from: Some(from), to }, || {
                    let metadata = from.path.symlink_metadata()?;
                    if metadata.nlink() == 1 {
                        locked(&self.linked).push(metadata.ino());
                    }
                    fs::hard_link(from.path, to.path)
                }),
            })
        })
    }

    /// As an editor or git saves a file.
    fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let lock = format!("{path}.lock");
        self.open(&lock, false)?.write_all(content)?;
        self.rename(&lock, path)
    }

    fn finish(self) -> (String, Changes) {
        let finished = self.journal.finish();
        assert_eq!(finished.warnings, [""; 0]);
        (self.id, finished.changes.unwrap_or_default())
    }

    /// Nothing more reaches the log.
    fn kill(self) -> String {
        self.id
    }
}

fn kind_of(at: Entry) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(files::stat(at.dir, at.name)?.st_mode))
}

fn listed(changes: &Changes) -> Vec<String> {
    changes.paths.iter().map(|it| format!("{:?} {}", it.how, it.path)).collect()
}
