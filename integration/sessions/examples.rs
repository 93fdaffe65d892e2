//! The programs in `examples/` that drive a session.

use super::listed;
use crate::harness::{Fixture, Run, binary};

const OUTPUT: &str =
    "> copying\n> from the first command\nexit 0, made 1\nbefore undo: there\nafter undo: gone\n";

fn example(interpreter: &str, name: &str, source: &str) {
    let site = Fixture::new();
    let program = site.outside.join(name);
    site.file(&program, source).link(site.outside.join("pinfold"), binary());
    let path = format!("{}:/usr/bin:/bin", site.outside.display());
    site.command(interpreter).arg(program).env("PATH", path).ran().succeeded().prints(OUTPUT);
    assert_eq!((listed(&site).len(), site.workspace.read_dir().unwrap().count()), (0, 0));
}

#[test]
fn python() {
    example("python3", "session.py", include_str!("../../examples/session.py"));
}

#[test]
fn typescript() {
    let bun = "/opt/pinfold-test-clients/bin/bun";
    example(bun, "session.ts", include_str!("../../examples/session.ts"));
}
