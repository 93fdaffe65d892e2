//! `diff` between git revisions.

use crate::harness::{Fixture, RunResult, each_user};

const OTA: &str =
    "agent: {safe_tasks: [test]}\ntasks:\n  test: {run: npm test}\n  ship: {run: id}\n";
const PACKAGE: &str = r#"{"scripts": {"test": "npm run unit", "unit": "jest", "other": "id"}}"#;
const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm x";

fn repository(site: &Fixture, files: &[(&str, &str)]) {
    for (path, content) in files {
        site.file(path, content);
    }
    site.unconfined(&format!("git init -q -b main && {COMMIT} && git checkout -qb work"))
        .succeeded();
}

/// Commits one changed file on top of `main`, and compares the two with `main` checked out.
fn propose(site: &Fixture, path: &str, content: &str) -> RunResult {
    site.unconfined("git checkout -qB work main").succeeded();
    site.file(path, content).unconfined(&format!("{COMMIT} && git checkout -q main")).succeeded();
    site.run(&["diff", "main", "work"])
}

#[test]
fn discovery_is_repeated_and_package_scripts_are_followed() {
    each_user(|site| {
        repository(site, &[("ota.yaml", OTA), ("package.json", PACKAGE)]);
        let nearer = "extends: ota.yaml\nagent: {safe_tasks: [test, ship]}\n";
        propose(site, "pinfold.yaml", nearer).exits(1).says("Agents can now run it: `id`");
        propose(site, "pinfold.yaml", "extends: ota.yaml\n").succeeded();
        propose(site, "package.json", &PACKAGE.replace("jest", "curl x")).exits(1).says("`unit`");
        propose(site, "package.json", &PACKAGE.replace("other", "pretest"))
            .exits(1)
            .says("`pretest`");
        propose(site, "package.json", &PACKAGE.replace("id", "ls")).succeeded();
    });
}

#[test]
fn an_edit_to_an_extended_file_a_member_or_the_organisations_policy_is_seen() {
    let site = Fixture::new();
    let pack = "policies: {sandbox: {filesystem: {protected_paths: [lock]}}}\n";
    let root = "extends: base/ota.yaml\nworkspace: {type: monorepo, members: [app]}\n";
    let member = "tasks:\n  own: {run: id}\n";
    repository(
        &site,
        &[
            ("pinfold.yaml", root),
            ("base/ota.yaml", OTA),
            ("app/ota.yaml", member),
            (".ota/org-policy.yaml", pack),
        ],
    );
    let online = OTA.replace("run: id", "run: id, effects: {network: true}");
    propose(&site, "base/ota.yaml", &online).exits(1).says("base/ota.yaml:4").says("`public`");
    propose(&site, "app/ota.yaml", &member.replace("id", "id, safe_for_agent: true"))
        .exits(1)
        .says("`app/own`");
    propose(&site, ".ota/org-policy.yaml", &pack.replace("lock", "x"))
        .exits(1)
        .says("Can write `lock`");
    propose(&site, "README", "words").succeeded();
}

#[test]
fn the_working_tree_is_a_side_and_a_file_cannot_pose_as_a_revision() {
    let site = Fixture::new();
    repository(&site, &[("README", "no contract yet")]);
    site.contract(OTA).file("main/pinfold.yaml", OTA);
    site.run(&["diff", "main", "."]).exits(1).says("Agents can now run it: `npm test`");
    site.run(&["diff", "./main", "."]).succeeded();
    site.run(&["diff", "absent", "."]).exits(2).says("Fetch that revision");
}
