//! The session behind `run_command`. It starts when it is first needed, and again after it has ended.

use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::agent::session::Hosted;
use crate::agent::shell::{self, Guest, Serve, ShellServer};
use crate::contract::plan::Lane;
use crate::contract::{Command, SandboxKeys};
use crate::project::session::{SessionCommand, SessionError, SessionOptions, SessionState};
use crate::project::{Error, Project};
use crate::receipt::Receipt;
use crate::supervisor::job::Output;
use crate::supervisor::{Settings, locked};

pub struct Commands {
    project: Arc<Project>,
    serve: Serve,
    hosted: Mutex<Option<Arc<Hosted>>>,
}

impl Commands {
    pub fn new(project: Arc<Project>, serve: Serve) -> Self {
        Self { project, serve, hosted: Mutex::default() }
    }

    /// A line that is one program with plain arguments needs no shell.
    pub fn words(line: &str) -> SessionCommand {
        let direct = Command::shell(line, Path::new("")).without_shell();
        direct.map_or_else(
            || SessionCommand::new([shell::program(), "-c", "--", line]),
            SessionCommand::new,
        )
    }

    pub fn run(&self, command: &SessionCommand, output: Output<'_>) -> Result<Receipt, Error> {
        let attempt = || match self.session()? {
            Ok(hosted) => hosted.session.run(command, output),
            Err(refused) => Ok(*refused),
        };
        match attempt() {
            Err(Error::Session(SessionError::Ended { .. })) => attempt(),
            ran => ran,
        }
    }

    fn session(&self) -> Result<Result<Arc<Hosted>, Box<Receipt>>, Error> {
        let mut hosted = locked(&self.hosted);
        hosted.take_if(|it| it.session.state.check_open().is_err());
        if let Some(hosted) = &*hosted {
            return Ok(Ok(Arc::clone(hosted)));
        }
        // The agent's host may let it edit the contract, so only the one that was read first counts.
        let project = self.project.reopen()?;
        if project.contract()?.hash != self.project.contract()?.hash {
            return Err(SessionError::Outdated.into());
        }
        let (flags, idle) = (SandboxKeys::default(), Some(SessionOptions::IDLE));
        let state = SessionState::new(project.into(), Lane::Agent, flags, None, idle)?;
        let shell = Some(ShellServer::of(&state, Guest::Unknown, self.serve));
        let started = Hosted::start(state, shell, Settings::default(), None)?;
        Ok(started.map(|started| Arc::clone(hosted.insert(started.into()))))
    }

    pub fn close(&self) {
        locked(&self.hosted).take();
    }
}
