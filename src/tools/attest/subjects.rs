//! The files that a run left, as long as nothing has changed them since.
//!
//! The journal knows each file outside the output directories. Of those it knows only that the run
//! wrote there, so a file in one goes by its change time, which no program can set.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Error;
use super::statement::{Digest, Subject};
use crate::disk;
use crate::file_id::FileId;
use crate::receipt::{How, Saved};

const MAX_SUBJECTS: usize = 1024;

/// Those at or beneath each of `named`, which are relative to the workspace. With none named, all.
/// `own` is the file that the attestation goes to.
pub fn subjects(
    saved: &Saved,
    named: &[PathBuf],
    own: Option<FileId>,
) -> Result<Vec<Subject>, Error> {
    let period = saved.period().map_err(|error| Error::Unfit {
        id: saved.id.clone(),
        why: format!("has a journal with no time of birth ({error})"),
    })?;
    let mut search = Search { saved, named, own, period, found: BTreeMap::new() };
    for change in saved.changes().paths {
        let path = Path::new(&change.path);
        match change.how {
            How::Output => search.output(&path.components().collect::<PathBuf>())?,
            How::Made | How::Changed | How::Renamed
                if !change.path.ends_with('/') && search.wants(path) =>
            {
                search.journaled(path)?
            }
            _ => {}
        }
    }
    let whole = [PathBuf::from(".")];
    let has_none = |dir: &&PathBuf| !search.found.keys().any(|file| file.starts_with(dir));
    if let Some(empty) =
        named.iter().find(has_none).or(whole.first().filter(|_| search.found.is_empty()))
    {
        return Err(Error::NotMade(empty.clone()));
    }
    let subject = |(path, is_journaled): (&PathBuf, &bool)| search.subject(path, *is_journaled);
    search.found.iter().map(subject).collect()
}

struct Search<'a> {
    saved: &'a Saved,
    named: &'a [PathBuf],
    own: Option<FileId>,
    period: RangeInclusive<SystemTime>,
    /// With whether the journal knows it.
    found: BTreeMap<PathBuf, bool>,
}

impl Search<'_> {
    fn wants(&self, path: &Path) -> bool {
        self.named.is_empty() || self.named.iter().any(|named| path.starts_with(named))
    }

    fn add(&mut self, path: &Path, is_journaled: bool) -> Result<(), Error> {
        self.found.insert(path.to_owned(), is_journaled);
        if self.found.len() > MAX_SUBJECTS { Err(Error::TooMany(MAX_SUBJECTS)) } else { Ok(()) }
    }

    /// A link or a pipe that the run left is no subject.
    fn journaled(&mut self, path: &Path) -> Result<(), Error> {
        match rustix::fs::lstat(self.saved.workspace.join(path)) {
            Ok(stat) if self.saved.is_as_left(path, &stat) => {
                let is_file = rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file();
                if is_file { self.add(path, true) } else { Ok(()) }
            }
            _ => Err(Error::Changed(path.to_owned())),
        }
    }

    fn output(&mut self, top: &Path) -> Result<(), Error> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let whole = self.saved.workspace.join(&path);
            let found = disk::default_if_missing(whole.symlink_metadata().map(Some));
            let Some(found) = found.map_err(Error::at(&whole))? else { continue };
            let leads_on = self.named.iter().any(|named| named.starts_with(&path));
            if found.is_dir() && (self.wants(&path) || leads_on) {
                let entries = disk::entries(&whole).map_err(Error::at(&whole))?;
                pending.extend(entries.into_iter().map(|entry| path.join(entry.name)));
            } else if found.is_file()
                && self.wants(&path)
                && changed_at(&found) >= *self.period.start()
                && FileId::of(&whole).is_none_or(|id| Some(id) != self.own)
            {
                self.add(&path, false)?;
            }
        }
        Ok(())
    }

    /// Looks after reading, so that a change meanwhile is seen too.
    fn subject(&self, path: &Path, is_journaled: bool) -> Result<Subject, Error> {
        let read = || {
            let file = disk::open(&self.saved.workspace.join(path))?;
            Ok((Digest::of(&file)?, file.metadata()?, rustix::fs::fstat(&file)?))
        };
        let (digest, metadata, stat) = read().map_err(Error::at(path))?;
        let is_as_left = !is_journaled || self.saved.is_as_left(path, &stat);
        if !is_as_left || !self.period.contains(&changed_at(&metadata)) {
            return Err(Error::Changed(path.to_owned()));
        }
        Ok(Subject { name: path.display().to_string(), digest })
    }
}

fn changed_at(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}
