//! Sandboxes that stay.

mod commands;
mod conversations;
mod ending;
mod examples;
mod granting;
mod journals;
mod load;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Fixture, Run, RunResult, eventually};

/// A session, which is stopped when this is dropped.
pub struct Session<'a> {
    pub site: &'a Fixture,
    pub id: String,
    /// Its supervisor's.
    pub pid: u64,
}

impl<'a> Session<'a> {
    pub fn start(site: &'a Fixture, flags: &[&str]) -> Self {
        Self::start_by(site, &mut site.pinfold(&[&["session", "start", "--json"], flags].concat()))
    }

    pub fn start_by(site: &'a Fixture, command: &mut Command) -> Self {
        let started = command.ran().succeeded().json();
        let (id, pid) = (started["id"].as_str().unwrap().into(), started["pid"].as_u64().unwrap());
        Self { site, id, pid }
    }

    pub fn command(&self, flags: &[&str], script: &str) -> Command {
        let words = [&["exec", "--session", &self.id], flags, &["--", "sh", "-c", script]];
        self.site.pinfold(&words.concat())
    }

    pub fn sh(&self, script: &str) -> RunResult {
        self.command(&[], script).ran()
    }

    pub fn receipt_of(&self, script: &str) -> Value {
        self.command(&["--json"], script).ran().json()
    }

    /// Leaves a process running, and returns a word that only its command line holds.
    pub fn leave_a_process(&self) -> String {
        let mark = format!("600.{}", u64::from_str_radix(&self.id[..12], 16).unwrap());
        self.sh(&format!("setsid sleep {mark} &")).succeeded();
        eventually("it runs", || runs(&mark));
        mark
    }

    /// Waits for its end, and returns its own receipt.
    pub fn ended(&self) -> Value {
        eventually("its supervisor ends", || !is_alive(self.pid));
        self.site.run(&["receipts", "show", &self.id, "--json"]).json()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.site.run(&["session", "stop", &self.id]);
    }
}

pub fn listed(site: &Fixture) -> Vec<Value> {
    site.run(&["session", "list", "--json"]).succeeded().json()["sessions"]
        .as_array()
        .unwrap()
        .clone()
}

fn is_alive(pid: u64) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}

/// Whether a `sleep` with this argument runs anywhere.
fn runs(mark: &str) -> bool {
    let wanted = format!("sleep\0{mark}\0");
    let mut all = std::fs::read_dir("/proc").unwrap().flatten();
    all.any(|entry| {
        std::fs::read(entry.path().join("cmdline")).is_ok_and(|it| it == wanted.as_bytes())
    })
}
