//! Init's part in shadow directories: it makes the mounts, and decides nothing.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{AtFlags, CWD, FileType};
use rustix::io::{Errno, Result};
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use super::files::{attach, bind, copy_tree, open_path_nofollow};
use super::root::Root;
use crate::profiles::Right;
use crate::sandbox::channel::Channel;
use crate::sandbox::ruleset::LandlockRuleset;
use crate::sandbox::shadow::protocol::{
    Bind, Notice, RETRIES, Request, STAGE, STAGE_IN_VIEW, Spec, VIEW, timestamps,
};
use crate::sys::calls::make_mount_writable;

pub struct ShadowMounts {
    channel: Channel,
    inotify: Option<OwnedFd>,
}

impl AsFd for ShadowMounts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl ShadowMounts {
    pub fn new(channel: OwnedFd) -> Self {
        Self { channel: Channel(channel), inotify: None }
    }

    /// Covers a host tree with its skeleton. The tree stays mounted underneath, where no path
    /// leads, because the source of a bind mount must be in init's namespace.
    pub fn cover(&self, root: &Root, rules: &LandlockRuleset, spec: Spec<'_>) -> Result<()> {
        let real = open_path_nofollow(&root.dir, spec.at.0)?;
        let slot = open_path_nofollow(CWD, spec.slot.0)?;
        let skeleton = open_path_nofollow(&slot, VIEW)?;
        let view = bind(&skeleton, &real, root.flags(Right::Read))?;
        rules.allow(view.as_fd(), spec.right)?;

        // A mount follows its mount point only within the parent mount. So the stage is opened
        // through the view, and then moved out of the task's sight.
        rustix::fs::renameat(&slot, STAGE, &skeleton, STAGE_IN_VIEW)?;
        let stage = open_path_nofollow(&view, STAGE_IN_VIEW)?;
        rustix::fs::renameat(&skeleton, STAGE_IN_VIEW, &slot, STAGE)?;
        // For a reader that has found an entry just before it is retired.
        rules.allow(stage.as_fd(), spec.right)?;

        let mut as_listed = true;
        for dir in spec.dirs {
            let from = open_path_nofollow(&real, dir.path.0);
            let to = open_path_nofollow(&view, dir.path.0)?;
            for entry in dir.binds {
                let mounted = match &from {
                    Ok(from) => mount_entry(from, &to, entry),
                    Err(errno) => Err(*errno),
                };
                match mounted {
                    Ok(same) => as_listed &= same,
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => {
                        as_listed = false;
                        remove_placeholder(
                            open_path_nofollow(&skeleton, dir.path.0)?,
                            entry.name.0,
                        )?;
                    }
                    Err(errno) => return Err(errno),
                }
            }
        }
        let times = timestamps(&rustix::fs::fstat(&real)?);
        // A wrong time only makes a build tool look again.
        let _ = rustix::fs::utimensat(&skeleton, c".", &times, AtFlags::empty());
        let notice = Notice::Covered { index: spec.index, as_listed };
        self.channel.send(&notice, &[real.as_fd(), view.as_fd(), stage.as_fd()])
    }

    /// Init is suspended until the task's `execve`, and the broker must answer calls meanwhile. So
    /// the supervisor asks for nothing before this.
    pub fn begin(&self) {
        // If the supervisor has let go, `serve` finds that out too.
        let _ = self.channel.send(&Notice::Serving, &[]);
    }

    /// Answers one request. An error means that the supervisor has let go.
    pub fn serve(&mut self) -> Result<()> {
        let (request, mut passed) = self.channel.receive()?;
        let done = passed.take_one().and_then(|first| match request {
            Request::HoldInotify => {
                self.inotify = Some(first);
                Ok(())
            }
            Request::Mount { writable } => {
                let tree = copy_tree(first)?;
                if writable {
                    make_mount_writable(tree.as_fd())?;
                }
                attach(tree, passed.take_one()?)
            }
        });
        self.channel.send(&done.map_err(|errno| errno.raw_os_error()), &[])
    }

    /// The last close of an inotify descriptor takes 5 to 15 ms, so init outlasts the supervisor's
    /// copy, unless the supervisor is waiting for init.
    pub fn finish(mut self, supervisor: &Channel) {
        while self.inotify.is_some() {
            let mut fds =
                [PollFd::new(&self, PollFlags::IN), PollFd::new(supervisor, PollFlags::empty())];
            let polled = rustix::event::poll(&mut fds, None);
            if polled.is_err() || !fds[1].revents().is_empty() || self.serve().is_err() {
                return;
            }
        }
    }
}

/// Returns whether what it mounted is what the supervisor listed. The mount has the restrictions of
/// the host tree's, and a symlink is mounted itself.
fn mount_entry(from: &OwnedFd, to: &OwnedFd, entry: Bind<'_>) -> Result<bool> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW
        | OpenTreeFlags::AT_NO_AUTOMOUNT;
    for _ in 0..RETRIES {
        let tree = rustix::mount::open_tree(from, entry.name.0, flags)?;
        let found = rustix::fs::fstat(&tree)?;
        let (kind, same) = (FileType::from_raw_mode(found.st_mode), found.st_ino == entry.inode);
        // Another file was saved under a permitted name, but another directory may hold a secret.
        if kind != FileType::from_raw_mode(entry.kind) || (kind.is_dir() && !same) {
            break;
        }
        if entry.writable {
            make_mount_writable(tree.as_fd())?;
        }
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        match rustix::mount::move_mount(&tree, c"", to, entry.name.0, flags) {
            // The source has been replaced since it was opened.
            Err(Errno::NOENT) => {}
            attached => return attached.map(|()| same),
        }
    }
    Err(Errno::NOENT)
}

fn remove_placeholder(dir: OwnedFd, name: &CStr) -> Result<()> {
    match rustix::fs::unlinkat(&dir, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => rustix::fs::unlinkat(&dir, name, AtFlags::REMOVEDIR),
        other => other,
    }
}
