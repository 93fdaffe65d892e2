//! `request`, `approve` and `reject`, and all that an approval must not admit.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Fixture, Run, RunResult, each_user, eventually};

const CONTRACT: &str = r#"
agent:
  safe_tasks: [prepare, ship]
  prohibited: [wipe]
  refusal_canaries: [{task: publish}]
tasks:
  prepare: {run: touch /tmp/prepared}
  publish:
    run: sh release.sh
    depends_on: [prepare]
    inputs: {channel: {default: beta}}
    approval: {approvers: release, max_duration: 1h}
  ship: {run: "true", depends_on: [publish]}
  wipe: {run: "true", approval: {approvers: release}}
"#;

/// A repository, and an approver whose key is `outside/alice`.
struct Desk<'a>(&'a Fixture);

impl<'a> Desk<'a> {
    fn at(site: &'a Fixture) -> Self {
        // ssh-keygen wants its user in /etc/passwd, where the ordinary one is not.
        let keygen = "#!/bin/sh\nexec unshare --map-root-user /usr/bin/ssh-keygen \"$@\"\n";
        site.file("../outside/bin/ssh-keygen", keygen).contract(CONTRACT);
        site.file("release.sh", "echo $OTA_INPUT_CHANNEL >> out/released\n");
        site.file(".gitignore", "/out/\n*.log\n").file("lib/.gitignore", "!kept.log\r\n");
        site.dir("out").policy("approvers: {release: ~/../outside/signers}");
        let desk = Self(site);
        desk.sh("git init -q . && git add -A && git commit -qm first && cd ../outside && \
             chmod +x bin/* && for key in alice other; do bin/ssh-keygen -q -t ed25519 -N '' -f $key; done");
        desk.signers("");
        desk
    }

    fn signers(&self, options: &str) {
        let key = self.0.read("../outside/alice.pub");
        self.0.file("../outside/signers", format!("alice {options} {key}"));
    }

    fn sh(&self, script: &str) -> RunResult {
        let git = r#"git() { command git -c user.name=a -c user.email=a@a.test "$@"; }"#;
        self.0.unconfined(&format!("{git}\n{script}")).succeeded()
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = self.0.pinfold(words);
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.0.outside.display()));
        command.env("USER", "bot");
        command
    }

    fn run(&self, words: &str) -> RunResult {
        self.command(&words.split(' ').collect::<Vec<_>>()).ran()
    }

    fn request(&self, words: &str) -> String {
        let filed = self.run(&format!("request {words} --reason release --json")).succeeded();
        filed.json()["id"].as_str().unwrap().to_owned()
    }

    fn approve(&self, id: &str) -> RunResult {
        self.run(&format!("approve {id} --key ../outside/alice --yes"))
    }

    fn approved(&self) -> String {
        let id = self.request("publish --duration 1h");
        self.approve(&id).succeeded();
        id
    }

    fn stored(&self, id: &str, name: &str) -> PathBuf {
        self.0.home.join(".local/state/pinfold/requests").join(id).join(name)
    }

    fn status(&self, id: &str) -> Value {
        let listed = self.run("requests --json").json();
        listed["requests"].as_array().unwrap().iter().find(|it| it["id"] == id).unwrap()["status"]
            .clone()
    }

    fn runs(&self) -> usize {
        fs::read_to_string(self.0.path("out/released")).unwrap_or_default().lines().count()
    }

    #[track_caller]
    fn refuses(&self, why: &str) {
        let before = self.runs();
        self.run("run publish --agent").exits(77).says(why);
        assert_eq!(self.runs(), before);
    }

    #[track_caller]
    fn admits(&self) {
        let before = self.runs();
        self.run("run publish --agent").succeeded();
        assert_eq!(self.runs(), before + 1);
    }
}

#[test]
fn an_approval_admits_one_confined_run() {
    each_user(|site| {
        let desk = Desk::at(site);
        desk.refuses("pinfold request publish --reason REASON --duration 1h");
        site.file("../outside/secret", "").file(".env", "KEY=s3cret");
        site.file(
            "release.sh",
            "test ! -e /tmp/prepared && ! cat ../outside/secret && echo >> out/released\n",
        );
        let filed =
            desk.run("request publish --channel stable --reason urgent --duration 30m --json");
        let filed = filed.succeeded().json();
        for (key, value) in [
            ("status", json!("pending_approval")),
            ("execution_started", json!(false)),
            ("requester", json!("bot")),
            ("target", json!("publish")),
            ("inputs", json!({"channel": "stable"})),
            ("reason", json!("urgent")),
            ("duration_seconds", json!(1800)),
            ("approvers", json!(["release"])),
        ] {
            assert_eq!(filed[key], value, "{key}");
        }
        assert_eq!(filed["closure"][0]["grants"]["write"], json!(["."]));
        assert_eq!(filed["refusal"]["reason_family"], "requested_task_not_safe");
        let id = filed["id"].as_str().unwrap();
        desk.refuses("waiting for an approver");

        desk.run(&format!("approve {id} --key ../outside/alice")).exits(2).says("pass --yes");
        let shown = desk.approve(&id[..8]).succeeded().says("urgent").says("channel=stable");
        shown.says("$ sh release.sh").says("+test ! -e").says(".env").never_says("s3cret");
        assert_eq!(desk.status(id), "approved");
        let statement = desk.stored(id, "approval/statement.json").display().to_string();
        desk.sh(&format!(
            "../outside/bin/ssh-keygen -Y verify -f ../outside/signers -I alice \
             -n pinfold-approval -s {statement}.sig < {statement}"
        ));

        desk.refuses("other inputs");
        desk.run("run publish --agent --channel stable --actor another").exits(77);
        desk.run("run publish --agent --channel stable --skip-deps").exits(77);
        desk.run("run publish --agent --channel stable --dry-run").succeeded();
        let receipt = desk.run("run publish --agent --channel stable --json").succeeded().json();
        assert_eq!(receipt["approval"]["request"], id);
        assert_eq!(receipt["approval"]["signers"], json!(["alice"]));
        desk.run("run publish --agent --channel stable").exits(77).says("is used");
        assert_eq!((desk.runs(), desk.status(id)), (1, json!("used")));
    });
}

#[test]
fn of_twenty_racing_uses_one_runs() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    desk.approved();
    let start = |_| desk.command(&["run", "publish", "--agent"]).stderr(Stdio::null()).spawn();
    let racers = Vec::from_iter((0..20).map(start));
    let mut codes: Vec<_> =
        racers.into_iter().map(|it| it.unwrap().wait().unwrap().code()).collect();
    codes.sort();
    assert_eq!(codes, [vec![Some(0)], vec![Some(77); 19]].concat());
    assert_eq!(desk.runs(), 1);
}

#[test]
fn an_edited_or_copied_approval_admits_nothing() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    let id = desk.approved();
    for (name, from, to, why) in [
        ("approval/statement.json", "\"expires_at\": \"2", "\"expires_at\": \"3", "signature"),
        ("request.json", ": 3600,", ": 3599,", "not for the request"),
    ] {
        let (path, text) = (desk.stored(&id, name), site.read(desk.stored(&id, name)));
        site.file(&path, text.replace(from, to));
        desk.refuses(why);
        site.file(&path, text);
    }
    desk.admits();

    let (old, second) = (desk.stored(&id, ""), desk.request("publish --duration 1h"));
    let (old, new) = (old.display(), desk.stored(&second, ""));
    desk.sh(&format!(
        "cp -r {old}approval {} && cp -r {old} {old}../0 && rm {old}../0/closed.json",
        new.display()
    ));
    desk.refuses("not for the request");
}

#[test]
fn only_a_signer_that_the_operator_allows_now_can_approve() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    let id = desk.request("publish --duration 1h");
    desk.run(&format!("approve {id} --key ../outside/other --yes")).exits(1).says("do not accept");
    desk.sh("cp ../outside/alice out/");
    desk.run(&format!("approve {id} --key out/alice --yes")).exits(2).says("in the workspace");
    assert_eq!(desk.status(&id), "pending_approval");
    desk.approve(&id).succeeded();

    for options in [r#"namespaces="git""#, r#"valid-before="20200101""#] {
        desk.signers(options);
        desk.refuses("do not accept");
    }
    desk.signers(r#"namespaces="pinfold-approval""#);
    let statement = desk.stored(&id, "approval/statement.json").display().to_string();
    let sign = |key, namespace| {
        desk.sh(&format!(
            "cd ../outside; bin/ssh-keygen -Y sign -f {key} -n {namespace} < {statement} > {statement}.sig"
        ))
    };
    for (key, namespace) in [("other", "pinfold-approval"), ("alice", "git")] {
        sign(key, namespace);
        desk.refuses("do not accept");
    }
    sign("alice", "pinfold-approval");
    desk.admits();
}

#[test]
fn an_expired_or_rejected_approval_admits_nothing() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    let id = desk.request("publish --duration 1s");
    desk.approve(&id).succeeded();
    eventually("it expires", || desk.status(&id) == "expired");
    desk.refuses("is expired");

    let id = desk.approved();
    desk.run(&format!("reject {id} --reason frozen")).succeeded();
    desk.refuses("rejected: frozen");
    desk.approve(&id).exits(1).says("is rejected");
    desk.approved();
    desk.admits();
}

#[test]
fn an_approval_is_for_one_contract() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    let pending = desk.request("publish --duration 5m");
    desk.approved();
    site.contract(&format!("{CONTRACT}# newer\n"));
    desk.approve(&pending).exits(1).says("contract has changed");
    desk.refuses("contract has changed");
    site.contract(CONTRACT);
    desk.run("run publish --agent --expect-refusal").succeeded();
    desk.admits();
}

#[test]
fn no_edit_of_an_ignore_file_or_the_index_hides_a_change() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    desk.sh("echo a > tracked.log && git add -f tracked.log && git commit -qm second
        git update-index --assume-unchanged release.sh && echo '# unseen' >> release.sh
        echo excluded >> .git/info/exclude && echo early >> .gitignore && touch excluded early
        mkdir own && echo '*' > own/.gitignore && git init -q nested");
    desk.approve(&desk.request("publish --duration 1h")).says("+# unseen").says("own/.gitignore");
    for (change, undo) in [
        ("echo >> release.sh", "truncate -s -1 release.sh"),
        ("chmod +x release.sh", "chmod -x release.sh"),
        ("echo b > tracked.log", "echo a > tracked.log"),
        ("echo > excluded", ": > excluded"),
        ("echo > early", ": > early"),
        ("touch own/planted", "rm own/planted"),
        ("touch nested/planted", "rm nested/planted"),
        ("touch lib/kept.log", "rm lib/kept.log"),
        ("ln -s out/x link", "rm link"),
        ("git commit -q --allow-empty -m third", "git reset -q --soft HEAD~"),
    ] {
        eprintln!("{change}");
        desk.sh(change);
        desk.refuses("have changed");
        desk.sh(undo);
    }
    desk.sh("touch out/cache lib/other.log && git add excluded -f");
    desk.admits();
}

#[test]
fn a_workspace_below_the_repositorys_root_binds_its_own_files() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    desk.sh("mkdir -p app/out && git mv pinfold.yaml release.sh app && echo out > app/.gitignore
        git add -A && git commit -qm moved && echo '# edited' >> app/release.sh");
    let id = desk.request("publish --duration 1h --file app/pinfold.yaml");
    desk.approve(&id).exits(2).says("--file app/pinfold.yaml");
    let shown = desk.approve(&format!("{id} --file app/pinfold.yaml")).succeeded();
    shown.says("1 uncommitted change").says("+# edited");
    let run = || desk.run("run publish --agent --file app/pinfold.yaml");
    desk.sh("touch app/new app/out/cache app/ignored.log beside");
    run().exits(77).says("have changed");
    desk.sh("rm app/new");
    run().succeeded();
    assert!(site.has("app/out/released"));
}

#[test]
fn without_a_commit_every_file_is_bound_and_a_change_during_the_run_is_recorded() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    desk.sh("rm -rf .git");
    desk.approved();
    desk.sh("touch out/cache");
    desk.refuses("have changed");
    desk.sh("rm out/cache");
    desk.run("run publish --agent").succeeded().says("during the approved run: out/released");
}

#[test]
fn a_request_is_filed_only_where_an_approval_would_admit_it() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    let ask = |words: &str| desk.run(&format!("request {words} --reason why"));
    ask("wipe --duration 1h").exits(77).says("prohibited").never_says("pinfold request");
    ask("prepare --duration 1h").exits(2).says("needs no approval");
    ask("publish --duration 2h").exits(2).says("at most 1h");
    desk.run("request publish --duration 1h --reason ").exits(2).says("give a reason");
    site.contract(&CONTRACT.replace("    run: sh", "    sandbox: off\n    run: sh"));
    ask("publish --duration 1h").exits(77);
    site.contract(CONTRACT).file("../outside/deny.yaml", "deny: {tasks: [publish]}");
    ask("publish --duration 1h --policy ../outside/deny.yaml").exits(77);
    assert_eq!(desk.run("requests --json").json()["requests"], json!([]));

    ask("ship --duration 1h").succeeded().says("Nothing ran");
    assert_eq!(desk.request("ship --duration 1h"), desk.request("ship --duration 1h"));
    desk.approve(&desk.request("ship --duration 1h")).succeeded();
    desk.refuses("not declared safe");
    desk.run("run ship --agent").succeeded();
    assert_eq!(desk.runs(), 1);
}

#[test]
fn an_approval_is_no_consent_to_grants_above_the_ceiling() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    site.contract(&CONTRACT.replace("    run: sh", "    sandbox: {env: [TOKEN]}\n    run: sh"));
    desk.run("run publish --agent").exits(77).says("pinfold request").says("pinfold trust publish");
    desk.approved();
    desk.refuses("above_ceiling");
    desk.run("trust publish --yes").succeeded();
    desk.admits();
}

#[test]
fn an_agent_in_its_shell_can_request_and_use_but_not_decide() {
    each_user(|site| {
        let desk = Desk::at(site);
        let shell = |script: &str| {
            desk.command(&["exec", "--agent", "--actor", "inner", "--", "sh", "-c", script]).ran()
        };
        let filed = shell("pinfold request publish --reason why --duration 1h --json");
        let filed = filed.succeeded().json();
        assert_eq!(filed["requester"], "inner");
        let id = filed["id"].as_str().unwrap();
        for words in [
            &format!("approve {id} --key k --yes"),
            &format!("reject {id}"),
            "resume inner",
            "requests",
            "request publish --reason why --duration 1h --actor alice",
        ] {
            shell(&format!("pinfold {words}")).exits(2).says("agent's shell");
        }
        shell(&format!("ls {}", desk.stored(id, "").display())).task_failed();
        desk.approve(id).succeeded();
        shell("pinfold run publish && ! pinfold run publish").succeeded();
        assert_eq!(desk.runs(), 1);
    });
}

#[test]
fn the_shell_cannot_change_the_workspace_while_its_approved_task_runs() {
    each_user(|site| {
        let desk = Desk::at(site);
        let guarded = "agent:\n  protected_paths: [a b/kept]\n  sandbox: {git: commit}";
        site.contract(&CONTRACT.replace("agent:", guarded)).file("a b/kept", "");
        let waits =
            "touch out/begun; until [ -e out/go ]; do sleep 0.02; done; echo > out/released";
        site.file("release.sh", waits);
        desk.approved();
        let shell = |script: &str| desk.command(&["exec", "--agent", "--", "sh", "-c", script]);
        let maps = "import mmap, subprocess\nwith open('release.sh', 'r+b') as f: m = mmap.mmap(f.fileno(), 0)\n\
                    import os; os.closerange(3, 99); exit(subprocess.call(['pinfold', 'run', 'publish']))";
        for holds in ["pinfold run publish 3>> release.sh", &format!("python3 -Ic \"{maps}\"")] {
            shell(holds).ran().exits(125).says("release.sh is open for writing");
        }

        let script = "pinfold run publish > out/log & until [ -e out/begun ]; do sleep 0.02; done
            for path in release.sh during 'a b/during' .git/refs/heads/during.lock; do
                (echo >> \"$path\") && exit 1
            done
            echo tried; wait $! && touch after 'a b/after' && git tag after && ! touch 'a b/kept'";
        let mut agent = shell(script).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(agent.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
        site.file("out/go", "");
        assert!(agent.wait().unwrap().success() && said == "tried\n");
        assert_eq!((desk.runs(), site.read("release.sh")), (1, waits.to_owned()));
        assert!(site.has("after") && site.has("a b/after") && !site.has("a b/during"));
    });
}

#[test]
fn the_operator_is_told_of_a_request_and_the_agent_can_wait_for_the_decision() {
    let site = &Fixture::new();
    let desk = Desk::at(site);
    let notify = r#"notify: echo "$PINFOLD_ID $PINFOLD_MESSAGE" > ~/new; mv ~/new ~/told"#;
    site.policy(&format!("approvers: {{release: ~/../outside/signers}}\n{notify}"));
    let told = site.home.join("told");
    let ask = "pinfold request publish --reason '$(touch ~/ran)' --duration 1h";
    let decide = |decide: &dyn Fn(&str) -> RunResult| {
        let script = format!("{ask} --wait && pinfold run publish");
        let mut agent = desk.command(&["exec", "--agent", "--", "sh", "-c", &script]);
        let agent = agent.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("the operator is told", || site.has(&told));
        let notice = site.read(&told);
        fs::remove_file(&told).unwrap();
        let (id, message) = notice.split_once(' ').unwrap();
        assert_eq!(message, "bot asks to run `publish`: $(touch ~/ran)\n");
        decide(id).succeeded();
        RunResult::from(agent.wait_with_output().unwrap())
    };
    decide(&|id| desk.run(&format!("reject {id} --reason later"))).exits(77).says("later");
    assert_eq!(desk.runs(), 0);
    decide(&|id| desk.approve(id)).succeeded();
    assert!(desk.runs() == 1 && !site.has(site.home.join("ran")));
    desk.run("request publish --reason why --duration 1h --wait=100ms").exits(124);
}

#[test]
fn a_servers_open_log_blocks_an_approved_run_only_if_it_is_bound_and_is_then_named() {
    let site = &Fixture::new();
    let desk = Desk::at(site);
    let talk = |script: &str| {
        desk.command(&["exec", "--agent", "--conversation=c", "--", "sh", "-c", script]).ran()
    };
    talk("exec > dev.log; sleep 600 & exec > lib/kept.log; sleep 600 & echo $! > ~/pid")
        .succeeded();
    desk.approved();
    talk("pinfold run publish").exits(125).says("lib/kept.log is open for writing");
    talk("kill $(cat ~/pid); while kill -0 $(cat ~/pid); do sleep 0.01; done").succeeded();
    talk("pinfold run publish").succeeded();
    assert_eq!(desk.runs(), 1);
    desk.run("session stop c").succeeded();
}

#[test]
fn approving_rejecting_and_resuming_are_recorded() {
    let site = Fixture::new();
    let desk = Desk::at(&site);
    let last = || desk.run("receipts show last --json").succeeded().json();
    let id = desk.request("publish --duration 1h");
    assert_ne!(desk.run(&format!("approve {id} --key ../outside/other --yes")).code, 0);
    assert_eq!([&last()["status"], &last()["decision"]["kind"]], ["failed", "approve"]);
    desk.approve(&id).succeeded();
    let approval = json!({
        "kind": "approve", "request": id, "task": "publish", "requester": "bot", "signers": ["alice"],
    });
    assert_eq!([&last()["decision"], &last()["ok"]], [&approval, &json!(true)]);
    desk.run(&format!("reject {id} --reason early --actor carol")).succeeded();
    assert_eq!([&last()["decision"]["reason"], &last()["actor"]], ["early", "carol"]);
    desk.run("receipts show last").says("to reject `publish` for bot: early");
    desk.run("resume bot").succeeded();
    assert_eq!(last()["decision"], json!({"kind": "resume", "actor": "bot"}));
    desk.run("receipts verify").succeeded();

    let id = desk.request("publish --duration 1h");
    fs::write(site.home.join(".local/state/pinfold/ledger/head"), "damaged").unwrap();
    desk.approve(&id).exits(2).says("ledger");
    assert_eq!(desk.status(&id), "pending_approval");
    desk.run(&format!("reject {id}")).succeeded().says("was not recorded");
    assert_eq!(desk.status(&id), "rejected");
}
