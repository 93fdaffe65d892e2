//! `pinfold ci`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;

use super::launch::backend;
use super::{CommandOutput, Context, Failure};
use crate::admit::gate::quoted;
use crate::contract::{Backend, variable_name};
use crate::digest::sha256;
use crate::project::Selection;
use crate::report::Text;
use crate::tools::ci::github::{self, Install};
use crate::tools::ci::{Error, Managed, Options, Projection, setup};

#[derive(Args)]
pub struct Ci {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the checks that CI should require, for any provider
    Projection {
        #[command(flatten)]
        lane: Lane,
        /// Exit 1 unless the checks still have this identity
        #[arg(long, value_name = "ID")]
        expect_identity: Option<String>,
    },
    /// Keep a reusable GitHub workflow that runs those checks
    Github(Github),
}

#[derive(Args)]
struct Lane {
    /// The workflow that must pass, in place of the default one
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Which of its tasks' modes to run
    #[arg(long, value_parser = backend(), default_value = "native")]
    mode: Backend,
    /// The runner's system
    #[arg(long, value_parser = ["linux"], default_value = "linux")]
    target_os: String,
    /// What check ids begin with; `ota` keeps the checks that Ota's workflow made required
    #[arg(long, value_parser = ["pinfold", "ota"], default_value = "pinfold")]
    id_prefix: String,
    /// For this member of the monorepo
    #[arg(long)]
    member: Option<String>,
}

#[derive(Args)]
struct Github {
    operation: Operation,
    #[command(flatten)]
    lane: Lane,
    /// The managed file [default: .github/workflows/pinfold-WORKFLOW.yml]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A workflow of yours that must call the managed file
    #[arg(long, value_name = "FILE")]
    caller: Option<PathBuf>,
    /// The action that installs Pinfold
    #[arg(long, value_name = "REF", default_value = "./.github/actions/pinfold")]
    uses: String,
    /// A command that installs Pinfold, in place of an action
    #[arg(long, value_name = "COMMAND", conflicts_with = "uses")]
    install: Option<String>,
    /// A YAML list of steps to run before the lane, such as those that install toolchains
    #[arg(long, value_name = "FILE")]
    setup: Option<PathBuf>,
    /// Take this secret from the caller, and set it as a variable of the lane's step
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    secret: Vec<String>,
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    let name = variable_name(text).or(Err("write a name in letters, digits and `_`"))?;
    let is_taken =
        ["GITHUB_", "PINFOLD_"].iter().any(|it| name.to_ascii_uppercase().starts_with(it));
    if is_taken {
        Err("names that begin with GITHUB_ or PINFOLD_ are taken: try GH_TOKEN")
    } else {
        Ok(name)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    /// Print the workflow
    Render,
    /// Exit 1 if the managed file has drifted
    Check,
    /// Write the managed file, if it is absent or Pinfold's own
    Sync,
}

impl Ci {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let answered = match self.command {
            Command::Projection { lane, expect_identity } => {
                projection(context, lane, expect_identity)
            }
            Command::Github(github) => github.execute(context),
        };
        answered.or_else(|error| match error {
            Error::Project(error) => Err(Failure::from(error).learned_nothing()),
            _ if !context.json => Err(Failure::new(error.exit_code(), error)),
            _ => {
                let refusal = if let Error::Refused(refusal) = &error { Some(refusal) } else { None };
                let document = json!({"ok": false, "code": error.code(), "message": error.to_string(), "refusal": refusal});
                Ok(CommandOutput::json(error.exit_code(), &document))
            }
        })
    }
}

impl Lane {
    fn projection(self, context: &Context) -> Result<Projection, Error> {
        let selection =
            Selection { members: self.member.into_iter().collect(), ..context.selection.clone() };
        let project = crate::project::Project::open(context.host.clone(), selection)?;
        Projection::of(
            &project,
            &Options { workflow: self.workflow, mode: self.mode, prefix: self.id_prefix },
        )
    }
}

fn projection(
    context: &Context,
    lane: Lane,
    expected: Option<String>,
) -> Result<CommandOutput, Error> {
    let projection = lane.projection(context)?;
    if expected.is_some_and(|expected| expected != projection.identity) {
        return Err(Error::Identity(projection.identity));
    }
    let document = json!({"ok": true, "operation": "projection", "projection": projection});
    Ok(CommandOutput::either(context.json, 0, &document, || {
        let row = |check: &crate::tools::ci::Check| {
            [check.merge_check_id.clone(), quoted(check.command.iter().map(String::as_str))]
        };
        let mut text = Text::of(format_args!("identity {}", projection.identity));
        text.table("", projection.checks().map(row));
        text
    }))
}

impl Github {
    fn execute(self, context: &Context) -> Result<CommandOutput, Error> {
        let projection = self.lane.projection(context)?;
        let install = self.install.map_or(Install::Uses(self.uses), Install::Run);
        let setup = self.setup.as_deref().map(setup::steps).transpose()?.unwrap_or_default();
        let secrets = Vec::from_iter(BTreeSet::from_iter(self.secret));
        let options = github::Options { install, setup, secrets };
        let rendered = github::render(&projection, &options);
        let file =
            Managed::at(&projection, self.output.map(|output| context.host.cwd.join(output)))?;
        let mutated = self.operation == Operation::Sync && file.sync(&rendered)?;
        if self.operation == Operation::Check {
            file.check(&rendered)?;
            self.caller.iter().try_for_each(|caller| file.check_caller(caller))?;
        }
        let named = |id: &String| json!({"merge_check_id": id, "provider_check_name": github::check_name(&projection, id)});
        let document = json!({
            "ok": true,
            "operation": self.operation,
            "mutated": mutated,
            "output_path": file.path.to_string_lossy(),
            "caller_path": self.caller.as_ref().map(|caller| caller.to_string_lossy()),
            "projection": {
                "projection": projection,
                "runner": github::DEFAULT_RUNNER,
                "provider_checks": projection.merge_check_ids.iter().map(named).collect::<Vec<_>>(),
                "render_identity": format!("sha256:{}", sha256(rendered.as_bytes())),
                "rendered": rendered,
            },
        });
        let mut answer = CommandOutput::either(context.json, 0, &document, || {
            let mut text = Text::default();
            match self.operation {
                Operation::Render => text.lines("", &rendered),
                _ if mutated => text.line(format_args!("Wrote {}.", file.path.display())),
                _ => text.line(format_args!("{} is up to date.", file.path.display())),
            };
            text
        });
        if let Install::Uses(action) = &options.install
            && let Some((_, version)) = action.rsplit_once('@')
            && (version.len() != 40 || !version.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            answer.stderr.line(format_args!(
                "pinfold: {action} can be moved to other code. Name a whole commit after the @."
            ));
        }
        if let Install::Uses(action) = &options.install
            && action.starts_with("./")
            && !projection.root.join(action).is_dir()
        {
            answer.stderr.line(format_args!(
                "pinfold: the jobs install Pinfold with {action}, which is missing. Copy Pinfold's containers/action there, or pass --uses or --install."
            ));
        }
        Ok(answer)
    }
}
