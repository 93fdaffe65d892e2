//! The tools that take time: progress meanwhile, cancellation, and bounded output at the end.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::{json, to_value};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinError, spawn_blocking};

use super::commands::Commands;
use super::output::Excerpt;
use super::tools::{CommandArgs, TaskArgs};
use super::{CallError, answers};
use crate::agent::channel::Task;
use crate::agent::shell::Serve;
use crate::contract::parse_duration;
use crate::contract::plan::Subject;
use crate::project::session::SessionCommand;
use crate::project::{self, Event, Project};
use crate::receipt::Receipt;
use crate::report::{self, neutral};
use crate::scheduler::Progress;
use crate::supervisor::job::{Output, Stream};
use crate::supervisor::{Cancel, Settings, Spare, locked};

const MAX_RUNS: u32 = 32;
/// The least time between two reports of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// The most, since clients give up on a call that is silent.
const HEARTBEAT: Duration = Duration::from_secs(5);
const MAX_PROGRESS_BYTES: usize = 200;

type Kept = Arc<Mutex<[Excerpt; 2]>>;
type News = watch::Receiver<String>;

pub struct Runner {
    pub project: Arc<Project>,
    pub commands: Option<Arc<Commands>>,
    /// Empty namespaces for the next run. Each run still has its own context, and so its own /tmp.
    spare: Spare,
    /// A run holds a place until it is recorded.
    places: Arc<Semaphore>,
    closing: watch::Sender<bool>,
}

impl Runner {
    pub fn new(project: Arc<Project>, commands: Option<Serve>) -> Self {
        Self {
            commands: commands.map(|serve| Commands::new(Arc::clone(&project), serve).into()),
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
        self.commands.iter().for_each(|commands| commands.close());
    }

    pub async fn run(
        &self,
        task: Task,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, CallError> {
        let (cancel, (output, watch, news)) = (Cancel::default(), self.watch(&task.name)?);
        let (spare, theirs) = (Some(self.spare.clone()), Some(cancel.clone()));
        let settings = Settings { spare, cancel: theirs, ..Settings::default() };
        let running = self.project.start(task.ask(), settings, watch);
        let receipt = self.attend(running, &cancel, news, context).await?;
        Ok(outcome(&receipt, &locked(&output))?)
    }

    pub async fn command(
        &self,
        CommandArgs { command, cwd, timeout, input }: CommandArgs,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, CallError> {
        let commands = self.commands.clone().ok_or(CallError::NoCommands)?;
        let timeout =
            timeout.as_deref().map(parse_duration).transpose().map_err(CallError::Duration)?;
        let (cancel, (output, watch, news)) = (Cancel::default(), self.watch("a command")?);
        let (input, theirs) = (input.into_bytes(), Some(cancel.clone()));
        let command =
            SessionCommand { cwd, timeout, input, cancel: theirs, ..Commands::words(&command) };
        let running = spawn_blocking(move || {
            let capture = |stream, bytes: &[u8]| watch(Event::Output(stream, bytes));
            commands.run(&command, Output::Capture(&capture))
        });
        let receipt = self.attend(running, &cancel, news, context).await.map_err(panicked)??;
        Ok(outcome(&receipt, &locked(&output))?)
    }

    pub async fn request(
        &self,
        asked: TaskArgs,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, CallError> {
        let (cancel, (_, held, news)) = (Cancel::default(), self.watch("a request")?);
        let (project, theirs) = (Arc::clone(&self.project), cancel.clone());
        let waiting = spawn_blocking(move || {
            let _held = held;
            answers::request(&project, asked, &theirs)
        });
        self.attend(waiting, &cancel, news, context).await.map_err(panicked)?
    }

    /// The closure keeps the output and tells the news. It holds a place until it is dropped.
    fn watch(
        &self,
        name: &str,
    ) -> Result<(Kept, impl Fn(Event<'_>) + Send + Sync + use<>, News), CallError> {
        let place = Arc::clone(&self.places).try_acquire_owned();
        let place = place.map_err(|_| CallError::Busy(MAX_RUNS as usize))?;
        let (tell, news) = watch::channel(format!("running {}", neutral(name)));
        let output = Kept::default();
        let kept = Arc::clone(&output);
        let watch = move |event: Event<'_>| {
            let _held = &place;
            if let Event::Output(stream, bytes) = event {
                locked(&kept)[usize::from(stream == Stream::Stderr)].push(bytes);
            }
            if let Some(line) = headline(event) {
                tell.send_replace(line);
            }
        };
        Ok((output, watch, news))
    }

    /// Awaits `work`, and reports progress meanwhile. If the client gives up, so does `cancel`.
    async fn attend<T>(
        &self,
        work: impl Future<Output = T>,
        cancel: &Cancel,
        news: News,
        context: &RequestContext<RoleServer>,
    ) -> T {
        let mut closing = self.closing.subscribe();
        let given_up = async {
            tokio::select! {
                () = context.ct.cancelled() => {}
                _ = closing.wait_for(|closing| *closing) => {}
                () = report_progress(news, context) => {}
            }
        };
        tokio::pin!(work);
        tokio::select! {
            ended = &mut work => ended,
            () = given_up => {
                cancel.cancel();
                work.await
            }
        }
    }
}

fn panicked(error: JoinError) -> project::Error {
    project::Error::Thread(error.into())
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
async fn report_progress(mut news: News, context: &RequestContext<RoleServer>) {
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

/// A model pays for each word, so the rest of the receipt is left to `read_receipt`.
fn outcome(receipt: &Receipt, streams: &[Excerpt; 2]) -> serde_json::Result<CallToolResult> {
    let Receipt { id, ok, status, exit_code, refusal, changes, .. } = receipt;
    let [stdout, stderr] = streams.each_ref().map(Excerpt::text);
    let mut text = match (stdout.is_empty(), stderr.is_empty()) {
        (false, false) => format!("{stdout}\n--- stderr\n{stderr}"),
        _ => format!("{stdout}{stderr}"),
    };
    let mut document = json!({
        "id": id, "ok": ok, "status": status, "exit_code": exit_code, "stdout": stdout, "stderr": stderr,
    });
    let is_task = !matches!(receipt.subject, Subject::Command(_));
    let summary = if report::has_news(receipt) || is_task && (!ok || changes.is_some()) {
        let summary = report::summary(receipt).to_string();
        document["summary"] = summary.as_str().into();
        summary
    } else {
        format!("[exit {}, receipt {id}]", exit_code.unwrap_or_default())
    };
    text += if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    text += &summary;
    if refusal.is_some() {
        (document["refusal"], document["execution_started"]) = (to_value(refusal)?, false.into());
    }
    if changes.is_some() {
        document["changes"] = to_value(changes)?;
    }
    if let left_out @ 1.. = streams.iter().map(Excerpt::omitted).sum::<usize>() {
        document["bytes_left_out"] = left_out.into();
    }
    Ok(answers::result(*ok, text, document))
}
