//! What a host has been seen to offer, and the layers that follow from it.
//!
//! Nothing is judged by a version number. Pinfold starts from the best case, and each mechanism
//! that fails when tried is struck off.

use std::path::Path;

use enumflags2::{BitFlags, make_bitflags};
use rustix::thread::CapabilitySet;

use super::layers::{Layer, Layers};
use crate::guarantee::Guarantee;

/// The newest ABI whose rights Pinfold knows. A newer kernel is used as this one.
const NEWEST_ABI: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespaces {
    /// Inside a user namespace, which anyone may be allowed to make.
    Unprivileged,
    /// By root's own capabilities.
    Privileged,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostFeatures {
    pub namespaces: Namespaces,
    /// Of Landlock, or 0.
    pub abi: u8,
    pub seccomp: bool,
    /// Whether a filter of Pinfold's can have a listener.
    pub listener: bool,
}

/// A mechanism that failed when it was tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Namespaces,
    Landlock,
    Seccomp,
    Listener,
}

/// What a task's grants ask for that only namespaces or a broker can give selectively.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub network: bool,
    pub sockets: bool,
}

impl HostFeatures {
    pub fn assume_all() -> Self {
        let abi = crate::sys::calls::landlock_abi().min(NEWEST_ABI);
        // With namespaces, the broker binds and connects copies of the task's own sockets.
        let can_copy = crate::sys::calls::can_copy_descriptors();
        let namespaces = if can_copy { Namespaces::Unprivileged } else { Namespaces::None };
        Self { namespaces, abi, seccomp: true, listener: true }
    }

    /// The next best after `lack`, or `None` when that was struck off already.
    pub fn without(self, lack: Missing) -> Option<Self> {
        let next = match lack {
            Missing::Namespaces
                if self.namespaces == Namespaces::Unprivileged && is_administrator() =>
            {
                Self { namespaces: Namespaces::Privileged, ..self }
            }
            // An init that failed at its namespaces may also have looked unreadable.
            Missing::Namespaces if self.namespaces != Namespaces::None => {
                Self { namespaces: Namespaces::None, listener: self.seccomp, ..self }
            }
            Missing::Namespaces => self,
            // Some kernels with backports report an ABI whose rights they then reject.
            Missing::Landlock => Self { abi: self.abi.saturating_sub(1), ..self },
            Missing::Seccomp => Self { seccomp: false, listener: false, ..self },
            Missing::Listener => Self { listener: false, ..self },
        };
        (next != self).then_some(next)
    }

    /// The most that this host can do. A waiver matters only where keeping the guarantee would
    /// make the sandbox stricter than the grants.
    pub fn layers(self, wants: Needs, waived: &[Guarantee]) -> Layers {
        let mut set = make_bitflags!(Layer::{NoCapabilities | Descriptors | Variables});
        let mut add = |layers: BitFlags<Layer>, condition: bool| set.set(layers, condition);
        let keeps = |guarantee| !waived.contains(&guarantee);
        add(Layer::Seccomp.into(), self.seccomp);
        let broker = self.seccomp && self.listener;
        let protects = broker || keeps(Guarantee::Protect);
        add(Layer::Broker.into(), broker);
        let unix = self.abi >= Layers::SOCKET_PATHS || wants.sockets || !keeps(Guarantee::Sockets);
        add(Layer::NoUnixSockets.into(), self.seccomp && !broker && !unix);
        if self.namespaces != Namespaces::None {
            add(Layer::Shadows.into(), protects);
            add(
                make_bitflags!(Layer::{Namespaces | FreshRoot | ReadOnly | Network | Ipc | Pids}),
                true,
            );
            add(Layer::SocketPaths.into(), broker && self.abi < Layers::SOCKET_PATHS);
            add(Layer::User.into(), self.namespaces == Namespaces::Unprivileged);
            // ABI 1 refuses every rename between directories, and the mounts are enough without it.
            add(Layer::Landlock.into(), self.abi >= 2);
            return Layers::new(set, self.abi);
        }
        add(Layer::Landlock.into(), self.abi >= 1);
        add(Layer::SplitRules.into(), self.abi >= 1 && protects);
        add(Layer::Scope.into(), self.abi >= Layers::SCOPES);
        add(Layer::Signals.into(), self.abi < Layers::SCOPES && broker);
        add(Layer::Reaper.into(), self.abi < Layers::SCOPES);
        add(Layer::SharedHost.into(), self.seccomp);
        add(Layer::Sockets.into(), broker);
        add(Layer::NoInternet.into(), self.seccomp && !broker && !wants.network);
        add(Layer::NoMetadata.into(), self.seccomp && !broker && keeps(Guarantee::Metadata));
        Layers::new(set, self.abi)
    }

    /// The one change to this host that would give it the most of what it lacks.
    pub fn fix(self) -> &'static str {
        if !self.seccomp {
            "use a kernel and a container runtime that allow seccomp filters"
        } else if self.namespaces != Namespaces::None && !self.listener {
            "run this where no other program has the seccomp listener, as WSL's mirrored networking does"
        } else {
            namespace_fix()
        }
    }
}

fn is_administrator() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed))
}

/// Whether ENOSPC means that too many namespaces are in use, and not that they are forbidden. A
/// limit of zero forbids them. So may an enclosing user namespace, and then every limit that can be
/// seen from here is at its maximum.
pub fn namespaces_are_rationed() -> bool {
    let limit = |kind| {
        let text = std::fs::read_to_string(format!("/proc/sys/user/max_{kind}_namespaces"));
        text.ok()?.trim().parse::<i32>().ok()
    };
    let lowest = ["user", "mnt", "pid", "net", "ipc"].into_iter().filter_map(limit).min();
    lowest.is_some_and(|lowest| (1..i32::MAX).contains(&lowest))
}

/// Why user namespaces are unusable here, as the line that makes them usable.
fn namespace_fix() -> &'static str {
    let is = |setting, value| {
        std::fs::read_to_string(Path::new("/proc/sys").join(setting))
            .is_ok_and(|text| text.trim() == value)
    };
    let exists = |path| Path::new(path).exists();
    if exists("/.pinfold") {
        "run this outside the Pinfold sandbox that it is in"
    } else if exists("/run/.containerenv")
        || (exists("/.dockerenv") && !is("user/max_user_namespaces", "0"))
    {
        "start the container with `--security-opt seccomp=seccomp.json`, the profile in Pinfold's containers/ folder"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or load Pinfold's AppArmor profile"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if is("user/max_user_namespaces", "0") {
        "run `sudo sysctl user.max_user_namespaces=15000`"
    } else {
        "allow user namespaces in the seccomp profile or service unit that Pinfold runs under"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Guarantee::*;

    fn missing(
        namespaces: Namespaces,
        abi: u8,
        wants: Needs,
        waived: &[Guarantee],
    ) -> Vec<Guarantee> {
        let layers =
            HostFeatures { namespaces, abi, seccomp: true, listener: true }.layers(wants, waived);
        Guarantee::ALL.into_iter().filter(|guarantee| !layers.gives(*guarantee)).collect()
    }

    #[test]
    fn namespaces_give_everything_whatever_is_waived() {
        let wants = Needs { network: true, sockets: true };
        for abi in 0..=NEWEST_ABI {
            assert_eq!(missing(Namespaces::Unprivileged, abi, wants, &Guarantee::ALL), []);
        }
    }

    #[test]
    fn with_no_listener_an_old_landlock_costs_the_unix_sockets_or_the_guarantee() {
        let gives = |abi, sockets, waived: &[Guarantee]| {
            let namespaces = Namespaces::Unprivileged;
            let host = HostFeatures { namespaces, abi, seccomp: true, listener: false };
            let layers = host.layers(Needs { sockets, ..Needs::default() }, waived);
            (layers.gives(Sockets), layers.has(Layer::NoUnixSockets))
        };
        assert_eq!(gives(8, false, &[]), (true, true));
        assert_eq!(gives(8, true, &[]), (false, false));
        assert_eq!(gives(8, false, &[Sockets]), (false, false));
        assert_eq!(gives(9, true, &[]), (true, false));
    }

    #[test]
    fn without_namespaces_it_depends_on_landlock() {
        let bare = |abi| missing(Namespaces::None, abi, Needs::default(), &[]);
        (1..=NEWEST_ABI).for_each(|abi| assert_eq!(bare(abi), []));
        assert_eq!(bare(0), [Read, Write, Protect, Processes, Environment, Cleanup]);
    }

    #[test]
    fn a_network_waiver_opens_only_tasks_that_list_hosts_and_have_no_broker() {
        let lists = Needs { network: true, ..Needs::default() };
        let gives = |listener, needs| {
            let host =
                HostFeatures { namespaces: Namespaces::None, abi: 2, seccomp: true, listener };
            host.layers(needs, &[Network]).gives(Network)
        };
        assert!(gives(true, lists) && gives(false, Needs::default()) && !gives(false, lists));
    }
}
