//! The filter of a traced task: its own filter, made to report what it refuses, each call that
//! names a path, and the setting of a SIGCHLD handler.
//!
//! The listener asks the task's own filter what to answer, from the call's registers alone. What it
//! reads through a pointer only explains, and without a listener every reported call fails.

use std::os::fd::AsFd;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, sock_filter};

use super::channel::{Channel, Event};
use super::seccomp::{BROKERED_METADATA, Filter};
use crate::sys::seccomp::install_listening;

const LOAD: u32 = BPF_LD | BPF_ABS;
const AND: u32 = BPF_ALU | BPF_AND;
const IF_EQUAL: u32 = BPF_JMP | BPF_JEQ;
const IF_AT_LEAST: u32 = BPF_JMP | BPF_JGE;
const IF_ANY_BIT: u32 = BPF_JMP | BPF_JSET;

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// Every program tries these and falls back. A reported call can fail with EINTR, and they would not
/// fall back from that.
const UNREPORTED: [i64; 2] = [libc::SYS_clone3, libc::SYS_openat2];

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

/// Room for a traced filter, since init cannot allocate.
type Room = [sock_filter; 512];
const ROOM: Room = [instruction(BPF_RET, 0, 0, 0); _];

const fn instruction(code: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    sock_filter { code: code as u16, jt: jt as u8, jf: jf as u8, k }
}

/// Installs the traced form of `own`, and sends its listener to the supervisor.
/// With `brokered`, it also stands in for the broker's filter.
pub fn install(own: &Filter, brokered: bool, channel: &Channel) -> rustix::io::Result<()> {
    let mut room = ROOM;
    let listener = install_listening(derive(own, brokered, &mut room))?;
    channel.send(&Event::Listener, &[listener.as_fd()])
}

fn derive<'a>(own: &Filter, brokered: bool, room: &'a mut Room) -> &'a Filter {
    let answer = |value| instruction(BPF_RET, value, 0, 0);
    let refuse = |errno: i32| answer(SECCOMP_RET_ERRNO | errno as u32);
    let on = |call: i64, then| [instruction(IF_EQUAL, call as u32, 0, 1), then];
    // The kernel refuses a second listener only while the first is open. One made after the
    // supervisor's death could let refused calls run.
    let no_listener = [
        instruction(IF_EQUAL, libc::SYS_seccomp as u32, 0, 3),
        instruction(LOAD, ARGUMENTS + 8, 0, 0),
        instruction(IF_ANY_BIT, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, 0, 1),
        refuse(libc::EBUSY),
    ];
    let child_handler = [
        instruction(IF_EQUAL, libc::SYS_rt_sigaction as u32, 0, 4),
        instruction(LOAD, ARGUMENTS, 0, 0),
        instruction(IF_EQUAL, libc::SIGCHLD as u32, 0, 1),
        answer(SECCOMP_RET_USER_NOTIF),
        instruction(LOAD, NUMBER, 0, 0),
    ];
    let of_broker = (0..if brokered { 1024 } else { 0 })
        .map(|call| (call, ask(BROKERED_METADATA, call, [0; 6])))
        .filter(|(_, value)| *value != libc::SECCOMP_RET_ALLOW);
    let to_own = 1
        + 2 * (of_broker.clone().count() + PATHS.len() + UNREPORTED.len())
        + child_handler.len()
        + no_listener.len();
    let native = [
        instruction(LOAD, ARCHITECTURE, 0, 0),
        instruction(IF_EQUAL, NATIVE, 0, to_own),
        instruction(LOAD, NUMBER, 0, 0),
    ];
    let reporting = |each: &sock_filter| match (u32::from(each.code), each.k) {
        (BPF_RET, value) if refusal(value).is_some() => answer(SECCOMP_RET_USER_NOTIF),
        _ => *each,
    };
    let program = (native.into_iter())
        .chain(of_broker.flat_map(|(call, value)| on(call, answer(value))))
        .chain(PATHS.iter().flat_map(|(call, ..)| on(*call, answer(SECCOMP_RET_USER_NOTIF))))
        .chain(UNREPORTED.into_iter().flat_map(|call| on(call, refuse(libc::ENOSYS))))
        .chain(child_handler)
        .chain(no_listener)
        .chain(own.iter().map(reporting));
    program.enumerate().for_each(|(index, each)| room[index] = each);
    &room[..2 + to_own + own.len()]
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
            (IF_EQUAL, _) => next += jump(held == k),
            (IF_AT_LEAST, _) => next += jump(held >= k),
            (IF_ANY_BIT, _) => next += jump(held & k != 0),
            (BPF_RET, _) => return k,
            _ => break,
        }
    }
    libc::SECCOMP_RET_KILL_PROCESS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::seccomp::FILTER;

    #[test]
    fn tracing_allows_nothing_more_and_reports_only_paths_and_refusals() {
        let (mut room, mut random) = (ROOM, fastrand::Rng::with_seed(1));
        let traced = derive(FILTER, false, &mut room);
        for call in (0..1024).chain(0x4000_0000..0x4000_0400).cycle().take(100_000) {
            let arguments = [(); 6].map(|()| random.u64(..) >> random.u8(..64));
            let own = ask(FILTER, call, arguments);
            let wanted = match call {
                libc::SYS_seccomp if arguments[1] & 8 != 0 => SECCOMP_RET_ERRNO | 16,
                libc::SYS_rt_sigaction if arguments[0] as i32 == libc::SIGCHLD => {
                    SECCOMP_RET_USER_NOTIF
                }
                _ if UNREPORTED.contains(&call) => own,
                _ if refusal(own).is_some() => SECCOMP_RET_USER_NOTIF,
                _ if PATHS.iter().any(|path| path.0 == call) => SECCOMP_RET_USER_NOTIF,
                _ => own,
            };
            assert_eq!(ask(traced, call, arguments), wanted, "{call} {arguments:x?}");
        }
    }
}
