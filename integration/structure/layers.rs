//! A module imports only those before it, and `unsafe` stays in `sys` and at the fork.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Stands for every file directly in `src/` that has no place of its own.
const SMALL_FILES: &str = "*.rs";
const ORDER: [&str; 16] = [
    "sys",
    SMALL_FILES,
    "contract",
    "admit",
    "profiles",
    "sandbox",
    "receipt",
    "egress",
    "report",
    "supervisor",
    "scheduler",
    "project",
    "run",
    "tools",
    "agent",
    "cli",
];
const MAY_BE_UNSAFE: [&str; 4] =
    ["sys", "sandbox/process.rs", "sandbox/init/spawner.rs", "sandbox/probe/process.rs"];

fn src() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

fn layer(module: &str) -> Option<usize> {
    let is_small = src().join(module).with_extension("rs").exists();
    let place = |name| ORDER.iter().position(|layer| *layer == name);
    place(module).or(if is_small { place(SMALL_FILES) } else { None })
}

/// What is wrong with `text`, as the content of `file` in `src/`.
fn faults(file: &str, text: &str) -> Vec<String> {
    let module: Vec<_> = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    let Some(own) = layer(module[0]) else { return vec![format!("{file} is in no layer")] };
    let mut found = Found::default();
    found.scan(text.parse().unwrap(), module.len());
    let upward = found.imports.iter().filter(|name| layer(name).is_none_or(|layer| layer > own));
    let mut faults: Vec<_> = upward.map(|name| format!("{file} imports {name}")).collect();
    if found.is_unsafe && !MAY_BE_UNSAFE.iter().any(|place| Path::new(file).starts_with(place)) {
        faults.push(format!("{file} has unsafe code"));
    }
    faults
}

#[derive(Default)]
struct Found {
    /// The first name of each path that starts from the crate's root.
    imports: Vec<String>,
    is_unsafe: bool,
}

impl Found {
    /// `depth` is how many times `super` leads to the root.
    fn scan(&mut self, tokens: TokenStream, depth: usize) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is = |at: usize, word: &str| match tokens.get(at) {
            Some(TokenTree::Group(_)) | None => false,
            Some(token) => token.to_string() == word,
        };
        for (at, token) in tokens.iter().enumerate() {
            self.is_unsafe |= is(at, "unsafe") || is(at, "unsafe_code");
            if let TokenTree::Group(group) = token {
                let is_module =
                    at >= 2 && is(at - 2, "mod") && group.delimiter() == Delimiter::Brace;
                self.scan(group.stream(), depth + usize::from(is_module));
            }
            let supers = (0..).take_while(|step| is(at + 3 * step, "super")).count();
            let steps = if is(at, "crate") {
                1
            } else if supers == depth {
                depth
            } else {
                continue;
            };
            // After the last step comes `::`, or the `as` of an alias for the root.
            match (tokens.get(at + 3 * steps - 2), tokens.get(at + 3 * steps)) {
                (Some(TokenTree::Ident(_)), _) => self.imports.push("the root".to_owned()),
                (_, Some(TokenTree::Group(list))) => {
                    let list: Vec<_> = list.stream().into_iter().map(|it| it.to_string()).collect();
                    let paths = list.split(|token| token == ",");
                    self.imports.extend(paths.filter_map(|path| path.first().cloned()));
                }
                (_, Some(name)) => self.imports.push(name.to_string()),
                (_, None) => {}
            }
        }
    }
}

fn files(dir: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path.strip_prefix(src()).unwrap().display().to_string());
        }
    }
    found
}

#[test]
fn the_source_keeps_to_its_layers() {
    let mut files = files(src());
    assert!(files.iter().any(|file| file == "admit/permit.rs"));
    files.retain(|file| file != "lib.rs" && file != "main.rs");
    let read = |file: &String| faults(file, &fs::read_to_string(src().join(file)).unwrap());
    assert_eq!(Vec::from_iter(files.iter().flat_map(read)), [""; 0]);
    let root = fs::read_to_string(src().join("lib.rs")).unwrap();
    assert!(!root.contains("unsafe"), "lib.rs would allow it everywhere");
}

#[test]
fn a_planted_fault_is_found() {
    let file = "admit/gate/mod.rs";
    let real = fs::read_to_string(src().join(file)).unwrap();
    let planted = |line: &str| faults(file, &format!("{real}\n{line}\n"));
    for (line, fault) in [
        ("use crate::sandbox::Init;", "imports sandbox"),
        ("use crate::{contract::Command, cli::{self, main}};", "imports cli"),
        ("fn f() { let _ = vec![crate::report::count(1, \"\")]; }", "imports report"),
        ("use super::super::egress;", "imports egress"),
        ("mod inner { use super::super::super::egress; }", "imports egress"),
        ("use crate::Project;", "imports Project"),
        ("use crate::*;", "imports *"),
        ("use crate as root;", "imports the root"),
        ("fn f() { unsafe { libc::fork() }; }", "has unsafe code"),
        ("#[allow(unsafe_code)] mod inner {}", "has unsafe code"),
    ] {
        assert_eq!(planted(line), [format!("{file} {fault}")], "{line}");
    }
    for line in [
        "use crate::{contract::Command, disk, sys::open};",
        "mod inner { use super::super::policy; }",
        "pub(crate) const A: &str = \"unsafe crate::cli\"; // unsafe crate::cli",
    ] {
        assert_eq!(planted(line), [""; 0], "{line}");
    }
    assert_eq!(faults("disk.rs", "use crate::contract;"), ["disk.rs imports contract"]);
    assert_eq!(faults("new/mod.rs", ""), ["new/mod.rs is in no layer"]);
}
