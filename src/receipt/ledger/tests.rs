use std::ops::ControlFlow;
use std::time::Duration;

use super::*;
use crate::receipt::{Status, Step, Trace};

fn started(id: usize) -> Receipt {
    let receipt = serde_json::json!({
        "id": id.to_string(), "ok": false, "status": "running", "lane": "human", "actor": "a",
        "subject": crate::contract::plan::Subject::Task("t".into()), "workspace": "/w", "started_at": "",
        "duration_ms": 0, "pid": 0, "execution_started": true, "steps": [],
    });
    serde_json::from_value(receipt).unwrap()
}

fn ended(id: usize) -> Receipt {
    started(id).ended(Vec::new(), 0, Duration::ZERO)
}

/// A ledger of `runs` whole runs, with about four records in a segment.
fn ledger(runs: usize) -> (tempfile::TempDir, Ledger) {
    let state = tempfile::tempdir().unwrap();
    let ledger = Ledger { segment_bytes: 1600, ..Ledger::under(state.path()) };
    for id in 0..runs {
        ledger.append(&started(id)).unwrap();
        ledger.append(&ended(id)).unwrap();
    }
    (state, ledger)
}

fn listed(ledger: &Ledger) -> Vec<(String, Status)> {
    let mut found = Vec::new();
    let visit = |receipt: Receipt| {
        found.push((receipt.id, receipt.status));
        ControlFlow::Continue(())
    };
    ledger.newest_first(visit).unwrap();
    found
}

fn damage(ledger: &Ledger) -> Option<Damage> {
    ledger.verify().unwrap().damage
}

fn newest_segment(ledger: &Ledger) -> PathBuf {
    ledger.segment_path(*ledger.segments().unwrap().last().unwrap())
}

#[test]
fn a_writer_killed_after_any_byte_leaves_a_ledger_that_verifies_and_goes_on() {
    let (_state, ledger) = ledger(1);
    let (head_path, path) = (ledger.dir.join("head"), newest_segment(&ledger));
    let (head, counted) = (fs::read(&head_path).unwrap(), fs::read(&path).unwrap().len());
    ledger.append(&started(1)).unwrap();
    let whole = fs::read(&path).unwrap();
    for length in counted..=whole.len() {
        fs::write(&head_path, &head).unwrap();
        fs::write(&path, &whole[..length]).unwrap();
        assert_eq!(damage(&ledger), None, "{length}");
        ledger.append(&ended(2)).unwrap();
        let found = ledger.verify().unwrap();
        assert_eq!((found.damage, found.records), (None, 3 + u64::from(length == whole.len())));
    }
    assert_eq!(listed(&ledger)[1], ("1".to_owned(), Status::Interrupted));
}

#[test]
fn any_changed_byte_and_any_truncation_is_found() {
    let (_state, ledger) = ledger(3);
    for path in ledger.segments().unwrap().into_iter().map(|first| ledger.segment_path(first)) {
        let whole = fs::read(&path).unwrap();
        for index in (0..whole.len()).rev().step_by(7) {
            let mut edited = whole.clone();
            edited[index] ^= 1;
            for bytes in [&edited, &whole[..index]] {
                fs::write(&path, bytes).unwrap();
                assert!(damage(&ledger).is_some(), "{} at {index}", path.display());
            }
        }
        fs::remove_file(&path).unwrap();
        assert!(damage(&ledger).is_some());
        fs::write(&path, whole).unwrap();
    }
    assert_eq!(damage(&ledger), None);
}

#[test]
fn later_runs_do_not_cover_up_a_truncation() {
    let (_state, ledger) = ledger(1);
    fs::write(newest_segment(&ledger), "").unwrap();
    ledger.append(&ended(1)).unwrap();
    assert!(damage(&ledger).is_some());
    assert_eq!(listed(&ledger).len(), 1);
}

#[test]
fn pruning_keeps_exactly_the_newest_and_the_chain() {
    for keep in 0..8 {
        let (_state, ledger) = ledger(6);
        ledger.prune(keep).unwrap();
        assert_eq!((damage(&ledger), listed(&ledger).len()), (None, keep.min(6)));
        let files = ledger.segments().unwrap().into_iter().map(|first| ledger.segment_path(first));
        let stored: usize =
            files.map(|path| fs::read_to_string(path).unwrap().lines().count()).sum();
        assert_eq!(stored, 2 * keep.min(6));
        ledger.append(&ended(6)).unwrap();
        assert_eq!((damage(&ledger), listed(&ledger)[0].0.as_str()), (None, "6"));
    }
}

#[test]
fn a_prune_killed_after_it_moved_the_head_still_verifies() {
    for first in 1..=8 {
        let (_state, ledger) = ledger(6);
        let (locked, mut head) = ledger.lock_for_writing().unwrap();
        head.first = first;
        locked.write(&head).unwrap();
        drop(locked);
        let found = ledger.verify().unwrap();
        assert_eq!((found.damage, found.records), (None, 13 - first));
    }
}

#[test]
fn the_oldest_segments_go_at_the_bound() {
    let (_state, ledger) = ledger(3 * SEGMENTS);
    assert_eq!(ledger.segments().unwrap().len(), SEGMENTS);
    let found = ledger.verify().unwrap();
    assert_eq!((found.damage, found.pruned + found.records), (None, 6 * SEGMENTS as u64));
}

#[test]
fn a_damaged_ledger_takes_no_record_that_it_then_loses() {
    let (_state, ledger) = ledger(3);
    let files = || fs::read_dir(&ledger.dir).unwrap().map(|entry| entry.unwrap().path());
    let whole: Vec<_> = files().map(|path| (fs::read(&path).unwrap(), path)).collect();
    for (sample, path) in &whole {
        // The head is mostly padding.
        let sample = if path.ends_with("head") { sample.trim_ascii_end() } else { sample };
        crate::fuzz::bytes(&[sample], 150, |bytes| {
            files().for_each(|path| fs::remove_file(path).unwrap());
            whole.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
            fs::write(path, bytes).unwrap();
            if ledger.verify().is_ok() && ledger.append(&ended(9)).is_ok() {
                assert_eq!(listed(&ledger)[0].0, "9");
                ledger.prune(1).unwrap();
                assert_eq!(listed(&ledger)[0].0, "9");
            }
            bytes.len() == sample.len()
        });
    }
}

#[test]
fn lines_of_any_length_are_read_back_in_order() {
    let (state, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let ledger = Ledger::under(state.path());
    for id in 0..40 {
        let notes = vec!["x".repeat((1 << random.usize(..19)) + random.usize(..100))];
        ledger.append(&Receipt { notes, ..ended(id) }).unwrap();
    }
    let wanted: Vec<_> = (0..40).rev().map(|id| (id.to_string(), Status::Succeeded)).collect();
    assert_eq!(listed(&ledger), wanted);
}

#[test]
fn only_runs_that_went_alike_are_passed_over() {
    let (_state, ledger) = ledger(3);
    let step = |trace, duration_ms| Step { trace, duration_ms, ..Step::default() };
    let run = |id: usize, step| started(id).ended(vec![step], 0, Duration::from_millis(id as u64));
    ledger.append(&run(3, Step { exit_code: Some(1), ..step(None, 0.0) })).unwrap();
    (4..7).for_each(|id| ledger.append(&run(id, step(Some(Trace::default()), 0.0))).unwrap());
    (7..12).for_each(|id| ledger.append(&run(id, step(None, id as f64))).unwrap());
    ledger.append(&Receipt { workspace: "/w/other".into(), ..ended(12) }).unwrap();
    ledger.append(&started(13)).unwrap();
    let ids = |window| {
        let recent = ledger.recent(Path::new("/w"), window, 2).unwrap();
        recent.into_iter().map(|receipt| receipt.id).collect::<Vec<_>>().join(" ")
    };
    assert_eq!((ids(100).as_str(), ids(7).as_str()), ("11 10 6 5 4 3 2 1", "11 10 6"));
}

#[test]
fn a_pipe_in_place_of_a_segment_holds_nobody_up() {
    let (_state, ledger) = ledger(1);
    let path = newest_segment(&ledger);
    fs::remove_file(&path).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(damage(&ledger), Some(Damage::Truncated { missing: 2 }));
    ledger.append(&ended(1)).unwrap();
    assert_eq!(listed(&ledger), [("1".to_owned(), Status::Succeeded)]);
}
