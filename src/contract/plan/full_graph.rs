//! Everything that a contract can start, as one graph, for judging and never for running.

use std::path::Path;

use super::build::{Builder, Part};
use super::mode::TaskVariant;
use super::workflow::{choose, preconditions};
use super::{Command, Edge, EdgeKind, Lane, Node, NodeId, NodeKind, Plan, Safety, Subject};
use crate::contract::{Backend, Contract, SandboxKeys, Workflow};

/// Every node is a root. A task's node has the task's own index, and is native if it can be.
#[derive(Clone, Debug)]
pub struct FullGraph {
    pub plan: Plan,
    /// One node for each workflow, with its inline action and an edge to each of its phases. The
    /// last is for `up` with no name, if that has a meaning.
    pub workflows: Vec<(NodeId, Workflow)>,
    /// What a task has when it states nothing of its own.
    pub inherited: NodeId,
    /// Any command under `exec --agent`.
    pub shell: NodeId,
}

/// The nodes have the same indices on both lanes.
pub fn full_graph(contract: &Contract, lane: Lane) -> FullGraph {
    let mut builder = Builder::new(contract, lane, None);
    for id in 0..contract.tasks.len() {
        builder.id(Part::Task(id, TaskVariant::new(contract, id, Some(Backend::Native)).backend));
    }
    let checks: Vec<_> = preconditions(contract).collect();
    let unnamed = choose(contract, None).ok();
    let unnamed = unnamed.map(|chosen| Workflow { name: String::new(), ..chosen.into_owned() });
    let workflows = contract.workflows.iter().cloned().chain(unnamed).map(|workflow| {
        let node = workflow_node(&mut builder, &workflow, &checks);
        (builder.add(node), workflow)
    });
    let workflows = workflows.collect();
    let inherited = builder.add(builder.bare_node());
    let any = Command::new([""; 0], Path::new(""));
    let mut shell =
        super::command(Some(contract), &contract.workspace, lane, any, SandboxKeys::default());
    let shell = builder.add(Node { commands: Vec::new(), ..shell.nodes.remove(0) });

    let mut plan =
        builder.finish(Subject::Workflow(String::new()), (0..contract.tasks.len()).collect());
    plan.roots = (0..plan.nodes.len()).collect();
    FullGraph { plan, workflows, inherited, shell }
}

fn workflow_node(builder: &mut Builder, workflow: &Workflow, preconditions: &[usize]) -> Node {
    let named_checks = workflow.checks.iter().map(|id| id.value);
    let checks = preconditions.iter().copied().chain(named_checks);
    let checks = checks.map(|id| (EdgeKind::Requires, Part::Check(id)));
    let services = workflow.services.iter().map(|id| (EdgeKind::Service, Part::Service(id.value)));
    let others = checks.chain(services).map(|(kind, part)| Edge { kind, to: builder.id(part) });
    let phases = [&workflow.prepare, &workflow.setup, &workflow.run, &workflow.attach];
    let tasks =
        phases.into_iter().flatten().map(|id| Edge { kind: EdgeKind::Member, to: id.value });
    let edges = tasks.chain(others).collect();
    let blank = || Node { kind: NodeKind::Action, safety: Safety::NotATask, ..Node::default() };
    let mut node = workflow.action.as_ref().map_or_else(blank, |body| builder.action_node(body));
    node.narrow(&workflow.boundary, builder.contract, builder.lane);
    node.unsupported.extend_from_slice(&workflow.unsupported);
    Node { name: workflow.name.clone(), at: workflow.at.clone(), edges, ..node }
}
