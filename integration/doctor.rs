//! `pinfold doctor`: the host by live probes, then the contract's readiness.

use serde_json::Value;

use crate::filter::{answering, without_namespaces};
use crate::harness::{Fixture, Run, each_user, lacks_namespaces};

fn findings(report: &Value, severity: &str) -> String {
    let all = report["findings"].as_array().unwrap().iter();
    let chosen = all.filter(|finding| finding["severity"] == severity);
    chosen.map(|finding| format!("{} {}\n", finding["summary"], finding["fix"])).collect()
}

fn tool(site: &Fixture, name: &str, script: &str) {
    site.file(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    site.unconfined("chmod +x bin/*").succeeded();
}

#[test]
fn with_no_contract_every_guarantee_is_probed_in_both_tiers() {
    let examine = |site: &Fixture| {
        let report = site.run(&["doctor", "--json"]).succeeded().json();
        let guarantees = report["host"]["guarantees"].as_array().unwrap();
        assert_eq!(guarantees.iter().filter(|one| one["probes"] == "PASS").count(), 10);
        assert!(report["contract"].is_null());
        (guarantees[9]["mechanism"].clone(), findings(&report, "warning"))
    };
    each_user(|site| {
        if site.namespaces {
            assert_eq!(examine(site), ("own PID 1".into(), String::new()));
        }
        let (cleanup, warnings) = without_namespaces(|| examine(site));
        assert!(cleanup == "a monitor in its own signal scope" && warnings.contains("stricter"));
        site.pinfold(&["doctor"]).current_dir(&site.home).ran().succeeded().says("Ready");
    });
}

#[test]
fn a_missing_guarantee_is_a_finding_until_it_is_waived() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    answering(&[(libc::SYS_seccomp, None)], libc::ENOSYS, || {
        let site = Fixture::new();
        site.contract("checks: [{name: c, kind: precondition, run: touch out/ran}]\n").dir("out");
        site.run(&["doctor"]).exits(1).says("MISSING").says("--waive syscalls").says("not tried");
        assert!(!site.has("out/ran"));
        site.run(&["doctor", "--waive", "syscalls", "--waive", "sockets"])
            .succeeded()
            .says("is waived");
        assert!(site.has("out/ran"));
    });
}

#[test]
fn a_dead_layer_is_never_ready() {
    answering(&[(libc::SYS_landlock_restrict_self, None)], 0, || {
        let ran = Fixture::new().run(&["doctor"]).says("did not pass").says("Not ready");
        assert_ne!(ran.code, 0);
    });
}

#[test]
fn tools_are_asked_inside_a_sandbox_and_compared() {
    each_user(|site| {
        tool(site, "good", "touch mark ../outside/mark 2>&-; echo good 2.4.1");
        tool(site, "old", "echo v1.0.0 >&2");
        let head = "env: {vars: {PATH: {prepend: [bin]}}}\nruntimes: {python: '>=3'}\n";
        site.contract(&format!("{head}tools: {{good: '2.4', spare: {{required: false}}}}\n"));
        site.run(&["doctor"])
            .succeeded()
            .says("good 2.4.1 fits")
            .says("warning: no task can find `spare`");
        assert!(!site.has("mark") && !site.has("../outside/mark"));
        site.unconfined("bin/good").succeeded();
        assert!(site.has("mark") && site.has("../outside/mark"));

        site.contract(&format!("{head}tools: {{old: '>=2', absent: '*'}}\n"));
        let errors = findings(&site.run(&["doctor", "--json"]).exits(1).json(), "error");
        assert!(errors.contains("old is 1.0.0") && errors.contains("find `absent`"), "{errors}");
    });
}

#[test]
fn variables_are_judged_and_never_shown() {
    let site = Fixture::new();
    site.file("settings.txt", "FILED=hunter2\n").contract(
        "env:\n  sources: [{kind: dotenv, path: settings.txt}]\n  \
         vars: {FILED: {required: true}, TOKEN: {required: true}, MODE: {allowed: [a, b]}}\n",
    );
    let doctor = |variables: &[(&str, &str)]| {
        site.pinfold(&["doctor"]).envs(variables.iter().copied()).ran().never_says("hunter2")
    };
    doctor(&[]).exits(1).says("error: TOKEN").never_says("error: FILED");
    doctor(&[("TOKEN", "hunter2"), ("MODE", "hunter2")]).exits(1).says("use one of: a, b");
    doctor(&[("TOKEN", "hunter2"), ("MODE", "a")]).succeeded();
}

#[test]
fn checks_run_confined_and_only_within_the_ceiling() {
    let site = Fixture::new();
    site.file("../outside/secret", "hunter2");
    let check = |keys: &str| {
        site.contract(&format!("checks: [{{name: c, kind: precondition, {keys}}}]\n"));
        site.run(&["doctor"]).never_says("hunter2")
    };
    check("run: 'true'").succeeded().says("`c` holds");
    check("run: cat ../outside/secret").exits(1).says("`c` failed");
    check("run: 'false', severity: warn").succeeded().says("warning: the check `c` failed");
    check("run: touch ../outside/mark, sandbox: off").says("`c` was not run");
    assert!(!site.has("../outside/mark"));
}

#[test]
fn trust_and_canaries_are_findings_with_their_fix() {
    let site = Fixture::new();
    let contract = |safe: &str| {
        site.contract(&format!(
            "agent: {{safe_tasks: [{safe}], refusal_canaries: [{{task: publish}}]}}\n\
             tasks:\n  test: {{run: 'true', sandbox: {{env: [TOKEN]}}}}\n  publish: {{run: 'true'}}\n"
        ))
    };
    contract("test").run(&["doctor"]).exits(1).says("fix: run `pinfold trust`");
    site.run(&["trust", "--yes"]).succeeded();
    site.run(&["doctor"]).succeeded().says("task `publish` is refused");
    contract("test, publish").run(&["doctor"]).exits(1).says("the gate admits it");
}

#[test]
fn a_task_with_hosts_is_a_finding_only_with_no_namespaces_and_no_listener() {
    let site = Fixture::new();
    site.contract("tasks: {fetch: {run: 'true', sandbox: {network: [example.com]}}}\n");
    site.run(&["doctor"]).succeeded();
    let doctor = || without_namespaces(|| site.run(&["doctor"]));
    doctor().succeeded().says("sockets made by the supervisor");
    let ran = crate::filter::answering(&[crate::no_listener::NO_LISTENER], libc::EBUSY, doctor);
    ran.exits(1).says("`fetch`").says("--waive network");
}

#[test]
fn a_faulty_contract_is_a_finding_and_an_absent_file_teaches_nothing() {
    let site = Fixture::new();
    site.contract("tasks: {t: {run: 'true', sandbx: {}}}\n");
    site.run(&["doctor"]).exits(1).says("cleanup").says("did you mean `sandbox`?");
    site.run(&["doctor", "--file", "absent.yaml"]).exits(2);
}
