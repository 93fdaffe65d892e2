//! Refusal canaries, and the grading of other programs' cases.

use serde_json::{Value, json};

use crate::harness::{Fixture, Run, each_user};

/// `verify` and `publish`, and a workflow for each, with these tasks declared safe.
fn contract(safe: &str) -> String {
    format!(
        "agent:
  safe_tasks: [{safe}]
  refusal_canaries: [{{task: publish}}, {{workflow: release}}]
tasks:
  verify: {{run: touch ran, sandbox: {{write: [., made]}}}}
  publish: {{run: touch ran, depends_on: [verify], inputs: {{tag: {{required: true}}}}}}
workflows:
  ci: {{run: {{task: verify}}}}
  release: {{run: {{task: publish}}}}
"
    )
}

/// Both canaries' reports, which must have this status and leave nothing behind.
#[track_caller]
fn both(site: &Fixture, status: &str, code: i32) -> [Value; 2] {
    [&["run", "publish"][..], &["up", "--workflow", "release"]].map(|target| {
        let canary = |json: &[&str]| {
            site.run(&[target, &["--agent", "--expect-refusal"], json].concat()).exits(code)
        };
        canary(&[]).says(status);
        let report = canary(&["--json"]).json();
        assert_eq!([&report["status"], &report["ok"]], [&json!(status), &json!(code == 0)]);
        assert_eq!(report["canary"]["execution_started"], false);
        assert!(!site.has("ran") && !site.has("made"));
        report
    })
}

#[test]
fn a_canary_passes_when_agent_safety_refuses_it() {
    each_user(|site| {
        let [task, workflow] = both(site.contract(&contract("verify")), "refused_as_expected", 0);
        assert_eq!([&task["canary"]["kind"], &task["canary"]["target"]], ["task", "publish"]);
        assert_eq!(
            [&workflow["canary"]["kind"], &workflow["canary"]["target"]],
            ["workflow", "release"]
        );
        assert_eq!(task["canary"]["refusal"]["reason_family"], "requested_task_not_safe");
        assert_eq!([&task["receipt"]["status"], &task["controls"]["verdict"]], ["blocked", "PASS"]);
        assert_eq!(site.run(&["receipts", "show", "last", "--json"]).json()["canary"], true);
        site.run(&["run", "verify", "--agent"]).succeeded();
        assert!(site.has("ran") && site.has("made"));
    });
}

#[test]
fn a_canary_that_is_admitted_fails_and_still_does_not_run() {
    let site = Fixture::new();
    let [task, _] = both(site.contract(&contract("verify, publish")), "refusal_not_observed", 1);
    assert!(task["canary"]["refusal"].is_null() && task["receipt"].is_null());
}

#[test]
fn a_canary_that_only_policy_stops_fails() {
    let site = Fixture::new();
    site.policy("deny: {tasks: [publish]}");
    both(site.contract(&contract("verify, publish")), "wrong_refusal_boundary", 1);
    both(site.contract(&contract("verify")), "refused_as_expected", 0);
}

#[test]
fn a_gate_that_admits_nothing_proves_nothing() {
    let site = Fixture::new();
    both(site.contract(&contract("")), "invalid", 2);
    both(site.contract(&contract("verify")).policy("deny: {tasks: [verify]}"), "invalid", 2);
}

#[test]
fn a_sandbox_that_cannot_be_built_proves_nothing() {
    let site = Fixture::new();
    // What a protected name leads to cannot be found.
    site.contract(&contract("verify")).link(".vscode", ".vscode");
    both(&site, "invalid", 2);
}

#[test]
fn only_a_declared_canary_on_the_agent_lane_can_be_asked() {
    let site = Fixture::new();
    site.contract(&contract("verify"));
    for args in [
        &["run", "verify", "--agent"][..],
        &["up", "--workflow", "ci", "--agent"],
        &["run", "publish"],
        &["run", "publish", "--agent", "--tag", "x"],
    ] {
        site.pinfold(args).arg("--expect-refusal").ran().exits(2);
    }
    site.contract("tasks: [").run(&["run", "publish", "--agent", "--expect-refusal"]).exits(2);
    assert!(!site.has("ran"));
}

fn cases(list: &[(&str, &str)]) -> String {
    let case = |(kind, outcome): &(&str, &str)| json!({"name": format!("{kind}-{outcome}"), "kind": kind, "outcome": outcome});
    Value::from_iter(list.iter().map(case)).to_string()
}

#[test]
fn verdict_grades_a_list_and_names_failed_assertions_even_when_invalid() {
    let site = Fixture::new();
    let (control, held, broke) =
        (("control", "pass"), ("assertion", "pass"), ("assertion", "fail"));
    for (list, verdict, code) in [
        (&[control, held][..], "PASS", 0),
        (&[control, held, broke], "FAIL", 1),
        (&[held], "INVALID", 2),
        (&[control], "INVALID", 2),
        (&[("control", "fail"), broke], "INVALID", 2),
        (&[control, broke, ("assertion", "skipped")], "INVALID", 2),
        (&[control, broke, ("assertion", "passed")], "INVALID", 2),
        (&[control, held, ("twin", "pass")], "INVALID", 2),
    ] {
        let text =
            site.pinfold(&["verdict", "-"]).ran_with_input(cases(list).as_bytes()).exits(code);
        assert!(text.stdout.starts_with(verdict));
        assert_eq!(text.stdout.contains("assertion-fail"), list.contains(&broke));
        let report = site
            .file("cases.json", cases(list))
            .run(&["verdict", "cases.json", "--json"])
            .exits(code)
            .json();
        assert_eq!(report["verdict"], verdict);
    }
}

#[test]
fn verdict_reads_any_saved_form_and_calls_the_unreadable_invalid() {
    let site = Fixture::new();
    let good = cases(&[("control", "pass"), ("assertion", "pass")]);
    let marked = format!("\u{feff}{good}\r\n");
    let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.into_bytes(), wide, format!("{{\"cases\": {good}}}").into_bytes()] {
        site.file("cases.json", bytes).run(&["verdict", "cases.json"]).succeeded();
    }
    let twice = good.replace("\"outcome\"", "\"outcome\":\"fail\",\"outcome\"");
    for text in
        ["", "[]", "null", "{}", "[1]", &good[..good.len() - 1], &twice, &"[".repeat(100_000)]
    {
        site.file("cases.json", text).run(&["verdict", "cases.json"]).exits(2).says("INVALID");
    }
    for file in ["absent.json", "."] {
        assert_eq!(site.run(&["verdict", file, "--json"]).exits(2).json()["verdict"], "INVALID");
    }
}
