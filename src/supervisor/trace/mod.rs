//! Explains what the kernel denies a task: changes outside its trees, and under `--trace` reads and
//! calls too. Nothing here enforces: the mounts, Landlock and the task's own filter decide as they
//! do without it.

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

#[derive(Clone)]
pub struct Tracer {
    /// `None` while the probes run, whose denials are not the task's.
    findings: Arc<Mutex<Option<Findings>>>,
    is_traced: bool,
}

/// The part that the broker's thread runs.
struct Watch {
    /// The filter that a traced task would have had untraced.
    own: Option<&'static Filter>,
    examiner: Examiner,
    findings: Arc<Mutex<Option<Findings>>>,
}

impl Observer for Watch {
    fn received(&mut self, notification: &Notification) -> Option<Errno> {
        let answer = traced::ask(self.own?, notification.call, notification.arguments);
        let refusal = traced::refusal(answer);
        self.examine(notification, refusal);
        refusal.map(Errno::from_raw_os_error)
    }

    fn aimed_outside(&mut self, notification: &Notification) {
        if self.own.is_none() {
            self.examine(notification, None);
        }
    }
}

impl Watch {
    fn examine(&self, notification: &Notification, refusal: Option<i32>) {
        if let Some(findings) = locked(&self.findings).as_mut() {
            self.examiner.examine(notification, refusal, findings);
        }
    }
}

impl Tracer {
    /// Under `--trace`, `own` is the task's filter, and the observer refuses what that would have.
    pub fn new(own: Option<&'static Filter>, examiner: Examiner) -> (Self, Box<dyn Observer>) {
        let findings = Arc::default();
        let watch = Watch { own, examiner, findings: Arc::clone(&findings) };
        (Self { findings, is_traced: own.is_some() }, Box::new(watch))
    }

    /// The calls from here on are the task's own.
    pub fn begin(&self, step: &mut Step) {
        if self.is_traced {
            step.trace.get_or_insert_default();
        }
        *locked(&self.findings) = Some(Findings::default());
    }

    /// For a session's command: records what has been found, and goes on.
    pub fn record_so_far(&self, step: &mut Step) {
        if let Some(findings) = locked(&self.findings).as_mut() {
            std::mem::take(findings).record(step);
        }
    }

    pub fn finish(self, step: &mut Step) {
        if let Some(findings) = locked(&self.findings).take() {
            findings.record(step);
        }
    }
}
