//! Routes that lead a task's outward TCP to `lo`, where only the gateway can answer it.
//!
//! Every other protocol finds no route and fails at once.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{RT_TABLE_LOCAL, RTM_DELRULE, RTM_GETROUTE, RTM_NEWROUTE, RTM_NEWRULE, RTN_LOCAL};
use rustix::io::Errno;

use crate::sys::net::set_option;
use crate::sys::netlink::{self, Batch, LOOPBACK_INDEX};

const IPV4: u8 = libc::AF_INET as u8;
const IPV6: u8 = libc::AF_INET6 as u8;

/// The table that holds the route to everywhere.
const OUTWARD: u8 = 80;
/// The mark on the gateway's IPv6 sockets. Setting one takes a capability.
const GATEWAY: u32 = 1;

// From linux/rtnetlink.h and linux/fib_rules.h.
const RTAX_CC_ALGO: u16 = 16;
const FRA_SRC: u16 = 2;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_IP_PROTO: u16 = 22;
const FR_ACT_TO_TBL: u8 = 1;
const FIB_RULE_FIND_SADDR: u32 = 0x10000;

const ONLY_TCP: (u16, &[u8]) = (FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8]);

/// `struct fib_rule_hdr`, for a rule that consults `table`.
fn rule(family: u8, table: u8, source_bits: u8, flags: u32) -> [u8; 12] {
    let [a, b, c, d] = flags.to_ne_bytes();
    [family, 0, source_bits, 0, table, 0, 0, FR_ACT_TO_TBL, a, b, c, d]
}

fn everywhere(family: u8, source: &[u8]) -> Batch {
    let route = [family, 0, 0, 0, OUTWARD, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, RTN_LOCAL];
    let device = LOOPBACK_INDEX.to_ne_bytes();
    // A host's own choice may pace its packets with timers, which on `lo` only costs time.
    let reno = [&12u16.to_ne_bytes()[..], &RTAX_CC_ALGO.to_ne_bytes(), b"reno\0\0\0\0"].concat();
    let attributes =
        [(libc::RTA_OIF, &device[..]), (libc::RTA_PREFSRC, source), (libc::RTA_METRICS, &reno)];
    let mut batch = Batch::new();
    batch.add(RTM_NEWROUTE, &[&route[..], &[0; 4]].concat(), &attributes);
    batch
}

/// IPv4 sends only from addresses in the table `local`, unless the socket is transparent. So
/// neither the kernel's reset nor a task's wildcard listener can answer for an outside address.
pub fn catch_ipv4(netlink: BorrowedFd<'_>) -> io::Result<()> {
    let mut batch = everywhere(IPV4, &Ipv4Addr::LOCALHOST.octets());
    // Under AI_ADDRCONFIG, glibc resolves nothing for IPv4 while 127.0.0.1 is the only address.
    let second = [[IPV4, 8, 0, libc::RT_SCOPE_HOST], LOOPBACK_INDEX.to_ne_bytes()];
    batch.add(libc::RTM_NEWADDR, second.as_flattened(), &[(libc::IFA_LOCAL, &[127, 0, 0, 2])]);
    batch.add(RTM_NEWRULE, &rule(IPV4, OUTWARD, 0, 0), &[ONLY_TCP]).send(netlink)?;
    Ok(())
}

/// IPv6 does not check the source, so rules do: unless marked, a packet must come from `::1`.
pub fn catch_ipv6(netlink: BorrowedFd<'_>) -> io::Result<()> {
    let own = Ipv6Addr::LOCALHOST.octets();
    let (first, later) = (0u32.to_ne_bytes(), 1u32.to_ne_bytes());
    let (later, from_own) = ((FRA_PRIORITY, &later[..]), (FRA_SRC, &own[..]));
    let for_own = |table| rule(IPV6, table, 128, FIB_RULE_FIND_SADDR);
    let local = rule(IPV6, RT_TABLE_LOCAL, 0, 0);
    everywhere(IPV6, &own)
        .add(RTM_NEWRULE, &for_own(RT_TABLE_LOCAL), &[later, from_own])
        .add(RTM_NEWRULE, &for_own(OUTWARD), &[later, from_own, ONLY_TCP])
        .add(RTM_NEWRULE, &local, &[later, (FRA_FWMARK, &GATEWAY.to_ne_bytes())])
        .add(RTM_DELRULE, &local, &[(FRA_PRIORITY, &first)])
        .send(netlink)?;
    Ok(())
}

/// Binds a socket of the task's namespace to an outside address, and lets it send from there.
pub fn bind_transparent(socket: &OwnedFd, address: SocketAddr) -> io::Result<()> {
    if address.is_ipv6() {
        set_option(socket, libc::SOL_IPV6, libc::IPV6_TRANSPARENT, 1)?;
        set_option(socket, libc::SOL_SOCKET, libc::SO_MARK, GATEWAY as i32)?;
    } else {
        set_option(socket, libc::SOL_IP, libc::IP_TRANSPARENT, 1)?;
    }
    rustix::net::sockopt::set_tcp_congestion(socket, "reno")?;
    let share = || rustix::net::sockopt::set_socket_reuseaddr(socket, true);
    share()?;
    match rustix::net::bind(socket, &address) {
        // The task listens on this port of every address. Repair mode binds regardless.
        Err(Errno::ADDRINUSE) => {
            set_option(socket, libc::SOL_TCP, libc::TCP_REPAIR, 1)?;
            rustix::net::bind(socket, &address)?;
            set_option(socket, libc::SOL_TCP, libc::TCP_REPAIR, 0)?;
            Ok(share()?)
        }
        result => Ok(result?),
    }
}

/// Whether the host would deliver a packet for `address` to itself.
pub fn is_local_address(address: IpAddr) -> io::Result<bool> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (IPV4, address.octets().to_vec()),
        IpAddr::V6(address) => (IPV6, address.octets().to_vec()),
    };
    let question = [family, 8 * octets.len() as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut batch = Batch::new();
    batch.add(RTM_GETROUTE, &question, &[(libc::RTA_DST, &octets)]);
    match batch.send(netlink::socket()?.as_fd()) {
        Ok(route) => Ok(route.is_none_or(|[.., kind, _, _, _, _]| kind != libc::RTN_UNICAST)),
        // No route at all, as on a host that reaches the world only through a proxy.
        Err(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::ACCESS | Errno::INVAL) => Ok(false),
        Err(Errno::OPNOTSUPP) if address.is_ipv6() => Ok(false),
        Err(error) => Err(error.into()),
    }
}
