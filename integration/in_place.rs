//! Hosts that lack something: each guarantee holds by other means, or the run is refused.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::filter::{answering, without_namespaces};
use crate::harness::old_landlock::kernel_abi;
use crate::harness::{
    Fixture, ORDINARY_ID, Run, User, binary, each_backend, each_user, is_root, lacks_namespaces,
};

fn in_place(test: impl Fn(&Fixture) + Sync) {
    without_namespaces(|| each_user(&test));
}

fn with_no_listener(test: impl Fn(&Fixture) + Sync) {
    let listener = (libc::SYS_seccomp, Some((1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)));
    answering(&[listener], libc::EBUSY, || in_place(&test));
}

fn guarantees(site: &Fixture, flags: &[&str]) -> Value {
    let receipt =
        site.run(&[&["exec", "--json"], flags, &["--", "true"]].concat()).succeeded().json();
    assert_eq!(receipt["steps"][0]["probes"]["verdict"], "PASS");
    receipt["steps"][0]["guarantees"].clone()
}

fn waived(guarantees: &Value) -> Vec<&str> {
    let all = guarantees.as_object().unwrap().iter();
    all.filter(|(_, mechanism)| *mechanism == "waived").map(|(name, _)| name.as_str()).collect()
}

#[test]
fn every_guarantee_is_given_and_probed_without_namespaces() {
    in_place(|site| {
        let guarantees = guarantees(site, &[]);
        assert_eq!(guarantees["protect"], "broker, rules split around hidden files");
        assert_eq!(guarantees["metadata"], "calls made by the supervisor");
        assert!(waived(&guarantees).is_empty());
    });
}

#[test]
fn tracing_explains_and_changes_no_answer() {
    in_place(|site| {
        site.file("out/file", "").file("../outside/file", "");
        let code = "import os\nfor p in 'out/file', '../outside/file': os.chmod(os.open(p, os.O_RDONLY), 0o600)";
        site.run(&["exec", "--trace", "--read", "../outside", "--", "python3", "-c", code])
            .task_failed();
        let mode = |path| site.path(path).metadata().unwrap().mode() & 0o777;
        assert_eq!((mode("out/file"), mode("../outside/file")), (0o600, 0o644));
        site.run(&["exec", "--trace", "--", "cat", "../outside/file"]).task_failed().says("--read");
    });
}

#[test]
fn with_no_listener_the_rules_go_around_protected_paths_and_the_summary_says_so() {
    with_no_listener(|site| {
        site.file(".git/config", "kept")
            .file(".env", "hunter2")
            .file("top", "")
            .file(".github/plain/x", "");
        let script = "echo x >top; touch .github/plain/y; cat .env; echo x >.git/config; mv .git git; \
                      mkdir .vscode .github/workflows; ln .git/config .github/plain/link; touch new";
        site.confined(script).task_failed().never_says("hunter2").says("--waive protect");
        assert_eq!((site.read(".git/config"), site.read("top")), ("kept".into(), "x\n".into()));
        assert!(site.has(".github/plain/y"));
        assert!(
            ![".vscode", ".github/workflows", ".github/plain/link", "new"]
                .iter()
                .any(|path| site.has(path))
        );

        site.run(&["exec", "--waive", "protect", "--", "mkdir", "new"]).succeeded();
        assert_eq!(waived(&guarantees(site, &["--waive", "protect"])), ["protect"]);
    });
}

#[test]
fn with_no_listener_a_host_list_needs_a_waiver_which_opens_only_that_task() {
    let test = |site: &Fixture| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let port = server.local_addr().unwrap().port();
        let (host, code) = (
            format!("localhost:{port}"),
            format!("import socket; socket.create_connection(('127.0.0.1', {port}))"),
        );
        let run = |flags: &[&str]| {
            site.run(&[&["exec"], flags, &["--", "python3", "-c", &code]].concat())
        };
        run(&[]).task_failed().says("no loopback");
        run(&["--waive", "network"]).task_failed();
        run(&["--net", &host])
            .exits(125)
            .says("`network`")
            .says("--waive network")
            .says("To fix that");
        assert!(server.accept().is_err());
        run(&["--net", &host, "--waive", "network"]).succeeded();
        assert!(server.accept().is_ok());
        site.policy(&format!("deny: {{network: ['{host}']}}"));
        run(&["--net", "a.test", "--waive", "network"]).exits(125).says("no waiver opens");
        assert!(server.accept().is_err());
    };
    answering(&[crate::no_listener::NO_LISTENER], libc::EBUSY, || in_place(test));
}

#[test]
fn home_is_empty_on_every_run_and_tmp_is_shared_within_one() {
    in_place(|site| {
        site.contract(
            "tasks:\n  one: {run: 'test ! -e $TMPDIR/x && echo t >$TMPDIR/x && mkdir -m 0 ~/x'}\n  \
             two: {run: 'cat $TMPDIR/x; test ! -e ~/x && mktemp >/dev/null', depends_on: [one]}\n",
        );
        site.run(&["run", "two"]).succeeded().prints("t\n");
        site.run(&["run", "two"]).succeeded().prints("t\n");
        site.run(&["exec", "--write", "/tmp", "--", "sh", "-c", "rm $(mktemp -p /tmp)"])
            .succeeded();
    });
}

#[test]
fn a_rule_on_shared_memory_takes_effect_and_leaves_the_probes_alone() {
    const SCRIPT: &str = r#"mount -t tmpfs none /dev/shm
        (until test -e ready; do sleep 0.01; done; echo late >/dev/shm/new; mv /dev/shm/new /dev/shm/late) &
        "$0" exec --timeout 60s --read /dev/shm -- sh -c \
            'touch ready; until test -e /dev/shm/late; do sleep 0.01; done; cat /dev/shm/late'
        touch ready; wait; "$0" exec --policy ../policy.yaml -- cat /dev/shm/late"#;
    in_place(|site| {
        let mut command =
            site.file("../policy.yaml", "deny: {read: [/dev/shm]}").command("unshare");
        command.env("TMPDIR", &site.outside).args(["-Urm", "sh", "-c", SCRIPT]).arg(binary());
        command.ran().task_failed().prints("late\n");
    });
}

#[test]
fn root_runs_a_task_as_the_workspaces_owner() {
    let (site, home) = (Fixture::new(), Fixture::of(User::Root));
    site.dir("out");
    let run = || {
        let script = "touch out/made ~/x ${TMPDIR:-/tmp}/x && chmod 600 out/made && rm -f out/before && mv out/made out/before";
        home.pinfold(&["exec", "--", "sh", "-c", script])
            .current_dir(&site.workspace)
            .ran()
            .succeeded();
        assert_eq!(site.path("out/before").metadata().unwrap().uid() == ORDINARY_ID, is_root());
    };
    without_namespaces(run);
    answering(&[(libc::SYS_clone, Some((0, libc::CLONE_NEWUSER as u64)))], libc::EPERM, run);
}

#[test]
fn a_containers_root_has_a_broker_for_every_task_of_the_workspaces_owner() {
    if !is_root() {
        return;
    }
    let (site, home) = (Fixture::of(User::Ordinary), Fixture::of(User::Root));
    site.contract("tasks:\n  a: {run: touch a}\n  b: {run: touch b, depends_on: [a]}");
    let (workspace, pinfold) = (site.workspace.display(), binary().display());
    let script = format!("cd {workspace} && setpriv --bounding-set -sys_ptrace {pinfold} run b");
    without_namespaces(|| drop(home.unconfined(&script).succeeded()));
    assert_eq!(site.path("b").metadata().unwrap().uid(), ORDINARY_ID);
}

#[test]
fn root_makes_namespaces_by_its_own_capabilities() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    answering(&[(libc::SYS_clone, Some((0, libc::CLONE_NEWUSER as u64)))], libc::EPERM, || {
        each_user(|site| {
            let wanted = if site.user == User::Root {
                "own PID 1"
            } else {
                "a monitor in its own signal scope"
            };
            assert_eq!(guarantees(site, &[])["cleanup"], wanted);
            site.file("in/file", "").dir("out");
            site.confined("! cat /etc/shadow && tar c --owner=7 in | tar x -C out").succeeded();
        })
    });
}

#[test]
fn a_namespace_without_capabilities_is_given_up() {
    answering(&[(libc::SYS_unshare, None), (libc::SYS_fsopen, None)], libc::EPERM, || {
        each_user(|site| {
            assert_eq!(guarantees(site, &[])["network"], "sockets made by the supervisor")
        })
    });
}

#[test]
fn mounts_alone_confine_where_there_is_no_landlock() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    answering(&[(libc::SYS_landlock_create_ruleset, None)], libc::ENOSYS, || {
        each_user(|site| {
            assert_eq!(guarantees(site, &[])["read"], "fresh root");
            site.file("../outside/secret", "hunter2");
            site.confined(
                "awk 'BEGIN {}' && id -un && ! cat ../outside/secret && ! cat /etc/shadow",
            )
            .succeeded();
            let refused = without_namespaces(|| site.confined("touch marker")).exits(125);
            refused.says("--waive read --waive write --waive protect").says("To fix that");
            assert!(!site.has("marker"));
        })
    });
}

#[test]
fn a_host_without_seccomp_needs_a_waiver() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    answering(&[(libc::SYS_seccomp, None)], libc::ENOSYS, || {
        each_user(|site| {
            site.confined("touch marker").exits(125).says("--waive syscalls");
            assert!(!site.has("marker"));
            let given = guarantees(site, &["--waive", "syscalls", "--waive", "sockets"]);
            let lost = if kernel_abi() < 9 { &["sockets", "syscalls"][..] } else { &["syscalls"] };
            assert_eq!(waived(&given), lost);
        })
    });
}

#[test]
fn a_taken_listener_makes_metadata_stricter() {
    with_no_listener(|site| {
        site.file("out/file", "");
        assert_eq!(guarantees(site, &[])["metadata"], "seccomp refuses every change");
        site.confined("chmod 600 out/file").task_failed().says("--waive metadata");
        site.run(&["exec", "--waive", "metadata", "--", "chmod", "600", "out/file"]).succeeded();
    });
}

#[test]
fn where_proc_is_masked_the_task_sees_the_hosts_read_only() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    each_user(|site| {
        let masked = "mount --bind /dev/null /proc/version && exec unshare -U --map-user=5 --map-group=5 \"$@\"";
        let script = "cat /proc/self/status >/dev/null && ! echo 9 >/proc/self/oom_score_adj";
        let mut command = site.command("unshare");
        command
            .args(["-Urm", "sh", "-c", masked, "-"])
            .arg(binary())
            .args(["exec", "--json", "--", "sh", "-c", script]);
        let receipt = command.ran().succeeded().says("masks a part of /proc").json();
        assert_eq!(receipt["steps"][0]["guarantees"]["cleanup"], "own PID 1");
    });
}

#[test]
fn pinfold_confines_inside_pinfold() {
    each_backend(|site| {
        site.file("inner/out/seen", "seen").file("secret", "hunter2");
        let pinfold = binary().to_str().unwrap();
        let script = format!(
            "cd inner; {pinfold} exec --waive metadata -- sh -c 'chmod 600 out/seen; cat out/seen ../secret'"
        );
        site.run(&["exec", "--read", pinfold, "--", "sh", "-c", &script])
            .task_failed()
            .prints("seen");
        assert_eq!(site.path("inner/out/seen").metadata().unwrap().mode() & 0o777, 0o600);
    });
}

#[test]
fn nameless_files_change_only_when_they_are_the_tasks_own() {
    in_place(|site| {
        let holder = "import os, subprocess, sys, tempfile\n\
            disk = tempfile.TemporaryFile(dir=sys.argv[1])\n\
            for fd in disk.fileno(), os.memfd_create('m'):\n \
                os.write(fd, b'data')\n \
                code = f'import os; os.truncate(\"/proc/{os.getpid()}/fd/{fd}\", 1)'\n \
                subprocess.run(sys.argv[2:] + ['python3', '-Ic', code])\n \
                print(os.fstat(fd).st_size)";
        let held = |wrapper: &[&str]| {
            site.command("python3").args(["-Ic", holder]).arg(&site.outside).args(wrapper).ran()
        };
        held(&[binary().to_str().unwrap(), "exec", "--"]).prints("4\n4\n");
        held(&[]).prints("1\n1\n");
        let own = "import os, tempfile; disk = tempfile.TemporaryFile()\n\
            for fd in disk.fileno(), os.memfd_create('m'): os.chmod(fd, 0o600); os.truncate(f'/dev/fd/{fd}', 1)";
        site.run(&["exec", "--", "python3", "-Ic", own]).succeeded();
    });
}

#[test]
fn a_strict_umask_does_not_shut_the_workspaces_owner_out() {
    in_place(|site| {
        if is_root() {
            std::os::unix::fs::chown(&site.workspace, Some(ORDINARY_ID), None).unwrap();
        }
        let script = format!(
            "umask 077; TMPDIR={} {} exec -- sh -c 'touch $HOME/x $TMPDIR/x'",
            site.outside.display(),
            binary().display()
        );
        site.unconfined(&script).succeeded();
    });
}
