//! Everything that the gate would let a contract start, and the distinct sandboxes that it needs.

use std::collections::HashMap;
use std::io;

use super::record::User;
use super::stand_ins::StandIns;
use crate::admit::gate::{Reason, Refusal, needs};
use crate::admit::policy::{Capability, Granted, Grants, Origin, derive};
use crate::contract::plan::{self, FullGraph, Lane, Node, NodeId, NodeKind, Plan, Request};
use crate::contract::{Contract, Git, Limits, Location};
use crate::project::{Ask, Project};
use crate::report::word;

/// Something that starts a process, on one lane.
pub struct Route {
    pub user: User,
    pub grants: Grants,
    /// What it asks for, when that waits for the operator's consent. `grants` then has stand-ins.
    pub untrusted: Option<Grants>,
    /// The line that says `git: commit`, which the grants do not keep.
    pub commits: Option<Location>,
}

#[derive(Default)]
pub struct Routes {
    /// Those that the gate admits, or would with consent. The routes of one list have the same sandbox.
    pub sandboxes: Vec<Vec<Route>>,
    stand_ins: Option<StandIns>,
    /// The tasks that have no sandbox to prove, and why.
    pub notes: Vec<String>,
}

impl Routes {
    /// Of the whole contract, or of the closure of one task.
    pub fn of(project: &Project, contract: &Contract, task: Option<usize>) -> io::Result<Self> {
        let (mut routes, mut known) = (Self::default(), HashMap::new());
        for lane in [Lane::Agent, Lane::Human] {
            let whole = plan::full_graph(contract, lane);
            let refusals = refusals(project, contract, &whole, task);
            let reached = |wanted| {
                let roots = refusals.iter().filter(|(_, refusal)| *refusal == wanted);
                reached(&whole.plan, roots.map(|(id, _)| *id).collect())
            };
            let (admitted, untrusted) = (reached(None), reached(Some(Reason::AboveCeiling)));
            let derived = derive(&whole.plan, project.operator(), project.host());
            for (id, (node, derived)) in whole.plan.nodes.iter().zip(derived).enumerate() {
                let git = node.sandbox.git.as_ref().filter(|git| git.value == Git::Commit);
                let (user, commits) =
                    (User { name: name(node), lane }, git.and_then(|git| git.at.clone()));
                let mut route = Route { user, grants: derived.grants, untrusted: None, commits };
                if node.commands.is_empty() && id != whole.shell || !admitted[id] && !untrusted[id]
                {
                    continue;
                } else if route.grants.unconfined {
                    routes.notes.push(format!("{} runs with no sandbox", route.user.name));
                    continue;
                } else if !admitted[id] {
                    let needs = derived.objections.needs_trust.into_iter().map(|need| need.value);
                    routes.stand_in(&mut route, &Vec::from_iter(needs))?;
                }
                let next = known.len();
                let index = *known.entry(sandbox_key(&route.grants)).or_insert(next);
                routes.sandboxes.resize_with(known.len(), Vec::new);
                routes.sandboxes[index].push(route);
            }
            let is_never_run = |id: NodeId| {
                !admitted[id] && !untrusted[id] && (lane == Lane::Human) != (id == whole.shell)
            };
            for (id, refusal) in refusals.iter().filter(|(id, _)| is_never_run(*id)) {
                let (name, why) = (name(&whole.plan.nodes[*id]), word(refusal));
                routes
                    .notes
                    .push(format!("{name} is refused as `{why}`, so it has no sandbox to prove"));
            }
        }
        Ok(routes)
    }

    fn stand_in(&mut self, route: &mut Route, needs: &[Capability]) -> io::Result<()> {
        let stand_ins = match &self.stand_ins {
            Some(made) => made,
            None => self.stand_ins.insert(StandIns::new()?),
        };
        let grants = stand_ins.apply(&route.grants, needs);
        route.untrusted = Some(std::mem::replace(&mut route.grants, grants));
        self.notes.extend(needs.iter().map(|need| {
            format!("{} lacks consent to {need}, so its sandbox had a stand-in", route.user.name)
        }));
        Ok(())
    }
}

/// Each request that can be made, with the gate's answer.
fn refusals(
    project: &Project,
    contract: &Contract,
    whole: &FullGraph,
    task: Option<usize>,
) -> Vec<(NodeId, Option<Reason>)> {
    let surveyed = project.at_gate(|gate| gate.check_all(&whole.plan));
    if let Some(id) = task {
        return vec![(id, surveyed[id])];
    }
    let lane = whole.plan.lane;
    let workflows = whole.workflows.iter().map(|(id, workflow)| {
        let name = Some(workflow.name.clone()).filter(|name| !name.is_empty());
        (*id, Ask::Workflow(name, Request::new(lane)))
    });
    let shell = Ask::Command { argv: vec!["sh".into()], lane, flags: Box::default() };
    let shell = (lane == Lane::Agent).then_some((whole.shell, shell));
    // `check_all` knows of the trust in tasks only.
    let others = workflows.chain(shell).map(|(id, ask)| {
        let is_trusted = || project.plan(&ask).is_ok_and(|plan| project.admit(plan).is_ok());
        (id, surveyed[id].filter(|reason| *reason != Reason::AboveCeiling || !is_trusted()))
    });
    (0..contract.tasks.len()).map(|id| (id, surveyed[id])).chain(others).collect()
}

fn reached(plan: &Plan, mut pending: Vec<NodeId>) -> Vec<bool> {
    let mut reached = vec![false; plan.nodes.len()];
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut reached[id], true) {
            pending.extend(needs(&plan.nodes[id]));
        }
    }
    reached
}

fn name(node: &Node) -> String {
    match node.kind {
        NodeKind::Command => User::SHELL.to_owned(),
        NodeKind::Action if node.name.is_empty() => "the default workflow".to_owned(),
        NodeKind::Action => format!("workflow `{}`", node.name),
        kind => format!("{} `{}`", word(kind), node.label()),
    }
}

/// The same for grants that differ only in their limits, or in the lines that they come from.
fn sandbox_key(grants: &Grants) -> String {
    fn forget<T>(list: &mut [Granted<T>]) {
        list.iter_mut().for_each(|granted| granted.origin = Origin::Flag);
    }
    let mut grants = Grants { limits: Limits::default(), ..grants.clone() };
    grants.paths.update(|rule| rule.origin = Origin::Flag);
    forget(&mut grants.network);
    forget(&mut grants.listen);
    forget(&mut grants.sockets);
    forget(&mut grants.devices);
    forget(&mut grants.env);
    forget(&mut grants.secrets);
    format!("{grants:?}")
}

/// A refusal in one line.
pub fn why(refusal: &Refusal) -> String {
    let obstacles: Vec<_> =
        refusal.obstacles.iter().map(|obstacle| obstacle.why.as_str()).collect();
    format!("refused as `{}`: {}", word(refusal.reason_family), obstacles.join("; "))
}
