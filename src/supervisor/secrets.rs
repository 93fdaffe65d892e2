//! Gathers what the relay needs to read a task's requests, and what the task gets in place of its
//! secrets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::error::SetupError;
use super::{RunContext, locked};
use crate::admit::policy::Grants;
use crate::contract::{Destination, Requests, SecretGrant, Target};
use crate::egress::secrets::{Secret, Vault};
use crate::egress::{Authority, Registry, Termination};
use crate::profiles::Placeholders;
use crate::profiles::toolchain::logins::{self, Hosts};
use crate::registries;

/// Freed memory keeps its bytes, so this is never unset.
static IN_MEMORY: AtomicBool = AtomicBool::new(false);

/// Whether this process has held a secret or an authority's key, which every init must then wipe
/// from its copy of the memory.
pub fn are_in_memory() -> bool {
    IN_MEMORY.load(Ordering::SeqCst)
}

/// Call it before any task of a run starts, if one of them has a secret: its variable is in this
/// process already.
pub fn expect() {
    IN_MEMORY.store(true, Ordering::SeqCst);
}

/// What the tasks of one run share.
#[derive(Default)]
pub struct RunSecrets {
    vault: Mutex<Vault>,
    authority: Arc<Authority>,
}

/// One task's: the first part for the relay, and the second for the sandbox.
pub struct TaskSecrets {
    pub termination: Termination,
    pub placeholders: Placeholders,
}

impl RunContext {
    /// `None` when the task has no entry for which requests must be read.
    pub(super) fn secrets_of(
        &self,
        grants: &Grants,
        registries: &[Registry],
        has_relay: bool,
        dry: bool,
    ) -> Result<Option<TaskSecrets>, SetupError> {
        match (grants.secrets.is_empty(), has_relay) {
            (false, false) => return Err(SetupError::NoRelay),
            (true, _) if dry || !has_relay || !Termination::is_needed(grants) => return Ok(None),
            _ => expect(),
        }
        let (mut secrets, mut placeholders) = (Vec::new(), Placeholders::default());
        let out = &mut placeholders;
        for grant in &grants.secrets {
            secrets.extend(self.fetch(&grant.value, grants, registries, out)?);
        }
        out.has_authority = true;
        let authority = Arc::clone(&self.secrets.authority);
        let mut termination = Termination::new(grants, registries, secrets, authority);
        for oauth in self.door.iter().flat_map(|door| door.logins()) {
            termination.live.push(locked(&self.secrets.vault).live(&self.host, oauth)?.into());
        }
        Ok(Some(TaskSecrets { termination, placeholders }))
    }

    fn fetch(
        &self,
        grant: &SecretGrant,
        grants: &Grants,
        registries: &[Registry],
        out: &mut Placeholders,
    ) -> Result<Vec<Secret>, SetupError> {
        let (host, vault) = (self.host.outside(&self.workspace), &mut *locked(&self.secrets.vault));
        let tool = if let Target::Registry(tool) = &grant.to.target { Some(tool) } else { None };
        let own: Vec<_> = registries
            .iter()
            .filter(|it| tool.is_some_and(|tool| registries::overlap(tool, it.tool())))
            .collect();
        let all: Vec<_> = own.iter().flat_map(|it| it.hosts.clone()).collect();
        let uploads: Vec<_> = own.iter().flat_map(|it| it.upload_hosts.clone()).collect();

        let mut secrets = Vec::new();
        if grant.is_login() {
            let found = match tool {
                Some(tool) => logins::of_tool(
                    &host,
                    &self.workspace,
                    tool,
                    Hosts { all: &all, uploads: &uploads },
                ),
                None => Vec::from_iter(vault.git_login(&host, &self.workspace, &grant.to)),
            };
            let granted = grants.network.iter().map(|to| &to.value).chain(&all);
            let is_reachable = |to: &Destination| {
                granted
                    .clone()
                    .any(|entry| entry.host().shortest().covers(to) || entry.host().covers(to))
            };
            for login in found.iter().filter(|login| tool.is_none() || is_reachable(&login.host)) {
                let secret = vault.login(&host, grant, login)?;
                out.add_login(login, &secret.placeholder);
                secrets.push(secret);
            }
            if secrets.is_empty() {
                out.notes.push(format!("`{grant}` found no login in your own settings for a host that the task can reach"));
            }
        } else {
            let hosts = if tool.is_some() { all } else { vec![grant.to.clone()] };
            let secret =
                vault.variable(&host, grant, grants.secret_sources.get(&grant.name), hosts)?;
            out.variables.insert(grant.name.as_str().into(), secret.placeholder.as_str().into());
            secrets.push(secret);
        }
        // A wider entry of `network` must not turn a login for downloads into one for uploads.
        if let Some(tool) = tool
            && !own.iter().any(|it| it.entry.requests == Requests::Publish)
        {
            secrets.iter_mut().for_each(|secret| secret.only = Some(Registry::downloads(tool)));
        }
        Ok(secrets)
    }
}
