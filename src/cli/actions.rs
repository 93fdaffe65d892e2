//! Under GitHub Actions a line of the log can be a command to the runner. This suspends those
//! commands, with a token that no task can learn, for as long as tasks may write.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Stat, fstat, stat};

use crate::digest::random_hex;
use crate::host::Host;
use crate::receipt::Receipt;
use crate::report::github;

pub struct SuspendedCommands {
    token: String,
    /// Standard output is the runner's log too, and not a file or another program's input.
    on_stdout: bool,
    summary_file: Option<PathBuf>,
    /// The top of the checkout, from which annotations name files.
    checkout: Option<PathBuf>,
    /// Pinfold's own commands, for when the runner obeys again.
    afterwards: String,
}

impl SuspendedCommands {
    /// `tasks_use_stdout` is false under `--json`.
    pub fn begin(host: &Host, tasks_use_stdout: bool) -> Option<Self> {
        host.variable("GITHUB_ACTIONS").filter(|value| *value == "true")?;
        let this = Self {
            token: random_hex::<16>(),
            on_stdout: tasks_use_stdout && stdout_is_the_log(),
            summary_file: host.variable("GITHUB_STEP_SUMMARY").map(PathBuf::from),
            checkout: host.variable("GITHUB_WORKSPACE").map(PathBuf::from),
            afterwards: String::new(),
        };
        // The runner reads the two streams apart, so each must carry the order ahead of the task's output.
        let stop = format!("\n::stop-commands::{}\n", this.token);
        let _ = io::stderr().write_all(stop.as_bytes());
        if this.on_stdout && !one_stream() {
            let _ = io::stdout().write_all(stop.as_bytes());
        }
        // A task can reopen a pipe for reading, so the token must have left it.
        this.drain();
        Some(this)
    }

    /// Reports what was refused or denied, as annotations and in the step's summary.
    pub fn resume(mut self, receipt: &Receipt) {
        self.afterwards = github::annotations(receipt, self.checkout.as_deref(), &str::to_owned);
        if let (Some(file), false) = (&self.summary_file, self.afterwards.is_empty())
            && let Err(error) = append(file, &github::summary(receipt))
        {
            self.afterwards.push_str(&github::own("warning", &error));
        }
    }

    /// Whether the reader has taken all that was written, within a few seconds.
    fn drain(&self) -> bool {
        let unread = |fd: BorrowedFd| {
            is(fd, FileType::Fifo) && rustix::io::ioctl_fionread(fd).is_ok_and(|bytes| bytes > 0)
        };
        let deadline = Instant::now() + Duration::from_secs(5);
        while unread(io::stderr().as_fd()) || self.on_stdout && unread(io::stdout().as_fd()) {
            if Instant::now() > deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        true
    }
}

impl Drop for SuspendedCommands {
    /// Resumes once, behind everything that the tasks wrote: the runner works through what it has
    /// of standard error before standard output. If the log is stuck, commands stay suspended.
    fn drop(&mut self) {
        if self.drain() {
            std::thread::sleep(Duration::from_millis(10));
            let resume = format!("\n::{}::\n{}", self.token, self.afterwards);
            let _ = if self.on_stdout {
                io::stdout().write_all(resume.as_bytes())
            } else {
                io::stderr().write_all(resume.as_bytes())
            };
        }
    }
}

/// Adds to one of the runner's files.
pub fn append(file: &Path, text: &str) -> Result<(), String> {
    let mut options = File::options();
    options.append(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let written = options.open(file).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| format!("cannot write {}: {error}", file.display()))
}

fn is(fd: BorrowedFd, kind: FileType) -> bool {
    fstat(fd).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == kind)
}

fn same(a: rustix::io::Result<Stat>, b: rustix::io::Result<Stat>) -> bool {
    matches!((a, b), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}

fn one_stream() -> bool {
    same(fstat(io::stdout()), fstat(io::stderr()))
}

/// The step's shell is the furthest ancestor that shares this standard error. Standard output was
/// redirected if it is not that shell's, or is a file: dash redirects its own while a command runs.
fn stdout_is_the_log() -> bool {
    let parent = |pid: &i32| Some(procfs::process::Process::new(*pid).ok()?.stat().ok()?.ppid);
    let stream = |pid: i32, fd: u8| stat(format!("/proc/{pid}/fd/{fd}"));
    let own = procfs::process::Process::myself().ok().map(|own| own.pid);
    let ancestors = std::iter::successors(own, parent);
    let shell = ancestors.take_while(|pid| same(stream(*pid, 2), fstat(io::stderr()))).last();
    let is_the_shells = shell.is_none_or(|pid| same(stream(pid, 1), fstat(io::stdout())));
    one_stream() || is_the_shells && !is(io::stdout().as_fd(), FileType::RegularFile)
}
