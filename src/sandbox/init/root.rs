//! Builds the task's root from the spec's steps.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, UnmountFlags,
};

use super::files::{self, attach, bind, copy_tree, make_node, open_path_nofollow};
use crate::profiles::Right;
use crate::sandbox::channel::{Channel, Descriptors, Event};
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::ruleset::LandlockRuleset;
use crate::sandbox::spec::{DIR_MASK, FILE_MASK, Op, STAGING_DIR};
use crate::sys::calls::restrict_mount;

const HARMLESS: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

pub struct Root {
    pub dir: OwnedFd,
    pub layers: Layers,
    /// Whether /tmp came from an earlier task, and so may hold its links.
    used_tmp: bool,
}

impl Root {
    /// Mounts an empty file system on top of the host's root. Absolute paths still lead to the
    /// host, because a look-up starts beneath whatever covers `/`.
    pub fn new(layers: Layers, rules: &LandlockRuleset) -> Result<Self> {
        if !layers.has(Layer::User) {
            // A new user namespace would have done this. Without it, mounts would reach the host.
            rustix::mount::mount_change(
                c"/",
                MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
            )?;
        }
        let dir = new_file_system(c"tmpfs", [(c"mode", c"755")], HARMLESS)?;
        attach(&dir, open_path_nofollow(CWD, c"/")?)?;
        rustix::fs::mkdirat(&dir, STAGING_DIR, Mode::empty())?;
        rustix::fs::mkdirat(&dir, DIR_MASK, Mode::empty())?;
        make_node(&dir, FILE_MASK, FileType::Socket, 0)?;
        rules.allow(dir.as_fd(), Right::List)?;
        rustix::process::fchdir(&dir)?;
        Ok(Self { dir, layers, used_tmp: false })
    }

    /// How a mount with this right is restricted.
    pub fn flags(&self, right: Right) -> MountAttrFlags {
        let mut flags = HARMLESS;
        // A device can be written on a read-only mount, but its mode cannot be changed.
        flags.set(
            MountAttrFlags::MOUNT_ATTR_RDONLY,
            right != Right::Write && self.layers.has(Layer::ReadOnly),
        );
        flags.set(MountAttrFlags::MOUNT_ATTR_NODEV, right != Right::Device);
        flags
    }

    /// Carries out one step. Shadows are the caller's.
    pub fn apply(
        &mut self,
        op: Op<'_>,
        rules: &LandlockRuleset,
        passed: &mut Descriptors,
        channel: &Channel,
    ) -> Result<()> {
        let root = self.dir.as_fd();
        let used_tmp = self.used_tmp;
        let create = |path: &CStr, make: &dyn Fn(BorrowedFd<'_>, &CStr) -> Result<()>| {
            let planted = used_tmp && path.to_bytes().starts_with(b"tmp/");
            match if planted { files::in_parent(root, path, make) } else { make(root, path) } {
                Err(Errno::EXIST) => Ok(()),
                made => made,
            }
        };
        let mkdir = |path, mode| {
            create(path, &|dir, name| rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(mode)))
        };
        match op {
            Op::Dir(path, mode) => mkdir(path.0, mode),
            Op::MakeMountPoint(path) => {
                create(path.0, &|dir, name| make_node(dir, name, FileType::RegularFile, 0))
            }
            Op::File { at, content, add_rule } => create(at.0, &|dir, name| {
                let file = write_file(dir, name, content)?;
                if add_rule { rules.allow_reading(file.as_fd()) } else { Ok(()) }
            }),
            Op::Link { at, target } => {
                create(at.0, &|dir, name| rustix::fs::symlinkat(target.0, dir, name))
            }
            Op::Bind { from, at, right, add_rule } => {
                let tree = bind(
                    open_path_nofollow(root, from.0)?,
                    open_path_nofollow(root, at.0)?,
                    self.flags(right),
                )?;
                if add_rule {
                    rules.allow(tree.as_fd(), right)?;
                }
                Ok(())
            }
            Op::SharedTmp { from, passed: was_passed, hand_on, sockets } => {
                let tree = if was_passed {
                    passed.take_one()?
                } else {
                    copy_tree(open_path_nofollow(root, from.0)?)?
                };
                attach(&tree, open_path_nofollow(root, c"tmp")?)?;
                self.used_tmp = was_passed;
                rustix::fs::chmodat(&tree, c".", Mode::from_raw_mode(0o1777), AtFlags::empty())?;
                if hand_on {
                    // Copied now, while nothing of this task's is mounted beneath it.
                    channel.send(&Event::Tmp, &[copy_tree(&tree)?.as_fd()])?;
                }
                if sockets {
                    rules.allow(tree.as_fd(), Right::Socket)?;
                }
                rules.allow(tree.as_fd(), Right::Write)
            }
            Op::Lend(path) => {
                let dir = open_path_nofollow(root, path.0)?;
                channel.send(&Event::Lent, &[bind(&dir, &dir, self.flags(Right::Write))?.as_fd()])
            }
            Op::BindIfExists { from, at } => bind_if_exists(from.0, at.0),
            Op::MaskRootsPartOfProc => mask_roots_part_of_proc(),
            Op::RemountReadOnly => {
                restrict_mount(root, self.flags(Right::Device), true)?;
                crate::sys::calls::make_mount_writable(root)
            }
            Op::Proc => {
                let flags = self.flags(Right::Read) | MountAttrFlags::MOUNT_ATTR_NOEXEC;
                let point = open_path_nofollow(root, c"proc")?;
                // Init still has the supervisor's arguments, so it is not shown.
                let tree = match new_file_system(c"proc", [(c"hidepid", c"ptraceable")], flags) {
                    // Where a container masks a part of /proc, a fresh one would unmask it.
                    Err(Errno::PERM | Errno::ACCESS) => {
                        channel.send(&Event::HostProc, &[])?;
                        bind(open_path_nofollow(CWD, c"/proc")?, point, flags)?
                    }
                    fresh => fresh.and_then(|tree| attach(&tree, point).map(|()| tree))?,
                };
                rules.allow(tree.as_fd(), Right::Read)
            }
            Op::Terminals => {
                let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
                let tree =
                    new_file_system(c"devpts", [(c"ptmxmode", c"666"), (c"max", c"256")], flags)?;
                attach(&tree, open_path_nofollow(root, c"dev/pts")?)
            }
            Op::Allow(path, right) => rules.allow(open_path_nofollow(root, path.0)?.as_fd(), right),
            Op::Shadow(_) => Err(Errno::INVAL),
        }
    }

    /// Makes this the root, read-only, and lets go of the host's.
    pub fn enter(&self) -> Result<()> {
        restrict_mount(self.dir.as_fd(), self.flags(Right::Read), false)?;
        if self.layers.has(Layer::FreshRoot) {
            rustix::process::fchdir(&self.dir)?;
            rustix::process::pivot_root(c".", c".")?;
            rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
        }
        Ok(())
    }
}

/// The base spec runs with the new root as its working directory.
fn bind_if_exists(from: &CStr, at: &CStr) -> Result<()> {
    match rustix::mount::mount_bind(from, at) {
        Err(Errno::NOENT) => Ok(()),
        mounted => mounted,
    }
}

/// The host's /proc has the same entries, and has them cached.
fn mask_roots_part_of_proc() -> Result<()> {
    let proc = rustix::fs::open(c"/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    // The kernel lists the processes last and slowly, so it is asked for little at a time.
    let (mut buffer, mut path) = ([MaybeUninit::uninit(); 512], files::Buffer::new());
    let mut entries = RawDir::new(&proc, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name();
        if name == c"self" || name.to_bytes().iter().all(u8::is_ascii_digit) {
            break;
        }
        let stat = || rustix::fs::statat(&proc, name, AtFlags::SYMLINK_NOFOLLOW);
        if entry.file_type() != FileType::Symlink
            && !name.to_bytes().starts_with(b".")
            && stat()?.st_mode & 0o404 == 0o400
        {
            let name = name.to_str().map_err(|_| Errno::ILSEQ)?;
            let mask = if entry.file_type().is_dir() { DIR_MASK } else { FILE_MASK };
            bind_if_exists(mask, path.join(b"proc/", format_args!("{name}"))?)?;
        }
    }
    Ok(())
}

fn new_file_system<'a>(
    kind: &CStr,
    options: impl IntoIterator<Item = (&'a CStr, &'a CStr)>,
    flags: MountAttrFlags,
) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        rustix::mount::fsconfig_set_string(&context, key, value)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

fn write_file(dir: impl AsFd, name: &CStr, mut content: &[u8]) -> Result<OwnedFd> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(dir, name, flags, Mode::from_raw_mode(0o644))?;
    while !content.is_empty() {
        content = &content[rustix::io::write(&file, content)?..];
    }
    Ok(file)
}
