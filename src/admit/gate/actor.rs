//! The state of the actor who asks, and the scope of an approval that would admit a plan.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::needs;
use crate::admit::fingerprint::{Bytes, hash};
use crate::contract::plan::{Lane, Plan, Safety, Subject};

/// Facts about one actor and one plan, which the caller has read and checked.
#[derive(Clone, Debug, Default)]
pub struct ActorState {
    pub stop: Option<Stop>,
    pub approved: Option<Approved>,
    /// Why the actor's earlier request for this task does not admit it.
    pub approval_error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Stop {
    pub actor: String,
    pub cause: String,
}

/// An approval whose signature, time and files hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approved {
    pub request: String,
    /// The signer's name in each group of approvers.
    pub signers: Vec<String>,
    /// The [`ApprovalScope::fingerprint`] that was signed.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApprovalScope {
    /// The signer must belong to each of these groups.
    pub approvers: Vec<String>,
    pub max_duration: Option<Duration>,
    /// A hash of the contract, the closure and all that the caller gave it.
    pub fingerprint: String,
}

impl ApprovalScope {
    /// `None` when the plan needs no approval, or none could make it safe.
    pub fn of(plan: &Plan) -> Option<Self> {
        let approvals = || plan.nodes.iter().flat_map(|node| &node.approval);
        approvals().next()?;
        if plan.lane != Lane::Agent || !matches!(plan.subject, Subject::Task(_)) {
            return None;
        }
        let has = |safety| plan.nodes.iter().any(|node| node.safety == safety);
        let is_confined = plan.nodes.iter().all(|node| node.sandbox.off.is_none());
        if !has(Safety::Undeclared) || has(Safety::Prohibited) || !is_confined || !is_covered(plan)
        {
            return None;
        }
        let Plan { workspace, contract_hash, subject, roots, nodes, inputs, arguments, .. } = plan;
        let workspace = Bytes(workspace.as_os_str());
        let inputs = Vec::from_iter(BTreeSet::from_iter(inputs));
        let arguments = Vec::from_iter(arguments.iter().map(|word| Bytes(word)));
        let groups = BTreeSet::from_iter(approvals().map(|approval| approval.approvers.clone()));
        Some(Self {
            approvers: groups.into_iter().collect(),
            max_duration: approvals().filter_map(|approval| approval.max_duration).min(),
            fingerprint: hash(&[
                &workspace,
                contract_hash,
                subject,
                roots,
                nodes,
                &inputs,
                &arguments,
            ]),
        })
    }
}

/// Whether every path to a task that is not safe passes through a task with an `approval`.
fn is_covered(plan: &Plan) -> bool {
    let (mut seen, mut pending) = (vec![false; plan.nodes.len()], plan.roots.clone());
    while let Some(id) = pending.pop() {
        let node = &plan.nodes[id];
        if std::mem::replace(&mut seen[id], true) || node.approval.is_some() {
            continue;
        }
        if node.safety == Safety::Undeclared {
            return false;
        }
        pending.extend(needs(node));
    }
    true
}
