//! The operator's own steps, which go into the rendered jobs as they were written.

use std::path::Path;

use super::Error;
use crate::contract::yaml::{self, Item};

const INDENT: &str = "      ";

/// The YAML list in `file`, indented to stand among a job's steps.
pub fn steps(file: &Path) -> Result<String, Error> {
    let name = file.to_string_lossy();
    let invalid = |faults: crate::contract::Diagnostics| Error::Project(faults.into());
    let text =
        yaml::decode(&name, &super::managed::read(file)?).map_err(|it| invalid(it.into()))?;
    let lines = || text.lines().map(|line| if line.trim_end() == "---" { "" } else { line });
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    // Only a block list with nothing else at the margin means the same once it is indented.
    let is_block = lines().find(is_content).is_some_and(|line| line.starts_with('-'))
        && lines().filter(is_content).all(|line| line.starts_with(['-', ' ']));
    let check = |top: Item| {
        if !is_block || !top.is_list() {
            return top
                .error("this is not a list of steps", "begin each step with `- ` at the margin");
        }
        for step in top.items() {
            if !step.is_map() || step.peek("uses").is_text() == step.peek("run").is_text() {
                step.error("a step has either `uses` or `run`", "write it as in a job's `steps`");
            }
        }
    };
    yaml::read(&name, text.as_bytes(), check).map_err(invalid)?;
    let indented =
        |line: &str| if line.is_empty() { "\n".into() } else { format!("{INDENT}{line}\n") };
    Ok(lines().map(indented).collect())
}
