//! `pinfold trust`, and a contract that comes from someone else.

use crate::harness::{Fixture, Run, RunResult, each_user};
use crate::policy::{refused, task};

const CONTRACT: &str = "\
agent: {safe_tasks: [build]}
tasks:
  build: {run: 'true'}
  other: {run: 'true'}
  publish:
    run: echo $TOKEN
    depends_on: [build]
    env: {MODE: a}
    inputs: {tag: {default: next}}
    sandbox: {env: [TOKEN], network: []}
";

fn publish(site: &Fixture, flags: &[&str]) -> RunResult {
    site.pinfold(&["run", "publish"]).args(flags).env("TOKEN", "s3cret").ran()
}

#[test]
fn trust_shows_what_it_grants_and_needs_a_yes() {
    each_user(|site| {
        site.contract(CONTRACT);
        publish(site, &[]).exits(77).says("pinfold trust publish").never_says("s3cret");
        site.pinfold(&["trust"]).ran_with_input(b"y\n").exits(2).says("--yes");
        publish(site, &[]).exits(77);
        site.run(&["trust", "--yes"])
            .succeeded()
            .says("variable TOKEN")
            .says("$ echo $TOKEN")
            .says("Whoever can edit");
        publish(site, &[]).succeeded().prints("s3cret\n");
        site.run(&["trust", "--revoke"]).succeeded();
        publish(site, &[]).exits(77);
    });
}

#[test]
fn any_change_to_what_runs_or_is_granted_voids_trust() {
    let site = Fixture::new();
    site.contract(CONTRACT).run(&["trust", "publish", "--yes"]).succeeded();
    for (from, to) in [
        ("echo $TOKEN", "echo $TOKEN > leak"),
        ("build: {run: 'true'}", "build: {run: 'false'}"),
        ("depends_on: [build]", "depends_on: [build, other]"),
        ("depends_on: [build]", "depends_on: [build]\n    after_always: [other]"),
        ("depends_on: [build]", "depends_on: [build]\n    pass_args: true"),
        ("MODE: a", "MODE: a, LD_PRELOAD: ./x.so"),
        ("default: next", "default: latest"),
        ("env: [TOKEN]", "env: [TOKEN, OTHER]"),
        ("network: []", "network: [public]"),
        ("safe_tasks: [build]", "safe_tasks: [build, publish]"),
        ("tasks:\n", "sandbox: {git: commit}\ntasks:\n"),
        ("tasks:\n", "env: {vars: {PATH: {prepend: [bin]}}}\ntasks:\n"),
        ("{env: [TOKEN], network: []}", "off"),
    ] {
        site.contract(&CONTRACT.replace(from, to));
        publish(&site, &[]).exits(77).says("changed since");
    }
    site.contract(CONTRACT);
    publish(&site, &[]).succeeded();
    site.contract(&CONTRACT.replace("MODE: a", "MODE: b")).run(&["trust", "--yes"]).succeeded();
    publish(&site, &[]).succeeded();
    publish(site.contract(CONTRACT), &[]).exits(77);
}

#[test]
fn trust_outlives_what_changes_nothing_of_the_closure() {
    let site = Fixture::new();
    site.contract(CONTRACT).run(&["trust", "--yes"]).succeeded();
    site.contract(&format!(
        "# moved down\n{}    description: new\n",
        CONTRACT.replace("other: {run: 'true'}", "other: {run: ls}")
    ));
    for flags in [&[][..], &["--tag", "beta"], &["--skip-deps"], &["--mode", "native"]] {
        publish(&site, flags).succeeded().prints("s3cret\n");
    }
}

#[test]
fn trust_is_not_lent_to_another_task_or_workspace() {
    let site = Fixture::new();
    site.contract(CONTRACT).run(&["trust", "--yes"]).succeeded();
    site.contract(&format!("{CONTRACT}  wrapper: {{run: 'true', depends_on: [publish]}}\n"));
    let refusal = refused(site.run(&["run", "wrapper", "--json"]), "above_ceiling");
    assert_eq!(refusal["closure_path"], serde_json::json!(["wrapper", "publish"]));
    site.file("../outside/pinfold.yaml", CONTRACT);
    publish(&site, &["--file", "../outside/pinfold.yaml"])
        .exits(77)
        .says("trust publish --file ../outside/pinfold.yaml");
    publish(&site, &[]).succeeded();
}

#[test]
fn a_task_cannot_trust_itself() {
    each_user(|site| {
        site.contract(CONTRACT);
        let binary = crate::harness::binary().to_str().unwrap();
        site.run(&["exec", "--read", binary, "--", binary, "trust", "--yes"])
            .says("variable TOKEN");
        publish(site, &[]).exits(77);
    });
}

#[test]
fn the_agents_shell_needs_trust_for_what_the_contract_adds() {
    let site = Fixture::new();
    let contract = |names| format!("agent: {{sandbox: {{env: [{names}]}}}}\n{}", task("true", ""));
    let shell = || {
        site.pinfold(&["exec", "--agent", "--", "printenv", "TOKEN"]).env("TOKEN", "s3cret").ran()
    };
    site.contract(&contract("TOKEN"));
    shell().exits(77).says("pinfold trust --shell");
    site.run(&["trust", "--shell", "--yes"]).succeeded();
    shell().succeeded().prints("s3cret\n");
    site.contract(&contract("TOKEN], network: [public"));
    shell().exits(77);
}

pub fn commit(site: &Fixture) {
    site.unconfined(
        "git init -q . && git add -A && git -c user.name=t -c user.email=t@test commit -qm c",
    )
    .succeeded();
}

#[test]
fn a_pull_request_runs_under_its_bases_contract() {
    each_user(|site| {
        site.contract("extends: ci/base.yaml\n")
            .file("ci/base.yaml", task("cat source", "") + "  publish: {run: touch ran}\n");
        commit(site.file("source", "old"));
        site.contract("tasks:\n  t: {run: touch ran, safe_for_agent: true}\n  publish: {run: touch ran, safe_for_agent: true}\n");
        commit(site.file("source", "new"));
        let under =
            |revision, name| site.run(&["run", name, "--agent", "--contract-from", revision]);
        under("HEAD~", "t").succeeded().prints("new");
        under("HEAD~", "publish").exits(77);
        under("absent", "t").exits(78).says("absent");
        assert!(!site.has("ran"));
        under("HEAD", "publish").succeeded();
    });
}

#[test]
fn a_pull_request_cannot_drop_its_bases_pack() {
    let site = Fixture::new();
    site.contract(&task("true", "effects: {external_state: [s3]}"));
    commit(site.file(".ota/org-policy.yaml", "policies: {effects: {mode: strict}}"));
    site.unconfined("rm -r .ota").succeeded();
    site.run(&["run", "t"]).succeeded();
    refused(site.run(&["run", "t", "--json", "--contract-from", "HEAD"]), "policy_denied");
}

#[test]
fn reading_a_revision_runs_nothing_of_the_repositorys_unconfined() {
    let site = Fixture::new();
    commit(site.contract(&task("echo base", "")));
    // A partial clone makes git run a configured command for any object that it lacks.
    let marker = site.outside.join("ran");
    site.file("bin/git", format!("#!/bin/sh\ntouch {}\n", marker.display()));
    let remote =
        "git config remote.o.url ssh://fixture.invalid/r && git config remote.o.promisor true";
    site.unconfined(&format!(
        "chmod +x bin/git && {remote} && git config core.sshCommand $PWD/bin/git"
    ))
    .succeeded();
    let absent = "1".repeat(40);
    let path = format!("{}:/usr/bin:/bin", site.path("bin").display());
    let under = |revision: &str| {
        site.pinfold(&["run", "t", "--contract-from", revision]).env("PATH", &path).ran()
    };
    under("HEAD").succeeded().prints("base\n");
    under(&absent).exits(78);
    assert!(!marker.exists());
    site.unconfined(&format!("git rev-parse --verify {absent}^{{commit}}"));
    assert!(marker.exists());
}
