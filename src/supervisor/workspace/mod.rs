//! What the broker asks about each change: the rules decide, and the rest is kept in step.

mod accounts;
mod by_name;
mod denials;
mod git;
mod late_secrets;
mod live_rules;
mod release_trees;
mod rules;

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::SandboxHandle;
use super::error::SetupError;
use crate::admit::policy::{Access, AccessKind, PathRule, PathRules};
use crate::paths::Within;
use crate::receipt::{Journal, Step};
use crate::sandbox::backend::HostTmp;
use crate::sandbox::backend::landlock::Gaps;
use crate::sandbox::backend::spares::Spares;
use crate::sandbox::backend::split_dirs::FOR_PROGRAMS;
use crate::sandbox::broker::{Caller, Change, Entry, Guard, Readable, Verdict};
use crate::sandbox::shadow::{self, Shadows};
use crate::sandbox::{Layout, hold};
use denials::Denials;
use git::Refusal;
pub use git::{ByCommit, GitGuard};
pub use late_secrets::LateSecrets;
use live_rules::LiveRules;

pub struct WorkspaceGuard {
    layout: Arc<Layout>,
    pub rules: LiveRules,
    /// For the probes' own directory, which is in no layout.
    fixtures: PathRules,
    shadows: Option<Shadows>,
    /// Only beside shadows, since otherwise the broker judges each read by name.
    late: Option<LateSecrets>,
    gaps: Gaps,
    /// Where the call that is being served aims, if at a name of the run's own.
    aimed_at: Option<Arc<HostTmp>>,
    journal: Option<Arc<Journal>>,
    git: GitGuard,
    denials: Denials,
    accounts: accounts::Accounts,
    handle: SandboxHandle,
    /// Why the task had to be stopped.
    failure: Option<SetupError>,
}

impl WorkspaceGuard {
    pub fn new(
        layout: Arc<Layout>,
        fixtures: Vec<PathRule>,
        shadows: Option<(Shadows, LateSecrets)>,
        gaps: Gaps,
        journal: Option<Arc<Journal>>,
        git: GitGuard,
        handle: SandboxHandle,
    ) -> Self {
        let fixtures = fixtures.into_iter().collect();
        let (shadows, late) = shadows.unzip();
        Self {
            late,
            rules: LiveRules::new(Arc::clone(&layout)),
            layout,
            fixtures,
            shadows,
            gaps,
            aimed_at: None,
            journal,
            git,
            denials: Denials::default(),
            accounts: accounts::Accounts::default(),
            handle,
            failure: None,
        }
    }

    /// Call it once the task has ended.
    pub fn finish(self, step: &mut Step) -> Result<(), SetupError> {
        step.warnings.extend(self.git.finish());
        if self.gaps.split.pools.iter().any(|(_, pool)| pool.ran_out()) {
            step.warnings.push("without namespaces, programs can be run from only so many new entries beside a hidden file; the rest can be from the next run on".into());
        }
        for tmp in self.gaps.host_tmps.iter().filter(|tmp| tmp.spares.ran_out()) {
            step.warnings.push(format!("without namespaces, only so many entries at a time can be read directly in {}; use $TMPDIR, which has no such limit", tmp.top.display()));
        }
        if let Some(journal) = &self.journal {
            journal.task_ended();
        }
        self.denials.record(&self.layout, &self.layout.rules, step);
        self.failure.map_or(Ok(()), Err)
    }

    fn is_fixture(&self, change: &Change) -> bool {
        self.fixtures
            .all()
            .first()
            .is_some_and(|top| rules::target(change).path.is_within(&top.path))
    }

    fn allow(&mut self, change: &Change) -> Verdict {
        if let Some(journal) = &self.journal
            && !journal.before(change)
            && journal.is_short()
        {
            self.done(change, false);
            return Verdict::Deny(rustix::io::Errno::MFILE);
        }
        Verdict::Allow
    }

    /// A secret that the task makes for itself lives in the shadow, and never reaches the host.
    fn keep_private(&mut self, change: &Change) -> Option<Verdict> {
        if !rules::is_own_secret(&self.layout.rules, change) {
            return None;
        }
        let path = rules::target(change).path;
        let dir = self.shadows.as_mut()?.private_dir(path.parent()?).ok()??;
        if !matches!(change, Change::Remove { .. }) {
            self.denials.kept_private(path);
        }
        Some(Verdict::Redirect(Arc::new(dir)))
    }

    fn mask_late_secrets(&mut self) {
        if self.shadows.as_ref().is_some_and(Shadows::is_serving)
            && let Some(late) = &mut self.late
        {
            let mut secrets = late.find(&self.layout);
            secrets.retain(|(path, _)| !self.rules.release_trees.is_copy(path));
            for (path, content) in secrets {
                self.update_shadows(|shadows| shadows.mask(&path, content));
            }
        }
    }

    fn update_shadows(&mut self, update: impl FnOnce(&mut Shadows) -> Result<(), shadow::Error>) {
        if let Some(Err(error)) = self.shadows.as_mut().map(update) {
            self.handle.kill();
            self.failure = Some(SetupError::Shadow(error));
            self.shadows = None;
        }
    }
}

impl Guard for WorkspaceGuard {
    fn check(&mut self, change: &Change, caller: &Caller) -> Verdict {
        if self.is_fixture(change) {
            return rules::check(&self.fixtures, change)
                .map_or(Verdict::Deny(Errno::ACCESS), |()| Verdict::Allow);
        }
        if self.layout.is_in_guarded_cache(rules::target(change).path) {
            return Verdict::Allow;
        }
        let allows = |tmp: &&Arc<HostTmp>| by_name::allows(tmp, &self.layout.rules, change);
        self.aimed_at = self.gaps.host_tmps.iter().find(allows).cloned();
        if self.aimed_at.is_some() {
            return Verdict::Allow;
        }
        self.attribute(caller);
        let (refused, refusal) = match self.git.check(change, caller) {
            Some(Ok(Verdict::Allow)) => return self.allow(change),
            Some(Ok(verdict)) => return verdict,
            Some(Err(Refusal::Quiet(errno))) => return Verdict::Deny(errno),
            Some(Err(refusal)) => (rules::target(change).path.to_owned(), refusal),
            None => match self.rules.check(change) {
                Ok(()) => return self.allow(change),
                Err(refused) => (refused, Refusal::Restricted),
            },
        };
        self.git.excuse(change, caller).or_else(|| self.keep_private(change)).unwrap_or_else(|| {
            self.denials.add(&refused, change, caller, refusal.reason());
            Verdict::Deny(refusal.errno())
        })
    }

    fn is_slow(&self, change: &Change) -> bool {
        self.git.is_slow(change)
    }

    fn done(&mut self, change: &Change, succeeded: bool) {
        let tmp = self.aimed_at.take();
        let recorded = match &tmp {
            Some(tmp) if succeeded => by_name::record(tmp, change),
            Some(_) => Ok(()),
            None => self.git.done(change, succeeded),
        };
        if let Err(error) = recorded {
            self.handle.kill();
            self.failure = Some(SetupError::Broker(error));
        }
        if tmp.is_some() {
            return;
        }
        if let Some(journal) = &self.journal {
            journal.after(change, succeeded);
        }
        if succeeded {
            self.rules.release_trees.follow(change);
        }
        let made = match change {
            Change::Create { at, .. }
            | Change::Link { to: at, .. }
            | Change::Rename { to: at, .. }
                if succeeded =>
            {
                Some(at.path)
            }
            _ => None,
        };
        if let Some(path) = made.filter(|path| self.gaps.split.is_new(path)) {
            hold::remember(path.to_owned());
        }
        if !self.is_fixture(change) {
            let is_all = !matches!(change, Change::Rename { .. });
            self.update_shadows(|shadows| shadows.sync(made, is_all));
        }
    }

    fn may_write(&self, path: &Path) -> bool {
        let is_own = |tmp: &Arc<HostTmp>| {
            path == tmp.top || by_name::may_take(tmp, &self.layout.rules, path)
        };
        if self.gaps.host_tmps.iter().any(is_own) || self.layout.is_in_guarded_cache(path) {
            return true;
        }
        self.git.may_write(path).unwrap_or_else(|| self.rules.get().allows(path, AccessKind::Write))
    }

    fn is_private(&self, path: &Path) -> bool {
        self.shadows.is_some() && rules::is_secret(self.rules.get(), path)
    }

    fn may_share(&self, path: &Path) -> bool {
        self.layout.may_link_from_cache(path)
    }

    fn spares(&self, path: &Path) -> Option<(Arc<Spares>, usize)> {
        let dir = path.parent()?;
        if let Some(tmp) = self.gaps.host_tmps.iter().find(|tmp| tmp.top == dir) {
            // A semaphore is always opened for writing, and so by the broker.
            let is_semaphore = path.file_name()?.as_encoded_bytes().starts_with(b"sem.");
            return (!is_semaphore).then(|| (Arc::clone(&tmp.spares), 0));
        }
        let pool = self.gaps.split.spares(dir)?;
        // Its rule would cover all that is ever put in it.
        let is_open = !self.layout.rules.beneath(path).iter().any(|it| it.access == Access::Hide);
        is_open.then(|| (Arc::clone(pool), FOR_PROGRAMS))
    }

    fn read(&mut self, path: &Path) -> Readable {
        if self.gaps.host_tmps.iter().any(|tmp| tmp.owns(path))
            || self.layout.is_in_guarded_cache(path)
            || self.rules.release_trees.is_copy(path)
        {
            return Readable::Real;
        }
        if self.fixtures.all().first().is_some_and(|top| path.is_within(&top.path)) {
            return if self.layout.rules.hides(path) { Readable::Denied } else { Readable::Real };
        }
        match self.layout.readable(path, FileType::RegularFile) {
            // Its name is there for all to see, so it can only be empty.
            Readable::Absent if rules::is_secret(&self.layout.rules, path) && path.is_file() => {
                Readable::Copy(Vec::new())
            }
            Readable::Absent if path.exists() => Readable::Denied,
            // Someone else may just have taken a name in `/tmp` that was free.
            Readable::Real if !self.layout.rules.allows(path, AccessKind::Read) => Readable::Denied,
            other => other,
        }
    }

    fn has_rule(&self, path: &Path) -> bool {
        self.gaps.split.has_rule(path)
    }

    fn is_settling(&self, path: &Path, file: &File) -> bool {
        self.gaps.split.is_new(path) && hold::is_settling(path, file).unwrap_or(true)
    }

    fn copy_outside(&self, path: &Path) -> Option<&[u8]> {
        self.layout.copy_outside(path)
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        self.shadows.as_ref().map(Shadows::events)
    }

    fn on_event(&mut self) {
        self.update_shadows(Shadows::on_event);
        self.mask_late_secrets();
    }

    fn starting_program(&mut self, caller: &Caller) {
        // Git would act on an old `HEAD`, so it cannot wait for the shadows' first look.
        if self.layout.git.as_ref().is_some_and(|git| git.commits)
            && self.shadows.as_ref().is_some_and(|shadows| !shadows.is_serving())
            && caller.has_started()
        {
            self.update_shadows(|shadows| shadows.sync(None, false));
        }
        self.git.install_deferred();
        self.mask_late_secrets();
    }

    fn moving_out(&mut self, from: &Entry, to: &Entry) {
        if let Some(journal) = &self.journal {
            journal.moving_out(from, to);
        }
    }

    fn held(&mut self, change: &Change, caller: &Caller, why: &'static str) {
        self.denials.add(rules::target(change).path, change, caller, Some(why.into()));
    }
}
