//! What a commit or an index may hold.

use super::{committing, inside, outside, repository};
use crate::harness::{Fixture, each_backend};

const CI: &str = ".github/workflows/ci.yml";
const NEW_BLOB: &str = "$(echo 3 | git hash-object -w --stdin)";

/// `main` has version 1 of a protected file. `feat` has version 2, and another protected file.
fn branches(site: &Fixture) {
    repository(site);
    site.file(CI, "1\n");
    let script = format!(
        "git add . && git commit -qm ci && git switch -qc feat && echo 2 > {CI} && mkdir .vscode \
         && echo {{}} > .vscode/settings.json && git add . && git commit -qm users && git switch -q main"
    );
    outside(site, &script);
}

/// A script that sets `$id` to a child of `feat` with this `blob` at `path`.
fn forge(path: &str, blob: &str) -> String {
    format!(
        "export GIT_INDEX_FILE=${{TMPDIR:-/tmp}}/i; git read-tree feat; blob={blob}
        git update-index --add --cacheinfo 100644,$blob,{path}
        id=$(git commit-tree -p feat -m forged $(git write-tree))"
    )
}

#[test]
fn no_ref_moves_to_a_commit_that_changes_a_protected_path() {
    each_backend(|site| {
        branches(site);
        let (new, before) = (NEW_BLOB, outside(site, "git show-ref --head"));
        for step in [
            "git branch -f feat $id",
            "git update-ref --no-deref HEAD $id",
            "git tag t $id",
            "git update-ref refs/remotes/o/x $id",
            "git update-ref refs/heads/x $(git commit-tree -p main -p feat -m merge $id^{tree})",
            "git update-ref refs/heads/x $(git commit-tree -p $id -m undone feat^{tree})",
            "git branch -f feat $(git commit-tree -p feat -p main -m reverted main^{tree})",
            "git branch x $(git commit-tree -p main -p main~ -m removed main~^{tree})",
        ] {
            committing(site, &format!("{}; {step}", forge(CI, new)))
                .task_failed()
                .says("is protected");
        }
        let reverted = forge(CI, &format!("$(git rev-parse main:{CI})"));
        committing(site, &format!("{reverted}; git branch -f feat $id")).task_failed().says(CI);
        assert_eq!(outside(site, "git show-ref --head"), before);
        committing(site, &format!("{}; git branch -f feat $id", forge("free", new))).succeeded();
    });
}

#[test]
fn no_merge_takes_a_protected_file_back_past_its_removal() {
    each_backend(|site| {
        branches(site);
        let again = format!(
            "git branch old && git rm -q {CI} && git commit -qm removed && git checkout -q feat -- {CI} \
             && git commit -qm again"
        );
        outside(site, &again);
        let merge = |tree| {
            format!("git branch x $(git commit-tree -p main -p old -m merge {tree}^{{tree}})")
        };
        committing(site, &merge("old")).task_failed().says("is protected");
        committing(site, &merge("main")).succeeded();
    });
}

#[test]
fn a_commit_gains_no_trust_by_a_refs_name_or_behind_a_shallow_one() {
    let shadow = "echo $id > .git/refs/HEAD.lock && mv .git/refs/HEAD.lock .git/refs/HEAD
        git symbolic-ref HEAD refs/heads/unborn";
    let shallow = "git commit-tree -p $id -m undone feat^{tree} > .git/shallow.lock
        mv .git/shallow.lock .git/shallow; git branch x $(cat .git/shallow); : > .git/shallow.lock";
    let [emptied, removed] =
        ["mv .git/shallow.lock", "rm"].map(|it| format!("{shallow}; {it} .git/shallow"));
    for trick in [shadow, &emptied, &removed] {
        let site = Fixture::new();
        branches(&site);
        let script = |path| format!("{}; {trick}; git branch -f feat $id", forge(path, NEW_BLOB));
        committing(&site, &script(CI)).task_failed().says("is protected");
        assert_eq!(outside(&site, &format!("git show feat:{CI}")), "2\n");
        outside(&site, "rm -f .git/shallow .git/refs/heads/x");
        committing(&site, &script("free")).succeeded().never_says("denied");
    }
}

#[test]
fn only_a_task_that_can_reach_a_remote_is_taken_to_have_fetched() {
    let site = Fixture::new();
    branches(&site);
    let [near, other] = ["near", "other"].map(|it| site.outside.join(it).display().to_string());
    outside(
        &site,
        &format!(
            "git init -q {near} && mkdir {other} && git remote add near {near} \
             && git remote add far short:r && git config --global url.https://git.test/.insteadOf short:"
        ),
    );
    let script = format!("{}; git update-ref refs/remotes/far/x $id", forge(CI, NEW_BLOB));
    let run =
        |flag, to| site.run(&["exec", "--git", "commit", flag, to, "--", "sh", "-c", &script]);
    for (flag, unrelated, remote) in [("--net", "api.test", "git.test"), ("--read", &other, &near)]
    {
        run(flag, unrelated).task_failed().says("is protected");
        run(flag, remote).succeeded();
        outside(&site, "git update-ref -d refs/remotes/far/x");
    }
}

#[test]
fn a_new_worktree_or_clone_takes_commits_though_it_lacks_protected_files() {
    for make in ["git worktree add -q -b new tree", "git clone -q . tree"] {
        each_backend(|site| {
            branches(site);
            outside(site, "git switch -q feat");
            let commit = "cd tree && git status -s && echo x >>a && git commit -qam first \
                          && git switch -qc next && echo y >b && git add -A && git commit -qm second";
            let ran = committing(site, &format!("{make} && {commit}")).succeeded().prints("");
            assert!(!site.has("tree/.vscode"));
            assert_eq!(outside(site, "git -C tree diff --name-only HEAD~2 HEAD"), "a\nb\n");
            assert_eq!(outside(site, "git -C tree status -s"), " D .vscode/settings.json\n");
            for advice in ran.stderr.split('`').filter(|part| part.starts_with("git -C tree")) {
                outside(site, advice);
            }
            assert!(site.has("tree/.vscode"));
            assert_eq!(
                outside(site, "git -C tree status -s; git -C tree ls-files -v | sed /^H/d"),
                ""
            );
        });
    }
}

#[test]
fn merges_and_rebases_work_beside_a_stale_file_and_in_a_new_worktree() {
    for script in [
        "git switch -q feat && git merge -q --no-edit side",
        "git switch -q side && git rebase -q feat",
        "git worktree add -q tree side && cd tree && git merge -q --no-edit feat",
        "git worktree add -q tree feat && cd tree && git rebase -q side",
    ] {
        each_backend(|site| {
            site.file(".gitattributes", "*.bat eol=crlf\n*.yml eol=crlf\n")
                .file("run.bat", "x\r\n");
            branches(site);
            let side = "git switch -qc side && echo x >>a && ln -s a link && git add . \
                        && git commit -qm side && git switch -q main";
            outside(site, side);
            let listed = format!("{script} && git status -s && git diff --name-only main HEAD");
            committing(site, &listed)
                .succeeded()
                .prints(&format!("{CI}\n.vscode/settings.json\na\nlink\n"));
        });
    }
}

#[test]
fn no_mark_outlasts_a_task_that_moves_its_clone_or_resets_an_earlier_worktree() {
    each_backend(|site| {
        branches(site);
        committing(site, "git worktree add -q tree feat").succeeded();
        let again = "cd tree && git reset -q --hard && echo x >>a && git commit -qam a";
        committing(site, again).succeeded();
        committing(site, "git clone -q -b feat . copy && rmdir copy/.vscode && mv copy moved")
            .succeeded();
        assert_eq!(
            outside(site, "for d in tree moved; do git -C $d ls-files -v; done | sed /^H/d"),
            ""
        );
    });
}

#[test]
fn a_worktree_or_clone_can_be_removed_by_the_command_that_made_it() {
    each_backend(|site| {
        branches(site);
        let script = "git worktree add -q tree feat && git worktree remove tree \
                      && git clone -q -b feat . copy && rm -rf copy";
        committing(site, script).succeeded().never_says("protected");
        assert!(!site.has("tree") && !site.has("copy"));
    });
}

#[test]
fn a_refresh_of_the_index_does_not_hide_the_grant_that_a_commit_needs() {
    each_backend(|site| {
        branches(site);
        site.confined("echo x >>a; git status -s; git add a").task_failed().says("--git commit");
    });
}

#[test]
fn a_switch_leaves_protected_files_stale_says_so_and_commits_none_of_them() {
    each_backend(|site| {
        branches(site);
        let ran =
            committing(site, "git switch -q feat && echo x > a && git commit -qam fix").succeeded();
        assert_eq!(outside(site, "git show --name-only --format= feat"), "a\n");
        assert!(site.read(CI) == "1\n" && !site.has(".vscode"));
        let refresh = ran.stderr.split('`').find(|part| part.starts_with("git restore")).unwrap();
        assert_eq!(outside(site, &format!("{refresh} && git status -s && cat {CI}")), "2\n");
        committing(site, "git switch -q main").succeeded().says("no longer tracks").says(".vscode");
        committing(site, "git status -s && git switch -q feat && git status -s")
            .succeeded()
            .prints("");
        committing(site, "git switch -q main && git reset -q --hard feat")
            .succeeded()
            .never_says("protected");
        assert_eq!(outside(site, "git status -s"), "");
    });
}

#[test]
fn the_users_change_to_a_protected_path_can_be_merged_amended_and_rebased() {
    each_backend(|site| {
        branches(site);
        outside(
            site,
            "git commit -q --allow-empty -m ahead && git tag start && git switch -q feat",
        );
        let check = format!("git show HEAD:{CI} && git log --format=%s -2");
        for (script, wanted) in [
            ("git commit -q --amend -m amended", "2\namended\nci\n"),
            ("git branch -m feat renamed && git branch -m feat", "2\namended\nci\n"),
            ("git rebase -q main", "2\namended\nahead\n"),
            ("git reset -q --soft HEAD~ && git commit -qm again", "2\nagain\nahead\n"),
        ] {
            committing(site, script).succeeded();
            assert_eq!(outside(site, &check), wanted);
        }
        outside(site, "git switch -q main");
        committing(site, "git merge -q --no-ff -m merge feat").succeeded().says("git restore");
        assert_eq!(outside(site, &format!("git show HEAD:{CI}; cat {CI}")), "2\n1\n");
    });
}

#[test]
fn adding_everything_leaves_out_protected_paths_and_new_submodules() {
    each_backend(|site| {
        branches(site);
        site.file(CI, "the user's edit\n").file(".mcp.json", "{}");
        let script = "git init -q build/n && git -C build/n commit -q --allow-empty -m x \
            && git -C build/n config core.fsmonitor 'touch ../../ran; false' \
            && touch new && git add -A && git add -f .mcp.json && git commit -qam all";
        committing(site, script).succeeded().says("left out .mcp.json build/n");
        assert_eq!(outside(site, "git show --name-only --format="), "new\n");
        assert_eq!(outside(site, "git status -s"), format!(" M {CI}\n?? .mcp.json\n?? build/\n"));
        assert!(!site.has("ran"));
        outside(site, "git add build/n; git status; test -e ran");
    });
}

#[test]
fn a_cleaned_or_hidden_file_never_shows_as_changed_and_is_never_committed() {
    each_backend(|site| {
        site.file(".npmrc", "# why\n//r.test/:_authToken=SECRET\n").file("keys/k.pem", "SECRET");
        site.contract("sandbox: {hide: ['*.pem']}\ntasks: {t: {run: 'true'}}");
        repository(site);
        site.confined("git status -s; git diff; cat .npmrc keys/k.pem > /dev/null 2>&1; true")
            .prints("");
        let script = "echo x > a && git stash -q && git stash pop -q && git add -A && git commit -qam fix \
            && git reset -q --hard && git status -s";
        committing(site, script).succeeded().prints("");
        assert_eq!(outside(site, "git show --name-only --format=; git status -s"), "a\n");
        assert_eq!(outside(site, "git ls-files -v | cut -c1 | uniq"), "H\n");
        assert!(site.read(".npmrc").contains("SECRET"));
    });
}

#[test]
fn a_task_cannot_hide_an_edit_in_a_file_that_is_older_than_a_stale_one() {
    let edit = "echo b >a && touch -d 2001-01-01 a";
    for hide in [
        format!("touch -d 2001-01-01 a && git add a && {edit}"),
        format!(
            "touch -d 2001-01-01 a && cat .git/index >own && GIT_INDEX_FILE=own git add a && {edit} \
             && cp own .git/index.lock && rm own && mv .git/index.lock .git/index"
        ),
    ] {
        each_backend(|site| {
            branches(site);
            committing(site, &format!("git switch -q feat && {hide}")).succeeded();
            assert_eq!(outside(site, "git status -s a"), " M a\n");
        });
    }
}

#[test]
fn a_task_cannot_hide_an_edit_from_the_users_status() {
    each_backend(|site| {
        repository(site);
        outside(
            site,
            "touch users && git add users && git commit -qm u && git update-index --assume-unchanged users",
        );
        for hide in [
            "git update-index --assume-unchanged a && echo b > a",
            "git update-index --skip-worktree a && echo b > a",
            // Git compares times to the second, so an edit within it leaves no trace.
            "touch -d 2001-01-01 a && git add a && echo b > a && touch -d 2001-01-01 a",
        ] {
            committing(site, hide).succeeded();
            assert_eq!(
                outside(site, "git status -s && git ls-files -v users && git restore a"),
                " M a\nh users\n"
            );
        }
    });
}

#[test]
fn an_edit_in_the_second_of_the_last_commit_is_seen_inside() {
    each_backend(|site| {
        repository(site);
        let at = "touch -d 2001-01-01";
        outside(
            site,
            &format!(
                "git config core.trustctime false; {at} sub/b; git add sub; echo c > sub/b; {at} sub/b .git/index"
            ),
        );
        inside(site, &site.path("sub"), "read", "git status --porcelain").prints(" M sub/b\n");
    });
}

#[test]
fn staging_its_name_does_not_reveal_an_env_file() {
    each_backend(|site| {
        repository(site);
        outside(
            site,
            "touch .env && git add .env && git commit -qm oops && git rm -q .env && git commit -qm gone",
        );
        site.file(".env", "SECRET");
        let stage = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD~:.env),.env";
        committing(site, stage).succeeded().says("left out .env");
        site.confined("cat .env").never_says("SECRET");
        outside(site, stage);
        site.confined("cat .env").says("SECRET");
    });
}

#[test]
fn an_agent_commits_a_lock_file_only_as_a_declared_task_left_it() {
    each_backend(|site| {
        site.file("lock", "1\n").contract(
            "agent: {safe_tasks: [renew], protected_paths: [lock], sandbox: {git: commit}}\n\
             tasks: {renew: {run: echo 2 > lock, effects: {writes: [lock]}}}",
        );
        repository(site);
        let agent = |script| site.run(&["exec", "--agent", "--", "sh", "-c", script]);
        site.run(&["run", "renew", "--agent"]).succeeded();
        agent("git switch -qc work && git commit -qam renewed").succeeded().never_says("protected");
        let forge =
            "git update-index --cacheinfo 100644,$(echo 3 | git hash-object -w --stdin),lock";
        agent(forge).succeeded().says("left out lock");
        agent("git switch -q main && echo x > a && git commit -qam other").succeeded();
        assert_eq!(outside(site, "git show work:lock main:lock"), "2\n1\n");
    });
}
