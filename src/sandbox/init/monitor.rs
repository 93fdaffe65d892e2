//! Init's event loop: it reaps, forwards signals, keeps time and makes what only it can.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, WaitOptions};

use super::shadow::ShadowMounts;
use crate::sandbox::channel::{Channel, End, Event, Request, SocketRequest};
use crate::sandbox::descendants::{Descendants, kill_children};
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::loopback;
use crate::sandbox::spec::ExecSpec;
use crate::sys::signal;

/// Between asking processes to end and killing them.
const GRACE: Duration = Duration::from_secs(2);
/// `__WALL`: also children that send no SIGCHLD.
pub const ALL_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

pub struct Monitor<'a> {
    /// Whether a signal to -1 reaches the task's processes alone. Anywhere but in a PID namespace
    /// or a scope, it would reach every process of the user.
    contained: bool,
    /// Where they must be found one by one instead.
    descendants: Option<Descendants>,
    channel: &'a Channel,
    sockets: Option<Channel>,
    pub shadows: Option<ShadowMounts>,
    children: OwnedFd,
    paused: bool,
    /// A session has been asked to end, and does once all of its processes have.
    draining: bool,
}

#[derive(Default)]
struct Ready {
    request: bool,
    child: bool,
}

impl<'a> Monitor<'a> {
    pub fn new(layers: Layers, channel: &'a Channel, sockets: Option<Channel>) -> Result<Self> {
        let children = signal::Set::of([libc::SIGCHLD]).events()?;
        let contained = rustix::process::getpid().is_init() || layers.has(Layer::Scope);
        let descendants = layers.has(Layer::Reaper).then(|| Descendants(rustix::process::getpid()));
        Ok(Self {
            contained,
            descendants,
            channel,
            sockets,
            shadows: None,
            children,
            paused: false,
            draining: false,
        })
    }

    /// Serves the supervisor's requests for sockets until it sends another.
    pub fn wait_for_request(&mut self) {
        while !self.wait(None).request {}
    }

    /// Runs until the task has ended, then removes every trace of it.
    pub fn watch(&mut self, task: Pid, exec: &ExecSpec<'_>) -> End {
        let end = self.until_it_ends(task, exec);
        if self.descendants.is_some() {
            kill_children();
            return end;
        }
        // A signal to -1 visits every process of the host. A reaper with no child has no descendant.
        if matches!(rustix::process::wait(ALL_CHILDREN | WaitOptions::NOHANG), Err(Errno::CHILD)) {
            return end;
        }
        self.signal_all(task, libc::SIGKILL);
        let reap = || {
            if self.contained {
                rustix::process::wait(ALL_CHILDREN)
            } else {
                rustix::process::waitpgid(task, ALL_CHILDREN)
            }
        };
        while !matches!(reap(), Err(Errno::CHILD)) {}
        end
    }

    fn until_it_ends(&mut self, task: Pid, exec: &ExecSpec<'_>) -> End {
        let started = Instant::now();
        let mut timeout =
            exec.timeout_ms.and_then(|ms| started.checked_add(Duration::from_millis(ms)));
        let (mut kill, mut cause) = (None, None);
        loop {
            let ready = self.wait([timeout, kill].into_iter().flatten().min());
            let now = Instant::now();
            let due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
            let mut stop = false;
            if ready.child
                && let Some(end) = self.reap(task, exec.lasts)
            {
                return cause.unwrap_or(end);
            }
            if ready.request {
                match self.channel.receive() {
                    Ok((Request::Signal(SIGINT | SIGTERM | SIGHUP | SIGQUIT), _)) if exec.lasts => {
                        stop = true
                    }
                    Ok((Request::SignalGroup { group, number }, _)) => {
                        self.signal_group(group, number)
                    }
                    Ok((Request::Signal(number), _)) => forward(task, number),
                    Ok((Request::Pause, _)) => self.pause(task, exec.limited, true),
                    Ok((Request::Resume, _)) => self.pause(task, exec.limited, false),
                    Ok((Request::Stop, _)) => stop = true,
                    // Also when the supervisor has died.
                    _ => return End::Killed(libc::SIGKILL),
                }
            }
            if due(timeout) {
                (timeout, cause, stop) = (None, Some(End::TimedOut), true);
            }
            if stop && kill.is_none() {
                self.signal_all(task, SIGTERM);
                self.signal_all(task, libc::SIGCONT);
                kill = Some(now + GRACE);
                if exec.lasts {
                    (self.draining, cause) = (true, Some(End::Exited(0)));
                    let _ = signal::send(task.as_raw_pid(), libc::SIGKILL);
                }
            }
            if due(kill) {
                return cause.unwrap_or(End::Killed(libc::SIGKILL));
            }
        }
    }

    fn wait(&mut self, deadline: Option<Instant>) -> Ready {
        let idle = || PollFd::new(&self.children, PollFlags::empty());
        let mut fds = [
            PollFd::new(self.channel, PollFlags::IN),
            PollFd::new(&self.children, PollFlags::IN),
            self.shadows.as_ref().map_or_else(idle, |shadows| PollFd::new(shadows, PollFlags::IN)),
            self.sockets.as_ref().map_or_else(idle, |sockets| PollFd::new(sockets, PollFlags::IN)),
        ];
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if rustix::event::poll(
            &mut fds,
            left.and_then(|left| Timespec::try_from(left).ok()).as_ref(),
        )
        .is_err()
        {
            return Ready::default();
        }
        let [request, child, shadow, socket] = fds.map(|fd| !fd.revents().is_empty());
        if shadow && self.shadows.as_mut().is_some_and(|shadows| shadows.serve().is_err()) {
            self.shadows = None;
        }
        if socket && self.sockets.as_ref().is_some_and(|sockets| make_socket(sockets).is_err()) {
            self.sockets = None;
        }
        Ready { request, child }
    }

    fn reap(&self, task: Pid, lasts: bool) -> Option<End> {
        signal::next(self.children.as_fd());
        let options = ALL_CHILDREN | WaitOptions::NOHANG | WaitOptions::UNTRACED;
        loop {
            let (pid, status) = match rustix::process::wait(options) {
                Ok(found) => found?,
                Err(_) => return self.draining.then_some(End::Exited(0)),
            };
            let exited = status.exit_status().map(|code| End::Exited(code as u8));
            match (pid == task, exited.or(status.terminating_signal().map(End::Killed))) {
                (true, Some(end)) if !self.draining => return Some(end),
                (true, None) if !self.paused => self.channel.try_send(&Event::Stopped),
                // If the supervisor has gone, the next wait finds that out.
                (false, Some(end)) if lasts => {
                    _ = self.channel.send(&Event::Reaped(pid.as_raw_pid(), end), &[])
                }
                _ => {}
            }
        }
    }

    /// A command chose the number, which on the host could be anybody's.
    fn signal_group(&self, group: i32, number: i32) {
        let is_own = |group| Descendants(rustix::process::getpid()).check_group(group).is_ok();
        if group > 1 && (self.contained || Pid::from_raw(group).is_some_and(is_own)) {
            let _ = signal::send(-group, number);
        }
    }

    fn pause(&mut self, task: Pid, limited: bool, paused: bool) {
        self.paused = paused;
        match (paused, limited) {
            (true, true) => self.signal_all(task, libc::SIGSTOP),
            (true, false) => forward(task, libc::SIGTSTP),
            (false, true) => self.signal_all(task, libc::SIGCONT),
            (false, false) => forward(task, libc::SIGCONT),
        }
    }

    fn signal_all(&self, task: Pid, number: i32) {
        if self.descendants.is_some_and(|all| all.signal_all(number, None).is_ok()) {
            return;
        }
        let pid = task.as_raw_pid();
        let contained = self.contained;
        let _ = signal::send(if contained { -1 } else { -pid }, number);
        if !contained {
            let _ = signal::send(pid, number);
        }
    }
}

fn make_socket(sockets: &Channel) -> Result<()> {
    let send = |made: &[BorrowedFd<'_>]| sockets.send(&Ok::<(), i32>(()), made);
    let sent = match sockets.receive()?.0 {
        SocketRequest::Tcp { ipv6 } => loopback::socket(ipv6).map(|made| send(&[made.as_fd()])),
        SocketRequest::Pair => loopback::pair().map(|made| send(&made.each_ref().map(AsFd::as_fd))),
    };
    sent.unwrap_or_else(|errno| sockets.send(&Err::<(), i32>(errno.raw_os_error()), &[]))
}

/// To the task's process group, as a terminal would, or to the task alone if it has left it.
fn forward(task: Pid, number: i32) {
    let pid = task.as_raw_pid();
    let _ = signal::send(-pid, number).or_else(|_| signal::send(pid, number));
}
