//! Tasks that are valid, and that the gate or this host would still refuse.

use super::{Category, HostReport, Look, Severity};
use crate::admit::gate::{Reason, command_line};
use crate::contract::plan::{self, Lane};
use crate::contract::{Contract, Safety};
use crate::guarantee::Guarantee;
use crate::project::{Error, Project};
use crate::report::count;

/// How many of the tasks that need a network are named.
const MAX_NAMED: usize = 6;

pub struct BlockedTasks {
    pub summary: String,
    /// The command that shows the refusal.
    pub show: String,
    needs_trust: bool,
    is_declared_safe: bool,
}

pub fn obstructed(project: &Project) -> Result<Vec<BlockedTasks>, Error> {
    let (human, agent) = (project.check_all(Lane::Human)?, project.check_all(Lane::Agent)?);
    let tasks = project.contract()?.tasks.iter().zip(human).zip(agent);
    let tasks = tasks.filter_map(|((task, human), agent)| {
        let is_declared_safe = task.safety == Safety::Declared;
        let agent = if is_declared_safe { agent.as_ref().copied() } else { None };
        let (why, lane) = match (human, agent) {
            (Some(Reason::AboveCeiling), _) => ("needs the operator's consent", None),
            (Some(Reason::Unsupported), _) => ("needs something that Pinfold does not run", None),
            (Some(_), _) => ("is denied by policy", None),
            (None, Some(_)) => ("is declared safe, but agents are refused it", Some("--agent")),
            (None, None) => return None,
        };
        Some(BlockedTasks {
            summary: format!("`{}` {why} ({})", task.name, task.at),
            show: command_line(["run", &task.name, "--dry-run"].into_iter().chain(lane)),
            needs_trust: human == Some(Reason::AboveCeiling),
            is_declared_safe,
        })
    });
    Ok(tasks.collect())
}

pub(super) fn looks(
    project: &Project,
    contract: &Contract,
    host: &HostReport,
) -> Result<Vec<Look>, Error> {
    let obstructed = obstructed(project)?;
    let admitted = contract.tasks.len() - obstructed.len();
    let all = count(contract.tasks.len(), "task");
    let mut looks =
        vec![Ok(Category::Trust.ready(format_args!("the gate admits {admitted} of {all}")))];
    let flags = project.flags();
    let trust = command_line(["trust"].into_iter().chain(flags.iter().map(String::as_str)));
    looks.extend(obstructed.into_iter().map(|task| {
        let severity = Severity::of_required(task.is_declared_safe);
        Err(if task.needs_trust {
            Category::Trust.finding(severity, task.summary, format_args!("run `{trust}`"))
        } else {
            Category::Contract.finding(
                severity,
                task.summary,
                format_args!("remove what `{}` shows", task.show),
            )
        })
    }));
    if !host.has_loopback && !project.operator().waived.contains(&Guarantee::Network) {
        looks.extend(without_network(contract, host));
    }
    Ok(looks)
}

fn without_network(contract: &Contract, host: &HostReport) -> Option<Look> {
    let nodes = plan::every_task(contract, Lane::Human).nodes;
    let online = nodes.iter().filter(|node| {
        let keys = &node.sandbox;
        let is_listed = keys.network.iter().flatten().next().is_some()
            || keys.listen.iter().flatten().next().is_some();
        keys.off.is_none() && (is_listed || node.server.is_some())
    });
    let names: Vec<_> = online.map(|node| format!("`{}`", node.label())).collect();
    (!names.is_empty()).then(|| {
        let named = names[..names.len().min(MAX_NAMED)].join(", ");
        let all = count(names.len(), "task");
        Err(Category::Host.finding(
            Severity::Error,
            format_args!("this host cannot give `network` to {all} with hosts or ports: {named}"),
            format_args!("{}; or open the whole network to them with `--waive network`", host.fix),
        ))
    })
}
