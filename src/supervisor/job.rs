//! One process to start in one sandbox.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::Path;

use super::SandboxHandle;
use crate::admit::policy::Grants;
use crate::contract::Destination;
use crate::egress::Bridge;
use crate::sandbox::trial::Trial;

pub struct Job<'a> {
    pub name: &'a str,
    pub grants: &'a Grants,
    /// The program is looked up inside the sandbox, on the task's own `PATH`. With no program,
    /// the sandbox is built and probed and nothing starts.
    pub argv: &'a [OsString],
    /// When there are any, the confined process tries these and no program starts.
    pub trials: &'a [Trial],
    /// Absolute. It is entered only after the task is confined.
    pub cwd: &'a Path,
    /// Contract variables and inputs, in order. They reach only the final `execve`.
    pub variables: &'a [(OsString, Value)],
    pub input: Input<'a>,
    pub output: Output<'a>,
    /// Ports of other sandboxes that this task reaches on its own loopback.
    pub bridges: &'a [Bridge],
    /// More destinations, which unlike those of `grants` may be on private addresses.
    pub registries: &'a [Destination],
    /// Connections are judged and recorded, but nothing outside is looked up or contacted.
    pub dry: bool,
    /// Called at the end with each host and port that the task was allowed to reach.
    pub reached: Option<&'a (dyn Fn(Vec<Destination>) + Sync)>,
    /// Other tasks connect to this one.
    pub serves: bool,
    /// Called once the task has been told to start.
    pub started: Option<&'a (dyn Fn(SandboxHandle) + Sync)>,
}

impl<'a> Job<'a> {
    /// `argv` with no contract variables, on the caller's own streams.
    pub fn new(name: &'a str, grants: &'a Grants, argv: &'a [OsString], cwd: &'a Path) -> Self {
        let (input, output) = (Input::Inherit, Output::Inherit);
        Self {
            name,
            grants,
            argv,
            trials: &[],
            cwd,
            variables: &[],
            input,
            output,
            bridges: &[],
            serves: false,
            registries: &[],
            dry: false,
            reached: None,
            started: None,
        }
    }
}

/// How a contract variable combines with the one that the sandbox would set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Set(OsString),
    /// Joined in front with a colon.
    Prepend(OsString),
    /// Joined behind with a colon.
    Append(OsString),
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// The caller's standard input. A terminal is relayed through a pty of the task's own.
    Inherit,
    /// These bytes, then the end of the file.
    Bytes(&'a [u8]),
    /// One end of a pair of connected sockets.
    Socket(BorrowedFd<'a>),
    /// The same, which also takes the standard output that would be captured.
    Conversation(BorrowedFd<'a>),
}

#[derive(Clone, Copy)]
pub enum Output<'a> {
    Inherit,
    /// Both streams go to the caller's standard error, as under `--json`.
    Stderr,
    /// Every chunk is handed over as it arrives.
    Capture(&'a (dyn Fn(Stream, &[u8]) + Sync)),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}
