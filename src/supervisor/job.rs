//! One process to start in one sandbox.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::Path;

use enumflags2::BitFlags;

use super::SandboxHandle;
use crate::admit::{Permit, ProofPermit};
use crate::egress::Bridge;
use crate::sandbox::layers::Layer;
use crate::sandbox::probe::ProbeOp;

/// A program, and the permit that it runs under.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub name: &'a str,
    pub permit: &'a Permit,
    pub exec: Exec<'a>,
    /// Ports of other sandboxes that this task reaches on its own loopback.
    pub bridges: &'a [Bridge],
    /// Other tasks connect to this one.
    pub serves: bool,
}

/// A sandbox that is built and probed, and in which no program starts.
#[derive(Clone, Copy)]
pub struct ProofJob<'a> {
    pub name: &'a str,
    pub permit: &'a ProofPermit,
    /// Tried after the usual probes. Each is answered with a byte on standard output.
    pub ops: &'a [ProbeOp],
    /// The layers to knock out.
    pub without: BitFlags<Layer>,
    /// Only its streams and `started` count.
    pub exec: Exec<'a>,
}

#[derive(Clone, Copy)]
pub struct Exec<'a> {
    /// The program is looked up inside the sandbox, on the task's own `PATH`.
    pub argv: &'a [OsString],
    /// Absolute. It is entered only after the task is confined.
    pub cwd: &'a Path,
    /// Contract variables and inputs, in order. They reach only the final `execve`.
    pub variables: &'a [(OsString, Value)],
    pub input: Input<'a>,
    pub output: Output<'a>,
    /// Called once the process has been told to start.
    pub started: Option<&'a (dyn Fn(SandboxHandle) + Sync)>,
}

impl<'a> Job<'a> {
    pub fn new(name: &'a str, permit: &'a Permit, exec: Exec<'a>) -> Self {
        Self { name, permit, exec, bridges: &[], serves: false }
    }
}

impl<'a> ProofJob<'a> {
    /// Only the probes that run before every task.
    pub fn new(name: &'a str, permit: &'a ProofPermit) -> Self {
        let exec = Exec::new(&[], Path::new("/"), Output::Stderr);
        Self { name, permit, ops: &[], without: BitFlags::EMPTY, exec }
    }
}

impl<'a> Exec<'a> {
    /// With no input and no contract variables.
    pub fn new(argv: &'a [OsString], cwd: &'a Path, output: Output<'a>) -> Self {
        Self { argv, cwd, variables: &[], input: Input::Bytes(b""), output, started: None }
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
