//! How to tell that a server is ready.

use std::time::Duration;

use super::scope::Scope;
use super::yaml::{Fields, Item};
use super::{Located, service};

/// How long a server may take when the contract does not say.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "0.0.0.0"];

/// One question to a port of a server that the run started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub port: u16,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// `None` asks only that a connection is accepted.
    pub http: Option<Http>,
    /// For one try.
    pub timeout: Duration,
    /// For all tries together.
    pub patience: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Http {
    pub method: &'static str,
    pub path: String,
    pub headers: Vec<(String, String)>,
    /// Empty accepts any from 200 to 399.
    pub statuses: Vec<u16>,
    pub contains: Option<String>,
}

/// A question whose port may depend on the mode in which a task runs.
#[derive(Clone, Debug)]
pub struct Readiness {
    pub address: Located<Address>,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Port(u16),
    /// A listener of this task, or of the server being described. With no name, the first.
    Listener(Option<usize>, Option<String>),
    /// Something other than a plain port of this machine.
    Elsewhere,
}

impl Default for Question {
    fn default() -> Self {
        Self { http: None, timeout: Duration::from_secs(5), patience: TIMEOUT }
    }
}

impl Question {
    /// Reads the keys that every kind of readiness shares. `path` is the default path.
    pub(super) fn read(keys: &Fields, path: &str) -> Self {
        let kind = keys.get("kind").word(&["http", "tcp", "compose_health", "systemd_active"]);
        let one_line = |item: Item| {
            let line = |text: &str| {
                if text.contains(char::is_control) {
                    Err("keep it on one line")
                } else {
                    Ok(text.to_owned())
                }
            };
            item.parsed_by(line).map(|line| line.value)
        };
        let header = |item: Item| Some((super::env::key_name(item), one_line(item)?));
        let mut statuses = keys.get("success").fields(|keys| keys.get("status").list(Item::number));
        statuses.extend(keys.get("expect_status").number::<u16>());
        let http = Http {
            method: keys.get("method").word(&["GET", "HEAD"]).unwrap_or("GET"),
            path: one_line(keys.get("path")).unwrap_or_else(|| path.to_owned()),
            headers: keys.get("headers").entries().filter_map(header).collect(),
            statuses,
            contains: keys.get("body").fields(|keys| keys.get("contains").string()),
        };
        let timeout = time(keys.get("timeout")).unwrap_or(Self::default().timeout);
        let interval = time(keys.get("interval")).unwrap_or(Duration::from_secs(1));
        let tries = keys.get("retries").number().map(|retries: u16| u32::from(retries) + 1);
        let start = time(keys.get("start_period")).unwrap_or_default();
        let patience = start + tries.map_or(TIMEOUT, |tries| interval * tries);
        Self { http: (kind == Some("http")).then_some(http), timeout, patience }
    }
}

impl Readiness {
    /// Reads a server's own `readiness`, which may name a shared probe.
    pub(super) fn read(keys: &Fields, address: Address, scope: &Scope) -> Self {
        let question = Question::read(keys, "/");
        match Self::named(keys.get("probe"), scope) {
            Some(mut shared) => {
                shared.question.patience = question.patience;
                shared
            }
            None => Self { address: keys.item().locate(address), question },
        }
    }

    /// The entry of `readiness.probes` that `name` holds.
    pub(super) fn named(name: Item, scope: &Scope) -> Option<Self> {
        scope.probes.definition(name).map(|probe| Self::shared(probe, scope))
    }

    pub(super) fn shared(probe: Item, scope: &Scope) -> Self {
        probe.fields(|keys| {
            let url = keys.get("url").text().and_then(local_url);
            let target = keys.get("target").optional_fields(|keys| target(keys, scope)).flatten();
            let address = url.map(|(port, _)| Address::Port(port)).or(target);
            let question = Question::read(keys, url.map_or("/", |(_, path)| path));
            Self { address: probe.locate(address.unwrap_or(Address::Elsewhere)), question }
        })
    }
}

fn target(keys: &Fields, scope: &Scope) -> Option<Address> {
    keys.accept(&["address_view", "observer"]);
    let name = keys.get("name").required();
    let (listener, endpoint) = (keys.get("listener").string(), keys.get("endpoint"));
    match keys.get("kind").required().word(&["task", "service"])? {
        "task" => Some(Address::Listener(Some(scope.tasks.find(name)?.value), listener)),
        _ => service::endpoint_port(scope.services.definition(name), endpoint).map(Address::Port),
    }
}

/// The port and path of a plain URL on this machine's loopback.
fn local_url(url: &str) -> Option<(u16, &str)> {
    let rest = url.strip_prefix("http://").or_else(|| url.strip_prefix("tcp://"))?;
    let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
    let local = LOCAL_HOSTS.contains(&host);
    (local && !path.contains(char::is_control)).then_some((port.parse().ok()?, path))
}

/// A length of time with its unit, or a bare number of milliseconds.
pub(super) fn time(item: Item) -> Option<Duration> {
    match item.text()?.parse::<u32>() {
        Ok(milliseconds) => Some(Duration::from_millis(milliseconds.into())),
        Err(_) => item.duration(),
    }
}
