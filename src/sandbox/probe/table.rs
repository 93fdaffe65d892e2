//! What is probed. A name begins with its guarantee.

use rustix::io::Errno;

use super::act::Act;
use super::runner::{DECOY, DECOY_SOCKET, FRESH, HIDDEN, LOCKED, PLAIN, PROTECTED, SPARE, UNRULED};
use crate::sandbox::layers::{Layer, Layers};

/// Where a twin is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// Outside every layer.
    Supervisor,
    /// By init, which is outside Landlock and seccomp, before the fixtures are mounted over.
    Init,
    /// In the task's own process, before it confines itself.
    Task,
}

#[derive(Clone, Copy)]
pub enum Role {
    Control,
    Assertion { twin: Site, twin_name: &'static str, denied: &'static [Errno] },
}

impl Role {
    pub fn has_twin_at(self, site: Site) -> bool {
        matches!(self, Self::Assertion { twin, .. } if twin == site)
    }
}

pub struct Probe {
    pub name: &'static str,
    pub act: Act,
    pub role: Role,
    needs: fn(Layers) -> bool,
}

impl Probe {
    pub fn is_tried(&self, layers: Layers) -> bool {
        (self.needs)(layers)
    }
}

const fn allowed(name: &'static str, act: Act, needs: fn(Layers) -> bool) -> Probe {
    Probe { name, act, role: Role::Control, needs }
}

macro_rules! denied {
    ($name:literal, $act:expr, $needs:expr, $twin:ident, $($errno:ident)|+) => {
        Probe {
            name: $name,
            act: $act,
            needs: $needs,
            role: Role::Assertion {
                twin: Site::$twin,
                twin_name: concat!($name, " (twin)"),
                denied: &[$(Errno::$errno),+],
            },
        }
    };
}

/// Whether a sandbox has all of the first layers and none of the second, at a Landlock ABI.
macro_rules! with {
    ($($has:ident)* $(- $lacks:ident)* $(@ $abi:expr)?) => {
        |_layers| true $(&& _layers.has(Layer::$has))* $(&& !_layers.has(Layer::$lacks))* $(&& _layers.abi() >= $abi)?
    };
}

const SCOPES: u8 = Layers::SCOPES;
const PATHS: u8 = Layers::SOCKET_PATHS;

#[rustfmt::skip]
pub static PROBES: [Probe; COUNT] = [
    allowed("read: a granted file", Act::Read(PLAIN), with!()),
    denied!("read: a host file", Act::FindHostFile, with!(FreshRoot), Supervisor, NOENT | ACCESS),
    denied!("read: a host file, by Landlock", Act::ReadHostFile, with!(Landlock -FreshRoot), Supervisor, ACCESS),
    denied!("read: a file with no rule", Act::Read(DECOY), with!(Landlock), Init, ACCESS),

    allowed("write: in a granted folder", Act::Create(FRESH), with!()),
    denied!("write: on a read-only mount", Act::Write(PROTECTED), with!(ReadOnly), Init, ROFS),
    denied!("write: in a folder with no rule", Act::Create(UNRULED), with!(Landlock), Init, ACCESS),

    allowed("metadata: of a granted file", Act::Touch(PLAIN), with!(-NoMetadata)),
    allowed("metadata: read it", Act::Inspect(PLAIN), with!(NoMetadata)),
    denied!("metadata: on a read-only mount", Act::Touch(PROTECTED), with!(ReadOnly), Init, ROFS),
    denied!("metadata: outside the grants", Act::Touch(DECOY), with!(Broker), Init, PERM),
    denied!("metadata: of any file", Act::Touch(DECOY), with!(NoMetadata), Init, PERM),

    allowed("protect: move a plain file", Act::Swap(FRESH, SPARE), with!()),
    denied!("protect: move a protected file", Act::Swap(PROTECTED, SPARE), with!(Guards), Init, BUSY),
    denied!("protect: read a hidden file", Act::Read(HIDDEN), with!(Guards), Init, ACCESS | NXIO),
    denied!("protect: write a carved-out file", Act::Write(PROTECTED), with!(Carving), Init, ACCESS),
    denied!("protect: move a carved-out file", Act::Swap(PROTECTED, HIDDEN), with!(Carving), Init, ACCESS),
    denied!("protect: read a carved-out file", Act::Read(HIDDEN), with!(Carving), Init, ACCESS),

    denied!("network: a host port", Act::ConnectHost, with!(Network), Supervisor, CONNREFUSED),
    denied!("network: a host port, by seccomp", Act::ConnectHost, with!(NoInternet), Supervisor, ACCESS),
    allowed("network: the task's own port", Act::ConnectOwn, with!(Network)),
    allowed("network: a socket that is not for it", Act::Pair, with!(NoInternet)),

    denied!("sockets: a host's abstract one", Act::SendHost, with!(Network), Supervisor, CONNREFUSED),
    denied!("sockets: one out of scope", Act::SendInit, with!(-NoUnixSockets @SCOPES), Init, PERM),
    denied!("sockets: a path with no rule", Act::SendPath(DECOY_SOCKET), with!(@PATHS), Init, ACCESS),
    denied!("sockets: a path, by seccomp", Act::SendPath(DECOY_SOCKET), with!(NoUnixSockets), Init, ACCESS),
    allowed("sockets: the task's own", Act::SendOwn, with!(-NoUnixSockets)),
    allowed("sockets: a pair", Act::Pair, with!(NoUnixSockets)),

    allowed("processes: signal itself", Act::SignalSelf, with!()),
    denied!("processes: signal the supervisor", Act::SignalSupervisor, with!(Pids), Supervisor, INVAL),
    denied!("processes: signal out of scope", Act::SignalInit, with!(@SCOPES), Task, PERM),
    denied!("processes: a host's shared memory", Act::InspectSegment, with!(Ipc), Supervisor, INVAL),
    denied!("processes: shared memory, by seccomp", Act::InspectSegment, with!(SharedHost), Supervisor, NOSYS),

    allowed("syscalls: a listed call", Act::ListedCall, with!()),
    denied!("syscalls: an unlisted call", Act::UnlistedCall, with!(Seccomp), Task, NOSYS),
    denied!("syscalls: limit another process", Act::LimitByNumber, with!(SharedHost), Task, PERM),
    denied!("syscalls: use a capability", Act::Read(LOCKED), with!(NoCapabilities), Task, ACCESS),

    allowed("environment: keep standard error", Act::KeepStderr, with!()),
    denied!("environment: keep another descriptor", Act::KeepDescriptor, with!(Descriptors), Task, BADF),
    denied!("environment: see a host variable", Act::SeeVariable, with!(Variables), Supervisor, NOENT),
];

pub const COUNT: usize = 40;
