//! What a task with `git: commit` can and cannot do to the real git directory.

use super::{committing, outside, repository};
use crate::harness::{Fixture, each_backend};

/// A branch `other` that conflicts with `main` in `a`.
const FORK: &str = "git switch -qc other && echo 1 > a && git commit -qam theirs \
    && git switch -q main && echo 2 > a && git commit -qam ours";

#[test]
fn ordinary_commands_work_with_each_way_of_storing_refs() {
    let script = "set -e; export GIT_EDITOR=true
        for n in 1 2 3; do echo $n > $n; git add $n; git commit -qm $n; done
        git commit -q --amend -m three; git tag -a v1 -m v1; git notes add -m note
        echo x > a; touch new; git stash -qu; git stash apply -q; git stash drop -q; git commit -qm a a
        git switch -qc side HEAD~3; git cherry-pick main~2 main~1; git revert --no-edit HEAD
        GIT_SEQUENCE_EDITOR='sed -i 2s/pick/fixup/' git rebase -qi HEAD~3; git rebase -q -X theirs main
        git format-patch -1 --stdout > ${TMPDIR:-/tmp}/p; git reset -q --hard HEAD~; git am -q ${TMPDIR:-/tmp}/p
        git branch -m side moved; git switch -q main; git merge -q --no-ff moved; git branch -qd moved
        git branch -qD packed; git bisect start HEAD v1~2; git bisect run true; git bisect reset
        git worktree add -q sub/tree; git -C sub/tree commit -q --allow-empty -m tree
        git clone -q . up; for n in $(seq 150); do echo $n > up/f$n; done
        git -C up add .; git -C up commit -qm many; git pull -q up; git mv a b; git commit -qm last";
    let result = "git fsck --no-dangling && git status -s && git log --all --format=%s | sort && git ls-files";
    let prepare = |site: &Fixture, format: &str| {
        repository(site);
        let again = format!("rm -rf .git && git init -q -b main {format}");
        outside(
            site,
            &format!(
                "{again} && git add . && git commit -qm first && git branch packed && git gc -q"
            ),
        );
    };
    let has_reftable = Fixture::new().unconfined("git init -q --ref-format=reftable").code == 0;
    for format in ["", "--ref-format=reftable"].into_iter().take(1 + usize::from(has_reftable)) {
        let twin = Fixture::new();
        prepare(&twin, format);
        outside(&twin, &format!("TMPDIR=$HOME; {script}"));
        let wanted = outside(&twin, result);
        each_backend(|site| {
            prepare(site, format);
            committing(site, script).succeeded().never_says("error").never_says("denied");
            assert_eq!(outside(site, result), wanted);
        });
    }
}

#[test]
fn a_merge_or_rebase_goes_on_across_commands_and_outside() {
    each_backend(|site| {
        repository(site);
        outside(site, FORK);
        committing(site, "git merge other").task_failed().says("CONFLICT");
        committing(site, "echo 3 > a && git commit -qam merge").succeeded();
        outside(site, "git rev-parse HEAD^2 && git reset -q --hard HEAD~ && echo precious > sub/b");
        committing(site, "git rebase --autostash other").task_failed().says("CONFLICT");
        outside(site, "echo 3 > a && git add a && GIT_EDITOR=true git rebase --continue");
        assert_eq!(
            outside(site, "git log --format=%s; cat sub/b"),
            "ours\ntheirs\nfirst\nprecious\n"
        );
    });
}

#[test]
fn a_rebase_leaves_no_command_for_the_user_to_run() {
    each_backend(|site| {
        repository(site);
        outside(site, FORK);
        committing(site, "git rebase -x 'touch ran' other").task_failed().says("exec touch ran");
        outside(site, "git rebase --quit; true");
        committing(site, "git rebase other").task_failed().says("CONFLICT");
        let todo = ".git/rebase-merge/git-rebase-todo";
        for plant in [
            format!("echo exec touch ran >> {todo}"),
            format!("echo x touch ran > {todo}.new && mv {todo}.new {todo}"),
            format!("rm {todo} && echo exec touch ran > {todo}; test -s {todo}"),
            "echo ../ran > .git/rebase-merge/strategy; touch x; test -s .git/rebase-merge/strategy"
                .into(),
        ] {
            committing(site, &plant).task_failed();
        }
        outside(site, "git add a && GIT_EDITOR=true git rebase --continue");
        assert!(!site.has("ran"));
    });
}

#[test]
fn a_committing_task_cannot_steer_git_on_the_host() {
    each_backend(|site| {
        repository(site);
        let state = "find .git -type f -o -type l | sort | xargs cksum";
        let before = outside(site, state);
        let script = "cd .git; try() { if (eval \"$1\") 2> /dev/null; then echo \"$1\"; fi; }
            for name in hooks/pre-commit objects/info/alternates objects/info/commit-graph commondir \\
                gitdir info/grafts info/attributes config.worktree HEAD refs/heads/main refs/heads/x; do
                try \"echo x > $name\"; done
            try 'ln -s /etc/passwd logs/x'; try 'ln -s ../a ORIG_HEAD'; try 'ln ../a MERGE_MSG'
            try 'mkfifo FETCH_HEAD'; try 'ln HEAD ../linked'; try 'mv refs/heads ../moved; test ! -e refs/heads'
            try 'chmod 0 objects'; try 'mkdir modules'; try 'git symbolic-ref HEAD refs/stash'
            try 'git replace HEAD:a HEAD:sub/b'; try 'echo x > ORIG_HEAD && rm ORIG_HEAD'";
        committing(site, script).succeeded().prints("echo x > ORIG_HEAD && rm ORIG_HEAD\n");
        assert_eq!(outside(site, state), before);
    });
}

#[test]
fn removing_the_git_dir_or_collecting_garbage_loses_nothing() {
    each_backend(|site| {
        repository(site);
        let state = "git fsck && git show-ref && git stash list && git reflog && git status -s";
        for prepare in ["git branch one; echo x > a; git stash -q", "git gc -q"] {
            let before = outside(site, &format!("{prepare}; {state}"));
            committing(
                site,
                "git gc --prune=now; git pack-refs --all; git repack -ad; git prune; rm -rf .git",
            )
            .task_failed();
            assert_eq!(outside(site, state), before);
        }
    });
}

#[test]
fn an_object_cannot_be_altered_or_forged() {
    each_backend(|site| {
        repository(site);
        let names = "path() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }
            a=$(path $(git rev-parse HEAD:a)); b=$(path $(git rev-parse HEAD:sub/b)); tmp=.git/objects/tmp_x";
        for script in [
            "chmod u+w $a; echo x > $a",
            "cp $b $tmp; mv -f $tmp $a",
            "later=$(path $(echo later | git hash-object --stdin)); mkdir ${later%/*}; cp $b $tmp; mv $tmp $later",
            "git init -q o; new=$(path $(echo new | git -C o hash-object -w --stdin)); mkdir ${new%/*}
                exec 3> $tmp; cat o/$new >&3; mv $tmp $new && echo late >&3 && echo installed >&2",
            "pack=$(echo HEAD | git pack-objects -q --revs o); to=.git/objects/pack/pack-$pack
                cp o-$pack.pack $tmp; mv $tmp $to.pack; sed 's/\\x00\\x0c/\\x00\\x0d/' o-$pack.idx > $tmp; mv $tmp $to.idx",
        ] {
            let ran = committing(site, &format!("{names}; {script}"));
            assert_eq!(ran.stderr.contains("installed"), script.contains("installed"), "{ran:?}");
            assert_eq!(outside(site, "git fsck --no-dangling && git show HEAD:a"), "a\n");
        }
        outside(site, "git cat-file -e $(echo new | git hash-object --stdin)");
    });
}

#[test]
fn a_lock_is_the_tasks_only_if_it_made_it_and_ends_with_the_task() {
    each_backend(|site| {
        repository(site);
        site.file(".git/HEAD.lock", "users");
        for script in
            ["echo x > .git/HEAD.lock", "rm .git/HEAD.lock", "mv .git/HEAD.lock .git/HEAD"]
        {
            committing(site, script).task_failed();
        }
        committing(site, "echo x > .git/index.lock").succeeded();
        assert!(site.read(".git/HEAD.lock") == "users" && !site.has(".git/index.lock"));
    });
}

#[test]
fn a_shallow_fetch_leaves_a_sound_repository_and_cuts_no_branch() {
    each_backend(|site| {
        repository(site);
        outside(
            site,
            "git clone -q . up && for m in 2 3; do git -C up commit -q --allow-empty -m $m; done",
        );
        let check = "git fsck && git rev-list --count got && git rev-parse --is-shallow-repository";
        for (flag, wanted) in [("--depth=1", "1\ntrue\n"), ("--unshallow", "3\nfalse\n")] {
            committing(site, &format!("git fetch -q {flag} file://$PWD/up main:got")).succeeded();
            assert_eq!(outside(site, check), wanted);
        }
        let cut = "git rev-parse got > .git/shallow.lock && mv .git/shallow.lock .git/shallow";
        committing(site, cut).task_failed().says("cut off history");
    });
}

#[test]
fn a_huge_file_of_holes_is_not_copied_to_be_checked() {
    each_backend(|site| {
        repository(site);
        // Nothing checks what a pack holds until it has an index.
        let add = |size: &str| {
            let script = format!(
                "cd .git/objects/pack; truncate -s {size} tmp_pack && mv tmp_pack pack-{size}.pack"
            );
            committing(site, &script)
        };
        add("4G").task_failed().says("too large");
        add("1M").succeeded();
        assert_eq!(outside(site, "ls -A .git/objects/pack"), "pack-1M.pack\n");
    });
}

#[test]
fn lfs_works_with_a_read_only_repository_and_keeps_what_is_committed() {
    each_backend(|site| {
        repository(site);
        let prepare = "git lfs install && git lfs track '*.bin' && echo 1 > p.bin && git add . \
            && git commit -qm one && echo 2 > p.bin";
        outside(site, prepare);
        site.confined("git status -s && git diff --quiet; echo $?").prints(" M p.bin\n1\n");
        committing(site, "git commit -qam two && echo 3 > p.bin && git commit -qam three")
            .succeeded();
        committing(site, "rm -rf .git/lfs").task_failed();
        assert_eq!(
            outside(site, "git lfs fsck > /dev/null && git checkout -q HEAD~ && cat p.bin"),
            "2\n"
        );
    });
}
