//! The entries of `workflows`.

use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{Body, Boundary, Location, Readiness, Ref, Unsupported, action};

#[derive(Clone, Debug, Default)]
pub struct Workflow {
    pub name: String,
    pub at: Option<Location>,
    pub prepare: Option<Ref>,
    /// `prepare.action`.
    pub action: Option<Body>,
    pub setup: Option<Ref>,
    pub services: Vec<Ref>,
    pub run: Option<Ref>,
    pub attach: Option<Ref>,
    /// `readiness.checks`.
    pub checks: Vec<Ref>,
    pub probes: Vec<(String, Readiness)>,
    /// An index into the contract's env profiles.
    pub profile: Option<usize>,
    pub boundary: Boundary,
    pub unsupported: Unsupported,
}

impl Workflow {
    pub(super) fn read(name: String, item: Item, scope: &Scope) -> Self {
        item.fields(|keys| {
            keys.accept(&["description", "intent", "notes", "exposes", "proof"]);
            let task = |keys: &Fields| scope.tasks.find(keys.get("task").required());
            let phase = |key| keys.get(key).optional_fields(task).flatten();
            let mut workflow = Self {
                name,
                at: Some(item.key_at().clone()),

                setup: phase("setup"),
                run: phase("run"),
                attach: phase("attach"),
                services: keys
                    .get("services")
                    .fields(|keys| scope.services.all(keys.get("required"))),
                boundary: Boundary::read(keys.get("runtime_boundary"), scope),
                ..Self::default()
            };
            keys.get("prepare").fields(|keys| workflow.read_prepare(keys, scope));
            keys.get("readiness").fields(|keys| workflow.read_readiness(keys, scope));
            let unsupported = &mut workflow.unsupported;
            refuse(unsupported, keys.get("instances"), "workflow `instances`");
            refuse(unsupported, keys.get("adapter_inputs"), "`adapter_inputs`");
            workflow.profile = keys.get("env").fields(|keys| {
                for key in [
                    "adapter_inputs",
                    "compose_files",
                    "compose_project_name",
                    "compose_env_file_services",
                ] {
                    refuse(unsupported, keys.get(key), "compose");
                }
                scope.profiles.find(keys.get("profile")).map(|id| id.value)
            });
            workflow
        })
    }

    fn read_prepare(&mut self, keys: &Fields, scope: &Scope) {
        self.prepare = scope.tasks.find(keys.get("task"));
        self.action = keys.get("action").given().map(|item| {
            let mut body = Body::new("action", item);
            action::read(item, scope, &mut body);
            body
        });
    }

    fn read_readiness(&mut self, keys: &Fields, scope: &Scope) {
        keys.accept(&["signal"]);
        // A surface's readiness is waited for with the server that has it.
        scope.surfaces.all(keys.get("surfaces"));
        self.checks = scope.checks.all(keys.get("checks"));
        self.probes =
            keys.get("probes").list(|name| Some((name.string()?, Readiness::named(name, scope)?)));
    }
}
