//! The contract as a whole.

use std::path::{Path, PathBuf};

use super::scope::{Scope, is_default};
use super::yaml::{Fields, Item, Reader};
use super::{
    Agent, Check, Env, Execution, Located, Location, OwnProbe, Readiness, Runtime, SandboxKeys,
    Service, Suppression, Task, Workflow, graph,
};

/// Every task starts from a copy of the shared blocks, and all the copies may come to this many bytes.
const MAX_INHERITED: usize = 1 << 30;

/// A checked contract. Tasks, workflows, services and checks are sorted by name, and a
/// [`Ref`](super::Ref) is an index into them. Paths are relative to the workspace.
#[derive(Clone, Debug, Default)]
pub struct Contract {
    /// Absolute, with links resolved. For a member it is the monorepo's root.
    pub workspace: PathBuf,
    /// The member whose contract is merged in and in whose directory tasks run, or empty.
    pub member: PathBuf,
    /// `workspace.members`.
    pub members: Vec<Located<PathBuf>>,
    /// Every file that it was read from, the one that was found first.
    pub files: Vec<PathBuf>,
    /// `sha256:` and what `sha256sum FILES | sha256sum` prints.
    pub hash: String,
    pub project: Option<String>,
    pub sandbox: SandboxKeys,
    pub agent: Agent,
    pub env: Env,
    pub execution: Execution,
    pub tasks: Vec<Task>,
    /// Every task, each after those that it leads to.
    pub order: Vec<usize>,
    pub workflows: Vec<Workflow>,
    pub default_workflow: Option<usize>,
    pub services: Vec<Service>,
    pub checks: Vec<Check>,
    pub probes: Vec<OwnProbe>,
    /// `runtimes`, `tools` and `toolchains`, which Pinfold never installs.
    pub tools: Vec<Tool>,
    /// `governance.crossing_authority`: a person needs a signed grant for a task that is not safe.
    pub crossing_authority: Option<Location>,
    pub suppressions: Vec<Suppression>,
}

/// Something that the contract expects to be installed on Linux.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    pub name: Located<String>,
    pub version: Option<String>,
    pub required: bool,
}

impl Contract {
    pub fn task(&self, name: &str) -> Option<usize> {
        self.tasks.binary_search_by(|task| task.name.as_str().cmp(name)).ok()
    }

    pub fn workflow(&self, name: &str) -> Option<usize> {
        self.workflows.binary_search_by(|workflow| workflow.name.as_str().cmp(name)).ok()
    }

    /// Reads the merged tree. The caller fills in where it came from.
    pub(super) fn read(top: &Fields, member: &Path, reader: &Reader) -> Option<Self> {
        top.accept(&["extends", "metadata", "exports", "policies", "extensions", "orchestrators"]);
        top.accept(&["resource_bindings", "effect_definitions", "secret_requirements"]);
        top.get("version").word(&["1"]);
        let scope = &Scope::new(top, member);
        check_size(top.item(), scope)?;
        scope.surfaces.read(|_, item| Runtime::default().attach(item, None));
        scope.probes.read(|_, item| Readiness::shared(item, scope));
        let mut tasks = scope.tasks.read(|name, item| Task::read(name, item, scope));
        let default = top.item().peek("workflows").peek("default");
        let governance = top.get("governance").fields(|keys| keys.get("crossing_authority"));
        let mut contract = Self {
            member: member.to_owned(),
            members: members(top.get("workspace")),
            project: top.get("project").fields(|keys| {
                keys.accept(&["description", "type"]);
                keys.get("name").string()
            }),
            sandbox: SandboxKeys::read(top.get("sandbox"), scope).unwrap_or_default(),
            agent: top.get("agent").fields(|keys| Agent::read(keys, scope, &mut tasks)),
            env: Env::read(top.get("env"), scope),
            execution: Execution::read(top.get("execution"), scope),
            tasks,
            workflows: scope.workflows.read(|name, item| Workflow::read(name, item, scope)),
            default_workflow: if is_default(default) {
                scope.workflows.find(default).map(|id| id.value)
            } else {
                scope.workflows.find_word(default, "default").map(|id| id.value)
            },
            services: scope.services.read(|name, item| Service::read(name, item, scope)),
            checks: scope.checks.read(|name, item| Check::read(name, item, scope)),
            probes: OwnProbe::read_all(top.get("probes"), scope),
            tools: ["runtimes", "tools", "toolchains"]
                .into_iter()
                .flat_map(|key| top.get(key).entries())
                .filter_map(tool)
                .collect(),
            crossing_authority: governance.given().map(|item| item.at().clone()),
            suppressions: Suppression::read_all(top.get("audit")),
            ..Self::default()
        };
        contract.scope_checks(scope);
        contract.order = contract.check_edges(reader);
        Some(contract)
    }

    /// A check that a native prerequisite names, for whichever system, is not one for `up` to start with.
    fn scope_checks(&mut self, scope: &Scope) {
        for (_, prerequisite) in &scope.prerequisites.defined {
            for place in prerequisite.peek("platforms").entries().chain([*prerequisite]) {
                let names =
                    place.peek("requires").peek("checks").items().chain([place.peek("check")]);
                for id in names.filter_map(|name| scope.checks.find(name)) {
                    self.checks[id.value].precondition = false;
                }
            }
        }
    }

    fn check_edges(&self, reader: &Reader) -> Vec<usize> {
        let Self { tasks, services, .. } = self;
        let service_edges = |id: usize| services[id].depends_on.iter();
        graph::order(services.len(), service_edges, |id| &services[id].name, reader);
        let task_edges = |id: usize| {
            let task = &tasks[id];
            let lists =
                [&task.members, &task.after_success, &task.after_failure, &task.after_always];
            let dependencies = task.branches().filter_map(|branch| branch.depends_on.as_ref());
            dependencies.chain(lists).flatten().chain(task.activated())
        };
        graph::order(tasks.len(), task_edges, |id| &tasks[id].name, reader)
    }
}

/// Whether a file's tree has any key that only a contract would.
pub(super) fn is_contract(top: Item) -> bool {
    let keys =
        ["tasks", "extends", "agent", "sandbox", "workflows", "checks", "execution", "workspace"];
    let has = |key| top.peek(key).present().is_some();
    keys.into_iter().any(has)
        || top.peek("project").is_map()
        || top.peek("env").peek("vars").is_map()
}

pub(super) fn members(workspace: Item) -> Vec<Located<PathBuf>> {
    let inside = |text: &str| {
        let path = super::source::inside(text.as_ref()).filter(|path| path != Path::new(""));
        path.ok_or("name a folder beneath this one")
    };
    workspace.fields(|keys| {
        keys.get("type").word(&["monorepo"]);
        keys.get("members").list(|item| item.parsed_by(inside))
    })
}

fn check_size(top: Item, scope: &Scope) -> Option<()> {
    const ALWAYS_SMALL: usize = 16;
    let nodes = [&scope.tasks, &scope.services, &scope.checks].map(|names| names.defined.len());
    let nodes: usize = nodes.iter().sum();
    let shared = ["sandbox", "env", "execution", "workflows"];
    let bytes = || shared.iter().map(|key| top.peek(key).size()).sum::<usize>();
    if nodes > ALWAYS_SMALL && bytes().saturating_mul(nodes) > MAX_INHERITED {
        let message = format!("the shared blocks are too large for {nodes} tasks to inherit");
        top.error(&message, "move their entries to the tasks that need them");
        return None;
    }
    Some(())
}

fn tool(item: Item) -> Option<Tool> {
    let systems = item.peek("only_on").strings();
    (systems.is_empty() || systems.iter().any(|system| system == "linux")).then(|| Tool {
        name: item.locate(item.key().to_owned()),
        version: if item.is_map() { item.peek("version") } else { item }.string(),
        required: item.peek("required").flag() != Some(false),
    })
}
