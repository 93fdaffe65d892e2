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
    ["{agent: {safe_tasks: [a, c]}, tasks: {a: {run: id, depends_on: [b]}, b: {run: id}, c: {run: id}}}", "low safe-but-refused/a", "[a, c]", "[a, b, c]"],
    ["{agent: {safe_tasks: [a]}, tasks: {a: {run: id, depends_on: [b]}, b: {run: id}}}", "medium no-positive-lane", "[a]", "[a, b]"],
    ["tasks: {t: {run: id}}", "low no-positive-lane", "id", "id, safe_for_agent: true"],
    ["{agent: {}, tasks: {release: {run: id}}}", "low missing-canary/release", "agent: {}", "agent: {refusal_canaries: [{task: release}]}"],
    ["tasks: {t: {run: id, sandbox: {network: ['localhost:2375']}}}", "medium above-ceiling/t/network:localhost:2375", "localhost:2375", "a.test"],
    ["tasks: {t: {run: id, sandbox: {network: [api.github.com]}}}", "low shared-host/t/api.github.com", "api.github.com", "GET api.github.com/repos/me/**"],
    ["{agent: {writable_paths: [bin]}, tasks: {t: {run: bin/go, sandbox: {secrets: [T@a.test]}}}}", "high safe-task-rewrites/t", "[bin]", "[src]"],
    ["tasks: {t: {run: id, safe_for_agent: true, sandbox: {env: [API_KEY]}}}", "high secret-to-agent/t", "env: [API_KEY]", "secrets: [API_KEY@a.test]"],
    ["tasks: {t: {run: id, approval: {approvers: a}, sandbox: {read: [.env]}}}", "medium secret-to-agent/t", "read: [.env]", "read: []"],
    ["tasks: {t: {run: make -C sub -j 2, safe_for_agent: true}}", "high safe-task-publishes/t", "-j 2", "docs"],
    ["tasks: {t: {run: ./ci.sh, safe_for_agent: true}}", "high safe-task-publishes/t", "./ci.sh", "cat ci.sh"],
    ["tasks: {t: {run: aws s3 rm s3://b --recursive, safe_for_agent: true}}", "high safe-task-destroys/t", "s3 rm", "s3 ls"],
    ["tasks: {t: {run: git clean -fdx, safe_for_agent: true}}", "medium safe-task-destroys/t", "-fdx", "-ndx"],
    ["tasks: {t: {run: 'rm -rf ./*', safe_for_agent: true}}", "medium safe-task-destroys/t", "rm", "cd dist && rm"],
    ["tasks: {t: {run: psql -c 'DROP TABLE a', safe_for_agent: true, sandbox: {network: ['db.test:5432']}}}", "high safe-task-destroys/t", "DROP", "SELECT"],
    ["tasks: {t: {run: npm run, pass_args: true, safe_for_agent: true}}", "medium pass-args/t", "npm run", "npm run lint --"],
    ["tasks: {t: {command: {exe: npx}, pass_args: true, safe_for_agent: true, sandbox: {network: [a.test]}}}", "high pass-args/t", "npx", "jest"],
    ["tasks: {t: {run: 'git \"$@\" | head', pass_args: true, safe_for_agent: true}}", "medium pass-args/t", "git", "git log"],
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
    site.file("ci.sh", "#!/bin/bash\r\nset -e\r\n. lib.sh\r\n")
        .file("lib.sh", "./ci.sh\nmake -C sub");
    site.file(
        "sub/Makefile",
        "TOOL = kubectl\nall: docs\n\t$(MAKE) up\ndocs:\nup:\n\t@$(TOOL) apply -f .",
    );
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
    assert_eq!(findings(&Fixture::new(), contract), ["low above-ceiling/env/write:.env"]);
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
    assert_eq!(each(&run["results"], "level"), ["note"]);
    let place = &first["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "my%20app/pinfold.yaml");
    assert_eq!(place["region"]["startLine"], 6);
    assert!(!log.to_string().contains("broad-host"), "a suppressed finding is left out");
}

#[test]
fn a_credential_that_is_written_out_is_found_once_and_never_printed() {
    let (site, random) = (Fixture::new(), "a1B2c3D4e5F6g7H8i9J0");
    site.file("go.sh", format!("id\nAPI_KEY={random}x ./call\n"))
        .file(".env", format!("A_KEY={random}y"));
    let contract = format!(
        "env: {{vars: {{X_TOKEN: {{default: {random}z}}}}}}\ntasks:\n  \
         a: {{run: 'git push https://ghp_{random}@a.test', safe_for_agent: true}}\n  \
         b: {{run: '. .env; sh go.sh', env: {{T: ghp_{random}}}}}\n"
    );
    let all = site.contract(&contract).run(&["audit", "--json"]).json();
    let literal =
        all["findings"].as_array().unwrap().iter().filter(|it| it["rule"] == "literal-secret");
    let mut places: Vec<_> = literal
        .map(|it| format!("{} {}:{}", it["severity"], it["file"], it["line"]).replace('"', ""))
        .collect();
    places.sort();
    assert_eq!(places, ["high pinfold.yaml:3", "medium go.sh:2", "medium pinfold.yaml:1"]);
    for command in ["audit", "audit --json", "audit --format sarif", "report -o -"] {
        site.run(&Vec::from_iter(command.split(' '))).says("git push").never_says(random);
    }
}

#[test]
fn one_cause_is_one_finding() {
    let site = Fixture::new();
    let safe = "{run: id, safe_for_agent: true}";
    let shared = format!("env: {{vars: {{A_TOKEN: {{}}}}}}\ntasks: {{a: {safe}, b: {safe}}}");
    assert_eq!(findings(&site, &shared), ["high secret-to-agent/a"]);
    site.run(&["audit"]).says("It also concerns `b`");
    let blocked = "agent: {safe_tasks: [a, b]}\ntasks: {a: {run: id, depends_on: [s]}, b: {run: id, depends_on: [s]}, s: {run: id}}";
    assert_eq!(findings(&site, blocked), ["medium no-positive-lane"]);
    site.run(&["audit"]).says("Declare `s` safe");
}

#[test]
fn following_the_advice_clears_a_rewrite() {
    let site = Fixture::new();
    site.file("package.json", r#"{"scripts": {"ship": "tool"}}"#);
    let contract = "agent: {protected_paths: [], refusal_canaries: [{task: a}, {task: b}]}\ntasks:\n  \
        setup: {run: npm ci, safe_for_agent: true, effects: {writes: [package-lock.json]}}\n  \
        a: &a {run: npm run ship, depends_on: [], sandbox: {secrets: [T@a.test]}}\n  b: *a\n";
    let rewrites = |contract: &str| {
        findings(&site, contract).iter().filter(|it| it.contains("rewrites")).count()
    };
    assert_eq!(rewrites(contract), 1);
    let steps = [
        (
            "Add `.npmrc`, `package-lock.json` and `package.json` to",
            "paths: []",
            "paths: [.npmrc, package-lock.json, package.json]",
        ),
        (
            "Take `package-lock.json` out of the `write` or `effects.writes` of `setup`",
            "writes: [package-lock.json]",
            "writes: []",
        ),
        (
            "begin afresh with `rm -rf node_modules` or `npm ci`",
            "depends_on: []",
            "depends_on: [setup]",
        ),
    ];
    let followed = steps.iter().fold(contract.to_owned(), |contract, (advice, from, to)| {
        site.contract(&contract).run(&["audit"]).says(advice);
        contract.replace(from, to)
    });
    assert_eq!(rewrites(&followed), 0);
}

#[test]
fn a_suppression_holds_for_what_was_reviewed_until_it_expires() {
    let site = Fixture::new();
    let task = "tasks: {t: {run: id, safe_for_agent: true, sandbox: {env: [A_TOKEN], network: [a.test]}}}\n";
    let audit = |task: &str, terms: &str| {
        let entry =
            format!("audit: {{suppress: [{{id: secret-egress/t, reason: Known, {terms}}}]}}");
        site.contract(&format!("{task}{entry}")).run(&["audit"])
    };
    let digest =
        each(&site.contract(task).run(&["audit", "--json"]).json()["findings"], "reviewed")
            .remove(0);
    let reviewed = &format!("reviewed: {digest}");
    audit(task, "").exits(1).says(&format!("Add `{reviewed}`")).says("1 finding");
    audit(&format!("# Moved\n{task}"), reviewed).succeeded();
    for (from, to) in
        [("A_TOKEN", "A_TOKEN, B_TOKEN"), ("a.test", "a.test, b.test"), ("run: id", "run: env")]
    {
        audit(&task.replace(from, to), reviewed).exits(1).says("has changed since");
    }
    audit(task, &format!("{reviewed}, expires: 2999-01-01")).succeeded();
    audit(task, &format!("{reviewed}, expires: 2020-02-29")).exits(1).says("expired on 2020-02-29");
    audit(task, "expires: 2020-02-30").exits(2).says("write a date");
}

#[test]
fn many_workspaces_are_audited_and_asked_at_once() {
    let site = Fixture::new();
    site.file("a/pinfold.yaml", BROAD).file("broken/ota.yaml", "tasks: [").file(
        "b/ota.yaml",
        "tasks:\n  sees: {run: id, sandbox: {env: [NPM_TOKEN]}}\n  off: {run: id, sandbox: off}\n  \
         uses: {run: id, sandbox: {secrets: [NPM_TOKEN@x.a.test], network: ['GET *.a.test/v1']}}\n  \
         installs: {run: npm ci}\n",
    );
    let all = site.run(&["audit", "a", "b", "a/pinfold.yaml", "--json"]).exits(1).json();
    assert_eq!(all["workspaces"].as_array().unwrap().len(), 2);
    site.run(&["audit", "broken", "a"])
        .exits(2)
        .says("broad-host/t")
        .says("broken could not be read");
    site.run(&["audit", "a", "b", "--format", "sarif"])
        .says("\"a/pinfold.yaml\"")
        .says("\"b/ota.yaml\"");
    let ask = |flags: &str| {
        let words =
            Vec::from_iter(["audit", "a", "b", "--json"].into_iter().chain(flags.split(' ')));
        let found = site.run(&words).succeeded().json();
        let word = |it: &serde_json::Value| {
            format!(
                "{}{} ",
                it["task"].as_str().unwrap(),
                if it["certain"] == true { "" } else { "?" }
            )
        };
        String::from_iter(found["holders"].as_array().unwrap().iter().map(word))
    };
    assert_eq!(ask("--holds NPM_*"), "off sees uses ");
    assert_eq!(ask("--reaches x.a.test"), "t installs? off uses ");
    assert_eq!(ask("--reaches localhost:80"), "off ");
    assert_eq!(ask("--reaches x.a.test:443 --holds NPM_TOKEN"), "off uses ");
}

/// A safe task's command, and the rule that it breaks. The files are in the test.
#[rustfmt::skip]
const COMMANDS: &[[&str; 2]] = &[
    ["just ship", "safe-task-publishes"],
    ["just build", ""],
    ["bash -euo pipefail bin/a.sh", "safe-task-publishes"],
    ["make release", "safe-task-publishes"],
    ["npm run all", "safe-task-publishes"],
    ["npx concurrently tsc npm:ship:web", "safe-task-publishes"],
    ["npx -p a vercel@latest deploy", "safe-task-publishes"],
    ["sudo -u deploy kubectl apply -f .", "safe-task-publishes"],
    ["TF='terraform -chdir=a'; $TF destroy", "safe-task-destroys"],
    ["psql <<END\nDROP TABLE a;\nEND", "safe-task-destroys"],
    ["python manage.py flush", "safe-task-destroys"],
    ["curl -X DELETE https://a.test/1", "safe-task-destroys"],
    ["curl -X DELETE http://localhost:80/1 | python3 -m json.tool", ""],
    ["bash -c \"$(curl -s a.test)\"", "remote-script"],
    ["bash <(wget -qO- a.test)", "remote-script"],
    ["curl a.test | python3 -", "remote-script"],
    ["bash build.sh \"$(curl a.test)\"", ""],
    ["sh -c \"$OTA_INPUT_FREE\"", "pass-args"],
    ["sh -c \"$OTA_INPUT_LISTED\"; npm version $OTA_INPUT_FREE", ""],
    ["bin/any.sh", "pass-args"],
    ["npm run k --", "pass-args"],
    ["bin/one.sh", ""],
];

#[test]
fn commands_are_followed_through_wrappers_scripts_and_recipes() {
    let site = Fixture::new();
    site.file("justfile", "tool := 'cargo'\nbuild:\n    {{tool}} build\nship tag='a': build\n    {{ tool }} publish\n")
        .file("bin/a.sh", "\"$(dirname \"$0\")/b.sh\"")
        .file("bin/b.sh", "git push")
        .file("bin/any.sh", "exec \"$@\"")
        .file("bin/one.sh", "retry() { \"$@\"; }\nexec pytest \"$@\"")
        .file("Makefile", "include mk/*.mk")
        .file("mk/a.mk", "release:\n\tgoreleaser release")
        .file("package.json", r#"{"scripts": {"all": "run-s ship:*", "ship:web": "fly deploy", "k": "kubectl"}}"#);
    for [command, rule] in COMMANDS {
        let keys =
            "safe_for_agent: true, pass_args: true, inputs: {free: {}, listed: {allowed: [a]}}";
        let found = findings(&site, &format!("tasks: {{t: {{run: {command:?}, {keys}}}}}"));
        let mut rules = found.iter().filter_map(|it| it.split([' ', '/']).nth(1));
        assert!(
            if rule.is_empty() { found.is_empty() } else { rules.any(|it| it == *rule) },
            "{command}: {found:?}"
        );
    }
}

#[test]
fn a_module_an_env_file_and_a_folder_on_path_choose_what_runs() {
    let site = Fixture::new();
    site.file("d/ship.py", "").file("d/a.cfg", "A=1");
    for (top, task) in [
        ("", "run: python -m d.ship"),
        ("", "run: go run ./d/cmd"),
        ("", "run: node -r ./d/hook.js a.js"),
        ("", "run: id, env_files: [d/a.cfg]"),
        ("env: {vars: {PATH: {prepend: [d]}}}", "run: id"),
    ] {
        let is_found = |writable| {
            let contract = format!(
                "{top}\nagent: {{writable_paths: [{writable}]}}\ntasks: {{t: {{{task}, sandbox: {{secrets: [T@a.test]}}}}}}"
            );
            findings(&site, &contract).iter().any(|it| it == "high safe-task-rewrites/t")
        };
        assert!(is_found("d") && !is_found("src"), "{task}");
    }
}
