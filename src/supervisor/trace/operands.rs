//! Reads the paths out of a waiting call.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sandbox::traced::{PATHS, Use};
use crate::sys::notify::Notification;

/// A path as the task names it, made absolute, and what the call would do there.
pub struct Operand {
    pub path: PathBuf,
    pub purpose: Use,
}

pub fn of(notification: &Notification) -> impl Iterator<Item = Operand> {
    let shapes = PATHS.iter().filter(|(call, ..)| *call == notification.call);
    shapes.filter_map(|&(_, index, has_dir, purpose)| {
        let [address, next] = [index, index + 1].map(|index| notification.arguments[index]);
        let text = match purpose {
            Use::Connect => socket_path(notification, address, next as usize)?,
            _ => notification.text(address).ok()?.into_bytes(),
        };
        let dir = if has_dir { notification.arguments[index - 1] as i32 } else { libc::AT_FDCWD };
        let path = absolute(notification.thread, dir, Path::new(OsStr::from_bytes(&text)))?;
        let purpose = if purpose == Use::Open { opening(next as i32) } else { purpose };
        Some(Operand { path, purpose })
    })
}

/// The name of the caller's executable.
pub fn program(notification: &Notification) -> Option<String> {
    let executable = std::fs::read_link(format!("/proc/{}/exe", notification.thread)).ok()?;
    Some(executable.file_name()?.to_string_lossy().into_owned())
}

fn opening(flags: i32) -> Use {
    let has = |wanted| flags & wanted == wanted;
    match flags & (libc::O_ACCMODE | libc::O_TRUNC) {
        _ if has(libc::O_PATH) => Use::Look,
        _ if has(libc::O_CREAT | libc::O_EXCL) => Use::Make,
        libc::O_RDONLY => Use::Open,
        _ if has(libc::O_CREAT) => Use::Fill,
        _ => Use::Change,
    }
}

/// An empty path means a descriptor, which the task holds already.
fn absolute(thread: u32, dir: i32, path: &Path) -> Option<PathBuf> {
    let start = match dir {
        _ if path.as_os_str().is_empty() => return None,
        _ if path.is_absolute() => return Some(path.to_owned()),
        libc::AT_FDCWD => format!("/proc/{thread}/cwd"),
        _ => format!("/proc/{thread}/fd/{dir}"),
    };
    std::fs::read_link(start).ok().filter(|start| start.is_absolute()).map(|start| start.join(path))
}

fn socket_path(notification: &Notification, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = [0; size_of::<libc::sockaddr_un>()];
    notification.read(address, bytes.get_mut(..length)?).ok()?;
    let path = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
    path.split(|byte| *byte == 0).next().map(<[u8]>::to_vec)
}
