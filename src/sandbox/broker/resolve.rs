//! Finds what a call's path means, as a name with no link in it.
//!
//! Everything later goes by that name alone. A mistake here can therefore pick the wrong file, but
//! never one that the guard was not asked about.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::call::Name;
use super::guard::Entry;
use super::proc;
use super::regions::Kind;
use super::request::{Request, Served, Stop};
pub use crate::disk::kind_of;
use crate::disk::open_without_links;
use crate::paths::Within;

/// The kernel's limit.
const MAX_LINKS: usize = 40;
const DELETED: &[u8] = b" (deleted)";

pub enum Found {
    Named(Place),
    /// A file that the task holds, and the name that it last had.
    Unnamed(OwnedFd, Stat, PathBuf),
}

#[derive(Clone)]
pub struct Place {
    pub path: PathBuf,
    pub region: Kind,
    pub dir: Arc<OwnedFd>,
    /// `.` for the top of a region.
    pub name: OsString,
    pub stat: Option<Stat>,
    pub ending: Ending,
}

/// How the task's path ended, which decides some errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Name,
    Slash,
    Dot,
    DotDot,
}

pub fn inode(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}

fn stat_entry(dir: &OwnedFd, name: &OsStr) -> Result<Option<Stat>> {
    match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        stat => stat.map(Some),
    }
}

/// The names of a path, last first.
fn reversed(path: &[u8]) -> impl Iterator<Item = &OsStr> {
    path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

impl Place {
    pub fn entry(&self) -> Entry<'_> {
        Entry { path: &self.path, dir: self.dir.as_fd(), name: &self.name }
    }

    pub fn kind(&self) -> Option<FileType> {
        self.stat.as_ref().map(kind_of)
    }

    /// The same name in the directory that the guard chose, if it chose one.
    pub fn redirected(&self, dir: Option<Arc<OwnedFd>>) -> Result<Self> {
        let Some(dir) = dir else { return Ok(self.clone()) };
        Ok(Self { stat: stat_entry(&dir, &self.name)?, dir, ..self.clone() })
    }

    /// The file itself, which nobody can swap from here on.
    pub fn pin(&self) -> Result<(OwnedFd, Stat)> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.dir, &self.name, flags, Mode::empty())?;
        rustix::fs::fstat(&file).map(|stat| (file, stat))
    }

    pub fn allows(&self, access: Access) -> Result<()> {
        rustix::fs::accessat(&self.dir, &self.name, access, AtFlags::empty())
    }

    pub fn fail(&self, errno: Errno) -> Stop {
        Stop::within(self.region, errno)
    }
}

impl Request<'_> {
    pub fn resolve(&self, name: &Name) -> Served<Found> {
        if name.path.is_empty() {
            return self.held(name.dir);
        }
        let scoped = name.resolve.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
        let relative = scoped || !name.path.starts_with(b"/");
        let start = if relative { self.dir_path(name.dir)? } else { PathBuf::from("/") };
        let found = match self.direct(&start, name) {
            Some(place) => Found::Named(place?),
            None => self.walk(&start, if scoped { &start } else { Path::new("/") }, name)?,
        };
        if let Found::Named(place) = &found
            && name.resolve.contains(ResolveFlags::NO_XDEV)
        {
            let device = |place: &Place| match place.stat {
                Some(stat) => Ok(stat.st_dev),
                None => rustix::fs::fstat(&place.dir).map(|dir| dir.st_dev),
            };
            if device(place)? != device(&self.look(start)?)? {
                return Err(Errno::XDEV.into());
            }
        }
        Ok(found)
    }

    /// For a call that does not follow its last name.
    pub fn resolve_entry(&self, name: &Name) -> Served<Place> {
        match self.resolve(name)? {
            Found::Named(place) => Ok(place),
            Found::Unnamed(..) => Err(Stop::Pass(Errno::PERM)),
        }
    }

    /// The usual case, in few steps: the path ends in a plain name that is no link to follow.
    fn direct(&self, start: &Path, name: &Name) -> Option<Served<Place>> {
        let text = name.path.as_slice();
        let parts = || text.split(|byte| *byte == b'/');
        let last = parts().next_back().filter(|last| !matches!(*last, b"" | b"." | b".."))?;
        if text.starts_with(b"/") && !name.resolve.is_empty() {
            return None;
        }
        let mut path = start.to_owned();
        path.extend(parts().filter(|part| !matches!(*part, b"" | b".")).map(OsStr::from_bytes));
        let place = if parts().any(|part| part == b"..") {
            Err(Errno::LOOP.into())
        } else {
            let plainer = if name.resolve.is_empty() { self.past_last_link(&path) } else { None };
            self.look(plainer.unwrap_or_else(|| path.clone()))
        };
        let place = match place {
            Err(stop) if !matches!(stop.errno(), Errno::LOOP | Errno::NOTDIR) => {
                return Some(Err(stop));
            }
            Err(_) if !name.resolve.is_empty() => return None,
            Err(_) => {
                self.note_link(path.parent()?);
                self.look(self.real_dir(path.parent()?)?.join(OsStr::from_bytes(last))).ok()?
            }
            Ok(place) => place,
        };
        let goes_on = name.last.follows(false) && place.kind() == Some(FileType::Symlink);
        if goes_on { None } else { Some(Ok(place)) }
    }

    /// An installer reaches thousands of files through the one link that leads to its cache.
    fn note_link(&self, dir: &Path) {
        if self.state.regions.kind(dir) == Kind::Private {
            let link = dir.ancestors().find(|at| self.absolute_target(at).is_some());
            self.state.last_link.replace(link.map(Path::to_owned));
        }
    }

    /// `path` with that link followed, as it is now.
    fn past_last_link(&self, path: &Path) -> Option<PathBuf> {
        let link = self.state.last_link.borrow();
        let link = link.as_deref().filter(|link| path != *link && path.is_within(link))?;
        let rest = &path.as_os_str().as_bytes()[link.as_os_str().len()..];
        let mut target = self.absolute_target(link)?.into_os_string();
        target.push(OsStr::from_bytes(rest));
        Some(target.into())
    }

    /// `None` unless it is spelt with no spare slash or dot.
    fn absolute_target(&self, link: &Path) -> Option<PathBuf> {
        let link =
            open_without_links(self.root().ok()?, link.strip_prefix("/").ok()?, OFlags::PATH);
        let target = proc::read_link(link.ok()?, c"").ok()?;
        let mut names = target.as_os_str().as_bytes().strip_prefix(b"/")?.split(|it| *it == b'/');
        names.all(|name| !matches!(name, b"" | b"." | b".." | b"proc")).then_some(target)
    }

    /// Has the kernel follow a directory's links in the view, which is much quicker than a walk.
    fn real_dir(&self, path: &Path) -> Option<PathBuf> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let dir =
            rustix::fs::openat2(self.root().ok()?, path, flags, Mode::empty(), resolve).ok()?;
        // In `/proc` it would have found this process's own directory.
        proc::name_of(&dir).ok().filter(|real| real.is_absolute() && !real.starts_with("/proc"))
    }

    /// One name at a time, as the kernel would for the task. `root` is where `/` leads.
    fn walk(&self, start: &Path, root: &Path, name: &Name) -> Served<Found> {
        let beneath = name.resolve.contains(ResolveFlags::BENEATH);
        let to_root = || if beneath { Err(Errno::XDEV) } else { Ok(root.to_owned()) };
        let mut at = if name.path.starts_with(b"/") { to_root()? } else { start.to_owned() };
        let mut rest: Vec<_> = reversed(&name.path).map(OsStr::to_owned).collect();
        let (mut slash, mut dots, mut links) = (name.path.ends_with(b"/"), Ending::Dot, 0);
        while let Some(part) = rest.pop() {
            if part == "." || part == ".." {
                let dir = self.look(at.clone())?;
                dir.allows(Access::EXEC_OK).map_err(|errno| dir.fail(errno))?;
                dots = if part == "." { Ending::Dot } else { Ending::DotDot };
                if dots == Ending::DotDot {
                    at = if at == root { to_root()? } else { at.parent().unwrap_or(root).into() };
                }
                continue;
            }
            // These links mean whoever reads them.
            if at == Path::new("/proc") && (part == "self" || part == "thread-self") {
                let fd = own_descriptor(&mut rest, name)?;
                if rest.is_empty() && !slash {
                    return self.held(fd);
                }
                at = self.dir_path(fd)?;
                continue;
            }
            let place = self.look(at.join(&part))?;
            let is_last = rest.is_empty();
            let follows = !is_last || name.last.follows(slash);
            match place.kind() {
                Some(FileType::Symlink) if follows => {}
                _ if is_last => {
                    let ending = if slash { Ending::Slash } else { Ending::Name };
                    return Ok(Found::Named(Place { ending, ..place }));
                }
                Some(FileType::Directory) => {
                    at = place.path;
                    continue;
                }
                Some(_) => return Err(place.fail(Errno::NOTDIR)),
                None => return Err(place.fail(Errno::NOENT)),
            }
            links += 1;
            if links > MAX_LINKS || name.resolve.contains(ResolveFlags::NO_SYMLINKS) {
                return Err(place.fail(Errno::LOOP));
            }
            let target = proc::read_link(&place.dir, &place.name).map_err(|it| place.fail(it))?;
            let target = target.as_os_str().as_bytes();
            if target.starts_with(b"/") {
                at = to_root()?;
            }
            slash |= is_last && target.ends_with(b"/");
            rest.extend(reversed(target).map(OsStr::to_owned));
        }
        Ok(Found::Named(Place { ending: dots, ..self.look(at)? }))
    }

    /// Looks at a path that holds no link: in the host's own directory for a tree, else in the view.
    pub fn look(&self, path: PathBuf) -> Served<Place> {
        let found = self.state.regions.find(&path);
        let region = found.map_or(Kind::Other, |region| region.kind);
        self.aims_outside.set(region == Kind::Other);
        if found.is_some_and(|region| region.is_shared) {
            self.state.lock.enter(self.scope)?;
        }
        let (base, top) = match found.and_then(|region| region.base.as_ref()) {
            Some((base, top)) => (base, top.as_path()),
            None => (self.root()?, Path::new("/")),
        };
        let rest = &path.as_os_str().as_bytes()[top.as_os_str().len()..];
        let rest = Path::new(OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest)));
        let fail = |errno| Stop::within(region, errno);
        let dir = match rest.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            Some(parent) => Arc::new(
                open_without_links(base, parent, OFlags::PATH | OFlags::DIRECTORY).map_err(fail)?,
            ),
            None => Arc::clone(base),
        };
        let name = rest.file_name().unwrap_or(OsStr::new(".")).to_owned();
        let stat = stat_entry(&dir, &name).map_err(fail)?;
        if stat.is_some_and(|stat| kind_of(&stat).is_char_device()) {
            self.aims_outside.set(false);
        }
        Ok(Place { path, region, dir, name, stat, ending: Ending::Name })
    }

    pub fn root(&self) -> Served<&Arc<OwnedFd>> {
        if let Some(root) = self.state.regions.root.get() {
            return Ok(root);
        }
        let root = self.state.proc.file(self.thread(), "root", OFlags::PATH).map_err(Stop::Pass)?;
        self.still_waits()?;
        Ok(self.state.regions.root.get_or_init(|| Arc::new(root)))
    }

    fn dir_path(&self, fd: i32) -> Served<PathBuf> {
        let path = self.state.proc.path(self.thread(), fd).map_err(Stop::Pass)?;
        if !path.is_absolute() {
            return Err(Stop::Pass(Errno::NOTDIR));
        }
        if path.as_os_str().as_bytes().ends_with(DELETED)
            && let Found::Unnamed(_, stat, path) = self.held(fd)?
        {
            let errno = if kind_of(&stat).is_dir() { Errno::NOENT } else { Errno::NOTDIR };
            return Err(Stop::within(self.state.regions.kind(&path), errno));
        }
        Ok(path)
    }

    /// What a descriptor of the task's is.
    fn held(&self, fd: i32) -> Served<Found> {
        let path = self.state.proc.path(self.thread(), fd).map_err(Stop::Pass)?;
        // A name can really end as a deleted file's is shown.
        let doubtful = path.as_os_str().as_bytes().ends_with(DELETED);
        let place = if path.is_absolute() { self.look(path).ok() } else { None };
        let place = match place.filter(|place| place.stat.is_some()) {
            Some(place) if !doubtful => return Ok(Found::Named(place)),
            place => place,
        };
        let file = self.state.proc.handle(self.thread(), fd).map_err(Stop::Pass)?;
        let (stat, path) = (rustix::fs::fstat(&file)?, proc::name_of(&file)?);
        if let Some(place) = place.filter(|it| it.stat.as_ref().map(inode) == Some(inode(&stat))) {
            return Ok(Found::Named(place));
        }
        let path = path.as_os_str().as_bytes();
        Ok(Found::Unnamed(
            file,
            stat,
            OsStr::from_bytes(path.strip_suffix(DELETED).unwrap_or(path)).into(),
        ))
    }
}

/// Takes `cwd` or `fd/N` from what follows `/proc/self`. Anything else is left to the kernel.
fn own_descriptor(rest: &mut Vec<OsString>, name: &Name) -> Served<i32> {
    let fd = match rest.pop() {
        Some(part) if part == "cwd" => Some(libc::AT_FDCWD),
        Some(part) if part == "fd" => {
            rest.pop().and_then(|number| number.to_str()?.parse().ok()).filter(|fd| *fd >= 0)
        }
        _ => None,
    };
    let followed = name.resolve.is_empty() && (!rest.is_empty() || name.last.follows(false));
    fd.filter(|_| followed).ok_or(Stop::Pass(Errno::PERM))
}
