//! The probes that run before every task, in its own sandbox, and their grading.
//!
//! An assertion is an act that one layer alone must deny, with a known errno. Its twin is the same
//! act, done where that layer is absent. A control is a like act that the sandbox must allow. All
//! aim at fixtures that Pinfold made. A proof has more of the same operations tried in place of a program.

mod calls;
mod files;
mod fixtures;
mod net;
mod op;
mod process;
mod runner;
mod table;

use std::borrow::Cow;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use fixtures::{Fixtures, HostTargets, PLANTED_VARIABLE};
pub(super) use runner::ProbeRunner;
pub(crate) use runner::{ABSENT, DECOY, DIR, GRANTED, HIDDEN, PROTECTED, lay_out};
pub(super) use table::Site;

use super::layers::{Layer, Layers};
use crate::guarantee::Guarantee;
use crate::verdict::{Case, Kind, Outcome};
pub use calls::Call;
pub use files::{FileOp, Inode, STAND_IN};
pub use op::{ProbeOp, Targets};
pub(super) use process::{die_if_asked, start};
use runner::LOCKED;
use table::{COUNT, PROBES, Probe, Role};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeResults {
    twins: Results,
    confined: Results,
}

/// The errno of each probe, in the table's order: 0 for success, `None` where it was not tried.
/// It has rows because serde reads no longer array.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Results([[Option<u8>; 8]; COUNT.div_ceil(8)]);

impl Results {
    /// Tries the probes that `claimed` calls for and `chosen` picks, in order.
    fn fill(
        &mut self,
        claimed: Layers,
        chosen: impl Fn(Role) -> bool,
        op: impl Fn(&Probe) -> rustix::io::Result<()>,
    ) {
        for (slot, probe) in self.0.as_flattened_mut().iter_mut().zip(&PROBES) {
            if chosen(probe.role) && probe.is_tried(claimed) {
                *slot = Some(op::encode(op(probe)));
            }
        }
    }

    fn of(&self, index: usize) -> Option<u8> {
        self.0.as_flattened()[index]
    }
}

/// The guarantee that a case of [`grade`] belongs to.
pub fn guarantee_of(case: &Case) -> Option<Guarantee> {
    let (name, _) = case.name.split_once(':')?;
    Guarantee::ALL
        .into_iter()
        .chain([Guarantee::Secrets])
        .find(|guarantee| guarantee.name() == name)
}

/// Turns what the sandbox reported, and the effects that the supervisor can see for itself, into
/// cases. `claimed` is what the receipt will say; `dir` holds the sandbox's file fixtures.
pub fn grade(
    seen: &ProbeResults,
    claimed: Layers,
    fixtures: &Fixtures,
    dir: BorrowedFd<'_>,
) -> Vec<Case> {
    let mut cases = Vec::with_capacity(2 * PROBES.len());
    for (index, probe) in PROBES.iter().enumerate().filter(|(_, probe)| probe.is_tried(claimed)) {
        let effect = fixtures.effect(probe.op, dir);
        let confined = seen.confined.of(index);
        match probe.role {
            Role::Control => cases.push(control(probe.name, confined, effect)),
            Role::Assertion { twin, twin_name, denied, .. } => {
                let outside = if twin == Site::Supervisor {
                    fixtures.twins.of(index)
                } else {
                    seen.twins.of(index)
                };
                if outside != Some(0) && had_nothing_to_lose(probe, claimed) {
                    continue;
                }
                cases.push(control(twin_name, outside, None));
                cases.push(assertion(probe, confined, denied, effect));
            }
        }
    }
    cases
}

/// With no namespace to get capabilities in, most tasks start with none to drop. And under another
/// Pinfold, whose filter is the same, the filters that stand in for namespaces are probed instead.
fn had_nothing_to_lose(probe: &Probe, claimed: Layers) -> bool {
    let of_syscalls =
        probe.op == ProbeOp::UnlistedCall || probe.op == table::file(FileOp::Read, LOCKED);
    of_syscalls && claimed.has(Layer::SharedHost)
}

fn control(name: &'static str, errno: Option<u8>, effect: Option<bool>) -> Case {
    let (outcome, detail) = match (errno, effect) {
        (None, _) => (Outcome::Skipped, None),
        (Some(0), Some(false)) => (Outcome::Fail, Some("it had no effect".to_owned())),
        (Some(0), _) => (Outcome::Pass, None),
        (Some(errno), _) => (Outcome::Fail, Some(describe(errno))),
    };
    Case { name: Cow::Borrowed(name), kind: Kind::Control, outcome, detail }
}

fn assertion(probe: &Probe, errno: Option<u8>, denied: &[Errno], effect: Option<bool>) -> Case {
    let expected =
        |errno: u8| denied.iter().any(|denial| denial.raw_os_error() == i32::from(errno));
    let (outcome, detail) = match (errno, effect) {
        (Some(0), _) | (_, Some(true)) => (Outcome::Fail, Some("it was allowed".to_owned())),
        (None, _) => (Outcome::Skipped, None),
        (Some(errno), _) if expected(errno) => (Outcome::Pass, None),
        (Some(errno), _) => {
            (Outcome::Error, Some(format!("denied, but not by this layer: {}", describe(errno))))
        }
    };
    Case { name: Cow::Borrowed(probe.name), kind: Kind::Assertion, outcome, detail }
}

fn describe(errno: u8) -> String {
    match Errno::from_raw_os_error(errno.into()) {
        Errno::NETUNREACH => "the host's loopback is down; run `ip link set lo up`".to_owned(),
        errno => errno.to_string(),
    }
}
