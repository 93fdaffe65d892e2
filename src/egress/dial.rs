//! Reaches the real host behind a granted request.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Namespace;
use super::names::{Found, Resolver, classify};
use super::ports::loopbacks;
use super::proxy::{Forwarding, Proxies};
use super::rules::{Refusal, Request, Rules};
use crate::contract::Target;

/// How long one address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// How many addresses of one name are dialled.
const MAX_ATTEMPTS: usize = 16;
/// Behind a proxy, the host's resolver often cannot answer for outside names.
const PROXIED_LOOK_UP: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unreachable(#[from] io::Error),
}

pub struct Dialer {
    pub rules: Rules,
    pub proxies: Proxies,
    pub resolver: Resolver,
}

impl Dialer {
    /// Resolves once, and dials only addresses from that answer which the rules have passed.
    pub async fn dial(
        &self,
        request: &Request,
    ) -> Result<(TcpStream, Option<Forwarding>), Failure> {
        let is_local = match request.target {
            Target::Address(address) => address.is_loopback() || address.is_unspecified(),
            _ => request.target == Target::Localhost,
        };
        let Some(proxy) = (if is_local { None } else { self.proxies.choose(request)? }) else {
            let addresses = self.permitted(request, self.find(request).await?)?;
            return Ok((first_to_answer(addresses).await?, None));
        };
        // The proxy chooses among the addresses, so every one must pass.
        if let Ok(Ok(found)) = timeout(PROXIED_LOOK_UP, self.find(request)).await {
            found.into_iter().try_for_each(|(ip, own)| self.rules.address(request, ip, own))?;
        }
        let reach = async {
            let found = self.find(&proxy.at).await?;
            first_to_answer(found.iter().map(|(ip, _)| (*ip, proxy.at.port).into()).collect()).await
        };
        let mut stream =
            reach.await.map_err(|error| io::Error::other(format!("proxy: {error}")))?;
        if request.port == 80 {
            return Ok((stream, Some(proxy.forwarding(request))));
        }
        proxy.tunnel(&mut stream, request).await?;
        Ok((stream, None))
    }

    async fn find(&self, request: &Request) -> io::Result<Vec<Found>> {
        match &request.target {
            Target::Name(name) => self.resolver.resolve(name).await,
            Target::Address(address) => Ok(vec![classify(*address)?]),
            _ => Ok(loopbacks(request.port).map(|address| (address.ip(), true)).into()),
        }
    }

    fn permitted(&self, request: &Request, found: Vec<Found>) -> Result<Vec<SocketAddr>, Refusal> {
        let (mut permitted, mut refusal) = (Vec::new(), Ok(()));
        for (address, own) in found {
            match self.rules.address(request, address, own) {
                Ok(()) => permitted.push(SocketAddr::new(address, request.port)),
                refused => refusal = refusal.and(refused),
            }
        }
        if permitted.is_empty() { refusal.map(|()| permitted) } else { Ok(permitted) }
    }
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut untried, mut attempts, mut failure) =
        (addresses.into_iter().take(MAX_ATTEMPTS), JoinSet::new(), None);
    loop {
        match untried.next() {
            Some(address) => _ = attempts.spawn_local(connect(outside(address), address)),
            None if attempts.is_empty() => {
                return Err(failure.unwrap_or(io::ErrorKind::HostUnreachable.into()));
            }
            None => {}
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
            Ok(Some(Ok(Err(error)))) => failure = failure.or(Some(error)),
            _ => {}
        }
    }
}

/// A socket in the supervisor's own network.
pub fn outside(address: SocketAddr) -> io::Result<OwnedFd> {
    Ok(crate::sandbox::loopback::socket(address.is_ipv6())?)
}

pub async fn connect(socket: io::Result<OwnedFd>, address: SocketAddr) -> io::Result<TcpStream> {
    TcpSocket::from_std_stream(socket?.into()).connect(address).await
}

/// Connects to a port on a sandbox's loopback, whichever family its server chose.
pub async fn inward(namespace: &dyn Namespace, port: u16) -> io::Result<TcpStream> {
    let [v4, v6] = loopbacks(port);
    let attempt = async |address| {
        let stream = TcpStream::from_std(super::start_connecting(namespace, address)?)?;
        stream.writable().await?;
        stream.take_error()?.map_or(Ok(stream), Err)
    };
    match attempt(v4).await {
        Err(error) => attempt(v6).await.map_err(|_| error),
        stream => stream,
    }
}
