//! Changes metadata on behalf of a task that has no read-only mounts to stop it.
//!
//! The task's own call never runs. The supervisor copies the arguments, resolves the file to a
//! descriptor, checks where that descriptor is, and acts on it. Nothing that the task changes in the
//! meantime can redirect the act.

mod call;

use std::cell::OnceCell;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::identity::Identity;
use crate::sandbox::backend::landlock::Writable;
use crate::sys::notify::{Listener, Notification, read_memory};
use crate::sys::privilege;
use call::{Change, Request, Target};

pub struct Broker {
    writable: Writable,
    identity: Identity,
    /// Whether the serving thread has taken on the task's credentials.
    became: OnceCell<Result<()>>,
    /// `/proc`, and this process's descriptors in it.
    proc: OwnedFd,
    own: OwnedFd,
}

impl Broker {
    pub fn new(writable: Writable, identity: Identity) -> io::Result<Self> {
        let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(Self {
            writable,
            identity,
            became: OnceCell::new(),
            proc: open(c"/proc")?,
            own: open(c"/proc/self/fd")?,
        })
    }

    /// Whether this host lets the supervisor read the arguments of a child's calls.
    pub fn can_read(child: rustix::process::Pid) -> bool {
        static INHERITED: u8 = 1;
        read_memory(child.as_raw_pid() as u32, (&raw const INHERITED) as u64, &mut [0]).is_ok()
    }

    /// Serves the listener on a thread of its own, which ends with the task's last process.
    pub fn start(self, listener: Listener) -> io::Result<()> {
        let serve = move || {
            while let Some(notification) = listener.next() {
                let result = self.serve(&listener, &notification).unwrap_or(Err(Errno::NOSYS));
                listener.answer(&notification, result);
            }
        };
        std::thread::Builder::new().name("metadata".into()).spawn(serve).map(drop)
    }

    /// Gives the calling thread, and only it, the task's own credentials.
    fn become_the_task(identity: Identity) -> Result<()> {
        if identity.switched {
            privilege::become_user(identity.user.outside, identity.group.outside, false)?;
        }
        privilege::drop_capabilities()
    }

    /// Makes the call and returns its result, or `None` when it is not a metadata call. One thread
    /// makes all of a broker's calls.
    pub fn serve(&self, listener: &Listener, notification: &Notification) -> Option<Result<()>> {
        let became = *self.became.get_or_init(|| Self::become_the_task(self.identity));
        let serve = |Request { target, change }| {
            became?;
            let file = self.resolve(notification.thread, &target)?;
            if !listener.id_valid(notification) {
                return Err(Errno::SRCH);
            }
            let name = CString::new(file.as_raw_fd().to_string()).map_err(|_| Errno::INVAL)?;
            if !self.may_change(&file, &name, &target)? {
                return Err(Errno::PERM);
            }
            self.apply(&file, &name, &change)
        };
        Some(call::decode(notification)?.and_then(serve))
    }

    /// Finds the file as the task's own thread would.
    fn resolve(&self, thread: u32, target: &Target) -> Result<OwnedFd> {
        let path = target.path.to_bytes();
        let own = [&b"/proc/self/"[..], b"/proc/thread-self/"]
            .iter()
            .find_map(|own| path.strip_prefix(*own));
        let start = match (own, path.strip_prefix(b"/dev/fd/"), target.dir) {
            (Some(rest), ..) => [format!("{thread}/").as_bytes(), rest].concat(),
            (_, Some(rest), _) => [format!("{thread}/fd/").as_bytes(), rest].concat(),
            _ if path.starts_with(b"/") => path.to_vec(),
            (.., dir) => {
                let base = if dir == libc::AT_FDCWD {
                    format!("{thread}/cwd")
                } else {
                    format!("{thread}/fd/{dir}")
                };
                [base.as_bytes(), if path.is_empty() { b"" } else { b"/" }, path].concat()
            }
        };
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !target.follow && !path.is_empty());
        match rustix::fs::openat(&self.proc, start, flags, Mode::empty()) {
            Err(Errno::NOENT) if path.is_empty() => Err(Errno::BADF),
            opened => opened,
        }
    }

    fn may_change(&self, file: &OwnedFd, name: &CString, target: &Target) -> Result<bool> {
        let stat = rustix::fs::fstat(file)?;
        let place = rustix::fs::readlinkat(&self.own, name, Vec::new())?;
        // Pipes, sockets and files in memory lie in no grant. A path through /proc could lead this
        // thread, which Landlock does not hold, to those of any host process.
        if !place.to_bytes().starts_with(b"/") || place.to_bytes().starts_with(b"/memfd:") {
            return Ok(target.is_descriptor());
        }
        if !self.writable.holds(Path::new(std::ffi::OsStr::from_bytes(place.to_bytes()))) {
            return Ok(false);
        }
        if stat.st_nlink == 0 {
            return Ok(true);
        }
        // A file of another mount namespace can have the same path there.
        let named = rustix::fs::statat(CWD, &place, AtFlags::SYMLINK_NOFOLLOW);
        Ok(named.is_ok_and(|named| (named.st_dev, named.st_ino) == (stat.st_dev, stat.st_ino)))
    }

    /// The link in `/proc` leads to the very file that was checked, and no further.
    fn apply(&self, file: &OwnedFd, name: &CString, change: &Change) -> Result<()> {
        let link = || format!("/proc/self/fd/{}", file.as_raw_fd());
        match change {
            Change::Mode(mode) => rustix::fs::chmodat(&self.own, name, *mode, AtFlags::empty()),
            Change::Owner(user, group) => {
                rustix::fs::chownat(file, c"", *user, *group, AtFlags::EMPTY_PATH)
            }
            Change::Times(times) => {
                rustix::fs::utimensat(file.as_fd(), c"", times, AtFlags::EMPTY_PATH)
            }
            Change::SetAttribute(key, value, flags) => {
                rustix::fs::setxattr(link(), key, value, *flags)
            }
            Change::RemoveAttribute(key) => rustix::fs::removexattr(link(), key),
            Change::Length(length) => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                rustix::fs::ftruncate(
                    rustix::fs::openat(&self.own, name, flags, Mode::empty())?,
                    *length,
                )
            }
        }
    }
}
