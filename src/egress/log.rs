//! What a task's network did, in bounded space.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};

use super::OnRefusal;
use super::rules::Refusal;
use crate::admit::policy::Grants;
use crate::contract::Destination;
use crate::host::Host;
use crate::receipt::{Connection, Denial, DenialKind, HttpRequest};

const MAX_DENIALS: usize = 256;
const MAX_USED: usize = 1024;
const MAX_REQUESTS: usize = 2048;
const MAX_PATH_CHARS: usize = 512;
/// A granted variable that is shorter is taken for no secret.
const MIN_HIDDEN_BYTES: usize = 8;
const MAX_NOTES: usize = 16;
/// The longest name and port.
const MAX_TARGET_CHARS: usize = 260;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// In the order of their first occurrence. Targets are printable ASCII.
    pub denials: Vec<Denial>,
    /// Each host and port that passed the rules, whether or not it then answered.
    pub used: BTreeSet<Destination>,
    /// Failures that were not denials, such as a granted host that could not be reached.
    pub notes: Vec<String>,
    /// The same hosts, as a receipt has them.
    pub connections: Vec<Connection>,
    /// Logins that a registry asked for in vain, and uploads that were cut.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct ConnectionLog {
    report: Report,
    /// The lists that were cut, each with its limit.
    overflowed: BTreeSet<(usize, &'static str)>,
    unanswered_ports: BTreeSet<u16>,
    /// How many were made to each host, and whether it is unlisted.
    connections: BTreeMap<Destination, (u64, bool)>,
    /// How often each host was sent a method and path, and answered with a status.
    requests: BTreeMap<(Destination, String, String, Option<u16>), u64>,
    /// `None` once a registry has accepted a login that the task holds itself.
    login_hints: BTreeMap<Destination, Option<String>>,
    /// The task's granted variables, each with its value, which a path may hold.
    hidden: Vec<(String, String)>,
    pub on_refusal: Option<OnRefusal>,
}

impl ConnectionLog {
    pub fn warn(&mut self, warning: String) {
        self.report.warnings.push(warning);
    }

    pub fn hiding(host: &Host, grants: &Grants) -> Self {
        let value = |name: &String| Some((name.clone(), host.variable(name)?.to_str()?.to_owned()));
        let granted = grants.env.iter().filter_map(|name| value(&name.value));
        Self {
            hidden: granted.filter(|(_, value)| value.len() >= MIN_HIDDEN_BYTES).collect(),
            ..Self::default()
        }
    }

    /// Text of the task's, as a receipt may hold it.
    fn shown(&self, text: &str) -> String {
        let hide = |text: String, (name, value): &(String, String)| {
            text.replace(value, &format!("${name}"))
        };
        let text = self.hidden.iter().fold(text.to_owned(), hide);
        percent_encoding::utf8_percent_encode(&text, percent_encoding::CONTROLS)
            .flat_map(str::chars)
            .take(MAX_PATH_CHARS)
            .collect()
    }

    pub fn request(&mut self, to: &Destination, method: &str, path: &str, status: Option<u16>) {
        let (method, path) = (self.shown(method), self.shown(path));
        tracing::debug!(%to, method, path, status, "request");
        let key = (to.clone(), method, path, status);
        if self.requests.len() < MAX_REQUESTS || self.requests.contains_key(&key) {
            *self.requests.entry(key).or_default() += 1;
        } else {
            self.overflowed.insert((MAX_REQUESTS, "requests"));
        }
    }

    /// `asked` is `METHOD HOST/PATH`, and `grant` the entry of `network` that would have let it pass.
    pub fn deny_request(&mut self, asked: &str, reason: String, grant: Option<String>) {
        let denial = Denial::new(DenialKind::Request, self.shown(asked), Some(self.shown(&reason)));
        let grant = grant.filter(|entry| self.shown(entry) == *entry);
        if !push_bounded(&mut self.report.denials, Denial { grant, ..denial }, MAX_DENIALS) {
            self.overflowed.insert((MAX_DENIALS, "network denials"));
        }
    }

    /// Some clients send their login only after a 401.
    pub fn registry_answered(
        &mut self,
        to: &Destination,
        status: Option<u16>,
        had_login: bool,
        hint: impl FnOnce() -> Option<String>,
    ) {
        if had_login && status.is_some_and(|status| status < 400) {
            self.login_hints.insert(to.clone(), None);
        } else if let Some(hint) = hint() {
            self.login_hints.entry(to.clone()).or_insert(Some(hint));
        }
    }

    pub fn deny(&mut self, target: impl ToString, reason: Option<String>) {
        let target: String = target.to_string().escape_default().take(MAX_TARGET_CHARS).collect();
        tracing::debug!(to = %target, verdict = "denied", "connection");
        if let (Some(tell), None) = (&self.on_refusal, &reason) {
            tell(&target);
        }
        let denial = Denial::new(DenialKind::Connect, target, reason);
        if !push_bounded(&mut self.report.denials, denial, MAX_DENIALS) {
            self.overflowed.insert((MAX_DENIALS, "network denials"));
        }
    }

    pub fn has_denied(&self, target: &str) -> bool {
        self.report.denials.iter().any(|denial| denial.target == target)
    }

    pub fn refuse(&mut self, target: impl ToString, refusal: &Refusal) {
        self.deny(target, (*refusal != Refusal::Unlisted).then(|| refusal.to_string()));
    }

    pub fn used(&mut self, destination: Destination, observed: bool) {
        tracing::debug!(to = %destination, verdict = "allowed", "connection");
        if self.report.used.len() < MAX_USED || self.report.used.contains(&destination) {
            self.connections.entry(destination.clone()).or_insert((0, observed)).0 += 1;
            self.report.used.insert(destination);
        } else {
            self.overflowed.insert((MAX_USED, "hosts that were reached"));
        }
    }

    pub fn note(&mut self, note: String) {
        if !push_bounded(&mut self.report.notes, note, MAX_NOTES) {
            self.overflowed.insert((MAX_NOTES, "network failures"));
        }
    }

    pub fn local_reset(&mut self, port: u16) {
        self.unanswered_ports.insert(port);
    }

    /// [`Self::close`], after which it goes on empty.
    pub fn take(&mut self, published: &[u16]) -> Report {
        let (hidden, on_refusal) = (self.hidden.clone(), self.on_refusal.clone());
        std::mem::replace(self, Self { hidden, on_refusal, ..Self::default() }).close(published)
    }

    /// A refusal on the task's own loopback was a denial only if the host would have answered. Any
    /// other is a task waiting for a server of its own, as is one on a port that it publishes.
    pub fn close(mut self, published: &[u16]) -> Report {
        self.unanswered_ports.retain(|port| !published.contains(port));
        if !self.unanswered_ports.is_empty() {
            for port in host_listeners().intersection(&self.unanswered_ports.clone()) {
                self.deny(format!("localhost:{port}"), None);
            }
        }
        for (to, (count, observed)) in self.connections {
            let here = self.requests.iter().filter(|((host, ..), _)| *host == to);
            let requests = here.map(|((_, method, path, status), count)| HttpRequest {
                method: method.clone(),
                path: path.clone(),
                status: *status,
                count: *count,
            });
            self.report.connections.push(Connection {
                to: to.to_string(),
                count,
                observed,
                requests: requests.collect(),
            });
        }
        self.report.warnings.extend(self.login_hints.into_values().flatten());
        for (limit, list) in self.overflowed {
            self.report.notes.push(format!("only the first {limit} {list} are listed"));
        }
        self.report
    }
}

/// Whether `list` holds `item` afterwards.
fn push_bounded<T: PartialEq>(list: &mut Vec<T>, item: T, limit: usize) -> bool {
    let (known, room) = (list.contains(&item), list.len() < limit);
    if !known && room {
        list.push(item);
    }
    known || room
}

/// The ports that answer on the host's `localhost`.
fn host_listeners() -> BTreeSet<u16> {
    let tables = ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"];
    let listeners = tables.into_iter().flat_map(File::open).flat_map(|table| {
        // Listeners come first, in state 0A, and the rest of the table is slow to produce.
        BufReader::new(table).lines().skip(1).map_while(|line| {
            let line = line.ok()?;
            let mut fields = line.split_whitespace();
            let (address, port) = fields.nth(1)?.split_once(':')?;
            let local = matches!(address.trim_start_matches('0'), "" | "100007F" | "1000000");
            let port = if local { u16::from_str_radix(port, 16).ok() } else { None };
            (fields.nth(1)? == "0A").then_some(port)
        })
    });
    listeners.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn denials_are_deduplicated_bounded_and_printable() {
        let mut log = ConnectionLog::default();
        log.deny("\x1b[2J\n".repeat(999), None);
        (0..10_000).for_each(|index| log.deny(index / 2, None));
        let report = log.close(&[]);
        assert_eq!(report.denials.len(), MAX_DENIALS);
        assert_eq!([&report.denials[1].target, &report.denials[2].target], ["0", "1"]);
        let first = &report.denials[0].target;
        assert!(
            first.len() == MAX_TARGET_CHARS && first.bytes().all(|byte| byte.is_ascii_graphic())
        );
        assert_eq!(report.notes, ["only the first 256 network denials are listed"]);
    }

    #[test]
    fn every_list_that_is_cut_says_so() {
        let last_notes = |extra: usize| {
            let mut log = ConnectionLog::default();
            for index in (0..MAX_USED + extra).chain([0]) {
                log.used(format!("h{index}.test").parse().unwrap(), false);
                log.note((index % (MAX_NOTES + extra)).to_string());
            }
            log.close(&[]).notes.split_off(MAX_NOTES)
        };
        assert!(last_notes(0).is_empty());
        let cut = ["16 network failures", "1024 hosts that were reached"];
        assert_eq!(last_notes(1), cut.map(|list| format!("only the first {list} are listed")));
    }
}
