//! Where a task's variables come from, and the inputs that a caller may give.

use std::path::PathBuf;

use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{Located, Unsupported, service};

/// An entry of `env.vars`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: Located<String>,
    pub required: bool,
    pub secret: bool,
    pub default: Option<String>,
    pub allowed: Vec<String>,
    /// Directories for `PATH`, relative to the workspace.
    pub prepend: Vec<Located<PathBuf>>,
    pub append: Vec<Located<PathBuf>>,
}

/// A file in which the entries of `env.vars` are looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvSource {
    pub format: Format,
    pub path: Located<PathBuf>,
    pub must_exist: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Dotenv,
    Properties,
    Json,
    Yaml,
    Toml,
}

/// Variables laid over those before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layer {
    /// A dotenv file, which must exist.
    File(Located<PathBuf>),
    Set {
        name: String,
        value: String,
    },
    /// A URL with the value of the variable `password` between its two halves.
    Url {
        name: String,
        before: String,
        password: String,
        after: String,
    },
}

/// An entry of `env.profiles`, which a workflow can choose.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub sources: Vec<EnvSource>,
    pub layers: Vec<Layer>,
    pub unsupported: Unsupported,
}

#[derive(Clone, Debug, Default)]
pub struct Env {
    pub variables: Vec<Variable>,
    pub sources: Vec<EnvSource>,
    pub profiles: Vec<Profile>,
}

/// A value that the caller gives as `--name VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub name: String,
    pub description: Option<String>,
    pub required: bool,
    pub default: Option<String>,
    pub allowed: Vec<String>,
}

impl Env {
    pub(super) fn read(item: Item, scope: &Scope) -> Self {
        let variables = |map: Item| map.entries().map(|item| variable(item, scope)).collect();
        // Some contracts leave `vars` out, and list the variables directly.
        if !item.entries().any(|entry| entry.key().contains(char::is_lowercase)) {
            return Self { variables: variables(item), ..Self::default() };
        }
        item.fields(|keys| {
            keys.accept(&["profiles"]);
            Self {
                variables: variables(keys.get("vars")),
                sources: sources(keys, scope),
                profiles: scope.profiles.read(|_, item| item.fields(|keys| profile(keys, scope))),
            }
        })
    }
}

fn variable(item: Item, scope: &Scope) -> Variable {
    item.fields(|keys| {
        keys.accept(&["description"]);
        let variable = Variable {
            name: item.locate(key_name(item)),
            required: keys.get("required").is_true(),
            secret: keys.get("secret").is_true(),
            default: keys.get("default").string(),
            allowed: keys.get("allowed").strings(),
            prepend: scope.paths(keys.get("prepend")),
            append: scope.paths(keys.get("append")),
        };
        if variable.secret && variable.default.is_some() {
            item.peek("default").error("a secret cannot have a default", "remove the default");
        }
        variable
    })
}

fn sources(keys: &Fields, scope: &Scope) -> Vec<EnvSource> {
    const FORMATS: [(&str, Format); 5] = [
        ("dotenv", Format::Dotenv),
        ("properties", Format::Properties),
        ("json", Format::Json),
        ("yaml", Format::Yaml),
        ("toml", Format::Toml),
    ];
    keys.get("sources").list(|source| {
        source.fields(|keys| {
            let format = keys.get("kind").required().choice(&FORMATS);
            let path = scope.path(keys.get("path").required());
            let must_exist = keys.get("must_exist").is_true();
            Some(EnvSource { format: format?, path: path?, must_exist })
        })
    })
}

fn profile(keys: &Fields, scope: &Scope) -> Profile {
    let mut unsupported = Vec::new();
    refuse(&mut unsupported, keys.get("render"), "a rendered env profile");
    Profile {
        sources: sources(keys, scope),
        layers: layers(keys, scope, &mut unsupported),
        unsupported,
    }
}

/// `env_files`, then `env`, then `env_bindings`.
pub(super) fn layers(keys: &Fields, scope: &Scope, unsupported: &mut Unsupported) -> Vec<Layer> {
    let files = scope.paths(keys.get("env_files")).into_iter().map(Layer::File);
    let values = keys
        .get("env")
        .entries()
        .map(|item| Layer::Set { name: key_name(item), value: item.string().unwrap_or_default() });
    let bindings =
        keys.get("env_bindings").entries().filter_map(|item| binding(item, scope, unsupported));
    files.chain(values).chain(bindings).collect()
}

/// A variable that holds the address of a service, which a task reaches on its own loopback.
fn binding(item: Item, scope: &Scope, unsupported: &mut Unsupported) -> Option<Layer> {
    let name = key_name(item);
    item.fields(|keys| keys.get("from_service").required()).fields(|keys| {
        keys.accept(&["view"]);
        let service = scope.services.definition(keys.get("service").required());
        let port = service::endpoint_port(service, keys.get("endpoint"));
        if port.is_none() {
            refuse(unsupported, item, "a binding to a service with no `endpoints`");
        }
        let format = keys.get("format").word(&["url", "host", "port", "host_port"]);
        let [scheme, user, password, password_env, database] =
            ["scheme", "username", "password", "password_env", "database"]
                .map(|key| keys.get(key).text());
        let (port, scheme) = (port?, scheme.unwrap_or("http"));
        let user = escape_for_url(user.unwrap_or_default());
        let after =
            format!("127.0.0.1:{port}{}", database.map(|d| format!("/{d}")).unwrap_or_default());
        let value = match (format, password_env, password) {
            (Some("host"), ..) => "127.0.0.1".to_owned(),
            (Some("port"), ..) => port.to_string(),
            (Some("host_port"), ..) => format!("127.0.0.1:{port}"),
            (_, Some(variable), _) => {
                let (before, after) = (format!("{scheme}://{user}:"), format!("@{after}"));
                return Some(Layer::Url { name, before, password: variable.to_owned(), after });
            }
            (.., Some(password)) => {
                format!("{scheme}://{user}:{}@{after}", escape_for_url(password))
            }
            _ if user.is_empty() => format!("{scheme}://{after}"),
            _ => format!("{scheme}://{user}@{after}"),
        };
        Some(Layer::Set { name, value })
    })
}

/// A user name or password as it stands in a URL.
pub fn escape_for_url(text: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Input {
    pub(super) fn read(item: Item) -> Self {
        let name = item.key();
        let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(legal) {
            item.error(&format!("`{name}` cannot name an input"), "use letters, digits and `_`");
        }
        let input = item.fields(|keys| Self {
            name: name.replace('-', "_"),
            description: keys.get("description").string(),
            required: keys.get("required").is_true(),
            default: keys.get("default").string(),
            allowed: keys.get("allowed").strings(),
        });
        if let Some(default) = input.default.as_ref().filter(|default| !input.allows(default)) {
            item.peek("default").unknown(
                "value",
                default,
                input.allowed.iter().map(String::as_str),
            );
        }
        input
    }

    pub fn needs_value(&self) -> bool {
        self.required && self.default.is_none()
    }

    pub fn allows(&self, value: &str) -> bool {
        self.allowed.is_empty() || self.allowed.iter().any(|allowed| allowed == value)
    }

    /// As it is typed: `--kebab-name`.
    pub fn flag(&self) -> String {
        format!("--{}", self.name.replace('_', "-"))
    }

    pub fn variable(&self) -> String {
        format!("OTA_INPUT_{}", upper_snake(&self.name))
    }
}

/// `text` as part of a variable's name.
pub fn upper_snake(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' })
        .collect()
}

pub fn variable_name(text: &str) -> Result<String, &'static str> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-');
    if !text.is_empty() && text.chars().all(legal) {
        Ok(text.to_owned())
    } else {
        Err("write a variable's name alone, in letters, digits and `_`")
    }
}

/// The key of `item`, as the name of a variable.
pub(super) fn key_name(item: Item) -> String {
    let report = |fix| item.error(&format!("`{}` cannot name a variable", item.key()), fix);
    variable_name(item.key()).map_err(report).unwrap_or_default()
}
