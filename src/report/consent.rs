//! What the operator is asked to trust.

use std::collections::HashSet;

use super::Text;
use super::preview::words;
use crate::admit::fingerprint::Canonical;
use crate::admit::policy::{Derived, Origin, Trusted};
use crate::contract::plan::{Node, Plan, Subject};

pub fn consent(record: &Trusted, ways: &[(Plan, Vec<Derived>)]) -> Text {
    let mut text = Text::default();
    match &record.subject {
        Subject::Task(name) => text.line(format_args!("The task `{name}`:")),
        Subject::Workflow(name) => text.line(format_args!("The workflow `{name}`:")),
        Subject::Command(_) => text.line("Any command under `exec --agent`:"),
    };
    let mut seen = HashSet::new();
    for (node, derived) in ways.iter().flat_map(|(plan, derived)| plan.nodes.iter().zip(derived)) {
        let mut part = Text::default();
        if !matches!(record.subject, Subject::Command(_)) {
            runs(&mut part, node);
        }
        for ask in &derived.objections.needs_trust {
            let at =
                if let Origin::Line(at) = &ask.origin { format!(" ({at})") } else { String::new() };
            part.line(format_args!("    MAY {}{at}", ask.value));
        }
        // A host within the ceiling is where a secret above it could go.
        if !derived.objections.needs_trust.is_empty() {
            part.each("    reaches ", derived.grants.network.iter().map(|to| &to.value));
        }
        if seen.insert(part.to_string()) {
            text.append(&part);
        }
    }
    text.line("");
    text
}

pub(super) fn runs(text: &mut Text, node: &Node) {
    text.line(format_args!("  `{}`", node.label()));
    for command in node.all_commands() {
        text.lines("    $ ", words(command));
    }
    // A variable such as LD_PRELOAD or PATH decides what runs as much as the command does.
    let environment: serde_json::Value =
        serde_json::from_str(&node.environment.canonical()).expect("it is JSON");
    for (kind, list) in environment.as_object().into_iter().flatten() {
        for entry in list.as_array().into_iter().flatten() {
            text.line(format_args!("    env {kind}: {}", without_blanks(entry.clone())));
        }
    }
}

fn without_blanks(mut value: serde_json::Value) -> serde_json::Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| {
            !field.is_null()
                && *field != false
                && field.as_array().is_none_or(|list| !list.is_empty())
        });
    }
    value
}
