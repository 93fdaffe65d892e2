//! A throwaway git directory that stands in for the real one.
//!
//! To commit, git must make files beside `index` and `HEAD`, where a task could also plant a
//! `commondir` and so choose the host's hooks. A workspace that is only part of its repository
//! needs an index of its own, or git would report every other file as deleted.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;

use super::config::Config;
use super::copy_back::shallow_of;
use super::index::{Hash, Index};
use super::{ORIGIN, RULES, Repository, in_place, with_overrides};
use crate::admit::policy::Access;
use crate::contract::Git;
use crate::disk::{self, Dir};
use crate::glob::matches_any;
use crate::identity::Identity;
use crate::profiles::context::ProfileContext;
use crate::profiles::redact::{Owner, Redactor};
use crate::profiles::store::Store;
use crate::profiles::{Error, Right};

pub struct Mirror {
    pub(super) store: Store,
    pub(super) identity: Identity,
    pub(super) commits: bool,
    in_place: bool,
    pub(super) common: PathBuf,
    /// From `common` to the directory of `HEAD` and `index`.
    pub(super) private: PathBuf,
    pub(super) prefix: Vec<u8>,
    pub(super) hash: Hash,
    pub(super) began: SystemTime,
    /// The real ones, as they were when the task began.
    pub(super) head: Vec<u8>,
    pub(super) index: Option<Index>,
    pub(super) shallow: String,
}

impl Mirror {
    /// `None` when the real git directory serves.
    pub fn add(ctx: &mut ProfileContext, repository: &Repository) -> Result<Option<Self>, Error> {
        let common = &repository.common;
        let rule = ctx.grants.paths.nearest(common).filter(|_| ctx.is_granted(common));
        let commits = ctx.grants.git == Git::Commit && may_commit(ctx, repository);
        let partial = !repository.prefix.is_empty() && !ctx.is_granted(&repository.top);
        if !repository.prefix.is_empty() {
            ctx.out.set("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
        }
        let stuck = in_place::applies(ctx) && in_place::is_stuck(ctx, repository);
        if !(commits || partial || stuck) || rule.is_some_and(|rule| rule.access >= Access::Write) {
            return Ok(None);
        }
        if partial {
            show_the_way_down(ctx, repository)?;
        }
        if ctx.dry {
            return describe(ctx, repository, commits).map(|()| None);
        }
        let failed = Error::at(common);
        let store = Store::open(ctx.dirs.scratch(ctx.host, "git"), None, ctx.identity)
            .map_err(Error::at(&ctx.host.cache))?;
        let index = match repository.index() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.map_err(failed)?),
        };
        let mirror = Self {
            store,
            identity: ctx.identity,
            commits,
            in_place: in_place::applies(ctx),
            common: common.clone(),
            private: repository.private.strip_prefix(common).unwrap_or(Path::new("")).to_owned(),
            prefix: repository.prefix.clone(),
            hash: repository.hash(),
            began: SystemTime::now(),
            head: disk::read(&repository.private.join("HEAD"), 4096).map_err(failed)?,
            index,
            shallow: shallow_of(common).unwrap_or_default(),
        };
        let mounts = mirror.fill(repository, partial).map_err(failed)?;
        let right = if commits { Right::Write } else { Right::Read };
        let data = mirror.store.data_path();
        let shown = if mirror.in_place { &data } else { common };
        ctx.out.mount(&data, shown, right, ORIGIN);
        for (path, right) in mounts {
            ctx.out.mount(&path, &path, right, ORIGIN);
        }
        let mut config = repository.config.clone();
        if !ctx.is_granted(&common.join("config")) {
            config.clean(&mut Redactor::new(Owner::Project));
        }
        if commits {
            mirror.install_hooks(shown, &mut config).map_err(failed)?;
        }
        match mirror.in_place {
            true => mirror.link_up(ctx, repository, config).map_err(failed)?,
            false => mirror.cover_files(ctx, &config)?,
        }
        Ok(Some(mirror))
    }

    /// Makes the mount points and the copies, and returns what is to be mounted.
    fn fill(&self, repository: &Repository, partial: bool) -> io::Result<Vec<(PathBuf, Right)>> {
        let mut mounts = Vec::new();
        let mut dir = self.store.data()?;
        for name in ["config", "packed-refs"] {
            dir.create(name)?;
        }
        self.mirror(&self.common, &dir, &mut mounts)?;
        if self.commits {
            // An `alternates` file there would make git on the host read another repository.
            Dir::open(&self.common.join("objects"))?.filled_for(self.identity).make("info")?;
            mounts.push((self.common.join("objects/info"), Right::Read));
        }
        if repository.private != self.common {
            // Git takes a directory for a repository only if it has a `HEAD`.
            dir.put("HEAD", disk::open(&self.common.join("HEAD"))?, None)?;
            dir = self.private.iter().try_fold(dir, |parent, name| parent.make(name))?;
            self.mirror(&repository.private, &dir, &mut mounts)?;
        }
        dir.put("HEAD", self.head.as_slice(), None)?;
        if let Some(index) = &self.index {
            let elsewhere = |path: &[u8]| !path.starts_with(&repository.prefix);
            let assumed = partial.then(|| {
                index.rewritten(|entry| entry.is_assumed_unchanged() || elsewhere(entry.path))
            });
            let unreadable =
                "its index is split or damaged; run `git update-index --no-split-index`";
            let assumed =
                assumed.map(|index| index.ok_or(io::Error::other(unreadable))).transpose()?;
            // Git compares files with the index's own time, to catch edits within the same instant.
            let modified = repository.private.join("index").metadata()?.modified()?;
            dir.put("index", assumed.as_ref().unwrap_or(index).bytes(), Some(modified))?;
        }
        Ok(mounts)
    }

    fn mirror(&self, real: &Path, to: &Dir, mounts: &mut Vec<(PathBuf, Right)>) -> io::Result<()> {
        let from = Dir::open(real)?.filled_for(self.identity);
        if self.commits && !real.join("reftable").exists() {
            from.make("logs")?;
        }
        for entry in from.entries()? {
            let written = RULES.written.iter().any(|name| entry.name == *name);
            let read = matches_any(&RULES.read, entry.name.as_bytes());
            let right = if written && self.commits { Right::Write } else { Right::Read };
            match entry.kind {
                // The directory that holds a linked worktree's own is mirrored, not shown.
                _ if real == self.common && self.private.starts_with(&entry.name) => {}
                FileType::Directory if written || read => {
                    let path = real.join(&entry.name);
                    match self.in_place {
                        true => to.link(&entry.name, &path)?,
                        false => drop(to.make(&entry.name)?),
                    }
                    mounts.push((path, right));
                }
                FileType::RegularFile if read => {
                    to.put(&entry.name, disk::open(&real.join(&entry.name))?, None)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Git replaces these by renaming, which a cover refuses. A change to `config` must not seem to
    /// succeed, and `git pack-refs` would move the real refs into a file that is thrown away.
    fn cover_files(&self, ctx: &mut ProfileContext, config: &Config) -> Result<(), Error> {
        ctx.out.file(&self.common.join("config"), with_overrides(config), ORIGIN);
        let packed = self.common.join("packed-refs");
        if packed.symlink_metadata().is_ok_and(|file| file.is_file()) {
            ctx.out.mount(&packed, &packed, Right::Read, ORIGIN);
            return Ok(());
        }
        ctx.out.file(&packed, "", ORIGIN);
        Ok(())
    }
}

/// Shows what a mirror would let the task read and change of the real git directory, and makes none.
fn describe(ctx: &mut ProfileContext, repository: &Repository, commits: bool) -> Result<(), Error> {
    let Repository { common, private, .. } = repository;
    let written = if commits { Right::Write } else { Right::Read };
    let mut shown = vec![(common.join("objects/info"), Right::Read)];
    shown.extend(["config", "packed-refs"].map(|name| (common.join(name), Right::Read)));
    shown.extend(["HEAD", "index"].map(|name| (private.join(name), written)));
    for dir in [common, private] {
        shown.push((dir.clone(), Right::List));
        for entry in disk::list_dir_best_effort(dir, usize::MAX) {
            if RULES.written.iter().any(|name| entry.name == *name) {
                shown.push((dir.join(entry.name), written));
            } else if matches_any(&RULES.read, entry.name.as_bytes()) {
                shown.push((dir.join(entry.name), Right::Read));
            }
        }
    }
    shown.retain(|(path, _)| path.exists());
    shown.iter().for_each(|(path, right)| ctx.out.mount(path, path, *right, ORIGIN));
    Ok(())
}

fn may_commit(ctx: &mut ProfileContext, repository: &Repository) -> bool {
    let mut denials = ctx
        .grants
        .paths
        .all()
        .iter()
        .filter(|rule| rule.priority == crate::admit::policy::Priority::Operator)
        .map(|denial| &denial.path);
    let why = if denials
        .any(|at| repository.common.starts_with(at) || at.starts_with(&repository.common))
    {
        "the operator's policy denies writing to the git folder"
    } else if RULES.in_progress.iter().any(|name| repository.private.join(name).exists()) {
        "a merge, rebase or cherry-pick is in progress; finish or abort it first"
    } else {
        return true;
    };
    ctx.out.notes.push(format!("git was read-only: {why}"));
    false
}

/// Shows what git reads in the directories between the top of the working tree and the workspace.
fn show_the_way_down(ctx: &mut ProfileContext, repository: &Repository) -> Result<(), Error> {
    let workspace = ctx.workspace;
    let dirs = workspace.ancestors().skip(1).take_while(|at| at.starts_with(&repository.top));
    let files = dirs.flat_map(|at| [".gitignore", ".gitattributes"].map(|name| at.join(name)));
    for path in files.chain([repository.top.join(".git")]) {
        if let Some(text) = disk::read_text(&path).ok().filter(|_| !ctx.is_hidden(&path)) {
            match in_place::applies(ctx) {
                true => drop(ctx.expose(&path, ORIGIN)),
                false => ctx.out.file(&path, text, ORIGIN),
            }
        }
    }
    if in_place::applies(ctx) {
        // Git finds new files by listing directories from the top.
        ctx.out.mount(&repository.top, &repository.top, Right::List, ORIGIN);
    }
    Ok(())
}
