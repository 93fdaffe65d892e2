//! What a command costs in a sandbox that stays, and what that holds meanwhile.

use std::process::Stdio;
use std::time::Duration;

use pinfold::{Lane, Output, Project, SessionCommand, SessionOptions};
use serde_json::json;

use crate::agents::over_mcp;
use crate::harness::Fixture;
use crate::measure::Target::AtMost;
use crate::measure::{Table, bubblewrap, children, in_turns, megabytes, site};

pub fn rows(table: &mut Table) {
    let site = site();
    site.contract("tasks:\n  noop: {command: {exe: /bin/true}, safe_for_agent: true}\n");
    let started = site.run(&["session", "start", "--agent", "--json"]).succeeded().json();
    let id = started["id"].as_str().unwrap();
    let mut typed = site.pinfold(&["exec", "--session", id, "--", "/bin/true"]);
    let mut bubblewrap = bubblewrap(&site);
    for command in [&mut typed, &mut bubblewrap] {
        command.stdout(Stdio::null()).stderr(Stdio::null());
    }
    let [typed, mcp, library, peer] = in_turns([
        &mut || assert!(typed.status().unwrap().success()),
        &mut over_mcp(&site, "run_command", json!({"command": "/bin/true"})),
        &mut in_process(&site),
        &mut || assert!(bubblewrap.status().unwrap().success()),
    ]);
    let peer = ("bubblewrap", peer);
    table.compare("`exec --session ID -- /bin/true`", "ms", typed, peer, AtMost(0.5, 0.35));
    table.compare("a session's command through MCP", "ms", mcp, peer, AtMost(0.35, 0.2));
    table.compare(
        "a session's command through the library",
        "ms",
        library,
        peer,
        AtMost(0.35, 0.2),
    );
    let supervisor = started["pid"].as_u64().unwrap() as u32;
    let busy = memory(supervisor);
    std::thread::sleep(Duration::from_secs(15));
    let idle = memory(supervisor);
    table.amount("a session that has been idle for 15 s", "MB", idle, AtMost(8.0, 4.0));
    table.beside("the same just after its commands", "MB", busy, ("idle", idle));
    site.run(&["session", "stop", id]).succeeded();
}

fn in_process(site: &Fixture) -> impl FnMut() {
    let project = Project::open(site.host(), Default::default()).unwrap();
    let session = project.session(SessionOptions::new(Lane::Agent)).unwrap().unwrap();
    let command = SessionCommand::new(["/bin/true"]);
    move || assert!(session.run(&command, Output::Capture(&|_, _| {})).unwrap().ok)
}

/// The supervisor's resident pages, and what its parent, init, the spawner and the next command's
/// process hold beside the pages of the same binary.
fn memory(supervisor: u32) -> f64 {
    let inits = children(supervisor);
    let inside = inits.iter().flat_map(|init| children(*init)).chain(inits.clone());
    let stat = std::fs::read_to_string(format!("/proc/{supervisor}/stat")).unwrap();
    let inside = inside.chain(stat.split(' ').nth(3).map(|parent| parent.parse().unwrap()));
    megabytes(supervisor, "status", "VmRSS:")
        + inside.map(|pid| megabytes(pid, "status", "RssAnon:")).sum::<f64>()
}
