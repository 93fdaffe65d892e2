//! Finding, merging and checking a contract.

use crate::harness::{Fixture, Run, RunResult};

fn validate(yaml: impl AsRef<[u8]>) -> RunResult {
    Fixture::new().file("pinfold.yaml", yaml).run(&["validate"])
}

/// Each task's name, with whether its whole closure is safe.
fn effective(site: &Fixture) -> Vec<(String, bool)> {
    let listed = site.run(&["tasks", "--all", "--json"]).succeeded().json();
    let entry = |task: &serde_json::Value| {
        (task["name"].as_str().unwrap().to_owned(), task["effective_safe_for_agent"] == true)
    };
    listed["tasks"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn every_fault_is_reported_at_once_with_its_line_and_fix() {
    let yaml = "\
agent:
  safe_tasks: [build, tset]
tasks:
  build:
    run: make
    safe_for_agent: false
    sandbox: {netwrok: [a.test]}
  test:
    run: make test
    run: make check
    depends_on: [lint]
  lint: {run: x, after_always: [test], sandbox: {network: ['https://a.test', 'registry:nmp']}} # a comment
";
    validate(yaml)
        .exits(1)
        .says("`build` is listed as safe, but says `safe_for_agent: false`")
        .says("unknown task `tset`")
        .says("did you mean `test`?")
        .says("pinfold.yaml:7:15")
        .says("7 |     sandbox: {netwrok: [a.test]}")
        .says("did you mean `network`?")
        .says("duplicate key `run`")
        .says("a cycle: lint -> test -> lint")
        .says("no scheme")
        .says("did you mean `npm`?");
}

#[test]
fn a_run_under_an_invalid_contract_starts_nothing() {
    let site = Fixture::new();
    site.contract("tasks:\n  a: {run: touch a}\n  b: {rnu: x}\n")
        .run(&["run", "a"])
        .exits(78)
        .says("`run`");
    assert!(!site.has("a"));
}

#[test]
fn a_file_that_is_no_contract_says_so_once_and_is_not_quoted() {
    for text in ["", "just words", "- a\n- b\n", "ota:\n  - password: hunter2\n"] {
        validate(text).says("not a contract").never_says("hunter2").never_says("unknown key");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "tasks:\n  a:\n    script: |\n      echo é\n      echo two\n";
    let crlf = clean.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [clean.into(), crlf.into_bytes(), marked.into_bytes(), little, big] {
        Fixture::new()
            .file("pinfold.yaml", bytes)
            .run(&["run", "a"])
            .succeeded()
            .prints("é\ntwo\n");
    }
    validate(b"tasks:\n  a: {run: echo \xe9}\n").says("pinfold.yaml:2").says("UTF-8");
}

#[test]
fn a_message_carries_no_terminal_escape() {
    validate("tasks:\n  a: {run: x, \"\\e[2J\\u202e\": 1}\n")
        .says("unknown key")
        .never_says("\x1b")
        .never_says("\u{202e}");
    validate("tasks:\n  a: {run: x, \x1b[2J: 1}\n").says("pinfold.yaml:2").never_says("\x1b");
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let mut aliases = String::from("tasks: {}\nmetadata:\n  a0: &a0 [x, x]\n");
    aliases.extend((1..50).map(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)));
    validate(aliases).says("aliases expand");
    validate(format!("tasks: {{}}\nmetadata: {}{}", "[".repeat(100), "]".repeat(100)))
        .says("nested");
    let many = |word: &str, count| vec![word; count].join(",");
    let (paths, uses) = (many("p", 5000), many("a", 5000));
    validate(format!("artifacts: {{a: {{paths: [{paths}]}}}}\ntasks: {{t: {{run: x, requires_artifacts: [{uses}]}}}}")).says("expand to over");
    validate(format!(
        "execution: {{runtime_boundary: {{filesystem: {{protected_paths: [{paths}]}}}}}}"
    ))
    .says("more than 256");
    validate(format!("tasks: {{}}\n#{}", "x".repeat(9 << 20))).says("larger than 8 MiB");
}

#[test]
fn a_chain_may_be_ten_thousand_tasks_long() {
    let chain = |length: usize| {
        let links = (1..length).map(|n| format!("  t{n}: {{run: x, depends_on: [t{}]}}\n", n - 1));
        format!("tasks:\n  t0: {{run: exit 9}}\n{}", links.collect::<String>())
    };
    Fixture::new().contract(&chain(10_000)).run(&["run", "t9999"]).exits(9);
    validate(chain(10_001)).says("a chain of more than 10000");
}

#[test]
fn anchors_and_merge_keys_work() {
    let yaml = "tasks:\n  a: &a {run: echo $X, env: {X: one}}\n  b: {<<: *a, env: {X: two}}\n";
    Fixture::new().contract(yaml).run(&["run", "b"]).succeeded().prints("two\n");
}

#[test]
fn the_nearest_contract_is_found_but_none_above_the_repository() {
    let site = Fixture::new();
    site.file("ota.yaml", "tasks: {a: {run: echo ota}}").dir("src/deep").dir("inner/.git");
    let from = |dir| site.pinfold(&["run", "a"]).current_dir(site.path(dir)).ran();
    from("src/deep").succeeded().prints("ota\n");
    site.contract("tasks: {a: {run: pwd}}");
    from("src/deep").succeeded().prints(&format!("{}\n", site.workspace.display()));
    from("inner").exits(78).says("pinfold init");
    site.run(&["run", "a", "--file", "ota.yaml"]).succeeded().prints("ota\n");
}

#[test]
fn extends_merges_maps_and_replaces_lists() {
    let site = Fixture::new();
    let base = "agent: {safe_tasks: [a, b]}\ntasks:\n  a: {run: echo $X$Y, env: {X: x, Y: y}}\n  b: {run: x}\n";
    site.file("base/one.yaml", "extends: two.yaml").file("base/two.yaml", base);
    site.contract("extends: base/one.yaml\nagent: {safe_tasks: [a]}\ntasks: {a: {env: {Y: z}}}");
    let receipt = site.run(&["run", "a", "--agent", "--json"]).succeeded().says("xz").json();
    site.run(&["run", "b", "--agent"]).exits(77);
    let sums = site.unconfined("sha256sum pinfold.yaml base/one.yaml base/two.yaml | sha256sum");
    assert_eq!(receipt["contract_snapshot_hash"], format!("sha256:{}", &sums.stdout[..64]));
}

#[test]
fn extends_reads_only_visible_yaml_beneath_the_workspace() {
    let site = Fixture::new();
    let secret = "tasks: {a: {hunter2: 1}}";
    site.file(site.outside.join("x.yaml"), secret).file(".env", secret).file("keys/k.yaml", secret);
    site.link("out.yaml", site.outside.join("x.yaml"))
        .link("out", &site.outside)
        .link("env.yaml", ".env");
    site.unconfined("mkfifo pipe.yaml").succeeded();
    let absolute = site.outside.join("x.yaml");
    let targets =
        ["../outside/x.yaml", "out.yaml", "out/x.yaml", ".env", "env.yaml", "keys/k.yaml"];
    for target in
        targets.into_iter().chain([absolute.to_str().unwrap(), "pipe.yaml", "pinfold.yaml"])
    {
        site.contract(&format!("extends: {target}\nsandbox: {{hide: [keys]}}"));
        site.run(&["run", "a"]).exits(78).says("cannot extend").never_says("hunter2");
    }
    site.file("real.yaml", "tasks: {a: {run: echo inside}}").link("in.yaml", "real.yaml");
    site.contract("extends: in.yaml").run(&["run", "a"]).succeeded().prints("inside\n");
}

#[test]
fn a_task_is_effectively_safe_when_its_whole_closure_is_declared() {
    let site = Fixture::new();
    site.contract(
        "agent: {safe_tasks: [a, b, d]}
tasks:
  a: {run: x, depends_on: [e]}
  b: {run: x, after_failure: [c]}
  c: {run: x}
  d: {run: x, sandbox: off}
  e: {run: x, safe_for_agent: true}",
    );
    let safe: Vec<_> =
        effective(&site).into_iter().filter(|task| task.1).map(|task| task.0).collect();
    assert_eq!(safe, ["a", "e"]);
}

#[test]
fn what_is_not_run_or_enforced_is_refused_and_never_run_another_way() {
    let site = Fixture::new();
    for keys in [
        "context: box",
        "only_on: [macos]",
        "requires_services: [db]",
        "execution: {orchestrator: {ref: mise, mode: exec}}",
        "runtime_boundary: {network: {outbound_targets: [{kind: service_alias, value: db}]}}",
    ] {
        site.contract(&format!(
            "execution: {{contexts: {{box: {{backend: container}}}}}}
services: {{db: {{manager: {{kind: compose, service: db}}}}}}
tasks:
  first: {{run: touch ran}}
  a: {{run: touch ran, depends_on: [first], {keys}}}"
        ));
        let receipt = site.run(&["run", "a", "--json"]).exits(77).json();
        assert_eq!(receipt["refusal"]["reason_family"], "unsupported", "{keys}");
        assert!(!site.has("ran"), "{keys}");
    }
    site.run(&["run", "first"]).succeeded();
}

#[test]
fn the_linux_variant_and_the_native_mode_are_chosen() {
    let site = Fixture::new();
    site.contract(
        "tasks:
  a:
    run: echo base
    variants: [{when: {os: windows}, run: dir}, {when: {os: linux}, run: echo linux $M}]
    execution: {default_mode: container, modes: {native: {env: {M: native}}, container: {}}}",
    );
    site.run(&["run", "a"]).exits(77).says("--mode native");
    site.run(&["run", "a", "--mode", "native"]).succeeded().prints("linux native\n");
    site.run(&["run", "a", "--mode", "remote"]).exits(77);
}

#[test]
fn a_runtime_boundary_is_enforced_and_nothing_widens_it() {
    let site = Fixture::new();
    site.dir("out/kept").dir("src").contract(
        "execution:
  runtime_boundary:
    filesystem: {repo_root_mode: read_only, writable_paths: [out], protected_paths: [out/kept]}
tasks:
  a:
    run: touch out/a; touch src/a; touch out/kept/a; touch a
    effects: {writes: [src, out/kept]}
    sandbox: {write: [., out/kept]}",
    );
    site.run(&["run", "a"]).task_failed();
    assert_eq!(
        ["out/a", "src/a", "out/kept/a", "a"].map(|path| site.has(path)),
        [true, false, false, false]
    );
}

#[test]
fn a_workflows_boundary_lifts_no_restriction() {
    let site = Fixture::new();
    site.file("keys/a/one", "1").dir("docs").dir("out").contract(
        "sandbox: {hide: [keys], protect: [docs]}
workflows: {w: {run: {task: t}, runtime_boundary: {filesystem: {writable_paths: [keys/a, docs, out]}}}}
tasks: {t: {run: cp keys/a/one out; touch docs/a out/a}}",
    );
    site.run(&["up"]).task_failed();
    assert_eq!(["out/a", "out/one", "docs/a"].map(|path| site.has(path)), [true, false, false]);
}

#[test]
fn a_member_is_merged_over_the_root_and_runs_in_its_own_dir() {
    let site = Fixture::new();
    site.file("secret", "hunter2").file("web/ota.yaml", "tasks: {name: {env: {N: web}}}");
    site.file(
        "api/pinfold.yaml",
        "tasks: {own: {run: cat ../secret || echo x >> ../web/ota.yaml}}",
    )
    .contract(
        "workspace: {type: monorepo, members: [api, web]}
sandbox: {hide: [secret]}
tasks: {name: {run: 'echo $N ${PWD##*/}', env: {N: root}}}",
    );
    site.run(&["run", "name"]).succeeded().prints("root work\n");
    site.run(&["run", "name", "--member", "api", "--member", "web"])
        .succeeded()
        .prints("root api\nweb web\n");
    site.pinfold(&["run", "name"])
        .current_dir(site.path("web"))
        .ran()
        .succeeded()
        .prints("web web\n");
    site.run(&["run", "own", "--member", "api"]).task_failed().never_says("hunter2");
    site.run(&["run", "name", "--member", "wbe"]).exits(2).says("`web`");
    site.run(&["validate"]).succeeded();
    site.file("web/ota.yaml", "tasks: {name: {evn: {}}}").run(&["validate"]).says("web/ota.yaml:1");
}
