//! The system call filters, compiled from `bpf/` at build time.

use super::layers::{Layer, Layers};
use super::traced::{self, Room};
pub use crate::sys::seccomp::install;

pub type Filter = [libc::sock_filter];

macro_rules! compiled {
    ($name:literal) => {
        &include!(concat!(env!("OUT_DIR"), "/", $name, ".bpf.rs"))
    };
}

/// The filter of every confined task.
pub static FILTER: &Filter = compiled!("task");

/// [`FILTER`], except that `chmod` may keep a setgid bit, as work in a setgid directory needs.
pub static SETGID_WORKSPACE_FILTER: &Filter = compiled!("setgid-workspace");

/// Hands calls to the broker. It is installed last, so that its listener gets `openat2`. Only one
/// filter can have that listener, so its parts are joined.
pub fn of_broker(layers: Layers, room: &mut Room) -> &Filter {
    let files: &Filter =
        if layers.has(Layer::Sockets) { compiled!("broker-reads") } else { compiled!("broker") };
    let parts: [(bool, &Filter); _] = [
        (layers.has(Layer::SocketPaths), compiled!("broker-unix")),
        (layers.has(Layer::Signals), compiled!("broker-signals")),
        (layers.has(Layer::SharedHost), compiled!("broker-host")),
    ];
    let parts = parts.into_iter().filter_map(|(wanted, part)| wanted.then_some(part));
    traced::fill(room, parts.flat_map(traced::going_on).chain(files.iter().copied()))
}

/// Whether a task's filters hand any call to the supervisor.
pub fn has_listener(layers: Layers, traced: bool) -> bool {
    layers.has(Layer::Broker) || traced && layers.has(Layer::Seccomp)
}

/// The filters that are stacked on [`FILTER`] to stand in for namespaces.
pub fn supplements(layers: Layers, shown_root: bool) -> impl Iterator<Item = &'static Filter> {
    let sees_truncate = layers.abi() >= Layers::TRUNCATION || layers.has(Layer::Broker);
    let filters: [(bool, &Filter); _] = [
        (layers.has(Layer::SharedHost), compiled!("shared-host")),
        (layers.has(Layer::SharedHost) && !layers.has(Layer::Broker), compiled!("no-host-ids")),
        (layers.has(Layer::NoInternet), compiled!("no-internet")),
        (layers.has(Layer::NoUnixSockets), compiled!("no-unix-sockets")),
        (layers.has(Layer::Seccomp) && !layers.has(Layer::Broker), compiled!("no-broker")),
        (layers.has(Layer::NoMetadata), compiled!("no-metadata")),
        (layers.has(Layer::SharedHost) && !sees_truncate, compiled!("no-truncate")),
        (layers.has(Layer::Seccomp) && shown_root, compiled!("shown-root")),
    ];
    filters.into_iter().filter_map(|(wanted, filter)| wanted.then_some(filter))
}

/// The filter that a task gets.
pub fn of_task(setgid_workspace: bool) -> &'static Filter {
    if setgid_workspace { SETGID_WORKSPACE_FILTER } else { FILTER }
}

/// The explanation for a task that died of SIGSYS.
pub const FOREIGN_ABI: &str = "the task died of SIGSYS, as a 32-bit or x32 program does at its \
                               first system call; no grant allows those, so use a 64-bit build";

/// A system call of this architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: u32,
    pub name: &'static str,
    /// Why [`FILTER`] refuses it, or some of its arguments. `None` when it is always allowed.
    pub refusal: Option<&'static str>,
}

impl Call {
    pub fn all() -> impl Iterator<Item = Self> {
        // Text, unlike a table of references, needs no relocations when the program starts.
        include_str!(concat!(env!("OUT_DIR"), "/task.calls")).lines().filter_map(|line| {
            let (number, rest) = line.split_once('\t')?;
            let (name, reason) = rest.split_once('\t')?;
            let refusal = Some(reason).filter(|reason| !reason.is_empty());
            Some(Self { number: number.parse().ok()?, name, refusal })
        })
    }

    pub fn numbered(number: u32) -> Option<Self> {
        Self::all().find(|call| call.number == number)
    }
}
