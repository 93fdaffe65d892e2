//! `pinfold attest`, and what cosign, OpenSSH and in-toto's library make of its statements.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::act::{TOOLS, offline};
use crate::harness::{Fixture, Run, RunResult, each_backend, eventually};
use crate::network::world::World;
use crate::trust::commit;

const BUILD: &str = "mkdir -p dist/deep docs; echo app > dist/deep/app; echo page > docs/page; \
                     echo more >> notes; ln -s app dist/link; ln -s notes link; rm gone";

/// A file in an output folder goes by the kernel's clock, which must tick between two writers.
fn tick() {
    let now = clock_gettime(ClockId::Realtime);
    eventually("the clock ticks", || clock_gettime(ClockId::RealtimeCoarse) > now);
}

fn build(site: &Fixture) -> Value {
    commit(site.file("notes", "").file("gone", "").file("source", ""));
    site.file("dist/old", "planted");
    tick();
    let receipt = site.run(&["exec", "--json", "--", "sh", "-ec", BUILD]).succeeded().json();
    tick();
    receipt
}

fn names(statement: &Value) -> Vec<&str> {
    statement["subject"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn subjects_are_the_runs_own_files_while_they_are_unchanged() {
    each_backend(|site| {
        let receipt = build(site);
        let attest = |args: &[&str]| site.run(&[&["attest"], args].concat());
        attest(&["-o", "dist/later"]).succeeded();
        attest(&["-o", "dist/later"]).succeeded();
        let statement: Value = serde_json::from_str(&site.read("dist/later")).unwrap();
        assert_eq!(names(&statement), ["dist/deep/app", "docs/page", "notes"]);
        let sum = site.unconfined("sha256sum dist/deep/app").stdout;
        assert_eq!(statement["subject"][0]["digest"]["sha256"], sum[..64]);
        let predicate = &statement["predicate"];
        assert_eq!(predicate["runDetails"]["metadata"]["invocationId"], receipt["id"]);
        let definition = &predicate["buildDefinition"];
        assert_eq!(definition["internalParameters"]["probes"], "PASS");
        let source = json!([{
            "name": "source",
            "digest": {"gitCommit": receipt["source_commit"]},
            "annotations": {"workingTreeCompared": false},
        }]);
        assert_eq!(definition["resolvedDependencies"], source);

        for other in ["dist/old", "source", "link", "dist/link", "absent", "../outside"] {
            attest(&["--subject", other]).exits(1).says("left no file");
        }
        // A newer file may have replaced one of the run's.
        attest(&["--subject", "dist"]).exits(1).says("dist/later has changed since");
        site.unconfined("rm dist/later").succeeded();
        attest(&[]).succeeded();
        for file in ["dist/deep/app", "docs/page"] {
            // The same size and the same time of modification.
            let edit = "touch -r $f ../outside/t; tr a b < $f > ../outside/c; cat ../outside/c > $f; touch -r ../outside/t $f";
            site.unconfined(&format!("f={file}; {edit}")).succeeded();
            attest(&["--subject", file]).exits(1).says("has changed since");
            attest(&[]).exits(1).says("has changed since");
        }
        let id = receipt["id"].as_str().unwrap();
        assert_eq!(names(&attest(&[id, "--subject", "notes"]).succeeded().json()), ["notes"]);
    });
}

#[test]
fn a_failed_unconfined_waived_or_observed_run_is_refused() {
    let site = Fixture::new();
    let attest = |args: &[&str]| site.run(&[&["attest", "last"], args].concat());
    site.confined("touch a; exit 3").exits(3);
    attest(&[]).exits(1).says("`failed`");
    site.confined("true").succeeded();
    attest(&[]).exits(1).says("changed no file");
    site.run(&["exec", "--unconfined", "--", "touch", "b"]).succeeded();
    attest(&["--allow", "waived"]).exits(1).says("no sandbox");
    site.confined("seq 1025 | xargs touch").succeeded();
    attest(&[]).exits(2).says("more than 1024");

    site.contract(
        "tasks: {open: {run: 'true', sandbox: off}, t: {run: touch c, depends_on: [open]}}",
    );
    site.run(&["trust", "t", "--yes"]).succeeded();
    let observed = ["exec", "--observe", "network", "--", "touch", "d"];
    for (run, weakness, other) in
        [(&["run", "t"][..], "waived", "observed"), (&observed, "observed", "waived")]
    {
        site.run(run).succeeded();
        attest(&["--allow", other]).exits(1).says(&format!("--allow {weakness}"));
        attest(&["--allow", weakness, "-o", "../outside/it"]).succeeded();
        let verify = ["attest", "verify", "../outside/it", "--unsigned"];
        site.run(&verify).exits(1).says(weakness);
        site.run(&[&verify[..], &["--allow", weakness]].concat()).succeeded();
    }
}

#[test]
fn dependencies_are_what_the_relay_saw_served() {
    let site = Fixture::new();
    let world = World::new(&site);
    site.policy("ceiling: {network: [public]}");
    let script =
        "curl -sf listed.test/page unlisted.test/page > app; ! curl -sf listed.test/absent";
    world.run("'GET listed.test/**', unlisted.test", script).succeeded();
    let statement = site.run(&["attest"]).succeeded().json();
    let all = statement["predicate"]["buildDefinition"]["resolvedDependencies"].as_array().unwrap();
    let named = all.iter().map(|it| it.get("uri").unwrap_or(&it["name"]).as_str().unwrap());
    assert_eq!(
        Vec::from_iter(named),
        ["contract", "policy", "http://listed.test/page", "tcp://unlisted.test:80"]
    );
}

#[test]
fn verify_rejects_a_changed_subject_statement_or_signer() {
    let site = Fixture::new();
    // ssh-keygen wants its user in /etc/passwd, where the ordinary one is not.
    site.file(
        "../outside/bin/ssh-keygen",
        "#!/bin/sh\nexec unshare --map-root-user /usr/bin/ssh-keygen \"$@\"\n",
    );
    let keys = "for key in ci other; do bin/ssh-keygen -q -t ed25519 -N '' -f $key; echo ci $(cat $key.pub) > $key.signers; done";
    site.unconfined(&format!("cd ../outside; chmod +x bin/*; {keys}")).succeeded();
    let run = |words: &str| {
        let mut command = site.pinfold(&Vec::from_iter(words.split(' ')));
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", site.outside.display())).ran()
    };
    build(&site);
    let envelope = run("attest --key ../outside/ci").succeeded().json();
    let verify = |document: &Value, flags: &str| {
        site.file("../outside/it", document.to_string());
        run(&format!("attest verify ../outside/it --signers ../outside/{flags}"))
    };
    verify(&envelope, "ci.signers").succeeded().says("Verified 3 files. Signed by ci.");
    let by_hand = r#"cd ../outside; jq -r .payload it | base64 -d > statement; jq -r '.signatures[0].sig' it | base64 -d > sig
{ printf 'DSSEv1 28 application/vnd.in-toto+json %s ' $(wc -c < statement); cat statement; } |
  bin/ssh-keygen -Y verify -f ci.signers -I ci -n pinfold-attestation -s sig"#;
    site.unconfined(by_hand).succeeded();
    run("attest verify ../outside/it --unsigned").exits(2);

    verify(&envelope, "other.signers").exits(1).says("not accepted");
    verify(&run("attest --key ../outside/other").json(), "ci.signers")
        .exits(1)
        .says("not accepted");
    let statement = site.read("../outside/statement");
    let mut forged = envelope.clone();
    forged["payload"] = STANDARD.encode(statement.replace("human", "agent")).into();
    verify(&forged, "ci.signers").exits(1).says("not accepted");
    verify(&serde_json::from_str(&statement).unwrap(), "ci.signers").exits(1).says("it has none");
    verify(&json!([]), "ci.signers").exits(2);

    site.file("renamed", "app\n").file("dist/deep/app", "other\n");
    verify(&envelope, "ci.signers").exits(1).says("dist/deep/app is not what was attested");
    verify(&envelope, "ci.signers --subject dist/deep/app").exits(1);
    verify(&envelope, "ci.signers --subject renamed").succeeded();
    site.unconfined("cp ../outside/ci key").succeeded();
    run("attest --subject notes --key key").exits(2).says("in the workspace");
}

const IN_TOTO: &str = "
import json, sys
from google.protobuf.json_format import Parse, ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1.resource_descriptor import ResourceDescriptor
from in_toto_attestation.v1 import statement, statement_pb2
text = open(sys.argv[1]).read()
statement.Statement.copy_from_pb(Parse(text, statement_pb2.Statement())).validate()
provenance = ParseDict(json.loads(text)['predicate'], Provenance())
for dependency in provenance.build_definition.resolved_dependencies:
    ResourceDescriptor.copy_from_pb(dependency).validate()
print(provenance.run_details.metadata.invocation_id)
";

#[test]
fn cosign_signs_and_verifies_the_statement_offline_and_in_toto_accepts_it() {
    let site = Fixture::new();
    let receipt = build(&site);
    site.run(&["attest", "-o", "../outside/statement"]).succeeded();
    let mut python = site.command("/opt/pinfold-test-intoto/bin/python");
    let parsed = python.args(["-c", IN_TOTO, "../outside/statement"]).ran().succeeded();
    assert_eq!(receipt["id"], parsed.stdout.trim());

    let cosign = |words: &str| -> RunResult {
        let mut command = site.command(format!("{TOOLS}/cosign"));
        offline(&site, command.env("COSIGN_PASSWORD", "").args(words.split_whitespace()))
    };
    cosign("generate-key-pair --output-key-prefix ../outside/ci").succeeded();
    cosign("generate-key-pair --output-key-prefix ../outside/other").succeeded();
    cosign(
        "attest-blob --statement ../outside/statement --type slsaprovenance1 --key ../outside/ci.key \
         --bundle ../outside/bundle --use-signing-config=false --tlog-upload=false --yes",
    )
    .succeeded();
    let verify = |key: &str, file: &str| {
        cosign(&format!(
            "verify-blob-attestation --bundle ../outside/bundle --type slsaprovenance1 \
             --key ../outside/{key}.pub --insecure-ignore-tlog {file}"
        ))
    };
    verify("ci", "dist/deep/app").succeeded();
    verify("ci", "dist/old").exits(1);
    verify("other", "dist/deep/app").exits(1);
}
