//! `--dry-run`: the gate's answer, and what each task would be granted.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::{Text, refusal, word};
use crate::admit::gate::{Admitted, Refusal, quoted};
use crate::admit::policy::BuiltIn;
use crate::admit::policy::{Access, Derived, Granted, Grants, Origin};
use crate::contract::plan::{EdgeKind, Lane, Node, NodeKind, Plan, Subject};
use crate::contract::{Command, Git};
use crate::receipt::Receipt;

#[derive(Serialize)]
pub struct Preview<'a> {
    ok: bool,
    status: &'static str,
    dry_run: bool,
    execution_started: bool,
    subject: &'a Subject,
    lane: Lane,
    workspace: &'a str,
    contract_snapshot_hash: &'a Option<String>,
    refusal: Option<&'a Refusal>,
    /// The requested task first.
    plan: Vec<Planned>,
}

#[derive(Serialize)]
struct Planned {
    task: String,
    kind: NodeKind,
    commands: Vec<String>,
    edges: BTreeMap<EdgeKind, Vec<String>>,
    grants: BTreeMap<Cow<'static, str>, Vec<String>>,
}

impl<'a> Preview<'a> {
    pub fn new(blank: &'a Receipt, judged: Result<&Admitted, &'a Refusal>) -> Self {
        let planned = |admitted: &Admitted| {
            let nodes = admitted.plan().nodes.iter().zip(admitted.permits());
            nodes.map(|(node, grants)| Planned::new(admitted.plan(), node, grants)).collect()
        };
        Self {
            ok: judged.is_ok(),
            status: if judged.is_ok() { "admitted" } else { "blocked" },
            dry_run: true,
            execution_started: false,
            subject: &blank.subject,
            lane: blank.lane,
            workspace: &blank.workspace,
            contract_snapshot_hash: &blank.contract_snapshot_hash,
            refusal: judged.err(),
            plan: judged.map(planned).unwrap_or_default(),
        }
    }

    pub fn text(&self) -> Text {
        if let Some(refused) = self.refusal {
            return refusal(self.subject, refused);
        }
        let (name, lane) = (self.subject.name(), word(self.lane));
        let mut text =
            Text::of(format_args!("`{name}` is admitted on the {lane} lane. Nothing ran."));
        for Planned { task, commands, edges, grants, .. } in &self.plan {
            text.line("").line(task);
            text.each("  $ ", commands.iter().flat_map(|command| command.lines()));
            let edges = edges.iter().map(|(kind, to)| [word(kind), to.join(", ")]);
            text.table(
                "  ",
                edges.chain(grants.iter().map(|(key, list)| [key.to_string(), list.join(", ")])),
            );
        }
        text
    }
}

impl Planned {
    fn new(plan: &Plan, node: &Node, grants: &Grants) -> Self {
        let mut edges = BTreeMap::<_, Vec<_>>::new();
        node.edges
            .iter()
            .for_each(|edge| edges.entry(edge.kind).or_default().push(plan.nodes[edge.to].label()));
        let grants = if node.commands.is_empty() {
            BTreeMap::new()
        } else {
            self::grants(grants, &plan.workspace)
        };
        Self {
            task: node.label(),
            kind: node.kind,
            commands: node.commands.iter().map(words).collect(),
            edges,
            grants,
        }
    }
}

/// Each task with its commands and grants, as `--dry-run --json` lists them.
pub fn closure(plan: &Plan, derived: &[Derived]) -> serde_json::Value {
    let nodes = plan.nodes.iter().zip(derived);
    serde_json::json!(Vec::from_iter(nodes.map(|(node, it)| Planned::new(plan, node, &it.grants))))
}

/// A command as its author would write it.
pub fn words(command: &Command) -> String {
    let words: Vec<_> = command.argv.iter().map(|word| word.to_string_lossy()).collect();
    command.shell_text().map_or_else(|| quoted(words.iter().map(|word| &**word)), str::to_owned)
}

/// A path as a contract would name it.
pub fn shown_path(path: &Path, workspace: &Path) -> String {
    match path.strip_prefix(workspace) {
        Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
        other => other.unwrap_or(path).display().to_string(),
    }
}

/// Grants by key, without the protections that every task has.
pub fn grants(grants: &Grants, workspace: &Path) -> BTreeMap<Cow<'static, str>, Vec<String>> {
    fn all<T>(list: &[Granted<T>], show: impl Fn(&T) -> String) -> Vec<String> {
        list.iter().map(|entry| show(&entry.value)).collect()
    }
    if grants.unconfined {
        return [("sandbox".into(), vec!["off".to_owned()])].into();
    }
    let shown = |path: &Path| shown_path(path, workspace);
    let mut listed = BTreeMap::from([
        ("network", all(&grants.network, ToString::to_string)),
        ("listen", all(&grants.listen, ToString::to_string)),
        ("sockets", all(&grants.sockets, |path| shown(path))),
        ("devices", all(&grants.devices, |path| shown(path))),
        ("env", all(&grants.env, Clone::clone)),
        ("secrets", all(&grants.secrets, ToString::to_string)),
        ("git", Vec::from_iter((grants.git == Git::Commit).then(|| word(grants.git)))),
    ]);
    let patterns = grants.paths.names().patterns().iter().map(|pattern| &pattern.rule);
    let rules = grants.paths.all().iter().chain(patterns);
    for rule in rules.filter(|rule| rule.origin != Origin::BuiltIn(BuiltIn::Protected)) {
        let key = match rule.access {
            Access::Hide => "hide",
            Access::Protect => "protect",
            Access::Read => "read",
            Access::Write | Access::WriteIfExists => "write",
        };
        listed.entry(key).or_default().push(shown(&rule.path));
    }
    let stated = listed.into_iter().filter(|(_, list)| !list.is_empty());
    stated.map(|(key, list)| (key.into(), list)).collect()
}
