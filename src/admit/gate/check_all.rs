//! The gate's answer for many requests at once, in time that grows with the contract alone.

use super::closure::needs;
use super::safety::why_unsafe;
use super::{Gate, Reason};
use crate::admit::policy::objections;
use crate::contract::plan::{Lane, NodeId, Plan, Safety, Subject};

impl Gate<'_> {
    /// For each root of `plan`, why a request for it alone would be refused. This is for listings:
    /// only [`Gate::admit`] lets anything run.
    pub fn check_all(&self, plan: &Plan) -> Vec<Option<Reason>> {
        let is_unsafe =
            |id: NodeId| plan.lane == Lane::Agent && why_unsafe(&plan.nodes[id]).is_some();
        let misplaced = self.judge_workspace(plan).is_err();
        let objections = objections(plan, self.operator, self.host);
        let own = |id: NodeId| match &objections[id] {
            _ if is_unsafe(id) && plan.nodes[id].safety == Safety::Prohibited => {
                Some(Reason::Prohibited)
            }
            _ if is_unsafe(id) => Some(Reason::UnsafeDependencyClosure),
            against if misplaced || !against.denied.is_empty() => Some(Reason::PolicyDenied),
            _ if !plan.nodes[id].unsupported.is_empty() => Some(Reason::Unsupported),
            against => (!against.needs_trust.is_empty()).then_some(Reason::AboveCeiling),
        };
        let reasons =
            propagate(plan, (0..plan.nodes.len()).filter_map(|id| Some((own(id)?, id))).collect());
        let is_trusted = |task: &String| {
            !self.trust.of(&Subject::Task(task.clone())).is_empty() && self.admits(task, plan.lane)
        };
        let of_root = |&id: &NodeId| match reasons[id]? {
            Reason::UnsafeDependencyClosure if is_unsafe(id) => Some(Reason::RequestedTaskNotSafe),
            Reason::AboveCeiling if is_trusted(&plan.nodes[id].name) => None,
            reason => Some(reason),
        };
        plan.roots.iter().map(of_root).collect()
    }
}

/// Gives each node the most severe reason of all the nodes that it reaches.
fn propagate(plan: &Plan, mut pending: Vec<(Reason, NodeId)>) -> Vec<Option<Reason>> {
    let mut needed_by = vec![Vec::new(); plan.nodes.len()];
    for (id, node) in plan.nodes.iter().enumerate() {
        needs(node).for_each(|to| needed_by[to].push(id));
    }
    let mut reasons = vec![None; plan.nodes.len()];
    pending.sort_unstable_by(|a, b| b.cmp(a));
    while let Some((reason, id)) = pending.pop() {
        reasons[id].get_or_insert(reason);
        pending.extend(needed_by[id].drain(..).map(|by| (reason, by)));
    }
    reasons
}
