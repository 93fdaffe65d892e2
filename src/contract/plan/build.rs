//! Gathers the nodes that some roots reach.

use std::collections::HashMap;
use std::sync::Arc;

use super::mode::TaskVariant;
use super::servers::mark_attended;
use super::{Environment, Lane, Node, NodeId, Plan, Request, Subject, UsageError, confinement};
use crate::contract::{Backend, Contract, Located, Profile, SandboxKeys, Variable};

/// The plan of `run NAME`.
pub fn task(contract: &Contract, name: &str, request: &Request) -> Result<Plan, UsageError> {
    let names = contract.tasks.iter().map(|task| task.name.as_str());
    let id = contract.task(name).ok_or_else(|| UsageError::unknown("task", name, names))?;
    let mut builder = Builder::new(contract, request.lane, None);
    let root = builder.root(id, request.mode);
    builder.skip_deps = request.skip_deps.then_some(root);
    let mut plan = builder.finish(Subject::Task(name.to_owned()), vec![root]);
    let nothing_to_skip =
        request.skip_deps && TaskVariant::new(contract, id, request.mode).depends_on().is_empty();
    let error = plan.take(request, root).err();
    let skip_error = nothing_to_skip.then(|| UsageError::NothingToSkip(name.to_owned()));
    plan.usage_error = error.or(skip_error).or_else(|| plan.missing_input());
    Ok(plan)
}

/// Every task as a root, in the contract's order, each in its default backend. It is for judging
/// them all in one pass, not for running.
pub fn every_task(contract: &Contract, lane: Lane) -> Plan {
    let mut builder = Builder::new(contract, lane, None);
    let roots = (0..contract.tasks.len()).map(|id| builder.root(id, None)).collect();
    builder.finish(Subject::Workflow(String::new()), roots)
}

/// Something that becomes a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Task(usize, Backend),
    Service(usize),
    Check(usize),
}

pub(super) struct Builder<'a> {
    pub contract: &'a Contract,
    pub lane: Lane,
    pub inherited: SandboxKeys,
    pub reserved: Vec<&'a Variable>,
    pub environment: Environment,
    skip_deps: Option<NodeId>,
    ids: HashMap<Part, NodeId>,
    /// Parts that have an id, and as yet an empty node.
    pending: Vec<(Part, NodeId)>,
    /// Roots that do not offer the backend that the caller asked for.
    misfits: Vec<(NodeId, Backend)>,
    nodes: Vec<Node>,
}

impl<'a> Builder<'a> {
    pub fn new(contract: &'a Contract, lane: Lane, profile: Option<&Profile>) -> Self {
        let sources = profile.iter().flat_map(|profile| &profile.sources);
        let reserved = confinement::reserved(contract);
        Self {
            contract,
            lane,
            inherited: confinement::inherited(contract, &reserved),
            reserved,
            environment: Environment {
                declared: Arc::from(&contract.env.variables[..]),
                sources: sources.chain(&contract.env.sources).cloned().collect(),
                layers: profile.map(|profile| profile.layers.clone()).unwrap_or_default(),
                required: Vec::new(),
            },
            skip_deps: None,
            ids: HashMap::new(),
            pending: Vec::new(),
            misfits: Vec::new(),
            nodes: Vec::new(),
        }
    }

    pub fn id(&mut self, part: Part) -> NodeId {
        *self.ids.entry(part).or_insert_with(|| {
            self.pending.push((part, self.nodes.len()));
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        })
    }

    pub fn root(&mut self, task: usize, mode: Option<Backend>) -> NodeId {
        let backend = TaskVariant::new(self.contract, task, mode).backend;
        let id = self.id(Part::Task(task, backend));
        self.misfits.extend(mode.filter(|mode| *mode != backend).map(|mode| (id, mode)));
        id
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn finish(mut self, subject: Subject, roots: Vec<NodeId>) -> Plan {
        while let Some((part, id)) = self.pending.pop() {
            self.nodes[id] = match part {
                Part::Task(task, backend) => {
                    let chosen = TaskVariant {
                        contract: self.contract,
                        task: &self.contract.tasks[task],
                        backend,
                    };
                    self.task(chosen, self.skip_deps == Some(id))
                }
                Part::Service(service) => self.service(service),
                Part::Check(check) => self.check(check),
            };
        }
        for (id, mode) in self.misfits {
            let node = &mut self.nodes[id];
            let value = format!("`--mode {}`, which it does not offer", mode.name());
            node.unsupported.insert(0, Located { value, at: node.at.clone() });
        }
        mark_attended(&mut self.nodes, &roots);
        Plan { nodes: self.nodes, roots, ..Plan::under(self.contract, subject, self.lane) }
    }
}
