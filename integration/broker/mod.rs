//! The broker, which makes every change to the workspace. `PINFOLD_SOAK=full` runs the full counts.

mod races;
pub mod random;
mod signals;
mod traps;

use crate::harness::each_backend;
use crate::harness::{Fixture, RunResult};

/// Makes `kept` and `locked/` protected.
fn protect(site: &Fixture) {
    site.contract("sandbox: {protect: [kept, locked]}\ntasks: {none: {run: 'true'}}\n");
    site.file("kept", "kept").file("locked/file", "kept");
}

/// Runs `code` confined, after `helpers.py`.
fn python(site: &Fixture, flags: &[&str], code: &str) -> RunResult {
    site.run(&[&["exec"], flags, &["--", "python3", "-Ic", &with_helpers(code)]].concat())
}

fn with_helpers(code: &str) -> String {
    format!("{}\n{code}", include_str!("helpers.py"))
}
