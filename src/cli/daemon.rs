//! The process that supervises a session, once the command that started it has returned.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::launch::{Launch, take_signals};
use super::{Context, Failure, inside};
use crate::agent::session::{Hosted, Registry};
use crate::agent::shell::ShellServer;
use crate::contract::plan::Lane;
use crate::exit;
use crate::host::Host;
use crate::project::session::{Description, SessionError, SessionOptions, SessionState};
use crate::project::{Ask, Error};
use crate::receipt::Receipt;
use crate::supervisor::Settings;
use crate::sys;

/// Between two looks at whether the session is in use.
const IDLE_CHECK: Duration = Duration::from_secs(5);

pub struct Daemon<'a> {
    pub launch: &'a Launch,
    pub options: SessionOptions,
    /// Its key, and the name of its link.
    pub conversation: Option<(String, String)>,
}

/// The daemon's one word to its starter.
#[derive(Serialize, Deserialize)]
enum Started {
    Running(Box<Description>),
    /// It was refused, or its sandbox could not be proved.
    Not(Box<Receipt>),
    Failed {
        code: u8,
        message: String,
    },
}

/// Returns when the session takes commands. The inner error is the receipt of one that never will.
pub fn start(
    context: &Context,
    daemon: &Daemon<'_>,
) -> Result<Result<Description, Box<Receipt>>, Failure> {
    let [unconfined, trace, ..] = daemon.launch.given();
    if unconfined.1 || trace.1 {
        return Err(Error::from(SessionError::Unconfined).into());
    }
    let start = || {
        let (mut reader, writer) = io::pipe()?;
        let supervise = |starter| {
            let mut starter = Some(File::from(starter));
            let mut tell = |started: Started| {
                // A starter that has gone leaves a session that ends when it is idle.
                let json = serde_json::to_vec(&started).unwrap_or_default();
                let _ = starter.take().map(|mut starter| starter.write_all(&json));
            };
            if let Err(failure) = serve(context, daemon, &mut tell) {
                tell(Started::Failed { code: failure.code, message: failure.message });
            }
            0
        };
        sys::detach::detach(writer.into(), supervise, || clear_up(&context.host))?;
        let mut word = Vec::new();
        reader.read_to_end(&mut word)?;
        serde_json::from_slice(&word).map_err(|_| io::Error::other("its supervisor died"))
    };
    match start() {
        Ok(Started::Running(description)) => Ok(Ok(*description)),
        Ok(Started::Not(receipt)) => Ok(Err(receipt)),
        Ok(Started::Failed { code, message }) => Err(Failure::new(code, message)),
        Err(error) => {
            Err(Failure::new(exit::CANNOT_CONFINE, format_args!("cannot start a session: {error}")))
        }
    }
}

fn serve(
    Context { host, selection, .. }: &Context,
    Daemon { launch, options, conversation }: &Daemon<'_>,
    tell: &mut dyn FnMut(Started),
) -> Result<(), Failure> {
    sys::descriptors::raise_limit();
    let SessionOptions { lane, mut flags, idle } = options.clone();
    let ask = Ask::Command { argv: Vec::new(), lane, flags: Box::default() };
    let signals = Some(take_signals()?);
    let mut project = launch.open(host.clone(), selection.clone(), &ask)?.fixed();
    let guest = launch.guest(&mut project, &mut flags, &mut Vec::new())?;
    let state = SessionState::new(project.into(), lane, flags, None, Some(idle))?;
    let shell = (lane == Lane::Agent).then(|| ShellServer::of(&state, guest, inside::serve));
    let settings = Settings { signals, ..Settings::default() };
    match Hosted::start(Arc::clone(&state), shell, settings, conversation.clone())? {
        Ok(hosted) => {
            tell(Started::Running(state.describe().into()));
            shed_when_idle(&state);
            hosted.session.join()?;
        }
        Err(receipt) => tell(Started::Not(receipt)),
    }
    Ok(())
}

/// Returns when the session has ended. Most sessions are a conversation's, and wait for hours.
fn shed_when_idle(state: &SessionState) {
    let (mut seen, mut shed) = (0, None);
    while !state.live.ends_within(IDLE_CHECK) {
        let Description { commands, .. } = state.describe();
        if std::mem::replace(&mut seen, commands) == commands
            && shed.replace(commands) != Some(commands)
        {
            sys::wipe::shed();
        }
    }
}

/// After the supervisor was killed.
fn clear_up(host: &Host) {
    // Dead sockets are removed on the way.
    let _ = Registry::under(&host.state).connect_all();
    crate::sandbox::backend::clear_leftovers(host);
}
