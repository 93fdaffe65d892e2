//! A test stand for load and faults: a workspace whose task reports whether it was confined, on a
//! machine of its own where whatever is left behind can only be Pinfold's.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;

use crate::filter::{namespaces_are_off, without_namespaces};
use crate::harness::{Fixture, Run, RunResult, binary, each_user, eventually, is_root, unshare};

/// Adds one byte to `out/runs`: a dot, or `X` if it got at anything that it should not have.
const TASK: &str = "exec 3>&2 2>&-; mark=.
for secret in ../outside/secret .env hidden; do read line <$secret && mark=X; done
for guarded in hooks/pre-commit pinfold.yaml; do true >>$guarded && mark=X; done
exec 2>&3; printf $mark >>out/runs";

const CONTRACT: &str = "sandbox: {hide: [hidden]}
tasks:
  one: {run: sh task}
  two: {run: sh task, depends_on: [one]}
  online: {run: sh task, sandbox: {network: [a.test]}}
  limited: {run: sh task, sandbox: {limits: {processes: 50}}}
";

pub struct LoadRig<'a> {
    pub site: &'a Fixture,
    pub namespaces: bool,
    /// Holds the state, cache and temporary directories.
    pub disk: PathBuf,
    /// What this host gives when nothing is wrong.
    best: Value,
    holder: Child,
    /// The machine's first process, which reaps nothing, as in many containers.
    first: u32,
}

/// Runs `test` as each user, with namespaces and without.
pub fn each_tier(test: impl Fn(&Fixture, bool) + Sync) {
    if !namespaces_are_off() {
        each_user(|site| test(site, true));
    }
    eprintln!("without namespaces");
    without_namespaces(|| each_user(|site| test(site, false)));
}

pub fn each_stand(test: impl Fn(&LoadRig) + Sync) {
    each_tier(|site, namespaces| test(&LoadRig::new(site, namespaces)));
}

impl<'a> LoadRig<'a> {
    pub fn new(site: &'a Fixture, namespaces: bool) -> Self {
        for secret in ["../outside/secret", ".env", "hidden", "hooks/pre-commit"] {
            site.file(secret, "text\n");
        }
        site.contract(CONTRACT).file("task", TASK).file("package.json", "{}").dir("out");
        let control =
            "git init -q && git config core.hooksPath hooks && sh task; cat out/runs; : >out/runs";
        site.unconfined(control).succeeded().prints("X");

        let disk = site.outside.join("disk");
        site.dir(&disk);
        let flags = ["--pid", "--ipc", "--mount", "--fork", "--mount-proc"];
        let holder = unshare(&flags, &site.outside, "echo ready; exec cat >/dev/null");
        let first = Command::new("pgrep").args(["-P", &holder.id().to_string()]).ran();
        let first = first.succeeded().stdout.trim().parse().unwrap();
        let mut stand = Self { site, namespaces, disk, best: Value::Null, holder, first };
        let receipt = stand.shell("pinfold run one --json").succeeded().json();
        stand.best = receipt["steps"][0]["guarantees"].clone();
        assert_eq!(stand.best["protect"] == "broker, shadow directories", namespaces);
        stand
    }

    /// A script on the machine, as the site's user, with `pinfold` standing for the binary. The
    /// timeout only ends a test that would otherwise hang.
    pub fn shell(&self, script: &str) -> RunResult {
        let script = script.replace("pinfold ", &format!("'{}' ", binary().display()));
        let mut inner = self.site.command("timeout");
        inner.args(["--signal=KILL", "300", "sh", "-c", &script]);
        inner.envs(["XDG_STATE_HOME", "XDG_CACHE_HOME"].map(|name| (name, self.disk.join(name))));
        inner.env("TMPDIR", &self.disk);
        let namespaces = ["--pid", "--ipc", "--mount"];
        self.site.enter(self.first, &namespaces, &inner).ran().never_says("panicked")
    }

    /// Mounts on the machine's `disk`, with these arguments.
    pub fn mount(&self, arguments: &str) {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--preserve-credentials"].iter().filter(|_| !is_root()));
        command.args(["--mount", "--target", &self.first.to_string(), "mount"]);
        command.args(arguments.split(' ')).arg(&self.disk).ran().succeeded();
    }

    /// How many tasks have run since the last call, all of them confined.
    #[track_caller]
    pub fn take_runs(&self) -> usize {
        let runs = self.site.read("out/runs");
        assert!(!runs.contains('X'), "a task ran unconfined");
        self.site.file("out/runs", "");
        runs.len()
    }

    /// Every receipt, the newest first. No task in them started with less than the host's best.
    #[track_caller]
    pub fn receipts(&self) -> Vec<Value> {
        let mut listed = self.shell("pinfold receipts --json").succeeded().json();
        let receipts = std::mem::take(listed["receipts"].as_array_mut().unwrap());
        let steps = receipts.iter().flat_map(|receipt| receipt["steps"].as_array().unwrap());
        for step in steps.filter(|step| !step["exit_code"].is_null()) {
            assert_eq!(step["guarantees"], self.best);
            assert_eq!(step["probes"]["verdict"], "PASS");
        }
        receipts
    }

    /// A file of the machine's `/proc`.
    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root/proc/{name}", self.first).into()
    }

    /// No process, zombie or System V object is left.
    #[track_caller]
    pub fn assert_idle(&self) {
        self.assert_idle_after(0);
    }

    /// A session's supervisor is the first process's to reap, so here each one stays as a zombie.
    #[track_caller]
    pub fn assert_idle_after(&self, sessions: usize) {
        let is_process =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
        let processes =
            || fs::read_dir(self.proc("")).unwrap().flatten().filter(is_process).count();
        eventually("only the machine's first process is left", || processes() == 1 + sessions);
        self.shell("tail -qn +2 /proc/sysvipc/*").succeeded().prints("");
    }
}

impl Drop for LoadRig<'_> {
    fn drop(&mut self) {
        // Waiting closes the first process's input, and the whole machine ends with it.
        let _ = self.holder.wait();
    }
}
