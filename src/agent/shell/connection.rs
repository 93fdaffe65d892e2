//! The supervisor's end of one connection from the shell.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::agent::channel::{self, Message, Reply};
use crate::project::session::SessionState;
use crate::project::{self, Ask, Project};
use crate::receipt::Receipt;
use crate::report::Text;
use crate::scheduler::RunOptions;
use crate::supervisor::job::Stream;
use crate::supervisor::{Cancel, Settings, locked};

/// How long a caller may leave its message unfinished.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Connection {
    socket: UnixStream,
    /// Held for each frame, since a server and a task may write at once.
    writing: Mutex<()>,
    cancel: Cancel,
    /// The one that the caller is in.
    pub session: Option<Arc<SessionState>>,
}

impl Connection {
    pub(super) fn new(socket: UnixStream, session: Option<Arc<SessionState>>) -> Self {
        Self { socket, writing: Mutex::default(), cancel: Cancel::default(), session }
    }

    /// [`Project::run`], cancelled if the caller goes.
    pub fn run(
        &self,
        project: &Project,
        ask: &Ask,
        options: &RunOptions,
    ) -> Result<Receipt, project::Error> {
        let settings = Settings { cancel: Some(self.cancel.clone()), ..Settings::default() };
        project.run(ask, settings, options)
    }

    pub fn has_left(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Waits while the caller is not reading, as a pipe would.
    pub fn write(&self, stream: Stream, bytes: &[u8]) {
        for chunk in bytes.chunks(Reply::CHUNK) {
            self.reply(&match stream {
                Stream::Stdout => Reply::Stdout(chunk.to_owned()),
                Stream::Stderr => Reply::Stderr(chunk.to_owned()),
            });
        }
    }

    fn reply(&self, reply: &Reply) {
        let _turn = locked(&self.writing);
        if channel::send(&self.socket, reply).is_err() {
            self.cancel.cancel();
        }
    }

    pub(super) fn fail(&self, code: u8, why: impl std::fmt::Display) {
        self.write(Stream::Stderr, Text::of(format_args!("pinfold: {why}")).as_str().as_bytes());
        self.reply(&Reply::Exit(code));
        self.hang_up();
    }

    pub(super) fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Reads the one message, and answers it while watching for the caller to go.
    pub(super) fn serve_call(
        &self,
        answer: impl FnOnce(Message) -> u8,
    ) -> Result<(), channel::Error> {
        self.socket.set_read_timeout(Some(TIMEOUT))?;
        let message = channel::receive(&self.socket)?;
        self.socket.set_read_timeout(None)?;
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, || self.cancel_when_left())?;
            self.reply(&Reply::Exit(answer(message)));
            self.hang_up();
            Ok(())
        })
    }

    /// A caller has nothing more to say, so a further byte counts as leaving too.
    fn cancel_when_left(&self) {
        let interrupted = |error: io::Error| error.kind() == io::ErrorKind::Interrupted;
        while (&self.socket).read(&mut [0]).is_err_and(interrupted) {}
        self.cancel.cancel();
    }
}
