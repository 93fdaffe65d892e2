//! Who lets a task use a secret, where its value comes from, and how it is shown.

use super::site::{TOKEN, as_one_user};
use crate::harness::{Fixture, Run};

const CALL: &str = r#"curl -fsS -H "Authorization: $KEY" https://api.test/"#;

fn task(secrets: &str) -> String {
    format!(
        "tasks:\n  t:\n    run: '{CALL}'\n    sandbox: {{network: [api.test], secrets: [{secrets}]}}\n"
    )
}

#[test]
fn a_secret_needs_consent_to_its_very_host() {
    as_one_user(|site| {
        let run = || site.pinfold(&["run", "t"]).env("KEY", TOKEN).ran();
        site.files.contract(&task("KEY@api.test"));
        run().exits(77).says("use the secret KEY on api.test");
        site.run(&["trust", "--yes"]).succeeded().says("MAY use the secret KEY on api.test");
        run().prints("authorized\n");
        site.run(&["explain", "t"]).says("KEY@api.test");
        site.run(&["run", "t"]).exits(125).says("the secret KEY has no value");
        site.pinfold(&["run", "t"]).env("KEY", "short").ran().exits(125).says("8 to 16,384 bytes");

        site.files.contract(&task("KEY@api.test, KEY@other.test"));
        run().exits(77);
        site.files
            .policy("allow: [{network: [api.test], secrets: [KEY@api.test, KEY@other.test]}]");
        run().prints("authorized\n");
        site.files.contract(&format!(
            "env: {{vars: {{KEY: {{required: true}}}}}}\n{}",
            task("KEY@api.test")
        ));
        run().prints("authorized\n");
        site.files.policy("deny: {env: [KEY]}\nallow: [{secrets: [KEY@api.test]}]");
        run().exits(77);
    });
}

#[test]
fn a_policy_names_the_source_and_the_only_hosts() {
    as_one_user(|site| {
        let files = site.files;
        let policy = |source: &str| {
            files.policy(&format!("allow: [{{network: [api.test]}}]\nsecrets: {{KEY: {{{source}, hosts: [api.test]}}}}"))
        };
        let run = || site.exec(&["--net", "api.test", "--secret", "KEY@api.test"], CALL);
        files.file(files.home.join("key"), format!("\u{feff}{TOKEN}\r\n"));
        for source in ["file: ~/key", "command: cat ~/key", "command: [printenv, TOKEN]"] {
            policy(source);
            run().prints("authorized\n");
        }
        site.exec(&["--secret", "KEY@other.test"], "true").exits(77).says("policy.yaml:2");
        site.exec(&["--env", "KEY"], "true").exits(77).says("policy.yaml:2");
        policy("command: cat ~/key >&2; exit 3");
        run().exits(125).says("cannot read the secret KEY from the policy's command");
        policy("file: ~/absent");
        run().exits(125).says("home/absent");
        policy(&format!("file: {}", files.path("key").display()));
        run().exits(78).says("inside the workspace");

        files.policy("").file("own.yaml", "secrets: {KEY: {command: touch /tmp/ran}}");
        site.exec(&["--policy", "own.yaml", "--secret", "KEY@api.test"], "true")
            .exits(78)
            .says("can only deny");
    });
}

#[test]
fn a_bad_entry_names_its_line_and_its_fix() {
    let site = Fixture::new();
    for (keys, fix) in [
        ("secrets: [KEY]", "write NAME@HOST"),
        ("secrets: [KEY@public]", "name the hosts"),
        ("secrets: ['login@*.a.test']", "one host"),
        ("secrets: ['login@registry:nmp']", "known tool"),
        ("network: [get a.test/x]", "begin with GET"),
        ("network: [GET a.test]", "METHOD HOST/PATH"),
        ("network: [GET a.test/x*]", "one whole segment"),
        ("network: ['GET a.test/x?y']", "no query"),
        ("network: [GET a.test/../x]", "no `.` or `..`"),
        ("network: ['publish:nmp']", "npm"),
    ] {
        site.contract(&format!("tasks:\n  t:\n    run: x\n    sandbox: {{{keys}}}\n"));
        site.run(&["validate"]).exits(1).says("pinfold.yaml:4").says(fix);
    }
    let mut unconfined =
        site.pinfold(&["exec", "--unconfined", "--secret", "KEY@a.test", "--", "true"]);
    std::fs::remove_file(site.path("pinfold.yaml")).unwrap();
    unconfined.env("KEY", TOKEN).ran().exits(125).says("needs Pinfold's relay");
}

#[test]
fn diff_counts_a_new_host_or_request_as_wider_and_audit_offers_the_rewrite() {
    let site = Fixture::new();
    let contract =
        |keys: &str| site.contract(&format!("tasks: {{t: {{run: x, sandbox: {{{keys}}}}}}}"));
    contract("network: [GET a.test/x/**, 'registry:npm'], secrets: [API_TOKEN@a.test]");
    site.unconfined(
        "git init -q && git add . && git -c user.name=T -c user.email=t@a.test commit -qm First",
    )
    .succeeded();
    for (keys, change) in [
        (
            "network: [GET a.test/x/**], secrets: [API_TOKEN@a.test, API_TOKEN@b.test]",
            "Can use the secret `API_TOKEN` on `b.test`",
        ),
        ("network: [GET a.test/**]", "`GET a.test/**`"),
        ("network: [a.test]", "Can connect to `a.test`"),
        ("network: ['publish:npm']", "`publish:npm`"),
    ] {
        contract(keys).run(&["diff", "HEAD", "."]).exits(1).says(change);
    }
    contract("network: [GET a.test/x/*/y], secrets: [API_TOKEN@a.test]")
        .run(&["diff", "HEAD", "."])
        .succeeded();

    let findings = |keys| {
        let audit = contract(keys).run(&["audit", "--json"]).json();
        let all = audit["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["rule"].as_str().unwrap().contains("secret"));
        String::from_iter(
            all.map(|it| format!("{} {}", it["severity"], it["message"].as_str().unwrap())),
        )
    };
    let variable = findings("network: [a.test], env: [API_TOKEN]");
    assert!(
        variable.starts_with("\"medium\"") && variable.contains(r#"secrets: ["API_TOKEN@a.test"]"#),
        "{variable}"
    );
    assert!(findings("network: [a.test], secrets: [API_TOKEN@a.test]").starts_with("\"low\""));
    assert_eq!(findings("network: [GET a.test/x], secrets: [API_TOKEN@a.test]"), "");
}
