//! A plan's nodes in the order that they are judged: depth first from each root.

use super::{Finding, Reason, Violation};
use crate::contract::Location;
use crate::contract::plan::{Node, NodeId, Plan};

/// Every node that `node` can start.
pub fn needs(node: &Node) -> impl DoubleEndedIterator<Item = NodeId> {
    node.edges
        .iter()
        .map(|edge| edge.to)
        .chain(node.targets.iter().filter_map(|target| target.server))
}

pub struct Closure<'a> {
    pub plan: &'a Plan,
    order: Vec<NodeId>,
    /// The node that each was first reached from.
    reached_from: Vec<Option<NodeId>>,
}

impl<'a> Closure<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut seen = vec![false; plan.nodes.len()];
        let mut closure =
            Self { plan, order: Vec::new(), reached_from: vec![None; plan.nodes.len()] };
        // After the roots, every node: one that no edge shows must be judged all the same.
        let starts = plan.roots.iter().copied().chain(0..plan.nodes.len());
        let mut stack: Vec<_> = starts.rev().map(|id| (id, None)).collect();
        while let Some((id, from)) = stack.pop() {
            if !std::mem::replace(&mut seen[id], true) {
                closure.order.push(id);
                closure.reached_from[id] = from;
                stack.extend(needs(&plan.nodes[id]).rev().map(|to| (to, Some(id))));
            }
        }
        closure
    }

    /// From a root to `id`, both included.
    pub fn path_to(&self, id: NodeId) -> Vec<NodeId> {
        let mut path: Vec<_> =
            std::iter::successors(Some(id), |id| self.reached_from[*id]).collect();
        path.reverse();
        path
    }

    pub fn is_root(&self, id: NodeId) -> bool {
        self.reached_from[id].is_none()
    }

    /// Refuses for `reason` if `against` has anything against any node. The first such node is the
    /// blocked one, and every violation is listed, so that one round of fixes is enough.
    pub(super) fn refuse_any(
        &self,
        reason: Reason,
        against: impl Fn(NodeId) -> Vec<(String, Option<Location>)>,
    ) -> Result<(), Finding> {
        let mut finding = Finding { reason, blocked: None, obstacles: Vec::new() };
        for &id in &self.order {
            for (why, at) in against(id) {
                finding.blocked.get_or_insert(id);
                let (task, at) = (Some(self.plan.nodes[id].label()), at.map(|at| at.to_string()));
                finding.obstacles.push(Violation { task, why, at });
            }
        }
        if finding.blocked.is_some() { Err(finding) } else { Ok(()) }
    }
}
