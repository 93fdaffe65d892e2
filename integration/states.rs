//! The four states that a refusal can leave an agent in.

use serde_json::{Value, json};

use crate::agent_shell::receipts_of;
use crate::harness::{Fixture, each_user};

const CONTRACT: &str = r#"
agent:
  safe_tasks: [verify]
  prohibited: [wipe]
  stop_after: 4
  refusal_canaries: [{task: manual}]
tasks:
  verify: {run: touch verified}
  wipe: {run: touch ran, instead: verify}
  publish:
    run: touch ran
    inputs: {to: {required: true}}
    instead: verify
    approval: {approvers: release, max_duration: 20m}
  deploy: {run: touch ran, instead: verify}
  manual: {run: touch ran}
"#;

fn refusal(site: &Fixture, task: &str) -> Value {
    site.run(&["run", task, "--agent", "--actor", "bot", "--json"]).exits(77).json()["refusal"]
        .take()
}

#[test]
fn each_state_has_its_next_and_its_boundary_in_the_ledger() {
    each_user(|site| {
        site.contract(CONTRACT);
        let (safety, verify) = ("agent_safety_boundary", "pinfold run verify --agent");
        let request = "pinfold request publish --to TO --reason REASON --duration 20m";
        for (task, state, boundary, next) in [
            ("wipe", "prohibited", safety, json!([])),
            ("publish", "blocked", safety, json!([request, verify])),
            ("deploy", "redirected", safety, json!([verify])),
            ("manual", "blocked", safety, json!(["pinfold tasks --safe --use"])),
            ("verify", "stopped", "actor_limit", json!(["pinfold resume bot"])),
        ] {
            let refusal = refusal(site, task);
            let found = [&refusal["state"], &refusal["boundary_family"], &refusal["next"]];
            assert_eq!(found, [&json!(state), &json!(boundary), &next], "{task}");
            assert_eq!(refusal["cause"].is_string(), state == "stopped");
            assert_eq!(receipts_of(site, task)[0]["refusal"], refusal);
        }
        assert!(!site.has("ran") && !site.has("verified"));
    });
}

#[test]
fn a_stopped_actor_stays_stopped_until_it_is_resumed() {
    let site = &Fixture::new();
    site.contract(&CONTRACT.replace("stop_after: 4", "stop_after: 1"));
    let as_bot = |words: &str| {
        site.run(&Vec::from_iter(["--actor", "bot"].into_iter().chain(words.split(' '))))
    };
    let request = "request publish --to all --reason why --duration 1m";
    as_bot("run manual --agent --expect-refusal").succeeded();
    as_bot("run manual --agent --dry-run").exits(77);
    as_bot(request).succeeded();
    as_bot("run verify --agent").succeeded();

    as_bot("run manual --agent").exits(77).says("`bot` is stopped");
    site.contract(CONTRACT);
    for words in ["run verify --agent", "exec --agent -- true", request] {
        as_bot(words).exits(77).says("too_many_refusals");
    }
    as_bot("run manual --agent --expect-refusal").succeeded();
    as_bot("run verify").succeeded();
    site.run(&["run", "verify", "--agent", "--actor", "another"]).succeeded();

    site.run(&["resume", "bot"]).succeeded();
    as_bot("run verify --agent").succeeded();
}

#[test]
fn the_operator_stops_an_actor_by_hand_with_or_without_a_contract() {
    each_user(|site| {
        let touch =
            |actor, file| site.run(&["exec", "--agent", "--actor", actor, "--", "touch", file]);
        site.run(&["stop", "bot", "--reason", "it loops"]).succeeded().says("pinfold resume bot");
        touch("bot", "early").exits(77).says("it loops");
        site.run(&["receipts"]).says("stop bot");
        touch("another", "other").succeeded();
        site.contract(&CONTRACT.replace("  stop_after: 4\n", ""));
        assert_eq!(refusal(site, "verify")["state"], "stopped");
        assert!(!site.has("early") && !site.has("verified"));
        site.run(&["resume", "bot"]).succeeded();
        touch("bot", "late").succeeded();
        assert!(site.has("other") && site.has("late"));
    });
}

#[test]
fn a_policy_stops_an_actor_at_its_first_denial() {
    let site = &Fixture::new();
    site.contract(
        "agent: {safe_tasks: [a, b]}\ntasks: {a: {run: touch ran}, b: {run: id}, c: {run: id}}",
    );
    let as_bot =
        |words: &[&str]| site.run(&[&["run", "--agent", "--actor", "bot"], words].concat());
    site.policy("deny: {tasks: [b]}");
    as_bot(&["b"]).exits(77).never_says("stopped");
    site.policy("deny: {tasks: [b]}\nstop_on: [policy_denied]");
    as_bot(&["c"]).exits(77).never_says("stopped");
    as_bot(&["b", "--dry-run"]).exits(77).never_says("stopped");
    as_bot(&["b"]).exits(77).says("`bot` is stopped");
    site.policy("version: 1");
    as_bot(&["a"]).exits(77).says("`stop_on` has `policy_denied`");
    assert!(!site.has("ran"));
    site.run(&["resume", "bot"]).succeeded();
    as_bot(&["a"]).succeeded();
    site.policy("stop_on: [denied]").run(&["run", "a"]).exits(78).says("policy_denied");
}
