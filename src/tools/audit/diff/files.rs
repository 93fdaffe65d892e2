//! What the other files of the two versions change: a guarded file that has moved, and a contract in
//! a subdirectory, which governs whoever works there.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::side::Side;
use super::{Change, Kind};
use crate::admit::policy::{Grants, Origin};
use crate::contract::FILE_NAMES;
use crate::project::{Entry, Error};
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::prose::code;
use crate::tools::audit::reach::EffectiveAccess;

/// Git's trees can repeat one another, and so list more than any disk holds.
const MAX_ENTRIES: usize = 4_000_000;

/// Paths are relative to the workspace, and come with git's id where there is one.
#[derive(Default)]
pub struct Files {
    removed: Vec<(PathBuf, Option<String>)>,
    added: Vec<(PathBuf, Option<String>)>,
    /// The subdirectories whose contract may differ, and whether each had one.
    pub nested: Vec<(PathBuf, bool)>,
}

impl Files {
    /// Enters only directories that may differ.
    pub fn compare([old, new]: [&Side; 2]) -> Result<Self, Error> {
        let (mut files, mut entries) = (Self::default(), 0);
        let mut pending =
            Vec::from_iter(old.has_tree_beside(new).then(|| (PathBuf::new(), [true; 2])));
        while let Some((dir, [had, has])) = pending.pop() {
            let list = |side: &Side, other, exists| match exists {
                true => side.list(&dir, other),
                false => Ok(Some(Default::default())),
            };
            let (Some(before), Some(after)) = (list(old, new, had)?, list(new, old, has)?) else {
                continue;
            };
            entries += before.len() + after.len();
            if entries > MAX_ENTRIES {
                return Err(
                    new.fault(format!("over {MAX_ENTRIES} files would have to be compared"))
                );
            }
            let contracts = [&before, &after]
                .map(|all| FILE_NAMES.iter().find_map(|name| all.get_key_value(OsStr::new(name))));
            if let [was, Some((name, now))] = contracts
                && dir != Path::new("")
                && (now.id.is_none() || was != Some((name, now)))
            {
                files.nested.push((dir.join(name), was.is_some()));
            }
            for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
                let (was, now) = (before.get(name), after.get(name));
                if was == now && now.is_some_and(|it| it.id.is_some()) {
                    continue;
                }
                let are_dirs = [was, now].map(|it| it.is_some_and(|it| it.is_dir));
                if are_dirs != [false; 2] {
                    pending.push((dir.join(name), are_dirs));
                }
                let file = |it: Option<&Entry>| {
                    it.filter(|it| !it.is_dir).map(|it| (dir.join(name), it.id.clone()))
                };
                match (file(was), file(now)) {
                    (Some(was), None) => files.removed.push(was),
                    (None, Some(now)) => files.added.push(now),
                    _ => {}
                }
            }
        }
        Ok(files)
    }

    /// Files that a line hid or protected, and that turn up where it does not, under the same name
    /// or with the same content.
    pub fn moves<'a>(
        &self,
        sides: [&Side; 2],
        old: &ContractAnalysis,
        new: &'a ContractAnalysis,
    ) -> Vec<Change<'a>> {
        if self.removed.is_empty() || self.added.is_empty() {
            return Vec::new();
        }
        let (workspace, views) = (new.workspace(), views(old, new));
        let guarded = self.removed.iter().flat_map(|file| {
            let path = workspace.join(&file.0);
            views.iter().filter_map(move |view| Some((file, view, guard(view.0, &path)?)))
        });
        let guarded: Vec<_> = guarded.collect();
        if guarded.is_empty() {
            return Vec::new();
        }
        let has_ids = sides.iter().all(|side| side.revision.is_some());
        let marks = |side: &Side, (path, id): &(PathBuf, Option<String>)| {
            let content = if has_ids { id.clone() } else { side.digest(path) };
            let name = path.file_name().map(|name| format!("/{}", name.display()));
            content
                .filter(|it| !EMPTY.iter().any(|empty| it.starts_with(empty)))
                .into_iter()
                .chain(name)
        };
        let mut places = HashMap::<String, Vec<&Path>>::new();
        for file in &self.added {
            marks(sides[1], file).for_each(|mark| places.entry(mark).or_default().push(&file.0));
        }
        let (mut told, mut changes) = (HashSet::new(), Vec::new());
        for (file, (before, after), (rule, word)) in guarded {
            if told.contains(rule) {
                continue;
            }
            let was = old.reach(before, &workspace.join(&file.0));
            let mut found = marks(sides[0], file).filter_map(|mark| places.get(&mark)).flatten();
            let is_exposed = |to: &&&Path| {
                let to = workspace.join(to);
                was < EffectiveAccess::Write && new.reach(after, &to) > was
            };
            if let Some(to) = found.find(is_exposed) {
                let (rule_shown, from, to) =
                    (code(old.shown(rule)), code(file.0.display()), code(to.display()));
                let what = format!(
                    "What {rule_shown} kept {word} has moved out of it: {from} is now {to}"
                );
                changes.push(Change::new(Kind::ProtectionRemoved, what, None));
                told.insert(rule);
            }
        }
        changes
    }
}

/// How the ids of empty content begin: git's two, and its plain SHA-256.
const EMPTY: [&str; 3] = ["e69de29bb2d1", "473a0f4c3be8", "e3b0c44298fc"];

/// The old and the new grants under which files are judged: what tasks inherit on both lanes, the
/// shell's, and those of each task with restrictions of its own.
fn views<'a>(
    old: &'a ContractAnalysis,
    new: &'a ContractAnalysis,
) -> Vec<(&'a Grants, &'a Grants)> {
    let [was, now] = [old, new].map(|it| &it.whole);
    let mut views = vec![
        (old.grants(was.inherited), new.grants(now.inherited)),
        (&old.agent.derived[was.inherited].grants, &new.agent.derived[now.inherited].grants),
        (old.grants(was.shell), new.grants(now.shell)),
    ];
    let mut seen = HashSet::new();
    for (was, task) in old.contract.tasks.iter().enumerate() {
        let Some(keys) = &task.sandbox else { continue };
        let own = keys.hide.iter().chain(&keys.protect).flatten().map(|it| &it.value);
        let own = Vec::from_iter(own);
        if !own.is_empty() && seen.insert(own) {
            let id = new.contract.task(&task.name).unwrap_or(now.inherited);
            views.push((old.grants(was), new.grants(id)));
        }
    }
    views
}

/// The entry that hides or protects `path`, and which of the two it does.
fn guard<'a>(grants: &'a Grants, path: &Path) -> Option<(&'a Path, &'static str)> {
    let named = grants.paths.names().covering(path).into_iter().map(|(_, found)| found.rule);
    let rules = path.ancestors().flat_map(|above| grants.paths.at(above)).chain(named);
    let rules =
        rules.filter(|rule| !rule.access.grants() && matches!(rule.origin, Origin::Line(_)));
    let rule = rules.min_by_key(|rule| rule.access)?;
    let hides = rule.access == crate::admit::policy::Access::Hide;
    Some((&rule.path, if hides { "hidden" } else { "protected" }))
}
