//! Whether a task would find a tool that the contract lists, and in which version.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::confined::{self, ToolOutput};
use super::{Category, Look, Severity, version};
use crate::contract::plan::Environment;
use crate::contract::{Contract, Tool};
use crate::project::{Error, Project};

const NOT_FOUND: u8 = 127;

#[derive(Deserialize)]
struct Versions {
    commands: HashMap<String, Vec<Vec<String>>>,
}

static VERSIONS: LazyLock<Versions> = builtin!("versions");

pub fn look(project: &Project, contract: &Contract, tool: &Tool) -> Result<Look, Error> {
    let name = &tool.name.value;
    let plain = [vec![name.clone(), "--version".to_owned()]];
    let path = contract.env.variables.iter().filter(|variable| variable.name.value == "PATH");
    let environment = Environment { declared: path.cloned().collect(), ..Environment::default() };
    for argv in VERSIONS.commands.get(name).map_or(&plain[..], Vec::as_slice) {
        let ran = confined::command(project, contract, argv, environment.clone())?;
        if ran.ended != Ok(NOT_FOUND) {
            return Ok(judge(tool, &argv.join(" "), ran));
        }
    }
    Ok(Err(Category::Tool.finding(
        Severity::of_required(tool.required),
        format_args!("no task can find `{name}`"),
        "install it on PATH; if it is there, add its folder to `sandbox.read`",
    )))
}

fn judge(tool: &Tool, command: &str, ToolOutput { ended, output }: ToolOutput) -> Look {
    let (name, wanted) = (&tool.name.value, tool.version.as_deref().filter(|it| it.trim() != "*"));
    let severity = Severity::of_required(tool.required);
    let code = ended.map_err(|why| {
        Category::Tool.finding(severity, format_args!("`{command}` did not start"), why)
    })?;
    let found = if code == 0 { version::first_in(&output) } else { None };
    let (found, wanted) = match (found, wanted) {
        (Some(found), Some(wanted)) => (found, wanted),
        (Some(found), None) => return Ok(Category::Tool.ready(format_args!("{name} {found}"))),
        (None, None) if code == 0 => return Ok(Category::Tool.ready(name)),
        (None, _) => {
            let said = output.lines().next().unwrap_or_default();
            return Err(Category::Tool.finding(
                Severity::Warning,
                format_args!("`{command}` gave no version (exit {code}): {said}"),
                format_args!("see why with `pinfold exec --trace -- {command}`"),
            ));
        }
    };
    match version::satisfies(&found, wanted) {
        Some(true) => Ok(Category::Tool.ready(format_args!("{name} {found} fits `{wanted}`"))),
        Some(false) => Err(Category::Tool.finding(
            severity,
            format_args!("{name} is {found}, and the contract asks for `{wanted}`"),
            format_args!("put a version of {name} that fits first on PATH"),
        )),
        None => Err(Category::Tool.finding(
            Severity::Warning,
            format_args!("{name} is {found}, which cannot be compared with `{wanted}`"),
            "write a version or a range, such as `22` or `>=3.11, <3.13`",
        )),
    }
}
