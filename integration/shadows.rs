//! Shadow directories: what a task sees of a directory with secrets while someone changes it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::harness::{
    Fixture, Run, RunResult, User, binary, each_backend, each_user, eventually, is_root,
    lacks_namespaces,
};

/// For a task's shell script: `step` lets the test make its next change, `until_ COMMAND` waits.
const SHELL: &str = "set -e; n=0\n\
    until_() { for _ in $(seq 6000); do \"$@\" 2>/dev/null && return; sleep .01; done; echo never: \"$@\"; exit 1; }\n\
    step() { n=$((n+1)); : >\"$top/signals/up$n\"; until_ test -e \"$top/signals/go$n\"; }\n\
    top=$PWD\n";

/// Runs `task` confined, and each of `outside` unconfined when the task reaches its next `step`.
pub fn beside(site: &Fixture, task: &str, outside: &[&str]) -> RunResult {
    let command = site.pinfold(&["exec", "--", "sh", "-c", &format!("{SHELL}{task}")]);
    beside_command(site, command, outside)
}

fn beside_command(site: &Fixture, mut command: Command, outside: &[&str]) -> RunResult {
    let _ = fs::remove_dir_all(site.path("signals"));
    site.dir("signals");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for (number, script) in (1..).zip(outside) {
        eventually("the task takes its step", || {
            site.has(format!("signals/up{number}")) || child.try_wait().unwrap().is_some()
        });
        let done = site.unconfined(script);
        site.file(format!("signals/go{number}"), "");
        done.succeeded();
    }
    child.wait_with_output().unwrap().into()
}

/// Runs `body` over and over in the background for the length of one step, and then `last`.
fn looping(site: &Fixture, first: &str, body: &str, last: &str) -> &'static str {
    let body = body.replace('\n', "\n    ");
    let script = format!(
        "import os\n{first}\nopen('signals/up1', 'w').close()\nover = False\n\
         while not over:\n    over = os.path.exists('signals/go1')\n    {body}\n{last}\n"
    );
    site.file("tools/loop.py", script);
    "python3 tools/loop.py"
}

/// `names` as a listing has them. Only a shadow directory can leave the hidden `.env` out.
fn listed(site: &Fixture, between: char, names: &str) -> String {
    if site.namespaces { names.into() } else { format!(".env{between}{names}") }
}

/// The `view` directory of each skeleton.
fn skeletons(site: &Fixture) -> Vec<PathBuf> {
    let slots = fs::read_dir(site.home.join(".local/state/pinfold/shadows-1")).unwrap();
    slots.map(|slot| slot.unwrap().path().join("view")).collect()
}

#[test]
fn a_secret_that_is_saved_or_added_outside_is_never_read() {
    each_backend(|site| {
        site.file("notes", "nothing\n").unconfined("git init -q").succeeded();
        let body = "for top in '.', '.git':\n  for name in os.listdir(top):\n    \
                    try: text = open(f'{top}/{name}', 'rb').read()\n    except OSError: continue\n    \
                    if b'FAKE' in text: seen.add(name)";
        let task = looping(site, "seen = set()", body, "print(*sorted(seen))");
        let saves = "set -e; for i in $(seq 40); do\n\
             echo KEY=FAKE$i >.env; echo //h.test/:_authToken=FAKE$i >>.npmrc\n\
             git config remote.origin.url https://u:FAKE$i@h.test/r.git\n\
             sed -i s/FAKE/FAKEx/ .env .npmrc .git/config\n\
             [ $((i % 8)) != 0 ] || rm .env .npmrc; sleep .01; done\n\
             echo FAKE >>notes";
        beside(site, task, &[saves]).succeeded().prints("notes\n");
    });
}

#[test]
fn the_first_secret_of_a_subfolder_is_hidden_while_the_task_runs() {
    each_backend(|site| {
        site.file("app/web/main.js", "");
        let task = "cd app/web; gone() { ! cat \"$@\" 2>/dev/null | grep -q FAKE; }\n\
             step; until_ gone .env .npmrc ../../app/web/.env ../new/.env\n\
            until_ test -e notes; until_ grep -q fund .npmrc; cat notes .npmrc\n\
             step; until_ gone .env";
        let first = "cd app; mkdir new; echo KEY=FAKE | tee web/.env >new/.env; echo FAKE >web/notes\n\
             printf 'fund=false\\n//h.test/:_authToken=FAKE\\n' >web/.npmrc";
        beside(site, task, &[first, "sed -i s/KEY/NEW/ app/web/.env"])
            .succeeded()
            .prints("FAKE\nfund=false\n");
        assert_eq!(site.read("app/web/.env"), "NEW=FAKE\n");
    });
}

#[test]
fn a_replaced_file_is_never_absent_or_empty() {
    each_backend(|site| {
        site.file("version", "0\n").file(".env", "KEY=FAKE\n").dir("drafts");
        let body = "seen.add(int(open('version').read()))";
        let wait = "while open('version').read() != '1500\\n': pass\nprint(len(seen) > 1)";
        let saves = "python3 -c \"import os, time\nfor i in range(1, 1501):\n \
                     open('drafts/new', 'w').write(f'{i}\\n'); os.rename('drafts/new', 'version'); time.sleep(.0003)\"";
        beside(site, looping(site, "seen = set()", body, wait), &[saves])
            .succeeded()
            .prints("True\n");
    });
}

#[test]
fn entries_come_change_and_go_as_on_the_host() {
    each_backend(|site| {
        site.file(".env", "KEY=FAKE\n").file("saved", "old\n").file("gone/x", "").file("turns", "");
        site.link("link", "saved");
        let task = "cat link; step\n\
             until_ test -e last; until_ test -e added; until_ test -p pipe; until_ grep -q new saved\n\
             cat added link turns/x; ls -A | xargs; find . -maxdepth 1 -type l; stat -c %a .";
        let changes = "sed -i s/old/new/ saved; echo added >added; rm -r gone turns; mkfifo pipe\n\
             mkdir turns; echo inner >turns/x; ln -sfn saved link2; mv link2 link; chmod 750 .; mkdir last";
        let all = listed(site, ' ', "added last link pipe saved signals turns");
        beside(site, task, &[changes])
            .succeeded()
            .prints(&format!("old\nadded\nnew\ninner\n{all}\n./link\n750\n"));
    });
}

#[test]
fn a_process_keeps_its_directory_when_that_is_renamed() {
    each_backend(|site| {
        site.file(".env", "KEY=FAKE\n").file("one/deep/file", "first\n").file("other/file", "");
        let task = "at() { test \"$(env pwd -P)\" = \"$top/$1\"; }\n\
             cd one/deep; step; until_ at two/deep; cat file ../../two/deep/file\n\
             step; until_ at other/deep; until_ test -e \"$top/two/file\"; ls ../..";
        let exchange = "python3 -c \"import ctypes; exit(ctypes.CDLL(None).renameat2(-100, b'two', -100, b'other', 2))\"";
        beside(site, task, &["mv one two", exchange])
            .succeeded()
            .prints("first\nfirst\nother\nsignals\ntwo\n");
    });
}

#[test]
fn no_path_leads_to_the_real_directory() {
    each_user(|site| {
        site.file(".env", "KEY=FAKE\n").file("plain", "FAKE but permitted\n");
        site.dir("src/lifted").dir("sunk");
        let task = "exec 7<src/lifted 8<sunk 9<.; step; until_ test -d lifted; until_ test ! -e sunk; sleep 1.2\n\
             for from in . src /proc/self/cwd /proc/self/fd/[789] /proc/1/cwd /proc/1/fd/* /.pinfold/*; do\n\
             for up in . .. ../.. ../work; do cat $from/$up/.env $from/$up/plain 2>/dev/null || :; done; done | sort -u";
        beside(site, task, &["mv src/lifted .; mv sunk src"])
            .succeeded()
            .prints("FAKE but permitted\n");
    });
}

#[test]
fn a_watcher_of_the_root_hears_of_changes() {
    if lacks_namespaces("inotify names the hidden files of a real directory") {
        return;
    }
    each_user(|site| {
        site.file(".env", "KEY=FAKE\n").file("written", "").file("saved", "old").file("gone", "");
        site.file(
            "tools/watch.py",
            "import ctypes, os, signal, struct\nsignal.alarm(60)\nlibc = ctypes.CDLL(None)\n\
             fd = libc.inotify_init(); libc.inotify_add_watch(fd, b'.', 0x3ca)\n\
             open('signals/up1', 'w').close()\n\
             wanted = {(b'written', 2), (b'written', 8), (b'saved', 0x180), (b'added', 0x180), (b'gone', 0x240)}\n\
             while wanted:\n  data = os.read(fd, 4096)\n  while data:\n    \
             _, mask, _, size = struct.unpack_from('iIII', data)\n    \
             name, data = data[16:16 + size].rstrip(b'\\0'), data[16 + size:]\n    \
             assert name in (b'written', b'saved', b'added', b'gone'), name\n    \
             wanted = {it for it in wanted if not (it[0] == name and it[1] & mask)}\n\
             print(open('saved').read())\n",
        );
        let changes = "echo KEY=FAKE2 >.env; echo x >>written; printf new >tools/new; mv tools/new saved; touch added; rm gone";
        beside(site, "python3 tools/watch.py", &[changes]).succeeded().prints("new\n");
    });
}

#[test]
fn the_workspace_looks_like_one_file_system() {
    each_backend(|site| {
        site.file(".env", "KEY=FAKE\n").file("src/deep/file", "").link("link", "src");
        site.unconfined("git init -q; chmod 751 .; touch -d 2020-02-02 .").succeeded();
        let script = "find . -xdev ! -name .env ! -path './.git/*' -printf '%p %y %D %m\\n' | sort\n\
                      stat -c %Y . .git link; tar c --one-file-system src .git/refs | tar t | sort\n\
                      cd src/deep && git rev-parse --show-toplevel";
        let outside = site.unconfined(script).succeeded().says("./src/deep/file f");
        site.confined(script).succeeded().prints(&outside.stdout);
    });
}

#[test]
fn a_file_under_a_hidden_name_is_the_tasks_own_until_it_ends() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    each_user(|site| {
        site.file(".env", "KEY=FAKE\n").file(".env.example", "KEY=mine\n");
        let task =
            "[ -f .env ] || cp .env.example .env; step; until_ test -d later; : >made; cat .env";
        beside(site, task, &["sed -i s/FAKE/FAKE2/ .env; mkdir later"])
            .succeeded()
            .prints("KEY=mine\n");
        assert_eq!(site.read(".env"), "KEY=FAKE2\n");
        assert!(
            skeletons(site)
                .iter()
                .all(|view| view.join("later").exists() && !view.join(".env").exists())
        );
    });
}

#[test]
fn a_skeleton_is_reused_and_shows_nothing_that_a_killed_run_left() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    each_user(|site| {
        site.file("kept", "real\n").file("dropped", "").file("turns", "");
        site.confined("true").succeeded();
        let [view] = &skeletons(site)[..] else { panic!("one skeleton") };
        let born = || view.join("kept").metadata().map(|it| (it.ino(), it.created().ok())).unwrap();
        let before = born();
        site.file(view.join(".env"), "left").file(view.join("stray/file"), "left");
        site.file(view.join("kept"), "left");
        fs::rename(view.with_file_name("stage"), view.join(".pinfold-stage")).unwrap();
        site.unconfined("rm dropped turns; mkdir turns").succeeded();
        let look = || site.confined("ls -AF; cat kept").succeeded().prints("kept\nturns/\nreal\n");
        look();
        let rebuilt = born();
        site.file(view.join(".env"), "left");
        look();
        assert!(rebuilt != before && born() == rebuilt);

        let second = format!("{} exec -- cat kept", binary().display());
        beside(site, "step; cat kept", &[&second]).succeeded().prints("real\n");
        assert_eq!(skeletons(site).len(), 2);
        site.run(&["cache", "clear"]).succeeded();
        assert_eq!(skeletons(site).len(), 0);
    });
}

#[test]
fn a_flood_of_events_loses_no_change() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    let site = Fixture::new();
    site.file(".env", "KEY=FAKE\n").file("a", "").file("b", "").file("saved", "old\n");
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let script = format!("{SHELL}: >early; step; until_ grep -q new saved; ls -A | xargs");
    // The supervisor reads no events while it is stopped.
    let mut command = site.command("sh");
    command.args(["-c", "echo $$ >../outside/pid; exec \"$0\" exec -- sh -c \"$1\""]);
    command.arg(binary()).arg(script);
    let flood = format!(
        "pid=$(cat ../outside/pid); kill -STOP $pid\n\
         for i in $(seq {}); do echo >&3; echo >&4; done 3>a 4>b\n\
         sed -i s/old/new/ saved .env; rm a; kill -CONT $pid",
        queue.trim()
    );
    beside_command(&site, command, &[&flood]).succeeded().prints("b early saved signals\n");
}

#[test]
fn changes_arrive_with_no_inotify_to_be_had() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    for limit in ["instances", "watches"] {
        let site = Fixture::new();
        site.file(".env", "KEY=FAKE\n").file("saved", "old\n").file("one/file", "");
        let script = format!(
            "{SHELL}cd one; step; until_ grep -q new $top/saved; until_ test -e ../added; : >../own; ls -A .. | xargs"
        );
        // The limit is that of a user namespace made for this test.
        let mut command = site.command("unshare");
        command.args(["--map-root-user", "sh", "-c"]);
        command.arg(format!(
            "echo 0 >/proc/sys/user/max_inotify_{limit} && exec \"$0\" exec -- sh -c \"$1\""
        ));
        command.arg(binary()).arg(script);
        let changes = "mv one two; sed -i s/old/new/ saved .env; touch added";
        beside_command(&site, command, &[changes])
            .succeeded()
            .prints("added own saved signals two\n");
    }
}

#[test]
fn root_keeps_the_view_current_for_the_workspaces_owner() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    if !is_root() {
        return;
    }
    let (site, roots) = (Fixture::of(User::Ordinary), Fixture::of(User::Root));
    site.file(".env", "KEY=FAKE\n").file("saved", "old\n");
    let script = format!(
        "{SHELL}step; until_ grep -q new saved; until_ git status --short saved; echo own >.env; cat .env; : >made; ls made"
    );
    let mut command = roots.pinfold(&["exec", "--", "sh", "-c", &script]);
    command.current_dir(&site.workspace);
    let changes = "sed -i s/old/new/ saved; git init -q";
    beside_command(&site, command, &[changes]).succeeded().prints("?? saved\nown\nmade\n");
    assert_eq!(site.read(".env"), "KEY=FAKE\n");
}

#[test]
fn a_skeleton_is_on_the_workspaces_file_system_and_out_of_every_tasks_reach() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    let site = Fixture::new();
    let far = Fixture::under("/dev/shm".as_ref(), User::Ordinary);
    let run = |args: &[&str]| site.pinfold(args).env("XDG_STATE_HOME", &far.home).ran().succeeded();
    site.file("src/file", "").file(site.home.join(".cache/other"), "");
    run(&["exec", "--", "find", ".", "-xdev", "-type", "f"]).prints("./src/file\n");
    let find = "find ~/.cache -name other -o -name view";
    site.unconfined(find).says("/view");
    run(&["exec", "--read", "~/.cache", "--", "sh", "-c", find]).says("/other").never_says("/view");
}

#[test]
fn an_open_file_keeps_its_path_when_it_is_renamed() {
    each_backend(|site| {
        site.file("one", "first\n").file("other", "second\n");
        let task = "exec 7<one; mv one two; mv two other; cat other; chmod 600 /dev/fd/7\n\
                    basename \"$(readlink /dev/fd/7)\"; ls; stat -c %a other";
        site.confined(task).succeeded().prints("first\nother\nother\n600\n");
    });
}

#[test]
fn too_many_entries_are_refused() {
    if lacks_namespaces("a shadow directory is made of mounts") {
        return;
    }
    let site = Fixture::new();
    site.file("src/0", "").confined("true").succeeded();
    for number in 0..50_001 {
        fs::hard_link(site.path("src/0"), site.path(number.to_string())).unwrap();
    }
    site.confined("true").exits(125).says("more than 50000 entries").says("subfolder");
}

#[test]
fn a_renamed_directory_keeps_its_secret_hidden() {
    each_backend(|site| {
        site.file("pkg/.env", "KEY=FAKE\n").file("pkg/plain", "seen\n");
        let task =
            "step; until_ test -e renamed/added; ls -A renamed; cat renamed/* renamed/.env || :";
        let changes = "mv pkg renamed; sed -i s/FAKE/FAKE2/ renamed/.env; touch renamed/added";
        beside(site, task, &[changes]).succeeded().prints(&listed(
            site,
            '\n',
            "added\nplain\nseen\n",
        ));
    });
}

#[test]
fn a_repository_that_is_made_during_a_run_shows_no_credential() {
    each_backend(|site| {
        let task = "step; until_ grep -q h.test .git/config; grep -r FAKE .git || echo none";
        let changes = "git init -q; git remote add origin https://u:FAKE@h.test/r.git";
        beside(site, task, &[changes]).succeeded().prints("none\n");
        assert!(site.read(".git/config").contains("FAKE"));
    });
}

#[test]
fn a_program_that_starts_after_a_change_finds_it() {
    let site = Fixture::new();
    site.file("saved", "0\n");
    let task = ": >begun; while read -r number; do cat saved dir$number/file; done";
    let mut command = site.pinfold(&["exec", "--", "sh", "-ec", task]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut turn, mut seen) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    eventually("the task begins", || site.has("begun"));
    for number in 1..100 {
        site.file(format!("dir{number}/file"), "new\n").file("drafts/new", format!("{number}\n"));
        fs::rename(site.path("drafts/new"), site.path("saved")).unwrap();
        writeln!(turn, "{number}").unwrap();
        assert_eq!([(); 2].map(|()| seen.next().unwrap().unwrap()), [&number.to_string(), "new"]);
    }
    drop(turn);
    assert!(child.wait().unwrap().success());
}
