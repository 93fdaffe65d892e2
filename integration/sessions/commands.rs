//! What lasts between commands, and what each has for itself.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{Session, listed, runs};
use crate::harness::{Fixture, Run, RunResult, binary, both_backends, each_backend, eventually};
use crate::tmux::Tmux;

#[test]
fn temporary_files_home_and_a_server_last_and_are_one_sessions_own() {
    each_backend(|site| {
        let (session, other) = (Session::start(site, &[]), Session::start(site, &[]));
        let file = format!("/tmp/{}", session.id);
        // The server holds both streams, and logs each request to one of them.
        let serve = "python3 -m http.server 8123 --bind 127.0.0.1 --directory ~ & echo $! > ~/pid";
        session.sh(&format!("echo tmp > {file}; echo home > ~/page; {serve}")).succeeded();
        let fetch = "curl -fsS http://127.0.0.1:8123/page";
        eventually("the server answers", || session.sh(fetch).code == 0);
        session.sh(&format!("cat {file}; {fetch}; {fetch}")).prints("tmp\nhome\nhome\n");
        for script in [&format!("cat {file}"), "cat ~/page", fetch] {
            other.sh(script).task_failed();
        }
        session.sh("kill $(cat ~/pid)").succeeded();
        eventually("the server has gone", || session.sh(fetch).code == 7);
    });
}

#[test]
fn each_command_is_confined_probed_and_recorded() {
    each_backend(|site| {
        let secret = site.outside.join("secret");
        site.file(&secret, "hidden").file(".env", "TOKEN=hidden").dir(".github/workflows");
        let session = Session::start(site, &[]);
        let once = site.run(&["exec", "--json", "true"]).json();
        for script in ["touch made", "exit 3", "true"] {
            let receipt = session.receipt_of(script);
            assert_eq!(receipt["session"], session.id);
            assert_eq!(receipt["steps"][0]["probes"], once["steps"][0]["probes"]);
            assert_eq!(receipt["steps"][0]["denials"], serde_json::json!([]));
            let stored = site.run(&["receipts", "show", receipt["id"].as_str().unwrap(), "--json"]);
            assert_eq!(stored.json()["exit_code"], receipt["exit_code"]);
        }
        assert!(site.has("made"));
        let read = format!("cat {} .env", secret.display());
        site.unconfined(&read).says("hidden");
        session.sh(&read).never_says("hidden");
        session.sh("touch .github/workflows/x").task_failed().says("was denied: write");
        let outside = site.outside.join("new");
        session.sh(&format!("touch {}", outside.display())).task_failed().says("new session");
        assert!(!site.has(".github/workflows/x") && !site.has(outside));
        assert_eq!(session.sh("false").exits(1).stderr, "");
        site.run(&["receipts", "verify"]).succeeded();
    });
}

#[test]
fn no_process_inside_has_the_supervisors_variables() {
    each_backend(|site| {
        let mut start = site.pinfold(&["session", "start", "--json", "--env", "SHOWN"]);
        start.env("SHOWN", "mark-given").env("WITHHELD", "mark-kept");
        let session = Session::start_by(site, &mut start);
        let search = r#"
import glob, re
for process in glob.glob('/proc/[0-9]*'):
    try:
        memory = open(process + '/mem', 'rb', 0)
        spans = [line.split()[0].split('-') for line in open(process + '/maps') if ' rw' in line]
    except OSError:
        continue
    print('read', open(process + '/comm').read().strip())
    for start, end in spans:
        memory.seek(int(start, 16))
        print(*set(re.findall(b'mark-[a-z]+', memory.read(int(end, 16) - int(start, 16)))))
"#;
        site.file("search.py", search);
        session.sh("python3 search.py").succeeded().says("mark-given").never_says("mark-kept");
    });
}

#[test]
fn a_command_has_its_own_folder_variables_streams_and_time() {
    both_backends(|site| {
        site.dir("sub");
        let session = Session::start(site, &["--env", "A=1", "--timeout", "1h"]);
        let show = r#"echo "${PWD##*/} $A $B $PINFOLD_SESSION""#;
        let flags = ["--cwd", "sub", "--env", "B=2"];
        session.command(&flags, show).ran().prints(&format!("sub 1 2 {}\n", session.id));
        session.command(&[], show).current_dir(site.path("sub")).ran().says("sub 1  ");
        session.command(&[], show).current_dir(&site.outside).ran().says("work 1  ");
        let piped = session.command(&[], "cat; echo two > /dev/stderr").ran_with_input(b"one");
        assert_eq!(piped.prints("one").stderr, "two\n");
        assert_eq!(session.sh("seq 300000").stdout.lines().count(), 300_000);
        site.run(&["exec", "--session", &session.id, "absent"]).exits(127).says("cannot run");

        let (kept, mark) = (session.leave_a_process(), format!("601.{}", session.pid));
        let stubborn = format!("trap '' TERM; sleep {mark} & sleep {mark}");
        session.command(&["--timeout", "300ms"], &stubborn).ran().exits(124).says("out of time");
        eventually("its processes end", || !runs(&mark));
        assert!(runs(&kept));
        session.command(&["--timeout", "2h"], "true").ran().exits(2).says("at most 1h");
        for flag in ["--net=a.test", "--write=/var", "--memory=1GiB", "--trace", "--waive=read"] {
            session.command(&[flag], "touch ran").ran().exits(2).says("leave out");
        }
        session.command(&["--agent"], "touch ran").ran().exits(2).says("without --agent");
        assert!(!site.has("ran"));
        site.run(&["exec", "--session", "../x", "true"]).exits(2).says("no session");
    });
}

#[test]
fn signals_reach_a_command_and_it_ends_with_its_caller() {
    each_backend(|site| {
        let session = Session::start(site, &[]);
        let mark = format!("602.{}", session.pid);
        for (signal, code) in [(Signal::INT, Some(7)), (Signal::KILL, None)] {
            let script = format!("trap 'exit 7' INT; sleep {mark}");
            let mut caller = session.command(&[], &script).spawn().unwrap();
            eventually("it starts", || runs(&mark));
            session.sh("true").succeeded();
            assert_eq!(listed(site)[0]["running"], 1);
            kill_process(Pid::from_child(&caller), signal).unwrap();
            assert_eq!(caller.wait().unwrap().code(), code);
            eventually("it ends", || !runs(&mark) && listed(site)[0]["running"] == 0);
        }
    });
}

#[test]
fn a_session_outlasts_a_command_that_ends_every_other_process() {
    let site = Fixture::new();
    let session = Session::start(&site, &[]);
    let mark = session.leave_a_process();
    session.sh("sleep 0.2; kill -TERM -1").succeeded();
    eventually("it ends", || !runs(&mark));
    session.sh("echo still").prints("still\n");
}

#[test]
fn a_command_sees_what_the_host_has_just_saved_but_no_new_secret() {
    both_backends(|site| {
        site.file(".env", "A=hidden").dir("sub");
        let session = Session::start(site, &[]);
        for round in 0..3 {
            site.file(format!("new{round}"), "fresh").file(".env.local", "B=hidden");
            session.sh(&format!("cat new{round}")).prints("fresh");
            session.sh("cat .env .env.local").never_says("hidden");
        }
    });
}

#[test]
fn a_script_that_the_host_comes_to_run_is_protected_from_then_on() {
    both_backends(|site| {
        site.file("hook.sh", "").dir("githooks").unconfined("git init -q").succeeded();
        let session = Session::start(site, &[]);
        session.sh("git init -q own && touch hook.sh githooks/pre-commit").succeeded();
        site.file(".claude/settings.json", r#"{"hooks": [{"command": "sh ./hook.sh"}]}"#);
        site.unconfined("git config core.hooksPath githooks").succeeded();
        for path in ["hook.sh", "githooks/pre-commit"] {
            eventually("it is protected", || session.sh(&format!("touch {path}")).code != 0);
            session.sh(&format!("echo planted > {path}")).task_failed().says("protected");
            assert_eq!(site.read(path), "");
        }
        session.sh("touch other.sh && rm -rf own").succeeded();
    });
}

#[test]
fn a_command_takes_only_the_input_that_it_reads_and_leaves_no_reader_behind() {
    let site = Fixture::new();
    let session = Session::start(&site, &[]);
    let enter = format!("'{}' exec --session {}", binary().display(), session.id);
    let script = format!(
        "{enter} sh -c 'read line; echo got $line; exec 3<&0; cat <&3 > /dev/null &'
         {enter} true; touch entered; {enter} wc -l"
    );
    let (pipe, socket) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    let streams: [(OwnedFd, OwnedFd); 2] =
        [(pipe.0.into(), pipe.1.into()), (socket.0.into(), socket.1.into())];
    for (reader, writer) in streams {
        let mut writer = File::from(writer);
        writer.write_all(b"one\n").unwrap();
        let mut caller = site.command("sh");
        let caller = caller.args(["-c", &script]).stdin(reader);
        let caller = caller.stdout(Stdio::piped()).spawn().unwrap();
        eventually("the first has ended", || site.has("entered"));
        writer.write_all("later\n".repeat(100_000).as_bytes()).unwrap();
        drop(writer);
        RunResult::from(caller.wait_with_output().unwrap()).prints("got one\n100000\n");
        std::fs::remove_file(site.path("entered")).unwrap();
    }
    let script = format!("{enter} sh -c 'read line'; {enter} true; cat");
    site.command("sh").args(["-c", &script]).ran_with_input(b"one\ntwo\n").prints("two\n");
}

#[test]
fn a_receipt_can_go_to_a_socket_as_node_gives_one_for_a_pipe() {
    let site = Fixture::new();
    let (session, (ours, theirs)) = (Session::start(&site, &[]), UnixStream::pair().unwrap());
    let flags = ["--receipt", "/dev/fd/2"];
    session.command(&flags, "echo out").stderr(OwnedFd::from(theirs)).ran().prints("out\n");
    let receipt: serde_json::Value = serde_json::from_reader(ours).unwrap();
    assert_eq!(receipt["session"], session.id);
}

#[test]
fn an_open_socket_keeps_its_name_while_thousands_of_others_come_and_go() {
    let program = "
import socket
server = socket.create_server(('127.0.0.1', 8123))
client = socket.create_connection(('127.0.0.1', 8123))
for _ in range(4500):
    socket.create_server(('127.0.0.1', 0)).close()
print(server.getsockname(), client.getpeername())";
    both_backends(|site| {
        let session = Session::start(site.file("names.py", program), &[]);
        session.sh("python3 names.py").prints("('127.0.0.1', 8123) ('127.0.0.1', 8123)\n");
    });
}

#[test]
fn the_limit_on_memory_holds_for_the_whole_session() {
    let site = Fixture::new();
    let session = Session::start(&site, &["--memory", "100MiB"]);
    session.sh("true").succeeded();
    let hog = r#"python3 -c 'import time; held = b"x" * (300 << 20); time.sleep(600)'"#;
    session.sh(hog).exits(124).says("too much memory");
    assert_eq!(session.ended()["steps"][0]["limit_hit"], "memory");
}

#[test]
fn a_command_on_a_terminal_has_job_control() {
    both_backends(|site| {
        let (session, tmux) = (Session::start(site, &[]), Tmux::open(site));
        let enter =
            format!("pinfold exec --session {} -- env 'PS1=inner$ ' bash --norc", session.id);
        tmux.enter(&enter).at("inner$").enter("sh -c 'echo ready; sleep 600'").at("ready");
        tmux.press("C-c").at("inner$").enter("echo status=$? >/dev/tty").shows("status=130");
        tmux.enter("exit 7").ended_with(7);
    });
}

#[test]
fn many_commands_at_once_leave_nothing_open() {
    both_backends(|site| {
        let session = Session::start(site, &[]);
        let count =
            |what| std::fs::read_dir(format!("/proc/{}/{what}", session.pid)).unwrap().count();
        let burst = || {
            let start = |number| {
                let script = format!("echo {number} > file{number}; cat file{number}");
                session.command(&[], &script).stdout(Stdio::piped()).spawn().unwrap()
            };
            for (number, child) in Vec::from_iter((0..16).map(start)).into_iter().enumerate() {
                assert_eq!(
                    child.wait_with_output().unwrap().stdout,
                    format!("{number}\n").as_bytes()
                );
            }
        };
        burst();
        let before = [count("fd"), count("task")];
        (0..12).for_each(|_| burst());
        // The broker keeps 16 links of `/proc` open, and lets go of sockets some dozens at a time.
        let slack = if site.namespaces { 20 } else { 150 };
        eventually("all is closed", || {
            count("fd") <= before[0] + slack && count("task") <= before[1] + 2
        });
    });
}
