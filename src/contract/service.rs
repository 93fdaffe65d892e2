//! The entries of `services`.

use std::time::Duration;

use super::body::shell;
use super::readiness::{LOCAL_HOSTS, time};
use super::sandbox::port;
use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{
    Address, Body, Command, Destination, Located, Location, Readiness, Ref, SandboxKeys, TIMEOUT,
    Target, Unsupported,
};

#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub at: Location,
    /// Started by `up` when the contract has no workflow.
    pub required: bool,
    pub start: Option<Command>,
    pub stop: Option<Command>,
    /// Succeeds once the service is ready.
    pub health: Option<Command>,
    pub ports: Vec<u16>,
    /// Where the host runs it, when it has no `start`.
    pub on_host: Vec<Located<Destination>>,
    pub readiness: Option<Readiness>,
    pub patience: Duration,
    pub depends_on: Vec<Ref>,
    pub sandbox: Option<SandboxKeys>,
    pub unsupported: Unsupported,
}

impl Service {
    pub(super) fn read(name: String, item: Item, scope: &Scope) -> Self {
        item.fields(|keys| {
            keys.accept(&["description", "provider", "lifecycle"]);
            let endpoint = |item: Item| {
                item.fields(|keys| {
                    keys.accept(&["context", "address"]);
                    port(keys.get("port").required())
                })
            };
            let mut service = Self {
                name,
                at: item.key_at().clone(),
                required: keys.get("required").is_true(),
                start: shell(keys.get("start"), scope),
                stop: shell(keys.get("stop"), scope),
                health: shell(keys.get("healthcheck"), scope),
                ports: keys.get("endpoints").few().entries().filter_map(endpoint).collect(),
                on_host: Vec::new(),
                readiness: None,
                patience: time(keys.get("timeout")).unwrap_or_default().max(TIMEOUT),
                depends_on: scope.services.all(keys.get("depends_on")),
                sandbox: SandboxKeys::read(keys.get("sandbox"), scope),
                unsupported: Vec::new(),
            };
            keys.get("readiness").optional_fields(|keys| service.read_readiness(keys, item, scope));
            keys.get("manager").optional_fields(|keys| service.read_manager(keys, scope));
            let (provider, unsupported) = (item.peek("provider"), &mut service.unsupported);
            if provider
                .text()
                .is_some_and(|name| name.contains("docker") || name.contains("compose"))
            {
                refuse(unsupported, provider, "compose");
            }
            refuse(unsupported, keys.get("producer"), "a service of another repository");
            if service.start.is_none() {
                let is_local = |endpoint: &Item| {
                    endpoint
                        .peek("address")
                        .text()
                        .is_none_or(|address| LOCAL_HOSTS.contains(&address))
                };
                let local = item.peek("endpoints").few().entries().filter(is_local);
                service.on_host = local
                    .filter_map(|endpoint| {
                        let port = Some(port(endpoint.peek("port"))?);
                        Some(endpoint.locate(Destination::new(Target::Localhost, port)))
                    })
                    .collect();
                if service.on_host.is_empty() && unsupported.is_empty() {
                    unsupported.push(
                        item.locate(
                            "a service with neither `start` nor a local endpoint".to_owned(),
                        ),
                    );
                }
            }
            service
        })
    }

    fn read_readiness(&mut self, keys: &Fields, service: Item, scope: &Scope) {
        keys.accept(&["from"]);
        let (run, endpoint) = (shell(keys.get("run"), scope), keys.get("endpoint"));
        let asks = run.is_none() || keys.item().peek("kind").given().is_some();
        let port = (!self.ports.is_empty()).then(|| endpoint_port(Some(service), endpoint));
        let readiness =
            Readiness::read(keys, port.flatten().map_or(Address::Elsewhere, Address::Port), scope);
        self.patience = readiness.question.patience;
        self.readiness = asks.then_some(readiness);
        self.health = run.or(self.health.take());
    }

    fn read_manager(&mut self, keys: &Fields, scope: &Scope) {
        if keys.get("kind").required().word(&["host", "compose"]) != Some("host") {
            keys.accept_all();
            return refuse(&mut self.unsupported, keys.item(), "compose");
        }
        keys.accept(&["name"]);
        refuse(&mut self.unsupported, keys.get("host"), "a systemd unit");
        for (key, command) in [("start", &mut self.start), ("stop", &mut self.stop)] {
            keys.get(key).optional_fields(|keys| {
                let mut body = Body::new("command", keys.item());
                body.read_command(keys, scope);
                *command = body.commands.pop();
                refuse(
                    &mut self.unsupported,
                    keys.item().peek("runtime_projection"),
                    "`runtime_projection` in a service",
                );
            });
        }
    }
}

/// The port of the endpoint that `name` holds, else of the one called `host`, else of the first.
pub(super) fn endpoint_port(service: Option<Item>, name: Item) -> Option<u16> {
    let endpoints = service?.peek("endpoints");
    let endpoint = match name.text() {
        Some(word) => endpoints.peek(word).given().or_else(|| {
            name.unknown(
                "endpoint",
                word,
                endpoints.entries().map(Item::key).collect::<Vec<_>>().into_iter(),
            );
            None
        }),
        None => endpoints.peek("host").given().or_else(|| endpoints.entries().next()),
    };
    port(endpoint?.peek("port"))
}
