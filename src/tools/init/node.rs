//! Tasks from package.json.

use serde_json::Value;

use super::{Draft, Project, Task, malformed, ports};
use crate::contract::Diagnostic;

const MANIFEST: &str = "package.json";
/// Scripts that the package manager runs by itself.
const LIFECYCLE: [&str; 8] = [
    "install",
    "prepare",
    "prepack",
    "postpack",
    "prepublish",
    "prepublishOnly",
    "postpublish",
    "version",
];

pub fn read(project: &Project, draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some(text) = project.text(MANIFEST)? else { return Ok(()) };
    let manifest: Value = serde_json::from_str(&text).map_err(|why| malformed(MANIFEST, why))?;
    // clib describes a C library in a file of the same name, with dependencies that are not npm's.
    if manifest["repo"].is_string() && manifest["src"].is_array() && manifest["scripts"].is_null() {
        return Ok(());
    }
    let install = install(project, &manifest);
    let manager = install[0];
    let mut tasks = vec![Task::new("setup", install).installs_from(manager)];
    let scripts = manifest["scripts"].as_object().cloned().unwrap_or_default();
    let is_automatic = |name: &str| {
        let main = name.strip_prefix("pre").or_else(|| name.strip_prefix("post"));
        LIFECYCLE.contains(&name)
            || main.is_some_and(|main| scripts.contains_key(main) || LIFECYCLE.contains(&main))
    };
    for (name, body) in scripts.iter().filter_map(|(name, body)| Some((name, body.as_str()?))) {
        if !is_automatic(name) && !body.contains("no test specified") {
            // Without `--`, npm would take a caller's arguments for its own.
            let argv = [manager, if manager == "deno" { "task" } else { "run" }, name, "--"];
            let words = if manager == "npm" && name == "test" { 4 } else { 3 };
            let port = ports::of_script(project, &scripts, name);
            tasks.push(Task::new(name, &argv[..words]).judged(body).serving(port));
        }
    }
    if manager == "bun" && !scripts.contains_key("test") {
        tasks.push(Task::new("test", &["bun", "test"]).safe());
    }
    draft.sources.push(MANIFEST);
    draft.add("node", tasks);
    Ok(())
}

/// The command that installs the dependencies. Its program is also the name of its registry.
fn install(project: &Project, manifest: &Value) -> &'static [&'static str] {
    let named = manifest["packageManager"].as_str().and_then(|name| name.split('@').next());
    if project.has("pnpm-lock.yaml") {
        &["pnpm", "install", "--frozen-lockfile"]
    } else if project.has("package-lock.json") || project.has("npm-shrinkwrap.json") {
        &["npm", "ci"]
    } else if project.has("yarn.lock") || named == Some("yarn") {
        &["yarn", "install"]
    } else if project.has("bun.lock") || project.has("bun.lockb") {
        &["bun", "install", "--frozen-lockfile"]
    } else if named == Some("pnpm") || project.has("pnpm-workspace.yaml") {
        &["pnpm", "install"]
    } else if named == Some("bun") || project.has("bunfig.toml") {
        &["bun", "install"]
    } else if project.has("deno.lock") {
        &["deno", "install"]
    } else {
        &["npm", "install"]
    }
}
