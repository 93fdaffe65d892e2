//! A task's environment, built from nothing.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::context::ProfileContext;
use super::redact::{self, Owner, Redactor};
use super::toolchain::expose_certificates;
use crate::admit::policy::Grants;
use crate::glob::matches_any;
use crate::host::{Env, Host};
use crate::variables::{is_harmless, naming_certificates, profile_of_setting};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The host variables that a task gets: granted ones as they are, and harmless ones without the
/// credentials of any URL in them.
pub fn inherited(host: &Host, grants: &Grants) -> Env {
    let passed = |(name, value): (&OsString, &OsString)| {
        let text = name.to_str()?;
        let value = if matches_any(&grants.denied_env, text.as_bytes()) {
            return None;
        } else if grants.env.iter().any(|granted| granted.value == text) {
            value.clone()
        } else if is_harmless(text) {
            without_credentials(value)?
        } else if profile_of_setting(text).is_some() && is_plain_switch(text, value.to_str()?) {
            value.clone()
        } else {
            return None;
        };
        Some((name.clone(), value))
    };
    let mut variables: Env = host.variables.iter().filter_map(passed).collect();
    variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    variables.insert("HOME".into(), host.home.clone().into());
    variables
}

fn is_plain_switch(name: &str, value: &str) -> bool {
    redact::is_switch(value) && Redactor::new(Owner::Project).keeps(name, value)
}

fn without_credentials(value: &OsStr) -> Option<OsString> {
    match value.to_str() {
        Some(text) => Some(redact::strip_registry_urls(text).into_owned().into()),
        None => (!value.to_string_lossy().contains("://")).then(|| value.to_owned()),
    }
}

pub(super) fn add(ctx: &mut ProfileContext) {
    let mut variables = inherited(ctx.host, ctx.grants);
    let named = naming_certificates().iter().filter_map(|name| variables.get(OsStr::new(name)));
    let mut named: Vec<_> = named.collect();
    named.sort_unstable();
    named.dedup();
    // SSL_CERT_DIR is a list.
    for path in named.into_iter().flat_map(std::env::split_paths) {
        expose_certificates(ctx, Path::new(&path));
    }
    variables.insert("HOME".into(), ctx.dirs.home.clone().into());
    variables.extend(ctx.placeholders.variables.clone());
    ctx.out.notes.extend(ctx.placeholders.notes.clone());
    variables.append(&mut ctx.out.variables);
    ctx.out.variables = variables;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::policy::{Granted, Origin};

    #[test]
    fn grants_add_and_denials_beat_everything() {
        let mirror = "https://me:hunter2@mirror.test/simple";
        let given = [("PIP_INDEX_URL", mirror), ("DB", mirror), ("TOKEN", "t"), ("CI", "1")];
        let variables = given.map(|(name, value)| (name.into(), value.into())).into();
        let host = Host { variables, ..Host::current().unwrap() };
        let grants = Grants {
            env: ["DB", "CI"]
                .map(|name| Granted { value: name.into(), origin: Origin::Flag })
                .into(),
            denied_env: vec!["CI".into()],
            ..Grants::default()
        };
        let got = inherited(&host, &grants);
        assert_eq!(got.keys().collect::<Vec<_>>(), ["DB", "HOME", "PATH", "PIP_INDEX_URL"]);
        assert_eq!(got[OsStr::new("DB")], mirror);
        assert_eq!(got[OsStr::new("PIP_INDEX_URL")], "https://mirror.test/simple");
    }
}
