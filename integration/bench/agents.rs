//! What an agent pays for each call: through MCP, the library, the shell's channel and the hook.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;

use pinfold::{Ask, Lane, Project, Request, Settings};
use serde_json::{Value, json};

use crate::harness::Fixture;
use crate::measure::Target::AtMost;
use crate::measure::{Table, bubblewrap, in_turns, medians, site};

const RUNS: usize = 300;

pub fn rows(table: &mut Table) {
    let site = site();
    site.contract("tasks:\n  noop: {command: {exe: /bin/true}, safe_for_agent: true}\n");
    let mut command = site.pinfold(&["run", "noop", "--agent"]);
    command.stderr(Stdio::null());
    let mut typed = || assert!(command.status().unwrap().success());
    let mut mcp = over_mcp(&site, "run_task", json!({"task": "noop"}));
    let [mcp, library, typed] = in_turns([&mut mcp, &mut in_process(&site), &mut typed]);
    let peer = ("the command line", typed);
    table.compare("a no-op task through MCP", "ms", mcp, peer, AtMost(1.0, 0.8));
    table.compare("a no-op task through the library", "ms", library, peer, AtMost(1.0, 0.8));

    let exec = |words: &[&str]| (site.pinfold(words), 0);
    let [shell, plain] = medians(
        RUNS,
        [exec(&["exec", "--agent", "--", "/bin/true"]), exec(&["exec", "--", "/bin/true"])],
    );
    table.compare(
        "`exec --agent`, with its channel",
        "ms",
        shell,
        ("`exec`", plain),
        AtMost(1.1, 1.0),
    );

    let mut bubblewrap = bubblewrap(&site);
    let [shell, file, peer] = in_turns([
        &mut hook(&site, "Bash", json!({"command": "cargo test"})),
        &mut hook(&site, "Write", json!({"file_path": site.path("src/a.rs"), "content": ""})),
        &mut || assert!(bubblewrap.status().unwrap().success()),
    ]);
    for (work, ours) in [("the hook, on a shell call", shell), ("the hook, on a file tool", file)] {
        table.compare(work, "ms", ours, ("bubblewrap", peer), AtMost(0.5, 0.3));
    }
}

/// The server ends when the closure, which holds its input, is dropped.
#[allow(clippy::zombie_processes, reason = "the benchmark ends soon after")]
pub fn over_mcp(site: &Fixture, tool: &str, arguments: Value) -> impl FnMut() + use<> {
    let server = site
        .pinfold(&["mcp", "--commands"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut replies) =
        (server.stdin.unwrap(), BufReader::new(server.stdout.unwrap()).lines());
    let mut ids = 0..;
    let mut call = move |method: &str, params: &Value| {
        let request =
            json!({"jsonrpc": "2.0", "id": ids.next(), "method": method, "params": params});
        input.write_all(format!("{request}\n").as_bytes()).unwrap();
        replies.next().unwrap().unwrap()
    };
    let client = json!({"name": "bench", "version": "1"});
    call(
        "initialize",
        &json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
    );
    let run = json!({"name": tool, "arguments": arguments});
    move || assert!(call("tools/call", &run).contains(r#""status":"succeeded""#))
}

fn in_process(site: &Fixture) -> impl FnMut() {
    let project = Arc::new(Project::open(site.host(), Default::default()).unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    move || {
        let ask = Ask::Task("noop".into(), Request::new(Lane::Agent));
        assert!(runtime.block_on(project.start(ask, Settings::default(), |_| {})).unwrap().ok);
    }
}

fn hook(site: &Fixture, tool: &str, input: Value) -> impl FnMut() {
    let call = site.outside.join(tool);
    site.file(
        &call,
        json!({"cwd": site.workspace, "tool_name": tool, "tool_input": input}).to_string(),
    );
    let mut hook = site.pinfold(&["hook", "claude", "--file", "pinfold.yaml"]);
    hook.stdout(Stdio::null());
    let reservations = site.host().state.join("brokers.lock");
    move || {
        assert!(hook.stdin(File::open(&call).unwrap()).status().unwrap().success());
        // A host releases each path before its next call.
        if let Ok(file) = File::options().write(true).open(&reservations) {
            file.set_len(0).unwrap();
        }
    }
}
