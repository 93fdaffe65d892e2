//! `pinfold validate`.

use serde_json::json;

use super::{CommandOutput, Context, Failure};
use crate::exit;
use crate::project::{Error, Project};
use crate::report::{Text, count};
use crate::tools::doctor::obstructed;
use crate::tools::slips;

pub fn execute(context: &Context) -> Result<CommandOutput, Failure> {
    let Context { host, selection, .. } = context;
    let is_absent = |file: &std::path::PathBuf| selection.revision.is_none() && !file.exists();
    let checked = Project::open(host.clone(), selection.clone())
        .and_then(|project| Ok((project.members()?, project)));
    let (members, project) = checked.map_err(|error| {
        let is_finding =
            matches!(error, Error::Invalid(_)) && !selection.file.as_ref().is_some_and(is_absent);
        let mut failure = Failure::from(error);
        failure.code = if is_finding { exit::FINDING } else { exit::USAGE };
        failure
    })?;
    let (contract, mut warnings) = (project.contract()?, warnings(&project)?);
    for slip in [contract].into_iter().chain(&members).flat_map(slips::warnings) {
        if !warnings.contains(&slip) {
            warnings.push(slip);
        }
    }
    let path = contract.workspace.join(&contract.files[0]);
    let document = json!({
        "ok": true,
        "path": path.to_string_lossy(),
        "contract_snapshot_hash": contract.hash,
        "summary": {"error_count": 0, "warn_count": warnings.len()},
        "errors": [],
        "warnings": warnings,
    });
    Ok(CommandOutput::either(context.json, 0, &document, || {
        let mut text = Text::default();
        text.line(format_args!(
            "{} is valid: {}.",
            contract.files[0].display(),
            count(contract.tasks.len(), "task")
        ));
        text.each("warning: ", &warnings);
        text
    }))
}

/// What is valid, and would still be refused.
fn warnings(project: &Project) -> Result<Vec<String>, Error> {
    let mut warnings = project.operator().notes.clone();
    let tasks = obstructed(project)?.into_iter();
    warnings.extend(tasks.map(|task| format!("{}; see `{}`", task.summary, task.show)));
    Ok(warnings)
}
