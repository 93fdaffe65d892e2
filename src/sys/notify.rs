//! The listener of a seccomp filter, which is told of the calls that the filter does not decide.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};

use super::checked;

const PAGE: u64 = 4096;
/// Enough for nearly every path, and much cheaper to copy than a page.
const FIRST_READ: u64 = 256;
const SYNC_WAKE_UP: u64 = 1;

pub struct Listener(OwnedFd);

/// A call whose thread is waiting for an answer.
#[derive(Clone)]
pub struct Notification {
    id: u64,
    /// As this process numbers it.
    pub thread: u32,
    pub call: i64,
    pub arguments: [u64; 6],
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Hands the core straight from caller to listener and back. Older kernels are only slower.
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Takes a call, once `poll` has shown one. `None` when its caller was interrupted meanwhile.
    pub fn receive(&self) -> Result<Option<Notification>> {
        // SAFETY: the struct is plain numbers, and the kernel requires it zeroed.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        let received = unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification)
        };
        let libc::seccomp_notif { id, pid: thread, data, .. } = notification;
        match checked(received.into()) {
            Ok(_) => {
                Ok(Some(Notification { id, thread, call: data.nr.into(), arguments: data.args }))
            }
            Err(Errno::NOENT | Errno::INTR) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Whether the caller still waits, so that what was read by its thread's number was its own.
    pub fn id_valid(&self, notification: &Notification) -> bool {
        // SAFETY: the request reads one `u64`.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const notification.id,
            ) == 0
        }
    }

    /// Ends the call with this result. The kernel does not run it.
    pub fn answer(&self, notification: &Notification, result: Result<()>) {
        self.respond(notification, result.map(|()| 0), 0);
    }

    /// Ends the call with a new descriptor for `file`. With `let_go_first`, the caller resumes only
    /// when this process has closed its own, which costs one more exchange. Returns its number there.
    pub fn answer_with_file(
        &self,
        notification: &Notification,
        file: OwnedFd,
        close_on_exec: bool,
        let_go_first: bool,
    ) -> Option<i32> {
        // Before Linux 5.14 there is no such flag.
        let send = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
        if !let_go_first && let Ok(number) = self.add(notification, &file, send, 0, close_on_exec) {
            return Some(number as i32);
        }
        let number = self.lend_file(notification, &file, close_on_exec);
        drop(file);
        self.respond(notification, number, 0);
        number.ok().map(|number| number as i32)
    }

    pub fn answer_with_value(&self, notification: &Notification, value: i64) {
        self.respond(notification, Ok(value), 0);
    }

    /// Gives the caller a descriptor for `file`, and leaves its call waiting.
    pub fn lend_file(&self, to: &Notification, file: &OwnedFd, close_on_exec: bool) -> Result<i64> {
        self.add(to, file, 0, 0, close_on_exec)
    }

    /// Ends the call with a descriptor for `file`, at this number if one is given, unless that fails.
    pub fn add_file(
        &self,
        to: &Notification,
        file: &OwnedFd,
        number: Option<i32>,
        close_on_exec: bool,
    ) -> Result<i64> {
        let placed = if number.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 };
        let add = |flags| self.add(to, file, flags, number.unwrap_or(0), close_on_exec);
        match add(placed | libc::SECCOMP_ADDFD_FLAG_SEND as u32) {
            Err(Errno::INVAL) => add(placed).inspect(|number| self.answer_with_value(to, *number)),
            added => added,
        }
    }

    fn add(
        &self,
        to: &Notification,
        file: &OwnedFd,
        flags: u32,
        number: i32,
        close_on_exec: bool,
    ) -> Result<i64> {
        let request = libc::seccomp_notif_addfd {
            id: to.id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        let added = unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        };
        checked(added.into())
    }

    /// Lets the kernel run the call. Its pointers may have changed, so this enforces nothing.
    pub fn resume(&self, notification: &Notification) {
        self.respond(notification, Ok(0), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, notification: &Notification, result: Result<i64>, flags: u32) {
        let (val, error) =
            result.map_or_else(|errno| (0, -errno.raw_os_error()), |value| (value, 0));
        let response = libc::seccomp_notif_resp { id: notification.id, val, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`. It fails only if the caller has gone.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response)
        };
    }
}

impl Notification {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Fills `buffer` from the caller's memory.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        read_memory(self.thread, address, buffer)
    }

    /// A string of the caller's, no longer than a path.
    pub fn text(&self, address: u64) -> Result<CString> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            let (start, at) = (bytes.len(), address.wrapping_add(bytes.len() as u64));
            // The next page may not be mapped.
            let length = (PAGE - at % PAGE).min(if start == 0 { FIRST_READ } else { PAGE });
            bytes.resize(start + length as usize, 0);
            self.read(at, &mut bytes[start..])?;
            bytes.truncate(libc::PATH_MAX as usize);
            if let Ok(text) = std::ffi::CStr::from_bytes_until_nul(&bytes) {
                return Ok(text.to_owned());
            }
        }
        Err(Errno::NAMETOOLONG)
    }
}

/// Fills `buffer` from another process's memory.
pub fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> Result<()> {
    let length = buffer.len();
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: length };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
    // SAFETY: `local` is exactly `buffer`; the kernel checks `remote` in the other process.
    let copied = unsafe { libc::process_vm_readv(thread as i32, &local, 1, &remote, 1, 0) };
    if checked(copied as i64)? as usize == length { Ok(()) } else { Err(Errno::FAULT) }
}
