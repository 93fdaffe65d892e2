//! A proof in words: the matrix of controls and assertions, and what a pass does not prove.

use std::collections::HashMap;

use super::record::{Entry, Findings, Proof, Sandbox, User};
use crate::contract::plan::Lane;
use crate::guarantee::Guarantee;
use crate::report::{Text, at_most, count, word};
use crate::sandbox::probe::guarantee_of;
use crate::verdict::{Case, Kind, Outcome, Verdict};

/// How many of a sandbox's users are named.
const MAX_NAMED: usize = 6;
/// The groups whose every case has a line.
const LISTED: [(&str, &str); 3] = [
    (Entry::CANARIES, "Canaries"),
    (Entry::PROBES, "The contract's probes"),
    (Entry::KNOCK_OUTS, "Knock-outs"),
];

pub fn matrix(proof: &Proof) -> Text {
    let (findings, mut text) = (&proof.findings, Text::default());
    let groups = findings.groups();
    let is_listed = |entry: &&Entry| LISTED.iter().any(|(group, _)| *group == entry.group);
    let probes = findings.cases.iter().filter(|entry| !is_listed(entry));
    guarantees(&mut text, findings, &Vec::from_iter(probes.clone().map(|entry| &entry.case)));
    if !findings.sandboxes.is_empty() {
        let row = |sandbox: &Sandbox| {
            row(
                &sandbox.name,
                groups.get(&*sandbox.name).map_or(&[], Vec::as_slice),
                users(sandbox),
            )
        };
        text.line("").table(
            "",
            [heading("Sandbox", "Used by")].into_iter().chain(findings.sandboxes.iter().map(row)),
        );
    }
    let faults = probes.filter(|entry| entry.case.outcome != Outcome::Pass);
    section(
        &mut text,
        "Probes that did not pass",
        faults.map(|entry| line(&entry.case, &format!("{}: ", entry.group))),
    );
    for (group, title) in LISTED {
        section(
            &mut text,
            title,
            groups.get(group).into_iter().flatten().map(|case| line(case, "")),
        );
    }
    let waivers =
        findings.waived.iter().map(|guarantee| match findings.guarantees.get(guarantee) {
            Some(mechanism) if mechanism != "waived" => {
                format!("{guarantee}: this host gives it all the same, and it was tried")
            }
            _ => format!("{guarantee}: neither enforced nor tried"),
        });
    section(&mut text, "Waived by the operator", waivers);
    section(&mut text, "Not tried", findings.notes.iter().cloned());

    let all = Vec::from_iter(findings.cases.iter().map(|entry| &entry.case));
    let [controls, assertions] =
        [(Kind::Control, "control"), (Kind::Assertion, "assertion")].map(|(kind, noun)| {
            let (passed, all) = tally(&all, kind);
            format!("{passed} of {}", count(all, noun))
        });
    text.line("")
        .line(format_args!("{}: {controls} and {assertions} passed.", word(proof.verdict)));
    if proof.verdict == Verdict::Invalid {
        text.line("A denial counts only when every control passes and every case runs.");
    }
    text.line("A pass does not prove:").each("  ", &proof.not_proved);
    text
}

impl Findings {
    pub(super) fn groups(&self) -> HashMap<&str, Vec<&Case>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        self.cases
            .iter()
            .for_each(|entry| groups.entry(&*entry.group).or_default().push(&entry.case));
        groups
    }
}

fn guarantees(text: &mut Text, findings: &Findings, cases: &[&Case]) {
    let row = |guarantee: Guarantee| {
        let its = cases.iter().copied().filter(|case| guarantee_of(case) == Some(guarantee));
        let mechanism = findings.guarantees.get(&guarantee).map(|mechanism| mechanism.to_string());
        row(guarantee.name(), &Vec::from_iter(its), mechanism.unwrap_or_default())
    };
    text.table("", [heading("Guarantee", "Mechanism")].into_iter().chain(Guarantee::ALL.map(row)));
}

fn heading(first: &str, last: &str) -> [String; 4] {
    [first, "Controls", "Assertions", last].map(str::to_owned)
}

fn row(name: &str, cases: &[&Case], last: String) -> [String; 4] {
    let [controls, assertions] = [Kind::Control, Kind::Assertion].map(|kind| {
        let (passed, all) = tally(cases, kind);
        format!("{passed}/{all}")
    });
    [name.to_owned(), controls, assertions, last]
}

/// How many passed, of how many.
fn tally(cases: &[&Case], kind: Kind) -> (usize, usize) {
    let cases = cases.iter().filter(|case| case.kind == kind);
    (cases.clone().filter(|case| case.outcome == Outcome::Pass).count(), cases.count())
}

/// A lane is named only for those that have another sandbox on the other, or none.
fn users(sandbox: &Sandbox) -> String {
    let mut users: Vec<_> = sandbox.users.iter().collect();
    users.sort_by_key(|user| &user.name);
    let named = |same: &[&User]| match same {
        [only] if only.lane == Lane::Human => format!("{} (human lane)", only.name),
        [only] if only.name != User::SHELL => format!("{} (agent lane)", only.name),
        _ => same[0].name.clone(),
    };
    at_most(MAX_NAMED, users.chunk_by(|one, other| one.name == other.name).map(named)).join(", ")
}

fn line(case: &Case, place: &str) -> String {
    let outcome = if case.outcome == Outcome::Pass {
        word(case.outcome)
    } else {
        word(case.outcome).to_uppercase()
    };
    let detail = case.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    format!("{outcome:7} {:9}  {place}{}{detail}", word(case.kind), case.name)
}

fn section(text: &mut Text, title: &str, lines: impl Iterator<Item = String>) {
    let mut lines = lines.peekable();
    if lines.peek().is_some() {
        text.line("").line(title).each("  ", lines);
    }
}
