//! The broker and the journal with very many changes, a full disk, and no descriptors.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Instant;

use super::{count, report};
use crate::broker::random::tree;
use crate::harness::{Fixture, Run, both_backends, each_backend};
use crate::stand::each_stand;

/// A Perl program under `exec` that prints a line, and waits for one, at each `rest()`.
pub struct Paused(pub Child);

impl Paused {
    fn start(site: &Fixture, program: &str) -> Self {
        let program = format!(r#"$| = 1; sub rest {{ print "@_\n"; <STDIN> }} {program}"#);
        let mut command = site.pinfold(&["exec", "--quiet", "--", "perl", "-e", &program]);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// `None` once it has ended.
    pub fn said(&mut self) -> Option<String> {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().map(Result::unwrap)
    }

    pub fn resume(&mut self) {
        // It may have been stopped, which its exit code tells.
        let _ = self.0.stdin.as_mut().unwrap().write_all(b"\n");
    }

    /// Ends the shortage, and says whether the task then succeeded. It is stopped instead if the
    /// workspace could no longer be shown without its hidden files.
    pub fn recovers(mut self, site: &Fixture) -> bool {
        self.ration(site, None);
        self.resume();
        let code = self.0.wait().unwrap().code();
        assert!(matches!(code, Some(0 | 125)), "{code:?}");
        code == Some(0)
    }

    /// The numbers of the supervisor's descriptors, once it is at rest and has none for a moment only.
    pub fn descriptors(&self) -> Vec<usize> {
        let list = |dir| fs::read_dir(format!("/proc/{}/{dir}", self.0.id())).unwrap().flatten();
        let numbers = || {
            Vec::from_iter(list("fd").map(|it| it.file_name().to_string_lossy().parse().unwrap()))
        };
        let is_busy = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("status"))
                .is_ok_and(|it| it.contains("State:\tR") || it.contains("State:\tD"))
        };
        loop {
            let first = numbers();
            if !list("task").any(is_busy) && numbers() == first {
                return first;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Lets the supervisor open `spare` more, or with `None` as many as the tests can.
    pub fn ration(&self, site: &Fixture, spare: Option<usize>) {
        let open = if spare.is_some() { self.descriptors() } else { Vec::new() };
        let limit = match spare {
            Some(spare) => (0..).filter(|number| !open.contains(number)).nth(spare).unwrap() as u64,
            None => rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap(),
        };
        site.command("prlimit")
            .args([format!("--pid={}", self.0.id()), format!("--nofile={limit}:")])
            .ran()
            .succeeded();
    }
}

#[test]
fn a_million_changes_in_one_run_are_counted_and_undone() {
    both_backends(|site| {
        // Ten changes in each round, which leave one file.
        let (rounds, began) = (count(500, 100_000), Instant::now());
        let program = format!(
            r#"sub round {{ my $d = "d/" . int($_[0] / 1000); my $f = "$d/$_[0]"; -d $d or mkdir $d or die $!;
              (open(F, ">", "$f.a") and print F $f and close F and open(F, ">>", "$f.a") and close F
               and chmod 0600, "$f.a" and mkdir "$f.d" and rename "$f.a", "$f.d/a" and symlink "a", "$f.d/l"
               and unlink "$f.d/l" and rename "$f.d/a", $f and rmdir "$f.d" and truncate $f, 1) or die $! }}
            unlink "d/first" or die; round 0; rest(); round $_ for 1 .. {rounds} - 1; unlink "d/last" or die; rest()"#
        );
        site.file("d/first", "1").file("d/last", "2");
        let (first, mut run) = (tree(&site.workspace), Paused::start(site, &program));
        let mut held = || {
            run.said();
            let held = run.descriptors().len();
            run.resume();
            held
        };
        // The journal's thread may have a few open just then.
        let (early, late) = (held(), held());
        assert!(late <= early + 4, "{early} descriptors have become {late}");
        assert!(run.0.wait().unwrap().success());

        let (ran, receipt) =
            (began.elapsed(), site.run(&["receipts", "show", "last", "--json"]).json());
        assert_eq!(receipt["changes"]["made"], rounds + rounds.div_ceil(1000));
        assert_eq!(receipt["changes"]["removed"], 2);
        site.run(&["undo"]).succeeded();
        assert_eq!(tree(&site.workspace), first);
        let counts = format!(
            "{} changes in {ran:.1?}, undone; descriptors {early}, then {late}",
            rounds * 10
        );
        report(site, site.namespaces, began, &counts);
    });
}

#[test]
fn with_no_descriptors_left_a_change_fails_or_can_be_undone() {
    let program = r#"rest(); $n = grep { $_ } open(F, ">", "d/a"), unlink("d/b"), rename("d/c", "d/e"),
        link("d/f", "d/g") && open(F, ">", "d/g"), mkdir("d/h"); close F; $n += 9 if open F, ">>", "pinfold.yaml"; rest($n);
        open F, ">", "d/later" or die $!"#;
    each_backend(|site| {
        site.contract("tasks: {}");
        ["a", "b", "c", "e", "f"].iter().for_each(|name| _ = site.file(format!("d/{name}"), name));
        let (first, mut made) = (tree(&site.workspace), Vec::new());
        while made.last() != Some(&5) {
            assert!(made.len() < 32, "calls that succeeded, by descriptors to spare: {made:?}");
            let mut run = Paused::start(site, program);
            run.said();
            run.ration(site, Some(made.len()));
            run.resume();
            let said = run.said().map_or(0, |count| count.parse().unwrap());
            made.push(if run.recovers(site) { said } else { 0 });
            site.run(&["undo", "last"]).succeeded();
            assert_eq!(tree(&site.workspace), first, "{made:?}");
        }
        assert_eq!(made[0], 0);
    });
}

#[test]
fn on_a_full_disk_the_run_is_recorded_and_undo_names_what_it_cannot_put_back() {
    each_stand(|stand| {
        let (site, old) = (stand.site, "1".repeat(30_000));
        let names = Vec::from_iter((0..60).map(|number| format!("d/{number}")));
        let is_back = |name: &&String| site.read(name) == old;
        let (steps, began) = (count(2, 24), Instant::now());
        stand.take_runs();
        for step in 0..steps {
            names.iter().for_each(|name| _ = site.file(name, &old));
            stand.mount(&format!("-t tmpfs -o mode=1777,size={}k disk", 256 + 2048 * step / steps));
            stand
                .shell("pinfold exec -- sh -c 'for f in d/*; do echo new >$f; done; sh task'")
                .succeeded()
                .says("was not kept");
            assert_eq!(stand.take_runs(), 1);
            assert_eq!(stand.receipts()[0]["changes"]["changed"], names.len());
            let left = stand.shell("pinfold undo --json").exits(1).json()["left"].take();
            assert_eq!(
                names.iter().filter(is_back).count() + left.as_array().unwrap().len(),
                names.len()
            );
        }

        // The log itself fills this one, so the last changes are in no journal.
        stand.mount("-t tmpfs -o mode=1777,size=256k disk");
        let long = "x".repeat(200);
        let fill =
            format!("perl -e 'mkdir q({long}) and rmdir q({long}) for 1 .. 1000; unlink q(d/0)'");
        let filled = stand.shell(&format!("pinfold exec -- {fill}"));
        filled.succeeded().says("Not every change was recorded");
        assert_eq!(stand.receipts()[0]["changes"]["removed"], 1);
        stand.shell("pinfold receipts verify").succeeded();
        stand.shell("pinfold undo").exits(1).says("those changes stay");
        stand.assert_idle();
        report(site, stand.namespaces, began, &format!("{} sizes of disk", steps + 1));
    });
}
