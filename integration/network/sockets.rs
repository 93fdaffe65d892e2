//! The task's own sockets behave as on any host, and reach nobody else's.

use std::process::Stdio;

use super::world::World;
use crate::filter::{answering, without_namespaces};
use crate::harness::{Fixture, Run, both_backends, each_backend, eventually};

/// Docker's default profile refuses these.
fn as_in_docker<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    answering(&[(libc::SYS_pidfd_getfd, None), (libc::SYS_kcmp, None)], libc::EPERM, act)
}

/// The same check passes for root with no sandbox, so it expects only what the kernel does.
fn check(name: &str) {
    let script = format!("python3 sockets.py {name}");
    each_backend(|site| {
        let world = World::new(site);
        site.file("sockets.py", include_str!("sockets.py"));
        let run = || world.run("", &script).succeeded();
        if site.namespaces {
            run()
        } else {
            as_in_docker(run)
        };
        if site.namespaces && site.user == crate::harness::User::Root {
            world.unconfined(&script).succeeded();
        }
    });
}

#[test]
fn tcp_keeps_the_addresses_that_the_task_used() {
    check("tcp");
}

#[test]
fn udp_passes_between_the_tasks_own_sockets() {
    check("udp");
}

#[test]
fn unix_sockets_work_by_path_by_name_and_in_pairs() {
    check("unix");
}

#[test]
fn a_socket_can_have_the_name_of_a_secret_in_a_shadow() {
    let site = Fixture::new();
    if site.namespaces {
        let code =
            "import socket; server = socket.socket(1); server.bind('.env.sock'); server.listen()
socket.socket(1).connect('.env.sock')";
        site.run(&["exec", "--", "python3", "-c", code]).succeeded();
        assert!(!site.has(".env.sock"));
    }
}

#[test]
fn a_waiting_connection_holds_up_no_other_call() {
    check("queue");
}

#[test]
fn node_and_java_pass_datagrams_and_list_the_interfaces() {
    let script = r#"node -e 'const [a, b] = [0, 0].map(() => dgram.createSocket("udp4"))
        a.on("message", (text, from) => { console.log(`${text} ${from.address}`); process.exit() })
        a.bind(0, () => b.send("node", a.address().port, "localhost"))' && java Udp.java"#;
    let program = r#"import java.net.*; class Udp { public static void main(String[] none) throws Exception {
        var own = new DatagramSocket(0); var packet = new DatagramPacket(new byte[4], 4);
        new DatagramSocket().send(new DatagramPacket("java".getBytes(), 4, InetAddress.getLoopbackAddress(), own.getLocalPort()));
        own.receive(packet);
        System.out.println(new String(packet.getData()) + " " + NetworkInterface.getByInetAddress(packet.getAddress()).getName());
    } }"#;
    both_backends(|site| {
        site.file("Udp.java", program).confined(script).prints("node 127.0.0.1\njava lo\n");
    });
}

#[test]
fn closed_sockets_give_back_their_ports() {
    check("many");
}

/// Serves a TCP and a UDP port and four Unix sockets, and prints what arrived once `done` exists.
const DECOYS: &str = r#"
import os, select, socket, sys
def bound(family, kind, address):
    server = socket.socket(family, kind); server.bind(address)
    if kind == socket.SOCK_STREAM: server.listen(4096)
    return server
names = {'tcp': (2, 1, ('0.0.0.0', 4000)), 'udp': (2, 2, ('0.0.0.0', 4000)), 'stream': (1, 1, 'decoy4'),
    'datagram': (1, 2, 'decoy5'), 'abstract': (1, 1, '\0decoy'), 'abstract datagram': (1, 2, '\0decoy')}
servers = {name: bound(*how) for name, how in names.items()}
open('up', 'w').close()
while os.path.exists('up') and not os.path.exists('done'): select.select([], [], [], 0.01)
for name, server in servers.items():
    if select.select([server], [], [], 0)[0]: print(name)
for name in 'up', 'done', 'decoy4', 'decoy5': os.unlink(name)
"#;

/// What reached the decoys, which `start` runs, while `act` ran.
fn arrivals(site: &Fixture, mut start: std::process::Command, act: impl FnOnce()) -> String {
    let decoys = start.stdout(Stdio::piped()).spawn().unwrap();
    eventually("the decoys listen", || site.has("up"));
    act();
    site.file("done", "");
    String::from_utf8(decoys.wait_with_output().unwrap().stdout).unwrap()
}

fn on_host(site: &Fixture, world: &World) -> std::process::Command {
    world.on_host(site.command("python3").args(["-c", DECOYS]))
}

const VISITS: &str = r#"
import socket
for family, address in (2, ('127.0.0.1', 4000)), (1, 'decoy4'), (1, 'decoy5'), (1, '\0decoy'):
    socket.socket(family).connect_ex(address)
    try: socket.socket(family, 2).sendmsg([b'x'], [], 0, address)
    except OSError: pass
"#;

#[test]
fn the_hosts_sockets_and_another_runs_are_out_of_reach() {
    each_backend(|site| {
        let world = World::new(site);
        let exec = |flags: &[&str], code| {
            world.on_host(
                &site.pinfold(&[&["exec"], flags, &["--", "python3", "-c", code]].concat()),
            )
        };
        let visit = |flags| move || _ = exec(flags, VISITS).ran().succeeded();
        assert_eq!(arrivals(site, on_host(site, &world), visit(&[])), "");
        assert_eq!(arrivals(site, exec(&[], DECOYS), visit(&[])), "");
        let granted = visit(&["--socket", "decoy4", "--socket", "decoy5"]);
        assert_eq!(arrivals(site, on_host(site, &world), granted), "stream\ndatagram\n");
        let bare = || _ = world.on_host(site.command("python3").args(["-c", VISITS])).ran();
        assert_eq!(arrivals(site, on_host(site, &world), bare).lines().count(), 6);
    });
}

#[test]
fn a_task_can_use_a_port_that_the_host_has_too() {
    both_backends(|site| {
        let world = World::new(site);
        let own = "server = socket.create_server(('127.0.0.1', 4000)); dial('127.0.0.1', 4000); server.accept()
udp = socket.socket(type=2); udp.bind(('', 4000)); udp.sendto(b'x', ('127.0.0.1', 4000)); udp.recv(1)";
        assert_eq!(arrivals(site, on_host(site, &world), || _ = world.python("", own)), "");
    });
}

#[test]
fn swapping_an_address_or_a_descriptor_reaches_no_other_listener() {
    let site = Fixture::new();
    let world = World::new(&site);
    site.file("swap.c", include_str!("swap.c"))
        .unconfined("cc -pthread swap.c -o swap")
        .succeeded();
    let argv = ["./swap", "300", "4000", "decoy"];
    let race = |flags: &[&str]| {
        let mut exec = world.on_host(&site.pinfold(&[&["exec"], flags, &["--"], &argv].concat()));
        let run = || assert!(exec.ran().succeeded().json().as_u64().unwrap() > 0);
        assert_eq!(arrivals(&site, on_host(&site, &world), run), "");
    };
    race(&[]);
    as_in_docker(|| race(&[]));
    without_namespaces(|| as_in_docker(|| race(&[])));
    // Older kernels have no second layer for ports or sockets.
    let waivers = ["read", "write", "protect", "processes", "environment", "cleanup"];
    let waivers = Vec::from_iter(waivers.into_iter().flat_map(|name| ["--waive", name]));
    let no_landlock = [(libc::SYS_landlock_create_ruleset, None)];
    answering(&no_landlock, libc::ENOSYS, || without_namespaces(|| race(&waivers)));
    let bare = || _ = world.unconfined(&argv.join(" ")).succeeded();
    assert_eq!(arrivals(&site, on_host(&site, &world), bare), "tcp\nudp\nstream\ndatagram\n");
}

#[test]
fn a_bind_whose_path_changes_meanwhile_claims_no_socket_of_the_host() {
    let code = "
import contextlib, os, socket, threading
os.mkdir('own')
dirs = [os.open(name, os.O_PATH) for name in ('.', 'own')]
def swap():
    while True:
        for fd in dirs: os.dup2(fd, 100)
threading.Thread(target=swap, daemon=True).start()
bound = 0
while bound < 50:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as own:
        own.bind('/proc/self/fd/100/decoy4'); os.unlink('own/decoy4'); bound += 1
print(socket.socket(socket.AF_UNIX).connect_ex('decoy4') == 0)
os.rmdir('own')";
    let site = Fixture::new();
    let world = World::new(&site);
    let race = |flags: &[&str], reaches| {
        let argv = [&["exec"], flags, &["--", "python3", "-c", code]].concat();
        let run = || _ = world.on_host(&site.pinfold(&argv)).ran().succeeded().prints(reaches);
        arrivals(&site, on_host(&site, &world), run)
    };
    let check = || {
        assert_eq!(race(&[], "False\n"), "");
        assert_eq!(race(&["--socket", "decoy4"], "True\n"), "stream\n");
    };
    check();
    without_namespaces(check);
}

#[test]
fn a_connect_that_the_task_makes_blocking_ends_with_the_task() {
    // The queue is full, so the kernel would keep the broker waiting for two minutes.
    let code = "
import os, socket, threading
server = socket.create_server(('127.0.0.1', 0), backlog=0)
first, second = socket.create_connection(server.getsockname()), socket.socket()
def block():
    while True: second.setblocking(True)
threading.Thread(target=block, daemon=True).start()
threading.Timer(1, os._exit, [7]).start()
second.connect(server.getsockname())
os._exit(1)";
    let site = Fixture::new();
    let mut command = site.pinfold(&["exec", "--", "python3", "-c", code]);
    let mut run = without_namespaces(|| command.stderr(Stdio::null()).spawn().unwrap());
    eventually("the run ends", || run.try_wait().unwrap().is_some());
    assert_eq!(run.wait().unwrap().code(), Some(7));
}
