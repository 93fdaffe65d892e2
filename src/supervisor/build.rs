//! Builds a sandbox. Nothing is started in it here.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use super::error::SetupError;
use super::handle::{Network, SandboxHandle};
use super::secrets::{self, TaskSecrets};
use super::{RunContext, locked};
use crate::admit::policy::{AccessKind, Grants};
use crate::contract::Destination;
use crate::disk::Dir;
use crate::egress::{self, Bridge, Gateway, Termination};
use crate::host::Env;
use crate::profiles::{self, MountKind, PostRun, Right};
use crate::sandbox::backend::mounts::{self, Steps, Tmp};
use crate::sandbox::backend::{HeadStart, PrivateDirs, landlock};
use crate::sandbox::broker::net;
use crate::sandbox::channel::{Channel, Descriptors, Event, Request};
use crate::sandbox::helper::{Helper, Pending};
use crate::sandbox::layers::Layer;
use crate::sandbox::probe::{self, Fixtures, PLANTED_VARIABLE};
use crate::sandbox::shadow::Shadows;
use crate::sandbox::spec::{Encoded, List, Op, SandboxSpec};
use crate::sandbox::{Backend, Init, Layout, loopback};
use crate::sys::wipe;

/// What a sandbox is built from, beside its layers.
#[derive(Clone, Copy)]
pub struct SandboxConfig<'a> {
    pub grants: &'a Grants,
    pub bridges: &'a [Bridge],
    /// The hosts behind its `registry:TOOL` grants.
    pub registries: &'a [Destination],
    /// It is for probes alone, so no directory is made for a program and nothing outside is dialled.
    pub dry: bool,
}

pub struct Sandbox<'a> {
    pub run: &'a RunContext,
    pub grants: &'a Grants,
    pub handle: SandboxHandle,
    /// `None` for an unconfined task.
    pub layout: Option<Arc<Layout>>,
    pub steps: Steps,
    pub shadows: Option<Shadows>,
    pub gaps: landlock::Gaps,
    /// Where the task finds the probes' files.
    pub fixtures: PathBuf,
    /// The supervisor's own, if there was a core to make them ahead of time.
    pub host_fixtures: Option<Pending<std::io::Result<Fixtures>>>,
    /// Nothing may confine itself until these have been added.
    pub last_rules: Option<Pending<Result<(), profiles::Error>>>,
    pub helper: Option<Helper>,
    pub gateway: Option<Gateway>,
    /// For a broker that makes the task's sockets.
    pub net: Option<net::Config>,
    pub termination: Option<Arc<Termination>>,
    /// There is one unattached /tmp at a time, so sandboxes that share it are built in turn.
    pub shared_tmp: Option<MutexGuard<'a, Option<OwnedFd>>>,
    pub post_run: PostRun,
    pub backend: Option<Backend>,
}

impl<'a> Sandbox<'a> {
    /// Returns while init is still mounting.
    pub fn build(
        run: &'a RunContext,
        init: Arc<Init>,
        config: SandboxConfig<'a>,
        secrets: Option<TaskSecrets>,
    ) -> Result<Self, SetupError> {
        let grants = config.grants;
        let shares_tmp =
            init.layers.has(Layer::Namespaces) && !run.single && !grants.shares_nothing;
        let mut sandbox = Self {
            run,
            grants,
            handle: SandboxHandle { init, network: None },
            layout: None,
            steps: Steps::default(),
            shadows: None,
            gaps: landlock::Gaps::default(),
            fixtures: std::path::Path::new("/").join(&*probe::DIR.to_string_lossy()),
            host_fixtures: None,
            last_rules: None,
            helper: None,
            gateway: None,
            net: None,
            termination: None,
            shared_tmp: shares_tmp.then(|| locked(&run.tmp)),
            post_run: PostRun::default(),
            backend: None,
        };
        if grants.unconfined {
            sandbox.send_spec()?;
        } else {
            sandbox.lay_out(config.dry, secrets)?;
        }
        if let Some((backend, layout)) = sandbox.backend.as_ref().zip(sandbox.layout.as_ref()) {
            backend.add_remaining_rules(layout, &sandbox.handle.init.rules)?;
        }
        if sandbox.handle.init.layers.has_loopback() {
            sandbox.connect_network(config)?;
        }
        Ok(sandbox)
    }

    fn send_spec(&mut self) -> Result<(), SetupError> {
        let layers = self.handle.init.layers;
        let is_on_host = !self.grants.unconfined && !layers.has(Layer::Namespaces);
        // Init may outlive a run that fails, and the path is then another run's.
        let fixtures = is_on_host.then(|| Dir::open(&self.fixtures)).transpose()?;
        let for_shadows;
        (self.shadows, for_shadows) = self.steps.shadows.take().unzip();
        // A spawner is a copy of init that commands can read.
        let statics = (secrets::are_in_memory() || self.run.lasts()).then(|| {
            let mut encoded = Encoded::default();
            wipe::statics().iter().for_each(|range| encoded.push(range));
            encoded
        });
        let spec = SandboxSpec {
            wipe_all_but: statics.as_ref().map(List::of),
            ops: List::of(&self.steps.ops),
            fixtures: fixtures.is_some(),
            shadows: for_shadows.is_some(),
        };
        let earlier_tmp = self.shared_tmp.as_deref().and_then(Option::as_ref).map(OwnedFd::as_fd);
        let passed = for_shadows.as_ref().map(OwnedFd::as_fd).into_iter().chain(earlier_tmp);
        let passed = passed.chain(fixtures.as_ref().map(Dir::as_fd));
        self.handle.init.keep_off_this_cpu();
        self.send(Request::Build, &spec, &Vec::from_iter(passed))
    }

    fn lay_out(&mut self, dry: bool, secrets: Option<TaskSecrets>) -> Result<(), SetupError> {
        let (run, init) = (self.run, Arc::clone(&self.handle.init));
        let backend = if init.layers.has(Layer::Namespaces) {
            Backend::Namespaces { layers: init.layers, landlock: init.claimed.abi() > 0 }
        } else {
            Backend::Landlock(self.make_private_dirs()?.into())
        };
        let layout = self.make_layout(&backend, dry, secrets)?;
        if let Backend::Landlock(private) = &backend {
            let helper = self.helper.as_ref().ok_or(SetupError::Vanished)?;
            let (shared, rules, layers) =
                (Arc::clone(&layout), Arc::clone(&init.rules), init.layers);
            self.last_rules =
                Some(helper.run(move || landlock::allow_etc(&shared, &rules, layers)));
            self.gaps = landlock::apply(&run.host, &layout, &init.rules, private)?;
        } else {
            let earlier = self.shared_tmp.as_deref().and_then(Option::as_ref).map(OwnedFd::as_fd);
            let tmp = Tmp { passed: earlier.is_some(), hand_on: self.shared_tmp.is_some() };
            self.steps = mounts::compile(&run.host, &layout, init.layers, tmp, |ops| {
                init.hand_over(Request::Mount, &List::<Op>::of(ops), earlier.as_slice()).is_ok()
            })?;
            self.send_spec()?;
        }
        (self.layout, self.backend) = (Some(layout), Some(backend));
        Ok(())
    }

    /// Init has nothing to mount, which leaves a core for a helper.
    fn make_private_dirs(&mut self) -> Result<PrivateDirs, SetupError> {
        let (run, grants, init) = (self.run, self.grants, &*self.handle.init);
        let (helper, head_start) = match locked(&init.head_start).take() {
            Some(begun) => begun,
            None => {
                let may_write = grants.paths.allows(&run.workspace, AccessKind::Write);
                let written = may_write.then(|| (run.host.clone(), run.workspace.clone()));
                let helper = Helper::start()?;
                let head_start = HeadStart::begin(&helper, init, || written);
                (helper, head_start)
            }
        };
        let (helper, shared) = (&*self.helper.insert(helper), &mut locked(&run.tmp_on_host));
        let dirs =
            PrivateDirs::new(&run.host, grants, init, (helper, head_start), shared, run.single);
        self.host_fixtures = Some(helper.run(Fixtures::new));
        dirs.map_err(SetupError::PrivateDirs)
    }

    fn make_layout(
        &mut self,
        backend: &Backend,
        dry: bool,
        secrets: Option<TaskSecrets>,
    ) -> Result<Arc<Layout>, SetupError> {
        let (run, identity) = (self.run, self.handle.init.identity);
        let mut ctx = backend.context(&run.host, &run.workspace, self.grants, identity)?;
        let (termination, placeholders) =
            secrets.map(|it| (it.termination, it.placeholders)).unzip();
        ctx.placeholders = placeholders.unwrap_or_default();
        self.post_run = ctx.prepare()?;
        self.termination =
            termination.map(|it| it.trusting(std::mem::take(&mut ctx.out.certificates)).into());
        if let (Some(journal), Some(repository)) = (&run.journal, &ctx.out.repository) {
            journal.set_repository(repository);
        }
        if dry {
            ctx.out.make_first.clear();
        }
        if let Some(door) = &run.door {
            door.add_to(&mut ctx)?;
        }
        if let Backend::Landlock(private) = backend {
            self.fixtures = private.fixtures().map_err(SetupError::PrivateDirs)?.into();
            // Init does its twins meanwhile. No rule on what they move changes a probe.
            self.send_spec()?;
        }
        let layout = Arc::new(Layout::new(ctx, backend)?);
        for rule in layout.rules.all() {
            tracing::debug!(path = ?rule.path, access = ?rule.access, source = %rule.origin, "rule");
        }
        for mount in &layout.mounts {
            tracing::debug!(path = ?mount.path, kind = mount.kind.name(), source = %mount.origin, "mount");
        }
        Ok(layout)
    }

    fn connect_network(&mut self, config: SandboxConfig<'_>) -> Result<(), SetupError> {
        let SandboxConfig { grants, bridges, registries, dry } = config;
        let (host, termination) = (&self.run.host, self.termination.as_ref());
        let setup = egress::Setup { host, grants, registries, bridges, termination, dry };
        let granted = self.layout.as_deref().map(granted_sockets).unwrap_or_default();
        if self.handle.init.layers.has(Layer::Sockets) {
            let (gateway, inet) = Gateway::for_broker(setup)?;
            self.handle.network = Some(inet.ports.clone());
            self.net = Some(net::Config { network: net::Network::Host(inet), granted });
            self.gateway = Some(gateway);
            return Ok(());
        }
        let (_, mut passed) = self.next_event()?;
        let channel = Mutex::new(Channel(passed.take_one()?));
        let sockets: Vec<_> =
            (0..loopback::COUNT).map(|_| passed.take_one()).collect::<Result<_, _>>()?;
        let sockets = sockets.try_into().map_err(|_| SetupError::Vanished)?;
        let ahead = Mutex::new([(); 2].map(|()| passed.take_one().ok()));
        let network = Arc::new(Network { channel, ahead });
        self.gateway = Some(Gateway::new(setup, sockets, network.clone())?);
        self.handle.network = Some(network.clone());
        if self.handle.init.layers.has(Layer::SocketPaths) {
            let network = net::Network::Namespace(Box::new(move || network.pair()));
            self.net = Some(net::Config { network, granted });
        }
        Ok(())
    }

    /// The variables that every command here starts from.
    pub fn variables(&self) -> Env {
        if let Some(layout) = &self.layout
            && self.handle.init.layers.has(Layer::Variables)
        {
            return layout.variables.clone();
        }
        let is_withheld = |name: &OsString| {
            self.grants.denied_env.iter().any(|denied| name == denied.as_str())
                || self.grants.unconfined && name == PLANTED_VARIABLE
        };
        let mut variables = self.run.host.variables.clone();
        variables.retain(|name, _| !is_withheld(name));
        variables
    }

    /// If init has given up already, its own reason is the better one.
    pub fn send(
        &self,
        request: Request,
        spec: &impl serde::Serialize,
        passed: &[std::os::fd::BorrowedFd<'_>],
    ) -> Result<(), SetupError> {
        let Err(error) = self.handle.init.hand_over(request, spec, passed) else { return Ok(()) };
        self.handle.init.shutdown();
        match std::iter::repeat_with(|| self.next_event()).find_map(Result::err) {
            None | Some(SetupError::Vanished) => Err(error.into()),
            Some(reason) => Err(reason),
        }
    }

    pub fn next_event(&self) -> Result<(Event, Descriptors), SetupError> {
        match self.handle.init.channel.receive()? {
            (Event::Failed(failure), _) => {
                Err(SetupError::of_init(failure, &self.steps.step_paths))
            }
            event => Ok(event),
        }
    }
}

fn granted_sockets(layout: &Layout) -> Vec<PathBuf> {
    let sockets = layout.mounts.iter().filter_map(|mount| match &mount.kind {
        MountKind::Host { source, right: Right::Socket } => Some(source.clone()),
        _ => None,
    });
    sockets.collect()
}

pub fn c_string(path: PathBuf) -> Result<CString, std::ffi::NulError> {
    CString::new(path.into_os_string().into_vec())
}
