//! The rules that hold wherever a name matches: the built-in ones, and entries with wildcards.
//!
//! A match counts as a rule at the path that matched, so only a grant of that path, or of one
//! beneath it, lifts it. A path is given here by its names from `/`.

use std::path::{Path, PathBuf};

use super::builtin_names::{self as builtin, BuiltinName};
use super::{Access, BuiltIn, Origin, PathRule, Priority, absolute};
use crate::paths::Within;
use crate::pattern::{self, Pattern};

/// An entry with wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatternRule {
    /// Its path is the entry made absolute, wildcards and all.
    pub rule: PathRule,
    /// The directory where matching starts.
    pub base: PathBuf,
    base_names: Vec<Vec<u8>>,
    pattern: Pattern,
    bare: bool,
    /// It matches nothing inside an output directory.
    pub(super) spares_outputs: bool,
}

/// A rule that holds at a path.
#[derive(Clone, Copy, Debug)]
pub struct Match<'a> {
    pub rule: &'a PathRule,
    pub builtin: Option<&'static BuiltinName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameRules {
    builtin: Option<Builtin>,
    patterns: Vec<PatternRule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Builtin {
    workspace: Vec<Vec<u8>>,
    /// What stands for every entry of each list. Their path is the workspace.
    protect: PathRule,
    hide: PathRule,
    /// Sorted. They have the name of a secret, and are none.
    shown: Vec<PathBuf>,
    /// Directories that a toolchain fills, though they have no output directory's name.
    exempt: Vec<Vec<Vec<u8>>>,
    /// Directories in which no built-in name is protected.
    unprotected: Vec<Vec<Vec<u8>>>,
}

impl Builtin {
    fn protects(&self, names: &[&[u8]]) -> bool {
        !self.unprotected.iter().any(|dir| strip(names, dir).is_some_and(|rest| !rest.is_empty()))
    }
}

fn owned_names(path: &Path) -> Vec<Vec<u8>> {
    pattern::names(path).into_iter().map(<[u8]>::to_vec).collect()
}

fn strip<'a, 'n>(names: &'a [&'n [u8]], dir: &[Vec<u8>]) -> Option<&'a [&'n [u8]]> {
    let (above, rest) = names.split_at_checked(dir.len())?;
    (above == dir).then_some(rest)
}

impl PatternRule {
    /// The rules for `entry`, whose path is as written. It has none if it has no wildcard.
    pub fn of(entry: &PathRule, workspace: &Path, home: &Path) -> Vec<Self> {
        // The workspace's own name may look like a pattern.
        let text = match entry.path.strip_prefix(workspace) {
            Ok(inside) => Path::new(".").join(inside),
            Err(_) => entry.path.clone(),
        };
        let Ok(Some((written, pattern))) = Pattern::parse(&text) else { return Vec::new() };
        let wild = text.strip_prefix(written).unwrap_or(&text);
        let shown = match written == Path::new("") {
            true => pattern::beneath(written, wild),
            false => wild.to_owned(),
        };
        let mut bases = vec![absolute(written, workspace, home)];
        // To git, a leading slash means the top of the repository. Both readings hold.
        if let Ok(anchored) = written.strip_prefix("/")
            && !bases[0].is_within(workspace)
        {
            bases.push(absolute(&Path::new(".").join(anchored), workspace, home));
        }
        let at = |base: PathBuf| Self {
            rule: PathRule { path: base.join(&shown), ..entry.clone() },
            base_names: owned_names(&base),
            base,
            pattern: pattern.clone(),
            bare: written == Path::new("") && pattern.floats(),
            spares_outputs: false,
        };
        bases.into_iter().map(at).collect()
    }

    /// The same rule, matching from another directory.
    pub fn rebased(&self, base: &Path) -> Self {
        let wild = self.rule.path.strip_prefix(&self.base).unwrap_or(&self.rule.path);
        let rule = PathRule { path: base.join(wild), ..self.rule.clone() };
        Self { rule, base: base.to_owned(), base_names: owned_names(base), ..self.clone() }
    }

    /// Text that differs between rules that match differently, or to other effect.
    pub fn key(&self) -> String {
        format!("{:?}", (&self.base, &self.pattern, self.rule.access, self.spares_outputs))
    }

    /// Whether it matches at any depth beneath its base.
    pub fn floats(&self) -> bool {
        self.pattern.floats()
    }

    /// Whether it was written with no directory to start from, as `*.pem` is.
    pub fn is_bare(&self) -> bool {
        self.bare
    }

    /// Whether it is sure to restrict all that `other` does, and as much.
    pub fn includes(&self, other: &Self) -> bool {
        let is_same = (&self.base, &self.pattern) == (&other.base, &other.pattern);
        let is_wider =
            other.base.is_within(&self.base) && self.pattern.is_any_depth_of(&other.pattern);
        (is_same || is_wider)
            && self.rule.access <= other.rule.access
            && self.spares_outputs <= other.spares_outputs
    }

    /// Whether it matches exactly this path.
    pub fn matches(&self, names: &[&[u8]]) -> bool {
        strip(names, &self.base_names)
            .is_some_and(|rest| self.pattern.matches(rest) && !self.spares(rest, rest.len() - 1))
    }

    /// Whether it matches `path` or a directory above it.
    pub fn covers(&self, path: &Path) -> bool {
        let names = pattern::names(path);
        (1..=names.len()).any(|depth| self.matches(&names[..depth]))
    }

    /// As in git, no wildcard reaches into `.git`, where `*.lock` would stop every commit. The first
    /// `dirs` of `rest` are directories that were entered.
    fn spares(&self, rest: &[&[u8]], dirs: usize) -> bool {
        rest.contains(&&b".git"[..]) && !self.pattern.spells(b".git")
            || self.spares_outputs && rest[..dirs].iter().any(|name| builtin::is_output(name))
    }

    /// Whether it could match something beneath this directory.
    pub fn reaches_into(&self, dir: &[&[u8]]) -> bool {
        match strip(dir, &self.base_names) {
            Some(rest) => self.pattern.states(rest) != 0 && !self.spares(rest, rest.len()),
            None => self.base_names.get(..dir.len()).is_some_and(|above| above == dir),
        }
    }

    fn passes_through(&self, dir: &[&[u8]]) -> bool {
        match strip(dir, &self.base_names) {
            Some(rest) => self.pattern.passes_through(rest) && !self.spares(rest, rest.len()),
            None => self.reaches_into(dir),
        }
    }
}

impl NameRules {
    /// The built-in names of `workspace`, and no pattern.
    pub fn builtin(workspace: &Path) -> Self {
        let rule = |access, origin| {
            PathRule::new(workspace.into(), access, Priority::Contract, Origin::BuiltIn(origin))
        };
        let builtin = Builtin {
            workspace: owned_names(workspace),
            protect: rule(Access::Protect, BuiltIn::Protected),
            hide: rule(Access::Hide, BuiltIn::Secrets),
            shown: Vec::new(),
            exempt: Vec::new(),
            unprotected: Vec::new(),
        };
        Self { builtin: Some(builtin), patterns: Vec::new() }
    }

    /// Only the operator's denials.
    pub fn of_operator(&self) -> Self {
        let denials = self.patterns.iter().filter(|it| it.rule.priority == Priority::Operator);
        Self { builtin: None, patterns: denials.cloned().collect() }
    }

    pub fn patterns(&self) -> &[PatternRule] {
        &self.patterns
    }

    pub fn add(&mut self, patterns: impl IntoIterator<Item = PatternRule>) {
        self.patterns.extend(patterns);
    }

    /// Lifts the built-in hiding of exactly these paths, such as files that git tracks.
    pub(crate) fn show(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        if let Some(builtin) = &mut self.builtin {
            builtin.shown.extend(paths);
            builtin.shown.sort_unstable();
        }
    }

    /// Makes no built-in name hold inside `dir`.
    pub(crate) fn exempt(&mut self, dir: &Path) {
        if let Some(builtin) = &mut self.builtin {
            builtin.exempt.push(owned_names(dir));
        }
    }

    /// Makes no built-in name protected inside `dir`.
    pub(crate) fn unprotect(&mut self, dir: &Path) {
        if let Some(builtin) = &mut self.builtin {
            builtin.unprotected.push(owned_names(dir));
        }
    }

    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.builtin.as_ref().is_some_and(|it| it.shown.iter().any(|shown| shown == path))
    }

    /// Calls `each` with every rule that matches exactly the path of these `names`, protections first.
    pub fn matching<'a>(&'a self, names: &[&[u8]], mut each: impl FnMut(Match<'a>)) {
        // No built-in entry is longer than two names.
        if let Some((rules, rest)) = self.in_workspace(names)
            && !builtin::is_exempt(&rest[..rest.len().saturating_sub(2)])
        {
            if let Some(name) = builtin::protection(rest).filter(|_| rules.protects(names)) {
                each(Match { rule: &rules.protect, builtin: Some(name) });
            }
            if let Some(name) = builtin::hiding(rest)
                && rules.shown.binary_search_by(|path| pattern::names(path)[..].cmp(names)).is_err()
            {
                each(Match { rule: &rules.hide, builtin: Some(name) });
            }
        }
        for pattern in self.patterns.iter().filter(|pattern| pattern.matches(names)) {
            each(Match { rule: &pattern.rule, builtin: None });
        }
    }

    /// Every rule that matches `path` or a directory above it, with that path, the nearest first.
    pub fn covering<'a, 'p>(&'a self, path: &'p Path) -> Vec<(&'p Path, Match<'a>)> {
        let (names, mut found) = (pattern::names(path), Vec::new());
        for (depth, at) in (1..=names.len()).rev().zip(path.ancestors()) {
            self.matching(&names[..depth], |it| {
                if !is_excepted(it.rule, &names, depth) {
                    found.push((at, it));
                }
            });
        }
        found
    }

    /// Whether a rule that has this effect matches `path` or a directory above it.
    pub fn cover(&self, path: &Path, access: Access) -> bool {
        self.covering(path).iter().any(|(_, found)| found.rule.access == access)
    }

    /// Whether some rule could match something beneath this directory.
    pub fn reach_into(&self, dir: &[&[u8]]) -> bool {
        let builtin = self.builtin.as_ref().is_some_and(|it| match strip(dir, &it.workspace) {
            Some(rest) => !builtin::is_exempt(rest),
            None => it.workspace.get(..dir.len()).is_some_and(|above| above == dir),
        });
        builtin || self.patterns.iter().any(|pattern| pattern.reaches_into(dir))
    }

    /// Whether the built-in names hold for what is in the directory `dir`.
    pub fn hold_in(&self, dir: &Path) -> bool {
        let inside = dir.join("_");
        let names = pattern::names(&inside);
        self.in_workspace(&names).is_some_and(|(_, rest)| !builtin::is_exempt(rest))
    }

    /// Whether some rule spells this directory on the way to what it matches.
    pub fn pass_through(&self, dir: &[&[u8]]) -> bool {
        self.in_workspace(dir).is_some_and(|(_, rest)| !builtin::through(rest).is_empty())
            || self.patterns.iter().any(|pattern| pattern.passes_through(dir))
    }

    fn in_workspace<'a, 'n>(&self, names: &'a [&'n [u8]]) -> Option<(&Builtin, &'a [&'n [u8]])> {
        let builtin = self.builtin.as_ref()?;
        let is_inside = |dir: &Vec<_>| strip(names, dir).is_some_and(|rest| !rest.is_empty());
        let rest = strip(names, &builtin.workspace)?;
        (!builtin.exempt.iter().any(is_inside)).then_some((builtin, rest))
    }
}

/// Whether the path of `names` goes on into an ordinary directory inside what `rule` protects, which
/// is the first `depth` of them.
pub(super) fn is_excepted(rule: &PathRule, names: &[&[u8]], depth: usize) -> bool {
    rule.origin == Origin::BuiltIn(BuiltIn::Protected)
        && (1..names.len()).contains(&depth)
        && builtin::is_ordinary(names[depth - 1], names[depth])
}
