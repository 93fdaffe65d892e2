//! `pinfold init`.

use crate::harness::{Fixture, both_backends};
use crate::toolchain_more::TOOLS;
use crate::toolchain_others::pip_mirror;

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
    site.run(&["init", "--dry-run"]).succeeded().says("exe: pnpm\n      args: [install]");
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

#[test]
fn an_autotools_project_is_generated_built_and_checked() {
    both_backends(|site| {
        let settings = "AC_INIT([a], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n";
        site.file("configure.ac", settings).file("Makefile.am", "check-local:\n\t@echo checked\n");
        site.file("Makefile", "stale:\n").run(&["init"]).succeeded();
        assert!(!site.read("pinfold.yaml").contains("stale"));
        site.run(&["run", "test", "--agent"]).succeeded().says("checked");
    });
}

#[test]
fn each_ecosystem_gets_its_own_commands_and_registry() {
    type Files<'a> = &'a [(&'a str, &'a str)];
    let projects: [(Files, &str, &[&str]); 9] = [
        (&[("Gemfile", ""), ("Rakefile", "")], "setup test", &["[exec, rake, test]", ":gem]"]),
        (&[("Gemfile", ""), (".rspec", "")], "setup test", &["[exec, rspec]"]),
        (
            &[("a.csproj", ""), ("b.sln", "")],
            "build setup test",
            &["[restore, ./b.sln]", ":nuget]"],
        ),
        (
            &[
                (
                    "composer.json",
                    r#"{"scripts": {"post-install-cmd": "x", "check": ["a", "git push"]}}"#,
                ),
                ("phpunit.xml", ""),
            ],
            "setup test",
            &["[run-script, check]", "phpunit]", ":composer]"],
        ),
        (
            &[("deno.jsonc", "// mine\r\n{\"tasks\": {\"lint\": {\"command\": \"deno lint\"},}}")],
            "lint test",
            &["[task, lint]", ":deno]"],
        ),
        (&[("package.json", "{}"), ("bun.lock", "")], "setup test", &["args: [test]", ":bun]"]),
        (&[("pom.xml", ""), ("mvnw", "")], "build test", &["exe: ./mvnw", ":maven]"]),
        (&[("meson.build", "")], "build setup test", &["[setup, build]"]),
        (&[("Makefile.PL", "")], "build setup test", &["[Makefile.PL]"]),
    ];
    for (files, safe, parts) in projects {
        let site = Fixture::new();
        files.iter().for_each(|(name, text)| _ = site.file(name, text));
        site.run(&["init"]).succeeded();
        let text = site.read("pinfold.yaml");
        assert_eq!(admitted(&site).join(" "), safe, "{text}");
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn tox_is_drafted_only_where_its_default_environment_runs_something() {
    let files = [
        ("tox.ini", "[testenv]\r\ndeps = a\r\ncommands =\r\n  lint: a\r\n\r\n  pytest\r\n", true),
        ("tox.toml", "env_run_base.commands = [['a']]", true),
        ("pyproject.toml", "tool.tox.legacy_tox_ini = '''\n  [testenv]\n  commands = a'''", true),
        ("tox.ini", "[testenv]\ncommands =\n  unit: pytest\ndeps =\n  a", false),
        ("tox.ini", "[flake8]\n[testenv:lint]\ncommands = a", false),
    ];
    for (name, text, drafted) in files {
        let site = Fixture::new();
        let ran = site.file("setup.py", "").file(name, text).run(&["init", "--dry-run"]);
        assert_eq!(ran.succeeded().stdout.contains("--notest"), drafted, "{text}");
    }
}

#[test]
fn a_ruby_project_whose_gems_are_installed_needs_no_download() {
    both_backends(|site| {
        site.file(site.home.join(".gemrc"), ":sources: [\"http://127.0.0.1:1\"]\n");
        site.file("Gemfile", "source 'http://127.0.0.1:1'\ngem 'rake'\n");
        site.file("Rakefile", "task(:test) { puts 6 * 7 }\n").run(&["init"]).succeeded();
        site.run(&["run", "test", "--agent"]).succeeded().says("42\n");
    });
}

#[test]
fn a_c_library_with_a_clib_manifest_is_not_installed_by_npm() {
    let site = Fixture::new();
    site.file("package.json", r#"{"repo": "a/b", "src": ["b.c"], "dependencies": {"a/c": "*"}}"#);
    site.file("Makefile", "test:\n\t@echo ok\n").run(&["init"]).succeeded();
    assert_eq!(admitted(&site), ["test"]);
}

/// tox starts pip with no `HOME`, and the user database then leads it to the host's.
#[test]
fn tox_installs_from_the_users_mirror_without_namespaces() {
    crate::filter::without_namespaces(|| {
        let site = Fixture::new();
        let mirror = pip_mirror(&site);
        let script = format!(
            "for w in {TOOLS}/wheels/*; do f=${{w##*/}}; d=$M/simple/$(echo ${{f%%-*}} | tr A-Z_ a-z-)
             mkdir $d; cp $w $d; echo \"<a href='$f'>$f</a>\" > $d/index.html; done"
        );
        mirror.publish(&site, &script);
        let tox = "[testenv]\nskip_install = true\ndeps = greeting\ncommands = python -c 'import greeting; print(6 * 7)'";
        site.file("setup.py", "").file("tox.ini", tox).run(&["init"]).succeeded();
        site.run(&["run", "test", "--agent"]).succeeded().says("42\n");
    });
}

#[test]
fn a_development_server_gets_its_port() {
    let site = Fixture::new();
    let scripts = [
        ("dev", "vite", Some(4001)),
        ("dev:again", "npm run dev", Some(4001)),
        ("preview", "vite preview", Some(4173)),
        ("site", "tsc && cross-env A=b next dev -p 4002", Some(4002)),
        ("start", "PORT=4003 node server.js", Some(4003)),
        ("build", "tsc -p 1 && vite build", None),
        ("test", "serve dist & playwright test", None),
        ("loop", "npm run loop", None),
    ];
    let config = "export default {server: {hmr: {port: 1}, port: 4001}}";
    let bodies = scripts.map(|(name, body, _)| format!("{name:?}: {body:?}")).join(", ");
    site.file("package.json", format!("{{\"scripts\": {{{bodies}}}}}"));
    site.file("vite.config.ts", config).run(&["init"]).succeeded();
    for (name, _, port) in scripts {
        let ran = site.run(&["run", name, "--dry-run"]);
        match port {
            Some(port) => ran.exits(77).says(&port.to_string()).says("pinfold trust"),
            None => ran.succeeded(),
        };
    }
}

#[test]
fn prettier_accepts_the_draft_with_its_own_settings_and_with_the_projects() {
    let site = Fixture::new();
    let check = format!(
        "{} init && {TOOLS}/npm/node_modules/.bin/prettier --check pinfold.yaml && rm pinfold.yaml",
        crate::harness::binary().display()
    );
    let scripts = r#"{"scripts": {"dev": "vite", "test": "x", "lint \"a\"": "x", "deploy": "x"}}"#;
    site.file("package.json", scripts).file("go.mod", "").file("CMakeLists.txt", "");
    site.file("pyproject.toml", "[project]\n[dependency-groups]\ntest = ['a; os_name == \"x\"']");
    site.run(&["init", "--dry-run"]).succeeded().never_says("prettier");
    site.unconfined(&check).succeeded();
    site.file(".prettierrc", "{singleQuote: true, tabWidth: 4, printWidth: 20}");
    site.unconfined(&check).succeeded();
    site.file("ota.yaml", "tasks:\n  setup: {run: cd web && npm ci}\n  publish: {run: x}\n");
    site.unconfined(&check).succeeded();
}
