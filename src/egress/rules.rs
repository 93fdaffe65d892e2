//! Decides which names and addresses a task may reach. Nothing here touches the network.

use std::net::{IpAddr, SocketAddr};

use crate::address::{is_public, unwrapped};
use crate::admit::policy::{Granted, Grants};
use crate::contract::{Destination, HostName, Target};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("not granted")]
    Unlisted,
    #[error("the operator's policy denies {0}")]
    Denied(Destination),
    #[error("{0} is private or the host's own, so the operator must allow this host by name")]
    Inward(IpAddr),
}

/// One host and port that a task asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// A name, an address or the host's loopback.
    pub target: Target,
    pub port: u16,
}

impl Request {
    pub fn destination(&self) -> Destination {
        Destination::new(self.target.clone(), Some(self.port))
    }

    fn is_in<'a>(&self, list: impl IntoIterator<Item = &'a Destination>) -> bool {
        let wanted = self.destination();
        list.into_iter().any(|entry| entry.covers(&wanted))
    }
}

impl From<SocketAddr> for Request {
    fn from(address: SocketAddr) -> Self {
        Self { target: Target::Address(address.ip().to_canonical()), port: address.port() }
    }
}

/// How a name is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameGrant {
    AsPublic,
    ByName,
}

pub struct Rules {
    pub allowed: Vec<Destination>,
    /// Where the network is observed, what would be allowed otherwise.
    listed: Option<Vec<Destination>>,
    denied: Vec<Destination>,
    /// Names that may resolve to an address that is not public.
    inward: Vec<Destination>,
}

impl Rules {
    pub fn new(grants: &Grants, registries: &[Destination]) -> Self {
        let values = |list: &[Granted<Destination>]| -> Vec<_> {
            list.iter().map(|granted| granted.value.host()).collect()
        };
        let named = grants.private_network.iter().filter(|entry| entry.target != Target::Public);
        let mut allowed = [&values(&grants.network), registries].concat();
        let listed = grants.observes_network.then(|| allowed.clone());
        if listed.is_some() {
            allowed.push(Destination::new(Target::Public, None));
        }
        Self {
            allowed,
            listed,
            denied: values(&grants.denied_network),
            inward: named.chain(registries).cloned().collect(),
        }
    }

    /// Whether `request` passes only because the network is observed.
    pub fn only_observes(&self, request: &Request) -> bool {
        self.listed.as_ref().is_some_and(|listed| !request.is_in(listed))
    }

    fn not_denied(&self, wanted: &Destination) -> Result<(), Refusal> {
        let denial = self.denied.iter().find(|entry| entry.rules_out(wanted));
        denial.map_or(Ok(()), |entry| Err(Refusal::Denied(entry.clone())))
    }

    /// Whether the name is granted on any port.
    pub fn name(&self, name: &HostName) -> Result<NameGrant, Refusal> {
        let wanted = |port| Destination::new(Target::Name(name.clone()), port);
        self.not_denied(&wanted(None))?;
        let entries = self.allowed.iter().filter(|entry| entry.covers(&wanted(entry.port)));
        let grant = |entry: &Destination| match entry.target {
            Target::Public => NameGrant::AsPublic,
            _ => NameGrant::ByName,
        };
        entries.map(grant).max().ok_or(Refusal::Unlisted)
    }

    pub fn request(&self, request: &Request) -> Result<(), Refusal> {
        self.not_denied(&request.destination())?;
        if request.is_in(&self.allowed) { Ok(()) } else { Err(Refusal::Unlisted) }
    }

    /// Whether a granted request may be served from `address`, which is `own` if it is the host's.
    pub fn address(&self, request: &Request, address: IpAddr, own: bool) -> Result<(), Refusal> {
        let (port, inner) = (Some(request.port), unwrapped(address));
        let local = (inner.is_loopback() || inner.is_unspecified()).then_some(Target::Localhost);
        for target in [Target::Address(address), Target::Address(inner)].into_iter().chain(local) {
            self.not_denied(&Destination::new(target, port))?;
        }
        let permitted = if is_public(address) {
            !own
        } else {
            // The ceiling let such an entry through only with the operator's consent.
            Request::from(SocketAddr::new(address, request.port)).is_in(&self.allowed)
        };
        let permitted = permitted || request.target == Target::Localhost;
        if permitted || request.is_in(&self.inward) {
            Ok(())
        } else {
            Err(Refusal::Inward(address))
        }
    }

    /// Whether the server may be asked for any site at all, so that nothing need be read.
    pub fn is_open(&self, request: &Request) -> bool {
        self.denied.is_empty() && !self.binds_name(request)
    }

    /// Whether the request rests on its name, which every message must then repeat.
    fn binds_name(&self, request: &Request) -> bool {
        let public = self.allowed.iter().filter(|entry| entry.target == Target::Public);
        matches!(request.target, Target::Name(_)) && !request.is_in(public)
    }

    /// Whether a TLS server name or HTTP `Host`, or the lack of one, suits the connection.
    pub fn accepts_claim(&self, request: &Request, claim: Option<&str>) -> bool {
        let Some(claim) = claim else { return !self.binds_name(request) };
        match claim.parse().map(Target::Name) {
            Ok(target) if self.binds_name(request) => target == request.target,
            Ok(target) => self.not_denied(&Destination::new(target, Some(request.port))).is_ok(),
            Err(_) => {
                let address = claim.trim_start_matches('[').trim_end_matches(']');
                !self.binds_name(request) && address.parse::<IpAddr>().is_ok()
            }
        }
    }
}

#[cfg(test)]
impl Rules {
    pub fn of(allowed: &str, denied: &str, inward: &str) -> Self {
        let list = |text: &str| text.split_whitespace().map(|each| each.parse().unwrap()).collect();
        Self { allowed: list(allowed), listed: None, denied: list(denied), inward: list(inward) }
    }
}

#[cfg(test)]
pub fn request(text: &str) -> Request {
    let Destination { target, port, .. } = text.parse().unwrap();
    Request { target, port: port.unwrap() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_resolves_when_any_port_of_it_is_granted() {
        let rules = Rules::of("a.test:22 *.b.test", "x.b.test y.b.test:80", "");
        let name = |name: &str| rules.name(&name.parse().unwrap());
        for listed in ["a.test", "A.TEST.", "c.d.b.test", "y.b.test"] {
            assert_eq!(name(listed), Ok(NameGrant::ByName), "{listed}");
        }
        for unlisted in ["b.test", "ab.test", "x.a.test", "a.test.c.test"] {
            assert_eq!(name(unlisted), Err(Refusal::Unlisted), "{unlisted}");
        }
        assert!(matches!(name("x.b.test"), Err(Refusal::Denied(_))));
    }

    #[test]
    fn a_request_needs_its_port_and_no_denial() {
        let rules = Rules::of("a.test b.test:22 192.0.2.1:25", "a.test:80", "");
        let passes = |text| rules.request(&request(text)).is_ok();
        assert!(["a.test:443", "b.test:22", "192.0.2.1:25"].map(passes) == [true; 3]);
        assert!(["a.test:80", "a.test:22", "b.test:443", "192.0.2.2:25"].map(passes) == [false; 4]);
    }

    #[test]
    fn public_is_every_port_of_public_addresses_only() {
        let rules = Rules::of("public", "", "");
        let passes = |text| rules.request(&request(text)).is_ok();
        assert!(["a.test:9418", "192.0.2.1:22", "[2001:db8::1]:443"].map(passes) == [true; 3]);
        assert!(["10.0.0.1:80", "[64:ff9b::a00:1]:80", "localhost:80"].map(passes) == [false; 3]);
    }

    #[test]
    fn an_inward_answer_needs_the_operators_word() {
        let rules = Rules::of("a.test b.test 10.0.0.9:80", "192.0.2.7 localhost:443", "b.test");
        let passes = |to, address: &str, own| {
            rules.address(&request(to), address.parse().unwrap(), own).is_ok()
        };
        assert!(passes("a.test:80", "192.0.2.1", false));
        assert!(!passes("a.test:80", "192.0.2.1", true));
        assert!(!passes("a.test:80", "::ffff:10.0.0.1", false));
        assert!(passes("a.test:80", "10.0.0.9", false));
        assert!(passes("b.test:80", "127.0.0.1", true));
        assert!(!passes("b.test:443", "127.0.0.1", true));
        assert!(!passes("b.test:80", "64:ff9b::192.0.2.7", false));
    }

    #[test]
    fn a_claim_must_repeat_a_listed_name_and_avoid_a_denied_one() {
        let (listed, public) =
            (Rules::of("a.test b.test", "", ""), Rules::of("public", "b.test", ""));
        let claims = [Some("A.test."), Some("b.test"), Some("192.0.2.1"), Some("a.test\0"), None];
        let judge =
            |rules: &Rules, to| claims.map(|claim| rules.accepts_claim(&request(to), claim));
        assert_eq!(judge(&listed, "a.test:443"), [true, false, false, false, false]);
        assert_eq!(judge(&public, "192.0.2.1:443"), [true, false, true, false, true]);
    }
}
