//! An entry of `network`, parsed once into a strict type so that matcher and dialler cannot disagree.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::{RequestRule, Requests};

/// A DNS name in lower case, with no trailing dot, that no resolver reads as a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(String);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `parent` with at least one more whole label in front.
    pub(crate) fn is_beneath(&self, parent: &Self) -> bool {
        let front = self.0.strip_suffix(parent.as_str());
        front.is_some_and(|front| front.ends_with('.'))
    }
}

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(legal);
        if name.len() > 253 || !name.split('.').all(label) {
            return Err("a host name is labels of ASCII letters, digits and `-`, joined by dots");
        }
        let last = name.rsplit('.').next().unwrap_or_default();
        let hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        if last.bytes().all(|byte| byte.is_ascii_digit())
            || last.strip_prefix("0x").is_some_and(hex)
        {
            return Err("write an address in full, as in `192.0.2.1:443`");
        }
        Ok(Self(name))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whom a [`Destination`] names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Target {
    Name(HostName),
    /// `*.NAME`: every name beneath it, but not the name itself.
    Beneath(HostName),
    Address(IpAddr),
    /// The host's own loopback.
    Localhost,
    /// The hosts that the user's own client for this tool uses.
    Registry(String),
    /// Every public address.
    Public,
}

/// Where a task may connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub target: Target,
    /// `None` stands for [`Destination::DEFAULT_PORTS`].
    pub port: Option<u16>,
    pub requests: Requests,
}

impl Destination {
    pub(crate) const DEFAULT_PORTS: [u16; 2] = [80, 443];

    pub fn new(target: Target, port: Option<u16>) -> Self {
        Self { target, port, requests: Requests::Usual }
    }

    /// The same hosts and ports, with no word on requests.
    pub fn host(&self) -> Self {
        Self::new(self.target.clone(), self.port)
    }

    /// Whether it is a `registry:TOOL`, and no `publish:TOOL`.
    pub(crate) fn only_downloads(&self) -> bool {
        matches!(self.target, Target::Registry(_)) && self.requests == Requests::Usual
    }

    /// The entry that would grant a connection that was refused. The task chose the name, and must
    /// not get `public` suggested by asking for it.
    pub(crate) fn asked_for(target: &str) -> Option<Self> {
        let to: Self = target.parse().ok()?;
        matches!(to.target, Target::Name(_) | Target::Address(_) | Target::Localhost)
            .then(|| to.host().shortest())
    }

    /// The way that a contract would list one host and port.
    pub(crate) fn shortest(mut self) -> Self {
        match self.target {
            Target::Address(address) if address.is_loopback() => self.target = Target::Localhost,
            Target::Name(_) => {
                self.port = self.port.filter(|port| !Self::DEFAULT_PORTS.contains(port))
            }
            _ => {}
        }
        self
    }

    pub(crate) fn ports(&self) -> &[u16] {
        match &self.port {
            Some(port) => std::slice::from_ref(port),
            None => &Self::DEFAULT_PORTS,
        }
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((method, rest)) = text.split_once(' ') {
            let form = "write METHOD HOST/PATH, as in `GET api.example.com/repos/**`";
            let start = rest.find('/').filter(|_| !rest.contains("://")).ok_or(form)?;
            let (host, path) = rest.split_at(start);
            let host: Self = host.parse()?;
            if matches!(host.target, Target::Public | Target::Registry(_)) {
                return Err(form);
            }
            let requests = Requests::Only(RequestRule::new(method, path)?.into());
            return Ok(Self { requests, ..host });
        }
        if let Some((kind @ ("registry" | "publish"), tool)) = text.split_once(':') {
            let tool = tool.parse::<HostName>().or(Err("name a tool, as in `registry:npm`"))?;
            let requests = if kind == "publish" { Requests::Publish } else { Requests::Usual };
            return Ok(Self { target: Target::Registry(tool.0), port: None, requests });
        }
        if text.contains('/') {
            return Err("write the host alone, with no scheme, path or mask, or METHOD HOST/PATH");
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or("a port is a number from 1 to 65535")?))
            }
            _ => (text, None),
        };
        let target = match format!("{host}:1").parse::<SocketAddr>() {
            Ok(address) => Target::Address(address.ip().to_canonical()),
            Err(_) if host.contains(':') => return Err("put an IPv6 address in brackets"),
            Err(_) => match host.strip_prefix("*.") {
                Some(parent) => Target::Beneath(parent.parse()?),
                None => match host.parse::<HostName>()? {
                    name if name.0 == "public" => Target::Public,
                    name if name.0 == "localhost" => Target::Localhost,
                    name => Target::Name(name),
                },
            },
        };
        if target == Target::Localhost && port.is_none() {
            return Err("name the port, as in `localhost:5432`");
        }
        Ok(Self::new(target, port))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Requests::Only(rule) = &self.requests {
            return f.write_str(&rule.around(self.host()));
        }
        match &self.target {
            Target::Name(name) => write!(f, "{name}"),
            Target::Beneath(name) => write!(f, "*.{name}"),
            Target::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Target::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Target::Localhost => f.write_str("localhost"),
            Target::Registry(tool) if self.requests == Requests::Publish => {
                write!(f, "publish:{tool}")
            }
            Target::Registry(tool) => write!(f, "registry:{tool}"),
            Target::Public => f.write_str("public"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl serde::Serialize for Destination {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
