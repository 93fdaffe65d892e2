//! What runs before and after what, and what the gate sees of it.

use crate::harness::{Fixture, each_user};

/// A contract whose tasks each print their own name. An entry is a name, then any other keys.
fn echoing(tasks: &[(&str, &str)]) -> Fixture {
    let line = |(name, keys): &(&str, &str)| {
        let has_body = keys.contains("run:") || keys.contains("aggregate:");
        let body = if has_body { String::new() } else { format!("run: echo {name}, ") };
        format!("  {name}: {{{body}{keys}}}\n")
    };
    let site = Fixture::new();
    site.contract(&format!("tasks:\n{}", tasks.iter().map(line).collect::<String>()));
    site
}

#[test]
fn an_unsafe_task_behind_any_edge_refuses_the_whole_closure() {
    let target = "{service: {task: last}, activation: {mode: ensure_ready}}";
    let edges = [
        "run: touch middle, depends_on: [last]".to_owned(),
        "aggregate: {tasks: [first, last]}".to_owned(),
        "run: touch middle, after_success: [last]".to_owned(),
        "run: touch middle, after_failure: [last]".to_owned(),
        "run: touch middle, after_always: [last]".to_owned(),
        "run: touch middle, execution: {modes: {native: {depends_on: [last]}}}".to_owned(),
        "run: touch middle, variants: [{when: {os: linux}, depends_on: [last]}]".to_owned(),
        format!("run: touch middle, targets: {{api: {target}}}"),
    ];
    let contract = |edge: &str, phase: &str, safe: &str| {
        let serves = "; exec python3 -m http.server 8123, runtime: {kind: service, listeners: {web: {tcp: 8123}}}";
        let last = if edge.contains("targets") { serves } else { "" };
        format!(
            "agent: {{safe_tasks: [root, first, middle{safe}]}}
checks: [{{name: c, kind: precondition, run: touch check}}, {{name: w, run: touch when}}]
services: {{s: {{start: touch service}}}}
workflows: {{default: w, w: {{{phase}}}}}
tasks:
  root: {{run: touch root, depends_on: [first, middle], requires_services: [s], when: {{checks: [w]}}}}
  first: {{run: touch first}}
  middle: {{{edge}}}
  last: {{run: touch last{last}}}"
        )
    };
    let phases = ["prepare", "setup", "run", "attach"].map(|phase| {
        let other = if phase == "setup" { "prepare" } else { "setup" };
        (
            "run: touch middle",
            format!("{other}: {{task: root}}, {phase}: {{task: last}}"),
            &["up"][..],
        )
    });
    let tasks = edges
        .iter()
        .map(|edge| (edge.as_str(), "run: {task: root}".to_owned(), &["run", "root"][..]));
    for (edge, phase, command) in tasks.chain(phases) {
        let site = Fixture::new();
        let command = [command, &["--agent", "--json"]].concat();
        let receipt = site.contract(&contract(edge, &phase, "")).run(&command).exits(77).json();
        assert_eq!(receipt["refusal"]["blocked_task"], "last", "{edge} {phase}");
        assert_eq!(site.unconfined("ls").stdout, "pinfold.yaml\n", "{edge} {phase}");
        site.contract(&contract(edge, &phase, ", last")).run(&command).succeeded();
        assert!(["root", "first", "service", "when"].iter().all(|marker| site.has(marker)));
    }
}

#[test]
fn dependencies_run_once_in_order_and_the_first_failure_stops_the_rest() {
    let site = echoing(&[
        ("a", ""),
        ("b", "depends_on: [a]"),
        ("c", "depends_on: [b, a]"),
        ("bad", "run: exit 7"),
        ("d", "depends_on: [a, bad, b], after_always: [c]"),
    ]);
    site.run(&["run", "c"]).succeeded().prints("a\nb\nc\n");
    site.run(&["run", "c", "--skip-deps"]).succeeded().prints("c\n");
    site.run(&["run", "a", "--skip-deps"]).exits(2);
    site.run(&["run", "d"]).exits(7).prints("a\n");
}

#[test]
fn a_member_or_hook_that_has_run_runs_again() {
    let site = echoing(&[
        ("build", ""),
        ("test", "depends_on: [build]"),
        ("once", "aggregate: {tasks: [build, test]}"),
        ("twice", "aggregate: {tasks: [test, build]}"),
        ("hooked", "depends_on: [test], after_success: [test]"),
    ]);
    site.run(&["run", "once"]).succeeded().prints("build\ntest\n");
    site.run(&["run", "twice"]).succeeded().prints("build\ntest\nbuild\n");
    site.run(&["run", "hooked"]).succeeded().prints("build\ntest\nhooked\nbuild\ntest\n");
}

#[test]
fn every_hook_runs_and_the_body_decides_the_code_before_them() {
    let hooks = "after_success: [broken, yes], after_failure: [broken, no], after_always: [always]";
    let site = echoing(&[
        ("yes", ""),
        ("no", ""),
        ("always", ""),
        ("broken", "run: exit 4"),
        ("good", hooks),
        ("bad", &format!("run: exit 3, {hooks}")),
    ]);
    site.run(&["run", "good"]).exits(4).prints("good\nyes\nalways\n");
    site.run(&["run", "bad"]).exits(3).prints("no\nalways\n");
}

#[test]
fn a_when_check_skips_a_task_and_a_required_check_fails_it() {
    let site = Fixture::new();
    site.contract(
        "checks:
  - {name: flag, kind: file, path: flag, expect: file}
  - {name: loud, kind: precondition, run: echo noise; test -e flag}
  - {name: slow, kind: precondition, run: sleep 60, timeout: 50}
  - {name: advice, kind: precondition, severity: warn, run: exit 1}
tasks:
  other: {run: echo other}
  maybe: {run: echo maybe, when: {checks: [flag]}, depends_on: [other], after_always: [other]}
  late: {run: echo late, when: {checks: [slow]}}
  needs: {run: echo needs, requirements: {checks: [advice, loud]}}",
    );
    site.run(&["run", "maybe"]).succeeded().prints("").says("skipped");
    site.run(&["run", "late"]).succeeded().prints("");
    site.run(&["run", "needs"]).exits(1).prints("").says("noise");
    site.file("flag", "");
    site.run(&["run", "maybe"]).succeeded().prints("other\nmaybe\nother\n");
    site.run(&["run", "needs"]).succeeded().prints("needs\n").never_says("noise");
}

#[test]
fn a_check_is_confined_like_a_task() {
    each_user(|site| {
        let outside = site.outside.join("x");
        site.contract(&format!(
            "checks: [{{name: c, run: touch inside {}}}]\ntasks: {{a: {{run: x, when: {{checks: [c]}}}}}}",
            outside.display()
        ));
        site.run(&["run", "a"]).succeeded();
        assert!(site.has("inside") && !site.has(outside));
    });
}

#[test]
fn checks_see_changed_files_and_env_files() {
    let site = Fixture::new();
    site.file("src/a", "1").file("app.env", "URL=http://u:p@localhost:1/x\n").contract(
        "checks:
  - {name: changed, kind: changed_files, changed_files: {paths: ['src/**']}}
  - {name: remote, kind: env, env: {path: app.env, assertions: [{key: URL, url_host: {policy: not_loopback}}]}}
tasks:
  a: {run: echo a, when: {checks: [changed]}}
  b: {run: echo b, when: {checks: [remote]}}",
    );
    site.unconfined("git init -q && git add . && git -c user.name=n -c user.email=e commit -qm m")
        .succeeded();
    site.run(&["run", "a"]).succeeded().prints("");
    site.run(&["run", "b"]).succeeded().prints("");
    site.file("src/a", "2").file("app.env", "URL=http://db.test/x\n");
    site.run(&["run", "a"]).succeeded().prints("a\n");
    site.run(&["run", "b"]).succeeded().prints("b\n");
}

#[test]
fn a_native_prerequisite_is_checked_for_linux_only() {
    let site = Fixture::new();
    site.contract(
        "checks: [{name: mac, kind: precondition, run: exit 1}, {name: linux, kind: precondition, run: test -e cc}]
native_prerequisites: {cc: {platforms: {linux: {check: linux}, macos: {check: mac}}}}
tasks:
  setup:
    run: echo setup
    requirements: {any_of: [{native: [cc]}, {when: {backend: container}, tools: {cc: '*'}}]}",
    );
    site.run(&["up"]).exits(1).prints("");
    site.file("cc", "").run(&["up"]).succeeded().prints("setup\n");
}

#[test]
fn up_runs_the_phases_in_order() {
    let site = Fixture::new();
    site.contract(
        "checks: [{name: pre, kind: precondition, run: echo pre >> log}, {name: post, run: echo post >> log}]
env: {profiles: {ci: {env: {P: run}}}}
workflows:
  default: main
  main:
    env: {profile: ci}
    prepare: {action: {kind: ensure_directory, path: made}}
    run: {task: work}
    readiness: {checks: [post]}
  bare: {run: {task: other}}
tasks:
  setup: {run: test -d made && echo setup >> log}
  work: {run: echo $P >> log, depends_on: [setup]}
  other: {run: echo other > log}",
    );
    site.run(&["up"]).succeeded();
    assert_eq!(site.read("log"), "pre\nsetup\nrun\npost\n");
    site.run(&["up", "--workflow", "bare"]).succeeded();
    assert_eq!(site.read("log"), "other\n");
}

#[test]
fn jobs_run_independent_tasks_together_and_name_each_line() {
    // Each of the two can end only while the other runs.
    let meet = |me, you| {
        format!(
            "depends_on: [first], run: 'printf {me}-; touch {me}; until [ -e {you} ]; do sleep 0.01; done; echo done'"
        )
    };
    let site = echoing(&[
        ("first", ""),
        ("a", &meet("a", "b")),
        ("b", &meet("b", "a")),
        ("last", "depends_on: [a, b]"),
    ]);
    let ran = site.run(&["run", "last", "-j", "2"]).succeeded();
    let mut lines: Vec<_> = ran.stdout.lines().collect();
    lines[1..3].sort_unstable();
    assert_eq!(lines, ["[first] first", "[a] a-done", "[b] b-done", "[last] last"]);
}

#[test]
fn no_more_tasks_run_at_once_than_jobs() {
    let names: Vec<_> = (0..8).map(|n| format!("t{n}")).collect();
    let all = format!("aggregate: {{tasks: [{}]}}", names.join(", "));
    let mut tasks: Vec<_> = names
        .iter()
        .map(|name| (name.as_str(), "run: echo + >> log; sleep 0.05; echo - >> log"))
        .collect();
    tasks.push(("all", &all));
    let site = echoing(&tasks);
    site.run(&["run", "all", "-j", "3"]).succeeded();
    let log = site.read("log");
    let running = log.lines().scan(0, |count, line| {
        *count += if line == "+" { 1 } else { -1 };
        Some(*count)
    });
    assert!(running.max().unwrap() <= 3 && log.lines().count() == 16, "{log}");
}

#[test]
fn after_a_failure_among_jobs_only_hooks_start() {
    let site = echoing(&[
        ("bad", "run: 'until [ -e slow ]; do sleep 0.01; done; exit 5', after_always: [tidy]"),
        ("tidy", "run: touch tidied"),
        ("slow", "run: 'touch slow; until [ -e tidied ]; do sleep 0.01; done; echo finished'"),
        ("next", "depends_on: [slow]"),
        ("all", "aggregate: {tasks: [next, bad]}"),
    ]);
    site.run(&["run", "all", "-j", "2"]).exits(5).prints("[slow] finished\n");
}
