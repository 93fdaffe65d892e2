//! The plan of `up`.

use std::borrow::Cow;

use super::build::{Builder, Part};
use super::{Lane, Plan, Request, Subject, UsageError};
use crate::contract::{Contract, Workflow};

/// The workflow of this name, or the default one. Its roots are, in order: preconditions, prepare,
/// setup, services, the run task and its readiness.
pub fn workflow(
    contract: &Contract,
    name: Option<&str>,
    request: &Request,
) -> Result<Plan, UsageError> {
    let workflow = choose(contract, name)?;
    let profile = workflow.profile.map(|id| &contract.env.profiles[id]);
    let mut builder = Builder::new(contract, request.lane, profile);
    let task = |builder: &mut Builder, id: &Option<crate::contract::Ref>| {
        id.as_ref().map(|id| builder.root(id.value, request.mode))
    };
    let mut roots: Vec<_> = preconditions(contract).map(|id| builder.id(Part::Check(id))).collect();
    roots.extend(workflow.action.as_ref().map(|body| builder.add(builder.action_node(body))));
    roots.extend(task(&mut builder, &workflow.prepare));
    roots.extend(task(&mut builder, &workflow.setup));
    roots.extend(workflow.services.iter().map(|id| builder.id(Part::Service(id.value))));
    let run = task(&mut builder, &workflow.run);
    roots.extend(run);
    roots.extend(workflow.checks.iter().map(|id| builder.id(Part::Check(id.value))));
    for (name, asked) in &workflow.probes {
        let node =
            asked.address.at.as_ref().map(|at| builder.check_node(name, at, None, Some(asked)));
        roots.extend(node.map(|node| builder.add(node)));
    }
    roots.extend(task(&mut builder, &workflow.attach));
    let mut plan = builder.finish(Subject::Workflow(workflow.name.clone()), roots);
    plan.attaches = workflow.attach.is_some();
    plan.nodes.iter_mut().for_each(|node| node.narrow(&workflow.boundary, contract, request.lane));
    if let Some(&first) = run.as_ref().or(plan.roots.first()) {
        let profile = profile.iter().flat_map(|profile| &profile.unsupported);
        plan.nodes[first].unsupported.extend(workflow.unsupported.iter().chain(profile).cloned());
    }
    plan.usage_error = plan.missing_input();
    Ok(plan)
}

pub(super) fn choose<'a>(
    contract: &'a Contract,
    name: Option<&str>,
) -> Result<Cow<'a, Workflow>, UsageError> {
    let workflows = &contract.workflows;
    if let Some(name) = name {
        let names = workflows.iter().map(|workflow| workflow.name.as_str());
        let id =
            contract.workflow(name).ok_or_else(|| UsageError::unknown("workflow", name, names))?;
        return Ok(Cow::Borrowed(&workflows[id]));
    }
    let mut workflow = match (contract.default_workflow, &workflows[..]) {
        (Some(id), _) => workflows[id].clone(),
        (None, [only]) => only.clone(),
        (None, []) => {
            let required =
                (0..contract.services.len()).filter(|id| contract.services[*id].required);
            let (run, services) =
                (contract.agent.default_task.clone(), required.map(Into::into).collect());
            Workflow { name: "default".to_owned(), run, services, ..Workflow::default() }
        }
        (None, _) => return Err(UsageError::NoWorkflow),
    };
    workflow.setup = workflow.setup.or(contract.task("setup").map(Into::into));
    if workflows.is_empty() && workflow.setup.is_none() && workflow.run.is_none() {
        return Err(UsageError::NoWorkflow);
    }
    Ok(Cow::Owned(workflow))
}

/// One plan for each check that `up` starts with.
pub fn each_precondition(contract: &Contract) -> impl Iterator<Item = Plan> {
    preconditions(contract).map(|id| {
        let mut builder = Builder::new(contract, Lane::Human, None);
        let root = builder.id(Part::Check(id));
        builder.finish(Subject::Command(contract.checks[id].name.clone()), vec![root])
    })
}

/// The precondition checks that no task or workflow names for itself.
pub(super) fn preconditions(contract: &Contract) -> impl Iterator<Item = usize> {
    let mut named = vec![false; contract.checks.len()];
    let by_tasks = contract.tasks.iter().flat_map(|task| {
        task.when.iter().chain(task.branches().flat_map(|branch| &branch.required_checks))
    });
    let by_workflows = contract.workflows.iter().flat_map(|workflow| &workflow.checks);
    by_tasks.chain(by_workflows).for_each(|id| named[id.value] = true);
    (0..named.len()).filter(move |id| contract.checks[*id].precondition && !named[*id])
}
