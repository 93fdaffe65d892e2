//! Reconciles everything that was asked of a view into one ordered layout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::resolve::Found;
use super::{Entry, Error, Guard, Identity, Kind, Lifted, Rank, Restriction, Right, View};
use crate::admit::policy::Origin;
use crate::host::Env;
use crate::paths::{Key, Within};

/// What stands at a path in the sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// A file or tree of the host.
    Host {
        source: PathBuf,
        right: Right,
        dir: bool,
    },
    /// Readable, in a tree where only names are.
    Readable,
    /// An empty writable directory that ends with the run.
    Private,
    Proc,
    Terminals,
    /// Generated. Inside a host tree it covers the host's file.
    File(Vec<u8>),
    Link(PathBuf),
    Dir,
    /// Read-only inside a writable tree. While absent, it is watched.
    Protected,
    Hidden {
        dir: bool,
        /// It is or holds a protected path, so it is watched while absent.
        protected: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub path: PathBuf,
    pub item: Item,
    pub origin: Origin,
    /// The index of the nearest item that holds this one, or `None` in the fresh root itself.
    pub within: Option<usize>,
}

/// A finished view: what the kernel is asked to build, and what `explain` reads.
#[derive(Clone, Debug)]
pub struct Layout {
    pub identity: Identity,
    pub workspace: PathBuf,
    /// Nothing is mounted, so the task walks the host's own tree.
    pub in_place: bool,
    pub variables: Env,
    pub notes: Vec<String>,
    /// `write` directories that are to be made first.
    pub missing: Vec<PathBuf>,
    /// Sorted by path, so a directory comes before what it holds.
    pub items: Vec<Mount>,
    /// For a writable tree, by index: the directories and links that lead to a restricted path.
    pub pins: BTreeMap<usize, BTreeSet<PathBuf>>,
}

impl View {
    pub fn settle(mut self) -> Result<Layout, Error> {
        self.apply_restrictions_to_entries();
        let absent = |entry: &Entry| matches!(entry.kind, Kind::Host { found: Found::Nothing, .. });
        let missing = self.entries.iter().filter(|(_, entry)| absent(entry));
        let missing = missing.map(|(path, _)| path.clone()).collect();
        let mut wishes: BTreeMap<Key, (Option<Entry>, Option<Guard>)> = self
            .entries
            .into_iter()
            .map(|(path, entry)| (Key(path), (Some(entry), None)))
            .collect();
        for (path, guard) in self.guards {
            wishes.entry(Key(path)).or_default().1 = Some(guard);
        }
        let mut layout = Layout {
            identity: self.identity,
            workspace: self.workspace,
            in_place: self.ground.in_place.is_some(),
            variables: self.variables,
            notes: self.notes,
            missing,
            items: Vec::with_capacity(wishes.len()),
            pins: BTreeMap::new(),
        };
        let mut wishes = wishes.into_iter().peekable();
        while let Some((Key(path), (entry, guard))) = wishes.next() {
            let holds_more = wishes.peek().is_some_and(|(Key(next), _)| next.is_within(&path));
            // A link such as /var/tmp gives way to a grant beneath it.
            let entry = entry.filter(|entry| !(holds_more && matches!(entry.kind, Kind::Link(_))));
            layout.place(path, entry, guard)?;
        }
        Ok(layout)
    }

    /// A restriction also binds the entries beneath it that are not meant to lift it.
    fn apply_restrictions_to_entries(&mut self) {
        let hidden = self.guards.iter().filter(|(_, guard)| guard.restriction == Restriction::Hide);
        let loose = hidden.map(|(path, _)| (path, Restriction::Hide, Lifted::ByRule));
        let firm =
            self.firm.iter().map(|(path, restriction, lifted)| (path, *restriction, *lifted));
        let mut dropped = Vec::new();
        for (top, restriction, lifted) in loose.chain(firm) {
            let beneath = self.entries.range_mut(top.clone()..);
            for (path, entry) in beneath.take_while(|(path, _)| path.is_within(top)) {
                let lifts = entry.rank == Rank::Rule
                    && (lifted == Lifted::ByRule
                        || lifted == Lifted::ByConsent && self.consented.contains(path));
                match (restriction, &mut entry.kind) {
                    (_, Kind::Private) => {}
                    _ if entry.origin == crate::sandbox::base_mounts::ORIGIN => {}
                    _ if lifts => {}
                    (Restriction::Hide, _) => dropped.push(path.clone()),
                    (Restriction::Protect, Kind::Host { found: Found::Nothing, .. }) => {
                        dropped.push(path.clone());
                    }
                    (
                        Restriction::Protect,
                        Kind::Host { right: right @ Right::Write, source, .. },
                    ) if source == path => {
                        *right = Right::Read;
                    }
                    _ => {}
                }
            }
        }
        for path in dropped {
            self.entries.remove(&path);
        }
    }
}

impl Layout {
    /// The index of the nearest item at or above `path`.
    pub fn covering(&self, path: &Path) -> Option<usize> {
        crate::paths::nearest(&self.items, |placed| &placed.path, path)
    }

    /// The host tree that the item at `index` is part of, and the task's right there.
    pub fn tree(&self, index: Option<usize>) -> Option<(usize, Right)> {
        let placed = &self.items[index?];
        match placed.item {
            Item::Host { right, .. } => Some((index?, right)),
            Item::Protected | Item::Readable => Some((self.tree(placed.within)?.0, Right::Read)),
            _ => None,
        }
    }

    /// Where on the host the tree at `index` has `path`.
    pub fn source(&self, index: usize, path: &Path) -> Option<PathBuf> {
        let Mount { path: top, item: Item::Host { source, .. }, .. } = &self.items[index] else {
            return None;
        };
        Some(source.join(path.strip_prefix(top).ok()?))
    }

    fn place(
        &mut self,
        path: PathBuf,
        entry: Option<Entry>,
        guard: Option<Guard>,
    ) -> Result<(), Error> {
        let last = self.items.len().checked_sub(1);
        let mut holders = std::iter::successors(last, |index| self.items[*index].within);
        let within = holders.find(|index| path.is_within(&self.items[*index].path));
        let tree = self.tree(within);
        // A rule that survived every firm restriction lifts a looser one of the same path.
        let guard = guard.filter(|_| entry.as_ref().is_none_or(|entry| entry.rank != Rank::Rule));
        let from_entry = entry.and_then(|Entry { kind, rank, origin }| {
            Some((self.item_for_entry(&path, kind, rank, tree)?, origin))
        });
        let pinned = guard.as_ref().is_some_and(|guard| guard.restriction == Restriction::Pin);
        if let Some(Item::Hidden { protected, .. }) =
            within.map(|index| &mut self.items[index].item)
        {
            *protected |= guard.as_ref().is_some_and(|guard| guard.protected);
        }
        let chosen = match (from_entry, guard) {
            (None, Some(guard)) => self.item_for_guard(&path, guard, within, tree)?,
            (chosen, _) => chosen,
        };
        if let Some((index, Right::Write)) = tree {
            let restricts = chosen.is_some() || pinned;
            self.pin(index, path.ancestors().skip(usize::from(!pinned)).filter(|_| restricts));
        }
        if let Some((item, origin)) = chosen {
            self.items.push(Mount { path, item, origin, within });
        }
        Ok(())
    }

    fn item_for_entry(
        &self,
        path: &Path,
        kind: Kind,
        rank: Rank,
        tree: Option<(usize, Right)>,
    ) -> Option<Item> {
        let shown = tree.and_then(|(index, right)| Some((self.source(index, path)?, right)));
        // Nothing is ever made in a host tree to serve as a mount point.
        let has_point = || shown.as_ref().is_none_or(|(point, _)| point.symlink_metadata().is_ok());
        match kind {
            Kind::Host { source, right, found } => {
                let inherited =
                    shown.as_ref().filter(|(at, _)| *at == source).map(|(_, right)| *right);
                let dir = matches!(found, Found::Dir | Found::Nothing);
                match (inherited, right) {
                    (Some(Right::List), Right::Read) => Some(Item::Readable),
                    (Some(_), Right::Read | Right::List) if rank == Rank::Exposed => None,
                    (Some(Right::Write), Right::Read) => Some(Item::Protected),
                    // One mount, so that renames inside it do not cross a boundary.
                    (Some(same), _) if same == right => None,
                    (None, _) if !has_point() => None,
                    _ => Some(Item::Host { source, right, dir }),
                }
            }
            Kind::Private => has_point().then_some(Item::Private),
            Kind::Proc => Some(Item::Proc),
            Kind::Terminals => Some(Item::Terminals),
            Kind::File(content) => has_point().then_some(Item::File(content)),
            Kind::Link(target) => tree.is_none().then_some(Item::Link(target)),
            Kind::Dir => tree.is_none().then_some(Item::Dir),
        }
    }

    fn item_for_guard(
        &self,
        path: &Path,
        guard: Guard,
        within: Option<usize>,
        tree: Option<(usize, Right)>,
    ) -> Result<Option<(Item, Origin)>, Error> {
        let in_proc = within.is_some_and(|index| self.items[index].item == Item::Proc);
        if tree.is_none() && !in_proc {
            return Ok(None);
        }
        if guard.found == (Found::File { hard_linked: true }) {
            return Err(Error::HardLink { path: path.to_owned() });
        }
        let item = match (guard.restriction, tree) {
            (Restriction::Hide, _) => {
                Item::Hidden { dir: guard.found == Found::Dir, protected: guard.protected }
            }
            (Restriction::Protect, Some((_, Right::Write))) => Item::Protected,
            _ => return Ok(None),
        };
        Ok(Some((item, guard.origin)))
    }

    fn pin<'a>(&mut self, index: usize, paths: impl Iterator<Item = &'a Path>) {
        let top = self.items[index].path.as_os_str().len();
        for path in paths.take_while(|path| path.as_os_str().len() > top) {
            let known = self.pins.get(&index).is_some_and(|pins| pins.contains(path));
            if !known && self.source(index, path).is_some_and(|at| at.symlink_metadata().is_ok()) {
                self.pins.entry(index).or_default().insert(path.to_owned());
            }
        }
    }
}
