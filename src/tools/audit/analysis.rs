//! All that one contract allows: the gate's answers and the derived grants, for every node at once.

use std::path::Path;

use super::reach::{EffectiveAccess, Secret, reach, secrets, shown};
use super::runs::Runs;
use super::texts::Texts;
use crate::admit::gate::{Boundary, Gate, Reason, needs};
use crate::admit::policy::{Derived, Grants, derive};
use crate::contract::plan::{self, Edge, EdgeKind, FullGraph, Lane, Node, NodeId, NodeKind};
use crate::contract::{Body, Canary, Contract, Location, Source, Workflow};
use crate::host::Host;

/// What one lane makes of every node.
pub struct LaneVerdicts {
    pub derived: Vec<Derived>,
    /// Why a request that began at this node would be refused.
    pub refusals: Vec<Option<Reason>>,
}

pub struct ContractAnalysis<'a> {
    pub contract: &'a Contract,
    pub host: &'a Host,
    pub whole: FullGraph,
    pub human: LaneVerdicts,
    pub agent: LaneVerdicts,
    pub runs: Vec<Runs>,
    /// For each of the contract's own probes.
    pub probe_runs: Vec<Runs>,
    pub reachabilities: Vec<Reachability>,
}

/// How near an agent is to starting a node, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reachability {
    /// Beyond the agent-safety boundary.
    Outside,
    /// Within the boundary, but a policy denies it or Pinfold cannot run it.
    Blocked,
    /// Admitted, or one consent away from it.
    Open,
}

/// Whether such an edge leads to what runs afterwards.
pub fn is_hook(kind: EdgeKind) -> bool {
    matches!(kind, EdgeKind::AfterSuccess | EdgeKind::AfterFailure | EdgeKind::AfterAlways)
}

impl<'a> ContractAnalysis<'a> {
    /// Scripts and makefiles are read from `source`.
    pub fn new(contract: &'a Contract, host: &'a Host, gate: &Gate, source: &dyn Source) -> Self {
        let judge = |whole: &FullGraph| LaneVerdicts {
            derived: derive(&whole.plan, gate.operator, host),
            refusals: gate.check_all(&whole.plan),
        };
        let whole = plan::full_graph(contract, Lane::Human);
        let (human, agent) = (judge(&whole), judge(&plan::full_graph(contract, Lane::Agent)));
        let mut texts = Texts::new(source, &contract.workspace);
        let nodes = whole.plan.nodes.iter().zip(&human.derived);
        let runs =
            nodes.map(|(node, derived)| Runs::of(node, &derived.grants, &mut texts)).collect();
        let shared = &human.derived[whole.inherited].grants;
        let probes = contract.probes.iter();
        let probe_runs =
            probes.map(|it| Runs::of_command(&it.command, shared, &mut texts)).collect();
        let mut this = Self {
            contract,
            host,
            whole,
            human,
            agent,
            runs,
            probe_runs,
            reachabilities: Vec::new(),
        };
        this.reachabilities = this.all_reachabilities();
        this
    }

    /// A check or service is as near as the nearest request that starts it.
    fn all_reachabilities(&self) -> Vec<Reachability> {
        let own = |id: NodeId| match self.agent.refusals[id] {
            None | Some(Reason::AboveCeiling) => Reachability::Open,
            Some(reason) if reason.boundary() == Boundary::AgentSafetyBoundary => {
                Reachability::Outside
            }
            Some(_) => Reachability::Blocked,
        };
        let workflows = self.whole.workflows.iter().map(|(id, _)| *id);
        let requests = self.tasks().chain(workflows).chain([self.whole.shell]);
        let mut pending: Vec<_> = requests.map(|id| (own(id), id)).collect();
        pending.sort_unstable();
        let mut reachabilities = vec![Reachability::Outside; self.nodes().len()];
        while let Some((level, id)) = pending.pop() {
            if reachabilities[id] < level {
                reachabilities[id] = level;
                pending.extend(needs(self.node(id)).map(|to| (level, to)));
            }
        }
        reachabilities
    }

    pub fn workspace(&self) -> &Path {
        &self.contract.workspace
    }

    pub fn nodes(&self) -> &[Node] {
        &self.whole.plan.nodes
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.whole.plan.nodes[id]
    }

    pub fn tasks(&self) -> std::ops::Range<NodeId> {
        0..self.contract.tasks.len()
    }

    /// Every node that stands for something of its own. That leaves out the copy of a task that a
    /// container or remote closure reaches, which never runs.
    pub fn subjects(&self) -> impl Iterator<Item = NodeId> {
        let is_copy = |id| !self.tasks().contains(&id) && self.node(id).kind == NodeKind::Task;
        (0..self.nodes().len()).filter(move |id| !is_copy(*id))
    }

    /// The subjects that start a process.
    pub fn actors(&self) -> impl Iterator<Item = NodeId> {
        self.subjects().filter(|id| *id == self.whole.shell || !self.node(*id).commands.is_empty())
    }

    pub fn workflow(&self, id: NodeId) -> Option<&Workflow> {
        let workflows = &self.whole.workflows;
        workflows.binary_search_by_key(&id, |(id, _)| *id).ok().map(|found| &workflows[found].1)
    }

    /// The node that a canary asks for.
    pub fn watched(&self, canary: &Canary) -> Option<NodeId> {
        match canary {
            Canary::Task(name) => self.contract.task(name),
            Canary::Workflow(name) => Some(self.whole.workflows[self.contract.workflow(name)?].0),
            Canary::Effect(_) => None,
        }
    }

    /// All that a node starts. A workflow's readiness checks come last, as its hooks.
    pub fn edges(&self, id: NodeId) -> impl Iterator<Item = (EdgeKind, NodeId)> {
        let node = self.node(id);
        let is_check = |edge: &&Edge| edge.kind == EdgeKind::Requires;
        let workflow = if node.kind == NodeKind::Action { self.workflow(id) } else { None };
        let mut preconditions = workflow
            .map_or(usize::MAX, |it| node.edges.iter().filter(is_check).count() - it.checks.len());
        let own = node.edges.iter().map(move |edge| match edge.kind {
            EdgeKind::Requires if preconditions == 0 => (EdgeKind::AfterSuccess, edge.to),
            kind => {
                preconditions -= usize::from(kind == EdgeKind::Requires);
                (kind, edge.to)
            }
        });
        own.chain(node.targets.iter().filter_map(|it| Some((EdgeKind::Service, it.server?))))
    }

    /// Whether the node is within the agent-safety boundary.
    pub fn is_agents(&self, id: NodeId) -> bool {
        self.reachabilities[id] > Reachability::Outside
    }

    /// Its policy on the lane that gives it the most.
    pub fn derived(&self, id: NodeId) -> &Derived {
        &(if id == self.whole.shell { &self.agent } else { &self.human }).derived[id]
    }

    pub fn grants(&self, id: NodeId) -> &Grants {
        &self.derived(id).grants
    }

    pub fn secrets(&self, id: NodeId) -> Vec<Secret<'_>> {
        if self.is_fixed(id) {
            Vec::new()
        } else {
            secrets(self.node(id), self.grants(id), self.workspace(), &self.host.home)
        }
    }

    pub fn reach(&self, grants: &Grants, path: &Path) -> EffectiveAccess {
        reach(grants, self.workspace(), path)
    }

    pub fn shown(&self, path: &Path) -> String {
        shown(path, self.workspace(), &self.host.home)
    }

    /// A name that stays the same when the contract is edited. A task has its own.
    pub fn name(&self, id: NodeId) -> String {
        let node = self.node(id);
        let name = match node.kind {
            _ if id == self.whole.inherited => "*".to_owned(),
            NodeKind::Task => node.name.clone(),
            NodeKind::Command => "(agent shell)".to_owned(),
            NodeKind::Action if node.name.is_empty() => "(default workflow)".to_owned(),
            NodeKind::Action => format!("(workflow {})", node.name),
            NodeKind::Check => format!("(check {})", node.name),
            NodeKind::Service => format!("(service {})", node.name),
        };
        self.qualified(&name)
    }

    /// `name`, after the member's if this is one's contract.
    pub fn qualified(&self, name: &str) -> String {
        match self.contract.member.to_string_lossy() {
            member if member.is_empty() => name.to_owned(),
            member => format!("{member}/{name}"),
        }
    }

    fn body(&self, id: NodeId) -> Option<&Body> {
        let branches = self.contract.tasks.get(id).into_iter().flat_map(|task| task.branches());
        let action = self.workflow(id).and_then(|workflow| workflow.action.as_ref());
        let mut bodies = branches.filter_map(|branch| branch.body.as_ref()).chain(action);
        bodies.find(|body| body.commands == self.node(id).commands)
    }

    /// The line that holds a node's command, else its name.
    pub fn command_line(&self, id: NodeId) -> Option<&Location> {
        self.body(id).map(|body| &body.at).or(self.node(id).at.as_ref())
    }

    /// Whether it only makes files in a way of Pinfold's own, and so runs no code that could misuse
    /// its grants.
    pub fn is_fixed(&self, id: NodeId) -> bool {
        self.grants(id).network.is_empty()
            && self.body(id).is_some_and(|body| body.kind == "action")
    }

    /// `at`, or the top of the contract for what has no line.
    pub fn place(&self, at: Option<&Location>) -> Location {
        let top = || Location {
            file: self.contract.files[0].to_string_lossy().into(),
            line: 1,
            column: 1,
        };
        at.cloned().unwrap_or_else(top)
    }

    /// For each node, the nearest one that it can start, itself included, for which `holds`.
    pub fn nearest(&self, holds: impl Fn(NodeId) -> bool) -> Vec<Option<NodeId>> {
        self.nearest_along(|_, _| true, holds)
    }

    /// The same, along only some edges, each given by its start and its kind.
    pub fn nearest_along(
        &self,
        follows: impl Fn(NodeId, EdgeKind) -> bool,
        holds: impl Fn(NodeId) -> bool,
    ) -> Vec<Option<NodeId>> {
        let count = self.nodes().len();
        let mut found: Vec<_> = (0..count).map(|id| holds(id).then_some(id)).collect();
        let mut queue: std::collections::VecDeque<_> = found.iter().flatten().copied().collect();
        let mut needed_by = vec![Vec::new(); count];
        for id in (0..count).filter(|_| !queue.is_empty()) {
            self.edges(id)
                .filter(|(kind, _)| follows(id, *kind))
                .for_each(|(_, to)| needed_by[to].push(id));
        }
        while let Some(id) = queue.pop_front() {
            for &by in &needed_by[id] {
                if found[by].is_none() {
                    found[by] = found[id];
                    queue.push_back(by);
                }
            }
        }
        found
    }
}
