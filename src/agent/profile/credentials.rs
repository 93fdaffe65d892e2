//! Finds the credentials in an agent's variables and settings, and the host that each is for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::data::{Api, Profile};
use super::{Copy, Error};
use crate::contract::{Destination, variable_name};
use crate::egress::secrets::oauth::Oauth;
use crate::egress::secrets::{self, MIN_BYTES, placeholder};
use crate::glob::matches_any;
use crate::host::Host;
use crate::profiles::redact::{self, Owner, Redactor, is_plain};
use crate::profiles::settings;

const URL_KEYS: [&str; 7] =
    ["url", "httpUrl", "serverUrl", "server_url", "base_url", "baseURL", "endpoint"];
/// Their values are the names of variables.
const VARIABLE_KEYS: [&str; 5] =
    ["env_key", "*_env_var", "env_http_headers", "env_vars", "allowedEnvVars"];
/// Beneath these, text that looks random is a credential whatever its name.
const OPAQUE_KEYS: [&str; 5] = ["*headers", "*HEADERS", "env", "environment", "query_params"];
const MIN_RANDOM_BYTES: usize = 20;

/// It has no `Debug`, so that no log can show it.
pub struct Credential {
    /// The variable, or the path of the setting.
    pub keys: Vec<String>,
    pub value: String,
    /// With none, the agent gets neither the value nor its use.
    pub hosts: Vec<Destination>,
    pub is_variable: bool,
    /// A confined command may have chosen its name and value.
    pub is_from_inside: bool,
}

#[derive(Default)]
pub struct Found {
    pub credentials: Vec<Credential>,
    pub network: BTreeSet<Destination>,
    /// Variables that hold no credential, or that settings refer to.
    pub variables: BTreeSet<String>,
    pub logins: Vec<Oauth>,
}

struct Server {
    keys: Vec<String>,
    host: Destination,
    switches: Vec<String>,
}

struct Search<'a> {
    profile: &'a Profile,
    host: &'a Host,
    servers: Vec<Server>,
    /// Where each API's credentials go, in the profile's order.
    api_hosts: Vec<Vec<Destination>>,
    found: Found,
}

/// Runs each `key_command`, and puts in its place one that only prints the key.
pub fn find(profile: &Profile, host: &Host, copies: &mut [Copy]) -> Result<Found, Error> {
    let (servers, api_hosts, found) = Default::default();
    let mut search = Search { profile, host, servers, api_hosts, found };
    copies.iter_mut().filter(|copy| !copy.is_from_inside).for_each(|copy| search.servers(copy));
    for api in &profile.apis {
        let hosts = search.hosts_of(api, copies)?;
        search.login(api, &hosts, copies)?;
        search.key_command(api, &hosts, copies)?;
        search.api_hosts.push(hosts);
    }
    search.variables();
    for copy in copies {
        match copy.is_from_inside {
            true => search.login_from_inside(copy),
            false => search.settings(copy),
        }
    }
    let mut found = search.found;
    found.network.extend(found.credentials.iter().flat_map(|it| it.hosts.clone()));
    Ok(found)
}

impl Search<'_> {
    fn is_searched(&self, copy_is_login: bool, keys: &[String]) -> bool {
        copy_is_login || keys.iter().any(|key| self.profile.servers.contains(key))
    }

    fn servers(&mut self, copy: &mut Copy) {
        settings::walk(&mut copy.tree, &mut |keys, value| {
            let is_off = value.get("enabled") == Some(&Value::Bool(false));
            if let Some(host) = url_of(value).and_then(|url| host_of(&self.expanded(url)))
                && self.is_searched(copy.file.login, keys)
                && !is_off
            {
                let on = value.as_object().into_iter().flatten().filter(|(_, it)| **it == true);
                let switches = on.map(|(key, _)| key.clone()).collect();
                // A login may be left over from a server that is no longer in the settings.
                self.found.network.extend((!copy.file.login).then(|| host.clone()));
                self.servers.push(Server { keys: keys.to_vec(), host, switches });
            }
        });
    }

    /// A gateway takes the vendor's place, so that its key goes nowhere else.
    fn hosts_of(&mut self, api: &Api, copies: &mut [Copy]) -> Result<Vec<Destination>, Error> {
        let mut urls = BTreeMap::new();
        for name in &api.gateway {
            if let Some(url) = self.variable(name) {
                self.found.variables.insert(name.clone());
                urls.insert(url, name);
            }
            for copy in copies.iter_mut().filter(|copy| !copy.is_from_inside) {
                settings::walk(&mut copy.tree, &mut |keys, value| {
                    let url = value.as_str().filter(|url| !url.is_empty() && ends_with(keys, name));
                    urls.extend(url.map(|url| (self.expanded(url), name)));
                });
            }
        }
        let named = urls.iter().map(|(url, name)| host_of(url).ok_or_else(|| Error::url(name)));
        let mut hosts = named.collect::<Result<Vec<_>, _>>()?;
        self.found.network.extend(hosts.clone());
        if hosts.is_empty() {
            hosts.clone_from(&api.hosts);
        }
        let is_gateway = |it: &&Server| api.gateway_if.iter().any(|on| it.switches.contains(on));
        hosts.extend(self.servers.iter().filter(is_gateway).map(|it| it.host.clone()));
        Ok(hosts)
    }

    fn login(&mut self, api: &Api, hosts: &[Destination], copies: &[Copy]) -> Result<(), Error> {
        let Some(login) = &api.login else { return Ok(()) };
        let moved = login.refresh_url_variable.iter().find_map(|it| Some((it, self.variable(it)?)));
        let (name, url) = moved.clone().unwrap_or((&login.file, login.refresh_url.clone()));
        let token_host = host_of(&url).ok_or_else(|| Error::url(name))?;
        let token_path = url.parse::<hyper::Uri>().or(Err(Error::url(name)))?.path().to_owned();
        self.found.variables.extend(moved.map(|(name, _)| name.clone()));
        let Some(copy) = copies.iter().find(|copy| copy.name == login.file) else { return Ok(()) };
        let fields = &login.fields;
        let token = |pointer: &String| {
            let keys = pointer.split('/').skip(1).map(str::to_owned).collect::<Vec<_>>();
            Some((keys, copy.tree.pointer(pointer)?.as_str()?.to_owned()))
        };
        let Some((keys, value)) = token(&fields.access_token) else { return Ok(()) };
        let known = self.found.credentials.len();
        self.add(keys, &value, hosts.to_vec(), false);
        for (keys, value) in
            [&fields.refresh_token].into_iter().chain(&fields.id_token).flat_map(token)
        {
            self.add(keys, &value, Vec::new(), false);
        }
        self.mark_from(known, copy);
        self.found.network.insert(token_host.clone());
        let (file, fields, hosts) = (copy.source.clone(), fields.clone(), hosts.to_vec());
        self.found.logins.push(Oauth { file, fields, hosts, token_host, token_path });
        Ok(())
    }

    fn key_command(
        &mut self,
        api: &Api,
        hosts: &[Destination],
        copies: &mut [Copy],
    ) -> Result<(), Error> {
        let Some(name) = &api.key_command else { return Ok(()) };
        for copy in copies.iter_mut().filter(|copy| !copy.file.login) {
            if let Some(Value::String(command)) = copy.tree.get_mut(name) {
                let key = secrets::printed_by(self.host, name, command)?;
                self.add(vec![name.clone()], key.trim(), hosts.to_vec(), false);
                *command = crate::admit::gate::quoted(["echo", key.trim()]);
            }
        }
        Ok(())
    }

    fn variables(&mut self) {
        let patterns: Vec<_> = self.profile.env.iter().map(String::as_str).collect();
        for (name, value) in &self.host.variables {
            let Some((name, value)) = name.to_str().zip(value.to_str()) else { continue };
            let keys = [name.to_owned()];
            if let Some(hosts) = self.api_of(&keys) {
                self.refer(name, hosts);
            } else if matches_any(&patterns, name.as_bytes())
                && secrets_in(name, value, false).is_empty()
            {
                self.found.variables.insert(name.to_owned());
            }
        }
    }

    fn settings(&mut self, copy: &mut Copy) {
        let mut previous = String::new();
        settings::walk(&mut copy.tree, &mut |keys, value| {
            let (Value::String(text), Some(key)) = (value, keys.last()) else { return };
            let api = self.api_of(keys);
            if api.is_none() && !self.is_searched(copy.file.login, keys) {
                return tokens_in(text)
                    .for_each(|it| self.add(keys.to_vec(), it, Vec::new(), false));
            }
            let hosts = api.clone().unwrap_or_else(|| self.server_of(keys, copy.file.login));
            let is_under = |names: &[&str]| keys.iter().any(|it| matches_any(names, it.as_bytes()));
            if is_under(&VARIABLE_KEYS) {
                return self.refer(text, hosts);
            }
            let referred = references(text);
            referred.iter().for_each(|(_, name)| self.refer(name, hosts.clone()));
            // In a list of arguments, the flag before a value names it.
            let flag = std::mem::replace(&mut previous, text.clone());
            let is_argument = key == "args" || key == "command";
            let name = if is_argument && flag.starts_with('-') { &flag } else { key };
            let name = if api.is_some() && !text.contains(':') { "key" } else { name };
            let secrets = if URL_KEYS.contains(&name) {
                random_words(text.splitn(4, '/').nth(3).unwrap_or_default()).collect()
            } else {
                let named = secrets_in(name, text, is_under(&OPAQUE_KEYS));
                if named.is_empty() { tokens_in(text).collect() } else { named }
            };
            for secret in secrets.into_iter().filter(|it| references(it).is_empty()) {
                self.add(keys.to_vec(), secret, hosts.clone(), false);
            }
            if !URL_KEYS.contains(&name) && redact::strip_urls(text) != text.as_str() {
                self.add(keys.to_vec(), text, Vec::new(), false);
            }
        });
    }

    /// A confined command may have written it, so it names no host and no variable. Each of its values
    /// can go to one of the profile's APIs, or to a server that the user's own settings have.
    fn login_from_inside(&mut self, copy: &mut Copy) {
        let (known, mut servers) = (self.found.credentials.len(), Vec::new());
        settings::walk(&mut copy.tree, &mut |keys, value| {
            let host = url_of(value).and_then(host_of);
            let users = host.filter(|host| self.servers.iter().any(|it| it.host == *host));
            servers.extend(users.map(|host| (keys.to_vec(), host)));
            let (Some(text), Some(key)) = (value.as_str(), keys.last()) else { return };
            let around = servers.iter().rfind(|(server, _)| keys.starts_with(server));
            let hosts = self.api_of(keys).or(around.map(|(_, host)| vec![host.clone()]));
            let hosts = hosts.unwrap_or_else(|| self.server_of(&keys[..1], true));
            for secret in secrets_in(key, text, false) {
                self.add(keys.to_vec(), secret, hosts.clone(), false);
            }
        });
        self.mark_from(known, copy);
    }

    /// Records that the credentials from `first` on are of `copy`.
    fn mark_from(&mut self, first: usize, copy: &Copy) {
        for credential in &mut self.found.credentials[first..] {
            credential.is_from_inside = copy.is_from_inside;
        }
    }

    fn api_of(&self, keys: &[String]) -> Option<Vec<Destination>> {
        // A tool server's `env` has its own use for a key of the same name.
        let is_of_server = keys.len() > 2 && keys[keys.len() - 2].starts_with("env");
        let has_it = |api: &Api| api.keys.iter().any(|name| ends_with(keys, name));
        let index = self.profile.apis.iter().position(has_it).filter(|_| !is_of_server)?;
        Some(self.api_hosts[index].clone())
    }

    /// A file of logins has each under the name of its server.
    fn server_of(&self, keys: &[String], by_name: bool) -> Vec<Destination> {
        let around = self.servers.iter().filter(|it| keys.starts_with(&it.keys));
        let named = || self.servers.iter().find(|it| by_name && it.keys.get(1) == keys.first());
        let server = around.max_by_key(|it| it.keys.len()).or_else(named);
        Vec::from_iter(server.map(|it| it.host.clone()))
    }

    /// For a variable that the agent will read, to send to `hosts`.
    fn refer(&mut self, name: &str, hosts: Vec<Destination>) {
        let Some(value) = self.variable(name).filter(|_| variable_name(name).is_ok()) else {
            return;
        };
        let secrets = secrets_in(name, &value, true);
        if secrets.is_empty() && !["HOME", "PATH", "PWD"].contains(&name) {
            self.found.variables.insert(name.to_owned());
        }
        for secret in secrets {
            self.add(vec![name.to_owned()], secret, hosts.clone(), true);
        }
    }

    fn add(&mut self, keys: Vec<String>, value: &str, hosts: Vec<Destination>, is_variable: bool) {
        let is_known = |it: &Credential| it.keys == keys && it.value == value;
        if value.len() >= MIN_BYTES && (is_variable || !self.found.credentials.iter().any(is_known))
        {
            self.found.credentials.push(Credential {
                keys,
                value: value.into(),
                hosts,
                is_variable,
                is_from_inside: false,
            });
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        Some(self.host.variable(name)?.to_str()?.to_owned())
    }

    fn expanded(&self, text: &str) -> String {
        references(text).into_iter().fold(text.to_owned(), |text, (written, name)| {
            let default = written.split_once(":-").map(|(_, it)| it.trim_end_matches('}').into());
            text.replace(written, &self.variable(name).or(default).unwrap_or_default())
        })
    }
}

fn ends_with(keys: &[String], dotted: &str) -> bool {
    let mut keys = keys.iter().rev();
    dotted.rsplit('.').all(|part| keys.next().is_some_and(|key| key == part))
}

fn url_of(server: &Value) -> Option<&str> {
    URL_KEYS.iter().find_map(|key| server.get(key)?.as_str())
}

fn host_of(url: &str) -> Option<Destination> {
    redact::urls(url).next()?.host()
}

/// Each `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and `{env:NAME}`, with its name.
fn references(text: &str) -> Vec<(&str, &str)> {
    let one = |(at, _)| {
        let rest: &str = &text[at..];
        let opening = ["${", "{env:", "$"].into_iter().find(|it| rest.starts_with(it))?;
        let inner = &rest[opening.len()..];
        let name = inner.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
        let end = if opening == "$" { name.len() } else { inner.find('}')? + 1 };
        name.starts_with(|c: char| c.is_ascii_uppercase())
            .then(|| (&rest[..opening.len() + end], name))
    };
    text.match_indices(['$', '{']).filter_map(one).collect()
}

/// The credentials in the value of the setting `name`, which may itself hold `NAME: VALUE` or
/// `--NAME=VALUE`. Where it is `opaque`, random text counts too.
fn secrets_in<'a>(name: &str, text: &'a str, opaque: bool) -> Vec<&'a str> {
    let named = |name: &str, value: &'a str| {
        let value = value.trim();
        let schemes = ["Bearer ", "bearer ", "Token ", "token ", "Basic "];
        let value = schemes.iter().find_map(|it| value.strip_prefix(it)).unwrap_or(value);
        let is_place = value.starts_with(['/', '~', '.', '{']) || value.contains("://");
        let is_secret = !Redactor::new(Owner::Project).keeps(name, value);
        let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
        (is_secret && !is_place && !is_number && !value.contains(char::is_whitespace))
            .then_some(value)
    };
    let pairs = text.split(['\n', ',']).filter_map(|line| line.split_once([':', '=']));
    let mut secrets = Vec::from_iter(named(name, text));
    if secrets.is_empty() {
        secrets.extend(pairs.filter_map(|(name, value)| named(name, value)));
    }
    if secrets.is_empty() && !text.contains('/') {
        secrets.extend(random_words(text).filter(|word| opaque || placeholder::prefix(word) > 0));
    }
    secrets.retain(|secret| secret.len() >= MIN_BYTES);
    secrets
}

/// The tokens in any text, such as a command that the user once allowed: the random words that have an
/// issuer's prefix, or follow the name of a scheme. No part of a path is one.
fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'\\=:(),".contains(c));
    let words = words.filter(|word| !word.is_empty());
    let before = std::iter::once("").chain(words.clone());
    let is_token = |&(before, word): &(&str, &str)| {
        let follows_scheme = ["bearer", "token"].iter().any(|it| before.eq_ignore_ascii_case(it));
        random_words(word).next() == Some(word)
            && (follows_scheme || placeholder::prefix(word) > 0 && !word.contains('.'))
    };
    before.zip(words).filter(is_token).map(|(_, word)| word)
}

fn random_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    words.filter(|word| word.len() >= MIN_RANDOM_BYTES && !is_plain(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_found_by_its_name_or_its_look() {
        const RANDOM: &str = "Zq81mXw0Lp47Rt65Vb32Nc9K";
        for (name, text, opaque, expected) in [
            ("Authorization", "Bearer hunter2hunter2", false, Some("hunter2hunter2")),
            ("--header", "Authorization: Bearer hunter2hunter2", false, Some("hunter2hunter2")),
            ("args", "--api-key=hunter2hunter2", false, Some("hunter2hunter2")),
            ("args", &format!("ghp_{RANDOM}"), false, Some(&format!("ghp_{RANDOM}"))),
            ("X-Team", RANDOM, true, Some(RANDOM)),
            ("args", RANDOM, false, None),
            ("KEY_FILE_TOKEN", "/run/keys/mine", true, None),
            ("ANTHROPIC_MODEL", "claude-sonnet-4-5-20250929", true, None),
            ("MAX_THINKING_TOKENS", "10000000", true, None),
            ("API_KEY", "dummy", true, None),
        ] {
            assert_eq!(secrets_in(name, text, opaque), Vec::from_iter(expected), "{name}");
        }
    }

    #[test]
    fn a_token_is_found_in_a_command_and_a_path_is_none() {
        const RANDOM: &str = "Zq81mXw0Lp47Rt65Vb32Nc9K";
        let text = format!("Bash(A=ghp_{RANDOM} curl -H \"X: Bearer {RANDOM}\" /a/run-{RANDOM}:*)");
        assert_eq!(Vec::from_iter(tokens_in(&text)), [&format!("ghp_{RANDOM}"), RANDOM]);
        assert_eq!(
            tokens_in("claude-sonnet-4-5-20250929 mcp__pinfold__request_approval").count(),
            0
        );
    }

    #[test]
    fn each_agents_way_to_name_a_variable_is_read() {
        let found = references("$A/${B_1} ${C:-x}{env:D} $5 {} ${E");
        assert_eq!(found, [("$A", "A"), ("${B_1}", "B_1"), ("${C:-x}", "C"), ("{env:D}", "D")]);
        crate::fuzz::text(&["é${A:-é}{env:B}$Cé"], 3000, |text| !references(text).is_empty());
    }
}
