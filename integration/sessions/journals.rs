//! Each command can be undone by itself.

use super::Session;
use crate::harness::{Fixture, both_backends, each_backend, eventually};

const GIT: &str = r#"git() { command git -c user.name=a -c user.email=a@a.test "$@"; }"#;

#[test]
fn one_command_is_undone_while_the_session_runs() {
    each_backend(|site| {
        site.file("src/a", "a").file("b", "b");
        let session = Session::start(site, &[]);
        let first = session.receipt_of("rm -rf src");
        let second = session.receipt_of("echo changed > b");
        assert_eq!([&first["changes"]["changed"], &second["changes"]["changed"]], [0, 1]);
        site.run(&["undo", first["id"].as_str().unwrap()]).succeeded();
        session.sh("cat src/a b").prints("achanged\n");
        site.run(&["undo", second["id"].as_str().unwrap()]).succeeded();
        session.sh("cat b").prints("b");
    });
}

#[test]
fn commands_side_by_side_have_their_own_changes_and_denials() {
    both_backends(|site| {
        site.dir(".github/workflows");
        let session = Session::start(site, &[]);
        let wait = |name| format!("until [ -e ~/{name} ]; do sleep 0.01; done");
        let older =
            format!("touch up; {}; touch one .github/workflows/x; touch ~/done", wait("go"));
        let (older, newer) = std::thread::scope(|scope| {
            let older = scope.spawn(|| session.receipt_of(&older));
            eventually("the first starts", || site.has("up"));
            let newer = session.receipt_of(&format!("touch two ~/go; {}", wait("done")));
            (older.join().unwrap(), newer)
        });
        assert_eq!([&older["changes"]["made"], &newer["changes"]["made"]], [2, 1]);
        let denials =
            [&older, &newer].map(|it| it["steps"][0]["denials"].as_array().unwrap().len());
        assert_eq!(denials, [1, 0]);
    });
}

#[test]
fn what_changes_between_commands_can_be_undone_too() {
    each_backend(|site| {
        site.file("sub/precious", "kept");
        let session = Session::start(site, &[]);
        session.sh("(until [ -e sub/go ]; do sleep 0.01; done; rm sub/precious) &").succeeded();
        site.file("sub/go", "");
        eventually("it is recorded", || site.run(&["receipts"]).stdout.contains("background"));
        assert!(!site.has("sub/precious"));
        site.run(&["undo"]).succeeded();
        assert_eq!(site.read("sub/precious"), "kept");
    });
}

fn conflicting(site: &Fixture) {
    let script = "git init -qb main . && echo base > f && git add f && git commit -qm base && \
        git checkout -qb side && echo side > f && git commit -qam side && \
        git checkout -q main && echo main > f && git commit -qam main";
    site.unconfined(&format!("{GIT}\n{script}")).succeeded();
}

#[test]
fn a_merge_in_progress_lasts() {
    both_backends(|site| {
        conflicting(site);
        let session = Session::start(site, &["--git", "commit"]);
        session.sh(&format!("{GIT}\ngit merge side")).exits(1).says("CONFLICT");
        session.sh("echo both > f").succeeded();
        session.sh(&format!("{GIT}\ngit commit -qam merged")).succeeded();
        site.unconfined("git log -1 --format=%P | wc -w; git status --short").prints("2\n");
        session.sh("touch .git/index.lock").succeeded();
        assert!(!site.has(".git/index.lock"));
    });
}
