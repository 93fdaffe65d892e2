//! Notices a change of the contract or of a policy, by reading their files again.

use std::io::ErrorKind;
use std::path::PathBuf;

use crate::contract::{FILE_NAMES, yaml};
use crate::disk;
use crate::project::Project;

/// Each place, with what it held. One that held nothing may be given a file.
pub struct Watched(Vec<(PathBuf, Result<Vec<u8>, ErrorKind>)>);

impl Watched {
    /// The files of the contract, unless it came from a revision.
    pub fn contract(project: &Project) -> Self {
        let read = project.contracts.iter().flat_map(|contract| &contract.files);
        let names = read.map(PathBuf::as_path).chain(FILE_NAMES.map(AsRef::as_ref));
        let places = names.map(|name| project.workspace.join(name));
        Self::of(places.filter(|_| project.revision.is_none()))
    }

    pub fn policy(project: &Project) -> Self {
        Self::of(project.operator.places.iter().cloned())
    }

    fn of(places: impl Iterator<Item = PathBuf>) -> Self {
        let mut places = Vec::from_iter(places);
        places.sort();
        places.dedup();
        Self(
            places
                .into_iter()
                .map(|path| (read(&path), path))
                .map(|(held, at)| (at, held))
                .collect(),
        )
    }

    pub fn has_changed(&self) -> bool {
        self.0.iter().any(|(path, held)| read(path) != *held)
    }
}

fn read(path: &std::path::Path) -> Result<Vec<u8>, ErrorKind> {
    let read = |path: &std::path::Path| disk::read(path, yaml::MAX_BYTES as u64);
    match read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(error),
        // It may be behind a link.
        Err(_) => path.canonicalize().and_then(|real| read(&real)),
        found => found,
    }
    .map_err(|error| error.kind())
}
