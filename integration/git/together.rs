//! Tasks and a person in one checkout.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use super::{committing, inside, outside, repository};
use crate::harness::{Fixture, Run, User, binary, each_backend, eventually, is_root};

#[test]
fn each_side_sees_what_the_other_has_staged_and_committed() {
    each_backend(|site| {
        repository(site);
        let script = "echo fix > a && git commit -qam inside && touch theirs && git add theirs && touch sub/ready
            until [ -e sub/go ]; do sleep 0.01; done; git commit -qm last && git branch --show-current";
        std::thread::scope(|scope| {
            let task = scope.spawn(|| committing(site, script));
            eventually("the task staged", || site.has("sub/ready"));
            let meanwhile = "git switch -qc side && touch ours && git add ours && git commit -qm outside \
                && git gc -q && touch staged && git add staged; touch sub/go";
            outside(site, meanwhile);
            task.join().unwrap().succeeded().prints("side\n");
        });
        let wanted = "last\n\nstaged\noutside\n\nours\ntheirs\ninside\n\na\n";
        assert_eq!(outside(site, "git log -3 --name-only --format=%s"), wanted);
    });
}

#[test]
fn no_ref_goes_back_or_missing_while_git_outside_packs_them() {
    const READER: &str = r#"touch sub/ready; last=0
        until [ -e sub/done ]; do
            for name in main topic/deep origin/main v1; do
                now=$(git log -1 --format=%s $name --) || exit
                [ $name != main ] || { [ $now -ge $last ] || exit 1; last=$now; }
            done
        done; git log -1 --format=%s"#;
    const PACKER: &str = "for n in $(seq 40); do git commit -q --allow-empty -m $n
        for ref in heads/topic/deep remotes/origin/main tags/v1; do git update-ref refs/$ref HEAD; done
        sleep 0.01; git pack-refs --all; done; touch sub/done";
    each_backend(|site| {
        repository(site);
        let refs = "git commit -q --allow-empty -m 0 && git branch topic/deep && git tag v1 \
            && git update-ref refs/remotes/origin/main HEAD";
        outside(site, refs);
        std::thread::scope(|scope| {
            let readers = ["read", "commit"]
                .map(|git| scope.spawn(move || inside(site, &site.workspace, git, READER)));
            eventually("a reader started", || site.has("sub/ready"));
            outside(site, PACKER);
            readers.into_iter().for_each(|it| _ = it.join().unwrap().succeeded().prints("40\n"));
        });
    });
}

#[test]
fn a_ref_that_is_written_in_place_reads_back_at_once() {
    each_backend(|site| {
        repository(site);
        let script =
            "id=$(git rev-parse HEAD); for n in $(seq 50); do echo $id > .git/refs/heads/p$n
            read back < .git/refs/heads/p$n; [ \"$back\" = $id ] || exit 1; done";
        site.run(&["exec", "--write", ".git", "--", "sh", "-c", script]).succeeded();
    });
}

#[test]
fn root_lends_a_task_no_ref_that_its_user_cannot_read() {
    if !is_root() {
        return;
    }
    let site = Fixture::of(User::Ordinary);
    repository(&site);
    let path = site.path(".git/refs/heads/roots");
    std::fs::write(&path, "private").unwrap();
    let read = |mode| {
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(mode)).unwrap();
        let mut as_root = std::process::Command::new(binary());
        as_root.env_clear().env("HOME", &site.outside).current_dir(&site.workspace);
        as_root.args(["exec", "--", "/bin/cat", ".git/refs/heads/roots"]).ran()
    };
    read(0o644).succeeded().prints("private");
    read(0o600).task_failed().prints("");
}

/// One round of the worker `$1`. Workers share an index, so each stages and commits under a lock,
/// as they would have to with no sandbox. Nothing orders them with `git gc`.
const ROUND: &str = r#"
    exec 9< sub/b; flock 9
    retry() { for try in $(seq 200); do "$@" && return; sleep 0.05; done; exit 1; }
    name=$1-$2
    if [ $(($2 % 3)) = 0 ]; then retry git switch -q $(echo main one two | cut -d' ' -f$(($2 / 3 % 3 + 1))); fi
    echo $name > sub/$name
    retry git add sub/$name
    retry git commit -qm $name
    flock -u 9
    if [ $(($2 % 4)) = 0 ]; then git gc -q 2> /dev/null || true; fi
"#;

/// `PINFOLD_GIT_SECONDS=60` makes it a minute on each backend, as each user.
#[test]
fn three_sandboxes_and_a_person_commit_switch_and_collect_garbage() {
    let seconds = std::env::var("PINFOLD_GIT_SECONDS").map_or(2, |text| text.parse().unwrap());
    each_backend(|site| {
        repository(site);
        site.file("round.sh", ROUND).file(".github/workflows/ci.yml", "");
        outside(
            site,
            "git add . && git commit -qm round && git tag start && git branch one && git branch two",
        );
        let end = Instant::now() + Duration::from_secs(seconds);
        let rounds: usize = std::thread::scope(|scope| {
            let workers =
                ["outside", "a", "b", "c"].map(|name| scope.spawn(move || work(site, name, end)));
            workers.into_iter().map(|worker| worker.join().unwrap()).sum()
        });
        let log = outside(site, "git log --branches --not start --format=%s --name-status");
        let lines: Vec<_> = log.lines().filter(|line| !line.is_empty()).collect();
        for commit in lines.chunks(2) {
            assert_eq!(commit[1], format!("A\tsub/{}", commit[0]));
        }
        assert_eq!(lines.len(), 2 * rounds);
        site.unconfined("git fsck --no-dangling && git status -s")
            .succeeded()
            .prints("")
            .never_says("error");
        eprintln!("{rounds} commits");
    });
}

/// Returns how many commits it made. A sandbox lasts for several, while the others go on.
fn work(site: &Fixture, name: &str, end: Instant) -> usize {
    let mut rounds = 0;
    while rounds == 0 || Instant::now() < end {
        let script = format!(
            "for n in $(seq {} {}); do sh round.sh {name} $n || exit; done",
            rounds + 1,
            rounds + 6
        );
        if name == "outside" { site.unconfined(&script) } else { committing(site, &script) }
            .succeeded();
        rounds += 6;
    }
    rounds
}
