//! Reads a contract's files from a git revision.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::objects::Objects;
use super::{Error, Selection};
use crate::admit::policy::{Operator, Sources};
use crate::contract::{Contents, Source};
use crate::host::{Host, canonicalize_existing, repository_root};
use crate::supervisor::confined_git::Git;
use crate::supervisor::{Settings, Warm};

pub struct Revision {
    objects: Arc<Objects>,
    root: PathBuf,
    commit: String,
}

impl Revision {
    pub fn find(
        host: &Host,
        selection: &Selection,
        name: &str,
        warm: Option<Warm>,
    ) -> Result<Self, Error> {
        let fail = |why: &str| Error::Revision { name: name.to_owned(), why: why.to_owned() };
        let start = canonicalize_existing(
            &host.cwd.join(selection.file.as_deref().unwrap_or(Path::new(""))),
        );
        let root = repository_root(&start).ok_or_else(|| fail("this is not a git repository"))?;
        let sources = Sources {
            host,
            workspace: root,
            named: &selection.policies,
            members: &[],
            revision: None,
        };
        let waived = Operator::load(&sources)?.waived.into_iter();
        let waived = waived.chain(selection.waived.iter().copied()).collect();
        let settings = Settings { waived, warm, single: true, ..Settings::default() };
        let git = Git::open(host, root, settings).map_err(|why| fail(&why))?;
        let objects = Objects::open(git).map_err(|error| fail(&error.to_string()))?;
        Self { objects: objects.into(), root: root.to_owned(), commit: String::new() }.beside(name)
    }

    /// Another revision of the same repository.
    pub fn beside(&self, name: &str) -> Result<Self, Error> {
        let commit = self.objects.get(&format!("{name}^{{commit}}")).and_then(|found| match found
            .kind
            .as_str()
        {
            "commit" => Ok(found.id),
            _ => Err(io::ErrorKind::NotFound.into()),
        });
        let commit = commit.map_err(|error| {
            let why = match error.kind() {
                io::ErrorKind::NotFound => "git knows no such commit\nFetch that revision first: a shallow clone may lack it.".to_owned(),
                _ => error.to_string(),
            };
            Error::Revision { name: name.to_owned(), why }
        })?;
        Ok(Self { objects: Arc::clone(&self.objects), root: self.root.clone(), commit })
    }

    /// Says that no more is read of it, or of those beside it.
    pub fn close(&self) {
        self.objects.close();
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }
}

impl Source for Revision {
    fn read(&self, workspace: &Path, path: &Path) -> io::Result<Contents> {
        let whole = workspace.join(path);
        let tracked = whole.strip_prefix(&self.root).map_err(|_| io::ErrorKind::NotFound)?;
        let tracked = tracked.to_str();
        let name = format!("{}:{}", self.commit, tracked.ok_or(io::ErrorKind::InvalidFilename)?);
        Ok(Contents { bytes: self.objects.get(&name)?.into_blob()?, path: path.to_owned() })
    }
}
