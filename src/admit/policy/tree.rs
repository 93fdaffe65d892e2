//! The tree of path rules, and [`PathRules::decide`], the one place that weighs them. Nothing here
//! looks at the disk.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::builtin_names::{self, BuiltinName};
use super::names::{Match, is_excepted};
use super::{NameRules, Origin};
use crate::contract::Located;
use crate::paths::{Within, order};
use crate::pattern;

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
    /// The entry of `policies/protected.yaml` that the rule stands for.
    pub builtin: Option<&'static BuiltinName>,
    /// How many directories above the path it holds. Granting that one lifts a restriction.
    pub levels_up: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathRules {
    /// Sorted by path, with the restrictions of a path before its grants.
    rules: Vec<PathRule>,
    names: NameRules,
}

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
    pub fn new(rules: impl IntoIterator<Item = PathRule>, names: NameRules) -> Self {
        Self { names, ..rules.into_iter().collect() }
    }

    /// What the rules let a task do with `path`, which holds no symlink. The nearest rule wins,
    /// unless it is a grant beneath a restriction of higher priority.
    pub fn decide(&self, path: &Path, kind: AccessKind) -> Decision<'_> {
        use PathStatus::{Allowed, Hidden, Outside, Protected, ReadOnly};
        // The state is the answer for writing, from which that for reading follows.
        let mut decision = Decision { status: Outside, by: None, builtin: None, levels_up: 0 };
        let (mut hiding, mut protecting) = (None, None);
        self.each_above(path, |Match { rule, builtin }, levels_up| {
            let priority = Some(rule.priority);
            let status = match (rule.access, decision.status) {
                (Access::Hide, now) => {
                    let is_stronger = priority > hiding;
                    hiding = hiding.max(priority);
                    if now == Hidden && !is_stronger {
                        return;
                    }
                    Hidden
                }
                (Access::Protect, now) => {
                    protecting = protecting.max(priority);
                    if now != Allowed {
                        return;
                    }
                    Protected
                }
                _ if priority < hiding => return,
                (access, _) if access.writes() && priority >= protecting => Allowed,
                (_, Outside | Hidden) => ReadOnly,
                (_, Allowed) if rule.priority > Priority::Profile => Protected,
                _ => return,
            };
            decision = Decision { status, by: Some(rule), builtin, levels_up };
        });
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

    /// Whether the directory `path` may be made. An empty `.claude` may be, for its `worktrees`.
    pub fn allows_new_dir(&self, path: &Path) -> bool {
        let inner = path.file_name().and_then(|name| builtin_names::ordinary_in(name.as_bytes()));
        self.allows(path, AccessKind::Write)
            || inner.is_some_and(|name| self.allows(&path.join(name), AccessKind::Write))
    }

    /// Whether a restriction spells `path` on the way to what it covers, as `.github` is. A symlink
    /// there, made or removed, would change what the restricted name leads to.
    pub fn leads_to_restricted(&self, path: &Path) -> bool {
        self.beneath(path).iter().any(|rule| !rule.access.grants())
            || self.names.pass_through(&pattern::names(path))
    }

    /// Whether anything beneath the directory `dir` could be decided otherwise than `dir` is. If so
    /// for either name of a rename, each entry beneath must be asked about, under both its names.
    pub fn varies_beneath(&self, dir: &Path) -> bool {
        self.beneath(dir).len() > self.at(dir).len() || self.names.reach_into(&pattern::names(dir))
    }

    /// Whether a rule or a pattern could take a right away beneath `dir`. Built-in names do not count.
    pub fn restricts_beneath(&self, dir: &Path) -> bool {
        let names = pattern::names(dir);
        self.beneath(dir).iter().any(|rule| !rule.access.writes())
            || self.names.patterns().iter().any(|pattern| pattern.reaches_into(&names))
    }

    /// Shows the rules that hold at `path` and above it, the widest first, each with its height.
    fn each_above<'a>(&'a self, path: &Path, mut each: impl FnMut(Match<'a>, usize)) {
        let (bytes, names) = (path.as_os_str().as_bytes(), pattern::names(path));
        let mut rest = &self.rules[..];
        for depth in 0..=names.len() {
            let mut show = |found: Match<'a>| {
                if !is_excepted(found.rule, &names, depth) {
                    each(found, names.len() - depth);
                }
            };
            self.names.matching(&names[..depth], &mut show);
            if rest.is_empty() {
                continue;
            }
            let end = names[..depth].last().map_or(bytes.len().min(1), |name| {
                name.as_ptr_range().end.addr() - bytes.as_ptr().addr()
            });
            let above = Path::new(OsStr::from_bytes(&bytes[..end]));
            rest = &rest[rest.partition_point(|rule| order(&rule.path, above).is_lt())..];
            while let Some((rule, later)) = rest.split_first() {
                if order(&rule.path, above).is_ne() {
                    rest = if rule.path.is_within(above) { rest } else { &[] };
                    break;
                }
                show(Match { rule, builtin: None });
                rest = later;
            }
        }
    }

    /// The rules that match by name. No other method lists them.
    pub fn names(&self) -> &NameRules {
        &self.names
    }

    pub(crate) fn names_mut(&mut self) -> &mut NameRules {
        &mut self.names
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
        &self.rules[self.rules.partition_point(|rule| order(&rule.path, path).is_lt())..]
    }

    pub fn all(&self) -> &[PathRule] {
        &self.rules
    }

    /// All but the operator's denials. Before the disk is looked at, there is one for each path.
    pub fn without_denials(&self) -> impl DoubleEndedIterator<Item = &PathRule> + Clone {
        self.rules.iter().filter(|rule| rule.priority < Priority::Operator)
    }

    /// The nearest of [`PathRules::stated`] at or above `path`, to see what names it.
    pub fn nearest(&self, path: &Path) -> Option<&PathRule> {
        let is_stated = |rule: &&PathRule| rule.priority < Priority::Operator;
        path.ancestors().find_map(|ancestor| self.at(ancestor).iter().rfind(is_stated))
    }

    /// Changes rules in place. Their paths and whether they grant must stay as they are.
    pub fn update(&mut self, change: impl FnMut(&mut PathRule)) {
        self.rules.iter_mut().for_each(change);
    }
}

impl Extend<PathRule> for PathRules {
    fn extend<I: IntoIterator<Item = PathRule>>(&mut self, rules: I) {
        let before = self.rules.len();
        self.rules.extend(rules);
        if self.rules.len() > before {
            self.rules.sort_by(PathRule::compare);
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
    use crate::admit::policy::PatternRule;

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

    /// A writable `/w` with the built-in names, `patterns`, and `rules` from the workspace.
    fn tree(patterns: &[(&str, Access, Priority)], rules: &[(&str, Access)]) -> PathRules {
        let (workspace, mut names) = (Path::new("/w"), NameRules::builtin("/w".as_ref()));
        for &(entry, access, priority) in patterns {
            let written = PathRule::new(entry.into(), access, priority, Origin::Flag);
            names.add(PatternRule::of(&written, workspace, "/h".as_ref()));
        }
        let rules = rules.iter().map(|(path, access)| (workspace.join(path), *access));
        let rules = rules.chain([(workspace.into(), Write)]);
        PathRules::new(
            rules.map(|(at, access)| PathRule::new(at, access, Contract, Origin::Flag)),
            names,
        )
    }

    #[track_caller]
    fn decides(tree: &PathRules, status: PathStatus, paths: &str) {
        for path in paths.split_whitespace() {
            let decision = tree.decide(&Path::new("/w").join(path), AccessKind::Write);
            assert_eq!(decision.status, status, "{path}");
        }
    }

    #[test]
    fn a_name_holds_at_any_depth_until_a_grant_names_it() {
        let patterns = [
            ("*.pem", Hide, Contract),
            ("db/**", Protect, Contract),
            ("*.key", Hide, Operator),
            ("*.lock", Protect, Contract),
        ];
        let grants = [
            ("a", Write),
            ("a/ca.pem", Read),
            ("db/new", Write),
            ("a/.zed", Write),
            ("a/x.key", Write),
        ];
        let tree = tree(&patterns, &grants);
        decides(&tree, Hidden, "x.pem a/b/x.pem/y dist/x.pem a/x.key a/.env a/.zed/.env .envrc");
        decides(&tree, ReadOnly, "a/ca.pem");
        decides(
            &tree,
            Protected,
            "db/1 db/dist/1 a/.claude/skills/dist/x .claude/worktrees/1/.claude/x .claude/WORKTREES/x",
        );
        decides(
            &tree,
            Allowed,
            "db db/new/1 a/db/1 a/.zed/x dist/.env .claude/worktrees/1/x .ota/cache/x a/.git/index.lock",
        );
        let decision = tree.decide("/w/a/.vscode/b/c".as_ref(), AccessKind::Write);
        assert_eq!((decision.builtin.unwrap().written, decision.levels_up), (".vscode", 2));
        assert!(
            tree.allows_new_dir("/w/.claude".as_ref()) && !tree.allows_new_dir("/w/.zed".as_ref())
        );
        for (path, leads) in [(".github", true), ("db", true), ("a/.config", true), ("src", false)]
        {
            assert_eq!(tree.leads_to_restricted(&Path::new("/w").join(path)), leads, "{path}");
        }
    }

    #[test]
    fn nothing_differs_beneath_a_directory_that_is_said_not_to_vary() {
        let names = ["a", "dist", ".env", ".claude", "worktrees", ".git", "x.pem"];
        let (mut random, mut uniform) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..crate::fuzz::rounds(20_000) {
            let pattern =
                random.choice(["dist/a/*.pem", "**/a/*.pem", "*/dist/?", "a/**"]).unwrap();
            let mut path = || -> PathBuf {
                (0..random.usize(1..4)).map(|_| names[random.usize(..names.len())]).collect()
            };
            let (ruled, dir, rest) = (path(), Path::new("/w").join(path()), path());
            let tree = tree(&[(pattern, Hide, Contract)], &[(ruled.to_str().unwrap(), Protect)]);
            let status = |path: &Path| tree.decide(path, AccessKind::Write).status;
            if !tree.varies_beneath(&dir) {
                assert_eq!(status(&dir.join(&rest)), status(&dir), "{pattern} {dir:?} {rest:?}");
                uniform += 1;
            }
        }
        assert!(uniform > 1000);
    }
}
