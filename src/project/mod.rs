//! The one way from a request to a receipt. The command line, canaries and any program that embeds
//! Pinfold all come through [`Project::run`], or through its halves [`Project::plan`] and
//! [`Project::admit`].

mod actor;
mod committed;
mod consent;
mod error;
mod escalation;
mod head;
mod notify;
mod objects;
mod revision;
mod running;
pub(crate) mod session;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use consent::SHELL;
pub use error::{Error, Unrecorded};
pub use escalation::Requested;
pub use revision::{Entry, Listing, Revision};
pub use running::{Event, Running};

use crate::admit::gate::{Admitted, Gate, Reason, Refusal};
use crate::admit::policy::{Operator, Sources, Trust};
use crate::contract::plan::{self, Command, Lane, Plan, Request};
use crate::contract::{self, Contract, Disk, LoadError, SandboxKeys, Search, Source};
use crate::guarantee::Guarantee;
use crate::host::Host;
use crate::receipt::{Ledger, Receipt};
use crate::supervisor::{RunContext, Settings};

/// What the operator chose. No request can change any of it.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub file: Option<PathBuf>,
    /// A git revision to read the contract from.
    pub revision: Option<String>,
    pub members: Vec<String>,
    pub policies: Vec<PathBuf>,
    pub waived: Vec<Guarantee>,
    /// Public hosts that a task does not list are reached and recorded.
    pub observe_network: bool,
    /// Who is asking, for the ledger.
    pub actor: Option<String>,
    /// Run with no sandbox. The gate refuses this on the agent lane.
    pub unconfined: bool,
    /// Where an [`Ask::Command`] starts, in place of the host's folder. It is entered in the sandbox.
    pub cwd: Option<PathBuf>,
    /// Variables to set for an [`Ask::Command`].
    pub variables: Vec<(OsString, OsString)>,
}

impl Selection {
    /// Whoever was named, else the user.
    pub(crate) fn actor(&self, host: &Host) -> String {
        let user = || host.variable("USER").map(|name| name.to_string_lossy().into_owned());
        self.actor.clone().or_else(user).unwrap_or_else(|| format!("uid {}", host.uid))
    }

    /// The flags that select the same contract and policy again.
    fn flags(&self) -> Vec<String> {
        let path = |path: &PathBuf| path.display().to_string();
        (self.file.iter().map(|file| ("--file", path(file))))
            .chain(self.revision.iter().map(|revision| ("--contract-from", revision.clone())))
            .chain(self.members.iter().map(|member| ("--member", member.clone())))
            .chain(self.policies.iter().map(|file| ("--policy", path(file))))
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .collect()
    }
}

/// A request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Ask {
    Task(String, Request),
    /// The named workflow, or the default one.
    Workflow(Option<String>, Request),
    /// Any command. Its `flags` count as the operator's consent.
    Command {
        argv: Vec<OsString>,
        lane: Lane,
        flags: Box<SandboxKeys>,
    },
}

/// A workspace with its contract, policy and trust, as they were when it was opened.
pub struct Project {
    host: Host,
    selection: Selection,
    workspace: PathBuf,
    /// One for each member that was asked for, else one, or none when there is no contract.
    contracts: Vec<Contract>,
    revision: Option<Revision>,
    operator: Operator,
    trust: Trust,
    /// Whoever asks cannot choose the contract or the policy.
    fixed: bool,
}

impl Project {
    pub fn open(host: Host, selection: Selection) -> Result<Self, Error> {
        Self::load(host, selection, true)
    }

    /// Where no contract is found, the current directory is the workspace and only commands can run.
    pub fn open_anywhere(host: Host, selection: Selection) -> Result<Self, Error> {
        let needs_contract = selection.revision.is_some();
        Self::load(host, selection, needs_contract)
    }

    fn load(host: Host, selection: Selection, needs_contract: bool) -> Result<Self, Error> {
        let revision = selection
            .revision
            .as_ref()
            .map(|name| Revision::find(&host, &selection, name, None))
            .transpose()?;
        let from_git = revision.as_ref().map(|revision| revision as &dyn Source);
        let load = |member| {
            contract::load(
                from_git.unwrap_or(&Disk),
                &Search { cwd: &host.cwd, file: selection.file.as_deref(), member },
            )
        };
        let members = selection.members.iter().map(|member| Some(member.as_str()));
        let contracts =
            match members.chain(selection.members.is_empty().then_some(None)).map(load).collect() {
                Err(LoadError::NotFound(_)) if !needs_contract => Vec::new(),
                loaded => loaded?,
            };
        let workspace =
            contracts.first().map_or(&host.cwd, |first: &Contract| &first.workspace).clone();
        let members: Vec<_> = contracts.iter().map(|contract| contract.member.as_path()).collect();
        let sources = Sources {
            host: &host,
            workspace: &workspace,
            named: &selection.policies,
            members: &members,
            revision: from_git,
        };
        let mut operator = Operator::load(&sources)?;
        operator.waived.extend(&selection.waived);
        operator.observes_network = selection.observe_network;
        let trust = Trust::load(&host, &workspace);
        Ok(Self { host, selection, workspace, contracts, revision, operator, trust, fixed: false })
    }

    /// For an agent's calls, which can carry no flags that select a project.
    pub(crate) fn fixed(self) -> Self {
        Self { fixed: true, ..self }
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn selection(&self) -> &Selection {
        &self.selection
    }

    /// For a profile, which brings secrets of its own as variables.
    pub(crate) fn host_mut(&mut self) -> &mut Host {
        &mut self.host
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// What the operator sets for the program of `plan`. A task has only the contract's.
    pub(crate) fn variables(&self, plan: &Plan) -> &[(OsString, OsString)] {
        if let plan::Subject::Command(_) = plan.subject { &self.selection.variables } else { &[] }
    }

    pub(crate) fn operator(&self) -> &Operator {
        &self.operator
    }

    /// The contract, or the first member's.
    pub(crate) fn contract(&self) -> Result<&Contract, Error> {
        self.contracts.first().ok_or_else(|| LoadError::NotFound(self.workspace.clone()).into())
    }

    /// The contract of every member of the monorepo, from the same source as its own.
    pub(crate) fn members(&self) -> Result<Vec<Contract>, Error> {
        Ok(contract::load_members(self.source(), self.contract()?)?)
    }

    /// Where the contract's files came from.
    pub(crate) fn source(&self) -> &dyn Source {
        self.revision.as_ref().map_or(&Disk as &dyn Source, |revision| revision)
    }

    /// The flags that select this project again, for commands that are shown to people.
    pub(crate) fn flags(&self) -> Vec<String> {
        if self.fixed { Vec::new() } else { self.selection.flags() }
    }

    pub fn plan(&self, ask: &Ask) -> Result<Plan, Error> {
        let of_each = |plan: &dyn Fn(&Contract) -> Result<Plan, plan::UsageError>| {
            let mut whole = plan(self.contract()?)?;
            for member in &self.contracts[1..] {
                whole.append(plan(member)?);
            }
            Ok::<_, Error>(whole)
        };
        let mut plan = match ask {
            Ask::Task(name, request) => of_each(&|contract| plan::task(contract, name, request))?,
            Ask::Workflow(name, request) => {
                of_each(&|contract| plan::workflow(contract, name.as_deref(), request))?
            }
            Ask::Command { argv, lane, flags } => {
                let cwd = self.host.cwd.strip_prefix(&self.workspace).unwrap_or(Path::new(""));
                let cwd = self.selection.cwd.as_deref().unwrap_or(cwd);
                let flags = SandboxKeys::clone(flags);
                plan::command(
                    self.contracts.first(),
                    &self.workspace,
                    *lane,
                    Command::new(argv, cwd),
                    flags,
                )
            }
        };
        if self.selection.unconfined {
            plan.nodes.iter_mut().for_each(|node| node.sandbox.off = Some(().into()));
        }
        Ok(plan)
    }

    pub(crate) fn at_gate<T>(&self, ask: impl FnOnce(&Gate) -> T) -> T {
        let plan_of =
            |task: &str, lane| self.plan(&Ask::Task(task.to_owned(), Request::new(lane))).ok();
        let Self { host, operator, .. } = self;
        // An agent's session is long, and the operator may give or revoke trust during it.
        let fresh = self.fixed.then(|| Trust::load(host, &self.workspace));
        let trust = fresh.as_ref().unwrap_or(&self.trust);
        let (flags, operator_flags) = (&self.flags(), &self.selection.flags());
        ask(&Gate { host, operator, trust, flags, operator_flags, plan_of: &plan_of })
    }

    /// The gate's answer for an actor that is not stopped and holds no approval. Nothing starts
    /// and nothing is recorded.
    pub fn admit(&self, plan: Plan) -> Result<Admitted, Box<Refusal>> {
        self.at_gate(|gate| gate.admit(plan))
    }

    /// [`Project::admit`], for this actor as it stands now. No approval is used up.
    pub(crate) fn admit_actor(&self, plan: Plan) -> Result<Admitted, Box<Refusal>> {
        let (actor_state, _) = self.actor_state(&plan);
        self.at_gate(|gate| gate.admit_with(plan, &actor_state))
    }

    /// For each task of the contract, in its order, why the gate would refuse it.
    pub(crate) fn check_all(&self, lane: Lane) -> Result<Vec<Option<Reason>>, Error> {
        let plan = plan::every_task(self.contract()?, lane);
        Ok(self.at_gate(|gate| gate.check_all(&plan)))
    }

    /// A receipt for `plan` that nothing has been written in yet.
    pub(crate) fn receipt(&self, plan: &Plan) -> Receipt {
        Receipt {
            source_commit: head::commit(&self.workspace, &self.host.home),
            policy_hash: self.operator.hash.clone(),
            observed: Vec::from_iter(self.operator.observes_network.then_some(Guarantee::Network)),
            ..Receipt::open(plan, &self.actor(), self.revision.as_ref().map(Revision::commit))
        }
    }

    fn actor(&self) -> String {
        self.selection.actor(&self.host)
    }

    /// Records a refusal. It stands even when the ledger cannot take it, and then says so.
    pub(crate) fn refuse(&self, receipt: Receipt, refusal: Refusal) -> Receipt {
        let mut receipt =
            Receipt { notes: self.operator.notes.clone(), ..receipt.refused(refusal) };
        let counted = self.count(&receipt);
        receipt.notes.extend(counted);
        let unrecorded = Ledger::under(&self.host.state).append(&receipt).err();
        receipt
            .notes
            .extend(unrecorded.map(|error| format!("This refusal was not recorded: {error}")));
        receipt
    }

    /// The context of a run in this workspace, under the operator's waivers.
    pub(crate) fn context(&self, settings: Settings) -> RunContext {
        let waived = self.operator.waived.iter().copied().collect();
        RunContext::new(&self.host, &self.workspace, Settings { waived, ..settings })
    }
}
