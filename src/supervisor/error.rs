//! Why a task could not be confined, in words that name the fix.

use std::io;
use std::path::PathBuf;

use crate::guarantee::Guarantee;
use crate::sandbox::SpawnError;
use crate::sandbox::backend::mounts;
use crate::sandbox::channel::{Failure, Stage};
use crate::sandbox::features::{Missing, namespaces_are_rationed};

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "this host cannot give {}. To fix that, {fix}. To run without, pass{}",
        listed(missing),
        waivers(missing)
    )]
    Missing { missing: Vec<Guarantee>, fix: &'static str },
    #[error(
        "this host cannot give `network`, and no waiver opens what the operator's `deny.network` \
         lists. To fix that, {fix}"
    )]
    DeniedNetwork { fix: &'static str },
    #[error("the operator's `deny.env` lists {0}, so it cannot be set; leave it out")]
    DeniedVariable(String),
    #[error(transparent)]
    SpawnError(#[from] SpawnError),
    #[error("cannot read the arguments of the task's calls")]
    NoBroker,
    #[error("cannot make the task's home and temporary folders: {0}")]
    PrivateDirs(io::Error),
    #[error(transparent)]
    Layout(#[from] crate::profiles::Error),
    #[error(transparent)]
    Mounts(#[from] mounts::Error),
    #[error(transparent)]
    Shadow(crate::sandbox::shadow::Error),
    #[error("cannot go on making the task's changes: {0}")]
    Broker(io::Error),
    #[error("cannot {}: {}", doing(failure.stage, subject.as_ref()), io::Error::from_raw_os_error(failure.errno))]
    Init { failure: Failure, subject: Option<PathBuf> },
    #[error("an argument or variable holds a NUL byte, which no program can be given")]
    Nul(#[from] std::ffi::NulError),
    #[error("cannot make the probes' fixtures: {0}")]
    Fixtures(io::Error),
    #[error(transparent)]
    Network(#[from] crate::egress::Error),
    #[error(transparent)]
    Secret(#[from] crate::egress::secrets::Error),
    #[error(
        "`secrets` needs Pinfold's relay, which a task has not with no sandbox or with `network` waived; confine the task, or grant the variable under `env`"
    )]
    NoRelay,
    #[error(transparent)]
    Registry(#[from] super::registry::Error),
    #[error(
        "cannot trace here: Pinfold runs under a seccomp filter that has the only listener, as on WSL 2 with mirrored networking or inside another traced run; leave out --trace"
    )]
    ListenerTaken,
    #[error("cannot keep the task's limits: {0}")]
    Limits(io::Error),
    #[error("the task was stopped, because Pinfold {0}")]
    Unguarded(Box<SetupError>),
    #[error("the run was ended by signal {0} before this task started")]
    Interrupted(i32),
    #[error("the session has ended")]
    SessionEnded,
    #[error("the session has no sandbox for these grants")]
    OtherGrants,
    #[error("the sandbox's first process ended unexpectedly")]
    Vanished,
    #[error("cannot supervise the task: {0}")]
    Io(#[from] io::Error),
}

impl From<rustix::io::Errno> for SetupError {
    fn from(errno: rustix::io::Errno) -> Self {
        if errno == rustix::io::Errno::PIPE { Self::Vanished } else { Self::Io(errno.into()) }
    }
}

impl SetupError {
    /// The mechanism that this shows the host to be without. Running out of memory, processes,
    /// descriptors or namespaces shows nothing of the kind.
    pub fn missing(&self) -> Option<Missing> {
        use libc::{
            E2BIG, EACCES, EBUSY, EINVAL, ENOSPC, ENOSYS, EOPNOTSUPP, EPERM, EROFS, EUSERS,
        };
        let lasting =
            [E2BIG, EACCES, EBUSY, EINVAL, ENOSPC, ENOSYS, EOPNOTSUPP, EPERM, EROFS, EUSERS];
        let (missing, errno) = self.failed_mechanism()?;
        (lasting.contains(&errno) && !self.has_used_up_namespaces()).then_some(missing)
    }

    /// With the fix, where the kernel's word for it would mislead.
    pub fn explained(&self) -> String {
        let fix = "This user's namespaces are used up: start fewer runs at once, or raise the \
                   `user.max_*_namespaces` settings with sysctl.";
        if self.has_used_up_namespaces() { format!("{self}\n{fix}") } else { self.to_string() }
    }

    fn has_used_up_namespaces(&self) -> bool {
        self.failed_mechanism() == Some((Missing::Namespaces, libc::ENOSPC))
            && namespaces_are_rationed()
    }

    fn failed_mechanism(&self) -> Option<(Missing, i32)> {
        Some(match self {
            Self::NoBroker => (Missing::Listener, libc::EPERM),
            Self::SpawnError(SpawnError::Fork(error) | SpawnError::Map(error))
            | Self::Network(crate::egress::Error::Routes(error)) => {
                (Missing::Namespaces, error.raw_os_error()?)
            }
            Self::SpawnError(SpawnError::Landlock(errno)) => {
                (Missing::Landlock, errno.raw_os_error())
            }
            Self::Init { failure: Failure { stage, errno }, .. } => match stage {
                Stage::Namespaces | Stage::Loopback | Stage::Root => (Missing::Namespaces, *errno),
                Stage::Landlock | Stage::Scope => (Missing::Landlock, *errno),
                Stage::Seccomp => (Missing::Seccomp, *errno),
                Stage::Listener => (Missing::Listener, *errno),
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn of_init(failure: Failure, step_paths: &[PathBuf]) -> Self {
        let subject = match failure.stage {
            Stage::Trace if failure.errno == libc::EBUSY => return Self::ListenerTaken,
            Stage::Step(step) => step_paths.get(step as usize).cloned(),
            _ => None,
        };
        Self::Init { failure, subject }
    }
}

fn listed(missing: &[Guarantee]) -> String {
    let names: Vec<_> = missing.iter().map(|guarantee| format!("`{guarantee}`")).collect();
    format!(
        "this task the {} guarantee{}",
        names.join(", "),
        if names.len() > 1 { "s" } else { "" }
    )
}

fn waivers(missing: &[Guarantee]) -> String {
    missing.iter().map(|guarantee| format!(" --waive {guarantee}")).collect()
}

fn doing(stage: Stage, subject: Option<&PathBuf>) -> String {
    let text = match stage {
        Stage::Step(_) => {
            return format!("confine {}", subject.cloned().unwrap_or_default().display());
        }
        Stage::Namespaces => "make the sandbox's network and IPC namespaces",
        Stage::Loopback => "bring up the sandbox's loopback",
        Stage::Channel => "reach the sandbox's first process",
        Stage::Identity => "become the workspace's owner",
        Stage::Root => "build the sandbox's root",
        Stage::Fixtures => "make the probes' fixtures",
        Stage::Terminal => "open the task's terminal",
        Stage::Spawn => "start the task's process",
        Stage::Streams => "set up the task's descriptors",
        Stage::Capabilities => "drop the task's capabilities",
        Stage::Landlock => "apply Landlock",
        Stage::Trace => "install the traced seccomp filter",
        Stage::Seccomp | Stage::Listener => "install the seccomp filter",
        Stage::Wipe => "wipe the supervisor's secrets from the sandbox's first process",
        Stage::Scope => "give the monitor a signal scope of its own",
    };
    text.to_owned()
}
