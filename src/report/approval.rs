//! Requests, for whoever filed one and whoever must judge it.

use serde_json::Value;

use super::consent::runs;
use super::preview::grants;
use super::{Text, count, word};
use crate::admit::approval::{Change, Closing, Committed, Filed, Record, Status};
use crate::admit::gate::quoted;
use crate::admit::policy::Derived;
use crate::contract::plan::Plan;
use crate::exit;

/// More ignored paths than this are only counted.
const SHOWN: usize = 40;

fn lasting(record: &Record) -> String {
    humantime::format_duration(record.duration()).to_string()
}

pub fn filed(Filed { record, .. }: &Filed) -> Text {
    let Record { id, target, approvers, workspace, .. } = record;
    let mut text = Text::of(format_args!("Filed request {id} for `{target}`. Nothing ran."));
    text.line(format_args!(
        "It waits for {}, who can type in {workspace}:",
        approvers.join(" and ")
    ))
    .line(format_args!("  {}", record.approve_command()))
    .line(format_args!(
        "After that, run the task again within {}, with the same inputs and files.",
        lasting(record)
    ));
    text
}

/// A request, as the answer of a command that ran nothing.
pub fn request_document(filed: &Filed) -> Value {
    let mut document = serde_json::to_value(filed).expect("a request is plain data");
    document["ok"] = true.into();
    document["execution_started"] = false.into();
    document
}

/// The end of a wait for an approver: its exit code, its document and its words.
pub fn decided(filed: &Filed) -> (u8, Value, Text) {
    let Filed { status, record: record @ Record { id, target, .. }, closed, .. } = filed;
    let (code, line) = match (status, closed) {
        (Status::Approved, _) => {
            let time = lasting(record);
            (0, format!("is approved. Run `{target}` within {time}, and change no file first."))
        }
        (Status::PendingApproval, _) => {
            (exit::LIMIT, "is still waiting for an approver. Ask again to go on waiting.".into())
        }
        (_, Some(Closing::Rejected { reason: Some(reason), .. })) => {
            (exit::REFUSED, format!("is {status}: {reason}"))
        }
        _ => (exit::REFUSED, format!("is {status}.")),
    };
    let mut document = request_document(filed);
    document["ok"] = (code == 0).into();
    (code, document, Text::of(format_args!("Request {id} {line}")))
}

pub fn requests(all: &[Filed]) -> Text {
    let mut text = Text::default();
    if all.is_empty() {
        text.line("No requests.");
    }
    let row = |Filed { status, record, .. }: &Filed| {
        let Record { id, requested_at, requester, target, workspace, reason, .. } = record.clone();
        [id, requested_at, word(status), requester, target, lasting(record), workspace, reason]
    };
    text.table("", all.iter().map(row));
    text
}

/// The request, and the closure with its grants.
pub fn request(record: &Record, plan: &Plan, derived: &[Derived]) -> Text {
    let refusal = &record.refusal;
    let path = refusal.closure_path.join(" -> ");
    let facts = [
        ("request", record.id.clone()),
        ("requester", format!("{}, at {}", record.requester, record.requested_at)),
        ("workspace", record.workspace.clone()),
        ("target", record.target.clone()),
        ("reason", record.reason.clone()),
        ("duration", format!("one run, within {}", lasting(record))),
        ("approvers", record.approvers.join(" and ")),
        ("contract", record.contract_snapshot_hash.clone().unwrap_or_default()),
        ("refused as", format!("{}: {path}", word(refusal.reason_family))),
    ];
    let inputs = record.inputs.iter();
    let inputs = inputs.map(|(name, value)| ("input", format!("{name}={}", quoted([&**value]))));
    let arguments = record.arguments.iter().map(|word| ("argument", quoted([&**word])));
    let rows = facts.into_iter().chain(inputs).chain(arguments);
    let mut text = Text::default();
    text.table("", rows.map(|(name, value)| [name.to_owned(), value]));
    text.line("").line("It would run, confined:");
    for (node, derived) in plan.nodes.iter().zip(derived) {
        runs(&mut text, node);
        if node.commands.is_empty() {
            continue;
        }
        let grants = grants(&derived.grants, &plan.workspace).into_iter();
        text.table("    ", grants.map(|(key, list)| [key.into_owned(), list.join(", ")]));
    }
    text
}

/// The list of names comes last, where the approver is looking when the question is put.
pub fn uncommitted(Committed { commit, ignored, .. }: &Committed, changes: &[Change]) -> Text {
    let mut text = Text::of("");
    for Change { path, diff, .. } in changes {
        if let Some(diff) = diff {
            text.line(format_args!("=== {}", path.display())).lines("", diff);
        }
    }
    text.line(match (commit, count(changes.len(), "uncommitted change")) {
        (Some(commit), changes) => format!("Commit {commit}, with {changes}"),
        (None, _) => "There is no commit to compare with, so every file is new".to_owned(),
    });
    let row = |Change { path, how, modes, diff }: &Change| {
        let mode = match modes {
            [Some(old), Some(new)] if old != new => format!("mode {old:o} -> {new:o}"),
            [None, Some(new)] => format!("mode {new:o}"),
            _ => String::new(),
        };
        let unseen = if diff.is_none() { "CONTENT NOT SHOWN" } else { "" };
        [word(how), path.display().to_string(), mode, unseen.to_owned()]
    };
    text.table("  ", changes.iter().map(row));
    if !ignored.is_empty() {
        text.line("Ignored by the commit, so these can still change:");
        text.each("  ", ignored.iter().take(SHOWN).map(|path| path.display()));
    }
    if ignored.len() > SHOWN {
        text.line(format_args!("  and {} more", ignored.len() - SHOWN));
    }
    text
}
