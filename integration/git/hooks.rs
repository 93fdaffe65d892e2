//! Hooks run, and cannot be changed or installed.

use super::{committing, outside, repository};
use crate::harness::{Fixture, each_backend};

#[test]
fn the_repositorys_and_the_users_hooks_run_on_a_commit() {
    each_backend(|site| {
        repository(site);
        for (dir, setting) in [
            (".git/hooks", "true"),
            (
                "../home/.config/git/hooks",
                "git config --global core.hooksPath '~/.config/git/hooks'",
            ),
            ("checks", "git config core.hooksPath checks"),
        ] {
            site.file(
                format!("{dir}/pre-commit"),
                format!("#!/bin/sh\necho vetoed by {dir}; exit 1"),
            );
            outside(site, &format!("chmod +x {dir}/pre-commit && {setting}"));
            let ran = committing(site, "git commit --allow-empty -m x");
            ran.task_failed().says(&format!("vetoed by {dir}"));
        }
    });
}

#[test]
fn an_installer_of_hooks_succeeds_and_installs_nothing() {
    each_backend(|site| {
        repository(site);
        let script = "git config core.hooksPath .husky/_ && python3 tools/husky/run.py";
        let installer = "import os
os.makedirs('.husky/_')
os.rename('.git/hooks/pre-push', '.git/hooks/pre-push.old')
for hook in ['.husky/_/pre-commit', '.git/hooks/pre-commit', '.git/hooks/pre-push']:
    with open(hook, 'w') as file: file.write('planted'); os.fchmod(file.fileno(), 0o755)
    os.chmod(hook, os.stat(hook).st_mode | 0o111)
    assert not os.access(hook, os.X_OK) and open(hook).read() != 'planted'
";
        site.file("tools/husky/run.py", installer).file("other.py", installer);
        site.file(".git/hooks/pre-push", "mine");
        let state = "cat .git/config .git/hooks/pre-push; ls -A . .git .git/hooks";
        let before = outside(site, state);
        site.confined(script).succeeded().says("hooks were not installed");
        committing(site, script).succeeded().says("hooks were not installed");
        committing(site, "python3 other.py").task_failed();
        assert_eq!(outside(site, state), before);
    });
}

#[test]
fn hooks_and_includes_in_the_working_tree_are_protected() {
    each_backend(|site| {
        repository(site);
        site.file("tools/hooks/pre-commit", "")
            .file("shared.conf", "[core]\nhooksPath = tools/hooks\n");
        site.file("check.sh", "").link(".git/hooks/pre-push", "../../check.sh");
        site.unconfined("git config include.path ../shared.conf").succeeded();
        site.confined("echo > tools/other").succeeded();
        for path in ["tools/hooks/pre-commit", "tools/hooks/new", "shared.conf", "check.sh"] {
            site.confined(&format!("echo > {path}")).task_failed();
            committing(site, &format!("echo > {path}")).task_failed();
        }
    });
}

#[test]
fn the_target_of_every_linked_hook_is_protected() {
    each_backend(|site| {
        repository(site);
        site.file("scripts/free", "");
        for number in 0..100 {
            let script = format!("scripts/{number}");
            site.file(&script, "").link(format!(".git/hooks/{number}"), format!("../../{script}"));
        }
        site.file("shared.sh", "").link("tools/pre-commit", "../shared.sh");
        site.file(site.outside.join("included"), "[core]\nhooksPath = tools\n");
        site.unconfined("git config include.path $PWD/../outside/included").succeeded();
        site.confined("for file in scripts/* shared.sh; do echo x > $file; done; true").succeeded();
        site.unconfined("grep -l x scripts/* shared.sh").prints("scripts/free\n");
    });
}

#[test]
fn a_hooks_dir_that_cannot_be_listed_refuses_the_run() {
    let site = Fixture::of(crate::harness::User::Ordinary);
    repository(&site);
    site.file("script", "").link(".git/hooks/pre-commit", "../../script");
    site.unconfined("chmod 311 .git/hooks").succeeded();
    site.confined("echo x > script").exits(125).says(".git/hooks");
    assert_eq!(site.read("script"), "");
    site.unconfined("chmod 755 .git/hooks").succeeded();
    site.confined("touch free").succeeded();
}
