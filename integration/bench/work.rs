//! What the sandbox costs once a task is running.

use std::fmt::Write;
use std::path::Path;

use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr};

use crate::harness::Fixture;
use crate::measure::Target::{self, AtMost};
use crate::measure::{Table, installed, median, medians, site};

const TAR: &str = "tar c tree | cat >/dev/null";

const NEGLIGIBLE: Target = AtMost(1.05, 1.02);
const BROKERED: Target = AtMost(2.5, 1.6);

/// Work that does little but change files. Each run fills a new directory, so none times a removal.
pub fn changes(table: &mut Table) {
    let tar = "tar xf tree.tar -C $(mktemp -d -p unpacked)";
    compare(table, "`tar x` of 9,000 files", "tar", an_archive, tar, (9, BROKERED));
    let uv = "uv pip install -q --offline -p /usr/bin/python3 --target $(mktemp -d -p .venv) *.whl";
    compare(table, "`uv pip install` from a warm cache", "uv", a_wheel, uv, (9, BROKERED));
}

pub fn rows(table: &mut Table) {
    reading(table);
    compare(
        table,
        "`cargo build`",
        "cargo",
        a_crate,
        "rm -rf target/*; cargo build -q --offline",
        (15, NEGLIGIBLE),
    );
    let install = "npm ci --offline --no-audit --no-fund";
    compare(table, "`npm ci` of 30 packages", "npm", dependencies, install, (15, NEGLIGIBLE));
    compare(table, "`npm test`", "npm", a_package, "npm test", (15, NEGLIGIBLE));
    compare(table, "pytest", "pytest", a_suite, "pytest -q -p no:cacheprovider", (15, NEGLIGIBLE));
}

fn compare(
    table: &mut Table,
    work: &str,
    tool: &str,
    prepare: fn(&Fixture),
    script: &str,
    (runs, target): (usize, Target),
) {
    if installed(tool).is_none() {
        return table.unmeasured(work, tool);
    }
    let site = site();
    prepare(&site);
    let mut bare = site.command("sh");
    bare.args(["-c", script]);
    let commands = [site.pinfold(&["exec", "--", "sh", "-c", script]), bare].map(|mut command| {
        // The caller's own toolchains and settings, but not the caller's ledger.
        command.envs(
            std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("CARGO_")),
        );
        command.env("XDG_STATE_HOME", &site.home).env("XDG_CACHE_HOME", &site.outside);
        (command, 0)
    });
    let [ours, bare] = medians(runs, commands);
    table.compare(work, "ms", ours, ("no sandbox", bare), target);
}

/// Beside what the kernel charges any sandbox with both layers: a filter that allows every call,
/// and one Landlock rule on the workspace, with nothing started or mounted.
fn reading(table: &mut Table) {
    let site = site();
    files(&site);
    let time = |runs| {
        let mut tar = site.command("sh");
        tar.args(["-c", TAR]);
        medians(runs, [(tar, 0)])[0]
    };
    let confined = |runs| {
        let readable = [&site.workspace, Path::new("/")];
        let rules = landlock::path_beneath_rules(readable, AccessFs::ReadFile);
        let ruleset = Ruleset::default().handle_access(AccessFs::ReadFile).unwrap();
        ruleset.create().unwrap().add_rules(rules).unwrap().restrict_self().unwrap();
        let (code, k) = (libc::BPF_RET as u16, libc::SECCOMP_RET_ALLOW);
        seccompiler::apply_filter(&[seccompiler::sock_filter { code, jt: 0, jf: 0, k }]).unwrap();
        time(runs)
    };
    let ours = |runs| medians(runs, [(site.pinfold(&["exec", "--", "sh", "-c", TAR]), 0)])[0];
    let floor = |runs| std::thread::scope(|it| it.spawn(|| confined(runs)).join().unwrap());
    let rounds: Vec<_> = (0..15).map(|_| [ours(3), floor(3), time(3)]).collect();
    let [ours, floor, bare] = [0, 1, 2].map(|at| median(rounds.iter().map(|it| it[at]).collect()));
    let peer = ("bare Landlock and seccomp", floor);
    table.compare("`tar` of 9,000 files", "ms", ours, peer, AtMost(1.08, 1.02));
    table.beside("the same", "ms", ours, ("no sandbox", bare));
}

pub fn files(site: &Fixture) {
    let mut random = fastrand::Rng::with_seed(9);
    for number in 0..9000 {
        let size = 1 << random.u32(8..16);
        site.file(format!("tree/{}/{}/{number}", number % 30, number % 7), vec![b'x'; size]);
    }
}

fn an_archive(site: &Fixture) {
    files(site);
    site.unconfined("tar cf tree.tar tree && rm -r tree && mkdir unpacked").succeeded();
}

fn a_wheel(site: &Fixture) {
    files(site);
    site.file("tree-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tree\nVersion: 1\n")
        .file("tree-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        .file("tree-1.dist-info/RECORD", "")
        .file("requirements.txt", "");
    let pack = "python3 -m zipfile -c tree-1-py3-none-any.whl tree tree-1.dist-info";
    site.unconfined(&format!("{pack} && rm -r tree tree-1.dist-info && mkdir .venv")).succeeded();
}

fn a_crate(site: &Fixture) {
    let mut main = String::from("fn main() {}\n");
    for number in 0..60 {
        writeln!(main, "pub mod part{number};").unwrap();
        let part = "#[derive(Clone, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]\n\
                    pub struct Row(String, Vec<u64>);\n\
                    pub fn sorted(mut rows: Vec<Row>) -> String { rows.sort(); format!(\"{rows:?}\") }\n";
        site.file(format!("src/part{number}.rs"), part);
    }
    site.file("src/lib.rs", main.replace("fn main", "pub fn main"))
        .file("src/main.rs", "fn main() { sample::main() }");
    site.file("Cargo.toml", "[package]\nname = \"sample\"\nedition = \"2021\"\n");
}

fn a_package(site: &Fixture) {
    site.file("package.json", r#"{"scripts": {"test": "node --test"}}"#);
    for number in 0..12 {
        let test = "require('node:test')('reads', () => require('node:assert').ok(require('node:fs').readFileSync(__filename)));";
        site.file(format!("test/{number}.test.js"), test);
    }
}

fn dependencies(site: &Fixture) {
    for package in 0..30 {
        let manifest = format!(r#"{{"name": "part{package}", "version": "1.0.0"}}"#);
        site.file(format!("part{package}/package/package.json"), manifest);
        for file in 0..40 {
            site.file(format!("part{package}/package/lib/{}/{file}.js", file % 4), [b';'; 4096]);
        }
    }
    let pack = "for p in part*; do tar czf $p.tgz -C $p package && rm -r $p; done";
    site.file("package.json", "{}")
        .unconfined(&format!("{pack}; npm install --offline --no-audit ./*.tgz"))
        .succeeded();
}

fn a_suite(site: &Fixture) {
    for number in 0..40 {
        let test = "import pytest\n\n@pytest.mark.parametrize('n', range(10))\ndef test_reads(n):\n    assert open(__file__).read()\n";
        site.file(format!("tests/test_{number}.py"), test);
    }
}
