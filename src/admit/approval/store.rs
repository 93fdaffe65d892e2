//! One directory for each request. Each step of its life adds one name to that directory, by a rename
//! that replaces nothing, so of any number of racers one wins.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::{Closing, Error, Filed, Record, Statement, Status, VERSION, at};
use crate::host::make_private;

const REQUEST: &str = "request.json";
const APPROVAL: &str = "approval";
const STATEMENT: &str = "statement.json";
const CLOSED: &str = "closed.json";

#[derive(Serialize, Deserialize)]
struct Closed {
    version: u32,
    closed: Closing,
}

pub struct Store {
    dir: PathBuf,
}

impl Store {
    pub fn under(state: &Path) -> Self {
        Self { dir: state.join("requests") }
    }

    pub fn file(&self, record: &Record) -> Result<Filed, Error> {
        let dir = self.dir.join(&record.id);
        make_private(&dir).and_then(|()| add(&dir, REQUEST, record)).map_err(at(&dir))?;
        self.find(&record.id)
    }

    /// Every request that can be read, the newest first.
    pub fn all(&self) -> Result<Vec<Filed>, Error> {
        let entries = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&self.dir))?,
        };
        let entries: Vec<_> = entries.collect::<Result<_, _>>().map_err(at(&self.dir))?;
        let mut all: Vec<_> =
            entries.iter().filter_map(|entry| self.load(entry.file_name().to_str()?)).collect();
        all.sort_by(|a, b| b.record.requested_at.cmp(&a.record.requested_at));
        Ok(all)
    }

    /// By its id, or a unique start of it.
    pub fn find(&self, id: &str) -> Result<Filed, Error> {
        let all = self.all()?.into_iter();
        let mut found = all.filter(|filed| !id.is_empty() && filed.record.id.starts_with(id));
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (Some(_), Some(_)) => Err(Error::Ambiguous(id.to_owned())),
            (None, _) => Err(Error::Unknown(id.to_owned())),
        }
    }

    /// A copy of a request under another name is no request.
    fn load(&self, id: &str) -> Option<Filed> {
        let dir = self.dir.join(id);
        let record = read::<Record>(&dir.join(REQUEST))
            .filter(|record| record.version == VERSION && record.id == id)?;
        let closed = read::<Closed>(&dir.join(CLOSED)).map(|file| file.closed);
        let statement = self.statement(id);
        let status = match (&closed, &statement) {
            (Some(Closing::Rejected { .. }), _) => Status::Rejected,
            _ if dir.join(CLOSED).exists() => Status::Used,
            (_, Some(statement)) if statement.is_current() => Status::Approved,
            _ if dir.join(APPROVAL).exists() => Status::Expired,
            _ => Status::PendingApproval,
        };
        Some(Filed { status, record, expires_at: statement.map(|it| it.expires_at), closed })
    }

    /// Its signature is beside it, with `.sig` added.
    pub fn statement_path(&self, id: &str) -> PathBuf {
        self.dir.join(id).join(APPROVAL).join(STATEMENT)
    }

    pub fn statement(&self, id: &str) -> Option<Statement> {
        read::<Statement>(&self.statement_path(id)).filter(|it| it.version == VERSION)
    }

    /// Has `sign` sign a draft of the statement, which counts only once that has succeeded.
    pub fn approve<T>(
        &self,
        statement: &Statement,
        sign: impl FnOnce(&Path) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let id = &statement.request.id;
        let dir = self.dir.join(id);
        let draft = TempDir::new_in(&dir).map_err(at(&dir))?;
        add(draft.path(), STATEMENT, statement).map_err(at(&dir))?;
        let signed = sign(&draft.path().join(STATEMENT))?;
        match fs::rename(draft.path(), dir.join(APPROVAL)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Err(self.settled(id)),
            renamed => renamed.map(|()| signed).map_err(at(&dir)),
        }
    }

    /// Fails if it was closed before.
    pub fn close(&self, id: &str, closed: Closing) -> Result<(), Error> {
        let dir = self.dir.join(id);
        match add(&dir, CLOSED, &Closed { version: VERSION, closed }) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(self.settled(id)),
            added => added.map_err(at(&dir)),
        }
    }

    fn settled(&self, id: &str) -> Error {
        let (filed, id) = (self.load(id), id.to_owned());
        match filed {
            Some(Filed { status, .. }) => Error::Settled { id, status },
            None => Error::Unknown(id),
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// It is synced, or a power cut could hand back an approval that was used.
fn add(dir: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(dir)?;
    draft.write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())?;
    draft.persist_noclobber(dir.join(name))?.sync_all()?;
    File::open(dir)?.sync_all()
}
