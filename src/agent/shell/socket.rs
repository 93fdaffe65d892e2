//! The channel's listening socket. Its name on the host is needed only until it has been mounted.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::digest::random_hex;
use crate::host::make_private;

/// A name this old was left by a supervisor that was killed while it built its sandbox.
const ABANDONED: Duration = Duration::from_secs(60 * 60);

#[derive(Debug)]
pub struct Socket {
    pub listener: UnixListener,
    pub path: PathBuf,
}

impl Socket {
    /// `dir` must be one that no other sandbox sees.
    pub fn under(dir: &Path) -> io::Result<Self> {
        let name = format!("{}.channel", random_hex::<8>());
        let opened = File::open(dir).or_else(|_| {
            make_private(dir)?;
            File::open(dir)
        })?;
        // One start in 256 pays for the sweep.
        if name.starts_with("00") {
            sweep(dir);
        }
        // An address holds 108 bytes, and the directory's path may be longer.
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{name}", opened.as_raw_fd()))?;
        let socket = Self { listener, path: dir.join(name) };
        socket.listener.set_nonblocking(true)?;
        Ok(socket)
    }

    /// A mount of it goes on working.
    pub fn forget_name(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.forget_name();
    }
}

fn sweep(dir: &Path) {
    let age = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if age(&entry) > Some(ABANDONED) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_names_are_swept() {
        let state = tempfile::tempdir().unwrap();
        let live = Socket::under(&state.path().join("long".repeat(40))).unwrap();
        let left = live.path.with_file_name("left");
        let long_ago = std::time::SystemTime::now() - 2 * ABANDONED;
        File::create(&left).unwrap().set_modified(long_ago).unwrap();
        sweep(left.parent().unwrap());
        assert!(live.path.exists() && !left.exists());
    }
}
