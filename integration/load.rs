//! Many runs at once, and many killed. `PINFOLD_SOAK=full` runs the full counts.

pub mod endings;
pub mod journal;

use std::time::Instant;

use crate::cleanup::kill_at_random_moments;
use crate::harness::{Fixture, User};
use crate::stand::{LoadRig, each_stand, each_tier};

const AT_ONCE: usize = 64;

pub fn count(quick: usize, full: usize) -> usize {
    if std::env::var_os("PINFOLD_SOAK").is_some_and(|form| form == "full") { full } else { quick }
}

pub fn report(site: &Fixture, namespaces: bool, began: Instant, counts: &str) {
    let tier = if namespaces { "with" } else { "without" };
    println!("{:?}, {tier} namespaces, {:.1?}: {counts}", site.user, began.elapsed());
}

/// Every mount and file, but for the ledger's segments, the journals, the shadows' slots and the
/// empty locks of the temporary directories.
pub fn inventory(stand: &LoadRig) -> String {
    let files = "find .. ! -name '*.jsonl' ! -path '*/journals/*' ! -path '*/shadows-1/*' ! -path '*/pinfold-*/*.lock' | sort";
    stand.shell(&format!("cat /proc/self/mounts; {files}")).succeeded().stdout
}

#[test]
fn runs_side_by_side_all_succeed_are_recorded_and_leave_nothing() {
    each_stand(|stand| {
        // Each command, and how many tasks it runs.
        let network = if stand.namespaces { "run online" } else { "run one" };
        let kinds = [
            ("run one", 1),
            ("exec -- sh task", 1),
            ("run two", 2),
            (network, 1),
            ("run limited", 1),
        ];
        let run = |runs: usize, at_once: usize| {
            let asked: Vec<_> = kinds.iter().cycle().take(runs).collect();
            let lines: String = asked.iter().map(|(command, _)| format!("{command}\n")).collect();
            stand.site.file("../outside/commands", lines).file("out/runs", "");
            let ran = stand.shell(&format!(
                "ulimit -Sn 64; xargs -L 1 -P {at_once} pinfold <../outside/commands"
            ));
            // The task tries two protected files, and each run explains that.
            let usual = [
                "] ",
                "succeeded in",
                "was denied: write",
                "To grant it",
                "sandbox:",
                "write: [",
                "pinfold trust",
                // A wait of two seconds for a lock is announced, and a busy machine can cause one.
                "which another process holds",
            ];
            let expected = |line: &&str| usual.iter().any(|words| line.contains(words));
            let complaints: Vec<_> =
                ran.stderr.lines().filter(|line| !expected(line)).take(20).collect();
            assert!(ran.code == 0 && complaints.is_empty(), "exit {}: {complaints:#?}", ran.code);
            let tasks = stand.take_runs();
            assert_eq!(tasks, asked.iter().map(|(_, tasks)| tasks).sum::<usize>());
            tasks
        };
        run(kinds.len(), 1);
        let (before, earlier, began) = (inventory(stand), stand.receipts().len(), Instant::now());

        let runs = count(80, if stand.site.user == User::Root { 1000 } else { 10_000 });
        let tasks = run(runs, AT_ONCE);

        let receipts = stand.receipts();
        assert_eq!(receipts.len(), earlier + runs);
        assert!(receipts.iter().all(|receipt| receipt["status"] == "succeeded"));
        let verified = stand.shell("pinfold receipts verify --json").succeeded().json();
        assert_eq!(verified["records"], 2 * receipts.len());
        stand.assert_idle();
        assert_eq!(inventory(stand), before);
        let counts = format!(
            "{runs} runs of {tasks} tasks, {AT_ONCE} at a time; all succeeded and were recorded, nothing left"
        );
        report(stand.site, stand.namespaces, began, &counts);
    });
}

#[test]
fn killed_runs_are_recorded_and_leave_nothing() {
    each_tier(|site, namespaces| {
        let (kills, began) = (count(6, 250), Instant::now());
        let started = kill_at_random_moments(site, kills);
        let counts = format!(
            "{kills} kills, {started} after the task had started; ledger intact, nothing left"
        );
        report(site, namespaces, began, &counts);
    });
}
