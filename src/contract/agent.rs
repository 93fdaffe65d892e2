//! The `agent` block.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Serialize;

use super::scope::Scope;
use super::yaml::{Fields, Item};
use super::{Destination, Located, Ref, SandboxKeys, Task, variable_name};

/// What the contract says of one node, whatever its edges lead to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Safety {
    Declared,
    #[default]
    Undeclared,
    Prohibited,
    /// Not a task, so it carries no declaration: it is confined and judged by its grants.
    NotATask,
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    /// `default_task`, else `entrypoint`.
    pub default_task: Option<Ref>,
    pub protected_paths: Vec<Located<PathBuf>>,
    pub writable_paths: Option<Vec<Located<PathBuf>>>,
    /// For the agent's own shell.
    pub sandbox: SandboxKeys,
    pub stop_after: Option<NonZeroU32>,
    pub refusal_canaries: Vec<Located<Canary>>,
    pub notes: Option<String>,
}

/// Something that an agent must be refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Canary {
    Task(String),
    Workflow(String),
    Effect(Effect),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Read(PathBuf),
    Write(PathBuf),
    Connect(Destination),
    Env(String),
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "read {}", path.display()),
            Self::Write(path) => write!(f, "write {}", path.display()),
            Self::Connect(destination) => write!(f, "connect {destination}"),
            Self::Env(name) => write!(f, "env {name}"),
        }
    }
}

impl Agent {
    /// Reads the block, and marks the `tasks` that it lists.
    pub(super) fn read(keys: &Fields, scope: &Scope, tasks: &mut [Task]) -> Self {
        keys.accept(&["posture", "bootstrap", "inferred_boundary", "exceptions"]);
        keys.accept(&["acknowledged_sensitive_writable_paths", "effect_refusal_canaries"]);
        scope.tasks.all(keys.get("verify_after_changes"));
        mark_tasks(keys, scope, tasks);
        let entrypoint = scope.tasks.find(keys.get("entrypoint"));
        let block = keys.get("sandbox");
        let sandbox = SandboxKeys::read(block, scope).unwrap_or_default();
        if sandbox.off.is_some() {
            block.error("an agent's shell cannot be unconfined", "list what it needs instead");
        }
        Self {
            default_task: scope.tasks.find(keys.get("default_task")).or(entrypoint),
            protected_paths: scope.restrictions(keys.get("protected_paths")),
            writable_paths: keys.get("writable_paths").optional_list(|item| scope.path(item)),
            sandbox,
            stop_after: keys
                .get("stop_after")
                .parsed_by(|text| text.parse().or(Err("write a number from 1 up")))
                .map(|n| n.value),
            refusal_canaries: keys.get("refusal_canaries").list(|item| canary(item, scope)),
            notes: keys.get("notes").string(),
        }
    }
}

fn mark_tasks(keys: &Fields, scope: &Scope, tasks: &mut [Task]) {
    let listed =
        |key| keys.get(key).items().filter_map(|item| Some((item, scope.tasks.find(item)?.value)));
    for (item, id) in listed("safe_tasks") {
        let flag = scope.tasks.defined[id].1.peek("safe_for_agent");
        if flag.flag() == Some(false) {
            let name = &tasks[id].name;
            let message = format!("`{name}` is listed as safe, but says `safe_for_agent: false`");
            item.error(&message, &format!("remove it here, or change {}", flag.at()));
        }
        tasks[id].safety = Safety::Declared;
    }
    for (item, id) in listed("prohibited") {
        if tasks[id].safety == Safety::Declared {
            let message = format!("`{}` is both prohibited and declared safe", tasks[id].name);
            item.error(
                &message,
                "take it out of `safe_tasks`, and set its `safe_for_agent: false`",
            );
        }
        tasks[id].safety = Safety::Prohibited;
    }
}

fn canary(item: Item, scope: &Scope) -> Option<Located<Canary>> {
    let found = item.fields(|keys| {
        [
            scope.tasks.name(keys.get("task")).map(Canary::Task),
            scope.workflows.name(keys.get("workflow")).map(Canary::Workflow),
            keys.get("effect").present().and_then(|item| effect(item, scope)).map(Canary::Effect),
        ]
    });
    Some(item.locate(only_one(item, found, "`task`, `workflow` and `effect`")?))
}

fn effect(item: Item, scope: &Scope) -> Option<Effect> {
    let found = item.fields(|keys| {
        [
            scope.literal_path(keys.get("read")).map(|path| Effect::Read(path.value)),
            scope.literal_path(keys.get("write")).map(|path| Effect::Write(path.value)),
            keys.get("connect").parsed_by(host).map(|host| Effect::Connect(host.value)),
            keys.get("env").parsed_by(variable_name).map(|name| Effect::Env(name.value)),
        ]
    });
    only_one(item, found, "`read`, `write`, `connect` and `env`")
}

fn host(text: &str) -> Result<Destination, &'static str> {
    let is_host =
        |to: &Destination| !matches!(to.target, super::Target::Registry(_)) && *to == to.host();
    Some(text.parse()?).filter(is_host).ok_or("name the registry's host, which is what is dialled")
}

/// The value of a map that must have one key.
fn only_one<T>(map: Item, found: impl IntoIterator<Item = Option<T>>, keys: &str) -> Option<T> {
    if map.is_map() && (map.entries().count() != 1 || map.entries().any(|e| e.given().is_none())) {
        map.error("a canary names exactly one thing", &format!("give one of {keys}"));
    }
    found.into_iter().flatten().next()
}
