//! `explain` says what the sandbox does.

use fastrand::Rng;

use super::each;
use crate::harness::{Fixture, Run, each_user};
use crate::network::world::World;

const DIRS: [&str; 7] = [".", "a", "a/b", "a/b/c", "d", "../outside/x", "../outside/x/y"];
const FILES: [&str; 11] = [
    "f",
    "a/f",
    "a/b/f",
    "a/b/c/f",
    "d/f",
    ".env",
    ".vscode/f",
    ".git/objects/f",
    "../outside/x/f",
    "../outside/x/y/f",
    "../home/f",
];
/// Links, and paths that do not exist yet.
const OTHERS: [&str; 6] = ["to-b/f", "to-x/f", "to-b/../f", "a/b/new", "made/new", ".claude/new"];

fn furnish(site: &Fixture) {
    site.unconfined("git init -q").succeeded();
    for file in FILES {
        site.file(file, "host\n");
    }
    site.link("to-b", "a/b").link("to-x", site.outside.join("x"));
    let (workspace, outside) = (site.workspace.display(), site.outside.display());
    let allow = format!(
        "{{workspace: {workspace}, write: [{outside}, {workspace}/.env, {workspace}/.vscode]}}"
    );
    site.policy(&format!("allow: [{allow}]\n"));
}

fn contract(rng: &mut Rng, script: &str) -> String {
    let named: Vec<_> =
        DIRS.into_iter().chain(["a/f", "a/b/f", ".env", ".vscode", "made"]).collect();
    let mut some = |from: &[&str]| {
        let count = rng.usize(..3);
        rng.choose_multiple(from.iter().copied(), count).join(", ")
    };
    let inner: Vec<_> = named[1..].iter().copied().filter(|path| !path.starts_with("..")).collect();
    let keys =
        [("read", &named[..]), ("write", &named), ("protect", &named[1..]), ("hide", &named[1..])];
    let mut block = || {
        let lists = keys.map(|(key, from)| (key, some(from))).into_iter();
        lists
            .filter(|(_, list)| !list.is_empty())
            .map(|(key, list)| format!("{key}: [{list}], "))
            .collect::<String>()
    };
    let (shared, own) = (block(), block());
    let (protected, writes) = (some(&inner), some(&inner));
    let git = if rng.bool() { "commit" } else { "read" };
    format!(
        "sandbox: {{{shared}}}\nagent: {{safe_tasks: [t], protected_paths: [{protected}]}}\ntasks:\n  t:\n    \
         run: {script:?}\n    effects: {{writes: [{writes}]}}\n    sandbox: {{{own}git: {git}}}\n"
    )
}

#[test]
fn its_answers_about_generated_contracts_are_what_the_sandbox_does() {
    let paths: Vec<_> = FILES.into_iter().chain(OTHERS).collect();
    let script = format!(
        "for p in {0}; do grep -qs host $p && echo $p; done; \
         for p in {0}; do (mkdir -p ${{p%/*}}/ ; echo wrote $p >>$p) 2>/dev/null; done; true",
        paths.join(" ")
    );
    let contracts = std::env::var("PINFOLD_TEST_CONTRACTS").map_or(6, |many| many.parse().unwrap());
    each_user(|first| {
        let mut seen = std::collections::HashSet::new();
        for seed in 0..contracts {
            let (site, mut rng) =
                (Fixture::of(first.user), Rng::with_seed(seed * 2 + first.user as u64));
            furnish(&site);
            let contract = contract(&mut rng, &script);
            site.contract(&contract);
            let lane = &["--agent"][..rng.usize(..2)];
            let says = |flag: &str, path: &str| {
                let ran = site.run(&[&["explain", "t", "--json", flag, path], lane].concat());
                ran.succeeded().json()["answer"].clone()
            };
            let ask =
                |path: &&str| (site.has(path).then(|| says("--read", path)), says("--write", path));
            let answers: Vec<_> = paths.iter().map(ask).collect();

            let ran = site.run(&[&["run", "t"], lane].concat()).succeeded();
            for (path, (read, write)) in paths.iter().zip(answers) {
                let content = std::fs::read_to_string(site.path(path)).unwrap_or_default();
                let wrote = content.lines().any(|line| line == format!("wrote {path}"));
                let did_read = ran.stdout.lines().any(|line| line == *path);
                for (deed, said, did) in [("read", read, did_read), ("write", Some(write), wrote)] {
                    let Some(said) = said else { continue };
                    assert_eq!(
                        said["allowed"], did,
                        "seed {seed} {lane:?}: {deed} {path}: {said}\n{contract}"
                    );
                    seen.insert((deed, did));
                }
            }
        }
        assert_eq!(seen.len(), 4, "each deed is both allowed and denied somewhere");
    });
}

#[test]
fn dots_do_not_lead_out_of_a_hidden_dir() {
    let site = Fixture::new();
    site.file("f", "host").dir("open").dir("shut").link("round", "shut/../f");
    for (path, allowed) in [("open/../f", true), ("shut/../f", false), ("round", false)] {
        site.contract(&format!("tasks: {{t: {{run: cat {path}, sandbox: {{hide: [shut]}}}}}}"));
        let said = site.run(&["explain", "t", "--json", "--read", path]).json();
        assert_eq!(said["answer"]["allowed"], allowed, "{path}");
        // Only a mount stops a walk. Landlock judges its end, and `f` may be read.
        assert_eq!(site.run(&["run", "t"]).stdout == "host", allowed || !site.namespaces, "{path}");
    }
}

#[test]
fn its_answers_about_hosts_are_what_the_relay_does() {
    let site = Fixture::new();
    let world = World::new(&site);
    site.policy("deny: {network: [six.test]}\n");
    let asked = [
        "listed.test:80",
        "listed.test:8080",
        "deep.er.listed.test:80",
        "192.0.2.20:80",
        "six.test:80",
    ];
    let script = format!(
        "for h in {}; do curl -so /dev/null http://$h/ && echo $h >>reached; done; true",
        asked.join(" ")
    );
    let mut answers = Vec::new();
    for network in ["listed.test", "'*.listed.test', 'listed.test:8080'", "192.0.2.20", "public"] {
        site.file("reached", "");
        world.run(network, &script).succeeded();
        for host in asked {
            let said =
                site.run(&["explain", "t", "--json", "--connect", host]).json()["answer"].clone();
            let reached = site.read("reached").lines().any(|line| line == host);
            assert_eq!(said["allowed"], reached, "{host} under [{network}]: {said}");
            answers.push(reached);
        }
    }
    assert!(answers.contains(&true) && answers.contains(&false));
}

const CONTRACT: &str = "\
sandbox: {limits: {timeout: 10m}}
agent: {safe_tasks: [setup, test], protected_paths: [lock]}
tasks:
  setup: {run: npm ci}
  test:
    run: touch ran
    depends_on: [setup]
    sandbox: {write: [out, lock], git: commit, network: [api.example.com]}
  ship: {run: touch ran, depends_on: [test, setup], sandbox: {env: [TOKEN]}}
  all: {aggregate: {tasks: [setup, test]}}
";

#[test]
fn it_shows_the_closure_both_admissions_and_where_each_grant_is_from() {
    let site = Fixture::new();
    site.contract(CONTRACT);
    let tree = "ship  (not safe, pinfold.yaml:9)\n├─ test  (depends_on, safe, pinfold.yaml:5)\n\
                │  └─ setup  (depends_on, safe, pinfold.yaml:4)\n└─ setup  (depends_on, as above)\n";
    let ran = site.pinfold(&["explain", "ship"]).env("TOKEN", "hunter2").ran();
    ran.succeeded().says(tree).says("System calls").never_says("hunter2");

    let all = site.run(&["explain", "ship", "--json"]).json();
    assert_eq!(all["admission"]["human"]["refusal"]["reason_family"], "above_ceiling");
    assert_eq!(all["admission"]["agent"]["refusal"]["reason_family"], "requested_task_not_safe");
    assert_eq!(each(&all["closure"], "task"), ["ship", "test", "setup"]);
    let test = &all["closure"][1];
    let built_in = &all["built_in"][test["built_in"].as_u64().unwrap() as usize];
    for (rows, kind, value, origin) in [
        (&test["grants"], "read", ".", "built-in: workspace"),
        (&test["grants"], "write", "out", "pinfold.yaml:8"),
        (&test["grants"], "connect", "api.example.com", "pinfold.yaml:8"),
        (&test["grants"], "limits", "timeout 10m", "pinfold.yaml:1"),
        (&all["closure"][0]["grants"], "host variable", "TOKEN", "pinfold.yaml:9"),
        (built_in, "read", "/usr", "built-in: system"),
        (built_in, "variable", "PATH", "built-in: environment"),
    ] {
        let row = serde_json::json!({"kind": kind, "value": value, "origin": origin});
        assert!(rows.as_array().unwrap().contains(&row), "{row} in {rows}");
    }
}

#[test]
fn one_question_names_the_deciding_rule() {
    let site = Fixture::new();
    site.contract(CONTRACT);
    for (question, answer) in [
        ("test --write out/x", "`test` can write out/x: `out` is writable (pinfold.yaml:8)"),
        ("setup --agent --write lock", "`lock` is protected (pinfold.yaml:2)"),
        ("setup --read ~/.ssh/id", "`setup` cannot read ~/.ssh/id"),
        ("setup --connect a.example.com", "may be able to connect to a.example.com:443"),
        ("all --write src/x", "`all` can write src/x"),
        ("test --write src/x", "the answer differs for:\n  setup  yes"),
        ("test --seccomp", "io_uring_setup"),
        ("--seccomp", "ld    architecture"),
    ] {
        let words: Vec<_> = ["explain"].into_iter().chain(question.split(' ')).collect();
        site.run(&words).succeeded().says(answer);
    }
    site.run(&["explain", "tset"]).exits(2).says("`test`");
    site.run(&["explain", "test", "--connect", "*.example.com"]).exits(2).says("one name");
}

#[test]
fn looking_runs_nothing_and_changes_nothing_on_the_disk() {
    each_user(|site| {
        site.contract(CONTRACT).file("package.json", "{}").file("Cargo.toml", "");
        site.unconfined("git init -q").succeeded();
        let disk = || site.unconfined("find .. -printf '%p %s %T@\\n' | sort").stdout;
        let before = disk();
        site.run(&["explain", "ship"]).succeeded().says("/run/pinfold/cache");
        site.run(&["explain", "test", "--write", ".git/HEAD"]).says("`git: commit` lets git");
        site.run(&["audit"]).exits(1);
        site.run(&["diff", "pinfold.yaml", "."]).succeeded();
        site.run(&["report", "-o", "-"]).succeeded();
        assert_eq!(disk(), before);
        site.run(&["exec", "--", "true"]).succeeded();
        assert_ne!(disk(), before);
    });
}
