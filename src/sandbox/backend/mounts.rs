//! Turns a layout into the steps that build a fresh root.
//!
//! A granted tree is mounted read-only, and the broker changes it. Nothing inside a tree needs a
//! mount to be restricted: a directory that holds a hidden file is a shadow.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CString, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Stat;

use crate::admit::policy::AccessKind;
use crate::disk::{self, kind_of};
use crate::host::Host;
use crate::paths::Within;
use crate::profiles::{self, Mount, MountKind, Right};
use crate::sandbox::broker::Readable;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::layout::is_host_tree;
use crate::sandbox::shadow::{self, Shadows, Shown};
use crate::sandbox::spec::{BorrowedCStr, DIR_MASK, Encoded, FILE_MASK, Op, STAGING_DIR};
use crate::sandbox::{Layout, base_mounts};

const MAX_STEPS: usize = 1 << 14;

/// How this task's /tmp relates to the other tasks of its run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tmp {
    /// An earlier task's comes with the spec.
    pub passed: bool,
    /// A later task may want it.
    pub hand_on: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the sandbox takes more than {MAX_STEPS} steps to build; name folders in place of their files"
    )]
    TooLarge,
    #[error(transparent)]
    Layout(#[from] profiles::Error),
    #[error(transparent)]
    Shadow(#[from] shadow::Error),
    #[error("cannot make a channel to the sandbox's first process: {0}")]
    Channel(#[from] std::io::Error),
}

/// The steps, and for each the path that messages name.
#[derive(Default)]
pub struct Steps {
    pub ops: Encoded,
    pub step_paths: Vec<PathBuf>,
    /// With init's end of their channel.
    pub shadows: Option<(Shadows, OwnedFd)>,
}

struct Compiler<'a> {
    host: &'a Host,
    layout: &'a Arc<Layout>,
    brokered: bool,
    tmp: Tmp,
    /// The directories that are shadows.
    shadowed: Arc<BTreeSet<PathBuf>>,
    steps: Steps,
    /// The directories that exist so far in the private file system.
    made: HashSet<OsString>,
}

/// Init can work while the shadows are listed, so `send_ahead` is offered the steps that come before
/// them. The result has those only if it returns false.
pub fn compile(
    host: &Host,
    layout: &Arc<Layout>,
    layers: Layers,
    tmp: Tmp,
    send_ahead: impl FnOnce(&Encoded) -> bool,
) -> Result<Steps, Error> {
    super::make_missing(layout)?;
    let brokered = layers.has(Layer::Broker);
    // With no broker, only a mount of its own can give an entry another right than its directory's.
    let differs = |mount: &Mount| is_host_tree(mount) || mount.kind == MountKind::Protected;
    let mut shadowed =
        layout.dirs_above(|mount| layout.withholds(mount) || !brokered && differs(mount));
    shadowed.extend(layout.dirs_at_risk());
    let made =
        ["/"].into_iter().chain(base_mounts::DIRS).map(PathBuf::from).chain([in_root(STAGING_DIR)]);
    let made = made.map(PathBuf::into_os_string).collect();
    let (shadowed, steps) = (Arc::new(shadowed), Steps::default());
    let mut compiler = Compiler { host, layout, brokered, tmp, shadowed, steps, made };
    let mounts =
        layout.mounts.iter().enumerate().filter(|(_, it)| it.origin != base_mounts::ORIGIN);
    let (later, first): (Vec<_>, Vec<_>) = mounts.partition(|(index, _)| {
        let mut holders = std::iter::successors(Some(*index), |at| layout.mounts[*at].within);
        holders.any(|at| compiler.shadowed.contains(&layout.mounts[at].path))
    });
    first.into_iter().try_for_each(|(index, mount)| compiler.add(index, mount))?;
    if !later.is_empty() && send_ahead(&compiler.steps.ops) {
        compiler.steps.ops = Encoded::default();
    }
    later.into_iter().try_for_each(|(index, mount)| compiler.add(index, mount))?;
    if compiler.steps.step_paths.len() > MAX_STEPS {
        Err(Error::TooLarge)
    } else {
        Ok(compiler.steps)
    }
}

impl Compiler<'_> {
    fn emit(&mut self, path: &Path, op: Op<'_>) {
        self.steps.ops.push(&op);
        self.steps.step_paths.push(path.to_owned());
    }

    fn add(&mut self, index: usize, mount: &Mount) -> Result<(), Error> {
        let (path, at) = (mount.path.as_path(), relative(&mount.path));
        let at = BorrowedCStr(&at);
        let top = self.layout.top_above(index);
        // The tree around it shows it already, with a Landlock rule that lets it be read.
        let is_shown =
            top.is_some_and(|top| !matches!(top.kind, MountKind::Host { right: Right::List, .. }));
        match &mount.kind {
            MountKind::Host { .. } if is_shown && is_host_tree(mount) => {}
            MountKind::Host { source, right } => self.tree(mount, source, *right)?,
            MountKind::Private => {
                self.mount_point(mount, true);
                let from = self.staging_dir(index, path);
                let (from, Tmp { passed, hand_on }) = (BorrowedCStr(&from), self.tmp);
                if path == Path::new("/tmp") {
                    // The rule would also cover the host's sockets in a tree beneath it.
                    let holds_tree = |it: &Mount| is_host_tree(it) && it.path.is_within(path);
                    let sockets = hand_on && !self.layout.mounts.iter().any(holds_tree);
                    self.emit(path, Op::SharedTmp { from, passed, hand_on, sockets });
                } else {
                    self.emit(path, Op::Bind { from, at, right: Right::Write, add_rule: true });
                }
            }
            MountKind::File(_) if is_shown && self.layout.withholds(mount) => {}
            MountKind::File(content) if self.is_in_tree(mount) => {
                let from = relative(&staging_path(index));
                let from = BorrowedCStr(&from);
                self.emit(path, Op::File { at: from, content, add_rule: true });
                self.emit(path, Op::Bind { from, at, right: Right::Read, add_rule: false });
            }
            MountKind::File(content) => {
                self.make_parents(path);
                self.emit(path, Op::File { at, content, add_rule: mount.within.is_none() });
            }
            MountKind::Roots => {
                self.mount_point(mount, true);
                let from = self.staging_dir(index, path);
                let from = BorrowedCStr(&from);
                self.emit(path, Op::Bind { from, at, right: Right::Read, add_rule: true });
                self.emit(path, Op::Lend(from));
            }
            MountKind::Link(target) if top.is_none() => {
                self.make_parents(path);
                self.emit(path, Op::Link { at, target: BorrowedCStr(&text(target)) });
            }
            MountKind::Dir => self.mount_point(mount, true),
            // In /proc, or in a cache of the host's that is shown at another path.
            MountKind::Hidden if top.is_none() && path.exists() => {
                let from = BorrowedCStr(if path.is_dir() { DIR_MASK } else { FILE_MASK });
                self.emit(path, Op::Bind { from, at, right: Right::Read, add_rule: false });
            }
            _ => {}
        }
        Ok(())
    }

    fn tree(&mut self, mount: &Mount, source: &Path, right: Right) -> Result<(), Error> {
        let path = mount.path.as_path();
        let is_dir = source.is_dir();
        self.mount_point(mount, is_dir);
        let is_shadow = is_dir && is_host_tree(mount) && self.shadowed.contains(path);
        let is_read_only =
            self.brokered && self.layout.is_brokered(mount) || is_shadow && right == Right::Write;
        let (from, at, mounted) =
            (text(source), relative(path), if is_read_only { Right::Read } else { right });
        let (from, at) = (BorrowedCStr(&from), BorrowedCStr(&at));
        self.emit(path, Op::Bind { from, at, right: mounted, add_rule: right != Right::List });
        if !is_shadow {
            return Ok(());
        }
        let (layout, shadowed, brokered) =
            (Arc::clone(self.layout), Arc::clone(&self.shadowed), self.brokered);
        let show = move |path: &Path, real: &Stat| match layout.readable(path, kind_of(real)) {
            _ if kind_of(real).is_dir() && shadowed.contains(path) => Shown::Shadow,
            Readable::Real if kind_of(real).is_dir() && path.ends_with(".git") && brokered => {
                Shown::Shadow
            }
            Readable::Real if !brokered && layout.rules.allows(path, AccessKind::Write) => {
                Shown::Real { writable: true }
            }
            Readable::Real if layout.is_among_refs(path) => show_ref(&layout, path, real),
            Readable::Real => Shown::Real { writable: false },
            Readable::Copy(content) => Shown::Copy(content),
            Readable::Absent | Readable::Denied => Shown::Absent,
        };
        let shadows = match &mut self.steps.shadows {
            Some((shadows, _)) => shadows,
            none => &mut none.insert(Shadows::new()?).0,
        };
        let step = shadows.add(self.host, self.layout, path, show)?;
        let is_written =
            !brokered && self.layout.rules.beneath(path).iter().any(|rule| rule.access.writes());
        self.emit(path, Op::Shadow(step.spec(if is_written { Right::Write } else { mounted })));
        Ok(())
    }

    fn staging_dir(&mut self, index: usize, path: &Path) -> CString {
        let at = relative(&staging_path(index));
        self.emit(path, Op::Dir(BorrowedCStr(&at), 0o700));
        at
    }

    fn is_in_tree(&self, mount: &Mount) -> bool {
        let holder = mount.within.map(|index| &self.layout.mounts[index].kind);
        self.layout.tree(mount.within).is_some() || holder == Some(&MountKind::Hidden)
    }

    /// Host trees and /proc have their own; anywhere else one is made.
    fn mount_point(&mut self, mount: &Mount, is_dir: bool) {
        if !self.is_in_tree(mount) {
            self.make_parents(&mount.path);
            let at = relative(&mount.path);
            let at = BorrowedCStr(&at);
            self.emit(
                &mount.path,
                if is_dir { Op::Dir(at, 0o755) } else { Op::MakeMountPoint(at) },
            );
            self.made.insert(mount.path.clone().into());
        }
    }

    fn make_parents(&mut self, path: &Path) {
        let absent =
            path.ancestors().skip(1).take_while(|dir| !self.made.contains(dir.as_os_str()));
        for dir in absent.collect::<Vec<_>>().into_iter().rev() {
            let mode = if self.leads_to_workspace(dir) { 0o555 } else { 0o755 };
            self.emit(dir, Op::Dir(BorrowedCStr(&relative(dir)), mode));
            self.made.insert(dir.into());
        }
    }

    /// Whether `dir` lies between home and the workspace, where a file that is moved would vanish.
    /// Tools need the likes of `~/.cache` and `~/.config` for themselves.
    fn leads_to_workspace(&self, dir: &Path) -> bool {
        let Ok(inside) = dir.strip_prefix(&self.host.home) else { return false };
        let name = inside.as_os_str().as_bytes();
        !name.is_empty() && !name.starts_with(b".") && self.layout.workspace.is_within(dir)
    }
}

/// `packed-refs` arrives late, so a ref's own file must leave late too. A copy is cheaper than a mount.
fn show_ref(layout: &Layout, path: &Path, real: &Stat) -> Shown {
    const MAX_BYTES: u64 = 4096;
    if kind_of(real).is_dir() {
        return Shown::Shadow;
    }
    // A copy would be the task's own to read, and would lag behind a write in place.
    let is_readable = real.st_uid == layout.identity.user.outside || real.st_mode & 0o44 == 0o44;
    let is_copied =
        kind_of(real).is_file() && is_readable && !layout.rules.allows(path, AccessKind::Write);
    match is_copied.then(|| disk::read(path, MAX_BYTES)) {
        Some(Ok(content)) => Shown::Copy(content),
        Some(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Shown::Absent,
        _ => Shown::Real { writable: false },
    }
}

fn in_root(path: &std::ffi::CStr) -> PathBuf {
    Path::new("/").join(std::ffi::OsStr::from_bytes(path.to_bytes()))
}

fn staging_path(index: usize) -> PathBuf {
    in_root(STAGING_DIR).join(index.to_string())
}

pub fn relative(path: &Path) -> CString {
    let bytes = path.as_os_str().as_bytes();
    CString::new(bytes.strip_prefix(b"/").unwrap_or(bytes)).unwrap_or_default()
}

/// A path with a NUL in it becomes the empty path, which init fails to open.
pub fn text(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}
