//! Dangerous calls with a flaw in their arguments. The kernel rejects each before it has any
//! effect, and with another errno than the filter gives.

use rustix::io::Result;

use super::checked;

/// `EBADF`. The kernel reads only the low half of a request, so the high half is set too.
pub fn ioctl_on_nothing(request: u32) -> Result<()> {
    // SAFETY: there is no descriptor -1, so the null argument is never looked at.
    checked(unsafe { libc::syscall(libc::SYS_ioctl, -1, 1 << 32 | u64::from(request), 0usize) })
        .map(drop)
}

/// `EFAULT`.
pub fn io_uring_without_parameters() -> Result<()> {
    // SAFETY: the kernel fails to read the null pointer, and makes no descriptor.
    checked(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1usize, 0usize) }).map(drop)
}

/// `EINVAL`.
pub fn user_namespace_with_shared_root() -> Result<()> {
    let flags = libc::CLONE_NEWUSER | libc::CLONE_FS;
    // SAFETY: the two flags exclude each other, so no process is made.
    checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })
        .map(drop)
}
