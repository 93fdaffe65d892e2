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
pub mod dotenv;
mod env;
mod execution;
mod graph;
mod install;
mod load;
mod location;
mod own_probe;
pub mod plan;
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
pub mod yaml;

pub use action::{EnvEdit, EnvFile, Fill, Random};
pub use agent::{Agent, Canary, Effect, Safety};
pub use body::{Body, Interaction, Projection};
pub use boundary::{Boundary, FileBoundary, NetworkBoundary};
pub use check::{Check, EnvAssertion, HostRule};
pub use command::{Builtin, Command};
pub use destination::{Destination, HostName, Target};
pub use diagnostic::{Diagnostic, Diagnostics, nearest, printable, suggestion};
pub use env::{
    Env, EnvSource, Format, Input, Layer, Profile, Variable, escape_for_url, upper_snake,
    variable_name,
};
pub use execution::{Backend, Context, Execution};
pub use graph::MAX_DEPTH;
pub use load::{FILE_NAMES, LoadError, Search, load, load_members, parse};
pub use location::{Located, Location};
pub use own_probe::{Mark, OwnProbe};
pub use readiness::{Address, Http, Probe, Question, Readiness, TIMEOUT};
pub use runtime::{Listener, Runtime, TargetUse};
pub use sandbox::{Git, Limits, SandboxKeys, destination};
pub use schema::{Contract, Tool};
pub use scope::{Ref, Unsupported};
pub use service::Service;
pub use settings::read_settings;
pub use source::{Contents, Disk, Source, identity, inside, open_beneath};
pub use suppression::Suppression;
pub use task::{Approval, Branch, Effects, Pin, Task};
pub use units::{parse_duration, parse_size};
pub use workflow::Workflow;
