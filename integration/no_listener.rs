//! A host with namespaces and no seccomp listener to be had: mounts alone guard the workspace.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::filter::answering;
use crate::harness::old_landlock::kernel_abi;
use crate::harness::{Fixture, Run, binary, each_user, lacks_namespaces};
use crate::shadows::beside;

pub const NO_LISTENER: (i64, Option<(u8, u64)>) =
    (libc::SYS_seccomp, Some((1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)));

fn without_listener(test: impl Fn(&Fixture) + Sync) {
    if lacks_namespaces("mounts stand in for the broker") {
        return;
    }
    answering(&[NO_LISTENER], libc::EBUSY, || each_user(&test));
}

#[test]
fn existing_entries_can_be_written_and_protected_ones_cannot() {
    const PROTECTED: [&str; 6] = [
        "pinfold.yaml",
        ".git/config",
        ".git/hooks/pre-commit",
        ".github/workflows/ci.yml",
        "deep/down/lock",
        "pkg/.vscode/tasks.json",
    ];
    without_listener(|site| {
        site.unconfined("git init -q").succeeded();
        for path in PROTECTED.into_iter().chain(["notes", "src/a", "deep/down/plain"]) {
            site.file(path, "# old\n");
        }
        site.contract("sandbox: {protect: [deep/down/lock]}\ntasks: {t: {run: sh src/script}}\n");
        let before = PROTECTED.map(|path| site.read(path));
        let script = format!(
            "for p in notes deep/down/plain {}; do\n\
             echo new >>$p; echo new >src/new; mv src/new $p; ln $p src/link && echo new >>src/link; rm -f $p; done\n\
             mv deep/down deep/up; mv pkg/.vscode src/; mkdir .claude; echo x >.envrc; rm src/a; echo made >src/b",
            PROTECTED.join(" ")
        );
        site.file("src/script", script);
        let receipt = site.run(&["run", "t", "--json"]).succeeded().says("no broker").json();
        assert_eq!(receipt["steps"][0]["guarantees"]["protect"], "mounts around them");
        assert_eq!(PROTECTED.map(|path| site.read(path)), before);
        assert_eq!(["notes", "deep/down/plain"].map(|path| site.read(path)), ["# old\nnew\n"; 2]);
        assert!(site.has("src/b") && !site.has("src/a"));
        assert!(!site.has(".claude") && !site.has(".envrc"));
    });
}

#[test]
fn what_is_saved_outside_keeps_its_rights() {
    without_listener(|site| {
        site.file(".env", "KEY=FAKE\n").file("notes", "old\n").file(".mcp.json", "old\n");
        let task = "step; until_ test -d later; until_ grep -q new notes; until_ grep -q new .mcp.json\n\
                    echo mine >>notes; : >later/mine; (echo mine >>.mcp.json) || echo denied; cat .env || echo absent";
        let changes = "sed -i s/old/new/ notes .mcp.json .env; mkdir later";
        beside(site, task, &[changes]).succeeded().prints("denied\nabsent\n");
        assert_eq!([site.read("notes"), site.read(".mcp.json")], ["new\nmine\n", "new\n"]);
        assert!(site.has("later/mine"));
    });
}

#[test]
fn write_narrows_the_workspace() {
    without_listener(|site| {
        site.file("src/a", "old\n").file("gen/b", "old\n");
        let run = "echo x >gen/out/made; echo x >src/a; echo x >gen/b; true";
        site.contract(&format!("tasks: {{t: {{run: '{run}', sandbox: {{write: [gen/out]}}}}}}"));
        site.run(&["run", "t"]).succeeded();
        assert_eq!(
            ["gen/out/made", "src/a", "gen/b"].map(|it| site.read(it)),
            ["x\n", "old\n", "old\n"]
        );
    });
}

#[test]
fn a_hosts_socket_in_the_workspace_is_out_of_reach() {
    const VISIT: &str = "import socket; socket.socket(socket.AF_UNIX).connect('run/host')";
    without_listener(|site| {
        let host = UnixListener::bind(site.dir("run").path("run/host")).unwrap();
        host.set_nonblocking(true).unwrap();
        fs::set_permissions(site.path("run/host"), Permissions::from_mode(0o777)).unwrap();
        let visit = |flags: &[&str]| {
            let ran = site.run(&[&["exec"], flags, &["--", "python3", "-c", VISIT]].concat());
            (ran, host.accept().is_ok())
        };
        let (ran, arrived) = visit(&[]);
        ran.task_failed();
        assert!(!arrived);
        if kernel_abi() < 9 {
            let (ran, arrived) = visit(&["--socket", "run/host"]);
            ran.exits(125).says("--waive sockets").says("seccomp listener");
            assert!(!arrived);
        }
        assert!(visit(&["--socket", "run/host", "--waive", "sockets"]).1);
        site.run(&["prove", "--knock-out"]).succeeded();
    });
}

#[test]
fn a_waiver_opens_the_root() {
    without_listener(|site| {
        site.confined(": >made").task_failed().says("--waive protect");
        assert!(!site.has("made"));
        site.run(&["exec", "--waive", "protect", "--", "touch", "made"]).succeeded();
        assert!(site.has("made"));
    });
}

#[test]
fn an_entry_that_the_host_mounted_read_only_stays_so() {
    without_listener(|site| {
        site.dir("frozen").dir("open");
        let mount = "mount --bind -o ro frozen frozen && exec \"$0\" exec -- touch frozen/x open/x";
        let mut command = site.command("unshare");
        command.args(["-Urm", "sh", "-c", mount]).arg(binary()).ran().task_failed();
        assert!(site.has("open/x") && !site.has("frozen/x"));
    });
}

#[test]
fn a_pattern_protects_the_files_that_exist() {
    without_listener(|site| {
        site.contract("sandbox: {protect: ['*.sql']}");
        let paths = ["db/a/1.sql", "dist/2.sql", "db/a/plain"];
        paths.iter().for_each(|path| _ = site.file(path, ""));
        site.confined(&format!("for p in {}; do echo x >>$p; done", paths.join(" "))).succeeded();
        assert_eq!(paths.map(|path| site.read(path)), ["", "", "x\n"]);
    });
}
