//! The socket options and control messages that rustix lacks.

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libc::c_int;
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

fn set<T>(socket: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (socket, size) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads at most `size` bytes, which is all of `value`.
    match unsafe { libc::setsockopt(socket, level, name, std::ptr::from_ref(value).cast(), size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sets an option whose value is an integer.
pub fn set_option(socket: impl AsFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    set(socket, level, name, &value)
}

/// Lets only the packets that `filter` accepts reach the socket.
pub fn attach_filter(socket: impl AsFd, filter: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    set(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
}

/// Whether a TCP socket has sent its SYN and had no answer.
pub fn is_dialling(socket: impl AsFd) -> bool {
    const SYN_SENT: u8 = 2;
    let (socket, mut state, mut size) = (socket.as_fd().as_raw_fd(), 0u8, 1);
    // SAFETY: the kernel writes at most `size` bytes, and `struct tcp_info` begins with the state.
    let result = unsafe {
        libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, (&raw mut state).cast(), &mut size)
    };
    result == 0 && state == SYN_SENT
}

/// The requests that read an interface's address, peer, broadcast address and mask.
pub const INTERFACE_QUESTIONS: [u32; 4] = [0x8915, 0x8917, 0x8919, 0x891b];

pub fn ask_interface(
    socket: impl AsFd,
    question: u32,
    about: &mut [u8; size_of::<libc::ifreq>()],
) -> rustix::io::Result<()> {
    assert!(INTERFACE_QUESTIONS.contains(&question));
    // SAFETY: each of those reads and writes one `ifreq`, and follows no pointer in it.
    let result =
        unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), question as _, about.as_mut_ptr()) };
    super::checked(result.into()).map(drop)
}

/// Reads from a raw IPv6 socket that has `IPV6_RECVPKTINFO` set. Gives the length, the source and
/// the destination, because such a socket leaves out the IP header.
pub fn receive_ipv6(
    socket: impl AsFd,
    into: &mut [u8],
    flags: RecvFlags,
) -> io::Result<(usize, Ipv6Addr, Ipv6Addr)> {
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::in6_pktinfo);
    // SAFETY: all three are plain C structures, for which zero is a valid value.
    let (mut source, mut control, mut message): (libc::sockaddr_in6, Control, libc::msghdr) =
        unsafe { std::mem::zeroed() };
    let mut data = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_name, message.msg_namelen) = ((&raw mut source).cast(), size_of_val(&source) as _);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>() as _;
    // SAFETY: each pointer in `message` leads to a live buffer of the length that is beside it.
    let length =
        unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message, flags.bits() as c_int) };
    let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
    Ok((length, source.sin6_addr.s6_addr.into(), control.1.ipi6_addr.s6_addr.into()))
}

/// Lets the current runtime wait until `socket` can be read.
pub fn watch(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps the same descriptor open for as long as the watch owns it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
