//! Refusals: nothing starts, and the way on is named.

use serde_json::json;

use crate::harness::Fixture;
use crate::policy::refused;

#[test]
fn a_refusal_shows_the_path_to_the_first_unsafe_task_and_lists_the_others() {
    let site = Fixture::new();
    site.contract(
        "agent: {safe_tasks: [top, middle]}
tasks:
  top: {run: 'true', depends_on: [middle], after_always: [late]}
  middle: {run: 'true', after_failure: [bad]}
  bad: {run: 'true'}
  late: {run: 'true'}
",
    );
    let refusal =
        refused(site.run(&["run", "top", "--agent", "--json"]), "unsafe_dependency_closure");
    assert_eq!(refusal["closure_path"], json!(["top", "middle", "bad"]));
    assert_eq!([&refusal["requested_task"], &refusal["blocked_task"]], ["top", "bad"]);
    assert_eq!(refusal["boundary_family"], "agent_safety_boundary");
    let ran =
        site.run(&["run", "top", "--agent"]).exits(77).prints("").says("top -> middle -> bad");
    ran.says("`late` is not declared safe for agents (pinfold.yaml:6)")
        .says("pinfold tasks --safe --use");
    site.run(&["run", "top"]).succeeded();
}

const STATES: &str = r#"
agent: {safe_tasks: ["it's safe", uses-drop, greedy], prohibited: [drop]}
tasks:
  "it's safe": {run: touch ran}
  publish: {run: 'true', instead: "it's safe", sandbox: {env: [TOKEN]}}
  deploy: {run: 'true', instead: greedy}
  greedy: {run: 'true', sandbox: {env: [TOKEN]}}
  drop: {run: 'true', instead: "it's safe"}
  uses-drop: {run: 'true', depends_on: [deploy, drop]}
"#;

#[test]
fn a_redirection_names_an_admitted_task_in_a_command_that_works() {
    let site = Fixture::new();
    let refusal = |task| {
        refused(
            site.contract(STATES).run(&["run", task, "--agent", "--json"]),
            "requested_task_not_safe",
        )
    };
    assert_eq!(refusal("deploy")["state"], "blocked");
    let redirected = refusal("publish");
    assert_eq!(redirected["state"], "redirected");
    let define = format!("pinfold() {{ {} \"$@\"; }}", crate::harness::binary().display());
    site.unconfined(&format!("{define}; {}", redirected["next"][0].as_str().unwrap())).succeeded();
    assert!(site.has("ran"));
}

#[test]
fn a_prohibited_task_outranks_other_refusals_and_offers_no_way_round() {
    let site = Fixture::new();
    for task in ["drop", "uses-drop"] {
        let refusal =
            refused(site.contract(STATES).run(&["run", task, "--agent", "--json"]), "prohibited");
        assert_eq!(
            [&refusal["state"], &refusal["blocked_task"], &refusal["next"]],
            [&json!("prohibited"), &json!("drop"), &json!([])]
        );
    }
    site.run(&["run", "drop"]).succeeded();
}

#[test]
fn what_pinfold_does_not_run_is_refused_and_not_run_another_way() {
    let site = Fixture::new();
    site.contract("execution: {preferred: container}\ntasks: {t: {run: touch ran, sandbox: {env: [TOKEN]}}}\n");
    assert_eq!(
        refused(site.run(&["run", "t", "--json"]), "unsupported")["boundary_family"],
        "runner"
    );
    assert!(!site.has("ran"));
}

/// The listing has a faster way to its answers than the gate, and must not have other answers.
#[test]
fn the_capability_profile_agrees_with_the_gate() {
    let (site, mut random) = (Fixture::new(), fastrand::Rng::with_seed(2));
    site.policy("deny: {tasks: [t3]}");
    let mut reasons = std::collections::BTreeSet::new();
    for _ in 0..5 {
        let mut contract = "agent: {prohibited: [t0]}\ntasks:\n".to_owned();
        for id in 0..12 {
            let needs: Vec<_> =
                (0..id).filter(|_| random.u8(..8) == 0).map(|to| format!("t{to}")).collect();
            let sandbox = ["off", "{env: [TOKEN]}"].get(random.usize(..10)).unwrap_or(&"{}");
            let safe = id > 0 && random.u8(..6) > 0;
            contract += &format!(
                "  t{id}: {{run: 'true', safe_for_agent: {safe}, depends_on: {needs:?}, sandbox: {sandbox}}}\n"
            );
        }
        site.contract(&contract).run(&["trust", "t11", "--yes"]).succeeded();
        for task in site.run(&["tasks", "--json"]).succeeded().json()["tasks"].as_array().unwrap() {
            let judged = site
                .run(&["run", task["name"].as_str().unwrap(), "--agent", "--dry-run", "--json"])
                .json();
            assert_eq!(
                task["use"]["agent"]["reason"], judged["refusal"]["reason_family"],
                "{task}\n{contract}"
            );
            reasons.insert(task["use"]["agent"]["reason"].to_string());
        }
    }
    assert_eq!(reasons.len(), 6, "{reasons:?}");
}
