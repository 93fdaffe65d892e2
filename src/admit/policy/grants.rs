//! The authority of one task, still symbolic: nothing here has looked at the disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{AccessKind, Origin, PathRules, SecretSource};
use crate::contract::{Destination, Git, Limits, SecretGrant};
use crate::paths::Within;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Granted<T> {
    pub value: T,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    /// `sandbox: off` or `--unconfined`. Only `limits` and `env` then apply.
    pub unconfined: bool,
    /// Holds something above the ceiling or runs under an approval, so it shares neither /tmp nor
    /// caches with other tasks.
    pub shares_nothing: bool,
    /// The workspace, the contract's keys, the built-in protections and the operator's denials.
    pub paths: PathRules,
    /// What its file actions make. While one is absent, having the name of a secret does not hide it.
    pub makes: Vec<PathBuf>,
    pub network: Vec<Granted<Destination>>,
    /// `--observe network`: public hosts that `network` does not list are reached too, and recorded.
    pub observes_network: bool,
    /// The operator's denials, which beat `network` at the moment of connecting.
    pub denied_network: Vec<Granted<Destination>>,
    /// Names for which the operator accepts a loopback, private or link-local answer.
    pub private_network: Vec<Destination>,
    /// More destinations, which may be on any address. Only Pinfold's own jobs have any.
    pub any_address: Vec<Destination>,
    pub listen: Vec<Granted<u16>>,
    pub sockets: Vec<Granted<PathBuf>>,
    pub devices: Vec<Granted<PathBuf>>,
    /// Host variables to pass in, beside the built-in harmless list.
    pub env: Vec<Granted<String>>,
    /// The operator's denials, which beat the harmless list too.
    pub denied_env: Vec<String>,
    /// What the relay puts into the task's requests.
    pub secrets: Vec<Granted<SecretGrant>>,
    /// Those of them that the operator keeps elsewhere than in a variable, by name.
    pub secret_sources: BTreeMap<String, SecretSource>,
    pub git: Git,
    /// The lines of `agent.protected_paths`. What a declared task has written there can be committed.
    pub agent_protected: Vec<Origin>,
    pub limits: Limits,
}

impl Grants {
    /// Whether the task may connect to anything outside its sandbox.
    pub fn has_network(&self) -> bool {
        self.observes_network || !self.network.is_empty()
    }

    /// Whether the task's variable `name` is a placeholder.
    pub fn brokers(&self, name: &str) -> bool {
        self.secrets.iter().any(|secret| !secret.value.is_login() && secret.value.name == name)
    }

    /// Whether a task may read `path` of the workspace, if git does not track it.
    pub fn lets_read(&self, workspace: &Path, path: &Path) -> bool {
        path.is_within(workspace) && (self.unconfined || self.paths.allows(path, AccessKind::Read))
    }
}
