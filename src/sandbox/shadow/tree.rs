//! One tree of shadows, and how it is brought in step with the host.
//!
//! An event only says where to look. What is shown always follows from the host's entry as it is
//! now, so a lost or late event is made good by looking again.
//!
//! A name goes only after all that happened before its removal is shown. Git relies on that order
//! when it copies a ref into `packed-refs` and then removes the ref's own file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::ops::Bound;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::inotify::ReadFlags;
use rustix::fs::{AtFlags, FileType, OFlags, Stat, StatVfsMountFlags};
use rustix::io::Errno;

use super::link::Link;
use super::protocol::{Bind, DirSpec, RETRIES, Request, STAGE_IN_VIEW};
use super::skeleton::Skeleton;
use super::{MAX_ENTRIES, Shown};
use crate::disk::{Dir, default_if_missing, open_without_links};
use crate::identity::Identity;
use crate::paths::Within;
use crate::sandbox::backend::mounts::text;
use crate::sandbox::channel::Descriptors;
use crate::sandbox::hold::{self, Holds};
use crate::sandbox::spec::{BorrowedCStr, Encoded, List};

/// Paths in this file start with this, for the top of the tree.
const TOP: &str = ".";

/// Where to look, and what was heard about each place.
type Changes = BTreeMap<PathBuf, ReadFlags>;
pub type Show = Box<dyn Fn(&Path, &Stat) -> Shown + Send>;

struct Node {
    real: Stat,
    shown: Shown,
}

/// Directories as init has them mounted.
struct Mounted {
    real: OwnedFd,
    view: OwnedFd,
    stage: OwnedFd,
}

pub struct Tree {
    pub top: PathBuf,
    pub skeleton: Skeleton,
    mounted: Option<Mounted>,
    holds: Holds,
    watches: HashMap<i32, PathBuf>,
    heard: Changes,
    /// What is shown but gone, and whether events have been read since that was found.
    gone: BTreeMap<PathBuf, bool>,
    real: Dir,
    show: Show,
    /// Whom root lists directories for.
    on_behalf_of: Option<Identity>,
    nodes: BTreeMap<PathBuf, Node>,
    /// The shadows that have had a hidden or cleaned entry.
    with_secrets: HashSet<PathBuf>,
    /// A directory takes its secrets along when it is renamed, so it stays a shadow.
    were_shadows: HashSet<(u64, u64)>,
    has_private_files: bool,
}

impl Tree {
    pub fn new(
        top: PathBuf,
        real: Dir,
        skeleton: Skeleton,
        show: Show,
        on_behalf_of: Option<Identity>,
    ) -> Self {
        Self {
            top,
            skeleton,
            mounted: None,
            holds: Holds::default(),
            watches: HashMap::new(),
            heard: Changes::new(),
            gone: BTreeMap::new(),
            were_shadows: HashSet::new(),
            real,
            show,
            on_behalf_of,
            nodes: BTreeMap::new(),
            with_secrets: HashSet::new(),
            has_private_files: false,
        }
    }

    /// Reconciles the skeleton before the task starts, and returns what init is to mount.
    pub fn build(&mut self) -> io::Result<Encoded> {
        let mut dirs = Encoded::default();
        self.insert(TOP.into(), Node { real: self.real.stat(TOP)?, shown: Shown::Shadow })?;
        self.build_dir(TOP.as_ref(), &mut dirs)?;
        Ok(dirs)
    }

    fn build_dir(&mut self, dir: &Path, dirs: &mut Encoded) -> io::Result<()> {
        let left = self.skeleton.view.child(dir)?.entries()?;
        let mut left: HashMap<_, _> = left.into_iter().map(|it| (it.name, it.kind)).collect();
        let mut binds = Encoded::default();
        // What has gone from a subdirectory by the time it is listed may have moved up here.
        for is_first in [true, false] {
            let mut has_descended = false;
            for path in self.list(dir, None)? {
                if !is_first && self.nodes.contains_key(&path) {
                    continue;
                }
                let Some(node) = self.look(&path)? else { continue };
                let (name, is_shadow) =
                    (path.file_name().unwrap_or_default(), node.shown == Shown::Shadow);
                self.skeleton.reuse(&path, left.remove(name), &node.real, &node.shown)?;
                match node.shown {
                    Shown::Real { writable } => binds.push(&Bind {
                        name: BorrowedCStr(&text(name.as_ref())),
                        kind: node.real.st_mode,
                        inode: node.real.st_ino,
                        writable,
                    }),
                    Shown::Shadow => {}
                    _ => self.skeleton.mirror(&path, &node.real)?,
                }
                self.insert(path.clone(), node)?;
                if is_shadow {
                    self.build_dir(&path, dirs)?;
                    has_descended = true;
                }
            }
            if !has_descended {
                break;
            }
        }
        left.keys().try_for_each(|name| self.skeleton.remove(&dir.join(name)))?;
        self.skeleton.mirror(dir, &self.nodes[dir].real)?;
        if !binds.is_empty() {
            dirs.push(&DirSpec { path: BorrowedCStr(&text(dir)), binds: List::of(&binds) });
        }
        Ok(())
    }

    /// Unless `as_listed`, entries changed between the listing and init's mounts.
    pub fn adopt_mounts(&mut self, mut passed: Descriptors, as_listed: bool) -> io::Result<()> {
        let (real, view, stage) = (passed.take_one()?, passed.take_one()?, passed.take_one()?);
        self.nodes.retain(|path, node| {
            if as_listed || !matches!(node.shown, Shown::Real { .. }) {
                return true;
            }
            let Ok(found) = rustix::fs::statat(&view, path, AtFlags::SYMLINK_NOFOLLOW) else {
                return false;
            };
            // A directory is mounted as listed or not at all, and another mount may cover it.
            if !is_dir(&found) {
                node.real = found;
            }
            true
        });
        self.mounted = Some(Mounted { real, view, stage });
        Ok(())
    }

    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new(TOP).join(path.inside(&self.top)?))
    }

    pub fn is_shadow(&self, path: &Path) -> bool {
        self.nodes.get(path).is_some_and(|node| node.shown == Shown::Shadow)
    }

    pub fn private_dir(&mut self, dir: &Path) -> io::Result<OwnedFd> {
        self.has_private_files = true;
        Ok(open_without_links(&self.skeleton.view, dir, OFlags::DIRECTORY)?)
    }

    pub fn hear(&mut self, watch: i32, heard: ReadFlags, name: &OsStr) {
        if heard.contains(ReadFlags::IGNORED) {
            self.watches.remove(&watch);
        } else if let Some(dir) = self.watches.get(&watch) {
            *self.heard.entry(dir.join(name).iter().collect()).or_insert(heard) |= heard;
        }
    }

    pub fn next_release(&self) -> Option<Instant> {
        self.holds.next()
    }

    pub fn has_work(&self) -> bool {
        !self.heard.is_empty() || !self.gone.is_empty()
    }

    /// Acts on what was heard and on what is due, and returns when more will be. Events must have
    /// been read since the last call.
    pub fn catch_up(&mut self, look_at_all: bool, link: &mut Link) -> io::Result<Option<Instant>> {
        self.gone.values_mut().for_each(|has_waited| *has_waited = true);
        let heard = std::mem::take(&mut self.heard);
        self.update(heard, link)?;
        if look_at_all {
            self.refresh(TOP.as_ref(), ReadFlags::empty(), link)?;
        }
        let due = self.holds.due();
        self.update(due.into_iter().map(|path| (path, ReadFlags::empty())).collect(), link)?;
        let (waited, fresh): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.gone).into_iter().partition(|(_, has_waited)| *has_waited);
        self.gone = fresh;
        waited.keys().try_for_each(|path| self.hide(path))?;
        let now = Instant::now();
        let alarms =
            [self.skeleton.collect(now)?, self.holds.next(), self.has_work().then_some(now)];
        Ok(alarms.into_iter().flatten().min())
    }

    fn update(&mut self, mut changes: Changes, link: &mut Link) -> io::Result<()> {
        self.follow_renames(&mut changes)?;
        // Backwards, so that a new branch in `refs` comes before the `HEAD` that names it.
        changes.iter().rev().try_for_each(|(path, heard)| self.refresh(path, *heard, link))
    }

    /// An entry keeps its mount, so that a working directory or an open file there still has a path.
    fn follow_renames(&mut self, changes: &mut Changes) -> io::Result<()> {
        // A removed file's number is soon another's.
        let kept = changes.iter().filter(|(_, heard)| !heard.contains(ReadFlags::DELETE));
        let shown = kept.filter_map(|(path, _)| Some((self.id_shown(path)?, path.clone())));
        let mut gone: HashMap<_, _> =
            shown.filter(|(old, path)| self.id_on_host(path) != Some(*old)).collect();
        if gone.is_empty() {
            return Ok(());
        }
        // The event for a directory's new name may not have been read yet.
        let mut candidates: Vec<_> = changes.keys().cloned().collect();
        let dirs = gone.values().filter(|path| is_dir(&self.nodes[*path].real));
        for parent in dirs.filter_map(|path| path.parent()).collect::<HashSet<_>>() {
            let siblings = self.list(parent, None)?;
            candidates.extend(siblings.into_iter().filter(|path| !self.nodes.contains_key(path)));
        }
        for to in candidates {
            if let Some(new) = self.id_on_host(&to)
                && let Some(from) = gone.remove(&new)
                && self.id_shown(&from) == Some(new)
                && to.parent().is_some_and(|dir| self.is_shadow(dir))
                && let Some(moved) = self.look(&to)?
                && moved.shown == self.nodes[&from].shown
                && !matches!(moved.shown, Shown::Copy(_))
                // If it cannot be moved, it is mounted afresh.
                && self.skeleton.rename(&from, &to).is_ok()
            {
                let (moved, displaced) = (self.take_subtree(&from), self.take_subtree(&to));
                for (nodes, old, new) in [(moved, &from, &to), (displaced, &to, &from)] {
                    let depth = old.iter().count();
                    let rebase =
                        |path: PathBuf| new.iter().chain(path.iter().skip(depth)).collect();
                    self.nodes.extend(nodes.into_iter().map(|(path, node)| (rebase(path), node)));
                }
                hold::remember(self.on_host(&from));
                gone.extend(self.id_shown(&from).map(|displaced| (displaced, from)));
                changes.entry(to).or_insert(ReadFlags::MOVED_TO);
            }
        }
        Ok(())
    }

    fn id_shown(&self, path: &Path) -> Option<(u64, u64)> {
        self.nodes.get(path).map(|node| id(&node.real))
    }

    fn id_on_host(&self, path: &Path) -> Option<(u64, u64)> {
        self.real.stat(path).ok().as_ref().map(id)
    }

    fn refresh(&mut self, path: &Path, heard: ReadFlags, link: &mut Link) -> io::Result<()> {
        let dir = path.parent().unwrap_or(path);
        let held_until = self.holds.take(path);
        if path != Path::new(TOP) && !self.is_shadow(dir) {
            return Ok(());
        }
        // If every try loses a race with a writer, that writer's next event brings another.
        for _ in 0..RETRIES {
            let Some(new) = self.look(path)? else {
                if self.nodes.contains_key(path) {
                    self.gone.entry(path.to_owned()).or_insert(false);
                }
                return Ok(());
            };
            path.ancestors().for_each(|exists| _ = self.gone.remove(exists));
            let is_mount = matches!(new.shown, Shown::Real { .. });
            match self.nodes.get(path) {
                Some(old)
                    if old.shown == new.shown && (!is_mount || id(&old.real) == id(&new.real)) =>
                {
                    return self.keep(path, new, heard, link);
                }
                None if is_mount
                    && FileType::from_raw_mode(new.real.st_mode).is_file()
                    && self.with_secrets.contains(dir)
                    && self.holds.hold(path, &self.on_host(path), heard, held_until) =>
                {
                    return Ok(());
                }
                _ => {}
            }
            let staged = self.skeleton.stage(&new.real, &new.shown)?;
            match self.mount(path, &staged, &new, link) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => self.skeleton.discard(staged),
                Err(Errno::ACCESS) => {
                    self.skeleton.discard(staged);
                    return self.hide(path);
                }
                mounted => {
                    mounted?;
                    self.skeleton.install(staged, path)?;
                    self.take_subtree(path);
                    self.insert(path.to_owned(), new)?;
                    return self.rescan(path, ReadFlags::MOVED_TO, link);
                }
            }
        }
        Ok(())
    }

    /// The entry is still the one that is shown.
    fn keep(
        &mut self,
        path: &Path,
        new: Node,
        heard: ReadFlags,
        link: &mut Link,
    ) -> io::Result<()> {
        let ctime = |real: &Stat| (real.st_ctime, real.st_ctime_nsec);
        let closed = heard.contains(ReadFlags::CLOSE_WRITE);
        let changed = ctime(&self.nodes[path].real) != ctime(&new.real);
        match new.shown {
            Shown::Real { .. } if is_dir(&new.real) => {}
            Shown::Real { .. } if changed || closed || heard.contains(ReadFlags::MODIFY) => {
                self.skeleton.report_write(path, &new.real, closed)?;
            }
            Shown::Real { .. } => {}
            _ if changed || heard.contains(ReadFlags::ATTRIB) => {
                self.skeleton.mirror(path, &new.real)?
            }
            _ => {}
        }
        self.insert(path.to_owned(), new)?;
        self.rescan(path, heard & ReadFlags::MOVED_TO, link)
    }

    /// Looks at everything in `dir`, if that is a shadow.
    fn rescan(&mut self, dir: &Path, heard: ReadFlags, link: &mut Link) -> io::Result<()> {
        if !self.is_shadow(dir) {
            return Ok(());
        }
        let mut paths = self.list(dir, Some(link))?;
        paths.extend(self.subtree(dir).filter(|path| path.parent() == Some(dir)).cloned());
        self.update(paths.into_iter().map(|path| (path, heard)).collect(), link)
    }

    /// A private file has no node, and so stays.
    fn hide(&mut self, path: &Path) -> io::Result<()> {
        if self.take_subtree(path).is_empty() {
            return Ok(());
        }
        hold::remember(self.on_host(path));
        self.skeleton.retire(path)
    }

    /// Covers `path`, in a directory that is mounted whole, with `content` or an empty directory.
    pub fn mask(&mut self, path: &Path, content: Vec<u8>, link: &Link) -> io::Result<()> {
        let mounted = self.mounted.as_ref().ok_or(Errno::BADF)?;
        let (Ok(point), Ok(real)) =
            (open_without_links(&mounted.view, path, OFlags::PATH), self.real.stat(path))
        else {
            return Ok(());
        };
        let shown = match FileType::from_raw_mode(real.st_mode) {
            _ if id(&rustix::fs::fstat(&point)?) != id(&real) => return Ok(()),
            FileType::RegularFile => Shown::Copy(content),
            FileType::Directory => Shown::Shadow,
            _ => return Ok(()),
        };
        let staged = self.skeleton.stage(&real, &shown)?;
        let source = open_without_links(&mounted.stage, &staged, OFlags::PATH)?;
        let masked = link.ask(Request::Mount { writable: false }, &[source.as_fd(), point.as_fd()]);
        self.skeleton.discard(staged);
        // The next walk finds a file that has been replaced meanwhile.
        if masked == Err(Errno::NOENT) { Ok(()) } else { Ok(masked?) }
    }

    /// Has init mount the very file that was judged.
    fn mount(&self, path: &Path, staged: &Path, node: &Node, link: &Link) -> Result<(), Errno> {
        let Shown::Real { writable } = node.shown else { return Ok(()) };
        let mounted = self.mounted.as_ref().ok_or(Errno::BADF)?;
        let source = open_without_links(&mounted.real, path, OFlags::PATH)?;
        if id(&rustix::fs::fstat(&source)?) != id(&node.real) {
            return Err(Errno::NOENT);
        }
        let point = open_without_links(&mounted.stage, staged, OFlags::PATH)?;
        link.ask(Request::Mount { writable }, &[source.as_fd(), point.as_fd()])
    }

    /// `None` when the task is to see nothing at `path`.
    fn look(&mut self, path: &Path) -> io::Result<Option<Node>> {
        let Some(real) = default_if_missing(self.real.stat(path).map(Some))? else {
            return Ok((path == Path::new(TOP))
                .then(|| Node { real: self.nodes[path].real, shown: Shown::Shadow }));
        };
        let kind = FileType::from_raw_mode(real.st_mode);
        let mut shown = match path.file_name() {
            None => Shown::Shadow,
            Some(name) if name.as_encoded_bytes() == STAGE_IN_VIEW.to_bytes() => return Ok(None),
            Some(_) => (self.show)(&self.on_host(path), &real),
        };
        if shown == Shown::Shadow {
            self.were_shadows.insert(id(&real));
        } else if shown != Shown::Absent && kind.is_dir() && self.were_shadows.contains(&id(&real))
        {
            shown = Shown::Shadow;
        }
        if let (Shown::Absent | Shown::Copy(_), Some(dir)) = (&shown, path.parent()) {
            self.with_secrets.insert(dir.to_owned());
        }
        // With root's own capabilities, init could lift the host's restriction too.
        if let Shown::Real { writable: writable @ true } = &mut shown {
            let entry = open_without_links(&self.real, path, OFlags::PATH);
            let flags = entry.and_then(rustix::fs::fstatvfs).map(|mount| mount.f_flag);
            *writable = flags.is_ok_and(|flags| !flags.contains(StatVfsMountFlags::RDONLY));
        }
        let fits = match shown {
            Shown::Real { .. } => true,
            Shown::Absent => false,
            Shown::Copy(_) => kind.is_file(),
            Shown::Shadow => kind.is_dir(),
        };
        Ok(fits.then_some(Node { real, shown }))
    }

    /// The watch comes first, so that no change falls between it and the listing.
    fn list(&mut self, dir: &Path, link: Option<&mut Link>) -> io::Result<Vec<PathBuf>> {
        let real = match self.real.child(dir) {
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => None,
            opened => default_if_missing(opened.map(Some))?,
        };
        let Some(real) = real else { return Ok(Vec::new()) };
        if let Some(link) = link {
            self.watches.extend(link.watch(&real)?.map(|watch| (watch, dir.to_owned())));
        }
        if let Some(task) = self.on_behalf_of
            && !can_enter(task, &rustix::fs::fstat(&real)?)
        {
            return Ok(Vec::new());
        }
        let entries = default_if_missing(real.list(MAX_ENTRIES + 1))?;
        if entries.len() > MAX_ENTRIES {
            return Err(too_many());
        }
        Ok(entries.into_iter().map(|entry| dir.join(entry.name)).collect())
    }

    fn insert(&mut self, path: PathBuf, node: Node) -> io::Result<()> {
        self.nodes.insert(path, node);
        if self.nodes.len() > MAX_ENTRIES { Err(too_many()) } else { Ok(()) }
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        self.top.join(path.strip_prefix(TOP).unwrap_or(path))
    }

    fn subtree<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let from_top = self.nodes.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_top.map(|(path, _)| path).take_while(move |path| path.starts_with(top))
    }

    fn take_subtree(&mut self, top: &Path) -> Vec<(PathBuf, Node)> {
        let paths: Vec<_> = self.subtree(top).cloned().collect();
        paths.iter().filter_map(|path| self.nodes.remove_entry(path)).collect()
    }

    fn remove_private_files(&self) -> io::Result<()> {
        for dir in self.nodes.keys().filter(|path| self.is_shadow(path)) {
            for path in
                self.skeleton.view.child(dir)?.entries()?.iter().map(|it| dir.join(&it.name))
            {
                if self.nodes.get(&path).is_none_or(|node| matches!(node.shown, Shown::Copy(_))) {
                    self.skeleton.remove(&path)?;
                }
            }
        }
        self.skeleton.empty_stage()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if self.has_private_files {
            // What stays is removed before the next task can see it.
            let _ = self.remove_private_files();
        }
    }
}

fn id(real: &Stat) -> (u64, u64) {
    (real.st_dev, real.st_ino)
}

fn is_dir(real: &Stat) -> bool {
    FileType::from_raw_mode(real.st_mode).is_dir()
}

/// A skeleton is the task's own, so it must not show what the real directory's mode keeps from it.
fn can_enter(task: Identity, dir: &Stat) -> bool {
    let shift = match (dir.st_uid == task.user.outside, dir.st_gid == task.group.outside) {
        (true, _) => 6,
        (false, true) => 3,
        (false, false) => 0,
    };
    dir.st_mode >> shift & 0o5 == 0o5
}

fn too_many() -> io::Error {
    io::Error::other(format!(
        "it and the folders that lead to its hidden files have more than {MAX_ENTRIES} entries; \
         move most of them into a subfolder, or run `git pack-refs --all` if they are refs"
    ))
}
