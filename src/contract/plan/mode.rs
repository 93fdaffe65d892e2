//! A task as it runs on Linux in one backend.

use super::EdgeKind;
use crate::contract::{
    Backend, Body, Branch, Contract, Input, Located, Ref, Runtime, Safety, SandboxKeys, Task,
};

#[derive(Clone, Copy)]
pub(super) struct TaskVariant<'a> {
    pub contract: &'a Contract,
    pub task: &'a Task,
    pub backend: Backend,
}

impl<'a> TaskVariant<'a> {
    /// In the `wanted` backend if the task offers that, else in its own.
    pub fn new(contract: &'a Contract, id: usize, wanted: Option<Backend>) -> Self {
        let mut chosen = Self { contract, task: &contract.tasks[id], backend: Backend::Native };
        chosen.backend = chosen.own_backend().map_or(Backend::Native, |backend| backend.value);
        chosen.backend = wanted.filter(|wanted| chosen.offers(*wanted)).unwrap_or(chosen.backend);
        chosen
    }

    /// The line that picks the backend when the caller does not.
    pub fn own_backend(self) -> Option<&'a Located<Backend>> {
        let execution = &self.contract.execution;
        (self.task.default_mode.as_ref())
            .or_else(|| execution.backend_of(self.task.base.context))
            .or_else(|| execution.backend_of(execution.default_context))
            .or(execution.preferred.as_ref())
    }

    fn offers(self, backend: Backend) -> bool {
        let (execution, task) = (&self.contract.execution, self.task);
        let unbound = task.base.context.is_none() && task.modes.is_empty();
        let unlisted = execution.supported.is_empty() && execution.default_context.is_none();
        let supported =
            execution.supported.contains(&backend) || unlisted && backend == Backend::Native;
        let context = execution.backend_of(task.base.context).map(|own| own.value);
        !task.members.is_empty()
            || task.mode(backend).is_some()
            || context == Some(backend)
            || unbound && supported
    }

    /// Whether the caller could run it with `--mode native`.
    pub fn offers_native(self) -> bool {
        self.offers(Backend::Native)
    }

    /// The task's own keys, then its variant's, then its mode's.
    pub fn branches(self) -> impl DoubleEndedIterator<Item = &'a Branch> {
        let task = self.task;
        [Some(&task.base), task.variant.as_deref(), task.mode(self.backend)].into_iter().flatten()
    }

    fn last<T>(self, pick: impl Fn(&'a Branch) -> Option<T>) -> Option<T> {
        self.branches().rev().find_map(pick)
    }

    pub fn body(self) -> Option<&'a Body> {
        self.last(|branch| branch.body.as_ref())
    }

    pub fn runtime(self) -> Option<&'a Runtime> {
        self.last(|branch| branch.runtime.as_ref())
    }

    pub fn depends_on(self) -> &'a [Ref] {
        self.last(|branch| branch.depends_on.as_deref()).unwrap_or_default()
    }

    /// The context that it runs in, unless that belongs to another backend.
    pub fn context(self) -> Option<usize> {
        let execution = &self.contract.execution;
        let context = self.last(|branch| branch.context).or(execution.default_context);
        let is_foreign = execution.backend_of(context).is_some_and(|own| own.value != self.backend);
        if is_foreign { None } else { context }
    }

    /// Sorted by name. A later branch's replaces an earlier one's.
    pub fn inputs(self) -> Vec<&'a Input> {
        let mut inputs: Vec<_> = self.branches().rev().flat_map(|branch| &branch.inputs).collect();
        inputs.sort_by_key(|input| &input.name);
        inputs.dedup_by_key(|input| &input.name);
        inputs
    }

    /// The block that says whether it is confined.
    fn block(self) -> &'a SandboxKeys {
        self.task.sandbox.as_ref().unwrap_or(&self.contract.sandbox)
    }

    pub fn safety(self) -> Safety {
        match self.task.safety {
            Safety::Declared if self.block().off.is_some() => Safety::Undeclared,
            safety => safety,
        }
    }

    /// The tasks that it leads to, in the order that the gate walks them.
    pub fn task_edges(self) -> impl Iterator<Item = (EdgeKind, usize)> {
        let task = self.task;
        let lists = [
            (EdgeKind::Member, &task.members[..]),
            (EdgeKind::DependsOn, self.depends_on()),
            (EdgeKind::AfterSuccess, &task.after_success),
            (EdgeKind::AfterFailure, &task.after_failure),
            (EdgeKind::AfterAlways, &task.after_always),
        ];
        let listed =
            lists.into_iter().flat_map(|(kind, list)| list.iter().map(move |to| (kind, to.value)));
        listed.chain(task.activated().map(|to| (EdgeKind::Service, to.value)))
    }
}
