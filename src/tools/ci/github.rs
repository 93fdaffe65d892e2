//! A projection as a reusable GitHub workflow, with one job for each check.

use super::Projection;
use super::projection::Check;
use crate::admit::gate::quoted;
use crate::report::Text;

/// What the first line of a rendered file begins with. It marks the file as Pinfold's to overwrite.
pub const MARK: &str = "# pinfold:managed-github-projection v1";

pub const DEFAULT_RUNNER: &str = "ubuntu-latest";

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

pub fn render(projection: &Projection, install: &Install) -> String {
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

permissions:
  contents: read

jobs:",
        identity = projection.identity,
    );
    let mut add = |key: &str, check: &Check, history: &str, steps: String| {
        workflow.push_str(&job(
            key,
            &check_name(projection, &check.merge_check_id),
            history,
            install,
            &steps,
        ));
    };
    let Projection { lane, proof, .. } = projection;

    let under_base =
        format!("{} ${{PINFOLD_BASE:+--contract-from \"$PINFOLD_BASE\"}}", shell(&lane.command));
    let base = "        env:
          PINFOLD_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}\n";
    add(
        "verify",
        lane,
        "          fetch-depth: 0\n",
        step("Run the lane under the base branch's contract", &under_base) + base,
    );

    let fresh =
        step("Check that these jobs match the contract", &shell(&projection.freshness_command));
    add("prove", proof, "", fresh + &step("Prove the sandbox", &shell(&proof.command)));

    for (index, canary) in projection.refusal_canaries.iter().enumerate() {
        add(
            &format!("canary-{}", index + 1),
            &canary.check,
            "",
            step("Expect a refusal", &shell(&canary.check.command)),
        );
    }
    workflow
}

fn job(key: &str, name: &str, history: &str, install: &Install, steps: &str) -> String {
    let install = match install {
        Install::Uses(reference) => format!("uses: {}", scalar(reference)),
        Install::Run(command) => format!("run: {}", scalar(command)),
    };
    format!(
        "
  {key}:
    name: {name}
    runs-on: ${{{{ inputs.pinfold_runner }}}}
    steps:
      - uses: actions/checkout@v5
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
