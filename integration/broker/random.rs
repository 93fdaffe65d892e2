//! Seeded random file calls give the same results and the same tree with and without the broker.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::each_backend;
use crate::harness::{Fixture, Run, User};
use crate::load::count;

const CALLS: &str = include_str!("calls.py");

/// A command line that makes `calls` random calls in the workspace's `dir`, on the names `a` to `d`
/// and one more. It prints a line after each.
pub fn random_calls(dir: &str, seed: usize, calls: usize) -> Vec<String> {
    let (seed, calls) = (seed.to_string(), calls.to_string());
    ["env", "--chdir", dir, "python3", "-Ic", CALLS, &seed, &calls].map(str::to_owned).into()
}

/// Each entry beneath `top`, with its type, mode, and content or target.
pub fn tree(top: &Path) -> BTreeMap<PathBuf, String> {
    let (mut found, mut dirs) = (BTreeMap::new(), vec![top.to_owned()]);
    let mut modes = Vec::new();
    while let Some(dir) = dirs.pop() {
        // An ordinary user's test cannot list a directory until it has opened it up.
        let mode = dir.metadata().unwrap().permissions();
        fs::set_permissions(&dir, fs::Permissions::from_mode(mode.mode() | 0o700)).unwrap();
        modes.push((dir.clone(), mode));
        for path in fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()) {
            let meta = path.symlink_metadata().unwrap();
            let content = match meta.file_type() {
                kind if kind.is_file() => fs::read(&path).unwrap().escape_ascii().to_string(),
                kind if kind.is_symlink() => fs::read_link(&path).unwrap().display().to_string(),
                _ => String::new(),
            };
            let name = path.strip_prefix(top).unwrap().to_owned();
            found.insert(name, format!("{:o} {content}", meta.mode()));
            if meta.is_dir() {
                dirs.push(path);
            }
        }
    }
    for (dir, mode) in modes.into_iter().rev() {
        fs::set_permissions(dir, mode).unwrap();
    }
    found
}

/// Root's task has no capabilities, so its twin must have none.
fn twin(site: &Fixture, line: &[String]) -> Command {
    let mut command = site.command(if site.user == User::Root { "setpriv" } else { "env" });
    if site.user == User::Root {
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    command.args(line);
    command
}

#[test]
fn random_calls_give_the_same_results_and_trees() {
    each_backend(|site| {
        let first = 1000 * (2 * usize::from(site.namespaces) + site.user as usize);
        for seed in first..first + count(4, 100) {
            let dir = [".", "sub/dir"][seed % 2];
            let [plain, confined] = [(); 2].map(|()| Fixture::of(site.user));
            for site in [&plain, &confined] {
                site.dir(dir).file(Path::new(dir).join("a/b"), "old");
            }
            let line = random_calls(dir, seed, 800);
            let wanted = twin(&plain, &line).ran().succeeded().stdout;
            let got = confined.pinfold(&["exec", "--"]).args(&line).ran().succeeded().stdout;
            for (wanted, got) in wanted.lines().zip(got.lines()) {
                assert_eq!(got, wanted, "seed {seed}");
            }
            assert_eq!(got.len(), wanted.len());
            assert!(got.matches("] ok").count() > 50, "seed {seed} does too little:\n{got}");
            assert_eq!(tree(&confined.workspace), tree(&plain.workspace), "seed {seed}");
        }
    });
}
