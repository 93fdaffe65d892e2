//! The places where each tool keeps a login beside its URL, and not inside it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::{Files, Hosts, Login, Place, is_machine};
use crate::contract::{Destination, upper_snake};
use crate::profiles::redact;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Npmrc,
    Yarn,
    /// The place is Cargo's home.
    Cargo,
    Maven,
    Netrc,
    Pypirc,
    Uv,
}

impl Kind {
    pub(super) fn find(self, files: &Files<'_>, place: Place, hosts: Hosts<'_>) -> Vec<Login> {
        match self {
            Self::Npmrc => files.logins(place, |text| npmrc(files, text)),
            Self::Yarn => files.logins(place, |text| yarn(files, text)),
            Self::Cargo => cargo(files, place, hosts.uploads),
            Self::Maven => files.logins(place, |text| maven(files, text)),
            Self::Netrc => files.logins(place, |text| netrc(text, hosts.all)),
            Self::Pypirc => files.logins(place, |text| pypirc(text, hosts.uploads)),
            Self::Uv => files.logins(place, |text| uv(files, text)),
        }
    }
}

/// The login that `make` gives for the host of `url`.
fn at(url: &str, make: impl FnOnce(Destination) -> Option<Login>) -> Option<Login> {
    let url = redact::urls(url).next()?;
    Some(make(url.host()?)?.beneath(&url))
}

/// npm and Yarn leave the scheme out of their keys.
fn with_scheme(url: &str) -> String {
    if url.starts_with("//") { format!("https:{url}") } else { url.to_owned() }
}

fn decoded(text: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(text).ok()?).ok()
}

/// Each section's settings. Those before the first heading are under the empty name.
fn ini(text: &str) -> BTreeMap<&str, BTreeMap<&str, &str>> {
    let (mut sections, mut heading) = (BTreeMap::<_, BTreeMap<_, _>>::new(), "");
    for line in text.split(['\r', '\n']).map(str::trim).filter(|line| !line.starts_with(['#', ';']))
    {
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            heading = name;
        } else if let Some((key, value)) =
            line.split_once(": ").filter(|(key, _)| !key.contains('=')).or(line.split_once('='))
        {
            let [key, value] = [key, value].map(|part| part.trim().trim_matches(['"', '\'']));
            sections.entry(heading).or_default().insert(key, value);
        }
    }
    sections
}

fn npmrc(files: &Files<'_>, text: &str) -> Vec<Login> {
    let settings = ini(text).remove("").unwrap_or_default();
    let mut places = BTreeMap::<&str, BTreeMap<&str, String>>::new();
    for (key, value) in &settings {
        // A login with no place is for the file's own `registry`.
        let bare = || Some((*settings.get("registry")?, *key));
        if let Some(((place, name), value)) =
            key.rsplit_once(':').or_else(bare).zip(files.expand(value))
        {
            places.entry(place).or_default().insert(name, value);
        }
    }
    let login = |(place, fields): (&str, BTreeMap<&str, String>)| {
        let url = with_scheme(&files.expand(place)?);
        let login = at(&url, |host| match (fields.get("_authToken"), fields.get("_auth")) {
            (Some(token), _) => Some(Login::token(host, &format!("Bearer {token}"))),
            (_, Some(pair)) => decoded(pair)?
                .split_once(':')
                .map(|(user, password)| Login::basic(host, user, password)),
            _ => Some(Login::basic(
                host,
                fields.get("username")?,
                &decoded(fields.get("_password")?)?,
            )),
        })?;
        let shown = redact::strip_registry_urls(&url);
        let npm_setting =
            Some(format!("//{}/:_authToken=", shown.split_once("://")?.1.trim_end_matches('/')));
        Some(Login { npm_setting, ..login })
    };
    places.into_iter().filter_map(login).collect()
}

fn yarn(files: &Files<'_>, text: &str) -> Vec<Login> {
    let top: Value = serde_saphyr::from_str(text).unwrap_or_default();
    let members = |key| top[key].as_object().into_iter().flatten();
    let by_url = members("npmRegistries").map(|(url, block)| (Some(url.as_str()), block));
    let blocks = members("npmScopes").map(|(_, block)| block).chain([&top]);
    let by_server = blocks.map(|block| (block["npmRegistryServer"].as_str(), block));
    let login = |(url, block): (Option<&str>, &Value)| {
        let field = |key| files.expand(block[key].as_str()?);
        let login = at(&with_scheme(&files.expand(url?)?), |host| match field("npmAuthToken") {
            Some(token) => Some(Login::token(host, &format!("Bearer {token}"))),
            None => {
                let pair = field("npmAuthIdent")?;
                decoded(&pair)
                    .unwrap_or(pair)
                    .split_once(':')
                    .map(|(user, password)| Login::basic(host, user, password))
            }
        })?;
        Some(Login { variables: vec![("YARN_NPM_AUTH_TOKEN".into(), "{}".into())], ..login })
    };
    by_url.chain(by_server).filter_map(login).collect()
}

/// The default registry's token goes only to where that registry takes uploads.
fn cargo(files: &Files<'_>, home: Place, uploads: &[Destination]) -> Vec<Login> {
    let read = |name: &&str| {
        let (file, text) = files.read(&home.on(files.host).join(name))?;
        Some((file, toml::from_str::<Value>(&text).ok()?))
    };
    let tables: Vec<_> = ["credentials", "credentials.toml", "config", "config.toml"]
        .iter()
        .filter_map(read)
        .collect();
    // Each setting by the name of the variable that would override it.
    let mut settings = BTreeMap::new();
    for (file, table) in tables.iter().rev() {
        let named = table["registries"].as_object().into_iter().flatten();
        let named =
            named.map(|(name, block)| (format!("CARGO_REGISTRIES_{}", upper_snake(name)), block));
        for (prefix, block) in named.chain([("CARGO_REGISTRY".to_owned(), &table["registry"])]) {
            let field = |key: &str| {
                Some((
                    format!("{prefix}_{}", key.to_uppercase()),
                    (block[key].as_str()?.to_owned(), Some(file.clone())),
                ))
            };
            settings.extend(["index", "token"].into_iter().filter_map(field));
        }
    }
    let names = files
        .host
        .variables
        .keys()
        .filter_map(|name| name.to_str())
        .filter(|name| name.starts_with("CARGO_REGISTR"));
    settings
        .extend(names.filter_map(|name| Some((name.to_owned(), (files.variable(name)?, None)))));

    let mut found = Vec::new();
    for (name, (token, file)) in &settings {
        let Some(prefix) = name.strip_suffix("_TOKEN") else { continue };
        let variables = vec![
            (name.clone(), "{}".into()),
            (format!("{prefix}_CREDENTIAL_PROVIDER"), "cargo:token".into()),
        ];
        let login = |host| Login {
            file: file.clone(),
            variables: variables.clone(),
            ..Login::token(host, token)
        };
        match settings.get(&format!("{prefix}_INDEX")) {
            _ if prefix == "CARGO_REGISTRY" => found.extend(uploads.iter().cloned().map(login)),
            Some((index, _)) => found.extend(at(index, |host| Some(login(host)))),
            None => {}
        }
    }
    found
}

/// A server's login is for the mirror or repository of the same id, in the same file.
fn maven(files: &Files<'_>, text: &str) -> Vec<Login> {
    let Ok(document) = roxmltree::Document::parse(text) else { return Vec::new() };
    let field = |node: roxmltree::Node, name: &str| {
        let found = node.descendants().find(|child| child.tag_name().name() == name)?;
        files.expand(found.text()?.trim())
    };
    let named = |names: &'static [&str]| {
        document.descendants().filter(|node| names.contains(&node.tag_name().name()))
    };
    let login = |place| {
        let id = field(place, "id")?;
        let server =
            named(&["server"]).find(|server| field(*server, "id").as_ref() == Some(&id))?;
        at(&field(place, "url")?, |host| match field(server, "password") {
            // Only Maven can open an encrypted one.
            Some(password) if password.starts_with('{') && password.ends_with('}') => None,
            Some(password) => {
                Some(Login::basic(host, &field(server, "username").unwrap_or_default(), &password))
            }
            None if field(server, "name")? == "Authorization" => {
                Some(Login::token(host, &field(server, "value")?))
            }
            // GitLab takes the token of its own headers as a bearer's too.
            None if field(server, "name")? == "Private-Token" => {
                Some(Login::token(host, &format!("Bearer {}", field(server, "value")?)))
            }
            None => None,
        })
    };
    named(&["mirror", "repository", "pluginRepository"]).filter_map(login).collect()
}

/// `default` is for no host in particular, so it is never used.
fn netrc(text: &str, hosts: &[Destination]) -> Vec<Login> {
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim_start().starts_with('#'));
    let (mut words, mut entries) =
        (lines.flat_map(str::split_whitespace), Vec::<BTreeMap<_, _>>::new());
    while let Some(key) = words.next() {
        if key == "machine" || key == "default" {
            entries.push(BTreeMap::new());
        }
        if let ("machine" | "login" | "password" | "account", Some(entry)) =
            (key, entries.last_mut())
        {
            entry.extend(words.next().map(|value| (key, value.trim_matches('"'))));
        }
    }
    let login = |host: &Destination| {
        let entry = entries
            .iter()
            .find(|entry| entry.get("machine").is_some_and(|name| is_machine(host, name)))?;
        Some(Login::basic(
            host.clone(),
            entry.get("login").unwrap_or(&""),
            entry.get("password").unwrap_or(&""),
        ))
    };
    hosts.iter().filter_map(login).collect()
}

fn pypirc(text: &str, uploads: &[Destination]) -> Vec<Login> {
    let (sections, mut found) = (ini(text), Vec::new());
    let is_named =
        |host: &Destination| redact::urls(text).any(|url| url.host().as_ref() == Some(host));
    for (name, fields) in &sections {
        let (user, Some(password)) =
            (*fields.get("username").unwrap_or(&"__token__"), fields.get("password"))
        else {
            continue;
        };
        let variables = ["TWINE_USERNAME", "TWINE_PASSWORD", "UV_PUBLISH_TOKEN"].map(|name| {
            (name.into(), if name == "TWINE_USERNAME" { "__token__" } else { "{}" }.into())
        });
        let login =
            |host| Login { variables: variables.to_vec(), ..Login::basic(host, user, password) };
        match fields.get("repository") {
            Some(url) => found.extend(at(url, |host| Some(login(host)))),
            None if *name == "pypi" => {
                found.extend(uploads.iter().filter(|host| !is_named(host)).cloned().map(login))
            }
            None => {}
        }
    }
    found
}

/// A named index takes its login from two variables.
fn uv(files: &Files<'_>, text: &str) -> Vec<Login> {
    let top: Value = toml::from_str(text).unwrap_or_default();
    let login = |index: &Value| {
        let name = upper_snake(index["name"].as_str()?);
        let [user, password] =
            ["USERNAME", "PASSWORD"].map(|part| files.variable(&format!("UV_INDEX_{name}_{part}")));
        at(index["url"].as_str()?, |host| {
            Some(Login::basic(host, &user.unwrap_or_default(), &password?))
        })
    };
    top["index"].as_array().into_iter().flatten().filter_map(login).collect()
}

#[cfg(test)]
mod tests {
    use super::super::Form;
    use super::*;
    use crate::host::Host;

    fn shown(logins: Vec<Login>) -> Vec<String> {
        let show = |login: Login| match login.form {
            Form::Token { scheme } => {
                format!("{}{} {scheme} {}", login.host, login.path, login.value)
            }
            Form::Password { user } => {
                format!("{}{} {user}:{}", login.host, login.path, login.value)
            }
            _ => format!("{}{} {}", login.host, login.path, login.value),
        };
        logins.into_iter().map(show).collect()
    }

    #[test]
    fn each_login_is_for_its_own_host_however_the_file_is_damaged() {
        let variables =
            [("T".into(), "from-variable".into()), ("UV_INDEX_MY_OWN_PASSWORD".into(), "e".into())]
                .into();
        let host = Host { variables, ..Host::current().unwrap() };
        let (files, hosts) = (&Files::new(&host, "/w".as_ref()), &["a.test:443".parse().unwrap()]);
        type Find<'a> = &'a dyn Fn(&str) -> Vec<Login>;
        let cases: [(Find, &str, &[&str]); 6] = [
            (
                &|text| npmrc(files, text),
                "; //c.test/:_authToken=old\r\n//a.test/x/:_authToken=${T}\r\n//b.test:81/:username=me\r\n//b.test:81/:_password=cA==\r\n",
                &["a.test:443/x/ Bearer from-variable", "b.test:81/ me:p"],
            ),
            (
                &|text| yarn(files, text),
                "npmAuthToken: lost\nnpmScopes: {s: {npmRegistryServer: 'https://a.test', npmAuthIdent: 'me:b'}}\n",
                &["a.test:443 me:b"],
            ),
            (
                &|text| maven(files, text),
                "<s><server><id>m</id><username>me</username><password>${env.T}</password></server><mirror><id>m</id><url>https://a.test/r</url></mirror></s>",
                &["a.test:443/r me:from-variable"],
            ),
            (
                &|text| netrc(text, hosts),
                "machine b.test login x password y\nmachine a.test\n login me password c\ndefault login z password z",
                &["a.test:443 me:c"],
            ),
            (
                &|text| pypirc(text, hosts),
                "[pypi]\npassword = d\n[own]\nrepository: https://b.test/up\nusername = me\npassword = f=\n",
                &["b.test:443/up me:f=", "a.test:443 __token__:d"],
            ),
            (
                &|text| uv(files, text),
                "[[index]]\nname = 'my-own'\nurl = 'https://a.test/simple'\n",
                &["a.test:443/simple :e"],
            ),
        ];
        for (find, text, wanted) in cases {
            assert_eq!(shown(find(text)), wanted);
            crate::fuzz::text(&[text], 1000, |text| !find(text).is_empty());
        }
    }
}
