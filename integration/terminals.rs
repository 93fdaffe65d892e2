//! Tasks on a real terminal, and on the other things that a standard stream can be.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, User, binary, each_backend, each_user, eventually, is_root};
use crate::tmux::Tmux;

const ECHO: &str = "echo ready; while read line; do echo \"got $line\"; done";
/// Outside a subshell dash starts `sleep` by `vfork`, and cannot stop if that child stops first.
const WAIT: &str = "echo ready >&2; until [ -e go ]; do (sleep 0.02); done; echo went";

fn with_script<'a>(site: &'a Fixture, script: &str) -> Tmux<'a> {
    Tmux::open(site.file("task", script))
}

fn drive_bash(site: &Fixture, flag: &str) {
    let tmux = with_script(site, ECHO);
    tmux.enter(&format!("pinfold exec {flag} -- env 'PS1=inner$ ' bash --norc")).at("inner$");
    tmux.enter("sh task").at("ready").press("C-z").shows("Stopped").at("inner$");
    tmux.enter("fg").at("sh task").enter("one").shows("got one");
    tmux.press("C-c").at("inner$").enter("echo status=$? >/dev/tty").shows("status=130");
    tmux.enter("sh -c 'trap \"stty size; kill \\$!\" WINCH; sleep 600 & echo sized; wait'");
    tmux.at("sized").call(&["resize-window", "-x", "91", "-y", "47"]);
    tmux.shows("47 91").at("inner$").enter("exit 7").ended_with(7);
}

#[test]
fn an_interactive_bash_has_job_control_and_follows_the_window() {
    each_user(|site| drive_bash(site, ""));
    drive_bash(&Fixture::new(), "--unconfined");
    without_namespaces(|| each_user(|site| drive_bash(site, "")));
}

#[test]
fn a_plain_task_is_suspended_resumed_and_interrupted() {
    for flag in ["", "--unconfined"] {
        let site = Fixture::new();
        let tmux = with_script(&site, ECHO);
        tmux.enter(&format!("pinfold exec {flag} -- sh task")).at("ready");
        for word in ["one", "two"] {
            tmux.press("C-z")
                .at("outer$")
                .resume(&format!("pinfold exec {flag} -- sh task").replace("  ", " "));
            tmux.enter(word).shows(&format!("{word}\ngot {word}"));
        }
        tmux.press("C-c").ended_with(130);
    }
}

#[test]
fn a_task_runs_on_in_the_background_and_leaves_the_keyboard_to_the_shell() {
    let site = Fixture::new();
    let tmux = with_script(&site, &format!("{WAIT}; read line; echo \"got $line\""));
    tmux.enter("pinfold exec -- sh task").at("ready").press("C-z").shows("Stopped").at("outer$");
    tmux.enter("bg; touch go").shows("went").enter("echo $((6 * 7))").shows("42").at("outer$");
    tmux.enter("fg").at("pinfold exec -- sh task").enter("one").shows("got one").ended_with(0);
}

#[test]
fn a_pager_keeps_the_keyboard_and_the_whole_pipeline_is_suspended_once() {
    let site = Fixture::new();
    let tmux = with_script(&site, "seq 200; until [ -e go ]; do sleep 0.02; done; touch went");
    tmux.enter("pinfold exec -- sh task | less").at(":").press("Space").shows("\n100\n");
    tmux.press("C-z").shows("Stopped").at("outer$").enter("touch go; fg").shows("\n100\n");
    eventually("the task went on", || site.has("went"));
    tmux.press("G").shows("(END)").press("q").ended_with(0);
}

#[test]
fn in_a_pipeline_lines_are_echoed_once_and_passwords_not_at_all() {
    let site = Fixture::new();
    let tmux = Tmux::open(site.file(
        "ask.py",
        "import getpass, sys\nprint('name:', file=sys.stderr)\nname = input()\n\
         password = getpass.getpass('password:')\nprint('more:', file=sys.stderr)\n\
         print(name.upper(), password.upper(), sys.stdin.read().upper())",
    ));
    tmux.enter("pinfold exec -- python3 ask.py | cat").at("name:").enter("ada").at("password:");
    // `getpass` ends by discarding what was typed ahead.
    tmux.enter("hidden").at("more:").enter("rest").press("C-d").shows("ADA HIDDEN REST");
    let screen = tmux.screen();
    assert_eq!(
        (screen.matches("ada").count(), screen.matches("hidden").count()),
        (1, 0),
        "{screen}"
    );
}

#[test]
fn a_task_that_reads_a_pipe_still_has_dev_tty() {
    let site = Fixture::new();
    let tmux = with_script(&site, "printf sure? >/dev/tty; read a </dev/tty; echo \"$a, $(cat)\"");
    tmux.enter("echo piped | pinfold exec -- sh task").at("sure?").enter("yes").shows("yes, piped");
    tmux.ended_with(0).enter("seq 200 | pinfold exec -- less").at(":");
    tmux.press("G").shows("(END)").press("q").ended_with(0);
}

#[test]
fn ctrl_c_also_stops_the_script_that_started_pinfold() {
    let site = Fixture::new();
    let tmux = with_script(&site, WAIT);
    tmux.enter("sh -c 'pinfold exec -- sh task; touch continued'").at("ready").press("C-c");
    tmux.shows("exit 130").press("Enter").at("outer$");
    assert!(!site.has("continued"));
}

#[test]
fn the_task_sees_a_terminal_of_its_own_with_colour_and_can_open_more() {
    each_backend(|site| {
        let pty = "import os; a, b = os.openpty(); os.write(b, b'pty'); print(os.read(a, 3))";
        let tmux =
            with_script(site, &format!("ls -d --color=auto /usr; python3 -c \"{pty}\"; tty"));
        tmux.enter("pinfold exec -- sh task").shows(if site.namespaces {
            "b'pty'\n/dev/pts/0\n"
        } else {
            "b'pty'\n/dev/pts/"
        });
        assert!(tmux.call(&["capture-pane", "-p", "-e"]).contains("\x1b[34m/usr"));
    });
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    let site = Fixture::new();
    site.contract("tasks: {slow: {run: sh task sleep 600, sandbox: {limits: {timeout: 500ms}}}}");
    let tmux =
        with_script(&site, r#"stty raw -echo; printf '\033[?1049;1000h\033[?25l'; exec "$@""#);
    let modes = || tmux.call(&["display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}"]);
    // The wrapper reads the settings before bash can repair them.
    site.file("around", "stty -g >before; \"$@\"; code=$?; stty -g >after; exit $code");
    let ends = |code| {
        tmux.ended_with(code);
        assert_eq!((site.read("after"), modes()), (site.read("before"), "001\n".into()), "{code}");
    };
    for (command, code) in [
        ("exec -- sh task true", 0),
        ("exec -- sh task sh -c 'kill -KILL $$'", 137),
        ("exec -- missing", 127),
        ("run slow", 124),
    ] {
        tmux.enter(&format!("sh around pinfold {command}"));
        ends(code);
    }
    for (signal, code) in [("TERM", 143), ("HUP", 129)] {
        tmux.enter("sh around sh -c 'echo $$ >pid; exec pinfold exec -- sh task sleep 600'");
        eventually("the task has changed the modes", || modes() == "110\n");
        site.unconfined(&format!("kill -{signal} $(cat pid)")).succeeded();
        ends(code);
    }
}

#[test]
fn a_task_cannot_type_into_the_users_terminal() {
    each_backend(|site| {
        // Newer kernels let only root type, so only root has a control.
        if is_root() && site.user == User::Ordinary {
            return;
        }
        let typing = "import fcntl, termios\nfor key in b'touch typed\\n':\n    \
                  fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))";
        let tmux = Tmux::open(site.file("type.py", typing));
        tmux.enter("pinfold exec -- python3 type.py").shows("PermissionError").ended_with(1);
        assert!(!site.has("typed"));
        tmux.enter("python3 type.py");
        eventually("the control types", || site.has("typed"));
    });
}

#[test]
fn answers_to_a_tasks_questions_reach_the_task_and_never_the_shell() {
    let site = Fixture::new();
    let tmux = with_script(&site, r"printf '\033[5n\033[6n\033[c' >&2");
    // Collects what is left for the shell, up to the answer to a question of its own.
    site.file(
        "left",
        "stty -echo -icanon; eval \"$1\"; printf '\\033[>c'; read -r -d '>' left; read -r -d c\n\
         stty sane; echo \"left $((${#left} - 2)).\"",
    );
    for (command, is_clean) in [
        ("sh task", false),
        ("pinfold exec -- sh task", true),
        ("pinfold exec -- sh task | cat", true),
        ("set -m; pinfold exec -- sh task & wait", true),
    ] {
        tmux.enter(&format!("bash left '{command}'")).shows(".\nouter$");
        assert_eq!(tmux.screen().contains("left 0."), is_clean, "{}", tmux.screen());
        tmux.ended_with(0);
    }
    site.file("ask", r"stty -echo -icanon; printf '\033[5n'; read -r -d n a; echo got${a#??}.");
    tmux.enter("pinfold exec -- bash ask").shows("got0.");
}

#[test]
fn a_file_as_input_is_left_where_the_task_stopped_reading() {
    let site = Fixture::new();
    site.file("lines", "one\ntwo\n").link("pinfold", binary());
    let script = "{ ./pinfold exec -- sh -c 'read line; echo task $line'; cat; } <lines";
    site.unconfined(script).succeeded().prints("task one\ntwo\n");
}

#[test]
fn closed_streams_read_as_empty_and_take_anything() {
    let site = Fixture::new();
    site.link("pinfold", binary());
    site.unconfined("./pinfold exec -- wc -c <&-").succeeded().prints("0\n");
    site.unconfined("./pinfold exec -- sh -c 'echo a && echo b >&2' >&- 2>&-").succeeded();
}

#[test]
fn a_socket_carries_bytes_unchanged_both_ways() {
    let site = Fixture::new();
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let (input, output) = (OwnedFd::from(theirs.try_clone().unwrap()), OwnedFd::from(theirs));
    let mut child =
        site.pinfold(&["exec", "--", "cat"]).stdin(input).stdout(output).spawn().unwrap();
    let (sent, mut received) = (b"\x1b[6n\r\n\xff\0", Vec::new());
    ours.write_all(sent).and_then(|()| ours.shutdown(std::net::Shutdown::Write)).unwrap();
    ours.read_to_end(&mut received).unwrap();
    assert_eq!((&received[..], child.wait().unwrap().code()), (&sent[..], Some(0)));
}

#[test]
fn a_signal_ends_the_run_while_nobody_reads_its_output() {
    let site = Fixture::new();
    let (unread, theirs) = UnixStream::pair().unwrap();
    let mut child = site
        .pinfold(&["exec", "--", "yes"])
        .stdout(OwnedFd::from(theirs))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually("output waits", || rustix::io::ioctl_fionread(&unread).unwrap() > 1 << 16);
    site.command("sh").args(["-c", &format!("kill {}", child.id())]).ran().succeeded();
    eventually("the run ends", || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(143));
}
