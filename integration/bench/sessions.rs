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
    site.run(&["session", "stop", id]).succeeded();
    idle_memory(table, &site);
}

/// Sessions share the binary's pages, so the figure is one session's share of all that ten hold.
fn idle_memory(table: &mut Table, site: &Fixture) {
    let sessions = [(); 10].map(|()| {
        let started = site.run(&["session", "start", "--agent", "--json"]).succeeded().json();
        let id = started["id"].as_str().unwrap().to_owned();
        (0..50).for_each(|_| drop(site.run(&["exec", "--session", &id, "true"]).succeeded()));
        (id, started["pid"].as_u64().unwrap() as u32)
    });
    std::thread::sleep(Duration::from_secs(12));
    let own = |pid| megabytes(pid, "status", "RssAnon:") + megabytes(pid, "status", "VmPTE:");
    let all = sessions.iter().flat_map(|(_, supervisor)| processes(*supervisor));
    let binary = megabytes(sessions[0].1, "status", "RssFile:");
    let each = (all.map(own).sum::<f64>() + binary) / sessions.len() as f64;
    table.amount("an idle session, of ten at once", "MB", each, AtMost(8.0, 4.0));
    let resident = megabytes(sessions[0].1, "status", "VmRSS:");
    table.beside(
        "its supervisor's resident pages, shared ones too",
        "MB",
        resident,
        ("that", each),
    );
    for (id, _) in &sessions {
        site.run(&["session", "stop", id]).succeeded();
    }
}

fn in_process(site: &Fixture) -> impl FnMut() {
    let project = Project::open(site.host(), Default::default()).unwrap();
    let session = project.session(SessionOptions::new(Lane::Agent)).unwrap().unwrap();
    let command = SessionCommand::new(["/bin/true"]);
    move || assert!(session.run(&command, Output::Capture(&|_, _| {})).unwrap().ok)
}

/// The supervisor, its parent, init, the spawner and the next command's process.
fn processes(supervisor: u32) -> Vec<u32> {
    let stat = std::fs::read_to_string(format!("/proc/{supervisor}/stat")).unwrap();
    let parent = stat.split(' ').nth(3).unwrap().parse().unwrap();
    let inits = children(supervisor);
    let inside = Vec::from_iter(inits.iter().flat_map(|init| children(*init)));
    [vec![parent, supervisor], inits, inside].concat()
}
