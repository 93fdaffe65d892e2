//! The operator's upstream proxy, as the supervisor's own environment names it.

use std::ffi::OsStr;
use std::io;
use std::net::IpAddr;

use base64::Engine;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rules::Request;
use crate::contract::{Destination, Target};

const MAX_ANSWER: usize = 16 << 10;

#[derive(Clone)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    exceptions: String,
}

impl Proxies {
    pub fn new<'a>(variable: impl Fn(&str) -> Option<&'a OsStr>) -> Self {
        let first = |names: &[&str]| {
            Some(names.iter().find_map(|name| variable(name))?.to_string_lossy().into_owned())
        };
        Self {
            http: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            exceptions: first(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
        }
    }

    /// Port 80 takes the HTTP proxy, and every other port the HTTPS proxy.
    pub fn choose(&self, request: &Request) -> io::Result<Option<Proxy>> {
        let url = if request.port == 80 { &self.http } else { &self.https };
        let excepted = || self.exceptions.split([',', ' ']).any(|entry| excepts(entry, request));
        let unusable = || io::Error::other("the proxy variable is not an `http://HOST:PORT` URL");
        match url {
            Some(url) if !excepted() => Proxy::parse(url).map(Some).ok_or_else(unusable),
            _ => Ok(None),
        }
    }
}

/// Whether one entry of NO_PROXY covers the request.
fn excepts(entry: &str, request: &Request) -> bool {
    let (network, bits) = entry.split_once('/').unwrap_or((entry, "128"));
    if let (Ok(network), Target::Address(address)) = (network.parse(), &request.target) {
        let differing = match (network, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => u128::from(a.to_bits() ^ b.to_bits()) << 96,
            (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() ^ b.to_bits(),
            _ => return false,
        };
        return bits.parse().is_ok_and(|bits| differing.leading_zeros() >= bits);
    }
    let Ok(Destination { target, port, .. }) = entry.trim_start_matches(['*', '.']).parse() else {
        return entry == "*";
    };
    port.is_none_or(|port| port == request.port)
        && match (&target, &request.target) {
            (Target::Name(parent), Target::Name(name)) if name.is_beneath(parent) => true,
            (listed, wanted) => listed == wanted,
        }
}

pub struct Proxy {
    pub at: Request,
    /// A whole header line, or nothing.
    authorization: String,
}

impl Proxy {
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (user, host) = rest.rsplit_once('@').unwrap_or(("", rest));
        let Destination { target, port, .. } = host.trim_end_matches('/').parse().ok()?;
        let mut authorization = String::new();
        if !user.is_empty() {
            let mut pair: Vec<u8> = percent_decode_str(user).collect();
            if !user.contains(':') {
                pair.push(b':');
            }
            let encoded = base64::engine::general_purpose::STANDARD.encode(pair);
            authorization = format!("Proxy-Authorization: Basic {encoded}\r\n");
        }
        let at = Request { target, port: port.unwrap_or(80) };
        scheme.eq_ignore_ascii_case("http").then_some(Self { at, authorization })
    }

    /// Asks the proxy at the other end of `stream` for a tunnel.
    pub async fn tunnel(&self, stream: &mut TcpStream, request: &Request) -> io::Result<()> {
        let (to, authorization) = (request.destination(), &self.authorization);
        let order = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{authorization}\r\n");
        stream.write_all(order.as_bytes()).await?;
        // Byte by byte, because the server's greeting may follow at once.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\n\r\n")
            && !answer.ends_with(b"\n\n")
            && answer.len() < MAX_ANSWER
        {
            answer.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&answer), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
            (_, Some(code)) => Err(io::Error::other(format!("the proxy answered {code}"))),
            _ => Err(io::Error::other("the proxy did not answer in HTTP")),
        }
    }

    pub fn forwarding(self, request: &Request) -> Forwarding {
        let host = Destination::new(request.target.clone(), None);
        Forwarding { origin: format!("http://{host}"), authorization: self.authorization }
    }
}

/// Plain HTTP through a proxy. Most refuse a tunnel to port 80, so each request names its server.
pub struct Forwarding {
    origin: String,
    authorization: String,
}

impl Forwarding {
    /// The value of `Proxy-Authorization`.
    pub fn credentials(&self) -> Option<&str> {
        Some(self.authorization.split_once(": ")?.1.trim_end())
    }

    /// `head` with the granted server in its first line, and the operator's credentials.
    pub fn rewrite(&self, method: &str, path: &str, head: &[u8]) -> Vec<u8> {
        let Self { origin, authorization } = self;
        let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
        let version = if lines.next().is_some_and(|line| line.ends_with(b"0")) { 0 } else { 1 };
        let path = if path == "*" { "" } else { path.strip_prefix('/').unwrap_or(path) };
        let start = format!("{method} {origin}/{path} HTTP/1.{version}\r\n{authorization}");
        let fields = lines.take_while(|line| !line.is_empty()).flat_map(|line| [line, b"\r\n"]);
        [start.as_bytes()]
            .into_iter()
            .chain(fields)
            .chain([&b"\r\n"[..]])
            .flatten()
            .copied()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::egress::rules::request;

    #[test]
    fn exceptions_are_suffixes_addresses_and_ranges() {
        let direct = |exceptions: &str, to| {
            let variables = |name: &str| match name {
                "HTTPS_PROXY" => Some("proxy.test:3128".as_ref()),
                "no_proxy" => Some(exceptions.as_ref()),
                _ => None,
            };
            Proxies::new(variables).choose(&request(to)).unwrap().is_none()
        };
        for exceptions in ["*", "a.test", ".test", "*.test", "localhost, A.TEST:443"] {
            assert!(direct(exceptions, "a.test:443"), "{exceptions}");
        }
        for exceptions in ["", "est", "b.a.test", "a.test:22", "10.0.0.0/8"] {
            assert!(!direct(exceptions, "a.test:443"), "{exceptions}");
        }
        assert!(direct("", "a.test:80"));
        assert!(direct("10.0.0.0/8", "10.1.2.3:22") && !direct("10.0.0.0/16", "10.1.2.3:22"));
        assert!(direct("10.1.2.3", "10.1.2.3:22") && direct("fd00::/8", "[fd00::1]:22"));
    }

    #[test]
    fn a_proxy_that_is_not_text_is_never_bypassed() {
        let url: &OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"http://proxy\xff:3128");
        let proxies = Proxies::new(|name| (name == "https_proxy").then_some(url));
        assert!(proxies.choose(&request("a.test:443")).is_err());
    }

    #[test]
    fn a_proxy_url_is_plain_http_with_optional_credentials() {
        let proxy = Proxy::parse("HTTP://me:p%40ss@[::1]:8080/").unwrap();
        assert_eq!(proxy.at, request("[::1]:8080"));
        assert_eq!(proxy.authorization, "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
        assert!(Proxy::parse("socks5://proxy.test:1080").is_none());
    }
}
