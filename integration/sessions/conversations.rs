//! Sessions that start when they are first needed.

use std::process::Stdio;

use super::listed;
use crate::harness::{Fixture, RunResult, each_backend};

fn words<'a>(key: &'a str, flags: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [&["exec", "--agent", "--conversation", key], flags, &["--", "sh", "-c", script]].concat()
}

fn say(site: &Fixture, key: &str, flags: &[&str], script: &str) -> RunResult {
    site.run(&words(key, flags, script))
}

#[test]
fn a_key_and_the_flags_name_one_session_however_many_ask_at_once() {
    each_backend(|site| {
        let start =
            |_| site.pinfold(&words("a", &[], "echo >> ~/count")).stderr(Stdio::null()).spawn();
        for mut child in Vec::from_iter((0..6).map(start).map(Result::unwrap)) {
            assert!(child.wait().unwrap().success());
        }
        assert_eq!(listed(site).len(), 1);
        say(site, "a", &["--timeout=1m", "--env=A=1"], "wc -l < ~/count").prints("6\n");
        say(site, "a", &["--net=a.test"], "cat ~/count").task_failed();
        say(site, "b", &[], "cat ~/count").task_failed();
        say(site, "", &[], "true").exits(2).says("not empty");

        site.run(&["session", "stop", "a"]).succeeded();
        assert_eq!(listed(site).len(), 1);
        site.run(&["session", "stop", "b"]).succeeded();
        site.run(&["session", "stop", "b"]).exits(2).says("no session");
    });
}

#[test]
fn a_conversation_goes_on_under_a_new_policy() {
    let site = &Fixture::new();
    say(site.file("a", "hidden"), "c", &[], "cat a").prints("hidden");
    site.policy("deny: {read: [a], network: [a.test]}");
    say(site, "c", &[], "cat a; echo ran").prints("ran\n");
    say(site, "c", &["--net=a.test"], "echo ran").exits(77).prints("");
    site.run(&["session", "stop", "c"]).succeeded();
    assert_eq!(listed(site).len(), 0);
}
