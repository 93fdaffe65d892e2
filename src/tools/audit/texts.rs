//! The workspace's scripts, manifests and makefiles, each read and parsed once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::makefile::Makefile;
use super::shell::{self, SimpleCommand};
use crate::admit::policy::is_secret;
use crate::contract::{Source, inside};
use crate::digest::sha256;
use crate::glob;

pub type Scripts = BTreeMap<String, serde_json::Value>;

pub struct Texts<'a> {
    source: &'a dyn Source,
    pub workspace: &'a Path,
    files: HashMap<PathBuf, Option<Rc<File>>>,
    makefiles: HashMap<(PathBuf, PathBuf), Rc<Makefile>>,
}

/// One that cannot be read is empty.
#[derive(Default)]
pub struct File {
    pub text: String,
    /// Where it is, after links.
    pub real: PathBuf,
    digest: OnceCell<String>,
    commands: OnceCell<Vec<SimpleCommand>>,
    scripts: OnceCell<Scripts>,
}

impl File {
    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| sha256(self.text.as_bytes()))
    }

    /// As a shell script.
    pub fn commands(&self) -> &[SimpleCommand] {
        self.commands.get_or_init(|| shell::commands(&self.text))
    }

    /// As a `package.json`.
    pub fn scripts(&self) -> &Scripts {
        let read = || {
            let mut manifest: Scripts = serde_json::from_str(&self.text).ok()?;
            serde_json::from_value(manifest.remove("scripts")?).ok()
        };
        self.scripts.get_or_init(|| read().unwrap_or_default())
    }
}

impl<'a> Texts<'a> {
    pub fn new(source: &'a dyn Source, workspace: &'a Path) -> Self {
        Self { source, workspace, files: HashMap::new(), makefiles: HashMap::new() }
    }

    /// `None` when it is absent. Findings quote what is read, so a file of secrets counts as absent.
    pub fn get(&mut self, path: &Path) -> Option<Rc<File>> {
        if let Some(known) = self.files.get(path) {
            return known.clone();
        }
        let file = match self.source.read(self.workspace, path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(_) => Some(File::default()),
            Ok(found) if is_secret(path) || is_secret(&found.path) => None,
            Ok(found) => {
                let text = encoding_rs::UTF_8.decode(&found.bytes).0.replace("\r\n", "\n");
                Some(File { text, real: found.path, ..File::default() })
            }
        };
        self.files.entry(path.to_owned()).or_insert(file.map(Rc::new)).clone()
    }

    /// `path`, or what the wildcards of its last name match.
    pub fn matching(&self, path: &Path) -> Vec<PathBuf> {
        let wanted = path.file_name().unwrap_or_default().as_encoded_bytes();
        let Some(dir) = path.parent().filter(|_| wanted.contains(&b'*')) else {
            return vec![path.to_owned()];
        };
        let mut names = self.source.names(self.workspace, dir);
        names.retain(|name| glob::matches(wanted, name.as_encoded_bytes()));
        names.sort_unstable();
        names.into_iter().map(|name| dir.join(name)).collect()
    }

    /// The makefile `path`, as a `make` in `dir` reads it.
    pub fn makefile(&mut self, path: &Path, dir: &Path) -> Option<Rc<Makefile>> {
        let (file, key) = (self.get(path)?, (path.to_owned(), dir.to_owned()));
        if !self.makefiles.contains_key(&key) {
            let is_just =
                path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("justfile"));
            let mut include = |name: &str| {
                let paths = self.matching(&inside(&dir.join(name))?);
                Some(
                    paths.iter().filter_map(|it| Some(self.get(it)?.text.clone() + "\n")).collect(),
                )
            };
            let parsed = if is_just {
                Makefile::parse_justfile(&file.text)
            } else {
                Makefile::parse(&file.text, &mut include)
            };
            self.makefiles.insert(key.clone(), parsed.into());
        }
        self.makefiles.get(&key).cloned()
    }
}
