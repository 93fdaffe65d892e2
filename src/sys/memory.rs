//! Memory from the kernel itself, for code that may not call the allocator.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;

use super::{checked, last_errno};

pub struct Mapping {
    start: *mut c_void,
    length: usize,
}

impl Mapping {
    pub fn zeroed(length: usize) -> Result<Self> {
        Self::new(length, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_ANONYMOUS, -1)
    }

    /// The whole of a memfd, which must be sealed against change.
    pub fn sealed(file: BorrowedFd<'_>) -> Result<Self> {
        use rustix::fs::SealFlags;
        if !rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::WRITE | SealFlags::SHRINK) {
            return Err(rustix::io::Errno::INVAL);
        }
        let length = rustix::fs::fstat(file)?.st_size as usize;
        Self::new(length, libc::PROT_READ, libc::MAP_POPULATE, file.as_raw_fd())
    }

    fn new(length: usize, protection: i32, flags: i32, fd: i32) -> Result<Self> {
        let flags = flags | libc::MAP_PRIVATE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), length, protection, flags, fd, 0) };
        if start == libc::MAP_FAILED { Err(last_errno()) } else { Ok(Self { start, length }) }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped and readable, and a file behind it is sealed.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.length) }
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        self.start as usize..self.end() as usize
    }

    pub(super) fn start(&self) -> *mut c_void {
        self.start
    }

    pub(super) fn end(&self) -> *mut c_void {
        self.start.wrapping_byte_add(self.length)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every borrow of the range is tied to `self`.
        unsafe { libc::munmap(self.start, self.length) };
    }
}

/// The bytes of a `shmid_ds`.
pub type SegmentStatus = [u8; size_of::<libc::shmid_ds>()];

/// A System V segment that the kernel removes when this value goes, or this process does.
pub struct Segment {
    pub id: i32,
    address: i64,
}

impl Segment {
    /// A segment cannot be made and marked for removal in one step, and a process that is killed in
    /// between leaves it for good. Under a key of the user's, the next run finds and removes it.
    pub fn new() -> Result<Self> {
        let key = i32::from_be_bytes(*b"pinf") ^ rustix::process::geteuid().as_raw() as i32;
        // Another run may remove it before it is attached here, or another user may hold the key.
        Self::attach(key, 1, 0o666).or_else(|_| Self::private(1, 0))
    }

    /// One with no key, for the user alone. Of `shmget`'s flags it keeps those for the kind of page.
    pub fn private(size: usize, flags: i32) -> Result<Self> {
        Self::attach(libc::IPC_PRIVATE, size, flags & !0o777 | 0o600)
    }

    fn attach(key: libc::key_t, size: usize, flags: i32) -> Result<Self> {
        // SAFETY: the kernel chooses the address, and IPC_RMID reads no buffer. A segment marked
        // for removal gives up its key, and lasts while it is attached. The advice is for that
        // mapping alone, and keeps it from the init of another sandbox.
        unsafe {
            let id = checked(libc::shmget(key, size, libc::IPC_CREAT | flags).into())? as i32;
            let address = libc::shmat(id, std::ptr::null(), libc::SHM_RDONLY);
            let attached = checked(address as i64).map(|address| Self { id, address });
            let removed = checked(libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()).into());
            if attached.is_ok() && key == libc::IPC_PRIVATE {
                libc::madvise(address, size, libc::MADV_DONTFORK);
            }
            removed.and(attached)
        }
    }

    /// Asks about the segment `id`, which succeeds only where it can be seen.
    pub fn inspect(id: i32) -> Result<SegmentStatus> {
        let mut status: SegmentStatus = [0; _];
        // SAFETY: `status` has room for what IPC_STAT writes.
        checked(unsafe {
            libc::syscall(libc::SYS_shmctl, id, libc::IPC_STAT, status.as_mut_ptr())
        })?;
        Ok(status)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: nothing was ever given a reference into the segment.
        unsafe { libc::shmdt(self.address as *const c_void) };
    }
}
