//! A socket address, as the task spells it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::{Errno, Result};
use rustix::net::AddressFamily;

use crate::sandbox::broker::request::Request;

const MAX_BYTES: usize = size_of::<libc::sockaddr_storage>();
const MAX_PATH: usize = 108;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Inet(SocketAddr),
    Path(Vec<u8>),
    Abstract(Vec<u8>),
    /// Of a Unix socket.
    Unnamed,
    Unspecified,
    Netlink,
}

impl Address {
    pub fn read(request: &Request, at: u64, length: u64) -> Result<Self> {
        let mut bytes = [0; MAX_BYTES];
        let bytes = bytes.get_mut(..length as u32 as usize).ok_or(Errno::INVAL)?;
        request.notification.read(at, bytes)?;
        request.still_waits()?;
        Self::parse(bytes)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let inet = |ip: IpAddr, port| Self::Inet(SocketAddr::new(ip, u16::from_be_bytes(port)));
        Ok(match (u16::from_ne_bytes(*family).into(), rest) {
            (libc::AF_INET, &[high, low, a, b, c, d, ..]) if bytes.len() >= 16 => {
                inet([a, b, c, d].into(), [high, low])
            }
            (libc::AF_INET6, &[high, low, _, _, _, _, ref ip @ ..]) => {
                inet((*ip.first_chunk::<16>().ok_or(Errno::INVAL)?).into(), [high, low])
            }
            (libc::AF_UNIX, []) => Self::Unnamed,
            (libc::AF_UNIX, [0, name @ ..]) if name.len() < MAX_PATH => Self::Abstract(name.into()),
            (libc::AF_UNIX, path) if path.len() <= MAX_PATH => {
                Self::Path(path.iter().copied().take_while(|byte| *byte != 0).collect())
            }
            (libc::AF_UNSPEC, _) => Self::Unspecified,
            (libc::AF_NETLINK, _) => Self::Netlink,
            (libc::AF_INET | libc::AF_INET6 | libc::AF_UNIX, _) => return Err(Errno::INVAL),
            _ => return Err(Errno::AFNOSUPPORT),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let of = |family: i32, parts: &[&[u8]]| {
            [&(family as u16).to_ne_bytes()[..], &parts.concat()].concat()
        };
        match self {
            Self::Inet(SocketAddr::V4(at)) => {
                of(libc::AF_INET, &[&at.port().to_be_bytes(), &at.ip().octets(), &[0; 8]])
            }
            Self::Inet(SocketAddr::V6(at)) => {
                of(libc::AF_INET6, &[&at.port().to_be_bytes(), &[0; 4], &at.ip().octets(), &[0; 4]])
            }
            Self::Path(path) => of(libc::AF_UNIX, &[path, &[0]]),
            Self::Abstract(name) => of(libc::AF_UNIX, &[&[0], name]),
            _ => of(libc::AF_UNIX, &[]),
        }
    }

    /// The internet address, with IPv4 unwrapped, if a socket of this family can use it.
    pub fn inet(&self, family: AddressFamily) -> Result<SocketAddr> {
        match *self {
            Self::Inet(at) if at.is_ipv4() || family == AddressFamily::INET6 => {
                Ok(SocketAddr::new(at.ip().to_canonical(), at.port()))
            }
            _ => Err(Errno::AFNOSUPPORT),
        }
    }
}

/// How a socket of this family spells `address`.
pub fn spelt_for(family: AddressFamily, address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if family == AddressFamily::INET6 => {
            (ip.to_ipv6_mapped(), address.port()).into()
        }
        _ => address,
    }
}

pub fn localhost(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

pub fn wildcard(family: AddressFamily) -> SocketAddr {
    match family {
        AddressFamily::INET6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
        _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_addresses_are_refused_or_keep_their_meaning() {
        let mut random = fastrand::Rng::with_seed(14);
        let inet = |text: &str| Address::Inet(text.parse().unwrap());
        let unix = [Address::Path(b"/a".into()), Address::Abstract(b"a\0b".into())];
        for address in [inet("192.0.2.1:80"), inet("[2001:db8::1]:7")].into_iter().chain(unix) {
            assert_eq!(Address::parse(&address.to_bytes()).as_ref(), Ok(&address));
            for _ in 0..crate::fuzz::rounds(5_000) {
                let parsed = Address::parse(&crate::fuzz::damage(&mut random, address.to_bytes()));
                if let Ok(known @ (Address::Inet(_) | Address::Abstract(_))) = parsed {
                    assert_eq!(Address::parse(&known.to_bytes()), Ok(known));
                }
            }
        }
    }
}
