//! When something runs out or is broken, a run ends in a clear error. It is never unconfined,
//! unrecorded, or weaker than the host's best.

use crate::filter::has_namespaces;
use crate::harness::{Fixture, Run, RunResult, User, binary, lacks_namespaces};
use crate::stand::{LoadRig, each_stand};

/// Runs `script`, which starts Pinfold once, and then `mend`. The run succeeds, or fails for one of
/// `causes`. Returns whether it succeeded.
#[track_caller]
fn survives(stand: &LoadRig, script: &str, causes: &[&str], mend: impl FnOnce()) -> bool {
    eprintln!("{script}");
    stand.take_runs();
    let RunResult { code, stderr, .. } = stand.shell(script);
    let runs = stand.take_runs();
    // A broker with no descriptor left fails the task's own call, and the shell exits 2.
    let is_clear =
        [2, 78, 125].contains(&code) && causes.iter().any(|cause| stderr.contains(cause));
    assert!(is_clear || code == 0 && runs > 0, "exit {code} after {runs} tasks: {stderr}");
    mend();
    if runs > 0 {
        let receipts = stand.receipts();
        let recorded = receipts.first().expect("the run was recorded");
        assert_eq!(recorded["execution_started"], true);
        assert_eq!(recorded["status"] == "succeeded", code == 0, "{recorded:#}");
        stand.shell("pinfold receipts prune --keep 0").succeeded();
    }
    stand.assert_idle();
    code == 0
}

/// Raises a limit from `lowest` until the run succeeds, which it must not at first.
#[track_caller]
fn sweep(lowest: usize, mut succeeds: impl FnMut(usize) -> bool) {
    let enough = (lowest..lowest + 64).find(|limit| succeeds(*limit));
    assert!(enough > Some(lowest), "the first limit that was enough: {enough:?}");
}

#[test]
fn with_too_few_descriptors() {
    each_stand(|stand| {
        // The second is for descriptors in flight, which other tests of the same user add to.
        let causes = ["Too many open files", "Too many references"];
        let declared = if stand.namespaces { "run online" } else { "run two" };
        for command in ["exec -- sh task", declared] {
            // With three, the dynamic loader cannot start the program.
            sweep(4, |limit| {
                let script = format!("prlimit --nofile={limit} pinfold {command}");
                survives(stand, &script, &causes, || {})
            });
        }
    });
}

#[test]
fn with_a_small_limit_on_file_size() {
    each_stand(|stand| {
        sweep(0, |limit| {
            let script = format!("prlimit --fsize={} pinfold run one", limit * 500);
            survives(stand, &script, &["File too large"], || {})
        });
    });
}

#[test]
fn with_the_hosts_loopback_down() {
    let site = Fixture::new();
    let run = |first: &str| {
        let script = format!("{first} exec \"$0\" exec -- touch ran");
        let mut command = site.command("unshare");
        command.args(["--map-current-user", "--keep-caps", "--net", "sh", "-c", &script]);
        command.arg(binary()).env("PATH", "/usr/bin:/usr/sbin:/bin:/sbin").ran()
    };
    run("").exits(125).says("ip link set lo up");
    assert!(!site.has("ran"));
    run("ip link set lo up &&").succeeded();
    assert!(site.has("ran"));
}

#[test]
fn with_too_few_processes() {
    each_stand(|stand| {
        // The limit does not bind root. A user namespace counts its own processes apart.
        if stand.site.user == User::Root {
            return;
        }
        for command in ["run limited", "run two -j 2", "run one --trace"] {
            sweep(1, |limit| {
                let script =
                    format!("unshare --map-current-user prlimit --nproc={limit} pinfold {command}");
                survives(stand, &script, &["Resource temporarily unavailable"], || {})
            });
        }
    });
}

#[test]
fn with_namespaces_used_up_a_run_does_not_go_on_without_them() {
    if lacks_namespaces("there are none to use up") {
        return;
    }
    let site = Fixture::new();
    let stand = LoadRig::new(&site, has_namespaces());
    // The limit is that of a new user namespace, and the inner `unshare` uses up one.
    let rationed = |most: usize| {
        let limit = format!("echo {most} >/proc/sys/user/max_ipc_namespaces");
        format!("unshare --map-root-user sh -c \"{limit}; exec unshare --ipc pinfold run one\"")
    };
    assert!(!survives(&stand, &rationed(1), &["namespaces are used up"], || {}));
    assert!(survives(&stand, &rationed(9), &[], || {}));
    let forbidden = rationed(0).replace("unshare --ipc", "");
    stand.shell(&forbidden).succeeded();
}

#[test]
fn on_a_full_disk() {
    each_stand(|stand| {
        for (option, unit) in [("size", 4096), ("nr_inodes", 1)] {
            sweep(1, |room| {
                stand.mount(&format!(
                    "-t tmpfs -o mode=1777,size=9m,nr_inodes=999,{option}={} disk",
                    room * unit
                ));
                let make_room = || stand.mount("-o remount,size=9m,nr_inodes=999");
                let succeeded = survives(stand, "pinfold run two", &["No space left"], make_room);
                stand.shell("pinfold receipts verify && pinfold run one && pinfold receipts prune --keep 0").succeeded();
                succeeded
            });
        }
    });
}

#[test]
fn with_no_room_for_an_old_file_the_run_goes_on_and_says_so() {
    each_stand(|stand| {
        stand.mount("-t tmpfs -o mode=1777,size=2m disk");
        stand.site.file("large", vec![1; 4 << 20]).file("small", "1");
        stand
            .shell("pinfold exec -- rm large small")
            .succeeded()
            .says("The old large was not kept");
        stand.shell("pinfold undo").exits(1).says("the old file was not kept");
        assert!(stand.site.has("small") && !stand.site.has("large"));
    });
}

#[test]
fn with_a_read_only_state_dir() {
    each_stand(|stand| {
        let disk = stand.disk.display();
        stand.mount(&format!("--bind -o ro {disk}"));
        let mend = || stand.mount("-o remount,bind,rw");
        assert!(!survives(stand, "pinfold run one", &["Read-only file system"], mend));
        assert!(survives(stand, "pinfold run one", &[], || {}));
    });
}

#[test]
fn with_a_damaged_state_dir() {
    let site = Fixture::new();
    let stand = LoadRig::new(&site, has_namespaces());
    let state = stand.disk.join("XDG_STATE_HOME").display().to_string();
    let found = stand.shell(&format!("cp -a {state} ../outside/whole; find {state} -mindepth 1"));
    for path in found.succeeded().stdout.lines() {
        for damage in
            ["echo junk >$f", "touch $f", "mkdir $f", "ln -s gone/x $f", "touch $f; chmod 0 $f"]
        {
            let restore = format!("rm -rf {state}; cp -a ../outside/whole {state}");
            stand.shell(&format!("{restore}; f={path}; rm -r $f; {damage}")).succeeded();
            eprintln!("{path}: {damage}");
            survives(&stand, "pinfold run one", &[&state], || {});
        }
    }
}

#[test]
fn closed_streams_change_nothing_and_lost_output_fails_the_run() {
    each_stand(|stand| {
        for closed in [">&-", "2>&-", "<&-", "--json <&- >&- 2>&-"] {
            assert!(survives(stand, &format!("pinfold run two {closed}"), &[], || {}));
        }
        stand.site.contract("tasks: {a: {run: echo a}, b: {run: printf b, depends_on: [a]}}");
        for jobs in [1, 2] {
            let run = |to| stand.shell(&format!("pinfold run b -j {jobs} >{to}"));
            run("../outside/log").succeeded();
            run("/dev/full").exits(1).says("output was lost: No space left");
            assert_eq!(stand.receipts()[0]["status"], "failed");
        }
        stand.shell("pinfold exec -- timeout 60 yes | head -n 1").prints("y\n");
        assert_eq!(stand.receipts()[0]["exit_code"], 128 + libc::SIGPIPE);
        stand.assert_idle();
    });
}

#[test]
fn tasks_that_fork_or_write_without_end_are_stopped() {
    each_stand(|stand| {
        stand.site.contract(
            r#"
sandbox: {limits: {timeout: 1m, memory: 64MiB, processes: 40}}
tasks:
  forks: {run: 'f() { [ $1 -gt 0 ] && { f $(($1 - 1)) & f $(($1 - 1)); }; sleep 30; }; f 9'}
  floods: {run: 'yes', sandbox: {limits: {timeout: 2s}}}
  fills: {run: 'head -c 256M /dev/zero >"${TMPDIR:-/tmp}/full" && sleep 30'}
"#,
        );
        stand.mount("-t tmpfs -o mode=1777,size=9m disk");
        stand.shell("pinfold run forks").exits(124).says("sandbox.limits.processes");
        stand.shell("pinfold run floods | tail -c 2").prints("y\n").says("sandbox.limits.timeout");
        // Without namespaces the task's temporary directory is on the disk, beside the ledger.
        let filled = stand.shell("pinfold run fills");
        match stand.namespaces {
            true => filled.exits(124).says("sandbox.limits.memory"),
            false => filled.task_failed().says("No space left"),
        };
        stand.shell("pinfold exec -- no-such-program").exits(127);
        let statuses: Vec<_> = stand.receipts().iter().map(|it| it["status"].clone()).collect();
        assert_eq!(statuses, ["failed"; 4]);
        stand.assert_idle();
    });
}

#[test]
fn a_flood_with_no_line_end_passes_through_in_bounded_memory() {
    let site = Fixture::new();
    let stand = LoadRig::new(&site, has_namespaces());
    site.contract("tasks: {a: {run: 'true'}, b: {run: head -c 64M /dev/zero, depends_on: [a]}}");
    for jobs in [1, 2] {
        let run = format!("prlimit --data={} pinfold run b -j {jobs} >../outside/log", 32 << 20);
        stand.shell(&run).succeeded();
        assert!(site.path("../outside/log").metadata().unwrap().len() >= 64 << 20);
    }
}
