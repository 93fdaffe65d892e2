//! Changes a file's mode, owner, times, attributes or length, and applies the task's umask.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::{Errno, Result};

use super::call::{Edit, Name, UNMAPPED};
use super::guard::Change;
use super::proc::path_to;
use super::regions::Kind;
use super::request::{ELSEWHERE, Request, Served};
use super::resolve::{Found, Place, kind_of};
use crate::identity::Id;

/// The mode of a new file. The broker shares its umask with the whole supervisor, and Docker does
/// not let a thread take its own.
#[derive(Clone, Copy)]
pub struct Masked {
    pub mode: Mode,
    /// The supervisor's umask differs from the task's, and so the result may be wrong.
    doubtful: bool,
}

impl Masked {
    pub fn correct(self, file: &OwnedFd) -> Result<()> {
        if !self.doubtful {
            return Ok(());
        }
        let (found, wanted) = (rustix::fs::fstat(file)?.st_mode, self.mode.as_raw_mode() & 0o777);
        if found & 0o777 == wanted {
            return Ok(());
        }
        match rustix::fs::chmod(path_to(file), Mode::from_raw_mode(found & 0o7000 | wanted)) {
            // This file system has no modes.
            Err(Errno::PERM | Errno::OPNOTSUPP) => Ok(()),
            changed => changed,
        }
    }

    pub fn correct_at(self, place: &Place, kind: FileType) -> Result<()> {
        if !self.doubtful {
            return Ok(());
        }
        let (file, stat) = place.pin()?;
        let is_new = kind_of(&stat) == kind && (kind.is_dir() || stat.st_nlink == 1);
        if is_new { self.correct(&file) } else { Ok(()) }
    }
}

/// The host's number for an id of the task's.
fn outside(id: Id, number: u32) -> u32 {
    if number == id.inside { id.outside } else { number }
}

impl Request<'_> {
    pub fn masked(&self, dir: &OwnedFd, mode: Mode) -> Result<Masked> {
        let (own, umask) = (self.state.proc.own_umask()?, self.state.proc.umask(self.thread())?);
        // A default ACL takes the place of any umask.
        let has_acl = || {
            rustix::fs::getxattr(path_to(dir), c"system.posix_acl_default", &mut [0u8; 0]).is_ok()
        };
        let doubtful = own & mode != umask & mode && !has_acl();
        Ok(Masked { mode: if doubtful { mode - umask } else { mode }, doubtful })
    }

    pub fn edit(&mut self, name: &Name, edit: Edit) -> Served<()> {
        let place = match self.resolve(name)? {
            Found::Named(place) if place.region.is_tree() => place,
            Found::Unnamed(file, stat, path) if self.owns_unnamed(&file, &stat, &path) => {
                return Ok(self.apply(file, &stat, edit)?);
            }
            _ if self.state.read_only_mounts && !matches!(edit, Edit::Length(_)) => {
                return Err(ELSEWHERE);
            }
            found => return self.edit_elsewhere(found, edit),
        };
        let (kind, at) = (self.existing_kind(&place)?, place.entry());
        let edit = match edit {
            Edit::Owner(user, UNMAPPED) if self.state.read_only_mounts => {
                Edit::Owner(user, self.unmapped_group(&place)?)
            }
            edit => edit,
        };
        let (change, writes) = match edit {
            Edit::Length(_) if kind.is_file() => (Change::Write { at }, true),
            Edit::Length(_) => return Err(not_truncatable(kind).into()),
            _ => (Change::Metadata { at }, false),
        };
        self.guarded(change, |this, dir| {
            let (file, stat) = this.pin_private(&place.redirected(dir)?, writes, true)?;
            this.apply(file, &stat, edit)
        })?;
        Ok(())
    }

    /// The task sees all of its user's other groups as one. Asked for that, as by a program that
    /// rewrites a file, a file keeps such a group or gets its directory's.
    fn unmapped_group(&self, place: &Place) -> Result<u32> {
        let own = self.state.identity.group;
        if own.inside == UNMAPPED {
            return Ok(UNMAPPED);
        }
        let of_dir = rustix::fs::fstat(&place.dir)?.st_gid;
        let mut groups = place.stat.iter().map(|stat| stat.st_gid).chain([of_dir]);
        Ok(groups.find(|group| *group != own.outside).unwrap_or(u32::MAX))
    }

    /// The broker also makes a change in the task's private places, if no wall would hold it to them.
    fn edit_elsewhere(&self, found: Found, edit: Edit) -> Served<()> {
        let is_private = |kind| matches!(kind, Kind::Private | Kind::Cache);
        let (allowed, (file, stat)) = match found {
            Found::Named(place) => {
                self.existing_kind(&place)?;
                (is_private(place.region), place.pin()?)
            }
            // Pipes, sockets and files in memory lie in no grant.
            Found::Unnamed(file, stat, path) => {
                let name = path.as_os_str().as_encoded_bytes().strip_prefix(b"/memfd:");
                let in_memory = name.is_some_and(|name| name != super::open::COPY.as_bytes());
                let is_own = in_memory || is_private(self.state.regions.kind(&path));
                (!path.is_absolute() || (is_own && stat.st_nlink == 0), (file, stat))
            }
        };
        self.still_waits()?;
        if allowed { Ok(self.apply(file, &stat, edit)?) } else { Err(ELSEWHERE) }
    }

    fn apply(&self, file: OwnedFd, stat: &Stat, edit: Edit) -> Result<()> {
        let identity = self.state.identity;
        match edit {
            Edit::Mode(_) if kind_of(stat).is_symlink() => Err(Errno::OPNOTSUPP),
            Edit::Mode(mode) => rustix::fs::chmod(path_to(&file), mode),
            Edit::Owner(user, group) => {
                let given = |id, number| (number != u32::MAX).then(|| outside(id, number));
                let user = given(identity.user, user).map(Uid::from_raw);
                let group = given(identity.group, group).map(Gid::from_raw);
                rustix::fs::chownat(file, c"", user, group, AtFlags::EMPTY_PATH)
            }
            Edit::Times(times) => rustix::fs::utimensat(file, c"", &times, AtFlags::EMPTY_PATH),
            Edit::SetAttribute(key, mut value, flags) => {
                if key.as_bytes().starts_with(b"system.posix_acl_") {
                    translate_acl(&mut value, identity.user, identity.group);
                }
                rustix::fs::setxattr(path_to(&file), key, &value, flags)
            }
            Edit::RemoveAttribute(key) => rustix::fs::removexattr(path_to(&file), key),
            Edit::Length(length) if kind_of(stat).is_file() => {
                rustix::fs::ftruncate(self.reopen(file, stat, OFlags::WRONLY)?, length)
            }
            Edit::Length(_) => Err(not_truncatable(kind_of(stat))),
        }
    }
}

fn not_truncatable(kind: FileType) -> Errno {
    if kind.is_dir() { Errno::ISDIR } else { Errno::INVAL }
}

/// After a four-byte header, each entry is a tag, permissions and an id, all little-endian.
fn translate_acl(value: &mut [u8], user: Id, group: Id) {
    const NAMED_USER: u8 = 2;
    const NAMED_GROUP: u8 = 8;
    for [tag, _, _, _, number @ ..] in value.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>().0
    {
        let id = match *tag {
            NAMED_USER => user,
            NAMED_GROUP => group,
            _ => continue,
        };
        *number = outside(id, u32::from_le_bytes(*number)).to_le_bytes();
    }
}
