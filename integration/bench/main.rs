//! `cargo bench [WORD…]` times each row beside its peer, as root and as an ordinary user. Words
//! select subjects. docs/performance.md has the method.

#[path = "../filter.rs"]
mod filter;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../harness.rs"]
mod harness;
mod measure;

mod agents;
mod audit;
mod in_place;
mod proof;
mod relay;
mod secrets;
mod sessions;
mod start;
mod work;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use harness::{Fixture, ORDINARY_ID, is_root};
use measure::Table;

type Subject = (&'static str, fn(&mut Table));

#[rustfmt::skip]
const SUBJECTS: &[Subject] = &[
    ("start", start::rows),
    ("scale", start::at_scale),
    ("prove", proof::rows),
    ("relay", relay::rows),
    ("secrets", secrets::rows),
    ("audit", audit::rows),
    ("agents", agents::rows),
    ("sessions", sessions::rows),
    ("work", work::rows),
    ("changes", work::changes),
    ("in-place", in_place::rows),
];

fn main() -> ExitCode {
    if relay::play().is_some() {
        return ExitCode::SUCCESS;
    }
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut table = Table::begin(if is_root() { "root" } else { "an ordinary user" });
    for (name, rows) in SUBJECTS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            rows(&mut table);
        }
    }
    let met = table.met() & (!is_root() || again_as_ordinary_user(&words));
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A whole second run, so that no timed start includes a change of user.
fn again_as_ordinary_user(words: &[String]) -> bool {
    let site = Fixture::new();
    let copy = site.outside.join("bench");
    std::fs::copy(std::env::current_exe().unwrap(), &copy).unwrap();
    let mut command = Command::new(copy);
    command.args(words).env("HOME", &site.home).env("PINFOLD_UNDER_TEST", harness::binary());
    command.current_dir("/").uid(ORDINARY_ID).gid(ORDINARY_ID).status().unwrap().success()
}
