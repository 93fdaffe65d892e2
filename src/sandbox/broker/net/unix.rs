//! The names of Unix sockets. The task reaches those that it bound, those in its run's temporary
//! directories, and those that it is granted.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{CWD, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::address::Address;
use crate::sandbox::broker::call::{Last, Name, Node};
use crate::sandbox::broker::lock::Scope;
use crate::sandbox::broker::proc::path_to;
use crate::sandbox::broker::regions::Kind;
use crate::sandbox::broker::request::{Request, Served};
use crate::sandbox::broker::resolve::{Found, Place, inode, kind_of};

/// The most socket files that one task can have.
const MAX_FILES: usize = 4096;

/// What tells one bound socket from every other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    File((u64, u64)),
    Abstract(Vec<u8>),
}

pub struct Names {
    /// Makes the task's abstract names its own.
    salt: String,
    unnamed: u32,
    /// While a file is held in one of these, no other can get its inode.
    granted: HashMap<(u64, u64), OwnedFd>,
    own: HashMap<(u64, u64), OwnedFd>,
}

/// A socket that the task may reach.
pub struct Target {
    pub key: Key,
    pub is_granted: bool,
    address: SocketAddrUnix,
    /// The address leads to this very file.
    _file: Option<OwnedFd>,
}

impl Target {
    pub fn connect(&self, socket: &OwnedFd) -> Result<()> {
        rustix::net::connect(socket, &self.address)
    }
}

impl Names {
    pub fn new(granted: Vec<PathBuf>) -> Self {
        let pin = |path: PathBuf| {
            let file = crate::disk::open_without_links(CWD, &path, OFlags::PATH).ok()?;
            Some((inode(&rustix::fs::fstat(&file).ok()?), file))
        };
        let granted = granted.into_iter().filter_map(pin).collect();
        Self { salt: crate::digest::random_hex::<16>(), unnamed: 0, granted, own: HashMap::new() }
    }

    fn on_host(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        let digest = crate::digest::sha256(&[self.salt.as_bytes(), name].concat());
        SocketAddrUnix::new_abstract_name(format!("pinfold/{digest}").as_bytes())
    }

    /// Gives the address that the socket now has, which the broker chooses for an unnamed one.
    pub fn bind(
        &mut self,
        request: &mut Request,
        socket: Arc<OwnedFd>,
        at: Address,
    ) -> Served<(Address, Key)> {
        let name = match at {
            Address::Abstract(name) => name,
            Address::Unnamed => {
                self.unnamed += 1;
                format!("{:05x}", self.unnamed).into()
            }
            Address::Path(path) => {
                let place = place_for(request, &path)?;
                let key = self.bind_file(request, socket, &place)?;
                return Ok((Address::Path(path), key));
            }
            _ => return Err(Errno::INVAL.into()),
        };
        rustix::net::bind(socket, &self.on_host(&name)?)?;
        Ok((Address::Abstract(name.clone()), Key::Abstract(name)))
    }

    pub fn bind_file(
        &mut self,
        request: &mut Request,
        socket: Arc<OwnedFd>,
        place: &Place,
    ) -> Served<Key> {
        if self.own.len() >= 32 && self.own.len().is_power_of_two() {
            self.own.retain(|_, file| rustix::fs::fstat(file).is_ok_and(|it| it.st_nlink > 0));
        }
        if self.own.len() >= MAX_FILES {
            return Err(Errno::NOSPC.into());
        }
        match place.region {
            _ if place.stat.is_some() => return Err(Errno::ADDRINUSE.into()),
            Kind::Tree(_) | Kind::GuardedCache => request.make_at(place, Node::Made(socket))?,
            Kind::Private | Kind::Cache => {
                let masked = request.masked(&place.dir, Mode::from_raw_mode(0o777))?;
                let Place { dir, name, .. } = place.clone();
                let address = SocketAddrUnix::new(PathBuf::from(path_to(&dir)).join(name))?;
                request.act(move || rustix::net::bind(socket, &address))?;
                masked.correct_at(place, FileType::Socket)?;
            }
            _ => return Err(Errno::ACCESS.into()),
        }
        let (file, stat) = pin(request, place)?;
        self.own.insert(inode(&stat), file);
        Ok(Key::File(inode(&stat)))
    }

    pub fn find(&self, request: &Request, to: &Address) -> Served<Target> {
        let path = match to {
            Address::Path(path) => path,
            Address::Abstract(name) => {
                let (key, address) = (Key::Abstract(name.clone()), self.on_host(name)?);
                return Ok(Target { key, is_granted: false, address, _file: None });
            }
            _ => return Err(Errno::INVAL.into()),
        };
        let name = Name::new(libc::AT_FDCWD as u64, path.clone(), Last::Follow);
        let (is_of_run, (file, stat)) = match request.resolve(&name)? {
            Found::Named(place) => {
                let pinned = pin(request, &place)?;
                let in_tmp = request.state.regions.owns_in_host_tmp(&place.path);
                (in_tmp || is_private(request, &place, &pinned.1)?, pinned)
            }
            Found::Unnamed(file, stat, _) => (false, (file, stat)),
        };
        let is_granted = self.granted.contains_key(&inode(&stat))
            || is_of_run && !self.own.contains_key(&inode(&stat));
        if !kind_of(&stat).is_socket() {
            return Err(Errno::CONNREFUSED.into());
        }
        if !is_granted && !self.own.contains_key(&inode(&stat)) {
            return Err(Errno::ACCESS.into());
        }
        let (key, address) = (Key::File(inode(&stat)), SocketAddrUnix::new(path_to(&file))?);
        Ok(Target { key, is_granted, address, _file: Some(file) })
    }
}

/// Where a socket that is bound to `path` would be.
pub fn place_for(request: &mut Request, path: &[u8]) -> Served<Place> {
    request.scope = Scope::Rename;
    request.resolve_entry(&Name::new(libc::AT_FDCWD as u64, path.into(), Last::Entry))
}

/// A socket with the name of a secret is only in the task's view.
fn pin(request: &Request, place: &Place) -> Served<(OwnedFd, Stat)> {
    if !request.guard.is_private(&place.path) {
        return Ok(place.pin()?);
    }
    let path = place.path.strip_prefix("/").unwrap_or(&place.path);
    let file = crate::disk::open_without_links(request.root()?, path, OFlags::PATH)?;
    Ok(rustix::fs::fstat(&file).map(|stat| (file, stat))?)
}

/// Whether `file` is the run's own. A read-only grant may be mounted beneath a private directory.
fn is_private(request: &Request, place: &Place, file: &Stat) -> Served<bool> {
    match request.state.regions.find(&place.path) {
        Some(region) if region.kind == Kind::Private => {
            let top = request.look(region.top.clone())?.stat;
            Ok(top.is_some_and(|top| top.st_dev == file.st_dev))
        }
        _ => Ok(false),
    }
}
