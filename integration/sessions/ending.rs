//! How a session ends, and who can enter it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{Session, listed, runs};
use crate::harness::{Fixture, Run, both_backends, each_backend, eventually};

const CONTRACT: &str = "agent: {safe_tasks: [greet]}\ntasks: {greet: {run: echo hello}}\n";

fn sessions_dir(site: &Fixture) -> PathBuf {
    site.home.join(".local/state/pinfold/sessions")
}

fn sockets(site: &Fixture) -> usize {
    let entries = sessions_dir(site).read_dir().unwrap().flatten();
    entries.filter(|entry| entry.file_name() != "key").count()
}

/// Makes `change` beside a session that has a process running, and requires both to end for `why`.
fn ends(session: &Session<'_>, why: &str, change: impl FnOnce()) {
    let mark = session.leave_a_process();
    change();
    let receipt = session.ended();
    assert!(receipt["notes"].to_string().contains(why), "{receipt}");
    assert!(!runs(&mark));
    assert_eq!(sockets(session.site), 0);
    session.sh("touch ran").exits(2).says("no session");
}

#[test]
fn stopping_lets_processes_end_and_then_kills_them() {
    each_backend(|site| {
        let session = Session::start(site, &[]);
        let polite = "trap 'touch cleaned; exit' TERM; touch up; while :; do sleep 0.02; done";
        session.sh(&format!("({polite}) &")).succeeded();
        eventually("it is up", || site.has("up"));
        ends(&session, "told to stop", || {
            drop(site.run(&["session", "stop", &session.id]).succeeded())
        });
        assert!(site.has("cleaned"));
        assert_eq!(session.ended()["status"], "succeeded");
    });
}

#[test]
fn a_killed_supervisor_leaves_nothing() {
    each_backend(|site| {
        for signal in [Signal::KILL, Signal::TERM] {
            let session = Session::start(site, &[]);
            let mark = session.leave_a_process();
            let files = format!("~/{mark} ${{TMPDIR:-/tmp}}/{mark} /tmp/{mark} /dev/shm/{mark}");
            let files = session.sh(&format!("touch {files} && echo {files}")).succeeded().stdout;
            let left = || files.split_whitespace().filter(|file| site.has(file)).count();
            assert_eq!(left(), if site.namespaces { 0 } else { 4 });
            let mut caller = session
                .command(&[], &format!("sleep {mark}1"))
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            eventually("the command runs", || runs(&format!("{mark}1")));
            kill_process(Pid::from_raw(session.pid as i32).unwrap(), signal).unwrap();
            assert!(!caller.wait().unwrap().success());
            eventually("its processes end", || !runs(&mark) && !runs(&format!("{mark}1")));
            session.ended();
            eventually("its files are removed", || left() + sockets(site) == 0);
            assert!(listed(site).is_empty());
        }
    });
}

#[test]
fn an_idle_session_ends_but_not_under_a_command() {
    let site = Fixture::new();
    let talk = ["exec", "--conversation=c", "--idle=1s", "--json", "--", "sleep", "2.5"];
    let id = site.run(&talk).succeeded().json()["session"].take();
    let notes = || {
        site.run(&["receipts", "show", id.as_str().unwrap(), "--json"]).json()["notes"].to_string()
    };
    eventually("it ends", || notes().contains("idle for 1s") && sockets(&site) == 0);
}

#[test]
fn a_change_of_contract_policy_or_trust_ends_it() {
    let site = &Fixture::new();
    ends(&Session::start(site, &[]), "contract changed", || _ = site.contract(CONTRACT));
    let session = Session::start(site, &[]);
    site.contract(CONTRACT);
    session.sh("true").succeeded();
    ends(&session, "contract changed", || {
        _ = site.contract(&format!("{CONTRACT}sandbox: {{hide: [a]}}"))
    });
    ends(&Session::start(site, &[]), "policy changed", || _ = site.policy("deny: {read: [a]}"));

    let pack = || _ = site.file("../.ota/org-policy.yaml", "policies: {}");
    ends(&Session::start(site, &[]), "policy changed", pack);
    std::fs::remove_dir_all(site.path("../.ota")).unwrap();

    site.contract("agent: {sandbox: {read: [../outside]}}\ntasks: {greet: {run: echo}}");
    site.run(&["session", "start", "--agent"]).exits(77).says("outside");
    site.run(&["trust", "--yes"]).succeeded();
    let revoke = || drop(site.run(&["trust", "--revoke"]).succeeded());
    ends(&Session::start(site, &["--agent"]), "trust", revoke);
}

#[test]
fn the_very_next_command_is_not_run_under_the_old_policy() {
    let site = Fixture::new();
    let session = Session::start(site.file("a", "hidden"), &[]);
    session.sh("cat a").prints("hidden");
    site.policy("deny: {read: [a]}");
    assert_ne!(session.sh("cat a").never_says("hidden").code, 0);
}

#[test]
fn an_agents_shell_is_a_session_too() {
    both_backends(|site| {
        let shell = |script: &str| {
            let mut agent =
                site.contract(CONTRACT).pinfold(&["exec", "--agent", "sh", "-c", script]);
            let agent = agent.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            eventually("it is listed", || listed(site).len() == 1);
            (agent, listed(site)[0]["id"].as_str().unwrap().to_owned())
        };
        let ended_for = |agent: std::process::Child, why: &str| {
            crate::harness::RunResult::from(agent.wait_with_output().unwrap()).says(why);
            assert_eq!(sockets(site), 0);
        };
        let (agent, id) = shell("sleep 600");
        site.run(&["exec", "--session", &id, "true"]).exits(2).says("runs one program");
        site.run(&["session", "stop", &id]).succeeded();
        ended_for(agent, "told to stop");

        let (agent, _) = shell("sleep 600");
        site.contract(&format!("{CONTRACT}sandbox: {{hide: [a]}}"));
        ended_for(agent, "contract changed");

        // Its own sandbox is as it was, so only its tasks are refused.
        let (mut agent, _) = shell("read go; pinfold run greet");
        site.contract(&format!("# A comment.\n{CONTRACT}"));
        drop(agent.stdin.take());
        ended_for(agent, "start the agent again");
    });
}

#[test]
fn a_session_on_the_agent_lane_runs_tasks_and_obeys_a_stop() {
    both_backends(|site| {
        let session = Session::start(site.contract(CONTRACT), &["--agent", "--actor", "bot"]);
        session.sh("pinfold run greet").succeeded().prints("hello\n");
        session.sh("pinfold session list").says(&session.id);
        site.run(&["stop", "bot"]).succeeded();
        session.sh("touch ran").exits(77);
        assert!(!site.has("ran"));
        site.run(&["resume", "bot"]).succeeded();
        session.sh("touch ran").succeeded();
    });
}

#[test]
fn nothing_in_a_sandbox_can_give_it_an_order() {
    both_backends(|site| {
        let session = Session::start(site.contract(CONTRACT), &["--agent"]);
        let order = format!("pinfold session allow {} --net a.test", session.id);
        session.sh(&order).exits(2).says("the operator's");

        // Even with the socket itself, which only a careless grant gives, the key is missing.
        let socket = sessions_dir(site).join(format!("{}.socket", session.id));
        let mut stream = UnixStream::connect(&socket).unwrap();
        let stop_with_no_key = [2, 2, 0, 0, 0, 0, 2];
        // Another user, even root, is hung up on, perhaps before this is written.
        let mut answer = Vec::new();
        let _ = stream.write_all(&stop_with_no_key).and_then(|()| stream.read_to_end(&mut answer));
        assert_eq!(answer.is_empty(), crate::harness::is_root());
        site.file(
            "order.py",
            format!(
                "import socket; s = socket.socket(socket.AF_UNIX); s.connect({socket:?}); \
             s.sendall(bytes({stop_with_no_key:?})); print(s.recv(200))"
            ),
        );
        site.unconfined("python3 order.py").says("only from outside");
        let home = site.home.to_str().unwrap();
        site.run(&["exec", "--read", home, "--", "python3", "order.py"]).task_failed();
        let key = sessions_dir(site).join("key");
        site.pinfold(&["exec", "--read", home, "--", "cat"])
            .arg(&key)
            .ran()
            .never_says(&site.read(&key));
        session.sh("true").succeeded();
        assert_eq!(listed(site)[0]["allowed"], serde_json::json!([]));
    });
}
