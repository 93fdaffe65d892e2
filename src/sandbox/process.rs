//! The supervisor's hold on one init.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitId, WaitIdOptions};
use rustix::thread::sched_getcpu;

use super::backend::HeadStart;
use super::base_mounts;
use super::channel::{Channel, Request};
use super::helper::Helper;
use super::layers::{Layer, LayerConfig, Layers};
use super::ruleset::LandlockRuleset;
use super::spec::{BaseSpec, Encoded, List};
use crate::identity::Id;
use crate::identity::Identity;
use crate::sys::cpu::Cores;
use crate::sys::{process, wipe};

const BRIEF: Duration = Duration::from_millis(100);

/// A process that is, or is becoming, the init of a sandbox. It holds no grant until it is given a
/// spec, and ends when its channel closes.
#[derive(Debug)]
pub struct Init {
    pub layers: Layers,
    pub claimed: Layers,
    pub identity: Identity,
    pub rules: Arc<LandlockRuleset>,
    pub channel: Channel,
    pub pid: Pid,
    /// Whether someone else will reap it, so that nobody need wait while its namespaces are taken down.
    pub reaped_elsewhere: bool,
    /// Whether a broker could read the calls of its task.
    pub is_readable: bool,
    /// Set when work on its rules has begun before there is a contract.
    pub head_start: Mutex<Option<(Helper, HeadStart)>>,
    born: Instant,
    cores: Cores,
    pidfd: OwnedFd,
}

#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("cannot start the sandbox's first process: {0}")]
    Fork(io::Error),
    #[error("cannot set up the sandbox's user namespace: {0}")]
    Map(io::Error),
    #[error("cannot make a Landlock ruleset: {0}")]
    Landlock(rustix::io::Errno),
}

/// Where a new init is to begin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuPlacement {
    /// Not the caller's, which has work to do meanwhile.
    Another,
    Any,
}

impl Init {
    /// Forks init, and sets it to the work that needs no contract. The fork comes first, so that the
    /// rest of this function overlaps with the making of the network namespace.
    pub fn start(
        config: LayerConfig,
        identity: Identity,
        core: CpuPlacement,
    ) -> Result<Self, SpawnError> {
        let mut init = Self::fork(config, identity).map_err(SpawnError::Fork)?;
        if core == CpuPlacement::Another {
            init.keep_off_this_cpu();
        }
        let caller = crate::host::caller();
        if config.layers.has(Layer::User) {
            init.map(caller).map_err(SpawnError::Map)?;
        }
        // Before it changes its user, after which a container's root could not read it.
        init.is_readable = super::broker::can_read(init.pid);
        init.rules = LandlockRuleset::new(config.layers).map_err(SpawnError::Landlock)?.into();
        let ops = if config.layers.has(Layer::Namespaces) {
            base_mounts::steps(caller.0 == 0)
        } else {
            Encoded::default()
        };
        let switch_to = identity.switched.then_some((identity.user.inside, identity.group.inside));
        let host_pid = init.pid.as_raw_pid() as u32;
        let base = BaseSpec { switch_to, host_pid, ops: List::of(&ops) };
        match init.hand_over(Request::Prepare, &base, init.rules.descriptor().as_slice()) {
            // Init has given up already, and its reason is waiting on the channel.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(SpawnError::Fork(error)),
            _ => Ok(init),
        }
    }

    #[allow(unsafe_code)]
    fn fork(config: LayerConfig, identity: Identity) -> io::Result<Self> {
        // Before Linux 6.4, rustix allocates when it first reads the auxiliary vector.
        let _ = (rustix::param::page_size(), sched_getcpu());
        let (channel, theirs) = Channel::pair()?;
        let (LayerConfig { layers, claimed }, mut flags) = (config, 0);
        let (late, cores) = (layers.has(Layer::User), Cores::of_caller());
        for (wanted, flag) in [
            (layers.has(Layer::User), libc::CLONE_NEWUSER),
            (layers.has(Layer::Namespaces), libc::CLONE_NEWNS),
            (layers.has(Layer::Pids), libc::CLONE_NEWPID),
            // With root's own capabilities, init must never be in the host's network.
            (layers.has(Layer::Network) && !late, libc::CLONE_NEWNET),
            (layers.has(Layer::Ipc) && !late, libc::CLONE_NEWIPC),
        ] {
            flags |= if wanted { flag } else { 0 };
        }
        let child = move |stack: Range<usize>| {
            // SAFETY: init owns all that it reads, and keeps it on this stack or in sealed files.
            let wipe = |statics: List<'_, _>| unsafe { wipe::all_but(statics, stack.clone()) };
            // SAFETY: the child never returns into the frames that own the other descriptors.
            match unsafe { process::close_all_but(theirs.as_fd()) } {
                Ok(()) => super::init::main(&theirs, config, cores, &wipe),
                Err(_) => 125,
            }
        };
        // SAFETY: nothing in `init` allocates or locks.
        let (pid, pidfd) = unsafe { process::fork_onto_new_stack(flags, child) }?;
        Ok(Self {
            layers,
            claimed,
            identity,
            rules: LandlockRuleset::adopt(layers, None).into(),
            channel,
            pid,
            reaped_elsewhere: false,
            is_readable: false,
            head_start: Mutex::new(None),
            born: Instant::now(),
            cores,
            pidfd,
        })
    }

    /// For when both have work to do. The task gets every core back before its program starts.
    pub fn keep_off_this_cpu(&self) {
        self.keep_off(sched_getcpu());
    }

    pub fn keep_off(&self, core: usize) {
        self.cores.keep_off(Some(self.pid), core);
    }

    /// Says which ids of the host exist in the user namespace.
    fn map(&self, (uid, gid): (u32, u32)) -> io::Result<()> {
        let identity = self.identity;
        let dir = format!("/proc/{}", self.pid.as_raw_pid());
        let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let write = |name, text: &str| {
            let file =
                rustix::fs::openat(&dir, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes()).map(drop)
        };
        // Init must reach root's toolchains to mount them, so root stays mapped, as nobody.
        let lines = |id: Id, own: u32| {
            let line = format!("{} {} 1\n", id.inside, id.outside);
            let nobody = if id.inside == 65534 { 65533 } else { 65534 };
            if id.outside == own { line } else { format!("{line}{nobody} {own} 1\n") }
        };
        if !identity.switched {
            write(c"setgroups", "deny")?;
        }
        write(c"uid_map", &lines(identity.user, uid))?;
        Ok(write(c"gid_map", &lines(identity.group, gid))?)
    }

    /// Sends `work` in a sealed memfd, with the descriptors that it speaks of.
    pub fn hand_over(
        &self,
        request: Request,
        work: &impl serde::Serialize,
        passed: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.channel.hand_over(request, work, passed)
    }

    /// Init sees its channel end, clears up and exits. What it has sent can still be read.
    pub fn shutdown(&self) {
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Write);
    }

    /// Dismisses init and waits for it.
    pub fn finish(&self) {
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
        let _ = self.wait(WaitIdOptions::empty());
    }

    /// Reaps the process if it has ended.
    pub fn has_ended(&self) -> bool {
        !matches!(self.wait(WaitIdOptions::NOHANG), Ok(None))
    }

    fn wait(
        &self,
        options: WaitIdOptions,
    ) -> rustix::io::Result<Option<rustix::process::WaitIdStatus>> {
        let options =
            options | WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        rustix::io::retry_on_intr(|| {
            rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options)
        })
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        // Only by waiting does the caller's `time` count the task, which matters more after a while.
        if !self.reaped_elsewhere || self.born.elapsed() > BRIEF {
            self.finish();
        }
    }
}
