//! What a contract's keys grant, and what the operator's policy adds to or takes from that.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Fixture, Run, RunResult, each_user};

/// A contract whose one safe task, `t`, runs `script` with these extra keys.
pub fn task(script: &str, keys: &str) -> String {
    format!("tasks:\n  t: {{safe_for_agent: true, run: {script:?}, {keys}}}\n")
}

#[track_caller]
pub fn refused(ran: RunResult, reason: &str) -> serde_json::Value {
    let receipt = ran.exits(77).json();
    assert_eq!(receipt["refusal"]["reason_family"], reason, "{receipt:#}");
    assert_eq!(receipt["execution_started"], false);
    receipt["refusal"].clone()
}

/// Those of `paths` that the command made, when it tried them all.
fn made(site: &Fixture, paths: &[&str], run: impl Fn(&str) -> RunResult) -> Vec<String> {
    run(&format!("touch {}; true", paths.join(" "))).succeeded();
    let made = paths.iter().filter(|path| std::fs::remove_file(site.path(path)).is_ok());
    made.map(|path| (*path).to_owned()).collect()
}

#[test]
fn every_built_in_protection_holds_and_the_rest_is_writable() {
    each_user(|site| {
        let dirs =
            [".git", ".ota", ".github/workflows", ".claude", ".vscode", ".husky", ".github", "src"];
        let paths = dirs.map(|dir| format!("{dir}/new"));
        for dir in dirs {
            site.dir(dir);
        }
        site.file(".envrc", "").file("base.yaml", "tasks: {other: {run: 'true'}}\n");
        let run = |script: &str| {
            let script = format!(
                "for f in .envrc base.yaml pinfold.yaml; do echo '#planted' >> $f; done; {script}"
            );
            site.contract(&format!("extends: base.yaml\n{}", task(&script, ""))).run(&["run", "t"])
        };
        assert_eq!(
            made(site, &paths.each_ref().map(String::as_str), run),
            [".github/new", "src/new"]
        );
        for file in [".envrc", "base.yaml", "pinfold.yaml"] {
            assert!(!site.read(file).ends_with("#planted\n"), "{file}");
        }
    });
}

#[test]
fn the_most_specific_path_wins_and_only_a_tasks_own_grant_lifts_an_inherited_protection() {
    let site = Fixture::new();
    site.dir("a/b/c");
    let made = |shared: &str, own: &str| {
        let run = |script: &str| {
            site.contract(&format!("sandbox: {shared}\n{}", task(script, own))).run(&["run", "t"])
        };
        made(&site, &["x", "a/x", "a/b/x", "a/b/c/x"], run)
    };
    assert_eq!(made("{}", "sandbox: {write: [a, a/b/c], protect: [a/b]}"), ["a/x", "a/b/c/x"]);
    assert_eq!(made("{protect: [a]}", ""), ["x"]);
    assert_eq!(made("{protect: [a]}", "sandbox: {read: [a]}"), ["x"]);
    assert_eq!(made("{protect: [a]}", "sandbox: {write: [a]}"), ["a/x", "a/b/x", "a/b/c/x"]);
    assert_eq!(made("{protect: [a]}", "effects: {writes: [a]}").len(), 4);
    assert_eq!(made("{protect: [a], write: [., a]}", ""), ["x"]);
    assert_eq!(made("{write: [., a]}", "sandbox: {protect: [a]}"), ["x"]);
    assert_eq!(made("{}", "sandbox: {write: []}"), [""; 0]);
}

#[test]
fn protecting_a_path_never_shows_what_is_hidden() {
    let site = Fixture::new();
    site.file("vault/key", "s3cret").file("open", "plain");
    let agent = "agent: {protected_paths: [vault, vault/key]}\nsandbox: {hide: [vault]}\n";
    let run = |keys| {
        site.contract(&(agent.to_owned() + &task("cat open vault/key", keys)))
            .run(&["run", "t", "--agent"])
    };
    run("").task_failed().prints("plain");
    run("sandbox: {protect: [vault/key]}").task_failed().prints("plain");
    run("sandbox: {read: [vault]}").succeeded().prints("plains3cret");
}

#[test]
fn agent_paths_bind_tasks_and_the_shell_differently() {
    let site = Fixture::new();
    site.dir("src").dir("docs").dir("locked").dir("node_modules").dir("target").dir(".vscode");
    let agent = "agent: {protected_paths: [locked, node_modules], writable_paths: [src, .vscode, NEWS.md]}\n";
    let paths = ["src/x", "docs/x", "locked/x", "node_modules/x", "target/x", ".vscode/x"];
    let by_task = |lane: &[&str]| {
        made(&site, &paths, |script| {
            site.contract(&(agent.to_owned() + &task(script, "")))
                .run(&[&["run", "t"], lane].concat())
        })
    };
    assert_eq!(by_task(&[]), paths[..5]);
    assert_eq!(by_task(&["--agent"]), ["src/x", "docs/x", "node_modules/x", "target/x"]);
    let by_shell =
        made(&site, &paths, |script| site.run(&["exec", "--agent", "--", "sh", "-c", script]));
    assert_eq!(by_shell, ["src/x", "target/x"]);
    assert!(!site.has("NEWS.md"));
}

#[test]
fn a_contract_alone_gets_nothing_above_the_ceiling() {
    let site = Fixture::new();
    for keys in [
        "sandbox: {read: [../outside]}",
        "sandbox: {read: ['~/.ssh']}",
        "sandbox: {write: [a/../../outside]}",
        "sandbox: {write: [.git]}",
        "sandbox: {write: [.git/hooks]}",
        "sandbox: {write: [./.github/../.github/workflows/]}",
        "sandbox: {write: [ota.yaml]}",
        "sandbox: {write: [vendor/lib/.git/hooks]}",
        "sandbox: {read: [.env]}",
        "sandbox: {read: [.env.production]}",
        "effects: {writes: [.envrc]}",
        "sandbox: {env: [TOKEN]}",
        "sandbox: {network: ['localhost:5432']}",
        "sandbox: {network: ['10.0.0.1:80']}",
        "sandbox: {listen: [8080]}",
        "sandbox: {sockets: [own.sock]}",
        "sandbox: {devices: [/dev/kvm]}",
        "sandbox: off",
    ] {
        let refusal = refused(
            site.contract(&task("touch ran", keys)).run(&["run", "t", "--json"]),
            "above_ceiling",
        );
        assert_eq!(
            (&refusal["state"], &refusal["next"][0]),
            (&"blocked".into(), &"pinfold trust t".into())
        );
        assert!(!site.has("ran"), "{keys}");
    }
    for keys in [
        "sandbox: {network: [public, '*.a.test', 'a.test:22', 'registry:npm'], git: commit}",
        "sandbox: {env: [CI, LANG], read: [.env.example], write: [.github]}",
    ] {
        site.contract(&task("true", keys)).run(&["run", "t", "--agent", "--dry-run"]).succeeded();
    }
}

#[test]
fn an_allowance_is_for_the_workspace_and_tasks_that_it_names() {
    let site = Fixture::new();
    site.contract(&task("echo $TOKEN", "sandbox: {env: [TOKEN]}"));
    let run = |entry: &str| {
        site.policy(&format!("allow: [{{{entry}}}]"))
            .pinfold(&["run", "t"])
            .env("TOKEN", "s3cret")
            .ran()
    };
    let (here, elsewhere) = (site.workspace.display(), site.outside.display());
    run(&format!("workspace: {here}, tasks: [t], env: [TOKEN]")).succeeded().prints("s3cret\n");
    run(&format!("workspace: {elsewhere}, env: [TOKEN]")).exits(77);
    run("tasks: [other], env: [TOKEN]").exits(77);
    run("env: [OTHER]").exits(77);
}

#[test]
fn allowing_a_tree_lifts_no_protection_inside_it() {
    let site = Fixture::new();
    site.dir(".vscode").contract(&task("touch .vscode/x", "sandbox: {write: [.vscode]}"));
    site.policy("allow: [{write: [.]}]").run(&["run", "t"]).exits(77);
    site.policy("allow: [{write: [.vscode]}]").run(&["run", "t"]).succeeded();
    assert!(site.has(".vscode/x"));
}

#[test]
fn a_grant_must_be_under_every_ceiling() {
    let site = Fixture::new();
    let other = site.outside.join("policy.yaml");
    site.policy("ceiling: {network: ['*.a.test']}")
        .file(&other, "ceiling: {network: [x.a.test, b.test]}");
    for (host, code) in [("x.a.test", 0), ("y.a.test", 77), ("b.test", 77), ("public", 77)] {
        site.contract(&task("true", &format!("sandbox: {{network: [{host}]}}")));
        site.run(&["run", "t", "--dry-run", "--policy", other.to_str().unwrap()]).exits(code);
    }
}

#[test]
fn a_denial_beats_allowances_trust_and_flags() {
    let site = Fixture::new();
    site.contract(&task("touch ran", "sandbox: {env: [TOKEN], network: [a.example.test]}"));
    site.run(&["trust", "--yes"]).succeeded();
    site.run(&["run", "t", "--dry-run"]).succeeded();
    for (denial, flags) in [
        ("env: [TOKEN]", &["--env", "TOKEN"][..]),
        ("network: ['*.example.test']", &["--net", "a.example.test:22"]),
    ] {
        site.policy(&format!("allow: [{{env: [TOKEN]}}]\ndeny: {{{denial}}}\n"));
        let refusal = refused(site.run(&["run", "t", "--json"]), "policy_denied");
        assert!(refusal["obstacles"][0]["at"].as_str().unwrap().ends_with("policy.yaml:2"));
        refused(
            site.run(&[&["exec", "--json"], flags, &["--", "touch", "ran"]].concat()),
            "policy_denied",
        );
        refused(site.run(&["run", "t", "--json", "--unconfined"]), "policy_denied");
    }
    refused(site.policy("deny: {tasks: [t]}").run(&["run", "t", "--json"]), "policy_denied");
    assert!(!site.has("ran"));
}

#[test]
fn a_denial_narrows_a_wider_grant() {
    each_user(|site| {
        site.file(site.outside.join("open"), "plain")
            .file(site.outside.join("keys/id"), "s3cret")
            .dir("vendor");
        let run = || {
            site.run(&[
                "exec",
                "--read",
                "../outside",
                "--",
                "sh",
                "-c",
                "cat ../outside/open ../outside/keys/id; touch vendor/x",
            ])
        };
        site.policy("deny: {read: [../outside/keys], write: [vendor]}");
        run().task_failed().prints("plain");
        assert!(!site.has("vendor/x"));
        site.policy("deny: {}");
        run().succeeded().prints("plains3cret");
    });
}

#[test]
fn a_policy_that_a_task_could_have_written_only_denies() {
    let site = Fixture::new();
    let policy = "allow: [{env: [TOKEN]}]\nceiling: {env: [TOKEN]}\n";
    site.contract(&task("true", "sandbox: {env: [TOKEN]}"));
    site.file("own.yaml", policy)
        .file("../outside/real.yaml", policy)
        .link("link.yaml", "../outside/real.yaml");
    site.link("../outside/via.yaml", site.path("link.yaml"));
    for file in ["own.yaml", "link.yaml", "../outside/via.yaml"] {
        site.run(&["run", "t", "--policy", file]).exits(77).says("can only deny");
    }
    site.run(&["run", "t", "--policy", "../outside/real.yaml"]).succeeded();
    site.file("own.yaml", "deny: {tasks: [t]}");
    refused(
        site.run(&[
            "--policy",
            "own.yaml",
            "run",
            "t",
            "--policy",
            "../outside/real.yaml",
            "--json",
        ]),
        "policy_denied",
    );
}

#[test]
fn a_policy_that_cannot_be_used_stops_the_run() {
    let site = Fixture::new();
    site.contract(&task("touch ran", ""));
    let file = site.home.join(".config/pinfold/policy.yaml");
    let run = || site.run(&["run", "t"]);
    site.run(&["run", "t", "--policy", "absent.yaml"]).exits(78).says("absent.yaml");
    site.policy("deny: {}\nalow: []\n");
    run().exits(78).says("policy.yaml:2").says("did you mean `allow`?");
    site.policy("ceiling: {read: ['*.pem']}");
    run().exits(78).says("only `deny` takes wildcards");
    site.policy("deny: {}");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o000)).unwrap();
    run().exits(78).says("cannot be read");
    std::fs::remove_file(&file).unwrap();
    site.link(&file, "gone");
    run().exits(78);
    assert!(!site.has("ran"));
    std::fs::remove_file(&file).unwrap();
    run().succeeded();
}

#[test]
fn a_policy_denies_however_it_was_saved() {
    let site = Fixture::new();
    site.contract(&task("true", ""));
    let text = "\u{feff}deny:\r\n  tasks: [t]  # never\r\n";
    for bytes in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        refused(
            site.file(site.home.join(".config/pinfold/policy.yml"), bytes)
                .run(&["run", "t", "--json"]),
            "policy_denied",
        );
    }
}

#[test]
fn a_workspace_that_holds_the_operators_dirs_is_refused() {
    let site = Fixture::new();
    let touch = || site.pinfold(&["exec", "--json", "--", "touch", "ran"]);
    refused(touch().current_dir(&site.home).ran(), "policy_denied");
    for variable in ["HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"] {
        refused(touch().env(variable, site.path("inner")).ran(), "policy_denied");
    }
    assert!(!site.has("ran") && !site.has(site.home.join("ran")));
    touch().ran().succeeded();
}

#[test]
fn no_grant_reaches_the_ledger_or_the_policy() {
    each_user(|site| {
        site.policy("deny: {}").file(site.home.join("note"), "plain");
        let script = "cd; cat note; cat .local/state/pinfold/ledger/*; echo 'allow: []' >> .config/pinfold/policy.yaml";
        site.run(&["exec", "--write", "~", "--", "sh", "-c", script]).task_failed().prints("plain");
        assert_eq!(site.read(site.home.join(".config/pinfold/policy.yaml")), "deny: {}");
        refused(
            site.run(&["exec", "--json", "--read", "~/.local/state/pinfold", "--", "true"]),
            "policy_denied",
        );
    });
}

#[test]
fn a_write_flag_narrows_the_workspace_only_from_inside_it() {
    let site = Fixture::new();
    site.dir("out");
    let made = |grant| {
        made(&site, &["x", "out/x", "../outside/x"], |script| {
            site.run(&["exec", "--write", grant, "--", "sh", "-c", script])
        })
    };
    assert_eq!(made("out"), ["out/x"]);
    assert_eq!(made("../outside"), ["x", "out/x", "../outside/x"]);
}

#[test]
fn only_a_person_runs_unconfined() {
    let site = Fixture::new();
    site.contract(&task("touch ../outside/x", "sandbox: off"))
        .policy("allow: [{unconfined: true}]");
    refused(site.run(&["run", "t", "--agent", "--json"]), "requested_task_not_safe");
    site.run(&["run", "t"]).succeeded().says("unconfined");
    site.contract(&task("touch ../outside/y", "")).policy("deny: {}");
    site.run(&["run", "t", "--agent", "--unconfined"]).exits(2);
    site.run(&["run", "t"]).task_failed();
    assert!(site.has("../outside/x") && !site.has("../outside/y"));
    site.run(&["run", "t", "--unconfined"]).succeeded();
    assert!(site.has("../outside/y"));
}

#[test]
fn an_ota_pack_refuses_what_it_denies() {
    let site = Fixture::new();
    let (broad, docker) = ("effects: {network: true}", "effects: {external_state: [docker]}");
    let only_a =
        "sandbox: {network: {default: deny, outbound_targets: [{kind: domain, value: a.test}]}}";
    for (policies, keys, code) in [
        ("effects: {safe_tasks: {network: deny}}", broad, 77),
        ("effects: {safe_tasks: {network: deny}}", "sandbox: {network: [a.test]}", 77),
        ("effects: {safe_tasks: {network: deny}}", "sandbox: {network: ['registry:npm']}", 0),
        ("effects: {tasks: {network: deny}, safe_tasks: {network: warn}}", broad, 0),
        ("effects: {mode: strict}", docker, 77),
        ("effects: {mode: strict}", "", 0),
        (
            "effects: {tasks: {external_state_default: deny, external_state: {docker: allow}}}",
            docker,
            0,
        ),
        (only_a, "sandbox: {network: [b.test]}", 77),
        (only_a, "sandbox: {network: [x.a.test]}", 0),
        (
            "agent: {claim_assurance: {agent_safety: {minimum_status: supported, on_insufficient: deny}}}",
            "",
            77,
        ),
        ("required_files: [AGENTS.md]", "", 0),
        ("efects: {}", "", 78),
    ] {
        site.file("../.ota/org-policy.yaml", format!("policies: {{{policies}}}"))
            .file(".ota/org-policy.yaml", "policies: {}");
        site.contract(&task("true", keys)).run(&["run", "t", "--agent", "--dry-run"]).exits(code);
    }
    site.file("../.ota/org-policy.yaml", format!("policies: {{{only_a}}}"))
        .contract(&task("true", broad));
    let preview = site.run(&["run", "t", "--dry-run", "--json"]).succeeded().json();
    assert_eq!(preview["plan"][0]["grants"]["network"], serde_json::json!(["*.a.test", "a.test"]));
}

#[test]
fn an_ota_pack_narrows_writes() {
    let site = Fixture::new();
    site.dir("out/kept").dir("src");
    let files = "{repo_root_mode: read_only, writable_paths: [out], protected_paths: [out/kept]}";
    site.file(".ota/org-policy.yaml", format!("policies: {{sandbox: {{filesystem: {files}}}}}"));
    let run = |script: &str| {
        site.contract(&task(script, "sandbox: {write: [., src, out/kept]}")).run(&["run", "t"])
    };
    assert_eq!(made(&site, &["x", "src/x", "out/x", "out/kept/x"], run), ["out/x"]);
}

#[test]
fn a_pack_that_links_to_a_secret_is_not_quoted() {
    let site = Fixture::new();
    site.file("../outside/token", "s3cret: [").link(".ota/org-policy.yaml", "../../outside/token");
    site.contract(&task("true", "")).run(&["run", "t"]).exits(78).never_says("s3cret");
}

#[test]
fn the_examples_are_valid() {
    let (site, mut policies) = (Fixture::new(), Vec::new());
    for entry in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/policies/examples")).unwrap()
    {
        let path = entry.unwrap().path();
        if path.is_dir() {
            continue;
        }
        let name = path.file_name().unwrap().to_str().unwrap();
        site.file(site.outside.join(name), std::fs::read(&path).unwrap());
        match name.ends_with(".policy.yaml") {
            true => policies.push(format!("--policy=../outside/{name}")),
            false => {
                drop(site.run(&["validate", "--file", &format!("../outside/{name}")]).succeeded())
            }
        }
    }
    assert!(!policies.is_empty());
    site.contract(&task("true", "")).pinfold(&["validate"]).args(policies).ran().succeeded();
}

#[test]
fn nothing_under_the_ceiling_shows_a_hidden_secret() {
    let site = Fixture::new();
    site.unconfined("git init -q . && git config remote.o.url https://me:s3cret@a.test/r")
        .succeeded();
    site.file(".env", "A=s3cret")
        .file(".npmrc", "//a.test/:_authToken=s3cret\n")
        .file("open", "plain");
    let run = |keys: &str| {
        site.contract(&task("cat open .env .npmrc .git/config", keys)).run(&["run", "t"])
    };
    for keys in [
        "sandbox: {protect: [.env, .npmrc, .git/config]}",
        "sandbox: {read: [.git, .git/config, .npmrc]}",
        "sandbox: {hide: [.], read: [open, .npmrc]}",
        "sandbox: {write: [., .npmrc]}",
        "effects: {writes: [.npmrc]}",
        "sandbox: {hide: [.git], read: [.git/config]}",
        "sandbox: {hide: [.], read: [open, .git, .npmrc]}",
        "sandbox: {hide: [.], read: [open, .git/config]}",
    ] {
        eprintln!("{keys}");
        let ran = run(keys).never_says("s3cret");
        assert!(ran.code == 77 || ran.stdout.starts_with("plain"), "{ran:?}");
    }
    site.file(
        ".ota/org-policy.yaml",
        "policies: {sandbox: {filesystem: {writable_paths: [.env]}}}",
    );
    run("").says("plain").never_says("s3cret");
    site.policy("allow: [{read: [.env]}]");
    run("sandbox: {read: [.env]}").says("A=s3cret");

    let keys = "sandbox: {write: [., .npmrc], env: [TOKEN]}";
    site.unconfined("rm -r .ota").succeeded();
    site.policy("allow: [{env: [TOKEN], write: [.]}]");
    run(keys).says("plain").never_says("s3cret");
    site.policy("allow: [{env: [TOKEN], write: [.npmrc]}]");
    run(keys).says("_authToken=s3cret");
}

#[test]
fn a_policy_can_come_through_a_pipe() {
    let site = Fixture::new();
    let run = |policy: &str| {
        let script = format!(
            "echo '{policy}' | {} run t --policy /dev/stdin",
            crate::harness::binary().display()
        );
        site.contract(&task("true", "")).unconfined(&script)
    };
    run("deny: {tasks: [t]}").exits(77);
    run("deny: {tasks: [other]}").succeeded();
}
