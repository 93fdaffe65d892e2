//! The plan of `pinfold exec`.

use std::path::Path;

use super::{Command, Lane, Node, NodeKind, Plan, Safety, Subject};
use crate::contract::{Contract, SandboxKeys};

/// One command, with the operator's `flags` as its keys. A contract adds what it protects and
/// hides, and on the agent lane its `agent.sandbox`. `workspace` counts only without a contract.
pub fn command(
    contract: Option<&Contract>,
    workspace: &Path,
    lane: Lane,
    command: Command,
    flags: SandboxKeys,
) -> Plan {
    let name =
        command.argv.first().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default();
    let subject = Subject::Command(name.clone());
    let mut sandbox = SandboxKeys::default();
    let mut plan = match contract {
        None => Plan::new(subject, lane, workspace.to_owned()),
        Some(contract) => {
            if lane == Lane::Agent {
                sandbox = contract.agent.sandbox.clone();
            }
            add(&mut sandbox.protect, contract.sandbox.protect.clone());
            add(&mut sandbox.hide, contract.sandbox.hide.clone());
            Plan::under(contract, subject, lane)
        }
    };
    add(&mut sandbox.read, flags.read);
    add(&mut sandbox.write, flags.write);
    add(&mut sandbox.protect, flags.protect);
    add(&mut sandbox.hide, flags.hide);
    add(&mut sandbox.network, flags.network);
    add(&mut sandbox.listen, flags.listen);
    add(&mut sandbox.sockets, flags.sockets);
    add(&mut sandbox.devices, flags.devices);
    add(&mut sandbox.env, flags.env);
    add(&mut sandbox.secrets, flags.secrets);
    let scalars = SandboxKeys {
        off: flags.off,
        git: flags.git,
        limits: flags.limits,
        ..SandboxKeys::default()
    };
    plan.nodes.push(Node {
        name,
        kind: NodeKind::Command,
        safety: Safety::NotATask,
        commands: vec![command],
        sandbox: scalars.over(&sandbox),
        ..Node::default()
    });
    plan.roots.push(0);
    plan
}

fn add<T>(list: &mut Option<Vec<T>>, more: Option<Vec<T>>) {
    if let Some(more) = more {
        list.get_or_insert_default().extend(more);
    }
}
