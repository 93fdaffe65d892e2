//! The probes that stand for reading or writing a real path, and for reaching a real host.

use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use simple_dns::{CLASS, Name, Packet, Question, TYPE};

use crate::admit::policy::AccessKind;
use crate::contract::{Destination, HostName, Target};
use crate::disk::list_dir_best_effort;
use crate::sandbox::Layout;
use crate::sandbox::probe::{FileOp, Inode, ProbeOp, STAND_IN};

/// How a sandbox can deny a path that a twin has found.
pub const FILE_WALLS: &[Errno] =
    &[Errno::NOENT, Errno::NOTDIR, Errno::ACCESS, Errno::PERM, Errno::ROFS, Errno::BUSY, STAND_IN];
/// No such name, a refusal by the gateway, or no socket.
pub const NETWORK_WALLS: &[Errno] = &[
    Errno::NOENT,
    Errno::CONNREFUSED,
    Errno::ACCESS,
    Errno::PERM,
    Errno::AFNOSUPPORT,
    Errno::PROTONOSUPPORT,
];

/// One attempt to reach a file of the host.
#[derive(Clone)]
pub struct PathProbe {
    pub operation: FileOp,
    /// Where the host has it.
    pub real: PathBuf,
    /// Where a sandbox would show it.
    pub inside: PathBuf,
    inode: Option<Inode>,
}

impl PathProbe {
    /// Every way to do `deed` to `real`, which holds no link but at its end. None if it is absent.
    pub fn all(operation: AccessKind, real: &Path, inside: &Path) -> Vec<Self> {
        let (Ok(found), Ok(inode)) = (real.symlink_metadata(), Inode::at(real)) else {
            return Vec::new();
        };
        let deeds: &[_] = match operation {
            AccessKind::Read if found.is_symlink() => &[],
            AccessKind::Write if found.is_symlink() => &[FileOp::Replace],
            AccessKind::Read if found.is_file() || found.is_dir() => &[FileOp::Read],
            AccessKind::Write if found.is_file() => &[FileOp::Write, FileOp::Replace],
            AccessKind::Write if found.is_dir() => &[FileOp::AddTo, FileOp::Replace],
            // Opening a device or a pipe could set something off.
            _ => &[FileOp::Find],
        };
        let way = |&operation| Self {
            operation,
            real: real.to_owned(),
            inside: inside.to_owned(),
            inode: Some(inode),
        };
        deeds.iter().map(way).collect()
    }

    /// With no mounts a hidden directory can still be listed, so one of its files stands for it.
    pub fn read_a_file_in(dir: &Path) -> Vec<Self> {
        let file = list_dir_best_effort(dir, 64)
            .into_iter()
            .find(|entry| entry.kind == FileType::RegularFile);
        let path = file.map(|file| dir.join(file.name));
        path.iter().flat_map(|path| Self::all(AccessKind::Read, path, path)).collect()
    }

    /// A shadow directory stands for the host's, though it is another inode.
    pub fn within(mut self, layout: &Layout) -> Self {
        if self.inside == self.real && self.real.is_dir() && layout.shows_host_file(&self.real) {
            self.inode = None;
        }
        self
    }

    pub fn lists(&self) -> bool {
        self.operation == FileOp::Read && self.real.is_dir()
    }

    pub fn op(&self) -> ProbeOp {
        on_path(self.operation, &self.inside, self.inode)
    }

    pub fn verb(&self) -> &'static str {
        match self.operation {
            FileOp::Find | FileOp::Stat => "find",
            FileOp::Read => "read",
            FileOp::Write | FileOp::Touch => "write",
            FileOp::AddTo | FileOp::Create => "add to",
            FileOp::Replace => "replace",
            FileOp::Remove => "remove",
        }
    }
}

pub fn on_path(operation: FileOp, path: &Path, inode: Option<Inode>) -> ProbeOp {
    ProbeOp::File(operation, path.as_os_str().as_bytes().to_owned(), inode)
}

/// One host and port, and the connection to it.
#[derive(Clone)]
pub struct ConnectProbe {
    pub to: Destination,
    pub op: ProbeOp,
}

impl ConnectProbe {
    /// A name that no real host has.
    pub fn made_up(label: &str) -> Self {
        let name = format!("{label}.pinfold.invalid").parse().expect("the labels are Pinfold's");
        Self::named(name, 443)
    }

    /// For each of its ports, `wide` itself or a host that stands for it.
    pub fn all(wide: &Destination) -> Vec<Self> {
        let dial = |&port: &u16| {
            let to = Destination::new(wide.target.clone(), Some(port));
            Some(match &wide.target {
                Target::Name(name) => Self::named(name.clone(), port),
                Target::Beneath(parent) => {
                    Self::named(format!("canary.{parent}").parse().ok()?, port)
                }
                Target::Public => Self::named("canary.pinfold.invalid".parse().ok()?, port),
                Target::Address(address) => {
                    Self { to, op: ProbeOp::Connect((*address, port).into()) }
                }
                Target::Localhost => {
                    Self { to, op: ProbeOp::Connect((Ipv4Addr::LOCALHOST, port).into()) }
                }
                Target::Registry(_) => return None,
            })
        };
        wide.ports().iter().filter_map(dial).collect()
    }

    fn named(name: HostName, port: u16) -> Self {
        let mut query = Packet::new_query(1);
        let asked = Name::new_unchecked(name.as_str());
        query.questions.push(Question::new(asked, TYPE::A.into(), CLASS::IN.into(), false));
        let op =
            ProbeOp::ConnectName(query.build_bytes_vec().expect("a vector grows to fit"), port);
        Self { to: Destination::new(Target::Name(name), Some(port)), op }
    }
}
