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

/// What decides a task's filter, beside its layers.
#[derive(Clone, Copy)]
pub struct Variant {
    pub shown_root: bool,
    pub setgid_workspace: bool,
    pub traced: bool,
}

/// The one program that a task loads, if any. It answers as its parts would if they were stacked,
/// and takes less time to load and to run.
pub fn join(layers: Layers, variant: Variant, room: &mut Room) -> Option<&Filter> {
    let own = layers.has(Layer::Seccomp).then(|| of_task(variant.setgid_workspace));
    let (reported, own) = if variant.traced { (own, None) } else { (None, own) };
    let to_broker = has_listener(layers, variant.traced).then(|| of_broker(layers));
    let parts = supplements(layers, variant.shown_root).chain(own);
    let parts = parts.chain(to_broker.into_iter().flatten()).flat_map(traced::going_on);
    let program =
        parts.chain(reported.into_iter().flat_map(traced::reporting)).chain([traced::ALLOW]);
    let length = program.enumerate().map(|(index, each)| room[index] = each).count();
    (length > 1).then_some(&room[..length])
}

/// The parts that hand calls to the broker. They come last, so that no refused call gets there.
fn of_broker(layers: Layers) -> impl Iterator<Item = &'static Filter> {
    let parts: [(bool, &Filter); _] = [
        (layers.has(Layer::SocketPaths), compiled!("broker-unix")),
        (layers.has(Layer::Signals), compiled!("broker-signals")),
        (layers.has(Layer::SharedHost), compiled!("broker-host")),
        (layers.has(Layer::Sockets), compiled!("broker-reads")),
        (!layers.has(Layer::Sockets), compiled!("broker")),
    ];
    parts.into_iter().filter_map(|(wanted, part)| wanted.then_some(part))
}

/// Whether a task's filter hands any call to the supervisor.
pub fn has_listener(layers: Layers, traced: bool) -> bool {
    layers.has(Layer::Broker) || traced && layers.has(Layer::Seccomp)
}

/// The parts that add to [`FILTER`] where namespaces or a broker are missing. They come first, since
/// one must overrule its `notify`.
fn supplements(layers: Layers, shown_root: bool) -> impl Iterator<Item = &'static Filter> {
    let sees_truncate = layers.abi() >= Layers::TRUNCATION || layers.has(Layer::Broker);
    let filters: [(bool, &Filter); _] = [
        (layers.has(Layer::Seccomp) && shown_root, compiled!("shown-root")),
        (layers.has(Layer::SharedHost), compiled!("shared-host")),
        (layers.has(Layer::SharedHost) && !layers.has(Layer::Broker), compiled!("no-host-ids")),
        (layers.has(Layer::NoInternet), compiled!("no-internet")),
        (layers.has(Layer::NoUnixSockets), compiled!("no-unix-sockets")),
        (layers.has(Layer::Seccomp) && !layers.has(Layer::Broker), compiled!("no-broker")),
        (layers.has(Layer::NoMetadata), compiled!("no-metadata")),
        (layers.has(Layer::SharedHost) && !sees_truncate, compiled!("no-truncate")),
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

#[cfg(test)]
mod tests {
    use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF};

    use super::*;
    use crate::sandbox::features::{HostFeatures, Namespaces, Needs};
    use crate::sandbox::traced::{PATHS, ROOM, UNREPORTED, ask, refusal};

    /// The strictest action, as the kernel chooses in a stack, and of equals the first.
    fn stacked(answers: impl Iterator<Item = u32>) -> u32 {
        answers.min_by_key(|answer| (answer & SECCOMP_RET_ACTION_FULL) as i32).unwrap()
    }

    /// Tracing allows nothing more, and reports only paths and refusals.
    fn reported(call: i64, own: u32) -> u32 {
        let is_reported = refusal(own).is_some() || PATHS.iter().any(|path| path.0 == call);
        if is_reported && call != UNREPORTED { SECCOMP_RET_USER_NOTIF } else { own }
    }

    #[test]
    fn the_joined_filter_answers_as_its_parts_would_if_stacked() {
        let (mut room, mut random) = (ROOM, fastrand::Rng::with_seed(1));
        for round in 0..=u8::MAX {
            let [shown_root, setgid_workspace, listener, on_host, traced] =
                [1, 2, 4, 8, 16].map(|bit| round & bit != 0);
            let namespaces = if on_host { Namespaces::None } else { Namespaces::Unprivileged };
            let host = HostFeatures { namespaces, abi: 2 + (round >> 5), seccomp: true, listener };
            let (layers, traced) = (host.layers(Needs::default(), &[]), traced && listener);
            let variant = Variant { shown_root, setgid_workspace, traced };
            let joined = join(layers, variant, &mut room).unwrap();
            for call in (0..512).chain(0x4000_0000..0x4000_0010).cycle().take(2_000) {
                let arguments = [(); 6].map(|()| random.u64(..) >> random.u8(..64));
                let ask = |filter: &Filter| ask(filter, call, arguments);
                let own = ask(of_task(setgid_workspace));
                let of_broker = of_broker(layers).map(ask).find(|it| *it != SECCOMP_RET_ALLOW);
                let rest = match traced {
                    true => [Some(of_broker.unwrap_or(reported(call, own))), None],
                    false => [Some(own), of_broker.filter(|_| layers.has(Layer::Broker))],
                };
                let all =
                    supplements(layers, shown_root).map(ask).chain(rest.into_iter().flatten());
                assert_eq!(ask(joined), stacked(all), "{call} {arguments:x?} {layers:?}");
            }
        }
    }
}
