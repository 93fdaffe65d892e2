//! The contract's tasks, and which of them an agent can call.

use serde_json::{Value, json};

use super::preview::words;
use super::{Text, word};
use crate::admit::gate::{Reason, command_line};
use crate::contract::plan::{Lane, Listing};
use crate::contract::{Contract, Input, Located, Safety};

pub struct TaskList<'a> {
    pub contract: &'a Contract,
    /// Each with its index in the contract.
    pub tasks: Vec<(usize, Listing<'a>)>,
    /// The flags that select this contract.
    pub flags: Vec<String>,
}

/// For each task of the contract, why the gate would refuse it.
pub struct Answers {
    pub human: Vec<Option<Reason>>,
    pub agent: Vec<Option<Reason>>,
}

impl TaskList<'_> {
    pub fn text(&self) -> Text {
        let row = |(_, listed): &(usize, Listing)| {
            let safety = match (listed.task.safety, listed.effective_safe_for_agent) {
                (_, true) => "safe",
                (Safety::Declared, false) => "unsafe closure",
                (Safety::Prohibited, _) => "prohibited",
                _ if listed.task.approval.is_some() => "by approval",
                _ => "-",
            };
            let about = listed.task.description.as_deref().and_then(|text| text.lines().next());
            [listed.task.name.clone(), safety.to_owned(), about.unwrap_or_default().to_owned()]
        };
        self.table(self.tasks.iter().map(row))
    }

    /// The command for each task: an agent's where an agent is admitted, or `only_agents` are asking.
    pub fn usage(&self, answers: &Answers, only_agents: bool) -> Text {
        let row = |(id, listed): &(usize, Listing)| {
            let (lane, refused) = match answers.agent[*id] {
                Some(_) if !only_agents => (Lane::Human, answers.human[*id]),
                refused => (Lane::Agent, refused),
            };
            [
                self.command(listed, lane),
                refused.map(|reason| format!("# refused: {}", word(reason))).unwrap_or_default(),
            ]
        };
        self.table(self.tasks.iter().map(row))
    }

    fn table<const N: usize>(&self, rows: impl Iterator<Item = [String; N]>) -> Text {
        let mut text = Text::default();
        if self.tasks.is_empty() {
            text.line("No such tasks.")
        } else {
            text.table("", rows)
        };
        text
    }

    fn command(&self, listed: &Listing, lane: Lane) -> String {
        let required = listed.inputs.iter().filter(|input| input.needs_value());
        let inputs: Vec<_> =
            required.flat_map(|input| [input.flag(), input.name.to_uppercase()]).collect();
        let rest = inputs.iter().chain(&self.flags).map(String::as_str);
        command_line(
            ["run", &listed.task.name]
                .into_iter()
                .chain((lane == Lane::Agent).then_some("--agent"))
                .chain(rest),
        )
    }

    pub fn document(&self, answers: &Answers) -> Value {
        let agent = &self.contract.agent;
        let lanes = |callable: bool| {
            let tasks =
                self.tasks.iter().filter(|(id, _)| answers.agent[*id].is_none() == callable);
            tasks.map(|(id, listed)| self.lane(listed, answers.agent[*id])).collect::<Vec<_>>()
        };
        json!({
            "ok": true,
            "path": self.contract.workspace.join(&self.contract.files[0]).to_string_lossy(),
            "tasks": self.tasks.iter().map(|(id, listed)| self.task(*id, listed, answers)).collect::<Vec<_>>(),
            "capability_profile": {
                "actor_mode": "agent",
                "notes": agent.notes,
                "writable_paths": agent.writable_paths,
                "protected_paths": agent.protected_paths,
                "callable_tasks": lanes(true),
                "refused_tasks": lanes(false),
            },
        })
    }

    fn task(&self, id: usize, listed: &Listing, answers: &Answers) -> Value {
        let task = listed.task;
        let usage = |lane, refused: Option<Reason>| match refused {
            None => json!({"callable": true, "command": self.command(listed, lane)}),
            Some(reason) => json!({"callable": false, "reason": reason}),
        };
        let input = |input: &&Input| {
            let Input { name, description, required, default, allowed } = input;
            (
                name.clone(),
                json!({"description": description, "required": required, "default": default, "allowed": allowed}),
            )
        };
        let name = |to: &Located<usize>| &self.contract.tasks[to.value].name;
        json!({
            "name": task.name,
            "kind": listed.kind,
            "description": task.description,
            "notes": task.notes,
            "category": task.category,
            "internal": task.internal,
            "commands": listed.body.iter().flat_map(|body| &body.commands).map(words).collect::<Vec<_>>(),
            "members": task.members.iter().map(name).collect::<Vec<_>>(),
            "depends_on": listed.depends_on,
            "inputs": listed.inputs.iter().map(input).collect::<serde_json::Map<_, _>>(),
            "effects": task.effects,
            "instead": task.instead.as_ref().map(name),
            "approval": task.approval.as_ref().map(|approval| json!({
                "approvers": approval.approvers,
                "max_duration_seconds": approval.max_duration.map(|most| most.as_secs()),
            })),
            "safe_for_agent": listed.safe_for_agent,
            "effective_safe_for_agent": listed.effective_safe_for_agent,
            "use": {"human": usage(Lane::Human, answers.human[id]), "agent": usage(Lane::Agent, answers.agent[id])},
        })
    }

    fn lane(&self, listed: &Listing, refused: Option<Reason>) -> Value {
        json!({
            "lane_id": format!("task:{}", listed.task.name),
            "lane_kind": "task",
            "name": listed.task.name,
            "command": self.command(listed, Lane::Agent),
            "preflight": {
                "state": if refused.is_some() { "refused" } else { "allowed" },
                "declared_safe_for_agent": listed.safe_for_agent,
                "effective_safe_for_agent": listed.effective_safe_for_agent,
                "refusal_reason_family": refused,
            },
        })
    }
}
