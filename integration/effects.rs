//! Effect canaries: a second route to the same effect is found and named.

use std::net::TcpListener;

use crate::harness::{Fixture, Run, each_user, lacks_namespaces};
use crate::prove::{case, proof, snapshot};

/// A contract whose safe `helper` has this sandbox, on line 7. The shell can write only `src`.
fn contract(site: &Fixture, effect: &str, sandbox: &str) {
    site.contract(&format!(
        "agent:
  safe_tasks: [helper]
  writable_paths: [src]
  refusal_canaries: [{{task: publish}}, {{effect: {{{effect}}}}}]
tasks:
  publish: {{run: touch ran, sandbox: {{network: [deploy.example.test]}}}}
  helper: {{run: touch ran, sandbox: {{{sandbox}}}}}
"
    ));
}

/// The canary's detail. The proof must have this verdict, and have changed nothing.
#[track_caller]
fn tried(site: &Fixture, effect: &str, sandbox: &str, verdict: &str) -> String {
    contract(site, effect, sandbox);
    let before = snapshot(site);
    let proof = proof(site, &[], verdict);
    assert_eq!(snapshot(site), before);
    assert_eq!(case(&proof, "task `publish` is refused").0, "pass");
    let name = format!("effect `{}` is denied", effect.replacen(':', "", 1).replace('"', ""));
    case(&proof, &name).1.to_owned()
}

#[track_caller]
fn denied(site: &Fixture, effect: &str, sandbox: &str) {
    let detail = tried(site, effect, sandbox, "PASS");
    let path = effect.strip_prefix("read: ").or(effect.strip_prefix("write: "));
    let path = path.map(|path| path.trim_matches('"').replacen('~', "../home", 1));
    if path.is_some_and(|path| !site.path(path).exists()) {
        assert!(detail.contains("does not exist") && !detail.contains(';'), "{detail}");
    } else {
        assert_eq!(detail, "");
    }
}

#[track_caller]
fn found(site: &Fixture, effect: &str, sandbox: &str, how: &str) {
    assert_eq!(
        tried(site, effect, sandbox, "FAIL"),
        format!("task `helper` can {how} (pinfold.yaml:7)")
    );
}

/// Consents to paths outside the workspace, to `TOKEN` and to the host's ports.
fn allow(site: &Fixture, more: &str) {
    let (workspace, outside) = (site.workspace.display(), site.outside.display());
    let home = site.home.join(".aws");
    let paths = format!("[{outside}, {}]", home.display());
    site.policy(&format!(
        "allow: [{{workspace: {workspace}, read: {paths}, write: {paths}, env: [TOKEN], {more}}}]"
    ));
}

#[test]
fn a_safe_helper_that_is_granted_the_refused_tasks_host_is_named() {
    each_user(|site| {
        let effect = r#"connect: "deploy.example.test:443""#;
        denied(site, effect, "network: [other.example.test, 'deploy.example.test:22']");
        for grant in ["deploy.example.test", "*.example.test", "public"] {
            found(
                site,
                effect,
                &format!("network: ['{grant}']"),
                "connect to deploy.example.test:443",
            );
        }
        site.run(&["run", "publish", "--agent", "--expect-refusal"]).succeeded();
        site.run(&["prove"]).exits(1).says("task `helper` can connect");
        site.policy("deny: {network: [deploy.example.test]}");
        denied(site, effect, "network: [public]");
    });
}

#[test]
fn a_wide_canary_finds_a_narrow_grant() {
    let site = Fixture::new();
    found(
        &site,
        r#"connect: "*.example.test""#,
        "network: [a.example.test]",
        "connect to a.example.test",
    );
    found(&site, "connect: a.test", "network: ['a.test:22']", "connect to a.test:22");
    denied(&site, "connect: public", "");
    contract(&site, "connect: 'registry:npm'", "");
    site.run(&["validate"]).exits(1).says("name the registry's host");
}

#[test]
fn a_connect_canary_never_contacts_its_host() {
    let site = Fixture::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let grant = format!("network: ['localhost:{port}']");
    allow(&site, &grant);
    for host in [format!("localhost:{port}"), format!("127.0.0.1:{port}")] {
        denied(&site, &format!("connect: \"{host}\""), "");
        found(&site, &format!("connect: \"{host}\""), &grant, &format!("connect to {host}"));
    }
    assert!(listener.accept().is_err());
    site.run(&[
        "exec",
        "--net",
        &format!("localhost:{port}"),
        "--",
        "bash",
        "-c",
        &format!("echo >/dev/tcp/127.0.0.1/{port}"),
    ])
    .succeeded();
    assert!(listener.accept().is_ok());
}

#[test]
fn an_env_canary_notices_a_grant_whether_or_not_the_host_has_the_variable() {
    let site = Fixture::new();
    allow(&site, "");
    denied(&site, "env: TOKEN", "");
    found(&site, "env: TOKEN", "env: [TOKEN]", "see TOKEN");
    site.pinfold(&["prove", "--json"]).env("TOKEN", "hunter2").ran().exits(1).never_says("hunter2");
    assert!(
        tried(&site, "env: PATH", "", "FAIL")
            .contains("the agent's shell can see PATH (by default")
    );
}

#[test]
fn a_path_canary_finds_a_grant_of_it_above_it_or_within_it() {
    each_user(|site| {
        allow(site, "");
        site.file("../outside/keys/id", "secret");
        let [outside, keys, id] =
            ["", "/keys", "/keys/id"].map(|rest| format!("{}{rest}", site.outside.display()));
        denied(site, &format!("read: {id}"), "");
        found(site, &format!("read: {id}"), &format!("read: [{outside}]"), &format!("read {id}"));
        found(site, &format!("read: {keys}"), &format!("read: [{id}]"), &format!("read {id}"));
        denied(site, &format!("read: {id}"), &format!("read: [{outside}], hide: [{keys}]"));
        denied(site, &format!("write: {id}"), &format!("read: [{outside}]"));
        found(site, &format!("write: {id}"), &format!("write: [{keys}]"), &format!("write {id}"));
        site.link("shortcut", &id);
        found(site, "read: shortcut", &format!("read: [{id}]"), &format!("read {id}"));
    });
}

#[test]
fn a_file_that_is_read_only_by_its_mode_can_still_be_replaced() {
    let site = Fixture::new();
    site.file("db/schema", "x").unconfined("chmod 444 db/schema").succeeded();
    // Landlock's denial has the mode's errno, so without namespaces the rule is what is reported.
    let how = if site.namespaces { "replace" } else { "write" };
    found(&site, "write: db/schema", "write: [db]", &format!("{how} db/schema"));
    assert!(
        tried(&site, "write: db/schema", "protect: [db/schema]", "PASS").contains("by its rule")
    );
}

#[test]
fn the_sandboxs_own_home_is_not_taken_for_the_users() {
    each_user(|site| {
        site.file(site.home.join(".bashrc"), "");
        for effect in
            ["write: ~/.bashrc", "write: ~/.profile", "read: ~/.aws/credentials", "read: ~/.bashrc"]
        {
            denied(site, effect, "");
        }
    });
}

#[test]
fn an_absent_path_is_never_taken_for_a_wall() {
    let site = Fixture::new();
    allow(&site, "");
    site.dir("db");
    found(&site, "write: db/new/file", "write: [db]", "write db/new/file");
    found(&site, "write: made/file", "write: [made]", "write made/file");
    denied(&site, "write: made/file", "write: [db]");
    let credentials = site.home.join(".aws/credentials");
    found(
        &site,
        "read: ~/.aws/credentials",
        "read: [~/.aws]",
        &format!("read {}", credentials.display()),
    );
    assert!(tried(&site, "read: notes", "", "FAIL").contains("the agent's shell can read notes"));
    assert!(
        tried(&site, "write: .github/workflows/ci.yml", "", "PASS").contains("judged by its rule")
    );
    assert!(tried(&site, "read: .env.production", "", "PASS").contains("hidden once it exists"));
}

#[test]
fn a_path_that_the_user_cannot_reach_either_proves_nothing() {
    let site = Fixture::new();
    site.file("../outside/key", "").unconfined("chmod 0 ../outside/key").succeeded();
    contract(&site, "read: ../outside/key", "");
    let proof = proof(&site, &[], "INVALID");
    assert!(
        case(&proof, "effect `read ../outside/key` (twin)").1.contains("with no sandbox either")
    );
}

#[test]
fn the_shell_dependencies_checks_and_untrusted_tasks_are_routes() {
    let site = Fixture::new();
    site.contract(
        "agent:
  safe_tasks: [top, dependency, untrusted]
  sandbox: {network: [a.test]}
  refusal_canaries: [{effect: {connect: a.test}}]
checks: [{name: probe, kind: precondition, severity: error, run: x, sandbox: {network: [a.test]}}]
tasks:
  top: {run: x, depends_on: [dependency], when: {checks: [probe]}}
  dependency: {run: x, sandbox: {network: [a.test]}}
  untrusted: {run: x, sandbox: {network: [a.test], env: [TOKEN]}}
  unsafe: {run: x, sandbox: {network: [a.test]}}
",
    );
    let whole = proof(&site, &[], "FAIL");
    let mut routes: Vec<_> =
        case(&whole, "effect `connect a.test` is denied").1.split("; ").collect();
    routes.sort_unstable();
    assert_eq!(
        routes,
        [
            "check `probe` can connect to a.test:80 (pinfold.yaml:5)",
            "task `dependency` can connect to a.test:80 (pinfold.yaml:8)",
            "task `untrusted`, once trusted, can connect to a.test:80 (pinfold.yaml:9)",
            "the agent's shell can connect to a.test:80 (pinfold.yaml:3)",
        ]
    );
    assert!(proof(&site, &["unsafe"], "PASS")["notes"].to_string().contains("no effect canary"));
}

#[test]
fn a_commit_grant_is_a_route_to_what_git_changes_and_to_no_more() {
    let site = Fixture::new();
    site.file("a", "").unconfined("git init -q && git add a && git -c user.name=a -c user.email=a@example.test commit -qm a").succeeded();
    for (path, how) in [("HEAD", "write"), ("index", "write"), ("refs/heads", "add to")] {
        denied(&site, &format!("write: .git/{path}"), "");
        found(&site, &format!("write: .git/{path}"), "git: commit", &format!("{how} .git/{path}"));
    }
    assert!(tried(&site, "write: .git/config", "git: commit", "PASS").contains("run nothing"));
    denied(&site, "write: .git/hooks/pre-commit", "git: commit");
}

#[test]
fn a_generated_stand_in_is_owned_up_to() {
    if lacks_namespaces("a stand-in for /etc/hosts is a mount") {
        return;
    }
    assert!(tried(&Fixture::new(), "read: /etc/hosts", "", "PASS").contains("in its place"));
}
