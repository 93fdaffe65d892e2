//! Signals, scheduling and System V memory: all work among a task's own processes, and none reaches
//! the host's. Every number that a test aims at is of a process or segment that it made.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, RunResult, each_backend, each_kernel, eventually, is_root};

const SCRIPT: &str = include_str!("processes.py");

fn confined(site: &Fixture, args: &[&str]) -> RunResult {
    site.run(&[&["exec", "--", "python3", "-Ic", SCRIPT], args].concat())
}

fn unconfined(site: &Fixture, args: &[&str]) -> RunResult {
    site.command("python3").args(["-Ic", SCRIPT]).args(args).ran()
}

/// The leader of a group, which blocks every signal so that `/proc` shows those that it was sent.
fn victim(site: &Fixture) -> Child {
    let mut command = site.command("python3");
    command.args(["-Ic", SCRIPT, "victim"]).process_group(0).stdin(Stdio::piped());
    let victim = command.spawn().unwrap();
    eventually("the victim is ready", || site.has("ready"));
    victim
}

fn status(site: &Fixture, process: &Child, labels: &[&str]) -> Vec<String> {
    let status = site.read(format!("/proc/{}/status", process.id()));
    let lines = status.lines().filter_map(|line| line.split_once(":\t"));
    lines.filter(|(label, _)| labels.contains(label)).map(|(_, value)| value.into()).collect()
}

#[test]
fn no_waiver_is_needed_and_a_knock_out_shows() {
    each_kernel(|site| {
        let step =
            site.run(&["exec", "--json", "--", "true"]).succeeded().json()["steps"][0].take();
        let judged = step["guarantees"]["processes"] == "signals judged by the supervisor, seccomp";
        assert_eq!(judged, !site.namespaces && !site.scopes, "{step}");
        if judged {
            site.contract("tasks: {t: {run: 'true'}}").run(&["prove", "--knock-out"]).succeeded();
        }
    });
}

#[test]
fn every_way_to_signal_works_inside() {
    each_kernel(|site| drop(confined(site, &["signal_inside"]).succeeded().prints("8\n")));
}

#[test]
fn no_way_to_signal_reaches_a_host_process() {
    each_kernel(|site| {
        let mut victim = victim(site);
        let pending = || {
            let sets = status(site, &victim, &["SigPnd", "ShdPnd"]).into_iter();
            sets.map(|set| u64::from_str_radix(&set, 16).unwrap().count_ones()).sum::<u32>()
        };
        let args = ["signal", &victim.id().to_string()];
        confined(site, &args).succeeded();
        assert_eq!(pending(), 0);
        let ways = unconfined(site, &args).succeeded().stdout;
        assert_eq!((pending(), &*ways), (12, "12\n"));
        victim.wait().unwrap();
    });
}

#[test]
fn init_cannot_be_ended_or_limited() {
    each_kernel(|site| {
        confined(site, &["harm_init"]).succeeded().prints("alive\n");
        // The control's parent is a shell in a session of its own.
        let mut shell = site.command("setsid");
        shell.args([
            "-w",
            "sh",
            "-c",
            "python3 -Ic \"$0\" harm_init >/dev/null; echo alive",
            SCRIPT,
        ]);
        shell.ran().prints("");
    });
}

/// Runs itself again in a PID namespace, where even the control can hit only the test's processes.
#[test]
fn a_signal_to_everyone_reaches_only_the_task() {
    if std::process::id() != 1 {
        let mut again = Command::new("unshare");
        again.args((!is_root()).then_some("--map-current-user"));
        again.args(["--pid", "--fork", "--mount-proc"]).arg(std::env::current_exe().unwrap());
        again.args(["--exact", "processes::a_signal_to_everyone_reaches_only_the_task"]);
        again.ran().succeeded().says("1 passed");
        return;
    }
    each_kernel(|site| {
        let mut victim = victim(site);
        let script = "setsid sleep 600 & kill -9 -1; wait $!; echo $?";
        site.confined(script).succeeded().prints("137\n");
        assert!(victim.try_wait().unwrap().is_none());
        site.unconfined(script).succeeded().prints("137\n");
        assert!(!victim.wait().unwrap().success());
    });
}

#[test]
fn a_task_starts_with_all_of_the_callers_cores() {
    each_backend(|site| {
        let script = "grep Cpus_allowed_list /proc/self/status";
        site.confined(script).succeeded().prints(&site.unconfined(script).succeeded().stdout);
    });
}

#[test]
fn the_caller_is_charged_with_the_tasks_processor_time() {
    each_backend(|site| {
        let busy = "perl -e '1 while (times)[0] < 1.1'";
        let script = format!("TIMEFORMAT=%0U; time \"$0\" exec --quiet -- {busy}");
        let timed = site
            .command("bash")
            .args(["-c", &script])
            .arg(crate::harness::binary())
            .ran()
            .succeeded();
        assert!(timed.stderr.trim().parse::<u32>().unwrap() >= 1, "{}", timed.stderr);
    });
}

#[test]
fn threads_and_children_can_be_scheduled_and_limited() {
    each_backend(|site| drop(confined(site, &["schedule_inside"]).succeeded()));
}

#[test]
fn a_host_process_cannot_be_scheduled_or_limited() {
    each_backend(|site| {
        let mut victim = victim(site);
        let args = ["schedule", &victim.id().to_string()];
        let state = || unconfined(site, &["settings", args[1]]).succeeded().stdout;
        let before = state();
        confined(site, &args).succeeded().prints("0\n");
        assert_eq!(state(), before);
        unconfined(site, &args).succeeded().prints("7\n");
        assert_ne!(state(), before);
        victim.wait().unwrap();
    });
}

#[test]
fn shared_memory_works_as_on_the_host() {
    each_backend(|site| {
        let key = fastrand::i32(1..).to_string();
        unconfined(site, &["segments", &key]).succeeded();
        confined(site, &["segments", &key]).succeeded();
    });
}

#[test]
fn a_hosts_segment_cannot_be_found_by_key_id_or_index() {
    each_backend(|site| {
        let key = fastrand::i32(1..).to_string();
        let id = unconfined(site, &["make_segment", &key]).succeeded().stdout;
        let args = ["find_segment", &key, id.trim()];
        let (inside, outside) = (confined(site, &args), unconfined(site, &args));
        site.unconfined(&format!("ipcrm -m {id}")).succeeded();
        inside.succeeded().prints("[]\n");
        outside.succeeded().prints("['key', 'id', 'index']\n");
    });
}

#[test]
fn a_segment_goes_even_when_the_supervisor_is_killed() {
    let site = Fixture::new();
    let script = "python3 -I act.py make_segment 7 >id; sleep 600";
    let mut command =
        site.file("act.py", SCRIPT).file("id", "").pinfold(&["exec", "--", "sh", "-c", script]);
    let mut supervisor = without_namespaces(|| command.spawn().unwrap());
    eventually("the segment is made", || site.read("id").ends_with('\n'));
    let is_listed = || {
        let (segments, id) = (site.read("/proc/sysvipc/shm"), site.read("id"));
        segments.lines().any(|line| line.split_whitespace().nth(1) == Some(id.trim()))
    };
    let was_listed = is_listed();
    supervisor.kill().and_then(|()| supervisor.wait()).unwrap();
    assert!(was_listed);
    eventually("the segment goes", || !is_listed());
}

#[test]
fn every_program_gets_the_cores_that_pinfold_had() {
    const CORES: &str = "grep Cpus_allowed: /proc/self/status";
    each_backend(|site| {
        let all = site.unconfined(CORES).succeeded().stdout;
        let task = |name, needs| format!("  {name}: {{run: '{CORES}', depends_on: [{needs}]}}\n");
        site.contract(&format!("tasks:\n{}{}", task("a", ""), task("b", "a")));
        site.run(&["run", "b"]).succeeded().prints(&all.repeat(2));
        site.run(&["run", "b", "--unconfined"]).succeeded().prints(&all.repeat(2));
        site.run(&["exec", "--agent", "--", "sh", "-c", CORES]).succeeded().prints(&all);
    });
}
