//! Finds the logins in the user's own settings, each with the one host that it is for.
//!
//! A file or variable that the workspace could have chosen is never read: it could send a login to
//! another host.

mod formats;

use std::path::{Path, PathBuf};

use super::profile::{Place, Profile, TOOLCHAINS};
use crate::contract::{Destination, Target};
use crate::disk;
use crate::glob::matches_any;
use crate::host::Host;
use crate::profiles::redact::{self, Format, Owner, Redactor, Url};
use crate::registries;
use crate::resolve::Resolver;

/// How a login is sent.
#[derive(Clone, PartialEq, Eq)]
pub enum Form {
    /// In `Authorization`, after a word such as `Bearer` or after none.
    Token {
        scheme: String,
    },
    /// As one half of `Basic`.
    Password {
        user: String,
    },
    User {
        password: String,
    },
    /// As a segment of the path.
    Path,
}

/// It has no `Debug`, so that no log can show it.
#[derive(Clone)]
pub struct Login {
    pub host: Destination,
    /// It is preferred for requests beneath this path.
    pub path: String,
    pub value: String,
    pub form: Form,
    pub file: Option<PathBuf>,
    /// The relay sends the login by itself. These are for clients that will not ask without one:
    /// variables, with `{}` for the placeholder, and the start of a line of `.npmrc`.
    pub variables: Vec<(String, String)>,
    pub npm_setting: Option<String>,
}

impl Login {
    fn new(host: Destination, value: &str, form: Form) -> Self {
        Self {
            host,
            path: String::new(),
            value: value.to_owned(),
            form,
            file: None,
            variables: Vec::new(),
            npm_setting: None,
        }
    }

    /// Beside a token that stands as the user, the password is empty or a fixed word.
    pub fn basic(host: Destination, user: &str, password: &str) -> Self {
        if ["", "x", "x-oauth-basic", "NOPASS"].contains(&password) {
            Self::new(host, user, Form::User { password: password.to_owned() })
        } else {
            Self::new(host, password, Form::Password { user: user.to_owned() })
        }
    }

    /// `header` is a whole `Authorization`.
    fn token(host: Destination, header: &str) -> Self {
        let (scheme, value) = header.rsplit_once(' ').unwrap_or(("", header));
        Self::new(host, value, Form::Token { scheme: scheme.to_owned() })
    }

    fn beneath(self, url: &Url) -> Self {
        Self { path: url.path(), ..self }
    }
}

/// The hosts that a tool was found to use.
#[derive(Clone, Copy, Default)]
pub struct Hosts<'a> {
    pub all: &'a [Destination],
    /// Those that only uploads go to.
    pub uploads: &'a [Destination],
}

/// The user's files, as they are on the host.
struct Files<'a> {
    host: &'a Host,
    resolver: Resolver,
}

impl<'a> Files<'a> {
    fn new(host: &'a Host, workspace: &Path) -> Self {
        Self { host, resolver: Resolver::new(workspace, [host.cache.clone()].into_iter()) }
    }

    fn read(&self, path: &Path) -> Option<(PathBuf, String)> {
        let real = self.resolver.trusted_walk(path)?.path;
        let text = disk::read_text(&real).ok()?;
        Some((real, text))
    }

    fn logins(&self, place: Place, find: impl Fn(&str) -> Vec<Login>) -> Vec<Login> {
        let Some((file, text)) = self.read(&place.on(self.host)) else { return Vec::new() };
        find(&text).into_iter().map(|login| Login { file: Some(file.clone()), ..login }).collect()
    }

    fn variable(&self, name: &str) -> Option<String> {
        Some(self.host.variable(name)?.to_str()?.to_owned())
    }

    /// `text` with each `${NAME}` and `${env.NAME}` filled in. `None` when one is not set.
    fn expand(&self, text: &str) -> Option<String> {
        let mut parts = text.split("${");
        let mut filled = parts.next()?.to_owned();
        for part in parts {
            let (reference, rest) = part.split_once('}')?;
            let name = reference.trim_start_matches("env.").split(['?', ':', '-']).next()?;
            filled.extend([self.variable(name)?, rest.to_owned()]);
        }
        Some(filled)
    }
}

/// The logins of `registry:TOOL`. Of two for one place, the first counts.
pub fn of_tool(host: &Host, workspace: &Path, tool: &str, hosts: Hosts<'_>) -> Vec<Login> {
    let files = Files::new(host, workspace);
    let is_ours = |profile: &&Profile| {
        registries::clients(tool).any(|(client, _)| profile.registries.contains(&client))
    };
    let mut all = Vec::new();
    for profile in TOOLCHAINS.profiles.iter().filter(is_ours) {
        let named = host
            .variables
            .iter()
            .filter(|(name, _)| matches_any(&profile.mirror_variables, name.as_encoded_bytes()));
        all.extend(
            named.filter_map(|(_, value)| value.to_str()).flat_map(|text| in_urls(&files, text)),
        );
        for settings in profile.settings.iter().chain(&profile.system_settings) {
            all.extend(
                files.logins(settings.path, |text| in_settings(&files, settings.format, text)),
            );
        }
        for (place, kind) in &profile.logins {
            all.extend(kind.find(&files, *place, hosts));
        }
    }
    all
}

/// The entries of `~/.netrc` for these hosts.
pub fn netrc(host: &Host, workspace: &Path, all: &[Destination]) -> Vec<Login> {
    Kind::Netrc.find(
        &Files::new(host, workspace),
        Place("$NETRC"),
        Hosts { all, ..Hosts::default() },
    )
}

pub use formats::Kind;

/// Only the URLs that the task gets too, which leaves out comments and proxies.
fn in_settings(files: &Files<'_>, format: Format, text: &str) -> Vec<Login> {
    let mut redactor = Redactor::new(Owner::User(&files.host.variables));
    (redactor.only_harmless, redactor.urls) = (true, Some(Vec::new()));
    let cleaned = redactor.clean(format, text);
    let kept = redactor.urls.into_iter().flatten().filter(|_| cleaned.is_ok());
    let unescaped =
        |text: String| if let Format::Xml = format { text.replace("&amp;", "&") } else { text };
    kept.flat_map(|text| in_urls(files, &unescaped(text))).collect()
}

fn in_urls(files: &Files<'_>, text: &str) -> Vec<Login> {
    let decode = |text: &str| {
        Some(
            percent_encoding::percent_decode_str(&files.expand(text)?)
                .decode_utf8()
                .ok()?
                .into_owned(),
        )
    };
    let mut found = Vec::new();
    for url in redact::urls(text) {
        let Some(host) = url.host() else { continue };
        let (user, password) = url.user.split_once(':').unwrap_or((url.user, ""));
        // A short name with no password is a name, and no token.
        if let Some((user, password)) = decode(user).zip(decode(password))
            && (!password.is_empty() || !redact::is_plain(&user))
        {
            found.push(Login::basic(host.clone(), &user, &password).beneath(&url));
        }
        found.extend(
            url.tokens().map(|token| Login::new(host.clone(), token, Form::Path).beneath(&url)),
        );
    }
    found
}

/// Whether `name`, with no port, is what `to` is reached by.
fn is_machine(to: &Destination, name: &str) -> bool {
    let is_loopback = to.target == Target::Localhost && ["127.0.0.1", "::1"].contains(&name);
    is_loopback
        || [Destination::new(to.target.clone(), None), to.host()]
            .iter()
            .any(|it| it.to_string().eq_ignore_ascii_case(name))
}
