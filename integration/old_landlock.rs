//! Stands in for a kernel whose Landlock has no scopes. A seccomp filter cannot return a number, so
//! a tracer changes the answer when the binary's first thread asks for the ABI.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{SIGTRAP, ptrace};

/// That of Linux 6.8.
const ABI: u64 = 4;
const VERSION: u64 = 1;

pub fn kernel_abi() -> libc::c_long {
    // SAFETY: with this flag the kernel requires a null pointer.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) }
}

pub fn kernel_has_scopes() -> bool {
    kernel_abi() >= 6
}

/// The command keeps its process id. The tracer is its child, and ends with it.
pub fn pretend(command: &mut Command) {
    // SAFETY: both processes make only system calls, on memory of their own stacks.
    unsafe {
        command.pre_exec(|| {
            let (traced, (waiting, attached)) = (libc::getpid(), rustix::pipe::pipe()?);
            libc::prctl(libc::PR_SET_DUMPABLE, 1usize);
            libc::prctl(libc::PR_SET_PTRACER, traced as usize);
            if libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) == 0 {
                ptrace(libc::PTRACE_SEIZE, traced, 0usize, libc::PTRACE_O_TRACESYSGOOD as usize);
                ptrace(libc::PTRACE_INTERRUPT, traced, 0usize, 0usize);
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                follow(traced);
                libc::_exit(0);
            }
            drop(attached);
            rustix::io::retry_on_intr(|| rustix::io::read(&waiting, &mut [0]))?;
            Ok(())
        });
    }
}

fn follow(traced: i32) {
    // Indices into the general registers.
    let (call, flags, result) = if cfg!(target_arch = "x86_64") { (15, 12, 10) } else { (8, 2, 0) };
    let (mut status, mut registers) = (0, [0u64; 34]);
    // SAFETY: the kernel is given `status`, and a vector that is exactly `registers`.
    unsafe {
        while libc::waitpid(traced, &raw mut status, 0) == traced && libc::WIFSTOPPED(status) {
            let mut signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
            if signal == SIGTRAP | 0x80 {
                signal = 0;
                let start = registers.as_mut_ptr();
                let mut all = libc::iovec { iov_base: start.cast(), iov_len: 34 * 8 };
                ptrace(libc::PTRACE_GETREGSET, traced, libc::NT_PRSTATUS as usize, &raw mut all);
                if *start.add(call) == libc::SYS_landlock_create_ruleset as u64
                    && *start.add(flags) == VERSION
                    && *start.add(result) as i64 > ABI as i64
                {
                    *start.add(result) = ABI;
                    ptrace(
                        libc::PTRACE_SETREGSET,
                        traced,
                        libc::NT_PRSTATUS as usize,
                        &raw mut all,
                    );
                }
            }
            ptrace(libc::PTRACE_SYSCALL, traced, 0usize, signal as usize);
        }
    }
}
