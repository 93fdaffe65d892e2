//! The agent-safety boundary: every task of a closure must itself be declared safe.

use super::{Closure, Finding, Reason};
use crate::contract::Location;
use crate::contract::plan::{Lane, Node, Plan, Safety};

/// Why an agent may not run this node, whatever its edges lead to.
pub(super) fn why_unsafe(node: &Node) -> Option<(&'static str, &Option<Location>)> {
    match (node.safety, &node.sandbox.off) {
        (Safety::Prohibited, _) => Some(("is prohibited for agents", &node.at)),
        (Safety::Undeclared, _) => Some(("is not declared safe for agents", &node.at)),
        (_, Some(off)) => Some(("runs with no sandbox, which is never safe for agents", &off.at)),
        (Safety::Declared | Safety::NotATask, None) => None,
    }
}

pub(super) fn judge(closure: &Closure) -> Result<(), Finding> {
    let Plan { lane, nodes, .. } = closure.plan;
    if *lane == Lane::Human {
        return Ok(());
    }
    let against = |node: &Node| why_unsafe(node).map(|(why, at)| (why.to_owned(), at.clone()));
    closure.refuse_any(Reason::Prohibited, |id| {
        let is_prohibited = nodes[id].safety == Safety::Prohibited;
        if is_prohibited { Vec::from_iter(against(&nodes[id])) } else { Vec::new() }
    })?;
    let found = closure.refuse_any(Reason::UnsafeDependencyClosure, |id| {
        against(&nodes[id]).into_iter().collect()
    });
    found.map_err(|finding| match finding.blocked {
        Some(id) if closure.is_root(id) => {
            Finding { reason: Reason::RequestedTaskNotSafe, ..finding }
        }
        _ => finding,
    })
}
