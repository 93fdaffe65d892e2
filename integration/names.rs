//! Protection and hiding by name: wildcards, depth, and what the host obeys.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Fixture, User, each_backend, each_user, eventually};

const SECRET: &str = "KEY=made-up-secret\n";

fn with_secrets(site: &Fixture, paths: &str) {
    paths.split_whitespace().for_each(|path| _ = site.file(path, SECRET));
}

/// Those of `paths` whose secret the command can read.
fn readable(site: &Fixture, how: &[&str], paths: &str) -> String {
    let script = "for f; do grep -qs made-up \"$f\" && printf '%s ' \"$f\"; done; true";
    let args = [how, &["--", "sh", "-c", script, "sh"], &Vec::from_iter(paths.split_whitespace())];
    site.run(&args.concat()).succeeded().stdout.trim_end().to_owned()
}

/// Those of `paths` that have the command's mark afterwards, as seen from outside.
fn writable(site: &Fixture, how: &[&str], paths: &str) -> String {
    let script = "for f; do mkdir -p \"$(dirname \"$f\")\"; (echo '#mark' >>\"$f\"); done; true";
    let args = [how, &["--", "sh", "-c", script, "sh"], &Vec::from_iter(paths.split_whitespace())];
    site.run(&args.concat()).succeeded();
    let is_marked = |path: &&str| site.has(path) && site.read(path).contains("#mark");
    Vec::from_iter(paths.split_whitespace().filter(is_marked)).join(" ")
}

fn commit(site: &Fixture, dir: &str, paths: &str) {
    let git = format!("git -C {dir} -c user.name=a -c user.email=a@example.com");
    site.unconfined(&format!("{git} init -q && {git} add {paths} && {git} commit -qm one"))
        .succeeded();
}

#[test]
fn a_pattern_hides_and_protects_what_exists_and_what_does_not() {
    each_backend(|site| {
        let secrets = "a.key x/y/a.key dist/a.key certs/a.pem x/certs/a.pem certs/a.txt";
        with_secrets(site, secrets);
        assert_eq!(readable(site, &["exec"], secrets), secrets);
        site.file("db/1.sql", "").file("yarn.lock", "").contract(
            "sandbox: {hide: ['*.key', certs/*.pem], protect: [db/**]}\n\
             agent: {protected_paths: ['*.lock']}",
        );
        assert_eq!(readable(site, &["exec"], secrets), "x/certs/a.pem certs/a.txt");
        assert_eq!(
            readable(site, &["exec", "--read", "x/y/a.key"], "a.key x/y/a.key"),
            "x/y/a.key"
        );
        let paths = "db/1.sql db/new/2.sql yarn.lock x/new.lock x/new.key x/db/1.sql target/a.lock";
        assert_eq!(writable(site, &["exec", "--agent"], paths), "x/db/1.sql target/a.lock");
    });
}

#[test]
fn a_tasks_lists_add_to_the_contracts_and_only_a_named_path_lifts_one() {
    each_backend(|site| {
        with_secrets(site, "top/a own/a a.key b.key");
        site.file("src/a", "").dir("out").contract(
            "sandbox: {hide: [top, '*.key'], protect: [src]}\ntasks:\n  t:\n    \
             run: grep -ls made-up top/a own/a a.key b.key; echo x >>src/a; touch out/ran\n    \
             sandbox: {hide: [own], protect: [other], read: [b.key]}",
        );
        site.run(&["run", "t"]).succeeded().prints("b.key\n");
        assert!(site.has("out/ran") && site.read("src/a").is_empty());
    });
}

#[test]
fn untracked_secrets_are_hidden_at_any_depth_and_tracked_ones_are_not() {
    each_backend(|site| {
        let hidden = ".env~ prod.env .envrc a/b/c/.env a/.env.local a/.netrc a/.aws/credentials \
                      a/id_rsa sub/.env sub/.env.forged";
        let shown = "a/.env.test sub/.env.test a/.env.example a/key.pem node_modules/a/.env";
        with_secrets(site, &format!("{hidden} {shown}"));
        commit(site, ".", "a/.env.test");
        // Anyone can list a name in a nested index, but not with the hash of a secret.
        commit(site, "sub", ".env.test .env.forged");
        site.file("sub/.env.forged", "OTHER=made-up-too");
        site.unconfined(&format!("cat {hidden} {shown}")).succeeded();
        assert_eq!(readable(site, &["exec"], &format!("{hidden} {shown}")), shown);
        assert_eq!(writable(site, &["exec"], "a/.env.test a/.env.local a/.env.new"), "a/.env.test");
    });
}

#[test]
fn a_nested_settings_file_loses_only_its_credentials() {
    each_backend(|site| {
        let settings = "save-exact=true\n//r.test/:_authToken=made-up-secret\n";
        site.file("apps/web/.npmrc", settings).file("apps/web/.npmrc~", settings);
        site.unconfined("cat apps/web/.npmrc").says("made-up");
        site.confined("cat apps/web/.npmrc*").says("save-exact=true").never_says("made-up");
        // Where the next run would not look for it.
        site.confined("mkdir dist; mv apps/web dist/; ln apps/web/.npmrc apps/copy; true")
            .succeeded();
        site.confined("grep -rs made-up .").prints("");
        assert_eq!(site.read("apps/web/.npmrc"), settings);
    });
}

#[test]
fn no_task_leaves_a_file_that_the_host_obeys() {
    each_backend(|site| {
        let obeyed = ".env a/.env .envrc a/b/.claude/skills/x/SKILL.md .github/hooks/a.json \
                      lefthook-local.yml .config/lefthook.toml a/mise.toml opencode.json a/.zed/tasks.json \
                      .devcontainer.json .VSCode/tasks.json .claude/worktrees/one/.mcp.json";
        let ordinary = ".claude/worktrees/one/a .ota/cache/a a/.github/workflows/ci.yml \
                        node_modules/a/.vscode/settings.json .github/CODEOWNERS";
        let written = writable(site, &["exec"], &format!("{obeyed} {ordinary}"));
        assert_eq!(written, Vec::from_iter(ordinary.split_whitespace()).join(" "));
    });
}

#[test]
fn an_obeyed_name_cannot_be_reached_by_a_link_or_a_move() {
    each_backend(|site| {
        site.confined(
            "mkdir -p mine/workflows dist/x/.vscode plain/a && touch mine/workflows/a.yml \
             dist/x/.vscode/tasks.json; ln -s mine .github; mv mine .gitea; mv dist/x x; mv plain moved",
        )
        .succeeded();
        assert!(site.has("moved/a") && site.has("dist/x/.vscode/tasks.json"));
        assert!(![".github", ".gitea/workflows", "x/.vscode"].iter().any(|path| site.has(path)));
    });
}

#[test]
fn what_a_restricted_name_links_to_is_restricted() {
    each_backend(|site| {
        with_secrets(site, "conf/prod keys/a.pem conf/plain");
        site.file("meta/workflows/ci.yml", "").file("skills/a.md", "").file("meta/other", "");
        site.link("app/.env", "../conf/prod").link("certs", "keys").link(".github", "meta");
        site.link("app/.claude/skills", "../../skills").contract("sandbox: {hide: [certs/*.pem]}");
        assert_eq!(readable(site, &["exec"], "conf/prod keys/a.pem conf/plain"), "conf/plain");
        let paths = "meta/workflows/ci.yml skills/a.md skills/new.md meta/other";
        assert_eq!(writable(site, &["exec"], paths), "meta/other");
    });
}

#[test]
fn a_script_that_settings_have_the_host_run_is_protected() {
    each_backend(|site| {
        let hooks = r#"{"hooks": {"Stop": [{"command": "sh \"$CLAUDE_PROJECT_DIR\"/bin/stop.sh bin/data"}]}}"#;
        site.file(".claude/settings.json", hooks);
        site.file(
            "app/.codex/config.toml",
            "[mcp_servers.a]\ncommand = 'node'\nargs = ['absent.js']",
        );
        site.file("bin/stop.sh", "").file("bin/data", "").contract("sandbox: {hide: [.claude]}");
        assert_eq!(writable(site, &["exec"], "bin/stop.sh app/absent.js bin/data"), "bin/data");
        assert_eq!(
            writable(site, &["exec", "--write", "bin/stop.sh"], "bin/stop.sh"),
            "bin/stop.sh"
        );
    });
}

#[test]
fn so_is_one_that_a_skill_or_the_users_own_settings_name() {
    each_backend(|site| {
        let server = |script: &str| serde_json::json!({"mcpServers": {"a": {"command": script}}});
        let (ours, at) = (site.workspace.to_str().unwrap(), |path: &str| site.home.join(path));
        let projects =
            serde_json::json!({"projects": {ours: server("./a"), "/other": server("./b")}});
        site.file(at(".claude.json"), projects.to_string());
        site.file(at(".codex/config.toml"), "notify = ['sh', 'c.sh']");
        site.file(".claude/agents/mine.md", "---\nhooks:\n  Stop:\n    - command: ./d\n---\n");
        assert_eq!(writable(site, &["exec"], "a b c.sh d"), "b");
    });
}

#[test]
fn a_secret_is_found_in_a_tree_that_is_remembered() {
    each_user(|site| {
        (0..100).for_each(|dir| _ = site.dir(format!("{}/{dir}", dir % 10)));
        eventually("the listings are remembered", || {
            site.confined("true").succeeded();
            site.has(site.home.join(".local/state/pinfold/listings"))
        });
        with_secrets(site, "7/57/.env 7/57/a.key");
        site.unconfined("touch -r 7/47 7/57").succeeded();
        assert_eq!(readable(site, &["exec"], "7/57/.env 7/57/a.key"), "7/57/a.key");
        site.confined("true").succeeded();
        site.contract("sandbox: {hide: ['*.key']}");
        assert_eq!(readable(site, &["exec"], "7/57/.env 7/57/a.key"), "");
    });
}

#[test]
fn a_directory_that_cannot_be_searched_is_hidden() {
    each_backend(|site| {
        with_secrets(site, "shut/.env");
        for mode in [0o000, 0o100, 0o400] {
            let script = "chmod 700 shut; cat shut/.env";
            let set = || {
                fs::set_permissions(site.path("shut"), fs::Permissions::from_mode(mode)).unwrap()
            };
            set();
            site.confined(script).never_says("made-up");
            set();
            site.unconfined(script).says("made-up");
        }
    });
}

#[test]
fn an_operators_pattern_holds_in_every_tree_and_no_grant_lifts_it() {
    each_backend(|site| {
        let outside = site.outside.to_str().unwrap();
        let paths = format!("a/b.key {outside}/x/b.key {outside}/x/b.crt {outside}/x/b.txt");
        with_secrets(site, &paths);
        let how = ["exec", "--read", outside];
        assert_eq!(readable(site, &how, &paths), paths);
        site.policy(&format!("deny: {{read: ['*.key', '{outside}/*/*.crt'], write: ['*.sql']}}"));
        assert_eq!(readable(site, &how, &paths), format!("{outside}/x/b.txt"));
        assert_eq!(writable(site, &["exec"], "a/new.sql a/new.txt"), "a/new.txt");
        for flags in [
            &["--read", "a/b.key"][..],
            &["--read", &format!("{outside}/x/b.key")],
            &["--unconfined"],
        ] {
            site.run(&[&["exec"], flags, &["--", "true"]].concat()).exits(77).says("policy.yaml:1");
        }
    });
}

#[test]
fn lifting_a_built_in_name_takes_consent_at_any_depth() {
    let site = Fixture::new();
    with_secrets(&site, "a/.env");
    for grant in ["read: [a/.env]", "write: [a/b/.vscode/x]", "write: [.Claude]"] {
        site.contract(&format!("tasks: {{t: {{run: 'true', sandbox: {{{grant}}}}}}}"));
        site.run(&["run", "t"]).exits(77).says("above_ceiling");
    }
    let contract = |pattern| {
        let task = "{run: 'cat a/.env && echo made >b/.env', sandbox: {read: [a/.env], write: [., b/.env], hide: [x]}}";
        site.dir("b").contract(&format!("sandbox: {{hide: ['{pattern}']}}\ntasks: {{t: {task}}}"));
    };
    contract("*.key");
    site.run(&["trust", "--yes"]).succeeded();
    site.run(&["run", "t"]).succeeded().says("made-up");
    assert_eq!(site.read("b/.env"), "made\n");
    contract("./*.key");
    site.run(&["run", "t"]).exits(77);
}

#[test]
fn a_pattern_that_cannot_work_is_an_error_with_its_line() {
    let site = Fixture::new();
    let many = Vec::from_iter((0..257).map(|number| format!("'{number}*'"))).join(",");
    for (block, fix) in [
        ("sandbox: {hide: ['*.{pem,key}']}", "one entry for each"),
        ("sandbox: {hide: ['!keep.pem']}", "under `read` or `write`"),
        ("agent: {protected_paths: ['a[']}", "not closed"),
        ("sandbox: {read: ['*.pem']}", "no wildcards"),
        ("sandbox: {write: ['out/**']}", "no wildcards"),
        ("agent: {refusal_canaries: [{effect: {read: '*.pem'}}]}", "no wildcards"),
        (&format!("sandbox: {{protect: [{many}]}}"), "more than 256"),
    ] {
        site.contract(&format!("tasks: {{t: {{run: 'true'}}}}\n{block}"));
        site.run(&["run", "t"]).exits(78).says("pinfold.yaml:2").says(fix);
    }
    site.contract("sandbox: {write: ['app/[id]']}").run(&["validate"]).succeeded();
    site.run(&["exec", "--read", "*.pem", "--", "true"]).says("no wildcards");
}

#[test]
fn a_members_pattern_holds_at_any_depth_of_the_member() {
    let site = Fixture::of(User::Ordinary);
    with_secrets(&site, "api/a/b.key other/b.key");
    site.contract("workspace: {type: monorepo, members: [api]}");
    let task = "tasks: {t: {run: 'grep -ls made-up a/b.key ../other/b.key || true'}}";
    site.file("api/pinfold.yaml", format!("sandbox: {{hide: ['*.key']}}\n{task}"));
    site.run(&["run", "t", "--member", "api"]).succeeded().prints("../other/b.key\n");
}

#[test]
fn validate_names_an_entry_that_is_one_slip_from_a_file() {
    let site = Fixture::new();
    with_secrets(&site, "secrets/a certs/a.pem conf/master.key");
    let validate = |entry: &str| {
        site.contract(&format!("sandbox: {{hide: ['{entry}']}}")).run(&["validate"]).succeeded()
    };
    for (entry, meant) in [
        ("secret", "secrets"),
        ("Secrets/a", "secrets/a"),
        ("*.pme", "certs/a.pem"),
        ("cert/*.pem", "certs/a.pem"),
        ("master.key", "conf/master.key"),
    ] {
        validate(entry)
            .says(&format!("`{entry}` matches nothing (pinfold.yaml:1"))
            .says(&format!("`{meant}` exists"));
    }
    for entry in ["secrets", "*.pem", "*.p12", "absent", "~/.ssh"] {
        validate(entry).never_says("warning");
    }
}

#[test]
fn explain_diff_and_prove_know_of_patterns() {
    let site = Fixture::new();
    with_secrets(&site, "certs/a.pem");
    let contract = |hide| format!("sandbox: {{hide: [{hide}]}}\ntasks: {{t: {{run: 'true'}}}}");
    site.contract(&contract("certs/*.pem, '*.p12'"));
    site.run(&["explain", "t"]).succeeded().says("**/*.p12").says("certs/a.pem");
    site.run(&["explain", "t", "--read", "a/new.p12"]).says("`**/*.p12` is hidden (pinfold.yaml:1");
    site.run(&["explain", "t", "--write", "a/.zed/x"]).says("`a/.zed` is protected: the editor");

    let proof = site.run(&["prove", "--json"]).succeeded().says("protect: read certs/a.pem");
    proof.says("`**/*.p12` matches no file").never_says("`certs/*.pem` matches no file");

    site.file("old.yaml", contract("certs/*.pem, '*.p12'"));
    let diff = |hide| site.contract(&contract(hide)).run(&["diff", "old.yaml", "pinfold.yaml"]);
    diff("'*.pem', '*.p12'").succeeded();
    diff("certs, '*.p12'").succeeded();
    diff("certs/*.pem, ./*.p12").exits(1).says("No longer has `**/*.p12` hidden");
}

#[test]
fn a_denied_write_says_its_rule_and_the_grant_that_lifts_it() {
    each_backend(|site| {
        site.file("yarn.lock", "").contract("sandbox: {protect: ['*.lock']}");
        for (script, rule, grant) in [
            ("echo x >lefthook.yml", "protected: a git hook runs what it lists", "lefthook.yml"),
            ("mkdir .zed", "protected: the editor", ".zed"),
            ("echo x >new && mv new yarn.lock", "protected by pinfold.yaml:1", "yarn.lock"),
        ] {
            site.confined(script).task_failed().says(rule).says(&format!("add: --write {grant}"));
            site.run(&["exec", "--write", ".", "--write", grant, "--", "sh", "-c", script])
                .succeeded();
        }
    });
}

#[test]
fn a_hidden_env_file_is_not_loaded_as_an_empty_one() {
    each_backend(|site| {
        site.file("app/.env", SECRET).file("app/plain", SECRET);
        let load = |file| {
            site.contract(&format!("tasks: {{t: {{run: echo $KEY, env_files: [{file}]}}}}"))
                .run(&["run", "t"])
        };
        load("app/plain").succeeded().says("made-up");
        assert_ne!(load("app/.env").says("hidden").never_says("made-up").code, 0);
    });
}

#[test]
fn a_file_action_makes_the_env_file_that_it_names_and_never_reads_the_users() {
    each_backend(|site| {
        site.file(".env.example", "KEY=\n").contract(
            "tasks: {t: {action: {kind: ensure_bundle, steps: [{kind: copy_if_missing, from: .env.example, to: .env},\
             {kind: copy_if_missing, from: .env, to: copy}]}}}",
        );
        site.run(&["run", "t"]);
        assert_eq!(site.read(".env"), "KEY=\n");
        site.file(".env", SECRET).unconfined("rm -f copy").succeeded();
        site.run(&["run", "t"]);
        assert_eq!(site.read(".env"), SECRET);
        assert!(!site.has("copy") || !site.read("copy").contains("made-up"));
    });
}
