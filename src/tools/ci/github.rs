//! A projection as a reusable GitHub workflow, with one job for each check.

use super::Projection;
use super::projection::{Check, slug};
use crate::admit::gate::quoted;
use crate::report::Text;

/// What the first line of a rendered file begins with. It marks the file as Pinfold's to overwrite.
pub const MARK: &str = "# pinfold:managed-github-projection v1";

pub const DEFAULT_RUNNER: &str = "ubuntu-latest";

const CHECKOUT: &str = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1";
const UPLOAD: &str = "actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0";

const BASE: &str = "github.event.pull_request.base.sha || github.event.merge_group.base_sha";
const HISTORY: &str = "          fetch-depth: 0\n";
const ENV: &str = "        env:\n";
const EVEN_AFTER_FAILURE: &str = "        if: ${{ !cancelled() }}\n";

/// What the operator chose for the jobs.
pub struct Options {
    pub install: Install,
    /// Steps that come before the lane, as [`super::setup::steps`] gives them.
    pub setup: String,
    /// The names of the secrets that the lane's step gets as variables.
    pub secrets: Vec<String>,
}

/// How a job gets Pinfold.
pub enum Install {
    /// A reference to the composite action.
    Uses(String),
    /// A shell command.
    Run(String),
}

/// The name that branch protection knows a check by, after the calling job's.
pub fn check_name(projection: &Projection, id: &str) -> String {
    format!("{id} ({}/{})", projection.target_os, projection.mode)
}

pub fn render(projection: &Projection, options: &Options) -> String {
    let Projection { identity, lane, proof, review, .. } = projection;
    let mut workflow = format!(
        "{MARK} identity={identity}
# Written by `pinfold ci github sync`. Change the contract, not this file.
name: Pinfold

on:
  workflow_call:
    inputs:
      pinfold_runner:
        description: The label of the Linux runner
        type: string
        default: {DEFAULT_RUNNER}
      pinfold_policy:
        description: The text of an operator policy, which consents to grants above the ceiling
        type: string
        default: ''
      pinfold_observe:
        description: Let the lane reach unlisted public hosts, and record them
        type: boolean
        default: false
      pinfold_accept:
        description: The ids of widenings that were reviewed, with commas between them
        type: string
        default: ''
      pinfold_artifact:
        description: The name that the lane's receipts are uploaded under
        type: string
        default: pinfold-receipts-{slug}
{secrets}
permissions:
  contents: read

jobs:",
        slug = slug(&projection.workflow),
        secrets = declared(&options.secrets),
    );
    let mut add = |key: &str, check: &Check, history: &str, steps: &[&str]| {
        let name = check_name(projection, &check.merge_check_id);
        workflow.push_str(&job(key, &name, history, &options.install, &steps.concat()));
    };

    let script = format!(
        r#"{} ${{PINFOLD_BASE:+--contract-from "$PINFOLD_BASE"}} ${{PINFOLD_OBSERVE:+--observe network}}"#,
        shell(&lane.command)
    );
    let secrets = options.secrets.iter().map(|name| variable(name, &format!("secrets.{name}")));
    let verify = under_policy("Run the lane under the base branch's contract", &script)
        + &variable("PINFOLD_BASE", BASE)
        + &variable("PINFOLD_OBSERVE", "inputs.pinfold_observe && 'yes' || ''")
        + &String::from_iter(secrets);
    add("verify", lane, HISTORY, &[&options.setup, &verify, &receipts()]);

    let fresh =
        step("Check that these jobs match the contract", &shell(&projection.freshness_command));
    add(
        "prove",
        proof,
        "",
        &[&fresh, &options.setup, &under_policy("Prove the sandbox", &shell(&proof.command))],
    );

    let script = format!(
        r#"if [ -n "$PINFOLD_BASE" ]; then set -o pipefail; {} "$PINFOLD_BASE" HEAD --format markdown ${{PINFOLD_ACCEPT:+--accept "$PINFOLD_ACCEPT"}} | tee -a "$GITHUB_STEP_SUMMARY"; fi"#,
        shell(&review.diff_command)
    );
    let diff = step("Show what the change allows that its base did not", &script)
        + EVEN_AFTER_FAILURE
        + ENV
        + &variable("PINFOLD_BASE", BASE)
        + &variable("PINFOLD_ACCEPT", "inputs.pinfold_accept");
    add(
        "review",
        &review.check,
        HISTORY,
        &[&under_policy("Audit the contract", &shell(&review.check.command)), &diff],
    );

    for (index, canary) in projection.refusal_canaries.iter().enumerate() {
        // An effect canary asks the same package clients as the lane.
        let setup = if canary.kind == "effect" { &options.setup } else { "" };
        let expect = under_policy("Expect a refusal", &shell(&canary.check.command));
        add(&format!("canary-{}", index + 1), &canary.check, "", &[setup, &expect]);
    }
    workflow
}

fn declared(secrets: &[String]) -> String {
    let each = secrets.iter().map(|name| format!("      {name}:\n        required: false\n"));
    if secrets.is_empty() {
        String::new()
    } else {
        format!("    secrets:\n{}", String::from_iter(each))
    }
}

/// A step whose command also gets the caller's policy. It ends in its `env`, so more can follow.
fn under_policy(name: &str, command: &str) -> String {
    let file = r#""$RUNNER_TEMP/pinfold-policy.yaml""#;
    let write = format!(r#"[ -z "$PINFOLD_POLICY" ] || printenv PINFOLD_POLICY > {file}"#);
    step(name, &format!("{write}; {command} ${{PINFOLD_POLICY:+--policy {file}}}"))
        + ENV
        + &variable("PINFOLD_POLICY", "inputs.pinfold_policy")
}

fn variable(name: &str, expression: &str) -> String {
    format!("          {name}: ${{{{ {expression} }}}}\n")
}

fn receipts() -> String {
    let export =
        r#"pinfold receipts export --workspace . --output "$RUNNER_TEMP/pinfold-receipts.json""#;
    format!(
        "{}{EVEN_AFTER_FAILURE}      - name: Upload the receipts
{EVEN_AFTER_FAILURE}        uses: {UPLOAD}
        with:
          name: ${{{{ inputs.pinfold_artifact }}}}
          path: ${{{{ runner.temp }}}}/pinfold-receipts.json
          overwrite: true
",
        step("Export the receipts", export)
    )
}

fn job(key: &str, name: &str, history: &str, install: &Install, steps: &str) -> String {
    let install = match install {
        // The contract's proof is one job's, or each canary would fail them all.
        Install::Uses(reference) => {
            format!("uses: {}\n        with:\n          prove_contract: false", scalar(reference))
        }
        Install::Run(command) => format!("run: {}", scalar(command)),
    };
    format!(
        "
  {key}:
    name: {name}
    runs-on: ${{{{ inputs.pinfold_runner }}}}
    steps:
      - uses: {CHECKOUT}
        with:
          persist-credentials: false
{history}      - name: Install Pinfold
        {install}
{steps}"
    )
}

fn step(name: &str, script: &str) -> String {
    format!("      - name: {name}\n        run: {}\n", scalar(script))
}

/// A JSON string is a YAML string, and this one holds no character that YAML would fold or refuse.
fn scalar(text: &str) -> String {
    Text::json(&text).expect("a string is JSON").as_str().trim_end().to_owned()
}

/// GitHub expands `${{` before any shell sees it, whatever the quoting. So each word is cut after
/// every `$` and the pieces are quoted apart. Cutting at a backtick too keeps linters quiet.
fn shell(words: &[String]) -> String {
    let word = |word: &String| match word.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => {
            format!("{}={}", pieces(flag), pieces(value))
        }
        _ => pieces(word),
    };
    words.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn pieces(word: &str) -> String {
    word.split_inclusive(['$', '`']).map(|piece| quoted([piece])).collect()
}
