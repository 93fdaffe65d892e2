//! Puts the channel and the `pinfold` program in the shell's view, and takes its calls.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use super::socket::Socket;
use super::{Connection, Guest, MARK, SOCKET, Serve};
use crate::admit::gate::quoted;
use crate::admit::policy::BuiltIn;
use crate::admit::policy::Origin;
use crate::egress::secrets::oauth::Oauth;
use crate::exit;
use crate::profiles::Error;
use crate::profiles::ProfileContext;
use crate::profiles::Right;
use crate::project::Project;
use crate::project::session::SessionState;
use crate::supervisor::{Door, locked};

const ORIGIN: Origin = Origin::BuiltIn(BuiltIn::AgentShell);
/// The most calls that one shell may have open.
const MAX_CALLS: usize = 32;

pub struct ShellServer {
    project: Arc<Project>,
    session: Option<Arc<SessionState>>,
    guest: Guest,
    serve: Serve,
    socket: OnceLock<Socket>,
    calls: Mutex<Vec<(Arc<Connection>, JoinHandle<()>)>>,
}

impl ShellServer {
    pub fn of(session: &Arc<SessionState>, guest: Guest, serve: Serve) -> Arc<Self> {
        Self::new(Arc::clone(&session.project), Some(Arc::clone(session)), guest, serve).into()
    }

    pub fn new(
        project: Arc<Project>,
        session: Option<Arc<SessionState>>,
        guest: Guest,
        serve: Serve,
    ) -> Self {
        let (socket, calls) = Default::default();
        Self { project, session, guest, serve, socket, calls }
    }

    /// Cancels what is still running, and waits until each has its receipt.
    pub fn close(&self) {
        let calls = std::mem::take(&mut *locked(&self.calls));
        calls.iter().for_each(|(line, _)| line.hang_up());
        for (_, thread) in calls {
            let _ = thread.join();
        }
    }

    /// With no mounts, the socket stays in the shell's home, which is a directory of its own on the host.
    fn listen(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        let dir = ctx.dirs.sockets(ctx.host);
        let failed = Error::at(&dir);
        let socket = Socket::under(&dir).map_err(failed)?;
        if ctx.identity.switched {
            let owner = Some(ctx.identity.user.outside);
            std::os::unix::fs::lchown(&socket.path, owner, None).map_err(failed)?;
        }
        let Socket { path, .. } = self.socket.get_or_init(|| socket);
        let shown = ctx.dirs.shown_at(path, SOCKET.as_ref());
        ctx.out.set(MARK, shown);
        if shown == path {
            ctx.out.file(super::POINTER.as_ref(), path.as_os_str().as_encoded_bytes(), ORIGIN);
        }
        ctx.out.mount(path, SOCKET.as_ref(), Right::Socket, ORIGIN);
        Ok(())
    }

    fn take(&self, line: &Arc<Connection>) -> io::Result<()> {
        let mut calls = locked(&self.calls);
        calls.retain(|(_, thread)| !thread.is_finished());
        if calls.len() >= MAX_CALLS {
            return Err(io::Error::other(format!("{MAX_CALLS} are open; wait for one to end")));
        }
        let (project, serve, theirs) = (Arc::clone(&self.project), self.serve, Arc::clone(line));
        let thread = std::thread::Builder::new().spawn(move || {
            if let Err(error) = theirs.serve_call(|message| serve(&project, message, &theirs)) {
                theirs.fail(exit::USAGE, error);
            }
        })?;
        calls.push((Arc::clone(line), thread));
        Ok(())
    }
}

impl Door for ShellServer {
    fn add_to(&self, ctx: &mut ProfileContext) -> Result<(), Error> {
        show_program(ctx)?;
        match &self.guest {
            Guest::Unknown => {}
            Guest::Agent(agent) => agent.add_to(ctx)?,
            Guest::Hooked(shell) => shell.add_to(ctx)?,
        }
        self.listen(ctx)
    }

    fn logins(&self) -> &[Oauth] {
        if let Guest::Agent(agent) = &self.guest { agent.logins() } else { &[] }
    }

    fn mounted(&self) {
        let state = &self.project.host().state;
        if let Some(socket) = self.socket.get()
            && socket.path.starts_with(state)
        {
            socket.forget_name();
        }
    }

    fn waiting(&self) -> Option<BorrowedFd<'_>> {
        self.socket.get().map(|socket| socket.listener.as_fd())
    }

    fn answer(&self) {
        let Some(Ok((socket, _))) = self.socket.get().map(|socket| socket.listener.accept()) else {
            return;
        };
        let line = Arc::new(Connection::new(socket, self.session.clone()));
        if let Err(error) = self.take(&line) {
            line.fail(exit::CANNOT_CONFINE, format_args!("cannot take another call: {error}"));
        }
    }
}

impl fmt::Debug for ShellServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entrance").field("socket", &self.socket).finish_non_exhaustive()
    }
}

/// This very program, at its own path and first on `PATH`.
fn show_program(ctx: &mut ProfileContext) -> Result<(), Error> {
    let program = std::env::current_exe()
        .map_err(|source| Error::Io { path: "/proc/self/exe".into(), source })?;
    ctx.out.expose(&program, ORIGIN);
    let dir = ctx.dirs.own("bin");
    ctx.out.link(&dir.join("pinfold"), &program, ORIGIN);
    let mut path = OsString::from(dir);
    if let Some(rest) = ctx.out.variables.get(OsStr::new("PATH")) {
        path.extend([OsStr::new(":"), rest]);
    }
    // Agents start login shells, in which /etc/profile replaces PATH.
    let profile = ctx.dirs.home.join(".profile");
    if let Some(path) = path.to_str()
        && ctx.grants.paths.nearest(&profile).is_none()
    {
        ctx.out.file(&profile, format!("export PATH={}\n", quoted([path])), ORIGIN);
    }
    ctx.out.set("PATH", path);
    Ok(())
}
