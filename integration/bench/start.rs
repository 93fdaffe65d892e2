//! What it costs to start: the headline, and how it grows.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use pinfold::{Ask, Lane, Project, Request, RunOptions, Selection, Settings};

use crate::harness::{Fixture, eventually};
use crate::measure::Target::AtMost;
use crate::measure::{Table, bubblewrap, installed, medians, peak_memory, site};

const RUNS: usize = 300;
const NOOP: &str =
    "tasks:\n  noop: {command: {exe: /bin/true}, safe_for_agent: true}\n  risky: {run: 'true'}\n";

fn noop(site: &Fixture) -> (Command, i32) {
    (site.pinfold(&["run", "noop", "--agent"]), 0)
}

pub fn rows(table: &mut Table) {
    let (plain, real) = (site(), realistic());
    plain.contract(NOOP);
    let exec = plain.pinfold(&["exec", "--", "/bin/true"]);
    let mut with_toolchains = noop(&real);
    // The caller's own toolchains and settings, but not the caller's ledger.
    with_toolchains
        .0
        .envs(std::env::vars_os())
        .env("XDG_STATE_HOME", &real.home)
        .env("XDG_CACHE_HOME", &real.outside);
    let [run, exec, real, peer] =
        medians(RUNS, [noop(&plain), (exec, 0), with_toolchains, (bubblewrap(&plain), 0)]);
    let peer = ("bubblewrap", peer);
    table.compare("`run noop --agent`", "ms", run, peer, AtMost(0.75, 0.5));
    table.compare("`exec -- /bin/true`", "ms", exec, peer, AtMost(0.75, 0.5));
    table.compare(
        "the same in a repository, with a 400-line contract and toolchains",
        "ms",
        real,
        peer,
        AtMost(1.0, 0.6),
    );
    closure(table);
    without_a_sandbox(table, &plain);
    table.amount("peak memory, idle", "MB", idle_memory(&plain), AtMost(8.0, 4.0));
}

/// A git repository of a Rust and Node project, whose contract is written as people write them.
fn realistic() -> Fixture {
    let site = site();
    let mut contract = String::from(NOOP);
    for number in 1.. {
        let before = if number == 1 { "noop".to_owned() } else { format!("check:{}", number - 1) };
        writeln!(
            contract,
            "  check:{number}:\n    description: Check part {number} of the project\n    category: test\n    \
             notes: |\n      Use this after changing part {number}.\n      It needs the part before it.\n    \
             run: npm run check -- --part {number}\n    depends_on:\n      - {before}\n    safe_for_agent: true"
        )
        .unwrap();
        if contract.lines().count() >= 400 {
            break;
        }
    }
    site.contract(&contract).file("package.json", "{}").file("Cargo.toml", "").file(".env", "A=1");
    for file in
        ["src/main.rs", "tests/a.rs", "docs/index.md", ".github/workflows/ci.yml", "README.md"]
    {
        site.file(file, "");
    }
    site.unconfined("git init -q && git add README.md src").succeeded();
    site
}

fn closure(table: &mut Table) {
    const TASKS: usize = 500;
    let site = site();
    let names: Vec<_> = (1..TASKS).map(|number| format!("t{number}")).collect();
    let task = |name: &str, needs: &str| {
        format!(
            "  {name}: {{command: {{exe: /bin/true}}, safe_for_agent: true, depends_on: [{needs}]}}\n"
        )
    };
    let tasks: String = names.iter().map(|name| task(name, "")).collect();
    site.contract(&format!("tasks:\n{tasks}{}", task("noop", &names.join(", "))));
    let [whole] = medians(5, [noop(&site)]);
    let [peer] = medians(RUNS, [(bubblewrap(&site), 0)]);
    table.compare(
        "a closure of 500 no-op tasks, per task",
        "ms",
        whole / TASKS as f64,
        ("bubblewrap", peer),
        AtMost(0.5, 0.3),
    );
}

fn without_a_sandbox(table: &mut Table, site: &Fixture) {
    let Some(just) = installed("just") else {
        return table.unmeasured("a refusal, `validate`, `tasks`", "just");
    };
    site.file("justfile", "noop:\n    @/bin/true\n");
    let mut just = site.command(just);
    just.arg("noop");
    let refusal = (site.pinfold(&["run", "risky", "--agent"]), 77);
    let [refusal, validate, tasks, peer] = medians(
        RUNS,
        [refusal, (site.pinfold(&["validate"]), 0), (site.pinfold(&["tasks"]), 0), (just, 0)],
    );
    for (work, ours) in [("a refusal", refusal), ("`validate`", validate), ("`tasks`", tasks)] {
        table.compare(work, "ms", ours, ("just", peer), AtMost(0.7, 0.5));
    }
}

fn idle_memory(site: &Fixture) -> f64 {
    let script = "touch started; until test -e measured; do sleep 0.05; done";
    let mut run = site.pinfold(&["exec", "--", "sh", "-c", script]).spawn().unwrap();
    eventually("the task starts", || site.has("started"));
    let peak = peak_memory(run.id());
    site.file("measured", "");
    run.wait().unwrap();
    peak
}

pub fn at_scale(table: &mut Table) {
    const DIRS: usize = 10_000;
    let sites @ [_, crowded, branched, recorded] = &[(); 4].map(|()| site());
    for site in sites {
        site.contract(NOOP);
    }
    crowded.dir("data");
    (0..300_000)
        .for_each(|file| drop(fs::File::create(crowded.path(format!("data/{file}"))).unwrap()));
    // Ten in each, so four deep.
    for dir in 0..DIRS * 9 / 10 {
        let names =
            format!("{dir:04}").chars().map(|digit| format!("part{digit}/")).collect::<String>();
        branched.file(format!("{names}file"), "");
    }
    fill_ledger(recorded, 100_000);
    rustix::fs::sync();
    let [empty, crowded, branched, recorded] = medians(RUNS, sites.each_ref().map(noop));
    let each = (branched - empty) / (DIRS / 1000) as f64;
    table.amount("finding hidden files, for each 1,000 folders", "ms", each, AtMost(1.5, 1.0));
    table.compare(
        "start with 300,000 files in one folder",
        "ms",
        crowded,
        ("empty", empty),
        AtMost(1.1, 1.0),
    );
    table.compare(
        "start after 100,000 receipts",
        "ms",
        recorded,
        ("empty", empty),
        AtMost(1.1, 1.0),
    );
    loose_refs(table);
}

fn loose_refs(table: &mut Table) {
    let script = "git init -q && git -c user.name=a -c user.email=a@example.test commit -q --allow-empty -m a
        seq 1000 | sed 's|.*|create refs/remotes/origin/b& HEAD|' | git update-ref --stdin";
    let sites = ["", " && git pack-refs --all"].map(|then| {
        let site = site();
        site.contract(NOOP).unconfined(&format!("{script}{then}")).succeeded();
        site
    });
    let [loose, packed] = medians(RUNS, sites.each_ref().map(noop));
    table.beside("start with 1,000 loose refs", "ms", loose, ("packed", packed));
}

/// With refusals, since they start no sandbox.
fn fill_ledger(site: &Fixture, receipts: usize) {
    let project = Project::open(site.host(), Selection::default()).unwrap();
    let ask = Ask::Task("risky".into(), Request::new(Lane::Agent));
    for _ in 0..receipts {
        let receipt = project.run(&ask, Settings::default(), &RunOptions::default()).unwrap();
        assert!(receipt.refusal.is_some() && receipt.notes.is_empty());
    }
}
