//! Git inside the sandbox, and what git on the host must never be made to obey.

mod commits;
mod git_dir;
mod hooks;
mod nested;
mod settings;
mod together;

use std::path::Path;

use crate::harness::{Fixture, Run, RunResult, User, each_backend, is_root};

const READ: &str = "git status --porcelain && git log --format=%s && git diff --stat";

/// Makes the workspace a repository with one commit.
fn repository(site: &Fixture) {
    let user =
        "[user]\nname = Ada\nemail = ada@example.test\n[protocol \"file\"]\nallow = always\n";
    site.file(site.home.join(".gitconfig"), user).file("a", "a\n").file("sub/b", "b\n");
    site.unconfined("git init -q -b main && git add . && git commit -qm first").succeeded();
}

fn inside(site: &Fixture, dir: &Path, git: &str, script: &str) -> RunResult {
    site.pinfold(&["exec", "--git", git, "--", "sh", "-c", script]).current_dir(dir).ran()
}

fn committing(site: &Fixture, script: &str) -> RunResult {
    inside(site, &site.workspace, "commit", script)
}

/// What `script` prints outside, where it must succeed.
#[track_caller]
fn outside(site: &Fixture, script: &str) -> String {
    site.unconfined(script).succeeded().stdout
}

#[test]
fn git_reads_and_cannot_commit_without_the_grant() {
    each_backend(|site| {
        repository(site);
        site.file("a", "changed\n");
        let outside = site.unconfined(READ).succeeded().stdout;
        site.confined(READ).succeeded().prints(&outside).never_says("warning");
        site.confined("git commit -qam second").task_failed().says("`git: commit`");
        site.confined("git diff --quiet").task_failed().never_says("`git: commit`");
        site.unconfined(READ).prints(&outside);
    });
}

#[test]
fn a_commit_reaches_the_host_unsigned_and_with_the_users_name() {
    each_backend(|site| {
        repository(site);
        site.unconfined("git config --global commit.gpgsign true && git pack-refs --all")
            .succeeded();
        let work = "git checkout -qb work && echo c > c && git add -A && git commit -qm second && touch d && git add d";
        committing(site, work).succeeded().never_says("error").says("not signed");
        let check = "git fsck && git status -sb && git log --format='%an %s' && git ls-files";
        let wanted = "## work\nA  d\nAda second\nAda first\na\nc\nd\nsub/b\n";
        site.unconfined(check).succeeded().prints(wanted);
    });
}

#[test]
fn the_first_commit_of_a_repository_works_in_each_hash() {
    for format in ["sha1", "sha256"] {
        let site = Fixture::new();
        repository(&site);
        site.unconfined(&format!("rm -rf .git && git init -q --object-format={format}"))
            .succeeded();
        committing(&site, "git add -A && git commit -qm first").succeeded();
        site.unconfined(&format!("git fsck && {READ}")).succeeded().prints("first\n");
    }
}

#[test]
fn a_linked_worktree_reads_and_commits_without_seeing_the_main_one() {
    each_backend(|site| {
        repository(site);
        let tree = site.outside.join("tree");
        site.unconfined(&format!("git worktree add -qb side {}", tree.display())).succeeded();
        inside(site, &tree, "read", READ).succeeded().prints("first\n");
        inside(site, &tree, "read", &format!("cat {}", site.path("a").display())).task_failed();
        inside(site, &tree, "commit", "echo gitdir: x > .git").task_failed();
        inside(site, &tree, "commit", "echo x > a && git commit -qam second")
            .succeeded()
            .never_says("error");
        site.command("sh").args(["-c", READ]).current_dir(&tree).ran().prints("second\nfirst\n");
        site.unconfined(READ).prints("first\n");
    });
}

#[test]
fn a_git_file_that_is_not_pointed_back_at_grants_nothing() {
    each_backend(|site| {
        repository(site);
        site.unconfined(&format!("git worktree add -q {}/tree", site.outside.display()))
            .succeeded();
        let forged = site.outside.join("forged");
        for target in [".git", ".git/worktrees/tree"] {
            site.file(forged.join(".git"), format!("gitdir: {}\n", site.path(target).display()));
            site.command("git").arg("log").current_dir(&forged).ran().succeeded();
            let script = format!("git log || cat {}", site.path(".git/HEAD").display());
            inside(site, &forged, "commit", &script).task_failed().says("does not point back");
        }
    });
}

#[test]
fn a_subdir_sees_a_clean_tree_and_commits_only_its_own_changes() {
    each_backend(|site| {
        repository(site);
        site.file(".gitignore", "ignored\n").file("sub/ignored", "").file("private", "SECRET");
        let sub = site.path("sub");
        site.file("sub/pinfold.yaml", "tasks: {t: {run: 'true'}}").file("sub/b", "changed\n");
        let status = " M sub/b\n?? sub/pinfold.yaml\n";
        let ran = inside(
            site,
            &sub,
            "read",
            "git status --porcelain . && git diff --name-only; cat ../private",
        );
        ran.prints(&format!("{status}sub/b\n")).never_says("warning");
        inside(site, &sub, "commit", "git add . && git commit -qam second").succeeded();
        site.file("a", "changed\n");
        site.unconfined("git fsck && git status --porcelain")
            .prints(" M a\n?? .gitignore\n?? private\n?? sub/pinfold.yaml\n");
    });
}

#[test]
fn a_repository_that_tracks_nothing_in_the_workspace_stays_out_of_sight() {
    let site = Fixture::new();
    repository(&site);
    site.file("other/pinfold.yaml", "tasks: {t: {run: 'true'}}");
    inside(&site, &site.path("other"), "read", "cat ../.git/HEAD").task_failed();
}

#[test]
fn root_commits_as_the_owner_of_the_workspace() {
    let site = Fixture::of(if is_root() { User::Root } else { User::Ordinary });
    repository(&site);
    site.unconfined("[ $(id -u) != 0 ] || chown -R 23456:23456 .").succeeded();
    committing(&site, "echo x > a && git commit -qam second && git status --porcelain")
        .succeeded()
        .prints("");
    site.unconfined("find . ! -uid $(stat -c %u .)").succeeded().prints("");
    site.confined(READ).succeeded().prints("second\nfirst\n");
}

#[test]
fn env_files_are_hidden_unless_they_are_examples_tracked_or_granted() {
    each_backend(|site| {
        site.file(".env.test", "tracked\n");
        repository(site);
        site.file(".env", "SECRET").file(".env.local", "SECRET").file(".env.example", "example\n");
        site.confined("cat .env*").prints("example\ntracked\n");
        site.confined("mv .env moved || ln .env.local linked").task_failed();
        site.run(&["exec", "--read", ".env", "--", "cat", ".env"]).succeeded().prints("SECRET");
    });
}

#[test]
fn a_virtualenv_named_env_stays_usable() {
    let site = Fixture::new();
    site.file(".env/pyvenv.cfg", "home = /usr/bin\n");
    site.confined("cat .env/pyvenv.cfg").succeeded();
}
