//! What a session was admitted under, and what has been refused and granted since.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::SessionError;
use super::watch::Watched;
use crate::admit::fingerprint::hash;
use crate::contract::plan::{Lane, Plan};
use crate::contract::{Destination, Requests, SandboxKeys, Target};
use crate::digest::random_hex;
use crate::project::notify::Notice;
use crate::project::{Ask, Error, Project};
use crate::report;
use crate::supervisor::locked;
use crate::supervisor::session::Live;

/// The most refused hosts that are listed. The operator is told of each once.
const MAX_REFUSED: usize = 64;

pub struct SessionState {
    pub project: Arc<Project>,
    pub live: Arc<Live>,
    pub lane: Lane,
    /// The program of a session that takes no commands.
    name: String,
    /// The operator's, with each host that was allowed since.
    flags: Mutex<SandboxKeys>,
    contract: Watched,
    policy: Watched,
    /// The contract as it was when the shell's own keys were last found to be the same.
    compared: Mutex<Option<Watched>>,
    refused: Arc<Mutex<Vec<Destination>>>,
    allowed: Mutex<BTreeSet<Destination>>,
    pub(super) activity: Mutex<Activity>,
    pub(super) idle: Option<Duration>,
    started_at: SystemTime,
}

pub(super) struct Activity {
    pub running: usize,
    pub commands: u64,
    /// When the last command ended, or else the session began.
    pub last: Instant,
}

/// A line of `pinfold session list`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub id: String,
    /// The supervisor's.
    pub pid: u32,
    pub workspace: String,
    pub lane: Lane,
    pub actor: String,
    /// The one program of an `exec --agent`.
    pub program: Option<String>,
    pub conversation: Option<String>,
    pub started_at: String,
    pub commands: u64,
    pub running: usize,
    /// How long it may be idle.
    pub idle_seconds: Option<f64>,
    /// The hosts that it asked for in vain, and that are not granted yet.
    pub refused: Vec<String>,
    pub allowed: Vec<String>,
}

impl SessionState {
    /// With no `program`, it is a session that takes commands. `project` must be [`Project::fixed`].
    pub fn new(
        project: Arc<Project>,
        lane: Lane,
        flags: SandboxKeys,
        program: Option<String>,
        idle: Option<Duration>,
    ) -> Result<Arc<Self>, Error> {
        let (id, refused) = (random_hex::<8>(), Arc::default());
        let on_refusal = on_refusal(Arc::clone(&project), id.clone(), Arc::clone(&refused));
        let live =
            Live::new(id, program.is_none(), Arc::new(on_refusal)).map_err(SessionError::Io)?;
        Ok(Arc::new(Self {
            contract: Watched::contract(&project),
            policy: Watched::policy(&project),
            compared: Mutex::default(),
            project,
            live: live.into(),
            lane,
            name: program.unwrap_or_else(|| "pinfold session".into()),
            flags: flags.into(),
            refused,
            allowed: Mutex::default(),
            activity: Activity { running: 0, commands: 0, last: Instant::now() }.into(),
            idle,
            started_at: SystemTime::now(),
        }))
    }

    pub(super) fn ask(&self, argv: Vec<std::ffi::OsString>) -> Ask {
        Ask::Command { argv, lane: self.lane, flags: locked(&self.flags).clone().into() }
    }

    pub(super) fn own_ask(&self) -> Ask {
        self.ask(vec![(&self.name).into()])
    }

    pub fn describe(&self) -> Description {
        let Activity { running, commands, .. } = *locked(&self.activity);
        let allowed = locked(&self.allowed);
        let is_open = |to: &&Destination| !allowed.iter().any(|entry| entry.covers(to));
        Description {
            id: self.live.id.clone(),
            pid: std::process::id(),
            workspace: self.project.workspace.display().to_string(),
            lane: self.lane,
            actor: self.project.actor(),
            program: (!self.live.lasts()).then(|| self.name.clone()),
            conversation: None,
            started_at: humantime::format_rfc3339_seconds(self.started_at).to_string(),
            commands,
            running,
            idle_seconds: self.idle.map(|idle| idle.as_secs_f64()),
            refused: locked(&self.refused)
                .iter()
                .filter(is_open)
                .map(ToString::to_string)
                .collect(),
            allowed: allowed.iter().map(ToString::to_string).collect(),
        }
    }

    /// Ends it. `why` completes "The session was ended, because".
    pub fn stop(&self, why: &str) {
        if self.live.why_ended.set(format!("The session was ended, because {why}.")).is_ok() {
            self.live.stop();
        }
    }

    /// An error if it has ended, or is ending.
    pub fn check_open(&self) -> Result<(), SessionError> {
        match self.live.why_ended.get() {
            None if self.live.runs() => Ok(()),
            why => Err(SessionError::Ended { id: self.live.id.clone(), why: why.cloned() }),
        }
    }

    /// An error unless tasks may still be judged by the contract and policy that it began with.
    pub fn check_current(&self) -> Result<(), SessionError> {
        self.check_files();
        self.check_open()?;
        if self.contract.has_changed() { Err(SessionError::Outdated) } else { Ok(()) }
    }

    /// Ends it if the contract or a policy is no longer what it was admitted under.
    pub(super) fn check_files(&self) {
        if self.policy.has_changed() {
            self.stop("the operator's policy changed");
        } else if self.contract.has_changed() && (self.live.lasts() || !self.keeps_its_keys()) {
            self.stop("the contract changed");
        }
    }

    /// [`Self::check_files`], and whether trust still admits it. Call it about once a second.
    pub fn check(&self) {
        self.check_files();
        if !self.project.plan(&self.own_ask()).is_ok_and(|plan| self.project.admit(plan).is_ok()) {
            self.stop("trust in its grants was taken back");
        }
    }

    /// Ending an `exec --agent` ends the agent, so a change that leaves its own sandbox as it is
    /// only closes the channel to tasks.
    fn keeps_its_keys(&self) -> bool {
        let mut compared = locked(&self.compared);
        if compared.as_ref().is_some_and(|then| !then.has_changed()) {
            return true;
        }
        *compared = Some(Watched::contract(&self.project));
        let keys = |project: &Project| {
            let plan = project.plan(&self.own_ask()).ok()?;
            let Plan { nodes, agent_protected, agent_writable, .. } = &plan;
            let keys = hash(&[nodes, agent_protected, agent_writable]);
            project.admit(plan).is_ok().then_some(keys)
        };
        let now = self.project.reopen().ok().as_ref().and_then(keys);
        now.is_some() && now == keys(&self.project)
    }

    /// Grants `to` from now on, if the gate admits the session with it. The caller is the operator.
    pub fn allow(&self, to: &Destination) -> Result<(), Error> {
        if matches!(to.target, Target::Registry(_)) || to.requests != Requests::Usual {
            return Err(SessionError::NotAHost(to.to_string()).into());
        }
        self.check_files();
        self.check_open()?;
        let mut flags = locked(&self.flags);
        let mut wider = flags.clone();
        let network = wider.network.get_or_insert_default();
        if network.iter().any(|entry| entry.value == *to) {
            return Ok(());
        }
        network.push(to.clone().into());
        let (argv, lane) = (vec![(&self.name).into()], self.lane);
        let plan = self.project.plan(&Ask::Command { argv, lane, flags: wider.clone().into() })?;
        let subject = plan.subject.clone();
        let admitted = self.project.admit(plan).map_err(|refusal| {
            SessionError::Refused(report::refusal(&subject, &refusal).to_string())
        })?;
        self.live.widen(&admitted.permits()[0], to).map_err(|why| SessionError::NotAllowed {
            host: to.to_string(),
            why: why.to_string(),
        })?;
        *flags = wider;
        locked(&self.allowed).insert(to.clone());
        Ok(())
    }
}

impl Project {
    /// The same project, as its files are now.
    pub(crate) fn reopen(&self) -> Result<Self, Error> {
        Ok(Self::open_anywhere(self.host.clone(), self.selection.clone())?.fixed())
    }
}

fn on_refusal(
    project: Arc<Project>,
    id: String,
    refused: Arc<Mutex<Vec<Destination>>>,
) -> impl Fn(&str) + Send + Sync {
    move |target| {
        let Some(to) = Destination::asked_for(target) else { return };
        let mut refused = locked(&refused);
        if refused.contains(&to) || refused.len() == MAX_REFUSED {
            return;
        }
        let (host, id) = (to.to_string(), id.clone());
        refused.push(to);
        project.notify_later(move |project| {
            let message =
                format!("A session in {} was refused {host}", project.workspace.display());
            let command = report::allow_command(&id, [&host]);
            project.notify(&Notice { event: "refused", id: &id, subject: &host, message, command });
        });
    }
}
