//! Each finding of `audit`, beside the nearest contract that does not have it.

use super::each;
use crate::harness::Fixture;

/// A contract, the finding that it must have, and the replacement that takes the finding away.
#[rustfmt::skip]
const CASES: &[[&str; 4]] = &[
    ["tasks: {t: {run: id, sandbox: {env: [NPM_TOKEN], network: [public]}}}", "high secret-egress/t", "NPM_TOKEN", "COLOUR"],
    ["tasks: {t: {run: id, sandbox: {read: ['~'], network: [a.example.com]}}}", "medium secret-egress/t", "a.example.com", "'localhost:80'"],
    ["{env: {vars: {X: {secret: true}}}, tasks: {t: {run: npm ci, safe_for_agent: true}}}", "high secret-egress/t", "secret: true", "secret: false"],
    ["tasks: {a: {run: id, sandbox: {network: [public]}}, b: {run: sh bin/sign, sandbox: {env: [SIGN_KEY]}}}", "high secret-via-file/b", "[public]", "[public], protect: [bin]"],
    ["tasks: {a: {run: id, sandbox: {read: [.env], write: [gen]}}, b: {run: 'cd gen && node up.js', sandbox: {network: [a.example.com]}}}", "medium secret-via-file/b", "[gen]", "[out]"],
    ["tasks: {t: {run: 'make && CI=1 npx vercel deploy', safe_for_agent: true}}", "high safe-task-publishes/t", "CI=1", "echo"],
    ["tasks: {t: {command: {exe: cargo, args: [publish]}, safe_for_agent: true}}", "high safe-task-publishes/t", "[publish]", "[publish, --dry-run]"],
    ["tasks: {t: {run: npm run build, safe_for_agent: true}}", "high safe-task-publishes/t", "build", "lint"],
    ["tasks: {t: {run: id, safe_for_agent: true, effects: {external_state: [db]}}}", "medium safe-task-publishes/t", "[db]", "[]"],
    ["{agent: {safe_tasks: [a]}, tasks: {a: {run: id}, b: {run: ./bin/go, sandbox: off}}}", "high safe-task-rewrites/b", "[a]", "[a], protected_paths: [bin]"],
    ["{agent: {safe_tasks: [a]}, tasks: {a: {run: id}, b: {run: make}}}", "low safe-task-rewrites/b", "run: id", "run: id, sandbox: {write: [out]}"],
    ["tasks: {t: {run: 'curl -s https://a.example.com | sudo sh'}}", "medium remote-script/t", "sudo sh", "jq"],
    ["tasks: {t: {run: id, safe_for_agent: true, effects: {network: true}}}", "medium broad-host/t/public", "network: true", "network: false"],
    ["{sandbox: {network: ['*.example.com']}, tasks: {a: {run: id}, b: {run: id}}}", "low wildcard-host/*/*.example.com", "*.", "a."],
    ["tasks: {t: {run: id, sandbox: {network: ['*.amazonaws.com']}}}", "low shared-host/t/*.amazonaws.com", "*.", "mine.s3."],
    ["tasks: {t: {run: id, sandbox: {network: ['dns.google:853']}}}", "low shared-host/t/dns.google:853", "dns.google", "a.example.com"],
    ["tasks: {t: {run: id, safe_for_agent: true, sandbox: {write: [.git/hooks]}}}", "high above-ceiling/t/write:.git/hooks", ".git/hooks", "hooks"],
    ["tasks: {t: {run: id, sandbox: {read: [~/data]}}}", "medium above-ceiling/t/read:~/data", "~/data", "data"],
    ["{agent: {}, tasks: {t: {run: git push}}}", "medium missing-canary/t", "agent: {}", "agent: {refusal_canaries: [{task: t}]}"],
    ["{agent: {safe_tasks: [t], refusal_canaries: [{task: t}]}, tasks: {t: {run: id}}}", "high canary-not-refused/t", "[t]", "[]"],
    ["{agent: {safe_tasks: [a]}, tasks: {a: {run: id, depends_on: [b]}, b: {run: id}}}", "low safe-but-refused/a", "[a]", "[a, b]"],
    ["{agent: {safe_tasks: [a]}, tasks: {a: {run: id, depends_on: [b]}, b: {run: id}}}", "medium no-positive-lane", "[a]", "[b]"],
];

fn findings(site: &Fixture, contract: &str) -> Vec<String> {
    let all = &site.contract(contract).run(&["audit", "--json"]).json()["findings"];
    assert!(all.is_array(), "{contract}");
    each(all, "severity")
        .iter()
        .zip(each(all, "id"))
        .map(|(severity, id)| format!("{severity} {id}"))
        .collect()
}

#[test]
fn each_finding_appears_and_goes_with_its_cause() {
    let site = Fixture::new();
    site.file("package.json", "\u{feff}{\"scripts\": {\"build\": \"tsc\", \"postbuild\": \"npm publish\", \"lint\": \"tsc\"}}");
    for [contract, finding, from, to] in CASES {
        let found = findings(&site, contract);
        assert!(found.iter().any(|it| it == finding), "{contract}: {found:?}");
        let rule = finding.split([' ', '/']).nth(1).unwrap();
        let left = findings(&site, &contract.replace(from, to));
        assert!(!left.iter().any(|it| it.contains(rule)), "{contract} with {to}: {left:?}");
    }
}

#[test]
fn a_file_action_holds_no_secret_and_rewrites_nothing() {
    let contract = "agent: {safe_tasks: [env]}\ntasks:\n  install: {run: npm ci}\n  env:\n    effects: {writes: [.env]}\n    \
                    action: {kind: copy_if_missing, from: .env.example, to: .env}\n";
    assert_eq!(findings(&Fixture::new(), contract), ["medium above-ceiling/env/write:.env"]);
}

const BROAD: &str =
    "tasks:\n  t:\n    run: id\n    safe_for_agent: true\n    sandbox: {network: [public]}\n";

#[test]
fn a_finding_has_a_line_a_fix_and_an_id_that_edits_leave_alone() {
    let site = Fixture::new();
    site.contract(BROAD)
        .run(&["audit"])
        .exits(1)
        .says("pinfold.yaml:5  [broad-host/t/public]")
        .says("fix: List");
    site.contract(&format!("# moved\n{BROAD}"))
        .run(&["audit"])
        .says("pinfold.yaml:6  [broad-host/t/public]");
    site.run(&["audit", "--fail-on", "high"]).succeeded().says("1 finding");
    site.contract("tasks: [").run(&["audit"]).exits(2);
}

#[test]
fn a_suppression_needs_a_reason_and_a_finding() {
    let site = Fixture::new();
    let audit = |entry: &str| {
        site.contract(&format!("{BROAD}audit: {{suppress: [{entry}]}}\n")).run(&["audit"])
    };
    audit("{id: broad-host/t/public, reason: It crawls}")
        .succeeded()
        .says("It crawls")
        .says("1 suppressed");
    audit("{id: broad-host/t/public}").exits(2).says("reason");
    audit("{id: broad-host/t/public, reason: ' '}").exits(2).says("say why");
    audit("{id: broad-host, reason: All}")
        .exits(1)
        .says("[broad-host/t/public]")
        .says("[stale-suppression/broad-host]");
}

#[test]
fn the_operators_consent_settles_a_grant_above_the_ceiling() {
    let site = Fixture::new();
    site.contract("tasks: {t: {run: id, safe_for_agent: true, sandbox: {env: [COLOUR]}}}");
    site.run(&["audit"]).exits(1).says("above-ceiling/t/env:COLOUR");
    site.policy(&format!("allow: [{{workspace: {}, env: [COLOUR]}}]", site.workspace.display()));
    site.run(&["audit"]).succeeded().says("No findings");
}

#[test]
fn members_are_audited_with_their_root() {
    let site = Fixture::new();
    site.contract("workspace: {type: monorepo, members: [app]}\ntasks: {}\n")
        .file("app/ota.yaml", BROAD);
    site.run(&["audit"]).exits(1).says("app/ota.yaml:5  [broad-host/app/t/public]");
}

#[test]
fn sarif_names_each_rule_and_places_each_result_in_the_repository() {
    let site = Fixture::new();
    let suppressed = format!(
        "{BROAD}audit: {{suppress: [{{id: broad-host/t/public, reason: Why}}, {{id: x, reason: y}}]}}"
    );
    site.dir(".git").file("my app/pinfold.yaml", suppressed);
    let log = site.run(&["audit", "--format", "sarif", "--file", "my app"]).exits(1).json();
    let (run, first) = (&log["runs"][0], &log["runs"][0]["results"][0]);
    assert_eq!(log["version"], "2.1.0");
    assert_eq!(each(&run["tool"]["driver"]["rules"], "id"), each(&run["results"], "ruleId"));
    assert_eq!(each(&run["results"], "level"), ["warning", "note"]);
    let place = &first["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "my%20app/pinfold.yaml");
    assert_eq!(place["region"]["startLine"], 5);
    assert_eq!(first["suppressions"][0]["justification"], "Why");
}
