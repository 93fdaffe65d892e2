//! Whether one entry of `network` includes another.

use super::{Destination, Requests, Target};
use crate::address::is_public;

fn includes(wide: &Target, narrow: &Target) -> bool {
    match (wide, narrow) {
        (Target::Public, Target::Address(address)) => is_public(*address),
        (Target::Public, Target::Localhost) => false,
        (Target::Public, _) => true,
        (Target::Beneath(parent), Target::Name(name)) => name.is_beneath(parent),
        (Target::Beneath(parent), Target::Beneath(name)) => {
            name == parent || name.is_beneath(parent)
        }
        _ => wide == narrow,
    }
}

impl Destination {
    /// Whether consent to this is consent to all of `grant`. `public` with no port consents to
    /// every port.
    pub(crate) fn covers(&self, grant: &Self) -> bool {
        let any_port = |to: &Self| to.target == Target::Public && to.port.is_none();
        let has_ports =
            !any_port(grant) && grant.ports().iter().all(|port| self.ports().contains(port));
        let has_requests = match (&self.requests, &grant.requests) {
            (Requests::Only(wide), Requests::Only(narrow)) => wide.covers(narrow),
            (Requests::Only(_), _) => false,
            (Requests::Usual, Requests::Publish) => self.target == Target::Public,
            _ => true,
        };
        includes(&self.target, &grant.target) && (any_port(self) || has_ports) && has_requests
    }

    /// Whether denying this leaves nothing of `grant`. A denial with no port is of every port.
    pub(crate) fn rules_out(&self, grant: &Self) -> bool {
        includes(&self.target, &grant.target)
            && self.port.is_none_or(|port| grant.ports() == [port])
            && (self.requests != Requests::Publish || grant.requests == Requests::Publish)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both(wide: &str, narrow: &str) -> (bool, bool) {
        let (wide, narrow): (Destination, _) = (wide.parse().unwrap(), narrow.parse().unwrap());
        (wide.covers(&narrow), wide.rules_out(&narrow))
    }

    #[test]
    fn public_holds_names_and_registries_but_nothing_private() {
        for grant in ["a.test", "*.a.test:22", "registry:npm", "public", "8.8.8.8:53"] {
            assert_eq!(both("public", grant), (true, true), "{grant}");
        }
        for grant in ["localhost:80", "127.0.0.1:80", "10.0.0.1:80", "[::ffff:10.0.0.1]:80"] {
            assert_eq!(both("public", grant), (false, false), "{grant}");
        }
    }

    #[test]
    fn a_wildcard_holds_whole_labels_beneath_it() {
        assert_eq!(both("*.a.test", "b.a.test"), (true, true));
        assert_eq!(both("*.a.test", "*.b.a.test"), (true, true));
        assert_eq!(both("*.a.test", "a.test"), (false, false));
        assert_eq!(both("*.a.test", "ba.test"), (false, false));
    }

    #[test]
    fn consent_is_to_the_default_ports_and_denial_is_of_all() {
        assert_eq!(both("a.test", "a.test:22"), (false, true));
        assert_eq!(both("a.test:443", "a.test"), (false, false));
    }

    #[test]
    fn a_rule_holds_narrower_rules_and_downloads_are_not_uploads() {
        let covers = |wide, narrow| both(wide, narrow).0;
        assert!(covers("a.test", "GET a.test/x") && covers("* a.test/**", "PUT a.test/*/b/**"));
        assert!(!covers("GET a.test/**", "a.test") && !covers("GET a.test/**", "* a.test/x"));
        assert!(
            !covers("GET a.test/*", "GET a.test/**") && !covers("GET a.test/x", "GET a.test/*")
        );
        assert_eq!(both("registry:npm", "publish:npm"), (false, true));
        assert_eq!(both("publish:npm", "registry:npm"), (true, false));
    }

    #[test]
    fn a_damaged_grant_is_refused_or_shown_as_what_it_means() {
        let grants = [
            "*.A.test:8080",
            "a.test.",
            "192.0.2.1:443",
            "[::ffff:192.0.2.1]:1",
            "[2001:db8::1]",
            "localhost:5432",
            "registry:npm",
            "public:22",
            "publish:npm",
            "GET a.test:8443/a/*/b%2Fc/**",
        ];
        crate::fuzz::text(&grants, 20_000, |text| {
            let Ok(grant) = text.parse::<Destination>() else { return false };
            assert_eq!(grant.to_string().parse().as_ref(), Ok(&grant));
            assert!(grant.covers(&grant));
            true
        });
    }
}
