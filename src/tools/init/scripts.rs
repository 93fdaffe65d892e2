//! Tasks from the scripts of composer.json and deno.json.

use serde_json::{Map, Value};

use super::{Draft, Project, Task, ports};
use crate::contract::Diagnostic;

/// One task for each script, which `runner` runs by its name.
fn tasks(project: &Project, scripts: &Map<String, Value>, runner: [&str; 2]) -> Vec<Task> {
    let task = |(name, body): (&String, &Value)| {
        let task = Task::new(name, &[runner[0], runner[1], name]).judged(&text(body));
        task.serving(ports::of_script(project, scripts, name))
    };
    scripts.iter().map(task).collect()
}

/// A script is a command, a list of them, or a map that holds one.
pub fn text(body: &Value) -> String {
    match body {
        Value::Array(commands) => Vec::from_iter(commands.iter().map(text)).join(" && "),
        Value::Object(keys) => keys.get("command").map(text).unwrap_or_default(),
        _ => body.as_str().unwrap_or_default().to_owned(),
    }
}

pub fn composer(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some((source, manifest)) = project.json(&["composer.json"])? else { return Ok(()) };
    let mut scripts = manifest["scripts"].as_object().cloned().unwrap_or_default();
    // Composer runs these by itself.
    scripts.retain(|name, _| !name.starts_with("pre-") && !name.starts_with("post-"));
    let install = ["composer", "install", "--no-interaction"];
    let mut all = vec![Task::new("setup", &install).installs_from("composer")];
    all.extend(tasks(project, &scripts, ["composer", "run-script"]));
    let settings = project.find(&["phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"]);
    if settings.is_some() && !scripts.contains_key("test") {
        // Composer looks in `vendor/bin` first, and then on `PATH`.
        all.push(Task::new("test", &["composer", "exec", "--", "phpunit"]).safe());
    }
    draft.sources.push(source);
    draft.add("php", all);
    Ok(())
}

pub fn deno(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some((source, manifest)) = project.json(&["deno.json", "deno.jsonc"])? else {
        return Ok(());
    };
    let scripts = manifest["tasks"].as_object().cloned().unwrap_or_default();
    // Modules name their own dependencies, so any task may be the first to meet one.
    let mut all = tasks(project, &scripts, ["deno", "task"]);
    if !scripts.contains_key("test") {
        // The sandbox takes the place of Deno's own permissions.
        all.push(Task::new("test", &["deno", "test", "--allow-all"]).safe());
    }
    draft.sources.push(source);
    draft.add("deno", all.into_iter().map(|task| task.downloads_from("deno")).collect());
    Ok(())
}
