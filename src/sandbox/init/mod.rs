//! The first process of a sandbox. It builds the root, starts the task, and outlives it.
//!
//! Everything in this module runs after a fork, so it neither allocates nor locks.

pub(super) mod files;
mod monitor;
pub(super) mod root;
mod shadow;
mod spawner;
mod task;

use std::ops::Range;
use std::os::fd::AsFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::DumpableBehavior;
use rustix::thread::UnshareFlags;

use super::channel::{At, Channel, Descriptors, Event, Failure, Request, Stage};
use super::layers::{Layer, LayerConfig, Layers};
use super::loopback;
use super::probe::ProbeRunner;
use super::ruleset::{self, LandlockRuleset};
use super::spec::{BaseSpec, ExecSpec, List, Op, SandboxSpec};
use crate::sys::cpu::Cores;
use crate::sys::memory::Mapping;
use crate::sys::{privilege, process, signal};
use monitor::Monitor;
use root::Root;
use shadow::ShadowMounts;
use task::{Streams, Task, Unstarted};

type Result<T> = std::result::Result<T, Failure>;

/// Empties what init has of the supervisor's memory, but for these ranges.
type Wipe<'a> = &'a dyn Fn(List<'_, Range<usize>>) -> rustix::io::Result<()>;

/// Init's whole life. Every descriptor but `channel` is already closed.
pub fn main(channel: &Channel, config: LayerConfig, cores: Cores, wipe: Wipe<'_>) -> u8 {
    match run(channel, config, cores, wipe) {
        Ok(()) => 0,
        Err(failure) => {
            channel.try_send(&Event::Failed(failure));
            125
        }
    }
}

fn run(channel: &Channel, config: LayerConfig, cores: Cores, wipe: Wipe<'_>) -> Result<()> {
    let layers = config.layers;
    detach().at(Stage::Spawn)?;
    let sockets = isolate(channel, layers)?;
    if layers.has(Layer::NoCapabilities) {
        privilege::empty_bounding_set().at(Stage::Capabilities)?;
    }

    let Some((Request::Prepare, mut passed)) = request(channel)? else { return Ok(()) };
    let bytes = sealed(&mut passed)?;
    let ruleset = (layers.abi() > 0).then(|| passed.take_one()).transpose().at(Stage::Channel)?;
    let rules = LandlockRuleset::adopt(layers, ruleset);
    let (mut root, mut runner) =
        prepare(config, decode(&bytes)?, &rules, &mut passed, channel)?.unzip();

    let mut step = 0;
    let mut passed = loop {
        match (request(channel)?, &mut root) {
            (Some((Request::Mount, mut passed)), Some(root)) => {
                let bytes = sealed(&mut passed)?;
                mount(root, decode(&bytes)?, &mut step, &rules, None, &mut passed, channel)?;
            }
            (Some((Request::Build, passed)), _) => break passed,
            _ => return Ok(()),
        }
    };
    let bytes = sealed(&mut passed)?;
    let spec: SandboxSpec<'_> = decode(&bytes)?;
    if let Some(statics) = spec.wipe_all_but.clone() {
        wipe(statics).at(Stage::Wipe)?;
    }
    let shadows = spec.shadows.then(|| passed.take_one()).transpose().at(Stage::Channel)?;
    let shadows = shadows.map(ShadowMounts::new);
    if let Some(root) = &mut root {
        mount(root, spec.ops, &mut step, &rules, shadows.as_ref(), &mut passed, channel)?;
        root.enter().at(Stage::Root)?;
    } else if spec.fixtures {
        let dir = passed.take_one().at(Stage::Channel)?;
        runner = Some(ProbeRunner::new(dir, config.claimed).at(Stage::Fixtures)?);
    }
    let mut monitor = Monitor::new(layers, channel, sockets).at(Stage::Spawn)?;
    monitor.wait_for_request();

    let Some((Request::Spawn, mut passed)) = request(channel)? else { return Ok(()) };
    let bytes = sealed(&mut passed)?;
    let exec: ExecSpec<'_> = decode(&bytes)?;
    let mut streams = Streams::take(exec.stdio, &mut passed).at(Stage::Streams)?;
    streams.complete(&exec, &rules, channel).at(Stage::Terminal)?;
    if let Some(runner) = &mut runner {
        let supervisor = passed.take_one().at(Stage::Fixtures)?;
        runner.set_targets(exec.host_targets, supervisor).at(Stage::Fixtures)?;
    }
    // Init waits meanwhile, and the supervisor has work for the other core.
    let pinned = cores.pin_here();
    let mut task = Task {
        layers,
        exec: &exec,
        streams: &streams,
        rules: &rules,
        runner: runner.as_mut(),
        channel,
        pinned: pinned.as_ref(),
    };
    let mut unstarted = None;
    let pid = process::spawn(&mut || {
        let Err(reason) = task.start();
        unstarted = Some(reason);
        125
    })
    .at(Stage::Spawn)?;
    set_not_dumpable().at(Stage::Identity)?;
    drop(pinned);
    // A pipe's reader sees its end only when init has let go too.
    drop((streams, runner, rules));
    if matches!(
        unstarted,
        Some(Unstarted::NotRun(_) | Unstarted::NotReleased | Unstarted::Failed(_))
    ) {
        // With no PID namespace to end with init, it would be left to the host as a zombie.
        let _ = rustix::process::waitpid(Some(pid), monitor::ALL_CHILDREN);
    }
    monitor.shadows = shadows.inspect(ShadowMounts::begin);
    let end = match unstarted {
        None => monitor.watch(pid, &exec),
        Some(Unstarted::Forked(pid)) => monitor.watch(pid, &exec),
        Some(Unstarted::NotRun(end)) => end,
        Some(Unstarted::NotReleased) => return Ok(()),
        Some(Unstarted::Failed(failure)) => return Err(failure),
    };
    channel.send(&Event::Ended(end), &[]).at(Stage::Channel)?;
    if let Some(shadows) = monitor.shadows {
        shadows.finish(channel);
    }
    // An exit takes long, and the supervisor may be waiting for this core. It moves init first.
    while request(channel)?.is_some() {}
    Ok(())
}

/// Leaves the supervisor's session, so that a signal to its process group cannot keep init from
/// cleaning up, and forgets how it handled signals.
fn detach() -> rustix::io::Result<()> {
    signal::Set::ALL.block()?;
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    signal::reset_actions();
    // Holding the numbers of the standard streams keeps every later descriptor clear of them.
    loop {
        let filler = rustix::fs::open(c"/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        if std::os::fd::AsRawFd::as_raw_fd(&filler) > 2 {
            return Ok(());
        }
        std::mem::forget(filler);
    }
}

/// The slow namespaces are made here rather than at the fork, while the supervisor reads the
/// contract. Returns the channel on which it can ask for sockets.
fn isolate(channel: &Channel, layers: Layers) -> Result<Option<Channel>> {
    for (layer, flag) in
        [(Layer::Network, UnshareFlags::NEWNET), (Layer::Ipc, UnshareFlags::NEWIPC)]
    {
        if layers.has(layer) && layers.has(Layer::User) {
            process::unshare(flag).at(Stage::Namespaces)?;
        }
    }
    if !layers.has(Layer::Network) {
        return Ok(None);
    }
    let loopback = loopback::open().at(Stage::Loopback)?;
    let (ours, theirs) = Channel::pair().at(Stage::Channel)?;
    // While it mounts, init answers no request for a socket. So the first of each family come now.
    let ahead = [false, true].map(loopback::socket);
    let ahead = ahead.iter().map_while(|socket| socket.as_ref().ok());
    let (mut fds, mut count) = ([theirs.as_fd(); 3 + loopback::COUNT], 1);
    for fd in loopback.iter().chain(ahead) {
        (fds[count], count) = (fd.as_fd(), count + 1);
    }
    channel.send(&Event::Network, &fds[..count]).at(Stage::Channel)?;
    Ok(Some(ours))
}

/// Stands in for a PID namespace: a signal to every process reaches only the task's. That is checked
/// first, since it would otherwise reach all of the user's.
fn enter_own_scope() -> rustix::io::Result<()> {
    let supervisor = rustix::process::getppid().ok_or(Errno::SRCH)?;
    rustix::process::test_kill_process(supervisor)?;
    rustix::thread::set_no_new_privs(true)?;
    ruleset::scope_signals()?;
    if rustix::process::test_kill_process(supervisor) != Err(Errno::PERM) {
        return Err(Errno::NOTRECOVERABLE);
    }
    Ok(())
}

/// Programs name temporary files and locks by their process id, and sandboxes share those places.
/// So each PID namespace counts from a number of its own.
fn spread_pids(host_pid: u32) -> rustix::io::Result<()> {
    const STRIDE: u64 = 7919;
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(c"/proc/sys/kernel/ns_last_pid", flags, Mode::empty())?;
    let below = |pid_max: u64| {
        let last = rustix::path::DecInt::new(host_pid as u64 * STRIDE % pid_max + 1);
        rustix::io::pwrite(&file, last.as_bytes(), 0).map(drop)
    };
    below(4_000_000).or_else(|_| below(32_000))
}

fn assume_identity(layers: Layers, switch_to: Option<(u32, u32)>) -> rustix::io::Result<()> {
    if let Some((uid, gid)) = switch_to {
        privilege::become_user(uid, gid, layers.has(Layer::Namespaces))?;
    }
    // The broker reads the probes' arguments while the task still shares init's memory.
    if layers.has(Layer::Broker) {
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
    } else {
        set_not_dumpable()
    }
}

/// Init's memory is a copy of the supervisor's, with all of its variables.
fn set_not_dumpable() -> rustix::io::Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// `None` when the supervisor has gone.
fn request(channel: &Channel) -> Result<Option<(Request, Descriptors)>> {
    match channel.receive() {
        Err(Errno::PIPE) => Ok(None),
        received => received.map(Some).at(Stage::Channel),
    }
}

fn sealed(passed: &mut Descriptors) -> Result<Mapping> {
    passed.take_one().and_then(|file| Mapping::sealed(file.as_fd())).at(Stage::Channel)
}

fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a Mapping) -> Result<T> {
    postcard::from_bytes(bytes.bytes()).map_err(|_| Errno::BADMSG).at(Stage::Channel)
}

/// Does all that needs no contract.
fn prepare(
    LayerConfig { layers, claimed }: LayerConfig,
    base: BaseSpec<'_>,
    rules: &LandlockRuleset,
    passed: &mut Descriptors,
    channel: &Channel,
) -> Result<Option<(Root, ProbeRunner)>> {
    if layers.has(Layer::Scope) {
        enter_own_scope().at(Stage::Scope)?;
    }
    if layers.has(Layer::Pids) {
        // Where the host does not allow it, the numbers start at 2.
        let _ = spread_pids(base.host_pid);
    }
    assume_identity(layers, base.switch_to).at(Stage::Identity)?;
    if !layers.has(Layer::Namespaces) {
        return Ok(None);
    }
    let mut root = Root::new(layers, rules).at(Stage::Root)?;
    for op in base.ops {
        root.apply(op, rules, passed, channel).at(Stage::Root)?;
    }
    let runner = ProbeRunner::in_root(&root, rules, claimed).at(Stage::Fixtures)?;
    Ok(Some((root, runner)))
}

/// `step` counts the steps so far, by which a failure is named.
fn mount<'a>(
    root: &mut Root,
    ops: List<'a, Op<'a>>,
    step: &mut u32,
    rules: &LandlockRuleset,
    shadows: Option<&ShadowMounts>,
    passed: &mut Descriptors,
    channel: &Channel,
) -> Result<()> {
    for op in ops {
        match op {
            Op::Shadow(spec) => {
                shadows.ok_or(Errno::BADF).and_then(|it| it.cover(root, rules, spec))
            }
            op => root.apply(op, rules, passed, channel),
        }
        .at(Stage::Step(*step))?;
        *step += 1;
    }
    Ok(())
}
