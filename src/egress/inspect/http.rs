//! Reads the head of an HTTP/1 request: whom it asks for, and where it ends.
//!
//! Whatever two servers could frame differently is refused, since a second request could hide in it.

use httparse::{EMPTY_HEADER, Request, Status};

const MAX_HEADERS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked,
}

pub struct Head<'a> {
    pub method: &'a str,
    /// The path and query, without the scheme and host that a request may put before them.
    pub path: &'a str,
    /// Every host that the request names, without the port.
    pub hosts: Vec<&'a str>,
    pub body: Body,
    /// Whether another protocol may follow.
    pub upgrades: bool,
}

impl<'a> Head<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = Request::new(&mut headers);
        let lines = || bytes.split_inclusive(|byte| *byte == b'\n');
        let mixed = lines().any(|line| line.ends_with(b"\r\n") != bytes.ends_with(b"\r\n"));
        if mixed || request.parse(bytes) != Ok(Status::Complete(bytes.len())) {
            return None;
        }
        let values = |name: &str| -> Option<Vec<&'a str>> {
            let named = request.headers.iter().filter(|each| each.name.eq_ignore_ascii_case(name));
            named.map(|header| str::from_utf8(header.value).ok()).collect()
        };
        let body = match (&values("content-length")?[..], &values("transfer-encoding")?[..]) {
            ([], []) => Body::Length(0),
            ([length], []) if !length.starts_with('+') => Body::Length(length.parse().ok()?),
            ([], [coding]) if coding.eq_ignore_ascii_case("chunked") && request.version? == 1 => {
                Body::Chunked
            }
            _ => return None,
        };
        let (method, target) = (request.method?, request.path?);
        let (authority, path) = match target.split_once("://") {
            _ if method == "CONNECT" => (Some(target), ""),
            _ if target.starts_with('/') || target == "*" => (None, target),
            Some((_, rest)) => {
                let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                (Some(authority), path)
            }
            None => return None,
        };
        let hosts = values("host")?.into_iter().chain(authority).map(without_port).collect();
        let upgrades = method == "CONNECT" || !values("upgrade")?.is_empty();
        Some(Self { method, path, hosts, body, upgrades })
    }
}

fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}

/// The size that the line before a chunk states.
pub fn chunk_size(line: &[u8]) -> Option<u64> {
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Some(size),
        _ => None,
    }
}
