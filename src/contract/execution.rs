//! Ota's backends and contexts. Only the native backend is run; the rest must be told apart from it.

use serde::Serialize;

use super::scope::{Scope, refuse, refuse_other_systems};
use super::yaml::Item;
use super::{Boundary, Layer, Located, Unsupported, env};

/// How many contexts may extend one another.
const MAX_LINEAGE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Backend {
    Native,
    Container,
    Remote,
}

impl Backend {
    pub(crate) const ALL: [Self; 3] = [Self::Native, Self::Container, Self::Remote];

    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Container => "container",
            Self::Remote => "remote",
        }
    }

    pub(super) fn read(item: Item) -> Option<Located<Self>> {
        item.choice(&Self::ALL.map(|backend| (backend.name(), backend))).map(|b| item.locate(b))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Execution {
    pub preferred: Option<Located<Backend>>,
    pub supported: Vec<Backend>,
    pub default_context: Option<usize>,
    pub contexts: Vec<Context>,
    pub boundary: Boundary,
}

#[derive(Clone, Debug)]
pub struct Context {
    pub parent: Option<usize>,
    pub backend: Option<Located<Backend>>,
    pub layers: Vec<Layer>,
    pub unsupported: Unsupported,
}

impl Execution {
    pub(super) fn read(item: Item, scope: &Scope) -> Self {
        let execution = item.fields(|keys| {
            keys.accept(&["contexts", "lifecycle", "backends", "shared_backends"]);
            Self {
                preferred: Backend::read(keys.get("preferred")),
                supported: keys.get("supported").list(|item| Some(Backend::read(item)?.value)),
                default_context: scope
                    .contexts
                    .find(keys.get("default_context"))
                    .map(|id| id.value),
                contexts: scope.contexts.read(|_, item| Context::read(item, scope)),
                boundary: Boundary::read(keys.get("runtime_boundary"), scope),
            }
        });
        for (id, (_, item)) in scope.contexts.defined.iter().enumerate() {
            if execution.lineage(Some(id)).last().is_some_and(|last| last.parent.is_some()) {
                let message = format!("contexts extend in a cycle, or over {MAX_LINEAGE} deep");
                item.peek("extends").error(&message, "remove this `extends`");
            }
        }
        execution
    }

    /// A context, then those that it extends.
    pub fn lineage(&self, context: Option<usize>) -> impl Iterator<Item = &Context> {
        let context_of = |id: Option<usize>| id.map(|id| &self.contexts[id]);
        std::iter::successors(context_of(context), move |c| context_of(c.parent)).take(MAX_LINEAGE)
    }

    pub fn backend_of(&self, context: Option<usize>) -> Option<&Located<Backend>> {
        self.lineage(context).find_map(|context| context.backend.as_ref())
    }
}

impl Context {
    fn read(item: Item, scope: &Scope) -> Self {
        item.fields(|keys| {
            keys.accept(&["lifecycle", "fulfillment", "container", "remote"]);
            keys.accept(&["requirements", "attachments", "description"]);
            let mut unsupported = Vec::new();
            refuse_other_systems(&mut unsupported, keys.get("only_on"));
            let only_arch = keys.get("only_arch");
            let ours = |arch: &String| match arch.as_str() {
                "x64" | "amd64" => cfg!(target_arch = "x86_64"),
                "arm64" => cfg!(target_arch = "aarch64"),
                other => other == std::env::consts::ARCH,
            };
            let listed = only_arch.strings();
            if !listed.is_empty() && !listed.iter().any(ours) {
                refuse(&mut unsupported, only_arch, "another processor architecture");
            }
            Self {
                parent: scope.contexts.find(keys.get("extends")).map(|id| id.value),
                backend: Backend::read(keys.get("backend")),
                layers: env::layers(keys, scope, &mut unsupported),
                unsupported,
            }
        })
    }
}
