//! What would otherwise go wrong without a word.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Fixture, both_backends};

#[test]
fn a_contract_named_yml_stops_the_run() {
    for name in ["pinfold", "ota"] {
        let site = Fixture::new();
        site.file(format!("{name}.yml"), "sandbox: {hide: [key]}\ntasks: {t: {run: touch ran}}");
        for args in [&["run", "t"][..], &["exec", "--agent", "--", "touch", "ran"]] {
            site.run(args).exits(78).says(&format!("rename it to {name}.yaml"));
        }
        assert!(!site.has("ran"));
        site.unconfined(&format!("mv {name}.yml {name}.yaml")).succeeded();
        site.run(&["run", "t"]).succeeded();
    }
}

#[test]
fn a_variable_in_a_path_is_an_error_and_a_dollar_in_a_name_is_not() {
    let site = Fixture::new();
    for path in ["$HOME/keys", "${HOME}/keys", "/home/$USER/keys", "~root/keys"] {
        for policy in ["deny: {read: ['PATH']}", "ceiling: {read: ['PATH']}"] {
            site.policy(&policy.replace("PATH", path));
            site.confined("true").exits(78).says("policy.yaml:1").says("only a leading `~/`");
        }
        site.policy("{}")
            .contract(&format!("tasks: {{t: {{run: 'true', sandbox: {{hide: ['{path}']}}}}}}"));
        site.run(&["run", "t"]).exits(78).says("pinfold.yaml:1");
        std::fs::remove_file(site.path("pinfold.yaml")).unwrap();
    }
    site.file("$id.tsx", "first").file("$HOME", "second").confined("cat \\$*").says("secondfirst");
    site.policy("deny: {read: ['$id.tsx', './$HOME']}");
    site.confined("cat '$id.tsx' '$HOME'").task_failed().prints("");
}

#[test]
fn a_wait_for_the_ledger_is_announced_and_can_be_interrupted() {
    let site = Fixture::new();
    site.confined("true").succeeded();
    let head = std::fs::File::open(site.home.join(".local/state/pinfold/ledger/head")).unwrap();
    head.lock().unwrap();
    let wait = |made: &str| {
        let mut command = site.pinfold(&["exec", "--", "touch", made]);
        let (mut child, mut line) =
            (command.stderr(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains("waiting for the lock on") && line.contains("ledger/head"), "{line}");
        child
    };
    let (mut stopped, mut patient) = (wait("first"), wait("second"));
    kill_process(Pid::from_child(&stopped), Signal::TERM).unwrap();
    assert!(!stopped.wait().unwrap().success());
    head.unlock().unwrap();
    assert!(patient.wait().unwrap().success());
    assert!(!site.has("first") && site.has("second"));
}

#[test]
fn an_upload_that_is_cut_is_reset_and_reported() {
    both_backends(|site| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let source = format!(
            "import socket\nend = socket.create_connection(('127.0.0.1', {port})); end.settimeout(1)
try:\n    while True: end.send(b'x' * 65536)\nexcept TimeoutError: pass"
        );
        let host = format!("localhost:{port}");
        site.run(&["exec", "--net", &host, "--", "python3", "-c", &source]).says("upload was cut");
        let read = server.accept().unwrap().0.read_to_end(&mut Vec::new());
        assert_eq!(read.unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}
