//! The sockets of which the broker has a copy, and the names that the task knows sockets by.
//!
//! A copy goes when its socket listens or is connected. Nothing tells the broker that the task has
//! closed any other, so it looks for those in `/proc` from time to time.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::net::AddressFamily;

use super::Net;
use super::address::Address;
use super::datagram::Datagram;
use super::dial::Dial;
use super::ports::Port;
use crate::sandbox::broker::proc::Proc;
use crate::sandbox::broker::request::Request;

/// The most sockets that a task can hold and neither listen on nor connect by a stream.
const MAX_KEPT: usize = 8192;
const FIRST_SWEEP: usize = 32;
/// How long a socket may take to pass from the process that made it to one that uses it.
const HAND_OVER: Duration = Duration::from_secs(10);
/// After this many names have been used, those of closed sockets are forgotten.
const GENERATION: usize = 1 << 10;
/// Where closed sockets cannot be told from open ones, at most this many names are remembered.
const REMEMBERED: usize = 1 << 15;

pub struct Kept {
    pub family: AddressFamily,
    pub kind: Kind,
    /// `None` once only the task, or a dial, has it.
    pub socket: Option<Arc<OwnedFd>>,
    /// Whether the broker has bound it.
    pub bound: bool,
    pub port: Option<Arc<Port>>,
    /// A process or thread that had it, and its number there.
    pub holder: (u32, i32),
    /// `None` once it has been used, and so is not on its way to another process.
    pub made: Option<Instant>,
}

pub enum Kind {
    Stream,
    Dialling(Arc<Dial>),
    Datagram(Box<Datagram>),
}

#[derive(Default)]
pub struct Shown {
    pub local: Option<Address>,
    pub peer: Option<Address>,
    pub listens: bool,
    /// The kernel's lists can skip a socket while others come and go, so one absence is forgiven.
    was_absent: bool,
}

/// Everything is found by the socket's inode.
#[derive(Default)]
pub struct Table {
    pub kept: HashMap<u64, Kept>,
    /// The newer and the older.
    shown: [HashMap<u64, Shown>; 2],
    survivors: usize,
}

/// From the target of a link in `/proc/PID/fd`.
pub fn inode_in(target: &Path) -> Option<u64> {
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// The inodes of the host's internet and Unix sockets.
fn open_sockets() -> Option<HashSet<u64>> {
    let mut open = HashSet::new();
    for (name, column) in [("tcp", 9), ("tcp6", 9), ("udp", 9), ("udp6", 9), ("unix", 6)] {
        let table = match File::open(format!("/proc/thread-self/net/{name}")) {
            Err(error) if error.kind() == ErrorKind::NotFound && name.ends_with('6') => continue,
            opened => opened.ok()?,
        };
        for line in BufReader::new(table).split(b'\n') {
            let line = line.ok()?;
            let text = String::from_utf8_lossy(&line);
            open.extend(text.split_whitespace().nth(column).and_then(|it| it.parse::<u64>().ok()));
        }
    }
    Some(open)
}

impl Kept {
    pub fn is_connected(&self) -> bool {
        matches!(&self.kind, Kind::Dialling(dial) if dial.is_connected())
    }
}

impl Table {
    pub fn keep(
        &mut self,
        socket: &Arc<OwnedFd>,
        family: AddressFamily,
        holder: (u32, i32),
        kind: Kind,
    ) -> Result<u64> {
        let (inode, socket) = (rustix::fs::fstat(socket)?.st_ino, Some(Arc::clone(socket)));
        let made = Some(Instant::now());
        self.kept
            .insert(inode, Kept { family, kind, socket, bound: false, port: None, holder, made });
        Ok(inode)
    }

    pub fn get(&mut self, inode: u64) -> Result<(&mut Kept, Arc<OwnedFd>)> {
        let kept = self.kept.get_mut(&inode).ok_or(Errno::INVAL)?;
        let socket = kept.socket.clone().ok_or(Errno::INVAL)?;
        Ok((kept, socket))
    }

    pub fn datagram(&mut self, inode: u64) -> Option<&mut Datagram> {
        match &mut self.kept.get_mut(&inode)?.kind {
            Kind::Datagram(datagram) => Some(datagram),
            _ => None,
        }
    }

    pub fn datagrams(&self) -> impl Iterator<Item = (u64, &Datagram)> {
        self.kept.iter().filter_map(|(inode, kept)| match &kept.kind {
            Kind::Datagram(datagram) => Some((*inode, &**datagram)),
            _ => None,
        })
    }

    pub fn shown(&mut self, inode: u64) -> Option<&mut Shown> {
        let known = self.shown.iter().any(|names| names.contains_key(&inode));
        if known { Some(self.show(inode)) } else { None }
    }

    pub fn show(&mut self, inode: u64) -> &mut Shown {
        let [newer, older] = &mut self.shown;
        if newer.len() >= GENERATION {
            match open_sockets() {
                Some(open) => older.retain(|inode, shown| {
                    let is_absent = !open.contains(inode) && !self.kept.contains_key(inode);
                    !(std::mem::replace(&mut shown.was_absent, is_absent) && is_absent)
                }),
                None if older.len() >= REMEMBERED => older.clear(),
                None => {}
            }
            older.extend(newer.drain());
        }
        newer.entry(inode).or_insert_with(|| older.remove(&inode).unwrap_or_default())
    }
}

impl Net {
    /// Before each new socket.
    pub fn make_room(&mut self, request: &Request) -> Result<()> {
        let count = self.table.kept.len();
        if count < FIRST_SWEEP.max(2 * self.table.survivors).min(MAX_KEPT) {
            return Ok(());
        }
        // The rest are for the relay, and for the run's other tasks.
        let limit = (crate::sys::descriptors::raise_limit() as usize / 8).min(MAX_KEPT);
        self.sweep(&request.state.proc, |kept| match kept.kind {
            Kind::Datagram(_) => true,
            _ => 2 * count >= limit || kept.made.is_none_or(|at| at.elapsed() > HAND_OVER),
        });
        self.table.survivors = self.table.kept.len();
        if self.table.survivors < MAX_KEPT { Ok(()) } else { Err(Errno::MFILE) }
    }

    /// Lets go of the chosen sockets that their holders no longer have.
    pub fn sweep(&mut self, proc: &Proc, chosen: impl Fn(&Kept) -> bool) {
        let mut open = HashMap::<u32, HashSet<u64>>::new();
        let mut is_open = |inode, (holder, fd)| {
            let at = |fd| inode_in(&proc.path(holder, fd).ok()?);
            let all = || {
                let entries = std::fs::read_dir(format!("/proc/{holder}/fd")).into_iter().flatten();
                entries.filter_map(|it| at(it.ok()?.file_name().to_str()?.parse().ok()?)).collect()
            };
            at(fd) == Some(inode) || open.entry(holder).or_insert_with(all).contains(&inode)
        };
        let mut doubtful = Vec::new();
        self.table.kept.retain(|inode, kept| {
            if kept.is_connected() {
                return false;
            }
            let is_lost = chosen(kept) && !is_open(*inode, kept.holder);
            if is_lost && matches!(kept.kind, Kind::Datagram(_)) {
                // Its other end now shows whether some other process has it.
                kept.socket = None;
                doubtful.push(*inode);
                return true;
            }
            !is_lost
        });
        doubtful.into_iter().for_each(|inode| self.forward(inode));
    }
}
