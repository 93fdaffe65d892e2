//! One job, from its blueprint to the moment that it is told to start.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;

use super::attend::EventLoop;
use super::broker::Broker;
use super::error::SetupError;
use super::job::Job;
use super::limits::Limiter;
use super::prepared::Prepared;
use super::remote::{Network, SandboxHandle};
use super::streams::Streams;
use super::trace::{Examiner, Tracer};
use super::{RunContext, locked};
use crate::egress::{self, Gateway};
use crate::guarantee::Guarantee;
use crate::receipt::Step;
use crate::sandbox::Init;
use crate::sandbox::channel::{Channel, Descriptors, Event, Request};
use crate::sandbox::compile::Tmp;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::probe::{self, Fixtures, ProbeResults};
use crate::sandbox::{loopback, seccomp};
use crate::sys::notify::Listener;
use crate::verdict::{Graded, Verdict};

pub const HOST_PROC: &str = "this host masks a part of /proc, so the task sees the host's own: host \
                         command lines are visible, and its numbers are not the task's";

pub struct Launch<'a> {
    pub session: &'a RunContext,
    pub job: &'a Job<'a>,
    pub init: &'a Arc<Init>,
}

/// A sandbox whose task has confined itself, and waits for the verdict.
struct Probed {
    seen: ProbeResults,
    passed: Descriptors,
    master: Option<OwnedFd>,
    tracer: Option<Tracer>,
}

/// There is one unattached /tmp at a time, so sandboxes that share it are built in turn.
type SharedTmp<'a> = Option<MutexGuard<'a, Option<OwnedFd>>>;

impl Launch<'_> {
    /// Fills `step` with all that is learnt, also when an error cuts the job short.
    pub fn run(&self, step: &mut Step) -> Result<(), SetupError> {
        let Self { session, job, init } = *self;
        let Init { layers, claimed, .. } = **init;
        if layers.has(Layer::Broker) && !Broker::can_read(init.pid) {
            return Err(SetupError::NoBroker);
        }
        let shares_tmp = layers.has(Layer::Namespaces) && !session.single && !job.grants.isolated;
        let tmp = shares_tmp.then(|| locked(&session.tmp));
        let earlier_tmp = tmp.as_ref().and_then(|tmp| tmp.as_ref()).map(OwnedFd::as_fd);
        let sharing = Tmp { passed: earlier_tmp.is_some(), hand_on: shares_tmp };

        let mut prepared = Prepared::draw(self, sharing)?;
        let mut streams = Streams::arrange(job.input, job.output, prepared.identity)?;
        self.send_programme(&prepared, &streams, earlier_tmp)?;
        streams.passed.clear();

        // What follows overlaps with init's mounting.
        prepared.add_remaining_rules(&init.rules)?;
        let (network, gateway) = self.connect_network(&prepared.steps.step_paths)?.unzip();
        let fixtures = (claimed != Layers::NONE).then(|| Fixtures::new(&session.host, claimed));
        let fixtures = fixtures.transpose().map_err(SetupError::Fixtures)?;
        let (outside, supervisor) =
            fixtures.as_ref().map(|it| (it.outside, it.supervisor.as_fd())).unzip();
        match init.channel.send(&Request::Probe(outside.unwrap_or_default()), supervisor.as_slice())
        {
            // If init has given up already, its reason is waiting on the channel.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => {}
            Err(errno) => return Err(errno.into()),
        }
        session.prepare_next(init);
        describe(&mut prepared, claimed, step);

        let Probed { seen, mut passed, master, tracer } =
            self.await_probes(&mut prepared, tmp, step)?;
        if let Some(fixtures) = &fixtures {
            let cases = probe::grade(&seen, claimed, fixtures, passed.take_one()?.as_fd());
            let knocked_out = layers != claimed && !job.trials.is_empty();
            if step.probes.insert(Graded::from(cases)).verdict != Verdict::Pass && !knocked_out {
                return Ok(());
            }
        }
        if job.argv.is_empty() && job.trials.is_empty() {
            return Ok(());
        }

        let remote = SandboxHandle { init: Arc::clone(init), network };
        let root = passed.take_one().ok();
        let limiter =
            Limiter::start(job.grants.limits, &remote, root, step).map_err(SetupError::Limits)?;
        tracer.iter().for_each(|tracer| tracer.begin(step));
        let mut attendant = EventLoop::new(session, job, remote, streams, master, gateway)?;
        let released = attendant.release();
        drop((fixtures, passed));
        let outcome = released.map(|()| attendant.attend(&prepared.steps.step_paths, step));
        let limited = limiter.map_or(Ok(()), |limiter| limiter.finish(step));
        tracer.into_iter().for_each(|tracer| tracer.finish(step));
        if let Some(afterwards) = prepared.afterwards.filter(|_| job.trials.is_empty()) {
            step.warnings.extend(afterwards.finish(job.argv, step.exit_code == Some(0)));
        }
        limited?;
        outcome.unwrap_or_else(|number| Err(SetupError::Interrupted(number)))
    }

    fn send_programme(
        &self,
        prepared: &Prepared,
        streams: &Streams<'_>,
        tmp: Option<BorrowedFd<'_>>,
    ) -> Result<(), SetupError> {
        let send = || {
            let stdio = streams.passed.iter().map(OwnedFd::as_fd);
            let passed: Vec<_> = stdio.chain(tmp).collect();
            Ok(prepared
                .programme(self, streams, |programme| self.init.build(programme, &passed))??)
        };
        // If init has given up already, its own reason is the better one.
        send().map_err(|error| {
            self.init.shutdown();
            let last_words = std::iter::repeat_with(|| self.next_event(&[])).find_map(Result::err);
            last_words.filter(|said| !matches!(said, SetupError::Vanished)).unwrap_or(error)
        })
    }

    fn connect_network(
        &self,
        step_paths: &[PathBuf],
    ) -> Result<Option<(Arc<Network>, Gateway)>, SetupError> {
        if !self.init.layers.has(Layer::Network) {
            return Ok(None);
        }
        let (_, mut passed) = self.next_event(step_paths)?;
        let network = Arc::new(Network(Mutex::new(Channel(passed.take_one()?))));
        let sockets: Vec<_> =
            (0..loopback::COUNT).map(|_| passed.take_one()).collect::<Result<_, _>>()?;
        let sockets = sockets.try_into().map_err(|_| SetupError::Vanished)?;
        let Job { grants, registries, bridges, dry, .. } = *self.job;
        let setup = egress::Setup { host: &self.session.host, grants, registries, bridges, dry };
        let gateway = Gateway::new(setup, sockets, network.clone())?;
        Ok(Some((network, gateway)))
    }

    fn await_probes(
        &self,
        prepared: &mut Prepared,
        mut tmp: SharedTmp<'_>,
        step: &mut Step,
    ) -> Result<Probed, SetupError> {
        let (mut master, mut tracer) = (None, None);
        loop {
            let (event, mut passed) = self.next_event(&prepared.steps.step_paths)?;
            match (event, &mut tmp) {
                (Event::Tmp, Some(tmp)) => **tmp = Some(passed.take_one()?),
                (Event::Terminal, _) => master = Some(passed.take_one()?),
                (Event::HostProc, _) => step.notes.push(HOST_PROC.to_owned()),
                (Event::Listener, _) => tracer = self.listen(prepared, passed.take_one()?)?,
                (Event::Probed(seen), _) => return Ok(Probed { seen, passed, master, tracer }),
                _ => return Err(SetupError::Vanished),
            }
        }
    }

    /// A task has one listener, which serves the broker, the tracer or both.
    fn listen(
        &self,
        prepared: &mut Prepared,
        listener: OwnedFd,
    ) -> Result<Option<Tracer>, SetupError> {
        let (listener, writable) =
            (Listener::new(listener), std::mem::take(&mut prepared.writable));
        let broker = self
            .init
            .layers
            .has(Layer::Broker)
            .then(|| Broker::new(writable, prepared.identity))
            .transpose()?;
        match (prepared.layout.take().filter(|_| self.is_traced()), broker) {
            (Some(mut layout), broker) => {
                layout.variables.clone_from(&prepared.variables);
                let own = seccomp::of_task(prepared.setgid_workspace);
                let examiner = Examiner::new(layout, self.job.grants.clone(), self.init.layers);
                Ok(Some(Tracer::start(listener, own, examiner, broker)?))
            }
            (None, Some(broker)) => Ok(broker.start(listener).map(|()| None)?),
            (None, None) => Err(SetupError::Vanished),
        }
    }

    pub fn is_traced(&self) -> bool {
        self.session.trace && !self.job.argv.is_empty() && !self.job.grants.unconfined
    }

    fn next_event(&self, step_paths: &[PathBuf]) -> Result<(Event, Descriptors), SetupError> {
        match self.init.channel.receive()? {
            (Event::Failed(failure), _) => Err(SetupError::of_init(failure, step_paths)),
            event => Ok(event),
        }
    }
}

fn describe(prepared: &mut Prepared, claimed: Layers, step: &mut Step) {
    step.notes.append(&mut prepared.notes);
    step.notes.extend(claimed.caveats().map(str::to_owned));
    step.variables =
        prepared.variables.keys().map(|name| name.to_string_lossy().into_owned()).collect();
    step.guarantees =
        Guarantee::ALL.map(|guarantee| (guarantee, claimed.mechanism(guarantee).into())).into();
}
