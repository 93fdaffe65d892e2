//! Takes credentials out of settings, by the rules of `policies/credentials.yaml`. All of it is pure.

mod jvm;
mod lines;
mod plain;
mod tree;
mod url;
mod xml;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::sync::LazyLock;

use serde::Deserialize;

pub use plain::{is_plain, is_switch};
pub use url::{Url, has_path_placeholder, path_placeholder, strip_registry_urls, strip_urls, urls};

use crate::glob::matches_any;
use crate::host::Env;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub(super) struct Rules {
    harmless: Vec<&'static str>,
    plain: Vec<&'static str>,
    plain_sections: Vec<&'static str>,
    jvm_arguments: Vec<&'static str>,
    words: Vec<&'static str>,
    names: Vec<&'static str>,
    sections: Vec<&'static str>,
    unwanted: Vec<&'static str>,
    certificates: Vec<&'static str>,
}

pub(super) static RULES: LazyLock<Rules> = builtin!("credentials");

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// A setting on each line: npm's, pip's, Yarn 1's, Go's and Java properties.
    Ini,
    Toml,
    Yaml,
    Json,
    Xml,
}

/// Whose file it is.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    /// The user's or the machine's, for a task that has these variables.
    User(&'a Env),
    /// The project's, where nothing but a credential is touched.
    Project,
}

/// Judges the settings of one file, and remembers what it saw.
pub struct Redactor<'a> {
    owner: Owner<'a>,
    /// When not empty, every other setting goes.
    pub only: &'a [&'a str],
    /// Whether a setting must be known to be harmless, and not merely unknown as a secret.
    pub only_harmless: bool,
    /// When set, it collects each text that stays and holds a URL, as the file has it.
    pub urls: Option<Vec<String>>,
    /// Whether the task must not get the file as it is.
    pub changed: bool,
    /// Files of CA certificates that the settings name.
    pub certificates: Vec<String>,
    /// The settings that went only because they are not known to be harmless.
    pub unknown: Vec<String>,
}

impl<'a> Redactor<'a> {
    pub fn new(owner: Owner<'a>) -> Self {
        Self {
            owner,
            only: &[],
            only_harmless: false,
            urls: None,
            changed: false,
            certificates: Vec::new(),
            unknown: Vec::new(),
        }
    }

    /// The error never quotes the text.
    pub fn clean(&mut self, format: Format, text: &str) -> Result<String, &'static str> {
        match format {
            Format::Ini => Ok(lines::clean(self, text)),
            Format::Toml => tree::clean_toml(self, text).ok_or("not valid TOML"),
            Format::Yaml => tree::clean_yaml(self, text).ok_or("not valid YAML"),
            Format::Json => tree::clean_json(self, text).ok_or("not valid JSON"),
            Format::Xml => xml::clean(self, text).ok_or("not valid XML"),
        }
    }

    /// Whether the setting stays. What stays must still pass through [`Redactor::text`].
    pub fn keeps(&mut self, key: &str, value: &str) -> bool {
        let name = normal(key);
        let value = value.trim().trim_matches(['"', '\'']);
        let is_risky = if name.trim_end_matches('s').ends_with("credentialprovider") {
            !names_only_providers(value)
        } else {
            is_secret(&name)
                || is_bundler_login(key) && !is_switch(value)
                || self.only_harmless && !is_harmless(&name, value)
        };
        // A word alone on its line may be the rest of a value.
        let is_stray = value.is_empty()
            && self.only_harmless
            && !key.contains("://")
            && !is_plain(key)
            && !key.starts_with(['/', '"']);
        let secret = is_stray || is_risky && !value.is_empty() && !self.is_usable_reference(value);
        let listed = self.only.is_empty() || matches_any(self.only, key.as_bytes());
        let kept = !secret && listed && !self.is_unwanted(&name);
        if kept && matches_any(&RULES.certificates, name.as_bytes()) {
            self.certificates.push(value.to_owned());
        }
        if !kept && listed && !value.is_empty() && is_ordinary(key) && is_plain(key) {
            self.unknown.push(key.to_owned());
        }
        self.changed |= !kept;
        kept
    }

    fn keeps_section(&mut self, key: &str) -> bool {
        let name = normal(key);
        let kept = !RULES.sections.contains(&name.as_str()) && !self.is_unwanted(&name);
        self.changed |= !kept;
        kept
    }

    /// `text` without the credentials of any URL in it.
    pub fn text<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        if let Some(urls) = &mut self.urls
            && text.contains("://")
        {
            urls.push(text.to_owned());
        }
        let stripped =
            if self.only_harmless { strip_registry_urls(text) } else { strip_urls(text) };
        self.changed |= stripped != text;
        stripped
    }

    fn is_unwanted(&self, name: &str) -> bool {
        matches!(self.owner, Owner::User(_)) && RULES.unwanted.contains(&name)
    }

    /// `${NPM_TOKEN}` is no secret, and works once the variable is granted. Some tools refuse to
    /// start while it is not set.
    fn is_usable_reference(&self, value: &str) -> bool {
        let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let name =
            name.map(|name| name.trim_start_matches("env.").trim_end_matches(['?', ':', '-']));
        let plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        name.filter(plain).is_some_and(|name| match self.owner {
            Owner::User(variables) => variables.contains_key(OsStr::new(name)),
            Owner::Project => true,
        })
    }
}

/// The part of a key that says what it is: `//host/:_authToken` gives `authtoken`.
fn normal(key: &str) -> String {
    let last = key.rsplit(':').next().unwrap_or(key);
    last.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn is_harmless(name: &str, value: &str) -> bool {
    let is_url = ["http://", "https://"].iter().any(|scheme| value.starts_with(scheme))
        && !value.contains([' ', ';']);
    plain::is_switch(value)
        || is_url
        || RULES.plain.contains(&name) && is_plain(value)
        || matches_any(&RULES.certificates, name.as_bytes())
        // A JDBC URL, or any other but HTTP's, has its own places for a password.
        || matches_any(&RULES.harmless, name.as_bytes()) && !(name.ends_with("url") && value.contains([';', '=', '@']) && !value.contains("http"))
}

/// Cargo's providers, with no argument, which could be the token itself.
fn names_only_providers(value: &str) -> bool {
    let mut names = value.trim_matches(['[', ']']).split(',').map(|name| name.trim_matches('"'));
    names.all(|name| {
        matches_any(&["cargo:*", "*cargo-credential-*"], name.as_bytes()) && !name.contains(' ')
    })
}

/// Whether a setting is named neither as a credential nor as something that is wrong inside.
pub fn is_ordinary(key: &str) -> bool {
    let name = normal(key);
    !is_secret(&name)
        && !is_bundler_login(key)
        && !RULES.unwanted.iter().any(|unwanted| name.ends_with(unwanted))
}

/// Bundler keeps a login under its host's name, with `__` for each dot.
fn is_bundler_login(key: &str) -> bool {
    let first = key.strip_prefix("BUNDLE_").and_then(|rest| rest.split_once("__"));
    first.is_some_and(|(group, _)| !["BUILD", "LOCAL", "MIRROR", "GEM"].contains(&group))
}

fn is_secret(name: &str) -> bool {
    // npm's `always-auth` and Yarn's `npmAlwaysAuth` are switches.
    !name.ends_with("alwaysauth")
        && (RULES.words.iter().any(|word| name.contains(word))
            || matches_any(&RULES.names, name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn cleaned(format: Format, text: &str, kept: &[&str]) -> String {
        let variables = Env::from([("GRANTED".into(), "x".into())]);
        let mut redactor = Redactor::new(Owner::User(&variables));
        redactor.only_harmless = true;
        let clean = redactor.clean(format, text).unwrap();
        assert!(redactor.changed && !clean.contains("SECRET"), "{clean}");
        for part in kept {
            assert!(clean.contains(part), "{part} is missing from {clean}");
        }
        clean
    }

    #[test]
    fn line_formats_keep_mirrors_with_any_line_ending() {
        let text = "@auth0:registry=https://u:SECRET@m.test/\n//m.test/:_authToken=SECRET\n\
            _auth = \"SECRET\"\n; old one SECRET\n\"//m.test/:_password\" \"SECRET\"\n\
            //a.test/:_authToken=${GRANTED}\n//b.test/:_authToken=${SECRET}\n\
            [global]\npassword: a\n  SECRET\ntoken =\n\n  SECRET\n\n  SECRET\n\
            extra-index-url =\n  https://SECRET@n.test/\n\
            proxy = http://SECRET.test\nsigning.key=a\\\nSECRET\nGOPROXY=https://g.test,direct\n";
        let kept =
            ["@auth0:registry=https://m.test/", "${GRANTED}", "  https://n.test/", "GOPROXY"];
        for ending in ["\n", "\r\n", "\r"] {
            cleaned(Format::Ini, &text.replace('\n', ending), &kept);
        }
    }

    #[test]
    fn pips_values_go_on_past_comments() {
        let text = "[global]\n  # SECRET\n  index-url = https://m.test\nfind-links =\n  # a\n  /srv\n\
            password:\n# b\n  abc=SECRET\ntoken:\n  abc=SECRET\n";
        cleaned(Format::Ini, text, &["index-url = https://m.test", "/srv"]);
    }

    #[test]
    fn toml_and_yaml_lose_credentials_at_any_depth() {
        let toml = "# SECRET\nregistries.auth = { index = 'sparse+https://u:SECRET@m.test/', \
            token = '''\nSECRET''' }\n[env]\nANY = 'SECRET'\n[[index]]\nurl = 'https://SECRET@n.test'";
        cleaned(Format::Toml, toml, &["sparse+https://m.test/", "https://n.test"]);
        let yaml = "npmScopes:\n  a: {npmRegistryServer: 'https://m.test', npmAuthToken: SECRET}\n\
            channels:\n  - https://n.test/t/SECRET-0123456789abcdef/main\n";
        cleaned(Format::Yaml, yaml, &["https://m.test", "https://n.test/main"]);
    }

    #[test]
    fn xml_keeps_mirrors_and_loses_servers() {
        let xml = "<settings><!-- SECRET --><servers><server><id>SECRET</id></server></servers>\
            <mirror><url>https://u:SECRET@m.test/</url></mirror>\
            <properties><gpg.passphrase><![CDATA[SECRET]]></gpg.passphrase></properties></settings>";
        let clean = cleaned(Format::Xml, xml, &["<url>https://m.test/</url>"]);
        assert!(roxmltree::Document::parse(&clean).is_ok());
    }

    #[test]
    fn what_is_not_known_to_be_harmless_goes() {
        let ini = "org.gradle.jvmargs=-Xmx2g -Dhttp.proxyPassword=SECRET \\\n  -Da.pwd=SECRET -Dfile.encoding=UTF-8\n\
            registry=https://m.test/aSECRET12/acme/\n//m.test/aSECRET12/acme/:always-auth=true\nmy-pin=SECRET\nfund=false\n";
        let kept = [
            "jvmargs=-Xmx2g -Dfile.encoding=UTF-8\n",
            "//m.test/pinfold00/acme/:always-auth",
            "fund=false",
        ];
        cleaned(Format::Ini, ini, &kept);
        let xml = "<properties><sonar.login>SECRET</sonar.login><java.version>17</java.version>\
            <db.url>jdbc:sqlserver://h;user=a;password=SECRET</db.url></properties>";
        cleaned(Format::Xml, xml, &["17"]);
    }

    #[test]
    fn what_a_granted_login_needs_stays() {
        cleaned(
            Format::Ini,
            "//m.test/:username=me\n//m.test/:_password=${GRANTED}\n_auth=SECRET\n",
            &["username=me", "GRANTED"],
        );
        let toml = "registry.global-credential-providers = ['cargo:token']\nalias.b = 'build --release'\n\
            registries.a.credential-provider = 'cargo:token'\n\
            registries.b.credential-provider = ['cargo:token-from-stdout', 'echo', 'SECRET']";
        cleaned(
            Format::Toml,
            toml,
            &["providers = [\"cargo:token\"]", "provider = \"cargo:token\"", "--release"],
        );
        let server = |password| {
            format!(
                "<server><id>m</id><username>me</username><password>{password}</password></server>"
            )
        };
        let xml = format!("<servers>{}{}</servers>", server("${env.GRANTED}"), server("SECRET"));
        cleaned(Format::Xml, &xml, &[&server("${env.GRANTED}")]);
    }

    #[test]
    fn a_project_file_with_no_credential_is_left_alone() {
        let text =
            "# the token comes from CI\ncache=.npm\nalways-auth=true\n//m.test/:_authToken=${T}\n";
        let mut redactor = Redactor::new(Owner::Project);
        assert_eq!(redactor.clean(Format::Ini, text).as_deref(), Ok(text));
        assert!(!redactor.changed);
    }

    #[test]
    fn damaged_settings_lose_a_credential_that_is_still_whole() {
        for (format, before, secret, after) in [
            (
                Format::Ini,
                "; é\nregistry=https://m.test/?a=1\n[x]\n",
                "\n_authToken=SECRET\n",
                "a = b\\\n c\n",
            ),
            (
                Format::Toml,
                "# é\n[a]\nindex = 'https://m.test/'\n",
                "\ntoken = 'SECRET'\n",
                "b = [1, {c = 2}]\n",
            ),
            (
                Format::Yaml,
                "# é\na: [x, {b: 'https://m.test/'}]\n",
                "\ntoken: SECRET\n",
                "c:\n  - d: 1\n",
            ),
            (
                Format::Xml,
                "<a><!-- é --><url>https://m.test/</url>",
                "<password>SECRET</password>",
                "<b c='d'/></a>",
            ),
        ] {
            crate::fuzz::text(&[&[before, secret, after].concat()], 2000, |text| {
                let variables = Env::new();
                let clean = Redactor::new(Owner::User(&variables)).clean(format, text);
                // Damage before it can make it a part of some other value.
                let whole = text.starts_with(&[before, secret].concat());
                let whole = whole && text.matches("SECRET").count() == 1;
                clean.is_ok_and(|clean| {
                    assert!(!whole || !clean.contains("SECRET"), "{clean}");
                    whole
                })
            });
        }
    }
}
