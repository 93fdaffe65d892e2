//! Everyday things that other sandboxes have broken.

use std::os::unix::fs::MetadataExt;

use crate::harness::{
    Fixture, ORDINARY_ID, Run, User, binary, both_backends, each_backend, each_user, is_root,
};

/// Runs a program's source, which must print `ok` and nothing else.
#[track_caller]
fn works(interpreter: &str, source: &str) {
    each_backend(|site| {
        site.file("program", source);
        site.confined(&format!("timeout 60 {interpreter} program")).succeeded().prints("ok\n");
    });
}

#[test]
fn a_task_has_the_cores_that_its_caller_has() {
    each_user(|site| {
        let script = "grep Cpus_allowed_list /proc/self/status";
        site.confined(script).succeeded().prints(&site.unconfined(script).succeeded().stdout);
    });
}

#[test]
fn asyncio_is_woken_by_a_slow_thread() {
    works(
        "python3",
        "import asyncio, time\nasyncio.run(asyncio.to_thread(time.sleep, 0.1)); print('ok')",
    );
}

#[test]
fn a_task_uses_its_own_unix_sockets() {
    let source = "import os, socket
for name in ['/tmp/' + os.urandom(8).hex(), 'in-workspace', os.path.expanduser('~/s'), '\\0abstract']:
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(name)
    socket.send_fds(client, [b'x'], [1])
    assert len(socket.recv_fds(server.accept()[0], 1, 1)[1]) == 1
print('ok')";
    works("python3", source);
}

#[test]
fn chromium_renders_a_page_from_the_loopback() {
    // Ubuntu has it only as a snap, which cannot start in a sandbox.
    if std::env::var_os("CI").is_none() && !std::path::Path::new("/usr/bin/chromium").exists() {
        return;
    }
    each_user(|site| {
        let source = "import http.server, subprocess, threading
server = http.server.ThreadingHTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
flags = '--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom'.split()
subprocess.run(['chromium', *flags, f'http://127.0.0.1:{server.server_port}/'], check=True, timeout=100)";
        site.file("browse.py", source).file("index.html", "<script>document.write(6 * 7)</script>");
        site.confined("python3 browse.py").succeeded().says("42");
    });
}

#[test]
fn threads_and_spawned_processes_start() {
    let source = "const { Worker } = require('worker_threads');
        new Worker('', { eval: true }).on('exit', () => process.stdout.write(
            require('child_process').execSync('cat', { input: 'ok\\n' })))";
    works("node", source);
}

#[test]
fn interfaces_can_be_listed() {
    works("node", "if (require('os').networkInterfaces().lo) console.log('ok')");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_runs_or_its_death_is_explained() {
    let site = Fixture::new();
    site.file("exit.s", ".globl _start\n_start: mov $1, %eax; xor %ebx, %ebx; int $0x80\n");
    site.unconfined("as --32 exit.s -o exit.o && ld -m elf_i386 exit.o -o exit").succeeded();
    // A kernel may have no 32-bit mode at all.
    let outside = site.unconfined("./exit").code;
    let ran = site.run(&["exec", "--", "./exit"]);
    if ran.code != outside {
        ran.says("32-bit");
    }
}

#[test]
fn python_pools_managers_and_shared_memory_work() {
    let source = "import multiprocessing as m, multiprocessing.shared_memory as shared
if __name__ == '__main__':
    for method in ['fork', 'spawn', 'forkserver']:
        with m.get_context(method).Pool(2) as pool: assert pool.map(abs, [-1, -2]) == [1, 2]
    with m.Manager() as manager: assert manager.dict(a=1)['a'] == 1
    shared.SharedMemory(create=True, size=4096).unlink()
    print('ok')";
    works("python3", source);
}

#[test]
fn renames_and_hard_links_cross_dirs_of_the_workspace() {
    each_user(|site| {
        site.file(".github/workflows/ci.yml", "").dir("target").dir("src");
        let source = "import os
open('src/f', 'w'); os.rename('src/f', 'target/f'); os.link('target/f', '.github/f'); os.rename('.github/f', 'g')";
        site.file("move.py", source).confined("python3 move.py").succeeded();
        site.contract("tasks: {t: {run: python3 move.py, sandbox: {write: [., target, src]}}}");
        site.unconfined("rm g target/f").succeeded();
        site.run(&["run", "t"]).succeeded();
    });
}

#[test]
fn files_are_saved_by_rename_in_the_workspace_and_in_home() {
    let source = "set -e; for f in file ~/.tool.json; do echo no > $f; sed -i s/no/ok/ $f; done
        git config --global a.b c; cmp file ~/.tool.json; cat file";
    works("sh", source);
}

#[test]
fn temporary_files_and_archives_work() {
    let source =
        "set -e; f=$(mktemp); d=$(mktemp -d); v=$(mktemp -p /dev/shm); echo ok > f; chmod 640 f
        tar cf $f --owner=7 f; tar xf $f -C $d; cp -a $d/f $v; cat $v";
    works("sh", source);
}

#[test]
fn no_placeholder_appears_in_the_workspace() {
    each_user(|site| {
        site.file("only", "").confined("ls -A").succeeded().prints("only\n");
        site.unconfined("ls -A").prints("only\n");
    });
}

#[test]
fn thousands_of_hidden_paths_hold() {
    let site = Fixture::new();
    let names: Vec<_> = (0..4000).map(|number| format!("keys/{number}.pem")).collect();
    for name in &names {
        site.file(name, "SECRET");
    }
    let task = "{run: cat keys/* keys/3999.pem, sandbox: {hide: [NAMES]}}"
        .replace("NAMES", &names.join(", "));
    site.file("keys/open", "open").contract(&format!("tasks: {{t: {task}}}"));
    site.run(&["run", "t"]).task_failed().prints("open");
}

#[test]
fn standard_streams_can_be_reopened_by_name() {
    let source = "set -e; echo > /dev/stderr; echo ok | cat /dev/stdin | diff - <(echo ok); echo ok > /dev/stdout";
    each_user(|site| {
        site.file("program", source);
        // The pipes and the file belong to the site's user, as they would in its own shell.
        let binary = crate::harness::binary().display();
        let script = format!(
            "{binary} exec -- bash program 2>&1 | cat; {binary} exec -- bash program > ~/log 2>&1; tail -n1 ~/log"
        );
        site.unconfined(&script).succeeded().prints("\nok\nok\n");
    });
}

#[test]
fn system_files_behind_links_are_readable() {
    let source = "import os, pwd, socket, ssl, time, zoneinfo
assert ssl.create_default_context().get_ca_certs(); zoneinfo.ZoneInfo('Europe/Oslo')
socket.getaddrinfo('localhost', 80); socket.getservbyname('https'); open('/etc/os-release')
assert pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME']
print('ok')";
    works("python3", source);
}

#[test]
fn programs_are_found_through_a_profile_of_links_into_a_store() {
    each_user(|site| {
        let [package, profile, current] =
            ["store/abc-hello", "store/def-profile", "current"].map(|at| site.outside.join(at));
        site.file(package.join("bin/hello"), "#!/bin/sh\necho ok").link(&current, &profile);
        site.link(profile.join("bin/hello"), package.join("bin/hello"));
        site.command("chmod").arg("+x").arg(package.join("bin/hello")).ran().succeeded();
        let mut command = site.pinfold(&["exec", "--", "hello"]);
        command.env("PATH", current.join("bin")).ran().succeeded().prints("ok\n");
    });
}

#[test]
fn a_workspace_on_another_file_system_works() {
    for parent in ["/tmp", "/dev/shm"] {
        let site = Fixture::under(parent.as_ref(), User::Ordinary);
        site.file("a/f", "ok").confined("mkdir b && mv a/f b && cat b/f").succeeded().prints("ok");
        assert!(site.has("b/f"));
    }
}

#[test]
fn a_task_opens_terminals_of_its_own() {
    let source = "import os, pty, termios
pid, fd = pty.fork()
if pid == 0: termios.tcgetattr(0); open('/dev/tty', 'w').write('ok'); os._exit(0)
print(os.read(fd, 2).decode())";
    works("python3", source);
}

#[test]
fn signals_that_the_caller_ignored_or_blocked_work_inside() {
    each_user(|site| {
        let binary = crate::harness::binary().display();
        let show = "grep -E 'Sig(Ign|Blk)' /proc/self/status";
        let ran = site.unconfined(&format!(
            "env --ignore-signal=PIPE,TERM --block-signal=USR1 {binary} exec -- {show}"
        ));
        ran.succeeded().prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    });
}

#[test]
fn runtimes_that_reserve_much_memory_run_under_a_limit() {
    each_user(|site| {
        site.file(
            "A.java",
            "class A { public static void main(String[] a) { System.out.println(\"ok\"); } }",
        );
        let limits = "ulimit -v; ulimit -n";
        let script =
            format!("java A.java && node -e 'new WebAssembly.Memory({{initial: 1}})' && {limits}");
        site.contract(&format!(
            "tasks:\n  t:\n    run: {script:?}\n    sandbox: {{limits: {{memory: 1GiB}}}}\n"
        ));
        site.run(&["run", "t"])
            .succeeded()
            .prints(&format!("ok\n{}", site.unconfined(limits).stdout));
    });
}

#[test]
fn a_server_on_port_zero_answers_twice_on_one_connection() {
    let source = "import http.client, http.server, threading
class Handler(http.server.SimpleHTTPRequestHandler): protocol_version = 'HTTP/1.1'
server = http.server.ThreadingHTTPServer(('localhost', 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = http.client.HTTPConnection('localhost', server.server_port); ports = set()
for _ in range(2):
    client.request('GET', '/program'); ports.add(client.sock.getsockname()); assert client.getresponse().read()
assert len(ports) == 1
print('ok')";
    works("python3", source);
}

#[test]
fn musl_makes_a_robust_mutex() {
    both_backends(|site| {
        let source = "#include <pthread.h>\nint main(void) { pthread_mutexattr_t a; pthread_mutexattr_init(&a);
            return pthread_mutexattr_setrobust(&a, PTHREAD_MUTEX_ROBUST); }";
        site.file("robust.c", source).unconfined("musl-gcc -static robust.c").succeeded();
        site.confined("./a.out").succeeded();
    });
}

#[test]
fn a_process_names_its_own_threads_and_no_others() {
    each_backend(|site| {
        let source = "import os, subprocess, threading
done = threading.Event(); other = threading.Thread(target=done.wait, daemon=True); other.start()
for n, path in enumerate(['self', 'thread-self', f'self/task/{other.native_id}', f'{os.getpid()}/task/{other.native_id}']):
    with open(f'/proc/{path}/comm', 'w') as file: file.write(f'name{n}')
    assert open(f'/proc/{path}/comm').read() == f'name{n}\\n'
assert open('/proc/self/comm').read() == 'name1\\n'
child = subprocess.Popen(['sleep', '60'])
for path in f'{child.pid}/comm', f'self/task/{child.pid}/comm', 'self/oom_score_adj':
    try: open('/proc/' + path, 'w'); print(path)
    except OSError: pass
child.kill(); print('ok')";
        site.file("name.py", source).confined("python3 name.py").succeeded().prints("ok\n");
    });
}

#[test]
fn a_task_lists_its_own_sockets_and_never_the_hosts() {
    both_backends(|site| {
        let hosts = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = format!(":{} ", hosts.local_addr().unwrap().port());
        let source = "import socket, subprocess
server = socket.create_server(('127.0.0.1', 4567))
socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4); subprocess.run(['ss', '-ltn'])";
        site.file("list.py", source).unconfined("ss -ltn").says(&port);
        let ran = site.confined("python3 list.py").never_says(&port);
        match site.namespaces {
            true => ran.succeeded().says(":4567 "),
            false => ran.task_failed().says("Protocol not supported"),
        };
    });
}

#[test]
fn tasks_that_run_at_once_have_other_process_ids_and_reach_each_others_sockets() {
    each_backend(|site| {
        let source = "import os, socket, sys, tempfile, time
for path in [tempfile.gettempdir() + '/own.sock', f'/tmp/meet-{sys.argv[2]}.sock']:
    end = socket.socket(socket.AF_UNIX); end.settimeout(60)
    if sys.argv[1] == 'serve':
        end.bind(path); end.listen(); end.accept()[0].sendall(b'%d' % os.getpid())
        continue
    for _ in range(3000):
        try: end.connect(path); break
        except (FileNotFoundError, ConnectionRefusedError): time.sleep(0.02)
    assert int(end.recv(20)) != os.getpid()";
        let name = site.home.parent().unwrap().file_name().unwrap().display();
        site.file("meet.py", source);
        site.contract(&format!(
            "tasks:\n  a: {{run: python3 meet.py serve {name}}}\n  b: {{run: python3 meet.py ask {name}}}\n  \
             both: {{aggregate: {{tasks: [a, b]}}}}"
        ));
        site.run(&["run", "both", "-j", "2"]).succeeded();
    });
}

#[test]
fn var_tmp_is_private_when_home_lies_in_it() {
    if crate::harness::lacks_namespaces("only a mount puts another directory at that path") {
        return;
    }
    each_user(|site| {
        let project = site.home.join("project");
        let script = "made=$(mktemp -p /var/tmp) && test -f $made && printf %s $made";
        let mut command = site.dir(&project).pinfold(&["exec", "--", "sh", "-c", script]);
        let made = command.current_dir(&project).ran().succeeded().stdout;
        assert!(made.starts_with("/var/tmp/") && !site.has(made));
    });
}

#[test]
fn a_user_whom_passwd_does_not_list_keeps_the_login_name() {
    both_backends(|site| {
        let name = |given| site.pinfold(&["exec", "--", "whoami"]).env("USER", given).ran();
        if is_root() {
            name("casey").succeeded().prints("casey\n");
        }
        name("root").never_says("root\n");
    });
}

#[test]
fn a_rewritten_file_keeps_its_users_second_group() {
    if !is_root() {
        return;
    }
    const GROUP: u32 = ORDINARY_ID + 1;
    let site = Fixture::new();
    let source = "import os
was = os.stat('a')
for name, change in ('by-name', lambda f: os.chown(f.name, -1, was.st_gid)), ('by-fd', lambda f: os.fchown(f.fileno(), was.st_uid, was.st_gid)):
    with open(name, 'w') as file: change(file)";
    site.file("a", "").file("keep.py", source);
    for path in ["", "a"] {
        std::os::unix::fs::chown(site.path(path), None, Some(GROUP)).unwrap();
    }
    let mut command = std::process::Command::new("setpriv");
    command.args(["--reuid", "--regid"].map(|flag| format!("{flag}={ORDINARY_ID}")));
    command
        .arg(format!("--groups={GROUP}"))
        .arg(binary())
        .args(["exec", "--", "python3", "keep.py"]);
    command.env_clear().env("HOME", &site.home).env("PATH", "/usr/bin:/bin");
    command.current_dir(&site.workspace).ran().succeeded();
    assert_eq!(["by-name", "by-fd"].map(|it| site.path(it).metadata().unwrap().gid()), [GROUP; 2]);
}

#[test]
fn the_user_database_names_the_tasks_own_home() {
    crate::filter::without_namespaces(|| {
        let same = "test \"$(getent passwd $(id -u) | cut -d: -f6)\" = \"$HOME\"";
        Fixture::of(crate::harness::User::Root).confined(same).succeeded();
    });
}
