//! The changes that a task was refused, in bounded space.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::admit::policy::{AccessKind, BuiltIn, Origin, PathRules, PathStatus};
use crate::receipt::{Denial, DenialKind, Operation, Step};
use crate::sandbox::Layout;
use crate::sandbox::broker::{Caller, Change};

const MAX_LISTED: usize = 256;

#[derive(Default)]
pub struct Denials {
    listed: Vec<Denial>,
    overflowed: bool,
    private: BTreeSet<PathBuf>,
}

impl Denials {
    /// `reason` is for a denial that no grant would lift.
    pub fn add(&mut self, path: &Path, change: &Change, caller: &Caller, reason: Option<String>) {
        let target = path.display().to_string();
        // Python caches what it imports, and `git status` refreshes the index, when they can.
        let incidental = super::git::only_refreshes(change, caller)
            || path.iter().any(|name| name == "__pycache__");
        if !is_news(&mut self.listed, &target, incidental) {
            return;
        } else if self.listed.len() == MAX_LISTED {
            self.overflowed = true;
            return;
        }
        let operation = match change {
            Change::Create { .. } | Change::Link { .. } => Operation::Create,
            Change::Write { .. } | Change::Metadata { .. } => Operation::Change,
            Change::Rename { to, .. } if path.starts_with(to.path) => Operation::Replace,
            Change::Remove { .. } | Change::Rename { .. } => Operation::Remove,
        };
        let (operation, program) = (Some(operation), caller.program());
        self.listed.push(Denial {
            operation,
            program,
            incidental,
            ..Denial::new(DenialKind::Write, target, reason)
        });
    }

    pub fn kept_private(&mut self, path: &Path) {
        if self.private.len() < MAX_LISTED {
            self.private.insert(path.to_owned());
        }
    }

    pub fn record(self, layout: &Layout, rules: &PathRules, step: &mut Step) {
        for denial in self.listed {
            if is_news(&mut step.denials, &denial.target, denial.incidental) {
                step.denials.push(denial);
            }
        }
        step.denials.iter_mut().for_each(|denial| name_rule(rules, denial));
        if self.overflowed {
            step.notes.push(format!("only the first {MAX_LISTED} denied writes are listed"));
        }
        for path in &self.private {
            let path = path.strip_prefix(&layout.workspace).unwrap_or(path).display();
            step.warnings.push(format!(
                "{path} is hidden, so what the task wrote there was its own and is gone; to keep it, list it under `effects.writes` (or pass `--write {path}`)"
            ));
        }
    }
}

/// Each target is listed once. An incidental denial gives way to one that is not.
fn is_news(listed: &mut Vec<Denial>, target: &str, incidental: bool) -> bool {
    listed.retain(|old| incidental || !old.incidental || old.target != target);
    listed.iter().all(|old| old.target != target)
}

fn name_rule(rules: &PathRules, denial: &mut Denial) {
    if denial.kind != DenialKind::Write || denial.reason.is_some() {
        return;
    }
    let path = Path::new(&denial.target);
    let decision = rules.decide(path, AccessKind::Write);
    let word = match decision.status {
        PathStatus::Protected => "protected",
        PathStatus::Hidden => "hidden",
        _ => return,
    };
    denial.rule = match (decision.builtin, decision.by.map(|rule| &rule.origin)) {
        (Some(name), _) => Some(format!("{word}: {}", name.reason)),
        (_, Some(Origin::Line(at))) => Some(format!("{word} by {at}")),
        (_, Some(origin @ Origin::BuiltIn(_))) => Some(format!("{word}, {origin}")),
        _ => None,
    };
    if decision.by.is_some_and(|rule| rule.origin == Origin::BuiltIn(BuiltIn::Obeyed)) {
        denial.reason =
            Some("only `--write` or a policy's `allow` that names it lifts that".into());
    } else if !path.exists() && rules.at(path).iter().any(|it| matches!(it.origin, Origin::Line(_)))
    {
        // Only the user knows which it is to be, and a missing path under `write` becomes a folder.
        let lift = "to make it, name a file under `effects.writes` or a folder under `write`";
        denial.reason = Some(lift.into());
    }
}
