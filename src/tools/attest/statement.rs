//! An in-toto Statement, version 1.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::Digest as _;

use super::Error;
use crate::host::canonicalize_existing;
use crate::{digest, disk};

const TYPE: &str = "https://in-toto.io/Statement/v1";
const SLSA: &str = "https://slsa.dev/provenance/v1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    pub subject: Vec<Subject>,
    predicate_type: String,
    pub predicate: serde_json::Value,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    /// From the workspace.
    pub name: String,
    pub digest: Digest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    sha256: String,
}

impl Digest {
    pub(super) fn of(mut file: &File) -> io::Result<Self> {
        let (mut hash, mut block) = (sha2::Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut block)? {
            hash.update(&block[..length]);
        }
        Ok(Self { sha256: digest::hex(&hash.finalize()) })
    }

    fn at(path: &Path) -> io::Result<Self> {
        Self::of(&disk::open(&canonicalize_existing(path))?)
    }
}

impl Statement {
    pub(super) fn new(subject: Vec<Subject>, predicate: serde_json::Value) -> Self {
        Self { kind: TYPE.to_owned(), subject, predicate_type: SLSA.to_owned(), predicate }
    }

    /// One that says that its run's probes passed, as each of Pinfold's does.
    pub fn parse(text: &str) -> Result<Self, String> {
        let this: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if this.kind != TYPE || this.predicate_type != SLSA || this.subject.is_empty() {
            Err("it is no in-toto Statement of SLSA provenance with a subject".to_owned())
        } else if !super::provenance::is_ours(&this.predicate) {
            Err("it is not of a Pinfold run whose probes passed".to_owned())
        } else {
            Ok(this)
        }
    }

    /// Each of `named` must have some subject's digest. With none, each subject must be in `dir`.
    pub fn check(&self, dir: &Path, named: &[PathBuf]) -> Result<Vec<Subject>, Error> {
        let find = |file: &Path, among: &[Subject]| {
            let digest = match Digest::at(&dir.join(file)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_empty() => None,
                read => Some(read.map_err(Error::at(file))?),
            };
            let found = among.iter().find(|subject| Some(&subject.digest) == digest.as_ref());
            found.cloned().ok_or_else(|| Error::Differs(file.to_owned()))
        };
        if named.is_empty() {
            self.subject
                .iter()
                .map(|one| find(one.name.as_ref(), std::slice::from_ref(one)))
                .collect()
        } else {
            named.iter().map(|file| find(file, &self.subject)).collect()
        }
    }
}
