//! Finds the scripts that an agent host's or an editor's settings have it run, by
//! `policies/obeyed.yaml`. Protecting the settings alone would leave those as the way out.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::settings;
use crate::admit::policy::absolute;
use crate::host::Host;
use crate::{disk, glob};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub(super) struct Obeyed {
    files: Vec<&'static str>,
    front_matter: Vec<&'static str>,
    users: Vec<UsersFile>,
    commands: Vec<&'static str>,
    modules: Vec<&'static str>,
    project_variables: Vec<&'static str>,
    runners: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsersFile {
    path: &'static str,
    moved_to: &'static str,
    #[serde(default)]
    by_project: bool,
}

/// The little that counts of a file that can be large.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Servers {
    #[serde(rename = "mcpServers")]
    servers: Value,
    projects: BTreeMap<PathBuf, Servers>,
}

pub(super) static OBEYED: LazyLock<Obeyed> = builtin!("obeyed");

pub const TEXT: &str = include_str!(concat!(env!("OUT_DIR"), "/obeyed.json"));

/// Stands for the project's directory in a command, whose real path might need quoting.
const PROJECT: &str = "/\u{1}";
/// How deep `sh -c` is followed.
const MAX_NESTING: usize = 4;

/// If the path with these names is a settings file, how many of them are beneath its project.
pub fn settings_depth(path: &[&[u8]]) -> Option<usize> {
    let name = path.last()?;
    if ![&b".json"[..], b".jsonc", b".toml", b".md"].iter().any(|ending| name.ends_with(ending)) {
        return None;
    }
    OBEYED.files.iter().find_map(|file| {
        let mut names = path.iter().rev();
        let mut parts = file.rsplit('/');
        let is_it = parts.all(|part| names.next().is_some_and(|it| glob::matches(part, it)));
        is_it.then(|| path.len() - names.len())
    })
}

/// Where settings files would be beneath `dir`, for one that no walk enters.
pub fn settings_beneath(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let inner = OBEYED.files.iter().filter_map(|file| file.split_once('/'));
    let inner = inner.filter(|(first, rest)| dir.ends_with(first) && !rest.contains('*'));
    inner.map(|(_, rest)| dir.join(rest))
}

/// The paths that the settings `file` has the host run. `project` is where the host works. Some may
/// be absent, or outside the workspace.
pub fn scripts(file: &Path, project: &Path, home: &Path) -> io::Result<Vec<PathBuf>> {
    let text = disk::read_text(&file.canonicalize()?)?;
    let settings = match file.extension().is_some_and(|ending| ending == "md") {
        true => front_matter(&text)?,
        false => settings::parse(&text, file)?,
    };
    Ok(scripts_of_settings(&settings, project, home))
}

/// The keys that can run something, of the YAML at the top of a skill or a subagent. The hosts take
/// prose under its other keys that YAML does not.
fn front_matter(text: &str) -> io::Result<Value> {
    let rest = text.trim_start_matches('\u{feff}').strip_prefix("---").unwrap_or_default();
    let (mut yaml, mut is_wanted) = (String::new(), false);
    for line in rest.lines().skip(1).take_while(|line| !line.starts_with("---")) {
        if line.starts_with(char::is_alphabetic) {
            is_wanted = OBEYED.front_matter.iter().any(|key| line.starts_with(key));
        }
        yaml.extend(is_wanted.then_some([line, "\n"]).into_iter().flatten());
    }
    if yaml.is_empty() {
        return Ok(Value::Null);
    }
    serde_saphyr::from_str(&yaml).map_err(|_| io::Error::other("not valid YAML"))
}

/// The paths that the user's own settings have a host run when it works in `project`. A host runs
/// nothing of a file that it cannot read.
pub fn scripts_of_user(host: &Host, project: &Path) -> Vec<PathBuf> {
    let read = |file: &UsersFile| {
        let path =
            settings::moved(file.moved_to, host).unwrap_or_else(|| host.home.join(file.path));
        path.exists().then_some(())?;
        if !file.by_project {
            return settings::read(&path).ok()?;
        }
        let bytes = disk::read(&path.canonicalize().ok()?, settings::MAX_BYTES).ok()?;
        let Servers { servers, projects } = serde_json::from_slice(&bytes).ok()?;
        let ours = projects.into_iter().filter(|(dir, _)| project.starts_with(dir));
        Some(ours.map(|(_, it)| it.servers).chain([servers]).collect())
    };
    let trees = OBEYED.users.iter().filter_map(read);
    trees.flat_map(|tree| scripts_of_settings(&tree, project, &host.home)).collect()
}

/// As [`scripts`], for a file that has been read.
pub fn scripts_of_settings(settings: &Value, project: &Path, home: &Path) -> Vec<PathBuf> {
    let mut search = Search { project, home, cwd: project.to_owned(), found: Vec::new() };
    search.value(settings);
    search.found
}

/// The paths that a shell's `line` runs, as [`scripts`] gives them.
pub fn scripts_of_command(line: &str, project: &Path, home: &Path) -> Vec<PathBuf> {
    let mut search = Search { project, home, cwd: project.to_owned(), found: Vec::new() };
    search.line(&with_project(line), 0);
    search.found
}

struct Search<'a> {
    project: &'a Path,
    home: &'a Path,
    cwd: PathBuf,
    found: Vec<PathBuf>,
}

impl Search<'_> {
    fn value(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.value(item)),
            Value::Object(object) if !is_run_by_hand(object) => self.object(object),
            _ => {}
        }
    }

    fn object(&mut self, object: &Map<String, Value>) {
        let args = strings(object.get("args").or(object.get("arguments")));
        for (key, value) in object {
            self.cwd = self.project.to_owned();
            if let Some(cwd) = strings(object.get("cwd")).first() {
                self.cwd = self.resolve(cwd);
            }
            // Zed gives a server's program as `path`.
            let is_program = key == "path" && !args.is_empty();
            if OBEYED.modules.contains(&key.as_str()) {
                let modules = strings(Some(value));
                let local = modules.iter().filter(|module| module.starts_with(['.', '/']));
                self.found.extend(local.map(|module| self.resolve(module)).collect::<Vec<_>>());
            } else if is_program || OBEYED.commands.contains(&key.as_str()) {
                self.command(value, &args);
            }
            self.value(value);
        }
    }

    fn command(&mut self, value: &Value, args: &[String]) {
        match value {
            Value::String(line) => {
                let args = shlex::try_join(args.iter().map(String::as_str)).unwrap_or_default();
                self.line(&format!("{} {args}", with_project(line)), 0);
            }
            Value::Array(_) => self.program(&strings(Some(value)), 0),
            // A dev container's commands, by name.
            Value::Object(named) if !named.contains_key("path") => {
                named.values().for_each(|command| self.command(command, &[]));
            }
            _ => {}
        }
    }

    /// Splitting before the quotes are read can only find too much.
    fn line(&mut self, line: &str, nesting: usize) {
        for piece in line.split([';', '&', '|', '\n', '(', ')', '`']) {
            let unquoted =
                || piece.replace(['"', '\''], "").split_whitespace().map(str::to_owned).collect();
            self.program(&shlex::split(piece).unwrap_or_else(unquoted), nesting);
        }
    }

    fn program(&mut self, words: &[String], nesting: usize) {
        let assignments = words.iter().take_while(|word| word.contains('=')).count();
        let Some((program, args)) = words[assignments..].split_first() else { return };
        if let ("cd", [dir, ..]) = (program.as_str(), args) {
            self.cwd = self.resolve(dir);
        }
        // An absent one is protected too, or a task could supply it.
        if program.contains('/') {
            self.found.push(self.resolve(program));
        }
        let name = program.rsplit('/').next().unwrap_or(program);
        if OBEYED.runners.iter().any(|runner| glob::matches(runner, name)) {
            self.runner(args, nesting);
        }
    }

    /// What follows the script is its data.
    fn runner(&mut self, args: &[String], nesting: usize) {
        let mut previous = "";
        for arg in args.iter().take_while(|arg| !arg.contains('>') || arg.contains(' ')) {
            let option = std::mem::replace(&mut previous, arg);
            let path = self.resolve(arg.rsplit_once('=').map_or(arg, |(_, value)| value));
            if option == "-m" {
                let module = self.resolve(&arg.replace('.', "/"));
                let files = [module.with_extension("py"), module.join("__main__.py")];
                return self.found.extend(files.into_iter().filter(|file| file.is_file()));
            } else if ["--directory", "--cwd", "--dir", "-C"].contains(&option) {
                self.cwd = path;
            } else if path.is_file() || is_script_name(arg) {
                self.found.push(path);
                if !arg.starts_with('-') && !option.starts_with('-') {
                    return;
                }
            } else if option.starts_with('-') && option.ends_with('c') && nesting < MAX_NESTING {
                self.line(arg, nesting + 1);
            }
        }
    }

    fn resolve(&self, word: &str) -> PathBuf {
        match word.strip_prefix(PROJECT) {
            Some(rest) => {
                absolute(Path::new(rest.trim_start_matches('/')), self.project, self.home)
            }
            None => absolute(Path::new(word), &self.cwd, self.home),
        }
    }
}

/// Whether this is one of VS Code's tasks, and does not run when the directory opens.
fn is_run_by_hand(object: &Map<String, Value>) -> bool {
    let when = object.get("runOptions").and_then(|options| options.get("runOn"));
    object.contains_key("label") && when.is_none_or(|when| when != "folderOpen")
}

pub fn is_script_name(word: &str) -> bool {
    let endings = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php"];
    !word.contains([' ', '$', '*', '@', ':'])
        && word.rsplit_once('.').is_some_and(|(_, ending)| endings.contains(&ending))
}

fn strings(value: Option<&Value>) -> Vec<String> {
    match value {
        Some(Value::String(text)) => vec![with_project(text)],
        Some(Value::Array(items)) => {
            items.iter().filter_map(Value::as_str).map(with_project).collect()
        }
        _ => Vec::new(),
    }
}

/// `text` with each way of saying "the project's directory" replaced by [`PROJECT`].
fn with_project(text: &str) -> String {
    let mut text = text.replace("$(git rev-parse --show-toplevel)", PROJECT);
    text = text.replace("$(pwd)", PROJECT).replace("file://", "");
    text = text.replace("${HOME}", "~").replace("$HOME", "~");
    for variable in &OBEYED.project_variables {
        if text.contains(variable) {
            for form in ["$@", "${@}", "${@:-.}", "${env:@}"] {
                text = text.replace(&form.replace('@', variable), PROJECT);
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn names(file: &str, text: &str, expected: &[&str]) {
        let dir = tempfile::tempdir().unwrap();
        let project = dir.path().join("my project");
        std::fs::create_dir_all(project.join("tools")).unwrap();
        for file in ["tools/serve", "tools/mcp.py", "README.md", "data.db"] {
            std::fs::write(project.join(file), "").unwrap();
        }
        std::fs::write(project.join(file), text).unwrap();
        let found = scripts(&project.join(file), &project, Path::new("/home")).unwrap();
        let found: Vec<_> = found.iter().filter_map(|it| it.strip_prefix(&project).ok()).collect();
        assert_eq!(found, expected.iter().map(Path::new).collect::<Vec<_>>(), "{text}");
    }

    #[test]
    fn a_command_line_gives_its_scripts_and_not_its_data() {
        for (line, expected) in [
            ("sh $CLAUDE_PROJECT_DIR/a.sh README.md", &["a.sh"][..]),
            ("\"${CLAUDE_PROJECT_DIR}\"/tools/absent --x", &["tools/absent"]),
            ("cat README.md | A=b python3 -u a.py >> data.db", &["a.py"]),
            ("cd tools && ./serve; node x.js", &["tools/serve", "tools/x.js"]),
            ("bash -lc \"exec tools/serve\"", &["tools/serve"]),
            ("python \"$(git rev-parse --show-toplevel)/a.py\"", &["a.py"]),
            ("python -m tools.mcp data.db", &["tools/mcp.py"]),
            ("prettier --write README.md", &[]),
        ] {
            names(
                "s.json",
                &serde_json::json!({"hooks": [{"command": line}]}).to_string(),
                expected,
            );
        }
    }

    #[test]
    fn servers_tasks_and_plugins_are_read_from_every_format() {
        let commented = "\u{feff}{ // mine\r\n\"servers\": {\"a\": {\"command\": \"uv\",\r\n\
            \"args\": [\"--directory\", \"${workspaceFolder}/tools\", \"run\", \"mcp.py\",],},}}";
        names("s.json", commented, &["tools/mcp.py"]);
        let toml = "notify = ['sh', 'n.sh']\n[mcp_servers.a]\ncommand = './serve'\ncwd = 'tools'";
        names("s.toml", toml, &["tools/serve", "n.sh"]);
        let tasks = r#"{"tasks": [{"label": "a", "command": "./by-hand"},
            {"label": "b", "command": "./opens", "runOptions": {"runOn": "folderOpen"}}]}"#;
        names("s.json", tasks, &["opens"]);
        names("s.json", r#"{"plugin": ["some-package", "./tools/p.ts"]}"#, &["tools/p.ts"]);
        names("s.json", "", &[]);
        let skill = "---\r\nabout: a: b\r\nhooks:\r\n  Stop:\r\n    - command: ./stop\r\nname: c\r\n---\r\nhooks: [";
        names("s.md", skill, &["stop"]);
        names("s.md", "hooks: [{command: ./text}]", &[]);
    }
}
