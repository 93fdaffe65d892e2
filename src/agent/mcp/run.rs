//! `run_task`: progress while it runs, cancellation, and bounded output at the end.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use tokio::sync::{Semaphore, watch};

use super::output::Excerpt;
use super::{CallError, answers};
use crate::agent::channel::Task;
use crate::project::{Event, Project};
use crate::receipt::Receipt;
use crate::report::{self, neutral};
use crate::scheduler::Progress;
use crate::supervisor::job::Stream;
use crate::supervisor::{Settings, Spare, locked};

const MAX_RUNS: u32 = 32;
/// The least time between two reports of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// The most, since clients give up on a call that is silent.
const HEARTBEAT: Duration = Duration::from_secs(5);
const MAX_PROGRESS_BYTES: usize = 200;

pub struct Runner {
    pub project: Arc<Project>,
    /// Empty namespaces for the next run. Each run still has its own context, and so its own /tmp.
    spare: Spare,
    /// A run holds a place until it is recorded.
    places: Arc<Semaphore>,
    closing: watch::Sender<bool>,
}

impl Runner {
    pub fn new(project: Arc<Project>) -> Self {
        Self {
            project,
            spare: Spare::default(),
            places: Arc::new(Semaphore::new(MAX_RUNS as usize)),
            closing: watch::Sender::new(false),
        }
    }

    /// Cancels every run, and waits for its receipt.
    pub async fn close(&self) {
        self.closing.send_replace(true);
        let _ = self.places.acquire_many(MAX_RUNS).await;
    }

    pub async fn run(
        &self,
        task: Task,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, CallError> {
        let place = Arc::clone(&self.places).try_acquire_owned();
        let place = place.map_err(|_| CallError::Busy(MAX_RUNS as usize))?;
        let (tell, news) = watch::channel(format!("running {}", neutral(&task.name)));
        let output = Arc::new(Mutex::new([Excerpt::default(), Excerpt::default()]));
        let kept = Arc::clone(&output);
        let settings = Settings { spare: Some(self.spare.clone()), ..Settings::default() };
        let running = self.project.start(task.ask(), settings, move |event| {
            let _held = &place;
            if let Event::Output(stream, bytes) = event {
                locked(&kept)[usize::from(stream == Stream::Stderr)].push(bytes);
            }
            if let Some(line) = headline(event) {
                tell.send_replace(line);
            }
        });
        let mut closing = self.closing.subscribe();
        let given_up = async {
            tokio::select! {
                () = context.ct.cancelled() => {}
                _ = closing.wait_for(|closing| *closing) => {}
                () = report_progress(news, context) => {}
            }
        };
        tokio::pin!(running);
        let ended = tokio::select! {
            ended = &mut running => ended,
            () = given_up => {
                running.cancel();
                running.await
            }
        };
        Ok(outcome(ended?, &locked(&output))?)
    }
}

/// The task that is starting, or the last line of what one wrote.
fn headline(event: Event<'_>) -> Option<String> {
    let line = match event {
        Event::Progress(Progress::Started { task, number, of }) => {
            format!("[{number}/{of}] {task}")
        }
        Event::Progress(_) => return None,
        Event::Output(_, bytes) => {
            let line = bytes.rsplit(|byte| b"\r\n".contains(byte)).find(|line| !line.is_empty())?;
            String::from_utf8_lossy(&line[..line.len().min(MAX_PROGRESS_BYTES)]).into_owned()
        }
    };
    Some(neutral(&line))
}

/// Returns only if the client has gone.
async fn report_progress(mut news: watch::Receiver<String>, context: &RequestContext<RoleServer>) {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    for count in 1u32.. {
        let message = news.borrow_and_update().clone();
        let report = ProgressNotificationParam::new(token.clone(), count.into());
        if context.peer.notify_progress(report.with_message(message)).await.is_err() {
            return;
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let _ = tokio::time::timeout(HEARTBEAT, news.changed()).await;
    }
}

fn outcome(
    receipt: Receipt,
    [stdout, stderr]: &[Excerpt; 2],
) -> serde_json::Result<CallToolResult> {
    let (ok, summary) = (receipt.ok, report::summary(&receipt).to_string());
    let mut document = answers::page(receipt, None)?;
    let mut text = summary.clone();
    for (name, excerpt) in [("stdout", stdout), ("stderr", stderr)] {
        let output = excerpt.text();
        if !output.is_empty() {
            text += &format!("\n--- {name}\n{output}");
        }
        document[name] = output.into();
    }
    document["bytes_left_out"] = (stdout.omitted() + stderr.omitted()).into();
    document["summary"] = summary.into();
    Ok(answers::result(ok, text, document))
}
