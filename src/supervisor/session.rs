//! What the tasks of one run share, and the way from a job to its record.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use enumflags2::BitFlags;

use super::error::SetupError;
use super::job::Job;
use super::launch::Launch;
use super::signals::{SignalRouter, Signals};
use super::{Cancel, Door, locked, registry};
use crate::contract::Destination;
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::identity::Identity;
use crate::receipt::Step;
use crate::sandbox::features::{HostFeatures, Needs};
use crate::sandbox::in_place::LockedTempDir;
use crate::sandbox::layers::{Layer, LayerConfig, Layers};
use crate::sandbox::probe::PLANTED_VARIABLE;
use crate::sandbox::{CpuPlacement, Init};

/// Empty namespaces, made on another core while the contract is read. Nothing can start in them
/// until a session gives them a programme.
#[derive(Debug)]
pub struct Warm(Result<Init, SetupError>);

impl Warm {
    /// For a process that exits when its one run has ended, and can leave init to be reaped by the
    /// machine's first process. A container's may never reap, so there it still waits.
    pub fn for_the_last_run(mut self) -> Self {
        const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
        let own = rustix::fs::stat(c"/proc/self/ns/pid");
        if let Ok(init) = &mut self.0 {
            init.reaped_elsewhere = own.is_ok_and(|own| own.st_ino == FIRST_PID_NAMESPACE);
        }
        self
    }
}

/// Holds empty namespaces for the next sandbox. Where runs share one, each prepares the next's.
#[derive(Clone, Debug, Default)]
pub struct Spare(Arc<Mutex<Option<Init>>>);

#[derive(Debug, Default)]
pub struct Settings {
    pub warm: Option<Warm>,
    pub spare: Option<Spare>,
    pub signals: Option<Signals>,
    /// For a caller that keeps its own signals, in place of `signals`.
    pub cancel: Option<Cancel>,
    pub door: Option<Arc<dyn Door>>,
    pub waived: Vec<Guarantee>,
    /// The session will execute one job at most, so nothing is prepared for a next.
    pub single: bool,
    /// Record the denials of files and system calls too.
    pub trace: bool,
}

pub struct RunContext {
    pub(super) host: Host,
    pub(super) workspace: PathBuf,
    pub(super) waived: Vec<Guarantee>,
    pub(super) single: bool,
    pub(super) trace: bool,
    pub(super) door: Option<Arc<dyn Door>>,
    pub(crate) signal_router: Arc<SignalRouter>,
    /// The run's /tmp, unattached, for the next sandbox to take.
    pub(super) tmp: Mutex<Option<OwnedFd>>,
    /// The same, on a host that gives no mounts.
    pub(crate) tmp_in_place: Mutex<Option<Arc<LockedTempDir>>>,
    features: Mutex<HostFeatures>,
    spare: Spare,
    prepares_next: bool,
    /// Inits whose namespaces the kernel may still be taking down.
    retired: Mutex<Vec<Arc<Init>>>,
}

impl RunContext {
    /// The workspace is not known yet, so its owner is taken to be the current directory's. A wrong
    /// guess or a failure only means that the first job starts its own.
    pub fn warm() -> Warm {
        let layers = HostFeatures::assume_all().layers(Needs::default(), &[]);
        let identity = Identity::in_dir(crate::host::caller(), Path::new("."), true);
        Warm(identity.map_err(SetupError::from).and_then(|identity| {
            Ok(Init::start(
                LayerConfig { layers, claimed: layers },
                identity,
                CpuPlacement::Another,
            )?)
        }))
    }

    pub fn new(host: &Host, workspace: &Path, settings: Settings) -> Self {
        let (warm, assume_all) = (settings.warm.map(|warm| warm.0), HostFeatures::assume_all());
        let lack = warm.as_ref().and_then(|warm| warm.as_ref().err()?.lack());
        let mut host = host.clone();
        host.variables.insert(PLANTED_VARIABLE.into(), "planted".into());
        let prepares_next = !settings.single || settings.spare.is_some();
        let spare = settings.spare.unwrap_or_default();
        if let Some(Ok(init)) = warm {
            *locked(&spare.0) = Some(init);
        }
        Self {
            host,
            workspace: workspace.to_owned(),
            waived: settings.waived,
            single: settings.single,
            trace: settings.trace,
            door: settings.door,
            signal_router: (settings.cancel)
                .map_or_else(|| SignalRouter::new(settings.signals).into(), |cancel| cancel.0),
            tmp: Mutex::new(None),
            tmp_in_place: Mutex::new(None),
            features: Mutex::new(
                lack.and_then(|lack| assume_all.without(lack)).unwrap_or(assume_all),
            ),
            spare,
            prepares_next,
            retired: Mutex::default(),
        }
    }

    /// Builds and probes the job's sandbox, runs the job if the probes pass, and returns when none
    /// of its processes is left. Several threads may call it at once.
    pub fn execute(&self, job: &Job<'_>) -> Step {
        self.execute_without(job, BitFlags::EMPTY)
    }

    /// Probes a sandbox that lacks some layers. It takes no program, so nothing runs in one.
    pub fn probe_without(&self, job: &Job<'_>, removed: BitFlags<Layer>) -> Step {
        self.execute_without(&Job { argv: &[], ..*job }, removed)
    }

    fn execute_without(&self, job: &Job<'_>, removed: BitFlags<Layer>) -> Step {
        let started = Instant::now();
        loop {
            let (mut step, features) =
                (Step { task: job.name.to_owned(), ..Step::default() }, self.features());
            let error = self.attempt(job, features, removed, &mut step).err();
            // Nothing of the task has run when a mechanism turns out to be missing.
            let lack = error
                .as_ref()
                .and_then(SetupError::lack)
                .filter(|_| removed.is_empty() && !job.grants.unconfined);
            if let Some(fewer) = lack.and_then(|lack| features.without(lack)) {
                *locked(&self.features) = fewer;
                continue;
            }
            step.error = error.as_ref().map(SetupError::explained);
            step.duration_ms = started.elapsed().as_micros() as f64 / 1000.0;
            return step;
        }
    }

    fn attempt(
        &self,
        job: &Job<'_>,
        features: HostFeatures,
        removed: BitFlags<Layer>,
        step: &mut Step,
    ) -> Result<(), SetupError> {
        let claimed =
            if job.grants.unconfined { Layers::NONE } else { self.select_layers(job, features)? };
        let layers = claimed.without(removed);
        let registries =
            if layers.has(Layer::Network) { self.registries(job) } else { Ok(Vec::new()) };
        // Finding the registries is the first thing to try this host's mechanisms.
        if self.features() != features {
            return self.attempt(job, self.features(), removed, step);
        }
        let (registries, init) = (registries?, self.init(LayerConfig { layers, claimed })?);
        let job = Job { registries: &registries, ..*job };
        let done = Launch { session: self, job: &job, init: &init }.run(step);
        self.reap_later(init);
        done
    }

    /// The layers for this job, if they give every guarantee that the operator has not waived.
    fn select_layers(&self, job: &Job<'_>, features: HostFeatures) -> Result<Layers, SetupError> {
        let grants = job.grants;
        let ports = !grants.listen.is_empty() || !job.bridges.is_empty() || job.serves;
        let wants = Needs {
            network: ports || !grants.network.is_empty(),
            sockets: !grants.sockets.is_empty(),
        };
        let layers = features.layers(wants, &self.waived);
        let kept =
            |guarantee: &Guarantee| layers.gives(*guarantee) || self.waived.contains(guarantee);
        let missing: Vec<_> =
            Guarantee::ALL.into_iter().filter(|guarantee| !kept(guarantee)).collect();
        if missing.is_empty() {
            Ok(layers)
        } else {
            Err(SetupError::Missing { missing, fix: features.fix() })
        }
    }

    /// The job's own further destinations, and the hosts behind its `registry:TOOL` grants.
    fn registries(&self, job: &Job<'_>) -> Result<Vec<Destination>, SetupError> {
        if job.argv.is_empty() && job.trials.is_empty() {
            return Ok(Vec::new());
        }
        let observe = |host: &Host, workspace: &Path, job: &Job<'_>, registries: &[Destination]| {
            let settings =
                Settings { waived: self.waived.clone(), single: true, ..Settings::default() };
            let mut session = Self::new(host, workspace, settings);
            session.features = self.features().into();
            session.signal_router = Arc::clone(&self.signal_router);
            let reached = Mutex::default();
            let keep = |hosts| *locked(&reached) = hosts;
            let step = session.execute(&Job { registries, reached: Some(&keep), ..*job });
            *locked(&self.features) = session.features();
            (step, std::mem::take(&mut *locked(&reached)))
        };
        let found = registry::hosts(&self.host, &self.workspace, job.grants, &observe)?;
        Ok([job.registries, &found].concat())
    }

    /// What this host has been seen to offer. Before the first job it is only the best case.
    pub fn features(&self) -> HostFeatures {
        *locked(&self.features)
    }

    /// The layers of a sandbox that is granted no host or socket.
    pub fn layers(&self) -> Layers {
        self.features().layers(Needs::default(), &self.waived)
    }

    /// The signal that ended the run. No job starts after it.
    pub fn interrupted(&self) -> Option<i32> {
        self.signal_router.interrupted()
    }

    /// Ends the run from another thread, as SIGTERM would, and kills what does not end.
    pub fn cancel(&self) {
        self.signal_router.cancel();
    }

    fn init(&self, config: LayerConfig) -> Result<Arc<Init>, SetupError> {
        let identity = match config.claimed == Layers::NONE {
            true => Identity::of_caller(&self.host),
            false => Identity::choose(&self.host, &self.workspace, config.layers.has(Layer::User))
                .map_err(crate::sandbox::view::Error::at(&self.workspace))?,
        };
        let fits = |spare: &mut Init| {
            (spare.layers, spare.claimed, spare.identity)
                == (config.layers, config.claimed, identity)
        };
        let spare = locked(&self.spare.0).take_if(fits);
        spare.iter().try_for_each(Init::migrate_to_other_cpu)?;
        Ok(Arc::new(
            spare.map_or_else(|| Init::start(config, identity, CpuPlacement::Another), Ok)?,
        ))
    }

    /// Starts the next job's namespaces while the sandbox of `init` is being built.
    pub(super) fn prepare_next(&self, init: &Init) {
        let mut spare = locked(&self.spare.0);
        let unfit = spare.as_ref().is_none_or(|spare| spare.identity != init.identity);
        if self.prepares_next
            && init.layers.has(Layer::Namespaces)
            && init.layers == init.claimed
            && unfit
        {
            let config = LayerConfig { layers: init.layers, claimed: init.layers };
            *spare = Init::start(config, init.identity, CpuPlacement::Any).ok();
            spare.iter_mut().for_each(|spare| spare.reaped_elsewhere = init.reaped_elsewhere);
        }
    }

    fn reap_later(&self, init: Arc<Init>) {
        init.shutdown();
        let mut retired = locked(&self.retired);
        retired.retain(|init| !init.has_ended());
        retired.push(init);
    }
}
