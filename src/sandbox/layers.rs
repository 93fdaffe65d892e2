//! The kernel mechanisms that a sandbox is made of, and what each set of them guarantees.

use enumflags2::{BitFlags, bitflags, make_bitflags};
use serde::{Deserialize, Serialize};

use crate::guarantee::Guarantee;

#[bitflags]
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layer {
    /// A mount namespace, in which the root is built.
    Namespaces,
    /// A user namespace around the others, unless root's own capabilities made them.
    User,
    FreshRoot,
    ReadOnly,
    /// The workspace is shown as a skeleton, with only its permitted entries mounted in.
    Shadows,
    Network,
    Ipc,
    Pids,
    Landlock,
    Seccomp,
    /// The supervisor makes every change to the granted trees, which the task itself cannot.
    Broker,
    NoCapabilities,
    Descriptors,
    Variables,
    /// The broker makes every `connect`, since Landlock has no right for a socket's path.
    SocketPaths,

    // The rest stand in where there are no namespaces.
    /// Landlock's rights are split around the restricted paths.
    SplitRules,
    /// Init can signal its descendants alone, and so can signal them all at once.
    Scope,
    /// With no scope, the broker judges the target of every signal.
    Signals,
    /// With no scope, init finds its descendants in `/proc`.
    Reaper,
    /// The broker makes, binds and connects every socket, and Landlock lets the task use no port.
    Sockets,
    // Each of these is the filter of its name in `bpf/`.
    SharedHost,
    NoInternet,
    NoUnixSockets,
    NoMetadata,
}

/// A set of layers, with the Landlock ABI that they are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    set: BitFlags<Layer>,
    abi: u8,
}

/// The layers that are built, and those that the probes and the receipt expect. They differ only in
/// a knock-out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerConfig {
    pub layers: Layers,
    pub claimed: Layers,
}

/// One way to give a guarantee: these layers together, with at least this Landlock ABI.
type Mechanism = (BitFlags<Layer>, u8, &'static str);

macro_rules! mechanisms {
    ($($($layer:ident)+ $(@ $abi:expr)? => $words:literal,)+) => {
        const { &[$((make_bitflags!(Layer::{$($layer)|+}), 0 $(+ $abi)?, $words)),+] }
    };
}

/// Any one of these gives the guarantee. Receipts name each that is in place.
fn mechanisms(guarantee: Guarantee) -> &'static [Mechanism] {
    match guarantee {
        Guarantee::Read => mechanisms! {
            FreshRoot => "fresh root",
            Landlock @ 1 => "Landlock",
        },
        Guarantee::Write => mechanisms! {
            ReadOnly => "read-only mounts",
            Landlock @ Layers::TRUNCATION => "Landlock",
            Landlock SharedHost @ 1 => "Landlock",
        },
        Guarantee::Metadata => mechanisms! {
            ReadOnly => "read-only mounts",
            Broker SharedHost => "calls made by the supervisor",
            NoMetadata => "seccomp refuses every change",
        },
        Guarantee::Protect => mechanisms! {
            Broker Shadows ReadOnly => "broker, shadow directories",
            Broker SplitRules => "broker, rules split around hidden files",
            Shadows ReadOnly => "mounts around them",
            SplitRules => "rules split around them",
        },
        Guarantee::Network => mechanisms! {
            Network => "network namespace",
            Sockets => "sockets made by the supervisor",
            NoInternet => "no internet sockets",
        },
        Guarantee::Sockets => mechanisms! {
            // A host's socket can lie in a granted folder, so the namespaces are not enough.
            FreshRoot Network SocketPaths => "fresh root, network namespace, paths judged by the supervisor",
            FreshRoot Network Landlock @ Layers::SOCKET_PATHS => "fresh root, network namespace",
            Sockets => "sockets made by the supervisor",
            Landlock @ Layers::SOCKET_PATHS => "Landlock",
            NoUnixSockets => "no Unix sockets but pairs",
        },
        Guarantee::Processes => mechanisms! {
            Pids Ipc => "PID and IPC namespaces",
            Pids Ipc Landlock @ Layers::SCOPES => "Landlock",
            SharedHost Landlock @ Layers::SCOPES => "seccomp, Landlock",
            SharedHost Signals Landlock @ 1 => "signals judged by the supervisor, seccomp",
        },
        Guarantee::Syscalls => mechanisms! {
            Seccomp NoCapabilities => "seccomp, no capabilities, no_new_privs",
        },
        // A host process's variables are in /proc, unless one of these keeps the task from them.
        Guarantee::Environment => mechanisms! {
            Descriptors Variables Pids => "built from nothing, own session",
            Descriptors Variables Landlock @ 1 => "built from nothing, own session",
        },
        // The relay gives it, whatever the layers are.
        Guarantee::Secrets => &[],
        Guarantee::Cleanup => mechanisms! {
            Pids => "own PID 1",
            Scope => "a monitor in its own signal scope",
            Reaper Signals Landlock @ 1 => "a monitor that adopts and kills every descendant",
        },
    }
}

impl Layers {
    /// A right for emptying a file.
    pub const TRUNCATION: u8 = 3;
    /// Rights for TCP ports.
    pub const PORTS: u8 = 4;
    /// Scopes for signals and abstract sockets.
    pub const SCOPES: u8 = 6;
    /// A right for connecting to a socket by path.
    pub const SOCKET_PATHS: u8 = 9;

    /// An unconfined task: only a monitor.
    pub const NONE: Self = Self { set: BitFlags::EMPTY, abi: 0 };

    pub fn new(set: BitFlags<Layer>, abi: u8) -> Self {
        Self { set, abi }
    }

    pub fn has(self, layer: Layer) -> bool {
        self.set.contains(layer)
    }

    /// Whether the task has a loopback of its own, and a gateway beyond it.
    pub fn has_loopback(self) -> bool {
        self.set.intersects(Layer::Network | Layer::Sockets)
    }

    pub fn without(self, layers: BitFlags<Layer>) -> Self {
        Self { set: self.set & !layers, ..self }
    }

    /// The Landlock ABI in use, or 0.
    pub fn abi(self) -> u8 {
        if self.has(Layer::Landlock) { self.abi } else { 0 }
    }

    fn present(self, guarantee: Guarantee) -> impl Iterator<Item = &'static Mechanism> {
        mechanisms(guarantee)
            .iter()
            .filter(move |(needed, abi, _)| self.set.contains(*needed) && self.abi() >= *abi)
    }

    pub fn gives(self, guarantee: Guarantee) -> bool {
        self.present(guarantee).next().is_some()
    }

    /// The layers that must all go for `guarantee` to give way.
    pub fn layers_for(self, guarantee: Guarantee) -> BitFlags<Layer> {
        match guarantee {
            Guarantee::Environment => Layer::Descriptors | Layer::Variables,
            _ => {
                self.set
                    & mechanisms(guarantee)
                        .iter()
                        .flat_map(|(layers, ..)| *layers)
                        .collect::<BitFlags<_>>()
            }
        }
    }

    /// What enforces `guarantee`, as receipts name it.
    pub fn mechanism(self, guarantee: Guarantee) -> String {
        let mut words: Vec<_> = self.present(guarantee).map(|(.., words)| *words).collect();
        if guarantee == Guarantee::Protect {
            // The later ones only stand in for the broker.
            words.truncate(1);
        }
        words.dedup();
        match words.join(", ") {
            text if text.is_empty() => "waived".to_owned(),
            text if text.ends_with("Landlock") => format!("{text} ABI {}", self.abi),
            text => text,
        }
    }

    /// The known limits of this sandbox, and the ways in which it is stricter than its grants.
    pub fn caveats(self) -> impl Iterator<Item = &'static str> {
        let on_host = self != Self::NONE && !self.has(Layer::Namespaces);
        let caveats = [
            (
                on_host,
                "this host gives no namespaces: host command lines and file names are visible; `pinfold doctor` has the fix",
            ),
            (
                on_host && !self.has(Layer::Broker),
                "with no namespaces and no seccomp listener, /tmp and /dev/shm are closed (use $TMPDIR)",
            ),
            (
                self.gives(Guarantee::Protect) && !self.has(Layer::Broker),
                "with no seccomp listener there is no broker: nothing can be made or removed directly in a folder that holds a protected path, such as the workspace's root (make it beforehand, or pass `--waive protect`), a name is protected in a subfolder only if it exists, and `undo` keeps nothing",
            ),
            (
                self.has(Layer::NoInternet),
                "with no namespaces and no seccomp listener the task has no loopback and can open no internet socket",
            ),
            (
                self.has(Layer::Sockets),
                "without namespaces, a program of the host can connect to the task's servers, at spare ports of its own loopback",
            ),
            (
                self.has(Layer::NoUnixSockets),
                "with no seccomp listener this kernel lets the task have no Unix socket but a pair; `--waive sockets` allows them",
            ),
            (
                self.has(Layer::NoMetadata),
                "chmod, touch and the like fail everywhere, because the supervisor cannot make them for the task here; `--waive metadata` allows them",
            ),
            (on_host && self.abi() == 1, "Landlock ABI 1 refuses every rename between folders"),
        ];
        caveats.into_iter().filter_map(|(applies, text)| applies.then_some(text))
    }
}
