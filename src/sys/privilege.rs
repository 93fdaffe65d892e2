//! Changes who the calling thread is. Other threads keep their credentials.

use rustix::io::{Errno, Result};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// With `capable`, the thread keeps the capabilities that it has.
pub fn become_user(uid: u32, gid: u32, capable: bool) -> Result<()> {
    let (uid, gid, held) = (Uid::from_raw(uid), Gid::from_raw(gid), thread::capabilities(None)?);
    thread::set_keep_capabilities(capable)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    if capable { thread::set_capabilities(None, held) } else { Ok(()) }
}

pub fn drop_capabilities() -> Result<()> {
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
}

/// Keeps, if the thread has it, the one capability that reading a task's calls can take. It gives no
/// right to any file.
pub fn keep_only_ptrace() -> Result<()> {
    let kept = thread::capabilities(None)?.permitted & CapabilitySet::SYS_PTRACE;
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
}

/// The thread keeps the capabilities that it has, but no program can gain one. A thread that may
/// not do this has none to lose, and no_new_privs does the same for it.
pub fn empty_bounding_set() -> Result<()> {
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL | Errno::PERM) => break,
            other => other?,
        }
    }
    Ok(())
}
