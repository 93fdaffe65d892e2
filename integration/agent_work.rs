//! A scripted agent does a day's work in a Rust and a Python repository: as one confined program,
//! and as separate calls through a host's hook.

use std::process::Command;

use crate::harness::{Fixture, Run, User};
use crate::hook::AgentHost;
use crate::toolchain_others::pip_mirror;
use crate::toolchain_rust::Rust;

#[derive(Clone, Copy)]
enum Way {
    Shell,
    Hook,
}

/// Each way, and each user once.
fn each_way(test: impl Fn(&Fixture, Way)) {
    test(&Fixture::of(User::Ordinary), Way::Shell);
    test(&Fixture::of(User::Root), Way::Hook);
}

/// Commits the fixture, has the agent do `steps` and commit, and returns the files of its commit.
fn work(site: &Fixture, way: Way, equip: impl Fn(Command) -> Command, steps: &[&str]) -> String {
    site.file(site.home.join(".gitconfig"), "[user]\nname = Ada\nemail = ada@example.test\n");
    site.unconfined("git init -q && git add -A && git commit -qm start").succeeded();
    let steps = [steps, &["git add -A && git commit -qm 'Do the work'"]].concat();
    match way {
        Way::Shell => {
            let words = ["exec", "--agent", "--", "bash", "-ec", &steps.join("\n")];
            equip(site.pinfold(&words)).ran().succeeded();
        }
        Way::Hook => {
            let host = AgentHost::install(site, "claude");
            steps.iter().for_each(|step| drop(equip(host.start(step)).ran().succeeded()));
        }
    }
    site.unconfined("git fsck && git status --porcelain").succeeded().prints("");
    site.unconfined("git show --name-only --format='%an: %s'").succeeded().stdout
}

#[test]
fn an_agent_edits_adds_a_crate_tests_and_commits() {
    each_way(|site, way| {
        let rust = Rust::new(site);
        site.file(".gitignore", "target\n").contract(
            "agent:\n  safe_tasks: [test]\n  sandbox: {git: commit, network: ['registry:cargo']}\n\
             tasks:\n  test: {run: cargo run --offline}\n",
        );
        let steps = [
            "sed -i s/first::/itoa::/ src/main.rs",
            "cargo add --registry m itoa && sed -i 's/, registry = \"m\"//' Cargo.toml",
            "cargo test -- --nocapture | grep 'itoa 1.0.0'",
            "pinfold run test | grep 'itoa 1.0.0'",
        ];
        let committed = work(site, way, |command| rust.with_rustup(command), &steps);
        assert_eq!(committed, "Ada: Do the work\n\nCargo.lock\nCargo.toml\nsrc/main.rs\n");
    });
}

#[test]
fn an_agent_held_to_writable_paths_still_builds_and_tests() {
    each_way(|site, way| {
        let rust = Rust::new(site);
        site.file(".gitignore", "target\n");
        site.contract("agent: {writable_paths: [src], sandbox: {git: commit}}\ntasks: {test: {run: cargo test}}");
        rust.on_host("cargo fetch");
        let steps = [
            "echo '// edited' > src/new && cat src/main.rs >> src/new && mv src/new src/main.rs",
            "if echo >> Cargo.toml; then exit 9; fi",
            "cargo test -- --nocapture | grep 'first 1.0.0'",
        ];
        let committed = work(site, way, |command| rust.with_rustup(command), &steps);
        assert_eq!(committed, "Ada: Do the work\n\nsrc/main.rs\n");
    });
}

#[test]
fn an_agent_edits_adds_a_python_package_tests_and_commits() {
    each_way(|site, way| {
        pip_mirror(site);
        let test =
            "import unittest, app\nclass T(unittest.TestCase):\n  def test(self): app.lib.main()\n";
        site.file("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = []\n")
            .file("app.py", "import missing as lib\n")
            .file("test_app.py", test)
            .file(".gitignore", ".venv\n__pycache__\n")
            .contract(
                "agent:\n  safe_tasks: [add]\n  protected_paths: [uv.lock]\n  sandbox: {git: commit}\n\
                 tasks:\n  add:\n    command: {exe: uv, args: [add]}\n    pass_args: true\n    \
                 effects: {writes: [uv.lock]}\n    sandbox: {network: ['registry:uv']}\n",
            );
        let steps = [
            "sed -i s/missing/greeting/ app.py",
            "if .venv/bin/python -m unittest; then exit 9; fi",
            "pinfold run add -- greeting",
            ".venv/bin/python -m unittest | grep 'hello from greeting'",
        ];
        let committed = work(site, way, |command| command, &steps);
        assert_eq!(committed, "Ada: Do the work\n\napp.py\npyproject.toml\nuv.lock\n");
    });
}
