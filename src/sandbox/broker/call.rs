//! Copies a waiting call's arguments, and reads its many spellings into one.

#![allow(non_upper_case_globals, reason = "the C library names the calls")]

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{Access, FileType, Mode, OFlags, RenameFlags, ResolveFlags, XattrFlags};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, Result};

use crate::sys::notify::Notification;

/// The C library's bindings lack these on some architectures.
const SYS_FCHMODAT2: i64 = 452;
const SYS_RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
/// The kernel's limit on an attribute's value.
const MAX_VALUE: u64 = 1 << 16;
const CWD: u64 = AT_FDCWD as u64;
const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;

pub enum Call {
    Open(Name, Open),
    Make(Name, Node),
    Remove {
        name: Name,
        dir: bool,
    },
    Rename(Name, Name, RenameFlags),
    Link(Name, Name),
    Edit(Name, Edit),
    Access(Name, Access),
    /// The address of the new action for SIGCHLD.
    HandleChildren(u64),
    StopDumps,
    CreateRuleset(Vec<u8>),
    AddRule {
        ruleset: i32,
        access: u64,
        beneath: i32,
    },
    Restrict {
        ruleset: i32,
    },
    SetLockLimit {
        wants_old: bool,
    },
}

/// An empty `path` means `dir` itself, which is then any descriptor.
pub struct Name {
    pub dir: i32,
    pub path: Vec<u8>,
    pub last: Last,
    pub resolve: ResolveFlags,
}

/// What becomes of a link at the end of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Last {
    Follow,
    /// It is followed unless a slash comes after it, as by an open that may create.
    Create,
    /// It is followed only before a slash.
    Stay,
    /// The call is about the directory's entry, and never follows it.
    Entry,
}

#[derive(Clone, Copy)]
pub struct Open {
    pub flags: OFlags,
    pub mode: Mode,
}

#[derive(Clone)]
pub enum Node {
    Plain(FileType, Mode),
    Symlink(CString),
    /// The task's descriptor for a socket to bind.
    Socket(i32),
    /// A socket to bind that the broker made.
    Made(Arc<OwnedFd>),
}

pub enum Edit {
    Mode(Mode),
    Owner(u32, u32),
    Times(Timestamps),
    SetAttribute(CString, Vec<u8>, XattrFlags),
    RemoveAttribute(CString),
    Length(u64),
}

/// Rewrites an older call as the newest of its family.
fn modern(call: i64, [a, b, c, d, e, _]: [u64; 6]) -> (i64, [u64; 5]) {
    use libc::*;
    match call {
        SYS_RENAMEAT => (SYS_renameat2, [a, b, c, d, 0]),
        SYS_fchmodat => (SYS_FCHMODAT2, [a, b, c, 0, 0]),
        SYS_faccessat => (SYS_faccessat2, [a, b, c, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        _ => match call {
            SYS_open => (SYS_openat, [CWD, a, b, c, 0]),
            SYS_creat => (SYS_openat, [CWD, a, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b, 0]),
            SYS_mkdir => (SYS_mkdirat, [CWD, a, b, 0, 0]),
            SYS_mknod => (SYS_mknodat, [CWD, a, b, c, 0]),
            SYS_symlink => (SYS_symlinkat, [a, CWD, b, 0, 0]),
            SYS_link => (SYS_linkat, [CWD, a, CWD, b, 0]),
            SYS_unlink => (SYS_unlinkat, [CWD, a, 0, 0, 0]),
            SYS_rmdir => (SYS_unlinkat, [CWD, a, AT_REMOVEDIR as u64, 0, 0]),
            SYS_rename => (SYS_renameat2, [CWD, a, CWD, b, 0]),
            SYS_chmod => (SYS_FCHMODAT2, [CWD, a, b, 0, 0]),
            SYS_chown => (SYS_fchownat, [CWD, a, b, c, 0]),
            SYS_lchown => (SYS_fchownat, [CWD, a, b, c, NOFOLLOW]),
            SYS_utimes => (SYS_futimesat, [CWD, a, b, 0, 0]),
            SYS_access => (SYS_faccessat2, [CWD, a, b, 0, 0]),
            _ => (call, [a, b, c, d, e]),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => (call, [a, b, c, d, e]),
    }
}

/// What a user namespace shows in place of a group that it does not map.
pub const UNMAPPED: u32 = 65534;

/// The descriptor of `fchmod`, `fchown` or `futimens`, if the kernel would understand the call.
pub fn edited_descriptor(from: &Notification) -> Option<i32> {
    let [fd, path, group, ..] = from.arguments;
    let by_descriptor = from.call == libc::SYS_fchmod
        || (from.call == libc::SYS_fchown && group as u32 != UNMAPPED)
        || (from.call == libc::SYS_utimensat && path == 0);
    by_descriptor.then_some(fd as i32)
}

/// Whether the call would empty a file with no need of Landlock's right to write it.
pub fn only_truncates(from: &Notification) -> bool {
    use libc::*;
    let (call, [_, _, flags, ..]) = modern(from.call, from.arguments);
    let writes = matches!(flags as i32 & O_ACCMODE, O_WRONLY | O_RDWR);
    call == SYS_truncate || call == SYS_openat && flags as i32 & O_TRUNC != 0 && !writes
}

/// `None` when the call is not one that changes metadata.
pub fn decode_edit(from: &Notification) -> Option<Result<Call>> {
    use libc::*;
    let (call, [a, b, c, d, e]) = modern(from.call, from.arguments);
    let named = |dir, path, flags| Name::with_flags(from, dir, path, flags);
    // A null path is how `futimens` is spelt.
    let timed = |flags| if b == 0 { Name::descriptor(a) } else { named(a, b, flags) };
    let set = || attribute(from, b, c, d, e);
    let remove = || from.text(b).map(Edit::RemoveAttribute);
    let (name, edit) = match call {
        SYS_fchmod => (Name::descriptor(a), Ok(Edit::Mode(mode(b)))),
        SYS_FCHMODAT2 => (named(a, b, d), Ok(Edit::Mode(mode(c)))),
        SYS_fchown => (Name::descriptor(a), Ok(Edit::Owner(b as u32, c as u32))),
        SYS_fchownat => (named(a, b, e), Ok(Edit::Owner(c as u32, d as u32))),
        SYS_utimensat => (timed(d), read_times(from, c, Some(1))),
        #[cfg(target_arch = "x86_64")]
        SYS_futimesat => (timed(0), read_times(from, c, Some(1000))),
        #[cfg(target_arch = "x86_64")]
        SYS_utime => (named(CWD, a, 0), read_times(from, b, None)),
        SYS_setxattr => (named(CWD, a, 0), set()),
        SYS_lsetxattr => (named(CWD, a, NOFOLLOW), set()),
        SYS_fsetxattr => (Name::descriptor(a), set()),
        SYS_removexattr => (named(CWD, a, 0), remove()),
        SYS_lremovexattr => (named(CWD, a, NOFOLLOW), remove()),
        SYS_fremovexattr => (Name::descriptor(a), remove()),
        SYS_truncate if (b as i64) < 0 => return Some(Err(Errno::INVAL)),
        SYS_truncate => (named(CWD, a, 0), Ok(Edit::Length(b))),
        _ => return None,
    };
    Some(edit.and_then(|edit| Ok(Call::Edit(name?, edit))))
}

/// Any other call. An error means that the kernel has the better answer.
pub fn decode(from: &Notification) -> Result<Call> {
    use libc::*;
    let (call, [a, b, c, d, e]) = modern(from.call, from.arguments);
    let entry = |dir, path| Name::read(from, dir, path, Last::Entry);
    Ok(match call {
        SYS_openat => {
            let open = Open { flags: OFlags::from_bits_retain(c as u32), mode: mode(d) };
            Call::Open(Name::read(from, a, b, open.last())?, open)
        }
        SYS_openat2 => {
            let (open, resolve) = open_how(from, c, d)?;
            Call::Open(Name { resolve, ..Name::read(from, a, b, open.last())? }, open)
        }
        SYS_mkdirat => Call::Make(entry(a, b)?, Node::Plain(FileType::Directory, mode(c))),
        SYS_mknodat => {
            let kind = match c as u32 & S_IFMT {
                0 | S_IFREG => FileType::RegularFile,
                S_IFIFO => FileType::Fifo,
                S_IFSOCK => FileType::Socket,
                S_IFCHR | S_IFBLK => FileType::CharacterDevice,
                _ => return Err(Errno::INVAL),
            };
            Call::Make(entry(a, b)?, Node::Plain(kind, mode(c)))
        }
        SYS_symlinkat => match from.text(a)? {
            target if target.is_empty() => return Err(Errno::NOENT),
            target => Call::Make(entry(b, c)?, Node::Symlink(target)),
        },
        SYS_bind => Call::Make(socket_name(from, b, c as u32)?, Node::Socket(a as i32)),
        SYS_unlinkat => Call::Remove { dir: only(c, AT_REMOVEDIR)? != 0, name: entry(a, b)? },
        SYS_renameat2 if matches!(e as u32, 0 | RENAME_NOREPLACE | RENAME_EXCHANGE) => {
            Call::Rename(entry(a, b)?, entry(c, d)?, RenameFlags::from_bits_retain(e as u32))
        }
        SYS_linkat => {
            let flags = only(e, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
            let stay = if flags & AT_SYMLINK_FOLLOW == 0 { NOFOLLOW } else { 0 };
            let source = Name::with_flags(from, a, b, (flags & AT_EMPTY_PATH) as u64 | stay)?;
            Call::Link(source, entry(c, d)?)
        }
        SYS_faccessat2 if only(c, R_OK | W_OK | X_OK)? & W_OK != 0 => Call::Access(
            Name::with_flags(from, a, b, d & !(AT_EACCESS as u64))?,
            Access::from_bits_retain(c as _),
        ),
        SYS_rt_sigaction => Call::HandleChildren(b),
        SYS_prctl if (a as i32, b) == (PR_SET_DUMPABLE, 0) => Call::StopDumps,
        SYS_landlock_create_ruleset if c as u32 == 0 && b <= 4096 => {
            let mut attributes = vec![0; b as usize];
            from.read(a, &mut attributes)?;
            Call::CreateRuleset(attributes)
        }
        // The second argument says that the rule is for a path.
        SYS_landlock_add_rule if b as u32 == 1 => {
            let [access, beneath] = words(from, c, 12)?;
            Call::AddRule { ruleset: a as i32, access, beneath: beneath as i32 }
        }
        SYS_landlock_restrict_self if a as i32 >= 0 => Call::Restrict { ruleset: a as i32 },
        SYS_setrlimit if a as u32 == RLIMIT_LOCKS => Call::SetLockLimit { wants_old: false },
        SYS_prlimit64 if b as u32 == RLIMIT_LOCKS && c != 0 => {
            Call::SetLockLimit { wants_old: d != 0 }
        }
        _ => return Err(Errno::NOSYS),
    })
}

impl Last {
    pub fn follows(self, before_slash: bool) -> bool {
        self == Self::Follow || self == if before_slash { Self::Stay } else { Self::Create }
    }
}

impl Name {
    pub fn new(dir: u64, path: Vec<u8>, last: Last) -> Self {
        Self { dir: dir as i32, path, last, resolve: ResolveFlags::empty() }
    }

    fn descriptor(fd: u64) -> Result<Self> {
        if (fd as i32) < 0 { Err(Errno::BADF) } else { Ok(Self::new(fd, Vec::new(), Last::Follow)) }
    }

    fn read(from: &Notification, dir: u64, address: u64, last: Last) -> Result<Self> {
        let path = from.text(address)?.into_bytes();
        if path.is_empty() { Err(Errno::NOENT) } else { Ok(Self::new(dir, path, last)) }
    }

    fn with_flags(from: &Notification, dir: u64, address: u64, flags: u64) -> Result<Self> {
        let flags = only(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
        let last = if flags & AT_SYMLINK_NOFOLLOW == 0 { Last::Follow } else { Last::Stay };
        match Self::read(from, dir, address, last) {
            Err(Errno::NOENT) if flags & AT_EMPTY_PATH != 0 => Ok(Self::new(dir, Vec::new(), last)),
            name => name,
        }
    }
}

impl Open {
    pub fn has(self, flags: OFlags) -> bool {
        self.flags.contains(flags)
    }

    pub fn writes(self) -> bool {
        self.flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
    }

    fn last(self) -> Last {
        match (self.has(OFlags::CREATE), self.has(OFlags::NOFOLLOW)) {
            (true, false) if !self.has(OFlags::EXCL) => Last::Create,
            (true, _) => Last::Entry,
            (false, true) => Last::Stay,
            (false, false) => Last::Follow,
        }
    }
}

fn only(flags: u64, known: i32) -> Result<i32> {
    if flags as i32 & !known == 0 { Ok(flags as i32) } else { Err(Errno::INVAL) }
}

fn mode(bits: u64) -> Mode {
    Mode::from_raw_mode(bits as u32 & 0o7777)
}

/// The first `length` bytes are the caller's, and the rest are zero.
pub fn words<const N: usize>(from: &Notification, address: u64, length: usize) -> Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    from.read(address, &mut words.as_flattened_mut()[..length])?;
    Ok(words.map(u64::from_ne_bytes))
}

/// The filter cannot see these flags, so what it refuses for `openat` is refused here.
fn open_how(from: &Notification, address: u64, size: u64) -> Result<(Open, ResolveFlags)> {
    const KNOWN_RESOLVE_FLAGS: u64 = 0x3f;
    let words: [u64; 512] = match size {
        ..24 => return Err(Errno::INVAL),
        24..=4096 => words(from, address, size as usize)?,
        _ => return Err(Errno::TOOBIG),
    };
    let [flags, bits, resolve, rest @ ..] = words;
    if rest.iter().any(|word| *word != 0) {
        return Err(Errno::TOOBIG);
    }
    if flags > u32::MAX.into() || bits > 0o7777 || resolve > KNOWN_RESOLVE_FLAGS {
        return Err(Errno::INVAL);
    }
    let open = Open { flags: OFlags::from_bits_retain(flags as u32), mode: mode(bits) };
    let resolve = ResolveFlags::from_bits_retain(resolve);
    // The kernel checks the flags before it finds that the path is empty.
    match rustix::fs::openat2(rustix::fs::CWD, c"", open.flags, open.mode, resolve) {
        Err(Errno::NOENT) => {}
        other => return Err(other.err().unwrap_or(Errno::INVAL)),
    }
    if open.mode.intersects(Mode::SUID | Mode::SGID) {
        return Err(Errno::PERM);
    }
    // Landlock would take it for reading, and the broker may open a file outside the trees for it.
    if open.has(OFlags::TRUNC) && open.has(OFlags::WRONLY) == open.has(OFlags::RDWR) {
        return Err(Errno::ACCESS);
    }
    Ok((open, resolve))
}

fn socket_name(from: &Notification, address: u64, length: u32) -> Result<Name> {
    let mut bytes = [0; size_of::<libc::sockaddr_un>()];
    from.read(address, bytes.get_mut(..length as usize).ok_or(Errno::INVAL)?)?;
    let path = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes());
    match path.and_then(|path| path.split(|byte| *byte == 0).next()) {
        Some(path) if !path.is_empty() => Ok(Name::new(CWD, path.to_vec(), Last::Entry)),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

fn attribute(from: &Notification, key: u64, value: u64, size: u64, flags: u64) -> Result<Edit> {
    if size > MAX_VALUE {
        return Err(Errno::TOOBIG);
    }
    let mut bytes = vec![0; size as usize];
    from.read(value, &mut bytes)?;
    Ok(Edit::SetAttribute(from.text(key)?, bytes, XattrFlags::from_bits_retain(flags as u32)))
}

/// Fractions are in units of `unit` nanoseconds. With no unit there are only seconds.
fn read_times(from: &Notification, address: u64, unit: Option<i64>) -> Result<Edit> {
    let [accessed, modified] = match unit {
        _ if address == 0 => [(0, UTIME_NOW); 2],
        Some(unit) => {
            let [a, b, c, d] = words(from, address, 32)?.map(|word| word as i64);
            [(a, b.saturating_mul(unit)), (c, d.saturating_mul(unit))]
        }
        None => words(from, address, 16)?.map(|seconds| (seconds as i64, 0)),
    }
    .map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
    Ok(Edit::Times(Timestamps { last_access: accessed, last_modification: modified }))
}
