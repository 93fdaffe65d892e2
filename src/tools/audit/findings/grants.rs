//! Findings that one node's own grants and commands show.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::{Draft, Rule, Severity};
use crate::admit::policy::{Capability, Granted, Grants, Origin};
use crate::contract::plan::NodeId;
use crate::contract::{Destination, Location, Requests, SecretGrant, Target};
use crate::receipt::Remedy;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::prose::{code, in_full, listed};
use crate::tools::audit::reach::{Secret, egress, is_open, line, sharing};

type Place = (Arc<str>, u32, u32);

fn place(at: &Location) -> Place {
    (at.file.clone(), at.line, at.column)
}

pub(super) fn find(analysis: &ContractAnalysis) -> Vec<Draft> {
    let derived = analysis.derived(analysis.whole.inherited);
    let hosts_at = derived.grants.network.iter().map(|it| &it.origin);
    let asks_at = derived.objections.needs_trust.iter().map(|it| &it.origin);
    let inherited = hosts_at.chain(asks_at).filter_map(line).map(place).collect();
    let mut drafts = Vec::new();
    for id in analysis.actors() {
        let node = Subject { analysis, id, agents: analysis.is_agents(id), inherited: &inherited };
        let secrets = analysis.secrets(id);
        let exposure = node.exposed_secret(&secrets);
        // That a secret needs consent is no news beside its exposure.
        let told = secrets.iter().filter(|_| exposure.is_some()).filter_map(|it| it.at).map(place);
        let told: HashSet<_> = told.collect();
        let is_news = |it: &Draft| {
            it.severity == Severity::High
                || it.at.as_ref().is_none_or(|at| !told.contains(&place(at)))
        };
        drafts.extend(node.hosts().chain(node.above_ceiling().filter(is_news)));
        drafts
            .extend([exposure, node.brokered_secret(), node.remote_script()].into_iter().flatten());
    }
    drafts
}

struct Subject<'a> {
    analysis: &'a ContractAnalysis<'a>,
    id: NodeId,
    agents: bool,
    /// The lines of the contract's own block.
    inherited: &'a HashSet<Place>,
}

impl Subject<'_> {
    fn words(&self) -> String {
        let name = code(self.analysis.name(self.id));
        if self.agents && self.id != self.analysis.whole.shell {
            format!("{name}, which agents may run,")
        } else {
            name
        }
    }

    /// A line is one finding, however many tasks have it.
    fn of_line(
        &self,
        rule: Rule,
        severity: Severity,
        thing: String,
        origin: &Origin,
        does: &str,
    ) -> Draft {
        let at = line(origin);
        let is_inherited = at.is_some_and(|at| self.inherited.contains(&place(at)));
        let subject = if is_inherited {
            "Every task that inherits this line".to_owned()
        } else {
            self.words()
        };
        Draft {
            is_inherited,
            cause: at.map(|at| format!("{at}:{} {thing}", at.column)),
            thing: Some(thing),
            at: at.cloned(),
            ..Draft::new(rule, severity, Some(self.id), format!("{subject} {does}."))
        }
    }

    fn exposed_secret(&self, secrets: &[Secret]) -> Option<Draft> {
        let Self { analysis, id, agents, .. } = *self;
        let (grants, at) = (analysis.grants(id), secrets.first()?.at);
        let (subject, names) = (self.words(), listed(secrets.iter().map(|it| &it.name)));
        let way_out = match grants.unconfined {
            true => Some("any host, as it has no sandbox".to_owned()),
            false => egress(grants).next().map(|_| listed(egress(grants))),
        };
        let is_grave = agents || grants.unconfined || egress(grants).any(is_open);
        let (variables, files): (Vec<_>, Vec<_>) = (secrets.iter().map(|it| &it.name))
            .partition(|name| grants.env.iter().any(|it| it.value == **name));
        let rewrite = rewrite(grants, &variables).unwrap_or_default();
        let (rule, message) = match way_out {
            Some(way_out) => (
                Rule::SecretEgress,
                format!("{subject} holds {names} and can reach {way_out}.{rewrite}"),
            ),
            None if agents || analysis.node(id).approval.is_some() => (
                Rule::SecretToAgent,
                format!(
                    "{subject} holds {names}, and whatever it prints or writes is the agent's to read."
                ),
            ),
            None => return None,
        };
        let fix = if grants.unconfined {
            Some("Give the task a sandbox, and the secret through `secrets`.".to_owned())
        } else if !files.is_empty() {
            let files = in_full(&files);
            Some(format!(
                "Take the grant of {files} away, and list what the task needs under `secrets`, as `NAME@HOST` or `login@HOST`."
            ))
        } else {
            None
        };
        let lines = secrets.iter().map(|it| Some(format!("{:?} {}", place(it.at?), it.name)));
        let hosts = egress(grants).map(ToString::to_string);
        Some(Draft {
            cause: lines.collect(),
            facts: secrets
                .iter()
                .map(|it| it.name.clone())
                .chain(hosts)
                .chain([agents.to_string()])
                .collect(),
            at: at.cloned(),
            fix,
            ..Draft::new(
                rule,
                if is_grave { Severity::High } else { Severity::Medium },
                Some(id),
                message,
            )
        })
    }

    /// The task cannot take a brokered secret away, but it can still act with it.
    fn brokered_secret(&self) -> Option<Draft> {
        let grants = self.analysis.grants(self.id);
        let is_unbounded = |secret: &&Granted<SecretGrant>| {
            let overlaps =
                |to: &Destination| to.covers(&secret.value.to) || secret.value.to.covers(to);
            let mut whole = grants.network.iter().filter(|to| to.value.requests == Requests::Usual);
            !secret.value.to.only_downloads() && whole.any(|to| overlaps(&to.value))
        };
        let secrets: Vec<_> = grants.secrets.iter().filter(is_unbounded).collect();
        let at = line(&secrets.first()?.origin);
        let facts: Vec<_> = secrets.iter().map(|it| it.value.to_string()).collect();
        let message = format!("{} can make any request with {}.", self.words(), listed(&facts));
        Some(Draft {
            cause: at.map(|at| format!("{:?} {facts:?}", place(at))),
            facts,
            at: at.cloned(),
            ..Draft::new(Rule::BrokeredSecret, Severity::Low, Some(self.id), message)
        })
    }

    fn remote_script(&self) -> Option<Draft> {
        let Self { analysis, id, .. } = *self;
        let command = analysis.runs[id].fetched.as_ref()?;
        let message =
            format!("{} runs whatever a server sends: {}.", code(analysis.name(id)), code(command));
        Some(Draft {
            cause: Some(command.clone()),
            facts: vec![command.clone()],
            at: analysis.command_line(id).cloned(),
            ..Draft::new(Rule::RemoteScript, Severity::Medium, Some(id), message)
        })
    }

    fn hosts(&self) -> impl Iterator<Item = Draft> {
        self.analysis.grants(self.id).network.iter().filter_map(|granted| {
            let to = &granted.value;
            let (rule, what) = match (&to.target, sharing(to)) {
                (Target::Public, _) => (Rule::BroadHost, "every public host".to_owned()),
                (_, Some(why)) => (Rule::SharedHost, format!("`{to}`, and {why}")),
                (Target::Beneath(parent), _) => {
                    (Rule::WildcardHost, format!("every name beneath `{parent}`"))
                }
                _ => return None,
            };
            let severity = if self.agents && rule != Rule::WildcardHost {
                Severity::Medium
            } else {
                Severity::Low
            };
            Some(self.of_line(
                rule,
                severity,
                to.to_string(),
                &granted.origin,
                &format!("can reach {what}"),
            ))
        })
    }

    fn above_ceiling(&self) -> impl Iterator<Item = Draft> {
        let Self { analysis, id, agents, .. } = *self;
        analysis.derived(id).objections.needs_trust.iter().map(move |ask| {
            let (thing, leads_out) = capability(analysis, &ask.value);
            let what = match &ask.value {
                Capability::Read { lifted_protection, .. }
                | Capability::Write { lifted_protection, .. } => {
                    let why =
                        lifted_protection.as_ref().map(|it| format!(" (protected: {})", it.reason));
                    format!("{thing}{}", why.unwrap_or_default())
                }
                other => other.to_string(),
            };
            let severity = match leads_out {
                true if agents => Severity::High,
                false if is_minor(&ask.value) || analysis.is_fixed(id) => Severity::Low,
                _ => Severity::Medium,
            };
            let (thing, does) = (thing.replacen(' ', ":", 1), format!("asks to {what}"));
            self.of_line(Rule::AboveCeiling, severity, thing, &ask.origin, &does)
        })
    }
}

/// What ordinary development needs, and only the operator has to agree to.
pub(super) fn is_minor(capability: &Capability) -> bool {
    match capability {
        Capability::Listen(_) | Capability::Env(_) | Capability::Secret(_) => true,
        Capability::Network(to) => to.target == Target::Localhost && !is_docker(to),
        _ => false,
    }
}

fn is_docker(to: &Destination) -> bool {
    to.target == Target::Localhost && matches!(to.port, Some(2375 | 2376))
}

/// The `secrets` that would stand in for a task's secret variables, where it names its hosts.
fn rewrite(grants: &Grants, variables: &[&String]) -> Option<String> {
    let hosts = egress(grants).filter(|to| to.target != Target::Public);
    let hosts: BTreeSet<_> = hosts.map(Destination::host).collect();
    let host =
        hosts.first().filter(|_| hosts.len() == 1).map_or("HOST".to_owned(), ToString::to_string);
    let entries: Vec<_> = variables.iter().map(|name| format!("{name}@{host}")).collect();
    if entries.is_empty() || grants.unconfined {
        return None;
    }
    Some(format!(" In place of `env`, write `secrets: {}`.", Remedy::as_yaml("secrets", &entries)))
}

/// A short name that is the same on every machine, and whether it can lead to code that runs on
/// the host with no sandbox.
fn capability(analysis: &ContractAnalysis, capability: &Capability) -> (String, bool) {
    let is_obeyed = |path: &std::path::Path| analysis.host.home.starts_with(path);
    match capability {
        Capability::Read { path, .. } => (format!("read {}", analysis.shown(path)), false),
        Capability::Write { path, lifted_protection } => {
            let inside = path.strip_prefix(analysis.workspace());
            let is_secret =
                inside.is_ok_and(crate::admit::policy::is_secret) && !path.ends_with(".envrc");
            (
                format!("write {}", analysis.shown(path)),
                lifted_protection.is_some() && !is_secret || is_obeyed(path),
            )
        }
        Capability::Network(to) => (format!("network {to}"), is_docker(to)),
        Capability::Listen(port) => (format!("listen {port}"), false),
        Capability::Socket(path) => {
            let is_engine = ["docker.sock", "podman.sock", "containerd.sock", "bus"]
                .iter()
                .any(|name| path.ends_with(name));
            (format!("socket {}", analysis.shown(path)), is_engine)
        }
        Capability::Device(path) => (format!("device {}", path.display()), false),
        Capability::Env(name) => (format!("env {name}"), false),
        Capability::Secret(grant) => (format!("secret {grant}"), false),
        Capability::Unconfined => ("unconfined".to_owned(), true),
    }
}
