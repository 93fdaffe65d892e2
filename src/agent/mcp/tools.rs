//! The tools and their arguments. None can name a lane, a workspace, a policy or a grant.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::channel::Task;

pub enum Call {
    List,
    Run(Run),
    Command(CommandArgs),
    Request(TaskArgs),
    Explain(Explain),
    Receipt(ReceiptArgs),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoArgs {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    task: String,
    #[serde(default)]
    inputs: BTreeMap<String, Scalar>,
    #[serde(default)]
    args: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskArgs {
    task: String,
    #[serde(default)]
    inputs: BTreeMap<String, Scalar>,
    #[serde(default)]
    args: Vec<String>,
    reason: String,
    duration: String,
    pub wait: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandArgs {
    pub command: String,
    pub cwd: Option<PathBuf>,
    pub timeout: Option<String>,
    #[serde(default)]
    pub input: String,
}

impl TaskArgs {
    /// The task, the reason and the duration.
    pub fn into_parts(self) -> (Task, String, String) {
        let Self { task, inputs, args, reason, duration, .. } = self;
        (Run { task, inputs, args }.into(), reason, duration)
    }
}

/// Models write a number or a switch bare, whatever the schema says.
#[derive(Deserialize)]
#[serde(untagged, expecting = "an input's value must be a string")]
enum Scalar {
    Text(String),
    Integer(i64),
    Switch(bool),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    pub task: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiptArgs {
    pub id: String,
    pub first_step: Option<usize>,
}

impl From<Run> for Task {
    fn from(Run { task, inputs, args }: Run) -> Self {
        let input = |(name, value)| match value {
            Scalar::Text(text) => (name, text),
            Scalar::Integer(number) => (name, number.to_string()),
            Scalar::Switch(on) => (name, on.to_string()),
        };
        Self {
            name: task,
            inputs: inputs.into_iter().map(input).collect(),
            arguments: args.into_iter().map(String::into_bytes).collect(),
        }
    }
}

impl Call {
    /// `None` for an unknown tool.
    pub fn parse(tool: &str, arguments: JsonObject) -> Option<serde_json::Result<Self>> {
        Some(match tool {
            "list_tasks" => NoArgs::deserialize(arguments).map(|_| Self::List),
            "run_task" => Run::deserialize(arguments).map(Self::Run),
            "run_command" => CommandArgs::deserialize(arguments).map(Self::Command),
            "request_approval" => TaskArgs::deserialize(arguments).map(Self::Request),
            "explain_task" => Explain::deserialize(arguments).map(Self::Explain),
            "read_receipt" => ReceiptArgs::deserialize(arguments).map(Self::Receipt),
            _ => return None,
        })
    }
}

pub fn all(with_commands: bool) -> Vec<Tool> {
    let text = |about: &str| json!({"type": "string", "description": about});
    let task = text("The task's name, from list_tasks");
    let inputs = json!({
        "type": "object",
        "additionalProperties": {"type": "string"},
        "description": "Values for the inputs that the task declares",
    });
    let args = json!({
        "type": "array",
        "items": {"type": "string"},
        "description": "Added to the command of a task that has `pass_args`",
    });
    let first_step =
        json!({"type": "integer", "minimum": 0, "description": "Show steps from this one on"});
    let reads = || ToolAnnotations::new().read_only(true).open_world(false);
    let command = tool(
        "run_command",
        "Run a shell command in a sandbox that stays: /tmp, home and background processes last \
         until the next. Returns the start and end of its output, and what it was denied.",
        json!({
            "command": text("A line for bash"),
            "cwd": text("The folder to start in"),
            "timeout": text("Stop it after this long, such as `90s`"),
            "input": text("Its standard input"),
        }),
        &["command"],
    );
    let tools = [
        tool(
            "list_tasks",
            "List the declared tasks, their inputs, and which of them an agent may run.",
            json!({}),
            &[],
        )
        .annotate(reads()),
        tool(
            "run_task",
            "Run a task and all that it depends on, each in its own sandbox. Returns the start and \
             end of its output and its receipt's id, or a refusal, in which case nothing ran.",
            json!({"task": task, "inputs": inputs, "args": args}),
            &["task"],
        ),
        tool(
            "request_approval",
            "Ask a person to approve one run of a task whose refusal names `approvers`. Nothing \
             runs. Once it is approved, call run_task with the same inputs, and change no file first.",
            json!({
                "task": task,
                "inputs": inputs,
                "args": args,
                "reason": text("Why it must run, for the approver"),
                "duration": text("How long the approval is to last, such as `30m` or `2d`"),
                "wait": text("Wait this long for the decision, such as `10m`"),
            }),
            &["task", "reason", "duration"],
        ),
        tool(
            "explain_task",
            "Show what a task would run and could reach, or why it would be refused. Nothing runs.",
            json!({"task": task}),
            &["task"],
        )
        .annotate(reads()),
        tool(
            "read_receipt",
            "Read the record of an earlier run or refusal.",
            json!({"id": text("A receipt's id, or `last`"), "first_step": first_step}),
            &["id"],
        )
        .annotate(reads()),
    ];
    tools.into_iter().chain(with_commands.then_some(command)).collect()
}

fn tool(name: &'static str, about: &'static str, properties: Value, required: &[&str]) -> Tool {
    let schema = [
        ("type", "object".into()),
        ("properties", properties),
        ("required", required.into()),
        ("additionalProperties", false.into()),
    ];
    Tool::new(name, about, JsonObject::from_iter(schema.map(|(key, value)| (key.into(), value))))
}
