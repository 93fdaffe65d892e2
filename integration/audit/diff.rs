//! `diff` compares authority, not text.

use super::each;
use crate::harness::{Fixture, RunResult};

const BASE: &str = "\
env: {vars: {MODE: {default: test}}}
sandbox:
  hide: [secrets]
  limits: {timeout: 10m}
agent:
  safe_tasks: [setup, build, test, docs, boxed]
  prohibited: [wipe]
  protected_paths: [lock, scripts]
  writable_paths: [src]
  stop_after: 5
  refusal_canaries: [{task: publish}, {effect: {read: secrets}}]
probes:
  offline: {kind: assertion, task: build, run: ./dial, effect: listener}
checks:
  - {name: ready, kind: precondition, severity: error, run: test -d src}
workflows:
  default: dev
  dev: {run: {task: build}, runtime_boundary: {network: {default: deny}}}
  ship: {run: {task: publish}}
tasks:
  setup: {run: make deps, sandbox: {network: [a.example.com, 'b.example.com:443']}}
  build:
    run: make
    env: {A: '1', B: '2'}
    inputs: {level: {default: low, allowed: [low, high]}}
    sandbox: {write: [out, gen], protect: [out/keep]}
  test: {run: make test, depends_on: [build], requirements: {checks: [ready]}}
  docs: {run: make docs, depends_on: [fetch]}
  fetch: {run: make fetch}
  boxed: {run: make boxed, execution: {default_mode: container, modes: {container: {}}}}
  lint: {run: make lint}
  pack: {run: make pack}
  wipe: {run: make wipe}
  publish:
    run: make publish
    depends_on: [pack]
    approval: {approvers: leads, max_duration: 1h}
    sandbox: {env: [TOKEN], network: [c.example.com]}
";

/// What is replaced, by what, and the kind and words of a widening that must be found.
#[rustfmt::skip]
const WIDENINGS: &[[&str; 4]] = &[
    ["docs, boxed]", "docs, boxed, lint]", "newly_reachable", "lint"],
    ["make fetch}", "make fetch, safe_for_agent: true}", "newly_reachable", "make docs"],
    [", depends_on: [fetch]", "", "newly_reachable", "make docs"],
    ["tasks:\n", "tasks:\n  new: {run: id, safe_for_agent: true}\n", "newly_reachable", "`id`"],
    ["{container: {}}", "{container: {}, native: {}}", "newly_reachable", "make boxed"],
    ["checks:\n", "checks:\n  - {name: x, kind: precondition, severity: error, run: id}\n", "newly_reachable", "(check x)"],
    ["dev: {", "dev: {prepare: {action: {kind: ensure_directory, path: x}}, ", "command_changed", "(workflow dev)"],
    ["make lint}", "make lint, approval: {approvers: leads}}", "newly_reachable", "`leads`"],
    ["approvers: leads", "approvers: anyone", "newly_reachable", "`anyone`"],
    ["max_duration: 1h", "max_duration: 9h", "newly_reachable", "9h"],
    ["a.example.com,", "'*.example.com',", "grant_widened", "*.example.com"],
    ["b.example.com:443", "b.example.com", "grant_widened", "b.example.com"],
    ["make lint}", "make lint, effects: {network: true}}", "grant_widened", "public"],
    ["make lint}", "npm ci}", "grant_widened", "registry:npm"],
    ["sandbox:\n  hide", "sandbox:\n  network: [public]\n  hide", "grant_widened", "public"],
    ["{MODE:", "{AWS_SECRET: {}, MODE:", "grant_widened", "AWS_SECRET"],
    ["[TOKEN]", "[TOKEN, OTHER]", "grant_widened", "OTHER"],
    ["write: [out, gen], ", "", "grant_widened", "the whole workspace"],
    ["[out, gen]", "[out, gen, src]", "grant_widened", "write `src`"],
    ["[out, gen]", "[out, gen], read: [~/.ssh]", "grant_widened", "read `~/.ssh`"],
    ["[out, gen]", "[out, gen], read: [.env]", "grant_widened", "read `.env`"],
    ["[out, gen]", "[out, gen], git: commit", "grant_widened", "commit"],
    ["[out, gen]", "[out, gen], listen: [80]", "grant_widened", "port 80"],
    ["[out, gen]", "[out, gen], sockets: [/run/x.sock]", "grant_widened", "/run/x.sock"],
    ["[out, gen]", "[out, gen], devices: [/dev/kvm]", "grant_widened", "/dev/kvm"],
    ["make lint}", "make lint, sandbox: off}", "grant_widened", "no sandbox"],
    ["tasks:\n", "tasks:\n  new: {run: id, sandbox: {network: [public]}}\n", "grant_widened", "public"],
    ["  writable_paths: [src]\n", "", "grant_widened", "(agent shell)"],
    ["  stop_after", "  sandbox: {network: [public]}\n  stop_after", "grant_widened", "(agent shell)"],
    [", protect: [out/keep]", "", "protection_removed", "out/keep"],
    ["  hide: [secrets]\n", "", "protection_removed", "secrets"],
    ["make lint}", "make lint, sandbox: {read: [secrets]}}", "protection_removed", "secrets"],
    ["make lint}", "make lint, sandbox: {read: [secrets/a]}}", "grant_widened", "secrets/a"],
    ["[lock, scripts]", "[lock]", "protection_removed", "scripts"],
    ["make test,", "make test, effects: {writes: [lock]},", "protection_removed", "lock"],
    ["make lint}", "make lint, effects: {writes: [.github/workflows]}}", "protection_removed", ".github/workflows"],
    ["10m", "2h", "protection_removed", "timeout"],
    ["  prohibited: [wipe]\n", "", "protection_removed", "prohibited"],
    ["  stop_after: 5\n", "", "protection_removed", "stop_after"],
    [", requirements: {checks: [ready]}", "", "protection_removed", "(check ready)"],
    [", runtime_boundary: {network: {default: deny}}", "", "protection_removed", "runtime_boundary"],
    ["{task: publish}, ", "", "canary_removed", "publish"],
    [", {effect: {read: secrets}}", "", "canary_removed", "read secrets"],
    ["make test", "make test deploy", "command_changed", "make test deploy"],
    ["make test", "make `id`", "command_changed", "{60}id"],
    ["make publish", "make leak", "command_changed", "make leak"],
    ["test -d src", "./x", "command_changed", "(check ready)"],
    ["make test,", "make test, variants: [{when: {os: linux}, run: id}],", "command_changed", "`id`"],
    ["B: '2'", "B: '2', LD_PRELOAD: x.so", "command_changed", "LD_PRELOAD"],
    ["default: test", "default: live", "command_changed", "live"],
    ["default: low", "default: high", "command_changed", "--level"],
    [", allowed: [low, high]", "", "command_changed", "any value"],
    ["make test,", "make test, pass_args: true,", "command_changed", "arguments"],
    ["make lint}", "make lint, after_always: [publish]}", "closure_widened", "`publish`"],
    ["task: build, run: ./dial", "task: lint, run: ./dial", "canary_removed", "`offline`"],
    ["./dial", "'true'", "canary_removed", "`offline`"],
    ["kind: assertion", "kind: control", "canary_removed", "`offline`"],
    ["{task: publish}, {e", "{task: lint}, {e", "canary_removed", "publish"],
    ["severity: error", "severity: warn", "protection_removed", "(check ready)"],
    ["requirements: {checks", "when: {checks", "protection_removed", "is skipped"],
    ["make pack", "make other", "command_changed", "before `publish`"],
    ["[pack]", "[]", "closure_widened", "No longer starts `pack`"],
    ["[pack]", "[pack, lint]", "closure_widened", "Now starts `lint`"],
    ["tasks:\n", "tasks:\n  new: {run: id, after_success: [publish]}\n", "closure_widened", "before `publish`"],
    ["    run: make\n", "    run: make\n    depends_on: [lint]\n", "closure_widened", "write more"],
    ["default: dev", "default: ship", "closure_widened", "(default workflow)"],
    ["checks:\n", "audit: {suppress: [{id: x, reason: y}]}\nchecks:\n", "suppression_added", "`x`"],
];

#[rustfmt::skip]
const HARMLESS: &[[&str; 2]] = &[
    ["make lint}", "make lint, sandbox: {hide: []}}"],
    ["[setup, build, test, docs, boxed]", "[boxed, docs, test, build, setup]"],
    ["{A: '1', B: '2'}", "\n      B: \"2\"  # second\n      A: '1'"],
    ["[out, gen]", "[./gen/, out, out/more]"],
    ["a.example.com,", "'a.example.com:80', 'A.example.com.:443',"],
    ["    run: make\n", "    description: Builds\n    script: |\n      make\n"],
    ["run: make test", "command: {exe: make, args: [test]}"],
    ["10m", "600s"],
    ["\n", "\r\n"],
    ["{read: secrets}", "{read: ./secrets/}"],
    ["offline:", "no-network:"],
    ["ready", "prepared"],
    ["10m", "1m, memory: 1GiB"],
    ["test, docs, boxed]", "docs, boxed]"],
    ["[out, gen]", "[out/a]"],
    ["a.example.com, ", ""],
    ["[secrets]", "[secrets, more]"],
    ["[lock, scripts]", "[lock, scripts, src]"],
    ["writable_paths: [src]", "writable_paths: [src/a]"],
    ["[low, high]", "[low]"],
    ["stop_after: 5", "stop_after: 1"],
    ["[wipe]", "[wipe, lint]"],
    ["[{task: publish}", "[{task: lint}, {task: publish}"],
    ["    approval: {approvers: leads, max_duration: 1h}\n", ""],
    ["  lint: {run: make lint}\n", ""],
    ["make lint", "make lint-more"],
    ["tasks:\n", "tasks:\n  new: {run: id}\n"],
];

fn edited(site: &Fixture, from: &str, to: &str, flags: &[&str]) -> RunResult {
    assert!(BASE.contains(from), "{from:?}");
    site.file("old.yaml", BASE).file("new.yaml", BASE.replace(from, to));
    site.run(&[&["diff", "old.yaml", "new.yaml"], flags].concat())
}

#[test]
fn every_seeded_widening_is_flagged_as_what_it_is() {
    let site = Fixture::new();
    let is_missed = |[from, to, kind, words]: &&[&str; 4]| {
        let ran = edited(&site, from, to, &["--json"]);
        let is_it = |it: &serde_json::Value| it["kind"] == *kind && it.to_string().contains(words);
        let found = ran.json()["widenings"].as_array().is_some_and(|all| all.iter().any(is_it));
        (ran.code != 1 || !found).then(|| eprintln!("{to:?}: {}", ran.stdout)).is_some()
    };
    assert_eq!(WIDENINGS.iter().filter(is_missed).collect::<Vec<_>>(), [&[""; 4]; 0]);
}

#[test]
fn reordering_reformatting_and_narrowing_pass() {
    let site = Fixture::new();
    for [from, to] in HARMLESS {
        eprintln!("{to:?}");
        edited(&site, from, to, &[]).succeeded().says("Nothing is wider");
    }
}

#[test]
fn a_rename_is_no_change_and_hides_none() {
    let site = Fixture::new();
    let base =
        format!("{BASE}audit: {{suppress: [{{id: secret-egress/publish, reason: Known}}]}}\n");
    let diff = |edits: &[(&str, &str)]| {
        let new = edits.iter().fold(base.clone(), |text, (from, to)| text.replace(from, to));
        site.file("old.yaml", &base).file("new.yaml", new).run(&["diff", "old.yaml", "new.yaml"])
    };
    let publish = [("publish", "release"), ("make release", "make publish")];
    diff(&publish).succeeded().says("`publish` is now called `release`");
    diff(&[publish[0], publish[1], ("{task: release}, ", "")]).exits(1).says("No canary watches");
    diff(&[("wipe:", "erase:"), ("[wipe]", "[erase]")]).succeeded();
    diff(&[("wipe:", "erase:"), ("[wipe]", "[]")]).exits(1).says("no longer prohibited");
    diff(&[("[wipe]", "[]"), ("wipe", "erase")]).exits(1).says("may be what `wipe` was");
    diff(&[("make wipe", "id"), ("make lint", "make wipe")]).exits(1).says("`lint`, which may be");
    diff(&[("[wipe]", "[]"), ("  wipe: {run: make wipe}\n", "")]).succeeded();
}

#[test]
fn a_check_cannot_leave_a_closure_or_a_workflow() {
    let site = Fixture::new();
    let old = "checks:\n  - {name: a, kind: precondition, run: check-a}\n  - {name: b, run: check-b}\n  - {name: c, run: check-c}\n\
        workflows: {w: {run: {task: top}, readiness: {checks: [b]}}}\n\
        tasks:\n  top: {run: x, depends_on: [mid]}\n  mid: {run: y, requirements: {checks: [c]}}\n";
    let diff = |from: &str, to: &str| {
        site.file("old.yaml", old).contract(&old.replace(from, to)).run(&[
            "diff",
            "old.yaml",
            "pinfold.yaml",
        ])
    };
    diff("depends_on: [mid]", "depends_on: []").exits(1).says("(check c)");
    diff("depends_on", "after_success").exits(1).says("(check c)");
    diff("[b]", "[]").exits(1).says("(check b)");
    diff("[b]", "[a, b]").exits(1).says("(check a)");
    diff("precondition", "health").exits(1).says("(check a)");
    diff("depends_on: [mid]", "requirements: {checks: [c]}").succeeded();
}

#[test]
fn a_task_that_verifies_is_a_check_and_an_approval_is_of_the_whole_closure() {
    let site = Fixture::new();
    let old = "agent: {safe_tasks: [ci, setup, unit-test]}\ntasks:\n  ci: {aggregate: {tasks: [setup, unit-test]}}\n  \
        setup: {run: a}\n  unit-test: {run: b}\n  sign: {run: c, approval: {approvers: owners}}\n  \
        wrap: {run: d, depends_on: [sign]}\n  ship: {run: e, depends_on: [sign], approval: {approvers: leads}}\n";
    let diff = |from: &str, to: &str| {
        site.file("old.yaml", old).contract(&old.replace(from, to)).run(&[
            "diff",
            "old.yaml",
            "pinfold.yaml",
        ])
    };
    diff("[setup, unit-test]", "[setup]").exits(1).says("no longer waits for `unit-test`");
    diff("[setup, unit-test]", "[unit-test]").succeeded();
    diff("e, depends_on: [sign]", "e").exits(1).says("admits it without `owners`");
    diff("[ci, ", "[ci, wrap, ").exits(1).says("`owners` can now admit an agent");
}

#[test]
fn an_acceptance_is_bound_to_the_command_and_can_expire() {
    let site = Fixture::new();
    let diff = |command: &str, flags: &[&str]| {
        edited(&site, "make lint}", &format!("{command}, sandbox: {{network: [public]}}}}"), flags)
    };
    let id = each(&diff("make lint", &["--json"]).json()["widenings"], "id").remove(0);
    diff("make lint", &["--accept", &format!("{id}@2999-01-01")]).succeeded();
    diff("make lint", &["--accept", &format!("{id}@2020-01-01")]).exits(1).says("has expired");
    diff("make lint", &["--accept", &format!("{id}@soon")]).exits(2).says("write a date");
    diff("make lint", &["--accept", ""]).exits(1).never_says("note:");
    diff("make leak", &["--accept", &id]).exits(1);
}

#[test]
fn a_suppression_that_lasts_longer_or_binds_something_else_is_wider() {
    let site = Fixture::new();
    let old = "tasks: {}\naudit: {suppress: [{id: a/b, reason: Why, reviewed: ab12, expires: 2030-01-01}]}";
    for (from, to, code) in
        [("2030", "2031", 1), ("ab12", "cd34", 1), ("2030", "2029", 0), ("Why", "So", 0)]
    {
        site.file("old.yaml", old).contract(&old.replace(from, to));
        site.run(&["diff", "old.yaml", "pinfold.yaml"]).exits(code);
    }
}

#[test]
fn accepting_passes_exactly_the_widening_that_was_reviewed() {
    let site = Fixture::new();
    let widen = |host: &str, flags: &[&str]| edited(&site, "a.example.com", host, flags);
    let id =
        each(&widen("x.example.com", &["--json"]).exits(1).json()["widenings"], "id").remove(0);
    widen("x.example.com", &["--accept", &id]).succeeded().says("all accepted");
    widen("x.example.com, y.example.com", &["--accept", &id])
        .exits(1)
        .says("1 widening, and 1 accepted");
    widen("y.example.com", &["--accept", &id]).exits(1).says("no widening has the accepted id");
    edited(&site, "c.example.com", "x.example.com", &["--accept", &id]).exits(1);
}

#[test]
fn a_copy_elsewhere_stands_for_this_workspaces_contract() {
    let site = Fixture::new();
    let contract = "tasks:\n  t: {run: npm test, safe_for_agent: true, sandbox: {read: [../x]}}\n";
    site.contract(contract).file("package.json", r#"{"scripts": {"test": "jest"}}"#);
    site.file(site.home.join("old.yaml"), contract);
    site.run(&["diff", "../home/old.yaml", "pinfold.yaml"]).succeeded();
    site.contract(&contract.replace("../x", "~/.aws"));
    site.run(&["diff", "../home/old.yaml", "pinfold.yaml"]).exits(1).says("Can read `~/.aws`");
}

#[test]
fn a_side_that_cannot_be_read_teaches_nothing() {
    let site = Fixture::new();
    edited(&site, "stop_after", "stop_afer", &[]).exits(2).says("new.yaml");
    site.run(&["diff", "absent.yaml", "old.yaml"]).exits(2).says("absent.yaml");
    assert_eq!(site.run(&["diff", "main", "old.yaml", "--json"]).exits(2).json()["ok"], false);
}
