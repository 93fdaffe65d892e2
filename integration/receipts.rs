//! Receipts and their ledger.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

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

#[test]
fn a_receipt_says_what_code_ran_under_what_policy_and_grants() {
    let site = Fixture::new();
    let receipt = |dir: &str| {
        site.pinfold(&["run", "t", "--json"]).current_dir(site.path(dir)).ran().succeeded().json()
    };
    let contract = "tasks: {t: {run: 'true', sandbox: {write: [out], hide: [keys], env: [TZ]}}}";
    site.contract(contract).file("app/pinfold.yaml", contract);
    let bare = receipt(".");
    assert_eq!(bare["pinfold_version"], env!("CARGO_PKG_VERSION"));
    assert!(bare["source_commit"].is_null() && bare["policy_hash"].is_null());
    let grants = json!({"env": ["TZ"], "hide": ["keys"], "read": ["."], "write": ["out"]});
    assert_eq!(bare["steps"][0]["grants"], grants);

    crate::trust::commit(&site);
    for (change, dir) in [
        ("true", "."),
        ("true", "app"),
        ("git pack-refs --all", "."),
        (
            "git worktree add -qb side ../outside/side && cd ../outside/side && commit",
            "../outside/side",
        ),
        ("git pack-refs --all", "../outside/side"),
        ("git checkout -q --detach && commit", "."),
    ] {
        let commit =
            "commit() { git -c user.name=a -c user.email=a@a.test commit --allow-empty -qm $PWD; }";
        let script = format!("{commit}; ({change}) && git -C {dir} rev-parse HEAD");
        let head = site.unconfined(&script).succeeded().stdout;
        assert_eq!(receipt(dir)["source_commit"], head.trim(), "{change}");
    }

    site.policy("deny: {env: [A]}");
    let sum = site.unconfined("sha256sum ~/.config/pinfold/policy.yaml").stdout;
    assert_eq!(receipt(".")["policy_hash"], format!("sha256:{}", &sum[..64]));
    site.file(".ota/org-policy.yaml", "policies: {}");
    assert_ne!(receipt(".")["policy_hash"], format!("sha256:{}", &sum[..64]));
}

#[test]
fn receipts_are_picked_by_workspace_task_and_date_and_the_selection_verifies() {
    let site = Fixture::new();
    let contract = "tasks: {a: {run: 'true'}, b: {run: 'true', depends_on: [a]}, c: {run: 'true'}}";
    site.contract(contract).file("../outside/other/pinfold.yaml", contract);
    let runs =
        [(".", "a"), ("../outside/other", "a"), (".", "b"), (".", "c")].map(|(dir, name)| {
            site.pinfold(&["run", name, "--json"])
                .current_dir(site.path(dir))
                .ran()
                .succeeded()
                .json()
        });
    let started = |run: usize| runs[run]["started_at"].as_str().unwrap();
    let cases: [(&[&str], &[usize]); 6] = [
        (&["--workspace", "."], &[0, 2, 3]),
        (&["--workspace", "../outside"], &[1]),
        (&["--task", "a", "--workspace", "."], &[0, 2]),
        (&["--since", started(1), "--until", started(3)], &[1, 2]),
        (&["--since", &started(0)[..10], "--until", &started(3)[..10]], &[0, 1, 2, 3]),
        (&["--since", "1d", "--task", "c"], &[3]),
    ];
    for (flags, wanted) in cases {
        let wanted = Vec::from_iter(wanted.iter().map(|run| runs[*run]["id"].clone()));
        let listed = site.run(&[&["receipts", "--json"], flags].concat()).succeeded().json();
        let listed = listed["receipts"].as_array().unwrap().iter().rev();
        assert_eq!(Vec::from_iter(listed.map(|it| it["id"].clone())), wanted, "{flags:?}");

        let exported = site.run(&[&["receipts", "export"], flags].concat()).succeeded();
        let bundle = exported.json();
        let id = |line: &Value| {
            serde_json::from_str::<Value>(line.as_str().unwrap()).unwrap()["receipt"]["id"].take()
        };
        assert_eq!(Vec::from_iter(bundle["records"].as_array().unwrap().iter().map(id)), wanted);
        let head = exported.stderr.split_whitespace().last().unwrap();
        let verify = |bundle: &Value| {
            site.file("../outside/bundle", bundle.to_string());
            site.run(&["receipts", "verify", "../outside/bundle", "--head", head])
        };
        verify(&bundle).succeeded().says("picked by");
        let (mut shorter, mut relabelled) = (bundle.clone(), bundle);
        shorter["records"].as_array_mut().unwrap().remove(0);
        shorter["count"] = (wanted.len() - 1).into();
        relabelled["filter"]["task"] = "other".into();
        verify(&shorter).exits(1);
        verify(&relabelled).exits(1);
    }
    site.run(&["receipts", "export", "--until", "2001-01-01"]).exits(2).says("no receipts");
    site.run(&["receipts", "--since", "2027-13-01"]).exits(2).says("2027-01-31");
    site.run(&["receipts", "--until", "9999-12-31"]).succeeded();
    site.run(&["receipts", "--task", "a", "prune"]).exits(2);
}
