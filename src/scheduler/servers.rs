//! Servers that run in the background for other tasks: started, waited for, bridged and stopped.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::commands::NodeContext;
use super::error::StartError;
use super::output::PrefixedOutput;
use super::running::Running;
use super::service_wrapper::{self, RETURNED, STOP_SIGNAL};
use super::{Frame, Outcome, Scheduler};
use crate::contract::Command;
use crate::contract::plan::{EdgeKind, NodeId, NodeKind, Server};
use crate::egress::Bridge;
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Input, Job, Output};
use crate::supervisor::locked;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// In the order that they were started.
#[derive(Default)]
pub(super) struct Servers(Mutex<Vec<Arc<Running>>>);

impl Scheduler<'_> {
    /// Whether a node is a server that something comes after. One that is last runs like any task.
    pub(super) fn runs_in_background(&self, id: NodeId) -> bool {
        let node = &self.plan.nodes[id];
        let last = self.plan.roots.iter().rev().nth(usize::from(self.plan.attaches));
        let is_followed = node.kind == NodeKind::Service || last != Some(&id);
        node.server.is_some() && (is_followed || self.options.until_ready)
    }

    fn is_attended(&self, id: NodeId) -> bool {
        self.plan.nodes[id].server.as_ref().is_some_and(|server| server.attended)
    }

    /// The ports of the servers that a node needs, and of those that its workflow started.
    pub(super) fn bridges(&self, id: NodeId) -> Vec<Bridge> {
        let edges = &self.plan.nodes[id].edges;
        let needs =
            |server| edges.iter().any(|edge| edge.to == server && edge.kind <= EdgeKind::Service);
        let mut bridges = Vec::new();
        for running in locked(&self.servers.0).iter() {
            if running.id != id && (needs(running.id) || self.plan.roots.contains(&running.id)) {
                bridges.extend(self.bridges_to(running));
            }
        }
        bridges.sort_by_key(|bridge| bridge.port);
        bridges.dedup_by_key(|bridge| bridge.port);
        bridges
    }

    pub(super) fn bridges_to(&self, running: &Running) -> Vec<Bridge> {
        let ports = self.plan.nodes[running.id].server.iter().flat_map(|server| &server.ports);
        ports.filter_map(|port| Some(Bridge { port: *port, to: running.network()? })).collect()
    }

    /// Starts a server and waits until it is ready.
    pub(super) fn start_server<'s>(&'s self, id: NodeId, frame: Frame<'s, '_>) -> Outcome {
        let node = &self.plan.nodes[id];
        let (Some(server), Some((last, first))) = (&node.server, node.commands.split_last()) else {
            return Outcome::SUCCESS;
        };
        let context = match self.context(id, id) {
            Ok(context) => Arc::new(context),
            Err(error) => return self.blocked(id, &error),
        };
        self.announce(&context.name);
        let prepare = |command: &Command| {
            self.command(&context, command, Input::Bytes(b""), self.options.output)
        };
        let prepared = self.run_in_order(first, &context, prepare);
        if prepared.failed() {
            return prepared;
        }
        let running = Arc::new(Running::new(id));
        let shared = (Arc::clone(&running), Arc::clone(&context));
        let serve = move || self.serve(&shared.0, &shared.1, last, server);
        if let Err(error) = std::thread::Builder::new().spawn_scoped(frame.scope, serve) {
            return self.blocked(id, &StartError::Thread(error));
        }
        locked(&self.servers.0).push(Arc::clone(&running));
        self.await_ready(&running, &context, server)
    }

    fn serve(&self, running: &Running, context: &NodeContext, command: &Command, server: &Server) {
        let argv = match self.plan.nodes[running.id].kind {
            NodeKind::Service => Cow::Owned(service_wrapper::argv(
                &self.plan.workspace,
                command,
                server.stop.as_ref(),
            )),
            _ => self.argv(running.id, command),
        };
        let prefixed = PrefixedOutput::new(&context.name, self, !self.is_attended(running.id));
        let take = |stream, bytes: &[u8]| {
            for (index, piece) in bytes.split(|byte| *byte == RETURNED).enumerate() {
                prefixed.take(stream, piece);
                if index == 1 {
                    running.update(|state| state.returned = true);
                }
            }
        };
        let started = |handle| running.update(|state| state.handle = Some(handle));
        let cwd = self.plan.workspace.join(&command.cwd);
        let exec =
            Exec { started: Some(&started), ..Exec::new(&argv, &cwd, Output::Capture(&take)) };
        let mut step = self.run_context.execute(&Job { serves: true, ..self.job(context, exec) });
        prefixed.finish(&mut step);
        running.update(|state| (state.ended, state.step) = (true, Some(step)));
    }

    /// Waits for the attended servers to end.
    pub(super) fn wait_for_servers(&self) -> Outcome {
        let servers = locked(&self.servers.0).clone();
        let attended = servers.iter().filter(|running| self.is_attended(running.id));
        attended.map(|running| self.join_server(running)).fold(Outcome::SUCCESS, Outcome::or)
    }

    /// Stops the server that started last, and says how it ended. Being stopped is a success.
    pub(super) fn stop_last_server(&self) -> Option<(NodeId, Outcome)> {
        let running = locked(&self.servers.0).pop()?;
        if self.stop_server(&running) {
            let note = format!("`{}` was stopped at the end", self.plan.nodes[running.id].label());
            if let Some(step) = &mut locked(&running.state).step {
                step.notes.push(note);
            }
            self.join_server(&running);
            return Some((running.id, Outcome::SUCCESS));
        }
        Some((running.id, self.join_server(&running)))
    }

    /// Ends a server, and says whether it was still running.
    pub(super) fn stop_server(&self, running: &Running) -> bool {
        let handle = {
            let state = locked(&running.state);
            if state.ended { None } else { state.handle.clone() }
        };
        let Some(handle) = handle else { return false };
        if self.plan.nodes[running.id].server.as_ref().is_some_and(|server| server.stop.is_some()) {
            handle.signal(STOP_SIGNAL);
            drop(running.wait(STOP_TIMEOUT, |state| state.ended));
        }
        handle.stop();
        drop(running.wait(Duration::MAX, |state| state.ended));
        true
    }

    /// Waits for a server's end, and records it once.
    pub(super) fn join_server(&self, running: &Running) -> Outcome {
        let mut state = running.wait(Duration::MAX, |state| state.ended);
        state.outcome = state.step.take().map(|step| self.record_step(step)).or(state.outcome);
        state.outcome.unwrap_or(Outcome::SUCCESS)
    }
}
