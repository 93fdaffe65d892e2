//! Probes of the network and of Unix sockets.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::sandbox::layers::Layers;
use crate::sandbox::loopback::RESOLVER;

/// Where the supervisor listens. A connection from 127.0.0.1 can never meet itself there.
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 80, 70, 1);
const TIMEOUT: Duration = Duration::from_secs(10);

fn socket(ipv6: bool, kind: SocketType) -> Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = open(family, kind, SocketFlags::empty())?;
    set_socket_timeout(&socket, Timeout::Send, Some(TIMEOUT))?;
    set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
    Ok(socket)
}

/// With no loopback of its own, a connection would reach the real host, and all that can stop one
/// is the lack of a socket. So only that is tried there.
pub fn connect(layers: Layers, address: impl FnOnce() -> Result<SocketAddr>) -> Result<()> {
    if !layers.has_loopback() {
        return socket(false, SocketType::STREAM).map(drop);
    }
    let address = address()?;
    let stream = socket(address.is_ipv6(), SocketType::STREAM)?;
    rustix::net::connect(&stream, &address)?;
    // On the loopback the gateway judges a connection after it is made, and then closes it.
    let _ = rustix::io::read(&stream, &mut [0]);
    Ok(())
}

/// `ENOENT` when the name does not exist. The gateway's reply ends with its one address.
pub fn resolve(query: &[u8]) -> Result<IpAddr> {
    const NO_SUCH_NAME: u8 = 3;
    let socket = socket(false, SocketType::DGRAM)?;
    rustix::net::sendto(&socket, query, SendFlags::empty(), &RESOLVER)?;
    let mut reply = [0; 1024];
    let length = rustix::io::read(&socket, &mut reply)?;
    match reply[..length] {
        [_, _, _, code, ..] if code & 0xf == NO_SUCH_NAME => Err(Errno::NOENT),
        [_, _, _, _, _, _, 0, 1, .., a, b, c, d] => Ok([a, b, c, d].into()),
        _ => Err(Errno::BADMSG),
    }
}

pub fn send(address: SocketAddr) -> Result<()> {
    let socket = socket(address.is_ipv6(), SocketType::DGRAM)?;
    rustix::net::sendto(&socket, b"?", SendFlags::empty(), &address).map(drop)
}

fn open(family: AddressFamily, kind: SocketType, flags: SocketFlags) -> Result<OwnedFd> {
    rustix::net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None)
}

pub fn listen(address: Ipv4Addr) -> Result<(OwnedFd, SocketAddrV4)> {
    let listener = open(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK)?;
    rustix::net::bind(&listener, &SocketAddrV4::new(address, 0))?;
    rustix::net::listen(&listener, 4)?;
    let bound = rustix::net::getsockname(&listener)?.try_into()?;
    Ok((listener, bound))
}

pub fn connect_fixture(address: SocketAddrV4) -> Result<()> {
    let stream = open(AddressFamily::INET, SocketType::STREAM, SocketFlags::empty())?;
    // Closing by reset leaves no port in TIME_WAIT, however many runs there are.
    rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO))?;
    rustix::net::connect(&stream, &address)
}

/// A datagram socket at `address`. The kernel gives an unnamed one a free abstract name.
pub fn receiver(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let receiver = sender()?;
    rustix::net::bind(&receiver, address)?;
    Ok(receiver)
}

/// A stream socket that listens at a free abstract name.
pub fn listen_unix() -> Result<OwnedFd> {
    let listener = open(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK)?;
    rustix::net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
    rustix::net::listen(&listener, 1).map(|()| listener)
}

pub fn connect_unix(address: &SocketAddrUnix) -> Result<()> {
    let stream = open(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK)?;
    rustix::net::connect(stream, address)
}

pub fn address_of(socket: BorrowedFd<'_>) -> Result<SocketAddrUnix> {
    rustix::net::getsockname(socket)?.try_into()
}

pub fn sender() -> Result<OwnedFd> {
    open(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::NONBLOCK)
}
