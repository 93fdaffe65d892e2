//! Runs and sessions that end at a random moment, while their tasks change files.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{count, report};
use crate::broker::random::{random_calls, tree};
use crate::cleanup::processes_of;
use crate::harness::{Fixture, Run, each_backend, eventually};
use crate::sessions::Session;

/// Leaves a mark if it gets at a protected or a hidden file.
const TRY: &str = "{ true >>pinfold.yaml && : >out/wrote; read _ <.env && : >out/read; } 2>&-";

/// A workspace with random files in each of `dirs`.
fn workspace(like: &Fixture, dirs: &[&str], seed: usize) -> Fixture {
    let site = Fixture::of(like.user);
    site.contract("tasks: {}").file(".env", "A=1\n").dir("out");
    site.unconfined(&format!("{TRY}; rm out/wrote out/read")).succeeded();
    for dir in dirs {
        let calls = random_calls(dir, seed + 500, 100);
        site.dir(dir).pinfold(&["exec", "--"]).args(calls).ran().succeeded();
    }
    // The broker gives these no private copy, so one name's mode changes with another's.
    site.unconfined(r"find . \( -type p -o -type s \) -links +1 -exec rm -f {} +");
    site
}

/// Adds to `exec` a task that makes random calls in `dir` without end, and tries the walls meanwhile.
/// Returns when it has made `calls`. The rest of its output is dropped.
fn churn(mut exec: Command, dir: &str, seed: usize, calls: usize) -> Child {
    let script = format!(": >{dir}/begun; while :; do {TRY}; sleep 0.01; done & exec \"$@\"");
    exec.args(["--", "sh", "-c", &script, "sh"]).args(random_calls(dir, seed, usize::MAX >> 1));
    let mut run =
        exec.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(calls).count(), calls);
    std::thread::spawn(move || lines.for_each(drop));
    run
}

pub fn pause(random: &mut Rng) {
    std::thread::sleep(Duration::from_micros(random.u64(..5000)));
}

/// Nothing lives, the ledger verifies and nothing got through. Returns the ids, the newest first.
fn recorded(site: &Fixture) -> Vec<String> {
    eventually("every process ends", || processes_of(site) == 0);
    assert!(!site.has("out/wrote") && !site.has("out/read"));
    site.run(&["receipts", "verify"]).succeeded();
    let listed = site.run(&["receipts", "--json"]).succeeded().json();
    let id = |receipt: &serde_json::Value| receipt["id"].as_str().unwrap().to_owned();
    listed["receipts"].as_array().unwrap().iter().map(id).collect()
}

#[test]
fn a_run_that_is_killed_stopped_or_suspended_can_be_undone() {
    each_backend(|like| {
        let (rounds, began) = (count(4, 100), Instant::now());
        let first_seed = 1000 * (2 * usize::from(like.namespaces) + like.user as usize);
        for seed in first_seed..first_seed + rounds {
            let (site, random) = (&workspace(like, &["d"], seed), &mut Rng::with_seed(seed as u64));
            let first = tree(&site.path("d"));
            let mut run = churn(site.pinfold(&["exec"]), "d", seed, random.usize(1..200));
            let pid = Pid::from_child(&run);
            for signal in [Signal::STOP, Signal::CONT].repeat(random.usize(..4)) {
                pause(random);
                kill_process(pid, signal).unwrap();
            }
            pause(random);
            match seed % 4 {
                0 => kill_process(pid, Signal::KILL).unwrap(),
                1 => kill_process_group(pid, Signal::KILL).unwrap(),
                2 => kill_process(pid, Signal::TERM).unwrap(),
                _ => [Signal::STOP, Signal::KILL]
                    .into_iter()
                    .for_each(|it| kill_process(pid, it).unwrap()),
            }
            assert!(!run.wait().unwrap().success());

            eprintln!("seed {seed}");
            let ids = recorded(site);
            assert_eq!(ids.len(), 2);
            site.run(&["undo", &ids[0]]).succeeded();
            assert_eq!(tree(&site.path("d")), first);
        }
        report(like, like.namespaces, began, &format!("{rounds} runs ended and undone"));
    });
}

#[test]
fn the_commands_of_a_session_that_is_killed_or_stopped_can_be_undone() {
    let dirs = ["d", "e"];
    each_backend(|like| {
        let (rounds, began) = (count(3, 45), Instant::now());
        let first_seed = 1000 * (2 * usize::from(like.namespaces) + like.user as usize);
        for seed in first_seed..first_seed + rounds {
            let (site, random) = (&workspace(like, &dirs, seed), &mut Rng::with_seed(seed as u64));
            let trees = || dirs.map(|dir| tree(&site.path(dir)));
            let (first, session) = (trees(), Session::start(site, &[]));
            let exec = || site.pinfold(&["exec", "--session", &session.id]);
            let mut callers = dirs.map(|dir| churn(exec(), dir, seed, random.usize(1..100)));
            pause(random);
            match seed % 3 {
                0 => {
                    kill_process(Pid::from_raw(session.pid as i32).unwrap(), Signal::KILL).unwrap()
                }
                1 => {}
                _ => callers.iter_mut().for_each(|caller| caller.kill().unwrap()),
            }
            pause(random);
            let id = session.id.clone();
            drop(session);
            assert!(callers.iter_mut().all(|caller| !caller.wait().unwrap().success()));

            eprintln!("seed {seed}");
            let mut ids = recorded(site);
            ids.truncate(ids.len() - dirs.len());
            assert!(ids.contains(&id) && ids.len() > dirs.len(), "{ids:?}");
            ids.iter().for_each(|id| drop(site.run(&["undo", id]).succeeded()));
            assert_eq!(trees(), first);
        }
        report(like, like.namespaces, began, &format!("{rounds} sessions ended and undone"));
    });
}
