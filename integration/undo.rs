//! `pinfold changes` and `pinfold undo`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::broker::random::{random_calls, tree};
use crate::harness::{Fixture, ORDINARY_ID, Run, User, binary, each_backend, is_root};
use crate::load::count;

const REPOSITORY: &str = "git config --global user.name T; git config --global user.email t@example.com
    git init -qb main; mkdir -p src/build; echo 1 >src/a; echo 1 >src/build/b; echo notes >.gitignore
    git add .; git commit -qm one; echo precious >notes";

fn prepare(site: &Fixture, script: &str) {
    site.unconfined(&format!("set -e; {script}")).succeeded();
}

fn listed(changes: &Value) -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["how"].as_str().unwrap(), it["path"].as_str().unwrap());
    changes["paths"].as_array().unwrap().iter().map(line).collect()
}

/// A task that runs `first`, waits for a line on its standard input, and runs `then`.
fn pause_after(site: &Fixture, first: &str, then: &str) -> Child {
    let script = format!("set -e; {first}; : >up; echo ready; read _; {then}");
    let mut command = site.pinfold(&["exec", "--", "sh", "-c", &script]);
    let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(
        BufReader::new(run.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(),
        "ready"
    );
    run
}

fn end(mut run: Child, kill: bool) {
    if kill {
        run.kill().unwrap()
    } else {
        run.stdin.as_mut().unwrap().write_all(b"\n").unwrap()
    }
    assert_eq!(run.wait().unwrap().success(), !kill);
}

#[test]
fn an_undo_finds_the_first_tree_also_after_a_kill_and_its_undo_the_second() {
    each_backend(|site| {
        let first_seed = 1000 * (2 * usize::from(site.namespaces) + site.user as usize);
        for seed in first_seed..first_seed + count(4, 100) {
            let (site, dir) = (Fixture::of(site.user), [".", "sub/dir"][seed / 2 % 2]);
            let line = random_calls(dir, seed + 500, 150);
            site.dir(dir).pinfold(&["exec", "--"]).args(line).ran().succeeded();
            // The broker gives these no private copy, so one name's mode changes with another's.
            site.unconfined(r"find . \( -type p -o -type s \) -links +1 -exec rm -f {} +");
            let first = tree(&site.workspace);

            let kill = seed % 2 == 1;
            let mut command = site.pinfold(&["exec", "--"]);
            command.args(random_calls(dir, seed, if kill { 1_000_000 } else { 400 }));
            let mut run = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
            lines.by_ref().take(200).for_each(drop);
            if kill {
                run.kill().unwrap();
            }
            lines.for_each(drop);
            assert_eq!(run.wait().unwrap().success(), !kill);
            let second = tree(&site.workspace);
            assert_ne!(first, second, "seed {seed}");

            eprintln!("seed {seed}");
            site.run(&["undo"]).succeeded();
            assert_eq!(tree(&site.workspace), first, "seed {seed}");
            site.run(&["undo"]).succeeded();
            assert_eq!(tree(&site.workspace), second, "seed {seed}");
        }
    });
}

#[test]
fn everything_that_rm_removed_comes_back() {
    each_backend(|site| {
        prepare(site, REPOSITORY);
        prepare(
            site,
            "mkdir -p empty deep/er; ln -s src/a link; echo x >deep/er/tool; chmod 750 deep/er/tool deep",
        );
        let first = tree(&site.workspace);
        site.confined("rm -rf ./*").succeeded();
        assert!(!site.has("notes") && !site.has("src"));
        site.run(&["changes"]).succeeded().says("10 removed").says("removed  src/build/b\n");
        site.run(&["undo"]).succeeded().says("To take this back: pinfold undo ");
        assert_eq!(tree(&site.workspace), first);
        assert_eq!(
            site.path("notes").metadata().unwrap().uid(),
            site.workspace.metadata().unwrap().uid()
        );
    });
}

#[test]
fn a_run_counts_its_changes_and_changes_shows_them() {
    each_backend(|site| {
        let script = "sed -i s/1/2/ a; rm b; echo new >c; mv d e; mkdir -p target/x; touch target/x/y; touch t; rm t";
        site.contract(&format!("tasks: {{work: {{run: '{script}'}}, look: {{run: cat a}}}}"));
        site.file("a", "1\n").file("b", "b\n").file("d/x", "x\n");
        site.run(&["changes"]).succeeded().says("No run");
        let counts = "1 made, 1 changed, 1 removed, 1 renamed, 1 output folder";
        site.run(&["run", "work"]).succeeded().says(&format!("; changes: {counts} (receipt "));
        let receipt = site.run(&["receipts", "show", "last", "--json"]).json();
        assert_eq!(
            listed(&receipt["changes"]),
            ["changed a", "removed b", "made c", "renamed e/", "output target/"]
        );

        let unchanged = site.run(&["run", "look", "--json"]).succeeded().json();
        assert_eq!(unchanged.get("changes"), None);
        site.run(&["changes", unchanged["id"].as_str().unwrap()]).succeeded().says(": nothing\n");
        let last = site.run(&["changes", "--json"]).succeeded().json();
        assert_eq!([&last["id"], &last["changes"]], [&receipt["id"], &receipt["changes"]]);
        site.run(&["changes", "--diff"]).succeeded().says("\n-1\n+2\n").says("renamed  d/ -> e/");
        site.run(&["changes", "0000000000"]).exits(2).says("no receipt");
    });
}

#[test]
fn a_run_that_changes_nothing_leaves_no_journal() {
    each_backend(|site| {
        let journals = site.home.join(".local/state/pinfold/journals");
        site.file("a", "1").confined("cat a; touch /tmp/x ~/y || true").succeeded();
        assert!(!site.has(&journals));
        site.confined("rm a").succeeded();
        assert!(site.has(&journals));
    });
}

#[test]
fn an_undo_takes_paths_and_is_recorded() {
    let site = Fixture::new();
    site.file("d/a", "1").file("d/b", "1").file("c", "1");
    let run =
        site.run(&["exec", "--json", "--", "rm", "-r", "d", "c"]).succeeded().json()["id"].take();
    let id = run.as_str().unwrap();
    site.run(&["undo", id, "other"]).exits(2).says("changed nothing at other");
    let undo = site.run(&["undo", "--json", "d/a"]).succeeded().json();
    assert_eq!(listed(&undo["changes"]), ["made d/", "made d/a"]);
    assert!(!site.has("d/b") && !site.has("c"));
    let receipt = site.run(&["receipts", "show", "last", "--json"]).json();
    assert_eq!(
        [&receipt["id"], &receipt["undoes"], &receipt["status"]],
        [&undo["id"], &run, &json!("succeeded")]
    );
    site.run(&["undo", &id[..6]]).succeeded();
    assert!(site.has("d/b") && site.has("c"));
    site.run(&["undo", id]).succeeded().says("Nothing of run");
    site.run(&["receipts", "verify"]).succeeded();
}

#[test]
fn what_the_user_changed_during_or_after_the_run_is_left_alone() {
    each_backend(|site| {
        for kill in [false, true] {
            let site = Fixture::of(site.user);
            prepare(&site, "for n in during after plain late; do echo old >$n; done");
            let first = "mkdir new; for n in during after plain new/own; do echo task >$n; done; exec 3>>late";
            let run = pause_after(&site, first, "echo task >&3");
            site.run(&["undo"]).exits(2).says("still going on");
            prepare(&site, "echo user >>during; echo user >new/added; echo user >untouched");
            end(run, kill);
            prepare(&site, "echo user >>after");
            let left = site.run(&["undo", "--json"]).exits(1).json()["left"].take();
            let one = |path, reason| json!({"path": path, "reason": reason});
            let expected = [
                one("after", "changed_since"),
                one("during", "changed_since"),
                one("new/added", "added_since"),
            ];
            assert_eq!(left, json!(expected));
            let all = "cat after during new/* untouched plain late";
            site.unconfined(all).prints("task\nuser\ntask\nuser\nuser\nuser\nold\nold\n");
        }
    });
}

#[test]
fn a_commit_is_undone_but_never_over_a_later_one() {
    each_backend(|site| {
        prepare(site, REPOSITORY);
        let state = "git status --short --branch; git log --format=%s; git stash list; git fsck --no-dangling";
        let commit = || {
            let script = "git switch -qc topic && echo 2 >src/a && git commit -qam two";
            site.run(&["exec", "--json", "--git", "commit", "--", "sh", "-c", script])
                .succeeded()
                .json()
        };
        let changes = commit()["changes"].take();
        assert_eq!(
            [&changes["changed"], &changes["made"], &changes["git"]],
            [&json!(1), &json!(0), &json!(true)]
        );
        site.unconfined(state).prints("## topic\ntwo\none\n");
        site.run(&["undo"]).succeeded();
        site.unconfined(state).prints("## main\none\n");

        commit();
        prepare(site, "echo 1 >mine; git add mine; git commit -qm three");
        site.run(&["undo"]).exits(1).says("the repository has changed since");
        site.unconfined("git log --format=%s; git diff --cached --name-only")
            .prints("three\ntwo\none\n");
    });
}

#[test]
fn other_work_of_gits_is_undone() {
    let scripts = [
        "echo 2 >src/a && git stash -q",
        "git rm -rq src && git commit -qm gone && git tag v1",
        "git branch -qD side",
        "git merge -q --no-edit side && git branch -qu side",
        "git rebase -q side",
        "git worktree add -q wt -b more && cd wt && git commit -q --allow-empty -m more",
        "git clone -q . copy && cd copy && echo 2 >src/a && git commit -qam copy",
        "git init -q --bare b.git && git push -q b.git main",
    ];
    let state = "git status -s; git show-ref --head; git stash list; git worktree list; cat .git/config; ls -A";
    each_backend(|site| {
        prepare(site, REPOSITORY);
        prepare(
            site,
            "git switch -qc side; echo 1 >s; git add s; git commit -qm side; git switch -q main; git commit -q --allow-empty -m two",
        );
        let first = site.unconfined(state).stdout;
        for script in scripts {
            eprintln!("{script}");
            site.run(&["exec", "--git", "commit", "--", "sh", "-c", script]).succeeded();
            let second = site.unconfined(state).stdout;
            assert_ne!(second, first);
            for expected in [&first, &second, &first] {
                site.run(&["undo"]).succeeded();
                site.unconfined(state).prints(expected);
            }
        }
        site.unconfined("git fsck --no-dangling").succeeded();
    });
}

#[test]
fn a_file_that_was_moved_to_a_private_folder_is_named_and_comes_back() {
    each_backend(|site| {
        let moves = [
            ("mv results/r ~/", "results/r", "results/r"),
            ("mv results \"${TMPDIR:-/tmp}\"", "results/", "results/r"),
            ("cp results/r made && mv made ~/", "made", "made"),
            ("mkdir -p dist/a/b && cp results/r dist/a/b && mv dist/a ~/", "dist/a/", "dist/a/b/r"),
        ];
        for (script, path, file) in moves {
            let said = site.file("results/r", "precious").confined(script).succeeded();
            let said = said.says(&format!("{path} was moved to a private folder")).stderr;
            assert!(!site.has(file));
            let way_back = said.split_once("To get it back: pinfold ").unwrap().1.trim();
            site.unconfined(&format!("{} {way_back}", binary().display())).succeeded();
            assert_eq!(site.read(file), "precious");
        }
        site.confined("cp results/r ~/ && rm results/r").succeeded().never_says("moved");
        site.file("dist/old", "1")
            .confined("mv dist/old ~/ && rm ~/old")
            .succeeded()
            .never_says("moved");
    });
}

#[test]
fn an_agent_can_neither_list_nor_undo() {
    let site = Fixture::new();
    site.contract("tasks: {}").file("a", "1").confined("rm a").succeeded();
    for command in ["changes", "undo"] {
        site.run(&["exec", "--agent", "--", "pinfold", command]).exits(2).says("the operator's");
    }
    assert!(!site.has("a"));
    site.run(&["undo"]).succeeded();
    assert!(site.has("a"));
}

#[test]
fn root_undoes_in_another_users_workspace_and_keeps_the_owners() {
    if !is_root() {
        return;
    }
    let site = Fixture::of(User::Root);
    prepare(&site, "mkdir d e; echo 1 >d/a; echo 1 >e/b; ln -s a d/link; chmod 700 ~");
    prepare(&site, &format!("chown -hR {ORDINARY_ID}:{ORDINARY_ID} ."));
    let (first, victim) = (tree(&site.workspace), site.outside.display());
    site.confined(&format!("rm -r d; ln -s {victim} d; echo 2 >e/b")).succeeded();
    site.run(&["undo"]).succeeded();
    assert_eq!(tree(&site.workspace), first);
    site.unconfined(&format!("find . ! -user {ORDINARY_ID}; ls -A {victim}"))
        .succeeded()
        .prints("");
    site.confined("true").succeeded();
    site.unconfined("ls ~/.local/state/pinfold/journals | grep -c -- -").prints("2\n");
}

#[test]
fn a_run_says_so_when_the_journal_cannot_be_written() {
    let site = Fixture::new();
    site.file("a", "1").file(site.home.join(".local/state/pinfold/journals"), "");
    site.confined("rm a; touch b c")
        .succeeded()
        .says("2 made, 1 removed")
        .says("undo cannot put them all back");
    assert!(!site.has("a"));
}
