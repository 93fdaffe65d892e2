use std::time::{Duration, SystemTime};

use super::*;

fn left(entries: &[(&str, Why)]) -> Vec<(String, Why)> {
    entries.iter().map(|(path, why)| ((*path).to_owned(), why.clone())).collect()
}

#[test]
fn a_run_that_changes_nothing_leaves_nothing() -> io::Result<()> {
    let fixture = Fixture::new("echo 1 >a");
    assert!(fixture.run().finish().1.is_empty());
    assert!(!fixture.state.exists());

    let run = fixture.run();
    run.write("temporary", "x")?;
    run.remove("temporary")?;
    run.open("a", true)?;
    assert!(run.finish().1.is_empty());
    assert_eq!(fs::read_dir(fixture.state.join("journals"))?.count(), 0);
    Ok(())
}

#[test]
fn the_net_effect_is_listed() -> io::Result<()> {
    let fixture = Fixture::new(
        "mkdir d target; echo 1 >a; echo 1 >b; echo 1 >d/x; echo 1 >e; echo 1 >target/o",
    );
    let run = fixture.run();
    run.replace("a", b"2\n")?;
    run.remove("b")?;
    run.write("c", "new\n")?;
    run.rename("d", "moved")?;
    run.chmod("e", 0o700)?;
    run.write("target/o", "2")?;
    run.write("target/p", "2")?;
    let (id, changes) = run.finish();
    let expected =
        ["Changed a", "Removed b", "Made c", "Changed e", "Renamed moved/", "Output target/"];
    assert_eq!(listed(&changes), expected);
    assert_eq!(fixture.saved(&id).changes(), changes);
    let diffs: Vec<_> =
        fixture.saved(&id).changes_with_diffs().paths.into_iter().flat_map(|it| it.diff).collect();
    assert_eq!(
        diffs[..3],
        ["@@ -1 +1 @@\n-1\n+2\n", "@@ -1 +0,0 @@\n-1\n", "@@ -0,0 +1 @@\n+new\n"]
    );
    assert!(diffs[3].ends_with("to 700)\n"));
    fixture.undo(&id);
    assert_eq!(fixture.read("target/o"), "2");
    Ok(())
}

#[test]
fn what_someone_else_changed_is_left_alone() -> io::Result<()> {
    for killed in [false, true] {
        let fixture = Fixture::new("for n in during after twice gone plain; do echo old >$n; done");
        let run = fixture.run();
        run.mkdir("new")?;
        for name in ["during", "after", "twice", "plain", "new/own"] {
            run.write(name, "task")?;
        }
        run.remove("gone")?;
        // A fork of this test process may hold a file open for a moment.
        while !locked(&run.journal.shared.state).is_asleep {
            std::thread::sleep(Duration::from_millis(5));
        }
        fixture.outside("echo user >>during; echo user >>twice; echo user >new/added");
        run.open("twice", true)?.write_all(b"task")?;
        let id = if killed { run.kill() } else { run.finish().0 };
        fixture.outside("echo user >>after; echo user >gone");
        let changed = |path| (path, Why::ChangedSince);
        let expected = [
            changed("after"),
            changed("during"),
            changed("gone"),
            ("new/added", Why::AddedSince),
            changed("twice"),
        ];
        assert_eq!(fixture.left_by_undo(&id), left(&expected));
        assert_eq!(
            fixture.outside("cat after during gone new/* twice plain"),
            "taskuser\ntaskuser\nuser\nuser\ntaskuser\ntaskold\n"
        );

        let (forced, _) = fixture.undo_some(&id, &[], true);
        assert_eq!(
            fixture.outside("cat after during gone new/* twice"),
            "old\nold\nold\nuser\nold\n"
        );
        fixture.undo(&forced);
        assert_eq!(fixture.read("gone"), "user\n");
    }
    Ok(())
}

#[test]
fn a_late_write_through_a_descriptor_is_the_runs() -> io::Result<()> {
    for killed in [false, true] {
        let fixture = Fixture::new("echo old >log");
        let run = fixture.run();
        let mut log = run.open("log", true)?;
        std::thread::sleep(settle::GRACE * 2);
        log.write_all(b"late")?;
        run.write("other", "")?;
        drop(log);
        fixture.undo(&if killed { run.kill() } else { run.finish().0 });
        assert_eq!(fixture.read("log"), "old\n");
    }
    Ok(())
}

#[test]
fn a_kill_between_the_record_and_the_call_loses_nothing() -> io::Result<()> {
    for is_made in [false, true] {
        let fixture = Fixture::new("echo a >a; echo b >b");
        let (first, run) = (fixture.snapshot(), fixture.run());
        run.at("a", |from| {
            run.at("b", |to| {
                run.journal.before(&Change::Rename {
                    from,
                    to,
                    kind: FileType::RegularFile,
                    exchange: false,
                });
                if is_made { fs::rename(from.path, to.path) } else { Ok(()) }
            })
        })?;
        fixture.undo(&run.kill());
        assert_eq!(fixture.snapshot(), first);
    }
    Ok(())
}

#[test]
fn paths_choose_what_goes_back() -> io::Result<()> {
    let fixture =
        Fixture::new("mkdir -p d/e m; echo 1 >d/e/x; echo 1 >d/y; echo 1 >z; echo 1 >m/f");
    let (first, run) = (fixture.snapshot(), fixture.run());
    run.remove_all("d")?;
    run.write("z", "2")?;
    run.rename("m", "n")?;
    run.write("n/f", "2")?;
    let (id, _) = run.finish();
    assert_eq!(fixture.undo_some(&id, &["d/e/x", "n/f"], false).1, []);
    assert_eq!(fixture.outside("find d n -type f; cat z n/f"), "d/e/x\nn/f\n21\n");
    assert!(matches!(
        fixture.saved(&id).select(&["q".into()]),
        Err(JournalError::NoSuchPath { .. })
    ));
    fixture.undo(&id);
    assert_eq!(fixture.snapshot(), first);
    Ok(())
}

#[test]
fn what_is_moved_where_nothing_is_kept_is_kept_first() -> io::Result<()> {
    let fixture = Fixture::new(
        "mkdir -p target src/deep lib ../other; echo 1 >a; echo 1 >b; echo 1 >src/deep/x; echo 1 >lib/y",
    );
    let (first, run) = (fixture.snapshot(), fixture.run());
    run.rename("a", "target/a")?;
    run.write("target/a", "spoiled")?;
    run.rename("src", "target/src")?;
    run.remove_all("target/src")?;
    run.remove("target/a")?;
    run.rename("lib", "build")?;
    run.write("build/y", "spoiled")?;
    run.rename("b", "../other/b")?;
    fixture.undo(&run.finish().0);
    assert_eq!(fixture.snapshot(), first);
    Ok(())
}

#[test]
fn the_only_copy_of_a_file_from_another_tree_stays() -> io::Result<()> {
    let fixture =
        Fixture::new("mkdir -p ../other out/site; echo 1 >../other/x; echo 1 >out/site/page");
    let run = fixture.run();
    run.rename("../other/x", "x")?;
    run.rename("out/site", "site")?;
    assert_eq!(fixture.left_by_undo(&run.finish().0), left(&[("x", Why::ChangedSince)]));
    assert_eq!(fixture.outside("ls"), "out\nx\n");
    Ok(())
}

#[test]
fn an_output_directory_that_the_run_made_goes_unless_it_was_used_since() -> io::Result<()> {
    let fixture = Fixture::new("");
    let run = fixture.run();
    for dir in ["pkg", "pkg/dist", "pkg/dist/deep", "target"] {
        run.mkdir(dir)?;
        run.write(&format!("{dir}/file"), "x")?;
    }
    let (id, changes) = run.finish();
    assert_eq!(
        listed(&changes),
        ["Made pkg/", "Output pkg/dist/", "Made pkg/file", "Output target/"]
    );
    fixture.outside("sleep 0.02; echo later >target/more");
    let second = fixture.snapshot();
    let undo = fixture.undo(&id);
    assert_eq!(fixture.outside("find . -type f | sort"), "./target/file\n./target/more\n");
    fixture.undo(&undo);
    assert_eq!(fixture.snapshot(), second);
    Ok(())
}

#[test]
fn a_directory_that_takes_an_outputs_name_is_one_unless_it_holds_an_old_file() -> io::Result<()> {
    let fixture = Fixture::new("echo mine >notes");
    let first = fixture.snapshot();
    let run = fixture.run();
    run.mkdir("new")?;
    run.write("new/tag", "x")?;
    run.rename("new", "target")?;
    run.write("target/tag", "y")?;
    run.write("target/object", "x")?;
    run.mkdir("new")?;
    run.rename("notes", "new/notes")?;
    run.rename("new", "dist")?;
    run.write("dist/notes", "lost")?;
    let (id, changes) = run.finish();
    assert_eq!(listed(&changes), ["Made dist/", "Renamed dist/notes", "Output target/"]);
    fixture.undo(&id);
    assert_eq!(fixture.snapshot(), first);
    Ok(())
}

#[test]
fn a_rewritten_file_is_newer_than_what_was_built_from_it() -> io::Result<()> {
    let fixture = Fixture::new("echo 1 >a; echo 1 >b; touch -d 2001-01-01 a b");
    let run = fixture.run();
    run.write("a", "2")?;
    run.remove("b")?;
    fixture.undo(&run.finish().0);
    let age = |name: &str| {
        SystemTime::now()
            .duration_since(fixture.workspace.join(name).metadata().unwrap().modified().unwrap())
    };
    let year = Duration::from_secs(365 * 24 * 3600);
    assert!(age("a").unwrap_or_default() < year && age("b").unwrap() > year);
    Ok(())
}

#[test]
fn a_run_says_what_it_could_not_keep() -> io::Result<()> {
    let fixture = Fixture::new("echo 1 >small; seq 100 >large; seq 100 >gone");
    let run = fixture.run();
    locked(&run.journal.shared.state).recorder.bounds.kept_bytes = 100;
    run.write("small", "2")?;
    run.write("large", "2")?;
    run.remove("gone")?;
    let warnings = run.journal.finish().warnings;
    assert!(warnings.len() == 2 && warnings[1].contains("large was not kept"), "{warnings:?}");
    assert_eq!(
        fixture.left_by_undo(&run.id),
        left(&[("gone", Why::NotKept), ("large", Why::NotKept)])
    );
    assert_eq!(fixture.outside("cat small large"), "1\n2");

    let run = fixture.run();
    locked(&run.journal.shared.state).recorder.bounds.paths = 2;
    (0..5).try_for_each(|number| run.write(&number.to_string(), ""))?;
    assert!(run.journal.finish().warnings[0].contains("Not every change was recorded"));
    assert!(!fixture.saved(&run.id).has_ended());
    Ok(())
}

#[test]
fn a_run_that_goes_on_cannot_be_undone() -> io::Result<()> {
    let fixture = Fixture::new("");
    let run = fixture.run();
    run.write("a", "")?;
    assert_eq!(listed(&fixture.saved(&run.id).changes()), ["Made a"]);
    assert!(matches!(fixture.saved(&run.id).select(&[]), Err(JournalError::Running(_))));
    Ok(())
}

#[test]
fn no_link_is_followed_and_owners_are_kept() -> io::Result<()> {
    let fixture = Fixture::new(
        "mkdir d e ../victim; echo 1 >d/x; echo 1 >e/y; [ $(id -u) != 0 ] || chown -R 4321:4321 .",
    );
    let (first, run) = (fixture.snapshot(), fixture.run());
    run.remove_all("d")?;
    run.create("d", FileType::Symlink, |at| std::os::unix::fs::symlink("../victim", at))?;
    run.remove("e/y")?;
    let (id, _) = run.finish();
    fixture.outside("mv e ../e; ln -s ../victim e");
    assert_eq!(fixture.left_by_undo(&id).len(), 1);
    assert_eq!(fixture.outside("ls ../victim; rm e; mv ../e e"), "");
    fixture.undo(&id);
    assert_eq!(fixture.snapshot(), first);
    Ok(())
}

#[test]
fn a_move_to_a_private_directory_is_named() -> io::Result<()> {
    let fixture = Fixture::new("echo 1 >a; echo 1 >b");
    let run = fixture.run();
    for name in ["a", "b"] {
        run.at(name, |from| {
            run.at("../private", |to| {
                run.journal.moving_out(&from, &to);
                Ok(())
            })
        })?;
    }
    run.remove("a")?;
    assert_eq!(run.finish().1.moved_out, ["a"]);
    Ok(())
}

#[test]
fn the_oldest_journals_are_pruned_and_a_live_one_is_not() -> io::Result<()> {
    let fixture = Fixture::new("for n in 0 1 2; do seq 1000 >$n; done");
    let (store, live) = (Store::under(&fixture.state), fixture.run());
    live.write("live", "")?;
    let ids = ["0", "1", "2"].map(|name| {
        let run = fixture.run();
        run.remove(name).unwrap();
        run.finish().0
    });
    assert_eq!(
        store.last(&fixture.workspace).unwrap().map(|it| it.id == ids[2] || it.id == live.id),
        Some(true)
    );
    store.prune(9000, 100)?;
    let is_kept = |id: &String| store.dir_of(&fixture.workspace, id).exists();
    assert_eq!(ids.each_ref().map(is_kept), [false, true, true]);
    store.prune(0, 0)?;
    assert!(is_kept(&live.id) && !is_kept(&ids[2]));
    Ok(())
}

#[test]
fn a_rename_whose_source_has_just_gone_still_takes_its_turn() -> io::Result<()> {
    let fixture = Fixture::new("echo old >target");
    let (first, run) = (fixture.snapshot(), fixture.run());
    run.at("source", |from| {
        run.at("target", |to| {
            let change = Change::Rename { from, to, kind: FileType::RegularFile, exchange: false };
            thread::scope(|scope| {
                let _ = run.call(change, || {
                    scope.spawn(|| run.write("source", "new").unwrap());
                    while locked(&run.journal.shared.state).waiting == 0 && !from.path.exists() {
                        thread::yield_now();
                    }
                    fs::rename(from.path, to.path)
                });
            });
            Ok(())
        })
    })?;
    assert_eq!([fixture.read("target"), fixture.read("source")], ["old\n", "new"]);
    fixture.undo(&run.finish().0);
    assert_eq!(fixture.snapshot(), first);
    Ok(())
}
