//! Git inside the sandbox, and what git on the host must never be made to obey.

use std::path::Path;

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, RunResult, User, each_user, is_root};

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

#[test]
fn git_reads_and_cannot_commit_without_the_grant() {
    each_user(|site| {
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
fn a_commit_reaches_the_host_with_the_users_name_and_no_placeholder() {
    each_user(|site| {
        repository(site);
        site.unconfined("git config --global commit.gpgsign true && git pack-refs --all")
            .succeeded();
        let work = "git checkout -qb work && echo c > c && git add -A && git commit -qm second && touch d && git add d";
        committing(site, work).succeeded().never_says("error").never_says("not copied");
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
fn a_committing_task_cannot_steer_git_on_the_host() {
    each_user(|site| {
        repository(site);
        let victim = site.outside.join("victim");
        site.file(&victim, "");
        let before = site.unconfined("cat .git/config; ls .git/hooks .git/objects/info").stdout;
        for denied in [
            "git config core.pager x",
            "touch .git/hooks/pre-commit",
            "touch .git/objects/info/alternates",
        ] {
            committing(site, denied).task_failed();
        }
        let plant = format!(
            "echo .. > .git/commondir; echo 'ref: ../../x' > .git/HEAD; ln -sf {} .git/logs/HEAD",
            victim.display()
        );
        committing(site, &plant).succeeded().says("HEAD was not copied back").says("was removed");
        site.unconfined("cat .git/config; ls .git/hooks .git/objects/info").prints(&before);
        site.unconfined("git commit -q --allow-empty -m second && git branch --show-current")
            .prints("main\n");
        assert!(!site.has(".git/commondir") && site.read(victim).is_empty());
    });
}

#[test]
fn a_link_is_found_in_a_closed_or_very_deep_dir() {
    each_user(|site| {
        repository(site);
        let (victim, deep) = (site.outside.join("victim"), "d/".repeat(70) + "x");
        site.file(&victim, "");
        let link = format!("ln -sf {} .git/logs", victim.display());
        for (plant, said) in [
            (format!("{link}/HEAD && chmod 100 .git/logs"), "was removed"),
            (format!("git checkout -qb {deep} && {link}/refs/heads/{deep}"), "set-aside"),
        ] {
            committing(site, &plant).succeeded().says(said);
            site.unconfined("git commit -q --allow-empty -m next && git reflog").says("next");
            assert_eq!(site.read(&victim), "");
        }
    });
}

#[test]
fn a_shallow_fetch_inside_leaves_a_sound_repository() {
    let site = Fixture::new();
    repository(&site);
    let ahead =
        "git clone -q . up && for m in 2 3; do git -C up commit -q --allow-empty -m $m; done";
    site.unconfined(ahead).succeeded();
    let check = "git fsck && git rev-list --count got && git rev-parse --is-shallow-repository";
    for (flag, wanted) in [("--depth=1", "1\ntrue\n"), ("--unshallow", "3\nfalse\n")] {
        committing(&site, &format!("git fetch -q {flag} file://$PWD/up main:got")).succeeded();
        site.unconfined(check).succeeded().prints(wanted);
    }
    committing(&site, "echo nonsense > .git/shallow").says("shallow list was not copied back");
    assert!(!site.has(".git/shallow"));
}

#[test]
fn an_unfinished_rebase_is_reported_with_the_changes_that_it_stashed() {
    let site = Fixture::new();
    repository(&site);
    let fork = "git checkout -qb other && echo 1 > a && git commit -qam other \
        && git checkout -q main && echo 2 > a && git commit -qam ours && echo precious > sub/b";
    site.unconfined(fork).succeeded();
    committing(&site, "git rebase --autostash HEAD").succeeded().never_says("unfinished");
    let ran = committing(&site, "git rebase --autostash other").task_failed().says("unfinished");
    let apply = ran.stderr.split('`').find(|part| part.starts_with("git stash apply")).unwrap();
    site.unconfined(&format!("git reset --merge && git switch main && {apply}")).succeeded();
    assert_eq!([site.read("a"), site.read("sub/b")], ["2\n", "precious\n"]);
}

#[test]
fn an_index_that_would_run_a_nested_repositorys_settings_is_not_copied_back() {
    let site = Fixture::new();
    repository(&site);
    let plant = "git init -q n && git -C n commit -q --allow-empty -m x && git add n \
        && git -C n config core.fsmonitor 'touch ../ran; false'";
    committing(&site, plant).succeeded().says("adds a submodule");
    site.unconfined("git status").succeeded();
    assert!(!site.has("ran"));
    site.unconfined("git add n; git status").succeeded();
    assert!(site.has("ran"));
}

#[test]
fn collecting_garbage_inside_loses_no_branch() {
    let site = Fixture::new();
    repository(&site);
    for prepare in ["git branch one", "git pack-refs --all; git branch two"] {
        let before = site.unconfined(&format!("{prepare}; git show-ref")).stdout;
        committing(&site, "git gc --prune=now; git pack-refs --all; true").succeeded();
        site.unconfined("git fsck && git show-ref").succeeded().prints(&before);
    }
}

#[test]
fn what_the_host_staged_meanwhile_is_not_overwritten() {
    let site = Fixture::new();
    repository(&site);
    let script =
        "touch theirs && git add theirs && touch ready && until [ -e go ]; do sleep 0.01; done";
    std::thread::scope(|scope| {
        let task = scope.spawn(|| committing(&site, script));
        crate::harness::eventually("the task staged", || site.has("ready"));
        site.unconfined("touch ours && git add ours; touch go").succeeded();
        task.join().unwrap().succeeded().says("also changed outside");
    });
    site.unconfined("git diff --cached --name-only").prints("ours\n");
}

#[test]
fn a_commit_never_undoes_what_the_host_did_meanwhile() {
    let script = "touch sub/ready; until [ -e go ]; do sleep 0.01; done; echo x > a
        git commit -qam stale && exit; git reset -q && git commit -qam fresh";
    let cases = [
        ("touch ours && git add ours && git commit -qm ours", "fresh\nours\nfirst\na\nours\nsub\n"),
        ("git pack-refs --all", "first\na\nsub\n"),
    ];
    for (meanwhile, wanted) in cases {
        let site = Fixture::new();
        repository(&site);
        std::thread::scope(|scope| {
            let task = scope.spawn(|| committing(&site, script));
            crate::harness::eventually("the task began", || site.has("sub/ready"));
            site.unconfined(&format!("{meanwhile}; touch go")).succeeded();
            task.join().unwrap().says("changed outside since this task began");
        });
        site.unconfined("git log --format=%s; git ls-tree --name-only HEAD").prints(wanted);
    }
}

#[test]
fn the_repositorys_hooks_run_on_a_commit() {
    for (dir, setting) in [(".git/hooks", "true"), ("checks", "git config core.hooksPath checks")] {
        let site = Fixture::new();
        repository(&site);
        site.file(format!("{dir}/pre-commit"), "#!/bin/sh\necho vetoed; exit 1");
        site.unconfined(&format!("chmod +x {dir}/pre-commit && {setting}")).succeeded();
        committing(&site, "git commit --allow-empty -m x").task_failed().says("vetoed");
    }
}

#[test]
fn a_linked_worktree_reads_and_commits_without_seeing_the_main_one() {
    each_user(|site| {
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
    each_user(|site| {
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
    each_user(|site| {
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
            .prints(" M a\n?? .gitignore\n?? private\n");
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
fn submodules_and_nested_repositories_work_and_are_protected() {
    each_user(|site| {
        repository(site);
        let module = "a1/b/c/d/module";
        let prepare = format!(
            "git clone -q . ../outside/origin && git submodule -q add $PWD/../outside/origin {module} \
             && git commit -qm second && git clone -q . vendor/nested && git clone -q . build/fetched \
             && printf 'vendor\\nbuild\\n' > .git/info/exclude \
             && git -C {module} remote set-url origin https://me:SECRET@h.test/r"
        );
        site.unconfined(&prepare).succeeded();
        let script = format!(
            "git status --porcelain && cd {module} && touch new && git log --format=%s && git remote get-url origin"
        );
        site.confined(&script).succeeded().prints("first\nhttps://h.test/r\n");
        inside(site, &site.path(module), "read", "git log --format=%s")
            .succeeded()
            .prints("first\n");
        for denied in [
            format!("echo gitdir: x > {module}/.git"),
            "mv a1 a2".into(),
            "rm .gitmodules".into(),
            "touch vendor/nested/.git/hooks/pre-commit".into(),
        ] {
            site.confined(&denied).task_failed();
        }
        site.confined("rm -rf build").succeeded();
    });
}

#[test]
fn hooks_and_includes_in_the_working_tree_are_protected() {
    each_user(|site| {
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
    each_user(|site| {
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
    each_user(|site| {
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
    // Deeper than Pinfold looks for repositories, so only the settings lead there.
    let deep = "deep/1/2/3/4/5";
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
    each_user(|site| {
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
    each_user(|site| {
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
    each_user(|site| {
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

#[test]
fn env_files_are_hidden_unless_they_are_examples_tracked_or_granted() {
    each_user(|site| {
        site.file(".env.test", "tracked\n");
        repository(site);
        site.file(".env", "SECRET").file(".env.local", "SECRET").file(".env.example", "example\n");
        site.confined("cat .env*").task_failed().prints("example\ntracked\n");
        site.confined("mv .env moved || ln .env.local linked").task_failed();
        site.run(&["exec", "--read", ".env", "--", "cat", ".env"]).succeeded().prints("SECRET");
    });
}

#[test]
fn a_committing_task_cannot_reveal_an_env_file_by_staging_its_name() {
    let site = Fixture::new();
    repository(&site);
    site.file(".env", "SECRET").file(".gitignore", ".env\n");
    let stage = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:a),.env";
    committing(&site, stage).succeeded().says("adds a .env file");
    site.confined("cat .env").task_failed();
    site.unconfined(stage).succeeded();
    site.confined("cat .env").succeeded();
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
fn a_virtualenv_named_env_stays_usable() {
    let site = Fixture::new();
    site.file(".env/pyvenv.cfg", "home = /usr/bin\n");
    site.confined("cat .env/pyvenv.cfg").succeeded();
}

#[test]
fn without_namespaces_worktrees_commit_and_lose_no_branch() {
    without_namespaces(|| {
        git_reads_and_cannot_commit_without_the_grant();
        a_linked_worktree_reads_and_commits_without_seeing_the_main_one();
        the_first_commit_of_a_repository_works_in_each_hash();
        collecting_garbage_inside_loses_no_branch();
        root_commits_as_the_owner_of_the_workspace();
    });
}

#[test]
fn without_namespaces_git_works_beside_credentials_and_other_repositories() {
    let test = |site: &Fixture| {
        repository(site);
        let prepare = "git config --global includeIf.gitdir:$PWD/.path ~/work.conf \
            && git config --file ~/work.conf user.name Work";
        site.unconfined(prepare).succeeded();
        committing(site, "git commit -q --allow-empty -m second && git log -1 --format=%an")
            .prints("Work\n");

        site.unconfined(
            "git config http.extraheader SECRET && git config include.path ~/work.conf",
        )
        .succeeded();
        let script = format!("{READ}; git config -l; cat .git/config");
        site.confined(&script).says("second\nfirst").never_says("SECRET");
        let other = "cd $TMPDIR && git init -q o && git -C o commit -q --allow-empty -m other && cd o && git log --format=%s";
        committing(site, other).succeeded().prints("other\n");
        committing(site, "git config a.b c || touch .git/hooks/x || touch .git/objects/info/x")
            .task_failed();
        site.unconfined(READ).prints("second\nfirst\n");
    };
    without_namespaces(|| each_user(test));
}

#[test]
fn without_namespaces_a_subdir_reads_and_commits() {
    let test = |site: &Fixture| {
        repository(site);
        site.file("sub/pinfold.yaml", "tasks: {t: {run: 'true'}}").file("sub/b", "changed\n");
        let ran = inside(site, &site.path("sub"), "read", "git status --porcelain; cat ../a");
        ran.prints(" M sub/b\n?? sub/pinfold.yaml\n").never_says("warning");
        inside(site, &site.path("sub"), "commit", "git add . && git commit -qam second")
            .succeeded();
        site.unconfined(READ).prints("second\nfirst\n");
    };
    without_namespaces(|| each_user(test));
}
