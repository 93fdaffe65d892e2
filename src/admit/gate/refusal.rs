//! A refusal, as receipts hold it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    pub reason_family: Reason,
    pub boundary_family: Boundary,
    /// For a workflow, the phase's task that leads to the blocked one.
    pub requested_task: String,
    pub blocked_task: String,
    /// From the requested task to the blocked one, both included.
    pub closure_path: Vec<String>,
    pub state: State,
    /// Why the actor is stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The groups whose approval would admit it. With none, no request is offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    /// The admitted task that the contract offers in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instead: Option<String>,
    /// Every violation with this reason, the blocked task's first.
    pub obstacles: Vec<Violation>,
    /// Commands that help, quoted for a shell.
    pub next: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// The subject of `why`, unless that is a whole sentence.
    pub task: Option<String>,
    pub why: String,
    /// `FILE:LINE` in the contract or the policy.
    pub at: Option<String>,
}

/// In the order that they are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    TooManyRefusals,
    Prohibited,
    RequestedTaskNotSafe,
    UnsafeDependencyClosure,
    PolicyDenied,
    Unsupported,
    AboveCeiling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Boundary {
    AgentSafetyBoundary,
    OperatorPolicy,
    ActorLimit,
    Runner,
}

impl Reason {
    pub fn boundary(self) -> Boundary {
        match self {
            Self::RequestedTaskNotSafe | Self::UnsafeDependencyClosure | Self::Prohibited => {
                Boundary::AgentSafetyBoundary
            }
            Self::PolicyDenied | Self::AboveCeiling => Boundary::OperatorPolicy,
            Self::TooManyRefusals => Boundary::ActorLimit,
            Self::Unsupported => Boundary::Runner,
        }
    }
}

/// Where a refusal leaves whoever asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Whatever the actor asks is refused, until the operator resumes it.
    Stopped,
    /// Nothing can admit it, and no way round is offered.
    Prohibited,
    Blocked,
    /// Another task is admitted in its place.
    Redirected,
}

/// These words, as a shell would need them.
pub fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).expect("NUL is the only error")
}

/// `pinfold` and these words, for a shell.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    quoted(std::iter::once("pinfold").chain(words))
}
