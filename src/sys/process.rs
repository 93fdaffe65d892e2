//! Making processes, and replacing them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::futex;

use super::memory::Mapping;
use super::{checked, last_errno};

/// Room for the steps between a spawn and its `execve`, unoptimised builds included.
const STACK_SIZE: usize = 1 << 20;

/// Ends the process at once, running no destructor and no exit handler.
pub fn exit(code: u8) -> ! {
    // SAFETY: `_exit` touches no memory of the process.
    unsafe { libc::_exit(code.into()) }
}

/// Whether an orphan of this process goes to the machine's init, or to a subreaper that asked for it.
/// A container's first process may reap none.
pub fn orphans_are_reaped() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    rustix::fs::stat(c"/proc/self/ns/pid").is_ok_and(|own| own.st_ino == FIRST_PID_NAMESPACE)
}

/// As [`exit`], but sooner. The kernel frees a process's memory before it tells the parent, unless
/// another process shares that memory. So one is left to do that, which has none of
/// its descriptors and ends with it. For that moment the binary cannot be overwritten in place.
pub fn exit_before_memory_is_freed(code: u8) -> ! {
    let leave_one_behind = || {
        // Other threads keep their descriptors until they are killed.
        close_range(0, u32::MAX, libc::CLOSE_RANGE_UNSHARE)?;
        super::signal::Set::ALL.block()?;
        let own = pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
        let wait = Box::leak(Box::new(move || {
            let _ = rustix::process::chdir(c"/");
            let _ = poll(&mut [PollFd::new(&own, PollFlags::IN)], None);
            0
        }));
        let stack = Box::leak(Box::new(Mapping::zeroed(STACK_SIZE)?));
        // SAFETY: neither the stack nor the closure is ever freed, and the closure uses no lock,
        // allocation or thread-local.
        unsafe { share_memory_with(wait, stack, 0) }
    };
    if orphans_are_reaped() {
        // Without it the exit is only slower.
        let _ = leave_one_behind();
    }
    exit(code)
}

/// Keeps a child from unwinding into the frames that it shares with its parent.
struct ExitOnUnwind;

impl Drop for ExitOnUnwind {
    fn drop(&mut self) {
        exit(125)
    }
}

/// Forks into the namespaces of `flags` and runs `child` there. Returns the child and its pidfd. It
/// sends no SIGCHLD, so a program that embeds Pinfold and reaps its own children never sees it.
///
/// # Safety
///
/// Other threads may have held locks at the fork, so `child` must neither allocate nor lock.
pub unsafe fn fork(flags: c_int, child: impl FnOnce() -> u8) -> Result<(Pid, OwnedFd)> {
    let mut pidfd: c_int = -1;
    // SAFETY: without CLONE_VM the child runs on a copy of this stack. The third argument is where
    // the kernel stores the pidfd on every supported architecture.
    let pid = checked(unsafe {
        libc::syscall(
            libc::SYS_clone,
            flags | libc::CLONE_PIDFD,
            0usize,
            &raw mut pidfd,
            0usize,
            0usize,
        )
    })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        let _guard = ExitOnUnwind;
        exit(child())
    };
    // SAFETY: the kernel has just made this descriptor, and nothing else holds it.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// As [`fork`], but `child` is moved onto a new stack, whose bounds it is given. So nothing that the
/// parent's frames have held need stay in its memory.
///
/// # Safety
///
/// As for [`fork`].
pub unsafe fn fork_onto_new_stack<F: FnOnce(Range<usize>) -> u8>(
    flags: c_int,
    child: F,
) -> Result<(Pid, OwnedFd)> {
    extern "C" fn enter<F: FnOnce(Range<usize>) -> u8>(start: *mut c_void) -> c_int {
        let _guard = ExitOnUnwind;
        // SAFETY: it points to this process's own copy of `start`, whose frame never runs again.
        let (child, stack) = unsafe { start.cast::<(F, Range<usize>)>().read() };
        exit(child(stack))
    }
    let (stack, mut pidfd) = (Mapping::zeroed(STACK_SIZE)?, -1 as c_int);
    let (mut start, flags) = ((child, stack.range()), flags | libc::CLONE_PIDFD);
    // SAFETY: without CLONE_VM the child has copies of both. The kernel stores the pidfd last.
    let pid = unsafe {
        libc::clone(enter::<F>, stack.end(), flags, (&raw mut start).cast(), &raw mut pidfd)
    };
    let pid = Pid::from_raw(checked(pid.into())? as i32).ok_or(Errno::CHILD)?;
    // SAFETY: the kernel has just made this descriptor, and nothing else holds it.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// Runs `child` in a new process that borrows this one's memory, as `vfork` does, and returns when
/// that process has called `execve` or ended. It has its own copy of the descriptor table, so it
/// must not leave an `OwnedFd` behind in what it borrows.
pub fn spawn<F: FnMut() -> u8>(child: &mut F) -> Result<Pid> {
    let stack = Mapping::zeroed(STACK_SIZE)?;
    // SAFETY: CLONE_VFORK suspends this thread until the child has let go of the stack and the closure.
    unsafe { share_memory_with(child, &stack, libc::CLONE_VFORK | libc::SIGCHLD) }
}

/// # Safety
///
/// The caller must leave `child` and `stack` alone for as long as the new process uses them.
unsafe fn share_memory_with<F: FnMut() -> u8>(
    child: &mut F,
    stack: &Mapping,
    flags: c_int,
) -> Result<Pid> {
    let (child, flags) = (std::ptr::from_mut(child).cast(), flags | libc::CLONE_VM);
    // SAFETY: the caller answers for both.
    let pid = unsafe { libc::clone(borrowing::<F>, stack.end(), flags, child) };
    Pid::from_raw(checked(pid.into())? as i32).ok_or(Errno::CHILD)
}

/// As [`spawn`], for a process that has the caller's parent and may take hours. A wait in `vfork`
/// would count towards the machine's load.
pub fn spawn_sibling<F: FnMut() -> u8>(child: &mut F) -> Result<()> {
    let (stack, is_borrowed) = (Mapping::zeroed(STACK_SIZE)?, AtomicU32::new(1));
    let flags = libc::CLONE_VM | libc::CLONE_PARENT | libc::CLONE_CHILD_CLEARTID;
    let (child, unused) = (std::ptr::from_mut(child).cast(), std::ptr::null_mut::<c_void>());
    // SAFETY: the kernel clears the word when the child has let go of this memory. Until then this
    // thread only waits, by a call that does not touch `errno`.
    let pid = unsafe {
        libc::clone(borrowing::<F>, stack.end(), flags, child, unused, unused, is_borrowed.as_ptr())
    };
    checked(pid.into())?;
    while is_borrowed.load(Ordering::Acquire) == 1 {
        let _ = futex::wait(&is_borrowed, futex::Flags::empty(), 1, None);
    }
    Ok(())
}

extern "C" fn borrowing<F: FnMut() -> u8>(child: *mut c_void) -> c_int {
    let _guard = ExitOnUnwind;
    // SAFETY: the caller of `clone` passed its exclusive borrow, which lasts while this runs.
    exit(unsafe { (*child.cast::<F>())() })
}

/// `execvp` with this environment, whose own `PATH` is searched. Returns only on failure. It sets
/// the process's `environ`, so it is for a process with a single thread. What it maps is left
/// in `table`, for a parent that lent its memory to drop.
pub fn exec<'a>(
    argv: impl Iterator<Item = &'a CStr> + Clone,
    envp: impl Iterator<Item = &'a CStr> + Clone,
    table: &mut Option<Mapping>,
) -> Errno {
    let arguments = argv.clone().count();
    let slots = arguments + envp.clone().count() + 2;
    let table = match Mapping::zeroed(slots * size_of::<*const c_char>()) {
        Ok(mapped) => table.insert(mapped),
        Err(errno) => return errno,
    };
    // SAFETY: the mapping is page-aligned, holds `slots` null pointers and is not otherwise borrowed.
    let slots =
        unsafe { std::slice::from_raw_parts_mut(table.start().cast::<*const c_char>(), slots) };
    let (args, variables) = slots.split_at_mut(arguments + 1);
    args.iter_mut().zip(argv).for_each(|(slot, text)| *slot = text.as_ptr());
    variables.iter_mut().zip(envp).for_each(|(slot, text)| *slot = text.as_ptr());
    if arguments == 0 {
        return Errno::INVAL;
    }
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: both tables end in null and point to strings that outlive the call. `environ` is put
    // back before they go.
    unsafe {
        let own = environ;
        environ = variables.as_ptr();
        libc::execvp(args[0], args.as_ptr());
        environ = own;
    }
    last_errno()
}

/// Closes every descriptor but `kept`.
///
/// # Safety
///
/// No other descriptor that exists now may be used or dropped afterwards.
pub unsafe fn close_all_but(kept: BorrowedFd<'_>) -> Result<()> {
    let kept = kept.as_raw_fd() as u32;
    if kept > 0 {
        close_range(0, kept - 1, 0)?;
    }
    close_range(kept + 1, u32::MAX, 0)
}

/// Closes every descriptor above standard error.
///
/// # Safety
///
/// None of them may be used or dropped afterwards.
pub unsafe fn close_all_but_stdio() -> Result<()> {
    close_range(3, u32::MAX, 0)
}

/// Marks every descriptor above standard error to be closed by `execve`.
pub fn inherit_only_stdio() -> Result<()> {
    close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
}

fn close_range(first: u32, last: u32, flags: u32) -> Result<()> {
    // SAFETY: the call takes no pointer; each caller answers for the descriptors that it closes.
    checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
}

/// Makes `target`, one of the three standard descriptors, a copy of `source`.
pub fn replace_stdio(source: BorrowedFd<'_>, target: RawFd) -> Result<()> {
    // SAFETY: no `OwnedFd` ever holds a standard descriptor's number.
    checked(unsafe { libc::dup2(source.as_raw_fd(), target) }.into()).map(drop)
}

/// Moves this process into new namespaces of the kinds in `flags`.
pub fn unshare(flags: rustix::thread::UnshareFlags) -> Result<()> {
    let flags = flags - rustix::thread::UnshareFlags::FILES;
    // SAFETY: only FILES, removed above, could invalidate a descriptor that another thread holds.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// Whether two processes are known to have one address space.
pub fn share_memory(one: i32, other: i32) -> bool {
    const KCMP_VM: c_int = 1;
    // SAFETY: this kind of comparison takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0usize, 0usize) == 0 }
}
