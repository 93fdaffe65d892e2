//! What the summary of a failed task blames.

use crate::harness::{Fixture, Run, both_backends, each_backend};

#[test]
fn a_hidden_file_is_named_and_the_advice_works() {
    both_backends(|site| {
        site.confined("exit 1").never_says("likely cause").says("--trace");
        site.file(".env", "A=b\n");
        let failed = site.confined("grep -q A .env").task_failed();
        failed.says("likely cause: it could not see .env;").never_says("--trace");
        site.run(&["exec", "--read", ".env", "--", "grep", "-q", "A", ".env"]).succeeded();
        site.confined("true").succeeded().never_says("likely cause");
        site.contract("tasks: {ship: {run: echo}}");
        let refused = site.run(&["exec", "--agent", "--", "pinfold", "run", "ship"]).exits(77);
        refused.says("refused `ship`").never_says("likely cause");
    });
}

#[test]
fn a_variable_that_the_project_reads_and_was_left_out_is_named_without_its_value() {
    let site = Fixture::new();
    site.file("tests/db.sh", "test -n \"$DATABASE_URL\"").file("README.md", "IN_PROSE");
    site.file(site.outside.join("a"), "BY_LINK").link("link", site.outside.join("a"));
    site.file("Makefile", "test:\n\tsh tests/db.sh # DENIED\n").policy("deny: {env: [DENIED]}");
    let others = ["UNUSED", "IN_PROSE", "BY_LINK", "DENIED"];
    let run = |flags: &[&str]| {
        let mut command = site.pinfold(&[&["exec"], flags, &["--", "make", "-s"]].concat());
        command.envs(others.map(|name| (name, "1"))).env("DATABASE_URL", "SECRET").ran()
    };
    let failed = run(&[]).task_failed().never_says("SECRET");
    let failed = failed.says("DATABASE_URL, which tests/db.sh names, was left out");
    others.iter().fold(failed, |failed, name| failed.never_says(name));
    run(&["--env", "DATABASE_URL"]).succeeded();
}

#[test]
fn chromiums_own_sandbox_is_named() {
    both_backends(|site| {
        let browse = "chromium --headless --disable-background-networking --dump-dom about:blank";
        site.confined(browse).task_failed().says("likely cause: Chromium ran");
    });
}

#[test]
fn a_log_in_the_tasks_home_outlives_a_failure() {
    each_backend(|site| {
        site.file(site.outside.join("key.log"), "SECRET").file("own.log", "");
        let script = format!(
            "mkdir -p ~/.tool/logs; cd ~/.tool/logs; echo why > a.log; mkfifo b.log; ln -s {} c.log",
            site.outside.join("key.log").display()
        );
        let logs = site.home.join(".local/state/pinfold/logs");
        site.confined(&script).succeeded();
        assert!(!site.has(&logs));
        let failed = site.confined(&format!("{script}; exit 1")).task_failed();
        let (_, kept) = failed.stderr.split_once("/.tool/logs/a.log is kept as ").unwrap();
        assert_eq!(site.read(kept.lines().next().unwrap()), "why\n");
        assert_eq!(logs.read_dir().unwrap().count(), 1);
    });
}
