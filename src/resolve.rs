//! Follows a path one component at a time, so that the caller can judge each link.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, lstat};
use rustix::io::Errno;

use crate::paths::Within;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// What is at a path, without following a final link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    /// A directory on the way that cannot be entered, such as another user's.
    Closed,
    Dir,
    File,
    Link,
    Socket,
    Device,
}

impl Found {
    pub fn at(path: &Path) -> io::Result<Self> {
        let stat = match lstat(path) {
            Ok(stat) => stat,
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(Self::Nothing),
            Err(errno) => return Err(errno.into()),
        };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Self::Dir,
            FileType::Symlink => Self::Link,
            FileType::Socket => Self::Socket,
            FileType::CharacterDevice | FileType::BlockDevice => Self::Device,
            _ => Self::File,
        })
    }

    pub fn exists(self) -> bool {
        !matches!(self, Self::Nothing | Self::Closed)
    }
}

pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

pub struct Walk {
    /// Where the walk ended. No component is a link.
    pub path: PathBuf,
    pub found: Found,
    pub links: Vec<Link>,
}

pub struct Route {
    /// Every name that is looked up on the way.
    pub names: Vec<PathBuf>,
    /// No component is a link.
    pub target: PathBuf,
}

/// Resolves the paths of one sandbox, and remembers what it found, since most begin alike.
#[derive(Debug)]
pub struct Resolver {
    workspace: PathBuf,
    /// Trees whose links a task may have planted.
    untrusted: Vec<PathBuf>,
    found: RefCell<BTreeMap<OsString, Found>>,
}

impl Resolver {
    /// `writable` is every other tree that some task can write.
    pub fn new(workspace: &Path, writable: impl Iterator<Item = PathBuf>) -> Self {
        let untrusted = writable.filter(|path| !path.is_within(workspace));
        let untrusted = untrusted.chain([workspace.to_owned()]).collect();
        Self { workspace: workspace.to_owned(), untrusted, found: RefCell::default() }
    }

    pub fn found(&self, path: &Path) -> io::Result<Found> {
        if let Some(found) = self.found.borrow().get(path.as_os_str()) {
            return Ok(*found);
        }
        let found = Found::at(path)?;
        self.found.borrow_mut().insert(path.into(), found);
        Ok(found)
    }

    pub fn walk(&self, path: &Path) -> io::Result<Walk> {
        let known = if path.is_within(&self.workspace) { &self.workspace } else { Path::new("/") };
        walk_by(known, path, |path| self.found(path), Path::read_link)
    }

    /// `None` when `path` is absent or cannot be reached, or when a task could have chosen it.
    pub fn trusted_walk(&self, path: &Path) -> Option<Walk> {
        let walk = self.walk(path).ok().filter(|walk| walk.found.exists())?;
        let planted = walk.links.iter().any(|link| self.is_untrusted(&link.path));
        (!planted && !self.is_untrusted(&walk.path) && walk.path.parent().is_some()).then_some(walk)
    }

    /// Whether a task may have written what is at `path`.
    pub fn is_untrusted(&self, path: &Path) -> bool {
        self.untrusted.iter().any(|tree| path.is_within(tree))
    }

    /// Whether a task may have made the name `path` itself.
    pub fn may_be_planted(&self, path: &Path) -> bool {
        path.parent().is_some_and(|dir| self.is_untrusted(dir))
    }
}

/// Where the absolute `path` leads on the host, whether or not anything is there. `None` when that
/// depends on which process asks.
pub fn on_host(path: &Path) -> io::Result<Option<Route>> {
    let names = RefCell::new(Vec::new());
    let look = |name: &Path| {
        names.borrow_mut().push(name.to_owned());
        // What is missing may be made later, so the walk looks on beneath it.
        Found::at(name).map(|found| if found.exists() { found } else { Found::Dir })
    };
    let walk = walk_by(Path::new("/"), path, look, Path::read_link)?;
    let route = Route { names: names.into_inner(), target: walk.path };
    Ok(walk.links.iter().all(|link| !link.path.starts_with("/proc")).then_some(route))
}

/// Resolves `path`, whose ancestor `known` is a directory that holds no link, in the file system
/// that `look` and `read_link` describe.
pub fn walk_by(
    known: &Path,
    path: &Path,
    look: impl Fn(&Path) -> io::Result<Found>,
    read_link: impl Fn(&Path) -> io::Result<PathBuf>,
) -> io::Result<Walk> {
    let mut walk = Walk { path: known.to_owned(), found: Found::Dir, links: Vec::new() };
    let mut pending = reversed(path.strip_prefix(known).map_err(|_| Errno::INVAL)?);
    while let Some(name) = pending.pop() {
        if name == ".." {
            if walk.found == Found::Closed {
                break;
            }
            walk.path.pop();
            walk.found = look(&walk.path)?;
            continue;
        }
        walk.path.push(name);
        walk.found = match walk.found.exists().then(|| look(&walk.path)) {
            None => Found::Nothing,
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                return closed(walk, error);
            }
            Some(found) => found?,
        };
        if walk.found == Found::Link {
            if walk.links.len() == MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            let link = Link { path: walk.path.clone(), target: read_link(&walk.path)? };
            walk.path.pop();
            if link.target.is_absolute() {
                walk.path = PathBuf::from("/");
            }
            walk.found = Found::Dir;
            pending.extend(reversed(&link.target));
            walk.links.push(link);
        }
    }
    Ok(walk)
}

/// A task can close a directory of its user's to hide what is in it from the next run, and then open
/// it again. Only another user's directory is really out of reach.
fn closed(mut walk: Walk, error: io::Error) -> io::Result<Walk> {
    walk.path.pop();
    if lstat(&walk.path)?.st_uid != rustix::process::geteuid().as_raw() {
        return Ok(Walk { found: Found::Closed, ..walk });
    }
    Err(io::Error::new(
        error.kind(),
        format!("{error}; run `chmod u+x` on {}", walk.path.display()),
    ))
}

fn reversed(path: &Path) -> Vec<OsString> {
    let steps =
        path.components().filter(|c| matches!(c, Component::Normal(_) | Component::ParentDir));
    steps.rev().map(|component| component.as_os_str().to_owned()).collect()
}
