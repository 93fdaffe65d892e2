//! What the host's resolver files would do to a task that has no root of its own.

use std::fs;

use super::rules::{NameGrant, Rules};
use crate::contract::HostName;

/// Sources of names that fail or pass on a name that they do not know, when they cannot reach
/// their daemon.
const HARMLESS_SOURCES: [&str; 8] = [
    "files",
    "myhostname",
    "mymachines",
    "resolve",
    "[!UNAVAIL=return]",
    "mdns4_minimal",
    "mdns_minimal",
    "[NOTFOUND=return]",
];

/// The words of each line of a file in `/etc`.
fn lines(name: &str) -> Vec<Vec<String>> {
    let text = fs::read(format!("/etc/{name}")).unwrap_or_default();
    let words = |line: &str| {
        let line = line.split('#').next().unwrap_or_default();
        line.split_whitespace().map(str::to_owned).collect()
    };
    String::from_utf8_lossy(&text).lines().map(words).collect()
}

fn values<'a>(lines: &'a [Vec<String>], key: &str) -> impl Iterator<Item = &'a String> {
    lines
        .iter()
        .filter(move |words| words.first().is_some_and(|it| it == key))
        .flat_map(|words| &words[1..])
}

/// Whether a granted name might not be asked of the gateway, by UDP and as it is written.
pub fn would_mislead(rules: &Rules) -> bool {
    if rules.allowed.is_empty() {
        return false;
    }
    let is_listed = |name: &String| {
        name.parse().is_ok_and(|name: HostName| rules.name(&name) == Ok(NameGrant::ByName))
    };
    let is_unusual = |option: &String| {
        option == "use-vc"
            || option.starts_with("ndots:") && option != "ndots:0" && option != "ndots:1"
    };
    let services = lines("nsswitch.conf");
    let mut sources = values(&services, "hosts:").peekable();
    let asks_dns = sources.peek().is_none()
        || sources
            .find(|it| !HARMLESS_SOURCES.contains(&it.as_str()))
            .is_some_and(|it| it == "dns");
    !asks_dns
        || values(&lines("resolv.conf"), "options").any(is_unusual)
        || lines("hosts").iter().flat_map(|words| words.iter().skip(1)).any(is_listed)
}

/// The names by which the host's files make a task's resolver ask for more than it was told to.
pub struct LocalNames {
    pub own: String,
    /// What is tried after a name that does not exist.
    pub domains: Vec<String>,
}

impl LocalNames {
    pub fn read() -> Self {
        let own = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let settings = lines("resolv.conf");
        let listed = values(&settings, "search").chain(values(&settings, "domain"));
        let domains = listed.map(String::as_str).chain(own.split_once('.').map(|(_, rest)| rest));
        Self { domains: domains.map(|it| it.trim_matches('.').to_lowercase()).collect(), own }
    }

    /// The names of which `name` could be such a second try.
    pub fn stems<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.domains
            .iter()
            .filter_map(|domain| name.strip_suffix(domain.as_str())?.strip_suffix('.'))
    }
}
