//! Turns a layout into the steps that build it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::admit::policy::Access;
use crate::profiles::{Mount, MountKind, Right};
use crate::sandbox::spec::{
    ANCHORS, BorrowedCStr, DIR_MASK, Duty, Encoded, FILE_MASK, Guard, MAX_STEPS, Op, STAGING_DIR,
};
use crate::sandbox::{Layout, base_mounts};

/// How this task's /tmp relates to the other tasks of its run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tmp {
    /// An earlier task's comes with the spec.
    pub passed: bool,
    /// A later task may want it.
    pub hand_on: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error(
        "more than {ANCHORS} separate grants hold protected or hidden paths; grant a folder above them"
    )]
    Trees,
    #[error(
        "the sandbox takes more than {MAX_STEPS} steps to build; name folders in place of their files"
    )]
    Steps,
}

/// The steps, and for each the path that messages name.
#[derive(Default)]
pub struct Steps {
    pub ops: Encoded,
    pub step_paths: Vec<PathBuf>,
}

struct Compiler<'a> {
    layout: &'a Layout,
    tmp: Tmp,
    steps: Steps,
    /// The directories that exist so far in the private file system.
    made: HashSet<OsString>,
    /// By the index of a host tree.
    anchors: BTreeMap<usize, u8>,
}

pub fn compile(layout: &Layout, tmp: Tmp) -> Result<Steps, TooLarge> {
    let mut anchors = BTreeMap::new();
    for mount in &layout.mounts {
        let guarded =
            matches!(mount.kind, MountKind::Protected | MountKind::Hidden | MountKind::File(_));
        if guarded && let Some((tree, _)) = layout.tree(mount.within) {
            let next = anchors.len() as u8;
            anchors.entry(tree).or_insert(next);
        }
        if anchors.len() > ANCHORS {
            return Err(TooLarge::Trees);
        }
    }
    let made =
        ["/"].into_iter().chain(base_mounts::DIRS).map(PathBuf::from).chain([in_root(STAGING_DIR)]);
    let made = made.map(PathBuf::into_os_string).collect();
    let mut compiler = Compiler { layout, tmp, steps: Steps::default(), made, anchors };
    for path in &layout.missing {
        let absent: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
        for dir in absent.into_iter().rev() {
            compiler.emit(dir, Op::HostDir(BorrowedCStr(&text(dir))));
        }
    }
    for (index, mount) in layout.mounts.iter().enumerate() {
        if mount.origin != base_mounts::ORIGIN {
            compiler.item(index, mount);
        }
    }
    if compiler.steps.step_paths.len() > MAX_STEPS {
        Err(TooLarge::Steps)
    } else {
        Ok(compiler.steps)
    }
}

impl Compiler<'_> {
    fn emit(&mut self, subject: &Path, op: Op<'_>) {
        self.steps.ops.push(&op);
        self.steps.step_paths.push(subject.to_owned());
    }

    fn item(&mut self, index: usize, mount: &Mount) {
        let path = mount.path.as_path();
        let at = relative(path);
        let at = BorrowedCStr(&at);
        match &mount.kind {
            MountKind::Host { source, right } => {
                self.mount_point(mount, source.metadata().map_or(true, |found| found.is_dir()));
                let (from, right) = (text(source), *right);
                let bind =
                    |rule, anchor| Op::Bind { from: BorrowedCStr(&from), at, right, rule, anchor };
                // A directory that is a mount point anywhere in the namespace cannot be renamed. The
                // pins go on a copy that is then covered, so the task sees a single mount.
                if let Some(pins) = self.layout.pins.get(&index) {
                    self.emit(path, bind(false, None));
                    pins.iter()
                        .for_each(|pin| self.emit(pin, Op::Pin(BorrowedCStr(&relative(pin)))));
                }
                self.emit(path, bind(right != Right::List, self.anchors.get(&index).copied()));
            }
            // The supervisor adds these rules while init mounts.
            MountKind::Readable => {}
            // Only the base mounts have these.
            MountKind::Proc | MountKind::Terminals => {}
            MountKind::Private => {
                self.mount_point(mount, true);
                let from = self.staging_dir(index, path, 0o700);
                let Tmp { passed, hand_on } = self.tmp;
                let from = BorrowedCStr(&from);
                self.emit(
                    path,
                    match path == Path::new("/tmp") {
                        true => Op::SharedTmp { from, passed, hand_on },
                        false => {
                            Op::Bind { from, at, right: Right::Write, rule: true, anchor: None }
                        }
                    },
                );
            }
            MountKind::File(content) => self.file(index, mount, content),
            MountKind::Link(target) => {
                let at = relative(&self.make_parents(mount));
                self.emit(
                    path,
                    Op::Link { at: BorrowedCStr(&at), target: BorrowedCStr(&text(target)) },
                );
            }
            MountKind::Dir => self.mount_point(mount, true),
            MountKind::Protected => self.guard(mount, Duty::Protect),
            MountKind::Hidden => self.hidden(index, mount),
        }
    }

    fn file(&mut self, index: usize, mount: &Mount, content: &[u8]) {
        let covers = self.layout.tree(mount.within).is_some();
        let at = relative(&if covers { staging_path(index) } else { self.make_parents(mount) });
        let rule = covers || mount.within.is_none();
        self.emit(&mount.path, Op::File { at: BorrowedCStr(&at), content, rule });
        if covers {
            self.guard(mount, Duty::Cover(BorrowedCStr(&at)));
        }
    }

    fn hidden(&mut self, index: usize, mount: &Mount) {
        let protected = self
            .layout
            .rules
            .beneath(&mount.path)
            .iter()
            .any(|rule| rule.access == Access::Protect);
        let next = self.layout.mounts.get(index + 1);
        if next.is_some_and(|next| next.within == Some(index)) {
            // Something beneath it is granted, so this mask can be passed through but not listed.
            let mask = self.staging_dir(index, &mount.path, 0o100);
            self.guard(mount, Duty::Cover(BorrowedCStr(&mask)));
        } else if let Some((_, right)) = self.layout.tree(mount.within) {
            let watched = protected && right == Right::Write;
            self.guard(mount, if watched { Duty::HideAndProtect } else { Duty::Hide });
        } else {
            let (from, at) = (
                BorrowedCStr(if mount.path.is_dir() { DIR_MASK } else { FILE_MASK }),
                relative(&mount.path),
            );
            let mask = Op::Bind {
                from,
                at: BorrowedCStr(&at),
                right: Right::Read,
                rule: false,
                anchor: None,
            };
            self.emit(&mount.path, mask);
        }
    }

    fn guard(&mut self, mount: &Mount, duty: Duty<'_>) {
        let Some((tree, _)) = self.layout.tree(mount.within) else { return };
        let path = mount.path.strip_prefix(&self.layout.mounts[tree].path).unwrap_or(&mount.path);
        let guard = Guard { anchor: self.anchors[&tree], path: BorrowedCStr(&text(path)), duty };
        self.emit(&mount.path, Op::Guard(guard));
    }

    fn staging_dir(&mut self, index: usize, subject: &Path, mode: u32) -> CString {
        let dir = staging_path(index);
        let at = relative(&dir);
        self.emit(subject, Op::Dir(BorrowedCStr(&at), mode));
        self.made.insert(dir.into());
        at
    }

    /// Host trees and /proc have their own; anywhere else one is made.
    fn mount_point(&mut self, mount: &Mount, dir: bool) {
        if self.layout.tree(mount.within).is_none() {
            let point = self.make_parents(mount);
            let at = relative(&point);
            self.emit(
                &mount.path,
                if dir {
                    Op::Dir(BorrowedCStr(&at), 0o755)
                } else {
                    Op::MakeMountPoint(BorrowedCStr(&at))
                },
            );
            self.made.insert(point.into());
        }
    }

    /// Makes the directories above an item, and returns where the item itself is to be made. A mask is
    /// read-only, so what it holds is made in the staging directory behind it.
    fn make_parents(&mut self, mount: &Mount) -> PathBuf {
        let holder = mount.within.map(|index| (index, &self.layout.mounts[index]));
        let point = match holder {
            Some((index, Mount { path: top, kind: MountKind::Hidden, .. })) => {
                staging_path(index).join(mount.path.strip_prefix(top).unwrap_or(&mount.path))
            }
            _ => mount.path.clone(),
        };
        let absent =
            point.ancestors().skip(1).take_while(|dir| !self.made.contains(dir.as_os_str()));
        for dir in absent.collect::<Vec<_>>().into_iter().rev() {
            self.emit(dir, Op::Dir(BorrowedCStr(&relative(dir)), 0o755));
            self.made.insert(dir.into());
        }
        point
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
