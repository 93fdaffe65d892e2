//! The parts of a plan that serve, and the addresses by which others reach them.

use std::time::Duration;

use super::build::{Builder, Part};
use super::mode::TaskVariant;
use super::{Edge, EdgeKind, Node, NodeId, NodeKind, Server, TargetAddress};
use crate::contract::{
    Address, Backend, Boundary, Located, Probe, Projection, Question, Readiness, Runtime, TIMEOUT,
    TargetUse, Unsupported,
};

/// Marks the server tasks that run for their own sake, and publishes their ports unless `listen` says which.
pub(super) fn mark_attended(nodes: &mut [Node], roots: &[NodeId]) {
    let mut wanted = vec![false; nodes.len()];
    let edges = nodes.iter().flat_map(|node| &node.edges);
    let unneeded =
        edges.filter(|edge| !matches!(edge.kind, EdgeKind::DependsOn | EdgeKind::Service));
    unneeded.map(|edge| &edge.to).chain(roots).for_each(|id| wanted[*id] = true);
    for (node, _) in
        nodes.iter_mut().zip(wanted).filter(|(node, wanted)| *wanted && node.kind == NodeKind::Task)
    {
        let Some(server) = &mut node.server else { continue };
        server.attended = true;
        let located = |port: &u16| Located { value: *port, at: node.at.clone() };
        node.sandbox.listen.get_or_insert_with(|| server.ports.iter().map(located).collect());
    }
}

impl Node {
    /// Adds the flags that tell its command where to listen.
    pub(super) fn project(&mut self, projection: &Projection, runtime: Option<&Runtime>) {
        let Projection { listener: name, flags: [address, port] } = projection;
        let listener = runtime.and_then(|runtime| runtime.listener(Some(&name.value)));
        match (listener.and_then(|listener| listener.port.as_ref()), self.commands.last_mut()) {
            (Some(number), Some(command)) => {
                command.argv.extend(
                    [address, "127.0.0.1", port, &number.value.to_string()].map(Into::into),
                );
            }
            _ => self
                .unsupported
                .push(name.with("a projection with no listener on a fixed port".to_owned())),
        }
    }
}

impl Builder<'_> {
    pub fn target(
        &mut self,
        target: &TargetUse,
        backend: Backend,
        unsupported: &mut Unsupported,
    ) -> Option<TargetAddress> {
        let (mut url, mut server) = (target.url.clone(), None);
        if let Some(id) = &target.task {
            let producer = TaskVariant::new(self.contract, id.value, Some(backend));
            let listener =
                producer.runtime().and_then(|runtime| runtime.listener(target.listener.as_deref()));
            url = listener.and_then(|listener| listener.url());
            if url.is_none() {
                unsupported.push(id.with("a target with no listener on a fixed port".to_owned()));
            }
            if target.activates {
                server = Some(self.id(Part::Task(id.value, producer.backend)));
            }
        }
        Some(TargetAddress {
            variable: target.variable.clone(),
            url: url?,
            input: target.input.clone(),
            server,
        })
    }

    pub fn server(&self, runtime: &Runtime, unsupported: &mut Unsupported) -> Server {
        let ports = runtime.listeners.iter().filter_map(|listener| listener.port.as_ref());
        let probes = runtime
            .readiness
            .iter()
            .filter_map(|asked| self.probe(asked, Some(runtime), unsupported));
        let server = Server {
            ports: ports.map(|port| port.value).collect(),
            probes: probes.collect(),
            ..Server::default()
        };
        server.with_defaults(TIMEOUT)
    }

    /// Resolves the port that `asked` is about. `own` is the server being described.
    pub fn probe(
        &self,
        asked: &Readiness,
        own: Option<&Runtime>,
        unsupported: &mut Unsupported,
    ) -> Option<Probe> {
        let mut question = asked.question.clone();
        let port = match &asked.address.value {
            Address::Port(port) => Some(*port),
            Address::Listener(task, name) => {
                let named =
                    task.map(|id| TaskVariant::new(self.contract, id, Some(Backend::Native)));
                let runtime = named.map_or(own, TaskVariant::runtime);
                let listener = runtime.and_then(|runtime| runtime.listener(name.as_deref()));
                if listener.is_some_and(|listener| listener.scheme == "https") {
                    question.http = None;
                }
                listener.and_then(|listener| Some(listener.port.as_ref()?.value))
            }
            Address::Elsewhere => None,
        };
        if port.is_none() {
            unsupported.push(
                asked.address.with("a probe of something other than a fixed local port".to_owned()),
            );
        }
        Some(Probe { port: port?, question })
    }

    pub fn service(&mut self, id: usize) -> Node {
        let service = &self.contract.services[id];
        let mut node =
            self.blank(NodeKind::Service, &service.name, &service.at, service.sandbox.as_ref());
        node.commands.extend(service.start.clone());
        node.unsupported.extend_from_slice(&service.unsupported);
        let edge = |to: &Located<usize>| Edge {
            kind: EdgeKind::Service,
            to: self.id(Part::Service(to.value)),
        };
        node.edges = service.depends_on.iter().map(edge).collect();
        if service.start.is_none() {
            node.commands.extend(service.health.clone());
            node.sandbox.network = service.health.is_some().then(|| service.on_host.clone());
        }
        self.fill(&mut node, None, Vec::new(), &Boundary::default());
        if service.start.is_none() {
            return node;
        }
        let probe = service
            .readiness
            .as_ref()
            .and_then(|asked| self.probe(asked, None, &mut node.unsupported));
        let server = Server {
            ports: service.ports.clone(),
            probes: probe.into_iter().collect(),
            health: service.health.clone(),
            stop: service.stop.clone(),
            ..Server::default()
        };
        node.server = Some(server.with_defaults(service.patience));
        node
    }
}

impl Server {
    /// With nothing else to go by, a server is ready when its first port accepts.
    fn with_defaults(mut self, patience: Duration) -> Self {
        if let (true, None, Some(port)) = (self.probes.is_empty(), &self.health, self.ports.first())
        {
            self.probes.push(Probe {
                port: *port,
                question: Question { patience, ..Question::default() },
            });
        }
        self.ports.extend(self.probes.iter().map(|probe| probe.port));
        self.ports.sort_unstable();
        self.ports.dedup();
        self.patience =
            self.probes.iter().map(|probe| probe.question.patience).max().unwrap_or(patience);
        self
    }
}
