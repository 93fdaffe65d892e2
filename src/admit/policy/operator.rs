//! What the operator consents to and forbids, over every policy file together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::org::OrgPolicy;
use super::secret_source::SecretPolicy;
use super::{Access, Capability, Denied, Origin, PatternRule, Protection, SecretSource};
use crate::admit::gate::Reason;
use crate::contract::plan::{Node, NodeKind};
use crate::contract::{Destination, Located, Location, SecretGrant, Target};
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::paths::Within;
use crate::pattern;

/// Everything that the operator has said about one workspace. Paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct Operator {
    /// Every ceiling that was stated. A grant must be under all of them.
    pub(super) ceilings: Vec<Ceiling>,
    pub(super) allowed: Vec<Allowance>,
    pub(super) deny: Deny,
    pub(super) secrets: Vec<SecretPolicy>,
    pub(super) org: Vec<OrgPolicy>,
    /// The policy and signer files, which no task may change.
    pub(crate) files: Vec<PathBuf>,
    pub waived: BTreeSet<Guarantee>,
    /// `--observe network`.
    pub observes_network: bool,
    /// `sha256:` over every policy file that was read, in their order. `None` when there is none.
    pub hash: Option<String>,
    /// The allowed-signers files of each group.
    pub approvers: BTreeMap<String, Vec<PathBuf>>,
    /// The refusals of which one stops an agent.
    pub stop_on: Vec<Reason>,
    /// The commands that tell the operator of a refused host or a request.
    pub notify: Vec<Vec<String>>,
    /// Each place where a policy was looked for, whether or not one was there.
    pub places: Vec<PathBuf>,
    /// What was written and has no effect.
    pub notes: Vec<String>,
}

/// Lists of what may be granted. `None` is a key that was not written.
#[derive(Clone, Debug, Default)]
pub(super) struct Consent {
    pub read: Option<Vec<PathBuf>>,
    pub write: Option<Vec<PathBuf>>,
    pub network: Option<Vec<Destination>>,
    pub listen: Option<Vec<u16>>,
    pub sockets: Option<Vec<PathBuf>>,
    pub devices: Option<Vec<PathBuf>>,
    pub env: Option<Vec<String>>,
    pub secrets: Option<Vec<SecretGrant>>,
    pub unconfined: Option<bool>,
}

#[derive(Clone, Debug)]
pub(super) struct Ceiling {
    pub consent: Consent,
    /// From a file that tasks could have written, so it can lower the ceiling and never raise it.
    pub only_lowers: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Allowance {
    /// `None` is every task, and `exec`.
    pub tasks: Option<Vec<String>>,
    pub consent: Consent,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Deny {
    pub tasks: Vec<Located<String>>,
    pub read: Vec<Located<PathBuf>>,
    pub write: Vec<Located<PathBuf>>,
    /// The entries of `read` and `write` that have wildcards.
    pub patterns: Vec<PatternRule>,
    pub network: Vec<Located<Destination>>,
    pub env: Vec<Located<String>>,
}

static DEFAULT_CEILING: LazyLock<Consent> = LazyLock::new(|| {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Written {
        network: Vec<String>,
    }
    let written: LazyLock<Written> = builtin!("ceiling");
    let parse = |entry: &String| entry.parse().expect("policies/ceiling.yaml lists destinations");
    Consent { network: Some(written.network.iter().map(parse).collect()), ..Consent::default() }
});

impl Consent {
    /// `None` when no key speaks of this kind of capability.
    fn covers(&self, capability: &Capability) -> Option<bool> {
        // Consent to a tree is no consent to what is protected inside it.
        let under = |list: &Option<Vec<PathBuf>>,
                     path: &Path,
                     lifted_protection: &Option<Protection>| {
            let names_it =
                |entry: &Path| lifted_protection.as_ref().is_none_or(|p| entry.is_within(&p.path));
            Some(list.as_ref()?.iter().any(|entry| path.is_within(entry) && names_it(entry)))
        };
        match capability {
            Capability::Read { path, lifted_protection } => under(
                &self.read,
                path,
                lifted_protection,
            )
            .max(under(&self.write, path, lifted_protection)),
            Capability::Write { path, lifted_protection } => {
                under(&self.write, path, lifted_protection)
            }
            Capability::Socket(path) => under(&self.sockets, path, &None),
            Capability::Device(path) => under(&self.devices, path, &None),
            Capability::Network(to) => {
                Some(self.network.as_ref()?.iter().any(|entry| entry.covers(to)))
            }
            Capability::Listen(port) => Some(self.listen.as_ref()?.contains(port)),
            Capability::Env(name) => Some(self.env.as_ref()?.contains(name)),
            Capability::Secret(grant) => {
                Some(self.secrets.as_ref()?.iter().any(|entry| entry.covers(grant)))
            }
            Capability::Unconfined => self.unconfined,
        }
    }
}

impl Operator {
    /// Whether a contract may grant this by itself.
    pub fn is_under_ceiling(&self, capability: &Capability, workspace: &Path) -> bool {
        let stated = |only_lowers| {
            let ceilings =
                self.ceilings.iter().filter(|ceiling| ceiling.only_lowers == only_lowers);
            ceilings.filter_map(|ceiling| ceiling.consent.covers(capability)).min()
        };
        capability.is_basic(workspace)
            || stated(false).or_else(|| DEFAULT_CEILING.covers(capability)) == Some(true)
                && stated(true) != Some(false)
    }

    /// The hosts that any contract may grant by itself.
    pub fn ceiling_network(&self, workspace: &Path, host: &Host) -> Vec<Destination> {
        let stated = self.ceilings.iter().map(|ceiling| &ceiling.consent);
        let listed = stated.chain([&*DEFAULT_CEILING]).flat_map(|all| all.network.iter().flatten());
        let is_open = |to: &&Destination| {
            let wanted = Capability::Network((*to).clone());
            self.is_under_ceiling(&wanted, workspace) && self.forbids(&wanted, host).is_none()
        };
        Vec::from_iter(BTreeSet::from_iter(listed.filter(is_open).cloned()))
    }

    fn allowances(&self, node: &Node) -> impl Iterator<Item = &Consent> {
        let names_it =
            |tasks: &Vec<String>| node.kind != NodeKind::Command && tasks.contains(&node.label());
        let applies = move |allowance: &&Allowance| allowance.tasks.as_ref().is_none_or(names_it);
        self.allowed.iter().filter(applies).map(|allowance| &allowance.consent)
    }

    /// Whether an `allow` entry consents to this for `node`.
    pub fn allows(&self, node: &Node, capability: &Capability) -> bool {
        self.allowances(node).any(|consent| consent.covers(capability) == Some(true))
    }

    /// Whether an `allow` entry for `node` lists exactly `path`.
    pub(super) fn names(&self, node: &Node, path: &Path) -> bool {
        let lists = self.allowances(node).flat_map(|consent| [&consent.read, &consent.write]);
        lists.flatten().flatten().any(|entry| entry == path)
    }

    /// What rules `capability` out altogether. A grant that is only wider than a denial is narrowed.
    pub fn forbids(&self, capability: &Capability, host: &Host) -> Option<Denied> {
        let is_pinfolds_own = match capability {
            Capability::Read { path, .. } => path.is_within(&host.state),
            Capability::Write { path, .. } => {
                [&host.state, &host.config, Path::new(Host::SYSTEM_CONFIG)]
                    .iter()
                    .any(|own| path.is_within(own))
            }
            _ => false,
        };
        let by = self
            .deny
            .rules_out(capability)
            .or_else(|| self.keeps_from_host(capability))
            .cloned()
            .or_else(|| self.deny.pattern_against(capability))
            .or(is_pinfolds_own.then_some(None))?;
        Some(Denied { what: capability.to_string(), by })
    }

    /// The line that gives a secret its only hosts, if `capability` would take it to another. A
    /// task that saw the variable could take it anywhere.
    fn keeps_from_host(&self, capability: &Capability) -> Option<&Option<Location>> {
        let (name, to) = match capability {
            Capability::Secret(grant) => (&grant.name, Some(&grant.to)),
            Capability::Env(name) => (name, None),
            _ => return None,
        };
        let lists_it = |hosts: &Vec<Destination>| {
            to.is_some_and(|to| hosts.iter().any(|host| host.covers(to)))
        };
        let mut policies = self.secrets.iter().filter(|policy| policy.name == *name);
        policies.find(|policy| !policy.hosts.as_ref().is_none_or(lists_it)).map(|policy| &policy.at)
    }

    /// The source that the last policy to name one gives the secret.
    pub(super) fn source(&self, name: &str) -> Option<(String, SecretSource)> {
        let mut policies = self.secrets.iter().rev().filter(|policy| policy.name == name);
        policies.find_map(|policy| Some((name.to_owned(), policy.source.clone()?)))
    }

    /// The hosts that an `allow` entry names for `node`, which may be on private addresses.
    pub(super) fn named_hosts(&self, node: &Node) -> impl Iterator<Item = &Destination> {
        let listed = self.allowances(node).flat_map(|consent| consent.network.iter().flatten());
        listed.filter(|to| {
            matches!(to.target, Target::Name(_) | Target::Beneath(_) | Target::Address(_))
        })
    }
}

impl Deny {
    fn pattern_against(&self, capability: &Capability) -> Option<Option<Location>> {
        // A granted file has no tree for `*.pem` to start in, so its own name is tried.
        let covers = |it: &PatternRule, path: &Path| {
            let in_base = path.file_name().map(|name| it.base.join(name));
            it.covers(path)
                || it.is_bare() && in_base.is_some_and(|named| it.matches(&pattern::names(&named)))
        };
        let found = self.patterns.iter().find(|it| match capability {
            Capability::Read { path, .. } => it.rule.access == Access::Hide && covers(it, path),
            Capability::Write { path, .. }
            | Capability::Socket(path)
            | Capability::Device(path) => covers(it, path),
            other => *other == Capability::Unconfined,
        })?;
        Some(if let Origin::Line(at) = &found.rule.origin { Some(at.clone()) } else { None })
    }

    fn rules_out(&self, capability: &Capability) -> Option<&Option<Location>> {
        fn find<T>(list: &[Located<T>], test: impl Fn(&T) -> bool) -> Option<&Option<Location>> {
            list.iter().find(|entry| test(&entry.value)).map(|entry| &entry.at)
        }
        let hidden = |path: &Path| find(&self.read, |denied| path.is_within(denied));
        match capability {
            Capability::Read { path, .. } => hidden(path),
            Capability::Write { path, .. }
            | Capability::Socket(path)
            | Capability::Device(path) => {
                hidden(path).or_else(|| find(&self.write, |denied| path.is_within(denied)))
            }
            Capability::Network(to) => find(&self.network, |denied| denied.rules_out(to)),
            Capability::Env(name) => find(&self.env, |denied| denied == name),
            Capability::Secret(grant) => find(&self.env, |denied| *denied == grant.name)
                .or_else(|| find(&self.network, |denied| denied.rules_out(&grant.to))),
            Capability::Listen(_) => None,
            // With no sandbox, nothing would hold these.
            Capability::Unconfined => find(&self.read, |_| true)
                .or_else(|| find(&self.write, |_| true))
                .or_else(|| find(&self.network, |_| true))
                .or_else(|| find(&self.env, |_| true)),
        }
    }
}
