//! Thin wrappers over the kernel. All unsafe code is here, apart from the fork.

#![allow(unsafe_code)]

pub mod calls;
pub mod cpu;
pub mod descriptors;
pub mod detach;
pub mod invalid_calls;
pub mod lease;
pub mod lock;
pub mod memory;
pub mod names;
pub mod net;
pub mod netlink;
#[cfg(test)]
mod no_alloc;
pub mod notify;
pub mod open;
pub mod privilege;
pub mod process;
pub mod scheduling;
pub mod seccomp;
pub mod signal;
pub mod wipe;

use rustix::io::{Errno, Result};

fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// The result of a C call that returns -1 and sets `errno` when it fails.
fn checked(result: i64) -> Result<i64> {
    if result == -1 { Err(last_errno()) } else { Ok(result) }
}
