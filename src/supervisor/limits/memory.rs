//! Measures what a task holds in memory that the kernel could not drop: its processes' own pages, each
//! once however many share it, and its files that exist only in memory.

use std::io::{self, ErrorKind::PermissionDenied};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use procfs::FromRead;
use procfs::process::SmapsRollup;
use rustix::fs::{Mode, OFlags};

use super::host_files::{HostFiles, INODE_BYTES, Sizes};
use super::process_tree::{ProcessInfo, unless_gone};
use super::{IDLE_FACTOR, parse_field, with_cost};
use crate::sandbox::backend::PrivateFiles;
use crate::sys::process::share_memory;

pub struct MemoryMeter {
    max: u64,
    stores: Vec<Tmpfs>,
    on_host: HostFiles,
    /// What Pinfold and earlier tasks put there.
    inherited: Sizes,
    /// Those files, and the open ones that have no name.
    files: Sizes,
    listing: RateLimiter,
    measuring: RateLimiter,
}

/// A private tmpfs.
struct Tmpfs {
    dir: OwnedFd,
    device: u64,
    /// What Pinfold and earlier tasks put there.
    inherited: u64,
}

/// Spaces out costly work.
struct RateLimiter(Instant);

impl MemoryMeter {
    pub fn new(max: u64, root: Option<OwnedFd>, private: Option<PrivateFiles>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let mut stores = Vec::new();
        if let Some(root) = root {
            // The run's /tmp may be an earlier sandbox's file system.
            stores.extend(Tmpfs::of(rustix::fs::openat(&root, "tmp", flags, Mode::empty())?)?);
            stores.extend(Tmpfs::of(root)?);
        }
        stores.dedup_by_key(|store| store.device);
        let on_host = private.map(HostFiles::new).transpose()?.unwrap_or_default();
        let (inherited, files) = (on_host.sizes(), Sizes::new());
        let (listing, measuring) = (RateLimiter(Instant::now()), RateLimiter(Instant::now()));
        Ok(Self { max, stores, on_host, inherited, files, listing, measuring })
    }

    pub fn is_over(&mut self, members: &[ProcessInfo]) -> io::Result<bool> {
        if let Some(files) = self.listing.run(|| files(members, &self.on_host)) {
            self.files = files?;
        }
        let resident: u64 = members.iter().map(|process| process.resident).sum();
        if resident + self.in_files()? <= self.max {
            return Ok(false);
        }
        // That counted shared pages many times. Shares change while they are read, so read twice.
        let mut measuring = RateLimiter(self.measuring.0);
        let over = measuring
            .run(|| Ok(self.measure(members)? > self.max && self.measure(members)? > self.max));
        self.measuring = measuring;
        over.unwrap_or(Ok(false))
    }

    fn measure(&mut self, members: &[ProcessInfo]) -> io::Result<u64> {
        self.files = files(members, &self.on_host)?;
        // Between `vfork` and `execve` a child shows all of its parent's memory as its own.
        let own = members.iter().filter(|process| !share_memory(process.thread, process.parent));
        Ok(own.map(|process| self.share_of(process)).sum::<u64>() + self.in_files()?)
    }

    fn in_files(&self) -> io::Result<u64> {
        let stored = |store: &Tmpfs| Ok(used(&store.dir)?.saturating_sub(store.inherited));
        let grown =
            |(id, size): (_, &u64)| size.saturating_sub(*self.inherited.get(id).unwrap_or(&0));
        self.stores.iter().map(stored).chain(self.files.iter().map(grown).map(Ok)).sum()
    }

    /// A process that cannot be inspected is charged for everything that it has mapped.
    fn share_of(&self, process: &ProcessInfo) -> u64 {
        let rollup = match std::fs::read(process.file("smaps_rollup")) {
            Ok(text) => SmapsRollup::from_read(&text[..]),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return 0,
            Err(_) => return if process.file("").exists() { process.resident } else { 0 },
        };
        let Ok(SmapsRollup { memory_map_rollup: maps }) = rollup else { return process.resident };
        let bytes = |key| maps.iter().filter_map(|map| map.extension.map.get(key)).sum::<u64>();
        let shared = match bytes("Pss_Shmem") {
            0 => 0,
            all => all.saturating_sub(self.mapped_from_files(process)),
        };
        bytes("Pss_Anon") + bytes("SwapPss") + shared
    }

    /// The part of a process's shared memory that is counted as files. A failure here only counts
    /// more. `procfs` is no use for `smaps`, since it fails or panics on some names of files.
    fn mapped_from_files(&self, process: &ProcessInfo) -> u64 {
        let (mut total, mut is_counted) = (0, false);
        let smaps = std::fs::read(process.file("smaps")).unwrap_or_default();
        for line in String::from_utf8_lossy(&smaps).lines() {
            if let Some((device, inode)) = mapped_file(line) {
                is_counted = self.stores.iter().any(|store| store.device == device)
                    || self.files.contains_key(&(device, inode));
            } else if is_counted {
                total += parse_field(line, "Pss:").unwrap_or(0) << 10;
            }
        }
        total
    }
}

impl Tmpfs {
    /// `None` for the file system of the host's own /tmp.
    fn of(dir: OwnedFd) -> io::Result<Option<Self>> {
        let device = rustix::fs::fstat(&dir)?.st_dev;
        if std::fs::metadata("/tmp").is_ok_and(|tmp| tmp.dev() == device) {
            return Ok(None);
        }
        Ok(Some(Self { device, inherited: used(&dir)?, dir }))
    }
}

impl RateLimiter {
    /// Does `work` unless it was done too lately.
    fn run<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        if Instant::now() < self.0 {
            return None;
        }
        let (result, cost) = with_cost(work);
        self.0 = Instant::now() + (cost * IDLE_FACTOR).min(Duration::from_secs(1));
        Some(result)
    }
}

fn used(dir: &OwnedFd) -> io::Result<u64> {
    let all = rustix::fs::fstatvfs(dir)?;
    Ok((all.f_blocks - all.f_bfree) * all.f_frsize + (all.f_files - all.f_ffree) * INODE_BYTES)
}

fn files(members: &[ProcessInfo], on_host: &HostFiles) -> io::Result<Sizes> {
    // Looking at any other file could hang on a network file system.
    let is_in_memory = |link: &std::path::PathBuf| {
        link.read_link().is_ok_and(|to| {
            to.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") || on_host.may_hold(&to)
        })
    };
    let mut sizes = on_host.sizes();
    for process in members {
        let open = match unless_gone(std::fs::read_dir(process.file("fd"))) {
            // A zombie's descriptors are closed to us, as are those of a process that is not dumpable.
            Err(error) if error.kind() == PermissionDenied => continue,
            open => open?.into_iter().flatten().flatten(),
        };
        let files = open.map(|entry| entry.path()).filter(is_in_memory).flat_map(std::fs::metadata);
        let files = files.filter(|file| file.nlink() == 0);
        sizes.extend(files.map(|file| ((file.dev(), file.ino()), file.blocks() * 512)));
    }
    Ok(sizes)
}

/// The device and inode in the first line of a mapping.
fn mapped_file(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split_whitespace().skip(3);
    let (major, minor) = fields.next()?.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((rustix::fs::makedev(major?, minor?), fields.next()?.parse().ok()?))
}
