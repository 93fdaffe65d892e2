//! What an operator decided about a request, an actor or a session.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// `signers` is empty until the signature has been checked.
    Approve {
        request: String,
        task: String,
        requester: String,
        signers: Vec<String>,
    },
    Reject {
        request: String,
        task: String,
        requester: String,
        reason: Option<String>,
    },
    Stop {
        actor: String,
        reason: Option<String>,
    },
    Resume {
        actor: String,
    },
    /// Hosts granted to a session that runs.
    Allow {
        session: String,
        network: Vec<String>,
    },
}

impl Decision {
    pub(super) fn command(&self) -> String {
        match self {
            Self::Approve { request, .. } => format!("pinfold approve {request}"),
            Self::Reject { request, .. } => format!("pinfold reject {request}"),
            Self::Stop { actor, .. } => format!("pinfold stop {actor}"),
            Self::Resume { actor } => format!("pinfold resume {actor}"),
            Self::Allow { session, .. } => format!("pinfold session allow {session}"),
        }
    }

    /// The task that it is about.
    pub(super) fn task(&self) -> Option<&str> {
        match self {
            Self::Approve { task, .. } | Self::Reject { task, .. } => Some(task),
            _ => None,
        }
    }
}
