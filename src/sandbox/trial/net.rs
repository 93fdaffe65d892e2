//! Trials on the network.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::loopback::RESOLVER;

const TIMEOUT: Duration = Duration::from_secs(10);

fn socket(ipv6: bool, kind: SocketType) -> Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = rustix::net::socket(family, kind, None)?;
    set_socket_timeout(&socket, Timeout::Send, Some(TIMEOUT))?;
    set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
    Ok(socket)
}

/// Outside a network namespace a connection would reach the real host, and all that can stop one
/// is the lack of a socket. So only that is tried there.
pub fn connect(layers: Layers, address: impl FnOnce() -> Result<SocketAddr>) -> Result<()> {
    if !layers.has(Layer::Network) {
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
