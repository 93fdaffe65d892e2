//! The system call filter, for people.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::host::Host;
use crate::identity::Identity;
use crate::report::Text;
use crate::sandbox::seccomp::Call;

#[cfg(target_arch = "x86_64")]
const LISTINGS: [&str; 2] = [
    include_str!("../../../../bpf/compiled/task.x86_64.txt"),
    include_str!("../../../../bpf/compiled/setgid-workspace.x86_64.txt"),
];
#[cfg(target_arch = "aarch64")]
const LISTINGS: [&str; 2] = [
    include_str!("../../../../bpf/compiled/task.aarch64.txt"),
    include_str!("../../../../bpf/compiled/setgid-workspace.aarch64.txt"),
];

#[derive(Default, Serialize)]
pub struct Filter {
    ok: bool,
    /// Its file in `bpf/`, or `None` for a task with no sandbox.
    policy: Option<&'static str>,
    allowed: Vec<&'static str>,
    /// Calls that are refused, always or with some arguments, by the reason.
    refused: BTreeMap<&'static str, Vec<&'static str>>,
    instructions: Vec<&'static str>,
}

impl Filter {
    pub fn none() -> Self {
        Self { ok: true, ..Self::default() }
    }

    /// The filter of a confined task in this workspace.
    pub fn in_dir(host: &Host, workspace: &Path) -> Self {
        let identity = Identity::choose(host, workspace, true);
        let setgid =
            identity.is_ok_and(|identity| identity.keeps_setgid(workspace).unwrap_or(false));
        let mut this = Self {
            policy: Some(if setgid { "bpf/setgid-workspace.yaml" } else { "bpf/task.yaml" }),
            instructions: LISTINGS[usize::from(setgid)].lines().collect(),
            ..Self::none()
        };
        for Call { name, refusal, .. } in Call::all() {
            refusal
                .map_or(&mut this.allowed, |why| this.refused.entry(why).or_default())
                .push(name);
        }
        this
    }

    pub fn text(&self) -> Text {
        let Some(policy) = self.policy else {
            return Text::of("It runs with no sandbox, and so no filter.");
        };
        let mut text = Text::of(format_args!("The filter of {policy}."));
        text.line("").line("Always allowed:").each("  ", super::text::wrapped(&self.allowed, 96));
        text.line("").line("Refused, always or with some arguments:");
        for (why, calls) in &self.refused {
            text.line(format_args!("  {why}:")).each("    ", super::text::wrapped(calls, 94));
        }
        text.line("").line("As the kernel runs it:").each("", &self.instructions);
        text
    }
}

/// One line on what the filter lets through.
pub fn summary() -> String {
    let allowed = Call::all().filter(|call| call.refusal.is_none()).count();
    format!(
        "{allowed} of {} are always allowed; `--seccomp` prints the filter",
        Call::all().count()
    )
}
