//! The part of a task's network that only init can make: `lo`, and sockets in its namespace.
//!
//! Nothing here allocates. The supervisor does the rest through these sockets, while init mounts.

use std::ffi::CStr;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, ipproto};

use crate::sys::netlink::{self, Batch, LOOPBACK_INDEX};

/// Where resolvers ask by default. If the host has no resolv.conf, there is none to mount over.
pub(super) const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

/// The task's `/etc/resolv.conf`. With no search list, a name is asked for only as it was written.
pub const RESOLV_CONF: &str = "nameserver 127.0.0.1\nsearch .\noptions timeout:10\n";

/// The task's `/etc/hosts`. Only the supervisor calls this, since it allocates.
pub fn hosts() -> String {
    let fixed = "127.0.0.1 localhost localhost.localdomain\n::1 localhost ip6-localhost\n";
    format!("{fixed}127.0.0.1 {}\n", rustix::system::uname().nodename().to_string_lossy())
}

/// The task's `/etc/nsswitch.conf`.
pub const NSSWITCH_CONF: &str =
    "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n";

pub const COUNT: usize = 4;

/// Route netlink, the DNS socket, and raw TCP sockets for IPv4 and IPv6. On a kernel without IPv6
/// the last is an idle socket of another family.
pub type Loopback = [OwnedFd; COUNT];

/// Needs a fresh network namespace, and full capabilities in it.
pub fn open() -> Result<Loopback> {
    let routes = netlink::socket()?;
    let up = libc::IFF_UP as u32;
    let link = [0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes);
    Batch::new().add(libc::RTM_SETLINK, link.as_flattened(), &[]).send(routes.as_fd())?;
    // Containers mount /proc/sys read-only. Ports below 1024 then stay closed, as on most hosts.
    let _ = set(c"/proc/sys/net/ipv4/ip_unprivileged_port_start", b"0");

    let dns = make(AddressFamily::INET, SocketType::DGRAM, None)?;
    rustix::net::bind(&dns, &RESOLVER)?;
    let raw = |family| make(family, SocketType::RAW, Some(ipproto::TCP));
    let idle = |_| make(AddressFamily::INET, SocketType::DGRAM, None);
    Ok([routes, dns, raw(AddressFamily::INET)?, raw(AddressFamily::INET6).or_else(idle)?])
}

/// A fresh TCP socket in the caller's namespace, which does not block.
pub fn socket(ipv6: bool) -> Result<OwnedFd> {
    make(if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET }, SocketType::STREAM, None)
}

/// A `SOCK_SEQPACKET` pair in the caller's namespace.
pub fn pair() -> Result<[OwnedFd; 2]> {
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .map(Into::into)
}

fn make(family: AddressFamily, kind: SocketType, protocol: Option<Protocol>) -> Result<OwnedFd> {
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)
}

fn set(setting: &CStr, value: &[u8]) -> Result<usize> {
    let file = rustix::fs::open(setting, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, value)
}
