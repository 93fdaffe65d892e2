//! The things that a confined task cannot do.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One promise of the sandbox. Each is enforced and probed, or waived by the operator by name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Guarantee {
    Read,
    Write,
    Metadata,
    Protect,
    Network,
    Sockets,
    Processes,
    Syscalls,
    Environment,
    Cleanup,
    Secrets,
}

impl Guarantee {
    /// Those of every sandbox. Only a task that has secrets has [`Guarantee::Secrets`] too.
    pub const ALL: [Self; 10] = [
        Self::Read,
        Self::Write,
        Self::Metadata,
        Self::Protect,
        Self::Network,
        Self::Sockets,
        Self::Processes,
        Self::Syscalls,
        Self::Environment,
        Self::Cleanup,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Metadata => "metadata",
            Self::Protect => "protect",
            Self::Network => "network",
            Self::Sockets => "sockets",
            Self::Processes => "processes",
            Self::Syscalls => "syscalls",
            Self::Environment => "environment",
            Self::Cleanup => "cleanup",
            Self::Secrets => "secrets",
        }
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
