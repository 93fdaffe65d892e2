//! The tools that `registry:TOOL` can name, from `policies/registries.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

/// A package manager, and how to find the hosts that it uses.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Client {
    #[serde(default)]
    aliases: Vec<&'static str>,
    #[serde(default)]
    with: Vec<&'static str>,
    /// A shell script.
    pub probe: String,
    /// The same, for hosts that only an upload goes to.
    pub upload_probe: Option<String>,
    /// What an install sends beside GET and HEAD, as `METHOD /PATH`.
    #[serde(default)]
    pub requests: Vec<&'static str>,
}

static CLIENTS: LazyLock<BTreeMap<&'static str, Client>> = builtin!("registries");

/// Every name that may follow `registry:`.
pub fn names() -> impl Iterator<Item = &'static str> {
    CLIENTS.iter().flat_map(|(name, client)| client.aliases.iter().chain([name]).copied())
}

pub fn is_known(tool: &str) -> bool {
    clients(tool).next().is_some()
}

/// The clients whose hosts `registry:TOOL` stands for, by their own names.
pub fn clients(tool: &str) -> impl Iterator<Item = (&'static str, &'static Client)> + use<> {
    let found = CLIENTS.iter().find(|(name, it)| **name == tool || it.aliases.contains(&tool));
    let names = found.into_iter().flat_map(|(name, client)| [name].into_iter().chain(&client.with));
    names.map(|name| (*name, &CLIENTS[name]))
}

/// Whether two tools have a client in common, as `yarn` and `npm` do.
pub fn overlap(one: &str, other: &str) -> bool {
    clients(one).any(|(name, _)| clients(other).any(|(it, _)| it == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_names_lead_to_clients() {
        let of = |tool| clients(tool).map(|(name, _)| name).collect::<Vec<_>>();
        assert_eq!(of("poetry"), ["pip"]);
        assert_eq!(of("yarn"), ["yarn", "npm"]);
        assert!(of("nmp").is_empty());
        assert!(names().all(|name| !of(name).is_empty()));
    }
}
