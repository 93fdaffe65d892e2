//! `pinfold stop`.

use clap::Args;
use serde_json::json;

use super::approve::recorded;
use super::{CommandOutput, Context, Failure};
use crate::admit::gate::command_line;
use crate::project::{Project, Selection};
use crate::receipt::Decision;
use crate::report::Text;

#[derive(Args)]
pub struct Stop {
    /// The actor, as receipts name it
    #[arg(value_name = "ACTOR")]
    name: String,
    /// Why, for the actor
    #[arg(long)]
    reason: Option<String>,
    /// For this member of the monorepo
    #[arg(long)]
    member: Vec<String>,
}

impl Stop {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let selection = Selection { members: self.member, ..context.selection.clone() };
        let project = Project::open_anywhere(context.host.clone(), selection)?;
        let (actor, workspace) = (&self.name, project.workspace().display().to_string());
        let decision = Decision::Stop { actor: actor.clone(), reason: self.reason.clone() };
        recorded(context, project.workspace(), decision, |_| {
            Ok(project.stop(actor, self.reason.as_deref())?)
        })?;
        let document = json!({"ok": true, "actor": actor, "workspace": workspace});
        Ok(CommandOutput::either(context.json, 0, &document, || {
            let resume = command_line(["resume", actor]);
            Text::of(format_args!("`{actor}` is stopped in {workspace}, until `{resume}`."))
        }))
    }
}
