//! The task's own loopback, and the ports that cross it.

use std::net::TcpListener;
use std::process::Stdio;

use super::world::{World, denials};
use crate::harness::{Run, both_backends, each_backend, eventually};

#[test]
fn a_tasks_own_servers_work_and_do_not_answer_for_the_world() {
    each_backend(|site| {
        let world = World::new(site);
        let ran = world.python(
            "listed.test, '[2001:db8::10]:80'",
            "fetch('listed.test')
def serve(port): return socket.create_server(('::', port), family=socket.AF_INET6, dualstack_ipv6=True)
for server in serve(0), serve(80):
    for host in 'localhost', '127.0.0.9', '::1', '0.0.0.0', socket.gethostname():
        dial(host, server.getsockname()[1]).sendall(b'mine')
        assert server.accept()[0].recv(4) == b'mine'
assert socket.gethostbyname('app.localhost') == '127.0.0.1'
refused('192.0.2.20', 80); refused('2001:db8::20', 80); refused('127.0.0.1', 81)
fetch('listed.test'); get(dial('2001:db8::10', 80), '[2001:db8::10]')",
        );
        assert_eq!(denials(&ran), ["192.0.2.20:80", "[2001:db8::20]:80"]);
    });
}

#[test]
fn the_relay_has_no_thread_until_a_task_uses_the_network() {
    both_backends(|site| {
        // The journal's thread starts just after the first change, so that is not `idle`.
        let script = "touch first; pause() { touch $1; while test -e $1; do sleep 0.01; done; }
        pause idle; getent hosts listed.test; pause used";
        let mut running = site.pinfold(&["exec", "--net", "listed.test", "--", "sh", "-c", script]);
        let mut running = running.stdout(Stdio::null()).spawn().unwrap();
        let threads = ["idle", "used"].map(|moment| {
            eventually(moment, || site.has(moment));
            let threads =
                std::fs::read_dir(format!("/proc/{}/task", running.id())).unwrap().count();
            std::fs::remove_file(site.path(moment)).unwrap();
            threads
        });
        assert!(running.wait().unwrap().success());
        assert_eq!(threads[1], threads[0] + 1);
    });
}

#[test]
fn a_host_port_is_reached_only_when_listed() {
    each_backend(|site| {
        let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [listed, unlisted] =
            servers.each_ref().map(|server| server.local_addr().unwrap().port());
        let script = format!(
            "! echo no >/dev/tcp/127.0.0.1/{unlisted} && echo yes >/dev/tcp/localhost/{listed}"
        );
        let grant = format!("localhost:{listed}");
        let ran =
            site.run(&["exec", "--json", "--net", &grant, "--", "bash", "-c", &script]).succeeded();
        assert_eq!(denials(&ran), [format!("localhost:{unlisted}")]);
        servers.iter().for_each(|server| server.set_nonblocking(true).unwrap());
        assert_eq!(std::io::read_to_string(servers[0].accept().unwrap().0).unwrap(), "yes\n");
        assert!(servers[1].accept().is_err());
    });
}

#[test]
fn only_a_published_port_is_reached_from_the_host() {
    each_backend(|site| {
        let world = World::new(site);
        let server = world.python_command(
            "hidden, published = (socket.create_server(('::1', port), family=socket.AF_INET6) for port in (8001, 8000))
open('up', 'w').close()
client = published.accept()[0]
client.sendall(rest(client).upper())",
        );
        let mut task = world.task("listen: [8000]", &server);
        world.on_host(&site.pinfold(&["trust", "--yes"])).ran().succeeded();
        let mut running = task.stdout(Stdio::null()).spawn().unwrap();
        eventually("the server listens", || site.has("up"));
        task.stdout(Stdio::piped()).ran().exits(125).says("cannot publish port 8000");
        let visitor = world.python_command(
            "refused('127.0.0.1', 8001); refused('192.0.2.1', 8000)
stream = dial('127.0.0.1', 8000); stream.sendall(b'hello'); stream.shutdown(socket.SHUT_WR)
assert rest(stream) == b'HELLO'",
        );
        world.unconfined(&visitor).succeeded();
        assert!(running.wait().unwrap().success());
    });
}
