//! The entries of `checks`.

use std::net::IpAddr;
use std::time::Duration;

use super::body::shell;
use super::readiness::time;
use super::scope::Scope;
use super::yaml::{Fields, Item};
use super::{Builtin, Command, Location, Readiness, SandboxKeys};

/// Succeeds when one of the paths differs: `$1` and `$2` are the revisions, `$3` asks for untracked files too.
const CHANGED: &str = r#"base=$1 head=$2 untracked=$3; shift 3
[ -n "$(git diff --name-only --end-of-options "$base" ${head:+"$head"} -- "$@")" ] ||
{ [ -n "$untracked" ] && [ -n "$(git ls-files --others --exclude-standard -- "$@")" ]; }"#;

#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    pub at: Location,
    /// `up` runs it first, unless something else in the contract names it.
    pub precondition: bool,
    /// Its severity is below `error`, so a task that requires it runs all the same.
    pub advisory: bool,
    pub timeout: Option<Duration>,
    pub command: Option<Command>,
    pub probe: Option<Readiness>,
    pub sandbox: Option<SandboxKeys>,
}

/// What an `env` check asks of one variable of a dotenv file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvAssertion {
    pub key: String,
    pub present: bool,
    pub equals: Option<String>,
    pub not_equals: Vec<String>,
    pub host: Option<HostRule>,
    /// The same, for the host inside a URL.
    pub url_host: Option<HostRule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule {
    pub not_loopback: bool,
    pub allowed: Vec<String>,
}

impl EnvAssertion {
    pub fn holds(&self, value: Option<&str>) -> bool {
        let Some(value) = value else { return !self.present };
        let in_url =
            value.split_once("://").and_then(|(_, rest)| rest.split(['/', '?', '#']).next());
        let in_url = in_url.and_then(|authority| authority.rsplit('@').next());
        self.present
            && self.equals.as_ref().is_none_or(|wanted| wanted == value)
            && !self.not_equals.iter().any(|unwanted| unwanted == value)
            && self.host.as_ref().is_none_or(|rule| rule.admits(value))
            && self
                .url_host
                .as_ref()
                .is_none_or(|rule| in_url.is_some_and(|host| rule.admits(host)))
    }
}

impl HostRule {
    /// `host` may have a port.
    fn admits(&self, host: &str) -> bool {
        let host = match host.strip_prefix('[') {
            Some(rest) => rest.split(']').next(),
            None => {
                host.split_once(':').filter(|(_, port)| !port.contains(':')).map(|(host, _)| host)
            }
        }
        .unwrap_or(host);
        let loopback = host.eq_ignore_ascii_case("localhost")
            || host
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback() || address.is_unspecified());
        let listed = self.allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(host));
        !(self.not_loopback && loopback) && (self.allowed.is_empty() || listed)
    }
}

impl Check {
    pub(super) fn read(name: String, item: Item, scope: &Scope) -> Self {
        item.fields(|keys| {
            keys.accept(&["name", "description", "scope"]);
            let kind =
                keys.get("kind").word(&["precondition", "health", "file", "env", "changed_files"]);
            let severity = keys.get("severity").word(&["error", "warn", "info"]);
            let probe = keys.get("probe");
            let mut commands = [
                shell(keys.get("run"), scope),
                file(keys, scope),
                keys.get("env").optional_fields(|keys| env(keys, scope)),
                keys.get("changed_files").optional_fields(|keys| changed_files(keys, scope)),
            ]
            .into_iter()
            .flatten();
            let command = commands.next();
            if commands.next().is_some() || command.is_some() == probe.given().is_some() {
                let message = format!("the check `{name}` must test exactly one thing");
                item.error(
                    &message,
                    "give one of `run`, `path`, `env`, `changed_files` and `probe`",
                );
            }
            Self {
                name,
                at: item.at().clone(),
                precondition: kind == Some("precondition"),
                advisory: matches!(severity, Some("warn" | "info")),
                timeout: time(keys.get("timeout")).filter(|timeout| !timeout.is_zero()),
                command,
                probe: Readiness::named(probe, scope),
                sandbox: SandboxKeys::read(keys.get("sandbox"), scope),
            }
        })
    }
}

fn file(keys: &Fields, scope: &Scope) -> Option<Command> {
    let tests: [(&str, &[&str]); 4] =
        [("exists", &["-e"]), ("file", &["-f"]), ("directory", &["-d"]), ("missing", &["!", "-e"])];
    let test = keys.get("expect").choice(&tests).unwrap_or(tests[0].1);
    let path = keys.get("path").text()?;
    Some(Command::new([&["test"], test, &[path]].concat(), scope.member))
}

fn changed_files(keys: &Fields, scope: &Scope) -> Command {
    let revisions = [
        keys.get("base_ref").text().unwrap_or("HEAD"),
        keys.get("head_ref").text().unwrap_or_default(),
        if keys.get("include_untracked").is_true() { "untracked" } else { "" },
    ];
    let mut command = Command::script("changed_files", CHANGED, &revisions, scope.member);
    let paths = keys.get("paths").strings();
    command.argv.extend(paths.iter().map(|path| format!(":(glob){path}").into()));
    command
}

fn env(keys: &Fields, scope: &Scope) -> Command {
    let path = keys.get("path").required().text().unwrap_or_default();
    let host = |item: Item| {
        item.optional_fields(|keys| HostRule {
            not_loopback: keys.get("policy").word(&["not_loopback"]).is_some(),
            allowed: keys.get("allowed").strings(),
        })
    };
    let assertion = |keys: &Fields| EnvAssertion {
        key: keys.get("key").required().string().unwrap_or_default(),
        present: keys.get("state").word(&["present", "missing"]) != Some("missing"),
        equals: keys.get("equals").string(),
        not_equals: keys.get("not_equals").strings(),
        host: host(keys.get("host")),
        url_host: host(keys.get("url_host")),
    };
    let assertions = keys.get("assertions").list(|item| Some(item.fields(assertion)));
    Command::builtin(["check_env", path], Builtin::EnvCheck(scope.member.join(path), assertions))
}
