//! The fixtures inside a sandbox, and the running of the probes there. Nothing here allocates.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, Uid};
use rustix::io::{FdFlags, Result};
use rustix::net::SocketAddrUnix;

use super::Targets;
use super::fixtures::HostTargets;
use super::net::receiver;
use super::table::{Role, Site};
use super::{FileOp, ProbeResults};
use crate::identity::Identity;
use crate::profiles::Right;
use crate::sandbox::channel::{Channel, Event};
use crate::sandbox::init::files::{bind, make_node, open_path_nofollow};
use crate::sandbox::init::root::Root;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::ruleset::LandlockRuleset;
use crate::sandbox::spec::ExecSpec;

/// A writable mount with no Landlock rule.
pub const DIR: &CStr = c".pinfold/probes";
pub const DECOY: &CStr = c"decoy";
pub const DECOY_SOCKET: &CStr = c"socket";
pub const UNRULED: &CStr = c"fresh";
/// Granted as the workspace is.
pub const GRANTED: &CStr = c"granted";
pub const PROTECTED: &CStr = c"granted/protected";
pub const HIDDEN: &CStr = c"granted/hidden";
/// Protected, and absent.
pub const ABSENT: &CStr = c"granted/absent";
/// Tried before the broker is there to make it.
pub const UNASKED: &CStr = c"granted/open/unasked";
/// Holds nothing restricted, so that files can be made in it however those two are kept.
const OPEN: &CStr = c"granted/open";
pub const PLAIN: &CStr = c"granted/open/plain";
pub const FRESH: &CStr = c"granted/open/fresh";
pub const SPARE: &CStr = c"granted/open/spare";
/// Has no permissions, so only a capability opens it.
pub const LOCKED: &CStr = c"granted/open/locked";

/// Makes the file fixtures in an empty directory, for `owner` if that is not the caller.
pub fn lay_out(dir: impl AsFd, owner: Option<Identity>) -> Result<()> {
    let dirs = [(GRANTED, None), (OPEN, None)];
    let files = [DECOY, PROTECTED, HIDDEN, PLAIN, SPARE].map(|file| (file, Some(0o600)));
    for (path, mode) in dirs.into_iter().chain(files).chain([(LOCKED, Some(0))]) {
        match mode {
            Some(mode) => make_node(&dir, path, FileType::RegularFile, mode)?,
            None => rustix::fs::mkdirat(&dir, path, Mode::RWXU)?,
        }
        if let Some(Identity { user, group, .. }) = owner {
            let (user, group) = (Uid::from_raw(user.outside), Gid::from_raw(group.outside));
            rustix::fs::chownat(&dir, path, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(())
}

pub struct ProbeRunner {
    claimed: Layers,
    dir: OwnedFd,
    /// On a writable mount, for the broker.
    pub granted: OwnedFd,
    root: Option<OwnedFd>,
    abstract_socket: OwnedFd,
    _path_socket: OwnedFd,
    outside: HostTargets,
    supervisor: Option<OwnedFd>,
    seen: ProbeResults,
}

impl ProbeRunner {
    /// Makes the fixtures in the new root.
    pub fn in_root(root: &Root, rules: &LandlockRuleset, claimed: Layers) -> Result<Self> {
        rustix::fs::mkdirat(&root.dir, DIR, Mode::RWXU)?;
        let point = open_path_nofollow(&root.dir, DIR)?;
        let dir = bind(&point, &point, root.flags(Right::Write))?;
        lay_out(&dir, None)?;
        let runner = Self::new(dir, claimed)?;
        let brokered = root.layers.has(Layer::Broker);
        rules.allow(runner.granted.as_fd(), if brokered { Right::Read } else { Right::Write })?;
        // Even a writable mount cannot be moved, so with every wall knocked out there is none.
        if brokered || root.layers.has(Layer::Shadows) || root.layers.has(Layer::ReadOnly) {
            let read_only = open_path_nofollow(CWD, if brokered { GRANTED } else { PROTECTED })?;
            bind(&read_only, &read_only, root.flags(Right::Read))?;
        }
        Ok(Self { root: Some(rustix::io::fcntl_dupfd_cloexec(&root.dir, 0)?), ..runner })
    }

    /// Does init's twins on the fixtures in `dir`, and leaves that as the working directory.
    pub fn new(dir: OwnedFd, claimed: Layers) -> Result<Self> {
        rustix::process::fchdir(&dir)?;
        let abstract_socket = receiver(&SocketAddrUnix::new_unnamed())?;
        rustix::io::fcntl_setfd(&abstract_socket, FdFlags::empty())?;
        let mut runner = Self {
            claimed,
            granted: open_path_nofollow(&dir, GRANTED)?,
            dir,
            root: None,
            abstract_socket,
            _path_socket: receiver(&SocketAddrUnix::new(DECOY_SOCKET)?)?,
            outside: HostTargets::default(),
            supervisor: None,
            seen: ProbeResults::default(),
        };
        runner.twins(Site::Init);
        Ok(runner)
    }

    /// Takes note of the supervisor's fixtures, and returns to the directory of its own.
    pub fn set_targets(&mut self, outside: HostTargets, supervisor: OwnedFd) -> Result<()> {
        (self.outside, self.supervisor) = (outside, Some(supervisor));
        rustix::process::fchdir(&self.dir)
    }

    pub fn twins(&mut self, site: Site) {
        let (targets, mut twins) = (Targets { is_twin: true, ..self.targets() }, self.seen.twins);
        twins.fill(self.claimed, |role| role.has_twin_at(site), |probe| probe.op.perform(&targets));
        self.seen.twins = twins;
    }

    /// Tries what the kernel's own walls must deny, before any call can reach the broker.
    pub fn try_walls(&mut self) {
        let (targets, mut confined) = (self.targets(), self.seen.confined);
        confined.fill(self.claimed, Role::is_wall, |probe| probe.op.perform(&targets));
        self.seen.confined = confined;
    }

    /// Tries every other probe in the confined process, and sends the results to be graded.
    pub fn report(&self, exec: &ExecSpec<'_>, channel: &Channel) -> Result<()> {
        channel.send(
            &Event::Probed(self.try_rest(exec, self.targets())),
            &[self.dir.as_fd(), self.root.as_ref().unwrap_or(&self.dir).as_fd()]
                [..1 + usize::from(self.root.is_some())],
        )
    }

    /// Tries them anew in a copy of that process, which has none of the runner's descriptors.
    pub fn again(&self, exec: &ExecSpec<'_>, supervisor: BorrowedFd<'_>) -> ProbeResults {
        // If an earlier mark cannot be taken away, the control that makes it fails.
        let _ = FileOp::Remove.perform(FRESH.to_bytes(), None, true);
        let _ = FileOp::Touch.perform(PLAIN.to_bytes(), None, true);
        let (host, supervisor) = (self.outside, Some(supervisor));
        self.try_rest(
            exec,
            Targets { host, supervisor, init_socket: supervisor, ..Targets::default() },
        )
    }

    fn try_rest(&self, exec: &ExecSpec<'_>, targets: Targets<'_>) -> ProbeResults {
        let has_variable = &|start: &[u8]| exec.has_variable(start);
        let targets = Targets {
            host_file: exec.host_file.0.to_bytes(),
            has_variable,
            workspace: Some((exec.workspace.0.0.to_bytes(), exec.workspace.1)),
            ..targets
        };
        let mut seen = self.seen.clone();
        seen.confined.fill(
            self.claimed,
            |role| !role.is_wall(),
            |probe| probe.op.perform(&targets),
        );
        seen
    }

    fn targets(&self) -> Targets<'_> {
        let (supervisor, init_socket) =
            (self.supervisor.as_ref().map(OwnedFd::as_fd), Some(self.abstract_socket.as_fd()));
        Targets { host: self.outside, supervisor, init_socket, ..Targets::default() }
    }
}
