//! Single system calls that no dependency wraps.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Result;
use rustix::mount::MountAttrFlags;

use super::checked;

/// Adds restrictions to a mount, and stops mount events of the host from reaching it.
pub fn restrict_mount(mount: BorrowedFd<'_>, flags: MountAttrFlags, recursive: bool) -> Result<()> {
    set_mount(mount, [flags.bits().into(), 0, libc::MS_PRIVATE, 0], recursive)
}

pub fn make_mount_writable(mount: BorrowedFd<'_>) -> Result<()> {
    set_mount(mount, [0, MountAttrFlags::MOUNT_ATTR_RDONLY.bits().into(), 0, 0], false)
}

fn set_mount(mount: BorrowedFd<'_>, attributes: [u64; 4], recursive: bool) -> Result<()> {
    let how = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the array has the layout of `struct mount_attr`, and the path is an empty string.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), how, attributes.as_ptr(), size)
    })
    .map(drop)
}

/// The kernel's Landlock ABI, or 0 when it has none.
pub fn landlock_abi() -> u8 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel requires a null pointer, and returns no descriptor.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    abi.clamp(0, u8::MAX.into()) as u8
}

/// Whether `pidfd_getfd` gets as far as the kernel, which a container's filter may not let it.
pub fn can_copy_descriptors() -> bool {
    // SAFETY: the call takes no pointer, and fails for this descriptor.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_getfd, -1, -1, 0) };
    checked(result) == Err(rustix::io::Errno::BADF)
}

/// A harmless call that is left off the allow-list so that a probe can make it. It names no thread,
/// and succeeds when it gets as far as the kernel.
pub fn unlisted_call() -> Result<()> {
    let (mut head, mut length) = (0usize, 0usize);
    // SAFETY: the kernel writes one word to each of the two pointers.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, -1, &raw mut head, &raw mut length) };
    match checked(result) {
        Ok(_) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Makes a ruleset from the bytes of a `landlock_ruleset_attr`.
pub fn landlock_create(attributes: &[u8]) -> Result<OwnedFd> {
    let (address, size) = (attributes.as_ptr(), attributes.len());
    // SAFETY: the kernel only reads `size` bytes, and nothing else holds the new descriptor.
    unsafe {
        let fd = checked(libc::syscall(libc::SYS_landlock_create_ruleset, address, size, 0))?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

/// Adds a rule that grants the `access` bits on `target` and beneath it.
pub fn landlock_allow(ruleset: BorrowedFd<'_>, target: BorrowedFd<'_>, access: u64) -> Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, i32);
    const PATH_BENEATH: u32 = 1;
    let (ruleset, rule) = (ruleset.as_raw_fd(), PathBeneath(access, target.as_raw_fd()));
    // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`, and is only read.
    checked(unsafe {
        libc::syscall(libc::SYS_landlock_add_rule, ruleset, PATH_BENEATH, &raw const rule, 0)
    })
    .map(drop)
}

pub fn landlock_enforce(ruleset: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

/// The hard `RLIMIT_LOCKS` of a thread's process.
pub fn hard_lock_limit(thread: u32) -> Result<u64> {
    let mut limits = [0u64; 2];
    // SAFETY: with no new limit, the kernel only writes the two words of the old one.
    checked(unsafe {
        libc::syscall(libc::SYS_prlimit64, thread, libc::RLIMIT_LOCKS, 0usize, limits.as_mut_ptr())
    })?;
    Ok(limits[1])
}
