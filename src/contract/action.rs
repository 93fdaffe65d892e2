//! File actions and `prepare` steps. Each becomes a command that runs in the task's sandbox.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{Body, Builtin, Command, install, variable_name};

/// Kinds up to `dependency_hydration` are run, and the rest are unsupported.
const KINDS: [&str; 16] = [
    "copy_if_missing",
    "ensure_directory",
    "ensure_file",
    "ensure_env_file",
    "ensure_virtualenv",
    "ensure_git_checkout",
    "ensure_git_checkouts",
    "ensure_bundle",
    "sequence",
    "dependency_hydration",
    "tool_bootstrap",
    "ensure_git_template",
    "ensure_container_network",
    "build_container_image",
    "reset_compose_service_volume",
    "database_schema_mutation",
];

const COPY: &str = r#"[ -e "$1" ] || { mkdir -p -- "$(dirname -- "$1")" && cp -- "$2" "$1"; }"#;
const WRITE: &str =
    r#"[ -e "$1" ] || { mkdir -p -- "$(dirname -- "$1")" && printf %s "$2" >"$1"; }"#;
const VIRTUALENV: &str = r#"[ -e "$1/pyvenv.cfg" ] || uv venv ${2:+"--python=$2"} -- "$1""#;
const CLONE: &str =
    r#"[ -e "$1" ] || { git clone -- "$2" "$1" && git -C "$1" checkout -q "${3:-HEAD}" --; }"#;

/// An action's script, which makes its first argument.
pub struct Made<'a> {
    pub script: &'a OsStr,
    /// From the command's directory.
    pub path: &'a Path,
    pub is_file: bool,
    /// The other arguments.
    pub values: &'a [OsString],
}

impl Command {
    pub(crate) fn made_by_script(&self) -> Option<Made<'_>> {
        let [_, _, script, _, path, values @ ..] = &self.argv[..] else { return None };
        let is_file = script == COPY || script == WRITE;
        let made = Made { script, path: path.as_ref(), is_file, values };
        (is_file || script == VIRTUALENV || script == CLONE).then_some(made)
    }
}

/// `ensure_env_file`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvFile {
    pub path: PathBuf,
    pub template: Option<PathBuf>,
    /// Start from the template even when the file exists.
    pub reseed: bool,
    pub edits: Vec<EnvEdit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvEdit {
    pub name: String,
    /// `None` removes the variable.
    pub fill: Option<Fill>,
    /// Whether a line that is already there gives way.
    pub replaces: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fill {
    Value(String),
    Random(Random),
    /// The value that the task itself would see.
    Variable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Random {
    pub bytes: u16,
    /// Otherwise hexadecimal.
    pub base64: bool,
}

pub(super) fn read(step: Item, scope: &Scope, body: &mut Body) {
    step.fields(|keys| {
        let kind = keys.get("kind").required().word(&KINDS);
        let text = |key| keys.get(key).required().text().unwrap_or_default();
        let name = kind.unwrap_or_default();
        let script = |script, values: &[&str]| Command::script(name, script, values, scope.member);
        let command = match name {
            "copy_if_missing" => script(COPY, &[text("to"), text("from")]),
            "ensure_directory" => Command::new(["mkdir", "-p", "--", text("path")], scope.member),
            "ensure_file" => ensure_file(keys, scope),
            "ensure_env_file" => ensure_env_file(keys, scope),
            "ensure_virtualenv" => {
                keys.accept(&["provider"]);
                script(VIRTUALENV, &[text("path"), keys.get("python").text().unwrap_or_default()])
            }
            "ensure_git_checkout" => return checkout(keys, scope, body),
            "ensure_git_checkouts" => {
                let checkouts = keys.get("checkouts").required().items();
                return checkouts.for_each(|one| one.fields(|keys| checkout(keys, scope, body)));
            }
            "ensure_bundle" | "sequence" => {
                return keys
                    .get("steps")
                    .required()
                    .items()
                    .for_each(|step| read(step, scope, body));
            }
            "dependency_hydration" => {
                keys.accept(&["medium", "targets"]);
                return keys
                    .get("source")
                    .required()
                    .fields(|keys| install::read(keys, scope, body));
            }
            _ => return body.refuse_whole(keys, kind),
        };
        let made = keys.item().peek(if name == "copy_if_missing" { "to" } else { "path" });
        let makes = made.text().map(|path| scope.member.join(path));
        body.commands.push(Command { makes, ..command });
    });
}

fn checkout(keys: &Fields, scope: &Scope, body: &mut Body) {
    let path = keys.get("path").required().text();
    let source = keys.get("source").required();
    let (url, rev) =
        source.fields(|keys| (keys.get("git").required().text(), keys.get("ref").text()));
    body.downloads_from(source.peek("git"));
    refuse(&mut body.unsupported, keys.get("remotes"), "`remotes` of a checkout");
    let values = [path, url, rev].map(Option::unwrap_or_default);
    body.commands.push(Command::script("ensure_git_checkout", CLONE, &values, scope.member));
}

fn ensure_file(keys: &Fields, scope: &Scope) -> Command {
    const NAME: &str = "ensure_file";
    let path = keys.get("path").required().text().unwrap_or_default();
    let (template, value) = (keys.get("template").text(), keys.get("value").text());
    match (template, value, random(keys.get("random"))) {
        (Some(template), None, None) => {
            Command::script(NAME, COPY, &[path, template], scope.member)
        }
        (None, None, Some(random)) => {
            Command::builtin([NAME, path], Builtin::RandomFile(scope.member.join(path), random))
        }
        (template, value, random) => {
            if template.is_some() || value.is_none() || random.is_some() {
                keys.item().error("give exactly one of `template`, `value` and `random`", "");
            }
            Command::script(NAME, WRITE, &[path, value.unwrap_or_default()], scope.member)
        }
    }
}

fn ensure_env_file(keys: &Fields, scope: &Scope) -> Command {
    let item = keys.get("path").required();
    let file = EnvFile {
        path: scope.path(item).map(|path| path.value).unwrap_or_default(),
        template: scope.path(keys.get("template")).map(|path| path.value),
        reseed: keys.get("template_mode").word(&["missing", "replace"]) == Some("replace"),
        edits: keys.get("vars").entries().map(edit).collect(),
    };
    Command::builtin(["ensure_env_file", item.text().unwrap_or_default()], Builtin::EnvFile(file))
}

fn edit(item: Item) -> EnvEdit {
    item.fields(|keys| {
        let mode = keys.get("mode").word(&["missing", "replace", "remove"]).unwrap_or("missing");
        let mut fills = [
            keys.get("value").string().map(Fill::Value),
            random(keys.get("random")).map(Fill::Random),
            keys.get("from_env").parsed_by(variable_name).map(|name| Fill::Variable(name.value)),
        ]
        .into_iter()
        .flatten();
        let fill = fills.next();
        if fills.next().is_some() || fill.is_none() != (mode == "remove") {
            item.error("give exactly one of `value`, `random`, `from_env` and `mode: remove`", "");
        }
        EnvEdit { name: super::env::key_name(item), fill, replaces: mode != "missing" }
    })
}

fn random(item: Item) -> Option<Random> {
    item.optional_fields(|keys| Random {
        bytes: keys.get("bytes").number().map_or(32, |bytes: u16| bytes.max(1)),
        base64: keys.get("encoding").word(&["hex", "base64"]) == Some("base64"),
    })
}
