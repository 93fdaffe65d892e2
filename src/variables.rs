//! The host variables that need no grant, from `policies/environment.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::glob::matches_any;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Lists {
    harmless: Vec<&'static str>,
    switches: BTreeMap<&'static str, Vec<&'static str>>,
    certificates: Vec<&'static str>,
}

pub static LISTS: LazyLock<Lists> = builtin!("environment");

/// Whether every task gets this variable.
pub fn is_harmless(name: &str) -> bool {
    matches_any(&LISTS.harmless, name.as_bytes()) || LISTS.certificates.contains(&name)
}

/// The profile whose tool takes a setting from this variable. Every task gets it while its value is
/// only a switch.
pub fn profile_of_setting(name: &str) -> Option<&'static str> {
    let found = LISTS.switches.iter().find(|(_, names)| matches_any(names, name.as_bytes()));
    found.map(|(profile, _)| *profile)
}

/// The variables that name a file or directory of CA certificates.
pub fn naming_certificates() -> &'static [&'static str] {
    &LISTS.certificates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_are_harmless_and_tokens_proxies_and_ci_files_are_not() {
        assert!(["PATH", "SSL_CERT_FILE", "CARGO_REGISTRIES_X_INDEX"].into_iter().all(is_harmless));
        let others = ["CARGO_REGISTRIES_X_TOKEN", "https_proxy", "GITHUB_ENV", "SSH_AUTH_SOCK"];
        assert!(!others.into_iter().any(is_harmless));
    }
}
