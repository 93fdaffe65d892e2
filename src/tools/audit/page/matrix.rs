//! Which task holds which resource.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::admit::policy::BuiltIn;
use crate::admit::policy::{Access, Origin};
use crate::contract::Git;
use crate::contract::plan::NodeId;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::reach::{EffectiveAccess, is_open};

/// Resources past this many are listed in each row's last cell, which keeps the page's size linear and
/// its width within 1,280 pixels.
const MAX_COLUMNS: usize = 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Group {
    Network,
    Secret,
    Host,
    Env,
    Write,
    Read,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Resource {
    group: Group,
    name: String,
}

/// How much a holding matters, as a class of the page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Plain,
    Wide,
    Grave,
}

pub struct Matrix {
    /// Each group's title, and how many columns it spans.
    pub groups: Vec<(&'static str, usize)>,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

pub struct Column {
    pub name: String,
    pub starts_group: bool,
}

pub struct Row {
    pub id: NodeId,
    /// For each column, the class of its mark, or nothing.
    pub cells: Vec<&'static str>,
    pub more: Vec<String>,
}

impl Matrix {
    pub fn has_more(&self) -> bool {
        self.rows.iter().any(|row| !row.more.is_empty())
    }

    /// Whether the columns' names fit side by side, and need not be turned on end.
    pub fn is_roomy(&self) -> bool {
        self.columns.iter().map(|column| column.name.len() + 3).sum::<usize>() <= 70
    }

    pub fn of(analysis: &ContractAnalysis, nodes: &[NodeId]) -> Self {
        let held: Vec<_> = nodes.iter().map(|id| holdings(analysis, *id)).collect();
        let mut ranks = HashMap::<_, (Weight, usize)>::new();
        for (resource, weight) in held.iter().flatten() {
            let (worst, holders) = ranks.entry(resource).or_insert((*weight, 0));
            (*worst, *holders) = (*weight.max(worst), *holders + 1);
        }
        let mut chosen: Vec<_> = ranks.keys().copied().collect();
        // Paths get the columns that the rest leaves. One that a single task holds reads as well in its row.
        let is_path = |it: &Resource| it.group >= Group::Env;
        chosen.sort_by_key(|it| (is_path(it), Reverse(ranks[it]), *it));
        let crowded = chosen.len() > MAX_COLUMNS;
        chosen.retain(|it| !crowded || !is_path(it) || ranks[it] > (Weight::Plain, 1));
        chosen.truncate(MAX_COLUMNS);
        chosen.sort_by_key(|it| (it.group, it.name != WORKSPACE, &it.name));

        let row = |(id, held): (&NodeId, &BTreeMap<Resource, Weight>)| {
            let mark = |weight: &Weight| ["plain", "wide", "grave"][*weight as usize];
            let more = held.keys().filter(|it| !chosen.contains(it));
            Row {
                id: *id,
                cells: chosen.iter().map(|it| held.get(it).map_or("", mark)).collect(),
                more: more
                    .map(|it| format!("{} {}", it.group.title().to_lowercase(), it.name))
                    .collect(),
            }
        };
        let groups = || chosen.chunk_by(|a, b| a.group == b.group);
        let column = |(index, it): (usize, &&Resource)| Column {
            name: it.name.clone(),
            starts_group: index == 0,
        };
        Self {
            groups: groups().map(|alike| (alike[0].group.title(), alike.len())).collect(),
            columns: groups().flat_map(|alike| alike.iter().enumerate().map(column)).collect(),
            rows: nodes.iter().zip(&held).map(row).collect(),
        }
    }
}

impl Group {
    fn title(self) -> &'static str {
        ["Network", "Secrets", "Host", "Env", "Write", "Read"][self as usize]
    }
}

const WORKSPACE: &str = "the workspace";

fn holdings(analysis: &ContractAnalysis, id: NodeId) -> BTreeMap<Resource, Weight> {
    let (grants, mut held) = (analysis.grants(id), BTreeMap::new());
    if analysis.node(id).commands.is_empty() && id != analysis.whole.shell {
        return held;
    }
    let secrets: std::collections::HashSet<_> =
        analysis.secrets(id).into_iter().map(|it| it.name).collect();
    let mut hold = |group, name: String, weight| {
        let (group, weight) =
            if secrets.contains(&name) { (Group::Secret, Weight::Grave) } else { (group, weight) };
        held.insert(Resource { group, name }, weight);
    };
    let wide_if = |wide| if wide { Weight::Wide } else { Weight::Plain };
    if grants.unconfined {
        hold(Group::Host, "no sandbox".to_owned(), Weight::Grave);
        return held;
    }
    let workspace = analysis.workspace();
    let rules = grants
        .paths
        .without_denials()
        .filter(|rule| rule.origin != Origin::BuiltIn(BuiltIn::Outputs));
    for rule in rules.filter(|rule| rule.access >= Access::Read) {
        let (outside, name) = (!rule.path.starts_with(workspace), analysis.shown(&rule.path));
        match (analysis.reach(grants, &rule.path), rule.path == workspace) {
            (EffectiveAccess::Write, true) => {
                hold(Group::Write, WORKSPACE.to_owned(), Weight::Plain)
            }
            (EffectiveAccess::Write, false) => hold(Group::Write, name, wide_if(outside)),
            (EffectiveAccess::Read, false) => hold(Group::Read, name, wide_if(outside)),
            _ => {}
        }
    }
    for to in &grants.network {
        hold(Group::Network, to.value.to_string(), wide_if(is_open(&to.value)));
    }
    for name in &grants.env {
        hold(Group::Env, name.value.clone(), Weight::Plain);
    }
    for secret in &grants.secrets {
        hold(Group::Secret, secret.value.to_string(), Weight::Plain);
    }
    for path in grants.sockets.iter().chain(&grants.devices) {
        hold(Group::Host, analysis.shown(&path.value), Weight::Wide);
    }
    for port in &grants.listen {
        hold(Group::Host, format!("listen :{}", port.value), Weight::Plain);
    }
    if grants.git == Git::Commit {
        hold(Group::Write, "git commits".to_owned(), Weight::Plain);
    }
    held
}
