//! Where a grant or a restriction comes from.

use std::fmt;

use crate::contract::Location;
use crate::contract::plan::{Node, NodeKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    BuiltIn(BuiltIn),
    /// A line of the contract or of an operator policy.
    Line(Location),
    /// A flag that the operator typed.
    Flag,
}

/// A default of Pinfold's, or a file of `policies/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    Workspace,
    Protected,
    Secrets,
    /// A script that protected settings have the host run.
    Obeyed,
    Outputs,
    /// Follows from another key of the task.
    Implied,
    OperatorPolicy,
    OwnDirs,
    System,
    /// /dev and /proc, which init builds before the contract is read.
    BaseMounts,
    Path,
    Certificates,
    Caches,
    Git,
    Toolchain(&'static str),
    HarmlessVariables,
    AgentProfile,
    AgentShell,
    Step,
    RegistryProbe,
    Probes,
}

impl Origin {
    pub(super) fn of_policy(at: &Option<Location>) -> Self {
        at.clone().map_or(Self::BuiltIn(BuiltIn::OperatorPolicy), Self::Line)
    }

    /// The origin of one of `node`'s keys.
    pub(super) fn of_key(node: &Node, at: &Option<Location>) -> Self {
        match at {
            Some(at) => Self::Line(at.clone()),
            None if node.kind == NodeKind::Command => Self::Flag,
            None => Self::BuiltIn(BuiltIn::Implied),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(name) => write!(f, "built-in: {name}"),
            Self::Line(at) => at.fmt(f),
            Self::Flag => f.write_str("a flag"),
        }
    }
}

impl fmt::Display for BuiltIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Workspace => "workspace",
            Self::Protected => "protected",
            Self::Secrets => "secrets",
            Self::Obeyed => "run by the host's settings",
            Self::Outputs => "outputs",
            Self::Implied => "implied by the task",
            Self::OperatorPolicy => "operator policy",
            Self::OwnDirs => "Pinfold's own folders",
            Self::System => "system",
            Self::BaseMounts => "devices and processes",
            Self::Path => "PATH",
            Self::Certificates => "certificates",
            Self::Caches => "caches",
            Self::Git => "git",
            Self::Toolchain(name) => name,
            Self::HarmlessVariables => "harmless variables",
            Self::AgentProfile => "agents",
            Self::AgentShell => "the agent's shell",
            Self::Step => "the workflow's step",
            Self::RegistryProbe => "registries",
            Self::Probes => "probes",
        })
    }
}
