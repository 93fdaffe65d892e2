//! New objects. A forged one could stand in for one that exists, or that is added later.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use flate2::read::ZlibDecoder;
use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_NOW};

use super::GitGuard;
use super::files::{self, exists};
use super::history::Version;
use super::place::Place;
use super::refusal::{Refusal, ensure};
use super::rules::Kind;
use crate::digest::{hex, random_hex};
use crate::disk;
use crate::profiles::git::Hash;
use crate::sandbox::broker::Verdict;

impl GitGuard {
    pub(super) fn add_object(&self, source: &Path, to: &Place) -> Result<Verdict, Refusal> {
        let target = to.path();
        if exists(&target) {
            files::remove(source)?;
            return Ok(Verdict::Done);
        }
        let file = files::seal(source)?;
        let last = |count| {
            let skipped = to.name.iter().count() - count;
            to.name.iter().skip(skipped).collect::<OsString>()
        };
        let is_named = |name: OsString, hash: Hash, content: &mut dyn Read| {
            ensure(name == *hex(&hash.of(content)?), Refusal::Malformed)
        };
        match to.kind() {
            Kind::Object => is_named(last(2), self.hash(to)?, &mut ZlibDecoder::new(file))?,
            Kind::LfsObject => is_named(last(1), Hash::Sha256, &mut &file)?,
            // Git does not look into a pack until it has an index.
            Kind::PackIndex => self.verify_pack(source, &target)?,
            Kind::Pack => ensure(!exists(&target.with_extension("idx")), Refusal::Malformed)?,
            _ => {}
        }
        Ok(Verdict::Allow)
    }

    /// Git verifies a pack only beside its index, so both are linked under a name that it does
    /// not search.
    fn verify_pack(&self, index: &Path, target: &Path) -> Result<(), Refusal> {
        let stem = target.with_file_name(format!("../.draft-{}", random_hex::<8>()));
        let pack = target.with_extension("pack");
        let links = [(pack.as_path(), "pack"), (index, "idx")];
        let links = links.map(|(file, extension)| (file, stem.with_extension(extension)));
        let linked = links.iter().try_for_each(|(file, link)| std::fs::hard_link(file, link));
        let verify = ["index-pack".as_ref(), "--verify".as_ref(), links[0].1.as_os_str()];
        let verified = linked.map_err(Refusal::from).and_then(|()| self.history()?.run(verify));
        let removed = links.iter().try_for_each(|(_, link)| std::fs::remove_file(link));
        verified.and(removed.map_err(Refusal::from))
    }
}

/// The mode and id that git would give the file, with no filter. An absent one has zeros.
pub fn version_of(path: &Path, hash: Hash) -> io::Result<Version> {
    if !exists(path) {
        return Ok(format!("000000 {}", "00".repeat(hash.length())));
    }
    let version = |mode: &str, length: u64, content: &mut dyn Read| {
        let header = format!("blob {length}\0");
        Ok(format!("{mode} {}", hex(&hash.of(header.as_bytes().chain(content))?)))
    };
    if let Ok(target) = path.read_link() {
        let mut target = target.as_os_str().as_encoded_bytes();
        return version("120000", target.len() as u64, &mut target);
    }
    let mut file = disk::open(path)?;
    let found = file.metadata()?;
    version(if found.mode() & 0o100 == 0 { "100644" } else { "100755" }, found.len(), &mut file)
}

/// Sets the file's times to now, whatever the task asked for.
pub fn touch(path: &Path) -> io::Result<Verdict> {
    let ((dir, name), now) = (files::parent(path)?, Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
    let times = Timestamps { last_access: now, last_modification: now };
    rustix::fs::utimensat(&dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(Verdict::Discard)
}
