//! `--expect-refusal`, of `run` and `up`.

use super::{CommandOutput, Context, Failure};
use crate::project::Ask;
use crate::report::{Text, failed_cases, word};
use crate::supervisor::Settings;
use crate::tools::proof::refusal::{self, Report};
use crate::verdict::Graded;

pub fn execute(context: Context, ask: &Ask) -> Result<CommandOutput, Failure> {
    if let Ask::Task(_, request) = ask
        && (!request.inputs.is_empty() || !request.arguments.is_empty() || request.skip_deps)
    {
        return Err(Failure::usage("a canary takes no inputs, arguments or --skip-deps"));
    }
    let project = context.project(context.selection.members.clone())?;
    let plan = project.plan(ask)?;
    if !refusal::is_declared(&project, &plan)? {
        let name = plan.subject.name();
        return Err(Failure::usage(format_args!(
            "`{name}` is not a canary: list it in `agent.refusal_canaries`"
        )));
    }
    let run_context =
        project.context(Settings { warm: context.warm, single: true, ..Settings::default() });
    let report = refusal::expect(&project, plan, &refusal::controls(&project, &run_context)?);
    Ok(CommandOutput::either(context.json, report.status.exit_code(), &report, || text(&report)))
}

fn text(Report { status, canary, controls, receipt, .. }: &Report) -> Text {
    let mut text = Text::of(format_args!(
        "{}: {} `{}`. Nothing ran.",
        word(status),
        canary.kind,
        canary.target
    ));
    if let Some(refusal) = &canary.refusal {
        text.line(format_args!(
            "  {}: {}",
            word(refusal.reason_family),
            refusal.closure_path.join(" -> ")
        ));
    }
    failed_cases(&mut text, &Graded::from(vec![canary.assertion()]));
    failed_cases(&mut text, controls);
    text.each(
        "  ",
        receipt.iter().flat_map(|receipt| &receipt.notes).flat_map(|note| note.lines()),
    );
    text
}
