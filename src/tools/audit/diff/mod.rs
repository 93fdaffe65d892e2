//! What one version of a contract allows that another did not.

mod grants;
mod nodes;
mod recipe;
mod side;
mod words;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
pub use side::is_path;

use super::analysis::ContractAnalysis;
use crate::contract::{Canary, Location};
use crate::digest::sha256;
use crate::host::Host;
use crate::project::{Error, Revision, Selection};
use crate::supervisor::Warm;

#[derive(Serialize)]
pub struct Difference {
    version: u32,
    /// Nothing is wider, but for what was accepted.
    pub ok: bool,
    old: String,
    new: String,
    widenings: Vec<Widening>,
    /// Ids that were accepted and match nothing.
    unmatched: Vec<String>,
}

#[derive(Serialize)]
struct Widening {
    /// A hash of the change and of the tasks that it touches, so acceptance is of exactly this.
    id: String,
    kind: Kind,
    tasks: Vec<String>,
    what: String,
    /// In the new version.
    #[serde(flatten)]
    at: Location,
    accepted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    NewlyReachable,
    GrantWidened,
    ProtectionRemoved,
    CanaryRemoved,
    CommandChanged,
    ClosureWidened,
    SuppressionAdded,
}

/// One widening of one node, or of the whole contract.
struct Change<'a> {
    kind: Kind,
    what: String,
    at: Option<&'a Location>,
}

impl<'a> Change<'a> {
    fn new(kind: Kind, what: impl Into<String>, at: Option<&'a Location>) -> Self {
        Self { kind, what: what.into(), at }
    }
}

/// Changes, with those that differ only in their task taken together.
#[derive(Default)]
struct Changes(BTreeMap<(Kind, String), Touched>);

struct Touched {
    at: Location,
    /// By name, with whatever else an acceptance is bound to.
    tasks: BTreeMap<String, String>,
}

impl Changes {
    fn add(&mut self, new: &ContractAnalysis, change: Change, task: Option<(String, String)>) {
        let first = || Touched { at: new.place(change.at), tasks: BTreeMap::new() };
        self.0.entry((change.kind, change.what)).or_insert_with(first).tasks.extend(task);
    }
}

/// Compares two files, directories or git revisions. The machine's own policy and trust have no part
/// in it, so the answer is the same everywhere. Git runs in `warm`.
pub fn diff(
    host: &Host,
    selection: &Selection,
    names: [&str; 2],
    accepted: &[String],
    warm: Option<Warm>,
) -> Result<Difference, Error> {
    let [old, new] = side::open(host, selection, names, warm)?;
    let [before, after] =
        side::both([(&old, &new), (&new, &old)], |(side, other)| side.analyses(host, other));
    [&old, &new].iter().flat_map(|side| &side.revision).for_each(Revision::close);
    let (before, after) = (before?, after?);
    let by_member: BTreeMap<_, _> = before.iter().map(|old| (&old.contract.member, old)).collect();
    let mut changes = Changes::default();
    for new in &after {
        let old = by_member.get(&new.contract.member).copied().unwrap_or(&before[0]);
        nodes::compare(old, new, &mut changes);
        of_the_contract(old, new).into_iter().for_each(|change| changes.add(new, change, None));
    }
    let widening = |((kind, what), Touched { at, tasks }): ((Kind, String), Touched)| {
        let bound = serde_json::to_vec(&(kind, &what, &tasks)).expect("these are plain data");
        let id = sha256(&bound)[..16].to_owned();
        Widening {
            accepted: accepted.contains(&id),
            id,
            kind,
            tasks: tasks.into_keys().collect(),
            what,
            at,
        }
    };
    let widenings: Vec<_> = changes.0.into_iter().map(widening).collect();
    let ids: HashSet<_> = widenings.iter().map(|it| &it.id).collect();
    Ok(Difference {
        version: super::VERSION,
        ok: widenings.iter().all(|it| it.accepted),
        old: names[0].to_owned(),
        new: names[1].to_owned(),
        unmatched: accepted.iter().filter(|id| !ids.contains(id)).cloned().collect(),
        widenings,
    })
}

fn of_the_contract<'a>(old: &ContractAnalysis, new: &'a ContractAnalysis) -> Vec<Change<'a>> {
    let (old, new) = (old.contract, new.contract);
    let words = |canary: &Canary| match canary {
        Canary::Task(name) => new.task(name).map(|_| format!("the task `{name}`")),
        Canary::Workflow(name) => new.workflow(name).map(|_| format!("the workflow `{name}`")),
        Canary::Effect(effect) => Some(format!("`{effect}`")),
    };
    let kept: HashSet<_> =
        new.agent.refusal_canaries.iter().filter_map(|it| words(&it.value)).collect();
    let lost = old.agent.refusal_canaries.iter().filter_map(|it| words(&it.value));
    let mut changes: Vec<_> = (lost.filter(|target| !kept.contains(target)))
        .map(|target| {
            Change::new(Kind::CanaryRemoved, format!("No canary watches {target} any more"), None)
        })
        .collect();

    let known: HashSet<_> = old.suppressions.iter().map(|it| &it.id.value).collect();
    for it in new.suppressions.iter().filter(|it| !known.contains(&it.id.value)) {
        let what = format!("The finding `{}` is suppressed: {}", it.id.value, it.reason);
        changes.push(Change::new(Kind::SuppressionAdded, what, it.id.at.as_ref()));
    }
    let stop = grants::raised("`stop_after`", old.agent.stop_after, new.agent.stop_after, |n| {
        n.to_string()
    });
    changes.extend(stop.map(|what| Change::new(Kind::ProtectionRemoved, what, None)));
    if old.crossing_authority.is_some() && new.crossing_authority.is_none() {
        let what = "Unsafe tasks no longer need a grant from the `crossing_authority`";
        changes.push(Change::new(Kind::ProtectionRemoved, what, None));
    }
    changes
}
