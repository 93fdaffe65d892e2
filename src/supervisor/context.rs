//! What the tasks of one run share.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::error::SetupError;
use super::session::Live;
use super::signals::{SignalRouter, Signals};
use super::{Cancel, Door, locked};
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::identity::Identity;
use crate::receipt::Journal;
use crate::sandbox::backend::{HeadStart, SharedTmp};
use crate::sandbox::broker::Hold;
use crate::sandbox::features::{HostFeatures, Needs};
use crate::sandbox::helper::Helper;
use crate::sandbox::layers::{Layer, LayerConfig, Layers};
use crate::sandbox::probe::PLANTED_VARIABLE;
use crate::sandbox::{CpuPlacement, Init, SpawnError};

/// Empty namespaces, made on another core while the contract is read. Nothing can start in them
/// until a run gives them a spec.
#[derive(Debug)]
pub struct Warm {
    init: Option<Init>,
    /// Without what was found missing meanwhile.
    features: HostFeatures,
    reaped_elsewhere: bool,
}

impl Warm {
    /// For a process that exits when its one run has ended, and can leave its last init to be reaped
    /// by the machine's first process.
    pub fn for_the_last_run(mut self) -> Self {
        self.reaped_elsewhere = crate::sys::process::orphans_are_reaped();
        self.init.iter_mut().for_each(|init| init.reaped_elsewhere = self.reaped_elsewhere);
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
    /// Set for the run that is a session.
    #[doc(hidden)]
    pub live: Option<Arc<Live>>,
    pub waived: Vec<Guarantee>,
    /// The run will execute one job at most, so nothing is prepared for a next.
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
    /// An approved run's, which keeps every other sandbox from changing the workspace.
    pub(crate) hold: Option<Arc<Hold>>,
    /// Pinfold's own jobs have none.
    pub(crate) journal: Option<Arc<Journal>>,
    /// What the operator sets for each program.
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(super) door: Option<Arc<dyn Door>>,
    pub(super) live: Option<Arc<Live>>,
    pub(crate) signal_router: Arc<SignalRouter>,
    /// The run's /tmp, unattached, for the next sandbox to take.
    pub(super) tmp: Mutex<Option<OwnedFd>>,
    /// The same, on a host that gives no mounts.
    pub(crate) tmp_on_host: Mutex<Option<Arc<SharedTmp>>>,
    pub(super) features: Mutex<HostFeatures>,
    pub(super) secrets: super::secrets::RunSecrets,
    spare: Spare,
    prepares_next: bool,
    reaped_elsewhere: bool,
    /// Inits whose namespaces the kernel may still be taking down.
    retired: Mutex<Vec<Arc<Init>>>,
}

impl RunContext {
    /// The workspace is not known yet, so its owner is taken to be the current directory's. A wrong
    /// guess or a failure only means that the first job starts its own.
    pub fn warm() -> Warm {
        let start = |features: HostFeatures| {
            let layers = features.layers(Needs::default(), &[]);
            let identity =
                Identity::in_dir(crate::host::caller(), Path::new("."), layers.has(Layer::User))?;
            let config = LayerConfig { layers, claimed: layers };
            let init = Init::start(config, identity, CpuPlacement::Another)?;
            if !layers.has(Layer::Namespaces) {
                let helper = Helper::start()?;
                helper.run_and_forget(crate::profiles::preload);
                let here = || Host::current().ok().map(|host| (host, ".".into()));
                let head_start = HeadStart::begin(&helper, &init, here);
                *locked(&init.head_start) = Some((helper, head_start));
            }
            Ok::<_, SetupError>(init)
        };
        let mut features = HostFeatures::assume_all();
        loop {
            let init = start(features);
            match init.as_ref().err().and_then(|error| features.without(error.missing()?)) {
                Some(fewer) => features = fewer,
                None => return Warm { init: init.ok(), features, reaped_elsewhere: false },
            }
        }
    }

    pub fn new(host: &Host, workspace: &Path, settings: Settings) -> Self {
        let reaped_elsewhere = settings.warm.as_ref().is_some_and(|warm| warm.reaped_elsewhere);
        let features =
            settings.warm.as_ref().map_or_else(HostFeatures::assume_all, |it| it.features);
        let mut host = host.clone();
        host.variables.insert(PLANTED_VARIABLE.into(), "planted".into());
        let prepares_next = !settings.single || settings.spare.is_some();
        let spare = settings.spare.unwrap_or_default();
        if let Some(init) = settings.warm.and_then(|warm| warm.init) {
            *locked(&spare.0) = Some(init);
        }
        Self {
            host,
            workspace: workspace.to_owned(),
            waived: settings.waived,
            single: settings.single,
            trace: settings.trace,
            hold: None,
            journal: None,
            variables: Vec::new(),
            door: settings.door,
            live: settings.live,
            signal_router: (settings.cancel)
                .map_or_else(|| SignalRouter::new(settings.signals).into(), |cancel| cancel.0),
            tmp: Mutex::new(None),
            tmp_on_host: Mutex::new(None),
            features: Mutex::new(features),
            secrets: Default::default(),
            spare,
            prepares_next,
            reaped_elsewhere,
            retired: Mutex::default(),
        }
    }

    /// For one job in another workspace, which ends with this run and starts from what it has learnt.
    pub(super) fn for_workspace(&self, host: &Host, workspace: &Path) -> Self {
        let settings =
            Settings { waived: self.waived.clone(), single: true, ..Settings::default() };
        let (features, signal_router) = (self.features().into(), Arc::clone(&self.signal_router));
        Self { features, signal_router, ..Self::new(host, workspace, settings) }
    }

    /// Whether its task is a session's spawner.
    pub(super) fn lasts(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.lasts())
    }

    /// What this host has been seen to offer. Before the first job it is only the best case.
    pub fn features(&self) -> HostFeatures {
        *locked(&self.features)
    }

    /// The layers of a sandbox that is granted no host or socket.
    pub fn layers(&self) -> Layers {
        self.features().layers(Needs::default(), &self.waived)
    }

    /// The tasks may have filled the disk that the ledger is on with their temporary files.
    pub fn release_tmp(&self) {
        locked(&self.tmp_on_host).take();
    }

    /// The signal that ended the run. No job starts after it.
    pub fn interrupted(&self) -> Option<i32> {
        self.signal_router.interrupted()
    }

    pub(super) fn init(&self, config: LayerConfig) -> Result<Arc<Init>, SetupError> {
        let identity = match config.claimed == Layers::NONE {
            true => Identity::of_caller(&self.host),
            false => Identity::choose(&self.host, &self.workspace, config.layers.has(Layer::User))
                .map_err(crate::profiles::Error::at(&self.workspace))?,
        };
        let fits = |spare: &mut Init| {
            (spare.layers, spare.claimed, spare.identity)
                == (config.layers, config.claimed, identity)
        };
        let spare = locked(&self.spare.0).take_if(fits);
        // One with a head start would hold its spares for the whole run.
        locked(&self.spare.0).take_if(|unfit| !unfit.layers.has(Layer::Namespaces));
        spare.iter().for_each(Init::keep_off_this_cpu);
        let start = || self.start_init(config, identity, CpuPlacement::Another);
        Ok(Arc::new(spare.map_or_else(start, Ok)?))
    }

    fn start_init(
        &self,
        config: LayerConfig,
        identity: Identity,
        core: CpuPlacement,
    ) -> Result<Init, SpawnError> {
        let mut init = Init::start(config, identity, core)?;
        init.reaped_elsewhere = self.reaped_elsewhere;
        Ok(init)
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
            *spare = self.start_init(config, init.identity, CpuPlacement::Any).ok();
        }
    }

    pub(super) fn reap_later(&self, init: Arc<Init>) {
        init.shutdown();
        let mut retired = locked(&self.retired);
        retired.retain(|init| !init.has_ended());
        retired.push(init);
    }
}
