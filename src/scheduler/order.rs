//! What runs before and after what.

use std::sync::atomic::Ordering;

use super::error::StartError;
use super::{Frame, Outcome, Scheduler};
use crate::contract::plan::{EdgeKind, NodeId, NodeKind};
use crate::supervisor::locked;

impl Scheduler<'_> {
    /// The whole plan, with every server stopped again.
    pub(super) fn all<'s>(&'s self, frame: Frame<'s, '_>) -> u8 {
        let plan = self.plan;
        let roots = &plan.roots[..plan.roots.len() - usize::from(plan.attaches)];
        let mut outcome = match (&plan.usage_error, roots.first()) {
            (Some(error), Some(root)) => self.blocked(*root, &StartError::Usage(error.clone())),
            _ => self.check_pins(),
        };
        for &root in roots {
            if !outcome.failed() {
                outcome = self.node(root, frame);
            }
        }
        if !outcome.failed() && !self.options.until_ready {
            outcome = self.wait_for_servers();
        }
        // A hook may start a server of its own, which then has to be stopped too.
        while let Some((id, ended)) = self.stop_last_server() {
            outcome = outcome.or(self.hooks(id, ended, frame));
        }
        outcome.code()
    }

    /// A node and all that belongs with it, unless this generation has its result already.
    pub(super) fn node<'s>(&'s self, id: NodeId, frame: Frame<'s, '_>) -> Outcome {
        let node = &self.plan.nodes[id];
        if node.kind == NodeKind::Check {
            return self.required(id, None);
        }
        let generation = if node.server.is_some() { 0 } else { frame.generation };
        let result = locked(&self.results).entry((id, generation)).or_default().clone();
        let mut result = locked(&result);
        let outcome = result.unwrap_or_else(|| self.run_node(id, frame));
        *result = Some(outcome).filter(|outcome| *outcome != Outcome::Dropped);
        outcome
    }

    fn run_node<'s>(&'s self, id: NodeId, frame: Frame<'s, '_>) -> Outcome {
        let node = &self.plan.nodes[id];
        if let Some(stopped) = self.stopped(frame) {
            return stopped;
        }
        for check in node.edges_of(EdgeKind::When) {
            match self.check(check, Some(id), false) {
                Outcome::SUCCESS => {}
                Outcome::Exited(_) => return self.skip(id, check),
                unanswered => return unanswered,
            }
        }
        let before = self.before(id, frame);
        let outcome = match (before.failed(), node.commands.is_empty()) {
            (true, _) => return self.fail(before),
            (false, true) => self.members(id, frame),
            (false, false) if self.runs_in_background(id) => {
                return self.fail(self.start_server(id, frame));
            }
            (false, false) => self.with_job_slot(id, frame, || self.fail(self.commands(id))),
        };
        match outcome {
            Outcome::Blocked(_) | Outcome::Dropped if !node.commands.is_empty() => outcome,
            _ => self.fail(outcome.or(self.hooks(id, outcome, frame))),
        }
    }

    /// Its servers, its dependencies, its targets and then its preconditions.
    fn before<'s>(&'s self, id: NodeId, frame: Frame<'s, '_>) -> Outcome {
        let node = &self.plan.nodes[id];
        let (services, targets): (Vec<_>, Vec<_>) =
            self.servers_of(id).partition(|to| self.plan.nodes[*to].kind == NodeKind::Service);
        for stage in [services, node.edges_of(EdgeKind::DependsOn).collect(), targets] {
            let outcome = self.each(&stage, &|to| self.node(to, frame));
            if outcome.failed() {
                return outcome;
            }
        }
        let mut checks =
            node.edges_of(EdgeKind::Requires).map(|check| self.required(check, Some(id)));
        checks.find(|outcome| outcome.failed()).unwrap_or(Outcome::SUCCESS)
    }

    /// The servers that it needs, except those whose address the caller has replaced.
    fn servers_of(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let node = &self.plan.nodes[id];
        let used = node
            .targets
            .iter()
            .filter(move |target| self.given(id, target.input.as_deref()).is_none());
        let services = node
            .edges_of(EdgeKind::Service)
            .filter(|to| self.plan.nodes[*to].kind == NodeKind::Service);
        services.chain(used.filter_map(|target| target.server))
    }

    fn members<'s>(&'s self, id: NodeId, frame: Frame<'s, '_>) -> Outcome {
        let members: Vec<_> = self.plan.nodes[id].edges_of(EdgeKind::Member).collect();
        if self.options.jobs == 1 {
            return self.each(&members, &|to| self.node(to, self.frame_for_rerun(to, frame)));
        }
        // Members that start together share a generation, whichever gets there first.
        let frames: std::collections::HashMap<_, _> =
            members.iter().map(|to| (*to, self.frame_for_rerun(*to, frame))).collect();
        self.each(&members, &|to| self.node(to, frames[&to]))
    }

    /// Every hook that follows `outcome`, even after one of them fails.
    fn hooks<'s>(&'s self, id: NodeId, outcome: Outcome, frame: Frame<'s, '_>) -> Outcome {
        let node = &self.plan.nodes[id];
        let first = match outcome {
            Outcome::SUCCESS => Some(EdgeKind::AfterSuccess),
            Outcome::Dropped => None,
            _ => Some(EdgeKind::AfterFailure),
        };
        let hooks =
            first.into_iter().chain([EdgeKind::AfterAlways]).flat_map(|kind| node.edges_of(kind));
        let frame = Frame { in_hook: true, ..frame };
        hooks
            .map(|hook| self.node(hook, self.frame_for_rerun(hook, frame)))
            .fold(Outcome::SUCCESS, Outcome::or)
    }

    /// A hook or member that has run already runs again, with its dependencies.
    fn frame_for_rerun<'s, 'e>(&self, id: NodeId, frame: Frame<'s, 'e>) -> Frame<'s, 'e> {
        let results = locked(&self.results);
        let has_run = results.get(&(id, frame.generation)).is_some_and(|result| {
            // A member can share a run that is under way. A hook must start after its task.
            result.try_lock().map_or(frame.in_hook, |result| result.is_some())
        });
        if has_run {
            Frame { generation: self.generations.fetch_add(1, Ordering::Relaxed), ..frame }
        } else {
            frame
        }
    }

    fn required(&self, check: NodeId, of: Option<NodeId>) -> Outcome {
        let node = &self.plan.nodes[check];
        match self.check(check, of, true) {
            Outcome::Exited(1..) if node.advisory => {
                self.note(format!("the check `{}` did not hold", node.name));
                Outcome::SUCCESS
            }
            outcome => outcome,
        }
    }

    fn skip(&self, id: NodeId, check: NodeId) -> Outcome {
        let (task, check) = (&self.plan.nodes[id].label(), &self.plan.nodes[check].name);
        self.note(format!("`{task}` was skipped: the check `{check}` did not hold"));
        Outcome::SUCCESS
    }

    /// Why nothing more may start in this frame.
    pub(super) fn stopped(&self, frame: Frame<'_, '_>) -> Option<Outcome> {
        if self.run_context.interrupted().is_some() {
            return Some(Outcome::Blocked(self.not_started_code()));
        }
        (!frame.in_hook && self.failing.load(Ordering::Relaxed)).then_some(Outcome::Dropped)
    }

    fn fail(&self, outcome: Outcome) -> Outcome {
        self.failing.fetch_or(outcome.failed(), Ordering::Relaxed);
        outcome
    }
}
