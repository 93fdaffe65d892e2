//! The closure of a request: everything that could start, as one graph. The gate judges this graph
//! and the scheduler runs the same one.

mod build;
mod confinement;
mod exec;
mod full_graph;
mod listing;
mod mode;
mod node;
mod parts;
mod request;
mod servers;
mod workflow;

use std::ffi::OsString;
use std::path::PathBuf;

pub use build::{every_task, task};
pub use exec::command;
pub use full_graph::{FullGraph, full_graph};
pub use listing::{Listing, effective_safety, listing};
pub use node::{Edge, EdgeKind, Environment, Node, NodeKind, Server, TargetAddress};
pub use request::{Request, UsageError, parse_inputs};
pub use workflow::{each_precondition, workflow};

pub(crate) use crate::contract::{Command, Safety};
use crate::contract::{Contract, FILE_NAMES, Located, SandboxKeys};

/// Who is asking. Both lanes are confined; the agent lane adds the agent-safety boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lane {
    Human,
    Agent,
}

/// What was asked for.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    Task(String),
    Workflow(String),
    /// `pinfold exec`, with the program's name.
    Command(String),
}

impl Subject {
    pub fn name(&self) -> &str {
        let (Self::Task(name) | Self::Workflow(name) | Self::Command(name)) = self;
        name
    }
}

/// An index into [`Plan::nodes`].
pub type NodeId = usize;

#[derive(Clone, Debug)]
pub struct Plan {
    pub subject: Subject,
    pub lane: Lane,
    /// Absolute, with links resolved.
    pub workspace: PathBuf,
    /// Every file that the contract was read from, or that a member's could be, relative to the
    /// workspace.
    pub(crate) contract_files: Vec<PathBuf>,
    /// `sha256:` over the files that were read, or `None` when there is no contract.
    pub(crate) contract_hash: Option<String>,
    /// `agent.protected_paths`.
    pub(crate) agent_protected: Vec<Located<PathBuf>>,
    /// `agent.writable_paths`.
    pub(crate) agent_writable: Option<Vec<Located<PathBuf>>>,
    /// The contract's own block, which every node has already inherited.
    pub(crate) sandbox: SandboxKeys,
    /// Each node once, and only those that the roots reach.
    pub(crate) nodes: Vec<Node>,
    /// Run in order; the first failure stops the rest.
    pub(crate) roots: Vec<NodeId>,
    /// The last root is a workflow's `attach` task, which is judged but not run.
    pub(crate) attaches: bool,
    /// The inputs that the caller gave the requested task, by name.
    pub(crate) inputs: Vec<(String, String)>,
    /// What the caller put after `--`, for the requested task's last command.
    pub(crate) arguments: Vec<OsString>,
    /// Why this cannot run as asked. It waits for the gate, whose refusal matters more.
    pub(crate) usage_error: Option<UsageError>,
}

impl Plan {
    /// A plan with no nodes yet.
    pub(crate) fn new(subject: Subject, lane: Lane, workspace: PathBuf) -> Self {
        Self {
            subject,
            lane,
            workspace,
            contract_files: Vec::new(),
            contract_hash: None,
            agent_protected: Vec::new(),
            agent_writable: None,
            sandbox: SandboxKeys::default(),
            nodes: Vec::new(),
            roots: Vec::new(),
            attaches: false,
            inputs: Vec::new(),
            arguments: Vec::new(),
            usage_error: None,
        }
    }

    fn under(contract: &Contract, subject: Subject, lane: Lane) -> Self {
        let members = contract.members.iter();
        let members = members.flat_map(|member| FILE_NAMES.map(|name| member.value.join(name)));
        let unread = members.filter(|file| !contract.files.contains(file));
        Self {
            contract_files: contract.files.iter().cloned().chain(unread).collect(),
            contract_hash: Some(contract.hash.clone()),
            agent_protected: contract.agent.protected_paths.clone(),
            agent_writable: contract.agent.writable_paths.clone(),
            sandbox: contract.sandbox.clone(),
            ..Self::new(subject, lane, contract.workspace.clone())
        }
    }

    /// Adds the same request's plan for another member, so that all are judged before any runs.
    pub(crate) fn append(&mut self, mut other: Self) {
        use sha2::{Digest, Sha256};
        if self.attaches {
            other.roots.truncate(other.roots.len() - usize::from(other.attaches));
        }
        let first = self.nodes.len();
        for node in &mut other.nodes {
            node.edges.iter_mut().for_each(|edge| edge.to += first);
            node.targets
                .iter_mut()
                .flat_map(|target| &mut target.server)
                .for_each(|id| *id += first);
        }
        let place = self.roots.len() - usize::from(self.attaches);
        self.roots.splice(place..place, other.roots.iter().map(|root| root + first));
        self.attaches |= other.attaches;
        self.nodes.append(&mut other.nodes);
        other.contract_files.retain(|file| !self.contract_files.contains(file));
        self.contract_files.append(&mut other.contract_files);
        self.agent_protected.append(&mut other.agent_protected);
        self.usage_error = self.usage_error.take().or(other.usage_error);
        let hashes =
            [self.contract_hash.take(), other.contract_hash].map(Option::unwrap_or_default);
        self.contract_hash = Some(crate::contract::identity(&Sha256::digest(hashes.concat())));
    }

    /// Whether the caller's inputs and arguments are for this node.
    pub(crate) fn is_requested(&self, id: NodeId) -> bool {
        matches!(self.subject, Subject::Task(_)) && self.roots.contains(&id)
    }
}
