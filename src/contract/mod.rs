//! Reads a contract into checked data. Everything here is untrusted input.

mod action;
mod agent;
mod body;
mod boundary;
mod check;
mod command;
mod cover;
mod destination;
mod diagnostic;
pub(crate) mod dotenv;
mod env;
mod execution;
mod graph;
mod install;
mod load;
mod location;
mod own_probe;
pub(crate) mod plan;
mod readiness;
mod runtime;
mod sandbox;
mod schema;
mod scope;
mod service;
mod settings;
mod source;
mod suppression;
mod task;
mod units;
mod workflow;
pub(crate) mod yaml;

pub(crate) use action::{EnvEdit, EnvFile, Fill, Random};
pub(crate) use agent::{Agent, Canary, Effect, Safety};
pub(crate) use body::{Body, Interaction, Projection};
pub(crate) use boundary::{Boundary, FileBoundary, NetworkBoundary};
pub(crate) use check::{Check, EnvAssertion, HostRule};
pub(crate) use command::{Builtin, Command};
pub use destination::{Destination, HostName, Target};
pub use diagnostic::{Diagnostic, Diagnostics};
pub(crate) use diagnostic::{printable, suggestion};
pub(crate) use env::{
    Env, EnvSource, Format, Input, Layer, Profile, Variable, escape_for_url, upper_snake,
    variable_name,
};
pub use execution::Backend;
pub(crate) use execution::Execution;
pub(crate) use graph::MAX_DEPTH;
pub use load::LoadError;
pub(crate) use load::{FILE_NAMES, Search, load, load_members, parse};
pub use location::{Located, Location};
pub(crate) use own_probe::{Mark, OwnProbe};
pub(crate) use readiness::{Address, Http, Probe, Question, Readiness, TIMEOUT};
pub(crate) use runtime::{Runtime, TargetUse};
pub(crate) use sandbox::destination;
pub use sandbox::{Git, Limits, SandboxKeys};
pub(crate) use schema::{Contract, Tool};
pub(crate) use scope::{Ref, Unsupported};
pub(crate) use service::Service;
pub(crate) use settings::read_settings;
pub use source::{Contents, Disk, Source, identity, open_beneath};
pub(crate) use source::{covers, inside};
pub(crate) use suppression::Suppression;
pub(crate) use task::{Approval, Branch, Effects, Pin, Task};
pub(crate) use units::{parse_duration, parse_size};
pub(crate) use workflow::Workflow;
