//! The tools that start nothing.

use std::ops::ControlFlow;

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

use super::CallError;
use super::tools::{Explain, ReceiptArgs, TaskArgs};
use crate::contract::parse_duration;
use crate::contract::plan::{Lane, Request, listing};
use crate::project::{Project, Requested};
use crate::receipt::{Ledger, Receipt};
use crate::report::{self, Answers, TaskList};
use crate::supervisor::Cancel;
use crate::tools::audit::explain::Explanation;

/// A model's context is small, so a receipt is shown in pages of this many steps.
const STEPS: usize = 20;
const DENIALS: usize = 50;

/// Some clients show a model only the text, and some only the document, so each is whole.
pub fn result(ok: bool, text: String, document: Value) -> CallToolResult {
    let content = vec![ContentBlock::text(text)];
    let mut result =
        if ok { CallToolResult::success(content) } else { CallToolResult::error(content) };
    result.structured_content = Some(document);
    result
}

pub fn list(project: &Project) -> Result<CallToolResult, CallError> {
    let contract = project.contract()?;
    let tasks = listing(contract).into_iter().enumerate().filter(|(_, it)| !it.task.internal);
    let list = TaskList { contract, tasks: tasks.collect(), flags: project.flags() };
    let (human, agent) = (project.check_all(Lane::Human)?, project.check_all(Lane::Agent)?);
    let mut document = list.document(&Answers { human, agent });
    // A person's command would read as a way round a refusal.
    for task in document["tasks"].as_array_mut().into_iter().flatten() {
        task["use"].as_object_mut().map(|usage| usage.remove("human"));
    }
    Ok(CallToolResult::structured(document))
}

pub fn explain(project: &Project, asked: &Explain) -> Result<CallToolResult, CallError> {
    let explanation = Explanation::of(project, &asked.task, &Request::new(Lane::Agent), None)?;
    Ok(result(true, explanation.text().to_string(), serde_json::to_value(&explanation)?))
}

pub fn request(
    project: &Project,
    asked: TaskArgs,
    cancel: &Cancel,
) -> Result<CallToolResult, CallError> {
    let wait =
        asked.wait.as_deref().map(parse_duration).transpose().map_err(CallError::Duration)?;
    let (task, reason, duration) = asked.into_parts();
    let duration = parse_duration(&duration).map_err(CallError::Duration)?;
    Ok(match (project.request(&task.ask(), &reason, duration)?, wait) {
        (Requested::Filed(filed, _), Some(time)) => {
            let filed =
                project.await_decision(&filed.record.id, time, &|| cancel.is_cancelled())?;
            let (code, document, text) = report::decided(&filed);
            result(code == 0, text.to_string(), document)
        }
        (Requested::Filed(filed, notes), None) => {
            let text = report::filed(&filed).each("", notes).to_string();
            result(true, text, report::request_document(&filed))
        }
        (Requested::Refused(receipt), _) => {
            result(false, report::summary(&receipt).to_string(), page(*receipt, None)?)
        }
    })
}

pub fn receipt(project: &Project, wanted: &ReceiptArgs) -> Result<CallToolResult, CallError> {
    let (workspace, mut found) = (project.workspace().display().to_string(), None);
    Ledger::under(&project.host().state).newest_first(|receipt| {
        let is_agents = receipt.workspace == workspace && receipt.lane == Lane::Agent;
        if !is_agents || wanted.id != "last" && wanted.id != receipt.id {
            return ControlFlow::Continue(());
        }
        found = Some(receipt);
        ControlFlow::Break(())
    })?;
    let receipt = found.ok_or_else(|| CallError::NoReceipt(wanted.id.clone()))?;
    Ok(CallToolResult::structured(page(receipt, wanted.first_step)?))
}

/// The receipt with some of its steps: from `first` on, or else the last.
fn page(receipt: Receipt, first: Option<usize>) -> serde_json::Result<Value> {
    let mut receipt = receipt.without_cases();
    let count = receipt.steps.len();
    let first = first.unwrap_or(count.saturating_sub(STEPS)).min(count);
    receipt.steps.drain(..first);
    receipt.steps.truncate(STEPS);
    let mut left_out = 0;
    for step in &mut receipt.steps {
        left_out += step.denials.len().saturating_sub(DENIALS);
        step.denials.truncate(DENIALS);
    }
    let mut document = serde_json::to_value(receipt)?;
    document["step_count"] = count.into();
    document["first_step"] = first.into();
    document["denials_left_out"] = left_out.into();
    Ok(document)
}
