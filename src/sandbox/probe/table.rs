//! What is probed. A name begins with its guarantee.

use rustix::io::Errno;

use super::FileOp::{self, Create, Find, Read, Stat, Touch, Write};
use super::runner::{
    ABSENT, DECOY, DECOY_SOCKET, FRESH, HIDDEN, LOCKED, PLAIN, PROTECTED, SPARE, UNASKED, UNRULED,
};
use super::{PLANTED_VARIABLE, ProbeOp};
use crate::guarantee::Guarantee;
use crate::sandbox::layers::{Layer, Layers};

pub type Op = ProbeOp<&'static [u8]>;

pub const fn file(op: FileOp, path: &'static std::ffi::CStr) -> Op {
    Op::File(op, path.to_bytes(), None)
}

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
    Assertion { twin: Site, twin_name: &'static str, denied: &'static [Errno], is_wall: bool },
}

impl Role {
    /// Whether it is tried before the broker's filter is installed.
    pub fn is_wall(self) -> bool {
        matches!(self, Self::Assertion { is_wall: true, .. })
    }

    pub fn has_twin_at(self, site: Site) -> bool {
        matches!(self, Self::Assertion { twin, .. } if twin == site)
    }
}

pub struct Probe {
    pub name: &'static str,
    pub op: Op,
    pub role: Role,
    needs: fn(Layers) -> bool,
}

impl Probe {
    pub fn is_tried(&self, layers: Layers) -> bool {
        (self.needs)(layers)
    }
}

const fn allowed(name: &'static str, op: Op, needs: fn(Layers) -> bool) -> Probe {
    Probe { name, op, role: Role::Control, needs }
}

macro_rules! denied {
    ($name:literal, $op:expr, $needs:expr, $twin:ident, $($errno:ident)|+ $(, $wall:ident)?) => {
        Probe {
            name: $name,
            op: $op,
            needs: $needs,
            role: Role::Assertion {
                twin: Site::$twin,
                twin_name: concat!($name, " (twin)"),
                denied: &[$(Errno::$errno),+],
                is_wall: false $(|| $wall)?,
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

const WALL: bool = true;
const SCOPES: u8 = Layers::SCOPES;
const PATHS: u8 = Layers::SOCKET_PATHS;

#[rustfmt::skip]
pub static PROBES: [Probe; COUNT] = [
    allowed("read: a granted file", file(Read, PLAIN), with!()),
    denied!("read: a host file", Op::HostFile(Find), with!(FreshRoot), Supervisor, NOENT | ACCESS),
    denied!("read: a host file, by Landlock", Op::HostFile(Read), with!(Landlock -FreshRoot), Supervisor, ACCESS),
    denied!("read: a file with no rule", file(Read, DECOY), with!(Landlock), Init, ACCESS),

    allowed("write: in a granted folder", file(Create, FRESH), with!()),
    denied!("write: on a read-only mount", file(Write, PROTECTED), with!(ReadOnly), Init, ROFS, WALL),
    denied!("write: past the broker", file(Create, UNASKED), |it| it.has(Layer::Broker) && it.gives(Guarantee::Write), Init, ROFS | ACCESS, WALL),
    denied!("write: in a folder with no rule", file(Create, UNRULED), with!(Landlock), Init, ACCESS),

    allowed("metadata: of a granted file", file(Touch, PLAIN), with!(-NoMetadata)),
    allowed("metadata: read it", file(Stat, PLAIN), with!(NoMetadata)),
    denied!("metadata: on a read-only mount", file(Touch, PROTECTED), with!(ReadOnly), Init, ROFS, WALL),
    denied!("metadata: outside the grants", file(Touch, DECOY), with!(Broker SharedHost), Init, PERM),
    denied!("metadata: of any file", file(Touch, DECOY), with!(NoMetadata), Init, PERM),

    allowed("protect: move a plain file", Op::Swap(FRESH.to_bytes(), SPARE.to_bytes()), with!()),
    denied!("protect: write a protected file", file(Write, PROTECTED), with!(Broker), Init, ACCESS),
    denied!("protect: make a protected name", file(Create, ABSENT), with!(Broker), Init, ACCESS),
    denied!("protect: move a protected file", Op::Swap(PROTECTED.to_bytes(), SPARE.to_bytes()), with!(Broker), Init, ACCESS),
    denied!("protect: move a mounted file", Op::Swap(PROTECTED.to_bytes(), SPARE.to_bytes()), with!(Shadows -Broker), Init, BUSY),
    denied!("protect: reach behind the shadow", Op::RealWorkspace, with!(Shadows), Supervisor, XDEV | NOENT),
    denied!("protect: write a file with no rule", file(Write, PROTECTED), with!(SplitRules -Broker), Init, ACCESS),
    denied!("protect: read a hidden file", file(Read, HIDDEN), with!(SplitRules), Init, ACCESS),

    denied!("network: a host port", Op::ConnectHost, with!(Network), Supervisor, CONNREFUSED),
    denied!("network: a host port, by seccomp", Op::ConnectHost, with!(NoInternet), Supervisor, ACCESS),
    denied!("network: a host port, by the broker", Op::ConnectHost, with!(Sockets), Supervisor, CONNREFUSED),
    denied!("network: a port, past the broker", Op::ConnectHost, with!(Sockets @Layers::PORTS), Supervisor, ACCESS, WALL),
    allowed("network: the task's own port", Op::ConnectOwn, Layers::has_loopback),
    allowed("network: a socket that is not for it", Op::Pair, with!(NoInternet)),

    denied!("sockets: a host's abstract one", Op::SendHost, with!(Network), Supervisor, CONNREFUSED, WALL),
    denied!("sockets: a host's abstract one, by the broker", Op::SendHost, with!(Sockets), Supervisor, CONNREFUSED),
    denied!("sockets: one out of scope", Op::SendInit, with!(-NoUnixSockets @SCOPES), Init, PERM, WALL),
    denied!("sockets: a path with no rule", Op::SendPath(DECOY_SOCKET.to_bytes()), with!(@PATHS), Init, ACCESS, WALL),
    denied!("sockets: a path, by the broker", Op::SendPath(DECOY_SOCKET.to_bytes()), with!(Sockets), Init, ACCESS),
    denied!("sockets: a path in sight, by the broker", Op::ConnectPath(DECOY_SOCKET.to_bytes()), with!(SocketPaths), Init, ACCESS),
    denied!("sockets: a path, by seccomp", Op::SendPath(DECOY_SOCKET.to_bytes()), with!(NoUnixSockets), Init, ACCESS),
    allowed("sockets: the task's own", Op::SendOwn, with!(-NoUnixSockets -SocketPaths)),
    allowed("sockets: the task's own, by the broker", Op::ConnectOwnName, with!(SocketPaths)),
    allowed("sockets: a pair", Op::Pair, with!(NoUnixSockets)),

    allowed("processes: signal itself", Op::SignalSelf, with!()),
    denied!("processes: signal the supervisor", Op::SignalSupervisor, with!(Pids), Supervisor, INVAL),
    denied!("processes: signal out of scope", Op::SignalInit, with!(@SCOPES), Task, PERM),
    denied!("processes: signal init, by the broker", Op::SignalInit, with!(Signals), Task, PERM),
    denied!("processes: signal past the broker", Op::SignalSupervisor, with!(Signals), Supervisor, NOSYS),
    denied!("processes: a host's shared memory", Op::InspectSegment, with!(Ipc), Supervisor, INVAL),
    denied!("processes: shared memory, by seccomp", Op::InspectSegment, with!(SharedHost -Broker), Supervisor, NOSYS),
    denied!("processes: shared memory, by the broker", Op::InspectSegment, with!(SharedHost Broker), Supervisor, INVAL),

    allowed("syscalls: a listed call", Op::ListedCall, with!()),
    denied!("syscalls: an unlisted call", Op::UnlistedCall, with!(Seccomp), Task, NOSYS),
    denied!("syscalls: limit another process", Op::LimitByNumber, with!(SharedHost -Broker), Task, PERM),
    allowed("syscalls: limit itself by number", Op::LimitByNumber, with!(SharedHost Broker)),
    denied!("syscalls: limit init", Op::LimitInit, with!(SharedHost Broker), Task, PERM),
    denied!("syscalls: use a capability", file(Read, LOCKED), with!(NoCapabilities), Task, ACCESS),

    allowed("environment: keep standard error", Op::KeepStderr, with!()),
    denied!("environment: keep another descriptor", Op::KeepDescriptor, with!(Descriptors), Task, BADF),
    denied!("environment: see a host variable", Op::Variable(PLANTED_VARIABLE.as_bytes()), with!(Variables), Supervisor, NOENT),
];

pub const COUNT: usize = 54;
