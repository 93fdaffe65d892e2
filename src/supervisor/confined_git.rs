//! Git obeys files in the repository, so it runs confined like any task, and can write nothing.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::job::Exec;
use super::job::{Input, Job, Output, Stream, Value};
use super::{RunContext, Settings, locked};
use crate::admit::Permit;
use crate::host::Host;
use crate::profiles::git::Repository;

/// A longer answer is an error.
pub const MAX_BYTES: usize = 256 << 20;

pub struct Git {
    program: PathBuf,
    root: PathBuf,
    permit: Permit,
    run_context: RunContext,
}

impl Git {
    pub fn open(host: &Host, root: &Path, settings: Settings) -> Result<Self, String> {
        Self::of(RunContext::new(host, root, settings))
    }

    /// For the workspace of `run`, with which it ends.
    pub(super) fn beside(run: &RunContext) -> Result<Self, String> {
        Self::of(run.for_workspace(&run.host, &run.workspace))
    }

    fn of(run_context: RunContext) -> Result<Self, String> {
        let (host, root) = (&run_context.host, run_context.workspace.clone());
        let program = host.program_outside(&root, "git").ok_or("git is not on PATH")?;
        Ok(Self {
            program,
            permit: Permit::for_git(host, &root, alternates(&root))?,
            root,
            run_context,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The id of the commit that `name` stands for.
    pub fn commit(&self, name: &str) -> io::Result<String> {
        let name = format!("{name}^{{commit}}");
        let id = self.run(&["rev-parse", "--verify", "--end-of-options", &name], b"")?;
        Ok(String::from_utf8_lossy(&id).trim().to_owned())
    }

    /// What it prints.
    pub fn run(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> io::Result<Vec<u8>> {
        let output = Mutex::new(Vec::new());
        self.stream(arguments, Input::Bytes(input), &|bytes| keep(&output, bytes))?;
        let output = std::mem::take(&mut *locked(&output));
        if output.len() > MAX_BYTES {
            return Err(io::Error::other(format!("git's answer is over {} MiB", MAX_BYTES >> 20)));
        }
        Ok(output)
    }

    /// Git sees an empty index, and no replacement of an object, so that it reads history alone.
    pub fn stream(
        &self,
        arguments: &[impl AsRef<OsStr>],
        input: Input<'_>,
        output: &(dyn Fn(&[u8]) + Sync),
    ) -> io::Result<()> {
        let mut argv = vec![self.program.clone().into()];
        argv.extend(["--no-replace-objects", "--literal-pathspecs"].map(OsString::from));
        argv.extend(arguments.iter().map(OsString::from));
        let complaint = Mutex::new(Vec::new());
        let capture = |stream, bytes: &[u8]| {
            if stream == Stream::Stdout { output(bytes) } else { keep(&complaint, bytes) }
        };
        let variables = &[("GIT_INDEX_FILE".into(), Value::Set("/proc/self/no-index".into()))];
        let exec =
            Exec { variables, input, ..Exec::new(&argv, &self.root, Output::Capture(&capture)) };
        let step = self.run_context.execute(&Job::new("git", &self.permit, exec));
        let complaint = locked(&complaint);
        Err(io::Error::other(match step.exit_code {
            Some(0) => return Ok(()),
            Some(code) => {
                format!("git exited {code}: {}", String::from_utf8_lossy(&complaint).trim())
            }
            None => step.error.unwrap_or_else(|| "the sandbox's probes did not pass".to_owned()),
        }))
    }
}

/// The object directories that the repository borrows from, as after `git clone --reference`.
fn alternates(root: &Path) -> Vec<PathBuf> {
    const MAX: usize = 64;
    let dot_git = root.join(".git");
    let common = match dot_git.is_dir() {
        true => Some(dot_git),
        false => Repository::at(root).ok().flatten().map(|it| it.common),
    };
    let (mut found, mut pending) =
        (Vec::new(), Vec::from_iter(common.map(|dir| dir.join("objects"))));
    while let Some(store) = pending.pop() {
        let list = crate::disk::read(&store.join("info/alternates"), 64 << 10).unwrap_or_default();
        for line in list.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let Ok(dir) = store.join(OsStr::from_bytes(line)).canonicalize() else { continue };
            let holds_objects = dir.join("pack").is_dir() && dir.join("info").is_dir();
            if holds_objects && found.len() < MAX && !found.contains(&dir) {
                found.push(dir.clone());
                pending.push(dir);
            }
        }
    }
    found
}

fn keep(kept: &Mutex<Vec<u8>>, bytes: &[u8]) {
    let mut kept = locked(kept);
    if kept.len() <= MAX_BYTES {
        kept.extend_from_slice(bytes);
    }
}
