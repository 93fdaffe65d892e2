//! Tells that a file or directory has not changed, without reading it.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::Stat;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

const SECOND: i128 = 1_000_000_000;

/// The file systems whose times come from this kernel's clock and move with every change: ext4,
/// XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs.
const RELIABLE: [u32; 8] =
    [0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0xf2f52010, 0x2fc12fc1, 0xca451a4e];

/// No call sets the time of the last change, as one does the time of the last write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    device: u64,
    inode: u64,
    seconds: i64,
    nanoseconds: u32,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let (seconds, nanoseconds) = (stat.st_ctime, stat.st_ctime_nsec as u32);
        Self { device: stat.st_dev, inode: stat.st_ino, seconds, nanoseconds }
    }

    /// The stamp of an open file, if any later change is sure to give it another.
    pub fn settled(file: impl AsFd) -> io::Result<Option<Self>> {
        Clock::now().stamp(file)
    }
}

pub(super) struct Clock {
    now: i128,
    /// The last device that was seen, and whether it is reliable.
    device: Option<(u64, bool)>,
}

impl Clock {
    pub fn now() -> Self {
        // Files are stamped by the coarse clock, which lags the other by up to a tick.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self { now: i128::from(now.tv_sec) * SECOND + i128::from(now.tv_nsec), device: None }
    }

    pub fn stamp(&mut self, file: impl AsFd) -> io::Result<Option<Stamp>> {
        let stamp = Stamp::of(&rustix::fs::fstat(&file)?);
        if self.device.is_none_or(|(device, _)| device != stamp.device) {
            let kind = rustix::fs::fstatfs(&file)?.f_type as u32;
            self.device = Some((stamp.device, RELIABLE.contains(&kind)));
        }
        // A second change in the same tick, or second on an old ext4, would leave the time as it is.
        let tick = if stamp.nanoseconds == 0 { SECOND } else { 0 };
        let changed = i128::from(stamp.seconds) * SECOND + i128::from(stamp.nanoseconds);
        let is_settled = changed + tick < self.now && self.device == Some((stamp.device, true));
        Ok(is_settled.then_some(stamp))
    }
}
