//! Output that is not simply the task's own: named line by line, or held back.

use std::os::fd::AsFd;
use std::sync::{Mutex, OnceLock};

use rustix::io::Errno;

use super::Walker;
use crate::contract::printable;
use crate::receipt::Step;
use crate::supervisor::job::{Output, Stream};
use crate::supervisor::locked;
use crate::supervisor::relay::write_all;
use crate::supervisor::signals::SignalRouter;

/// A longer line is broken, and this much of held output is kept.
const MOST: usize = 64 << 10;

/// Passes on whole lines, each after the name of its task.
pub struct Named<'a> {
    output: Output<'a>,
    prefix: String,
    /// The unfinished line of each stream.
    partial: Mutex<[Vec<u8>; 2]>,
    /// Both streams count as the error stream.
    aside: bool,
    signal_router: &'a SignalRouter,
    lost: OnceLock<Errno>,
}

impl<'a> Named<'a> {
    pub(super) fn new(name: &str, walker: &Walker<'a>, aside: bool) -> Self {
        Self {
            output: walker.how.output,
            prefix: format!("[{}] ", printable(name)),
            partial: Mutex::default(),
            aside,
            signal_router: &walker.session.signal_router,
            lost: OnceLock::new(),
        }
    }

    pub fn take(&self, stream: Stream, bytes: &[u8]) {
        let partial = &mut locked(&self.partial)[stream as usize];
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(piece);
            if !piece.ends_with(b"\n") && partial.len() >= MOST {
                partial.push(b'\n');
            }
            if partial.ends_with(b"\n") {
                lines.extend_from_slice(self.prefix.as_bytes());
                lines.append(partial);
            }
        }
        if !lines.is_empty() {
            self.emit(if self.aside { Stream::Stderr } else { stream }, &lines);
        }
    }

    /// A closed stream is the reader's choice, and stops no other task.
    fn emit(&self, stream: Stream, bytes: &[u8]) {
        // The lock keeps the lines of several tasks apart.
        let written = match (self.output, stream) {
            (Output::Capture(take), _) => return take(stream, bytes),
            (Output::Inherit, Stream::Stdout) => {
                write_all(std::io::stdout().lock().as_fd(), bytes, self.signal_router)
            }
            _ => write_all(std::io::stderr().lock().as_fd(), bytes, self.signal_router),
        };
        if let Some(errno) = written.err().filter(|errno| *errno != Errno::PIPE) {
            self.lost.get_or_init(|| errno);
        }
    }

    /// Ends the output of `step`, which fails if some could not be written.
    pub fn finish(&self, step: &mut Step) {
        self.end_lines();
        self.lost.get().inspect(|errno| step.lose_output(errno));
    }

    fn end_lines(&self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !locked(&self.partial)[stream as usize].is_empty() {
                self.take(stream, b"\n");
            }
        }
    }
}

/// The end of what a check printed, to be shown only if it fails.
#[derive(Default)]
pub struct Held(Mutex<Vec<u8>>);

impl Held {
    pub fn take(&self, bytes: &[u8]) {
        let mut held = locked(&self.0);
        held.extend_from_slice(bytes);
        if held.len() > 2 * MOST {
            let excess = held.len() - MOST;
            held.drain(..excess);
        }
    }

    pub(super) fn show(&self, name: &str, walker: &Walker<'_>) {
        let named = Named::new(name, walker, true);
        named.take(Stream::Stderr, &locked(&self.0));
        named.end_lines();
    }
}
