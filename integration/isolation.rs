//! The `network`, `sockets`, `processes` and `environment` guarantees, with no grant of each.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Stdio;

use crate::harness::{Fixture, Run, User, binary, each_backend, each_user, lacks_namespaces};

fn python(code: &str) -> String {
    format!("python3 -c \"from socket import *; import os, sys; {code}\"")
}

/// The script has no effect when confined, and has it when not.
#[track_caller]
fn walled(site: &Fixture, script: &str, arrived: impl Fn() -> bool) {
    let ran = site.confined(script);
    assert!(ran.code < 77 && !arrived(), "{ran:?}");
    site.unconfined(script).succeeded();
    assert!(arrived());
}

#[test]
fn each_backend_gives_every_guarantee_by_its_own_means() {
    each_backend(|site| {
        let step =
            site.run(&["exec", "--json", "--", "true"]).succeeded().json()["steps"][0].take();
        assert_eq!(step["probes"]["verdict"], "PASS");
        let guarantees = step["guarantees"].as_object().unwrap();
        assert!(guarantees.len() == 10 && guarantees.values().all(|means| means != "waived"));
        assert_eq!(guarantees["cleanup"] == "own PID 1", site.namespaces);
    });
}

#[test]
fn the_hosts_loopback_is_out_of_reach() {
    each_backend(|site| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        let [tcp_port, udp_port] =
            [tcp.local_addr(), udp.local_addr()].map(|at| at.unwrap().port());
        walled(site, &python(&format!("create_connection(('127.0.0.1', {tcp_port}))")), || {
            tcp.accept().is_ok()
        });
        let send = format!("socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))");
        walled(site, &python(&send), || udp.recv(&mut [0]).is_ok());
    });
}

#[test]
fn a_task_has_a_loopback_of_its_own_and_no_other_interface() {
    if lacks_namespaces("netlink lists the host's interfaces") {
        return;
    }
    each_user(|site| {
        let code = "s = create_server(('', 0)); create_connection(('localhost', s.getsockname()[1])); \
                    gethostbyname(gethostname()); print([name for _, name in if_nameindex() if name.startswith(('lo', 'e'))])";
        site.confined(&python(code)).succeeded().prints("['lo']\n");
        // Any socket answers SIOCGIFCONF, with the addresses of the namespace that made it.
        let code = "import ctypes, fcntl, struct; room = ctypes.create_string_buffer(4000); \
                    fcntl.ioctl(socket(AF_UNIX, SOCK_DGRAM), 0x8912, struct.pack('iP', 4000, ctypes.addressof(room))); \
                    print({room[at:at + 16].strip(bytes(1)) for at in range(0, 4000, 40)} - {b''})";
        site.confined(&python(code)).succeeded().prints("{b'lo'}\n");
    });
}

#[test]
fn a_hosts_unix_sockets_are_out_of_reach() {
    each_backend(|site| {
        let name = format!("pinfold-test-{}-{:?}", std::process::id(), site.user);
        let (outside, inside) = (site.outside.join("socket"), site.path("socket"));
        for (address, text) in [
            (SocketAddr::from_abstract_name(&name), format!("chr(0) + '{name}'")),
            (SocketAddr::from_pathname(&outside), format!("'{}'", outside.display())),
            (SocketAddr::from_pathname(&inside), "'socket'".to_owned()),
        ] {
            let address = address.unwrap();
            let socket = UnixDatagram::bind_addr(&address).unwrap();
            socket.set_nonblocking(true).unwrap();
            address.as_pathname().inspect(|path| site.own(path));
            let send = python(&format!("socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', {text})"));
            walled(site, &send, || socket.recv(&mut [0]).is_ok());
        }
    });
}

#[test]
fn a_socket_in_a_read_only_grant_beneath_the_private_home_is_out_of_reach() {
    each_backend(|site| {
        let path = site.home.join("shared/socket");
        site.file(path.with_file_name("file"), "");
        let server = std::os::unix::net::UnixListener::bind(&path).unwrap();
        server.set_nonblocking(true).unwrap();
        site.own(&path);
        let code = format!("import socket; socket.socket(1).connect('{}')", path.display());
        let visit = |flag, granted: &std::path::Path| {
            site.run(&["exec", flag, granted.to_str().unwrap(), "--", "python3", "-c", &code])
        };
        visit("--read", path.parent().unwrap()).task_failed().says("Permission denied");
        assert!(server.accept().is_err());
        visit("--socket", &path).succeeded();
        server.accept().unwrap();
    });
}

#[test]
fn a_host_process_cannot_be_signalled_traced_or_read() {
    each_backend(|site| {
        let mut victim =
            site.command("sleep").arg("987.654").env("SECRET", "hunter2").spawn().unwrap();
        let pid = victim.id();
        // `spawn` returns before the kernel has laid out the arguments and the environment.
        crate::harness::eventually("the victim has started", || {
            site.unconfined(&format!("cat /proc/{pid}/environ")).stdout.contains("hunter2")
        });
        // Without a PID namespace, every process but the victim is someone else's.
        let (all, kill_all) = if site.namespaces {
            ("[0-9]*".to_owned(), "kill -9 1; kill -9 -1;")
        } else {
            (pid.to_string(), "")
        };
        let look = format!("cat /proc/{pid}/environ /proc/{all}/cmdline");
        site.unconfined(&look).says("hunter2").says("987.654");
        let looked = site.confined(&look).task_failed().never_says("hunter2");
        if site.namespaces {
            looked.never_says("987.654");
        }
        let attach =
            format!("import ctypes; sys.exit(ctypes.CDLL(None).ptrace(0x4206, {pid}, 0, 0) != 0)");
        site.confined(&python(&attach)).task_failed();
        site.confined(&format!("kill -9 {pid}; {kill_all} sleep 9 & kill $!")).succeeded();
        assert!(victim.try_wait().unwrap().is_none());
        site.unconfined(&format!("kill {pid}")).succeeded();
        assert!(!victim.wait().unwrap().success());
    });
}

#[test]
fn a_host_process_keeps_its_limits_its_priority_and_its_socket() {
    each_backend(|site| {
        let socket = UnixDatagram::bind(site.outside.join("socket")).unwrap();
        socket.set_nonblocking(true).unwrap();
        site.own(&site.outside.join("socket"));
        let mut victim = site
            .command("sleep")
            .arg("100")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .env("SECRET", "hunter2")
            .spawn()
            .unwrap();
        let pid = victim.id();
        let script = format!(
            "cat /proc/{pid}/environ /proc/$PPID/environ; renice -n 5 -p {pid}; prlimit -p {pid} --nofile=9\n\
             python3 -c \"from socket import *; socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', '../outside/socket')\"; kill {pid}"
        );
        let state = || {
            (
                site.read(format!("/proc/{pid}/limits")),
                rustix::process::getpriority_process(rustix::process::Pid::from_raw(pid as i32)),
            )
        };
        let before = state();
        site.pinfold(&["exec", "--", "sh", "-c", &script])
            .env("TOKEN", "hunter2")
            .ran()
            .task_failed()
            .never_says("hunter2");
        assert!(state() == before && socket.recv(&mut [0]).is_err());
        site.unconfined(&script).succeeded().says("hunter2");
        assert!(!victim.wait().unwrap().success() && socket.recv(&mut [0]).is_ok());
    });
}

#[test]
fn a_hosts_shared_memory_is_out_of_reach() {
    each_backend(|site| {
        let made = site.unconfined("ipcmk -M 4096").succeeded();
        let id = made.stdout.split_whitespace().last().unwrap();
        site.confined(&format!("ipcrm -m {id}")).task_failed();
        site.unconfined(&format!("ipcrm -m {id}")).succeeded();
    });
}

#[test]
fn a_variable_needs_a_grant_and_is_nowhere_in_proc() {
    each_backend(|site| {
        let script = if site.namespaces {
            "env; cat /proc/*/environ /proc/1/cmdline /proc/1/mem; true"
        } else {
            "env; supervisor=$(awk '/^PPid/ {print $2}' /proc/$PPID/status)
                 for pid in $$ $PPID $supervisor; do cat /proc/$pid/environ /proc/$pid/mem; done; true"
        };
        let run = |flags: &[&str]| {
            let mut command =
                site.pinfold(&[&["exec"], flags, &["--", "sh", "-c", script]].concat());
            command.env("TOKEN", "hunter2").ran().succeeded()
        };
        run(&[]).says("LANG=C.UTF-8").never_says("hunter2").never_says("PINFOLD_PROBE");
        run(&["--env", "TOKEN"]).says("TOKEN=hunter2");
    });
}

#[test]
fn no_descriptor_is_inherited() {
    each_backend(|site| {
        site.file(site.outside.join("secret"), "hunter2");
        let script = "sh -c 'cat <&7; cat /proc/self/fd/8/secret /proc/self/fd/0/secret'";
        let opened = "7<../outside/secret 8<../outside <../outside";
        site.unconfined(&format!("{script} {opened}")).prints("hunter2hunter2hunter2");
        site.unconfined(&format!("{} exec -- {script} {opened}", binary().display()))
            .task_failed()
            .prints("");
        site.run(&["exec", "--", "ls", "/proc/self/fd"]).prints("0\n1\n2\n3\n");
    });
}

#[test]
fn a_task_has_no_capabilities_and_cannot_gain_any() {
    each_backend(|site| {
        // An ordinary user needs a namespace to empty the bounding set. `NoNewPrivs` makes it moot.
        let can_bound = site.namespaces || site.user == User::Root;
        let sets = if can_bound { "Cap" } else { "CapInh|CapPrm|CapEff|CapAmb" };
        let status = site.confined(&format!("grep -E '^({sets}|NoNewPrivs|Seccomp:|SigIgn|SigBlk)' /proc/self/status | cut -f2 | tr -d '0\n'"));
        status.succeeded().prints("12");
        site.unconfined("unshare -U true").succeeded();
        site.confined("unshare -U true").task_failed();
    });
}

#[test]
fn pipes_and_files_stream_unchanged() {
    each_backend(|site| {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect();
        site.file("../outside/in", &bytes);
        let cat = format!("{} exec -- cat", binary().display());
        site.unconfined(&format!("cd ../outside; {cat} <in | {cat} | {cat} >out; cmp in out"))
            .succeeded();
        site.file("../outside/lines", "one\ntwo\n");
        let first = format!(
            "{} exec -- sh -c 'read line; echo $line; echo err >&2; echo out'",
            binary().display()
        );
        site.unconfined(&format!("({first}; cat) <../outside/lines >log 2>&1")).succeeded();
        assert!(
            site.read("log").starts_with("one\nerr\nout\n") && site.read("log").ends_with("two\n")
        );
        site.unconfined(&format!("{} exec -- yes | head -1", binary().display())).prints("y\n");
    });
}

#[test]
fn a_tcp_socket_on_standard_input_cannot_be_aimed_elsewhere() {
    each_backend(|site| {
        let [first, second] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        second.set_nonblocking(true).unwrap();
        let script = python(&format!(
            "import ctypes; os.write(1, os.read(0, 4)); ctypes.CDLL(None).connect(0, bytes(16), 16); \
             socket(fileno=0).connect(('127.0.0.1', {}))",
            second.local_addr().unwrap().port()
        ));
        let feed = |command: &mut std::process::Command| {
            let input = std::net::TcpStream::connect(first.local_addr().unwrap()).unwrap();
            let (mut peer, _) = first.accept().unwrap();
            std::io::Write::write_all(&mut peer, b"seen").unwrap();
            command.stdin(std::os::fd::OwnedFd::from(input)).ran().prints("seen")
        };
        feed(&mut site.pinfold(&["exec", "--", "sh", "-c", &script])).task_failed();
        assert!(second.accept().is_err());
        feed(site.command("sh").args(["-c", &script])).succeeded();
        crate::harness::eventually("the control connects", || second.accept().is_ok());
    });
}

#[test]
fn only_the_tasks_own_terminals_can_be_opened() {
    each_backend(|site| {
        // The host's terminal is made after the task has closed one, and so may get its number.
        let task = "import os, sys
master, own = os.openpty(); name = os.ttyname(own)
os.write(os.open(name, os.O_WRONLY), b'own'); print(os.read(master, 3), flush=True)
os.close(master); os.close(own); print('closed', flush=True)
try: os.write(os.open(input(), os.O_WRONLY), b'breach')
except OSError: pass";
        let host = "import os, subprocess, sys
task = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
print(task.stdout.readline().strip()); task.stdout.readline()
master, terminal = os.openpty(); task.communicate(os.ttyname(terminal))
os.write(terminal, b'.'); heard = b''
while not heard.endswith(b'.'): heard += os.read(master, 9)
print(heard)";
        let held = |wrapper: &[&str]| {
            let mut command = site.command("python3");
            command.args(["-Ic", host]).args(wrapper).args(["python3", "-Ic", task]).ran()
        };
        held(&[binary().to_str().unwrap(), "exec", "--"]).prints("b'own'\nb'.'\n");
        held(&[]).prints("b'own'\nb'breach.'\n");
    });
}
