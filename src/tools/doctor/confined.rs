//! The commands that `doctor` runs. Each passes the gate and leaves a receipt, like any other.

use std::ffi::OsString;
use std::sync::Mutex;
use std::time::Duration;

use crate::contract::plan::{Environment, Lane, NodeKind, Plan, Subject};
use crate::contract::{Contract, Limits, SandboxKeys, inside};
use crate::project::{Ask, Error, Project};
use crate::scheduler::RunOptions;
use crate::supervisor::Settings;
use crate::supervisor::job::Output;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How many bytes of a command's output are kept.
const MAX_OUTPUT_BYTES: usize = 4096;

pub struct ToolOutput {
    /// The command's exit code, or why it did not start.
    pub ended: Result<u8, String>,
    pub output: String,
}

/// `argv` with these variables. It can write nothing and reach nothing, and so needs no consent.
pub fn command(
    project: &Project,
    contract: &Contract,
    argv: &[String],
    environment: Environment,
) -> Result<ToolOutput, Error> {
    let read = contract.sandbox.read.iter().flatten();
    let read = read.filter(|path| inside(&path.value).is_some() && !path.value.starts_with("~"));
    let flags = Box::new(SandboxKeys {
        read: Some(read.cloned().collect()),
        write: Some(Vec::new()),
        ..SandboxKeys::default()
    });
    let argv = argv.iter().map(OsString::from).collect();
    let mut plan = project.plan(&Ask::Command { argv, lane: Lane::Human, flags })?;
    // The keys of a plain command would count as the operator's, and it gets no variables.
    let node = &mut plan.nodes[0];
    (node.kind, node.environment) = (NodeKind::Action, environment);
    node.commands[0].cwd.clone_from(&contract.member);
    run(project, plan)
}

pub fn run(project: &Project, mut plan: Plan) -> Result<ToolOutput, Error> {
    plan.subject = Subject::Command(format!("doctor: {}", plan.subject.name()));
    for node in &mut plan.nodes {
        let limits = node.sandbox.limits.get_or_insert_with(|| Limits::default().into());
        limits.value.timeout.get_or_insert(TIMEOUT);
    }
    if let Err(refusal) = project.admit(plan.clone()) {
        let why = refusal.obstacles.first().map(|first| first.why.as_str()).unwrap_or_default();
        return Ok(ToolOutput {
            ended: Err(format!("the gate refuses it: {why}")),
            output: String::new(),
        });
    }
    let kept = Mutex::new(Vec::new());
    let keep = |_, bytes: &[u8]| {
        if let Ok(mut kept) = kept.lock() {
            let room = MAX_OUTPUT_BYTES - kept.len();
            kept.extend(bytes.iter().take(room));
        }
    };
    let options =
        RunOptions { jobs: 1, output: Output::Capture(&keep), until_ready: false, progress: None };
    let receipt = project.run_plan(&mut None, plan, Settings::default(), &options)?;
    let unstarted = receipt.steps.iter().find(|step| step.exit_code.is_none());
    let ended = match (unstarted, receipt.exit_code) {
        (None, Some(code)) => Ok(code),
        _ => Err((unstarted.and_then(|step| step.error.clone()))
            .unwrap_or_else(|| "its sandbox did not pass the probes".to_owned())),
    };
    let output = String::from_utf8_lossy(&kept.into_inner().unwrap_or_default()).into_owned();
    Ok(ToolOutput { ended, output })
}
