//! The operator's side of escalation: `requests`, `approve`, `reject` and `resume`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use serde_json::json;

use super::trust::confirm;
use super::{CommandOutput, Context, Failure};
use crate::admit::approval::{Closing, Record, Store};
use crate::project::{Project, Selection};
use crate::receipt::{Decision, Ledger, Receipt};
use crate::report::{self, Text};

#[derive(Args)]
pub struct Approve {
    /// The request's id, or a unique start of it
    id: String,
    /// An SSH private key, or the public half of one that ssh-agent holds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// For this member of the monorepo
    #[arg(long)]
    member: Vec<String>,
}

#[derive(Args)]
pub struct Reject {
    /// The request's id, or a unique start of it
    id: String,
    /// Why, for the requester
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Args)]
pub struct Resume {
    /// The stopped actor
    #[arg(value_name = "ACTOR")]
    name: String,
    /// For this member of the monorepo
    #[arg(long)]
    member: Vec<String>,
}

pub fn requests(context: &Context) -> Result<CommandOutput, Failure> {
    let all = Store::under(&context.host.state).all()?;
    let document = json!({"ok": true, "requests": all});
    Ok(CommandOutput::either(context.json, 0, &document, || report::requests(&all)))
}

/// Makes a decision between two records, as a run has. One that allows something is not made unless
/// it can be recorded. One that only forbids is made all the same.
pub fn recorded<T>(
    context: &Context,
    workspace: &Path,
    mut decision: Decision,
    act: impl FnOnce(&mut Decision) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (began, ledger) = (Instant::now(), Ledger::under(&context.host.state));
    let actor = context.selection.actor(&context.host);
    let receipt = Receipt::of_decision(decision.clone(), workspace, &actor);
    let begun = ledger.append(&receipt);
    if matches!(
        decision,
        Decision::Approve { .. } | Decision::Resume { .. } | Decision::Allow { .. }
    ) {
        begun?;
    }
    let done = act(&mut decision);
    let code = done.as_ref().map_or_else(|failure| failure.code, |_| 0);
    let receipt = Receipt { decision: Some(decision), ..receipt };
    if let Err(error) = ledger.append(&receipt.ended(Vec::new(), code, began.elapsed())) {
        let mut text = Text::default();
        text.lines("", format_args!("pinfold: this decision was not recorded: {error}"));
        let _ = io::stderr().write_all(text.as_str().as_bytes());
    }
    done
}

impl Approve {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let store = Store::under(&context.host.state);
        let filed = store.find(&self.id)?;
        let selection = Selection { members: self.member, ..context.selection.clone() };
        let project = Project::open_anywhere(context.host.clone(), selection)?;
        let review = project.review(filed)?;
        let mut shown = report::request(&review.record, &review.plan, &review.derived);
        shown.append(&report::uncommitted(&review.files.committed, &review.changes));
        let _ = io::stderr().write_all(shown.as_str().as_bytes());
        if !self.yes {
            confirm("Approve it?", "nothing was approved")?;
        }
        let Record { id: request, target: task, requester, .. } = review.record.clone();
        let decision = Decision::Approve { request, task, requester, signers: Vec::new() };
        let (filed, signers) = recorded(context, project.workspace(), decision, |decision| {
            let (filed, names) = project.approve(review, &self.key)?;
            if let Decision::Approve { signers, .. } = decision {
                signers.clone_from(&names);
            }
            Ok((filed, names))
        })?;
        let mut document = report::request_document(&filed);
        document["statement"] = store.statement_path(&filed.record.id).to_string_lossy().into();
        document["signers"] = json!(signers);
        Ok(CommandOutput::either(context.json, 0, &document, || {
            Text::of(format_args!(
                "Approved by {}: `{}` may run `{}` once, until {}.",
                signers.join(" and "),
                filed.record.requester,
                filed.record.target,
                filed.expires_at.as_deref().unwrap_or_default(),
            ))
        }))
    }
}

impl Reject {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let store = Store::under(&context.host.state);
        let Record { id, target: task, requester, workspace, .. } = store.find(&self.id)?.record;
        let (by, reason) = (context.selection.actor(&context.host), self.reason);
        let decision =
            Decision::Reject { request: id.clone(), task, requester, reason: reason.clone() };
        recorded(context, workspace.as_ref(), decision, |_| {
            Ok(store.close(&id, Closing::Rejected { by, reason })?)
        })?;
        let document = report::request_document(&store.find(&id)?);
        let text = || Text::of(format_args!("Rejected request {id}."));
        Ok(CommandOutput::either(context.json, 0, &document, text))
    }
}

impl Resume {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let actor = self.name;
        let selection = Selection { members: self.member, ..context.selection.clone() };
        let project = Project::open_anywhere(context.host.clone(), selection)?;
        let decision = Decision::Resume { actor: actor.clone() };
        let resumed =
            recorded(context, project.workspace(), decision, |_| Ok(project.resume(&actor)?))?;
        let document = json!({"ok": true, "actor": actor, "resumed": resumed});
        Ok(CommandOutput::either(context.json, 0, &document, || {
            if resumed {
                Text::of(format_args!("`{actor}` is resumed, with no refusals counted."))
            } else {
                Text::of(format_args!("`{actor}` has no refusals counted in this workspace."))
            }
        }))
    }
}
