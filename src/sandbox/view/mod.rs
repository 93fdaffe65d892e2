//! The picture of one task's file system and environment. Building it reads the disk, and starts
//! nothing.

pub(crate) mod etc;
mod judge;
mod on_host;
mod resolve;
mod rules;
mod settle;
pub(super) mod system;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use crate::identity::{Id, Identity};
pub use judge::{AccessKind, Decision, PathStatus};
pub use on_host::on_host;
pub use settle::{Item, Layout, Mount};

use crate::admit::policy::{Grants, Origin};
use crate::host::{Env, Host};
use crate::paths::Within;
use resolve::Found;

/// What a task may do with a path that it can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Right {
    /// See names only.
    List,
    Read,
    Write,
    Device,
    Socket,
}

/// Why a view cannot be built. Each names what the user can change.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot look at {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "{} is granted, but {} is a link that a task could have planted; grant its target, {}, by name",
        path.display(), link.display(), target.display()
    )]
    Link { path: PathBuf, link: PathBuf, target: PathBuf },
    #[error(
        "{} is protected but has a second hard link, which would be a way round; replace it with a copy of itself",
        path.display()
    )]
    HardLink { path: PathBuf },
    #[error("{} is listed under `{key}` but is not one; start what provides it, or remove the line", path.display())]
    WrongKind { path: PathBuf, key: &'static str },
    #[error("{} leads to more than {most} {what}, which cannot all be protected; remove some", path.display())]
    TooMany { path: PathBuf, most: usize, what: &'static str },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

#[derive(Clone, Debug)]
enum Kind {
    Host { source: PathBuf, right: Right, found: Found },
    Private,
    Proc,
    Terminals,
    File(Vec<u8>),
    Link(PathBuf),
    Dir,
}

/// How an entry fares against others at or above its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// Wanted only where nothing else shows the path.
    Exposed,
    /// A rule of the task's grants.
    Rule,
    /// Put there by Pinfold in place of what the host has.
    Made,
}

#[derive(Clone, Debug)]
struct Entry {
    kind: Kind,
    rank: Rank,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Restriction {
    /// A link or a closed directory on the way to a protected path: it cannot be replaced or moved.
    Pin,
    Protect,
    Hide,
}

/// What it takes for a rule at or beneath a restriction to lift it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lifted {
    ByRule,
    ByConsent,
    Never,
}

#[derive(Clone, Debug)]
struct Guard {
    restriction: Restriction,
    found: Found,
    /// Hiding alone would let a task make an absent path, so a protection outlives it.
    protected: bool,
    origin: Origin,
}

/// What the host lets a view be made of.
#[derive(Clone, Debug, Default)]
pub struct ViewOptions {
    pub no_user_namespace: bool,
    pub no_landlock: bool,
    /// With no mounts, the task runs on the host's own tree and has these directories for itself.
    pub in_place: Option<Private>,
    /// No program will run, so no directory is prepared for one.
    pub idle: bool,
}

#[derive(Clone, Debug)]
pub struct Private {
    pub home: PathBuf,
    pub tmp: PathBuf,
}

/// A view under construction. Calls may come in any order; [`View::settle`] reconciles them.
#[derive(Debug)]
pub struct View {
    pub ground: ViewOptions,
    pub identity: Identity,
    /// The task's home. It has the host's path where that is usable, and starts empty.
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub variables: Env,
    /// For the receipt.
    pub notes: Vec<String>,
    entries: BTreeMap<PathBuf, Entry>,
    guards: BTreeMap<PathBuf, Guard>,
    /// Restrictions that beat the more specific rules beneath them.
    firm: Vec<(PathBuf, Restriction, Lifted)>,
    /// Trees whose links a task may have planted.
    untrusted: Vec<PathBuf>,
    /// The paths of the rules that the operator has seen and accepted.
    consented: Vec<PathBuf>,
    dirs: resolve::Dirs,
}

impl View {
    /// The system's part of the view and the task's own rules.
    pub fn new(
        host: &Host,
        workspace: &Path,
        grants: &Grants,
        ground: ViewOptions,
    ) -> Result<Self, Error> {
        let mut view = Self {
            identity: Identity::choose(host, workspace, !ground.no_user_namespace)
                .map_err(Error::at(workspace))?,
            home: system::home(host, grants, &ground),
            ground,
            workspace: workspace.to_owned(),
            variables: Env::new(),
            notes: Vec::new(),
            entries: BTreeMap::new(),
            guards: BTreeMap::new(),
            firm: Vec::new(),
            untrusted: vec![workspace.to_owned(), host.cache.clone()],
            consented: Vec::new(),
            dirs: resolve::Dirs::default(),
        };
        rules::apply(&mut view, host, grants)?;
        system::apply(&mut view, host);
        Ok(view)
    }

    /// Makes a host path readable at the same place, with the links that lead to it, unless it is
    /// visible already. Returns where it really is, or `None` when it is absent, or lies in or
    /// passes through a tree that tasks can write.
    pub fn expose(&mut self, path: &Path, origin: Origin) -> Option<PathBuf> {
        self.expose_as(path, Right::Read, origin)
    }

    /// What [`View::expose`] would return, with nothing exposed.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.trusted_walk(path).map(|walk| walk.path)
    }

    fn trusted_walk(&self, path: &Path) -> Option<resolve::Walk> {
        let walk = self.walk(path).ok().filter(|walk| walk.found.exists())?;
        let planted = walk.links.iter().any(|link| self.is_untrusted(&link.path));
        (!planted && !self.is_untrusted(&walk.path) && walk.path.parent().is_some()).then_some(walk)
    }

    fn expose_as(&mut self, path: &Path, right: Right, origin: Origin) -> Option<PathBuf> {
        let walk = self.trusted_walk(path)?;
        for link in walk.links {
            self.put(link.path, Kind::Link(link.target), Rank::Exposed, origin.clone());
        }
        let kind = Kind::Host { source: walk.path.clone(), right, found: walk.found };
        self.put(walk.path.clone(), kind, Rank::Exposed, origin);
        Some(walk.path)
    }

    /// Shows the host's `source`, which must exist and hold no link, at `at`. It replaces a
    /// protection of exactly that path. Inside a host tree, `at` must exist.
    pub fn mount(
        &mut self,
        source: &Path,
        at: &Path,
        right: Right,
        origin: Origin,
    ) -> Result<(), Error> {
        let found = Found::at(source).map_err(Error::at(source))?;
        let kind = Kind::Host { source: source.to_owned(), right, found };
        self.put(at.to_owned(), kind, Rank::Made, origin);
        Ok(())
    }

    /// A file with this content. In home it is the task's own to change. Inside a host tree it
    /// covers an existing file, read-only, and stays in place when that file is saved again.
    pub fn file(&mut self, at: &Path, content: impl Into<Vec<u8>>, origin: Origin) {
        self.put(at.to_owned(), Kind::File(content.into()), Rank::Made, origin);
    }

    /// A link in home or elsewhere outside the host's trees.
    pub fn link(&mut self, at: &Path, target: &Path, origin: Origin) {
        self.put(at.to_owned(), Kind::Link(target.to_owned()), Rank::Made, origin);
    }

    /// An empty directory in home or elsewhere outside the host's trees.
    pub fn dir(&mut self, at: &Path, origin: Origin) {
        self.put(at.to_owned(), Kind::Dir, Rank::Exposed, origin);
    }

    /// A protection found on the disk, which the gate could not know. A rule at or beneath it
    /// therefore lifts it only with the operator's consent.
    pub fn protect(&mut self, path: &Path, origin: Origin) -> Result<(), Error> {
        self.restrict(path, Restriction::Protect, Lifted::ByConsent, origin)
    }

    /// As [`View::protect`], and unreadable too. An absent path is hidden when it appears.
    pub fn hide(&mut self, path: &Path, origin: Origin) -> Result<(), Error> {
        self.restrict(path, Restriction::Hide, Lifted::ByConsent, origin)
    }

    /// Has a directory made in the workspace before the task starts, if it is missing and the task may
    /// write there.
    pub fn prepare(&mut self, dir: &Path, grants: &Grants, origin: Origin) {
        let granted =
            grants.rule(dir).is_some_and(|rule| rule.access >= crate::admit::policy::Access::Write);
        if granted
            && !self.ground.idle
            && self
                .walk(dir)
                .is_ok_and(|walk| walk.found == Found::Nothing && walk.links.is_empty())
        {
            let kind =
                Kind::Host { source: dir.to_owned(), right: Right::Write, found: Found::Nothing };
            self.put(dir.to_owned(), kind, Rank::Exposed, origin);
        }
    }

    /// Where home is not at the host's path, links lead from it to what is shown of the host's.
    pub fn link_home(&mut self, host: &Host) {
        let is_host = |entry: &Entry| {
            matches!(entry.kind, Kind::Host { .. } | Kind::Link(_)) && entry.rank != Rank::Made
        };
        let shown =
            self.entries.iter().filter(|(_, entry)| is_host(entry) && self.home != host.home);
        let links: Vec<_> = shown
            .filter_map(|(path, entry)| {
                Some((
                    self.home.join(path.strip_prefix(&host.home).ok()?),
                    path.clone(),
                    entry.origin.clone(),
                ))
            })
            .filter(|(at, target, _)| {
                !self.entries.contains_key(at)
                    && host.home.parent().is_some()
                    && !target.is_within(&self.workspace)
            })
            .collect();
        for (at, target, origin) in links {
            if !at.ancestors().any(|above| {
                self.entries.get(above).is_some_and(|it| matches!(it.kind, Kind::Link(_)))
            }) {
                self.put(at, Kind::Link(target), Rank::Exposed, origin);
            }
        }
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Whether a task may have written what is at `path`.
    pub fn is_untrusted(&self, path: &Path) -> bool {
        self.untrusted.iter().any(|tree| path.is_within(tree))
    }

    fn put(&mut self, path: PathBuf, kind: Kind, rank: Rank, origin: Origin) {
        let entry = Entry { kind, rank, origin };
        match self.entries.get_mut(&path) {
            Some(old) if old.rank > rank => {}
            Some(old) if old.rank == Rank::Exposed && matches!(entry.kind, Kind::Dir) => {}
            Some(old) => *old = entry,
            None => drop(self.entries.insert(path, entry)),
        }
    }

    /// Restricts what `path` leads to, and pins each link on the way.
    fn restrict(
        &mut self,
        path: &Path,
        restriction: Restriction,
        lifted: Lifted,
        origin: Origin,
    ) -> Result<(), Error> {
        let walk = self.walk(path)?;
        let restriction = if walk.found == Found::Closed { Restriction::Pin } else { restriction };
        // The gate compared names. Behind a link, a rule could reach the same files by another.
        let lifted = if walk.path == path { lifted } else { lifted.max(Lifted::ByConsent) };
        if lifted != Lifted::ByRule {
            self.firm.push((walk.path.clone(), restriction, lifted));
        }
        let pins = walk.links.into_iter().map(|link| (link.path, Restriction::Pin, Found::Link));
        for (path, restriction, found) in pins.chain([(walk.path, restriction, walk.found)]) {
            let new = |protected| Guard { restriction, found, protected, origin: origin.clone() };
            let guard = self.guards.entry(path).or_insert_with(|| new(false));
            guard.protected |= restriction == Restriction::Protect;
            if guard.restriction < restriction {
                *guard = new(guard.protected);
            }
        }
        Ok(())
    }

    fn walk(&self, path: &Path) -> Result<resolve::Walk, Error> {
        let known = if path.is_within(&self.workspace) { &self.workspace } else { Path::new("/") };
        self.dirs.walk(known, path).map_err(Error::at(path))
    }
}
