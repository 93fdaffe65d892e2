//! What this host gives, by trying it.

use serde::Serialize;

use super::{Category, Finding, Severity};
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::sandbox::features::{Namespaces, Needs};
use crate::sandbox::probe::guarantee_of;
use crate::tools::proof::prove_host;
use crate::verdict::{Case, Outcome, Verdict};

#[derive(Debug, Serialize)]
pub struct HostReport {
    pub kernel: String,
    pub namespaces: Namespaces,
    /// 0 without Landlock.
    pub landlock_abi: u8,
    /// Of every probe that ran.
    pub verdict: Verdict,
    pub guarantees: Vec<Given>,
    /// The limits of this host's sandbox, and where it is stricter than its grants.
    pub notes: Vec<&'static str>,
    #[serde(skip)]
    pub(super) fix: &'static str,
    #[serde(skip)]
    pub(super) has_loopback: bool,
    #[serde(skip)]
    faults: Vec<Case>,
}

#[derive(Debug, Serialize)]
pub struct Given {
    pub name: Guarantee,
    /// `None` when the guarantee is not in force.
    pub mechanism: Option<String>,
    pub probes: Option<Verdict>,
    /// The operator accepts its loss.
    pub waived: bool,
}

impl HostReport {
    pub(super) fn of(host: &Host, waived: &[Guarantee]) -> Self {
        let (abilities, found) = prove_host(host, waived);
        let layers = abilities.layers(Needs::default(), &found.waived);
        let cases: Vec<_> = found.cases.into_iter().map(|entry| entry.case).collect();
        let given = |name: Guarantee| {
            let its = cases.iter().filter(|case| guarantee_of(case) == Some(name));
            Given {
                name,
                mechanism: layers.gives(name).then(|| layers.mechanism(name)),
                probes: layers.gives(name).then(|| Verdict::of(&Vec::from_iter(its.cloned()))),
                waived: waived.contains(&name),
            }
        };
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            namespaces: abilities.namespaces,
            landlock_abi: abilities.abi,
            verdict: Verdict::of(&cases),
            guarantees: Guarantee::ALL.map(given).into(),
            notes: layers.caveats().collect(),
            fix: abilities.fix(),
            has_loopback: layers.has_loopback(),
            faults: cases.into_iter().filter(|case| case.outcome != Outcome::Pass).collect(),
        }
    }

    /// Whether a task that lists no host can start.
    pub(super) fn confines(&self) -> bool {
        self.verdict == Verdict::Pass
            && self.guarantees.iter().all(|given| given.mechanism.is_some() || given.waived)
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let absent = self.guarantees.iter().filter(|given| given.mechanism.is_none());
        let absent = absent.map(|Given { name, waived, .. }| {
            if *waived {
                Category::Host.finding(
                    Severity::Warning,
                    format_args!("`{name}` is waived, and not in force"),
                    self.fix,
                )
            } else {
                Category::Host.finding(
                    Severity::Error,
                    format_args!("this host cannot give `{name}`, so no task can start"),
                    format_args!("{}; or accept the loss with `--waive {name}`", self.fix),
                )
            }
        });
        let faults = self.faults.iter().map(|Case { name, detail, .. }| {
            let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
            Category::Host.finding(
                Severity::Error,
                format_args!("the probe `{name}` did not pass{detail}"),
                "run tasks on another kernel or container runtime until it does",
            )
        });
        let stricter = (self.namespaces == Namespaces::None).then(|| {
            let summary =
                "this host gives no namespaces, so the sandbox is stricter than its grants";
            Category::Host.finding(Severity::Warning, summary, self.fix)
        });
        absent.chain(faults).chain(stricter).collect()
    }
}
