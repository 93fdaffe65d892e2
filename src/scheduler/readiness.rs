//! Waits until a server is ready.

use std::time::{Duration, Instant};

use super::commands::NodeContext;
use super::output::BufferedOutput;
use super::running::Running;
use super::{Outcome, Progress, Scheduler, probe};
use crate::contract::Command;
use crate::contract::plan::{NodeKind, Server};
use crate::exit;
use crate::receipt::Step;
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Job, Output};
use crate::supervisor::locked;

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const MAX_PAUSE: Duration = Duration::from_millis(500);

impl Scheduler<'_> {
    pub(super) fn await_ready(
        &self,
        running: &Running,
        context: &NodeContext,
        server: &Server,
    ) -> Outcome {
        drop(running.wait(Duration::MAX, |state| state.ended || state.handle.is_some()));
        let (deadline, mut pause) = (Instant::now() + server.patience, FIRST_PAUSE);
        loop {
            let buffered = BufferedOutput::default();
            let fault = match (self.ask(running, server), &server.health) {
                (Err(fault), _) => fault,
                (Ok(()), None) => break,
                (Ok(()), Some(health)) => {
                    match self.health(running, context, health, deadline, &buffered) {
                        Step { exit_code: Some(0), .. } => break,
                        Step { exit_code: Some(code), .. } => {
                            format!("its health check exited with {code}")
                        }
                        not_started => return self.record_step(not_started),
                    }
                }
            };
            let ended = running.wait(pause, |state| state.ended).ended;
            if ended || Instant::now() >= deadline {
                buffered.show(&context.name, self);
                return self.give_up(running, server, &fault);
            }
            pause = (pause * 3 / 2).min(MAX_PAUSE);
        }
        self.report(Progress::Ready(&context.name));
        Outcome::SUCCESS
    }

    /// One round of the server's probes. The error is the first that did not pass.
    fn ask(&self, running: &Running, server: &Server) -> Result<(), String> {
        let network = running.network().ok_or("it did not start")?;
        let is_service = self.plan.nodes[running.id].kind == NodeKind::Service;
        let untested = server.probes.is_empty() && server.health.is_none();
        if is_service && untested && !locked(&running.state).returned {
            return Err("its `start` has not returned, and it has no `endpoints` or `healthcheck`"
                .to_owned());
        }
        server.probes.iter().try_for_each(|asked| probe::ask(&*network, asked))
    }

    fn health(
        &self,
        running: &Running,
        context: &NodeContext,
        health: &Command,
        deadline: Instant,
        buffered: &BufferedOutput,
    ) -> Step {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        let permit = self.permits[running.id].for_health_check(left);
        let (bridges, cwd) = (self.bridges_to(running), self.plan.workspace.join(&health.cwd));
        let output = Output::Capture(&|_, bytes| buffered.take(bytes));
        let job = self.job(context, Exec::new(&health.argv, &cwd, output));
        self.run_context.execute(&Job { permit: &permit, bridges: &bridges, ..job })
    }

    fn give_up(&self, running: &Running, server: &Server, fault: &str) -> Outcome {
        let timed_out = self.stop_server(running);
        if let Some(Step { exit_code: Some(code), notes, .. }) = &mut locked(&running.state).step {
            let patience = humantime::format_duration(server.patience);
            let note;
            (*code, note) = match timed_out {
                _ if self.run_context.interrupted().is_some() => {
                    (self.not_started_code(), "was interrupted".to_owned())
                }
                true => (exit::LIMIT, format!("was not ready after {patience}: {fault}")),
                false => ((*code).max(1), "ended before it was ready".to_owned()),
            };
            notes.push(format!("`{}` {note}", self.plan.nodes[running.id].label()));
        }
        self.join_server(running)
    }
}
