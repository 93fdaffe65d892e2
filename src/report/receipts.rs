//! The ledger, for people.

use super::summary::duration;
use super::{Text, count, summary, word};
use crate::receipt::{Decision, Receipt, Step, Verified};

pub fn receipts(receipts: &[Receipt]) -> Text {
    let mut text = Text::default();
    if receipts.is_empty() {
        text.line("No receipts.");
    }
    let row = |receipt: &Receipt| {
        let Receipt { id, started_at, status, lane, subject, workspace, .. } = receipt;
        [
            id.clone(),
            started_at.clone(),
            word(status),
            word(lane),
            subject.name().to_owned(),
            workspace.clone(),
        ]
    };
    text.table("", receipts.iter().map(row));
    text
}

pub fn receipt(receipt: &Receipt) -> Text {
    let facts = [
        ("receipt", Some(receipt.id.clone())),
        ("status", Some(word(receipt.status))),
        ("subject", Some(receipt.subject.name().to_owned())),
        ("asked by", Some(format!("{}, on the {} lane", receipt.actor, word(receipt.lane)))),
        ("started", Some(receipt.started_at.clone())),
        ("workspace", Some(receipt.workspace.clone())),
        ("commit", receipt.source_commit.clone()),
        ("pinfold", receipt.pinfold_version.clone()),
        ("policy", receipt.policy_hash.clone()),
        ("observed", receipt.observed.first().map(ToString::to_string)),
        ("decision", receipt.decision.as_ref().map(decision)),
        ("contract", receipt.contract_snapshot_hash.clone()),
        ("revision", receipt.contract_revision.clone()),
        ("consent", receipt.by_trust.then(|| "pinfold trust".to_owned())),
        (
            "approval",
            receipt
                .approval
                .as_ref()
                .map(|it| format!("{}, by {}", it.request, it.signers.join(" and "))),
        ),
        ("changes", receipt.changes.as_ref().map(super::change_counts)),
        ("filed", receipt.request.as_ref().map(|id| format!("request {id}"))),
    ];
    let mut text = Text::default();
    text.table("", facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])));
    receipt.steps.iter().for_each(|one| step(&mut text, one));
    text.line("").append(&summary(receipt));
    text
}

fn decision(decision: &Decision) -> String {
    match decision {
        Decision::Approve { task, requester, signers, .. } if signers.is_empty() => {
            format!("to approve `{task}` for {requester}")
        }
        Decision::Approve { task, requester, signers, .. } => {
            format!("to approve `{task}` for {requester}, signed by {}", signers.join(" and "))
        }
        Decision::Reject { task, requester, reason, .. } => {
            let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            format!("to reject `{task}` for {requester}{reason}")
        }
        Decision::Stop { actor, .. } => format!("to stop {actor}"),
        Decision::Resume { actor } => format!("to resume {actor}"),
        Decision::Allow { session, network } => {
            format!("to let session {session} reach {}", network.join(", "))
        }
    }
}

fn step(text: &mut Text, step: &Step) {
    let ended = step.exit_code.map_or("did not start".to_owned(), |code| format!("exit {code}"));
    text.line("").line(format_args!("`{}`: {ended}, {}", step.task, duration(step.duration_ms)));
    let probes = step.probes.iter().map(|probes| {
        [
            "probes".to_owned(),
            format!("{}, {}", word(probes.verdict), count(probes.cases.len(), "case")),
        ]
    });
    let guarantees = step.guarantees.iter().map(|(name, how)| [name.to_string(), how.to_string()]);
    let limits = step.limits.iter().map(|(limit, how)| [word(limit), how.to_string()]);
    let variables = ["variables".to_owned(), step.variables.join(" ")];
    let notes =
        step.notes.iter().chain(&step.warnings).map(|note| ["note".to_owned(), note.clone()]);
    let connections = step.connections.iter().flat_map(|made| {
        let requests = made.requests.iter().map(|asked| {
            let status = asked.status.map_or("no answer".to_owned(), |status| status.to_string());
            let times =
                if asked.count > 1 { format!(", {} times", asked.count) } else { String::new() };
            ["request".to_owned(), format!("{} {}: {status}{times}", asked.method, asked.path)]
        });
        let times = count(made.count as usize, "connection");
        let how = if made.observed { "observed" } else { "reached" };
        [[how.to_owned(), format!("{}, {times}", made.to)]].into_iter().chain(requests)
    });
    let grants = step.grants.iter();
    let grants =
        grants.map(|(key, list)| ["grant".to_owned(), format!("{key}: {}", list.join(", "))]);
    let rows =
        probes.chain(guarantees).chain(grants).chain(limits).chain([variables]).chain(connections);
    text.table("  ", rows.chain(notes));
}

pub fn verified(found: &Verified) -> Text {
    let mut text = Text::default();
    let records = count(found.records as usize, "record");
    match &found.damage {
        Some(damage) => text.line(format_args!("The ledger is damaged after {records}: {damage}")),
        None => text.line(format_args!("The ledger is intact: {records}.")),
    };
    if found.pruned > 0 {
        text.line(format_args!("Pruned before them: {}.", found.pruned));
    }
    if found.interrupted_write {
        text.line("The last write was interrupted. The next run cuts it off.");
    }
    if let Some(head) = &found.head
        && found.damage.is_none()
    {
        text.line(format_args!("Newest hash: {head}"));
    }
    text
}
