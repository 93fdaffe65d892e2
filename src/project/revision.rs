//! Reads a contract's files from a git revision.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::objects::{Object, Objects};
use super::{Error, Selection};
use crate::admit::policy::{Operator, Sources};
use crate::contract::{Contents, Source};
use crate::digest::hex;
use crate::host::{Host, canonicalize_existing, repository_root};
use crate::supervisor::confined_git::Git;
use crate::supervisor::{Settings, Warm};

pub struct Revision {
    objects: Arc<Objects>,
    root: PathBuf,
    commit: String,
    top: OnceLock<Arc<Listing>>,
}

pub type Listing = BTreeMap<OsString, Entry>;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub is_dir: bool,
    /// Git's, which is the same for the same content.
    pub id: Option<String>,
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
        Self {
            objects: objects.into(),
            root: root.to_owned(),
            commit: String::new(),
            top: OnceLock::new(),
        }
        .beside(name)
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
        Ok(Self {
            objects: Arc::clone(&self.objects),
            root: self.root.clone(),
            commit,
            top: OnceLock::new(),
        })
    }

    /// Says that no more is read of it, or of those beside it.
    pub fn close(&self) {
        self.objects.close();
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    fn object(&self, tracked: &Path) -> io::Result<Object> {
        let tracked = tracked.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
        self.objects.get(&format!("{}:{tracked}", self.commit))
    }

    /// What the absolute path `dir` holds, which is nothing if it is no directory.
    pub fn list(&self, dir: &Path) -> io::Result<Arc<Listing>> {
        let Ok(tracked) = dir.strip_prefix(&self.root) else { return Ok(Arc::default()) };
        let is_top = tracked == Path::new("");
        if let Some(top) = self.top.get().filter(|_| is_top) {
            return Ok(Arc::clone(top));
        }
        let found = if is_top {
            self.objects.get(&format!("{}^{{tree}}", self.commit))
        } else {
            self.object(tracked)
        };
        let listing = Arc::new(match found {
            Ok(tree) if tree.kind == "tree" => entries(&tree).ok_or(io::ErrorKind::InvalidData)?,
            Err(error) if is_top || error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => Listing::new(),
        });
        if is_top {
            let _ = self.top.set(Arc::clone(&listing));
        }
        Ok(listing)
    }
}

/// A tree is `MODE NAME\0ID` again and again, with the id in bytes.
fn entries(tree: &Object) -> Option<Listing> {
    let (mut rest, mut listing) = (&tree.content[..], Listing::new());
    while !rest.is_empty() {
        let (head, after) = rest.split_at(memchr::memchr(0, rest)?);
        let (mode, name) = head.split_at(memchr::memchr(b' ', head)?);
        let (id, after) = after[1..].split_at_checked(tree.id.len() / 2)?;
        let entry = Entry { is_dir: mode.ends_with(b"40000"), id: Some(hex(id)) };
        listing.insert(OsStr::from_bytes(&name[1..]).to_owned(), entry);
        rest = after;
    }
    Some(listing)
}

impl Source for Revision {
    fn names(&self, workspace: &Path, dir: &Path) -> Vec<OsString> {
        self.list(&workspace.join(dir)).iter().flat_map(|all| all.keys().cloned()).collect()
    }

    fn read(&self, workspace: &Path, path: &Path) -> io::Result<Contents> {
        let whole = workspace.join(path);
        let tracked = whole.strip_prefix(&self.root).map_err(|_| io::ErrorKind::NotFound)?;
        // Most of what is looked for is absent, and one listing spares git those questions.
        let top = self.list(&self.root)?;
        if tracked.iter().next().is_some_and(|name| !top.contains_key(name)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Contents { bytes: self.object(tracked)?.into_blob()?, path: path.to_owned() })
    }
}
