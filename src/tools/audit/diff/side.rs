//! The two versions that are compared, and where each is read from.

use std::io;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use crate::admit::gate::Gate;
use crate::admit::policy::{Operator, Sources, Trust};
use crate::contract::{self, Contents, Contract, Disk, LoadError, Search, Source};
use crate::host::Host;
use crate::project::{Error, Revision, Selection};
use crate::supervisor::Warm;
use crate::tools::audit::analysis::ContractAnalysis;

/// As much as the main thread has.
const STACK: usize = 8 << 20;

pub struct Side {
    pub revision: Option<Revision>,
    /// The workspace that it was found in.
    found_in: PathBuf,
    /// The contract, then its members'.
    contracts: Vec<Contract>,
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
        Self { revision, found_in, is_lone, contracts }
    }

    pub fn analyses<'a>(
        &'a self,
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
        self.contracts.iter().map(analysis).collect()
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
    fn read(&self, dir: &Path, path: &Path) -> io::Result<Contents> {
        match (&self.revision, dir.strip_prefix(&self.contracts[0].workspace)) {
            (Some(revision), _) => revision.read(dir, path),
            (None, Ok(within)) => Disk.read(&self.found_in, &within.join(path)),
            (None, Err(_)) => Err(io::ErrorKind::NotFound.into()),
        }
    }
}
