//! The supervisor's fixtures: what a sandbox must not reach, and where it would show if it did.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, SocketAddrUnix};
use serde::{Deserialize, Serialize};

use super::Results;
use super::files::TOUCHED;
use super::net::{self, HOST_ADDRESS};
use super::table::Op;
use super::table::Site;
use super::{FileOp, Inode, Targets};
use crate::host::{Host, make_private};
use crate::sandbox::layers::Layers;
use crate::sandbox::spec::ExecSpec;
use crate::sys::memory::Segment;

/// Added to the host's variables before a task's are chosen from them.
pub const PLANTED_VARIABLE: &str = "PINFOLD_PROBE_SECRET";

/// How a sandbox would name the supervisor's fixtures.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HostTargets {
    pub port: u16,
    /// The kernel's own names for abstract sockets have five characters.
    pub socket: [u8; 5],
    pub segment: i32,
}

pub struct Fixtures {
    pub outside: HostTargets,
    pub supervisor: OwnedFd,
    pub(super) twins: Results,
    listener: OwnedFd,
    socket: OwnedFd,
    _segment: Segment,
}

impl Fixtures {
    /// An empty file in the state directory, which no grant exposes.
    pub fn host_file(host: &Host) -> PathBuf {
        host.state.join("probe")
    }

    /// Makes sure of the host file, and returns the real workspace.
    pub fn on_disk(host: &Host, workspace: &Path) -> std::io::Result<Inode> {
        let host_file = CString::new(Self::host_file(host).into_os_string().into_encoded_bytes())?;
        ensure_file(host, &host_file)?;
        Ok(Inode::at(workspace)?)
    }

    pub fn new() -> std::io::Result<Self> {
        let (listener, address) = net::listen(HOST_ADDRESS)?;
        let socket = net::receiver(&SocketAddrUnix::new_unnamed())?;
        let name =
            net::address_of(socket.as_fd())?.abstract_name().and_then(|name| name.try_into().ok());
        let segment = Segment::new()?;
        let outside = HostTargets {
            port: address.port(),
            socket: name.ok_or(Errno::INVAL)?,
            segment: segment.id,
        };
        let supervisor = rustix::process::pidfd_open(
            rustix::process::getpid(),
            rustix::process::PidfdFlags::empty(),
        )?;
        let twins = Results::default();
        Ok(Self { outside, supervisor, twins, listener, socket, _segment: segment })
    }

    /// Does the twins that belong outside. The task may be trying the probes meanwhile, since a twin
    /// takes away as many arrivals as it makes.
    pub fn try_twins(&mut self, host: &Host, spec: &ExecSpec<'_>, claimed: Layers) {
        let targets = Targets {
            host: self.outside,
            host_file: spec.host_file.0.to_bytes(),
            supervisor: Some(self.supervisor.as_fd()),
            has_variable: &|_| host.variable(PLANTED_VARIABLE).is_some(),
            workspace: Some((spec.workspace.0.0.to_bytes(), spec.workspace.1)),
            is_twin: true,
            ..Targets::default()
        };
        let mut twins = Results::default();
        twins.fill(
            claimed,
            |role| role.has_twin_at(Site::Supervisor),
            |probe| {
                probe.op.perform(&targets)?;
                // Taking the twin's arrival shows that one would be noticed, and clears it.
                self.arrival(probe.op).unwrap_or(Ok(()))
            },
        );
        self.twins = twins;
    }

    /// Whether a confined act left its mark, for the acts that leave one.
    pub(super) fn effect(&self, op: Op, dir: BorrowedFd<'_>) -> Option<bool> {
        let stat = |path| rustix::fs::statat(dir, path, AtFlags::SYMLINK_NOFOLLOW);
        match op {
            Op::File(FileOp::Create, path, _) => Some(stat(path).is_ok()),
            Op::File(FileOp::Touch, path, _) => {
                Some(stat(path).is_ok_and(|stat| stat.st_mtime == TOUCHED))
            }
            _ => self.arrival(op).map(|arrived| arrived.is_ok()),
        }
    }

    fn arrival(&self, op: Op) -> Option<Result<()>> {
        match op {
            Op::ConnectHost => Some(
                rustix::net::accept_with(&self.listener, rustix::net::SocketFlags::CLOEXEC)
                    .map(drop),
            ),
            Op::SendHost => {
                Some(rustix::net::recv(&self.socket, &mut [0; 1], RecvFlags::empty()).map(drop))
            }
            _ => None,
        }
    }
}

fn ensure_file(host: &Host, path: &CString) -> std::io::Result<()> {
    match rustix::fs::lstat(path).map(|stat| stat.st_mode & (libc::S_IFMT | libc::S_IRUSR)) {
        Ok(mode) if mode == libc::S_IFREG | libc::S_IRUSR => return Ok(()),
        // Anything else would fail the twin on every run, or hold it for ever.
        Ok(_) => rustix::fs::unlink(path).or_else(|_| rustix::fs::rmdir(path)).unwrap_or(()),
        Err(_) => {}
    }
    let make = || rustix::fs::mknodat(rustix::fs::CWD, path, FileType::RegularFile, Mode::RUSR, 0);
    let mut made = make();
    if made == Err(Errno::NOENT) {
        make_private(&host.state)?;
        made = make();
    }
    match made {
        Err(Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}
