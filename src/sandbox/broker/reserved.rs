//! Keeps a path leading where it does, from a hook's check until the host's own tool has used it.
//!
//! The hook resolves the path while no broker is at work, and writes each name on the way into the
//! brokers' lock file, one line for each tool call. While that line stands, no broker makes, moves or
//! removes a link at one of those names, or moves a directory to or from one. Other changes cannot
//! lead the path elsewhere, and never read the file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::lock::{Lock, Scope};

const VERSION: u32 = 1;
/// A tool that takes longer is waiting for a person, or was never run.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Reservation {
    version: u32,
    owner: String,
    call: String,
    since: SystemTime,
    lifetime: Duration,
    names: BTreeSet<PathBuf>,
    /// Every name beneath these is reserved too.
    trees: BTreeSet<PathBuf>,
}

/// What becomes of a change to a reserved name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conflict {
    Wait,
    Refuse,
}

/// The user's reservations. No broker changes anything until this is dropped.
pub struct Reservations {
    lock: Lock,
    all: Vec<Reservation>,
}

/// One spelling for the names that some file system takes for the same.
fn folded(path: &Path) -> PathBuf {
    path.to_string_lossy().to_uppercase().to_lowercase().nfc().collect::<String>().into()
}

impl Reservation {
    pub fn new(owner: String, call: String, lifetime: Duration) -> Self {
        let (since, [names, trees]) = (SystemTime::now(), Default::default());
        Self { version: VERSION, owner, call, since, lifetime, names, trees }
    }

    pub fn add_name(&mut self, path: &Path) {
        self.names.insert(folded(path));
    }

    pub fn add_tree(&mut self, path: &Path) {
        self.trees.insert(folded(path));
    }

    /// A clock that was set back makes none last longer than twice its lifetime.
    fn age(&self) -> Duration {
        self.since.elapsed().unwrap_or_else(|ahead| ahead.duration())
    }

    fn covers(&self, path: &Path) -> bool {
        let path = folded(path);
        self.names.contains(&path) || self.trees.iter().any(|tree| path.starts_with(tree))
    }
}

/// Those that stand. A hook that was killed while writing may have left part of a line.
fn read(file: &File) -> io::Result<Vec<Reservation>> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    let lines = bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let all = lines.filter_map(|line| serde_json::from_slice::<Reservation>(line).ok());
    Ok(all.filter(|it| it.version == VERSION && it.age() < it.lifetime).collect())
}

/// For a broker that has entered `lock`, and is about to redirect `paths`.
pub(super) fn conflict(lock: &Lock, paths: [Option<&Path>; 2]) -> Option<Conflict> {
    let Ok(all) = read(lock.entered()?) else { return Some(Conflict::Refuse) };
    let in_the_way = all.iter().filter(|it| paths.iter().flatten().any(|path| it.covers(path)));
    in_the_way.map(|it| if it.age() < PATIENCE { Conflict::Wait } else { Conflict::Refuse }).max()
}

impl Reservations {
    /// Waits for the changes in flight.
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let lock = Lock::open(Some(state_dir), None)?;
        lock.enter(Scope::Rename)?;
        lock.exclude_all()?;
        Ok(Self { all: lock.entered().map_or(Ok(Vec::new()), read)?, lock })
    }

    pub fn add(mut self, reservation: Reservation) -> io::Result<()> {
        self.all.push(reservation);
        self.save()
    }

    /// Ends all of `owner`'s, or the oldest for `call`: a second like it may still be running.
    pub fn release(state_dir: &Path, owner: &str, call: Option<&str>) -> io::Result<()> {
        if Lock::is_empty(state_dir) {
            return Ok(());
        }
        let mut this = Self::open(state_dir)?;
        match call {
            None => this.all.retain(|it| it.owner != owner),
            Some(call) => {
                if let Some(at) =
                    this.all.iter().position(|it| it.owner == owner && it.call == call)
                {
                    this.all.remove(at);
                }
            }
        }
        this.save()
    }

    fn save(self) -> io::Result<()> {
        let mut bytes = Vec::new();
        for reservation in &self.all {
            serde_json::to_writer(&mut bytes, reservation)?;
            bytes.push(b'\n');
        }
        let file = self.lock.entered().expect("`open` has entered it");
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)
    }
}
