use fastrand::Rng;
use rustix::fs::{Mode, XattrFlags};

use super::*;

/// A name in a directory that exists.
fn path(run: &Run, random: &mut Rng) -> String {
    let mut path = String::new();
    loop {
        path += ["a", "b", "c"][random.usize(..3)];
        let is_dir = run.workspace.join(&path).symlink_metadata().is_ok_and(|it| it.is_dir());
        if !is_dir || random.u8(..3) == 0 {
            return path;
        }
        path += "/";
    }
}

/// Many of the calls fail, as they should.
fn act(run: &Run, random: &mut Rng, calls: usize) -> Vec<String> {
    let (mut open, mut story) = (Vec::new(), Vec::new());
    for _ in 0..calls {
        let (one, other, text) = (path(run, random), path(run, random), random.u64(..).to_string());
        let (call, outcome) = match random.u8(..20) {
            0..3 => ("mkdir", run.mkdir(&one)),
            3..6 => ("write", run.write(&one, &text)),
            6 => ("open", run.open(&one, true).map(|file| open.push(file))),
            7 => ("late", open.iter_mut().try_for_each(|file| file.write_all(text.as_bytes()))),
            8 | 9 => ("remove", run.remove(&one)),
            10 => ("remove all", run.remove_all(&one)),
            11..14 => ("rename", run.rename(&one, &other)),
            14 => ("exchange", run.rename_with(&one, &other, true)),
            15 => ("link", run.link(&one, &other)),
            16 => (
                "chmod",
                run.chmod(&one, [0o700, 0o755, 0o555, 0o300, 0o750, 0o100][random.usize(..6)]),
            ),
            17 => (
                "symlink",
                run.create(&one, FileType::Symlink, |at| std::os::unix::fs::symlink(&text, at)),
            ),
            18 => {
                let make =
                    |at: &Path| Ok(rustix::fs::mknodat(CWD, at, FileType::Fifo, Mode::RWXU, 0)?);
                ("fifo", run.create(&one, FileType::Fifo, make))
            }
            _ => {
                let set = |at: &Path| {
                    Ok(rustix::fs::setxattr(
                        at,
                        "user.note",
                        &text.as_bytes()[..2],
                        XattrFlags::empty(),
                    )?)
                };
                ("attribute", run.metadata(&one, set))
            }
        };
        if outcome.is_ok() {
            story.push(format!("{call} {one} {other}"));
        }
    }
    story
}

fn populated(random: &mut Rng) -> Fixture {
    let fixture = Fixture::new("");
    let run = fixture.run();
    for dir in ["a", "b", "a/a", "a/b", "b/c"] {
        run.mkdir(dir).unwrap();
    }
    act(&run, random, 40);
    fixture
}

#[test]
fn an_undo_finds_the_first_tree_and_its_undo_the_second() {
    let mut changed = 0;
    for seed in 0..crate::fuzz::rounds(150) as u64 {
        let random = &mut Rng::with_seed(seed);
        let fixture = populated(random);
        let (first, run, calls) = (fixture.snapshot(), fixture.run(), random.usize(1..80));
        let story = act(&run, random, calls);
        let second = fixture.snapshot();
        let id = if seed % 3 == 0 { run.kill() } else { run.finish().0 };
        let (undo, left) = fixture.undo_some(&id, &[], false);
        assert_eq!(
            (left, fixture.snapshot()),
            (vec![], first.clone()),
            "seed {seed}: {first:?} {story:?}"
        );
        let (redo, left) = fixture.undo_some(&undo, &[], false);
        assert_eq!(
            (left, fixture.snapshot()),
            (vec![], second.clone()),
            "redo {seed}: {first:?} {story:?}"
        );
        let (_, left) = fixture.undo_some(&redo, &[], false);
        assert_eq!(
            (left, fixture.snapshot()),
            (vec![], first.clone()),
            "again {seed}: {first:?} {story:?}"
        );
        changed += usize::from(first != second);
    }
    assert!(changed > 120, "{changed}");
}

#[test]
fn runs_can_be_undone_one_after_another() {
    for seed in 0..crate::fuzz::rounds(60) as u64 {
        let random = &mut Rng::with_seed(seed);
        let fixture = populated(random);
        let mut runs = Vec::new();
        for _ in 0..3 {
            let (before, run) = (fixture.snapshot(), fixture.run());
            let story = act(&run, random, 20);
            runs.push((run.finish().0, before, story));
        }
        for (id, before, _) in runs.iter().rev() {
            let left = fixture.left_by_undo(id);
            assert_eq!((left, &fixture.snapshot()), (vec![], before), "seed {seed}: {id} {runs:?}");
        }
    }
}

#[test]
fn a_second_undo_of_the_same_run_changes_nothing() {
    for seed in 0..crate::fuzz::rounds(80) as u64 {
        let random = &mut Rng::with_seed(seed);
        let fixture = populated(random);
        let (first, run) = (fixture.snapshot(), fixture.run());
        let story = act(&run, random, 25);
        let (id, _) = run.finish();
        fixture.undo(&id);
        assert_eq!(
            (fixture.left_by_undo(&id), fixture.snapshot()),
            (vec![], first.clone()),
            "seed {seed}: {first:?} {story:?}"
        );
    }
}

#[test]
fn several_brokers_share_one_journal() {
    let fixture = Fixture::new("mkdir d; for n in 0 1 2 3 4 5 6 7; do echo $n >d/$n; done");
    let (first, run) = (fixture.snapshot(), fixture.run());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (run, mut random) = (&run, Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..300 {
                    let [one, other] = [(); 2].map(|()| format!("d/{}", random.u8(..12)));
                    let _ = match random.u8(..3) {
                        0 => run
                            .create(&one, FileType::RegularFile, |at| File::create_new(at))
                            .map(drop),
                        1 => run.remove(&one),
                        _ => run.rename(&one, &other),
                    };
                }
            });
        }
    });
    assert_ne!(fixture.snapshot(), first);
    fixture.undo(&run.finish().0);
    assert_eq!(fixture.snapshot(), first);
}

#[test]
fn an_undo_of_some_paths_leaves_the_rest_for_later() {
    for seed in 0..crate::fuzz::rounds(80) as u64 {
        let random = &mut Rng::with_seed(seed);
        let fixture = populated(random);
        let (first, run) = (fixture.snapshot(), fixture.run());
        let story = act(&run, random, 25);
        let (id, changes) = run.finish();
        let Some(one) = random.choice(&changes.paths) else { continue };
        let (undo, _) = fixture.undo_some(&id, &[&one.path], false);
        if seed % 2 == 0 {
            fixture.undo(&undo);
        }
        let left = fixture.left_by_undo(&id);
        assert_eq!(
            (left, fixture.snapshot()),
            (vec![], first.clone()),
            "seed {seed}: {one:?} {first:?} {story:?}"
        );
    }
}
