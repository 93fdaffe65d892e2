//! The tree of path rules, and [`PathRules::decide`], the one place that weighs them. Nothing here
//! looks at the disk.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use super::Origin;
use crate::contract::Located;
use crate::paths::{Within, order};

/// What a rule says of a path and of everything beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Cannot be read, changed, replaced or moved.
    Hide,
    /// Can be read where a wider rule allows it, and cannot be changed, replaced or moved.
    Protect,
    Read,
    /// Writable. A missing one is made as a directory.
    Write,
    /// From `effects.writes`: writable, but never made in advance.
    WriteIfExists,
}

/// A grant lifts a restriction at or above its path unless the restriction's priority is higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// What a profile makes readable. It lifts nothing, and never takes a right away.
    Profile,
    /// The contract's keys and the built-in lists, which the gate has seen.
    Contract,
    /// A grant that the operator typed or accepted. As a restriction, one that was found on the
    /// disk, which the gate could not have known.
    Consent,
    /// The operator's denials, and Pinfold's own directories. No grant has this priority.
    Operator,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathRule {
    /// Absolute, with no `.` or `..`.
    pub path: PathBuf,
    pub access: Access,
    pub priority: Priority,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// Read a file, run it, or list a directory.
    Read,
    /// Change, make or remove it.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathStatus {
    Allowed,
    /// Nothing grants it.
    Outside,
    Hidden,
    /// Read-only inside a writable tree.
    Protected,
    ReadOnly,
    /// The sandbox has something of its own there, such as its home. Only a layout says this.
    Private,
}

#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub status: PathStatus,
    /// The rule that decides. Its origin is the line to change.
    pub by: Option<&'a PathRule>,
}

/// Sorted by path, with the restrictions of a path before its grants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathRules(Vec<PathRule>);

impl Access {
    pub fn grants(self) -> bool {
        self >= Self::Read
    }

    pub fn writes(self) -> bool {
        self >= Self::Write
    }
}

impl PathRule {
    pub fn new(path: PathBuf, access: Access, priority: Priority, origin: Origin) -> Self {
        Self { path, access, priority, origin }
    }

    /// An entry of a policy's `deny`.
    pub(super) fn denial(access: Access, entry: &Located<PathBuf>) -> Self {
        Self::new(entry.value.clone(), access, Priority::Operator, Origin::of_policy(&entry.at))
    }

    fn compare(&self, other: &Self) -> Ordering {
        order(&self.path, &other.path).then(self.access.grants().cmp(&other.access.grants()))
    }
}

impl Decision<'_> {
    pub fn is_allowed(&self) -> bool {
        self.status == PathStatus::Allowed
    }
}

impl PathRules {
    /// What the rules let a task do with `path`, which holds no symlink. The nearest rule wins,
    /// unless it is a grant beneath a restriction of higher priority.
    pub fn decide(&self, path: &Path, kind: AccessKind) -> Decision<'_> {
        use PathStatus::{Allowed, Hidden, Outside, Protected, ReadOnly};
        // The state is the answer for writing, from which that for reading follows.
        let mut decision = Decision { status: Outside, by: None };
        let (mut hiding, mut protecting) = (None, None);
        for rule in self.above(path) {
            let priority = Some(rule.priority);
            let status = match (rule.access, decision.status) {
                (Access::Hide, now) => {
                    let is_stronger = priority > hiding;
                    hiding = hiding.max(priority);
                    if now == Hidden && !is_stronger {
                        continue;
                    }
                    Hidden
                }
                (Access::Protect, now) => {
                    protecting = protecting.max(priority);
                    if now != Allowed {
                        continue;
                    }
                    Protected
                }
                _ if priority < hiding => continue,
                (access, _) if access.writes() && priority >= protecting => Allowed,
                (_, Outside | Hidden) => ReadOnly,
                (_, Allowed) if rule.priority > Priority::Profile => Protected,
                _ => continue,
            };
            decision = Decision { status, by: Some(rule) };
        }
        if kind == AccessKind::Read && matches!(decision.status, Protected | ReadOnly) {
            decision.status = Allowed;
        }
        decision
    }

    pub fn allows(&self, path: &Path, kind: AccessKind) -> bool {
        self.decide(path, kind).is_allowed()
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.decide(path, AccessKind::Read).status == PathStatus::Hidden
    }

    /// The rules at `path` and above it, the widest first.
    fn above<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a PathRule> + use<'a> {
        let ancestors: Vec<_> = path.ancestors().map(|ancestor| self.at(ancestor)).collect();
        ancestors.into_iter().rev().flatten()
    }

    /// The rules that name exactly `path`.
    pub fn at(&self, path: &Path) -> &[PathRule] {
        let rest = self.from(path);
        &rest[..rest.iter().take_while(|rule| order(&rule.path, path).is_eq()).count()]
    }

    /// The rules at `path` and beneath it.
    pub fn beneath(&self, path: &Path) -> &[PathRule] {
        let rest = self.from(path);
        &rest[..rest.partition_point(|rule| rule.path.is_within(path))]
    }

    fn from(&self, path: &Path) -> &[PathRule] {
        &self.0[self.0.partition_point(|rule| order(&rule.path, path).is_lt())..]
    }

    pub fn all(&self) -> &[PathRule] {
        &self.0
    }

    /// All but the operator's denials. Before the disk is looked at, there is one for each path.
    pub fn stated(&self) -> impl DoubleEndedIterator<Item = &PathRule> + Clone {
        self.0.iter().filter(|rule| rule.priority < Priority::Operator)
    }

    /// The nearest of [`PathRules::stated`] at or above `path`, to see what names it.
    pub fn nearest(&self, path: &Path) -> Option<&PathRule> {
        let is_stated = |rule: &&PathRule| rule.priority < Priority::Operator;
        path.ancestors().find_map(|ancestor| self.at(ancestor).iter().rfind(is_stated))
    }

    /// Changes rules in place. Their paths and whether they grant must stay as they are.
    pub fn update(&mut self, change: impl FnMut(&mut PathRule)) {
        self.0.iter_mut().for_each(change);
    }
}

impl Extend<PathRule> for PathRules {
    fn extend<I: IntoIterator<Item = PathRule>>(&mut self, rules: I) {
        let before = self.0.len();
        self.0.extend(rules);
        if self.0.len() > before {
            self.0.sort_by(PathRule::compare);
        }
    }
}

impl FromIterator<PathRule> for PathRules {
    fn from_iter<I: IntoIterator<Item = PathRule>>(rules: I) -> Self {
        let mut tree = Self::default();
        tree.extend(rules);
        tree
    }
}

#[cfg(test)]
mod tests {
    use super::Access::*;
    use super::PathStatus::*;
    use super::Priority::*;
    use super::*;

    fn status(rules: &[(&str, Access, Priority)], path: &str) -> PathStatus {
        let rule = |&(path, access, priority): &(&str, _, _)| {
            PathRule::new(path.into(), access, priority, Origin::Flag)
        };
        PathRules::from_iter(rules.iter().map(rule)).decide(path.as_ref(), AccessKind::Write).status
    }

    #[test]
    fn a_grant_lifts_only_restrictions_of_its_priority_or_lower() {
        for (restriction, grant, lifted) in [
            (Contract, Profile, false),
            (Contract, Contract, true),
            (Consent, Contract, false),
            (Consent, Consent, true),
            (Operator, Consent, false),
        ] {
            for (access, kept) in [(Hide, Hidden), (Protect, Protected)] {
                for at in ["/w/a", "/w/a/b"] {
                    let rules = [
                        ("/w", Write, Contract),
                        (at, Write, grant),
                        ("/w/a", access, restriction),
                    ];
                    assert_eq!(status(&rules, "/w/a/b/c"), if lifted { Allowed } else { kept });
                    assert_eq!(status(&rules, "/w/ab"), Allowed);
                }
            }
        }
    }

    #[test]
    fn a_profile_takes_no_right_away_and_protecting_gives_none() {
        assert_eq!(status(&[("/w", Write, Contract), ("/w/a", Read, Profile)], "/w/a"), Allowed);
        assert_eq!(status(&[("/w", Write, Contract), ("/w/a", Read, Contract)], "/w/a"), Protected);
        assert_eq!(status(&[("/w", Protect, Contract)], "/w/a"), Outside);
    }
}
