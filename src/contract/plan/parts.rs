//! Makes the node of a task, a check or an inline action.

use super::build::{Builder, Part};
use super::mode::TaskVariant;
use super::{Command, Edge, EdgeKind, Environment, Lane, Node, NodeKind, Safety};
use crate::contract::{
    Backend, Body, Boundary, Builtin, Destination, Interaction, Layer, Limits, Located, Location,
    Readiness, SandboxKeys, Unsupported,
};

impl<'a> Builder<'a> {
    /// What every node starts from.
    pub fn blank(
        &self,
        kind: NodeKind,
        name: &str,
        at: &Location,
        own: Option<&SandboxKeys>,
    ) -> Node {
        let mut sandbox =
            own.map_or_else(|| self.inherited.clone(), |own| own.over(&self.inherited));
        let mut unsupported = Vec::new();
        // Only a task can be declared unsafe, so nothing else may go unconfined.
        if kind != NodeKind::Task
            && let Some(off) = sandbox.off.take()
            && own.is_some()
        {
            unsupported.push(off.with("`sandbox: off` outside a task".to_owned()));
        }
        let also = |key: fn(&SandboxKeys) -> &Option<Vec<_>>| match own.map(key) {
            Some(Some(_)) => key(&self.inherited).clone().unwrap_or_default(),
            _ => Vec::new(),
        };
        Node {
            also_protect: also(|keys| &keys.protect),
            also_hide: also(|keys| &keys.hide),
            name: name.to_owned(),
            kind,
            at: Some(at.clone()),
            member: self.contract.member.clone(),
            safety: Safety::NotATask,
            sandbox,
            environment: self.environment.clone(),
            unsupported,
            ..Node::default()
        }
    }

    /// Gives a node its body, and the sandbox that follows from that, the `hosts` of its services and
    /// its `own` boundary.
    pub fn fill(
        &self,
        node: &mut Node,
        body: Option<&Body>,
        hosts: Vec<Located<Destination>>,
        own: &Boundary,
    ) {
        if let Some(body) = body {
            node.commands = body.commands.clone();
            node.interaction = body.interaction;
            node.unsupported.extend_from_slice(&body.unsupported);
            if body.interaction == Interaction::Required && self.lane == Lane::Agent {
                let value = "a person at the terminal".to_owned();
                node.unsupported.push(Located { value, at: Some(body.at.clone()) });
            }
        }
        // A task's own `env` has taken the place of the inherited one.
        node.take_variables(&self.reserved, node.sandbox.env != self.inherited.env);
        node.bound(body, hosts, own, &self.contract.execution.boundary);
    }

    pub fn task(&mut self, chosen: TaskVariant<'a>, skip_deps: bool) -> Node {
        let task = chosen.task;
        let mut node = Node {
            safety: chosen.safety(),
            instead: task.instead.as_ref().map(|id| self.contract.tasks[id.value].name.clone()),
            approval: task.approval.clone(),
            pass_args: task.pass_args,
            writes: task.effects.writes.clone(),
            effects: task.effects.clone(),
            inputs: chosen.inputs().into_iter().cloned().collect(),
            pins: task.pins.clone(),
            artifacts: task.artifacts.clone(),
            edges: self.edges(chosen, skip_deps),
            ..self.blank(NodeKind::Task, &task.name, &task.at, task.sandbox.as_ref())
        };
        self.check_backend(chosen, &mut node.unsupported);
        let contexts: Vec<_> = self.contract.execution.lineage(chosen.context()).collect();
        for context in contexts.into_iter().rev() {
            node.environment.layers.extend_from_slice(&context.layers);
            node.unsupported.extend_from_slice(&context.unsupported);
        }
        for branch in chosen.branches() {
            node.environment.layers.extend_from_slice(&branch.layers);
            node.environment.required.extend_from_slice(&branch.required_env);
            node.unsupported.extend_from_slice(&branch.unsupported);
        }
        node.environment.put_files_first(self.environment.layers.len());
        for target in &task.targets {
            node.targets.extend(self.target(target, chosen.backend, &mut node.unsupported));
        }
        node.server = chosen.runtime().map(|runtime| self.server(runtime, &mut node.unsupported));
        let on_host = task.services.iter().flat_map(|id| &self.contract.services[id.value].on_host);
        self.fill(&mut node, chosen.body(), on_host.cloned().collect(), &task.boundary);
        if let Some(projection) = chosen.body().and_then(|body| body.projection.as_ref()) {
            node.project(projection, chosen.runtime());
        }
        node
    }

    fn edges(&mut self, chosen: TaskVariant<'a>, skip_deps: bool) -> Vec<Edge> {
        let contract = self.contract;
        let tasks =
            chosen.task_edges().filter(|(kind, _)| !skip_deps || *kind != EdgeKind::DependsOn);
        let backend = |to| TaskVariant::new(contract, to, Some(chosen.backend)).backend;
        let required = chosen.branches().flat_map(|branch| &branch.required_checks);
        (tasks.map(|(kind, to)| (kind, Part::Task(to, backend(to)))))
            .chain(
                chosen.task.services.iter().map(|to| (EdgeKind::Service, Part::Service(to.value))),
            )
            .chain(chosen.task.when.iter().map(|to| (EdgeKind::When, Part::Check(to.value))))
            .chain(required.map(|to| (EdgeKind::Requires, Part::Check(to.value))))
            .map(|(kind, part)| Edge { kind, to: self.id(part) })
            .collect()
    }

    fn check_backend(&self, chosen: TaskVariant, unsupported: &mut Unsupported) {
        let task = chosen.task;
        let mut refuse = |value: String, at: Option<&Location>| {
            unsupported.push(Located { value, at: Some(at.unwrap_or(&task.at).clone()) });
        };
        if let Some(at) = &self.contract.crossing_authority
            && self.lane == Lane::Human
            && task.safety != Safety::Declared
        {
            refuse("a grant from the `crossing_authority`".to_owned(), Some(at));
        }
        if !task.members.is_empty() {
            return;
        }
        if chosen.backend != Backend::Native {
            let hint = if chosen.offers_native() { " (`--mode native` runs it here)" } else { "" };
            let at = chosen.own_backend().and_then(|own| own.at.as_ref());
            refuse(format!("the {} backend{hint}", chosen.backend.name()), at);
        } else if chosen.body().is_none() {
            refuse("a system or mode that it has a body for".to_owned(), None);
        }
    }

    pub fn check(&self, id: usize) -> Node {
        let check = &self.contract.checks[id];
        let mut node =
            self.check_node(&check.name, &check.at, check.sandbox.as_ref(), check.probe.as_ref());
        node.commands.extend(check.command.clone());
        node.advisory = check.advisory;
        if check.timeout.is_some() {
            let limits = Limits { timeout: check.timeout, ..Limits::default() };
            let value =
                limits.over(node.sandbox.limits.take().map(|own| own.value).unwrap_or_default());
            node.sandbox.limits = Some(Located { value, at: node.at.clone() });
        }
        node
    }

    pub fn check_node(
        &self,
        name: &str,
        at: &Location,
        own: Option<&SandboxKeys>,
        asked: Option<&Readiness>,
    ) -> Node {
        let mut node = self.blank(NodeKind::Check, name, at, own);
        let probe = asked.and_then(|asked| self.probe(asked, None, &mut node.unsupported));
        node.commands
            .extend(probe.map(|probe| Command::builtin(["probe", name], Builtin::Probe(probe))));
        node.interaction = Interaction::Forbidden;
        self.fill(&mut node, None, Vec::new(), &Boundary::default());
        node
    }

    /// A node with only what the contract gives to all.
    pub fn bare_node(&self) -> Node {
        let (sandbox, environment) = (self.inherited.clone(), self.environment.clone());
        let member = self.contract.member.clone();
        let mut node = Node { sandbox, environment, member, ..Node::default() };
        self.fill(&mut node, None, Vec::new(), &Boundary::default());
        node
    }

    pub fn action_node(&self, body: &Body) -> Node {
        let mut node = self.blank(NodeKind::Action, "prepare", &body.at, None);
        self.fill(&mut node, Some(body), Vec::new(), &Boundary::default());
        node
    }
}

impl Environment {
    /// After the first `kept` layers, every file comes beneath every value.
    fn put_files_first(&mut self, kept: usize) {
        self.layers[kept..].sort_by_key(|layer| !matches!(layer, Layer::File(_)));
    }
}
