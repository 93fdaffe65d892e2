//! The filter of a traced task: its own filter, made to report what it refuses and each call that
//! names a path, behind the broker's.
//!
//! The listener asks the task's own filter what to answer, from the call's registers alone. What it
//! reads through a pointer only explains, and without a listener every reported call fails.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, sock_filter};

use super::seccomp::Filter;

const LOAD: u32 = BPF_LD | BPF_ABS;
const AND: u32 = BPF_ALU | BPF_AND;
const JUMP: u32 = BPF_JMP | libc::BPF_JA;
const IF_EQUAL: u32 = BPF_JMP | BPF_JEQ;
const IF_AT_LEAST: u32 = BPF_JMP | BPF_JGE;
const IF_ANY_BIT: u32 = BPF_JMP | BPF_JSET;

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// Every program tries this and falls back. A reported call can fail with EINTR, and they would not
/// fall back from that.
pub const UNREPORTED: i64 = libc::SYS_clone3;

/// What a call does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Its flags are the next argument.
    Open,
    Look,
    Enter,
    Run,
    Change,
    /// Opens for writing, and makes it if need be.
    Fill,
    Make,
    MakeDir,
    Remove,
    /// The target of a rename.
    Replace,
    /// The path is in a socket address.
    Connect,
}

/// A call, the argument that holds a path, whether the one before is its directory, and the use.
pub const PATHS: &[(i64, usize, bool, Use)] = {
    use Use::*;
    use libc::*;
    &[
        (SYS_openat, 1, true, Open),
        (SYS_newfstatat, 1, true, Look),
        (SYS_statx, 1, true, Look),
        (SYS_faccessat, 1, true, Look),
        (SYS_faccessat2, 1, true, Look),
        (SYS_chdir, 0, false, Enter),
        (SYS_execve, 0, false, Run),
        (SYS_execveat, 1, true, Run),
        (SYS_truncate, 0, false, Change),
        (SYS_fchmodat, 1, true, Change),
        (SYS_fchownat, 1, true, Change),
        (SYS_utimensat, 1, true, Change),
        (SYS_setxattr, 0, false, Change),
        (SYS_mkdirat, 1, true, MakeDir),
        (SYS_mknodat, 1, true, Make),
        (SYS_symlinkat, 2, true, Make),
        (SYS_linkat, 3, true, Make),
        (SYS_unlinkat, 1, true, Remove),
        (RENAME_AT, 1, true, Remove),
        (RENAME_AT, 3, true, Replace),
        (SYS_renameat2, 1, true, Remove),
        (SYS_renameat2, 3, true, Replace),
        (SYS_connect, 1, false, Connect),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, 0, false, Open),
        #[cfg(target_arch = "x86_64")]
        (SYS_creat, 0, false, Fill),
        #[cfg(target_arch = "x86_64")]
        (SYS_stat, 0, false, Look),
        #[cfg(target_arch = "x86_64")]
        (SYS_lstat, 0, false, Look),
        #[cfg(target_arch = "x86_64")]
        (SYS_access, 0, false, Look),
        #[cfg(target_arch = "x86_64")]
        (SYS_chmod, 0, false, Change),
        #[cfg(target_arch = "x86_64")]
        (SYS_chown, 0, false, Change),
        #[cfg(target_arch = "x86_64")]
        (SYS_mkdir, 0, false, MakeDir),
        #[cfg(target_arch = "x86_64")]
        (SYS_symlink, 1, false, Make),
        #[cfg(target_arch = "x86_64")]
        (SYS_link, 1, false, Make),
        #[cfg(target_arch = "x86_64")]
        (SYS_unlink, 0, false, Remove),
        #[cfg(target_arch = "x86_64")]
        (SYS_rmdir, 0, false, Remove),
        #[cfg(target_arch = "x86_64")]
        (SYS_rename, 0, false, Remove),
        #[cfg(target_arch = "x86_64")]
        (SYS_rename, 1, false, Replace),
    ]
};
/// The C library's bindings lack it on aarch64.
const RENAME_AT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Room for a joined filter, since init cannot allocate.
pub type Room = [sock_filter; 768];
pub const ROOM: Room = [instruction(BPF_RET, 0, 0, 0); _];
pub const ALLOW: sock_filter = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);

const fn instruction(code: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    sock_filter { code: code as u16, jt: jt as u8, jf: jf as u8, k }
}

/// The traced form of `own`.
pub fn reporting(own: &Filter) -> impl Iterator<Item = sock_filter> {
    let answer = |value| instruction(BPF_RET, value, 0, 0);
    let on = |call: i64, then| [instruction(IF_EQUAL, call as u32, 0, 1), then];
    let reported = move |each: &sock_filter| match (u32::from(each.code), each.k) {
        (BPF_RET, value) if refusal(value).is_some() => answer(SECCOMP_RET_USER_NOTIF),
        _ => *each,
    };
    [instruction(LOAD, NUMBER, 0, 0)]
        .into_iter()
        .chain(PATHS.iter().flat_map(move |(call, ..)| on(*call, answer(SECCOMP_RET_USER_NOTIF))))
        .chain(on(UNREPORTED, answer(SECCOMP_RET_ERRNO | libc::ENOSYS as u32)))
        .chain(own.iter().map(reported))
}

/// A filter in which what is allowed goes on to the instructions that follow it.
pub fn going_on(filter: &Filter) -> impl Iterator<Item = sock_filter> {
    filter.iter().enumerate().map(|(index, each)| match (u32::from(each.code), each.k) {
        (BPF_RET, libc::SECCOMP_RET_ALLOW) => {
            instruction(JUMP, (filter.len() - index - 1) as u32, 0, 0)
        }
        _ => *each,
    })
}

/// The errno in a filter's answer.
pub fn refusal(answer: u32) -> Option<i32> {
    let errno = answer & libc::SECCOMP_RET_DATA;
    (answer & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_ERRNO).then_some(errno as i32)
}

/// What `filter` answers to a native call.
pub fn ask(filter: &Filter, call: i64, arguments: [u64; 6]) -> u32 {
    let (mut next, mut held) = (0, 0);
    while let Some(&sock_filter { code, jt, jf, k }) = filter.get(next) {
        let jump = |holds| usize::from(if holds { jt } else { jf });
        next += 1;
        match (u32::from(code), k) {
            (LOAD, NUMBER) => held = call as u32,
            (LOAD, ARCHITECTURE) => held = NATIVE,
            (LOAD, _) => held = (arguments[(k - ARGUMENTS) as usize / 8] >> (k % 8 * 8)) as u32,
            (AND, _) => held &= k,
            (JUMP, _) => next += k as usize,
            (IF_EQUAL, _) => next += jump(held == k),
            (IF_AT_LEAST, _) => next += jump(held >= k),
            (IF_ANY_BIT, _) => next += jump(held & k != 0),
            (BPF_RET, _) => return k,
            _ => break,
        }
    }
    libc::SECCOMP_RET_KILL_PROCESS
}
