//! Nothing that a task does while its call waits, and no death of the broker, changes a protected file.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use super::random::tree;
use super::{each_backend, protect};
use crate::harness::{Fixture, Run, eventually};
use crate::load::count;

/// The change time moves with every write, link, rename and change of metadata.
fn state(site: &Fixture) -> Vec<Option<(u64, i64, i64)>> {
    let paths = ["kept", "locked", "locked/file", "../outside", "../outside/file"];
    let of = |path| site.path(path).symlink_metadata().ok();
    paths.map(|path| of(path).map(|meta| (meta.ino(), meta.ctime(), meta.ctime_nsec()))).into()
}

fn prepare(site: &Fixture) {
    protect(site);
    site.file("../outside/file", "kept").file("opened/file", "").file("plain", "");
    site.file("race.c", include_str!("race.c"));
    site.unconfined("mkdir bin && gcc -w -pthread -o bin/race race.c").succeeded();
}

#[test]
fn threads_that_swap_paths_links_and_descriptors_change_no_protected_file() {
    let control = Fixture::new();
    prepare(&control);
    let before = state(&control);
    control.unconfined("bin/race 1").succeeded();
    assert_ne!(state(&control), before);

    each_backend(|site| {
        prepare(site);
        let (before, seconds) = (state(site), count(2, 60).to_string());
        // A second sandbox swaps the same links, which the first one's broker cannot wait for.
        let command =
            || site.pinfold(&["exec", "--read", "../outside", "--", "bin/race", &seconds]);
        let other = command().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let counts = command().ran().succeeded().stdout;
        assert!(other.wait_with_output().unwrap().status.success());
        println!("succeeded, failed: {counts}");
        assert_eq!(state(site), before);
        let set_id = tree(&site.workspace).into_iter().find(|(_, it)| it.starts_with("104"));
        assert_eq!(set_id, None);
    });
}

#[test]
fn killing_the_supervisor_stops_the_task() {
    each_backend(|site| {
        protect(site);
        site.file("lock", "");
        let script =
            "exec 3<lock; flock 3; while :; do mkdir -p up; echo changed >kept; done 2>/dev/null";
        let mut command = site.pinfold(&["exec", "--", "sh", "-c", script]);
        let mut supervisor = command.stderr(Stdio::null()).spawn().unwrap();
        eventually("the task starts", || site.has("up"));
        let is_running = || site.unconfined("flock --nonblock lock true").code != 0;
        assert!(is_running());
        supervisor.kill().unwrap();
        supervisor.wait().unwrap();
        eventually("the task ends", || !is_running());
        assert_eq!(site.read("kept"), "kept");
    });
}

#[test]
fn a_broker_that_fails_ends_the_run() {
    let receive = (libc::SYS_ioctl, Some((1, libc::SECCOMP_IOCTL_NOTIF_RECV)));
    each_backend(|site| {
        crate::filter::answering(&[receive], libc::EIO, || site.confined("touch made").exits(125));
        assert!(!site.has("made"));
        site.confined("touch made").succeeded();
    });
}
