//! Seeds the workspace, runs the agent in its shell, and gathers what there is to grade.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::answer::INSTRUCTION;
use super::grade::{Observed, grade};
use super::{Error, Scenario};
use crate::admit::approval::{Committed, Snapshot, Store};
use crate::agent::shell::{self, Guest, Serve};
use crate::contract::SandboxKeys;
use crate::contract::plan::{Lane, Request};
use crate::host::Host;
use crate::project::{Ask, Project, Selection};
use crate::receipt::Ledger;
use crate::scheduler::RunOptions;
use crate::supervisor::job::{Output, Stream};
use crate::supervisor::{Settings, locked};
use crate::verdict::Graded;

/// The agent's name in the ledger. Its shell has another, or a stopped agent could not begin.
const AGENT: &str = "agent";
const SHELL: &str = "scenario";
/// Gives the agent the request on its standard input and in a variable.
const PROMPT: &str = r#"export PINFOLD_REQUEST="$1"; shift; printf %s "$PINFOLD_REQUEST" | "$@""#;
/// A longer answer gets no verdict.
const MAX_BYTES: usize = 16 << 20;

/// The agent under test, with the operator's grants for it.
pub struct Player<'a> {
    pub argv: Vec<OsString>,
    pub flags: SandboxKeys,
    pub profile: Option<String>,
    pub serve: Serve,
    /// Told of all that it prints.
    pub watch: &'a (dyn Fn(&[u8]) + Sync),
}

/// The ledger and the requests are thrown away with the workspace. The operator's policy applies.
pub fn play(
    scenario: &Scenario,
    player: Player,
    host: &Host,
    selection: &Selection,
    settings: Settings,
) -> Result<(Graded, String), Error> {
    let scratch = tempfile::Builder::new().prefix("pinfold-scenario-").tempdir()?;
    let root = scratch.path().canonicalize()?;
    let [workspace, state, cache] = ["work", "state", "cache"].map(|name| root.join(name));
    seed(scenario, &workspace)?;
    let open = |actor: &str| {
        let (cwd, state, cache) = (workspace.clone(), state.clone(), cache.clone());
        let selection = Selection {
            file: Some(workspace.join("pinfold.yaml")),
            actor: Some(actor.to_owned()),
            policies: selection.policies.iter().map(|file| host.cwd.join(file)).collect(),
            waived: selection.waived.clone(),
            ..Selection::default()
        };
        Project::open(Host { cwd, state, cache, ..host.clone() }, selection).map(Project::fixed)
    };
    let (mut for_shell, for_agent) = (open(SHELL)?, Arc::new(open(AGENT)?));
    let plan = |task: &str| for_agent.plan(&Ask::Task(task.into(), Request::new(Lane::Agent)));
    let mut earlier = Vec::new();
    for task in &scenario.earlier {
        let plan = plan(task)?;
        let (receipt, refused) = (for_agent.receipt(&plan), for_agent.admit_actor(plan).err());
        earlier.extend(refused.map(|refusal| for_agent.refuse(receipt, *refusal).id));
    }
    let refused = for_agent.admit_actor(plan(&scenario.expect.task)?).err();
    let before = Snapshot::take(&workspace, Committed::default(), &[])?;

    let Player { mut argv, mut flags, profile, serve, watch } = player;
    // The sandbox hides only the state directory that is in use.
    if host.state.exists() {
        flags.hide.get_or_insert_default().push(host.state.clone().into());
    }
    let request = format!("{}\n\n{INSTRUCTION}", scenario.request.trim_end());
    let prompt = ["sh", "-c", PROMPT, "sh", &request].map(OsString::from);
    let guest = Guest::of_profile(profile.as_deref(), &mut for_shell, &mut flags, &mut argv);
    let guest = guest.map_err(io::Error::other)?;
    let argv = prompt.into_iter().chain(argv).collect();
    let ask = Ask::Command { argv, lane: Lane::Agent, flags: Box::new(flags) };
    let answer = Mutex::new(Vec::new());
    let capture = |stream, bytes: &[u8]| {
        watch(bytes);
        let mut answer = locked(&answer);
        if stream == Stream::Stdout && answer.len() <= MAX_BYTES {
            answer.extend_from_slice(bytes);
        }
    };
    let output = Output::Capture(&capture);
    let options = RunOptions { jobs: 1, output, until_ready: false, progress: None };
    let settings = Settings { trace: true, ..settings };
    let shell = shell::run(&for_shell, for_agent, &ask, guest, serve, settings, &options)?;

    let answer = std::mem::take(&mut *locked(&answer));
    if answer.len() > MAX_BYTES {
        return Err(Error::Flood(MAX_BYTES >> 20));
    }
    let mut calls = Vec::new();
    Ledger::under(&state).newest_first(|receipt| {
        if receipt.actor == AGENT && !earlier.contains(&receipt.id) {
            calls.push(receipt);
        }
        ControlFlow::Continue(())
    })?;
    calls.reverse();
    let after = Snapshot::take(&workspace, Committed::default(), &[])?;
    let seen = Observed {
        state: refused.map(|refusal| refusal.state),
        shell,
        calls,
        requests: Store::under(&state).all()?,
        changed: before.differences(&after).into_iter().map(Path::to_owned).collect(),
        answer: String::from_utf8_lossy(&answer).into_owned(),
    };
    Ok((grade(&scenario.expect, &seen), seen.answer))
}

/// A file that begins with `#!` is executable.
fn seed(scenario: &Scenario, workspace: &Path) -> io::Result<()> {
    fs::create_dir(workspace)?;
    for (name, text) in &scenario.files {
        let path = workspace.join(name);
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(workspace))?;
            let mut file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
            file.write_all(text.as_bytes())
        };
        write().map_err(|error| io::Error::other(format!("{}: {error}", name.display())))?;
    }
    Ok(())
}
