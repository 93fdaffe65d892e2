//! Opens files for the task. It gets regular files and FIFOs of a tree, and never a directory.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, FileType, MemfdFlags, Mode, OFlags, ResolveFlags, Stat, openat};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, tee};

use super::call::{Name, Open};
use super::guard::{Change, Readable};
use super::proc::path_to;
use super::regions::Kind;
use super::request::{ELSEWHERE, Reply, Request, Served, Stop};
use super::resolve::{Ending, Found, Place, kind_of};
use crate::sandbox::backend::spares::New;
use crate::sandbox::shadow::protocol::timestamps;

/// The kernel turns this into a restart or EINTR, as the signal's handler asks.
pub const RESTART_OR_INTERRUPT: Errno = Errno::from_raw_os_error(512);
/// The name of a file in memory that stands for a real one, and so is not the task's to change.
pub const COPY: &str = "pinfold-copy";
/// How often a file may appear between the look and the creation.
const MAX_RACES: usize = 64;

impl Open {
    fn reply(self, file: OwnedFd, executable: bool) -> Reply {
        Reply::File { file, close_on_exec: self.has(OFlags::CLOEXEC), executable }
    }

    fn needs(self) -> Access {
        let mut access = Access::empty();
        access.set(Access::READ_OK, !self.has(OFlags::WRONLY));
        access.set(Access::WRITE_OK, self.writes());
        access
    }

    /// Undoes the `O_NONBLOCK` that kept the broker from waiting.
    fn reply_blocking(self, file: OwnedFd) -> Result<Reply> {
        rustix::fs::fcntl_setfl(&file, self.flags)?;
        Ok(self.reply(file, true))
    }

    /// Git tells by the time of its index which entries it can trust, so a copy has the `real` times.
    fn reply_in_memory(self, content: &[u8], real: Option<&Stat>) -> Result<Reply> {
        let name = if real.is_some() { COPY } else { "pinfold" };
        let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
        file.write_all(content).and_then(|()| file.rewind()).map_err(|_| Errno::NOMEM)?;
        if let Some(real) = real {
            rustix::fs::futimens(&file, &timestamps(real))?;
        }
        Ok(self.reply(file.into(), false))
    }
}

fn is_executable(mode: Mode) -> bool {
    mode.intersects(Mode::XUSR | Mode::XGRP | Mode::XOTH)
}

/// In a `/proc` that is mounted in a tree, the broker could open its own process's memory.
fn is_in_proc(file: &OwnedFd, stat: &Stat) -> Result<bool> {
    let has_no_device = rustix::fs::major(stat.st_dev) == 0;
    Ok(has_no_device && rustix::fs::fstatfs(file)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// `tee` takes nothing out, and finds the end of the file only while there is no writer.
fn has_had_writer(reader: &OwnedFd) -> Result<bool> {
    let (_spare, scratch) = pipe_with(PipeFlags::CLOEXEC)?;
    let has_writer = tee(reader, scratch, 1, SpliceFlags::NONBLOCK) != Ok(0);
    let mut ended = [PollFd::new(reader, PollFlags::IN)];
    Ok(has_writer || poll(&mut ended, Some(&Timespec::default()))? == 1)
}

impl Request<'_> {
    pub fn open(&mut self, name: &Name, open: Open) -> Served<Reply> {
        let is_openat2 = self.notification.call == libc::SYS_openat2;
        let changes = open.writes() || open.has(OFlags::CREATE);
        let reads = self.state.serves_reads && !open.has(OFlags::DIRECTORY);
        let wanted = (changes || reads) && !open.has(OFlags::PATH);
        if !is_openat2 && (!wanted || open.has(OFlags::CREATE | OFlags::DIRECTORY)) {
            return Err(ELSEWHERE);
        }
        if !changes
            && let Some(content) = self.state.net.as_ref().and_then(|it| it.file(&name.path))
        {
            return Ok(open.reply_in_memory(content.as_bytes(), None)?);
        }
        if changes && let Some(reply) = self.open_thread_name(&name.path, open) {
            return reply;
        }
        let mut races = 0;
        let reply = loop {
            let reply = match self.resolve(name) {
                Ok(Found::Named(place)) => {
                    if reads
                        && !changes
                        && let Some(copy) = self.guard.copy_outside(&place.path)
                    {
                        // A path's handle must be the real file's, which can take a Landlock rule.
                        if open.has(OFlags::PATH) {
                            return Err(Stop::Pass(Errno::NOSYS));
                        }
                        return Ok(open.reply_in_memory(copy, place.stat.as_ref())?);
                    }
                    if wanted
                        && self.state.serves_reads
                        && place.kind() == Some(FileType::CharacterDevice)
                        && let Some(terminal) = self.open_terminal(&place.path, open.flags)
                    {
                        return Ok(open.reply(terminal?, false));
                    }
                    let empties_own = matches!(place.region, Kind::Private | Kind::Cache)
                        && super::call::only_truncates(self.notification);
                    let in_tree = wanted && place.region.is_tree();
                    match if in_tree { self.open_in_tree(&place, open) } else { Err(ELSEWHERE) } {
                        Err(Stop::Pass(_)) if is_openat2 || empties_own => {
                            self.open_in_view(&place, open)
                        }
                        reply => {
                            if let Ok(Reply::File { file, .. }) = &reply
                                && self.state.regions.is_host_tmp(&place.path)
                            {
                                self.state.links.gave(file);
                            }
                            reply
                        }
                    }
                }
                Ok(Found::Unnamed(file, stat, path)) => self.open_unnamed(file, &stat, &path, open),
                Err(stop) => Err(stop),
            };
            races += 1;
            let lost = matches!(reply, Err(Stop::Fail(Errno::EXIST))) && !open.has(OFlags::EXCL);
            if !lost || races == MAX_RACES {
                break reply;
            }
        };
        match reply {
            // Callers of `openat2` then fall back to `openat`.
            Err(Stop::Pass(Errno::PERM)) if is_openat2 => Err(Stop::Pass(Errno::NOSYS)),
            reply => reply,
        }
    }

    fn open_in_tree(&mut self, place: &Place, open: Open) -> Served<Reply> {
        let creates = open.has(OFlags::CREATE);
        if creates && place.ending == Ending::Slash {
            return Err(Errno::ISDIR.into());
        }
        let at = place.entry();
        let is_new =
            place.stat.is_none() || open.has(OFlags::EXCL) && self.guard.is_private(at.path);
        let change = if creates && is_new {
            Change::Create { at, kind: FileType::RegularFile }
        } else {
            let needs_dir = open.has(OFlags::DIRECTORY) || place.ending == Ending::Slash;
            let believes_absent = self.state.spared.take_if(|it| *it == place.path).is_some();
            match self.believed_kind(place)? {
                FileType::RegularFile if creates && believes_absent => Change::Write { at },
                _ if creates && open.has(OFlags::EXCL) => return Err(Errno::EXIST.into()),
                FileType::Directory if open.has(OFlags::TMPFILE) => {
                    return self.open_temporary(place, open);
                }
                kind if needs_dir && !kind.is_dir() => return Err(Errno::NOTDIR.into()),
                FileType::RegularFile if open.writes() => Change::Write { at },
                FileType::RegularFile if self.state.serves_reads => return self.read(place, open),
                FileType::Fifo if open.writes() || self.state.serves_reads => {
                    return self.open_fifo(place, open);
                }
                FileType::Directory if creates || open.writes() => return Err(Errno::ISDIR.into()),
                FileType::Socket => {
                    return Err(place.allows(open.needs()).err().unwrap_or(Errno::NXIO).into());
                }
                _ => return Err(ELSEWHERE),
            }
        };
        let opened = self.guarded(change, |this, dir| {
            let place = place.redirected(dir)?;
            if place.stat.is_none() && creates {
                return match this.make_from_spare(&place, open.flags, open.mode)? {
                    Some(file) => Ok(open.reply(file, is_executable(open.mode))),
                    None => this.create(&place.dir, place.name.as_ref(), open),
                };
            }
            if open.has(OFlags::CREATE | OFlags::EXCL) {
                return Err(Errno::EXIST);
            }
            let (file, stat) = this.pin_private(&place, true, !open.has(OFlags::TRUNC))?;
            let file = this.reopen(file, &stat, open.flags)?;
            Ok(open.reply(file, is_executable(Mode::from_raw_mode(stat.st_mode))))
        })?;
        Ok(opened.map_or_else(|| open.reply_in_memory(&[], None), Ok)?)
    }

    /// `O_EXCL` follows no link, and opens nothing that appeared since the guard was asked.
    fn create(&self, dir: &Arc<OwnedFd>, name: &Path, open: Open) -> Result<Reply> {
        let masked = self.masked(dir, open.mode)?;
        let exclusive = if open.has(OFlags::CREATE) { OFlags::EXCL } else { OFlags::empty() };
        let (dir, name) = (Arc::clone(dir), name.to_owned());
        let flags = open.flags | exclusive | OFlags::CLOEXEC;
        let file = self.act(move || openat(dir, name, flags, masked.mode))?;
        masked.correct(&file)?;
        Ok(open.reply(file, is_executable(masked.mode)))
    }

    /// A file, or with `O_DIRECTORY` a directory. `None` where it is to be made as usual.
    pub fn make_from_spare(
        &self,
        place: &Place,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Option<OwnedFd>> {
        let Some((spares, reserve)) = self.guard.spares(&place.path) else { return Ok(None) };
        let new = New { flags, mode, umask: self.state.proc.umask(self.thread())? };
        let (place, reserve) = (place.clone(), if is_executable(mode) { 0 } else { reserve });
        self.act(move || spares.place(place.entry(), new, reserve))
    }

    /// Opens a pinned regular file.
    pub fn reopen(&self, file: OwnedFd, stat: &Stat, flags: OFlags) -> Result<OwnedFd> {
        if !kind_of(stat).is_file() || is_in_proc(&file, stat)? {
            return Err(Errno::ACCESS);
        }
        let flags = (flags - OFlags::NOFOLLOW - OFlags::CREATE - OFlags::EXCL) | OFlags::CLOEXEC;
        self.act(move || rustix::fs::open(path_to(&file), flags, Mode::empty()))
    }

    fn open_temporary(&self, place: &Place, open: Open) -> Served<Reply> {
        // The kernel shows such a file by a name that starts like this.
        if !self.guard.may_write(&place.path.join("#")) {
            return Err(ELSEWHERE);
        }
        Ok(self.create(&Arc::new(place.pin()?.0), Path::new("."), open)?)
    }

    fn open_unnamed(&self, file: OwnedFd, stat: &Stat, path: &Path, open: Open) -> Served<Reply> {
        if !kind_of(stat).is_file() || !self.owns_unnamed(&file, stat, path) {
            return Err(ELSEWHERE);
        }
        Ok(open.reply(self.reopen(file, stat, open.flags - OFlags::PATH)?, true))
    }

    /// Using a FIFO changes no file, so the guard has nothing to record.
    fn open_fifo(&mut self, place: &Place, open: Open) -> Served<Reply> {
        let (fifo, stat) = place.pin()?;
        if !kind_of(&stat).is_fifo() || !self.guard.may_write(&place.path) {
            return Err(ELSEWHERE);
        }
        let access = open.flags & OFlags::ACCMODE;
        let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = match self.fifo.take() {
            Some(reader) => Ok(reader),
            None => self.act(move || rustix::fs::open(path_to(&fifo), flags, Mode::empty())),
        };
        let waits = !open.has(OFlags::NONBLOCK);
        let reader = match opened {
            Err(Errno::NXIO) if waits => None,
            Ok(reader) if waits && access == OFlags::RDONLY && !has_had_writer(&reader)? => {
                Some(reader)
            }
            file => return Ok(open.reply_blocking(file?)?),
        };
        if self.state.proc.is_signalled(self.thread())? {
            return Err(RESTART_OR_INTERRUPT.into());
        }
        Ok(Reply::Later(reader))
    }

    fn read(&mut self, place: &Place, open: Open) -> Served<Reply> {
        match self.guard.read(&place.path) {
            Readable::Real if self.guard.has_rule(&place.path) => Err(ELSEWHERE),
            Readable::Real => {
                let (file, stat) = place.pin()?;
                let file = File::from(self.reopen(file, &stat, open.flags)?);
                if self.guard.is_settling(&place.path, &file) {
                    return Ok(Reply::Later(None));
                }
                Ok(open.reply(file.into(), false))
            }
            Readable::Copy(content) => Ok(open.reply_in_memory(&content, place.stat.as_ref())?),
            Readable::Absent => Err(Errno::NOENT.into()),
            Readable::Denied => Err(Errno::ACCESS.into()),
        }
    }

    /// Stands in for an open that the kernel may not run: in the task's view, and under its Landlock rules.
    fn open_in_view(&self, place: &Place, open: Open) -> Served<Reply> {
        match place.kind() {
            Some(FileType::Symlink) if !open.has(OFlags::PATH) => {}
            None | Some(FileType::RegularFile | FileType::Directory) => {}
            Some(_) => return Err(ELSEWHERE),
        }
        if self.domain()?.is_some() {
            return Err(ELSEWHERE);
        }
        let mut path = Path::new(".").join(place.path.strip_prefix("/").unwrap_or(&place.path));
        if place.ending == Ending::Slash {
            path.push("");
        }
        // The kernel cannot hand over an `O_PATH` descriptor, so one for reading takes its place.
        let mut flags = (open.flags - OFlags::PATH) | OFlags::NONBLOCK | OFlags::NOCTTY;
        let is_new = open.has(OFlags::CREATE) && place.stat.is_none();
        flags.set(OFlags::EXCL, is_new || open.has(OFlags::EXCL));
        let masked = if is_new || open.has(OFlags::TMPFILE) {
            Some(self.masked(&place.dir, open.mode)?)
        } else {
            flags.set(OFlags::CREATE, open.has(OFlags::CREATE | OFlags::EXCL));
            None
        };
        let (root, mode) = (Arc::clone(self.root()?), masked.map_or(Mode::empty(), |it| it.mode));
        self.still_waits()?;
        let (flags, resolve) = (flags | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        let opened = self
            .state
            .domains
            .as_task(move || rustix::fs::openat2(root, path, flags, mode, resolve));
        let file = match opened {
            Err(Errno::ACCESS) if open.has(OFlags::PATH) => return Err(ELSEWHERE),
            file => file?,
        };
        let stat = rustix::fs::fstat(&file)?;
        if !(kind_of(&stat).is_file() || kind_of(&stat).is_dir()) || is_in_proc(&file, &stat)? {
            return Err(ELSEWHERE);
        }
        if let Some(masked) = masked {
            masked.correct(&file)?;
        }
        Ok(open.reply_blocking(file)?)
    }

    /// The kernel would answer from its wall, or without namespaces from the mode alone.
    pub fn access(&self, name: &Name, access: Access) -> Served<()> {
        let place = self.resolve_entry(name)?;
        let is_plain = matches!(place.kind(), Some(FileType::RegularFile | FileType::Directory));
        if place.region == Kind::Other && is_plain && !self.state.read_only_mounts {
            // Installers that run as root ask this before they choose a place of the user's.
            return Err(Errno::ACCESS.into());
        }
        if !place.region.is_tree() || place.stat.is_none() {
            return Err(ELSEWHERE);
        }
        if !self.guard.may_write(&place.path) {
            return Err(if self.state.read_only_mounts { ELSEWHERE } else { Errno::ACCESS.into() });
        }
        if self.existing_kind(&place)?.is_symlink() { Ok(()) } else { Ok(place.allows(access)?) }
    }
}
