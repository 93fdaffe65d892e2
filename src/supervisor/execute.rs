//! From a job to its record: choose the layers, build, probe, start.

use std::path::Path;
use std::time::Instant;

use enumflags2::BitFlags;

use super::build::{Sandbox, SandboxConfig};
use super::error::SetupError;
use super::job::{Job, ProofJob};
use super::{RunContext, locked, registry};
use crate::admit::policy::Grants;
use crate::contract::Destination;
use crate::egress::{Bridge, Registry};
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::receipt::Step;
use crate::sandbox::features::{HostFeatures, Needs};
use crate::sandbox::layers::{Layer, LayerConfig, Layers};

/// All that was learnt of a job, also when an error cut it short.
#[derive(Default)]
pub struct Finished {
    pub step: Step,
    /// Each host and port that it was allowed to reach.
    pub reached: Vec<Destination>,
}

/// What decides a sandbox's layers and its network.
#[derive(Clone, Copy)]
struct Demand<'a> {
    grants: &'a Grants,
    bridges: &'a [Bridge],
    serves: bool,
    without: BitFlags<Layer>,
    dry: bool,
}

impl RunContext {
    /// Builds and probes the job's sandbox, runs the job if the probes pass, and returns when none
    /// of its processes is left. Several threads may call it at once.
    pub fn execute(&self, job: &Job<'_>) -> Step {
        self.execute_whole(job).step
    }

    fn execute_whole(&self, job: &Job<'_>) -> Finished {
        let Job { permit, bridges, serves, .. } = *job;
        let demand =
            Demand { grants: permit, bridges, serves, without: BitFlags::EMPTY, dry: false };
        self.with_sandbox(job.name, demand, &|sandbox, done| {
            let probed = sandbox.spawn(job.exec, &[], done)?.probed();
            probed.map_or(Ok(()), |probed| probed.start(done))
        })
    }

    /// Builds and probes a sandbox, and starts no program in it.
    pub fn prove(&self, job: &ProofJob<'_>) -> Finished {
        let ProofJob { permit, ops, without, .. } = *job;
        let demand = Demand { grants: permit, bridges: &[], serves: false, without, dry: true };
        self.with_sandbox(job.name, demand, &|sandbox, done| {
            let confined = sandbox.spawn(job.exec, ops, done)?;
            let passed = done
                .step
                .probes
                .as_ref()
                .is_none_or(|probes| probes.verdict == crate::verdict::Verdict::Pass);
            if !ops.is_empty() && (passed || !without.is_empty()) {
                confined.try_probes(done)
            } else {
                Ok(())
            }
        })
    }

    /// Tries again with fewer layers whenever a mechanism turns out to be missing, which is always
    /// before anything of the task has run.
    fn with_sandbox(&self, name: &str, demand: Demand<'_>, work: Work<'_>) -> Finished {
        let started = Instant::now();
        let may_retry = demand.without.is_empty() && !demand.grants.unconfined;
        loop {
            let (mut done, features) = (Finished::default(), self.features());
            let error = self.attempt(demand, features, work, &mut done).err();
            let fewer = error.as_ref().and_then(|error| features.without(error.missing()?));
            if may_retry && let Some(fewer) = fewer {
                tracing::debug!(?fewer, "a mechanism is missing");
                *locked(&self.features) = fewer;
                continue;
            }
            done.step.task = name.to_owned();
            done.step.error = done.step.error.or(error.as_ref().map(SetupError::explained));
            done.step.duration_ms = started.elapsed().as_micros() as f64 / 1000.0;
            return done;
        }
    }

    fn attempt(
        &self,
        demand: Demand<'_>,
        features: HostFeatures,
        work: Work<'_>,
        done: &mut Finished,
    ) -> Result<(), SetupError> {
        let Demand { grants, bridges, dry, .. } = demand;
        let claimed = self.select_layers(demand, features)?;
        let layers = claimed.without(demand.without);
        let registries = if layers.has_loopback() {
            self.registries(grants, &mut done.step)
        } else {
            Ok(Vec::new())
        };
        // Finding the registries is the first thing to try this host's mechanisms.
        if self.features() != features {
            return self.attempt(demand, self.features(), work, done);
        }
        let tier = if layers.has(Layer::Namespaces) { "namespaces" } else { "landlock" };
        tracing::debug!(tier = if grants.unconfined { "none" } else { tier }, ?layers, "sandbox");
        let found = registries?;
        let secrets = self.secrets_of(grants, &found, claimed.gives(Guarantee::Network), dry)?;
        let (registries, init) =
            (reachable(grants, &found), self.init(LayerConfig { layers, claimed })?);
        let outcome = if layers.has(Layer::Broker) && !init.is_readable {
            Err(SetupError::NoBroker)
        } else {
            let config = SandboxConfig { grants, bridges, registries: &registries, dry };
            Sandbox::build(self, init.clone(), config, secrets)
                .and_then(|sandbox| work(sandbox, done))
        };
        self.reap_later(init);
        if let Some(trace) = &mut done.step.trace {
            let of_registry = |host: &&_| registries.iter().any(|to| to.covers(host));
            trace.hosts = done.reached.iter().map(ToString::to_string).collect();
            trace.registry_hosts =
                done.reached.iter().filter(of_registry).map(ToString::to_string).collect();
        }
        outcome
    }

    /// The layers for a sandbox, if they give every guarantee that the operator has not waived.
    fn select_layers(
        &self,
        demand: Demand<'_>,
        features: HostFeatures,
    ) -> Result<Layers, SetupError> {
        let grants = demand.grants;
        if grants.unconfined {
            return Ok(Layers::NONE);
        }
        let ports = !grants.listen.is_empty() || !demand.bridges.is_empty() || demand.serves;
        let needs =
            Needs { network: ports || grants.has_network(), sockets: !grants.sockets.is_empty() };
        let layers = features.layers(needs, &self.waived);
        // The waiver would open the whole network, and with it what the operator denies.
        if !layers.gives(Guarantee::Network) && !grants.denied_network.is_empty() {
            return Err(SetupError::DeniedNetwork { fix: features.fix() });
        }
        let is_missing = |it: &Guarantee| !layers.gives(*it) && !self.waived.contains(it);
        let missing: Vec<_> = Guarantee::ALL.into_iter().filter(is_missing).collect();
        if missing.is_empty() {
            Ok(layers)
        } else {
            Err(SetupError::Missing { missing, fix: features.fix() })
        }
    }

    /// The hosts behind the `registry:TOOL` grants.
    fn registries(&self, grants: &Grants, step: &mut Step) -> Result<Vec<Registry>, SetupError> {
        let observe = |host: &Host, workspace: &Path, job: &Job<'_>| {
            let nested = self.for_workspace(host, workspace);
            let done = nested.execute_whole(job);
            *locked(&self.features) = nested.features();
            done
        };
        Ok(registry::hosts(&self.host, &self.workspace, grants, &observe, &mut step.warnings)?)
    }
}

/// The hosts of the registries in `network`, with any that the permit adds.
fn reachable(grants: &Grants, found: &[Registry]) -> Vec<Destination> {
    let granted = found.iter().filter(|it| grants.network.iter().any(|to| to.value == it.entry));
    grants.any_address.iter().chain(granted.flat_map(|it| &it.hosts)).cloned().collect()
}

type Work<'a> = &'a dyn Fn(Sandbox<'_>, &mut Finished) -> Result<(), SetupError>;
