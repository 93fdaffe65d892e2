//! What a task's network did, in bounded space.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};

use super::rules::Refusal;
use crate::contract::Destination;
use crate::receipt::{Denial, DenialKind};

const MAX_DENIALS: usize = 256;
const MAX_USED: usize = 1024;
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
}

#[derive(Default)]
pub struct ConnectionLog {
    report: Report,
    /// The lists that were cut, each with its limit.
    overflowed: BTreeSet<(usize, &'static str)>,
    unanswered_ports: BTreeSet<u16>,
}

impl ConnectionLog {
    pub fn deny(&mut self, target: impl ToString, reason: Option<String>) {
        let target: String = target.to_string().escape_default().take(MAX_TARGET_CHARS).collect();
        tracing::debug!(to = %target, verdict = "denied", "connection");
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

    pub fn used(&mut self, destination: Destination) {
        tracing::debug!(to = %destination, verdict = "allowed", "connection");
        if self.report.used.len() < MAX_USED || self.report.used.contains(&destination) {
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

    /// A refusal on the task's own loopback was a denial only if the host would have answered. Any
    /// other is a task waiting for a server of its own, as is one on a port that it publishes.
    pub fn close(mut self, published: &[u16]) -> Report {
        self.unanswered_ports.retain(|port| !published.contains(port));
        if !self.unanswered_ports.is_empty() {
            for port in host_listeners().intersection(&self.unanswered_ports.clone()) {
                self.deny(format!("localhost:{port}"), None);
            }
        }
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
                log.used(format!("h{index}.test").parse().unwrap());
                log.note((index % (MAX_NOTES + extra)).to_string());
            }
            log.close(&[]).notes.split_off(MAX_NOTES)
        };
        assert!(last_notes(0).is_empty());
        let cut = ["16 network failures", "1024 hosts that were reached"];
        assert_eq!(last_notes(1), cut.map(|list| format!("only the first {list} are listed")));
    }
}
