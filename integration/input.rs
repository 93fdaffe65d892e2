//! Each stated limit of a contract, from just below and just above, in bounded time and memory, and
//! text that was pasted.

use crate::harness::{Fixture, Run, RunResult, binary};

/// Validates with 1 GiB of address space and a minute of processor time.
fn capped(site: &Fixture) -> RunResult {
    site.command("prlimit")
        .args(["--as=1073741824", "--cpu=60"])
        .arg(binary())
        .arg("validate")
        .ran()
}

/// The contract of size `within` is valid, and that of size `beyond` is refused in these `words`.
#[track_caller]
fn limit([within, beyond]: [usize; 2], words: &str, contract: impl Fn(&Fixture, usize) -> String) {
    let site = Fixture::new();
    let validate = |size| capped(site.contract(&contract(&site, size)));
    validate(within).succeeded();
    validate(beyond).task_failed().says(words);
}

const TASKS: &str = "tasks: {t: {run: x}}\n";

#[test]
fn the_size_of_a_file() {
    limit([8 << 20, (8 << 20) + 1], "larger than 8 MiB", |_, size| {
        TASKS.to_owned() + &"#".repeat(size - TASKS.len())
    });
}

#[test]
fn the_number_of_values() {
    limit([999_980, 1_000_001], "more than 1000000 values", |_, count| {
        format!("{TASKS}metadata:\n  list:\n{}", "  - x\n".repeat(count))
    });
}

#[test]
fn nesting() {
    limit([63, 64], "more than 64 levels", |_, depth| {
        format!("{TASKS}metadata: {{a: {}{}}}", "[".repeat(depth), "]".repeat(depth))
    });
}

#[test]
fn what_aliases_expand_to() {
    limit([30, 32], "more than 32 MiB", |_, uses| {
        let (text, uses) = ("x".repeat(1 << 20), vec!["*a"; uses].join(","));
        format!("{TASKS}metadata:\n  a: &a {text}\n  b: [{uses}]\n")
    });
}

#[test]
fn files_that_extend_one_another() {
    limit([16, 17], "more than 16 files", |site, files| {
        for number in 2..files {
            site.file(format!("{number}.yaml"), format!("extends: {}.yaml\n", number + 1));
        }
        site.file(format!("{files}.yaml"), TASKS);
        "extends: 2.yaml\n".into()
    });
}

#[test]
fn the_depth_of_a_closure_with_many_paths_through_it() {
    limit([10_000, 10_001], "a chain of more than 10000", |_, depth| {
        let task = |n| format!("  t{n}: {{run: x, depends_on: [t{}, t{}]}}\n", n - 1, n - 2);
        let tasks: String = (2..depth).map(task).collect();
        format!("tasks:\n  t0: {{run: x}}\n  t1: {{run: x, depends_on: [t0]}}\n{tasks}")
    });
}

#[test]
fn a_denial_that_was_pasted_from_a_document_does_not_silently_deny_nothing() {
    let site = Fixture::new();
    site.contract("tasks: {t: {run: touch ran}}");
    for (policy, cause) in [
        ("deny: {tasks: [“t”]}", "typographic quotes"),
        ("deny: {tasks: [u,\u{a0}t]}", "no-break space"),
        ("version:\u{a0}1\ndeny: {tasks: [t]}", "line 1 holds a no-break space"),
    ] {
        site.policy(policy).run(&["run", "t"]).exits(78).says(cause);
    }
    assert!(!site.has("ran"));
    site.policy("deny: {tasks: ['“t”']}").run(&["run", "t"]).succeeded();
}
