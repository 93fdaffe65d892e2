//! What a task is given: inputs, arguments, variables and the files that the contract names.

use crate::harness::{Fixture, Run, each_user};

#[test]
fn inputs_reach_the_requested_task_only_and_stay_text() {
    let site = Fixture::new();
    site.contract(
        r#"tasks:
  first: {run: echo $OTA_INPUT_BASE_URL, inputs: {base_url: {default: own}}}
  a:
    run: echo "$OTA_INPUT_BASE_URL" $OTA_INPUT_LEVEL
    depends_on: [first]
    inputs: {base_url: {required: true}, level: {default: low, allowed: [low, high]}}"#,
    );
    site.run(&["run", "a", "--base-url", "$(touch x); `y`"])
        .succeeded()
        .prints("own\n$(touch x); `y` low\n");
    site.run(&["run", "first", "positional"]).succeeded().prints("positional\n");
    site.run(&["run", "a"]).exits(2).says("--base-url").prints("");
    site.run(&["run", "a", "--base-url=u", "--level", "mid"]).exits(2).says("low, high");
    site.run(&["run", "a", "--base-ulr", "u"]).exits(2).says("`--base-url`");
    site.run(&["run", "a", "--agent"]).exits(77);
}

#[test]
fn arguments_are_data_and_an_agent_needs_pass_args() {
    let site = Fixture::new();
    site.contract(
        "agent: {safe_tasks: [shell, direct, closed, open]}
tasks:
  shell: {run: \"printf '<%s>'\", pass_args: true}
  direct: {command: {exe: printf, args: ['<%s>']}, pass_args: true}
  closed: {run: echo}
  open: {run: 'true;', pass_args: true}",
    );
    for task in ["shell", "direct"] {
        site.run(&["run", task, "--agent", "--", "a b", "; touch x", "$HOME"])
            .succeeded()
            .prints("<a b><; touch x><$HOME>");
    }
    site.run(&["run", "closed", "--", "x"]).succeeded().prints("x\n");
    site.run(&["run", "closed", "--agent", "--", "x"]).exits(2).says("pass_args");
    site.run(&["run", "open", "--agent", "--", "touch", "x"]).exits(2);
    assert!(!site.has("x"));
}

#[test]
fn a_script_with_no_interpreter_line_runs_as_in_a_shell() {
    let site = Fixture::new();
    site.file("job", "echo ran $1").unconfined("chmod +x job").succeeded();
    site.contract("tasks: {a: {run: ./job now}, b: {run: absent}}");
    site.run(&["run", "a"]).succeeded().prints("ran now\n");
    site.run(&["run", "b"]).exits(127).says("absent");
}

#[test]
fn variables_are_layered_and_never_recorded() {
    let site = Fixture::new();
    site.file("one.vars", "B=source-one\nUNDECLARED=x\n")
        .file("two.json", r#"{"b": "two", "c": "source-two"}"#);
    site.file("task.vars", "E=file\r\nF=file\r\nG=${HOST_ONLY}\r\n")
        .file("bin/tool", "#!/bin/sh\necho $A $B $C $D $E $F $G $H$UNDECLARED");
    site.unconfined("chmod +x bin/tool").succeeded();
    site.contract(
        "env:
  vars: {A: {secret: true}, B: , C: , D: {default: default}, PATH: {prepend: [bin]}}
  sources: [{kind: dotenv, path: one.vars}, {kind: json, path: two.json}, {kind: toml, path: absent}]
tasks: {a: {run: tool, env_files: [task.vars], env: {F: own, H: '${OTA_WORKSPACE}/h'}}}",
    );
    let run = |more: &[&str]| {
        site.pinfold(&[&["run", "a"], more].concat())
            .env("A", "hunter2")
            .env("HOST_ONLY", "x")
            .ran()
    };
    run(&[]).exits(77);
    site.run(&["trust", "--yes"]).succeeded();
    let wanted = format!(
        "hunter2 source-one source-two default file own ${{HOST_ONLY}} {}/h\n",
        site.workspace.display()
    );
    run(&[]).succeeded().prints(&wanted);
    let receipt = run(&["--json"]).succeeded().stdout;
    assert!(
        receipt.contains("\"A\"")
            && !receipt.contains("hunter2")
            && !receipt.contains("source-one")
    );
}

#[test]
fn a_missing_or_disallowed_variable_stops_the_task_and_is_not_shown() {
    let site = Fixture::new();
    site.contract("env: {vars: {A: {required: true, allowed: [one]}}}\ntasks: {a: {run: echo $A}}");
    site.run(&["trust", "--yes"]).succeeded();
    site.run(&["run", "a"]).exits(78).says("A is required").prints("");
    site.pinfold(&["run", "a"])
        .env("A", "hunter2")
        .ran()
        .exits(78)
        .says("one")
        .never_says("hunter2");
    site.pinfold(&["run", "a"]).env("A", "one").ran().succeeded().prints("one\n");
}

#[test]
fn an_env_file_gives_nothing_that_the_task_could_not_read() {
    each_user(|site| {
        let outside = site.outside.join("s.vars");
        site.file(&outside, "S=hunter2").file(".env", "S=hunter2").file("keys/s.vars", "S=hunter2");
        site.link("out.vars", &outside).link("in.vars", ".env").file("plain.vars", "S=plain");
        site.unconfined("mkfifo pipe.vars").succeeded();
        let run = |path: &str| {
            site.contract(&format!(
                "tasks: {{a: {{run: echo $S, env_files: [{path}], sandbox: {{hide: [keys]}}}}}}"
            ));
            site.run(&["run", "a"])
        };
        for path in [
            outside.to_str().unwrap(),
            "../outside/s.vars",
            "out.vars",
            "in.vars",
            "keys/s.vars",
            "pipe.vars",
        ] {
            run(path).exits(78).never_says("hunter2");
        }
        run("plain.vars").succeeded().prints("plain\n");
        run(".env").exits(78).says("read: [.env]");
        site.contract("tasks: {a: {run: echo $S, env_files: [.env], sandbox: {read: [.env]}}}");
        site.run(&["trust", "--yes"]).succeeded();
        site.run(&["run", "a"]).succeeded().prints("hunter2\n");
    });
}

#[test]
fn a_hidden_source_that_need_not_exist_counts_as_absent() {
    let site = Fixture::new();
    site.file(".env", "LANGUAGE=hunter2").contract(
        "env: {vars: {LANGUAGE: {default: plain}}, sources: [{kind: dotenv, path: .env}]}
tasks: {a: {run: echo $LANGUAGE}}",
    );
    site.run(&["run", "a"]).succeeded().prints("plain\n").says("read: [.env]");
}

#[test]
fn file_actions_create_once_and_keep_what_is_there() {
    let site = Fixture::new();
    site.file("seed", "# note\nKEPT=seed\nSWAP=seed\nDROP=seed").contract(
        "tasks:
  a:
    action:
      kind: ensure_bundle
      steps:
        - {kind: ensure_directory, path: -d/e}
        - {kind: copy_if_missing, from: seed, to: 'c/$(x) y'}
        - {kind: ensure_file, path: value, value: '%s `x`'}
        - {kind: ensure_file, path: random, random: {bytes: 8}}
        - kind: ensure_env_file
          path: app.env
          template: seed
          vars:
            KEPT: {value: new}
            SWAP: {value: a b, mode: replace}
            DROP: {mode: remove}
            KEY: {random: {bytes: 3, encoding: base64}}",
    );
    site.run(&["run", "a"]).succeeded();
    assert!(site.path("-d/e").is_dir());
    assert_eq!((site.read("c/$(x) y"), site.read("value")), (site.read("seed"), "%s `x`".into()));
    let (random, env) = (site.read("random"), site.read("app.env"));
    let key = env.strip_prefix("# note\nKEPT=seed\nSWAP='a b'\nKEY=").unwrap();
    assert_eq!((random.len(), key.len()), (16, 5));
    // It exists now, and its name hides it unless git tracks it.
    site.unconfined("git init -q && git add app.env").succeeded();
    site.file("c/$(x) y", "mine").file("value", "mine").run(&["run", "a"]).succeeded();
    let now = ["c/$(x) y", "value", "random", "app.env"].map(|path| site.read(path));
    assert_eq!(now, ["mine", "mine", &random, &env]);
}

#[test]
fn a_file_action_reaches_no_further_than_its_task() {
    each_user(|site| {
        site.file(site.outside.join("s"), "S=hunter2")
            .file(".env", "S=hunter2")
            .link("out", &site.outside);
        site.dir("kept").file("plain", "S=plain");
        let run = |action: &str| {
            site.contract(&format!(
                "tasks: {{a: {{action: {{{action}}}, sandbox: {{protect: [kept]}}}}}}"
            ));
            site.pinfold(&["run", "a"]).env("TOKEN", "hunter2").ran().code
        };
        for action in [
            "kind: copy_if_missing, from: out/s, to: got",
            "kind: copy_if_missing, from: .env, to: got",
            "kind: ensure_env_file, template: .env, path: got",
            "kind: ensure_env_file, path: got, vars: {A: {from_env: TOKEN}}",
            "kind: ensure_file, path: out/new, value: x",
            "kind: ensure_file, path: kept/new, random: {}",
        ] {
            assert_ne!(run(action), 0, "{action}");
            assert!(!["got", "out/new", "kept/new"].iter().any(|path| site.has(path)), "{action}");
        }
        assert_eq!(
            (run("kind: copy_if_missing, from: plain, to: got"), site.read("got")),
            (0, "S=plain".into())
        );
    });
}

#[test]
fn a_changed_replay_input_blocks_before_anything_runs() {
    let site = Fixture::new();
    let sum = site.file("data", "recorded").unconfined("sha256sum data").stdout;
    site.contract(&format!(
        "tasks:
  first: {{run: echo first}}
  a: {{run: echo a, depends_on: [first], replay_inputs: [{{id: d, path: data, expected_identity: 'sha256:{}'}}]}}",
        &sum[..64]
    ));
    site.run(&["run", "a"]).succeeded().prints("first\na\n");
    site.file("data", "edited").run(&["run", "a"]).exits(78).says("expected_identity").prints("");
}

#[test]
fn a_required_artifact_must_exist_once_the_dependencies_have_run() {
    let site = Fixture::new();
    site.contract(
        "artifacts: {code: {kind: generated_source, producer: make, paths: [gen]}}
tasks:
  make: {run: mkdir gen}
  a: {run: echo a, depends_on: [make], requires_artifacts: [code]}",
    );
    site.run(&["run", "a", "--skip-deps"]).exits(78).says("gen");
    site.run(&["run", "a"]).succeeded().prints("a\n");
}

#[test]
fn a_typed_install_runs_its_package_manager_in_its_dir() {
    let site = Fixture::new();
    site.file("bin/pnpm", "#!/bin/sh\necho ${PWD##*/} \"$@\"")
        .dir("web")
        .unconfined("chmod +x bin/pnpm")
        .succeeded();
    site.contract(
        "env: {vars: {PATH: {prepend: [bin]}}}
tasks:
  a:
    sandbox: {network: []}
    prepare:
      kind: dependency_hydration
      source: {kind: node_package_manager, cwd: web, manager: pnpm, mode: install, frozen_lockfile: true, filter: ui}",
    );
    site.run(&["run", "a"]).succeeded().prints("web --filter ui install --frozen-lockfile\n");
}

#[test]
fn npm_install_works_under_a_protected_lock_file() {
    let site = Fixture::new();
    site.file("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    site.file("package.json", r#"{"dependencies": {"dep": "file:dep"}}"#);
    site.unconfined("npm install --package-lock-only --offline --no-audit").succeeded();
    site.contract(
        "agent: {safe_tasks: [setup, add], protected_paths: [package-lock.json]}
sandbox: {network: []}
tasks:
  setup: {run: npm install --offline --no-audit}
  add: {run: npm install --offline --no-audit ./dep}",
    );
    site.run(&["run", "setup", "--agent"]).succeeded();
    assert!(site.has("node_modules/dep"));
    site.run(&["run", "add", "--agent"]).task_failed().says("package-lock.json");
}

#[test]
fn an_optional_variable_goes_only_to_the_tasks_that_require_it() {
    let site = Fixture::new();
    site.file("values.txt", "KEY=from-file\n").contract(
        "env: {vars: {KEY: {secret: true}, LEVEL: {default: low}}, sources: [{kind: dotenv, path: values.txt}]}
tasks:
  unit: {run: 'echo key=$KEY $LEVEL', safe_for_agent: true}
  live: {run: 'echo key=$KEY $LEVEL', requirements: {env: [KEY, LEVEL]}}",
    );
    let run = |args: &[&str]| site.pinfold(args).envs([("KEY", "k"), ("LEVEL", "high")]).ran();
    run(&["run", "unit", "--agent"]).succeeded().prints("key= low\n");
    run(&["run", "live"]).exits(77).says("KEY");
    run(&["trust", "live", "--yes"]).succeeded();
    run(&["run", "live"]).succeeded().prints("key=k high\n");
}

#[test]
fn an_install_that_declares_only_hydration_reaches_only_its_sources() {
    let site = Fixture::new();
    let reach = |source: &str, kind: &str| {
        site.contract(&format!(
            "tasks: {{setup: {{prepare: {{kind: dependency_hydration, source: {{{source}}}}},
              effects: {{network: true, network_kind: {kind}}}}}}}"
        ));
        let shown = site.run(&["explain", "setup"]).succeeded().stdout;
        let rows = shown.lines().filter_map(|line| line.trim().strip_prefix("connect"));
        rows.filter_map(|row| row.split_whitespace().next()).collect::<Vec<_>>().join(" ")
    };
    let npm = "kind: node_package_manager, manager: npm";
    assert_eq!(reach(npm, "dependency_hydration"), "registry:npm");
    assert_eq!(reach(npm, "broad"), "public registry:npm");
    let uv = "kind: uv, indexes: ['own=https://wheels.test/simple']";
    assert_eq!(reach(uv, "dependency_hydration"), "wheels.test registry:uv");
    assert_eq!(reach("kind: helm", "dependency_hydration"), "public");
}

#[test]
fn a_file_action_that_is_cut_short_leaves_the_old_file_or_none() {
    crate::harness::both_backends(|site| {
        let (long, old) = ("x".repeat(40_000), "KEPT=1\n");
        site.file("seed", &long).file("vars.txt", old).file("only.txt", old).file("app.env", old);
        let edit = |path| {
            format!("{{kind: ensure_env_file, path: {path}, vars: {{NEW: {{value: {long}}}}}}}")
        };
        site.contract(&format!(
            "tasks:
  copy: {{action: {{kind: copy_if_missing, from: seed, to: .env}}}}
  value: {{action: {{kind: ensure_file, path: value, value: {long}}}}}
  random: {{action: {{kind: ensure_file, path: key, random: {{bytes: 20000}}}}}}
  edit: {{action: {}}}
  secret: {{action: {}, effects: {{writes: [app.env]}}}}
  narrow: {{action: {}, sandbox: {{write: [only.txt]}}}}",
            edit("vars.txt"),
            edit("app.env"),
            edit("only.txt"),
        ));
        site.run(&["trust", "--yes"]).succeeded();
        // The limit stands in for a full disk. These programs alone get it.
        for program in ["cp", "cat", "sh"] {
            let shim = format!("#!/bin/sh\nulimit -f 8; trap '' XFSZ; exec /bin/{program} \"$@\"");
            site.file(site.outside.join("bin").join(program), shim);
        }
        site.unconfined("chmod +x ../outside/bin/*").succeeded();
        let path = format!("{}/bin:/usr/bin:/bin", site.outside.display());
        let tasks = ["copy", "value", "random", "edit", "secret", "narrow"];
        let listing = || site.unconfined("ls -A; cat vars.txt app.env only.txt").stdout;
        let before = listing();
        for task in tasks {
            site.pinfold(&["run", task]).env("PATH", &path).ran().task_failed();
            assert_eq!(listing(), before, "{task}");
        }
        tasks.iter().for_each(|task| drop(site.run(&["run", task]).succeeded()));
        assert!([".env", "value", "key"].iter().all(|path| site.read(path).len() == long.len()));
        let edited = format!("{old}NEW={long}\n");
        assert!(["vars.txt", "app.env", "only.txt"].iter().all(|path| site.read(path) == edited));
        assert!(!listing().contains("pinfold-new"));
    });
}
