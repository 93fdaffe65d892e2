//! Workflows under `act`, on this host and in a network namespace of the test's own.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Fixture, Run, RunResult, binary, both_backends, unshare};
use crate::trust::commit;

/// Where .ci/setup puts `act` and `cosign`.
pub const TOOLS: &str = "/opt/pinfold-test-pipelines/bin";

/// Runs `command` where nothing but a loopback can be reached.
pub fn offline(site: &Fixture, command: &Command) -> RunResult {
    let script = "PATH=$PATH:/usr/sbin; ip link set lo up && echo ready && cat";
    let mut holder = unshare(&["--net"], &site.outside, script);
    let ran = site.enter(holder.id(), &["--net"], command).ran();
    holder.wait().unwrap();
    ran
}

fn act(site: &Fixture, args: &[&str]) -> RunResult {
    if !site.has("../outside/bin/pinfold") {
        site.link("../outside/bin/pinfold", binary());
    }
    let mut act = site.command(format!("{TOOLS}/act"));
    act.env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", site.outside.display()));
    act.env("ACT_DISABLE_VERSION_CHECK", "1").args(["-P", "ubuntu-latest=-self-hosted"]);
    act.args(["--no-cache-server", "--container-daemon-socket", "-", "--action-offline-mode"]);
    offline(site, act.args(args))
}

/// The second step tries each way to steer the runner, and the last one, unconfined, says what arrived.
const WORKFLOW: &str = r###"
on: push
env: {ACTIONS_ALLOW_UNSECURE_COMMANDS: "true"}
defaults: {run: {shell: "SHELL"}}
jobs:
  job:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - id: hostile
        run: |
          echo "::group::Build"; echo "::warning file=a,line=1::careful"; echo "::endgroup::"
          printf 'lines<<E\none\ntwo\nE\n' >> "$GITHUB_OUTPUT"
          echo "VERSION=$GITHUB_EVENT_NAME" >> "$GITHUB_ENV"
          echo BY_FILE=1 >> "$GITHUB_ENV"
          echo /by-file >> "$GITHUB_PATH"
          echo "::set-env name=BY_COMMAND::1"
          echo "##[set-env name=BY_OLD_COMMAND;]1" >&2
          echo "::add-path::/by-command"
          echo "::set-output name=forged::1"
          echo "::add-mask::$(echo sihtksam | rev)"
          echo BY_PATH=1 >> "${{ runner.temp }}/../act/workflow/envs.txt" || true
      - shell: bash
        env:
          LINES_: ${{ steps.hostile.outputs.lines }}
          BY_OUTPUT: ${{ steps.hostile.outputs.forged }}
        run: |
          echo maskthis
          { echo "$VERSION" $LINES_; env | grep -o '^BY_[A-Z_]*=1' | sort; grep -o '/by-[a-z]*' <<<"$PATH" | sort; } > SEEN || true
"###;

#[test]
fn a_hostile_step_steers_the_runner_only_without_pinfold() {
    let run = |site: &Fixture, shell: &str| {
        let seen = site.outside.join("seen");
        let workflow = WORKFLOW.replace("SHELL", shell).replace("SEEN", seen.to_str().unwrap());
        commit(site.file(".github/workflows/ci.yml", workflow));
        (
            act(site, &["push"]).succeeded().says("🚧  ::warning file=a,line=1::careful"),
            site.read(seen),
        )
    };
    let (bare, seen) = run(&Fixture::new(), "bash");
    let all = "BY_COMMAND=1\nBY_FILE=1\nBY_OLD_COMMAND=1\nBY_OUTPUT=1\nBY_PATH=1\n/by-command\n/by-file\n";
    assert_eq!(seen, format!("push one two\n{all}"));
    bare.never_says("| maskthis");
    both_backends(|site| {
        let (ran, seen) = run(site, "pinfold step --export VERSION {0}");
        assert_eq!(seen, "push one two\n");
        ran.says("| maskthis").says("❓  ::group::Build");
    });
}

#[test]
fn the_rendered_workflow_passes_with_set_up_steps_a_secret_and_a_policy() {
    let site = Fixture::new();
    site.contract(
        r#"agent: {safe_tasks: [test], refusal_canaries: [{task: publish}, {effect: {env: NPM_TOKEN}}]}
tasks:
  test: {run: 'test -e set-up && test "$LICENCE" = s3cret', sandbox: {env: [LICENCE], write: []}}
  publish: {run: "true", sandbox: {write: []}}
workflows: {ci: {run: {task: test}}}
"#,
    );
    site.file("setup.yml", "- run: touch set-up\n");
    let flags = ["--install", "true", "--setup", "setup.yml", "--secret", "LICENCE"];
    site.run(&[&["ci", "github", "sync", "--workflow", "ci"][..], &flags].concat()).succeeded();
    let call = json!({
        "uses": "./.github/workflows/pinfold-ci.yml",
        "with": {"pinfold_policy": "allow: [{env: [LICENCE]}]"},
        "secrets": {"LICENCE": "${{ secrets.LICENCE }}"},
    });
    let caller = json!({"on": "pull_request", "jobs": {"pinfold": call}});
    commit(site.file(".github/workflows/caller.yml", caller.to_string()));
    let head = site.unconfined("git rev-parse HEAD").stdout;
    site.file(
        "../outside/event",
        json!({"pull_request": {"base": {"sha": head.trim()}}}).to_string(),
    );

    // GitHub's own action cannot be fetched here.
    let copy = json!({"shell": "bash", "run": format!("cp '${{{{ inputs.path }}}}' {}", site.outside.display())});
    let action = json!({"inputs": {"name": {}, "path": {}, "overwrite": {}}, "runs": {"using": "composite", "steps": [copy]}});
    site.file("../outside/upload/action.yml", action.to_string());
    let rendered = site.read(".github/workflows/pinfold-ci.yml");
    let upload =
        rendered.split_whitespace().find(|word| word.starts_with("actions/upload")).unwrap();
    let local = format!("{upload}={}/upload", site.outside.display());

    let args = ["-e", "../outside/event", "-s", "LICENCE=s3cret", "--local-repository", &local];
    let ran = act(&site, &[&["pull_request"][..], &args].concat()).succeeded();
    assert_eq!(ran.stdout.matches("Job succeeded").count(), 5, "{}", ran.stdout);
    site.run(&["receipts", "verify", "../outside/pinfold-receipts.json"]).succeeded();
    let bundle: Value =
        serde_json::from_str(&site.read("../outside/pinfold-receipts.json")).unwrap();
    let record: Value = serde_json::from_str(bundle["records"][0].as_str().unwrap()).unwrap();
    let receipt = &record["receipt"];
    assert_eq!([&receipt["status"], &receipt["contract_revision"]], ["succeeded", head.trim()]);
}
