//! Has one sandbox try a list of trials, and gathers what can be seen of that from outside.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use enumflags2::BitFlags;
use rustix::io::Errno;
use rustix::net::SendFlags;

use crate::admit::policy::Grants;
use crate::contract::{Destination, Limits};
use crate::host::Host;
use crate::receipt::Step;
use crate::sandbox::furnished_with;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::trial::Trial;
use crate::sandbox::view::{Layout, ViewOptions};
use crate::supervisor::job::{Input, Job, Output};
use crate::supervisor::{RunContext, SandboxHandle, locked};
use crate::verdict::{Case, Kind, Outcome};

/// Trials take milliseconds. This only ends a proof that would otherwise hang.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub type Answer = Result<(), Errno>;

#[derive(Default)]
pub struct Batch {
    trials: Vec<Trial>,
    /// Granted beside the sandbox's own, for controls and twins.
    pub destinations: Vec<Destination>,
    /// Once all is answered, the sandbox loses its supervisor.
    pub cut_off: bool,
    pub without: BitFlags<Layer>,
}

pub struct Attempt {
    pub step: Step,
    /// Those that the sandbox had.
    pub layers: Layers,
    answers: Vec<u8>,
    /// What the gateway would have dialled.
    pub reached: Vec<Destination>,
    /// The other end is the standard input of every process that is left.
    liveness_socket: UnixStream,
}

impl Batch {
    /// Returns the number to ask [`Attempt::answer`] for.
    pub fn add(&mut self, trial: Trial) -> usize {
        self.trials.push(trial);
        self.trials.len() - 1
    }

    /// Nothing outside is looked up or contacted.
    pub fn run(mut self, session: &RunContext, grants: &Grants) -> io::Result<Attempt> {
        let (liveness_socket, theirs) = UnixStream::pair()?;
        liveness_socket.set_read_timeout(Some(TIMEOUT))?;
        ping(&liveness_socket);
        let expected = self.trials.len();
        self.trials.extend(self.cut_off.then_some(Trial::Linger));
        let (answers, reached) = (Mutex::new(Vec::new()), OnceLock::new());
        let remote = OnceLock::<SandboxHandle>::new();
        let capture = |_, bytes: &[u8]| {
            let mut answers = locked(&answers);
            answers.extend_from_slice(bytes);
            remote
                .get()
                .filter(|_| self.cut_off && answers.len() == expected)
                .map(SandboxHandle::abandon);
        };
        let limits = Limits { timeout: Some(TIMEOUT), ..Limits::default() };
        let grants = Grants { limits, ..grants.clone() };
        let job = Job {
            trials: &self.trials,
            input: Input::Socket(theirs.as_fd()),
            output: Output::Capture(&capture),
            registries: &self.destinations,
            dry: true,
            reached: Some(&|hosts| drop(reached.set(hosts))),
            started: Some(&|started| drop(remote.set(started))),
            ..Job::new("proof", &grants, &[], Path::new("/"))
        };
        let step = session.probe_without(&job, self.without);
        let answers = std::mem::take(&mut *locked(&answers));
        let layers = session.layers().without(self.without);
        Ok(Attempt {
            step,
            layers,
            answers,
            reached: reached.into_inner().unwrap_or_default(),
            liveness_socket,
        })
    }
}

impl Attempt {
    /// `None` when the trial was never tried.
    pub fn answer(&self, number: usize) -> Option<Answer> {
        self.answers.get(number).copied().map(decode)
    }

    /// Whether a daemon of the sandbox echoed what was sent before it started, and whether it
    /// still does.
    pub fn daemon_echoes(&self) -> io::Result<[bool; 2]> {
        let echo = || match (&self.liveness_socket).read(&mut [0]) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(false),
            read => read.map(|length| length == 1),
        };
        let earlier = echo()?;
        ping(&self.liveness_socket);
        Ok([earlier, echo()?])
    }
}

/// The layers that this host really gives, which a session learns only by building a sandbox.
pub fn learn_layers(session: &RunContext) -> Layers {
    let (nothing, input) = (Grants::default(), Input::Bytes(&[]));
    session.execute(&Job {
        input,
        output: Output::Stderr,
        ..Job::new("proof", &nothing, &[], Path::new("/"))
    });
    session.layers()
}

/// What the grants come to on this host. A sandbox with no mounts has other private directories.
pub fn layout(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
    layers: Layers,
) -> io::Result<Layout> {
    let (no_user_namespace, no_landlock) = (!layers.has(Layer::User), layers.abi() == 0);
    let ground = ViewOptions { no_user_namespace, no_landlock, in_place: None, idle: true };
    let furnished = furnished_with(host, workspace, grants, ground, |_| Ok(()));
    furnished.map(|(layout, _)| layout).map_err(io::Error::other)
}

fn ping(liveness_socket: &UnixStream) {
    let _ = rustix::net::send(liveness_socket, b"?", SendFlags::NOSIGNAL);
}

fn decode(answer: u8) -> Answer {
    if answer == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(answer.into())) }
}

/// The same act in the supervisor, with these variables. With no layers, it dials nobody.
pub fn twin(trial: &Trial, variables: &[Vec<u8>]) -> Answer {
    decode(trial.perform(Layers::NONE, variables.iter().map(Vec::as_slice)))
}

/// The cases of the probes that run before every task, or the reason that there are none.
pub fn probed(step: &Step) -> Vec<Case> {
    let fault = (step.error.is_some() || step.probes.is_none()).then(|| Case {
        detail: step.error.clone(),
        ..case("the sandbox is built", Kind::Control, Outcome::Error)
    });
    fault.into_iter().chain(step.probes.iter().flat_map(|probes| probes.cases.clone())).collect()
}

pub fn case(name: impl Into<Cow<'static, str>>, kind: Kind, outcome: Outcome) -> Case {
    Case { name: name.into(), kind, outcome, detail: None }
}

/// A case that passes, or fails for this reason.
pub fn case_from(
    name: impl Into<Cow<'static, str>>,
    kind: Kind,
    seen: Result<(), impl ToString>,
) -> Case {
    let outcome = if seen.is_ok() { Outcome::Pass } else { Outcome::Fail };
    Case { detail: seen.err().map(|why| why.to_string()), ..case(name, kind, outcome) }
}

/// A case from which nothing was learned.
pub fn errored(name: impl Into<Cow<'static, str>>, kind: Kind, why: impl ToString) -> Case {
    Case { detail: Some(why.to_string()), ..case(name, kind, Outcome::Error) }
}
