//! `pinfold trust`.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use serde_json::json;

use super::{CommandOutput, Context, Failure};
use crate::admit::policy::{self, Trusted};
use crate::agent::hook::Pin;
use crate::contract::plan::Subject;
use crate::exit;
use crate::project::{Error, Project, SHELL};
use crate::report::{self, Text};

#[derive(Args)]
pub struct Trust {
    /// Only this task
    #[arg(group = "subject")]
    task: Option<String>,
    /// Only this workflow
    #[arg(long, value_name = "NAME", group = "subject")]
    workflow: Option<String>,
    /// Only the agent's shell, `exec --agent`
    #[arg(long, group = "subject")]
    shell: bool,
    /// Forget all consent in this workspace
    #[arg(long, group = "subject")]
    revoke: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// For this member of the monorepo
    #[arg(long)]
    member: Vec<String>,
}

impl Trust {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let project = context.project(self.member)?;
        if self.revoke {
            policy::Trust::default()
                .store(project.host(), project.workspace(), Vec::new())
                .map_err(Error::from)?;
            return Ok(done(context, &project, &[], "Nothing in this workspace is trusted now."));
        }
        let named = (self.task.map(Subject::Task))
            .or(self.workflow.map(Subject::Workflow))
            .or(self.shell.then(|| Subject::Command(SHELL.to_owned())));
        let for_hooks =
            matches!(named, None | Some(Subject::Command(_))) && Pin::of(&project)? == Pin::Changed;
        let (mut shown, mut records) = (Text::default(), Vec::new());
        for subject in named.map_or_else(|| project.subjects(), |named| Ok(vec![named]))? {
            if let Some(consent) = project.consent(&subject)?.filter(|consent| !consent.given) {
                shown.append(&report::consent(&consent.record, &consent.ways));
                records.push(consent.record);
            }
        }
        if for_hooks {
            shown.line("The contract has changed since an agent host's hook was installed. Read it first: it decides what the agent may do.");
        } else if records.is_empty() {
            return Ok(done(context, &project, &[], "Nothing is waiting for trust."));
        }
        shown.line("Whoever can edit what these commands run, scripts and dependencies included, holds these grants too.");
        let _ = io::stderr().write_all(shown.as_str().as_bytes());
        if !self.yes {
            confirm("Trust them?", "nothing was trusted")?;
        }
        project.grant_trust(records.clone())?;
        if for_hooks {
            Pin::accept(&project).map_err(|error| Failure::new(exit::CANNOT_CONFINE, error))?;
        }
        Ok(done(
            context,
            &project,
            &records,
            "Trusted, until a command or grant of the closure changes.",
        ))
    }
}

/// `otherwise` says what follows from any answer but yes.
pub fn confirm(question: &str, otherwise: &str) -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(format_args!(
            "{otherwise}: there is no terminal to ask on, so pass --yes"
        )));
    }
    let (_, mut reply) = (write!(io::stderr(), "{question} [y/N] "), String::new());
    io::stdin().read_line(&mut reply).map_err(Failure::usage)?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new(exit::FINDING, otherwise)),
    }
}

fn done(context: &Context, project: &Project, trusted: &[Trusted], message: &str) -> CommandOutput {
    let document =
        json!({"ok": true, "workspace": project.workspace().to_string_lossy(), "trusted": trusted});
    CommandOutput::either(context.json, 0, &document, || Text::of(message))
}
