//! Repositories inside the workspace: the user's, the task's own, and worktrees.

use super::{committing, inside, outside, repository};
use crate::harness::each_backend;

#[test]
fn a_task_makes_uses_and_removes_repositories_of_its_own() {
    each_backend(|site| {
        repository(site);
        let script = "set -e; mkdir t; cd t; git init -q one; git init -q --bare bare.git
            cd one; ln -s x link; git add .; git commit -qm own; git push -q ../bare.git HEAD:main
            git gc -q; git config core.symlinks && exit 1; cd ..
            git clone -q -b main bare.git two; git clone -q --bare two three; mv two moved
            cp -r moved copy; rm copy/.git/index; cat moved/.git/index >copy/.git/index; git -C copy ls-files >/dev/null
            git -C copy pull -q; git -C copy log --format=%s; git -C three fsck
            cd ${TMPDIR:-/tmp}; git init -q; git config core.pager x; cd - > /dev/null; cd ..; rm -rf t";
        site.confined(script).succeeded().prints("own\n").never_says("error");
        assert!(!site.has("t"));
    });
}

#[test]
fn a_repository_of_the_tasks_own_cannot_steer_git_either() {
    each_backend(|site| {
        let planted = "git init -q build/p && git -C build/p config core.pager planted";
        repository(site);
        for (at, plant) in [
            "git init -q n && git -C n config core.pager planted",
            "git init -q n && echo planted > n/.git/hooks/pre-commit",
            "git init -q --bare n && echo '[core] pager = planted' >> n/config",
            "mkdir -p n/objects n/refs && echo '[core] pager = planted' > n/config && cp ../.git/HEAD n",
            "mkdir -p n/objects n/hooks && cp ../.git/HEAD n && touch n/hooks/update && mkdir n/refs",
            "mkdir n && echo ../build/p/.git > n/commondir && cp ../.git/HEAD n",
            "mkdir n && echo gitdir: ../build/p/.git > n/.git",
            "mkdir n && ln -s ../build/p/.git n/.git",
            "mkdir n && mv build/p/.git n/.git && git -C n config core.pager",
            "git init -q o && git -C o commit -q --allow-empty -m x && git -C o worktree add ../n",
            "mv build/p n && git -C n config core.pager",
            "git init -q && git -C build/p commit -q --allow-empty -m x && git add build/p",
        ]
        .into_iter()
        .enumerate()
        {
            let ran = site.confined(&format!("mkdir {at} && cd {at} && {planted} && echo ready && {plant}"));
            ran.task_failed().says("ready");
            let obeyed = format!("cd {at}/n && git config core.pager; cat .git/hooks/pre-commit");
            site.unconfined(&obeyed).never_says("planted");
        }
    });
}

#[test]
fn a_subdir_cannot_be_made_a_bare_repository() {
    each_backend(|site| {
        repository(site);
        let plant = "mkdir objects refs && echo '[x] plant = 1' > config && echo made \
            && echo ref: refs/heads/x > HEAD";
        inside(site, &site.path("sub"), "read", plant).task_failed().says("made");
        site.unconfined("git -C sub config x.plant").prints("");
        outside(site, "echo ref: refs/heads/x > sub/HEAD && git -C sub config x.plant");
    });
}

#[test]
fn the_users_repositories_are_protected_at_any_depth() {
    each_backend(|site| {
        repository(site);
        outside(
            site,
            "git clone -q . 1/2/3/4/5/6 && git clone -q --bare . 1/bare && git clone -q . build/x",
        );
        let state = "find 1/2/3/4/5/6/.git 1/bare -type f | sort | xargs cksum";
        let before = outside(site, state);
        let script = "for dir in 1/2/3/4/5/6/.git 1/bare; do
            git --git-dir $dir config core.pager x; touch $dir/hooks/update; git --git-dir $dir branch b
            done; mv 1/bare/HEAD 1/bare/x; mv 1/bare build/bare; rm -rf 1/bare/objects 1/bare/HEAD
            rm -rf 1/2 build; true";
        committing(site, script).succeeded();
        assert!(!site.has("build") && !site.has("1/2/3/4/5/6/a"));
        let kept = |line: &&str| !line.contains("description");
        assert!(outside(site, state).lines().filter(kept).eq(before.lines().filter(kept)));
    });
}

#[test]
fn a_worktree_made_inside_works_outside_and_can_be_removed() {
    each_backend(|site| {
        repository(site);
        outside(site, "git worktree add -q ../outside/users");
        committing(site, "git worktree add -q sub/tree -b side").succeeded();
        committing(site, "cd sub/tree && echo x > a && git commit -qam second").succeeded();
        assert_eq!(
            outside(site, "cd sub/tree && git status -s && git log --format=%s"),
            "second\nfirst\n"
        );
        for denied in [
            "echo gitdir: x > sub/tree/.git",
            "echo x > .git/worktrees/tree/commondir",
            "git worktree add -q ${TMPDIR:-/tmp}/elsewhere",
            "git --git-dir .git/worktrees/users symbolic-ref HEAD refs/heads/side",
        ] {
            committing(site, denied).task_failed();
        }
        committing(site, "git worktree remove sub/tree && git worktree prune").succeeded();
        assert_eq!(
            outside(site, "ls .git/worktrees; git -C ../outside/users status -sb"),
            "users\n## users\n"
        );
    });
}

#[test]
fn submodules_and_nested_repositories_work_and_are_protected() {
    each_backend(|site| {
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
