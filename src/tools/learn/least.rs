//! The least that one task's `sandbox` block needs, judged from one traced run.

use std::path::{Path, PathBuf};

use crate::admit::gate::Admitted;
use crate::admit::policy::{Origin, Protections};
use crate::contract::plan::NodeId;
use crate::contract::{Destination, Located, SandboxKeys, Target};
use crate::receipt::{Step, Trace};

pub struct Evidence<'a> {
    pub admitted: &'a Admitted,
    pub id: NodeId,
    pub steps: Vec<&'a Step>,
}

impl Evidence<'_> {
    /// The task's keys with what it used under `extra_hosts`, and without what it did not use. A run that
    /// failed may have stopped short, so it takes nothing away.
    pub fn least(&self, extra_hosts: &[Destination], narrows_write: bool) -> SandboxKeys {
        let mut keys = self.admitted.plan().nodes[self.id].sandbox.clone();
        let is_whole = self.steps.iter().all(|step| step.exit_code == Some(0));
        self.fit_network(keys.network.get_or_insert_default(), extra_hosts, is_whole);
        if is_whole {
            let paths = [&mut keys.read, &mut keys.sockets, &mut keys.devices];
            paths.into_iter().flatten().for_each(|list| list.retain(|path| self.is_needed(path)));
            if narrows_write {
                keys.write = Some(self.least_write(keys.write.unwrap_or_default()));
            }
        }
        keys
    }

    fn all(&self, part: fn(&Trace) -> &Vec<String>) -> impl Iterator<Item = &String> {
        self.steps.iter().flat_map(|step| &step.trace).flat_map(part)
    }

    fn fit_network(
        &self,
        list: &mut Vec<Located<Destination>>,
        extra_hosts: &[Destination],
        is_whole: bool,
    ) {
        let is_registry = |to: &Destination| matches!(to.target, Target::Registry(_));
        let hosts = |part| self.all(part).filter_map(|host| host.parse().ok()).collect();
        let (used, mirrors): (Vec<Destination>, Vec<_>) =
            (hosts(|trace| &trace.hosts), hosts(|trace| &trace.registry_hosts));
        // With a full cache a registry goes unused, and is needed all the same.
        list.retain(|Located { value: entry, .. }| {
            let is_used = used.iter().any(|host| entry.host().covers(host));
            !is_whole || is_registry(entry) || is_used && entry.target != Target::Public
        });
        if !mirrors.is_empty() && !list.iter().any(|entry| is_registry(&entry.value)) {
            list.extend(
                extra_hosts.iter().filter(|to| to.only_downloads()).cloned().map(Located::from),
            );
        }
        for host in used.iter().filter(|host| !mirrors.contains(host)) {
            if !list.iter().any(|entry| entry.value.host().covers(host)) {
                list.push(host.clone().shortest().into());
            }
        }
    }

    /// Where an entry of the task's keys points.
    fn place_of(&self, entry: &Located<PathBuf>) -> Option<&Path> {
        let (grants, origin) = (&self.admitted.permits()[self.id], Origin::Line(entry.at.clone()?));
        let rules = grants.paths.without_denials().map(|rule| (&rule.path, &rule.origin));
        let nodes = grants.sockets.iter().chain(&grants.devices);
        let mut all = rules.chain(nodes.map(|node| (&node.value, &node.origin)));
        all.find(|(_, from)| **from == origin).map(|(path, _)| path.as_path())
    }

    /// Use is recorded under a path's real name, and `read` inside a writable tree restricts. So an
    /// entry that is a link, or lies in such a tree, stays.
    fn is_needed(&self, entry: &Located<PathBuf>) -> bool {
        let grants = &self.admitted.permits()[self.id];
        self.place_of(entry).is_none_or(|path| {
            self.is_used(path)
                || path.canonicalize().is_ok_and(|real| real != path)
                || path.parent().is_some_and(|dir| grants.paths.nearest(dir).is_some())
        })
    }

    fn is_used(&self, path: &Path) -> bool {
        self.all(|trace| &trace.paths).any(|used| path == Path::new(used))
    }

    fn least_write(&self, mut list: Vec<Located<PathBuf>>) -> Vec<Located<PathBuf>> {
        let plan = self.admitted.plan();
        let protections = Protections::of(plan);
        list.retain(|entry| {
            self.place_of(entry).is_some_and(|path| {
                let is_special = !path.starts_with(&plan.workspace)
                    || protections.against_writing(path).is_some()
                    || !self.admitted.permits()[self.id].paths.names().covering(path).is_empty();
                is_special && self.is_needed(entry)
            })
        });
        let mut written: Vec<_> = self.all(|trace| &trace.written).map(Path::new).collect();
        written.retain(|path| protections.against_writing(path).is_none());
        written.sort();
        written.dedup_by(|beneath, above| beneath.starts_with(above));
        for inside in written.iter().filter_map(|path| path.strip_prefix(&plan.workspace).ok()) {
            let entry = if inside.as_os_str().is_empty() { Path::new(".") } else { inside };
            list.push(entry.to_owned().into());
        }
        list
    }
}
