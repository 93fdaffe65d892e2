//! Git obeys files in the repository, so it runs confined like any task, and can write nothing.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::objects::next_object;
use crate::admit::Permit;
use crate::host::Host;
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Input, Job, Output, Stream, Value};
use crate::supervisor::{RunContext, Settings, locked};

/// A longer answer is an error.
pub(super) const MAX_BYTES: usize = 256 << 20;

pub(super) struct Git {
    program: PathBuf,
    root: PathBuf,
    permit: Permit,
    run_context: RunContext,
}

impl Git {
    pub fn open(host: &Host, root: &Path, settings: Settings) -> Result<Self, String> {
        let program = host.program_outside(root, "git").ok_or("git is not on PATH")?;
        let (permit, run_context) =
            (Permit::for_git(host, root)?, RunContext::new(host, root, settings));
        Ok(Self { program, root: root.to_owned(), permit, run_context })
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

    /// Git sees an empty index, and no replacement of an object: a task that can commit can plant
    /// anything in either.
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

    /// The content of each blob, by its id or as `COMMIT:PATH`.
    pub fn blobs(&self, names: &[&str]) -> io::Result<Vec<Vec<u8>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let question = names.join("\n") + "\n";
        let answer =
            self.run(&["cat-file", "--batch", "--follow-symlinks"], question.as_bytes())?;
        let mut rest = &answer[..];
        names.iter().map(|_| next_object(&mut rest)?.into_blob()).collect()
    }
}

fn keep(kept: &Mutex<Vec<u8>>, bytes: &[u8]) {
    let mut kept = locked(kept);
    if kept.len() <= MAX_BYTES {
        kept.extend_from_slice(bytes);
    }
}
