//! Raw mode on the user's terminal, which other programs may be changing too.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

use super::Outer;

const STATUS_QUESTION: &[u8] = b"\x1b[5n";
const STATUS_ANSWER: &[u8] = b"\x1b[0n";
/// How long a terminal may take to answer.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The task may have asked for the status too, so only silence ends the answers.
const SILENCE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Raw {
    found: Termios,
    applied: Termios,
}

impl Raw {
    /// With `adds_returns`, lines that others write to the terminal still start at the margin.
    pub fn enter(fd: BorrowedFd<'_>, earlier: Option<Self>, adds_returns: bool) -> Option<Self> {
        let now = tcgetattr(fd).ok()?;
        let earlier = earlier.filter(|earlier| same_modes(&earlier.applied, &now));
        let found = earlier.map_or_else(|| now.clone(), |earlier| earlier.found);
        let mut applied = found.clone();
        applied.make_raw();
        if adds_returns {
            applied.output_modes = found.output_modes;
        }
        if !same_modes(&applied, &now) {
            tcsetattr(fd, OptionalActions::Now, &applied).ok()?;
        }
        Some(Self { found, applied })
    }

    /// Settings that someone else has made since are left alone.
    pub fn leave(self, fd: BorrowedFd<'_>) {
        if tcgetattr(fd).is_ok_and(|now| same_modes(&now, &self.applied)) {
            let _ = tcsetattr(fd, OptionalActions::Now, &self.found);
        }
    }

    /// The signal that one of `keys` sends when the terminal is not raw.
    pub fn signal_of(&self, keys: &[u8]) -> Option<i32> {
        [(SpecialCodeIndex::VINTR, libc::SIGINT), (SpecialCodeIndex::VSUSP, libc::SIGTSTP)]
            .into_iter()
            .find(|(key, _)| keys.contains(&self.found.special_codes[*key]))
            .map(|(_, signal)| signal)
    }
}

fn same_modes(one: &Termios, other: &Termios) -> bool {
    let modes = |all: &Termios| (all.input_modes, all.output_modes, all.local_modes);
    modes(one) == modes(other)
}

/// Reads away the answers that a raw terminal still owes. It answers in order, so they all come
/// before the answer to one more question.
pub fn swallow_answers(Outer { fd, screen, .. }: Outer, preface: &[u8]) {
    if rustix::io::write(screen, &[preface, STATUS_QUESTION].concat()).is_err() {
        return;
    }
    let deadline = Instant::now() + TIMEOUT;
    let (mut recent, mut answered) = (Vec::<u8>::new(), false);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let wait = Timespec::try_from(if answered { SILENCE } else { left }).ok();
        let mut bytes = [0; 4096];
        let Ok(1..) = poll(&mut [PollFd::new(&fd, PollFlags::IN)], wait.as_ref()) else { return };
        let Ok(count @ 1..) = rustix::io::read(fd, &mut bytes) else { return };
        recent.drain(..recent.len().saturating_sub(STATUS_ANSWER.len()));
        recent.extend(&bytes[..count]);
        answered |= recent.windows(STATUS_ANSWER.len()).any(|part| part == STATUS_ANSWER);
    }
}
