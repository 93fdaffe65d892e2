//! Makes, removes, renames and links a directory's entries.
//!
//! What the kernel would refuse in any case is refused before the guard is asked, in the kernel's
//! own order, so that `mkdir -p` and `rm -f` work on protected paths.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, linkat};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::call::{Name, Node};
use super::guard::Change;
use super::proc::path_to;
use super::regions::Kind;
use super::request::{ELSEWHERE, Request, Served, Stop};
use super::resolve::{Ending, Found, Place, inode, kind_of};
use crate::disk::open_without_links;

impl Place {
    fn check_absent(&self, is_dir: bool) -> Result<()> {
        match self.stat {
            Some(_) => Err(Errno::EXIST),
            None if self.ending == Ending::Slash && !is_dir => Err(Errno::NOENT),
            None => Ok(()),
        }
    }

    fn ends_in_dots(&self) -> bool {
        matches!(self.ending, Ending::Dot | Ending::DotDot)
    }

    /// `errno`, unless the directory's mode forbids the change anyway.
    fn refuse(&self, errno: Errno) -> Stop {
        let writable = rustix::fs::accessat(&self.dir, c".", Access::WRITE_OK, AtFlags::empty());
        writable.err().unwrap_or(errno).into()
    }
}

impl Request<'_> {
    fn entry_in_tree(&self, name: &Name) -> Served<Place> {
        let place = self.resolve_entry(name)?;
        if place.region.is_tree() { Ok(place) } else { Err(ELSEWHERE) }
    }

    /// The top of a tree stays where it is, like a mount point.
    fn is_top(&self, place: &Place) -> bool {
        self.state.regions.find(&place.path).is_some_and(|region| region.top == place.path)
    }

    /// For a call that needs a file to be there.
    pub fn existing_kind(&self, place: &Place) -> Result<FileType> {
        match self.believed_kind(place)? {
            kind if place.ending == Ending::Slash && !kind.is_dir() => Err(Errno::NOTDIR),
            kind => Ok(kind),
        }
    }

    pub fn make(&mut self, name: &Name, node: Node) -> Served<()> {
        self.make_at(&self.entry_in_tree(name)?, node)
    }

    pub fn make_at(&mut self, place: &Place, node: Node) -> Served<()> {
        let (kind, mode) = match node {
            Node::Plain(kind, mode) => (kind, Some(mode)),
            Node::Symlink(_) => (FileType::Symlink, None),
            Node::Socket(_) | Node::Made(_) => (FileType::Socket, Some(Mode::from_raw_mode(0o777))),
        };
        let socket = match (&node, place.check_absent(kind.is_dir())) {
            (_, Err(Errno::EXIST)) if kind.is_socket() && !matches!(node, Node::Plain(..)) => {
                return Err(Errno::ADDRINUSE.into());
            }
            (_, Err(errno)) => return Err(errno.into()),
            (Node::Socket(fd), Ok(())) => {
                self.state.lock.exclude_all()?;
                Some(self.state.proc.duplicate(self.thread(), *fd).map_err(Stop::Pass)?.into())
            }
            (Node::Made(socket), Ok(())) => {
                self.state.lock.exclude_all()?;
                Some(std::sync::Arc::clone(socket))
            }
            _ if kind.is_char_device() => return Err(place.refuse(Errno::PERM)),
            _ => None,
        };
        self.redirects = kind.is_symlink();
        self.guarded(Change::Create { at: place.entry(), kind }, |this, dir| {
            let place = place.redirected(dir)?;
            if let (FileType::Directory, Some(mode)) = (kind, mode)
                && this.make_from_spare(&place, OFlags::DIRECTORY, mode)?.is_some()
            {
                return Ok(());
            }
            let masked = mode.map(|mode| this.masked(&place.dir, mode)).transpose()?;
            let mode = masked.map_or(Mode::empty(), |masked| masked.mode);
            let place = this.act(move || {
                let Place { dir, name, .. } = &place;
                match (node, socket) {
                    (_, Some(socket)) => bind(&socket, &place),
                    (Node::Symlink(target), _) => rustix::fs::symlinkat(target, dir, name),
                    _ if kind.is_dir() => rustix::fs::mkdirat(dir, name, mode),
                    _ => rustix::fs::mknodat(dir, name, kind, mode, 0),
                }
                .map(|()| place)
            })?;
            masked.map_or(Ok(()), |masked| masked.correct_at(&place, kind))
        })?;
        Ok(())
    }

    pub fn remove(&mut self, name: &Name, is_dir: bool) -> Served<()> {
        let place = self.entry_in_tree(name)?;
        let kind = match (place.ending, is_dir) {
            (Ending::Dot, true) => Err(Errno::INVAL),
            (Ending::DotDot, true) => Err(Errno::NOTEMPTY),
            (_, true) => self.believed_kind(&place),
            (_, false) => self.existing_kind(&place),
        }?;
        match (kind.is_dir(), is_dir) {
            (true, false) if place.ending != Ending::Name => return Err(Errno::ISDIR.into()),
            (true, false) => return Err(place.refuse(Errno::ISDIR)),
            (false, true) => return Err(place.refuse(Errno::NOTDIR)),
            _ if self.is_top(&place) => return Err(Errno::BUSY.into()),
            _ => {}
        }
        let flags = if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.redirects = kind.is_symlink();
        self.guarded(Change::Remove { at: place.entry(), kind }, |this, dir| {
            let (place, spares) = (place.redirected(dir)?, this.guard.spares(&place.path));
            this.act(move || match spares.zip(place.stat) {
                Some(((spares, _), stat)) if spares.reclaim(place.entry(), &stat) => Ok(()),
                _ => rustix::fs::unlinkat(&place.dir, &place.name, flags),
            })
        })?;
        Ok(())
    }

    pub fn rename(&mut self, from: &Name, to: &Name, flags: RenameFlags) -> Served<()> {
        let (from, to) = (self.resolve_entry(from)?, self.resolve_entry(to)?);
        if !from.region.is_tree() && !to.region.is_tree() {
            return Err(ELSEWHERE);
        }
        // `mv` first tries a directory's own name, and then a name in it.
        let is_temporary = to.region == Kind::Private
            || to.region.is_cache()
            || self.state.regions.is_host_tmp(&to.path);
        if from.region.is_tree() && is_temporary && to.kind() != Some(FileType::Directory) {
            self.guard.moving_out(&from.entry(), &to.entry());
        }
        let kind = self.check_rename(&from, &to, flags)?;
        let exchange = flags == RenameFlags::EXCHANGE;
        if from.stat.is_some() && from.stat.as_ref().map(inode) == to.stat.as_ref().map(inode) {
            // The kernel leaves two names of one file as they are. Only a change of case is a change.
            if from.path == to.path || from.stat.is_some_and(|it| it.st_nlink > 1 && !kind.is_dir())
            {
                return Ok(());
            }
        }
        if kind.is_dir() || (exchange && to.kind() == Some(FileType::Directory)) {
            self.state.lock.exclude_all()?;
        }
        self.redirects =
            [Some(kind), to.kind()].iter().flatten().any(|it| it.is_dir() || it.is_symlink());
        let change = Change::Rename { from: from.entry(), to: to.entry(), kind, exchange };
        self.guarded(change, |this, dir| {
            let redirected = dir.is_some();
            let (old, new) = (from.redirected(dir.clone())?, to.redirected(dir)?);
            if redirected && old.stat.is_none() {
                return Err(Errno::XDEV);
            }
            this.act(move || {
                rustix::fs::renameat_with(old.dir, old.name, new.dir, new.name, flags)
            })?;
            this.state.links.renamed(&from, &to, exchange);
            Ok(())
        })?;
        Ok(())
    }

    fn check_rename(&self, from: &Place, to: &Place, flags: RenameFlags) -> Result<FileType> {
        let keeps = flags == RenameFlags::NOREPLACE;
        if from.region != to.region {
            return Err(Errno::XDEV);
        }
        if from.ends_in_dots() || to.ends_in_dots() {
            return Err(if keeps && !from.ends_in_dots() { Errno::EXIST } else { Errno::BUSY });
        }
        let kind = self.believed_kind(from)?;
        if keeps && to.stat.is_some() {
            return Err(Errno::EXIST);
        }
        if flags == RenameFlags::EXCHANGE {
            self.existing_kind(to)?;
        } else if to.ending == Ending::Slash && !kind.is_dir() {
            return Err(Errno::NOTDIR);
        }
        self.existing_kind(from)?;
        if self.is_top(from) || self.is_top(to) { Err(Errno::BUSY) } else { Ok(kind) }
    }

    pub fn link(&mut self, from: &Name, to: &Name) -> Served<()> {
        let source = self.resolve(from)?;
        if let Found::Named(place) = &source {
            self.existing_kind(place).map_err(|errno| place.fail(errno))?;
        }
        let to = self.resolve_entry(to)?;
        let (region, from, (file, stat)) = match source {
            Found::Named(place) if place.region.is_tree() || to.region.is_tree() => {
                let pinned = place.pin()?;
                (place.region, Some(place), pinned)
            }
            Found::Unnamed(file, stat, path)
                if kind_of(&stat).is_file() && self.owns_unnamed(&file, &stat, &path) =>
            {
                (self.state.regions.kind(&path), None, (file, stat))
            }
            _ if to.region.is_tree() => {
                return Err(to.check_absent(false).err().unwrap_or(Errno::XDEV).into());
            }
            _ => return Err(ELSEWHERE),
        };
        to.check_absent(false)?;
        let is_cached =
            region.is_cache() && kind_of(&stat).is_file() && self.guard.may_share(&to.path);
        if region != to.region && !is_cached {
            return Err(Errno::XDEV.into());
        }
        let from = from.filter(|place| place.region == to.region);
        if kind_of(&stat).is_dir() {
            return Err(to.refuse(Errno::PERM));
        }
        // The new name would be a way to read or change the file. Callers fall back to a copy.
        if from.as_ref().is_some_and(|from| !self.guard.may_write(&from.path)) {
            return Err(Errno::XDEV.into());
        }
        self.redirects = kind_of(&stat).is_symlink();
        let change = Change::Link { from: from.as_ref().map(Place::entry), to: to.entry() };
        self.guarded(change, |this, dir| {
            let Place { dir, name, .. } = to.redirected(dir)?;
            this.act(move || {
                match linkat(&file, c"", &dir, &name, AtFlags::EMPTY_PATH) {
                    // Before Linux 6.10 the quicker form needs a capability.
                    Err(Errno::NOENT) => {
                        linkat(CWD, path_to(&file), dir, name, AtFlags::SYMLINK_FOLLOW)
                    }
                    linked => linked,
                }
            })?;
            if !is_cached {
                this.state.links.linked(&stat, from.as_ref(), &to);
            }
            Ok(())
        })?;
        Ok(())
    }
}

/// There is no `bindat`, and programs pass on the address that `getsockname` gives them. So the
/// real path is used where it fits, while every other broker is kept from changing it.
fn bind(socket: &OwnedFd, place: &Place) -> Result<()> {
    let parent = place.path.parent().unwrap_or(Path::new("/"));
    let named = open_without_links(CWD, parent, OFlags::PATH).and_then(rustix::fs::fstat);
    let is_reachable = named.as_ref().map(inode) == Ok(inode(&rustix::fs::fstat(&place.dir)?));
    let address = match SocketAddrUnix::new(&place.path) {
        Ok(address) if is_reachable => address,
        _ => SocketAddrUnix::new(PathBuf::from(path_to(&place.dir)).join(&place.name))?,
    };
    rustix::net::bind(socket, &address)
}
