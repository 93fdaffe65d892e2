//! Waits until a server is ready.

use std::time::{Duration, Instant};

use super::commands::Setting;
use super::output::Held;
use super::running::Running;
use super::{Outcome, Progress, Walker, probe};
use crate::admit::policy::Grants;
use crate::contract::plan::{NodeKind, Server};
use crate::contract::{Command, Limits};
use crate::exit;
use crate::receipt::Step;
use crate::supervisor::job::{Job, Output};
use crate::supervisor::locked;

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const MAX_PAUSE: Duration = Duration::from_millis(500);

impl Walker<'_> {
    pub(super) fn await_ready(
        &self,
        running: &Running,
        setting: &Setting,
        server: &Server,
    ) -> Outcome {
        drop(running.wait(Duration::MAX, |state| state.ended || state.remote.is_some()));
        let (deadline, mut pause) = (Instant::now() + server.patience, FIRST_PAUSE);
        loop {
            let held = Held::default();
            let fault = match (self.ask(running, server), &server.health) {
                (Err(fault), _) => fault,
                (Ok(()), None) => break,
                (Ok(()), Some(health)) => {
                    match self.health(running, setting, health, deadline, &held) {
                        Step { exit_code: Some(0), .. } => break,
                        Step { exit_code: Some(code), .. } => {
                            format!("its health check exited with {code}")
                        }
                        unstarted => return self.conclude(unstarted),
                    }
                }
            };
            let ended = running.wait(pause, |state| state.ended).ended;
            if ended || Instant::now() >= deadline {
                held.show(&setting.name, self);
                return self.give_up(running, server, &fault);
            }
            pause = (pause * 3 / 2).min(MAX_PAUSE);
        }
        self.tell(Progress::Ready(&setting.name));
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
        setting: &Setting,
        health: &Command,
        deadline: Instant,
        held: &Held,
    ) -> Step {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        let own = self.grants[running.id].clone();
        let limits = Limits { timeout: Some(left), ..own.limits };
        let grants = Grants { listen: Vec::new(), limits, ..own };
        let (bridges, cwd) = (self.bridges_to(running), self.plan.workspace.join(&health.cwd));
        let output = Output::Capture(&|_, bytes| held.take(bytes));
        let job = self.job(setting, &health.argv, &cwd);
        self.session.execute(&Job { grants: &grants, bridges: &bridges, output, ..job })
    }

    fn give_up(&self, running: &Running, server: &Server, fault: &str) -> Outcome {
        let timed_out = self.halt(running);
        if let Some(Step { exit_code: Some(code), notes, .. }) = &mut locked(&running.state).step {
            let patience = humantime::format_duration(server.patience);
            let note;
            (*code, note) = match timed_out {
                _ if self.session.interrupted().is_some() => {
                    (self.unstarted(), "was interrupted".to_owned())
                }
                true => (exit::LIMIT, format!("was not ready after {patience}: {fault}")),
                false => ((*code).max(1), "ended before it was ready".to_owned()),
            };
            notes.push(format!("`{}` {note}", self.plan.nodes[running.id].label()));
        }
        self.settle(running)
    }
}
