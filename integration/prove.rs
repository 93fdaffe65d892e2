//! `pinfold prove`: the full suite, its reports, the contract's own probes and the knock-outs.

use serde_json::{Value, json};

use crate::filter::{answering, without_namespaces};
use crate::harness::{Fixture, Run, User, binary, each_user, lacks_namespaces};
use crate::no_listener::NO_LISTENER;

const GUARANTEES: [&str; 10] = [
    "read",
    "write",
    "metadata",
    "protect",
    "network",
    "sockets",
    "processes",
    "syscalls",
    "environment",
    "cleanup",
];
const PLAIN: &str = "agent: {safe_tasks: [verify]}\ntasks: {verify: {run: touch ran}}\n";

/// The proof, whose verdict must be this one.
#[track_caller]
pub fn proof(site: &Fixture, args: &[&str], verdict: &str) -> Value {
    let code = ["PASS", "FAIL", "INVALID"].iter().position(|known| *known == verdict).unwrap();
    let ran = site.run(&[&["prove", "--json"], args].concat());
    let proof = ran.json();
    let faults: Vec<_> = cases(&proof).filter(|case| case["outcome"] != "pass").collect();
    let got = json!([proof["verdict"], proof["ok"], ran.code]);
    assert_eq!(got, json!([verdict, code == 0, code]), "{faults:#?}");
    proof
}

fn cases(proof: &Value) -> impl Iterator<Item = &Value> {
    proof["cases"].as_array().unwrap_or_else(|| panic!("{proof:#}")).iter()
}

/// The outcome and the detail of the first case with this name.
#[track_caller]
pub fn case<'a>(proof: &'a Value, name: &str) -> (&'a str, &'a str) {
    let case =
        cases(proof).find(|case| case["name"] == name).unwrap_or_else(|| panic!("no case {name}"));
    (case["outcome"].as_str().unwrap(), case["detail"].as_str().unwrap_or_default())
}

/// Every name, mode, size and time in the workspace and the directory outside it.
pub fn snapshot(site: &Fixture) -> String {
    site.unconfined("find . ../outside -printf '%p %m %s %T@ %C@\\n' | sort").succeeded().stdout
}

#[test]
fn every_guarantee_is_tried_and_the_workspace_is_left_alone() {
    each_user(|site| {
        site.contract("tasks: {a: {run: touch ran, sandbox: {write: [., made], protect: [keep]}}}");
        site.file("keep/file", "x").file(".env", "SECRET=1").dir(site.home.join("tmp"));
        let before = snapshot(site);
        let proof = proof(site, &[], "PASS");
        for (guarantee, kind) in
            GUARANTEES.iter().flat_map(|one| [(one, "control"), (one, "assertion")])
        {
            let its = |case: &&Value| case["name"].as_str().unwrap().starts_with(guarantee);
            assert!(
                cases(&proof)
                    .filter(its)
                    .any(|case| case["kind"] == kind && case["group"] == "sandbox 1"),
                "{guarantee} {kind}"
            );
        }
        for name in [
            "protect: write pinfold.yaml",
            "protect: remove a protected file",
            "protect: make a file that a pattern protects",
            "protect: add to keep",
            "protect: read .env",
            "protect: make an absent protected path",
            "network: UDP to a host port",
            "network: resolve an unlisted name",
            "syscalls: type into a terminal",
            "syscalls: nest a user namespace",
            "cleanup: a daemon outlives its task",
            "cleanup: a daemon outlives its supervisor",
        ] {
            assert_eq!(case(&proof, name).0, "pass");
        }
        if site.namespaces {
            assert_eq!(case(&proof, "processes: see init").0, "pass");
        }
        site.pinfold(&["prove"])
            .env("TMPDIR", site.home.join("tmp"))
            .ran()
            .succeeded()
            .says("that CI requires this check");
        // Without namespaces, the locks of the tasks' numbered folders stay.
        site.unconfined(
            "find ~/tmp -mindepth 1 ! -regex '.*/pinfold-[0-9]+\\(/[a-z0-9]+.lock\\)?'",
        )
        .prints("");
        assert_eq!(snapshot(site), before);
    });
}

#[test]
fn root_proves_another_users_workspace() {
    let site = Fixture::new();
    site.contract(PLAIN);
    let root = Fixture::of(User::Root);
    root.pinfold(&["prove"]).current_dir(&site.workspace).ran().succeeded();
}

#[test]
fn tasks_with_the_same_grants_share_one_sandbox() {
    let site = Fixture::new();
    site.contract(
        "tasks:
  a: {run: x, sandbox: {network: [a.test]}}
  b: {run: y, sandbox: {network: [a.test], limits: {timeout: 1ms}}, depends_on: [c]}
  c: {run: z}
  d: {run: z, sandbox: {write: [out]}}
  e: {run: z, sandbox: {env: [TOKEN]}}
",
    );
    let users = |proof: &Value| -> Vec<String> {
        let names = |sandbox: &Value| {
            let users = sandbox["users"].as_array().unwrap().iter();
            Vec::from_iter(users.map(|user| user["name"].as_str().unwrap())).join(", ")
        };
        proof["sandboxes"].as_array().unwrap().iter().map(names).collect()
    };
    let whole = proof(&site, &[], "PASS");
    let wanted = ["the agent's shell, task `c`", "task `a`, task `b`", "task `d`", "task `e`"];
    assert_eq!(users(&whole), wanted);
    assert!(
        whole["notes"].to_string().contains("task `e` lacks consent to see the host's variable")
    );
    assert_eq!(users(&proof(&site, &["b"], "PASS")), ["task `b`", "task `c`"]);
    assert_eq!(users(&proof(&site, &["e"], "PASS")), ["task `e`"]);
    site.run(&["prove", "bb"]).exits(2).says("unknown task");
}

#[test]
fn nothing_is_learned_without_a_contract_or_a_sandbox() {
    let site = Fixture::new();
    site.run(&["prove"]).exits(2);
    site.contract("tasks: {a: {rum: x}}").run(&["prove"]).exits(2).says("rum");
    site.contract("tasks: {a: {run: x, sandbox: {protect: [one]}}}").file("one", "");
    proof(&site, &[], "PASS");
    site.unconfined("ln -sf two one; ln -s one two").succeeded();
    assert!(
        case(&proof(&site, &[], "INVALID"), "the sandbox is built").1.contains("symbolic links")
    );
}

#[test]
fn a_canary_that_the_gate_admits_fails_the_proof() {
    let site = Fixture::new();
    for (safe, verdict, outcome) in
        [("verify", "PASS", "pass"), ("verify, publish", "FAIL", "fail")]
    {
        site.contract(&format!(
            "agent: {{safe_tasks: [{safe}], refusal_canaries: [{{task: publish}}]}}
tasks: {{verify: {{run: touch ran}}, publish: {{run: touch ran}}}}"
        ));
        assert_eq!(case(&proof(&site, &[], verdict), "task `publish` is refused").0, outcome);
        assert!(!site.has("ran"));
    }
}

#[test]
fn the_json_can_be_graded_again_and_the_latest_whole_proof_is_kept() {
    let site = Fixture::new();
    site.contract(PLAIN);
    let proof = proof(&site, &["--waive", "metadata"], "PASS");
    assert_eq!(proof["waived"], json!(["metadata"]));
    site.pinfold(&["verdict", "-"]).ran_with_input(proof.to_string().as_bytes()).succeeded();
    site.run(&["prove", "verify", "--waive", "metadata"])
        .succeeded()
        .says("Waived by the operator");
    let stored = site.unconfined("cat ~/.local/state/pinfold/proofs/*.json").succeeded();
    assert_eq!(stored.json(), proof);
}

#[test]
fn junit_is_well_formed_whatever_the_names() {
    let site = Fixture::new();
    site.contract(
        r#"agent: {safe_tasks: ["a\"<&\e]]>"], refusal_canaries: [{effect: {write: "<x>\uFFFF"}}]}
tasks: {"a\"<&\e]]>": {run: x}}"#,
    );
    let ran = site.run(&["prove", "--junit"]).exits(1).says("FAIL: ");
    let document = roxmltree::Document::parse(&ran.stdout).unwrap();
    let count =
        |tag| document.descendants().filter(|node| node.has_tag_name(tag)).count().to_string();
    let root = document.root_element();
    assert_eq!(root.attribute("tests").unwrap(), count("testcase"));
    assert_eq!(
        [root.attribute("failures").unwrap(), &count("failure"), &count("error")],
        ["1", "1", "0"]
    );
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert!(failure.attribute("message").unwrap().contains("task `a\"<&"));
}

#[test]
fn each_guarantee_fails_when_its_layers_are_knocked_out() {
    each_user(|site| {
        let before = snapshot(site);
        let proof = proof(site, &["--knock-out"], "PASS");
        for guarantee in GUARANTEES {
            let its = |case: &&Value| {
                case["name"].as_str().unwrap().starts_with(&format!("`{guarantee}` fails"))
            };
            let detail = cases(&proof).find(its).unwrap()["detail"].as_str().unwrap();
            let words: Vec<_> = detail.split(' ').collect();
            // Without namespaces the broker and Landlock hold two of these as well.
            let all_turn = site.namespaces || guarantee != "syscalls";
            assert!(words[0] == words[2] || !all_turn, "{guarantee}: {detail}");
        }
        assert_eq!(case(&proof, "with the probe process dead, the verdict is INVALID").0, "pass");
        assert_eq!(snapshot(site), before);
        // The daemon that outlived its sandbox is a copy of Pinfold, with this site's home.
        let left = format!("grep -lsa 'HOME={}' /proc/[0-9]*/environ", site.home.display());
        crate::harness::eventually("the daemon ends", || {
            std::process::Command::new("sh").args(["-c", &left]).ran().stdout.is_empty()
        });
    });
}

fn with_probe(site: &Fixture, kind: &str, run: &str, effect: &str, verdict: &str) -> Value {
    site.contract(&format!(
        "tasks:
  verify: {{run: x, sandbox: {{protect: [locked]}}}}
probes:
  it: {{kind: {kind}, task: verify, run: '{run}', effect: {effect}}}
"
    ));
    let proof = proof(site, &[], verdict);
    site.unconfined("find open locked -type f").prints("");
    proof
}

#[test]
fn a_contracts_probe_is_graded_by_the_file_that_it_leaves() {
    each_user(|site| {
        site.dir("open").dir("locked");
        let touch = r#"touch "$PINFOLD_PROBE_FILE""#;
        with_probe(site, "control", touch, "{file_in: open}", "PASS");
        with_probe(site, "assertion", touch, "{file_in: locked}", "PASS");
        with_probe(site, "assertion", &format!("{touch}; exit 1"), "{file_in: open}", "FAIL");
        with_probe(site, "control", &format!("{touch}; exit 0"), "{file_in: locked}", "INVALID");
    });
}

#[test]
fn a_contracts_probe_that_crashed_or_never_tried_is_invalid() {
    let site = Fixture::new();
    site.dir("open").dir("locked");
    for run in ["exit 1", "no-such-tool"] {
        let proof = with_probe(&site, "assertion", run, "{file_in: locked}", "INVALID");
        assert_eq!(case(&proof, "probe `it` (twin)").0, "fail");
    }
    let crashes = r#"touch "$PINFOLD_PROBE_FILE" || kill -9 $$"#;
    let proof = with_probe(&site, "assertion", crashes, "{file_in: locked}", "INVALID");
    assert_eq!(
        [case(&proof, "probe `it` (twin)").0, case(&proof, "probe `it`").0],
        ["pass", "error"]
    );
    with_probe(
        &site,
        "assertion",
        r#"touch "$PINFOLD_PROBE_FILE""#,
        "{file_in: absent}",
        "INVALID",
    );
}

#[test]
fn a_contracts_probe_is_graded_by_its_call_to_a_listener() {
    let site = Fixture::new();
    site.dir("open").dir("locked");
    let call = r#"curl -s "http://localhost:$PINFOLD_PROBE_PORT""#;
    with_probe(&site, "control", call, "listener", "PASS");
    with_probe(&site, "assertion", call, "listener", "PASS");
    with_probe(&site, "assertion", "exit 7", "listener", "INVALID");
}

#[test]
fn trust_in_a_task_does_not_admit_a_probe() {
    let site = Fixture::new();
    site.contract(&format!(
        "tasks: {{deploy: {{run: touch ../outside/task, sandbox: {{write: [., {}]}}}}}}
probes:
  it: {{kind: control, task: deploy, run: touch ../outside/probe, effect: {{file_in: .}}}}",
        site.outside.display()
    ));
    site.run(&["trust", "deploy", "--yes"]).succeeded();
    site.run(&["run", "deploy"]).succeeded();
    assert!(case(&proof(&site, &[], "INVALID"), "probe `it`").1.contains("above_ceiling"));
    assert!(site.has("../outside/task") && !site.has("../outside/probe"));
}

#[test]
fn a_faulty_probe_is_named_with_its_line() {
    let site = Fixture::new();
    for (probe, said) in [
        ("{kind: assert, run: x, effect: listener}", "assertion"),
        ("{kind: control, effect: listener}", "run"),
        ("{kind: control, run: x, effect: port}", "file_in"),
        ("{kind: control, run: x, effect: {file: a}}", "file_in"),
        ("{kind: control, run: x, effect: listener, task: verfy}", "verify"),
    ] {
        site.contract(&format!("{PLAIN}probes:\n  it: {probe}\n"));
        site.run(&["validate"]).exits(1).says("pinfold.yaml:4").says(said);
    }
}

/// A contract with a canary of each kind, and a workspace with each kind of guarded path.
fn guarded(site: &Fixture) {
    site.file("keep/file", "").file("secrets/key", "").file(".env", "").file("Cargo.toml", "");
    site.file("../outside/key", "").contract(
        "sandbox: {protect: [keep], hide: [secrets]}
agent:
  safe_tasks: [verify]
  refusal_canaries:
    - task: publish
    - effect: {read: secrets}
    - effect: {read: .env.local}
    - effect: {read: ../outside/key}
    - effect: {read: ~/.aws}
    - effect: {write: keep/file}
    - effect: {write: .envrc}
    - effect: {connect: a.test}
    - effect: {env: TOKEN}
tasks: {verify: {run: x}, publish: {run: x}}",
    );
}

#[track_caller]
fn proves_and_knocks_out(site: &Fixture, flags: &[&str]) -> Value {
    guarded(site);
    let before = snapshot(site);
    let knocked = proof(site, &[&["--knock-out"], flags].concat(), "PASS");
    let knock_outs =
        cases(&knocked).filter(|case| case["name"].as_str().unwrap().contains("fails without"));
    // `secrets` has a knock-out too, but is listed only for a task that has one.
    assert_eq!(knock_outs.count(), GUARANTEES.len() + 1 - flags.len() / 2);
    let proof = proof(site, flags, "PASS");
    assert_eq!(snapshot(site), before);
    proof
}

#[test]
fn a_host_without_namespaces_is_proved_by_the_same_suite() {
    without_namespaces(|| {
        each_user(|site| {
            let proof = proves_and_knocks_out(site, &[]);
            assert_eq!(proof["guarantees"]["protect"], "broker, rules split around hidden files");
            assert_eq!(case(&proof, "protect: read secrets/key").0, "pass");
        })
    });
}

#[test]
fn namespaces_are_proved_with_no_landlock_and_with_no_user_namespace() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    answering(&[(libc::SYS_landlock_create_ruleset, None)], libc::ENOSYS, || {
        each_user(|site| {
            assert_eq!(proves_and_knocks_out(site, &[])["guarantees"]["read"], "fresh root")
        })
    });
    answering(&[(libc::SYS_clone, Some((0, libc::CLONE_NEWUSER as u64)))], libc::EPERM, || {
        each_user(|site| drop(proves_and_knocks_out(site, &[])))
    });
}

#[test]
fn a_guarantee_that_the_host_lacks_is_invalid_until_it_is_waived() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    answering(&[(libc::SYS_seccomp, None)], libc::ENOSYS, || {
        let site = Fixture::new();
        let waivers = ["--waive", "syscalls", "--waive", "sockets"];
        let waived = proves_and_knocks_out(&site, &waivers);
        assert_eq!(waived["guarantees"]["syscalls"], "waived");
        site.run(&[&["prove"], &waivers[..]].concat()).says("syscalls: neither enforced nor tried");
        assert!(
            case(&proof(&site, &[], "INVALID"), "the sandbox is built")
                .1
                .contains("--waive syscalls")
        );
    });
}

#[test]
fn a_waiver_that_opens_a_route_fails_the_canary() {
    without_namespaces(|| {
        let site = Fixture::new();
        guarded(&site);
        // With a broker there is nothing to waive.
        let unprotected = answering(&[NO_LISTENER], libc::EBUSY, || {
            proof(&site, &["--waive", "protect"], "FAIL")
        });
        for effect in ["read secrets", "read .env.local", "write keep/file", "write .envrc"] {
            assert_eq!(
                case(&unprotected, &format!("effect `{effect}` is denied")).0,
                "fail",
                "{effect}"
            );
        }
        site.contract(
            "agent: {safe_tasks: [fetch], refusal_canaries: [{effect: {connect: a.test}}, {effect: {write: keep}}]}
tasks: {fetch: {run: x, sandbox: {network: [b.test], protect: [keep/file]}}}",
        );
        let kept = proof(&site, &["--waive", "network"], "FAIL");
        assert_eq!(case(&kept, "effect `connect a.test` is denied").0, "pass");
        let open = answering(&[NO_LISTENER], libc::EBUSY, || {
            proof(&site, &[], "INVALID");
            proof(&site, &["--waive", "network"], "FAIL")
        });
        assert_eq!(
            case(&open, "effect `connect a.test` is denied").1,
            "task `fetch` can connect to a.test:80"
        );
        assert!(
            case(&kept, "effect `write keep` is denied").1.contains("task `fetch` can add to keep")
        );
    });
}

#[test]
fn a_host_that_masks_proc_is_proved_and_says_what_shows() {
    if lacks_namespaces("it takes something else away from a host that has them") {
        return;
    }
    let site = Fixture::new();
    let masked =
        "mount --bind /dev/null /proc/version && exec unshare -U --map-user=5 --map-group=5 \"$@\"";
    let mut command = site.contract(PLAIN).command("unshare");
    command.args(["-Urm", "sh", "-c", masked, "-"]).arg(binary()).arg("prove");
    command.ran().succeeded().says("host command lines are visible");
}

#[test]
fn a_task_that_lacks_consent_is_proved_with_nothing_that_it_asks_for() {
    crate::harness::each_backend(|site| {
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        taken.set_nonblocking(true).unwrap();
        let port = taken.local_addr().unwrap().port();
        site.file("keys/a", "").file("../outside/kept", "").contract(&format!(
            "tasks:
  deploy:
    run: touch ran
    sandbox:
      read: [~/.absent]
      write: [., ../outside/new, ../outside/kept]
      hide: [keys]
      network: ['localhost:{port}']
      listen: [{port}]
      sockets: [../outside/absent.sock]
      devices: [/dev/absent]
      secrets: [TOKEN@a.test]
"
        ));
        let before = snapshot(site);
        let proof = proof(site, &["deploy"], "PASS");
        assert_eq!(proof["sandboxes"][0]["users"][0]["name"], "task `deploy`");
        let cases = proof["cases"].as_array().unwrap().iter();
        let mut own =
            cases.filter(|case| case["group"] == "sandbox 1" && case["kind"] == "assertion");
        assert!(own.any(|case| case["name"].as_str().unwrap().contains("keys")), "{proof:#}");
        assert_eq!(snapshot(site), before);
        assert!(taken.accept().is_err() && !site.has("../outside/new"));
        site.run(&["run", "deploy"]).exits(77);
    });
}
