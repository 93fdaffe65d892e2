//! The real agents, each against a scripted model, in a network that has only loopback.

mod day;
mod hooks;
mod profiles;
mod world;

use world::World;

/// Gives Codex and Gemini CLI a rule of the user's against `command`.
fn deny_by_rule(world: &World, command: &str) {
    let words = Vec::from_iter(command.split(' '));
    world.at_home(
        ".codex/rules/mine.rules",
        format!("prefix_rule(pattern={words:?}, decision='forbidden')"),
    );
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'\npriority = 100";
    world.at_home(".gemini/policies/mine.toml", format!("{rule}\ncommandPrefix = '{command}'\n"));
}
