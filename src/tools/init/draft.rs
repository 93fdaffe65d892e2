//! The tasks found so far, and their text as YAML.

use std::collections::HashSet;

use super::Proposal;
use super::text::{list, scalar};
use crate::contract::printable;

/// First words of names that stand for work inside the workspace.
const ORDINARY: [&str; 14] = [
    "all",
    "build",
    "check",
    "compile",
    "cover",
    "coverage",
    "fmt",
    "format",
    "lint",
    "test",
    "tests",
    "typecheck",
    "types",
    "verify",
];
/// Words of a name or a command that reach outside it.
const RELEASING: [&str; 5] = ["deploy", "publish", "push", "release", "upload"];
/// Words of a name whose task never ends, or needs more than the workspace.
const UNBOUNDED: [&str; 6] = ["dev", "docker", "live", "serve", "start", "watch"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

pub fn releases(name: &str) -> bool {
    words(name).any(|word| RELEASING.contains(&word))
}

pub struct Task {
    name: String,
    argv: Vec<String>,
    safe: bool,
    registry: Option<&'static str>,
    /// Later tasks depend on it.
    prepares: bool,
    env: Option<(&'static str, &'static str)>,
    /// Of a development server.
    port: Option<u16>,
    after: Option<String>,
}

impl Task {
    pub fn new(name: &str, argv: &[impl AsRef<str>]) -> Self {
        let argv = argv.iter().map(|word| word.as_ref().to_owned()).collect();
        Self {
            name: name.to_owned(),
            argv,
            safe: false,
            registry: None,
            prepares: false,
            env: None,
            port: None,
            after: None,
        }
    }

    pub fn safe(self) -> Self {
        Self { safe: true, ..self }
    }

    /// Safe if its name is that of ordinary work, and its `body` releases nothing.
    pub fn judged(self, body: &str) -> Self {
        let ordinary = words(&self.name).next().is_some_and(|word| ORDINARY.contains(&word));
        let unbounded = words(&self.name).any(|word| UNBOUNDED.contains(&word));
        let mut commands = body.split_whitespace().filter(|word| !word.starts_with('-'));
        let safe = ordinary && !unbounded && !releases(&self.name) && !commands.any(releases);
        Self { safe, ..self }
    }

    pub fn prepares(self) -> Self {
        Self { prepares: true, ..self.safe() }
    }

    pub fn installs_from(self, registry: &'static str) -> Self {
        self.prepares().downloads_from(registry)
    }

    pub fn downloads_from(self, registry: &'static str) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// A task that publishes a port needs consent, and so is not for agents.
    pub fn serving(self, port: Option<u16>) -> Self {
        Self { port, safe: self.safe && port.is_none(), ..self }
    }

    pub fn with_env(self, name: &'static str, value: &'static str) -> Self {
        Self { env: Some((name, value)), ..self }
    }

    fn is_test(&self) -> bool {
        self.name.rsplit(':').next() == Some("test")
    }

    fn write(&self, text: &mut String) {
        let (name, exe) = (scalar(&self.name), scalar(&self.argv[0]));
        *text += &format!("  {name}:\n    command:\n      exe: {exe}\n");
        if self.argv.len() > 1 {
            *text += &list("      args", &self.argv[1..]);
        }
        text.extend(self.after.iter().map(|after| list("    depends_on", &[after])));
        if let Some((name, value)) = self.env {
            *text += &format!("    env:\n      {name}: {}\n", scalar(value));
        }
        if self.safe && self.is_test() {
            *text += "    pass_args: true\n";
        }
        if self.registry.is_some() || self.port.is_some() {
            *text += "    sandbox:\n";
        }
        text.extend(self.registry.map(|tool| list("      network", &[format!("registry:{tool}")])));
        text.extend(self.port.map(|port| format!("      listen: [{port}]\n")));
    }
}

#[derive(Default)]
pub struct Draft {
    pub sources: Vec<&'static str>,
    /// A directory of the workspace to put first on `PATH`.
    pub programs: Option<&'static str>,
    tasks: Vec<Task>,
    names: HashSet<String>,
    /// The last task that prepares for others.
    setup: Option<String>,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Adds the tasks of one tool. A name that is taken gets `prefix:` in front.
    pub fn add(&mut self, prefix: &str, tasks: Vec<Task>) {
        if tasks.iter().any(|task| task.prepares) {
            self.setup = None;
        }
        // A name that no one could type, or that reads as a flag, is left out.
        let usable =
            |name: &str| !name.is_empty() && !name.starts_with('-') && printable(name) == name;
        for mut task in tasks.into_iter().filter(|task| usable(&task.name)) {
            while !self.names.insert(task.name.clone()) {
                task.name = format!("{prefix}:{}", task.name);
            }
            task.after = self.setup.clone();
            if task.prepares {
                self.setup = Some(task.name.clone());
            }
            self.tasks.push(task);
        }
    }

    pub fn finish(self) -> Proposal {
        let safe: Vec<_> = self.tasks.iter().filter(|task| task.safe).collect();
        let first =
            safe.iter().find(|task| task.is_test()).or(safe.last()).map(|task| task.name.clone());
        let mut text = String::from(
            "# Each task can write the workspace, and has no network unless its `sandbox` lists one.\n\
             # An agent may run only `safe_tasks`. They were chosen by name, so review them.\n\
             agent:\n",
        );
        text += &list("  safe_tasks", &Vec::from_iter(safe.iter().map(|task| &task.name)));
        text.extend(first.iter().map(|name| format!("  default_task: {}\n", scalar(name))));
        text +=
            &canaries(self.tasks.iter().filter(|task| !task.safe).map(|task| task.name.as_str()));
        text.extend(
            self.programs
                .map(|dir| format!("\nenv:\n  vars:\n    PATH:\n      prepend: [{dir}]\n")),
        );
        text += "\ntasks:\n";
        self.tasks.iter().for_each(|task| task.write(&mut text));
        Proposal { text, sources: self.sources, first_task: first }
    }
}

/// The lines that make canaries of those unsafe tasks that release something.
pub fn canaries<'a>(unsafe_tasks: impl Iterator<Item = &'a str>) -> String {
    let lines = unsafe_tasks
        .filter(|name| releases(name))
        .map(|name| format!("    - task: {}\n", scalar(name)));
    match lines.collect::<String>() {
        lines if lines.is_empty() => lines,
        lines => format!("  refusal_canaries:\n{lines}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ordinary_work_is_safe() {
        let safe = |name, body| Task::new(name, &["x"]).judged(body).safe;
        assert!(safe("test:unit", "jest") && safe("build", "cargo build --release"));
        assert!(
            !safe("build", "tsc && npm publish") && !safe("test:watch", "jest") && !safe("db", "x")
        );
    }
}
