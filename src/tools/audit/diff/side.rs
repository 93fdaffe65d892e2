//! The two versions that are compared, and where each is read from.

use std::ffi::{OsStr, OsString};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use crate::admit::gate::Gate;
use crate::admit::policy::builtin_names::is_output;
use crate::admit::policy::{Operator, Sources, Trust};
use crate::contract::yaml::MAX_BYTES;
use crate::contract::{self, Contents, Contract, Disk, LoadError, Search, Source};
use crate::digest::sha256;
use crate::host::Host;
use crate::project::{Entry, Error, Listing, Revision, Selection};
use crate::supervisor::Warm;
use crate::tools::audit::analysis::ContractAnalysis;

/// As much as the main thread has.
const STACK: usize = 8 << 20;

pub struct Side {
    name: String,
    pub revision: Option<Revision>,
    /// The workspace that it was found in.
    found_in: PathBuf,
    /// The contract, then its members'.
    pub contracts: Vec<Contract>,
    /// A copy of a contract with no project around it. It borrows the other side's other files.
    is_lone: bool,
}

/// Told by its form alone. A pull request could add a file that has a branch's name.
pub fn is_path(name: &str) -> bool {
    name.starts_with(['.', '/'])
        || name.ends_with('/')
        || name.ends_with(".yaml")
        || name.ends_with(".yml")
}

pub fn open(
    host: &Host,
    selection: &Selection,
    names: [&str; 2],
    mut warm: Option<Warm>,
) -> Result<[Side; 2], Error> {
    let newer = revision(host, selection, names[1], None, &mut warm)?;
    let older = revision(host, selection, names[0], newer.as_ref(), &mut warm)?;
    let [old, new] = both([(names[0], &older), (names[1], &newer)], |(name, from)| {
        load(host, selection, name, from)
    });
    let new = Side::new(host, names[1], newer, new?);
    let old = match old {
        // A revision from before there was a contract has an empty one.
        Err(LoadError::NotFound(_)) => vec![contract::parse(&new.found_in, "tasks: {}")?],
        loaded => loaded?,
    };
    let mut sides = [Side::new(host, names[0], older, old), new];
    // A copy stands for the contract of the real workspace, so that their paths can be compared.
    let realness =
        |side: &&Side| (side.revision.is_some(), !side.is_lone, side.found_in == host.cwd);
    let real = sides.iter().max_by_key(realness).map(|side| side.found_in.clone());
    for side in sides.iter_mut().filter(|side| side.revision.is_none()) {
        for contract in &mut side.contracts {
            contract.workspace = real.clone().unwrap_or_default();
        }
    }
    Ok(sides)
}

/// Does the same work for each side, on two cores if a thread can be had.
pub fn both<S: Copy + Send, T: Send>([old, new]: [S; 2], work: impl Fn(S) -> T + Sync) -> [T; 2] {
    let work = &work;
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, move || work(old));
        let new = work(new);
        let joined = thread.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        [joined.unwrap_or_else(|_| work(old)), new]
    })
}

/// The contract, then its members'.
fn load(
    host: &Host,
    selection: &Selection,
    name: &str,
    revision: &Option<Revision>,
) -> Result<Vec<Contract>, LoadError> {
    let source = revision.as_ref().map_or(&Disk as &dyn Source, |revision| revision);
    let file = if revision.is_some() { selection.file.as_deref() } else { Some(name.as_ref()) };
    let contract = contract::load(source, &Search { cwd: &host.cwd, file, member: None })?;
    let is_root = contract.member.as_os_str().is_empty();
    let members = if is_root { contract::load_members(source, &contract)? } else { Vec::new() };
    Ok([contract].into_iter().chain(members).collect())
}

impl Side {
    fn new(host: &Host, name: &str, revision: Option<Revision>, contracts: Vec<Contract>) -> Self {
        let found_in = contracts[0].workspace.clone();
        let has = |name| found_in.join(name).exists();
        let is_lone = revision.is_none()
            && host.cwd.join(name).is_file()
            && !has("package.json")
            && !has(".ota");
        Self { name: name.to_owned(), revision, found_in, is_lone, contracts }
    }

    pub fn fault(&self, why: impl ToString) -> Error {
        Error::Revision { name: self.name.clone(), why: why.to_string() }
    }

    /// Whether the two have files of their own, to be compared.
    pub fn has_tree_beside(&self, other: &Self) -> bool {
        let is_copy = |it: &Self| it.is_lone && it.found_in != it.contracts[0].workspace;
        let on_disk = self.revision.is_none() && other.revision.is_none();
        !(is_copy(self) || is_copy(other) || on_disk && self.found_in == other.found_in)
    }

    /// What a directory of the workspace holds. On the disk, `None` is one that is no part of the
    /// project: output, another repository, the `other` side, or closed to this user.
    pub fn list(&self, dir: &Path, other: &Self) -> Result<Option<Arc<Listing>>, Error> {
        let whole = self.found_in.join(dir);
        if let Some(revision) = &self.revision {
            return revision.list(&whole).map(Some).map_err(|error| self.fault(error));
        }
        let is_apart = |name: &OsStr| {
            name == ".git" || is_output(name.as_encoded_bytes()) || whole == other.found_in
        };
        if dir.file_name().is_some_and(is_apart) {
            return Ok(None);
        }
        let entry = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name(), Entry { is_dir: entry.file_type()?.is_dir(), id: None }))
        };
        match fs::read_dir(&whole).and_then(|all| all.map(entry).collect::<io::Result<Listing>>()) {
            Ok(all) if all.contains_key(OsStr::new(".git")) && dir != Path::new("") => Ok(None),
            Ok(all) => Ok(Some(all.into())),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            Err(error) => Err(self.fault(format!("{}: {error}", whole.display()))),
        }
    }

    pub fn digest(&self, file: &Path) -> Option<String> {
        let bytes = self.read(&self.contracts[0].workspace, file).ok()?.bytes;
        Some(sha256(&bytes[..bytes.len().min(MAX_BYTES)]))
    }

    /// The contract of a subdirectory, by itself.
    pub fn nested(&self, dir: &Path) -> Result<Contract, LoadError> {
        let workspace = &self.contracts[0].workspace;
        let mut files = contract::FILE_NAMES.iter().map(|name| dir.join(name));
        let file = files.find(|file| self.read(workspace, file).is_ok());
        let file = file.ok_or_else(|| LoadError::NotFound(workspace.join(dir)))?;
        contract::load(self, &Search { cwd: workspace, file: Some(&file), member: None })
    }

    pub fn analyses<'a>(
        &self,
        contracts: &'a [Contract],
        host: &'a Host,
        other: &Self,
    ) -> Result<Vec<ContractAnalysis<'a>>, Error> {
        let source: &dyn Source = if self.is_lone { other } else { self };
        let analysis = |contract: &'a Contract| {
            let workspace = &contract.workspace;
            let sources =
                Sources { host, workspace, named: &[], members: &[], revision: Some(source) };
            let mut operator = Operator::default();
            let member = Some(workspace.join(&contract.member)).filter(|dir| dir != workspace);
            let levels = if self.revision.is_some() { usize::MAX } else { 1 };
            for dir in member.as_deref().into_iter().chain(workspace.ancestors().take(levels)) {
                operator.add_revision_pack(dir, &sources)?;
            }
            let (operator, trust) = (&operator, &Trust::default());
            let gate = Gate::plain(host, operator, trust);
            Ok(ContractAnalysis::new(contract, host, &gate, source))
        };
        contracts.iter().map(analysis).collect()
    }
}

fn revision(
    host: &Host,
    selection: &Selection,
    name: &str,
    newer: Option<&Revision>,
    warm: &mut Option<Warm>,
) -> Result<Option<Revision>, Error> {
    let found = match newer {
        _ if is_path(name) => return Ok(None),
        Some(other) => other.beside(name),
        None => Revision::find(host, selection, name, warm.take()),
    };
    found.map(Some).map_err(|error| match error {
        Error::Revision { name, why } if host.cwd.join(&name).exists() => Error::Revision {
            why: format!("{why}\nFor the path of that name, write `./{name}`."),
            name,
        },
        other => other,
    })
}

impl Source for Side {
    fn names(&self, workspace: &Path, dir: &Path) -> Vec<OsString> {
        match &self.revision {
            Some(revision) => revision.names(workspace, dir),
            None => Disk.names(&self.found_in, dir),
        }
    }

    fn read(&self, dir: &Path, path: &Path) -> io::Result<Contents> {
        match (&self.revision, dir.strip_prefix(&self.contracts[0].workspace)) {
            (Some(revision), _) => revision.read(dir, path),
            (None, Ok(within)) => Disk.read(&self.found_in, &within.join(path)),
            (None, Err(_)) => Err(io::ErrorKind::NotFound.into()),
        }
    }
}
