//! The command line itself: flags, exit codes, streams and what is said.

use crate::harness::{Fixture, Run, binary, is_root};
use crate::policy::task;

#[test]
fn standard_output_is_the_tasks_and_success_takes_one_line() {
    let site = Fixture::new();
    let ran = site.contract(&task("echo out", "")).run(&["run", "t"]).succeeded().prints("out\n");
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
    assert_eq!(site.run(&["exec", "echo", "--json"]).succeeded().prints("--json\n").stderr, "");
}

#[test]
fn a_failure_never_claims_that_nothing_was_denied() {
    Fixture::new().confined("exit 9").exits(9).says("known only under --trace");
}

#[test]
fn every_error_is_one_json_document() {
    let site = Fixture::new();
    let fails = |args: &[&str], code| {
        let document = site.pinfold(args).arg("--json").ran().exits(code).json();
        assert_eq!(document["ok"], false);
        assert!(document["error"].is_string());
        document
    };
    fails(&["run", "t"], 78);
    fails(&["validate"], 2);
    fails(&["validate", "--file", "absent.yaml"], 2);
    fails(&["frobnicate"], 2);
    fails(&["receipts", "show", "0"], 2);
    site.contract("tasks:\n  t: {rnu: x}\n");
    assert_eq!(fails(&["validate"], 1)["errors"][0]["line"], 2);
    fails(&["run", "t"], 78);
    site.contract(&task("true", ""));
    fails(&["run", "absent"], 2);
    fails(&["run", "t", "--absent", "1"], 2);
}

#[test]
fn inputs_are_flags_among_pinfolds_own() {
    let site = Fixture::new();
    site.contract(&task(
        "echo $OTA_INPUT_AWS_REGION $OTA_INPUT_MODE",
        "inputs: {aws_region: {required: true}, mode: {default: m}}",
    ));
    site.run(&["run", "t", "--aws-region", "eu", "--agent"]).succeeded().prints("eu m\n");
    site.run(&["--actor", "a", "run", "--aws-region=-1", "t", "--task-input", "mode=x"])
        .succeeded()
        .prints("-1 x\n");
    site.run(&["run", "t", "--aws-region", "eu", "--", "--json", "--x"])
        .succeeded()
        .prints("eu m --json --x\n");
    site.run(&["run", "t"]).exits(2).says("--aws-region");
    site.run(&["run", "t", "--aws-region", "--agent"]).exits(2).prints("");
}

#[test]
fn a_dry_run_shows_the_grants_and_starts_nothing() {
    let site = Fixture::new();
    site.contract(&task("touch out/x", "sandbox: {write: [out], network: [a.test]}"));
    site.run(&["run", "t", "--dry-run"]).succeeded().says("$ touch out/x").says("a.test");
    assert!(!site.has("out"));
}

#[test]
fn tasks_are_listed_by_their_whole_closure() {
    let site = Fixture::new();
    site.contract(&(task("true", "") + "  setup: {run: 'true', internal: true}\n  test: {run: 'true', safe_for_agent: true, depends_on: [setup]}\n"));
    site.run(&["tasks", "--safe", "--use"]).succeeded().prints("pinfold run t --agent\n");
    site.run(&["tasks"]).succeeded().says("unsafe closure").never_says("setup");
    site.run(&["tasks", "--all"]).succeeded().says("setup");
    site.run(&["validate"]).succeeded().says("`test` is declared safe, but agents are refused it");
}

#[test]
fn a_closed_or_full_standard_output_is_no_crash() {
    let site = Fixture::new();
    site.contract(&task("true", ""));
    for args in [&["tasks"][..], &["--help"], &["run", "t", "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(site.pinfold(args).stdout(writer).ran().succeeded().stderr, "");
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        site.pinfold(args).stdout(full).ran().exits(2).says("cannot write");
    }
}

#[test]
fn names_that_a_contract_chose_stay_text() {
    let site = Fixture::new();
    let name = "::error::a\x1b[2J\n::warning::b ##[error]c";
    let quoted = serde_json::to_string(name).unwrap();
    site.contract(&format!(
        "tasks:\n  {quoted}: {{run: {quoted}, description: {quoted}, sandbox: {{env: [TOKEN]}}}}\n"
    ));
    let commands: [&[&str]; 8] = [
        &["tasks"],
        &["tasks", "--use"],
        &["validate"],
        &["run", name, "--agent"],
        &["trust", "--yes"],
        &["run", name, "--dry-run"],
        &["receipts"],
        &["receipts", "show", "last"],
    ];
    for (args, json) in commands.into_iter().flat_map(|args| [(args, None), (args, Some("--json"))])
    {
        let ran = site.pinfold(args).args(json).ran();
        let output = ran.stdout + &ran.stderr;
        assert!(json.is_some() || output.contains("warning::b"), "{args:?}: {output}");
        assert!(
            !output.contains('\x1b') && runner_commands(&output).is_empty(),
            "{args:?}: {output}"
        );
    }
}

/// The lines of a log that GitHub's runner would obey.
pub fn runner_commands(log: &str) -> Vec<&str> {
    let (mut obeyed, mut resumed_by) = (Vec::new(), None);
    for line in log.lines().map(str::trim_start) {
        match (&resumed_by, line.strip_prefix("::stop-commands::")) {
            (Some(resume), _) if line == resume => resumed_by = None,
            (Some(_), _) => {}
            (None, Some(token)) => resumed_by = Some(format!("::{token}::")),
            (None, None) => {
                obeyed.extend((line.starts_with("::") || line.contains("##[")).then_some(line))
            }
        }
    }
    obeyed
}

#[test]
fn under_github_actions_a_tasks_output_is_no_command() {
    let site = Fixture::new();
    site.contract(&task("echo ::error::out; echo ::error::err >&2; printf unfinished", ""));
    let step = |script: &str, actions| {
        let script = script.replace("pinfold", binary().to_str().unwrap());
        site.command("sh").args(["-c", &script]).env("GITHUB_ACTIONS", actions).ran().succeeded()
    };
    let merged = "exec 2>&1; pinfold run t; echo; echo ::notice::after";
    assert_eq!(runner_commands(&step(merged, "false").stdout).len(), 3);
    assert_eq!(runner_commands(&step(merged, "true").stdout), ["::notice::after"]);

    let apart = step("pinfold run t; echo ::notice::after", "true")
        .says("::error::out")
        .says("::error::err");
    assert_eq!(runner_commands(&apart.stdout), ["::notice::after"]);
    assert_eq!(runner_commands(&apart.stderr), [""; 0]);

    step("pinfold run t > file; pinfold run t | cat > piped; true", "true");
    assert_eq!([site.read("file"), site.read("piped")], ["::error::out\nunfinished"; 2]);
}

#[test]
fn a_denied_name_comes_with_the_lines_that_grant_it_and_keep_the_rest() {
    let site = Fixture::new();
    let script = "getent hosts unlisted.test || getent hosts public";
    let contract = |own: &str| {
        format!("sandbox: {{network: [a.test]}}\ntasks:\n  t:\n    run: {script}\n{own}")
    };
    let ran = site
        .contract(&contract(""))
        .run(&["run", "t"])
        .task_failed()
        .says("denied: connect unlisted.test");
    let lines: String =
        ran.stderr.split_inclusive('\n').filter(|line| line.starts_with("    ")).collect();
    let preview = site
        .contract(&contract(&lines))
        .run(&["run", "t", "--dry-run", "--json"])
        .succeeded()
        .json();
    assert_eq!(
        preview["plan"][0]["grants"]["network"],
        serde_json::json!(["a.test", "unlisted.test"])
    );
    site.confined(script).task_failed().says("add: --net unlisted.test\n");
}

#[test]
fn a_user_with_no_home_and_no_name_is_told_to_set_one() {
    let site = Fixture::new();
    let ran = site.pinfold(&["exec", "--", "true"]).env_remove("HOME").ran();
    // A caller who is not root runs it as themselves, and has a name.
    if is_root() {
        ran.exits(2).says("set HOME");
    } else {
        ran.succeeded();
    }
}
