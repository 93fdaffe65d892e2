//! An allocator for debug builds that ends any forked child which calls it. Init and the task's
//! process may not allocate, and with this every test checks that they do not.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::OnceLock;

#[global_allocator]
static ALLOCATOR: NotAfterFork = NotAfterFork;

struct NotAfterFork;

fn check() {
    // A byte that is 1 here, and that the kernel wipes in every forked child.
    static MARK: OnceLock<usize> = OnceLock::new();
    // The C library's own `fork` is used only by a process with one thread, whose child may allocate.
    unsafe extern "C" fn set_again() {
        // SAFETY: the page is mapped for good, and the child has no other thread.
        MARK.get().inspect(|page| unsafe { (**page as *mut u8).write(1) });
    }
    // SAFETY: the page is new, is never unmapped, and is written only before it is shared.
    unsafe {
        let mark = *MARK.get_or_init(|| {
            let (access, flags) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let page = libc::mmap(std::ptr::null_mut(), 1, access, flags, -1, 0);
            libc::madvise(page, 1, libc::MADV_WIPEONFORK);
            page.cast::<u8>().write(1);
            libc::pthread_atfork(None, None, Some(set_again));
            page as usize
        });
        if (mark as *const u8).read_volatile() == 0 {
            libc::_exit(126);
        }
    }
}

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for NotAfterFork {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check();
        // SAFETY: the caller keeps this trait's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        check();
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
#[test]
fn a_forked_child_that_allocates_is_ended() {
    use rustix::process::{WaitOptions, waitpid};
    for (size, code) in [(0, 0), (1, 126)] {
        let child = || std::hint::black_box(vec![1u8; size]).len() as u8;
        // SAFETY: the allocator ends the child before it can take a lock.
        let (pid, _) = unsafe { super::process::fork(libc::SIGCHLD, child) }.unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(code));
    }
}
