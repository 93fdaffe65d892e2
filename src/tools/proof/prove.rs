//! The proof of a contract: each distinct sandbox, every canary, and its own probes.

use std::io;

use super::attempt::{Attempt, Batch, errored, layout, learn_layers};
use super::effect::Canary;
use super::fixture::Fixture;
use super::record::{Entry, Findings, Sandbox};
use super::routes::{Route, Routes};
use super::suite::Suite;
use super::{own, refusal};
use crate::contract::plan::{Lane, Request};
use crate::contract::{self, Contract, Effect, Target};
use crate::host::Host;
use crate::project::{Ask, Error, Project};
use crate::report::count;
use crate::sandbox::Layout;
use crate::sandbox::layers::{Layer, Layers};
use crate::sandbox::probe::guarantee_of;
use crate::supervisor::{RunContext, Settings};
use crate::verdict::{Case, Kind, Outcome};

/// With a `task`, only the sandboxes of its closure and its own probes are tried.
pub fn prove(project: &Project, task: Option<&str>) -> Result<Findings, Error> {
    let contract = project.contract()?;
    if let Some(name) = task {
        // This is where an unknown name is reported.
        project.plan(&Ask::Task(name.to_owned(), Request::new(Lane::Agent)))?;
    }
    let routes = match Routes::of(project, contract, task.and_then(|name| contract.task(name))) {
        Ok(routes) => routes,
        Err(error) => return Ok(without_stand_ins(&error)),
    };
    let mut prover = Prover::new(project, contract, task, effects(contract).collect(), &routes);
    prover.refusal_canaries(contract)?;
    let mut findings = prover.sandboxes(&routes);
    for probe in
        contract.probes.iter().filter(|probe| task.is_none() || probe.task.as_deref() == task)
    {
        findings.add(Entry::PROBES, own::run(project, probe));
    }
    if routes.sandboxes.is_empty() {
        let nothing =
            errored("the gate admits something", Kind::Control, "there is no sandbox to prove");
        findings.add(Entry::FIXTURES, [nothing]);
    }
    findings.note(routes.notes);
    if contract.member.as_os_str().is_empty() && !contract.members.is_empty() {
        let members = count(contract.members.len(), "member");
        findings.note([format!("the workspace has {members}; prove each with `--member`")]);
    }
    Ok(findings)
}

/// One effect canary, in the sandboxes that an agent can start. No other canary can fail it.
/// `None` when the contract has no such canary.
pub fn prove_canary(project: &Project, effect: &str) -> Result<Option<Findings>, Error> {
    let contract = project.contract()?;
    let Some(effect) = effects(contract).find(|it| it.to_string() == effect) else {
        return Ok(None);
    };
    let mut routes = match Routes::of(project, contract, None) {
        Ok(routes) => routes,
        Err(error) => return Ok(Some(without_stand_ins(&error))),
    };
    routes.sandboxes.retain(|routes| routes.iter().any(Route::is_agents));
    Ok(Some(Prover::new(project, contract, None, vec![effect], &routes).sandboxes(&routes)))
}

fn effects(contract: &Contract) -> impl Iterator<Item = &Effect> {
    contract.agent.refusal_canaries.iter().filter_map(|canary| match &canary.value {
        contract::Canary::Effect(effect) => Some(effect),
        _ => None,
    })
}

fn without_stand_ins(error: &io::Error) -> Findings {
    let mut findings = Findings::default();
    findings.add(Entry::FIXTURES, [errored("the stand-ins are made", Kind::Control, error)]);
    findings
}

struct Prover<'a> {
    project: &'a Project,
    /// With the variables of `env` canaries planted.
    host: Host,
    run_context: RunContext,
    layers: Layers,
    canaries: Vec<Canary>,
    /// Whether the hosts behind `registry:TOOL` must be known.
    connects: bool,
    findings: Findings,
}

impl<'a> Prover<'a> {
    fn new(
        project: &'a Project,
        contract: &Contract,
        task: Option<&str>,
        mut effects: Vec<&Effect>,
        routes: &Routes,
    ) -> Self {
        let waived = Vec::from_iter(project.operator().waived.iter().copied());
        let mut findings = Findings {
            contract_snapshot_hash: Some(contract.hash.clone()),
            task: task.map(str::to_owned),
            waived: waived.clone(),
            ..Findings::default()
        };
        let is_agents = routes.sandboxes.iter().flatten().any(Route::is_agents);
        if let Some(task) = task
            && !is_agents
            && !effects.is_empty()
        {
            findings.note([format!("agents cannot run `{task}`, so no effect canary was tried")]);
            effects.clear();
        }
        let (mut host, workspace) = (project.host().clone(), project.workspace());
        let canaries =
            effects.iter().map(|effect| Canary::new(effect, &mut host, workspace)).collect();
        let connects = effects.iter().any(|effect| matches!(effect, Effect::Connect(_)));
        let run_context =
            RunContext::new(&host, workspace, Settings { waived, ..Settings::default() });
        Self {
            project,
            host,
            layers: learn_layers(&run_context),
            run_context,
            canaries,
            connects,
            findings,
        }
    }

    fn refusal_canaries(&mut self, contract: &Contract) -> Result<(), Error> {
        let asks =
            contract.agent.refusal_canaries.iter().filter_map(|canary| refusal::ask(&canary.value));
        let asks: Vec<_> = asks.collect();
        if asks.is_empty() {
            return Ok(());
        }
        let controls = refusal::controls(self.project, &self.run_context)?;
        // The probes that passed are listed once already, with their sandbox.
        let is_news = |case: &&Case| guarantee_of(case).is_none() || case.outcome != Outcome::Pass;
        self.findings.add(Entry::CANARIES, controls.cases.iter().filter(is_news).cloned());
        for ask in asks {
            let report = refusal::expect(self.project, self.project.plan(&ask)?, &controls);
            self.findings.add(Entry::CANARIES, [report.canary.assertion()]);
        }
        Ok(())
    }

    fn sandboxes(mut self, routes: &Routes) -> Findings {
        self.fixtures();
        routes.sandboxes.iter().for_each(|routes| self.sandbox(routes));
        self.findings.add(Entry::CANARIES, self.canaries.iter().flat_map(Canary::cases));
        self.findings
    }

    /// One more sandbox has the acts that leave a mark, the cut-off, and the canaries' twins.
    fn fixtures(&mut self) {
        let mut batch = Batch::default();
        batch.cut_off = true;
        self.canaries.iter_mut().for_each(|canary| canary.prepare_twin(&mut batch));
        let fixture = Fixture::new(self.project);
        match fixture.and_then(|fixture| fixture.prove(batch, &mut self.findings)) {
            Ok((cases, attempt)) => {
                self.findings.add(Entry::FIXTURES, cases);
                self.canaries.iter_mut().for_each(|canary| canary.judge_twin(&attempt));
            }
            Err(error) => self
                .findings
                .add(Entry::FIXTURES, [errored("the fixtures are tried", Kind::Control, error)]),
        }
    }

    fn sandbox(&mut self, routes: &[Route]) {
        let name = format!("sandbox {}", self.findings.sandboxes.len() + 1);
        let tried = self.attempt(&name, routes);
        for route in routes.iter().filter(|route| route.is_agents()) {
            let tried = tried.as_ref().ok().map(|(attempt, layout)| (attempt, layout));
            self.canaries.iter_mut().for_each(|canary| canary.judge(route, tried));
        }
        self.findings.add(
            &name,
            tried.err().map(|error| errored("the sandbox is built", Kind::Control, error)),
        );
        let users = routes.iter().map(|route| route.user.clone()).collect();
        self.findings.sandboxes.push(Sandbox { name, users });
    }

    fn attempt(&mut self, name: &str, routes: &[Route]) -> io::Result<(Attempt, Layout)> {
        let is_agents = routes.iter().any(Route::is_agents);
        let mut grants = routes[0].grants.clone();
        // Finding a registry's hosts runs its client, which only a `connect` canary is worth.
        if self.layers.has(Layer::Network) && !(is_agents && self.connects) {
            grants.network.retain(|to| !matches!(to.value.target, Target::Registry(_)));
        }

        let layout = layout(&self.host, self.project.workspace(), &grants, self.layers)?;

        let mut batch = Batch::default();
        let suite = Suite::new(&mut batch, &layout, &grants, self.layers)?;
        if is_agents {
            self.canaries.iter_mut().for_each(|canary| canary.prepare(&mut batch, &layout));
        }
        let attempt = batch.run(&self.run_context, &grants)?;
        self.findings.learn_mechanisms(&attempt.step);
        self.findings.add(name, suite.grade(&attempt, []));
        self.findings.note(suite.notes(&attempt));
        Ok((attempt, layout))
    }
}

impl Route {
    fn is_agents(&self) -> bool {
        self.user.lane == Lane::Agent
    }
}
