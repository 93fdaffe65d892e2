//! What `pinfold trust` shows and stores.

use super::{Ask, Error, Project};
use crate::admit::policy::{Derived, Trust, Trusted, derive};
use crate::contract::plan::{self, Lane, Plan, Request, Subject};
use crate::contract::{Backend, SandboxKeys};

/// What the agent's shell is called, whatever command it turns out to be.
pub const SHELL: &str = "the agent's shell";

/// A request that only trust would admit.
pub struct Consent {
    /// Each different way to run it, with the policy of each node. The plain one is first.
    pub ways: Vec<(Plan, Vec<Derived>)>,
    pub record: Trusted,
    /// The operator has already consented to exactly this.
    pub given: bool,
}

impl Project {
    /// All that may be waiting for trust: the refused tasks, the workflows and the agent's shell.
    pub(crate) fn subjects(&self) -> Result<Vec<Subject>, Error> {
        let contract = self.contract()?;
        let is_alone = self.contracts.len() == 1;
        let tasks = contract.tasks.iter().zip(self.check_all(Lane::Human)?);
        let tasks = tasks.filter(|(task, refused)| {
            if is_alone {
                refused.is_some()
            } else {
                self.contracts.iter().all(|member| member.task(&task.name).is_some())
            }
        });
        let tasks = tasks.map(|(task, _)| Subject::Task(task.name.clone()));
        let mut workflows: Vec<_> =
            contract.workflows.iter().map(|workflow| workflow.name.clone()).collect();
        if workflows.is_empty() {
            let implied = plan::workflow(contract, None, &Request::new(Lane::Human));
            workflows.extend(implied.map(|plan| plan.subject.name().to_owned()));
        }
        Ok(tasks
            .chain(workflows.into_iter().map(Subject::Workflow))
            .chain([Subject::Command(SHELL.to_owned())])
            .collect())
    }

    /// `None` when `subject` asks for nothing that needs trust.
    pub(crate) fn consent(&self, subject: &Subject) -> Result<Option<Consent>, Error> {
        let members = self.contracts.iter().map(|contract| contract.member.clone()).collect();
        let mut record = Trusted {
            subject: subject.clone(),
            members,
            grants: Vec::new(),
            fingerprints: Vec::new(),
        };
        let mut ways = Vec::new();
        for ask in self.ways_to_ask(subject)? {
            let plan = self.plan(&ask)?;
            let derived = derive(&plan, &self.operator, &self.host);
            let asked = plan.nodes.iter().zip(&derived).flat_map(|(node, derived)| {
                derived
                    .objections
                    .needs_trust
                    .iter()
                    .map(|ask| format!("{}: {}", node.label(), ask.value))
            });
            let asked: Vec<_> = asked.collect();
            let fingerprint = Trust::fingerprint(&plan, &derived);
            if plan.subject == *subject
                && !asked.is_empty()
                && !record.fingerprints.contains(&fingerprint)
            {
                record.grants.extend(asked);
                record.fingerprints.push(fingerprint);
                ways.push((plan, derived));
            }
        }
        record.grants.sort();
        record.grants.dedup();
        let given = self.trust.of(subject).contains(&record);
        Ok((!ways.is_empty()).then_some(Consent { ways, record, given }))
    }

    /// The caller's flags change the closure, so trust is given to each closure that they can make.
    fn ways_to_ask(&self, subject: &Subject) -> Result<Vec<Ask>, Error> {
        let mut requests = Vec::new();
        for skip_deps in [false, true] {
            for mode in [None, Some(Backend::Native)] {
                requests.extend([Lane::Human, Lane::Agent].map(|lane| Request {
                    mode,
                    skip_deps,
                    ..Request::new(lane)
                }));
            }
        }
        let requests = requests.into_iter();
        Ok(match subject {
            Subject::Task(name) => {
                requests.map(|request| Ask::Task(name.clone(), request)).collect()
            }
            Subject::Workflow(name) => {
                // As the default, a workflow may have a setup that it lacks when it is named.
                let has_default = self
                    .plan(&Ask::Workflow(None, Request::new(Lane::Human)))
                    .is_ok_and(|plan| plan.subject == *subject);
                let named = (!has_default || self.contract()?.workflow(name).is_some())
                    .then(|| Some(name.clone()));
                let names: Vec<_> = named.into_iter().chain(has_default.then_some(None)).collect();
                requests
                    .flat_map(|request| {
                        names.iter().map(move |name| Ask::Workflow(name.clone(), request.clone()))
                    })
                    .collect()
            }
            Subject::Command(name) => {
                vec![Ask::Command {
                    argv: vec![name.into()],
                    lane: Lane::Agent,
                    flags: Box::<SandboxKeys>::default(),
                }]
            }
        })
    }

    /// Stores `records` in place of any earlier consent to the same subjects.
    pub(crate) fn grant_trust(&self, records: Vec<Trusted>) -> Result<(), Error> {
        Ok(self.trust.store(&self.host, &self.workspace, records)?)
    }
}
