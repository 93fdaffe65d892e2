//! The messages between the supervisor and init. No task ever holds either end.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::probe::ProbeResults;

const MAX_BYTES: usize = 512;
const MAX_DESCRIPTORS: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// With a [`BaseSpec`](super::spec::BaseSpec) and Landlock's ruleset.
    Prepare,
    /// With the first of the steps, ahead of the rest, and the run's /tmp if there is one.
    Mount,
    /// With a [`SandboxSpec`](super::spec::SandboxSpec), and the descriptors that it speaks of.
    Build,
    /// With an [`ExecSpec`](super::spec::ExecSpec), the passed streams and a pidfd of the supervisor.
    Spawn,
    /// The probes passed, so the program may start.
    Start,
    /// Try a proof's probes, and start no program.
    TryProbes,
    /// The probes passed, so the process may become a session's spawner.
    Serve,
    /// To a spawner, with a channel for the new process and a pidfd of the supervisor.
    Fork,
    /// For the process group of one of a session's commands.
    SignalGroup {
        group: i32,
        number: i32,
    },
    /// For the task's process group.
    Signal(i32),
    /// The supervisor is about to be suspended, and needs no word that the task has stopped.
    Pause,
    Resume,
    /// Ask every process to end, and kill those that do not.
    Stop,
}

/// Asks for sockets in the task's network namespace. The answer is a `Result<(), i32>` with them.
#[derive(Debug, Serialize, Deserialize)]
pub enum SocketRequest {
    Tcp { ipv6: bool },
    Pair,
}

#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "init cannot allocate")]
pub enum Event {
    /// With the channel for socket requests, then the descriptors of the loopback, then a TCP socket
    /// for IPv4 and one for IPv6 if the kernel has it.
    Network,
    /// With a mount of /tmp for the next task.
    Tmp,
    /// With the directory of an [`Op::Lend`](super::spec::Op::Lend).
    Lent,
    /// With the master side of the task's terminal.
    Terminal,
    /// With the listener of the task's filter, and the probes' granted directory. The task stays
    /// on this core until it has tried the probes.
    Listener(Option<usize>),
    /// The host allows no fresh /proc, so the task sees the host's.
    HostProc,
    /// With the directory of the probes' fixtures, and the new root if there is one.
    Probed(ProbeResults),
    /// From a process that a spawner made, with its number in the sandbox.
    Forked(i32, ProbeResults),
    /// In a session, a child of init has ended.
    Reaped(i32, End),
    Failed(Failure),
    Stopped,
    Ended(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(u8),
    Killed(i32),
    TimedOut,
    /// The program or its directory could not be entered.
    NotRun {
        dir: bool,
        errno: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    pub errno: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Namespaces,
    Loopback,
    Channel,
    Identity,
    Root,
    Step(u32),
    Fixtures,
    Terminal,
    Spawn,
    Streams,
    Capabilities,
    Landlock,
    Seccomp,
    Trace,
    Listener,
    Scope,
    Wipe,
}

impl End {
    pub fn not_run(dir: bool, errno: Errno) -> Self {
        Self::NotRun { dir, errno: errno.raw_os_error() }
    }
}

/// Names the stage that an error belongs to.
pub trait At<T> {
    fn at(self, stage: Stage) -> std::result::Result<T, Failure>;
}

impl<T> At<T> for Result<T> {
    fn at(self, stage: Stage) -> std::result::Result<T, Failure> {
        self.map_err(|errno| Failure { stage, errno: errno.raw_os_error() })
    }
}

/// The descriptors that came with a message, in order.
pub struct Descriptors(std::array::IntoIter<Option<OwnedFd>, MAX_DESCRIPTORS>);

impl Descriptors {
    pub fn take_one(&mut self) -> Result<OwnedFd> {
        self.0.next().flatten().ok_or(Errno::BADF)
    }
}

/// One end of a pair of sockets that keep message boundaries. Init uses it without allocating.
#[derive(Debug)]
pub struct Channel(pub OwnedFd);

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<()> {
        self.send_with(message, fds, SendFlags::empty())
    }

    /// Drops the message rather than wait for a peer that is not reading.
    pub fn try_send(&self, message: &impl Serialize) {
        let _ = self.send_with(message, &[], SendFlags::DONTWAIT);
    }

    fn send_with(
        &self,
        message: &impl Serialize,
        fds: &[BorrowedFd<'_>],
        flags: SendFlags,
    ) -> Result<()> {
        let mut bytes = [0; MAX_BYTES];
        let bytes = postcard::to_slice(message, &mut bytes).map_err(|_| Errno::MSGSIZE)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::MSGSIZE);
        }
        let flags = flags | SendFlags::NOSIGNAL;
        retry_on_intr(|| rustix::net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, flags))
            .map(drop)
    }

    /// Sends `work` in a sealed memfd, with the descriptors that it speaks of. This one allocates.
    pub fn hand_over(
        &self,
        request: Request,
        work: &impl Serialize,
        passed: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let bytes = postcard::to_allocvec(work).map_err(io::Error::other)?;
        let file =
            rustix::fs::memfd_create(c"spec", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        let mut file = std::fs::File::from(file);
        file.write_all(&bytes)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK)?;
        Ok(self.send(&request, &[&[file.as_fd()], passed].concat())?)
    }

    /// Waits for a message. `EPIPE` means that the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<(T, Descriptors)> {
        let mut bytes = [0; MAX_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            let buffers = &mut [IoSliceMut::new(&mut bytes)];
            match rustix::net::recvmsg(self, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // A peer that left messages unread is reported once, ahead of what it had sent.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                other => break other?,
            }
        };
        let mut fds = [const { None }; MAX_DESCRIPTORS];
        if let Some(RecvAncillaryMessage::ScmRights(passed)) = control.drain().next() {
            fds.iter_mut().zip(passed).for_each(|(slot, fd)| *slot = Some(fd));
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE);
        }
        match &bytes[..received.bytes] {
            [] => Err(Errno::PIPE),
            bytes => {
                let message = postcard::from_bytes(bytes).map_err(|_| Errno::BADMSG)?;
                Ok((message, Descriptors(fds.into_iter())))
            }
        }
    }
}
