//! From what a node asks for and what the operator says, to what the node gets.

use std::path::PathBuf;

use super::paths::{RuleBuilder, RuleCache, absolute};
use super::{
    Access, Capability, Granted, Grants, Operator, Origin, PathRule, PathRules, Priority,
    Protections,
};
use crate::contract::plan::{Node, NodeKind, Plan};
use crate::contract::{Command, Destination, Located, Location, Requests, Target};
use crate::host::Host;
use crate::paths::Within;

/// One node's grants, with what stands in their way.
#[derive(Clone, Debug)]
pub struct Derived {
    pub grants: Grants,
    pub objections: Violations,
    /// Its paths without the contract's `protect` and `hide`, if it has its own and so differs.
    pub(super) own_paths: Option<PathRules>,
}

#[derive(Clone, Debug)]
pub struct Violations {
    /// Above the ceiling, and consented to by no policy or flag. Only trust admits these.
    pub needs_trust: Vec<Granted<Capability>>,
    pub denied: Vec<Denied>,
}

/// Something that the operator forbids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denied {
    /// Completes "may not".
    pub what: String,
    /// The line of policy, or `None` for a rule of Pinfold's own.
    pub by: Option<Location>,
}

/// The policy of every node of `plan`, in the order of its nodes.
pub fn derive(plan: &Plan, operator: &Operator, host: &Host) -> Vec<Derived> {
    let context = Context { plan, operator, host, protections: Protections::of(plan) };
    let cache = &mut RuleCache::default();
    let mut all = Vec::with_capacity(plan.nodes.len());
    for node in &plan.nodes {
        let mut derived = context.derive(node, |rules| rules.into_rules(cache));
        if !node.also_protect.is_empty() || !node.also_hide.is_empty() {
            let alone = Node { also_protect: Vec::new(), also_hide: Vec::new(), ..node.clone() };
            let alone = context.derive(&alone, |rules| rules.into_rules(cache));
            derived.own_paths = Some(alone.grants.paths);
        }
        all.push(derived);
    }
    all
}

/// The path rules that `node` would have in `plan`.
pub fn paths_of(plan: &Plan, node: &Node, operator: &Operator, host: &Host) -> PathRules {
    let context = Context { plan, operator, host, protections: Protections::of(plan) };
    context.derive(node, |rules| rules.into_rules(&mut RuleCache::default())).grants.paths
}

/// What [`derive`] would hold against each node, without the cost of settling its paths.
pub fn objections(plan: &Plan, operator: &Operator, host: &Host) -> Vec<Violations> {
    let context = Context { plan, operator, host, protections: Protections::of(plan) };
    plan.nodes
        .iter()
        .map(|node| context.derive(node, |_| PathRules::default()).objections)
        .collect()
}

struct Context<'a> {
    plan: &'a Plan,
    operator: &'a Operator,
    host: &'a Host,
    protections: Protections<'a>,
}

impl<'a> Context<'a> {
    fn derive(
        &'a self,
        node: &'a Node,
        into_rules: impl FnOnce(RuleBuilder<'a>) -> PathRules,
    ) -> Derived {
        let builder = RuleBuilder::gather(self.plan, node, self.host, &self.protections);
        let mut asked: Vec<_> =
            builder.grants().map(|rule| self.path_capability(rule, &builder)).collect();
        let consented: Vec<_> = asked.iter().filter_map(|ask| self.consented(node, ask)).collect();
        let mut grants = self.grants(node, into_rules(builder));
        grants.paths.update(|rule| {
            if rule.access.grants() && consented.contains(&rule.path) {
                rule.priority = Priority::Consent;
            }
        });
        asked.extend(other_capabilities(&grants));
        if let Some(off) = &node.sandbox.off {
            // Nothing else means anything beside it.
            asked = vec![Granted {
                value: Capability::Unconfined,
                origin: off.at.clone().map_or(Origin::Flag, Origin::Line),
            }];
        }

        let mut denied = self.denied(node, &asked);
        for org in &self.operator.org {
            denied.extend(org.apply(self.plan, node, &mut grants));
        }
        // Consent to a login for downloads must not let a contract publish with it.
        let has_login =
            grants.secrets.iter().any(|it| matches!(it.value.to.target, Target::Registry(_)));
        let (mut asked, under): (Vec<_>, Vec<_>) = asked
            .into_iter()
            .partition(|asked| !self.operator.is_under_ceiling(&asked.value, &self.plan.workspace));
        // A secret leaves nothing in the task's caches that another task must not see.
        grants.shares_nothing =
            asked.iter().any(|asked| !matches!(asked.value, Capability::Secret(_)));
        asked.extend(under.into_iter().filter(|asked| {
            has_login && matches!(&asked.value, Capability::Network(to) if to.requests == Requests::Publish)
        }));
        asked.retain(|asked| {
            asked.origin != Origin::Flag && !self.operator.allows(node, &asked.value)
        });
        Derived { grants, objections: Violations { needs_trust: asked, denied }, own_paths: None }
    }

    /// The path of a grant that the operator typed or must accept.
    fn consented(&self, node: &Node, ask: &Granted<Capability>) -> Option<PathBuf> {
        let (Capability::Read { path, .. } | Capability::Write { path, .. }) = &ask.value else {
            return None;
        };
        let is_operators = ask.origin == Origin::Flag || !ask.value.is_basic(&self.plan.workspace);
        (is_operators || self.operator.names(node, path)).then(|| path.clone())
    }

    fn path_capability(&self, rule: &PathRule, builder: &RuleBuilder) -> Granted<Capability> {
        let path = rule.path.clone();
        let value = match rule.access {
            Access::Read => {
                // A task sees a repository with its credentials removed, but a rule that reaches
                // into a hidden one shows the files as they are.
                let raw = self.protections.repository(&path).filter(|_| builder.hides(&path));
                Capability::Read {
                    lifted_protection: self.protections.against_reading(&path).or(raw),
                    path,
                }
            }
            _ => Capability::Write {
                lifted_protection: self.protections.against_writing(&path),
                path,
            },
        };
        Granted { value, origin: rule.origin.clone() }
    }

    fn grants(&self, node: &Node, mut paths: PathRules) -> Grants {
        self.add_denials(&mut paths);
        let (keys, deny) = (&node.sandbox, &self.operator.deny);
        let resolve = |path: &PathBuf| absolute(path, &self.plan.workspace, &self.host.home);
        let is_secret = |path: &PathBuf| self.protections.against_reading(path).is_some();
        let network = granted(node, &keys.network, Clone::clone);
        let typed_names = network
            .iter()
            .filter(|to| {
                to.origin == Origin::Flag
                    && matches!(to.value.target, Target::Name(_) | Target::Address(_))
            })
            .map(|to| &to.value);
        let secrets = granted(node, &keys.secrets, Clone::clone);
        let mut env = granted(node, &keys.env, Clone::clone);
        // `env.vars` may grant a variable to every task, and this one has asked not to see it.
        env.retain(|name| secrets.iter().all(|secret| secret.value.name != name.value));
        Grants {
            unconfined: keys.off.is_some(),
            shares_nothing: false,
            paths,
            makes: node
                .commands
                .iter()
                .flat_map(|it| &it.makes)
                .map(resolve)
                .filter(is_secret)
                .flat_map(|path| [Command::draft_of(&path), path])
                .collect(),
            any_address: Vec::new(),
            private_network: self
                .operator
                .named_hosts(node)
                .chain(typed_names)
                .map(Destination::host)
                .collect(),
            network,
            observes_network: self.operator.observes_network && keys.off.is_none(),
            denied_network: (deny.network.iter())
                .map(|to| Granted { value: to.value.clone(), origin: Origin::of_policy(&to.at) })
                .collect(),
            listen: granted(node, &keys.listen, Clone::clone),
            sockets: granted(node, &keys.sockets, resolve),
            devices: granted(node, &keys.devices, resolve),
            env,
            secret_sources: secrets
                .iter()
                .filter_map(|it| self.operator.source(&it.value.name))
                .collect(),
            secrets,
            denied_env: deny.env.iter().map(|name| name.value.clone()).collect(),
            git: keys.git.as_ref().map(|git| git.value).unwrap_or_default(),
            agent_protected: (self.plan.agent_protected.iter())
                .filter_map(|it| it.at.clone().map(Origin::Line))
                .collect(),
            limits: keys.limits.as_ref().map(|limits| limits.value).unwrap_or_default(),
        }
    }

    fn add_denials(&self, paths: &mut PathRules) {
        let workspace = &self.plan.workspace;
        let granted = paths.all().iter().filter(|rule| rule.access.grants());
        let trees = granted.map(|rule| &rule.path).filter(|path| !path.is_within(workspace));
        let mut patterns = self.operator.deny.patterns.clone();
        // The operator's `*.pem` holds in every tree that the task is granted.
        for pattern in &self.operator.deny.patterns {
            if pattern.is_bare() {
                patterns.extend(trees.clone().map(|tree| pattern.rebased(tree)));
            }
        }
        paths.names_mut().add(patterns);
        paths.extend(self.denied_paths());
    }

    fn denied_paths(&self) -> Vec<PathRule> {
        let (deny, files) = (&self.operator.deny, &self.operator.files);
        (deny.read.iter().map(|entry| PathRule::denial(Access::Hide, entry)))
            .chain(deny.write.iter().map(|entry| PathRule::denial(Access::Protect, entry)))
            .chain(files.iter().map(|file| PathRule::denial(Access::Protect, &file.clone().into())))
            .collect()
    }

    fn denied(&self, node: &Node, asked: &[Granted<Capability>]) -> Vec<Denied> {
        let names_it = |task: &&Located<String>| {
            node.kind != NodeKind::Command
                && (task.value == node.name || task.value == node.label())
        };
        let by_name = self.operator.deny.tasks.iter().filter(names_it);
        let by_name = by_name.map(|task| Denied { what: "run".to_owned(), by: task.at.clone() });
        by_name
            .chain(asked.iter().filter_map(|asked| self.operator.forbids(&asked.value, self.host)))
            .collect()
    }
}

fn granted<T, U>(
    node: &Node,
    key: &Option<Vec<Located<T>>>,
    value: impl Fn(&T) -> U,
) -> Vec<Granted<U>> {
    let grant = |entry: &Located<T>| Granted {
        value: value(&entry.value),
        origin: Origin::of_key(node, &entry.at),
    };
    key.iter().flatten().map(grant).collect()
}

fn other_capabilities(grants: &Grants) -> impl Iterator<Item = Granted<Capability>> {
    fn each<T: Clone>(
        list: &[Granted<T>],
        capability: fn(T) -> Capability,
    ) -> impl Iterator<Item = Granted<Capability>> {
        list.iter().map(move |entry| Granted {
            value: capability(entry.value.clone()),
            origin: entry.origin.clone(),
        })
    }
    each(&grants.network, Capability::Network)
        .chain(each(&grants.listen, Capability::Listen))
        .chain(each(&grants.sockets, Capability::Socket))
        .chain(each(&grants.devices, Capability::Device))
        .chain(each(&grants.env, Capability::Env))
        .chain(each(&grants.secrets, Capability::Secret))
}
