//! `diff` between git revisions.

use crate::harness::{Fixture, Run, RunResult, each_user};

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

#[test]
fn a_hidden_or_protected_folder_cannot_be_moved_away() {
    let site = Fixture::new();
    let contract =
        "sandbox: {hide: [keys]}\nagent: {protected_paths: ['*.lock']}\ntasks: {t: {run: id}}";
    repository(
        &site,
        &[("pinfold.yaml", contract), ("keys/a/one", "1"), ("a.lock", "2"), ("src/b", "3")],
    );
    let after = |script: &str| {
        site.unconfined(&format!("git checkout -qB work main && {script}")).succeeded();
        let on_disk = site.run(&["diff", "main", "."]);
        site.unconfined(COMMIT).succeeded();
        site.run(&["diff", "main", "work"]).exits(on_disk.code)
    };
    after("mv keys src/keys").exits(1).says("`keys/a/one` is now `src/keys/a/one`");
    after("mv keys/a/one other").exits(1).says("kept hidden");
    after("mv keys/a/one . && echo 2 >> one").exits(1);
    after("mv a.lock a.txt").exits(1).says("kept protected");
    after("mv keys/a keys/b && mv a.lock src && mv src/b c").succeeded();
    after("rm -r keys && echo 4 > new").succeeded();
}

#[test]
fn a_contract_in_a_subfolder_is_reported_when_new_and_compared_when_changed() {
    let site = Fixture::new();
    let root = format!("{OTA}workspace: {{type: monorepo, members: [app]}}\n");
    repository(
        &site,
        &[("ota.yaml", &root), ("app/ota.yaml", "tasks: {}"), ("tool/ota.yaml", OTA)],
    );
    propose(&site, "src/deep/pinfold.yaml", "tasks: {}")
        .exits(1)
        .says("`src/deep/pinfold.yaml` is new");
    propose(&site, "ota.yaml", OTA).exits(1).says("`app/ota.yaml` is no longer a member");
    propose(&site, "tool/ota.yaml", &format!("# Words\n{OTA}")).succeeded();
    for file in ["tool/ota.yaml", "tool/pinfold.yaml"] {
        propose(&site, file, &OTA.replace("[test]", "[test, ship]"))
            .exits(1)
            .says("`tool/ship`")
            .says(file);
    }
    site.file("lib/ota.yaml", OTA)
        .run(&["diff", "main", "."])
        .exits(1)
        .says("`lib/ota.yaml` is new");
}

#[test]
fn scripts_and_recipes_that_run_before_a_secret_are_compared() {
    let site = Fixture::new();
    let contract = "tasks:\n  build: {run: make}\n  other: {run: ./other.sh}\n  \
        ship: {run: python3 ship.py, depends_on: [build], sandbox: {secrets: [T@a.test]}}\n";
    let makefile = "all:\n\t./gen.sh\nlint:\n\tid\n";
    let scripts = ["gen.sh", "other.sh", "ship.py"].map(|name| (name, "a\nb\n"));
    repository(
        &site,
        &[&[("pinfold.yaml", contract), ("Makefile", makefile)], &scripts[..]].concat(),
    );
    propose(&site, "gen.sh", "c").exits(1).says("`gen.sh`").says("before `ship`");
    propose(&site, "ship.py", "c").exits(1).says("`ship.py`");
    propose(&site, "Makefile", &makefile.replace("all:", "all: lint"))
        .exits(1)
        .says("recipe `lint`");
    propose(&site, "Makefile", &makefile.replace("id", "ls")).succeeded();
    propose(&site, "gen.sh", "a\r\nb\r\n").succeeded();
    propose(&site, "other.sh", "c").succeeded();
}

#[test]
fn a_clone_that_borrows_its_objects_can_be_compared() {
    crate::harness::each_backend(|site| {
        repository(site, &[("ota.yaml", OTA)]);
        propose(site, "ota.yaml", &OTA.replace("[test]", "[test, ship]")).exits(1);
        let clones = "git clone -q --shared . ../outside/a && git clone -q --shared ../outside/a ../outside/b";
        site.unconfined(&format!("git checkout -q work && {clones}")).succeeded();
        let mut diff = site.pinfold(&["diff", "HEAD~", "HEAD"]);
        diff.current_dir(site.outside.join("b")).ran().exits(1).says("Agents can now run it: `id`");
    });
}

#[test]
fn settings_that_steer_a_task_with_a_secret_and_a_probes_script_are_compared() {
    let site = Fixture::new();
    let contract = "probes: {p: {kind: assertion, run: ./dial.sh, effect: listener}}\n\
        tasks: {ship: {run: npm ci && make, env_files: [a.cfg], sandbox: {secrets: [T@a.test]}}}";
    let makefile = "all: more\n\tid\ninclude mk/*.mk\n";
    let others = ["dial.sh", "a.cfg", ".npmrc", "mk/a.mk"].map(|name| (name, "A=1\n"));
    repository(
        &site,
        &[&[("pinfold.yaml", contract), ("Makefile", makefile)], &others[..]].concat(),
    );
    for file in ["a.cfg", ".npmrc"] {
        propose(&site, file, "A=2").exits(1).says(&format!("The file `{file}`"));
    }
    propose(&site, "dial.sh", "exit 0").exits(1).says("The probe `p`");
    for line in ["SHELL = ./x", "X := $(shell ./x)", "export NODE_OPTIONS = x", "more: ; ./x"] {
        propose(&site, "mk/b.mk", line).exits(1).says("of `Makefile` is new");
    }
    propose(&site, "mk/b.mk", "# Words\nB = 1\nclean: ; rm a").succeeded();
}
