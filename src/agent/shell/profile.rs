//! What a known agent needs to work in the shell, from `policies/agents.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::contract::{Destination, suggestion};
use crate::disk;
use crate::host::Host;
use crate::profiles::ProfileContext;

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::AgentProfile);
/// A larger file of settings is left out.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    network: Vec<&'static str>,
    env: Vec<&'static str>,
    dir: &'static str,
    moved_by: Option<&'static str>,
    login: Vec<&'static str>,
    read: Vec<&'static str>,
    copied: BTreeMap<&'static str, Vec<&'static str>>,
}

static PROFILES: LazyLock<BTreeMap<&str, Profile>> = builtin!("agents");

impl Profile {
    /// The error suggests a name.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        PROFILES.get(name).ok_or_else(|| suggestion(name, PROFILES.keys().copied()))
    }

    pub fn network(&self) -> impl Iterator<Item = Destination> {
        self.network.iter().map(|to| to.parse().expect("policies/agents.yaml lists destinations"))
    }

    pub fn variables(&self) -> impl Iterator<Item = String> {
        self.env.iter().chain(&self.moved_by).map(|name| (*name).to_owned())
    }

    pub fn readable(&self, host: &Host) -> impl Iterator<Item = PathBuf> {
        self.read.iter().map(|name| self.place(host, name)).filter(|path| path.exists())
    }

    pub fn writable(&self, host: &Host) -> impl Iterator<Item = PathBuf> {
        self.login.iter().map(|name| self.place(host, name)).filter(|path| path.is_file())
    }

    fn place(&self, host: &Host, name: &str) -> PathBuf {
        let moved = self.moved_by.and_then(|variable| host.variable(variable));
        match (moved, name.strip_prefix("~/")) {
            (Some(dir), beside) => host.cwd.join(dir).join(beside.unwrap_or(name)),
            (None, Some(beside)) => host.home.join(beside),
            (None, None) => host.home.join(self.dir).join(name),
        }
    }

    /// Adds the copies, except where a rule or the operator has decided about the real file.
    pub(super) fn add_to(&self, ctx: &mut ProfileContext) {
        for (name, keys) in &self.copied {
            let path = self.place(ctx.host, name);
            if ctx.grants.paths.nearest(&path).is_none()
                && let Some(content) = ctx.locate(&path).and_then(|real| copy_of(&real, keys))
            {
                ctx.out.file(&path, content, ORIGIN);
            }
        }
    }
}

fn copy_of(path: &Path, keys: &[&str]) -> Option<Vec<u8>> {
    let whole = disk::read(path, MAX_BYTES).ok()?;
    if keys.is_empty() {
        return Some(whole);
    }
    let mut object: Map<String, Value> = serde_json::from_slice(&whole).ok()?;
    object.retain(|key, _| keys.contains(&key.as_str()));
    serde_json::to_vec(&object).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_names_its_hosts_on_the_tls_port() {
        for profile in PROFILES.values() {
            assert!(profile.network().count() > 0);
            assert!(profile.network().all(|to| to.port == Some(443)));
        }
    }
}
