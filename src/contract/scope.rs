//! The names that one part of a contract may use for another, and the directory its paths start from.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use super::Located;
use super::yaml::{Fields, Item};

/// A use of a name, as an index into the contract's list of that kind.
pub type Ref = Located<usize>;

/// What the uses of one kind of definition may copy in all, in bytes.
const MAX_EXPANDED: usize = 256 << 20;

/// The definitions of one kind, sorted by name. The contract's lists keep this order.
pub(super) struct Names<'a> {
    what: &'static str,
    pub defined: Vec<(&'a str, Item<'a>)>,
    expanded: Cell<usize>,
}

impl<'a> Names<'a> {
    fn new(what: &'static str, defined: impl Iterator<Item = (&'a str, Item<'a>)>) -> Self {
        let mut defined: Vec<_> = defined.collect();
        defined.sort_by_key(|(name, _)| *name);
        for pair in defined.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            pair[1].1.error(&format!("a second {what} is named `{}`", pair[1].0), "rename one");
        }
        Self { what, defined, expanded: Cell::new(0) }
    }

    fn of_map(what: &'static str, map: Item<'a>) -> Self {
        Self::new(what, map.entries().map(|item| (item.key(), item)))
    }

    /// Looks up the name that `item` holds.
    pub fn find(&self, item: Item) -> Option<Ref> {
        self.find_word(item, item.text()?)
    }

    pub fn find_word(&self, item: Item, word: &str) -> Option<Ref> {
        let found = self.defined.binary_search_by_key(&word, |(name, _)| name);
        let names = self.defined.iter().map(|(name, _)| *name);
        found.map_err(|_| item.unknown(self.what, word, names)).ok().map(|id| item.locate(id))
    }

    pub fn all(&self, list: Item) -> Vec<Ref> {
        list.list(|item| self.find(item))
    }

    /// The name that `item` holds, if it is defined.
    pub fn name(&self, item: Item) -> Option<String> {
        self.find(item).and_then(|_| item.string())
    }

    /// The definition that `item` names, to be read again where it is used.
    pub fn definition(&self, item: Item) -> Option<Item<'a>> {
        self.definition_of(item, item.text()?)
    }

    pub fn definition_of(&self, item: Item, word: &str) -> Option<Item<'a>> {
        let definition = self.defined[self.find_word(item, word)?.value].1;
        let before = Some(self.expanded.get()).filter(|bytes| *bytes <= MAX_EXPANDED)?;
        self.expanded.set(before + definition.size());
        if self.expanded.get() > MAX_EXPANDED {
            let message =
                format!("the uses of a {} expand to over {} MiB", self.what, MAX_EXPANDED >> 20);
            item.error(&message, "make it smaller, or use it less");
        }
        Some(definition)
    }

    pub fn read<T>(&self, mut read: impl FnMut(String, Item<'a>) -> T) -> Vec<T> {
        self.defined.iter().map(|(name, item)| read((*name).to_owned(), *item)).collect()
    }
}

pub(super) struct Scope<'a> {
    /// The monorepo member, or empty.
    pub member: &'a Path,
    pub tasks: Names<'a>,
    pub workflows: Names<'a>,
    pub services: Names<'a>,
    pub checks: Names<'a>,
    pub contexts: Names<'a>,
    pub surfaces: Names<'a>,
    pub probes: Names<'a>,
    pub profiles: Names<'a>,
    pub artifacts: Names<'a>,
    pub prerequisites: Names<'a>,
}

impl<'a> Scope<'a> {
    pub fn new(top: &Fields<'a>, member: &'a Path) -> Self {
        let workflows = top.get("workflows").entries().filter(|item| !is_default(*item));
        let named = |check: Item<'a>| Some((check.peek("name").required().text()?, check));
        let readiness = top.get("readiness").fields(|keys| keys.get("probes"));
        Self {
            member,
            tasks: Names::of_map("task", top.get("tasks")),
            workflows: Names::new("workflow", workflows.map(|item| (item.key(), item))),
            services: Names::of_map("service", top.get("services")),
            checks: Names::new("check", top.get("checks").items().filter_map(named)),
            contexts: Names::of_map("context", top.item().peek("execution").peek("contexts")),
            surfaces: Names::of_map("surface", top.get("surfaces")),
            probes: Names::of_map("probe", readiness),
            profiles: Names::of_map("profile", top.item().peek("env").peek("profiles")),
            artifacts: Names::of_map("artifact", top.get("artifacts")),
            prerequisites: Names::of_map("prerequisite", top.get("native_prerequisites")),
        }
    }

    /// A path as written, moved into the member's directory when it is relative.
    pub fn path(&self, item: Item) -> Option<Located<PathBuf>> {
        let mut path = item.path()?;
        if !self.member.as_os_str().is_empty() && !path.value.starts_with("~") {
            path.value = self.member.join(path.value);
        }
        Some(path)
    }

    pub fn paths(&self, list: Item) -> Vec<Located<PathBuf>> {
        list.list(|item| self.path(item))
    }

    /// A path to grant or to try, which cannot be a pattern.
    pub fn literal_path(&self, item: Item) -> Option<Located<PathBuf>> {
        item.parsed_by(|text| crate::pattern::check_grant(text.as_ref()))?;
        self.path(item)
    }

    /// Paths and patterns to protect or hide. Those that a member inherits hold at the root as well.
    pub fn restrictions(&self, list: Item) -> Vec<Located<PathBuf>> {
        let mut paths = list.restrictions(self.member);
        if !Path::new(&*list.at().file).starts_with(self.member) {
            paths.extend(list.restrictions(Path::new("")));
        }
        paths
    }

    /// A `cwd` key, or the directory where tasks run.
    pub fn cwd(&self, item: Item) -> PathBuf {
        self.path(item).map_or_else(|| self.member.to_owned(), |path| path.value)
    }
}

/// `workflows.default` names a workflow, unless it is one.
pub(super) fn is_default(workflow: Item) -> bool {
    workflow.key() == "default" && !workflow.is_map()
}

/// What a part of the contract needs and Pinfold does not run or enforce.
pub type Unsupported = Vec<Located<String>>;

/// Notes `what` as unsupported if `item` has a value.
pub(super) fn refuse(unsupported: &mut Unsupported, item: Item, what: &str) {
    unsupported.extend(item.given().map(|item| item.locate(what.to_owned())));
}

/// Notes an `only_on` list that leaves Linux out.
pub(super) fn refuse_other_systems(unsupported: &mut Unsupported, only_on: Item) {
    let systems = only_on.strings();
    if !systems.is_empty() && !systems.iter().any(|system| system == "linux") {
        refuse(unsupported, only_on, &format!("another system ({})", systems.join(", ")));
    }
}
