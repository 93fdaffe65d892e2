//! What a node's commands can be seen to run, with package scripts, makefiles and shell scripts
//! followed. Nothing is started.

mod arguments;
mod make;
mod packages;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::patterns::PATTERNS;
use super::prose::code;
use super::shell::{self, SimpleCommand};
use super::texts::{File, Texts};
use crate::admit::policy::{Grants, is_in_output};
use crate::contract::plan::Node;
use crate::contract::{Command, Layer, inside};
use crate::glob::matches_any;

/// How many scripts, recipe lines and inner shells are followed for one node, and how many commands read.
const MAX_FOLLOWED: usize = 1000;
const MAX_COMMANDS: usize = 20_000;
/// How deep they may lie in one another.
const MAX_DEPTH: usize = 64;
const MAX_WRAPPERS: usize = 16;
/// Stands before a program that is written as a module of Python's.
const MODULE: &str = "-m ";

#[derive(Debug, Default)]
pub struct Runs {
    pub acts: Vec<ExternalAction>,
    /// A download that is piped into a shell.
    pub fetched: Option<String>,
    /// The workspace's files that decide what runs, relative to it.
    pub files: BTreeSet<PathBuf>,
    /// The package scripts and recipes that were followed, by what a sentence would call each.
    pub scripts: BTreeMap<String, String>,
    /// The files that it runs and that exist, with a hash of each.
    pub digests: BTreeMap<PathBuf, String>,
    /// The directories that it empties.
    pub renews: BTreeSet<PathBuf>,
    /// The command that takes the caller's arguments, if they can choose what it does.
    pub whole_tool: Option<String>,
    /// What it runs that the audit did not read.
    pub unread: BTreeSet<String>,
}

/// A command that changes the world outside, or destroys something.
#[derive(Debug)]
pub struct ExternalAction {
    pub verb: &'static str,
    /// The command, and the script that holds it.
    pub shown: String,
}

impl ExternalAction {
    const DISCARDS: &str = "discards work";

    pub fn is_destructive(&self) -> bool {
        !matches!(self.verb, "publishes" | "deploys")
    }

    pub fn may_be_local(&self) -> bool {
        self.is_destructive() && self.verb != "deletes"
    }
}

impl Runs {
    pub fn of(node: &Node, grants: &Grants, texts: &mut Texts) -> Self {
        let mut reader = Reader::new(texts, grants);
        for command in node.all_commands().filter(|it| it.builtin.is_none()) {
            reader.command(command);
        }
        if reader.followed > 0 {
            reader.environment(node);
        }
        Self { whole_tool: reader.whole_tool(node), ..reader.runs }
    }

    pub fn of_command(command: &Command, grants: &Grants, texts: &mut Texts) -> Self {
        let mut reader = Reader::new(texts, grants);
        reader.command(command);
        reader.runs
    }
}

fn simple(command: &Command) -> SimpleCommand {
    let words = command.argv.iter().map(|word| word.to_string_lossy().into_owned());
    SimpleCommand { words: words.collect(), piped: false }
}

/// `within` is always the end of a sentence that names the script being read, or empty.
struct Reader<'a, 't> {
    texts: &'a mut Texts<'t>,
    grants: &'a Grants,
    runs: Runs,
    followed: usize,
    read: usize,
    depth: usize,
    /// The directory of the script that is being read.
    script_dir: PathBuf,
}

impl<'a, 't> Reader<'a, 't> {
    fn new(texts: &'a mut Texts<'t>, grants: &'a Grants) -> Self {
        let (runs, script_dir) = Default::default();
        Self { texts, grants, runs, followed: 0, read: 0, depth: 0, script_dir }
    }

    fn command(&mut self, command: &Command) {
        self.all(&[simple(command)], &command.cwd, "");
    }

    /// A variable such as `NODE_OPTIONS` or `PATH` chooses what runs as well as a command does.
    fn environment(&mut self, node: &Node) {
        let environment = &node.environment;
        for layer in &environment.layers {
            if let Layer::File(path) = layer
                && let Some(path) = inside(&path.value).filter(|path| self.compare_whole(path))
            {
                self.runs.files.insert(path);
            }
        }
        for path in environment.sources.iter().filter_map(|it| inside(&it.path.value)) {
            self.compare_whole(&path);
        }
        let dirs = environment
            .declared
            .iter()
            .flat_map(|it| &it.prepend)
            .filter_map(|it| inside(&it.value));
        self.runs.files.extend(dirs.filter(|dir| !is_in_output(&dir.join("_"))));
    }

    /// Notes the content of a file, and says whether there is one.
    fn compare_whole(&mut self, path: &Path) -> bool {
        let file = self.file(path);
        self.runs
            .digests
            .extend(file.iter().map(|file| (path.to_owned(), file.digest().to_owned())));
        file.is_some()
    }

    fn obeys(&mut self, program: &str, dir: &Path) {
        for name in PATTERNS.obeyed_by(program) {
            if self.runs.files.insert(dir.join(name)) && PATTERNS.settings.contains(name) {
                self.compare_whole(&dir.join(name));
            }
        }
    }

    fn all(&mut self, commands: &[SimpleCommand], dir: &Path, within: &str) {
        (self.followed, self.read) = (self.followed + 1, self.read + commands.len());
        if self.followed > MAX_FOLLOWED || self.read > MAX_COMMANDS || self.depth == MAX_DEPTH {
            self.runs.unread.insert("scripts that are too many or too long".to_owned());
            return;
        }
        self.depth += 1;
        // `None` once a `cd` has gone where the text does not say.
        let mut known = Some(dir.to_owned());
        // A download that is in a pipe, and a command that runs what the next one prints.
        let (mut download, mut runner) = (None::<String>, None::<&str>);
        for SimpleCommand { words, piped } in commands {
            let Some((path, words)) = unwrapped(words) else { continue };
            if !piped {
                download = None;
            }
            let (here, program) = (known.as_deref().unwrap_or(dir), words[0]);
            let runs_text =
                PATTERNS.shells.contains(&program) || program == "eval" || interprets(program);
            let waiting = runner.take();
            match words[..] {
                ["cd" | "pushd", to, ..] => known = plain(here, to),
                ["rm", ..] => self.remove(&words, known.as_deref(), within),
                _ if PATTERNS.downloaders.contains(&program) => {
                    let line = words.join(" ");
                    if let Some(runner) = waiting {
                        self.runs.fetched = Some(format!("{runner} $({line})"));
                    }
                    download = Some(line);
                    self.one(&path, &words, here, within);
                }
                // The splitter leaves these in the place of `$(…)` and `<(…)`.
                _ if runs_text && matches!(operand(&words), Some("$" | "<")) => {
                    runner = Some(program)
                }
                _ if runs_text
                    && download.is_some()
                    && (PATTERNS.shells.contains(&program)
                        || words.get(1).is_none_or(|it| *it == "-")) =>
                {
                    self.runs.fetched = download.take().map(|line| format!("{line} | {program}"));
                }
                _ => self.one(&path, &words, here, within),
            }
        }
        self.depth -= 1;
    }

    fn act(&mut self, verb: &'static str, words: &[&str], within: &str) {
        self.runs
            .acts
            .push(ExternalAction { verb, shown: format!("{}{within}", code(words.join(" "))) });
    }

    fn one(&mut self, path: &str, words: &[&str], dir: &Path, within: &str) {
        let program = words[0];
        if let Some(verb) = PATTERNS.act(words) {
            self.act(verb, words, within);
        }
        let is_shell = PATTERNS.shells.contains(&program);
        let inline = words.iter().position(|word| is_inline_flag(word, is_shell));
        match (inline.and_then(|flag| words.get(flag + 1)), operand(words)) {
            (Some(text), _) if is_shell => self.all(&shell::commands(text), dir, within),
            (None, Some(file)) if is_shell || interprets(program) => {
                let preloaded = words
                    .iter()
                    .take_while(|word| **word != file)
                    .filter(|word| word.starts_with("./"));
                preloaded.for_each(|file| self.script_file(dir, file, Some(false)));
                self.script_file(dir, file, Some(is_shell || matches!(program, "." | "source")));
            }
            _ if PATTERNS.locks.contains_key(program) => return self.client(words, dir, within),
            _ if matches!(program, "make" | "gmake" | "just") => return self.make(words, dir),
            _ if PATTERNS.script_runners.contains(&program) => {
                self.scripts(&words[1..], dir, within)
            }
            (_, Some("run")) if program == "go" => {
                let package =
                    words.iter().find(|word| word.starts_with("./") || word.ends_with(".go"));
                self.runs.files.extend(package.and_then(|it| plain(dir, it)));
            }
            _ if program == "concurrently" => {
                for word in words[1..].iter().filter(|word| !word.starts_with('-')) {
                    match word.split_once(':') {
                        Some((client, name)) if PATTERNS.locks.contains_key(client) => {
                            self.scripts(&[name], dir, within)
                        }
                        _ => self.all(&shell::commands(word), dir, within),
                    }
                }
            }
            _ => {}
        }
        if let Some(module) = path.strip_prefix(MODULE) {
            for end in [".py", "/__main__.py"] {
                let path = plain(dir, &(module.replace('.', "/") + end));
                let path = path.filter(|path| self.compare_whole(path));
                self.runs.unread.extend(path.iter().map(|path| code(path.display())));
                self.runs.files.extend(path);
            }
        } else if path.contains('/') {
            self.script_file(dir, path, None);
        }
        self.obeys(program, dir);
    }

    fn remove(&mut self, words: &[&str], dir: Option<&Path>, within: &str) {
        let is_recursive = |word: &&str| {
            *word == "--recursive"
                || word.starts_with('-') && !word.starts_with("--") && word.contains(['r', 'R'])
        };
        let mut is_grave = false;
        for operand in
            words[1..].iter().filter(|it| !it.starts_with('-') && words.iter().any(is_recursive))
        {
            let whole = operand.trim_end_matches(['*', '/']);
            let path = dir
                .filter(|_| !whole.is_empty() || *operand == "*")
                .and_then(|dir| plain(dir, whole));
            is_grave |= ["~", "$HOME", "${HOME}"].contains(&whole)
                || whole.is_empty() && operand.starts_with('/')
                || path.as_ref().is_some_and(|it| it == Path::new("") || it == Path::new(".git"));
            self.runs.renews.extend(path);
        }
        if is_grave {
            self.act(ExternalAction::DISCARDS, words, within);
        }
    }

    fn pass_over(&mut self, what: impl std::fmt::Display) {
        self.runs.unread.insert(code(what));
    }

    /// A file that the node can see.
    fn file(&mut self, path: &Path) -> Option<Rc<File>> {
        self.texts.get(path).filter(|file| self.sees(path) && self.sees(&file.real))
    }

    fn sees(&self, path: &Path) -> bool {
        self.grants.lets_read(self.texts.workspace, &self.texts.workspace.join(path))
    }

    /// The file that `$DIR/name` is likely to be: beside the script, or in a directory above it.
    fn beneath_a_variable(&mut self, written: &str) -> Option<PathBuf> {
        let (_, rest) = written.strip_prefix('$')?.split_once('/')?;
        let paths = Vec::from_iter(self.script_dir.ancestors().filter_map(|dir| plain(dir, rest)));
        paths.into_iter().find(|path| self.file(path).is_some())
    }

    /// With no interpreter to say whether it `is_shell`, its first line does.
    fn script_file(&mut self, dir: &Path, written: &str, is_shell: Option<bool>) {
        let Some(path) = plain(dir, written).or_else(|| self.beneath_a_variable(written)) else {
            return self
                .runs
                .unread
                .extend(inside(&dir.join(written)).map(|it| code(it.display())));
        };
        self.runs.files.insert(path.clone());
        let is_built = is_in_output(&path) && !written.ends_with(".sh");
        let Some(file) = (if is_built { None } else { self.file(&path) }) else {
            return self.pass_over(path.display());
        };
        if self.runs.digests.insert(path.clone(), file.digest().to_owned()).is_some() {
            return;
        }
        let by_first_line = || match file.text.lines().next().and_then(|it| it.strip_prefix("#!")) {
            Some(line) => line.split(['/', ' ']).any(|word| PATTERNS.shells.contains(&word)),
            None => !file.text.contains('\0'),
        };
        if is_shell.unwrap_or_else(by_first_line) {
            let own_dir = path.parent().unwrap_or(dir).to_owned();
            let outer = std::mem::replace(&mut self.script_dir, own_dir);
            self.all(file.commands(), dir, &format!(" in {}", code(path.display())));
            self.script_dir = outer;
        } else {
            self.runs.unread.insert(code(path.display()));
        }
    }
}

/// The path in the workspace that `written` names from `dir`, if no shell would expand it.
fn plain(dir: &Path, written: &str) -> Option<PathBuf> {
    inside(&dir.join(written)).filter(|_| !written.contains(['$', '*', '<', '>', '~']))
}

/// `-c` of a shell, also as in `-ec`; `-c`, `-e` and their like of an interpreter.
fn is_inline_flag(word: &str, of_a_shell: bool) -> bool {
    if of_a_shell {
        word.starts_with('-') && !word.starts_with("--") && word.ends_with('c')
    } else {
        ["-c", "-e", "-p", "--eval"].contains(&word)
    }
}

fn operand<'a>(words: &[&'a str]) -> Option<&'a str> {
    PATTERNS.first_operand(words[0], &words[1..]).map(|at| words[at + 1])
}

fn interprets(program: &str) -> bool {
    matches_any(&PATTERNS.interpreters, program.as_bytes())
}

/// The real command behind assignments and wrappers: its program as written, and its words with
/// the program's bare name first.
fn unwrapped(words: &[String]) -> Option<(String, Vec<&str>)> {
    let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (mut wrapper, mut front) = ("", "");
    for _ in 0..MAX_WRAPPERS {
        words.drain(..PATTERNS.first_operand(wrapper, &words)?);
        words.drain(..words.iter().position(|word| !word.contains('='))?);
        let path = words[0];
        // `npx` and its like take a version after the name.
        words[0] = path.rsplit('/').next()?.split('@').next()?;
        let is_module = words[0].starts_with("python") && words.get(1) == Some(&"-m");
        let Some(length) = PATTERNS.wrapper(&words).or(is_module.then_some(2)) else {
            return Some((format!("{front}{path}"), words));
        };
        (wrapper, front) = (words[0], if is_module { MODULE } else { "" });
        words.drain(..length);
    }
    None
}
