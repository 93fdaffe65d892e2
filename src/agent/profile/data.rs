//! A profile as it is written: in `policies/agents.yaml`, or in a file of the operator's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::Error;
use crate::contract::{Destination, SecretGrant, suggestion};
use crate::disk;
use crate::egress::secrets::oauth::Fields;
use crate::host::Host;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    #[serde(deserialize_with = "destinations")]
    pub network: Vec<Destination>,
    pub env: Vec<String>,
    /// A null keeps the variable out.
    pub set: BTreeMap<String, Option<String>>,
    pub read: Vec<PathBuf>,
    /// Keys beneath which settings describe servers, and so may hold credentials.
    pub servers: Vec<String>,
    /// Settings whose commands can stop the agent.
    pub guards: Vec<String>,
    pub apis: Vec<Api>,
    pub dirs: Vec<AgentDir>,
}

/// `gateway` and `keys` name variables, or the last keys of a setting's path, joined by dots.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    #[serde(deserialize_with = "secret_hosts")]
    pub hosts: Vec<Destination>,
    #[serde(default)]
    pub gateway: Vec<String>,
    /// A server with this switch on is a gateway too.
    pub gateway_if: Option<String>,
    #[serde(default)]
    pub keys: Vec<String>,
    /// A setting whose shell command prints the key.
    pub key_command: Option<String>,
    pub login: Option<Login>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub file: String,
    pub refresh_url: String,
    pub refresh_url_variable: Option<String>,
    pub fields: Fields,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentDir {
    #[serde(deserialize_with = "beneath_home")]
    pub path: PathBuf,
    /// `$VARIABLE` or `$VARIABLE/REST`.
    moved_to: Option<String>,
    /// A dotenv file.
    pub variables: Option<String>,
    #[serde(default)]
    pub read: Vec<String>,
    #[serde(default)]
    pub instructions: Vec<String>,
    #[serde(default)]
    pub kept: Vec<String>,
    #[serde(default)]
    pub files: BTreeMap<String, File>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// It lies in home, unless the directory has been moved.
    pub beside: bool,
    pub login: bool,
    pub only: Vec<String>,
    pub set: Map<String, Value>,
    pub remembered: Vec<String>,
    pub sandbox: OwnSandbox,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OwnSandbox {
    /// The settings that switch it off.
    pub off: Map<String, Value>,
    /// Files of the same kind that outrank the user's, and the flags that outrank those.
    pub in_workspace: Vec<PathBuf>,
    pub flags: Vec<String>,
    pub hide: Vec<Listed>,
    pub protect: Vec<Listed>,
    pub read_only_if: Map<String, Value>,
}

/// Where settings list paths: each text beneath the key `under`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    pub under: String,
    /// They are written `RULE(PATH)`.
    pub rule: Option<String>,
    /// They are the keys that have one of these values.
    #[serde(default)]
    pub marked: Vec<String>,
}

static BUILT_IN: LazyLock<BTreeMap<String, Profile>> = builtin!("agents");

impl Profile {
    /// The machine's file comes before the user's, and either before a built-in profile.
    pub fn named(name: &str, host: &Host) -> Result<Self, Error> {
        let dirs = [Path::new(Host::SYSTEM_CONFIG), &host.config].map(|dir| dir.join("profiles"));
        let mut files = BTreeMap::new();
        for dir in dirs.iter().rev() {
            for entry in disk::default_if_missing(disk::entries(dir)).map_err(Error::at(dir))? {
                let stem = entry.name.to_str().and_then(|it| it.strip_suffix(".yaml"));
                files.extend(stem.map(|stem| (stem.to_owned(), dir.join(&entry.name))));
            }
        }
        if let Some(path) = files.get(name) {
            let text = path.canonicalize().and_then(|real| disk::read_text(&real));
            return Self::parse(&text.map_err(Error::at(path))?)
                .map_err(|why| Error::Invalid { path: path.clone(), why });
        }
        let known = files.keys().chain(BUILT_IN.keys()).map(String::as_str);
        let unknown = || Error::Unknown { name: name.to_owned(), fix: suggestion(name, known) };
        BUILT_IN.get(name).cloned().ok_or_else(unknown)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let profile: Self = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
        let entries = profile.dirs.iter().flat_map(|dir| {
            dir.read
                .iter()
                .chain(&dir.kept)
                .chain(&dir.instructions)
                .chain(dir.files.keys())
                .chain(&dir.variables)
        });
        let is_entry = |name: &str| !name.contains('/') && !["", ".", ".."].contains(&name);
        if let Some(name) = entries.into_iter().find(|name| !is_entry(name)) {
            return Err(format!("`{name}` must name an entry of its folder, with no `/`"));
        }
        let is_listed = |file| profile.dirs.iter().any(|dir| dir.files.contains_key(file));
        match profile.apis.iter().flat_map(|api| &api.login).find(|it| !is_listed(&it.file)) {
            Some(login) => Err(format!("list the login `{}` under `files`", login.file)),
            None => Ok(profile),
        }
    }
}

impl AgentDir {
    /// Where the user has moved it, if anywhere.
    pub fn moved(&self, host: &Host) -> Option<PathBuf> {
        crate::profiles::settings::moved(self.moved_to.as_ref()?, host)
    }
}

fn each<'de, D: Deserializer<'de>, E: std::fmt::Display>(
    from: D,
    parse: impl Fn(&str) -> Result<Destination, E>,
) -> Result<Vec<Destination>, D::Error> {
    let one = |text: &String| {
        parse(text).map_err(|fix| serde::de::Error::custom(format!("`{text}`: {fix}")))
    };
    Vec::<String>::deserialize(from)?.iter().map(one).collect()
}

fn destinations<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Destination>, D::Error> {
    each(from, str::parse)
}

fn secret_hosts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Destination>, D::Error> {
    each(from, SecretGrant::host)
}

fn beneath_home<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let written = PathBuf::deserialize(from)?;
    let path = written.strip_prefix("~").unwrap_or(&written);
    if path.is_absolute() || !disk::has_no_dotdot(path) || path.file_name().is_none() {
        return Err(serde::de::Error::custom("name a folder beneath home, as in `.my-agent`"));
    }
    Ok(path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_profile_names_its_hosts_on_the_tls_port() {
        for profile in BUILT_IN.values() {
            let apis = profile.apis.iter().flat_map(|api| &api.hosts);
            assert!(profile.network.iter().chain(apis).all(|to| to.port == Some(443)));
        }
    }

    #[test]
    fn a_damaged_profile_is_refused_or_stays_beneath_home() {
        let text = "network: [a.test]\napis: [{hosts: [a.test], keys: [K]}]\n\
            dirs:\n  - {path: .a/b, kept: [log], files: {c.json: {set: {d: 1}}}}\n";
        crate::fuzz::text(&[text], 2000, |text| {
            let Ok(profile) = Profile::parse(text) else { return false };
            profile.dirs.iter().for_each(|dir| assert!(dir.path.is_relative()));
            true
        });
    }
}
