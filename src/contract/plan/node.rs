//! One thing that a plan can start, with all that it needs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::NodeId;
use crate::contract::{
    Approval, Command, Effects, EnvSource, Input, Interaction, Layer, Located, Location, Pin,
    Probe, Safety, SandboxKeys, Variable,
};

/// It holds only what the contract says, and nothing from the caller or the host, so it can be
/// trusted by hash.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub kind: NodeKind,
    pub at: Option<Location>,
    /// The monorepo member that it belongs to, or empty.
    pub member: PathBuf,
    pub safety: Safety,
    /// What an agent may run in this task's place.
    pub instead: Option<String>,
    pub approval: Option<Approval>,
    /// Run in order. An aggregate has none, only `Member` edges.
    pub commands: Vec<Command>,
    pub pass_args: bool,
    pub interaction: Interaction,
    /// In the order that the gate walks them.
    pub edges: Vec<Edge>,
    /// The contract's block with the task's own laid over it, key by key. Ota's `effects.network`,
    /// `env.vars`, `runtime_boundary` and known installs are already folded in.
    pub sandbox: SandboxKeys,
    /// The contract's `protect` and `hide`, where `sandbox` has the task's own in their place.
    pub also_protect: Vec<Located<PathBuf>>,
    pub also_hide: Vec<Located<PathBuf>>,
    /// `effects.writes`: lifts protection without narrowing, and is not made in advance.
    pub writes: Vec<Located<PathBuf>>,
    /// As declared, for policies that judge declarations.
    pub effects: Effects,
    pub environment: Environment,
    pub inputs: Vec<Input>,
    pub targets: Vec<TargetAddress>,
    /// Checked before anything of the plan runs.
    pub pins: Vec<Pin>,
    /// Paths that must exist when its commands start.
    pub artifacts: Vec<Located<PathBuf>>,
    /// Set when its last command keeps running for others to use.
    pub server: Option<Server>,
    /// A check whose failure is only noted.
    pub advisory: bool,
    /// What this node needs and Pinfold does not run or enforce. Any entry refuses the closure.
    pub unsupported: Vec<Located<String>>,
}

impl Node {
    /// Its name, after its member's if it has one.
    pub fn label(&self) -> String {
        if self.member.as_os_str().is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.member.display(), self.name)
        }
    }

    /// Its commands, and those that check and stop its server.
    pub fn all_commands(&self) -> impl Iterator<Item = &Command> {
        let upkeep = self.server.iter().flat_map(|server| server.health.iter().chain(&server.stop));
        self.commands.iter().chain(upkeep)
    }

    pub fn edges_of(&self, kind: EdgeKind) -> impl Iterator<Item = NodeId> {
        self.edges.iter().filter(move |edge| edge.kind == kind).map(|edge| edge.to)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    #[default]
    Task,
    Check,
    Service,
    /// A workflow's inline action.
    Action,
    /// The command of `pinfold exec`. Its keys that have no location are the operator's own flags.
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub kind: EdgeKind,
    pub to: NodeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    Member,
    DependsOn,
    AfterSuccess,
    AfterFailure,
    AfterAlways,
    /// A server that must be ready first: a service, or a task that a target activates.
    Service,
    /// `when.checks`: the task is skipped when it fails.
    When,
    /// A precondition: the task fails when it does.
    Requires,
}

/// Where a node's variables come from, lowest first.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// Each takes the host's value if that is granted, else the first source's, else its default.
    pub declared: Arc<[Variable]>,
    pub sources: Arc<[EnvSource]>,
    pub layers: Vec<Layer>,
    /// Names that must end up with a value.
    pub required: Vec<Located<String>>,
}

impl Environment {
    pub fn reads_files(&self) -> bool {
        !self.sources.is_empty() || self.layers.iter().any(|layer| matches!(layer, Layer::File(_)))
    }
}

/// The address of one of a task's `targets`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetAddress {
    pub variable: String,
    pub url: String,
    /// The input that takes the address. When the caller gives it, the server is not started.
    pub input: Option<String>,
    pub server: Option<NodeId>,
}

/// How a server is waited for, reached and stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub ports: Vec<u16>,
    pub probes: Vec<Probe>,
    /// Succeeds once the server is ready.
    pub health: Option<Command>,
    pub patience: Duration,
    pub stop: Option<Command>,
    /// It runs for its own sake, so the run lasts as long as it does.
    pub attended: bool,
}
