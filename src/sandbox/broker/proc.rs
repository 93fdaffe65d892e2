//! What `/proc` says of the task's threads.
//!
//! A thread's number may pass to another process at any time. What is read here counts only once
//! the listener has confirmed that the call still waits.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, readlinkat_raw, statat};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const MAX_LINKS: usize = 16;

pub struct Proc {
    dir: OwnedFd,
    /// The `status` of the last thread that was asked about.
    status: RefCell<Option<(u32, OwnedFd)>>,
    text: RefCell<Vec<u8>>,
    /// The links that were last read, by thread and descriptor. Finding one costs more than reading it.
    links: RefCell<HashMap<(u32, i32), OwnedFd>>,
    own_umask: OnceCell<Result<Mode>>,
}

/// A path that leads to the very file that `file` is, and no further.
pub fn path_to(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// The last name that the kernel knew `file` by.
pub fn name_of(file: &OwnedFd) -> Result<PathBuf> {
    read_link(CWD, path_to(file))
}

pub fn read_link(dir: impl AsFd, name: impl rustix::path::Arg) -> Result<PathBuf> {
    let mut buffer = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
    Ok(OsStr::from_bytes(readlinkat_raw(dir, name, &mut buffer)?.0).into())
}

fn link(thread: u32, fd: i32) -> String {
    if fd == libc::AT_FDCWD { format!("{thread}/cwd") } else { format!("{thread}/fd/{fd}") }
}

impl Proc {
    pub fn open() -> Result<Self> {
        let dir = rustix::fs::open(c"/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            dir,
            status: RefCell::default(),
            text: RefCell::default(),
            links: RefCell::default(),
            own_umask: OnceCell::new(),
        })
    }

    pub fn file(&self, thread: u32, name: &str, flags: OFlags) -> Result<OwnedFd> {
        openat(&self.dir, format!("{thread}/{name}"), flags | OFlags::CLOEXEC, Mode::empty())
    }

    /// Where a descriptor or the working directory is, in the task's view.
    pub fn path(&self, thread: u32, fd: i32) -> Result<PathBuf> {
        match self.read_own_link(thread, fd) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            Err(Errno::ACCESS) => name_of(&self.handle(thread, fd)?),
            path => path,
        }
    }

    /// An open link is read as it is now, and fails once its thread has ended.
    fn read_own_link(&self, thread: u32, fd: i32) -> Result<PathBuf> {
        let mut links = self.links.borrow_mut();
        if let Some(Ok(path)) = links.get(&(thread, fd)).map(|link| read_link(link, c"")) {
            return Ok(path);
        }
        if links.len() == MAX_LINKS {
            links.clear();
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = openat(&self.dir, link(thread, fd), flags, Mode::empty())?;
        read_link(links.entry((thread, fd)).insert_entry(opened).get(), c"")
    }

    /// The mode of a descriptor's link shows how it was opened.
    pub fn is_open_for_writing(&self, thread: u32, fd: i32) -> bool {
        let link = statat(&self.dir, format!("{thread}/fd/{fd}"), AtFlags::SYMLINK_NOFOLLOW);
        link.is_ok_and(|link| link.st_mode & libc::S_IWUSR != 0)
    }

    /// The file behind a descriptor. A process that is not dumpable shows none in `/proc`.
    pub fn handle(&self, thread: u32, fd: i32) -> Result<OwnedFd> {
        match openat(&self.dir, link(thread, fd), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            Err(Errno::ACCESS) => self.duplicate(thread, fd),
            file => file,
        }
    }

    /// The descriptor itself. Docker's default profile refuses this.
    pub fn duplicate(&self, thread: u32, fd: i32) -> Result<OwnedFd> {
        if fd < 0 {
            return Err(Errno::BADF);
        }
        // Since Linux 6.9. It also serves a thread that has outlived its process's first.
        let of_thread = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);
        let holder = pidfd_open(Pid::from_raw(thread as i32).ok_or(Errno::SRCH)?, of_thread);
        pidfd_getfd(holder.or_else(|_| self.pidfd(thread))?, fd, PidfdGetfdFlags::empty())
    }

    pub fn pidfd(&self, thread: u32) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.process(thread)? as i32).ok_or(Errno::SRCH)?;
        pidfd_open(process, PidfdFlags::empty())
    }

    pub fn process(&self, thread: u32) -> Result<u32> {
        self.status(thread, [("\nTgid:\t", 10)]).map(|[process]| process as u32)
    }

    pub fn umask(&self, thread: u32) -> Result<Mode> {
        self.status(thread, [("\nUmask:\t", 8)]).map(|[mask]| Mode::from_raw_mode(mask as u32))
    }

    pub fn own_umask(&self) -> Result<Mode> {
        *self.own_umask.get_or_init(|| self.umask(std::process::id()))
    }

    /// Whether the kernel has chosen this thread, whose call was received, to take a signal. Such a
    /// thread wakes and then waits again, killably, which shows as state `D`.
    pub fn is_signalled(&self, thread: u32) -> Result<bool> {
        let masks = ["\nSigPnd:\t", "\nShdPnd:\t", "\nSigBlk:\t"].map(|label| (label, 16));
        let [own, shared, blocked] = self.status(thread, masks)?;
        // The letter is read as a digit.
        let is_chosen = || self.status(thread, [("\nState:\t", 36)]).map(|[state]| state == 0xd);
        Ok((own | shared) & !blocked != 0 && is_chosen()?)
    }

    /// Each field is a label and a radix. The kernel escapes a newline in the thread's name.
    fn status<const N: usize>(&self, thread: u32, fields: [(&str, u32); N]) -> Result<[u64; N]> {
        let (mut cached, mut text) = (self.status.borrow_mut(), self.text.borrow_mut());
        let mut read = |file: &OwnedFd| loop {
            match rustix::io::pread(file, &mut text[..], 0)? {
                // Each of the user's groups is listed before the signals.
                length if length == text.len() => text.resize((2 * length).max(4096), 0),
                length => return Ok(length),
            }
        };
        let known = cached.as_ref().filter(|(number, _)| *number == thread);
        let length: Result<usize> = match known.map(|(_, file)| read(file)) {
            Some(Ok(length)) => Ok(length),
            _ => read(&cached.insert((thread, self.file(thread, "status", OFlags::RDONLY)?)).1),
        };
        let length = length?;
        let field = |(label, radix): (&str, u32)| {
            let start = memchr::memmem::find(&text[..length], label.as_bytes())? + label.len();
            let digits = text[start..length].split(u8::is_ascii_whitespace).next()?;
            u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
        };
        let mut values = [0; N];
        for (value, wanted) in values.iter_mut().zip(fields) {
            *value = field(wanted).ok_or(Errno::SRCH)?;
        }
        Ok(values)
    }
}
