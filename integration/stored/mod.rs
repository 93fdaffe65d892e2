//! What commit 97f0e63 stored still verifies, shows and admits. `make` wrote `state/`.

use std::fs;
use std::path::Path;
use std::process::Child;

use serde_json::{Value, json};

use crate::harness::{Fixture, Run, RunResult, each_user, unshare};

/// Records bind the workspace's path, so a mount namespace shows each fixture here.
const ROOT: &str = "/var/tmp/pinfold-stored";

struct Replay<'a> {
    site: &'a Fixture,
    holder: Child,
}

impl<'a> Replay<'a> {
    fn of(site: &'a Fixture) -> Self {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/stored");
        copy(site, &stored.join("state"), &site.home.join(".local/state/pinfold"));
        for name in ["contract.yaml", "signers", "prepare"] {
            copy(site, &stored.join(name), &site.outside.join(name));
        }
        // ssh-keygen wants its user in /etc/passwd, where the ordinary one is not.
        let keygen = "#!/bin/sh\nexec unshare --map-root-user /usr/bin/ssh-keygen \"$@\"\n";
        site.file("../outside/bin/ssh-keygen", keygen);
        site.unconfined("chmod +x ../outside/bin/* && sh ../outside/prepare").succeeded();
        let script = format!("mkdir -p {ROOT} && mount --bind .. {ROOT} && echo ready && cat");
        Self { site, holder: unshare(&["--mount"], &site.workspace, &script) }
    }

    fn run(&self, line: &str) -> RunResult {
        let mut inner = self.site.command("env");
        inner.args(["--chdir", &format!("{ROOT}/work")]).arg(crate::harness::binary());
        inner.args(shlex::split(line).unwrap()).env("USER", "bot");
        inner.env("HOME", format!("{ROOT}/home"));
        inner.env("PATH", format!("{ROOT}/outside/bin:/usr/local/bin:/usr/bin:/bin"));
        self.site.enter(self.holder.id(), &["--mount"], &inner).ran()
    }

    fn request(&self, channel: &str) -> Value {
        let listed = self.run("requests --json").succeeded().json();
        let is_it = |it: &&Value| it["target"] == "publish" && it["inputs"]["channel"] == channel;
        listed["requests"].as_array().unwrap().iter().find(is_it).unwrap().clone()
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

fn copy(site: &Fixture, from: &Path, to: &Path) {
    if from.is_file() {
        site.file(to, fs::read(from).unwrap());
        return;
    }
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy(site, &entry.path(), &to.join(entry.file_name()));
    }
}

#[test]
fn an_old_ledger_verifies_shows_and_grows() {
    each_user(|site| {
        let replay = Replay::of(site);
        let records = || replay.run("receipts verify --json").succeeded().json()["records"].clone();
        assert_eq!(records(), 7);
        let listed = replay.run("receipts --json").succeeded().json();
        let listed = listed["receipts"].as_array().unwrap();
        let names = Vec::from_iter(listed.iter().map(|it| it["subject"]["name"].clone()));
        assert_eq!(names, ["publish", "release", "publish", "wipe", "release", "fetch"]);
        let show = |index: usize| format!("receipts show {}", listed[index]["id"]);
        replay.run(&show(3)).succeeded().says("is prohibited for agents");
        replay.run(&show(5)).succeeded().says("fetch");
        let ran = replay.run(&format!("{} --json", show(5))).succeeded().json();
        assert_eq!([&ran["status"], &ran["by_trust"]], [&json!("succeeded"), &json!(true)]);
        assert_eq!(ran["steps"][0]["probes"]["verdict"], "PASS");

        assert_eq!(ran["pinfold_version"], Value::Null);
        replay.run(&format!("attest {}", ran["id"])).exits(1).says("cannot be attested");
        // A bundle in that release's format.
        let stored =
            |file: &str| site.read(site.home.join(".local/state/pinfold/ledger").join(file));
        let head: Value = serde_json::from_str(&stored("head")).unwrap();
        let lines = stored("000000000001.jsonl");
        let lines = Vec::from_iter(lines.lines());
        let old =
            json!({"bundle": 1, "first": 1, "count": 7, "head": head["hash"], "records": lines});
        site.file("../outside/old", old.to_string());
        replay.run("receipts verify ../outside/old").succeeded();
        for (filter, kept) in [("", 7), ("--task fetch --workspace .", 1)] {
            replay.run(&format!("receipts export -o ../outside/bundle {filter}")).succeeded();
            let verified = replay.run("receipts verify ../outside/bundle --json").succeeded();
            assert_eq!(verified.json()["records"], kept);
        }

        replay.run("run cleanup").succeeded();
        assert_eq!(records(), 9);
        let segment = site.home.join(".local/state/pinfold/ledger/000000000001.jsonl");
        site.file(&segment, site.read(&segment).replacen("fetch", "fetcH", 1));
        replay.run("receipts verify").exits(1);
    });
}

#[test]
fn old_trust_admits_until_it_is_revoked() {
    each_user(|site| {
        let replay = Replay::of(site);
        let asks = [
            "run release --dry-run",
            "run release --skip-deps --dry-run",
            "run install --agent --dry-run",
            "run wipe --dry-run",
            "run seed --member api --dry-run",
            "up --dry-run",
            "exec --agent -- true",
        ];
        for ask in asks {
            replay.run(ask).succeeded();
        }
        replay.run("run fetch --agent").succeeded().prints("shared\n");
        replay.run("trust").succeeded().says("Nothing is waiting for trust");

        replay.run("trust --revoke").succeeded();
        for ask in asks {
            replay.run(&format!("--json {ask}")).exits(77).says("above_ceiling");
        }
    });
}

#[test]
fn an_old_approval_admits_what_it_was_given_for() {
    each_user(|site| {
        let replay = Replay::of(site);
        let release = "run release --agent --dry-run --site s --channel stable -- one";
        replay.run(&format!("{release} 'two é'")).succeeded();
        replay.run(release).exits(77).says("other inputs or arguments");

        assert_eq!(replay.request("stable")["status"], "approved");
        replay.run("run publish --agent --channel stable").succeeded();
        replay.run("run publish --agent --channel stable").exits(77);
        assert_eq!(site.read("out/published"), "stable\n");
        assert_eq!(replay.request("stable")["status"], "used");
    });
}

#[test]
fn an_old_request_can_be_approved() {
    each_user(|site| {
        let replay = Replay::of(site);
        let pending = replay.request("nightly");
        assert_eq!(pending["status"], "pending_approval");
        replay.run("run publish --agent --channel nightly").exits(77);
        let new_key = "cd ../outside && bin/ssh-keygen -q -t ed25519 -N '' -f bob && \
                       echo bob $(cat bob.pub) >> signers";
        site.unconfined(new_key).succeeded();
        replay.run(&format!("approve {} --key ../outside/bob --yes", pending["id"])).succeeded();
        replay.run("run publish --agent --channel nightly").succeeded();
        assert_eq!(site.read("out/published"), "nightly\n");
    });
}

#[test]
fn an_old_count_of_refusals_still_stops_its_actor() {
    each_user(|site| {
        let replay = Replay::of(site);
        replay.run("run fetch --agent --actor stopped").exits(77).says("is stopped");
        replay.run("resume stopped").succeeded();
        replay.run("run fetch --agent --actor stopped").succeeded();
    });
}
