//! Everything that init is to do, in a form that it can read without allocating. Init is forked
//! before the contract is read, so this reaches it as bytes.

use std::ffi::CStr;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::probe::Inode;
use super::probe::{HostTargets, ProbeOp};
use super::shadow::protocol::Spec;
use crate::profiles::Right;

/// Holds what mounts are made from. Its mode keeps the task out.
pub const STAGING_DIR: &CStr = c".pinfold";
/// What a hidden file of /proc is covered with: a socket with no permissions.
pub const FILE_MASK: &CStr = c".pinfold/file";
pub const DIR_MASK: &CStr = c".pinfold/folder";

/// The first part of init's work, which needs no contract.
#[derive(Serialize, Deserialize)]
pub struct BaseSpec<'a> {
    /// The user and group to change to, as the namespace numbers them.
    pub switch_to: Option<(u32, u32)>,
    /// Init's number on the host, which no other sandbox has meanwhile.
    pub host_pid: u32,
    #[serde(borrow)]
    pub ops: List<'a, Op<'a>>,
}

/// What to build.
#[derive(Serialize, Deserialize)]
pub struct SandboxSpec<'a> {
    #[serde(borrow)]
    pub ops: List<'a, Op<'a>>,
    /// Whether the directory of the probes' files comes with it, since there is no root to hold them.
    pub fixtures: bool,
    /// Whether a channel for shadow directories comes with it.
    pub shadows: bool,
    /// Set when the supervisor has held a secret: the only part of its memory that init keeps.
    #[serde(borrow)]
    pub wipe_all_but: Option<List<'a, std::ops::Range<usize>>>,
}

/// What to confine, probe and start in it.
#[derive(Serialize, Deserialize)]
pub struct ExecSpec<'a> {
    /// The task sees itself as uid 0.
    pub shown_root: bool,
    pub setgid_workspace: bool,
    pub timeout_ms: Option<u64>,
    /// The supervisor may be what keeps a limit, so no process may run while it is suspended.
    pub limited: bool,
    /// The task is a session's spawner.
    pub lasts: bool,
    pub traced: bool,
    pub stdio: [Stream; 3],
    /// Whether the task has a terminal even where no stream is one.
    pub terminal: bool,
    pub host_targets: HostTargets,
    /// The probes' fixture that must be out of sight.
    #[serde(borrow)]
    pub host_file: BorrowedCStr<'a>,
    /// The real directory, which a shadow must stand in for.
    pub workspace: (BorrowedCStr<'a>, Inode),
    /// Tried in place of the program, in a proof.
    pub probe_ops: List<'a, ProbeOp<&'a [u8]>>,
    pub cwd: BorrowedCStr<'a>,
    pub argv: List<'a, BorrowedCStr<'a>>,
    pub envp: List<'a, BorrowedCStr<'a>>,
}

/// What a probed process of a session is to start.
#[derive(Serialize, Deserialize)]
pub struct CommandSpec<'a> {
    pub stdio: [Stream; 3],
    /// Whether a terminal comes with it, after the passed streams.
    pub terminal: bool,
    #[serde(borrow)]
    pub cwd: BorrowedCStr<'a>,
    pub argv: List<'a, BorrowedCStr<'a>>,
    pub envp: List<'a, BorrowedCStr<'a>>,
}

impl ExecSpec<'_> {
    /// Whether an entry of the environment begins with `start`.
    pub fn has_variable(&self, start: &[u8]) -> bool {
        { self.envp }.any(|entry| entry.0.to_bytes().starts_with(start))
    }
}

/// Where one of the task's standard streams leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// The next descriptor that came with the spec.
    Passed,
    Null,
    Terminal,
}

/// One step of building the root. Paths are relative to the new root and may hold no link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Op<'a> {
    Dir(#[serde(borrow)] BorrowedCStr<'a>, u32),
    /// With `add_rule`, Landlock lets it be read.
    File {
        at: BorrowedCStr<'a>,
        #[serde(serialize_with = "whole")]
        content: &'a [u8],
        add_rule: bool,
    },
    /// An empty file to mount on.
    MakeMountPoint(BorrowedCStr<'a>),
    Link {
        at: BorrowedCStr<'a>,
        target: BorrowedCStr<'a>,
    },
    /// `from` is on the host when it is absolute.
    Bind {
        from: BorrowedCStr<'a>,
        at: BorrowedCStr<'a>,
        right: Right,
        add_rule: bool,
    },
    /// The /tmp of the whole run: the one that came with the spec, or else `from`.
    SharedTmp {
        from: BorrowedCStr<'a>,
        passed: bool,
        hand_on: bool,
        /// Whether the task may connect to the sockets that other tasks make there.
        sockets: bool,
    },
    /// A mount made in a single call, for paths that no task can have touched. Either may be absent.
    BindIfExists {
        from: BorrowedCStr<'a>,
        at: BorrowedCStr<'a>,
    },
    /// Gives the supervisor a writable mount of this directory.
    Lend(BorrowedCStr<'a>),
    /// Makes every mount so far read-only.
    RemountReadOnly,
    Proc,
    /// Covers each entry at the top of /proc that only its owner can read.
    MaskRootsPartOfProc,
    Terminals,
    /// A Landlock rule alone.
    Allow(BorrowedCStr<'a>, Right),
    /// Covers the host tree that was just mounted with its skeleton.
    Shadow(Spec<'a>),
}

/// A C string that borrows from the spec's bytes.
#[derive(Clone, Copy, Debug)]
pub struct BorrowedCStr<'a>(pub &'a CStr);

impl Serialize for BorrowedCStr<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.to_bytes_with_nul())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for BorrowedCStr<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = CStr::from_bytes_with_nul(<&[u8]>::deserialize(deserializer)?);
        text.map(Self).map_err(serde::de::Error::custom)
    }
}

/// Serde would write a slice byte by byte.
fn whole<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Values laid end to end, decoded one at a time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct List<'a, T> {
    #[serde(serialize_with = "whole")]
    bytes: &'a [u8],
    of: PhantomData<T>,
}

impl<'a, T> List<'a, T> {
    pub fn of(encoded: &'a Encoded) -> Self {
        Self { bytes: &encoded.0, of: PhantomData }
    }
}

impl<'a, T: Deserialize<'a>> Iterator for List<'a, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        if self.bytes.is_empty() {
            return None;
        }
        // Skipping the rest could skip a protection, so bytes that do not decode end the process.
        let (item, rest) =
            postcard::take_from_bytes(self.bytes).expect("the list was encoded here");
        self.bytes = rest;
        Some(item)
    }
}

/// The owned form of a [`List`].
#[derive(Default)]
pub struct Encoded(Vec<u8>);

impl Encoded {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, item: &impl Serialize) {
        let bytes = postcard::to_extend(item, std::mem::take(&mut self.0));
        self.0 = bytes.expect("a vector grows to fit");
    }
}
