//! `--trace` and `learn`: what they report, and that what they suggest works.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, binary, each_backend, each_user};

fn declare(site: &Fixture, script: &str, more: &str) {
    site.file("task", script).contract(&format!("tasks:\n  t:\n    run: sh task\n{more}"));
}

/// Fails `script` under `--trace`, does exactly what the summary says, and runs it again.
#[track_caller]
fn passes_after_pasting(site: &Fixture, script: &str) -> String {
    declare(site, script, "");
    let summary = site.run(&["run", "t", "--trace"]).task_failed().says("To grant it").stderr;
    let lines = summary.lines().skip_while(|line| *line != "    sandbox:");
    let block: Vec<_> = lines.take_while(|line| line.starts_with("    ")).collect();
    declare(site, script, &block.join("\n"));
    if summary.contains("pinfold trust") {
        site.run(&["run", "t"]).exits(77);
        site.run(&["trust", "--yes"]).succeeded();
    }
    site.run(&["run", "t"]).succeeded();
    block[1..].iter().map(|line| line.trim()).collect()
}

fn traced(site: &Fixture, script: &str) -> Value {
    site.run(&["exec", "--trace", "--json", "--", "sh", "-c", script]).json()["steps"][0].take()
}

fn reported(step: &Value) -> Vec<&Value> {
    step["denials"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|denial| denial["incidental"] != true)
        .collect()
}

/// Answers every connection with an empty page, for as long as the tests run.
fn web_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n");
            let _ = std::io::copy(&mut client, &mut std::io::sink());
        }
    });
    port
}

#[test]
fn the_suggested_lines_grant_a_denied_read() {
    each_backend(|site| {
        site.file("../outside/data", "")
            .file("../outside/linked", "")
            .link("link", "../outside/linked");
        site.file("../home/.config/tool/settings", "").file(".env", "A=1");
        site.file("../outside/bin/tool", "#!/bin/sh\n").unconfined("chmod +x ../outside/bin/tool");
        for (script, path) in [
            ("cat ../outside/data", format!("{}/data", site.outside.display())),
            ("cat link", format!("{}/linked", site.outside.display())),
            ("../outside/bin/tool", format!("{}/bin/tool", site.outside.display())),
            ("ls ../outside", site.outside.display().to_string()),
            ("cat ~/.config/tool/settings", "~/.config/tool/settings".into()),
            ("grep A .env", ".env".into()),
        ] {
            let lines = passes_after_pasting(site, &format!("{script} || exit 1"));
            assert_eq!(lines, format!("read: [\"{path}\"]"));
        }
    });
}

#[test]
fn the_suggested_lines_grant_a_denied_write() {
    each_backend(|site| {
        site.file("../outside/old", "").dir("../home/notes");
        site.dir(".github/workflows");
        for (script, path) in [
            ("echo new >../outside/new", "../outside/new"),
            ("echo new >>../outside/old", "../outside/old"),
            ("mv ../outside/new ../outside/moved", "../outside/moved"),
            ("echo new >~/notes/today", "../home/notes/today"),
            ("echo new >.github/workflows/ci.yml", ".github/workflows/ci.yml"),
        ] {
            passes_after_pasting(site, script);
            assert_eq!(site.read(path), "new\n");
        }
    });
}

#[test]
fn the_suggested_lines_grant_a_denied_connection_socket_and_commit() {
    let (site, port) = (Fixture::new(), web_server());
    let lines = passes_after_pasting(&site, &format!("curl -sf http://localhost:{port}/"));
    assert_eq!(lines, format!("network: [\"localhost:{port}\"]"));

    let _listener = UnixListener::bind(site.outside.join("socket")).unwrap();
    site.own(&site.outside.join("socket"));
    let connect = "import socket; socket.socket(socket.AF_UNIX).connect('../outside/socket')";
    assert!(
        passes_after_pasting(&site, &format!("python3 -c \"{connect}\"")).starts_with("sockets:")
    );

    site.file("../home/.gitconfig", "[user]\nname = A\nemail = a@example.com\n");
    site.unconfined("git init -q").succeeded();
    assert_eq!(passes_after_pasting(&site, "git add task && git commit -qm one"), "git: commit");
}

#[test]
fn a_call_that_no_grant_allows_says_so_and_fails_as_it_does_untraced() {
    each_user(|site| {
        let script = "touch file; chmod u+s file; unshare --user true";
        site.unconfined(&format!("{script} && rm file")).succeeded();
        let plain = site.confined(script).task_failed().says("known only under --trace");
        let ran = site.run(&["exec", "--trace", "--", "sh", "-c", script]).task_failed();
        let ran = ran.says("No grant allows: fchmodat, unshare").never_says("To grant it");
        let own = |text: &str| text.split("pinfold:").next().unwrap().to_owned();
        assert_eq!(own(&ran.stderr), own(&plain.stderr));
        site.unconfined("test ! -u file").succeeded();
    });
}

#[test]
fn a_denial_names_the_path_the_operation_and_the_program() {
    let site = Fixture::new();
    let data = site.outside.join("data");
    site.file(&data, "private");
    let step = traced(&site, "cat ../outside/data ../outside/absent; rm -f /usr/absent; true");
    let denial = json!({"kind": "read", "target": data, "operation": "open", "program": "cat"});
    assert_eq!(reported(&step), [&denial]);
    assert_eq!(step["trace"]["paths"], json!([site.workspace]));
}

#[test]
fn ordinary_probing_is_kept_out_of_the_way() {
    each_backend(|site| {
        site.file("../home/.profile", "").file("../home/.cache/tool/old", "");
        site.file("../outside/bin/true", "")
            .unconfined("chmod +x ../outside/bin/true; git init -q");
        let step = traced(
            site,
            "bash -lc true && PATH=$PWD/../outside/bin:$PATH env true && git status >/dev/null && \
             python3 -c \"import os; os.makedirs(os.path.expanduser('~/.cache/tool/new'))\" && \
             mkdir -p \"$PWD/out/deep\" && echo >/dev/stderr",
        );
        assert_eq!((&step["exit_code"], reported(&step)), (&json!(0), vec![]));
        assert!(step["denials"].to_string().contains(".profile"));
    });
}

#[test]
fn a_taken_listener_is_a_clear_error() {
    let site = Fixture::new();
    let listen = "import ctypes, os, struct, sys\nlibc = ctypes.CDLL(None)\n\
        allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))\n\
        libc.prctl(38, 1, 0, 0, 0)\nprogram = struct.pack('HP', 1, ctypes.addressof(allow))\n\
        assert libc.syscall(int(sys.argv[1]), 1, 8, program) > 0\n\
        sys.exit(os.spawnv(os.P_WAIT, sys.argv[2], sys.argv[2:]))";
    let under_a_listener = |flags: &[&str]| {
        let mut python = site.command("python3");
        python.args(["-c", listen, &libc::SYS_seccomp.to_string()]).arg(binary());
        python.arg("exec").args(flags).args(["--", "true"]).ran()
    };
    under_a_listener(&[]).succeeded();
    under_a_listener(&["--trace"]).exits(125).says("leave out --trace");
}

#[test]
fn learn_prints_a_diff_that_applies_keeps_comments_and_makes_the_task_pass() {
    for (apply, newline) in [("git apply", "\n"), ("patch -p1 --binary", "\r\n")] {
        let (site, port) = (Fixture::new(), web_server());
        site.file("../outside/data", "").file(
            "task",
            format!(
                "curl -sf localhost:{port}; a=$?; cat ../outside/data && touch made && exit $a"
            ),
        );
        let contract =
            "# Ours\ntasks:\n  t:\n    run: sh task  # why\n\n  # Next\n  u: {run: 'true'}\n";
        let contract = contract.replace('\n', newline);
        let ran = site.contract(&contract).run(&["learn", "t"]).succeeded().says("pinfold trust");
        assert_eq!(site.read("pinfold.yaml"), contract);
        site.command("sh").args(["-c", apply]).ran_with_input(ran.stdout.as_bytes()).succeeded();
        let data = site.outside.join("data");
        let added = format!(
            "# why\n    sandbox:\n      network: [\"localhost:{port}\"]\n      read: [{data:?}]"
        );
        assert_eq!(
            site.read("pinfold.yaml"),
            contract.replace("# why", &added.replace('\n', newline))
        );
        site.run(&["trust", "--yes"]).succeeded();
        site.run(&["learn", "t"]).succeeded().prints("").says("no grant to add");
        assert!(site.has("made"));
    }
}

#[test]
fn learn_lends_the_ceiling_and_keeps_only_what_was_used() {
    let (site, [used, unused]) = (Fixture::new(), [web_server(), web_server()]);
    site.dir("../outside/spare").policy(&format!(
        "ceiling: {{network: ['localhost:{used}', 'localhost:{unused}'], read: [{:?}]}}",
        site.outside
    ));
    let script = format!("curl -sf localhost:{used} && mkdir -p out/a && touch out/a/b");
    let learned = |more: &str, flags: &[&str]| {
        declare(&site, &script, more);
        site.run(&[&["learn", "t", "--json"], flags].concat()).succeeded().json()
    };
    let (network, spare) =
        (json!([format!("localhost:{used}")]), "    sandbox: {read: [../outside/spare]}");
    let lesson = learned("", &[]);
    assert_eq!(lesson["receipt"]["ok"], true);
    assert_eq!(lesson["changes"][0]["sandbox"], json!({"network": network}));
    assert_eq!(learned("    sandbox: {network: []}", &[])["receipt"]["ok"], false);
    site.unconfined("rm -r out").succeeded();
    let lesson = learned(spare, &["--narrow-write", "--apply"]);
    assert_eq!(
        lesson["changes"][0]["sandbox"],
        json!({"network": network, "read": [], "write": ["out"]})
    );
    site.run(&["run", "t"]).succeeded();
    site.file("task", "touch elsewhere").run(&["run", "t"]).task_failed();
}

#[test]
fn learn_extends_an_ota_contract_and_leaves_it_alone() {
    let site = Fixture::new();
    let ota = "tasks:\n  'a:b':\n    run: cat .env\n";
    site.file(".env", "").file("ota.yaml", ota);
    let diff = site.run(&["learn", "a:b"]).succeeded().stdout;
    site.command("git").arg("apply").ran_with_input(diff.as_bytes()).succeeded();
    site.run(&["trust", "--yes"]).succeeded();
    site.run(&["run", "a:b"]).succeeded();
    assert_eq!(site.read("ota.yaml"), ota);
}

#[test]
fn learn_runs_nothing_that_the_gate_refuses() {
    let site = Fixture::new();
    declare(&site, "touch ran", "    sandbox: off");
    site.run(&["learn", "t"]).exits(77).prints("");
    assert!(!site.has("ran"));
}

#[test]
fn a_shell_with_background_jobs_behaves_as_it_does_untraced() {
    let script = "for n in $(seq 500); do true & [ -e . ] && cd . || exit 1; done; wait";
    Fixture::new().run(&["exec", "--trace", "--", "sh", "-c", script]).succeeded();
}

#[test]
fn denials_are_explained_without_namespaces_too() {
    without_namespaces(|| {
        each_user(|site| {
            site.file("../outside/data", "").dir("out");
            passes_after_pasting(site, "cat ../outside/data && touch out/a ~/a && chmod 600 out/a");
            passes_after_pasting(site, "echo >../outside/new");
            declare(site, "touch new", "");
            site.run(&["run", "t", "--trace"]).succeeded().never_says("denied");
        })
    });
}

#[test]
fn a_denied_write_is_explained_without_tracing() {
    crate::harness::each_backend(|site| {
        site.file("../outside/file", "kept")
            .file(site.workspace.with_file_name("unseen/file"), "kept");
        let script =
            "echo >/dev/null; mkdir -p ~/a/b ${TMPDIR:-/tmp}/c; echo >~/a/b/c; echo >/absent/file
            rm -f ../outside/absent; echo >../outside/file; echo >../unseen/file; mkdir .vscode";
        let ran = site.run(&["exec", "--json", "--read", "../outside", "--", "sh", "-c", script]);
        let step = &ran.task_failed().json()["steps"][0];
        let top = site.workspace.parent().unwrap();
        let wanted = ["work/.vscode", "outside/file", "unseen/file"].map(|path| top.join(path));
        let denials = step["denials"].as_array().unwrap().iter();
        let targets = Vec::from_iter(denials.map(|denial| denial["target"].as_str().unwrap()));
        assert_eq!(targets, wanted.each_ref().map(|path| path.to_str().unwrap()));
        assert!(step["trace"].is_null());
        site.confined("echo >../unseen/file").task_failed().says("--write");
        site.run(&["exec", "--write", "../unseen/file", "--", "sh", "-c", "echo >../unseen/file"])
            .succeeded();
    });
}

#[test]
fn writing_to_a_pipe_by_its_name_is_no_denial() {
    crate::harness::each_backend(|site| {
        let script = "for name in /dev/stdout /dev/fd/1 /dev/fd/4 /proc/self/fd/4 /proc/self/fd/9
            do echo a 4>&1 9>&1 >$name; done | wc -l";
        site.confined(script).succeeded().prints("5\n").never_says("denied");
    });
}

#[test]
fn tracing_a_program_that_is_absent_ends() {
    Fixture::new().run(&["exec", "--trace", "--", "absent-program"]).exits(127);
}

#[test]
fn what_is_suggested_for_an_absent_protected_path_lifts_it() {
    let site = Fixture::new();
    site.dir("conf").contract(
        "sandbox: {protect: [conf/file, dir]}
tasks:
  denied: {run: touch conf/file; mkdir dir}
  named: {run: touch conf/file && mkdir -p dir, effects: {writes: [conf/file]}, sandbox: {write: [., dir]}}",
    );
    let denied = site.run(&["run", "denied"]).task_failed().never_says("To grant it");
    denied
        .says("protected by pinfold.yaml:1")
        .says("a file under `effects.writes` or a folder under `write`");
    site.run(&["run", "named"]).succeeded();
    assert!(site.path("conf/file").is_file() && site.path("dir").is_dir());
}
