//! The rendered workflow on disk: compared, and overwritten only when it is Pinfold's own.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::github::MARK;
use super::projection::slug;
use super::{Error, Projection};
use crate::contract::yaml;
use crate::host::canonicalize_existing;

pub struct Managed<'a> {
    pub path: PathBuf,
    root: &'a Path,
}

impl<'a> Managed<'a> {
    /// `output`, or the workflow's own file in `.github/workflows`.
    pub fn at(projection: &'a Projection, output: Option<PathBuf>) -> Result<Self, Error> {
        let root = projection.root.as_path();
        let path = output.unwrap_or_else(|| {
            root.join(format!(".github/workflows/pinfold-{}.yml", slug(&projection.workflow)))
        });
        // The repository may be a pull request's, whose links lead anywhere.
        let is_planted = |link: &Path| link.starts_with(root) && link.is_symlink();
        if path.is_symlink() || path.ancestors().any(is_planted) {
            return Err(Error::Unowned(path));
        }
        Ok(Self { path: canonicalize_existing(&path), root })
    }

    /// Whether the file holds `rendered`, however git has ended its lines.
    fn is_current(&self, rendered: &str) -> Result<bool, Error> {
        let bytes = match read(&self.path) {
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                return Ok(false);
            }
            read => read?,
        };
        let text = yaml::decode("", &bytes).ok().filter(|text| text.starts_with(MARK));
        Ok(text.ok_or_else(|| Error::Unowned(self.path.clone()))?.lines().eq(rendered.lines()))
    }

    pub fn check(&self, rendered: &str) -> Result<(), Error> {
        if self.is_current(rendered)? { Ok(()) } else { Err(Error::Stale(self.path.clone())) }
    }

    /// Returns whether anything was written.
    pub fn sync(&self, rendered: &str) -> Result<bool, Error> {
        if self.is_current(rendered)? {
            return Ok(false);
        }
        let draft = self.path.with_extension(crate::digest::random_hex::<4>());
        let write = || {
            fs::create_dir_all(self.path.parent().unwrap_or(self.root))?;
            let written = fs::File::create_new(&draft)?.write_all(rendered.as_bytes());
            written
                .and_then(|()| fs::rename(&draft, &self.path))
                .inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        write().map(|()| true).map_err(|cause| Error::Io { path: self.path.clone(), cause })
    }

    /// Checks that some job of the workflow `caller` calls this file.
    pub fn check_caller(&self, caller: &Path) -> Result<(), Error> {
        let reference =
            format!("./{}", self.path.strip_prefix(self.root).unwrap_or(&self.path).display());
        let calls = yaml::read(&caller.to_string_lossy(), &read(caller)?, |top| {
            top.peek("jobs").entries().any(|job| job.peek("uses").text() == Some(&reference))
        });
        let calls = calls.map_err(|faults| Error::Project(faults.into()))?;
        if calls { Ok(()) } else { Err(Error::Caller { caller: caller.to_owned(), reference }) }
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let read = path.metadata().and_then(|file| {
        if file.is_file() && file.len() <= yaml::MAX_BYTES as u64 {
            fs::read(path)
        } else {
            Err(io::Error::other("it is not a regular file of a workflow's size"))
        }
    });
    read.map_err(|cause| Error::Io { path: path.to_owned(), cause })
}
