//! Has one sandbox try a list of probes, and gathers what can be seen of that from outside.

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

use crate::admit::ProofPermit;
use crate::admit::policy::Grants;
use crate::contract::Destination;
use crate::host::Host;
use crate::identity::Identity;
use crate::receipt::Step;
use crate::sandbox::Backend;
use crate::sandbox::Layout;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::probe::ProbeOp;
use crate::sandbox::probe::Targets;
use crate::supervisor::Finished;
use crate::supervisor::job::{Exec, ProofJob};
use crate::supervisor::job::{Input, Output};
use crate::supervisor::{RunContext, SandboxHandle, locked};
use crate::verdict::{Case, Kind, Outcome};

/// Probes take milliseconds. This only ends a proof that would otherwise hang.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub type Answer = Result<(), Errno>;

#[derive(Default)]
pub struct Batch {
    probe_ops: Vec<ProbeOp>,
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
    pub fn add(&mut self, op: ProbeOp) -> usize {
        self.probe_ops.push(op);
        self.probe_ops.len() - 1
    }

    /// Nothing outside is looked up or contacted.
    pub fn run(mut self, run_context: &RunContext, grants: &Grants) -> io::Result<Attempt> {
        let (liveness_socket, theirs) = UnixStream::pair()?;
        liveness_socket.set_read_timeout(Some(TIMEOUT))?;
        ping(&liveness_socket);
        let expected = self.probe_ops.len();
        if self.cut_off {
            self.probe_ops.push(ProbeOp::Linger);
        }
        let answers = Mutex::new(Vec::new());
        let handle = OnceLock::<SandboxHandle>::new();
        let capture = |_, bytes: &[u8]| {
            let mut answers = locked(&answers);
            answers.extend_from_slice(bytes);
            if self.cut_off
                && answers.len() == expected
                && let Some(sandbox) = handle.get()
            {
                sandbox.abandon();
            }
        };
        let permit = ProofPermit::new(Grants { any_address: self.destinations, ..grants.clone() });
        let exec = Exec {
            input: Input::Socket(theirs.as_fd()),
            started: Some(&|started| drop(handle.set(started))),
            ..Exec::new(&[], Path::new("/"), Output::Capture(&capture))
        };
        let (ops, without) = (&self.probe_ops, self.without);
        let Finished { step, reached } =
            run_context.prove(&ProofJob { name: "proof", permit: &permit, ops, without, exec });
        let answers = std::mem::take(&mut *locked(&answers));
        let layers = run_context.layers().without(self.without);
        Ok(Attempt { step, layers, answers, reached, liveness_socket })
    }
}

impl Attempt {
    /// `None` when the probe was never tried.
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

/// The layers that this host really gives, which are known only by building a sandbox.
pub fn learn_layers(run_context: &RunContext) -> Layers {
    run_context.prove(&ProofJob::new("proof", &ProofPermit::new(Grants::default())));
    run_context.layers()
}

/// What the grants come to on this host. A sandbox with no mounts has other private directories.
pub fn layout(
    host: &Host,
    workspace: &Path,
    grants: &Grants,
    layers: Layers,
) -> io::Result<Layout> {
    let identity = Identity::choose(host, workspace, layers.has(Layer::User))?;
    let (backend, permit) = (Backend::assuming(layers), ProofPermit::new(grants.clone()));
    let lay_out = || {
        let mut ctx = backend.context(host, workspace, &permit, identity)?;
        ctx.find_protected()?;
        let _caches = ctx.prepare()?;
        ctx.out.make_first.clear();
        Layout::new(ctx, &backend)
    };
    lay_out().map_err(io::Error::other)
}

fn ping(liveness_socket: &UnixStream) {
    let _ = rustix::net::send(liveness_socket, b"?", SendFlags::NOSIGNAL);
}

fn decode(answer: u8) -> Answer {
    if answer == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(answer.into())) }
}

/// The same act in the supervisor, with these variables. With no layers, it dials nobody.
pub fn twin(op: &ProbeOp, variables: &[Vec<u8>]) -> Answer {
    let has_variable = &|start: &[u8]| variables.iter().any(|entry| entry.starts_with(start));
    op.perform(&Targets { has_variable, ..Targets::default() })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::policy::{Granted, Origin};

    #[test]
    fn a_dry_run_judges_without_contact() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let address = server.local_addr().unwrap();
        let value = format!("localhost:{}", address.port()).parse().unwrap();
        let network = vec![Granted { value, origin: Origin::Flag }];
        let grants = Grants { network, ..Grants::default() };
        let mut batch = Batch::default();
        batch.add(ProbeOp::Connect(address));
        let query = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x08unlisted\x04test\0\0\x01\0\x01";
        batch.add(ProbeOp::ConnectName(query.into(), 80));
        let [workspace, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let host = Host { state: state.path().into(), ..Host::current().unwrap() };
        let run = RunContext::new(&host, workspace.path(), Default::default());
        let Attempt { step, reached, .. } = batch.run(&run, &grants).unwrap();
        assert_eq!(reached, [grants.network[0].value.clone()], "{step:?}");
        assert_eq!(step.denials[0].target, "unlisted.test");
        assert!(server.accept().is_err());
    }
}
