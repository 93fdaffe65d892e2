//! Many commands in one session, and many sessions at once. `PINFOLD_SOAK=full` runs the full counts.

use std::fs;
use std::time::Instant;

use crate::harness::eventually;
use crate::load::{count, inventory, report};
use crate::stand::{LoadRig, each_stand};

/// Makes the state folder's lasting files, and returns how many receipts that took.
fn warm_up(stand: &LoadRig) -> usize {
    let script = "id=$(pinfold session start) && pinfold exec --session $id sh task; \
                  pinfold session stop $id";
    stand.shell(script).succeeded();
    stand.take_runs();
    assert_ended(stand, 1);
    stand.receipts().len()
}

/// What a session's processes hold, as the whole machine's `/proc` shows it.
#[derive(Debug, Default)]
struct Held {
    processes: usize,
    threads: usize,
    descriptors: usize,
    kilobytes: usize,
}

fn held(stand: &LoadRig) -> Held {
    let mut held = Held::default();
    for process in fs::read_dir(stand.proc("")).unwrap().flatten().map(|entry| entry.path()) {
        let entries = |dir| fs::read_dir(process.join(dir)).map_or(0, Iterator::count);
        let status = fs::read_to_string(process.join("status")).unwrap_or_default();
        if let Some(size) = status.lines().find_map(|line| line.strip_prefix("RssAnon:")) {
            held.processes += 1;
            held.threads += entries("task");
            held.descriptors += entries("fd");
            held.kilobytes += size.trim().trim_end_matches(" kB").parse::<usize>().unwrap();
        }
    }
    held
}

fn assert_ended(stand: &LoadRig, sessions: usize) {
    eventually("only the machine's first process lives", || held(stand).processes == 1);
    stand.assert_idle_after(sessions);
}

#[test]
fn many_commands_in_one_session_leak_nothing() {
    each_stand(|stand| {
        let (earlier, before, began) = (warm_up(stand), inventory(stand), Instant::now());
        let id = stand.shell("pinfold session start").succeeded().stdout;
        let run = |commands: usize| {
            let each = format!("pinfold exec --quiet --session {} sh task", id.trim());
            stand.shell(&format!("seq {commands} | xargs -n 1 -P 4 {each}")).succeeded();
            assert_eq!(stand.take_runs(), commands);
        };
        let (first, rest) = (count(20, 500), count(60, 9500));
        run(first);
        let then = held(stand);
        run(rest);
        // The broker keeps 16 links of `/proc` open, and lets go of sockets some dozens at a time.
        let slack = if stand.namespaces { 20 } else { 150 };
        eventually(&format!("it holds no more than {then:?}"), || {
            let now = held(stand);
            now.processes <= then.processes
                && now.threads <= then.threads + 1
                && now.descriptors <= then.descriptors + slack
        });
        let now = held(stand);
        assert!(now.kilobytes <= then.kilobytes + 1024, "{then:?} has become {now:?}");

        stand.shell(&format!("pinfold session stop {id}")).succeeded();
        assert_ended(stand, 2);
        assert_eq!(stand.receipts().len(), earlier + first + rest + 1);
        stand.shell("pinfold receipts verify").succeeded();
        assert_eq!(inventory(stand), before);
        let counts = format!("after {first} commands {then:?}, and after {rest} more {now:?}");
        report(stand.site, stand.namespaces, began, &counts);
    });
}

#[test]
fn many_sessions_at_once_leave_nothing() {
    each_stand(|stand| {
        let (earlier, before, began) = (warm_up(stand), inventory(stand), Instant::now());
        let sessions = count(6, 100);
        let each = |command: &str| {
            let script = format!("seq {sessions} | xargs -P {sessions} -I KEY pinfold {command}");
            stand.shell(&script).succeeded();
        };
        each("exec --conversation KEY sh -c 'echo KEY > ~/own; sleep 600 &'");
        each("exec --conversation KEY sh -c 'grep -qx KEY ~/own && sh task'");
        assert_eq!(stand.take_runs(), sessions);
        let listed = stand.shell("pinfold session list --json").json();
        assert_eq!(listed["sessions"].as_array().unwrap().len(), sessions);
        let together = held(stand);

        each("session stop KEY");
        assert_ended(stand, 1 + sessions);
        let receipts = stand.receipts();
        assert_eq!(receipts.len(), earlier + 3 * sessions);
        assert!(receipts.iter().all(|receipt| receipt["status"] == "succeeded"));
        assert_eq!(inventory(stand), before);
        report(stand.site, stand.namespaces, began, &format!("{sessions} sessions, {together:?}"));
    });
}
