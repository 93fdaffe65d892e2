//! Probes of the system call filter.

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::sys::invalid_calls;

/// A call that the filter must stop. It succeeds when it gets as far as the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    SetIdMode,
    SetIdFile,
    Ioctl(u32),
    IoUring,
    Socket(u16),
    UserNamespace,
}

impl Call {
    pub(super) fn perform(self) -> Result<()> {
        let create = OFlags::CREATE | OFlags::WRONLY;
        let socket = |family| {
            let unknown = SocketFlags::from_bits_retain(0x100);
            rustix::net::socket_with(
                AddressFamily::from_raw(family),
                SocketType::DGRAM,
                unknown,
                None,
            )
        };
        let (result, of_the_kernel) = match self {
            Self::SetIdMode => (rustix::fs::chmod(c"", Mode::SUID), Errno::NOENT),
            Self::SetIdFile => (rustix::fs::open(c"", create, Mode::SUID).map(drop), Errno::NOENT),
            Self::Ioctl(request) => (invalid_calls::ioctl_on_nothing(request), Errno::BADF),
            Self::IoUring => (invalid_calls::io_uring_without_parameters(), Errno::FAULT),
            Self::Socket(family) => (socket(family).map(drop), Errno::INVAL),
            Self::UserNamespace => (invalid_calls::user_namespace_with_shared_root(), Errno::INVAL),
        };
        result.or_else(|errno| if errno == of_the_kernel { Ok(()) } else { Err(errno) })
    }
}
