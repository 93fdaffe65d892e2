//! One thing that a task asks for: the unit that a ceiling, a denial or trust is about.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Protection;
use crate::contract::{Destination, Requests, SecretGrant};
use crate::paths::Within;
use crate::variables::is_harmless;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Capability {
    Read { path: PathBuf, lifted_protection: Option<Protection> },
    Write { path: PathBuf, lifted_protection: Option<Protection> },
    Network(Destination),
    Listen(u16),
    Socket(PathBuf),
    Device(PathBuf),
    Env(String),
    Secret(SecretGrant),
    Unconfined,
}

impl Capability {
    /// Whether every task has it on offer, whatever the ceiling.
    pub fn is_basic(&self, workspace: &Path) -> bool {
        match self {
            Self::Read { path, lifted_protection } | Self::Write { path, lifted_protection } => {
                lifted_protection.is_none() && path.is_within(workspace)
            }
            Self::Env(name) => is_harmless(name),
            _ => false,
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut file = |verb, path: &Path, lifted_protection: &Option<Protection>| {
            write!(f, "{verb} {}", path.display())?;
            lifted_protection
                .as_ref()
                .map_or(Ok(()), |lifted| write!(f, " (protected: {})", lifted.reason))
        };
        match self {
            Self::Read { path, lifted_protection } => file("read", path, lifted_protection),
            Self::Write { path, lifted_protection } => file("write", path, lifted_protection),
            Self::Network(to) if to.requests != Requests::Usual => write!(f, "use `{to}`"),
            Self::Network(destination) => write!(f, "connect to {destination}"),
            Self::Listen(port) => write!(f, "listen on the host's port {port}"),
            Self::Socket(path) => write!(f, "use the host's socket {}", path.display()),
            Self::Device(path) => write!(f, "use the device {}", path.display()),
            Self::Env(name) => write!(f, "see the host's variable {name}"),
            Self::Secret(grant) if grant.is_login() => {
                write!(f, "use your login on {}, without seeing it", grant.to)
            }
            Self::Secret(SecretGrant { name, to }) => {
                write!(f, "use the secret {name} on {to}, without seeing it")
            }
            Self::Unconfined => f.write_str("run with no sandbox"),
        }
    }
}
