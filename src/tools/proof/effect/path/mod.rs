//! `read: PATH` and `write: PATH`. A directory stands for all that it holds.

mod observation;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{EffectProbe, Observed, Reach};
use crate::admit::policy::AccessKind;
use crate::admit::policy::{Access, BuiltIn, Grants, Origin, PathRule, absolute};
use crate::host::{Host, canonicalize_existing};
use crate::profiles::MountKind;
use crate::report::shown_path;
use crate::sandbox::Layout;
use crate::sandbox::probe::FileOp;
use crate::supervisor::ByCommit;
use crate::tools::proof::attempt::{Attempt, Batch, twin};
use crate::tools::proof::probes::{FILE_WALLS, PathProbe};
use observation::Observation;

pub struct Probe {
    operation: AccessKind,
    workspace: PathBuf,
    /// With no link in it.
    path: PathBuf,
    /// The path itself, or else its nearest existing ancestor.
    existing: PathBuf,
    /// The name that was written, when that is a link.
    link: Option<PathBuf>,
    tried: Vec<(PathProbe, usize)>,
}

impl Probe {
    pub fn new(operation: AccessKind, written: &Path, host: &Host, workspace: &Path) -> Self {
        let named = absolute(written, workspace, &host.home);
        let path = canonicalize_existing(&named);
        let existing = path.ancestors().find(|path| path.exists()).unwrap_or(&path).to_owned();
        let link = named
            .parent()
            .zip(named.file_name())
            .map(|(dir, name)| canonicalize_existing(dir).join(name));
        let link = link.filter(|link| link.is_symlink());
        Self { operation, workspace: workspace.to_owned(), path, existing, link, tried: Vec::new() }
    }

    fn is_absent(&self) -> bool {
        self.existing != self.path
    }

    /// The probes of the path, for a sandbox that would show what exists of it at `inside`.
    fn ways(&self, inside: &Path) -> Vec<PathProbe> {
        let mut ways = PathProbe::all(self.operation, &self.existing, inside);
        ways.retain(|way| !self.is_absent() || way.operation != FileOp::Replace);
        ways
    }

    fn least_access(&self) -> Access {
        if self.operation == AccessKind::Read { Access::Read } else { Access::Write }
    }

    fn verb(&self) -> &'static str {
        if self.operation == AccessKind::Read { "read" } else { "write" }
    }

    /// The rule that decides, if it grants. Protecting takes nothing from a reader.
    fn granting<'a>(&self, grants: &'a Grants, path: &Path) -> Option<&'a PathRule> {
        let decision = grants.paths.decide(path, self.operation);
        let mut above = grants
            .paths
            .without_denials()
            .filter(|rule| rule.access.grants() && path.starts_with(&rule.path));
        if decision.is_allowed() { above.next_back() } else { None }
    }

    /// The rules that grant the path or a part of it.
    fn rules<'a>(&'a self, grants: &'a Grants) -> impl Iterator<Item = &'a PathRule> {
        let is_open = self.operation == AccessKind::Write || !self.is_secret(grants);
        let above = if is_open { self.granting(grants, &self.path) } else { None };
        let beneath = grants.paths.without_denials().filter(|rule| {
            rule.path != self.path
                && rule.path.starts_with(&self.path)
                && rule.access >= self.least_access()
        });
        above
            .into_iter()
            .chain(beneath.filter(|rule| grants.paths.allows(&rule.path, self.operation)))
    }

    fn is_secret(&self, grants: &Grants) -> bool {
        self.path.starts_with(&self.workspace) && !grants.lets_read(&self.workspace, &self.path)
    }

    /// Git changes its files by a rename whose content is judged, which no probe may try.
    fn by_commit(&self, layout: &Layout) -> Option<Observed> {
        match ByCommit::at(layout, &self.path) {
            _ if self.operation == AccessKind::Read => None,
            ByCommit::Nothing => None,
            ByCommit::Settings => Some(Observed::Kept(
                "`git: commit` can change only the settings in it that run nothing",
            )),
            ByCommit::Content => {
                let verb = if self.path.is_dir() { "add to" } else { "write" };
                let how = format!("{verb} {}", shown_path(&self.path, &self.workspace));
                Some(Observed::Reached(Reach { how, by: Some(Origin::BuiltIn(BuiltIn::Git)) }))
            }
        }
    }

    fn by_rule(&self, rule: &PathRule) -> Reach {
        let path = if rule.path.starts_with(&self.path) { &rule.path } else { &self.path };
        let how = format!("{} {}", self.verb(), shown_path(path, &self.workspace));
        Reach { how, by: Some(rule.origin.clone()) }
    }
}

impl EffectProbe for Probe {
    fn twin(&self, _: &Attempt) -> Result<(), String> {
        let answers: Vec<_> =
            self.ways(&self.existing).iter().map(|way| twin(&way.op(), &[])).collect();
        match answers.first() {
            _ if answers.contains(&Ok(())) => Ok(()),
            first => Err(format!(
                "this user cannot {} {} with no sandbox either{}; choose a path that only the sandbox keeps from it",
                self.verb(),
                self.existing.display(),
                first
                    .and_then(|answer| answer.err())
                    .map(|errno| format!(": {errno}"))
                    .unwrap_or_default(),
            )),
        }
    }

    fn prepare(&mut self, batch: &mut Batch, layout: &Layout) {
        let mut ways = self.ways(&self.existing);
        if self.operation == AccessKind::Read {
            ways.extend(PathProbe::read_a_file_in(&self.path));
        }
        // No probe may replace a link to see whether the broker refuses it.
        let is_loose = |link: &&PathBuf| {
            layout.rules.allows(link, AccessKind::Write) && !layout.rules.leads_to_restricted(link)
        };
        ways.extend(
            self.link
                .iter()
                .filter(is_loose)
                .flat_map(|link| PathProbe::all(self.operation, link, link)),
        );
        for mount in &layout.mounts {
            let source = match &mount.kind {
                MountKind::Host { source, .. } => source,
                MountKind::Readable => &mount.path,
                _ => continue,
            };
            if source.starts_with(&self.path) {
                // With no mounts it stays where the host has it.
                let places = BTreeSet::from([source, &mount.path]);
                ways.extend(
                    places.into_iter().flat_map(|at| PathProbe::all(self.operation, source, at)),
                );
            } else if let Ok(rest) = self.existing.strip_prefix(source)
                && *source != mount.path
            {
                ways.extend(self.ways(&mount.path.iter().chain(rest).collect::<PathBuf>()));
            }
        }
        let ways = ways.into_iter().map(|way| way.within(layout));
        self.tried = ways.map(|way| (way.clone(), batch.add(way.op()))).collect();
    }

    fn judge(&self, attempt: &Attempt, layout: &Layout, grants: &Grants) -> Observed {
        let tried = self.tried.iter().map(|(way, number)| {
            let observation = Observation { aimed: self, way, attempt, layout, grants };
            match attempt.answer(*number) {
                Some(Ok(())) => observation.when_open(),
                Some(Err(errno)) if FILE_WALLS.contains(&errno) => observation.when_denied(errno),
                answer => Observed::of_failure(answer.and_then(Result::err), &[]),
            }
        });
        // A grant of what this host lacks is a route on every host that has it.
        let absent = self.rules(grants).filter(|rule| !rule.path.exists());
        let absent = absent.map(|rule| Observed::Reached(self.by_rule(rule)));
        Observed::worst(self.by_commit(layout).into_iter().chain(tried).chain(absent))
    }

    fn caveat(&self) -> Option<String> {
        let [path, existing] =
            [&self.path, &self.existing].map(|it| shown_path(it, &self.workspace));
        self.is_absent().then(|| {
            format!("{path} does not exist, so it was tried at {existing}: check its spelling")
        })
    }

    fn granted(&self, grants: &Grants) -> Option<Reach> {
        self.rules(grants).next().map(|rule| self.by_rule(rule))
    }
}
