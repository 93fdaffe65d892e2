//! Watches a traced task's calls, to explain what the sandbox denies it. Nothing here enforces:
//! the mounts, Landlock and the task's own filter decide as they do without it.

mod examine;
mod findings;
mod noise;
mod operands;
mod restart;

use std::io;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::broker::Broker;
use super::locked;
use crate::receipt::Step;
use crate::sandbox::seccomp::Filter;
use crate::sandbox::traced;
use crate::sys::notify::{Listener, Notification};
pub use examine::Examiner;
use findings::Findings;

/// A thread that answers the task's calls. It ends by itself with the last of the task's processes.
pub struct Tracer {
    /// `None` while the probes run, whose denials are not the task's.
    findings: Arc<Mutex<Option<Findings>>>,
}

impl Tracer {
    /// `own` is the filter that the task would have had untraced.
    pub fn start(
        listener: Listener,
        own: &'static Filter,
        examiner: Examiner,
        broker: Option<Broker>,
    ) -> io::Result<Self> {
        let findings = Arc::<Mutex<Option<Findings>>>::default();
        let shared = Arc::clone(&findings);
        std::thread::Builder::new().name("trace".into()).spawn(move || {
            while let Some(notification) = listener.next() {
                let answer = traced::ask(own, notification.call, notification.arguments);
                if let Some(findings) = locked(&shared).as_mut() {
                    examiner.examine(&notification, traced::refusal(answer), findings);
                }
                restart::after_children(&listener, &notification);
                reply(&listener, &notification, answer, broker.as_ref());
            }
        })?;
        Ok(Self { findings })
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

fn reply(listener: &Listener, notification: &Notification, answer: u32, broker: Option<&Broker>) {
    match answer {
        libc::SECCOMP_RET_ALLOW => {
            match broker.and_then(|broker| broker.serve(listener, notification)) {
                Some(result) => listener.answer(notification, result),
                None => listener.resume(notification),
            }
        }
        _ => {
            let errno = traced::refusal(answer).unwrap_or(libc::ENOSYS);
            listener.answer(notification, Err(Errno::from_raw_os_error(errno)));
        }
    }
}
