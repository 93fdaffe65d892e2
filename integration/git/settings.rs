//! Git's settings: what a task sees of them, what it may change, and what they protect.

use super::{READ, committing, inside, outside, repository};
use crate::harness::{Fixture, each_backend};

#[test]
fn an_upstream_is_remembered_beside_credentials_and_comments() {
    each_backend(|site| {
        repository(site);
        let prepare = "git init -q --bare ../outside/r && git remote add origin ../outside/r \
            && git remote add other https://me:SECRET@h.test/r && echo '# why' >> .git/config";
        let before = outside(site, &format!("{prepare} && cat .git/config"));
        let remote = site.outside.join("r");
        let script = "git switch -qc work && git push -qu origin work && cat .git/config";
        let grants = ["exec", "--git", "commit", "--write", remote.to_str().unwrap()];
        let ran = site.run(&[&grants[..], &["--", "sh", "-c", script]].concat());
        ran.succeeded().says("refs/heads/work").never_says("SECRET");
        let upstream = "[branch \"work\"]\n\tremote = origin\n\tmerge = refs/heads/work\n";
        assert_eq!(site.read(".git/config"), format!("{before}{upstream}"));
        committing(site, "git switch -q main && git branch -qD work").succeeded();
        assert_eq!(site.read(".git/config"), before);
    });
}

#[test]
fn no_setting_that_runs_a_program_or_names_a_place_can_be_changed() {
    each_backend(|site| {
        repository(site);
        let before = outside(site, "git remote add origin https://h.test/r && cat .git/config");
        for setting in [
            "core.pager x",
            "include.path ../x",
            "core.worktree ..",
            "remote.origin.url https://other.test/r",
            "branch.main.remote ./planted",
            "--unset core.bare",
        ] {
            committing(site, &format!("git config {setting}")).task_failed().says("git's setting");
        }
        site.confined("git config user.name Bo").task_failed().says("`git: commit`");
        committing(site, "echo '[core] pager = x' >> .git/config").task_failed();
        assert_eq!(site.read(".git/config"), before);
        let late = "exec 3> .git/config.lock; cat .git/config >&3; echo '[user] name = Bo' >&3
            perl -e 'rename(q(.git/config.lock), q(.git/config)) or die' && echo '[core] pager = x' >&3";
        committing(site, late).succeeded();
        assert_eq!(site.read(".git/config"), before + "[user]\n\tname = Bo\n");
    });
}

#[test]
fn a_script_that_a_setting_runs_is_protected() {
    each_backend(|site| {
        repository(site);
        let prepare = "mkdir tools && touch tools/watch tools/clean.py tools/lint tools/free \
            && git config core.fsmonitor tools/watch && git config hook.lint.command './tools/lint -q' \
            && git config --global filter.x.clean 'python3 tools/clean.py %f'";
        outside(site, prepare);
        committing(site, "for file in tools/*; do echo MARK > $file; done; true").succeeded();
        assert_eq!(outside(site, "grep -l MARK tools/*"), "tools/free\n");
    });
}

#[test]
fn git_works_beside_an_included_file_that_it_cannot_see() {
    each_backend(|site| {
        repository(site);
        let prepare = "git config --file ~/work.conf github.token SECRET \
            && git config http.extraheader SECRET && git config include.path ~/work.conf";
        outside(site, prepare);
        site.confined(&format!("{READ} && git config -l")).succeeded().never_says("SECRET");
    });
}

#[test]
fn git_settings_that_cannot_be_read_refuse_the_run() {
    let site = Fixture::new();
    repository(&site);
    for file in [".gitmodules", ".git/config", "../home/.gitconfig"] {
        site.file(file, "#".repeat(9 << 20)).confined("touch ran").exits(125).says("larger than");
        site.file(file, "").confined("true").succeeded();
    }
    assert!(!site.has("ran"));
}

#[test]
fn no_part_of_gits_settings_is_passed_over() {
    let site = Fixture::new();
    repository(&site);
    let hooks = "[core]\nhooksPath = hooks\n";
    site.file("hooks/x", "").confined("echo > hooks/x").succeeded();
    site.file(site.home.join(".gitconfig"), format!("# \0\n{hooks}"));
    site.unconfined("git config core.hooksPath").prints("hooks\n");
    site.confined("echo planted > hooks/x").task_failed();
    let long = format!("[a \"{}\"]\n{}{hooks}", "b".repeat(1 << 20), "k\n".repeat(99));
    site.file(site.home.join(".gitconfig"), long);
    site.confined("echo planted > hooks/x").exits(125).says("MiB of settings");
    site.file(site.home.join(".gitconfig"), "").file(".git/commondir", " ".repeat(9000));
    site.confined("echo planted > hooks/x").exits(125).says("commondir");
    assert_eq!(site.read("hooks/x"), "\n");
}

#[test]
fn a_linked_configuration_is_clean_from_another_worktree() {
    each_backend(|site| {
        repository(site);
        let prepare = "git remote add o https://me:SECRET@h.test/r && git worktree add -q ../outside/w \
            && mv .git/config .git/real && ln -s real .git/config";
        site.unconfined(prepare).succeeded();
        let search = format!("grep -r h.test {}", site.path(".git").display());
        site.unconfined(&search).says("SECRET");
        inside(site, &site.outside.join("w"), "read", &search).says("h.test").never_says("SECRET");
    });
}

#[test]
fn git_settings_with_a_conflict_in_them_still_protect_what_they_name() {
    let site = Fixture::new();
    repository(&site);
    // In an output directory no `.git` is protected by its name.
    let deep = "build/deep";
    let conflicted = |head: &str, key: &str| {
        format!("[{head}]\n<<<<<<< ours\n{key} = {deep}/a\n=======\n{key} = {deep}/b\n>>> SECRET\n")
    };
    let [ours, theirs] = ["a", "b"].map(|side| format!("{deep}/{side}/.git/x"));
    site.file(&ours, "").file(&theirs, "");
    site.confined(&format!(": > {ours} && : > {theirs}")).succeeded();
    for (file, text) in [
        (".gitmodules", conflicted("submodule \"s\"", "path")),
        (".git/config", conflicted("core", "hooksPath")),
    ] {
        site.file(file, text).confined(&format!("touch {deep}/free")).succeeded();
        site.confined(&format!("echo > {ours} || echo > {theirs}")).task_failed();
        site.confined("cat .git/config").never_says("SECRET");
        site.unconfined(&format!("cat {file}")).says("SECRET");
        site.file(file, "");
    }
    assert_eq!(site.read(&ours) + &site.read(&theirs), "");
}

#[test]
fn git_settings_that_git_passes_over_stop_nothing() {
    let site = Fixture::new();
    repository(&site);
    let locked = "[includeIf \"gitdir:/nowhere/\"]\npath = ~/locked\n";
    site.file(site.home.join("locked"), "\0\0").link(".gitmodules", "/dev/null");
    site.file(site.home.join(".gitconfig"), "[safe]\ndirectory = /a\n".repeat(60_000) + locked);
    site.file(".git/config", site.read(".git/config") + "[core]\nhooksPath =\n" + locked);
    site.link("link", "a").confined("echo > a && git status -s").succeeded().says("M a");
    site.file(".git/config", "=");
    inside(&site, &site.path("sub"), "read", "true").succeeded();
}

#[test]
fn git_settings_in_the_working_tree_are_protected_and_clean_wherever_they_are_named() {
    each_backend(|site| {
        repository(site);
        let settings =
            |hooks| format!("[core]\nhooksPath = {hooks}\n[http]\nextraHeader = SECRET\n");
        site.file("own", site.read(".git/config") + &settings("h1")).file(".gitmodules", "");
        site.file("users", settings("h2")).file("team", settings("h3"));
        site.file(site.home.join(".config/git/config"), "[include]\npath = ~/../work/team\n");
        site.unconfined("ln -sf ../own .git/config && ln -sf $PWD/users ~/.gitconfig").succeeded();
        let targets = "own users team .gitmodules h1/x h2/x h3/x free";
        site.unconfined("mkdir h1 h2 h3").succeeded();
        for git in ["read", "commit"] {
            let script =
                format!("cat own users team; for f in {targets}; do echo MARK >> $f; done");
            inside(site, &site.workspace, git, &script).says("h3").never_says("SECRET");
            site.unconfined(&format!("grep -sl MARK {targets}")).prints("free\n");
        }
    });
}

#[test]
fn credentials_go_from_the_dirs_of_other_worktrees() {
    each_backend(|site| {
        repository(site);
        site.unconfined("git worktree add -q ../outside/other").succeeded();
        let inner = ["modules/a/b/config", "config.worktree"];
        let files =
            inner.map(|file| [format!(".git/{file}"), format!(".git/worktrees/other/{file}")]);
        for file in files.as_flattened() {
            site.file(file, "[remote \"o\"]\nurl = https://me:SECRET@h.test/r\n");
        }
        let search = format!("grep -r h.test {}", site.path(".git").display());
        for dir in [&site.workspace, &site.outside.join("other")] {
            for git in ["read", "commit"] {
                inside(site, dir, git, &search).says("h.test").never_says("SECRET");
            }
        }
    });
}

#[test]
fn credentials_go_from_every_one_of_many_submodules() {
    let site = Fixture::new();
    repository(&site);
    for number in 0..1200 {
        let login = if number % 12 == 0 { "me:SECRET@" } else { "" };
        let config = format!("[remote \"o\"]\nurl = https://{login}h.test/r\n");
        site.file(format!(".git/modules/{number}/config"), config);
    }
    site.confined("cat .git/modules/*/config").succeeded().says("h.test").never_says("SECRET");
}

#[test]
fn git_settings_come_through_without_credentials() {
    each_backend(|site| {
        repository(site);
        let script = "git remote add origin https://me:SECRET@h.test/r \
            && git config http.https://h.test/.extraheader 'AUTHORIZATION: basic SECRET' \
            && git config http.proxy me:SECRET@proxy.test:80 \
            && git config credential.helper 'store --file .git/logins' \
            && echo https://me:SECRET@h.test > .git/logins \
            && git config --global github.login SECRET \
            && git config --global includeIf.gitdir:$PWD/.path work.conf \
            && git config --file ~/work.conf user.email work@example.test";
        site.unconfined(script).succeeded();
        for git in ["read", "commit"] {
            let ran = inside(
                site,
                &site.workspace,
                git,
                "git config -l; cat .git/config .git/logins ~/.gitconfig",
            );
            ran.says("https://h.test/r").says("user.email=work@example.test").never_says("SECRET");
        }
    });
}
