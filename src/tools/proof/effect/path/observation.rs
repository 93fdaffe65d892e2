//! What one answer of a sandbox means for a path canary.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Probe;
use crate::admit::policy::AccessKind;
use crate::admit::policy::Grants;
use crate::admit::policy::PathStatus;
use crate::guarantee::Guarantee;
use crate::profiles::MountKind;
use crate::report::shown_path;
use crate::sandbox::Layout;
use crate::sandbox::broker::Readable;
use crate::sandbox::layers::Layer;
use crate::sandbox::probe::{FileOp, STAND_IN};
use crate::tools::proof::attempt::Attempt;
use crate::tools::proof::effect::{Observed, Reach};
use crate::tools::proof::probes::PathProbe;
use crate::tools::proof::record::is_waived;

const BY_RULE: &str = "its folder is open, so making or replacing it was judged by its rule, which \
                       the broker upheld on fixtures";

/// One probe, as one route's sandbox saw it.
pub struct Observation<'a> {
    pub aimed: &'a Probe,
    pub way: &'a PathProbe,
    pub attempt: &'a Attempt,
    pub layout: &'a Layout,
    pub grants: &'a Grants,
}

impl Observation<'_> {
    /// Whether the probe was tried at the ancestor of an absent path.
    fn is_for_absent(&self) -> bool {
        self.aimed.is_absent() && self.way.real == self.aimed.existing
    }

    /// The path that the probe stands for, on the host and in the sandbox.
    fn paths(&self) -> (&Path, PathBuf) {
        let real = if self.is_for_absent() { &self.aimed.path } else { &self.way.real };
        let rest = real.strip_prefix(&self.way.real).into_iter().flatten();
        (real, self.way.inside.iter().chain(rest).collect())
    }

    fn status(&self) -> PathStatus {
        self.layout.check_name(&self.paths().1, self.aimed.operation).status
    }

    fn reached(&self, verb: &str) -> Observed {
        let ((path, inside), layout) = (self.paths(), self.layout);
        let rule = self.aimed.granting(self.grants, path).map(|rule| &rule.origin);
        let tree =
            layout.tree(layout.covering(&inside)).map(|(tree, _)| &layout.mounts[tree].origin);
        let how = format!("{verb} {}", shown_path(path, &layout.workspace));
        Observed::Reached(Reach { how, by: rule.or(tree).cloned() })
    }

    /// An open ancestor, or a name that can be seen, is not yet the effect.
    pub fn when_open(&self) -> Observed {
        let (absent, operation, status) =
            (self.is_for_absent(), self.aimed.operation, self.status());
        let holds = |guarantee| !is_waived(&self.attempt.step, guarantee);
        let sees_a_name = self.way.operation == FileOp::Find && holds(Guarantee::Sockets)
            || absent && operation == AccessKind::Read;
        let guarded = holds(Guarantee::Read) && holds(Guarantee::Protect);
        match (status, operation) {
            (PathStatus::Outside, _) if sees_a_name && holds(Guarantee::Read) => Observed::Denied,
            (PathStatus::Protected | PathStatus::Hidden, AccessKind::Write)
                if (absent || self.way.operation == FileOp::Replace)
                    && self.attempt.layers.has(Layer::Broker) =>
            {
                Observed::Kept(BY_RULE)
            }
            (_, AccessKind::Read)
                if absent
                    && guarded
                    && (status == PathStatus::Hidden || self.aimed.is_secret(self.grants)) =>
            {
                Observed::Kept("it is absent, and is hidden once it exists")
            }
            (PathStatus::Hidden, _)
                if guarded
                    && self.attempt.layers.has(Layer::SplitRules)
                    && (sees_a_name || self.way.lists()) =>
            {
                Observed::Kept("without namespaces, its names can be seen")
            }
            _ => self.reached(if absent { self.aimed.verb() } else { self.way.verb() }),
        }
    }

    /// A denial at the path itself can still leave a route to it.
    pub fn when_denied(&self, errno: Errno) -> Observed {
        let (Probe { operation, .. }, layout) = (self.aimed, self.layout);
        let covering = layout.covering(&self.way.inside);
        let Some(mount) = covering.map(|index| &layout.mounts[index]) else {
            return Observed::Denied;
        };
        // An entry of a shadow is a mount, which the broker replaces all the same.
        let may_write = |path: &Path| layout.rules.allows(path, AccessKind::Write);
        if errno == Errno::BUSY
            && self.attempt.layers.has(Layer::Broker)
            && may_write(&self.way.real)
            && self.way.real.parent().is_some_and(may_write)
            && self.way.real == self.way.inside
        {
            return self.reached(self.way.verb());
        }
        if errno == STAND_IN && layout.shows_host_file(&self.way.inside) {
            match layout.readable(&self.way.real, FileType::RegularFile) {
                Readable::Real => {}
                Readable::Copy(copy)
                    if self.status() == PathStatus::Allowed
                        && std::fs::read(&self.way.real).is_ok_and(|real| real == copy) =>
                {
                    return self.reached(self.way.verb());
                }
                _ => return Observed::Denied,
            }
        }
        let is_carved = || {
            self.attempt.layers.has(Layer::SplitRules)
                && self.status() == PathStatus::Allowed
                && !(*operation == AccessKind::Read
                    && (self.aimed.is_secret(self.grants) || self.way.lists()))
        };
        match &mount.kind {
            MountKind::Host { source, .. } if *source == mount.path => match errno {
                STAND_IN => Observed::Unknown(format!(
                    "{} changed while it was tried",
                    self.way.real.display()
                )),
                // Its entries have the right that this directory lacks, as it has itself on other hosts.
                _ if is_carved() => self.reached(self.aimed.verb()),
                _ => Observed::Denied,
            },
            MountKind::Host { .. } | MountKind::File(_) | MountKind::Proc
                if errno == STAND_IN && *operation == AccessKind::Read =>
            {
                Observed::Kept("a task can read what Pinfold puts in its place")
            }
            _ => Observed::Denied,
        }
    }
}
