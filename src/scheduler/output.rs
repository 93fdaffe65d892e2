//! Output that is not simply the task's own: named line by line, or held back.

use std::os::fd::AsFd;
use std::sync::{Mutex, OnceLock};

use rustix::io::Errno;

use super::Scheduler;
use crate::contract::printable;
use crate::receipt::Step;
use crate::supervisor::job::{Output, Stream};
use crate::supervisor::locked;
use crate::supervisor::relay::write_all;
use crate::supervisor::signals::SignalRouter;

/// A longer line is broken, and this much of held output is kept.
const MAX_BYTES: usize = 64 << 10;

/// Passes on whole lines, each after the name of its task.
pub struct PrefixedOutput<'a> {
    output: Output<'a>,
    prefix: String,
    /// The unfinished line of each stream.
    partial: Mutex<[Vec<u8>; 2]>,
    /// Both streams count as the error stream.
    all_to_stderr: bool,
    signal_router: &'a SignalRouter,
    lost: OnceLock<Errno>,
}

impl<'a> PrefixedOutput<'a> {
    pub(super) fn new(name: &str, scheduler: &Scheduler<'a>, all_to_stderr: bool) -> Self {
        Self {
            output: scheduler.options.output,
            prefix: format!("[{}] ", printable(name)),
            partial: Mutex::default(),
            all_to_stderr,
            signal_router: &scheduler.run_context.signal_router,
            lost: OnceLock::new(),
        }
    }

    pub fn take(&self, stream: Stream, bytes: &[u8]) {
        let partial = &mut locked(&self.partial)[stream as usize];
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(piece);
            if !piece.ends_with(b"\n") && partial.len() >= MAX_BYTES {
                partial.push(b'\n');
            }
            if partial.ends_with(b"\n") {
                lines.extend_from_slice(self.prefix.as_bytes());
                lines.append(partial);
            }
        }
        if !lines.is_empty() {
            self.emit(if self.all_to_stderr { Stream::Stderr } else { stream }, &lines);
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
        if let Some(errno) = self.lost.get() {
            step.lose_output(errno);
        }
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
pub struct BufferedOutput(Mutex<Vec<u8>>);

impl BufferedOutput {
    pub fn take(&self, bytes: &[u8]) {
        let mut buffered = locked(&self.0);
        buffered.extend_from_slice(bytes);
        if buffered.len() > 2 * MAX_BYTES {
            let excess = buffered.len() - MAX_BYTES;
            buffered.splice(..excess, *b"[earlier output is left out]\n");
        }
    }

    pub(super) fn show(&self, name: &str, scheduler: &Scheduler<'_>) {
        let prefixed = PrefixedOutput::new(name, scheduler, true);
        prefixed.take(Stream::Stderr, &locked(&self.0));
        prefixed.end_lines();
    }
}
