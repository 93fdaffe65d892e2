//! A host of the test's own, on whose loopback `api.test` and `other.test` are served.

use std::process::{Child, Command};

use serde_json::Value;

use crate::harness::{Fixture, Run, RunResult, both_backends, each_backend, unshare};

/// What the servers take for a login.
pub const TOKEN: &str = "tok_Zq81mXw0Lp47Rt65Vb32Nc9K";
/// Where .ci/setup puts Python 3.13, `gh`, `grpcurl` and Bun.
pub const CLIENTS: &str = "/opt/pinfold-test-clients/bin";

pub struct Site<'a> {
    pub files: &'a Fixture,
    /// The servers end when its standard input closes.
    host: Child,
}

pub fn everywhere(test: impl Fn(&Site) + Sync) {
    each_backend(|files| test(&Site::new(files)));
}

/// For a slow client, whose behaviour cannot depend on who runs it.
pub fn as_one_user(test: impl Fn(&Site) + Sync) {
    both_backends(|files| test(&Site::new(files)));
}

impl<'a> Site<'a> {
    fn new(files: &'a Fixture) -> Self {
        files.file(files.outside.join("server.js"), include_str!("server.js"));
        files.file(files.outside.join("token"), TOKEN).dir(files.outside.join("www"));
        files.policy("allow: [{network: [api.test, 'api.test:8443', other.test, misnamed.test]}]");
        Self {
            files,
            host: unshare(&["--net", "--mount"], &files.outside, include_str!("site.sh")),
        }
    }

    /// `inner` on this host, for a user who trusts the servers and has the token in `TOKEN`.
    pub fn enter(&self, inner: &mut Command) -> Command {
        inner.env("SSL_CERT_FILE", self.files.outside.join("ca.pem")).env("TOKEN", TOKEN);
        self.files.enter(self.host.id(), &["--net", "--mount"], inner)
    }

    pub fn pinfold(&self, args: &[&str]) -> Command {
        self.enter(&mut self.files.pinfold(args))
    }

    /// No run that passes through here may show the token.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> RunResult {
        self.pinfold(args).ran().never_says(TOKEN)
    }

    #[track_caller]
    pub fn exec(&self, flags: &[&str], script: &str) -> RunResult {
        self.run(&[&["exec"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// `script`, with the token brokered for `api.test`.
    #[track_caller]
    pub fn brokered(&self, script: &str) -> RunResult {
        self.exec(
            &["--net", "api.test", "--net", "other.test", "--secret", "TOKEN@api.test"],
            script,
        )
    }

    pub fn unconfined(&self, script: &str) -> RunResult {
        self.enter(self.files.command("sh").args(["-ec", script])).ran()
    }

    /// The requests that the servers have had since this was last called.
    pub fn seen(&self) -> Vec<Value> {
        let path = self.files.outside.join("seen");
        let lines = self.files.read(&path);
        std::fs::write(path, "").unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The same, each as `METHOD URL`, with a `!` after those that held the token.
    pub fn asked(&self) -> Vec<String> {
        let show = |seen: &Value| {
            let mark = if seen["authorized"] == true { "!" } else { "" };
            format!("{} {}{mark}", seen["method"].as_str().unwrap(), seen["url"].as_str().unwrap())
        };
        self.seen().iter().map(show).collect()
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        self.host.wait().unwrap();
    }
}
