//! Files that a contract names. Their bytes come through the task's own sandbox, so the supervisor
//! can read nothing for a task that the task could not read itself.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use sha2::{Digest, Sha256};

use super::error::StartError;
use super::{Outcome, Scheduler};
use crate::contract::plan::NodeId;
use crate::contract::yaml::MAX_BYTES;
use crate::contract::{Pin, identity, open_beneath};
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Job, Output, Stream};
use crate::supervisor::locked;

fn unreadable(path: &Path, source: io::Error) -> StartError {
    StartError::Unreadable { path: path.to_owned(), source }
}

impl Scheduler<'_> {
    /// The whole of a small file, or `None` when it is absent.
    pub(super) fn read(&self, id: NodeId, path: &Path) -> Result<Option<Vec<u8>>, StartError> {
        let bytes = Mutex::new(Vec::new());
        let keep = |chunk: &[u8]| {
            let mut bytes = locked(&bytes);
            let room = (MAX_BYTES + 1 - bytes.len()).min(chunk.len());
            bytes.extend_from_slice(&chunk[..room]);
        };
        let found = self.stream(id, path, MAX_BYTES as u64, &keep)?;
        let bytes = std::mem::take(&mut *locked(&bytes));
        if bytes.len() > MAX_BYTES {
            Err(unreadable(path, ErrorKind::FileTooLarge.into()))
        } else {
            Ok(found.then_some(bytes))
        }
    }

    pub(super) fn read_existing(&self, id: NodeId, path: &Path) -> Result<Vec<u8>, StartError> {
        self.read(id, path)?.ok_or_else(|| unreadable(path, rustix::io::Errno::NOENT.into()))
    }

    /// Hands `take` the file's bytes, and says whether it exists.
    fn stream(
        &self,
        id: NodeId,
        path: &Path,
        max: u64,
        take: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<bool, StartError> {
        let workspace = &self.plan.workspace;
        let (file, real) = match open_beneath(workspace, path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.map_err(|error| unreadable(path, error))?,
        };
        let size = match file.metadata() {
            Ok(facts) if !facts.is_file() => Err(io::Error::other("it is not a regular file")),
            Ok(facts) if facts.len() > max => Err(ErrorKind::FileTooLarge.into()),
            other => other.map(|facts| facts.len()),
        }
        .map_err(|error| unreadable(path, error))?;
        let (name, permit) = (self.plan.nodes[id].label(), self.permits[id].files_only());
        let argv = [OsString::from("cat"), workspace.join(&real).into()];
        let got_any = AtomicBool::new(false);
        let output = Output::Capture(&|stream, bytes| {
            if stream == Stream::Stdout {
                got_any.fetch_or(!bytes.is_empty(), Ordering::Relaxed);
                take(bytes)
            }
        });
        let job = Job::new(&name, &permit, Exec::new(&argv, workspace, output));
        let step = self.run_context.execute(&job);
        match step.exit_code {
            // Without namespaces, a hidden secret reads as empty.
            Some(0) if size == 0 || got_any.load(Ordering::Relaxed) => Ok(true),
            Some(0 | 1) => Err(StartError::Hidden(real.display().to_string())),
            _ => Err(StartError::Sandbox(Box::new(step))),
        }
    }

    /// Every replay input of the plan, before any of it runs.
    pub(super) fn check_pins(&self) -> Outcome {
        let mut pins = self
            .plan
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(id, node)| node.pins.iter().map(move |pin| (id, pin)));
        let broken = pins.find_map(|(id, pin)| Some((id, self.check_pin(id, pin).err()?)));
        broken.map_or(Outcome::SUCCESS, |(id, error)| self.blocked(id, &error))
    }

    fn check_pin(&self, id: NodeId, pin: &Pin) -> Result<(), StartError> {
        let (path, digest) = (&pin.path.value, Mutex::new(Sha256::new()));
        if !self.stream(id, path, u64::MAX, &|bytes| locked(&digest).update(bytes))? {
            return Err(unreadable(path, rustix::io::Errno::NOENT.into()));
        }
        let found = identity(&locked(&digest).finalize_reset());
        if pin.identity.as_ref().is_none_or(|expected| *expected == found) {
            Ok(())
        } else {
            Err(StartError::Changed { path: path.clone(), found })
        }
    }

    pub(super) fn check_artifacts(&self, id: NodeId) -> Result<(), StartError> {
        let mut paths = self.plan.nodes[id].artifacts.iter().map(|path| &path.value);
        let missing = paths.find(|path| open_beneath(&self.plan.workspace, path).is_err());
        missing.map_or(Ok(()), |path| Err(StartError::NoArtifact(path.clone())))
    }
}
