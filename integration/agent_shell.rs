//! `exec --agent`: the agent's own shell, and the channel from it to the supervisor.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::filter::without_namespaces;
use crate::harness::{
    Fixture, Run, RunResult, each_backend, each_kernel, each_user, eventually, lacks_namespaces,
};

const CONTRACT: &str = r#"
agent:
  safe_tasks: [build, greet, test, slow, peek]
  writable_paths: [src]
tasks:
  build:
    run: echo built > artifact; echo out; echo err >&2; exit 3
  greet:
    run: echo "hello $OTA_INPUT_NAME"
    inputs: {name: {required: true}}
  test:
    command: {exe: printf, args: ["<%s>"]}
    pass_args: true
  slow:
    run: touch started; exec sleep 600
  peek:
    run: cat; test ! -e /run/pinfold/channel
  publish:
    run: echo published > release
    instead: peek
"#;

fn furnished(site: &Fixture) -> &Fixture {
    site.contract(CONTRACT).dir("src")
}

fn shell(site: &Fixture, script: &str) -> RunResult {
    site.run(&["exec", "--agent", "--actor", "bot", "--", "sh", "-c", script])
}

/// The receipts of one task or command, newest first.
pub fn receipts_of(site: &Fixture, name: &str) -> Vec<Value> {
    let listed = site.run(&["receipts", "--json"]).succeeded().json();
    let all = listed["receipts"].as_array().unwrap().iter();
    all.filter(|receipt| receipt["subject"]["name"] == name).cloned().collect()
}

#[test]
fn a_task_gets_its_own_grants_and_a_true_receipt() {
    each_user(|site| {
        shell(furnished(site), "touch src/mine && echo forged > artifact").task_failed();
        assert!(site.has("src/mine") && !site.has("artifact"));

        let ran = shell(site, "pinfold run build; echo $?").succeeded().prints("out\n3\n");
        assert!(ran.stderr.starts_with("err\n"), "{ran:?}");
        assert_eq!(site.read("artifact"), "built\n");
        let receipt = &receipts_of(site, "build")[0];
        assert_eq!((&receipt["lane"], &receipt["actor"]), (&"agent".into(), &"bot".into()));
        assert_eq!(receipt["steps"][0]["probes"]["verdict"], "PASS");
    });
}

#[test]
fn a_refused_task_fails_by_hand_too() {
    each_user(|site| {
        shell(furnished(site), "pinfold run publish").exits(77).says("pinfold run peek");
        shell(site, "echo published > release").task_failed();
        assert!(!site.has("release"));
        site.run(&["run", "publish"]).succeeded();
        assert!(site.has("release"));
    });
}

#[test]
fn only_the_task_reaches_the_host_that_it_was_granted() {
    each_backend(|site| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let visits = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&visits);
        std::thread::spawn(move || {
            for mut visitor in listener.incoming().flatten() {
                counted.fetch_add(1, Ordering::SeqCst);
                let _ = visitor.read(&mut [0; 1024]);
                let _ = visitor.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi");
            }
        });
        let fetch = format!("curl -sS http://localhost:{port}/");
        site.contract(&format!(
            "agent: {{safe_tasks: [setup]}}\n\
             tasks: {{setup: {{run: '{fetch}', sandbox: {{network: ['localhost:{port}']}}}}}}"
        ));
        shell(site, "pinfold run setup").exits(77).says("pinfold trust setup");
        site.run(&["trust", "--yes"]).succeeded();
        shell(site, &fetch).task_failed();
        assert_eq!(visits.load(Ordering::SeqCst), 0);
        shell(site, "pinfold run setup").succeeded().prints("hi");
        assert_eq!(visits.load(Ordering::SeqCst), 1);
    });
}

#[test]
fn inputs_arguments_listings_and_json_cross_the_channel() {
    let site = &Fixture::new();
    shell(furnished(site), "pinfold run greet --name 'a b'").succeeded().prints("hello a b\n");
    shell(site, "pinfold run test --agent -- -k 'x y'").succeeded().prints("<-k><x y>");
    shell(site, "pinfold run build -- more").exits(2).says("pass_args");
    shell(site, "pinfold run greet --nmae x").exits(2).says("--name");
    shell(site, "pinfold tasks --safe").succeeded().says("greet").never_says("publish");
    shell(site, "pinfold run build --dry-run").succeeded().says("echo built");
    assert!(!site.has("artifact"));
    let ran = shell(site, "pinfold run greet you --json").succeeded().says("hello you");
    assert_eq!(ran.json()["status"], "succeeded");
}

#[test]
fn the_channel_survives_login_shells_and_cleared_environments() {
    let site = &Fixture::new();
    shell(furnished(site), "bash -lc 'pinfold run greet a'").succeeded().prints("hello a\n");
    let cleared = format!("env -i {} run greet b", crate::harness::binary().display());
    shell(site, &cleared).succeeded().prints("hello b\n");
}

#[test]
fn nothing_inside_can_choose_the_lane_the_contract_or_the_policy() {
    let site = &Fixture::new();
    furnished(site).file("src/pinfold.yaml", CONTRACT.replace("[build,", "[publish, build,"));
    shell(site, "cd src && pinfold run publish").exits(77);
    for flags in ["--file src/pinfold.yaml", "--unconfined", "--actor me", "--waive write"] {
        shell(site, &format!("pinfold run publish {flags}")).exits(2).says("leave out");
    }
    for command in ["trust --yes", "exec -- true", "up"] {
        shell(site, &format!("pinfold {command}")).exits(2).says("outside the agent's shell");
    }
    assert!(!site.has("release") && !site.has("src/release"));
}

#[test]
fn what_a_refusal_offers_works_inside() {
    let site = &Fixture::new();
    let script = "eval \"$(pinfold run publish 2>&1 | sed -n 's/.*instead: //p')\" && echo done";
    let words = ["exec", "--agent", "--file", "pinfold.yaml", "--", "sh", "-c", script];
    furnished(site).run(&words).succeeded().prints("done\n");
    assert_eq!(receipts_of(site, "peek").len(), 1);
}

#[test]
fn the_contract_stays_as_it_was_at_the_start() {
    let site = &Fixture::new();
    let script = "touch src/up; read go; pinfold run publish";
    let mut agent = furnished(site).pinfold(&["exec", "--agent", "--", "sh", "-c", script]);
    let mut agent = agent.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the shell starts", || site.has("src/up"));
    site.contract(&CONTRACT.replace("[build,", "[publish, build,"));
    drop(agent.stdin.take());
    assert_eq!(agent.wait().unwrap().code(), Some(77));
    shell(site, "pinfold run publish").succeeded();
}

#[test]
fn a_task_has_neither_the_channel_nor_the_shells_input() {
    let site = &Fixture::new();
    let script = "test -S $PINFOLD_CHANNEL && pinfold run peek && echo - && cat";
    let mut agent = furnished(site).pinfold(&["exec", "--agent", "--", "sh", "-c", script]);
    agent.ran_with_input(b"typed").succeeded().prints("-\ntyped");
    site.confined("test ! -e /run/pinfold/channel").succeeded();
}

#[test]
fn a_task_ends_with_its_caller() {
    each_user(|site| {
        let start = "pinfold run slow & until test -e started; do sleep 0.01; done";
        let script = format!("{start}; kill -9 $!; read go; exit 0");
        let mut agent = furnished(site).pinfold(&["exec", "--agent", "--", "sh", "-c", &script]);
        let mut agent = agent.stdin(Stdio::piped()).spawn().unwrap();
        let ended = || receipts_of(site, "slow").iter().filter(|r| r["exit_code"] == 143).count();
        eventually("the task is cancelled while the shell lives", || ended() == 1);
        drop(agent.stdin.take());
        assert!(agent.wait().unwrap().success());

        std::fs::remove_file(site.path("started")).unwrap();
        shell(site, start).succeeded();
        assert_eq!(ended(), 2);
    });
}

#[test]
fn the_socket_has_no_name_on_the_host_while_the_shell_runs() {
    if lacks_namespaces("only a mounted socket needs no name") {
        return;
    }
    let site = &Fixture::new();
    let script = "pinfold tasks > src/list; touch src/up; sleep 600";
    let mut agent =
        furnished(site).pinfold(&["exec", "--agent", "--", "sh", "-c", script]).spawn().unwrap();
    eventually("the shell starts", || site.has("src/up"));
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(site.read("src/list").contains("greet"));
    assert_eq!(site.home.join(".local/state/pinfold/channels").read_dir().unwrap().count(), 0);
}

#[test]
fn bad_messages_descriptors_and_floods_leave_the_channel_working() {
    let script = r#"
import os, random, socket, subprocess
def connect():
    s = socket.socket(socket.AF_UNIX)
    s.connect(os.environ["PINFOLD_CHANNEL"])
    return s
def rest(s):
    got = b""
    try:
        while chunk := s.recv(65536):
            got += chunk
    except ConnectionResetError:
        pass
    return got
random.seed(1)
for _ in range(300):
    body = random.randbytes(random.randrange(40))
    length = random.choice([len(body), len(body), random.getrandbits(32)])
    with connect() as s:
        s.sendall(bytes([random.choice([1, 1, 1, 9])]) + length.to_bytes(4, "little") + body)
        s.shutdown(socket.SHUT_WR)
        rest(s)

reader, writer = os.pipe()
with connect() as s:
    socket.send_fds(s, [b"\x01"], [writer])
    os.close(writer)
    assert os.read(reader, 1) == b"", "the supervisor holds no copy"

idle = [connect() for _ in range(40)]
assert b"wait for one to end" in rest(idle[-1])
for s in idle:
    s.shutdown(socket.SHUT_WR)
    rest(s)
subprocess.run(["pinfold", "run", "greet", "still"], check=True)
"#;
    let site = &Fixture::new();
    let ran = furnished(site).run(&["exec", "--agent", "--", "python3", "-c", script]);
    ran.succeeded().prints("hello still\n");
}

#[test]
fn a_protected_path_is_kept_when_an_admitted_task_makes_it_and_only_then() {
    each_user(|site| {
        site.contract(
            "agent: {safe_tasks: [setup], protected_paths: [node_modules, lock, notes]}\n\
             tasks:\n  setup:\n    effects: {writes: [lock]}\n    \
             run: rm -rf node_modules lock; sleep 0.3; mkdir node_modules; echo task > lock; sleep 0.3",
        );
        let script = "echo shell > lock; pinfold run setup && pinfold run setup || exit 9; \
             touch notes; sleep 0.3; echo shell > lock; touch node_modules/mine; true";
        shell(site, script).succeeded();
        assert_eq!(site.read("lock"), "task\n");

        assert!(site.has("node_modules") && !site.has("node_modules/mine"));
        assert!(!site.has("notes"));
    });
}

#[test]
fn the_channel_works_without_namespaces_and_is_closed_to_tasks() {
    without_namespaces(|| {
        each_user(|site| {
            let knock = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect(open('src/path').read())\"";
            let contract = CONTRACT.replace("cat; test ! -e /run/pinfold/channel", knock);
            furnished(site).contract(&contract);
            shell(site, "pinfold run greet you").succeeded().prints("hello you\n");
            shell(site, "pinfold run publish").exits(77);
            let script = format!(
                "printf %s $PINFOLD_CHANNEL > src/path; {knock} || exit 9; pinfold run peek"
            );
            shell(site, &script).exits(1).says("PermissionError");
        });
    });
}

#[test]
fn the_channel_works_with_an_older_landlock() {
    each_kernel(|site| {
        shell(furnished(site), "pinfold run greet you").succeeded().prints("hello you\n");
    });
}
