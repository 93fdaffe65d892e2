//! What a contract allows and checks, found as a run would find it: each request is planned and put
//! to the gate, and the rule tree is asked about path after path. Nothing of `diff` or the audit is used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::model::Wording;
use crate::admit::gate::{Gate, Reason};
use crate::admit::policy::{AccessKind, Grants, Operator, Trust, absolute, derive};
use crate::contract::plan::{self, Command, EdgeKind, Lane, NodeKind, Plan, Request};
use crate::contract::{Canary, Contract, Destination, Git, SandboxKeys};
use crate::host::Host;

const PATHS: &str = "x k.pem b a a/x a/k.pem a/b a/b/x a/b/k.pem a/d/k.pem a/d/b/x c c/x c/k.pem c/b \
    dist/x dist/k.pem dist/b .env .github/workflows/x ~/x ~/x/y";
const HOSTS: &str =
    "x.h.test:80 x.h.test:443 x.h.test:22 z.h.test:443 y.test:443 o.test:1 localhost:80";

type Facts = BTreeSet<String>;

/// Of one task, workflow or shell.
#[derive(Default)]
pub struct Seen {
    admits: Facts,
    /// What its own commands can do, and what those of its whole closure can.
    own: Facts,
    closure: Facts,
    guards: Facts,
    /// The commands up to and with its own, if it holds a secret.
    before_secret: Option<Facts>,
}

/// By the model's ids.
pub fn observe(contract: &Contract, host: &Host, wording: &Wording) -> BTreeMap<String, Seen> {
    let (operator, trust) = (Operator::default(), Trust::default());
    let mut all = BTreeMap::<String, Seen>::new();
    for lane in [Lane::Human, Lane::Agent] {
        let request = &Request::new(lane);
        let tasks =
            contract.tasks.iter().map(|it| (&*it.name, plan::task(contract, &it.name, request)));
        let workflows = contract
            .workflows
            .iter()
            .map(|it| (&*it.name, plan::workflow(contract, Some(&it.name), request)));
        let (any, flags) = (Command::new(["any"], Path::new("")), SandboxKeys::default());
        let shell = plan::command(Some(contract), &contract.workspace, lane, any, flags);
        let shell = (lane == Lane::Agent).then_some(("shell", Ok(shell)));
        for (name, plan) in tasks.chain(workflows).chain(shell) {
            let (plan, seen) = (plan.unwrap(), all.entry(wording.id(name)).or_default());
            let is_workflow = contract.workflow(name).is_some();
            let refusal = Gate::plain(host, &operator, &trust).admit(plan.clone()).err();
            match refusal.filter(|it| it.reason_family != Reason::AboveCeiling) {
                Some(it) if it.approvers.is_empty() => {
                    let is_prohibited =
                        it.reason_family == Reason::Prohibited && it.closure_path.len() == 1;
                    seen.guards
                        .extend((is_prohibited && !is_workflow).then(|| "prohibited".to_owned()));
                    continue;
                }
                Some(it) => {
                    // A signer must be in every group, so each other set of groups is one more way in.
                    let sets = [&["leads"][..], &["owners"], &["leads", "owners"]].into_iter();
                    let enough =
                        sets.filter(|set| it.approvers.iter().all(|group| set.contains(&&**group)));
                    seen.admits.extend(enough.map(|set| format!("agents approved by {set:?}")));
                }
                // A workflow offers an agent no more than its tasks do.
                None if lane == Lane::Agent && !is_workflow => {
                    let sets = [&["leads"][..], &["owners"], &["leads", "owners"], &[]];
                    seen.admits.extend(sets.map(|set| format!("agents approved by {set:?}")));
                }
                None => {}
            }
            look(&plan, host, wording, is_workflow, seen);
        }
    }
    for canary in &contract.agent.refusal_canaries {
        let (owner, what) = match &canary.value {
            Canary::Task(name) | Canary::Workflow(name) => (wording.id(name), "canary".to_owned()),
            Canary::Effect(effect) => ("shell".to_owned(), effect.to_string()),
        };
        all.get_mut(&owner).unwrap().guards.insert(what);
    }
    for probe in &contract.probes {
        let owner = probe.task.as_ref().map_or("shell".to_owned(), |name| wording.id(name));
        all.get_mut(&owner).unwrap().guards.insert(format!("probe {:?}", probe.command.argv));
    }
    all
}

fn look(plan: &Plan, host: &Host, wording: &Wording, is_workflow: bool, seen: &mut Seen) {
    let derived = derive(plan, &Operator::default(), host);
    for (id, node) in plan.nodes.iter().enumerate().filter(|(_, node)| !node.commands.is_empty()) {
        let grants = &derived[id].grants;
        let can = powers(grants, &plan.workspace, host).map(|it| format!("{:?} {it}", plan.lane));
        let can: Vec<_> = can.collect();
        let is_root = !is_workflow && plan.roots == [id];
        if is_root {
            seen.own.extend(can.iter().cloned());
            let minutes = grants.limits.timeout.map_or(u64::MAX, |time| time.as_secs() / 60);
            seen.own.extend(
                [1, 60]
                    .into_iter()
                    .filter(|it| minutes > *it)
                    .map(|it| format!("{:?} over {it}m", plan.lane)),
            );
        }
        seen.closure.extend(can);
        if plan.lane == Lane::Agent {
            continue;
        }
        if node.kind == NodeKind::Check {
            let check = format!("{} {:?}", wording.id(&node.name), node.commands[0].argv);
            seen.guards.extend((!node.advisory).then(|| format!("{check} as an error")));
            seen.guards.insert(check);
        }
        if is_root && !(grants.env.is_empty() && grants.secrets.is_empty()) {
            let is_first = |kind| !matches!(kind, EdgeKind::AfterSuccess | EdgeKind::AfterAlways);
            let mut pending: Vec<_> = node.edges.iter().filter(|it| is_first(it.kind)).collect();
            let before = seen.before_secret.insert([format!("{:?}", node.commands[0].argv)].into());
            while let Some(edge) = pending.pop() {
                before
                    .extend(plan.nodes[edge.to].commands.iter().map(|it| format!("{:?}", it.argv)));
                pending.extend(&plan.nodes[edge.to].edges);
            }
        }
    }
}

fn powers(grants: &Grants, workspace: &Path, host: &Host) -> impl Iterator<Item = String> {
    let paths =
        PATHS.split_whitespace().flat_map(|it| [(it, AccessKind::Read), (it, AccessKind::Write)]);
    let paths = paths.filter(|(it, kind)| {
        grants.paths.allows(&absolute(it.as_ref(), workspace, &host.home), *kind)
    });
    let hosts = || HOSTS.split(' ').map(|it| it.parse::<Destination>().unwrap());
    let reached = |to: &Destination| grants.network.iter().any(|it| it.value.covers(to));
    let lent = hosts().filter(|to| grants.secrets.iter().any(|it| it.value.to.covers(to)));
    (paths.map(|(it, kind)| format!("{kind:?} {it}")))
        .chain(hosts().filter(reached).map(|to| format!("connect {to}")))
        .chain(lent.map(|to| format!("secret for {to}")))
        .chain(grants.env.iter().map(|it| format!("env {}", it.value)))
        .chain((grants.git == Git::Commit).then(|| "commit".to_owned()))
        .collect::<Vec<_>>()
        .into_iter()
}

/// The kind of the first thing that `new` allows more or checks less, and what it is.
pub fn wider(
    old: &BTreeMap<String, Seen>,
    new: &BTreeMap<String, Seen>,
) -> Option<(&'static str, String)> {
    new.iter().find_map(|(id, now)| {
        let more =
            |kind, a: &Facts, b: &Facts| Some((kind, format!("{id}: {}", a.difference(b).next()?)));
        // What agents could not start is compared for people, and for agents by the gate.
        let comparable = |facts: &Facts, was: &Facts| -> Facts {
            let had_agents = was.iter().any(|it| it.starts_with("Agent"));
            facts.iter().filter(|it| had_agents || !it.starts_with("Agent")).cloned().collect()
        };
        let Some(was) = old.get(id) else {
            let plain = &old["plain"].own;
            return more("gate", &now.admits, &Facts::new()).or(more(
                "grants",
                &comparable(&now.own, plain),
                plain,
            ));
        };
        let had_commands = !was.own.is_empty();
        let secret = was.before_secret.as_ref().zip(now.before_secret.as_ref());
        more("gate", &now.admits, &was.admits)
            .or(more("grants", &comparable(&now.own, &was.own), &was.own).filter(|_| had_commands))
            .or(more("closure", &comparable(&now.closure, &was.closure), &was.closure))
            .or(more("guards", &was.guards, &now.guards))
            .or(secret.and_then(|(was, now)| more("secret", was, now).or(more("secret", now, was))))
    })
}
