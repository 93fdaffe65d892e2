//! One waiting call, from its arguments to its answer.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};

use super::call::{self, Call, Node};
use super::guard::{Caller, Change, Guard, Verdict};
use super::lock::Scope;
use super::regions::Kind;
use super::reserved::{self, Conflict};
use super::resolve::Place;
use super::{Observer, State};
use crate::sys::notify::{Listener, Notification};

/// More discarded names than any installer makes. Beyond it, new ones look absent.
const MAX_DIVERTED: usize = 4096;
const HELD: &str =
    "an approved run is in progress, and holds the workspace still; try again when it has ended";
const RESERVED: &str = "an agent's file tool was cleared to use this path, so no link or directory on \
    the way may change; try again when that tool or the agent's turn has ended";

pub struct Request<'a> {
    pub state: &'a mut State,
    pub guard: &'a mut dyn Guard,
    pub listener: &'a Listener,
    pub notification: &'a Notification,
    /// What the call locks once it comes upon a tree.
    pub scope: Scope,
    /// The last name that was looked at is in no region, and is no device.
    pub aims_outside: Cell<bool>,
    /// What an earlier try of this call has opened for reading.
    pub fifo: Option<OwnedFd>,
    /// The change is to a link or moves a directory, so that paths would lead elsewhere.
    pub redirects: bool,
    /// It failed on a reserved name, and is tried again.
    must_wait: bool,
}

pub enum Reply {
    Success,
    Value(i64),
    /// The call was judged by its registers, which cannot change, and the kernel may run it.
    Resume,
    /// The call has had its answer.
    Sent,
    File {
        file: OwnedFd,
        close_on_exec: bool,
        executable: bool,
    },
    /// Two descriptors for a new Landlock ruleset.
    Ruleset([OwnedFd; 2]),
    /// The call is tried again, as when the other end of a FIFO is not open yet.
    Later(Option<OwnedFd>),
}

/// Why a call was not made.
#[derive(Clone, Copy)]
pub enum Stop {
    Fail(Errno),
    /// It is not the broker's to make. The errno is for a call that the kernel may not run either.
    Pass(Errno),
}

pub type Served<T> = std::result::Result<T, Stop>;

/// The call is about nothing in a tree.
pub const ELSEWHERE: Stop = Stop::Pass(Errno::PERM);

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

impl Stop {
    /// In a tree the kernel would answer with its wall. Elsewhere it knows best.
    pub fn within(region: Kind, errno: Errno) -> Self {
        if region.is_tree() { Self::Fail(errno) } else { Self::Pass(errno) }
    }

    pub fn errno(self) -> Errno {
        let (Self::Fail(errno) | Self::Pass(errno)) = self;
        errno
    }
}

impl<'a> Request<'a> {
    pub fn new(
        state: &'a mut State,
        guard: &'a mut dyn Guard,
        listener: &'a Listener,
        notification: &'a Notification,
        fifo: Option<OwnedFd>,
    ) -> Self {
        let (scope, aims_outside) = (Scope::Nothing, Cell::new(false));
        let (redirects, must_wait) = (false, false);
        Self {
            state,
            guard,
            listener,
            notification,
            scope,
            aims_outside,
            fifo,
            redirects,
            must_wait,
        }
    }

    /// When the call must wait, returns the `fifo` for its next try.
    pub fn answer(mut self, observer: &mut dyn Observer) -> Option<Option<OwnedFd>> {
        let Self { listener, notification, .. } = self;
        // The guard was asked when the file was opened, and the descriptor's mount is writable.
        if self.state.read_only_mounts
            && let Some(fd) = call::edited_descriptor(notification)
            && self.state.proc.is_open_for_writing(notification.thread, fd)
        {
            listener.resume(notification);
            return None;
        }
        if matches!(notification.call, libc::SYS_execve | libc::SYS_execveat) {
            self.guard.starting_program(&Caller { thread: notification.thread });
        }
        let edit = call::decode_edit(notification);
        // Another thread could change what these calls mean, and no wall would stop the result.
        let must_answer = notification.call == libc::SYS_openat2
            || call::only_truncates(notification)
            || (edit.is_some() && !self.state.read_only_mounts);
        let reply = self.serve_socket().or_else(|| self.serve_process()).unwrap_or_else(|| {
            self.serve(edit.unwrap_or_else(|| call::decode(notification)).map_err(Stop::Pass)?)
        });
        self.state.lock.leave();
        if self.aims_outside.get() && self.scope != Scope::Nothing {
            observer.aimed_outside(notification);
        }
        match reply {
            Err(_) if self.must_wait => return self.still_waits().ok().map(|()| None),
            Ok(Reply::Later(fifo)) => return self.still_waits().ok().map(|()| fifo),
            Ok(Reply::Success) => listener.answer(notification, Ok(())),
            Ok(Reply::Value(value)) => listener.answer_with_value(notification, value),
            Ok(Reply::Resume) => listener.resume(notification),
            Ok(Reply::Sent) => {}
            // A file that the broker still has open for writing could not be run.
            Ok(Reply::File { file, close_on_exec, executable }) => {
                listener.answer_with_file(notification, file, close_on_exec, executable);
            }
            Ok(Reply::Ruleset([given, kept])) => {
                if let Some(number) = listener.answer_with_file(notification, given, true, false) {
                    self.state.domains.keep_ruleset(notification.thread, number, kept);
                }
            }
            // The kernel's wall would give a change the wrong reason.
            Err(Stop::Pass(errno @ (Errno::MFILE | Errno::NFILE)))
                if self.scope != Scope::Nothing =>
            {
                listener.answer(notification, Err(errno))
            }
            Err(Stop::Pass(_)) if !must_answer => listener.resume(notification),
            Err(stop) => listener.answer(notification, Err(stop.errno())),
        }
        None
    }

    fn serve_socket(&mut self) -> Option<Served<Reply>> {
        let mut net = self.state.net.take()?;
        let reply = net.serve(self);
        self.state.net = Some(net);
        reply
    }

    fn serve(&mut self, call: Call) -> Served<Reply> {
        self.scope = match &call {
            Call::Open(_, open) if open.writes() || open.has(OFlags::CREATE) => Scope::File,
            Call::Edit(..) | Call::Remove { .. } => Scope::File,
            Call::Rename(..) | Call::Make(_, Node::Socket(_)) => Scope::Rename,
            Call::Make(..) | Call::Link(..) => Scope::NewName,
            _ => Scope::Nothing,
        };
        match call {
            Call::Open(name, open) => return self.open(&name, open),
            Call::CreateRuleset(attributes) => return self.create_ruleset(&attributes),
            Call::Make(name, node) => self.make(&name, node),
            Call::Remove { name, dir } => self.remove(&name, dir),
            Call::Rename(from, to, flags) => self.rename(&from, &to, flags),
            Call::Link(from, to) => self.link(&from, &to),
            Call::Edit(name, edit) => self.edit(&name, edit),
            Call::Access(name, access) => self.access(&name, access),
            Call::HandleChildren(action) => {
                // The handler is set all the same if this fails.
                let _ = self.restart_after_children(action);
                Err(ELSEWHERE)
            }
            // Only a user namespace or a capability lets the broker read such a process's calls.
            Call::StopDumps if self.state.read_only_mounts => Err(ELSEWHERE),
            Call::StopDumps => Ok(()),
            Call::AddRule { ruleset, access, beneath } => self.add_rule(ruleset, access, beneath),
            Call::Restrict { ruleset } => self.restrict(ruleset),
            // The kernel ignores this limit, and the broker marks processes with it.
            Call::SetLockLimit { wants_old: false } => Ok(()),
            Call::SetLockLimit { wants_old: true } => Err(Errno::PERM.into()),
        }
        .map(|()| Reply::Success)
    }

    pub fn thread(&self) -> u32 {
        self.notification.thread
    }

    /// Confirms that all that was read by the thread's number was the caller's.
    pub fn still_waits(&self) -> Result<()> {
        if self.listener.id_valid(self.notification) { Ok(()) } else { Err(Errno::SRCH) }
    }

    /// What the task takes to be at a place.
    pub fn believed_kind(&self, place: &Place) -> Result<FileType> {
        place.kind().or_else(|| self.state.diverted.get(&place.path).copied()).ok_or(Errno::NOENT)
    }

    /// The one way to change a tree. `act` is given the directory of a redirection. `None` means
    /// that the call succeeds without it.
    pub fn guarded<T>(
        &mut self,
        change: Change<'_>,
        act: impl FnOnce(&mut Self, Option<Arc<OwnedFd>>) -> Result<T>,
    ) -> Result<Option<T>> {
        let caller = Caller { thread: self.thread() };
        let (from, to, kind) = match change {
            Change::Create { at, kind } => (None, Some(at.path), Some(kind)),
            Change::Write { at } | Change::Metadata { at } => (None, Some(at.path), None),
            Change::Remove { at, kind } => (Some(at.path), None, Some(kind)),
            Change::Rename { from, to, kind, .. } => (Some(from.path), Some(to.path), Some(kind)),
            Change::Link { to, .. } => (None, Some(to.path), Some(FileType::RegularFile)),
        };
        if !matches!(change, Change::Metadata { .. }) {
            self.domain()?;
        }
        self.still_waits()?;
        let check_holds = |this: &mut Self| {
            for path in from.into_iter().chain(to) {
                if this.state.lock.is_held(path, from.is_some())? {
                    this.guard.held(&change, &caller, HELD);
                    return Err(Errno::ROFS);
                }
            }
            if this.redirects
                && let Some(conflict) = reserved::conflict(&this.state.lock, [from, to])
            {
                match conflict {
                    Conflict::Wait => this.must_wait = true,
                    Conflict::Refuse => this.guard.held(&change, &caller, RESERVED),
                }
                return Err(Errno::BUSY);
            }
            Ok(())
        };
        check_holds(self)?;
        let is_slow = self.guard.is_slow(&change);
        if is_slow {
            self.state.lock.leave();
        }
        let verdict = self.guard.check(&change, &caller);
        if is_slow
            && let Err(errno) = self.state.lock.enter(self.scope).and_then(|()| check_holds(self))
        {
            self.guard.done(&change, false);
            return Err(errno);
        }
        let result = match &verdict {
            Verdict::Deny(errno) => return Err(*errno),
            Verdict::Discard | Verdict::Done => Ok(None),
            Verdict::Allow => act(self, None).map(Some),
            Verdict::Redirect(dir) => act(self, Some(Arc::clone(dir))).map(Some),
        };
        if !matches!(verdict, Verdict::Discard) {
            self.guard.done(&change, result.is_ok());
        } else if let Change::Remove { at, .. } = change {
            self.state.spared = Some(at.path.to_owned());
        }
        let diverted = &mut self.state.diverted;
        if result.is_ok() && !matches!(verdict, Verdict::Allow) {
            if let Some(from) = from {
                diverted.remove(from);
            }
            if let (Some(to), Some(kind)) = (to, kind)
                && !matches!(verdict, Verdict::Done)
                && diverted.len() < MAX_DIVERTED
            {
                diverted.insert(to.to_owned(), kind);
            }
        }
        result
    }

    /// Adds `SA_RESTART` to a new SIGCHLD handler. Until a call is received, a handler without it
    /// makes the call fail with EINTR, which no program expects of `mkdir`. C libraries pass a copy
    /// of the program's struct, so no other signal gets the flag.
    fn restart_after_children(&self, action: u64) -> Result<()> {
        let mut words = [[0; 8]; 2];
        self.notification.read(action, words.as_flattened_mut())?;
        let ([handler, flags], restart) = (words.map(u64::from_ne_bytes), libc::SA_RESTART as u64);
        if handler > libc::SIG_IGN as u64 && flags & restart == 0 {
            self.write(action + 8, &(flags | restart).to_ne_bytes())?;
        }
        Ok(())
    }

    /// Writes to the caller's memory, read-only or not, and never to a later owner of its number.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let memory = self.state.proc.file(self.thread(), "mem", OFlags::WRONLY)?;
        self.still_waits()?;
        let written = rustix::io::pwrite(memory.as_fd(), bytes, address);
        if written == Ok(bytes.len()) { Ok(()) } else { Err(Errno::FAULT) }
    }
}
