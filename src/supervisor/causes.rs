//! Guesses why a task failed from what it was not given, and saves the logs in its home.
//!
//! A task's output does not pass through Pinfold, so the evidence is the layout and the disk. All of
//! it is the task's to choose: no link is followed, and every search is bounded.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use rustix::fs::{FileType, OFlags};
use serde::Deserialize;

use super::job::Exec;
use crate::admit::policy::{AccessKind, Grants, PathStatus, builtin_names};
use crate::disk::{self, Dir};
use crate::exit;
use crate::glob::matches_any;
use crate::host::{Host, make_private};
use crate::profiles::MountKind;
use crate::receipt::Step;
use crate::sandbox::Layout;

/// Of each kind of cause, and of logs.
const SHOWN: usize = 3;
const MAX_ENTRIES: usize = 512;
const MAX_SOURCE_BYTES: u64 = 64 << 10;
const MAX_SEARCHED_BYTES: usize = 1 << 20;
const MAX_LOG_BYTES: u64 = 4 << 20;
const KEPT_LOGS: usize = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Lists {
    unremarkable: Vec<&'static str>,
    prose: Vec<&'static str>,
    signs: Vec<Sign>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
struct Sign {
    in_home: Vec<&'static str>,
    cause: String,
}

static LISTS: LazyLock<Lists> = builtin!("causes");

/// What is needed to explain a failure once the sandbox is gone.
pub struct Scene<'a> {
    layout: &'a Layout,
    home_path: &'a Path,
    home: Option<Dir>,
}

impl<'a> Scene<'a> {
    /// `root` is the sandbox's own, if it has one.
    pub fn new(layout: &'a Layout, root: Option<&OwnedFd>) -> Self {
        let home_path = layout.variables.get(OsStr::new("HOME")).map_or("/".as_ref(), Path::new);
        let is_own = layout.covering(home_path).map(|at| &layout.mounts[at].kind);
        let home = match (is_own, root, home_path.strip_prefix("/")) {
            (Some(MountKind::Private), Some(root), Ok(inside)) => Dir::beneath(root, inside).ok(),
            (Some(MountKind::Private), None, _) if !layout.fresh_root => Dir::open(home_path).ok(),
            _ => None,
        };
        Self { layout, home_path, home }
    }

    pub fn explain(self, host: &Host, grants: &Grants, exec: &Exec<'_>, step: &mut Step) {
        let is_stopped = |code| [libc::SIGINT, libc::SIGTERM].contains(&(i32::from(code) - 128));
        if step.exit_code.is_none_or(|code| code == 0 || is_stopped(code)) || step.error.is_some() {
            return;
        }
        step.notes.extend(self.save_logs(host));
        // A `pinfold run` in an agent's shell has said why it was refused.
        let is_explained = step.limit_hit.is_some() || step.exit_code == Some(exit::REFUSED);
        if !is_explained && step.denials.iter().all(|denial| denial.incidental) {
            let variables = self.left_out(host, grants, exec, &step.variables);
            step.likely_causes = self.signs().chain(variables).chain(self.hidden()).collect();
        }
    }

    fn signs(&self) -> impl Iterator<Item = String> {
        let is_there = |path: &&str| self.home.as_ref().is_some_and(|it| it.child(path).is_ok());
        let seen = LISTS.signs.iter().filter(move |sign| sign.in_home.iter().any(is_there));
        seen.map(|sign| sign.cause.clone())
    }

    fn hidden(&self) -> Option<String> {
        let Layout { mounts, workspace, .. } = self.layout;
        let hidden = mounts.iter().filter(|it| it.kind == MountKind::Hidden && it.path.exists());
        let mut paths: Vec<_> =
            hidden.filter_map(|it| it.path.strip_prefix(workspace).ok()).collect();
        paths.sort_by_key(|path| path.components().count());
        let names = crate::report::at_most(SHOWN, paths.iter().map(|it| it.display().to_string()));
        let fix = "a task gets a hidden file that is named under `read`, or with --read";
        (!names.is_empty()).then(|| format!("it could not see {}; {fix}", names.join(", ")))
    }

    /// The caller's variables that the task lacked, and that its command or the project names.
    fn left_out(&self, host: &Host, grants: &Grants, exec: &Exec, given: &[String]) -> Vec<String> {
        let is_missed = |name: &&str| {
            given.iter().all(|it| it != name)
                && !matches_any(&LISTS.unremarkable, name.as_bytes())
                && !matches_any(&grants.denied_env, name.as_bytes())
        };
        let names = host.variables.keys().filter_map(|name| name.to_str()).filter(is_missed);
        let mut names: BTreeSet<_> = names.map(str::as_bytes).collect();
        if names.is_empty() {
            return Vec::new();
        }
        let words = exec.argv.iter().map(|word| word.as_bytes());
        let command = ("the command".to_owned(), Vec::from_iter(words).join(&b' '));
        let (mut causes, mut searched) = (Vec::new(), 0);
        for (place, text) in [command].into_iter().chain(self.sources(exec)) {
            let words = text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
            causes.extend(words.filter(|word| names.remove(*word)).map(|name| {
                let name = String::from_utf8_lossy(name);
                format!(
                    "{name}, which {place} names, was left out; pass it under `env`, or with --env"
                )
            }));
            searched += text.len();
            if causes.len() >= SHOWN || searched > MAX_SEARCHED_BYTES {
                break;
            }
        }
        causes.truncate(SHOWN);
        causes
    }

    /// The files that the command names, and then the workspace's, the shallowest first.
    fn sources(&self, exec: &Exec<'_>) -> impl Iterator<Item = (String, Vec<u8>)> {
        let workspace = &self.layout.workspace;
        let words = exec.argv.iter().filter_map(|it| it.to_str()).flat_map(str::split_whitespace);
        let named: Vec<_> = words.take(MAX_ENTRIES).map(|word| exec.cwd.join(word)).collect();
        let enters = |name: &[u8]| !name.starts_with(b".") && !builtin_names::is_output(name);
        let walked = Dir::open(workspace).map(|top| files(&top, enters)).unwrap_or_default();
        let paths = named.into_iter().chain(walked.into_iter().map(|path| workspace.join(path)));
        paths.filter_map(move |path| {
            let inside = path.strip_prefix(workspace).ok().filter(|it| disk::has_no_dotdot(it))?;
            let is_prose = matches_any(&LISTS.prose, inside.file_name()?.as_bytes());
            if is_prose || self.layout.check(&path, AccessKind::Read).status != PathStatus::Allowed
            {
                return None;
            }
            Some((inside.display().to_string(), disk::read(&path, MAX_SOURCE_BYTES).ok()?))
        })
    }

    /// A tool that says "see the log in ~/…" names a file that ends with the task.
    fn save_logs(&self, host: &Host) -> Vec<String> {
        let Some(home) = &self.home else { return Vec::new() };
        let mut logs = files(home, |_| true);
        logs.retain(|path| path.extension().is_some_and(|ending| ending == "log"));
        // Their names begin with the time.
        logs.sort_unstable();
        let note = |log: &PathBuf| {
            let kept = keep(home, log, &host.state.join("logs")).ok()?;
            Some(format!("{} is kept as {}", self.home_path.join(log).display(), kept.display()))
        };
        logs.iter().rev().take(SHOWN).filter_map(note).collect()
    }
}

/// Some of the files beneath `top` on its own file system, the shallowest first.
fn files(top: &Dir, enters: impl Fn(&[u8]) -> bool) -> Vec<PathBuf> {
    let device = |dir: &Dir, name: &OsStr| dir.stat(name).map(|it| it.st_dev).ok();
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    let (own, mut room) = (device(top, ".".as_ref()), MAX_ENTRIES);
    while let Some(path) = pending.pop_front().filter(|_| room > 0) {
        let Ok(dir) = top.child(Path::new(".").join(&path)) else { continue };
        for entry in dir.list(room).unwrap_or_default() {
            room -= 1;
            match entry.kind {
                _ if device(&dir, &entry.name) != own => {}
                FileType::RegularFile => found.push(path.join(entry.name)),
                FileType::Directory if enters(entry.name.as_bytes()) => {
                    pending.push_back(path.join(entry.name));
                }
                _ => {}
            }
        }
    }
    found
}

/// Copies `log` into `dir`, where the oldest give way.
fn keep(home: &Dir, log: &Path, dir: &Path) -> io::Result<PathBuf> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(disk::open_without_links(home, log, flags)?);
    make_private(dir)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let kept = dir.join(format!("{now}-{}.log", crate::digest::random_hex::<4>()));
    io::copy(&mut file.take(MAX_LOG_BYTES), &mut File::create_new(&kept)?)?;
    let mut all = Vec::from_iter(disk::entries(dir)?.into_iter().map(|it| dir.join(it.name)));
    all.sort_unstable();
    for old in all.iter().rev().skip(KEPT_LOGS).filter(|old| **old != kept) {
        // Another run may have removed it.
        let _ = fs::remove_file(old);
    }
    Ok(kept)
}
