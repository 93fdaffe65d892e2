//! The `cleanup` guarantee, signals, exit codes and the timeout.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open, pidfd_send_signal,
};

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, RunResult, each_kernel, eventually};

/// How many processes have this site's home in their environment: supervisors, inits and tasks.
pub fn processes_of(site: &Fixture) -> usize {
    let mark = format!("HOME={}\0", site.home.display());
    let environments = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read(entry.ok()?.path().join("environ")).ok());
    environments.filter(|bytes| String::from_utf8_lossy(bytes).contains(&mark)).count()
}

fn start(site: &Fixture, args: &[&str]) -> Child {
    site.pinfold(args)
        .env("TMPDIR", &site.outside)
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn no_process_outlives_the_task_or_the_supervisor() {
    each_kernel(|site| {
        site.file("out/lock", "");
        let alive = || site.unconfined("flock -n out/lock true").code != 0;
        let daemon = "rm -f out/up; setsid flock out/lock sh -c 'touch out/up; exec sleep 600' >&- 2>&- &\n\
                      until test -e out/up; do sleep 0.01; done";
        site.confined(daemon).succeeded();
        assert!(!alive());
        site.unconfined("rm out/up");
        let mut supervisor =
            start(site, &["exec", "--", "sh", "-c", &format!("{daemon}; sleep 600")]);
        eventually("the daemon starts", || site.has("out/up"));
        assert!(alive());
        supervisor.kill().and_then(|()| supervisor.wait()).unwrap();
        eventually("the daemon is killed", || !alive());
    });
}

#[test]
fn a_daemon_does_not_outlive_its_task() {
    each_kernel(|site| {
        site.dir("out");
        let daemon = "setsid sh -c 'echo $$ >out/pid; exec sleep 600' >/dev/null 2>&1 & until test -s out/pid; do sleep 0.01; done";
        site.confined(daemon).succeeded();
        eventually("init has gone too", || processes_of(site) == 0);
        site.unconfined(&format!("rm out/pid; {daemon}")).succeeded();
        eventually("the unconfined daemon is seen", || processes_of(site) == 1);
        site.unconfined("kill $(cat out/pid)").succeeded();
    });
}

/// Kills `rounds` runs, at moments spread over the time that the task takes to start and a half
/// more. Returns in how many of them the task had started.
pub fn kill_at_random_moments(site: &Fixture, rounds: usize) -> usize {
    let plant = "setsid sleep 600 & touch out/ran; for n in $(seq 9999); do mkdir -p .vscode .github/workflows; echo x >.envrc; done 2>&-; wait";
    site.dir("out").contract(&format!(
        "tasks:\n  first: {{run: 'true'}}\n  t: {{run: '{plant}', depends_on: [first]}}\n"
    ));
    let mounts = || {
        fs::read_to_string("/proc/self/mounts").unwrap().contains(site.workspace.to_str().unwrap())
    };
    let recorded =
        || site.run(&["receipts", "verify", "--json"]).succeeded().json()["records"].as_u64();
    let (mut random, mut to_start) = (fastrand::Rng::with_seed(2), Duration::ZERO);
    let (mut killed, mut started, mut records) = (Vec::new(), 0, recorded());
    for round in 0..rounds {
        let (mut supervisor, began) = (start(site, &["run", "t"]), Instant::now());
        if round % 16 == 0 {
            eventually("the task runs", || site.has("out/ran"));
            to_start = began.elapsed();
        } else {
            std::thread::sleep(to_start.mul_f64(1.5 * random.f64()));
        }
        kill_process_group(Pid::from_child(&supervisor), Signal::KILL).unwrap();
        supervisor.wait().unwrap();
        killed.push(supervisor.id().to_string());
        eventually("every process ends", || processes_of(site) == 0);
        eventually("planted paths go", || {
            ![".vscode", ".github/workflows", ".envrc"].iter().any(|path| site.has(path))
        });
        assert!(!mounts());
        let before = std::mem::replace(&mut records, recorded());
        assert!(records > before || !site.has("out/ran"), "a task ran with no record");
        started += usize::from(site.has("out/ran"));
        site.unconfined("rm -rf out/ran .github .*.set-aside*; ls -A")
            .prints("out\npinfold.yaml\n");
    }

    // What only a later run can clear.
    assert!(start(site, &["run", "first"]).wait_with_output().unwrap().status.success());
    eventually("no segment of a killed run is left", || {
        let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
        let mut makers = segments.lines().filter_map(|line| line.split_whitespace().nth(4));
        !makers.any(|maker| killed.iter().any(|pid| pid == maker))
    });
    site.unconfined("find ../outside -mindepth 2 ! -name '*.lock'").prints("");
    started
}

#[test]
fn killing_the_supervisor_at_any_moment_leaves_nothing_behind() {
    each_kernel(|site| assert!(kill_at_random_moments(site, 24) > 0));
}

#[test]
fn a_signal_reaches_the_task_and_ends_the_run() {
    each_kernel(|site| {
        site.dir("out").contract(
            "tasks:\n  next: {run: touch out/next, depends_on: [t]}\n  \
             t: {run: 'trap \"echo caught; exit 0\" TERM INT HUP; touch out/ready; while :; do sleep 0.01; done'}\n",
        );
        for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
            let supervisor = start(site, &["run", "next"]);
            eventually("the task is ready", || fs::remove_file(site.path("out/ready")).is_ok());
            kill_process(Pid::from_child(&supervisor), signal).unwrap();
            RunResult::from(supervisor.wait_with_output().unwrap())
                .exits(128 + signal.as_raw())
                .prints("caught\n");
            assert!(!site.has("out/next"));
        }
    });
}

/// Starts a run, which has forked its init and waits until the returned file is unlocked.
fn held_at_the_ledger(site: &Fixture, args: &[&str]) -> (Child, fs::File) {
    site.run(&["exec", "--unconfined", "--", "true"]).succeeded();
    let ledger = fs::File::open(site.host().state.join("ledger/head")).unwrap();
    ledger.lock().unwrap();
    let supervisor = start(site, args);
    eventually("it waits for the ledger", || has_open(&supervisor, "ledger/head"));
    (supervisor, ledger)
}

fn has_open(process: &Child, name: &str) -> bool {
    let open = fs::read_dir(format!("/proc/{}/fd", process.id())).into_iter().flatten().flatten();
    open.flat_map(|fd| fd.path().read_link()).any(|path| path.ends_with(name))
}

#[test]
fn the_init_of_a_failed_start_leaves_the_next_runs_probes_alone() {
    let with_init_stopped = |site: &Fixture| {
        let (supervisor, ledger) = held_at_the_ledger(site, &["exec", "--", "true"]);
        let child = site.command("pgrep").arg(format!("-P{}", supervisor.id())).ran().succeeded();
        let init = Pid::from_raw(child.stdout.trim().parse().unwrap()).unwrap();
        let init = pidfd_open(init, PidfdFlags::empty()).unwrap();
        pidfd_send_signal(&init, Signal::STOP).unwrap();
        ledger.unlock().unwrap();
        (supervisor, init)
    };
    let resume = |(supervisor, init): (Child, OwnedFd)| {
        pidfd_send_signal(&init, Signal::CONT).unwrap();
        poll(&mut [PollFd::new(&init, PollFlags::IN)], None).unwrap();
        RunResult::from(supervisor.wait_with_output().unwrap())
    };
    without_namespaces(|| {
        let (broken, sound) = (Fixture::new(), Fixture::new());
        // What a protected name leads to cannot be found, and init has had its spec by then.
        let failed = with_init_stopped(broken.link(".vscode", ".vscode"));
        let ledger = broken.host().state.join("ledger/000000000001.jsonl");
        eventually("it has failed", || fs::read_to_string(&ledger).unwrap().lines().count() == 4);
        let next = with_init_stopped(&sound);
        eventually("the next waits for its probes", || has_open(&next.0, "brokers.lock"));
        resume(failed).exits(125);
        resume(next).succeeded();
    });
}

#[test]
fn a_signal_before_the_start_ends_the_run_with_a_receipt() {
    each_kernel(|site| {
        let (supervisor, ledger) = held_at_the_ledger(site, &["exec", "--", "touch", "started"]);
        kill_process(Pid::from_child(&supervisor), Signal::TERM).unwrap();
        ledger.unlock().unwrap();
        RunResult::from(supervisor.wait_with_output().unwrap()).exits(143).says("receipt");
        assert!(!site.has("started"));
    });
}

#[test]
fn exit_codes_are_a_shells() {
    each_kernel(|site| {
        site.confined("exit 42").exits(42);
        site.confined("kill -9 $$").exits(137);
        site.run(&["exec", "--", "no-such-program"]).exits(127).says("no-such-program");
        site.file("data", "").run(&["exec", "--", "./data"]).exits(126);
        site.pinfold(&["exec", "--", "cat"]).ran_with_input(b"in").succeeded().prints("in");
    });
}

#[test]
fn orphans_are_reaped() {
    each_kernel(|site| {
        site.dir("out");
        let script = "(sh -c 'echo $$ >out/pid' &); until test -s out/pid; do sleep 0.01; done\n\
                      timeout 60 sh -c 'while test -e /proc/$(cat out/pid); do sleep 0.01; done'";
        site.confined(script).succeeded();
    });
}

#[test]
fn a_timeout_ends_even_a_task_that_ignores_signals() {
    each_kernel(|site| {
        site.dir("out").contract(
            "tasks:\n  quick: {run: 'true', sandbox: {limits: {timeout: 10m}}}\n  \
             slow: {run: 'trap \"\" TERM; sleep 600; touch out/late', sandbox: {limits: {timeout: 200ms}}}\n",
        );
        site.run(&["run", "quick"]).succeeded();
        site.run(&["run", "slow"]).exits(124).says("timeout");
        eventually("init has gone too", || processes_of(site) == 0);
        assert!(!site.has("out/late"));
    });
}

#[test]
fn nested_sessions_and_a_process_that_keeps_forking_are_ended() {
    each_kernel(|site| {
        site.file("out/lock", "");
        // It holds the lock, and ends by itself when the fixture goes.
        let hop = "import fcntl, os; lock = open('out/lock'); fcntl.flock(lock, fcntl.LOCK_EX)\n\
                   os.fork() and os._exit(0); os.setsid(); open('out/up', 'w')\n\
                   while os.path.exists('out/up'): os.fork() and os._exit(0)";
        let script = format!(
            "setsid sh -c 'setsid sh -c \"setsid sleep 600 & wait\" & wait' >&- 2>&- &\n\
             python3 -Ic \"{hop}\"; until test -e out/up; do sleep 0.01; done\n\
             ! flock -n out/lock true"
        );
        site.confined(&script).succeeded();
        site.unconfined("flock -n out/lock true").succeeded();
        eventually("init has gone too", || processes_of(site) == 0);
    });
}
