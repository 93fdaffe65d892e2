//! The change to one contract file that a traced run suggests.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::edit;
use crate::contract::{Contract, Disk, Source, printable};
use crate::disk::Dir;
use crate::receipt::Remedy;

/// Ota rejects Pinfold's keys, so they go in a file that extends its own.
const OTA: &str = "ota.yaml";
const OWN: &str = "pinfold.yaml";

#[derive(Debug)]
pub struct Patch {
    workspace: PathBuf,
    /// Relative to the workspace.
    pub file: PathBuf,
    /// `None` for a file that is to be made.
    old: Option<String>,
    new: String,
}

impl Patch {
    /// The empty change. `None` when the file is not UTF-8, which no diff can serve.
    pub fn of(contract: &Contract) -> Option<Self> {
        let workspace = contract.workspace.clone();
        let own = contract.files.iter().find(|file| file.parent() == Some(&contract.member))?;
        let beside = own.with_file_name(OWN);
        if own.ends_with(OTA) && workspace.join(&beside).symlink_metadata().is_err() {
            return Some(Self {
                workspace,
                file: beside,
                old: None,
                new: format!("extends: {OTA}\n"),
            });
        }
        let contents = Disk.read(&workspace, own).ok()?;
        let text = String::from_utf8(contents.bytes).ok()?;
        Some(Self { workspace, file: contents.path, old: Some(text.clone()), new: text })
    }

    /// Adds one task's keys, and says whether that was possible.
    pub fn set(&mut self, task: &str, change: &Remedy) -> bool {
        let set = |text: String, (key, list): (&String, &Vec<String>)| {
            edit::set(&text, &["tasks", task, "sandbox", key], list)
        };
        let Some(new) = change.sandbox.iter().try_fold(self.new.clone(), set) else { return false };
        let earlier = std::mem::replace(&mut self.new, new);
        // A diff is printed as it is, so it must hold nothing that a terminal obeys.
        let diff = self.diff().replace(['\t', '\r', '\n', '\u{feff}'], "");
        let is_text = printable(&diff) == diff;
        if !is_text {
            self.new = earlier;
        }
        is_text
    }

    /// For `patch -p1` or `git apply`, in the workspace.
    pub fn diff(&self) -> String {
        let name = |side| format!("{side}/{}", self.file.display());
        let from = self.old.as_ref().map_or("/dev/null".to_owned(), |_| name("a"));
        let lines = similar::TextDiff::from_lines(self.old.as_deref().unwrap_or(""), &self.new);
        lines.unified_diff().header(&from, &name("b")).to_string()
    }

    /// Replaces the file in one step, unless it has changed since it was read.
    pub fn apply(&self) -> io::Result<()> {
        let path = self.workspace.join(&self.file);
        let now = Disk.read(&self.workspace, &self.file).ok().map(|contents| contents.bytes);
        if now.as_deref() != self.old.as_ref().map(String::as_bytes) {
            return Err(io::Error::other("it has changed since the run began"));
        }
        let dir = Dir::open(path.parent().unwrap_or(Path::new("/")))?;
        let draft = format!(".learn-{}", crate::digest::random_hex::<8>());
        let mut file = dir.create(&draft)?;
        let placed = file.write_all(self.new.as_bytes()).and_then(|()| {
            if let Ok(old) = path.metadata() {
                let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
                file.set_permissions(old.permissions())?;
            }
            file.sync_all()?;
            dir.rename(&draft, path.file_name().unwrap_or_default())
        });
        placed.inspect_err(|_| drop(dir.remove(&draft)))
    }
}
