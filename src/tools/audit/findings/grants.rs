//! Findings that one node's own grants and commands show.

use std::collections::{BTreeSet, HashSet};

use super::{Draft, Rule, Severity, listed};
use crate::admit::policy::{Capability, Granted};
use crate::contract::plan::NodeId;
use crate::contract::{Destination, Location, Requests, SecretGrant, Target};
use crate::receipt::Remedy;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::reach::{egress, is_open, line, sharing};

pub(super) fn find<'a>(analysis: &'a ContractAnalysis) -> Vec<Draft<'a>> {
    let of_node =
        |id, agents| hosts(analysis, id, agents).chain(above_ceiling(analysis, id, agents));
    let place = |draft: &Draft| {
        (draft.thing.clone(), draft.at.map(|at| (at.file.clone(), at.line, at.column)))
    };
    // A line of the contract's own block is one finding, however many tasks inherit it.
    let inherited = analysis.whole.inherited;
    let shared: HashSet<_> = of_node(inherited, false).map(|draft| place(&draft)).collect();
    let (mut drafts, mut heirs) = (Vec::new(), HashSet::new());
    for id in analysis.actors() {
        let agents = analysis.is_agents(id);
        for draft in of_node(id, agents) {
            match place(&draft) {
                place if shared.contains(&place) => drop(heirs.insert((place, agents))),
                _ => drafts.push(draft),
            }
        }
        drafts.extend(secret_egress(analysis, id));
        drafts.extend(brokered_secret(analysis, id));
        drafts.extend(remote_script(analysis, id));
    }
    // The weightier comes first, and so is the one that is kept.
    for agents in [true, false] {
        let is_first = |draft: &Draft| {
            heirs.contains(&(place(draft), agents))
                && (agents || !heirs.contains(&(place(draft), true)))
        };
        drafts.extend(of_node(inherited, agents).filter(is_first));
    }
    drafts
}

/// The subject of a sentence about a node.
pub(super) fn subject(analysis: &ContractAnalysis, id: NodeId, agents: bool) -> String {
    match (id == analysis.whole.inherited, agents && id != analysis.whole.shell) {
        (true, _) => "Every task that inherits this line".to_owned(),
        (_, true) => format!("`{}`, which agents may run,", analysis.name(id)),
        (_, false) => format!("`{}`", analysis.name(id)),
    }
}

fn secret_egress<'a>(analysis: &'a ContractAnalysis, id: NodeId) -> Option<Draft<'a>> {
    let (grants, agents) = (analysis.grants(id), analysis.is_agents(id));
    let secrets = analysis.secrets(id);
    let at = secrets.first()?.at;
    let way_out = if grants.unconfined {
        "any host, as it has no sandbox".to_owned()
    } else {
        egress(grants).next().map(|_| listed(egress(grants)))?
    };
    let is_grave = agents || grants.unconfined || egress(grants).any(is_open);
    let rewrite = rewrite(analysis, id).unwrap_or_default();
    let (subject, names) = (subject(analysis, id, agents), secrets.iter().map(|it| &it.name));
    Some(Draft {
        rule: Rule::SecretEgress,
        severity: if is_grave { Severity::High } else { Severity::Medium },
        node: Some(id),
        thing: None,
        message: format!("{subject} holds {} and can reach {way_out}.{rewrite}", listed(names)),
        at,
    })
}

/// The `secrets` that would stand in for a task's secret variables, where it names its hosts.
fn rewrite(analysis: &ContractAnalysis, id: NodeId) -> Option<String> {
    let grants = analysis.grants(id);
    let hosts = egress(grants).filter(|to| to.target != Target::Public);
    let hosts: BTreeSet<_> = hosts.map(Destination::host).collect();
    let mut secrets = analysis.secrets(id);
    secrets.retain(|secret| grants.env.iter().any(|name| name.value == secret.name));
    let host =
        hosts.first().filter(|_| hosts.len() == 1).map_or("HOST".to_owned(), ToString::to_string);
    let entries: Vec<_> = secrets.iter().map(|secret| format!("{}@{host}", secret.name)).collect();
    if entries.is_empty() || grants.unconfined {
        return None;
    }
    Some(format!(" In place of `env`, write `secrets: {}`.", Remedy::as_yaml("secrets", &entries)))
}

/// The task cannot take a brokered secret away, but it can still act with it.
fn brokered_secret<'a>(analysis: &'a ContractAnalysis, id: NodeId) -> Option<Draft<'a>> {
    let grants = analysis.grants(id);
    let is_unbounded = |secret: &&Granted<SecretGrant>| {
        let overlaps = |to: &Destination| to.covers(&secret.value.to) || secret.value.to.covers(to);
        !secret.value.to.only_downloads()
            && grants
                .network
                .iter()
                .any(|to| to.value.requests == Requests::Usual && overlaps(&to.value))
    };
    let secrets: Vec<_> = grants.secrets.iter().filter(is_unbounded).collect();
    let (subject, at) =
        (subject(analysis, id, analysis.is_agents(id)), line(&secrets.first()?.origin));
    Some(Draft {
        rule: Rule::BrokeredSecret,
        severity: Severity::Low,
        node: Some(id),
        thing: None,
        message: format!(
            "{subject} can make any request with {}.",
            listed(secrets.iter().map(|it| &it.value))
        ),
        at,
    })
}

fn remote_script<'a>(analysis: &'a ContractAnalysis, id: NodeId) -> Option<Draft<'a>> {
    let command = analysis.runs[id].fetched.as_ref()?;
    Some(Draft {
        rule: Rule::RemoteScript,
        severity: Severity::Medium,
        node: Some(id),
        thing: None,
        message: format!("`{}` runs whatever a server sends: `{command}`.", analysis.name(id)),
        at: analysis.command_line(id),
    })
}

fn hosts<'a>(
    analysis: &'a ContractAnalysis,
    id: NodeId,
    agents: bool,
) -> impl Iterator<Item = Draft<'a>> {
    analysis.grants(id).network.iter().filter_map(move |granted| {
        let to = &granted.value;
        let (rule, what) = match (&to.target, sharing(to)) {
            (Target::Public, _) => (Rule::BroadHost, "every public host".to_owned()),
            (_, Some(why)) => (Rule::SharedHost, format!("`{to}`, and {why}")),
            (Target::Beneath(parent), _) => {
                (Rule::WildcardHost, format!("every name beneath `{parent}`"))
            }
            _ => return None,
        };
        Some(Draft {
            rule,
            severity: if agents && rule != Rule::WildcardHost {
                Severity::Medium
            } else {
                Severity::Low
            },
            node: Some(id),
            thing: Some(to.to_string()),
            message: format!("{} can reach {what}.", subject(analysis, id, agents)),
            at: line(&granted.origin),
        })
    })
}

fn above_ceiling<'a>(
    analysis: &'a ContractAnalysis,
    id: NodeId,
    agents: bool,
) -> impl Iterator<Item = Draft<'a>> {
    analysis.derived(id).objections.needs_trust.iter().map(move |ask| {
        let (thing, leads_out) = capability(analysis, &ask.value);
        let is_minor =
            matches!(ask.value, Capability::Listen(_) | Capability::Env(_) | Capability::Secret(_));
        let at: Option<&Location> = line(&ask.origin);
        let what = match &ask.value {
            Capability::Read { lifted_protection, .. }
            | Capability::Write { lifted_protection, .. } => {
                let why = lifted_protection
                    .as_ref()
                    .map(|lifted| format!(" (protected: {})", lifted.reason));
                format!("{thing}{}", why.unwrap_or_default())
            }
            other => other.to_string(),
        };
        Draft {
            rule: Rule::AboveCeiling,
            severity: if agents && leads_out {
                Severity::High
            } else if is_minor {
                Severity::Low
            } else {
                Severity::Medium
            },
            node: Some(id),
            thing: Some(thing.replacen(' ', ":", 1)),
            message: format!("{} asks to {what}.", subject(analysis, id, agents)),
            at,
        }
    })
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
        Capability::Network(to) => (format!("network {to}"), false),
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
