//! The keys of a `sandbox` block, as written.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::scope::Scope;
use super::yaml::Item;
use super::{Destination, Located, SecretGrant, Target, parse_size, variable_name};
use crate::registries;

/// A `sandbox` block. `None` is an absent key, which differs from an empty list. Paths are as
/// written: relative to the workspace, absolute, or beginning with `~`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SandboxKeys {
    /// `sandbox: off`.
    pub off: Option<Located<()>>,
    pub read: Option<Vec<Located<PathBuf>>>,
    pub write: Option<Vec<Located<PathBuf>>>,
    pub protect: Option<Vec<Located<PathBuf>>>,
    pub hide: Option<Vec<Located<PathBuf>>>,
    pub network: Option<Vec<Located<Destination>>>,
    pub listen: Option<Vec<Located<u16>>>,
    pub sockets: Option<Vec<Located<PathBuf>>>,
    pub devices: Option<Vec<Located<PathBuf>>>,
    pub env: Option<Vec<Located<String>>>,
    pub secrets: Option<Vec<Located<SecretGrant>>>,
    pub git: Option<Located<Git>>,
    pub limits: Option<Located<Limits>>,
}

/// What a task may do to the repository.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Git {
    #[default]
    Read,
    Commit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub timeout: Option<Duration>,
    /// In bytes.
    pub memory: Option<u64>,
    pub processes: Option<u32>,
}

impl SandboxKeys {
    /// `None` when there is no block.
    pub(super) fn read(block: Item, scope: &Scope) -> Option<Self> {
        if block.present()?.is_text() {
            let off = block.choice(&[("off", ())]).map(|()| block.locate(()));
            return Some(Self { off, ..Self::default() });
        }
        Some(block.fields(|keys| {
            let paths = |key| keys.get(key).optional_list(|item| scope.literal_path(item));
            let guarded = |key| keys.get(key).present().map(|list| scope.restrictions(list));
            let git = keys.get("git");
            Self {
                off: None,
                read: paths("read"),
                write: paths("write"),
                protect: guarded("protect"),
                hide: guarded("hide"),
                network: keys.get("network").optional_list(destination),
                listen: keys.get("listen").optional_list(|item| Some(item.locate(port(item)?))),
                sockets: paths("sockets"),
                devices: paths("devices"),
                env: keys.get("env").optional_list(|item| item.parsed_by(variable_name)),
                secrets: keys.get("secrets").optional_list(Item::parsed),
                git: git
                    .choice(&[("read", Git::Read), ("commit", Git::Commit)])
                    .map(|g| git.locate(g)),
                limits: keys.get("limits").present().map(|item| item.locate(Limits::read(item))),
            }
        }))
    }

    /// This block laid over `base`, key by key and limit by limit.
    pub(crate) fn over(&self, base: &Self) -> Self {
        fn pick<T: Clone>(own: &Option<T>, base: &Option<T>) -> Option<T> {
            own.as_ref().or(base.as_ref()).cloned()
        }
        let limits = match (&self.limits, &base.limits) {
            (Some(own), Some(base)) => Some(own.with(own.value.over(base.value))),
            (own, base) => pick(own, base),
        };
        Self {
            off: self.off.clone(),
            read: pick(&self.read, &base.read),
            write: pick(&self.write, &base.write),
            protect: pick(&self.protect, &base.protect),
            hide: pick(&self.hide, &base.hide),
            network: pick(&self.network, &base.network),
            listen: pick(&self.listen, &base.listen),
            sockets: pick(&self.sockets, &base.sockets),
            devices: pick(&self.devices, &base.devices),
            env: pick(&self.env, &base.env),
            secrets: pick(&self.secrets, &base.secrets),
            git: pick(&self.git, &base.git),
            limits,
        }
    }
}

impl Limits {
    fn read(item: Item) -> Self {
        item.fields(|keys| {
            let (timeout, processes) = (keys.get("timeout"), keys.get("processes"));
            let limits = Self {
                timeout: timeout.duration(),
                memory: keys.get("memory").parsed_by(parse_size).map(|size| size.value),
                processes: processes.number(),
            };
            if limits.timeout.is_some_and(|timeout| timeout.is_zero())
                || limits.processes == Some(0)
            {
                item.error("a limit of zero lets nothing run", "leave the key out for no limit");
            }
            limits
        })
    }

    /// Whether memory or processes are limited.
    pub(crate) fn bounds_resources(self) -> bool {
        self.memory.is_some() || self.processes.is_some()
    }

    pub(crate) fn over(self, base: Self) -> Self {
        Self {
            timeout: self.timeout.or(base.timeout),
            memory: self.memory.or(base.memory),
            processes: self.processes.or(base.processes),
        }
    }
}

/// An entry of `network`, whose registry must be a known one.
pub fn destination(item: Item) -> Option<Located<Destination>> {
    let found = item.parsed::<Destination>()?;
    if let Target::Registry(tool) = &found.value.target
        && !registries::is_known(tool)
    {
        item.unknown("registry", tool, Vec::from_iter(registries::names()).into_iter());
    }
    Some(found)
}

pub(super) fn port(item: Item) -> Option<u16> {
    let parse = |text: &str| {
        text.parse::<std::num::NonZeroU16>().or(Err("a port is a number from 1 to 65535"))
    };
    item.parsed_by(parse).map(|port| port.value.get())
}
