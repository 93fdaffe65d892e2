//! Receipts and their ledger.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Fixture, Run, each_user, eventually};
use crate::policy::task;

fn ledger(site: &Fixture) -> PathBuf {
    site.home.join(".local/state/pinfold/ledger")
}

fn statuses(site: &Fixture) -> Vec<String> {
    let listed = site.run(&["receipts", "--json"]).succeeded().json();
    listed["receipts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|receipt| receipt["status"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn runs_and_refusals_are_recorded_as_they_were_reported() {
    each_user(|site| {
        site.contract(&(task("echo out", "") + "  fails: {run: exit 3}\n"));
        let run = |name| site.run(&["run", name, "--agent", "--json", "--actor", "bot"]);
        let ran = run("t").succeeded();
        assert_eq!(ran.stderr, "out\n");
        let (receipt, refusal) = (ran.json(), run("fails").exits(77).json());
        site.run(&["run", "fails"]).exits(3);
        site.run(&["run", "t", "--dry-run"]).succeeded();
        assert_eq!(statuses(site), ["failed", "blocked", "succeeded"]);
        for reported in [&receipt, &refusal] {
            let start = &reported["id"].as_str().unwrap()[..10];
            assert_eq!(
                site.run(&["receipts", "show", start, "--json"]).succeeded().json(),
                *reported
            );
        }
        assert_eq!(
            [&receipt["lane"], &receipt["actor"], &receipt["steps"][0]["probes"]["verdict"]],
            ["agent", "bot", "PASS"]
        );
        assert_eq!([&receipt["ok"], &receipt["execution_started"]], [true, true]);
        assert_eq!(receipt["refusal"], Value::Null);
        assert_eq!(receipt["steps"][0]["guarantees"].as_object().unwrap().len(), 10);
        assert_eq!(
            ledger(site).parent().unwrap().metadata().unwrap().permissions().mode() & 0o777,
            0o700
        );
        site.run(&["receipts", "verify"]).succeeded();
    });
}

#[test]
fn a_receipt_names_variables_and_holds_no_values() {
    let site = Fixture::new();
    let script = "test $TOKEN = $0";
    site.pinfold(&["exec", "--env", "TOKEN", "--", "sh", "-c", script, "s3cret"])
        .env("TOKEN", "s3cret")
        .ran()
        .succeeded();
    let stored = site.read(ledger(&site).join("000000000001.jsonl"));
    assert!(stored.contains("\"TOKEN\"") && !stored.contains("s3cret"));
}

#[test]
fn verify_finds_edits_removals_reordering_and_truncation() {
    let site = Fixture::new();
    for program in ["true", "false", "true"] {
        site.run(&["exec", "--", program]);
    }
    let segment = ledger(&site).join("000000000001.jsonl");
    let whole = site.read(&segment);
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let only = |order: &[usize]| order.iter().map(|index| lines[*index]).collect::<String>();
    for (tampered, kind) in [
        (whole.replace("\"failed\"", "\"succeeded\""), "edited"),
        (only(&[0, 1, 4, 5]), "broken"),
        (only(&[2, 3, 4, 5]), "broken"),
        (only(&[0, 1, 4, 5, 2, 3]), "broken"),
        (only(&[0, 1, 2, 3, 4, 5, 5]), "broken"),
        (only(&[0, 1, 2, 3, 4]), "truncated"),
        (whole[..whole.len() - 9].to_owned(), "truncated"),
        (String::new(), "truncated"),
    ] {
        let found =
            site.file(&segment, tampered).run(&["receipts", "verify", "--json"]).exits(1).json();
        assert_eq!(found["damage"]["kind"], kind);
    }
    site.file(&segment, whole + "{\"version\":1,\"seq")
        .run(&["receipts", "verify"])
        .succeeded()
        .says("interrupted");
    fs::remove_file(ledger(&site).join("head")).unwrap();
    site.run(&["receipts", "verify"]).exits(1);
    site.run(&["exec", "--", "true"]).exits(125).says("aside");
    site.run(&["receipts", "verify"]).exits(1);
}

#[test]
fn a_run_that_cannot_be_recorded_does_not_start() {
    each_user(|site| {
        site.contract("tasks: {t: {run: touch ran}}")
            .file("../outside/pinfold", "a file in the folder's place");
        let run = |flags: &[&str]| {
            site.pinfold(&["run", "t"]).args(flags).env("XDG_STATE_HOME", &site.outside).ran()
        };
        run(&[]).exits(125).says("nothing ran");
        run(&["--agent"]).exits(77).says("not recorded");
        assert!(!site.has("ran"));
        site.run(&["run", "t"]).succeeded();
    });
}

#[test]
fn a_killed_run_shows_as_interrupted() {
    each_user(|site| {
        let mut run =
            site.pinfold(&["exec", "--", "sh", "-c", "touch started; sleep 600"]).spawn().unwrap();
        eventually("the task starts", || site.has("started"));
        assert_eq!(statuses(site), ["running"]);
        run.kill().unwrap();
        run.wait().unwrap();
        assert_eq!(statuses(site), ["interrupted"]);
        site.run(&["receipts", "verify"]).succeeded();
    });
}

#[test]
fn killing_the_supervisor_at_any_moment_leaves_no_run_unrecorded() {
    let (site, mut random) = (Fixture::new(), fastrand::Rng::with_seed(5));
    let start = || site.pinfold(&["exec", "--", "sh", "-c", "echo >> runs"]).spawn().unwrap();
    let began = std::time::Instant::now();
    assert!(start().wait().unwrap().success());
    let whole = began.elapsed().min(Duration::from_millis(100));
    for _ in 0..100 {
        let mut run = start();
        std::thread::sleep(whole.mul_f64(random.f64()));
        run.kill().unwrap();
        run.wait().unwrap();
    }
    site.run(&["receipts", "verify"]).succeeded();
    assert!(statuses(&site).len() >= site.read("runs").len());
}

#[test]
fn concurrent_runs_lose_no_receipt_even_while_it_is_verified() {
    let site = Fixture::new();
    let start = |args: &[&str]| site.pinfold(args).stdout(Stdio::null()).spawn().unwrap();
    let commands =
        [&["exec", "--", "true"][..]; 4].into_iter().chain([&["receipts", "verify"][..]]);
    for mut run in commands.cycle().take(80).map(start).collect::<Vec<_>>() {
        assert!(run.wait().unwrap().success());
    }
    assert_eq!(statuses(&site), ["succeeded"; 64]);
    assert_eq!(site.run(&["receipts", "verify", "--json"]).succeeded().json()["records"], 128);
}

#[test]
fn pruning_keeps_the_newest_and_says_what_went() {
    let site = Fixture::new();
    for program in ["true", "true", "false"] {
        site.run(&["exec", "--", program]);
    }
    site.run(&["receipts", "prune", "--keep", "1"]).succeeded();
    site.run(&["exec", "--", "true"]).succeeded();
    assert_eq!(statuses(&site), ["succeeded", "failed"]);
    assert_eq!(site.run(&["receipts", "verify", "--json"]).succeeded().json()["pruned"], 4);
}
