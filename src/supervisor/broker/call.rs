//! Reads the many spellings of a metadata call into one request.

use std::ffi::CString;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{Gid, Mode, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use crate::sys::notify::Notification;

/// The same number on every architecture, but the C library's bindings lack it on some.
const SYS_FCHMODAT2: i64 = 452;
/// The kernel's limit on an attribute's value.
const MAX_VALUE: u64 = 1 << 16;

pub struct Request {
    pub target: Target,
    pub change: Change,
}

/// An empty `path` means `dir` itself, which is then any descriptor.
pub struct Target {
    pub dir: i32,
    pub path: CString,
    pub follow: bool,
}

impl Target {
    /// Whether it can only be something that the task holds open.
    pub fn is_descriptor(&self) -> bool {
        let path = self.path.to_bytes();
        let tables = [&b"/proc/self/fd/"[..], b"/proc/thread-self/fd/", b"/dev/fd/"];
        let number = tables.iter().find_map(|table| path.strip_prefix(*table));
        path.is_empty() || number.is_some_and(|number| number.iter().all(u8::is_ascii_digit))
    }
}

pub enum Change {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
    SetAttribute(CString, Vec<u8>, XattrFlags),
    RemoveAttribute(CString),
    Length(u64),
}

/// How a call names its file. The arguments of the change come next.
#[derive(Clone, Copy)]
enum Naming {
    Descriptor,
    Path,
    Link,
    /// A directory and a path, with flags in the argument of this index.
    At(Option<usize>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Mode,
    Owner,
    /// In units of this many nanoseconds, or whole seconds when `None`.
    Times(Option<i64>),
    SetAttribute,
    RemoveAttribute,
    Length,
}

fn shape(call: i64) -> Option<(Naming, Kind)> {
    use Naming::{At, Descriptor, Link, Path};
    Some(match call {
        libc::SYS_fchmod => (Descriptor, Kind::Mode),
        libc::SYS_fchmodat => (At(None), Kind::Mode),
        SYS_FCHMODAT2 => (At(Some(3)), Kind::Mode),
        libc::SYS_fchown => (Descriptor, Kind::Owner),
        libc::SYS_fchownat => (At(Some(4)), Kind::Owner),
        libc::SYS_utimensat => (At(Some(3)), Kind::Times(Some(1))),
        libc::SYS_setxattr => (Path, Kind::SetAttribute),
        libc::SYS_lsetxattr => (Link, Kind::SetAttribute),
        libc::SYS_fsetxattr => (Descriptor, Kind::SetAttribute),
        libc::SYS_removexattr => (Path, Kind::RemoveAttribute),
        libc::SYS_lremovexattr => (Link, Kind::RemoveAttribute),
        libc::SYS_fremovexattr => (Descriptor, Kind::RemoveAttribute),
        libc::SYS_truncate => (Path, Kind::Length),
        #[cfg(target_arch = "x86_64")]
        legacy => match legacy {
            libc::SYS_chmod => (Path, Kind::Mode),
            libc::SYS_chown => (Path, Kind::Owner),
            libc::SYS_lchown => (Link, Kind::Owner),
            libc::SYS_utime => (Path, Kind::Times(None)),
            libc::SYS_utimes => (Path, Kind::Times(Some(1000))),
            libc::SYS_futimesat => (At(None), Kind::Times(Some(1000))),
            _ => return None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}

pub fn decode(notification: &Notification) -> Option<Result<Request>> {
    let (naming, kind) = shape(notification.call)?;
    let rest = &notification.arguments[if matches!(naming, Naming::At(_)) { 2 } else { 1 }..];
    let target = target(notification, naming, kind);
    Some(
        target.and_then(|target| Ok(Request { target, change: change(notification, kind, rest)? })),
    )
}

fn target(notification: &Notification, naming: Naming, kind: Kind) -> Result<Target> {
    let [first, second, ..] = notification.arguments;
    let descriptor = || match first as i32 {
        ..0 => Err(Errno::BADF),
        dir => Ok(Target { dir, path: CString::default(), follow: true }),
    };
    let (dir, address, flags) = match naming {
        Naming::Descriptor => return descriptor(),
        // This is how `futimens` is spelt.
        Naming::At(_) if second == 0 && matches!(kind, Kind::Times(_)) => return descriptor(),
        Naming::Path => (AT_FDCWD, first, 0),
        Naming::Link => (AT_FDCWD, first, AT_SYMLINK_NOFOLLOW),
        Naming::At(flags) => {
            (first as i32, second, flags.map_or(0, |at| notification.arguments[at] as i32))
        }
    };
    let path = notification.text(address)?;
    if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
        return Err(Errno::INVAL);
    }
    if path.is_empty() && flags & AT_EMPTY_PATH == 0 {
        return Err(Errno::NOENT);
    }
    Ok(Target { dir, path, follow: flags & AT_SYMLINK_NOFOLLOW == 0 })
}

fn change(notification: &Notification, kind: Kind, arguments: &[u64]) -> Result<Change> {
    let id = |index: usize| Some(arguments[index] as u32).filter(|id| *id != u32::MAX);
    Ok(match kind {
        Kind::Mode => Change::Mode(Mode::from_raw_mode(arguments[0] as u32 & 0o7777)),
        Kind::Owner => Change::Owner(id(0).map(Uid::from_raw), id(1).map(Gid::from_raw)),
        Kind::Times(unit) => Change::Times(times(notification, arguments[0], unit)?),
        Kind::SetAttribute if arguments[2] > MAX_VALUE => return Err(Errno::TOOBIG),
        Kind::SetAttribute => {
            let mut value = vec![0; arguments[2] as usize];
            notification.read(arguments[1], &mut value)?;
            Change::SetAttribute(
                notification.text(arguments[0])?,
                value,
                XattrFlags::from_bits_retain(arguments[3] as u32),
            )
        }
        Kind::RemoveAttribute => Change::RemoveAttribute(notification.text(arguments[0])?),
        Kind::Length => Change::Length(arguments[0]),
    })
}

fn times(notification: &Notification, address: u64, unit: Option<i64>) -> Result<Timestamps> {
    let mut words = [[0; 8]; 4];
    let count = if unit.is_some() { 4 } else { 2 };
    if address != 0 {
        notification.read(address, words[..count].as_flattened_mut())?;
    }
    let words = words.map(i64::from_ne_bytes);
    let time = |index: usize| match unit {
        _ if address == 0 => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        Some(unit) => Timespec {
            tv_sec: words[2 * index],
            tv_nsec: words[2 * index + 1].saturating_mul(unit),
        },
        None => Timespec { tv_sec: words[index], tv_nsec: 0 },
    };
    Ok(Timestamps { last_access: time(0), last_modification: time(1) })
}
