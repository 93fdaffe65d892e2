//! Which connections are terminated, and what holds on each.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::Authority;
use super::judge::Site;
use crate::admit::policy::Grants;
use crate::contract::{Destination, RequestRule, Requests, Target};
use crate::egress::rules::Request;
use crate::egress::secrets::Secret;
use crate::egress::secrets::oauth::{LiveLogin, Oauth};
use crate::lock::locked;
use crate::registries;

/// The hosts behind a `registry:TOOL` or `publish:TOOL`.
#[derive(Clone, Debug)]
pub struct Registry {
    pub entry: Destination,
    pub hosts: Vec<Destination>,
    /// Those of them that only an upload goes to.
    pub upload_hosts: Vec<Destination>,
}

impl Registry {
    pub fn tool(&self) -> &str {
        if let Target::Registry(tool) = &self.entry.target { tool } else { "" }
    }

    /// The requests that an install makes.
    pub fn downloads(tool: &str) -> Vec<RequestRule> {
        let extra = registries::clients(tool).flat_map(|(_, client)| &client.requests);
        let rule = |text: &&str| {
            let rule =
                text.split_once(' ').and_then(|(method, path)| RequestRule::new(method, path).ok());
            rule.expect("policies/registries.yaml lists requests")
        };
        ["GET /**", "HEAD /**"].iter().chain(extra).map(rule).collect()
    }
}

/// All that the relay needs to read one task's requests.
pub struct Termination {
    pub authority: Arc<Authority>,
    pub secrets: Vec<Arc<Secret>>,
    pub live: Vec<Arc<LiveLogin>>,
    /// Files and directories of the certificates that a real server's must lead to.
    pub(super) roots: Vec<PathBuf>,
    network: Mutex<Vec<Destination>>,
    registries: Vec<Registry>,
    /// The tools for which the task was granted the user's login.
    logins: Vec<String>,
}

impl Termination {
    /// Whether `network` has an entry for which requests must be read.
    pub fn is_needed(grants: &Grants) -> bool {
        let is_read = |to: &Destination| {
            let is_open = grants
                .network
                .iter()
                .any(|wide| wide.value.target == Target::Public && wide.value.covers(to));
            !is_open && (to.requests != Requests::Usual || to.only_downloads())
        };
        grants.network.iter().any(|to| is_read(&to.value))
    }

    pub fn new(
        grants: &Grants,
        registries: &[Registry],
        secrets: Vec<Secret>,
        authority: Arc<Authority>,
    ) -> Self {
        let network: Vec<_> = grants.network.iter().map(|to| to.value.clone()).collect();
        let registries =
            registries.iter().filter(|it| network.contains(&it.entry)).cloned().collect();
        let logins = grants.secrets.iter().filter(|it| it.value.is_login()).filter_map(|it| {
            match &it.value.to.target {
                Target::Registry(tool) => Some(tool.clone()),
                _ => None,
            }
        });
        let network = [&network[..], &grants.any_address].concat().into();
        let secrets = secrets.into_iter().map(Arc::new).collect();
        Self {
            authority,
            secrets,
            live: Vec::new(),
            roots: Vec::new(),
            network,
            registries,
            logins: logins.collect(),
        }
    }

    pub fn trusting(self, roots: Vec<PathBuf>) -> Self {
        Self { roots, ..self }
    }

    /// Adds a host that is granted while the task runs.
    pub(in crate::egress) fn grant(&self, to: &Destination) {
        locked(&self.network).push(to.clone());
    }

    /// `None` for a connection that passes unread.
    pub(in crate::egress) fn site(&self, request: &Request) -> Option<Site> {
        let wanted = one_loopback(&request.destination());
        let leads_here = |to: &Destination| one_loopback(to).covers(&wanted);
        let registries: Vec<_> =
            self.registries.iter().filter(|it| it.hosts.iter().any(leads_here)).collect();
        let secrets: Vec<_> =
            self.secrets.iter().filter(|it| it.hosts.iter().any(leads_here)).cloned().collect();
        let (mut rules, mut is_open) = (Vec::new(), false);
        for entry in locked(&self.network).iter().filter(|entry| leads_here(entry)) {
            match &entry.requests {
                Requests::Only(rule) => rules.push(RequestRule::clone(rule)),
                _ => is_open = true,
            }
        }
        let live = |is_here: &dyn Fn(&Oauth) -> bool| -> Vec<_> {
            self.live.iter().filter(|it| is_here(&it.oauth)).cloned().collect()
        };
        let refreshed = live(&|it| leads_here(&it.token_host));
        if is_open && secrets.is_empty() && refreshed.is_empty() {
            return None;
        }
        is_open |= registries.iter().any(|it| it.entry.requests == Requests::Publish);
        rules.extend(registries.iter().flat_map(|it| Registry::downloads(it.tool())));
        let registry = registries.first().map(|it| it.tool().to_owned());
        let logins = self.secrets.iter().filter(|it| it.grant.is_login());
        Some(Site {
            request: request.clone(),
            rules: (!is_open).then_some(rules),
            has_login: registry
                .as_ref()
                .is_some_and(|tool| self.logins.iter().any(|it| registries::overlap(it, tool))),
            stand_ins: logins.map(|it| it.placeholder.clone()).collect(),
            registry,
            secrets,
            live: live(&|it| it.hosts.iter().any(leads_here)),
            refreshed,
            cookies: Default::default(),
        })
    }
}

/// The host of `to`, with one name for the two addresses that `localhost` stands for.
pub(super) fn one_loopback(to: &Destination) -> Destination {
    match to.target {
        Target::Address(IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST)) => {
            Destination::new(Target::Localhost, to.port)
        }
        _ => to.host(),
    }
}
