//! Runs the `notify` commands of the operator's policy.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Project;
use crate::report::neutral;

/// A command that takes longer is killed.
const TIMEOUT: Duration = Duration::from_secs(60);
const CHECK: Duration = Duration::from_millis(100);

/// Something that waits for the operator. An agent chose some of its words.
pub struct Notice<'a> {
    /// `refused` or `request`.
    pub event: &'static str,
    /// The session's, or the request's.
    pub id: &'a str,
    /// The host, or the task.
    pub subject: &'a str,
    pub message: String,
    /// What the operator would type to grant it.
    pub command: String,
}

impl Project {
    /// Starts each command unconfined, and waits for none. The words reach it only as variables.
    /// Returns why any could not be started.
    pub(super) fn notify(&self, notice: &Notice<'_>) -> Vec<String> {
        let start = |argv: &Vec<String>| {
            let host = self.host.outside(&self.workspace);
            let mut command = Command::new(&argv[0]);
            command.args(&argv[1..]).env_clear().envs(&host.variables).current_dir("/");
            command.env("PINFOLD_WORKSPACE", &self.workspace);
            for (name, value) in [
                ("PINFOLD_EVENT", notice.event),
                ("PINFOLD_ID", notice.id),
                ("PINFOLD_SUBJECT", notice.subject),
                ("PINFOLD_MESSAGE", &notice.message),
                ("PINFOLD_COMMAND", &notice.command),
            ] {
                command.env(name, neutral(value));
            }
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            let started = command.process_group(0).spawn().and_then(|child| {
                std::thread::Builder::new().name("notify".into()).spawn(|| reap(child))
            });
            let error = started.err()?;
            Some(format!("The policy's `notify` command, {}, did not start: {error}", argv[0]))
        };
        self.operator.notify.iter().filter_map(start).collect()
    }

    /// The same from a thread that must not wait.
    pub(super) fn notify_later(self: &Arc<Self>, tell: impl FnOnce(&Self) + Send + 'static) {
        if !self.operator.notify.is_empty() {
            let project = Arc::clone(self);
            // With no thread to be had, the host is still shown by `session list`.
            let _ = std::thread::Builder::new().spawn(move || tell(&project));
        }
    }
}

fn reap(mut child: Child) {
    let began = Instant::now();
    while let Ok(None) = child.try_wait() {
        if began.elapsed() > TIMEOUT {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        std::thread::sleep(CHECK);
    }
}
