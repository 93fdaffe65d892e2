//! The entries of `tasks`.

use std::path::PathBuf;
use std::time::Duration;

use super::body::second_body;
use super::scope::{Scope, refuse, refuse_other_systems};
use super::yaml::{Fields, Item};
use super::{
    Backend, Body, Boundary, Input, Layer, Located, Location, Ref, Runtime, Safety, SandboxKeys,
    TargetUse, Unsupported, env, variable_name,
};

#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    pub at: Location,
    pub description: Option<String>,
    pub notes: Option<String>,
    pub category: Option<String>,
    /// Left out of `tasks` unless all are asked for.
    pub internal: bool,
    pub safety: Safety,
    pub instead: Option<Ref>,
    pub approval: Option<Approval>,
    pub pass_args: bool,
    pub sandbox: Option<SandboxKeys>,
    pub boundary: Boundary,
    pub effects: Effects,
    /// `aggregate.tasks`.
    pub members: Vec<Ref>,
    pub after_success: Vec<Ref>,
    pub after_failure: Vec<Ref>,
    pub after_always: Vec<Ref>,
    pub services: Vec<Ref>,
    /// `when.checks`.
    pub when: Vec<Ref>,
    pub targets: Vec<TargetUse>,
    pub pins: Vec<Pin>,
    /// Generated files that must exist when the body starts.
    pub artifacts: Vec<Located<PathBuf>>,
    pub base: Branch,
    /// The variant for Linux.
    pub variant: Option<Box<Branch>>,
    pub default_mode: Option<Located<Backend>>,
    pub modes: Vec<(Backend, Branch)>,
}

/// The keys that a variant or a mode may lay over the task's own.
#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub body: Option<Body>,
    pub context: Option<usize>,
    pub depends_on: Option<Vec<Ref>>,
    pub layers: Vec<Layer>,
    pub inputs: Vec<Input>,
    pub required_checks: Vec<Ref>,
    pub required_env: Vec<Located<String>>,
    pub runtime: Option<Runtime>,
    pub unsupported: Unsupported,
}

/// Who may admit a task that is not safe, and for how long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    pub approvers: String,
    pub max_duration: Option<Duration>,
}

/// What a task says that it does.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Effects {
    pub writes: Vec<Located<PathBuf>>,
    pub network: Option<Located<bool>>,
    /// `broad` when there is a network and no kind.
    pub network_kind: Option<String>,
    pub external_state: Vec<String>,
}

/// An entry of `replay_inputs`: a file that must exist, and perhaps have this digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub path: Located<PathBuf>,
    pub identity: Option<String>,
}

impl Task {
    pub(super) fn read(name: String, item: Item, scope: &Scope) -> Self {
        if name.is_empty() {
            item.error("a task needs a name", "");
        }
        if item.is_text() {
            item.error("a task is a map", &format!("write `{name}: {{run: ...}}`"));
            return item.peek("").fields(|keys| Self::of_keys(name, keys, scope));
        }
        let task = item.fields(|keys| Self::of_keys(name, keys, scope));
        let aggregate = item.peek("aggregate").given();
        let has_body = |branch: &Branch| branch.body.is_some();
        match (aggregate, &task.base.body) {
            (Some(aggregate), Some(body)) => second_body(aggregate, body.kind),
            (Some(aggregate), None) if aggregate.peek("tasks").items().next().is_none() => {
                aggregate
                    .error("the aggregate lists no tasks", "write `aggregate: {tasks: [...]}`");
            }
            (Some(aggregate), None) if task.branches().any(has_body) => {
                second_body(aggregate, "variants")
            }
            (None, None) if !task.branches().any(has_body) && !item.peek("variants").is_list() => {
                let message = format!("the task `{}` has nothing to run", task.name);
                item.error(&message, "give it `run`, `script`, `command` or `aggregate`");
            }
            _ => {}
        }
        task
    }

    fn of_keys(name: String, keys: &Fields, scope: &Scope) -> Self {
        let tasks = |key| scope.tasks.all(keys.get(key));
        let mut base = Branch::read(keys, scope);
        let unsupported = &mut base.unsupported;
        keys.accept(&["witnessed_observations"]);
        refuse_other_systems(unsupported, keys.get("only_on"));
        let (default_mode, modes) = keys.get("execution").fields(|keys| {
            refuse(unsupported, keys.get("orchestrator"), "an orchestrator");
            (
                Backend::read(keys.get("default_mode")),
                keys.get("modes").fields(|keys| modes(keys, scope)),
            )
        });
        let when = keys.get("when").fields(|keys| {
            let system = keys.get("os");
            if system.text().is_some_and(|system| system != "linux") {
                refuse(unsupported, system, "another system");
            }
            scope.checks.all(keys.get("checks"))
        });
        let targets = keys.get("targets").few().entries();
        let safe = keys.get("safe_for_agent").is_true();
        Self {
            name,
            at: keys.item().key_at().clone(),
            description: keys.get("description").string(),
            notes: keys.get("notes").string(),
            category: keys.get("category").string(),
            internal: keys.get("internal").is_true(),
            safety: if safe { Safety::Declared } else { Safety::Undeclared },
            instead: scope.tasks.find(keys.get("instead")),
            approval: keys.get("approval").optional_fields(|keys| Approval {
                approvers: keys.get("approvers").required().string().unwrap_or_default(),
                max_duration: keys.get("max_duration").duration(),
            }),
            pass_args: keys.get("pass_args").is_true(),
            sandbox: SandboxKeys::read(keys.get("sandbox"), scope),
            boundary: Boundary::read(keys.get("runtime_boundary"), scope),
            effects: keys.get("effects").fields(|keys| Effects::read(keys, scope)),
            members: keys.get("aggregate").fields(|keys| scope.tasks.all(keys.get("tasks"))),
            after_success: tasks("after_success"),
            after_failure: tasks("after_failure"),
            after_always: tasks("after_always"),
            services: scope.services.all(keys.get("requires_services").few()),
            when,
            targets: targets.map(|item| TargetUse::read(item, scope, unsupported)).collect(),
            pins: keys.get("replay_inputs").list(|item| item.fields(|keys| Pin::read(keys, scope))),
            artifacts: artifacts(keys.get("requires_artifacts"), scope, unsupported),
            variant: linux_variant(keys.get("variants"), scope),
            base,
            default_mode,
            modes,
        }
    }

    /// The task's own keys, its variant and every mode.
    pub fn branches(&self) -> impl Iterator<Item = &Branch> {
        let modes = self.modes.iter().map(|(_, branch)| branch);
        [&self.base].into_iter().chain(self.variant.as_deref()).chain(modes)
    }

    pub fn mode(&self, backend: Backend) -> Option<&Branch> {
        self.modes.iter().find(|(mode, _)| *mode == backend).map(|(_, branch)| branch)
    }

    /// The tasks that its targets start.
    pub fn activated(&self) -> impl Iterator<Item = &Ref> {
        self.targets
            .iter()
            .filter(|target| target.activates)
            .filter_map(|target| target.task.as_ref())
    }
}

impl Branch {
    fn read(keys: &Fields, scope: &Scope) -> Self {
        let mut branch = Self {
            body: Body::read(keys, scope),
            context: scope.contexts.find(keys.get("context")).map(|id| id.value),
            depends_on: keys.get("depends_on").present().map(|list| scope.tasks.all(list)),
            inputs: keys.get("inputs").few().entries().map(Input::read).collect(),
            runtime: keys.get("runtime").optional_fields(|keys| Runtime::read(keys, scope)),
            ..Self::default()
        };
        branch.layers = env::layers(keys, scope, &mut branch.unsupported);
        refuse(&mut branch.unsupported, keys.get("adapter_inputs"), "`adapter_inputs`");
        keys.get("requirements").optional_fields(|keys| {
            branch.read_requirements(keys, scope);
            branch.read_choices(keys.get("any_of"), scope);
        });
        branch
    }

    fn read_requirements(&mut self, keys: &Fields, scope: &Scope) {
        keys.accept(&["runtimes", "tools", "toolchains"]);
        self.required_checks = scope.checks.all(keys.get("checks"));
        self.required_env = keys.get("env").list(|item| item.parsed_by(variable_name));
        for prerequisite in keys.get("native").list(|name| scope.prerequisites.definition(name)) {
            let platforms = prerequisite.peek("platforms");
            let linux = platforms.peek("linux");
            refuse(&mut self.unsupported, linux.peek("activation"), "a native `activation`");
            let applies = platforms.given().is_none() || linux.present().is_some();
            if applies && prerequisite.peek("required").flag() != Some(false) {
                let check = linux.peek("check").given().unwrap_or(prerequisite.peek("check"));
                self.required_checks.extend(scope.checks.find(check));
                self.required_checks
                    .extend(scope.checks.all(linux.peek("requires").peek("checks")));
            }
        }
    }

    /// A choice that is left alone for the native backend is simply required. Among several, only
    /// one that names nothing but tools can be taken as met.
    fn read_choices(&mut self, any_of: Item, scope: &Scope) {
        let is_native = |backend: Item| backend.text().is_none_or(|backend| backend == "native");
        let applies = |choice: &Item| {
            let context = scope.contexts.definition(choice.peek("when").peek("context"));
            is_native(choice.peek("when").peek("backend"))
                && context.is_none_or(|it| is_native(it.peek("backend")))
        };
        let tests = |choice: &Item| {
            ["checks", "env", "native"].iter().any(|key| choice.peek(key).is_list())
        };
        match any_of.items().filter(applies).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => only.fields(|keys| {
                keys.accept(&["label", "when"]);
                self.read_requirements(keys, scope);
            }),
            ref several if several.iter().all(tests) => {
                refuse(&mut self.unsupported, any_of, "`any_of` with a test in every choice");
            }
            _ => {}
        }
    }
}

fn modes(keys: &Fields, scope: &Scope) -> Vec<(Backend, Branch)> {
    let read = |keys: &Fields| {
        keys.accept(&["lifecycle"]);
        let mut branch = Branch::read(keys, scope);
        refuse(&mut branch.unsupported, keys.get("orchestrator"), "an orchestrator");
        branch
    };
    let mode = |backend: Backend| Some((backend, keys.get(backend.name()).optional_fields(read)?));
    Backend::ALL.into_iter().filter_map(mode).collect()
}

fn linux_variant(variants: Item, scope: &Scope) -> Option<Box<Branch>> {
    let mut linux = None;
    for variant in variants.items() {
        let (system, branch) = variant.fields(|keys| {
            let system = keys.get("when").required().fields(|keys| keys.get("os"));
            (system.required().word(&["linux", "macos", "windows"]), Branch::read(keys, scope))
        });
        if system == Some("linux") && linux.replace(Box::new(branch)).is_some() {
            variant.error("a second variant for linux", "keep one of them");
        }
    }
    linux
}

fn artifacts(names: Item, scope: &Scope, unsupported: &mut Unsupported) -> Vec<Located<PathBuf>> {
    let paths =
        names.items().filter_map(|name| scope.artifacts.definition(name)).flat_map(|artifact| {
            refuse(unsupported, artifact.peek("replay"), "a replay baseline's authority");
            scope.paths(artifact.peek("paths"))
        });
    paths.collect()
}

impl Effects {
    /// It says `network: false`.
    pub fn is_offline(&self) -> bool {
        self.network.as_ref().is_some_and(|network| !network.value)
    }

    fn read(keys: &Fields, scope: &Scope) -> Self {
        keys.accept(&["adapter_state", "declared"]);
        let item = keys.get("network");
        let network = item.flag().map(|flag| item.locate(flag));
        let broad = item.is_true().then(|| "broad".to_owned());
        let mut writes = scope.paths(keys.get("writes"));
        writes.extend(scope.paths(keys.get("workspace_writes")));
        let network_kind = keys.get("network_kind").string().or(broad);
        Self { writes, network, network_kind, external_state: keys.get("external_state").strings() }
    }
}

impl Pin {
    fn read(keys: &Fields, scope: &Scope) -> Option<Self> {
        keys.accept(&["id", "kind"]);
        let digest = |text: &str| {
            let hex = text.strip_prefix("sha256:").filter(|hex| hex.len() == 64);
            let valid = hex.is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
            valid.then(|| text.to_ascii_lowercase()).ok_or("write `sha256:` and 64 hex digits")
        };
        let identity = keys.get("expected_identity").parsed_by(digest).map(|found| found.value);
        Some(Self { path: scope.path(keys.get("path").required())?, identity })
    }
}
