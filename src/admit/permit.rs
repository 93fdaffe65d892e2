//! The right to build a sandbox. The gate makes a [`Permit`] for each node that it admits, and
//! every other way to get one is in this file.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::gate::Gate;
use super::policy::{Access, BuiltIn, Granted, Grants, Origin, PathRule, PathRules, Priority};
use super::policy::{Operator, Trust};
use crate::contract::plan::{self, Command, Lane};
use crate::contract::{Destination, Git, Limits, SandboxKeys, Target};
use crate::host::Host;

/// Grants that a program may be started under. They can be read, and only narrowed.
#[derive(Clone, Debug)]
pub struct Permit(Grants);

/// Grants to try Pinfold's own probes under. No program starts, no directory is made for one, and
/// connections are judged but never dialled. So any grants will do.
#[derive(Clone, Debug)]
pub struct ProofPermit(Grants);

impl Deref for Permit {
    type Target = Grants;

    fn deref(&self) -> &Grants {
        &self.0
    }
}

impl Deref for ProofPermit {
    type Target = Grants;

    fn deref(&self) -> &Grants {
        &self.0
    }
}

// Narrowing.
impl Permit {
    pub(super) fn admitted(grants: Grants) -> Self {
        Self(grants)
    }

    /// The same files, with no network and no commits.
    pub(crate) fn files_only(&self) -> Self {
        let (network, observes_network, listen, secrets) = Default::default();
        let git = Git::Read;
        Self(Grants { network, observes_network, listen, secrets, git, ..self.0.clone() })
    }

    /// For the check of a server, which publishes none of its ports and has the time that is `left`.
    pub(crate) fn for_health_check(&self, left: Duration) -> Self {
        let limits = Limits { timeout: Some(left), ..self.limits };
        Self(Grants { listen: Vec::new(), limits, ..self.0.clone() })
    }

    /// For a probe of the contract's own, which publishes no port, has no directory made for it,
    /// and ends in time.
    pub(crate) fn without_side_effects(&self, timeout: Duration) -> Self {
        let mut grants = Grants { listen: Vec::new(), ..self.0.clone() };
        grants.limits.timeout.get_or_insert(timeout);
        make_no_dirs(&mut grants);
        Self(grants)
    }
}

// Pinfold's own jobs.
impl Permit {
    /// For git, which obeys files in the repository: it reads `root` and the `stores` that it
    /// borrows objects from, and can write nothing.
    pub(crate) fn for_git(host: &Host, root: &Path, stores: Vec<PathBuf>) -> Result<Self, String> {
        let read = Some(stores.into_iter().map(Into::into).collect());
        let read_only = SandboxKeys { read, write: Some(Vec::new()), ..SandboxKeys::default() };
        let command = Command::new(["git"], Path::new(""));
        let plan = plan::command(None, root, Lane::Human, command, read_only);
        match Gate::plain(host, &Operator::default(), &Trust::default()).admit(plan) {
            Ok(admitted) => Ok(admitted.permits()[0].clone()),
            Err(refusal) => Err(refusal.obstacles[0].why.clone()),
        }
    }

    /// For the user's own package client, run to see which hosts `task`'s `registry:` stands for.
    /// It has empty caches and public hosts, with the `mirrors` that the user's settings name. It
    /// cannot see the workspace, and keeps all that the operator denies the task.
    pub(crate) fn for_registry_probe(
        task: &Grants,
        workspace: &Path,
        mirrors: Vec<Destination>,
    ) -> Self {
        let origin = Origin::BuiltIn(BuiltIn::RegistryProbe);
        let public = Destination::new(Target::Public, None);
        let names = task.paths.names().of_operator();
        let denials = task.paths.all().iter().filter(|rule| rule.priority == Priority::Operator);
        let hidden =
            PathRule::new(workspace.into(), Access::Hide, Priority::Operator, origin.clone());
        Self(Grants {
            shares_nothing: true,
            network: vec![Granted { value: public.clone(), origin }],
            any_address: mirrors.into_iter().chain([public]).collect(),
            denied_network: task.denied_network.clone(),
            denied_env: task.denied_env.clone(),
            paths: PathRules::new(denials.cloned().chain([hidden]), names),
            limits: Limits { timeout: Some(Duration::from_secs(120)), ..Limits::default() },
            ..Grants::default()
        })
    }

    /// For the twin of a contract's own probe, which may also write a scratch `dir` of Pinfold's.
    pub(crate) fn for_twin_in_dir(&self, dir: &tempfile::TempDir, name: &str) -> Self {
        let (mut grants, origin) = (self.0.clone(), Origin::BuiltIn(BuiltIn::Probes));
        let rule = PathRule::new(dir.path().join(name), Access::Write, Priority::Contract, origin);
        grants.paths.extend([rule]);
        Self(grants)
    }

    /// The same, for one that may also reach a `listener` of Pinfold's.
    pub(crate) fn for_twin_at_port(
        &self,
        listener: &std::net::TcpListener,
    ) -> std::io::Result<Self> {
        let (mut grants, port) = (self.0.clone(), Some(listener.local_addr()?.port()));
        grants.any_address.push(Destination::new(Target::Localhost, port));
        Ok(Self(grants))
    }
}

impl ProofPermit {
    pub(crate) fn new(mut grants: Grants) -> Self {
        // Probes take milliseconds. This only ends a proof that would otherwise hang.
        grants.limits = Limits { timeout: Some(Duration::from_secs(60)), ..Limits::default() };
        make_no_dirs(&mut grants);
        // A proof fetches no secret of the user's.
        grants.secrets.retain(|secret| secret.origin == Origin::BuiltIn(BuiltIn::Probes));
        Self(grants)
    }
}

fn make_no_dirs(grants: &mut Grants) {
    grants.paths.update(|rule| {
        if rule.access == Access::Write {
            rule.access = Access::WriteIfExists;
        }
    });
}
