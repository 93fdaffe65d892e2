//! Waits for another process's lock on a file, never in silence and never beyond an interrupt.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::sys::signal::{INTERRUPTS, Set};

/// A longer wait is announced.
const QUIET: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const MAX_PAUSE: Duration = Duration::from_millis(10);

/// `attempt` is [`File::try_lock`] or [`File::try_lock_shared`], and `path` is where `file` is.
pub fn take(
    file: &File,
    path: &Path,
    attempt: fn(&File) -> Result<(), TryLockError>,
) -> io::Result<()> {
    let (began, mut pause, mut announced) = (Instant::now(), FIRST_PAUSE, false);
    loop {
        match attempt(file) {
            Err(TryLockError::WouldBlock) => {}
            taken => return Ok(taken?),
        }
        if !announced && began.elapsed() > QUIET {
            announced = true;
            let path = path.display();
            let why = "which another process holds; is a run suspended?";
            let _ = writeln!(io::stderr(), "pinfold: waiting for the lock on {path}, {why}");
        }
        // A run blocks these signals, to pass them on to its tasks.
        if announced && Set::of(INTERRUPTS).is_pending() {
            return Err(io::Error::other("the wait for its lock was interrupted"));
        }
        std::thread::sleep(pause);
        pause = MAX_PAUSE.min(pause * 2);
    }
}
