//! A Model Context Protocol server on standard input and output.

mod answers;
mod commands;
mod lines;
mod output;
mod run;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use run::Runner;
use tools::Call;

use crate::agent::shell::Serve;
use crate::project::{self, Project};
use crate::receipt::LedgerError;

const INSTRUCTIONS: &str = "Runs this repository's declared tasks, each in its own sandbox. \
    Start with list_tasks. A refusal is final for that task: follow its `state` and `next`, and do \
    not look for another way to the same effect.";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start the server: {0}")]
    Start(#[from] std::io::Error),
    #[error("the client did not begin an MCP session: {0}")]
    Handshake(Box<ServerInitializeError>),
}

/// Why one call has no answer. The model is told, so that it can correct itself.
#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("the arguments do not fit the tool's schema: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error(transparent)]
    Project(#[from] project::Error),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("no receipt `{0}` is on the agent lane of this workspace")]
    NoReceipt(String),
    #[error("the duration is not valid: {0}")]
    Duration(&'static str),
    #[error("this server runs only tasks; it was started without --commands")]
    NoCommands,
    #[error("{0} runs are under way; wait for one to end")]
    Busy(usize),
}

/// Serves until the client hangs up, then cancels what is running and waits for its receipts.
/// With `commands`, it offers `run_command`, whose own calls of `pinfold` go there.
pub fn serve(project: Project, commands: Option<Serve>) -> Result<(), Error> {
    let runner = Arc::new(Runner::new(Arc::new(project.fixed()), commands));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let server = Server { runner: Arc::clone(&runner) };
        let served = match server.serve(lines::Lines::new(rmcp::transport::io::stdio_pipes())).await
        {
            Ok(service) => service.waiting().await.map(drop).map_err(|e| Error::Start(e.into())),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::Handshake(error.into())),
        };
        runner.close().await;
        served
    });
    // A read of standard input cannot be interrupted.
    runtime.shutdown_background();
    served
}

struct Server {
    runner: Arc<Runner>,
}

impl Server {
    async fn answer(
        &self,
        call: Call,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, CallError> {
        let project = Arc::clone(&self.runner.project);
        let answer: Box<dyn FnOnce() -> _ + Send> = match call {
            Call::Run(task) => return self.runner.run(task.into(), context).await,
            Call::Command(asked) => return self.runner.command(asked, context).await,
            Call::Request(asked) => return self.runner.request(asked, context).await,
            Call::List => Box::new(move || answers::list(&project)),
            Call::Explain(task) => Box::new(move || answers::explain(&project, &task)),
            Call::Receipt(wanted) => Box::new(move || answers::receipt(&project, &wanted)),
        };
        let answered = tokio::task::spawn_blocking(answer).await;
        answered.map_err(|error| project::Error::Thread(error.into()))?
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("pinfold", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::all(self.runner.commands.is_some())))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("no tool `{}`", request.name), None);
        let arguments = request.arguments.unwrap_or_default();
        let answer = match Call::parse(&request.name, arguments).ok_or_else(unknown)? {
            Ok(call) => self.answer(call, &context).await,
            Err(error) => Err(error.into()),
        };
        let told =
            |fault: CallError| CallToolResult::error(vec![ContentBlock::text(fault.to_string())]);
        Ok(answer.unwrap_or_else(told).into())
    }
}
