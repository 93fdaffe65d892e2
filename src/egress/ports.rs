//! Listeners on the two loopbacks: the host's for `listen`, the task's for `localhost:PORT` and
//! for bridges.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::dial::outside;
use super::rules::{Request, Rules};
use super::{Bridge, Error, Namespace, Setup};
use crate::contract::{Destination, Target};

const BACKLOG: i32 = 4096;

/// Where a port's connections go.
#[derive(Clone)]
pub enum PortTarget {
    /// From the task to the host's loopback.
    Host(Request),
    /// From the task to another sandbox.
    Sandbox(Arc<dyn Namespace>),
    /// From the host to the task.
    Task,
}

pub struct Port {
    pub listener: TcpListener,
    pub number: u16,
    pub leads_to: PortTarget,
}

pub fn loopbacks(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

/// Each address on the task's loopback that leads elsewhere. A bridge beats a host port.
pub fn outbound_ports(
    bridges: &[Bridge],
    allowed: &[Destination],
) -> Vec<(SocketAddr, PortTarget)> {
    let mut outbound_ports = Vec::new();
    for bridge in bridges {
        outbound_ports
            .extend(loopbacks(bridge.port).map(|at| (at, PortTarget::Sandbox(bridge.to.clone()))));
    }
    for entry in allowed {
        for &port in entry.ports() {
            let addresses = match entry.target {
                Target::Localhost => loopbacks(port).to_vec(),
                Target::Address(ip) if ip.is_loopback() => vec![(ip, port).into()],
                Target::Address(ip) if ip.is_unspecified() => loopbacks(port).to_vec(),
                _ => continue,
            };
            let leads_to = PortTarget::Host(Request { target: entry.target.clone(), port });
            outbound_ports.extend(addresses.into_iter().map(|at| (at, leads_to.clone())));
        }
    }
    outbound_ports.sort_by_key(|(at, _)| *at);
    outbound_ports.dedup_by_key(|(at, _)| *at);
    outbound_ports
}

/// With no `task`, its broker sees the outbound connections, and they need no listeners.
pub fn open(
    setup: &Setup<'_>,
    rules: &Rules,
    task: Option<&dyn Namespace>,
) -> Result<Vec<Port>, Error> {
    let mut published: Vec<_> = setup.grants.listen.iter().map(|port| port.value).collect();
    published.sort_unstable();
    published.dedup();
    let mut wanted = outbound_ports(setup.bridges, &rules.allowed);
    check_apart(&wanted, &published)?;
    if !setup.dry {
        wanted.extend(published.into_iter().flat_map(loopbacks).map(|at| (at, PortTarget::Task)));
    }
    listen_all(wanted, task)
}

pub fn check_apart(outbound: &[(SocketAddr, PortTarget)], published: &[u16]) -> Result<(), Error> {
    let both = outbound.iter().find(|(at, _)| published.contains(&at.port()));
    both.map_or(Ok(()), |(at, _)| Err(Error::BothWays(at.port())))
}

pub fn listen_all(
    wanted: Vec<(SocketAddr, PortTarget)>,
    task: Option<&dyn Namespace>,
) -> Result<Vec<Port>, Error> {
    let mut ports = Vec::new();
    for (at, leads_to) in wanted {
        let (on_host, port) = (matches!(leads_to, PortTarget::Task), at.port());
        let socket = match task {
            _ if on_host => outside(at),
            Some(task) => task.socket(at.is_ipv6()),
            None => continue,
        };
        match socket.and_then(|socket| listen(socket, at)) {
            Ok(listener) => ports.push(Port { listener, number: port, leads_to }),
            Err(cause) if lacks_ipv6(at.ip(), &cause) => {}
            Err(cause) if on_host => return Err(Error::Listen { port, cause }),
            Err(cause) => return Err(Error::Bridge { port, cause }),
        }
    }
    Ok(ports)
}

fn lacks_ipv6(address: IpAddr, error: &io::Error) -> bool {
    address.is_ipv6() && error.kind() != io::ErrorKind::AddrInUse
}

fn listen(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpListener> {
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
