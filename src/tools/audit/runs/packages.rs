//! Follows npm and its like into the scripts of a `package.json`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{File, PATTERNS, Reader, code, inside, shell};
use crate::glob;

impl Reader<'_, '_> {
    /// The nearest `package.json` at or above `dir`.
    fn manifest(&mut self, dir: &Path) -> Option<(Rc<File>, PathBuf)> {
        let mut manifests = dir.ancestors().map(|dir| dir.join("package.json"));
        manifests.find_map(|path| Some((self.texts.get(&path)?, path)))
    }

    /// The text of the script that a client's command names.
    pub(super) fn named_script(&mut self, words: &[&str], dir: &Path) -> Option<String> {
        let call = Call::read(words, dir);
        let ((file, _), (names, _)) = (self.manifest(&call.dir)?, call.scripts());
        Some(file.scripts().get(*names.first()?)?.as_str()?.to_owned())
    }

    /// Follows the scripts whose names match one of `wanted`, as `run-s` finds them.
    pub(super) fn scripts(&mut self, wanted: &[&str], dir: &Path, within: &str) {
        let Some((file, _)) = self.manifest(dir) else { return };
        for name in file.scripts().keys().filter(|name| glob::matches_any(wanted, name.as_bytes()))
        {
            self.client(&["npm", "run", name], dir, within);
        }
    }

    /// Follows a command of npm or its like into the scripts that it runs.
    pub(super) fn client(&mut self, words: &[&str], dir: &Path, within: &str) {
        let call = Call::read(words, dir);
        let found = self.manifest(&call.dir);
        let dir = found.as_ref().and_then(|(_, path)| path.parent()).unwrap_or(&call.dir);
        self.obeys(words[0], dir);
        if call.spreads {
            self.runs.unread.insert(format!("other packages' scripts ({})", code(words.join(" "))));
        }
        if words[0] == "npm" && matches!(call.operands[..], ["ci" | "clean-install"]) {
            self.runs.renews.insert(dir.join("node_modules"));
        }
        let found = found.as_ref().filter(|(_, path)| self.sees(path));
        let (names, is_named) = call.scripts();
        if is_named && found.is_none_or(|(file, _)| !file.scripts().contains_key(names[0])) {
            self.runs.unread.insert(code(words.join(" ")));
            // The other clients run an installed program of that name instead.
            let at = words.iter().position(|word| *word == names[0]).unwrap_or_default();
            if words[0] != "npm"
                && at > 0
                && let Some(verb) = PATTERNS.act(&words[at..])
            {
                self.act(verb, words, within);
            }
        }
        let Some((file, manifest)) = found else { return };
        let stages = |name| ["pre", "", "post"].map(|stage| format!("{stage}{name}"));
        for name in names.into_iter().flat_map(stages) {
            let Some(text) = file.scripts().get(&name).and_then(|text| text.as_str()) else {
                continue;
            };
            let (name, manifest) = (code(name), code(manifest.display()));
            if self
                .runs
                .scripts
                .insert(format!("The script {name} of {manifest}"), text.to_owned())
                .is_none()
            {
                self.runs
                    .files
                    .extend(["node_modules", PATTERNS.locks[words[0]]].map(|it| dir.join(it)));
                self.all(&shell::commands(text), dir, &format!(" in the package script {name}"));
            }
        }
    }
}

/// One command of a package manager.
struct Call<'a> {
    dir: PathBuf,
    operands: Vec<&'a str>,
    /// It runs in other packages too.
    spreads: bool,
}

impl<'a> Call<'a> {
    fn read(words: &[&'a str], dir: &Path) -> Self {
        let mut call = Self { dir: dir.to_owned(), operands: Vec::new(), spreads: false };
        let mut rest = words[1..].iter().copied().take_while(|word| *word != "--");
        while let Some(word) = rest.next() {
            let (flag, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            match flag {
                "--prefix" | "--dir" | "--cwd" | "-C" => {
                    let to = value.or_else(|| rest.next()).and_then(|to| inside(&dir.join(to)));
                    call.dir = to.unwrap_or(call.dir);
                }
                "--filter" | "-F" | "--workspace" => {
                    value.or_else(|| rest.next());
                    call.spreads = true;
                }
                "-r" | "--recursive" | "--workspaces" | "-ws" => call.spreads = true,
                _ if flag.starts_with('-') => {}
                _ => call.operands.push(word),
            }
        }
        call
    }

    /// The scripts that it runs, and whether the caller named one.
    fn scripts(&self) -> (Vec<&'a str>, bool) {
        let subcommand = self.operands.first().copied().unwrap_or("install");
        match (&self.operands[..], PATTERNS.scripts_of(subcommand)) {
            (["run" | "run-script", name, ..], _) => (vec![name], true),
            (_, Some(names)) => (names.to_vec(), false),
            _ => (vec![subcommand], true),
        }
    }
}
