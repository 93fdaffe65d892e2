//! What one version of a contract allows that another did not.

mod approvals;
mod closure;
mod files;
mod grants;
mod guards;
mod nodes;
mod pairing;
mod recipe;
mod side;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use files::Files;
use serde::Serialize;
use side::Side;
pub use side::is_path;

use super::analysis::ContractAnalysis;
use super::prose::code;
use crate::contract::plan::NodeId;
use crate::contract::{Day, Location};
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
    /// Ids whose acceptance has run out.
    expired: Vec<String>,
    /// Old names, with the new. A policy that lists tasks by name does not follow them.
    renamed: BTreeMap<String, String>,
    /// What was not compared.
    notes: Vec<String>,
}

/// `ID`, or `ID@DAY` for one that holds through that day. An empty one accepts nothing.
#[derive(Clone)]
pub struct Acceptance {
    id: String,
    expires: Option<Day>,
}

impl FromStr for Acceptance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (id, day) = text.trim().split_once('@').unzip();
        let id = id.unwrap_or(text.trim()).to_owned();
        Ok(Self { id, expires: day.map(str::parse).transpose()? })
    }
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
    ContractAdded,
    CommandChanged,
    ClosureWidened,
    SuppressionAdded,
}

/// One widening of one node, or of the whole contract.
struct Change<'a> {
    kind: Kind,
    what: String,
    at: Option<&'a Location>,
    /// Another new node that an acceptance is bound to.
    about: Option<NodeId>,
}

impl<'a> Change<'a> {
    fn new(kind: Kind, what: impl Into<String>, at: Option<&'a Location>) -> Self {
        Self { kind, what: what.into(), at, about: None }
    }

    fn about(self, other: NodeId) -> Self {
        Self { about: Some(other), ..self }
    }
}

/// Changes, with those that differ only in their task taken together.
#[derive(Default)]
struct Changes {
    all: BTreeMap<(Kind, String), Touched>,
    renamed: BTreeMap<String, String>,
    notes: Vec<String>,
    /// The subdirectory whose contract is being compared.
    within: PathBuf,
}

struct Touched {
    at: Location,
    /// By name, with whatever else an acceptance is bound to.
    tasks: BTreeMap<String, String>,
}

impl Changes {
    fn add(&mut self, new: &ContractAnalysis, change: Change, task: Option<(String, String)>) {
        let mut at = new.place(change.at);
        at.file = self.qualified(&at.file).into();
        let task = task.map(|(name, bound)| (self.qualified(&name), bound));
        let first = || Touched { at, tasks: BTreeMap::new() };
        self.all.entry((change.kind, change.what)).or_insert_with(first).tasks.extend(task);
    }

    fn rename(&mut self, was: String, now: String) {
        self.renamed.insert(self.qualified(&was), self.qualified(&now));
    }

    fn qualified(&self, name: &str) -> String {
        if self.within == Path::new("") {
            name.to_owned()
        } else {
            format!("{}/{name}", self.within.display())
        }
    }
}

/// Compares two files, directories or git revisions. The machine's own policy and trust have no part
/// in it, so the answer is the same everywhere. Git runs in `warm`.
pub fn diff(
    host: &Host,
    selection: &Selection,
    names: [&str; 2],
    accepted: &[Acceptance],
    warm: Option<Warm>,
) -> Result<Difference, Error> {
    let [old, new] = side::open(host, selection, names, warm)?;
    let changes = compare(host, [&old, &new])?;
    let accepted = accepted.iter().filter(|it| !it.id.is_empty());
    let (expired, current): (Vec<_>, Vec<_>) =
        accepted.partition(|it| it.expires.is_some_and(Day::has_passed));
    let accepted: HashSet<_> = current.iter().map(|it| &it.id).collect();
    let widening = |((kind, what), Touched { at, tasks }): ((Kind, String), Touched)| {
        let bound = serde_json::to_vec(&(kind, &what, &tasks)).expect("these are plain data");
        let id = sha256(&bound)[..16].to_owned();
        let (what, tasks) = (super::tokens::masked(&what), tasks.into_keys().collect());
        Widening { accepted: accepted.contains(&id), id, kind, tasks, what, at }
    };
    let widenings: Vec<_> = changes.all.into_iter().map(widening).collect();
    let ids: HashSet<_> = widenings.iter().map(|it| &it.id).collect();
    Ok(Difference {
        version: super::VERSION,
        ok: widenings.iter().all(|it| it.accepted),
        old: names[0].to_owned(),
        new: names[1].to_owned(),
        unmatched: current.iter().map(|it| it.id.clone()).filter(|id| !ids.contains(id)).collect(),
        expired: expired.iter().map(|it| it.id.clone()).collect(),
        renamed: changes.renamed,
        notes: changes.notes,
        widenings,
    })
}

fn compare(host: &Host, sides @ [old, new]: [&Side; 2]) -> Result<Changes, Error> {
    let [before, after] = side::both([(old, new), (new, old)], |(side, other)| {
        side.analyses(&side.contracts, host, other)
    });
    let (before, after, files) = (before?, after?, Files::compare(sides)?);
    let by_member: BTreeMap<_, _> = before.iter().map(|old| (&old.contract.member, old)).collect();
    let former =
        |new: &ContractAnalysis| by_member.get(&new.contract.member).copied().unwrap_or(&before[0]);
    let mut changes = Changes::default();
    for new in &after {
        let moves = files.moves(sides, former(new), new);
        moves.into_iter().for_each(|change| changes.add(new, change, None));
    }
    nested(host, sides, &files, &after[0], &mut changes)?;
    sides.iter().flat_map(|side| &side.revision).for_each(Revision::close);
    after.iter().for_each(|new| nodes::compare(former(new), new, &mut changes));
    Ok(changes)
}

/// A contract in a subdirectory that is no member owes nothing to the one above it.
fn nested(
    host: &Host,
    [old, new]: [&Side; 2],
    files: &Files,
    root: &ContractAnalysis,
    changes: &mut Changes,
) -> Result<(), Error> {
    let members = |side: &Side| {
        HashSet::<_>::from_iter(side.contracts[1..].iter().map(|it| it.member.clone()))
    };
    let (were, are) = (members(old), members(new));
    let add = |changes: &mut Changes, file: &Path, how: &str| {
        let at = Location { file: file.to_string_lossy().into(), line: 1, column: 1 };
        let what = format!(
            "{} {how}, and takes this contract's place for whoever works there",
            code(file.display())
        );
        let task = (
            file.parent().unwrap_or(file).display().to_string(),
            new.digest(file).unwrap_or_default(),
        );
        changes.add(root, Change::new(Kind::ContractAdded, what, Some(&at)), Some(task));
    };
    for dir in were.difference(&are) {
        let mut files = crate::contract::FILE_NAMES.iter().map(|name| dir.join(name));
        if let Some(file) = files.find(|file| new.digest(file).is_some()) {
            add(changes, &file, "is no longer a member");
        }
    }
    for (file, existed) in &files.nested {
        let dir = file.parent().unwrap_or(file);
        if are.contains(dir) || were.contains(dir) || root.contract.member == dir {
            continue;
        }
        match (existed.then(|| old.nested(dir).ok()).flatten(), new.nested(dir)) {
            (Some(was), Ok(now)) if was.hash == now.hash => {}
            // What the contract extends is compared as a part of it.
            (Some(_), _) if root.contract.files.contains(file) => {}
            (Some(was), Ok(now)) => {
                let (was, now) = ([was], [now]);
                let (before, after) =
                    (old.analyses(&was, host, new)?, new.analyses(&now, host, old)?);
                changes.within = dir.to_owned();
                nodes::compare(&before[0], &after[0], changes);
                changes.within.clear();
            }
            (None, Ok(_)) => add(changes, file, "is new"),
            (_, Err(_)) if old.digest(file) == new.digest(file) => {}
            (_, Err(_)) => changes.notes.push(format!(
                "{} is no valid contract, so nothing runs under it",
                code(file.display())
            )),
        }
    }
    Ok(())
}
