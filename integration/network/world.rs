//! A make-believe host and internet, in namespaces of the test's own.

use std::path::PathBuf;
use std::process::{Child, Command};

use crate::harness::{Fixture, Run, RunResult, unshare};

pub struct World<'a> {
    site: &'a Fixture,
    /// The servers end when its standard input closes.
    host: Child,
}

impl<'a> World<'a> {
    /// Also puts the servers' certificate in the workspace, as `ca.pem`.
    pub fn new(site: &'a Fixture) -> Self {
        site.file(site.outside.join("world.py"), include_str!("world.py"));
        let host = unshare(&["--net", "--mount"], &site.outside, include_str!("world.sh"));
        let world = Self { site, host };
        site.file("ca.pem", site.read(world.web_root().join("ca.pem")));
        world
    }

    pub fn web_root(&self) -> PathBuf {
        self.site.outside.join("www")
    }

    /// A command of the site, moved to the make-believe host.
    pub fn on_host(&self, inner: &Command) -> Command {
        self.site.enter(self.host.id(), &["--net", "--mount"], inner)
    }

    /// `script` as the one task of a contract, under `--json`. `sandbox` is the inside of a map.
    pub fn task(&self, sandbox: &str, script: &str) -> Command {
        let script = serde_json::to_string(script).unwrap();
        self.site
            .contract(&format!("tasks:\n  t:\n    run: {script}\n    sandbox: {{{sandbox}}}\n"));
        self.on_host(&self.site.pinfold(&["run", "t", "--json"]))
    }

    /// Runs `script` with `network` as the items of its list.
    pub fn run(&self, network: &str, script: &str) -> RunResult {
        self.task(&format!("network: [{network}]"), script).ran()
    }

    /// Runs Python, with the helpers of `client.py`, and requires it to succeed.
    #[track_caller]
    pub fn python(&self, network: &str, program: &str) -> RunResult {
        self.run(network, &self.python_command(program)).succeeded()
    }

    pub fn python_command(&self, program: &str) -> String {
        self.site.file("client.py", [include_str!("client.py"), program].concat());
        "python3 client.py".to_owned()
    }

    /// The same script with no sandbox.
    pub fn unconfined(&self, script: &str) -> RunResult {
        self.on_host(self.site.command("sh").args(["-c", script])).ran()
    }

    /// What the servers and the resolver have seen so far, a line for each event.
    pub fn seen(&self) -> String {
        self.site.read(self.site.outside.join("seen"))
    }

    #[track_caller]
    pub fn saw_nothing_of(&self, texts: &[&str]) {
        let seen = self.seen();
        assert!(!texts.iter().any(|text| seen.contains(text)), "{texts:?} in\n{seen}");
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        self.host.wait().unwrap();
    }
}

/// Each denial of a run's only step, as `TARGET` or `TARGET: REASON`.
pub fn denials(ran: &RunResult) -> Vec<String> {
    let receipt = ran.json();
    let describe = |denial: &serde_json::Value| {
        assert_eq!(denial["kind"], "connect");
        let parts = ["target", "reason"].into_iter().filter_map(|key| denial[key].as_str());
        parts.collect::<Vec<_>>().join(": ")
    };
    receipt["steps"][0]["denials"].as_array().unwrap().iter().map(describe).collect()
}
