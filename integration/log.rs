//! `PINFOLD_LOG`.

use std::net::TcpListener;

use crate::harness::{Fixture, Run, each_backend};

#[track_caller]
fn assert_logged(log: &str, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(log.lines().any(has_all), "no line with {words:?} in\n{log}");
}

#[test]
fn debug_shows_the_tier_and_each_rule_with_its_source_but_no_value() {
    each_backend(|site| {
        site.dir("docs").file("settings", "FROM_FILE=hunter4").contract(
            "tasks:
  t:
    run: echo $TOKEN $OWN $FROM_FILE $OTA_INPUT_WORD
    sandbox: {protect: [docs], env: [TOKEN]}
    env: {OWN: hunter3}
    env_files: [settings]
    inputs: {word: {}}",
        );
        site.run(&["trust", "--yes"]).succeeded();
        let run = |level| {
            let mut run = site.pinfold(&["run", "t", "--word", "hunter5"]);
            run.env("TOKEN", "hunter2").env("PINFOLD_LOG", level);
            run.ran().succeeded().prints("hunter2 hunter3 hunter4 hunter5\n").stderr
        };
        assert!(!run("off").contains("DEBUG"));
        for level in ["debug", "trace"] {
            let log = run(level);
            assert!(!log.contains("hunter"), "{log}");
            assert_logged(&log, &[" rule ", "/docs\"", "Protect", "source=pinfold.yaml:4"]);
            if site.namespaces {
                assert_logged(&log, &[" sandbox ", "tier=\"namespaces\""]);
                assert_logged(&log, &[" mount ", "path=\"/usr\"", "source="]);
            } else {
                assert_logged(&log, &[" sandbox ", "tier=\"landlock"]);
            }
        }
    });
}

#[test]
fn debug_shows_each_connection_and_none_of_its_bytes() {
    let site = Fixture::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let script = format!("echo hunter2 >/dev/tcp/127.0.0.1/{port}; ! getent hosts unlisted.test");
    let granted = format!("localhost:{port}");
    let mut exec = site.pinfold(&["exec", "--net", &granted, "--", "bash", "-c", &script]);
    let log = exec.env("PINFOLD_LOG", "debug").ran().succeeded().never_says("hunter2").stderr;
    assert_eq!(std::io::read_to_string(server.accept().unwrap().0).unwrap(), "hunter2\n");
    assert_logged(&log, &[" connection ", &format!("to={granted}"), "allowed"]);
    assert_logged(&log, &[" connection ", "to=unlisted.test", "denied"]);
}

#[test]
fn an_unknown_level_is_an_error() {
    let site = Fixture::new();
    let run = |level| site.pinfold(&["exec", "--", "touch", "ran"]).env("PINFOLD_LOG", level).ran();
    run("loud").exits(2).says("PINFOLD_LOG must be one of");
    assert!(!site.has("ran"));
    run("").succeeded();
    assert!(site.has("ran"));
}
