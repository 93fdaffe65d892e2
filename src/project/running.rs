//! A run on a thread of its own, as a future that any executor can await.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::{Ask, Error, Project};
use crate::receipt::Receipt;
use crate::scheduler::{Progress, RunOptions};
use crate::supervisor::job::{Output, Stream};
use crate::supervisor::{Cancel, Settings};

/// Something that happened during a run. Output is whatever bytes the task chose.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    Output(Stream, &'a [u8]),
    /// Only for a plan of several tasks.
    Progress(Progress<'a>),
}

/// Resolves to the receipt. Dropping it cancels the run, which is still recorded.
#[derive(Debug)]
#[must_use = "dropping it cancels the run"]
pub struct Running {
    cancel: Cancel,
    ended: Result<oneshot::Receiver<Result<Receipt, Error>>, std::io::ErrorKind>,
}

impl Project {
    /// Begins [`Project::run`] on a new thread, one task at a time and with no standard input.
    /// The tasks wait while `watch` does. It is dropped once the run is recorded.
    pub fn start(
        self: &Arc<Self>,
        ask: Ask,
        mut settings: Settings,
        watch: impl Fn(Event<'_>) + Send + Sync + 'static,
    ) -> Running {
        let cancel = settings.cancel.get_or_insert_default().clone();
        let (project, (end, ended)) = (Arc::clone(self), oneshot::channel());
        let thread = std::thread::Builder::new().name("pinfold-run".into()).spawn(move || {
            let options = RunOptions {
                jobs: 1,
                until_ready: false,
                output: Output::Capture(&|stream, bytes| watch(Event::Output(stream, bytes))),
                progress: Some(&|progress| watch(Event::Progress(progress))),
            };
            let run_context = &mut None;
            let run = |plan| project.run_plan(run_context, plan, settings, &options);
            let _ = end.send(project.plan(&ask).and_then(run));
        });
        Running { cancel, ended: thread.map(|_| ended).map_err(|error| error.kind()) }
    }
}

impl Running {
    /// As [`Cancel::cancel`]. Await it afterwards for the receipt.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl Future for Running {
    type Output = Result<Receipt, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let panicked = |_| Err(Error::Thread(std::io::Error::other("it panicked")));
        match &mut self.ended {
            Ok(ended) => Pin::new(ended).poll(context).map(|ended| ended.unwrap_or_else(panicked)),
            Err(kind) => Poll::Ready(Err(Error::Thread((*kind).into()))),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel();
    }
}
