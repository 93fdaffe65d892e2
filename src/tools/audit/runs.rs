//! What a node's commands can be seen to run, with package scripts followed. Nothing is started.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::patterns::PATTERNS;
use super::shell::{self, SimpleCommand};
use crate::admit::policy::Grants;
use crate::contract::plan::Node;
use crate::contract::{Source, inside};
use crate::glob::matches_any;

/// How many package scripts and inner shells are followed for one node.
const MAX_FOLLOWED: usize = 64;
const MAX_WRAPPERS: usize = 16;
const CLIENTS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];

#[derive(Debug, Default)]
pub struct Runs {
    pub acts: Vec<ExternalAction>,
    /// A download that is piped into a shell.
    pub fetched: Option<String>,
    /// The workspace's files that decide what runs, relative to it.
    pub files: BTreeSet<PathBuf>,
    /// The package scripts that were followed: their text by manifest and name.
    pub scripts: BTreeMap<(PathBuf, String), String>,
    /// What it runs that the audit did not read.
    pub unread: BTreeSet<String>,
}

/// A command that changes the world outside.
#[derive(Debug)]
pub struct ExternalAction {
    pub verb: &'static str,
    /// The command, and the package script that holds it.
    pub shown: String,
}

type Scripts = BTreeMap<String, serde_json::Value>;

/// Reads each `package.json` once.
pub struct Packages<'a> {
    source: &'a dyn Source,
    workspace: &'a Path,
    read: HashMap<PathBuf, Option<Rc<Scripts>>>,
}

impl<'a> Packages<'a> {
    pub fn new(source: &'a dyn Source, workspace: &'a Path) -> Self {
        Self { source, workspace, read: HashMap::new() }
    }

    pub fn runs(&mut self, node: &Node, grants: &Grants) -> Runs {
        let mut reader = Reader { packages: self, grants, runs: Runs::default(), followed: 0 };
        for command in node.all_commands().filter(|it| it.builtin.is_none()) {
            let words = command.argv.iter().map(|word| word.to_string_lossy().into_owned());
            reader.all(
                vec![SimpleCommand { words: words.collect(), piped: false }],
                &command.cwd,
                None,
            );
        }
        reader.runs
    }

    /// The manifest that a client started in `dir` would use, and its scripts if it is readable.
    fn nearest(&mut self, dir: &Path) -> Option<(PathBuf, Rc<Scripts>)> {
        dir.ancestors().find_map(|dir| {
            let path = dir.join("package.json");
            let (source, workspace) = (self.source, self.workspace);
            let read = || match source.read(workspace, &path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                read => {
                    Some(Rc::new(read.ok().and_then(|it| scripts(&it.bytes)).unwrap_or_default()))
                }
            };
            let scripts = self.read.entry(path.clone()).or_insert_with(read).clone()?;
            Some((path, scripts))
        })
    }
}

fn scripts(manifest: &[u8]) -> Option<Scripts> {
    let (text, ..) = encoding_rs::UTF_8.decode(manifest);
    let mut manifest: Scripts = serde_json::from_str(&text).ok()?;
    serde_json::from_value(manifest.remove("scripts")?).ok()
}

struct Reader<'a, 'p> {
    packages: &'a mut Packages<'p>,
    grants: &'a Grants,
    runs: Runs,
    followed: usize,
}

impl Reader<'_, '_> {
    fn all(&mut self, commands: Vec<SimpleCommand>, dir: &Path, script: Option<&str>) {
        let mut dir = dir.to_owned();
        let mut download: Option<String> = None;
        for SimpleCommand { words, piped } in &commands {
            let Some((path, words)) = unwrapped(words) else { continue };
            if !piped {
                download = None;
            }
            match words[..] {
                ["cd", to, ..] => dir = inside(&dir.join(to)).unwrap_or(dir),
                [program, ..] if PATTERNS.downloaders.contains(&program) => {
                    download = Some(words.join(" "));
                }
                [program, ..] if PATTERNS.shells.contains(&program) && download.is_some() => {
                    self.runs.fetched = download.take().map(|line| format!("{line} | {program}"));
                }
                _ => self.one(path, &words, &dir, script),
            }
        }
    }

    fn follow(&mut self, text: &str, dir: &Path, script: Option<&str>) {
        self.followed += 1;
        if self.followed > MAX_FOLLOWED {
            self.runs.unread.insert("scripts that are nested too deep".to_owned());
        } else {
            self.all(shell::commands(text), dir, script)
        }
    }

    fn one(&mut self, path: &str, words: &[&str], dir: &Path, script: Option<&str>) {
        let program = words[0];
        if let Some(verb) = PATTERNS.act(words) {
            let within = script.map(|name| format!(" in the package script `{name}`"));
            let shown = format!("`{}`{}", words.join(" "), within.unwrap_or_default());
            self.runs.acts.push(ExternalAction { verb, shown });
        }
        let is_shell = PATTERNS.shells.contains(&program);
        let inline = words.iter().position(|word| is_inline_flag(word, is_shell));
        let operand = words[1..].iter().find(|word| !word.starts_with('-'));
        let interprets = is_shell || matches_any(&PATTERNS.interpreters, program.as_bytes());
        match (inline.and_then(|flag| words.get(flag + 1)), operand) {
            (Some(text), _) if is_shell => self.follow(text, dir, script),
            (None, Some(file)) if interprets => self.script_file(dir, file),
            _ if CLIENTS.contains(&program) => return self.client(words, dir),
            _ => {}
        }
        if path.contains('/') {
            self.script_file(dir, path);
        }
        self.runs.files.extend(PATTERNS.obeyed_by(program).iter().map(|file| dir.join(file)));
    }

    fn script_file(&mut self, dir: &Path, written: &str) {
        if let Some(file) = inside(&dir.join(written)) {
            self.runs.unread.insert(format!("`{}`", file.display()));
            if !written.contains(['$', '*', '<', '>', '~']) {
                self.runs.files.insert(file);
            }
        }
    }

    /// Follows a command of npm or its like into the scripts that it runs.
    fn client(&mut self, words: &[&str], dir: &Path) {
        let call = Call::read(words, dir);
        let found = self.packages.nearest(&call.dir);
        let dir = found.as_ref().and_then(|(path, _)| path.parent()).unwrap_or(&call.dir);
        self.runs.files.extend(PATTERNS.obeyed_by(words[0]).iter().map(|file| dir.join(file)));
        if call.spreads {
            self.runs.unread.insert(format!("other packages' scripts (`{}`)", words.join(" ")));
        }
        let workspace = self.packages.workspace;
        let is_shown = |path: &Path| self.grants.lets_read(workspace, &workspace.join(path));
        let found = found.as_ref().filter(|(path, _)| is_shown(path));
        let (names, is_named) = call.scripts();
        if is_named && found.is_none_or(|(_, scripts)| !scripts.contains_key(names[0])) {
            self.runs.unread.insert(format!("`{}`", words.join(" ")));
            if words[0] != "npm" {
                // These clients run an installed program of that name instead.
                let at = words.iter().position(|word| *word == names[0]).unwrap_or_default();
                let act = if at > 0 { PATTERNS.act(&words[at..]) } else { None };
                self.runs.acts.extend(
                    act.map(|verb| ExternalAction {
                        verb,
                        shown: format!("`{}`", words.join(" ")),
                    }),
                );
            }
        }
        let Some((manifest, scripts)) = found else { return };
        let stages = |name| ["pre", "", "post"].map(|stage| format!("{stage}{name}"));
        for name in names.into_iter().flat_map(stages) {
            let Some(text) = scripts.get(&name).and_then(|text| text.as_str()) else { continue };
            if self.runs.scripts.insert((manifest.clone(), name.clone()), text.to_owned()).is_none()
            {
                self.runs.files.insert(dir.join("node_modules"));
                self.follow(text, dir, Some(&name));
            }
        }
    }
}

/// `-c` of a shell, also as in `-ec`; `-c`, `-e` and their like of an interpreter.
fn is_inline_flag(word: &str, of_a_shell: bool) -> bool {
    if of_a_shell {
        word.starts_with('-') && !word.starts_with("--") && word.ends_with('c')
    } else {
        ["-c", "-e", "-p", "--eval"].contains(&word)
    }
}

/// The real command behind assignments and wrappers: its program as written, and its words with
/// the program's bare name first.
fn unwrapped(words: &[String]) -> Option<(&str, Vec<&str>)> {
    let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
    for _ in 0..MAX_WRAPPERS {
        let start = words.iter().position(|word| !word.contains('=') && !word.starts_with('-'))?;
        words.drain(..start);
        let path = words[0];
        words[0] = path.rsplit('/').next()?;
        let is_module = words[0].starts_with("python") && words.get(1) == Some(&"-m");
        match PATTERNS.wrapper(&words).or(is_module.then_some(2)) {
            Some(length) => drop(words.drain(..length)),
            None => return Some((path, words)),
        }
    }
    None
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
