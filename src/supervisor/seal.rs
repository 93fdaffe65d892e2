//! Makes a running sandbox's workspace read-only to it, for a time.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{OFlags, StatVfsMountFlags, fstatvfs};

use super::SandboxHandle;
use crate::disk::open_without_links;
use crate::sandbox::channel::{Channel, Descriptors, Mounts, Request};
use crate::sandbox::layers::Layer;

/// Dropping it makes writable again exactly the mounts that were. They are held open, because a
/// path might by then lead to one that protects something.
#[derive(Debug)]
pub struct Seal {
    handle: SandboxHandle,
    were_writable: Vec<OwnedFd>,
}

impl Seal {
    /// `None` for a sandbox that has no mounts. The kernel changes the whole tree at once, and
    /// refuses with EBUSY while a file in it is open for writing.
    pub(super) fn of(handle: &SandboxHandle, workspace: &Path) -> io::Result<Option<Self>> {
        if !handle.init.layers.has(Layer::Namespaces) {
            return Ok(None);
        }
        let root = ask(handle, Mounts::Root, None)?.take_one()?;
        let open = |path: &Path| {
            open_without_links(&root, path.strip_prefix("/").unwrap_or(path), OFlags::PATH)
        };
        let is_writable = |mount: &OwnedFd| {
            fstatvfs(mount).is_ok_and(|facts| !facts.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        let table = std::fs::read(format!("/proc/{}/mountinfo", handle.init.pid.as_raw_pid()))?;
        let were_writable = (table.split(|byte| *byte == b'\n'))
            .filter_map(|line| line.split(|byte| *byte == b' ').nth(4).map(unescaped))
            .filter_map(|point| {
                let point = Path::new(OsStr::from_bytes(&point));
                point.starts_with(workspace).then(|| open(point).ok())?
            })
            .filter(is_writable)
            .collect();
        ask(handle, Mounts::Seal, Some(&open(workspace)?))?;
        Ok(Some(Self { handle: handle.clone(), were_writable }))
    }
}

impl Drop for Seal {
    fn drop(&mut self) {
        for mount in &self.were_writable {
            let _ = ask(&self.handle, Mounts::Unseal, Some(mount));
        }
    }
}

fn ask(handle: &SandboxHandle, deed: Mounts, mount: Option<&OwnedFd>) -> io::Result<Descriptors> {
    let (ours, theirs) = Channel::pair()?;
    let passed = Vec::from_iter([theirs.as_fd()].into_iter().chain(mount.map(AsFd::as_fd)));
    handle.init.channel.send(&Request::Mounts(deed), &passed)?;
    drop(theirs);
    let (answer, passed) = ours.receive::<Result<(), i32>>()?;
    answer.map(|()| passed).map_err(io::Error::from_raw_os_error)
}

/// The mount table writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> Vec<u8> {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut plain = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        plain.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        plain.extend(rest);
    }
    plain
}
