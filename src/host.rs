//! Facts about the caller and the machine, read once so that the stages can stay pure.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// Environment variables by name.
pub type Env = BTreeMap<OsString, OsString>;

/// Who started Pinfold, and where.
#[derive(Clone, Debug)]
pub struct Host {
    pub variables: Env,
    pub cwd: PathBuf,
    pub home: PathBuf,
    pub uid: u32,
    pub gid: u32,
    /// The ledger, trust records and approvals. No grant exposes it.
    pub state: PathBuf,
    /// The download caches of every workspace.
    pub cache: PathBuf,
    /// The user's operator policy.
    pub config: PathBuf,
}

impl Host {
    /// The directory of the machine-wide operator policy.
    pub(crate) const SYSTEM_CONFIG: &str = "/etc/pinfold";

    /// Reads the facts from this process. Directories come back with their links resolved.
    pub fn current() -> io::Result<Self> {
        let variables: Env = std::env::vars_os().collect();
        let home = crate::sys::names::home()
            .filter(|home| home.is_absolute())
            .ok_or_else(|| io::Error::other("no home folder: set HOME to an absolute path"))?;
        let [state, cache, config] =
            bases(&variables, &home).map(|(_, base)| canonicalize_existing(&base.join("pinfold")));
        Ok(Self {
            cwd: std::env::current_dir()?,
            uid: caller().0,
            gid: caller().1,
            state,
            cache,
            config,
            home: canonicalize_existing(&home),
            variables,
        })
    }

    /// The variables that choose the state, cache and policy directories, with values that choose these.
    pub(crate) fn bases(&self) -> [(&'static str, PathBuf); 3] {
        bases(&self.variables, &self.home)
    }

    /// A program on `PATH`. One inside `root` would be a task's own, and could answer anything.
    pub(crate) fn program_outside(&self, root: &Path, name: &str) -> Option<PathBuf> {
        let dirs = std::env::split_paths(self.variable("PATH")?);
        let is_outside = |program: &PathBuf| {
            !program.ancestors().any(|path| canonicalize_existing(path).starts_with(root))
        };
        (dirs.filter(|dir| dir.is_absolute()).map(|dir| dir.join(name)))
            .find(|program| program.is_file() && is_outside(program))
    }

    /// The same host, without the variables and the entries of `PATH` that lead into `workspace`.
    pub(crate) fn outside(&self, workspace: &Path) -> Self {
        let mut host = self.clone();
        let outside = |entry: &PathBuf| entry.is_absolute() && !entry.starts_with(workspace);
        let path = host.variables.remove(OsStr::new("PATH"));
        let path = path.and_then(|path| {
            std::env::join_paths(std::env::split_paths(&path).filter(outside)).ok()
        });
        host.variables
            .retain(|_, value| !std::env::split_paths(value).any(|p| p.starts_with(workspace)));
        host.variables.extend(path.map(|path| ("PATH".into(), path)));
        host
    }

    /// The value of a variable that is set and not empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = self.variables.get(OsStr::new(name))?;
        (!value.is_empty()).then_some(value.as_os_str())
    }
}

fn bases(variables: &Env, home: &Path) -> [(&'static str, PathBuf); 3] {
    let defaults = [
        ("XDG_STATE_HOME", ".local/state"),
        ("XDG_CACHE_HOME", ".cache"),
        ("XDG_CONFIG_HOME", ".config"),
    ];
    defaults.map(|(variable, default)| {
        let chosen = variables.get(OsStr::new(variable)).map(PathBuf::from);
        (variable, chosen.filter(|path| path.is_absolute()).unwrap_or_else(|| home.join(default)))
    })
}

/// The user and group of this process.
pub fn caller() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

/// Makes `dir`, and those above it that are missing, for their owner alone.
pub(crate) fn make_private(dir: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// The nearest directory at or above `start` that holds a `.git`.
pub fn repository_root(start: &Path) -> Option<&Path> {
    start.ancestors().find(|dir| dir.join(".git").exists())
}

/// Resolves the links in as much of `path` as exists.
pub fn canonicalize_existing(path: &Path) -> PathBuf {
    // Most paths hold no link, which one call can tell.
    let plain = path.is_absolute()
        && !path.components().any(|step| step == std::path::Component::ParentDir);
    let (flags, no_links) = (
        rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC,
        rustix::fs::ResolveFlags::NO_SYMLINKS,
    );
    let opened =
        rustix::fs::openat2(rustix::fs::CWD, path, flags, rustix::fs::Mode::empty(), no_links);
    if plain && matches!(opened, Ok(_) | Err(rustix::io::Errno::NOENT)) {
        return path.components().collect();
    }
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(found), ..) => found,
        (Err(_), Some(parent), Some(name)) => canonicalize_existing(parent).join(name),
        _ => path.to_owned(),
    }
}
