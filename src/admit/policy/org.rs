//! The denials of an Ota policy pack, `.ota/org-policy.yaml`. A pack can only refuse and narrow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::operator_file::denials;
use super::{
    Access, AccessKind, Denied, Granted, Grants, Origin, PathRule, PatternRule, Priority, absolute,
};
use crate::contract::plan::{Lane, Node, Plan, Safety, Subject};
use crate::contract::yaml::{Fields, Item};
use crate::contract::{Destination, Located, Location, Target};

/// Whether each effect is denied, by its key, and `external_state.TOKEN` for a token.
type Decisions = BTreeMap<String, Located<bool>>;

#[derive(Clone, Debug, Default)]
pub(super) struct OrgPolicy {
    /// `effects.mode: strict`: an effect with no rule is denied.
    strict: Option<Location>,
    tasks: Decisions,
    safe_tasks: Decisions,
    /// A demand for evidence of safety, which no declaration alone can meet.
    assurance: Option<Location>,
    /// Tasks and workflows whose replay inputs must be pinned.
    pinned: Vec<Located<Subject>>,
    protected: Vec<Located<PathBuf>>,
    patterns: Vec<PatternRule>,
    /// With a read-only root, all that can be written.
    writable: Option<Located<Vec<PathBuf>>>,
    /// With `network.default: deny`, all that can be reached.
    reachable: Option<Located<Vec<Destination>>>,
}

const NETWORK_KINDS: [&str; 6] = [
    "network",
    "dependency_hydration",
    "container_image_hydration",
    "service_readiness",
    "integration_test",
    "tool_bootstrap",
];

/// Sections that advise or supply values, and so deny nothing.
const ADVISORY: [&str; 9] = [
    "required_sections",
    "required_files",
    "exports",
    "version_policy",
    "strict_versions",
    "env",
    "provisioning",
    "adapter_bootstrap",
    "backend_environment",
];

impl OrgPolicy {
    pub fn read(top: Item, workspace: &Path, home: &Path) -> Self {
        let mut pack = Self::default();
        top.fields(|keys| {
            keys.accept(&["version", "metadata"]);
            keys.get("policies").fields(|keys| {
                keys.accept(&ADVISORY);
                keys.get("effects").fields(|keys| pack.read_effects(keys));
                keys.get("agent").fields(|keys| pack.read_agent(keys));
                keys.get("replay_inputs")
                    .fields(|keys| keys.get("identity").fields(|keys| pack.read_pinned(keys)));
                keys.get("sandbox").fields(|keys| {
                    keys.get("filesystem")
                        .fields(|keys| pack.read_filesystem(keys, workspace, home));
                    keys.get("network").fields(|keys| pack.read_network(keys));
                });
            });
        });
        pack
    }

    fn read_effects(&mut self, keys: &Fields) {
        let mode = keys.get("mode");
        let strict = mode.choice(&[("compatibility", false), ("strict", true)]);
        self.strict = (strict == Some(true)).then(|| mode.at().clone());
        self.tasks = keys.get("tasks").fields(decisions);
        self.safe_tasks = keys.get("safe_tasks").fields(decisions);
    }

    fn read_agent(&mut self, keys: &Fields) {
        keys.accept(&["require_safe_tasks", "require_writable_paths"]);
        let claims = keys.get("claim_assurance");
        for family in claims.entries() {
            let demands_evidence = family.fields(|keys| {
                keys.accept(&["required_coverage", "on_insufficient"]);
                keys.get("minimum_status").choice(&[
                    ("supported", true),
                    ("unknown", false),
                    ("contradicted", false),
                ])
            });
            if family.key() == "agent_safety" && demands_evidence == Some(true) {
                self.assurance = Some(family.at().clone());
            }
        }
    }

    fn read_pinned(&mut self, keys: &Fields) {
        let named = |item: Item| item.key().to_owned();
        let tasks = keys.get("tasks").entries().map(|task| task.locate(Subject::Task(named(task))));
        let workflows =
            keys.get("workflows").entries().map(|flow| flow.locate(Subject::Workflow(named(flow))));
        self.pinned = tasks.chain(workflows).collect();
    }

    fn read_filesystem(&mut self, keys: &Fields, workspace: &Path, home: &Path) {
        let path = |item: Item| {
            item.path().map(|path| item.locate(absolute(&path.value, workspace, home)))
        };
        (self.protected, self.patterns) =
            denials(keys.get("protected_paths"), Access::Protect, workspace, home);
        let (mode, listed) = (keys.get("repo_root_mode"), keys.get("writable_paths"));
        let read_only = mode.choice(&[("read_only", true), ("writable", false)]);
        let writable = listed.list(|item| path(item).map(|path| path.value));
        if read_only.unwrap_or(!writable.is_empty()) {
            self.writable = Some(mode.locate(writable));
        }
    }

    fn read_network(&mut self, keys: &Fields) {
        let default = keys.get("default");
        let denies = default.choice(&[("deny", true), ("allow", false)]);
        let targets = keys.get("outbound_targets").list(|item| {
            item.fields(|keys| {
                keys.accept(&["destination_shape", "destination_constraint"]);
                let kinds =
                    [("host", Some(false)), ("domain", Some(true)), ("service_alias", None)];
                let (kind, value) = (keys.get("kind").required().choice(&kinds), keys.get("value"));
                let (is_domain, named) = (kind??, value.required().parsed::<Destination>()?.value);
                let beneath = match &named.target {
                    Target::Name(name) if is_domain => Some(Target::Beneath(name.clone())),
                    _ => None,
                };
                Some([beneath.map(|target| Destination::new(target, named.port)), Some(named)])
            })
        });
        if denies.unwrap_or(!targets.is_empty()) {
            self.reachable =
                Some(default.locate(targets.into_iter().flatten().flatten().collect()));
        }
    }

    /// Narrows `grants`, and returns what narrowing cannot mend.
    pub fn apply(&self, plan: &Plan, node: &Node, grants: &mut Grants) -> Vec<Denied> {
        let mut denied = self.denied_effects(node, grants);
        let mut deny = |what: &str, by: &Option<Location>| {
            denied.push(Denied { what: what.to_owned(), by: by.clone() })
        };
        if self.assurance.is_some() && plan.lane == Lane::Agent && node.safety == Safety::Declared {
            deny("be run by an agent on its declaration of safety alone", &self.assurance);
        }
        let this = Subject::Task(node.name.clone());
        for rule in
            self.pinned.iter().filter(|rule| rule.value == this || rule.value == plan.subject)
        {
            deny("run without a check of its replay inputs, which Pinfold does not make", &rule.at);
        }
        let bounds = self.protected.iter().map(|path| &path.at);
        let mut bounds = bounds
            .chain(self.writable.iter().map(|w| &w.at))
            .chain(self.reachable.iter().map(|r| &r.at));
        if grants.unconfined
            && let Some(bound) = bounds.next()
        {
            deny("run with no sandbox", bound);
        }
        if let Some(reachable) = &self.reachable {
            if grants.observes_network {
                deny("reach unlisted hosts under --observe network", &reachable.at);
            }
            for outside in narrow_network(grants, &reachable.value) {
                deny(&format!("connect to {outside}"), &reachable.at);
            }
        }
        if let Some(writable) = &self.writable {
            narrow_writes(
                grants,
                &plan.workspace,
                &writable.value,
                &Origin::of_policy(&writable.at),
            );
        }
        grants
            .paths
            .extend(self.protected.iter().map(|entry| PathRule::denial(Access::Protect, entry)));
        grants.paths.names_mut().add(self.patterns.iter().cloned());
        denied
    }

    fn denied_effects(&self, node: &Node, grants: &Grants) -> Vec<Denied> {
        let is_registry = |to: &Granted<Destination>| to.value.only_downloads();
        let network = match node.effects.network_kind.as_deref() {
            _ if grants.observes_network => Some("network"),
            Some("broad") => Some("network"),
            Some(kind) => Some(kind),
            None if grants.network.is_empty() => None,
            None if grants.network.iter().all(is_registry) => Some("dependency_hydration"),
            None => Some("network"),
        };
        let network = network.map(|kind| (kind.to_owned(), kind));
        let state = node.effects.external_state.iter();
        let state =
            state.map(|token| (format!("external_state.{token}"), "external_state_default"));
        let scopes = [&self.safe_tasks, &self.tasks];
        let scopes = &scopes[usize::from(node.safety != Safety::Declared)..];
        let judge = |(effect, fallback): (String, &str)| {
            let by =
                match scopes.iter().find_map(|scope| scope.get(&effect).or(scope.get(fallback))) {
                    Some(rule) => rule.at.clone().filter(|_| rule.value),
                    None => self.strict.clone(),
                };
            by.is_some().then(|| Denied { what: format!("have the effect `{effect}`"), by })
        };
        network.into_iter().chain(state).filter_map(judge).collect()
    }
}

fn decisions(keys: &Fields) -> Decisions {
    let decide = |prefix: &str, item: Item| {
        let denies = item.choice(&[("allow", false), ("warn", false), ("deny", true)])?;
        Some((format!("{prefix}{}", item.key()), item.locate(denies)))
    };
    keys.accept(&["adapter_state", "adapter_state_default"]);
    let fixed = NETWORK_KINDS.into_iter().chain(["external_state_default"]);
    let mut found: Decisions = fixed.filter_map(|key| decide("", keys.get(key))).collect();
    found.extend(
        keys.get("external_state").entries().filter_map(|item| decide("external_state.", item)),
    );
    found
}

/// Cuts each grant down to the targets that it holds, and returns those that hold none.
fn narrow_network(grants: &mut Grants, reachable: &[Destination]) -> Vec<Destination> {
    let mut outside = Vec::new();
    for grant in std::mem::take(&mut grants.network) {
        if reachable.iter().any(|target| target.rules_out(&grant.value)) {
            grants.network.push(grant);
            continue;
        }
        let before = grants.network.len();
        let held = reachable.iter().filter(|target| grant.value.covers(target));
        grants
            .network
            .extend(held.map(|to| Granted { value: to.clone(), origin: grant.origin.clone() }));
        if grants.network.len() == before {
            outside.push(grant.value);
        }
    }
    outside
}

/// Leaves writable, of the workspace, only what was writable and lies in one of `writable`.
fn narrow_writes(grants: &mut Grants, workspace: &Path, writable: &[PathBuf], origin: &Origin) {
    let inherits_write = |path: &&PathBuf| {
        grants
            .paths
            .nearest(path)
            .is_some_and(|rule| rule.access >= Access::Write && rule.path != **path)
    };
    // Naming a path would lift a rule that matches its name, and a pack can only take away.
    let kept = writable
        .iter()
        .filter(inherits_write)
        .filter(|path| grants.paths.allows(path, AccessKind::Write));
    let rule =
        |path| PathRule::new(path, Access::WriteIfExists, Priority::Contract, origin.clone());
    let kept: Vec<_> = BTreeSet::from_iter(kept.cloned()).into_iter().map(rule).collect();
    grants.paths.update(|rule| {
        let is_listed = writable.iter().any(|path| rule.path.starts_with(path));
        if rule.access.writes() && rule.path.starts_with(workspace) && !is_listed {
            (rule.access, rule.origin) = (Access::Read, origin.clone());
        }
    });
    grants.paths.extend(kept);
}
