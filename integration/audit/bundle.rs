//! A bundle of receipts, verified where there is no ledger.

use serde_json::Value;

use crate::harness::{Fixture, RunResult};

/// A bundle of one run and two refusals, and its newest hash.
fn exported(runner: &Fixture, flags: &[&str]) -> (Value, String) {
    runner.contract("tasks: {'##[é\u{202e}': {run: 'true'}}");
    for lane in [&[][..], &["--agent"], &["--agent"]] {
        runner.run(&[&["run", "##[é\u{202e}"], lane].concat());
    }
    let head =
        runner.run(&["receipts", "verify", "--json"]).json()["head"].as_str().unwrap().to_owned();
    (runner.run(&[&["receipts", "export"], flags].concat()).succeeded().says(&head).json(), head)
}

fn verify(bundle: &Value, flags: &[&str]) -> RunResult {
    let elsewhere = Fixture::new();
    elsewhere.file("b.json", format!("\u{feff}{bundle:#}").replace('\n', "\r\n"));
    elsewhere.run(&[&["receipts", "verify", "b.json"], flags].concat())
}

#[test]
fn a_bundle_verifies_elsewhere_even_when_it_was_reformatted() {
    let runner = Fixture::new();
    let (bundle, head) = exported(&runner, &[]);
    verify(&bundle, &[]).succeeded().says("4 records").says("not signed");
    verify(&bundle, &["--head", &head]).succeeded().never_says("not signed");

    runner.run(&["receipts", "export", "--last", "2", "-o", "last.json"]).succeeded();
    let last = serde_json::from_str(&runner.read("last.json")).unwrap();
    verify(&last, &["--head", &head]).succeeded().says("2 records, after 2");
}

#[test]
fn any_change_to_a_bundle_is_found() {
    let (bundle, head) = exported(&Fixture::new(), &[]);
    let changed = |change: fn(&mut Vec<Value>)| {
        let mut bundle = bundle.clone();
        change(bundle["records"].as_array_mut().unwrap());
        verify(&bundle, &[]).exits(1)
    };
    changed(|all| all[2] = all[2].as_str().unwrap().replace("blocked", "failed").into())
        .says("edited");
    changed(|all| all.swap(1, 2)).says("does not follow");
    changed(|all| drop(all.remove(0))).says("does not follow");
    changed(|all| all.truncate(3)).says("cut off");
    changed(Vec::clear).says("cut off");

    let (forged, _) = exported(&Fixture::new(), &[]);
    verify(&forged, &[]).succeeded();
    verify(&forged, &["--head", &head]).exits(1).says("expected hash");
    verify(&serde_json::json!({"ok": true}), &[]).exits(2).says("b.json");
}

#[test]
fn an_empty_or_damaged_ledger_is_not_exported() {
    let runner = Fixture::new();
    runner.run(&["receipts", "export"]).exits(2).says("no receipts");
    exported(&runner, &[]);
    runner.unconfined("sed -i 2d ~/.local/state/pinfold/ledger/*.jsonl").succeeded();
    runner.run(&["receipts", "export"]).exits(1).says("damaged").prints("");
}
