//! The host variables that need no grant, from `policies/environment.yaml`.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Lists {
    harmless: Vec<&'static str>,
    certificates: Vec<&'static str>,
}

static LISTS: LazyLock<Lists> = builtin!("environment");

/// Whether every task gets this variable.
pub fn is_harmless(name: &str) -> bool {
    matches_any(&LISTS.harmless, name.as_bytes()) || LISTS.certificates.contains(&name)
}

/// The variables that name a file or directory of CA certificates.
pub fn naming_certificates() -> &'static [&'static str] {
    &LISTS.certificates
}

/// Whether `name` is one of `patterns`, in each of which one `*` may stand for any text.
pub fn matches_any(patterns: &[impl AsRef<str>], name: &[u8]) -> bool {
    patterns.iter().map(|pattern| pattern.as_ref().as_bytes()).any(|pattern| {
        let same = pattern.iter().zip(name).take_while(|(a, b)| a == b && **a != b'*').count();
        match &pattern[same..] {
            [b'*', ending @ ..] => name[same..].ends_with(ending),
            rest => rest.is_empty() && same == name.len(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        let holds = |name: &str| matches_any(&["a*a", "*.jar", "exact"], name.as_bytes());
        assert!(["aa", "a*a", "abba", ".jar", "x.jar", "exact"].into_iter().all(holds));
        assert!(!["", "a", "x.jars", "exac", "exactly"].into_iter().any(holds));
    }

    #[test]
    fn mirrors_are_harmless_and_tokens_proxies_and_ci_files_are_not() {
        assert!(["PATH", "SSL_CERT_FILE", "CARGO_REGISTRIES_X_INDEX"].into_iter().all(is_harmless));
        let others = ["CARGO_REGISTRIES_X_TOKEN", "https_proxy", "GITHUB_ENV", "SSH_AUTH_SOCK"];
        assert!(!others.into_iter().any(is_harmless));
    }
}
