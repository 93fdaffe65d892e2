//! What is said when a run has ended.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::changes::{change_counts, moved_out};
use super::{Text, count, refusal, word};
use crate::admit::gate::{command_line, quoted};
use crate::contract::plan::Subject;
use crate::receipt::{Denial, Limit, Receipt, Remedy, Status, Step};
use crate::verdict::{Graded, Outcome};

/// More denials than this in one step are only counted. The receipt has them all.
const SHOWN: usize = 20;

/// One line for a run that went well, and none for such an `exec`, which stands in for its command.
pub fn summary(receipt: &Receipt) -> Text {
    if let Some(refused) = &receipt.refusal {
        let mut text = refusal(&receipt.subject, refused);
        text.each("", receipt.notes.iter().flat_map(|note| note.lines()));
        return text;
    }
    let mut details = Text::default();
    for step in &receipt.steps {
        events(&mut details, step, receipt);
    }
    moved_out(&mut details, receipt);
    details.each("  ", &receipt.notes);
    for remedy in &receipt.remedies {
        match &receipt.session {
            Some(session) => grant_in_session(&mut details, remedy, receipt, session),
            None => grant(&mut details, remedy, &receipt.subject),
        }
    }
    if receipt.ok && details.as_str().is_empty() && matches!(receipt.subject, Subject::Command(_)) {
        return details;
    }
    if !receipt.ok {
        let notes: BTreeSet<_> = receipt.steps.iter().flat_map(|step| &step.notes).collect();
        details.each("  note: ", notes);
    }
    let failed_confined =
        |step: &Step| step.probes.is_some() && step.limit_hit.is_none() && step.exit_code > Some(0);
    match receipt.steps.iter().rfind(|step| failed_confined(step)) {
        Some(step) if receipt.status == Status::Failed && !step.likely_causes.is_empty() => {
            details.each("  likely cause: ", &step.likely_causes);
        }
        Some(_) if receipt.session.as_ref().is_some_and(|it| *it != receipt.id) => {}
        Some(step) if receipt.status == Status::Failed && step.trace.is_none() => {
            details.line("  Denied reads and system calls are known only under --trace.");
        }
        Some(step) if receipt.status == Status::Failed && step.denials.is_empty() => {
            details.line("  Tracing saw no denial. It cannot see a variable that was left out.");
        }
        _ => {}
    }
    let mut text = Text::default();
    let changes = receipt
        .changes
        .as_ref()
        .filter(|it| !it.is_empty())
        .map(|it| format!("; changes: {}", change_counts(it)));
    let changes = changes.unwrap_or_default();
    text.line(format_args!("pinfold: {}{changes} (receipt {})", headline(receipt), receipt.id))
        .append(&details);
    text
}

pub fn duration(milliseconds: f64) -> String {
    match milliseconds {
        ..1000.0 => format!("{milliseconds:.0}ms"),
        ..60_000.0 => format!("{:.1}s", milliseconds / 1000.0),
        _ => {
            humantime::format_duration(Duration::from_secs(milliseconds as u64 / 1000)).to_string()
        }
    }
}

fn headline(receipt: &Receipt) -> String {
    let name = receipt.failed_task.as_deref().unwrap_or(receipt.subject.name());
    let took = duration(receipt.duration_ms);
    match (receipt.status, receipt.exit_code) {
        (Status::Succeeded, _) if receipt.undoes.is_some() || receipt.decision.is_some() => {
            format!("`{name}` succeeded in {took}")
        }
        (Status::Succeeded, _) => format!("`{name}` succeeded in {took}{}", confinement(receipt)),
        (Status::Failed, Some(code)) => format!("`{name}` failed with exit {code} after {took}"),
        (Status::Unsound, _) => format!("`{name}` did not start: the sandbox let a probe through"),
        (Status::Invalid, _)
            if receipt
                .steps
                .iter()
                .any(|step| step.error.is_some() && step.exit_code.is_some()) =>
        {
            format!("`{name}` was stopped: the sandbox could not be kept")
        }
        (Status::Invalid, _) => {
            format!("`{name}` did not start: the sandbox could not be built and proved")
        }
        (status, _) => format!("`{name}` is {}", word(status)),
    }
}

fn confinement(receipt: &Receipt) -> String {
    let steps = || receipt.steps.iter();
    let guarantees = steps().flat_map(|step| &step.guarantees);
    let waived: BTreeSet<_> =
        guarantees.filter(|(_, how)| *how == "waived").map(|(name, _)| name.name()).collect();
    let probes = steps().flat_map(|step| &step.probes).map(|probes| probes.cases.len()).sum();
    match steps().filter(|step| step.probes.is_none() && !step.guarantees.is_empty()).count() {
        _ if receipt.steps.is_empty() => ", with nothing to run".to_owned(),
        0 if waived.is_empty() && !receipt.observed.is_empty() => {
            ", confined but for the observed network".to_owned()
        }
        0 if waived.is_empty() => format!(", confined, {} passed", count(probes, "probe")),
        0 => format!(", confined but for the waived {}", Vec::from_iter(waived).join(", ")),
        unconfined => format!(", {} unconfined", count(unconfined, "step")),
    }
}

/// Each case that did not pass.
pub fn failed_cases(text: &mut Text, graded: &Graded) {
    for case in graded.cases.iter().filter(|case| case.outcome != Outcome::Pass) {
        let detail = case.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        text.line(format_args!(
            "  {} {} `{}`{detail}",
            word(case.outcome),
            word(case.kind),
            case.name
        ));
    }
}

fn events(text: &mut Text, step: &Step, receipt: &Receipt) {
    let task = &step.task;
    if let Some(error) = &step.error {
        text.lines("  ", error);
    }
    text.each("  ", &step.warnings);
    if let Some(probes) = &step.probes {
        failed_cases(text, probes);
    }
    if let Some(limit) = step.limit_hit {
        let what = match limit {
            Limit::Timeout => "ran out of time",
            Limit::Memory => "used too much memory",
            Limit::Processes => "started too many processes",
        };
        text.line(format_args!("  `{task}` {what}: it hit sandbox.limits.{}", word(limit)));
    }
    let (incidental, denials): (Vec<_>, Vec<_>) =
        step.denials.iter().partition(|denial| denial.incidental);
    for denial in denials.iter().take(SHOWN) {
        text.line(format_args!("  `{task}` was denied: {}", denied(denial)));
    }
    let observed = step.spared_denials().map(|denial| denial.target);
    if let hosts @ [_, ..] = &super::at_most(SHOWN, observed)[..] {
        text.line(format_args!(
            "  `{task}` was observed to reach, with no grant: {}",
            hosts.join(", ")
        ));
    }
    let whole = format_args!("pinfold receipts show {} --json", receipt.id);
    if denials.len() > SHOWN {
        text.line(format_args!("  and {} more: {whole}", denials.len() - SHOWN));
    }
    if !incidental.is_empty() {
        let tries = count(incidental.len(), "incidental denial");
        text.line(format_args!("  `{task}` met {tries}, such as looks for settings: {whole}"));
    }
    for reverted in &step.reverted {
        let [from, to] = [&reverted.set_aside_as, &reverted.path]
            .map(|path| Path::new(&receipt.workspace).join(path).display().to_string());
        text.line(format_args!(
            "  `{task}` made the protected path {}, which was set aside.",
            reverted.path
        ));
        text.line(format_args!(
            "  To restore it, read it first, then: {}",
            quoted(["mv", &from, &to])
        ));
    }
}

pub(super) fn denied(
    Denial { kind, target, reason, rule, operation, program, .. }: &Denial,
) -> String {
    let deed = operation.map(|operation| format!("{} ", word(operation))).unwrap_or_default();
    let by = program.as_ref().map(|program| format!("{deed}by {program}"));
    let details: Vec<_> = by.iter().chain(rule).chain(reason).map(String::as_str).collect();
    if details.is_empty() {
        format!("{} {target}", word(kind))
    } else {
        format!("{} {target} ({})", word(kind), details.join("; "))
    }
}

/// The command that grants `hosts` to a session while it runs.
pub fn allow_command<'a>(session: &'a str, hosts: impl IntoIterator<Item = &'a String>) -> String {
    let flags = hosts.into_iter().flat_map(|host| ["--net", host]);
    command_line(["session", "allow", session].into_iter().chain(flags))
}

/// The reader is likely an agent, who can pass no flag.
fn grant_in_session(text: &mut Text, remedy: &Remedy, receipt: &Receipt, session: &str) {
    if session == receipt.id {
        return grant(text, remedy, &receipt.subject);
    }
    let is_host = |entry: &String| !entry.contains(' ');
    let mut rest = remedy.clone();
    let network = rest.sandbox.remove("network").unwrap_or_default();
    let (hosts, requests): (Vec<_>, Vec<_>) = network.into_iter().partition(is_host);
    if !hosts.is_empty() {
        let command = allow_command(session, &hosts);
        text.line(format_args!("  If it is needed, ask the user to type in a terminal: {command}"));
    }
    rest.sandbox.extend((!requests.is_empty()).then(|| ("network".to_owned(), requests)));
    grant(text, &rest, &receipt.subject);
    if !rest.sandbox.is_empty() {
        text.line("  That takes a new session, which only the user can start.");
    }
}

fn grant(text: &mut Text, remedy: &Remedy, subject: &Subject) {
    let Remedy { task, sandbox, needs_trust, ungrantable } = remedy;
    if !ungrantable.is_empty() {
        text.line(format_args!(
            "  No grant allows: {}",
            ungrantable[..ungrantable.len().min(SHOWN)].join(", ")
        ));
    }
    if sandbox.is_empty() {
        return;
    }
    if matches!(subject, Subject::Command(_)) {
        let flag = |key: &str, entry: &str| {
            let flag =
                format!("--{}", if key == "network" { "net" } else { key.trim_end_matches('s') });
            quoted([flag.as_str(), entry])
        };
        let flags =
            sandbox.iter().flat_map(|(key, list)| list.iter().map(move |entry| flag(key, entry)));
        text.line(format_args!("  To grant it, add: {}", flags.collect::<Vec<_>>().join(" ")));
        return;
    }
    text.line(format_args!("  To grant it, put this under `{task}` in the contract:"))
        .line("    sandbox:");
    for (key, list) in sandbox {
        text.line(format_args!("      {key}: {}", Remedy::as_yaml(key, list)));
    }
    if *needs_trust {
        text.line(format_args!(
            "  That is above the ceiling, so the operator then runs: {}",
            command_line(["trust"])
        ));
    }
}
