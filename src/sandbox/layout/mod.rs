//! What one task sees: its rules resolved against the disk, and the mounts that follow from them.
//! Making a layout reads the disk and changes nothing.

mod caches;
mod check;
pub mod etc;
mod git;
mod resolve;
pub(super) mod system;
mod trees;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use caches::Cache;
pub use check::PathCheck;
pub use git::GitView;
pub use trees::{is_host_tree, is_writable_tree};

use super::features::{HostFeatures, Needs};
use super::layers::Layer;
use super::{Backend, base_mounts};
use crate::admit::policy::{
    Access, AccessKind, BuiltIn, Grants, Origin, PathRule, PathRules, PathStatus, Priority,
};
use crate::contract::Git;
use crate::guarantee::Guarantee;
use crate::host::{Env, Host};
use crate::identity::Identity;
use crate::paths::{Key, Within};
use crate::profiles::Cleaner;
use crate::profiles::roots::Roots;
use crate::profiles::{Error, Mount, MountKind, ProfileContext, Right};
use crate::resolve::{Found, Resolver};
use crate::{disk, pattern};
use resolve::Resolved;

/// What the kernel is asked to build, and what `explain` and the hook read.
#[derive(Clone, Debug)]
pub struct Layout {
    pub identity: Identity,
    pub workspace: PathBuf,
    pub variables: Env,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// No path in them holds a symlink.
    pub rules: PathRules,
    /// `write` directories that are to be made first.
    pub missing: Vec<PathBuf>,
    /// Sorted by path, so a directory comes before what it holds.
    pub mounts: Vec<Mount>,
    /// The directories that hold a secret or are likely to get one.
    pub at_risk: Vec<PathBuf>,
    /// The settings files that are shown without their credentials, whether or not they have any now.
    cleaned: Vec<(PathBuf, Cleaner)>,
    pub caches: Vec<Cache>,
    pub roots: Option<Arc<Roots>>,
    /// Without mounts, the entries of /etc that can be read though no rule here names them.
    pub etc: Vec<disk::DirEntry>,
    /// How long it took to find the workspace's secrets.
    pub walk_time: Duration,
    /// The workspace's repository.
    pub git: Option<GitView>,
    /// The task's root holds these mounts alone. Otherwise it walks the host's own tree.
    pub fresh_root: bool,
    /// The task's home and the caller's, which differ where nothing can be mounted.
    homes: [PathBuf; 2],
}

/// All that is asked of one path, beside its rules.
#[derive(Default)]
struct Slot {
    /// Takes the place of whatever the rules would put there.
    explicit: Option<Mount>,
    /// Wanted only where nothing else is.
    link: Option<Mount>,
}

impl Layout {
    /// The layout that `grants` would have with namespaces, for explaining.
    pub fn explain(host: &Host, workspace: &Path, grants: &Grants) -> Result<Self, Error> {
        let identity = Identity::choose(host, workspace, true).map_err(Error::at(workspace))?;
        let backend = Backend::assuming(HostFeatures::assume_all().layers(Needs::default(), &[]));
        let mut ctx = backend.context(host, workspace, grants, identity)?;
        ctx.resolve()?;
        Self::new(ctx, &backend)
    }

    /// `ctx` has what the profiles returned.
    pub fn new(mut ctx: ProfileContext, backend: &Backend) -> Result<Self, Error> {
        let mut resolved = Resolved::of_grants(&ctx)?;
        if let Backend::Landlock(_) = backend {
            for dir in std::mem::take(&mut ctx.out.listed) {
                ctx.out.mount(&dir, &dir, Right::List, Origin::BuiltIn(BuiltIn::Git));
            }
        }
        let mut of_profiles = std::mem::take(&mut ctx.out.mounts);
        let etc = system::add_etc(&mut ctx, backend, &resolved);
        system::add(&mut ctx, backend, &mut resolved).map_err(Error::at(&ctx.dirs.home))?;
        for rule in std::mem::take(&mut ctx.out.rules) {
            resolved.add(&ctx, &rule)?;
        }
        make_outputs_first(&ctx, backend, &mut resolved.rules);
        if !backend.layers().gives(Guarantee::Protect) {
            waive_protect(&mut ctx, &mut resolved.rules, &mut of_profiles);
        }
        let mut own = std::mem::take(&mut ctx.out.mounts);
        own.append(&mut of_profiles);
        let home_links = system::home_links(&ctx, &resolved, &own);
        let Resolved { rules, links, sockets_and_devices } = resolved;
        let mut rules = PathRules::new(rules, std::mem::take(&mut ctx.out.names));

        let mut slots = BTreeMap::<Key, Slot>::new();
        let is_shown = |mount: &Mount| {
            mount.kind == MountKind::Private
                || mount.origin == base_mounts::ORIGIN
                || !rules.hides(&mount.path)
        };
        for link in home_links.into_iter().chain(links).filter(is_shown) {
            let slot = slots.entry(Key(link.path.clone())).or_default();
            slot.link = Some(link);
        }
        let own: Vec<_> = sockets_and_devices.into_iter().chain(own).filter(is_shown).collect();
        rules.extend(own.iter().filter_map(rule_of));
        for mount in own {
            let slot = slots.entry(Key(mount.path.clone())).or_default();
            slot.explicit = Some(mount);
        }
        for rule in rules.all() {
            slots.entry(Key(rule.path.clone())).or_default();
        }

        if !backend.layers().has(Layer::Broker) && !ctx.out.at_risk.is_empty() {
            // Only a wall around `.github` can then keep a task from making its `workflows`.
            let entries = disk::entries(ctx.workspace).map_err(Error::at(ctx.workspace))?;
            let dirs = entries.into_iter().filter(|entry| entry.kind.is_dir());
            let dirs = dirs.map(|entry| ctx.workspace.join(entry.name));
            let is_at_risk = |dir: &PathBuf| {
                rules.allows(dir, AccessKind::Write)
                    && rules.names().pass_through(&pattern::names(dir))
            };
            ctx.out.at_risk.extend(dirs.filter(is_at_risk));
        }
        let mut layout = Self {
            identity: ctx.identity,
            workspace: ctx.workspace.to_owned(),
            variables: ctx.out.variables,
            notes: ctx.out.notes,
            warnings: ctx.out.warnings,
            rules,
            missing: Vec::new(),
            mounts: Vec::with_capacity(slots.len()),
            at_risk: ctx.out.at_risk,
            cleaned: ctx.out.cleaned,
            caches: Vec::new(),
            roots: ctx.out.roots,
            etc,
            walk_time: ctx.scan.took,
            git: None,
            fresh_root: matches!(backend, Backend::Namespaces { .. }),
            homes: [ctx.dirs.home.clone(), ctx.host.home.clone()],
        };
        let mut slots = slots.into_iter().peekable();
        while let Some((Key(path), mut slot)) = slots.next() {
            // A link such as /var/tmp gives way to a grant beneath it.
            if slots.peek().is_some_and(|(Key(next), _)| next.is_within(&path)) {
                slot.link = None;
                slot.explicit.take_if(|own| matches!(own.kind, MountKind::Link(_)));
            }
            layout.place(path, slot, &ctx.resolver)?;
        }
        layout.caches = layout.find_caches();
        let commits = ctx.grants.git == Git::Commit;
        if commits && !backend.layers().has(Layer::Broker) {
            layout
                .notes
                .push("git was read-only: on this host Pinfold cannot guard commits".into());
        }
        layout.git = ctx.out.repository.map(|it| GitView::new(it, ctx.grants, &layout));
        Ok(layout)
    }

    /// The index of the nearest mount at or above `path`.
    pub fn covering(&self, path: &Path) -> Option<usize> {
        crate::paths::nearest(&self.mounts, |mount| &mount.path, path)
    }

    /// The host tree that the mount at `index` is part of, and the task's right there.
    pub fn tree(&self, index: Option<usize>) -> Option<(usize, Right)> {
        let mount = &self.mounts[index?];
        match mount.kind {
            MountKind::Host { right, .. } => Some((index?, right)),
            MountKind::Protected | MountKind::Readable => {
                Some((self.tree(mount.within)?.0, Right::Read))
            }
            _ => None,
        }
    }

    /// Where on the host the tree at `index` has `path`.
    pub fn source(&self, index: usize, path: &Path) -> Option<PathBuf> {
        let Mount { path: top, kind: MountKind::Host { source, .. }, .. } = &self.mounts[index]
        else {
            return None;
        };
        Some(source.join(path.strip_prefix(top).ok()?))
    }

    /// Adds the mount that `path` needs to be as the rules decide, if the tree around it is not.
    fn place(&mut self, path: PathBuf, slot: Slot, resolver: &Resolver) -> Result<(), Error> {
        let last = self.mounts.len().checked_sub(1);
        let mut holders = std::iter::successors(last, |index| self.mounts[*index].within);
        let within = holders.find(|index| path.is_within(&self.mounts[*index].path));
        let tree = self.tree(within);
        let found = || resolver.found(&path).map_err(Error::at(&path));
        let status = self.rules.decide(&path, AccessKind::Write).status;
        let rules = self.rules.at(&path);

        let granted =
            rules.iter().filter(|rule| rule.access.grants() && status != PathStatus::Hidden);
        let granted = granted.max_by_key(|rule| (rule.priority, rule.access));
        let right = if status == PathStatus::Allowed { Right::Write } else { Right::Read };
        let mut wanted = match (slot.explicit, granted) {
            (Some(mut own), _) => {
                if own.kind == (MountKind::Host { source: path.clone(), right: Right::Write }) {
                    own.kind = MountKind::Host { source: path.clone(), right };
                }
                Some((own.kind, own.origin))
            }
            (None, Some(rule))
                if right == Right::Write && rules.iter().any(|it| it.access == Access::Write)
                    || found()?.exists() =>
            {
                if !found()?.exists() {
                    self.missing.push(path.clone());
                }
                Some((MountKind::Host { source: path.clone(), right }, rule.origin.clone()))
            }
            _ => slot.link.map(|link| (link.kind, link.origin)),
        }
        .and_then(|(kind, origin)| Some((self.needed_within(&path, kind, tree)?, origin)));

        let in_proc = within.is_some_and(|index| self.mounts[index].kind == MountKind::Proc);
        let restriction =
            rules.iter().filter(|rule| !rule.access.grants()).min_by_key(|rule| rule.access);
        if let Some(rule) = restriction
            && status != PathStatus::Allowed
            && (tree.is_some() || in_proc)
            && wanted.is_none()
        {
            if status == PathStatus::Hidden {
                wanted = Some((MountKind::Hidden, rule.origin.clone()));
            } else if matches!(tree, Some((_, Right::Write))) {
                wanted = Some((MountKind::Protected, rule.origin.clone()));
            }
        }
        self.mounts.extend(wanted.map(|(kind, origin)| Mount { path, kind, origin, within }));
        Ok(())
    }

    /// What `kind` comes to inside `tree`, or `None` when the tree gives it already or has no place for it.
    fn needed_within(
        &self,
        path: &Path,
        kind: MountKind,
        tree: Option<(usize, Right)>,
    ) -> Option<MountKind> {
        let shown = tree.and_then(|(index, right)| Some((self.source(index, path)?, right)));
        // Nothing is ever made in a host tree to serve as a mount point.
        let has_point = || shown.as_ref().is_none_or(|(point, _)| point.symlink_metadata().is_ok());
        let is_needed = match &kind {
            MountKind::Host { source, right } => match (&shown, right) {
                (Some((at, Right::List)), Right::Read) if at == source => {
                    return Some(MountKind::Readable);
                }
                (Some((at, Right::Write)), Right::Read) if at == source => {
                    return Some(MountKind::Protected);
                }
                // One mount, so that renames inside it do not cross a boundary.
                (Some((at, inherited)), _) if at == source => inherited != right,
                _ => has_point(),
            },
            MountKind::Private | MountKind::File(_) | MountKind::Roots => has_point(),
            MountKind::Link(_) | MountKind::Dir => tree.is_none(),
            _ => true,
        };
        is_needed.then_some(kind)
    }
}

/// A profile's mount of a host tree at its own path is a grant like any other.
fn rule_of(mount: &Mount) -> Option<PathRule> {
    let access = match &mount.kind {
        MountKind::Host { source, right: Right::Read } if *source == mount.path => Access::Read,
        MountKind::Host { source, right: Right::Write } if *source == mount.path => Access::Write,
        _ => return None,
    };
    Some(PathRule::new(mount.path.clone(), access, Priority::Contract, mount.origin.clone()))
}

/// A task that may fill an output directory but could not make it gets it made.
fn make_outputs_first(ctx: &ProfileContext, backend: &Backend, rules: &mut Vec<PathRule>) {
    let may_write = |path: &Path| ctx.grants.paths.allows(path, AccessKind::Write);
    if backend.layers().has(Layer::Broker) && may_write(ctx.workspace) {
        return;
    }
    for dir in ctx.out.make_first.iter().filter(|dir| may_write(dir)) {
        if ctx
            .resolver
            .walk(dir)
            .is_ok_and(|walk| walk.found == Found::Nothing && walk.links.is_empty())
        {
            let origin = Origin::BuiltIn(BuiltIn::Outputs);
            rules.push(PathRule::new(dir.clone(), Access::Write, Priority::Profile, origin));
        }
    }
}

/// Drops the restrictions inside the workspace. No waiver opens what the operator denies.
fn waive_protect(ctx: &mut ProfileContext, rules: &mut Vec<PathRule>, mounts: &mut Vec<Mount>) {
    rules.retain(|rule| {
        rule.access.grants()
            || rule.priority == Priority::Operator
            || !rule.path.is_within(ctx.workspace)
    });
    mounts.retain(|mount| {
        !matches!(mount.kind, MountKind::File(_)) || !mount.path.is_within(ctx.workspace)
    });
    ctx.out.names = ctx.out.names.of_operator();
    ctx.out.at_risk.clear();
    ctx.out.cleaned.clear();
}
