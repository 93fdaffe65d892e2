//! Watches a traced task's calls, to explain what the sandbox denies it. Nothing here enforces:
//! the mounts, Landlock and the task's own filter decide as they do without it.

mod examine;
mod findings;
mod noise;
mod operands;

use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::locked;
use crate::receipt::Step;
use crate::sandbox::broker::Observer;
use crate::sandbox::seccomp::Filter;
use crate::sandbox::traced;
use crate::sys::notify::Notification;
pub use examine::Examiner;
use findings::Findings;

pub struct Tracer {
    /// `None` while the probes run, whose denials are not the task's.
    findings: Arc<Mutex<Option<Findings>>>,
}

impl Tracer {
    /// `own` is the filter that the task would have had untraced. The broker's thread runs the
    /// observer, which refuses what that filter would have.
    pub fn new(own: &'static Filter, examiner: Examiner) -> (Self, Observer) {
        let findings = Arc::<Mutex<Option<Findings>>>::default();
        let shared = Arc::clone(&findings);
        let observer = move |notification: &Notification| {
            let refusal =
                traced::refusal(traced::ask(own, notification.call, notification.arguments));
            if let Some(findings) = locked(&shared).as_mut() {
                examiner.examine(notification, refusal, findings);
            }
            refusal.map(Errno::from_raw_os_error)
        };
        (Self { findings }, Box::new(observer))
    }

    /// The calls from here on are the task's own.
    pub fn begin(&self, step: &mut Step) {
        step.trace.get_or_insert_default();
        *locked(&self.findings) = Some(Findings::default());
    }

    pub fn finish(self, step: &mut Step) {
        if let Some(findings) = locked(&self.findings).take() {
            findings.record(step);
        }
    }
}
