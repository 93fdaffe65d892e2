//! `pinfold init`.

use crate::harness::{Fixture, both_backends};

/// The tasks that an agent may run, after checking that the gate admits each with no trust.
fn admitted(site: &Fixture) -> Vec<String> {
    let listed = site.run(&["tasks", "--safe", "--json"]).succeeded().json();
    let names = listed["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["name"].as_str().unwrap().to_owned());
    names
        .inspect(|name| drop(site.run(&["run", name, "--agent", "--dry-run"]).succeeded()))
        .collect()
}

#[test]
fn package_scripts_become_tasks_and_only_ordinary_work_is_safe() {
    let site = Fixture::new();
    let scripts = r#"{"scripts": {"pretest": "x", "test": "x", "build": "tsc && npm publish", "deploy": "x",
        "lint: $(a) \"b\" #": "x", "--version": "x", "test\nagent: {}": "x"}}"#;
    site.file("package.json", format!("\u{feff}{scripts}")).file("package-lock.json", "{}");
    site.run(&["init"]).succeeded().says("pinfold run test --agent");
    assert_eq!(admitted(&site), ["lint: $(a) \"b\" #", "setup", "test"]);
    site.run(&["run", "build", "--agent"]).exits(77);
    let text = site.read("pinfold.yaml");
    assert!(text.contains("args: [ci]") && text.contains("- task: deploy"), "{text}");
}

#[test]
fn a_pnpm_workspace_with_no_lock_file_is_installed_by_pnpm() {
    let site = Fixture::new();
    site.file("package.json", "{}");
    site.run(&["init", "--dry-run"]).succeeded().says("registry:npm");
    site.file("pnpm-workspace.yaml", "packages: [a]");
    site.run(&["init", "--dry-run"]).succeeded().says("{exe: pnpm, args: [install]}");
}

#[test]
fn every_kind_of_project_gets_tasks_and_names_do_not_collide() {
    let site = Fixture::new();
    site.file("Cargo.toml", "")
        .file("go.mod", "")
        .file("justfile", "x := 'a:b'\nfmt:\n  x\nneeds arg:\n  x\n");
    site.file(
        "pyproject.toml",
        "[project.optional-dependencies]\ntests = []\n[dependency-groups]\ntests = ['a>=1']",
    );
    site.run(&["init"]).succeeded();
    let wanted =
        "build fmt go:build go:lint go:setup go:test lint python:setup python:test setup test venv";
    assert_eq!(admitted(&site).join(" "), wanted);
    assert!(site.read("pinfold.yaml").contains(r#"-e, ".[tests]", "a>=1", pytest"#));
}

#[test]
fn an_extra_that_lists_pytest_is_installed_whatever_its_name() {
    let site = Fixture::new();
    site.file(
        "pyproject.toml",
        "[project.optional-dependencies]\nall = ['pytest >= 8']\ndocs = ['x']",
    );
    site.run(&["init", "--dry-run"]).succeeded().says(r#"".[all]""#);
    assert!(!site.has("pinfold.yaml"));
}

#[test]
fn a_makefile_is_read_without_being_run_and_its_targets_work() {
    let site = Fixture::new();
    site.file("Makefile", "X := $(shell touch parsed)\nURL = a:b\n.PHONY: test\ntest: a.o\n\t@echo ok\na.o:\ninstall:\n\tx\n");
    site.run(&["init"]).succeeded();
    assert!(!site.has("parsed"));
    site.run(&["run", "test", "--agent"]).succeeded().prints("ok\n");
    site.run(&["run", "install", "--agent"]).exits(77);
}

#[test]
fn an_ota_contract_gets_only_additions() {
    let site = Fixture::new();
    site.file(
        "ota.yaml",
        "tasks:\n  setup: {run: cd web && npm ci, safe_for_agent: true}\n  publish: {run: x}\n",
    );
    site.run(&["init"]).succeeded();
    let text = site.read("pinfold.yaml");
    assert!(
        ["extends: ota.yaml", "registry:npm", "- task: publish"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(admitted(&site), ["setup"]);
}

#[test]
fn nothing_is_overwritten_or_written_through_a_link() {
    let site = Fixture::new();
    site.contract("mine").run(&["init"]).exits(2).says("exists");
    assert_eq!(site.read("pinfold.yaml"), "mine");
    let site = Fixture::new();
    site.link("pinfold.yaml", site.outside.join("x")).run(&["init"]).exits(2);
    assert!(!site.has(site.outside.join("x")));
    let site = Fixture::new();
    site.file("package.json", "{").run(&["init"]).exits(78).says("package.json");
    assert!(!site.has("pinfold.yaml"));
}

#[test]
fn a_cmake_project_is_built_and_judged_by_its_tests() {
    both_backends(|site| {
        let project = "cmake_minimum_required(VERSION 3.20)\nproject(a NONE)\nenable_testing()\n\
                       add_custom_target(made ALL touch made)\n";
        site.file("CMakeLists.txt", project).file(".env", "A=b\n");
        site.run(&["init"]).succeeded().says("pinfold run test --agent");
        let empty = site.run(&["run", "test", "--agent"]);
        empty.exits(8).says("No tests were found");
        site.file("CMakeLists.txt", format!("{project}add_test(NAME a COMMAND test -e made)\n"));
        site.run(&["run", "test", "--agent"]).succeeded().says("100% tests passed");
    });
}
