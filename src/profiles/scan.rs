//! One walk of the workspace, for every file that a profile needs to know of.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FileType;

use super::walk::{self, Found, Memory, Walked, Wanted};
use super::{Error, obeyed, toolchain};
use crate::admit::policy::{Access, NameRules, PathRules, builtin_names};
use crate::glob::matches_any;
use crate::pattern;

/// Raise it when [`Filter`] changes, since walks remember what it said.
const VERSION: &[u8] = b"1";
/// How many names the path of a toolchain's marker may have, as in `apps/web/package.json`.
const MARKER_DEPTH: usize = 3;
/// Names at the root that a profile asks about, beside the toolchains' own.
const AT_ROOT: [&str; 1] = [".gitmodules"];

pub struct WorkspaceScan {
    /// In the order of their paths, which are from the workspace.
    pub found: Vec<Found>,
    /// Directories that cannot be listed.
    pub closed: Vec<PathBuf>,
    /// Directories beneath the root that hold a `.git`.
    pub repositories: Vec<PathBuf>,
    /// The rules by name, with each pattern also where the links in its base lead.
    pub names: NameRules,
    pub took: Duration,
    pub(super) memory: RefCell<Memory>,
}

impl WorkspaceScan {
    /// The files that a pattern only protects may be very many, and are found only with `all`.
    pub fn of(
        state_dir: &Path,
        workspace: &Path,
        rules: &PathRules,
        all: bool,
    ) -> Result<Self, Error> {
        let started = Instant::now();
        let mut names = rules.names().clone();
        names.add(rules.names().patterns().iter().filter_map(|pattern| {
            let real = crate::host::canonicalize_existing(&pattern.base);
            (real != pattern.base).then(|| pattern.rebased(&real))
        }));
        // Nothing in a directory that is hidden whole needs finding.
        let is_whole = |path: &&Path| !rules.beneath(path).iter().any(|rule| rule.access.grants());
        let hidden = rules.beneath(workspace).iter().filter(|rule| rule.access == Access::Hide);
        let skipped: Vec<_> = hidden.map(|rule| rule.path.as_path()).filter(is_whole).collect();

        let texts = [builtin_names::TEXT[0], builtin_names::TEXT[1], obeyed::TEXT];
        let mut key = vec![VERSION, if all { b"all" } else { b"" }];
        for text in texts.into_iter().chain(toolchain::telling_names()) {
            key.push(text.as_bytes());
        }
        key.extend(skipped.iter().map(|path| path.as_os_str().as_bytes()));
        let mut memory = Memory::load(state_dir, workspace, &key, names.patterns());
        let filter = Filter {
            workspace: pattern::names(workspace),
            names: &names,
            all,
            skipped: skipped.into_iter().map(pattern::names).collect(),
            telling: toolchain::telling_names().collect(),
        };
        let Walked { found, closed } =
            walk::walk(workspace, &|path, kind| filter.wants(path, kind), &mut memory)?;
        let nested = found.iter().filter(|it| it.path.ends_with(".git"));
        let nested = nested.filter_map(|it| it.path.parent()).filter(|dir| *dir != Path::new(""));
        let repositories = nested.map(Path::to_owned).collect();
        Ok(Self {
            found,
            closed,
            repositories,
            names,
            memory: memory.into(),
            took: started.elapsed(),
        })
    }

    /// Whether the root has `name`, which must be one that the walk looks for.
    pub fn has(&self, name: impl AsRef<OsStr>) -> bool {
        self.found.iter().any(|it| it.path.as_os_str() == name.as_ref())
    }

    /// Whether something near the root matches one of a toolchain's markers.
    pub fn saw(&self, markers: &[&str]) -> bool {
        self.found.iter().any(|it| {
            let mut names = it.path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
            names.next().is_some_and(|name| matches_any(markers, name))
                && names.count() < MARKER_DEPTH
        })
    }
}

struct Filter<'a> {
    workspace: Vec<&'a [u8]>,
    names: &'a NameRules,
    all: bool,
    skipped: Vec<Vec<&'a [u8]>>,
    telling: Vec<&'static str>,
}

impl Filter<'_> {
    /// `names` are from `/`.
    fn wants(&self, names: &[&[u8]], kind: FileType) -> Wanted {
        let path = &names[self.workspace.len()..];
        let Some((name, dir)) = path.split_last() else { return Wanted::default() };
        let mut report = false;
        self.names.matching(names, |it| {
            report |= self.all
                || it.builtin.is_some()
                || it.rule.access == Access::Hide
                || kind == FileType::Symlink;
        });
        report |= !builtin_names::is_exempt(dir)
            && (*name == b".git"
                || toolchain::Cleaner::for_name(name).is_some()
                || builtin_names::is_template(path)
                || obeyed::settings_depth(path).is_some()
                || path.len() <= MARKER_DEPTH && matches_any(&self.telling, name)
                || dir.is_empty() && matches_any(&AT_ROOT, name)
                || kind == FileType::Symlink && is_obeyed_link(path));
        let is_dir = matches!(kind, FileType::Directory | FileType::Unknown);
        Wanted { report, enter: is_dir && self.enters(names, path) }
    }

    /// An output directory is entered only for what a pattern must find there.
    fn enters(&self, names: &[&[u8]], path: &[&[u8]]) -> bool {
        let mut patterns = self.names.patterns().iter();
        !self.skipped.iter().any(|skipped| names.starts_with(skipped))
            && (!builtin_names::is_exempt(path)
                || patterns.any(|it| {
                    (it.rule.access == Access::Hide || self.all) && it.reaches_into(names)
                }))
    }
}

/// Whether the host would follow a link here to something that it obeys.
fn is_obeyed_link(path: &[&[u8]]) -> bool {
    !builtin_names::through(path).is_empty()
        || (1..path.len()).any(|depth| {
            builtin_names::protection(&path[..depth]).is_some()
                && !builtin_names::is_ordinary(path[depth - 1], path[depth])
        })
}
