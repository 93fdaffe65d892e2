//! Which names, addresses and ports pass.

use super::world::{World, denials};
use crate::harness::{Run, User, binary, both_backends, each_backend};

#[test]
fn a_task_with_no_list_reaches_nothing_and_every_attempt_is_recorded() {
    each_backend(|site| {
        let world = World::new(site);
        let attempts = world.python_command(
            "unknown('listed.test'); refused('192.0.2.10', 80); refused('2001:db8::10', 7)
for address, family in ('192.0.2.10', socket.AF_INET), ('2001:db8::10', socket.AF_INET6):
    sent = fails(OSError, socket.socket(family, socket.SOCK_DGRAM).sendto, b'x', (address, 7))
    assert sent.errno == errno.ENETUNREACH
# Without namespaces the gateway answers for every resolver.
try: socket.socket(type=socket.SOCK_DGRAM).sendto(b'id\\1\\0\\0\\1' + bytes(6) + b'\\6listed\\4test\\0\\0\\1\\0\\1', ('192.0.2.10', 53))
except OSError as error: assert error.errno == errno.ENETUNREACH",
        );
        for sandbox in ["", "network: []"] {
            let ran = world.task(sandbox, &attempts).ran().succeeded();
            assert_eq!(denials(&ran), ["listed.test", "192.0.2.10:80", "[2001:db8::10]:7"]);
        }
        assert_eq!(world.seen(), "");
        world.python(
            "192.0.2.10, '[2001:db8::10]:7'",
            "fetch('192.0.2.10'); echoes(dial('2001:db8::10', 7))",
        );
        assert!(denials(&world.run("", "true").succeeded()).is_empty());
    });
}

#[test]
fn a_name_opens_its_own_ports_and_not_its_address() {
    both_backends(|site| {
        let world = World::new(site);
        let ran = world.python(
        "listed.test, 'six.test:7', in-hosts.test, second.test",
        "fetch('LISTED.test.'); echoes(dial('six.test', 7)); fetch('in-hosts.test'); fetch('second.test')
refused('listed.test', 8080); refused('six.test', 80); refused('192.0.2.10', 443)",
    );
        assert_eq!(denials(&ran), ["listed.test:8080", "six.test:80", "192.0.2.10:443"]);
        world.saw_nothing_of(&[" 8080", " 443", "::10 80", "query in-hosts"]);
    });
}

#[test]
fn a_wildcard_matches_whole_labels_and_no_query_leaves_for_a_name_alone() {
    both_backends(|site| {
        let world = World::new(site);
        let ran = world.python(
            r"'*.listed.test'",
            r"fetch('deep.er.listed.test'); socket.gethostbyname('secret.listed.test')
unknown('listed.test'); unknown('unlisted.test')
dns = socket.socket(type=socket.SOCK_DGRAM)
for name in b'\x0eunlisted.test\0\x06listed\x04test', b'\x08x.listed\x04test':
    dns.sendto(b'id\1\0\0\1\0\0\0\0\0\0' + name + b'\0\0\1\0\1', ('127.0.0.1', 53))
    assert dns.recv(512)[3] & 15 == 3
refused('192.0.2.10', 53)",
        );
        assert_eq!(denials(&ran)[..2], ["listed.test", "unlisted.test"]);
        assert_eq!(denials(&ran).len(), 5);
        world.saw_nothing_of(&["secret", "unlisted", "query listed", "query x"]);
    });
}

#[test]
fn a_listed_server_cannot_be_asked_for_another_site() {
    each_backend(|site| {
        let world = World::new(site);
        let ran = world.python(
            "listed.test, unlisted.test",
            r"get(secure('listed.test', 'listed.test'), 'listed.test')
fails(OSError, secure, 'listed.test', 'unlisted.test')
fails(OSError, secure, 'listed.test', None)
stream = dial('listed.test', 80)
get(stream, 'listed.test'); get(stream, 'listed.test:80')
fails(ConnectionResetError, get, stream, 'unlisted.test')

def answer_to_hello_in_pieces(name):
    out = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname=name)
    fails(ssl.SSLWantReadError, client.do_handshake)
    hello, stream = out.read()[5:], dial('listed.test', 443)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for at in range(0, len(hello), 40):
        piece = hello[at : at + 40]
        stream.sendall(b'\x16\3\1' + struct.pack('>H', len(piece)) + piece)
        time.sleep(0.002)
    return stream.recv(1)
assert answer_to_hello_in_pieces('listed.test') == b'\x16'
fails(ConnectionResetError, answer_to_hello_in_pieces, 'unlisted.test')",
        );
        let expected = [
            "listed.test:443: its TLS server name was unlisted.test",
            "listed.test:443: its TLS hello named no server",
            "listed.test:80: its HTTP request was for unlisted.test",
        ];
        assert_eq!(denials(&ran), expected);
        world.saw_nothing_of(&["unlisted", "hello None"]);
    });
}

#[test]
fn an_unusual_request_line_does_not_hide_the_site_that_it_asks_for() {
    both_backends(|site| {
        let world = World::new(site);
        world.python(
            "listed.test",
            r"def ask(request):
    stream = dial('listed.test', 80)
    stream.sendall(request.encode())
    return stream.recv(1)
long = 'M' * 40 + ' / HTTP/1.1\r\nHost: %s\r\n\r\n'
assert ask(long % 'listed.test') and ask('GET /page\r\n\r\n')
for request in long % 'unlisted.test', 'GET http://unlisted.test/page\r\n\r\n':
    fails(ConnectionResetError, ask, request)",
        );
        world.saw_nothing_of(&["unlisted"]);
    });
}

#[test]
fn a_name_that_leads_inward_needs_the_operator() {
    each_backend(|site| {
        let world = World::new(site);
        let names =
            ["private.test", "mapped.test", "link.test", "loop.test", "own.test", "192.0.2.1"];
        let ran = world.python(
            &format!("{}, mixed.test, flip.test", names.join(", ")),
            &format!(
                "for name in {names:?}: refused(name, 80)\nfetch('mixed.test'); fetch('flip.test')"
            ),
        );
        assert_eq!(denials(&ran).len(), names.len());
        for (denial, name) in denials(&ran).iter().zip(names) {
            assert!(
                denial.starts_with(name) && denial.contains("private or the host's own"),
                "{denial}"
            );
        }
        world.saw_nothing_of(&["10.0.0.10"]);

        let workspace = site.workspace.display();
        site.policy(&format!(
            "allow: [{{workspace: {workspace}, network: [private.test, '10.0.0.10:7']}}]"
        ));
        world.python(
            "private.test, '10.0.0.10:7'",
            "fetch('private.test'); echoes(dial('10.0.0.10', 7))",
        );
    });
}

#[test]
fn the_hosts_own_public_address_is_reached_when_the_operator_types_it() {
    both_backends(|site| {
        let world = World::new(site);
        let exec =
            site.pinfold(&["exec", "--json", "--net", "192.0.2.1", "--", "curl", "192.0.2.1"]);
        let ran = world.on_host(&exec).ran().says("192.0.2.1:80 is granted but was not reached");
        assert!(denials(&ran).is_empty());
    });
}

#[test]
fn names_resolve_on_a_host_with_no_resolver_files() {
    both_backends(|site| {
        let world = World::new(site);
        let script = "getent ahostsv4 listed.test localhost";
        let exec = site.pinfold(&["exec", "--net", "listed.test", "--", "sh", "-c", script]);
        let mut bare = site.command("unshare");
        bare.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            "mount -t tmpfs none /etc && exec \"$@\"",
            "sh",
        ]);
        bare.env("TMPDIR", &site.outside).arg(exec.get_program()).args(exec.get_args());
        world.on_host(&bare).ran().succeeded().says("198.19.192.1").says("127.0.0.1");
    });
}

#[test]
fn names_resolve_whatever_the_hosts_resolver_files_say() {
    let search = "nameserver 2001:db8::10\nsearch corp.test\n";
    let files = [
        ("resolv.conf", search),
        ("resolv.conf", &format!("{search}options ndots:5\n")),
        ("resolv.conf", "nameserver 192.0.2.10\noptions use-vc\n"),
        ("nsswitch.conf", "hosts: files resolve [!UNAVAIL=return] dns\n"),
        ("nsswitch.conf", "hosts: files\n"),
        ("hosts", "127.0.0.1 localhost\n192.0.2.20 listed.test\n"),
    ];
    both_backends(|site| {
        let world = World::new(site);
        for (name, content) in files {
            let (path, script) =
                (site.outside.join(name), "getent ahostsv4 unlisted.test listed.test");
            let before = site.read(&path);
            std::fs::write(&path, content).unwrap();
            let ran = world.run("listed.test", script).exits(2).says("198.19.192.1");
            assert_eq!(denials(&ran), ["unlisted.test"], "{content}");
            std::fs::write(&path, before).unwrap();
        }
        assert_eq!(world.seen(), "");
    });
}

#[test]
fn a_waiver_opens_nothing_where_the_guarantee_can_be_given() {
    both_backends(|site| {
        let world = World::new(site);
        site.policy("deny: {network: ['192.0.2.20']}");
        let curl = |host| {
            let args = ["exec", "--waive", "network", "--net", "public", "--", "curl", "-s", host];
            world.on_host(&site.pinfold(&args)).ran()
        };
        curl("192.0.2.10/page").succeeded().prints("served\n");
        curl("192.0.2.20/page").exits(7);
        world.saw_nothing_of(&["192.0.2.20"]);
    });
}

#[test]
fn public_is_every_public_host_and_port_but_what_the_operator_denies() {
    both_backends(|site| {
        let world = World::new(site);
        site.policy("deny: {network: [unlisted.test, '192.0.2.20', 'listed.test:9']}");
        let ran = world.python(
        "public",
        "fetch('listed.test', 8080); fetch('192.0.2.10'); echoes(dial('2001:db8::10', 7)); unknown('absent.test')
refused('10.0.0.10', 80); refused('private.test', 80); refused('192.0.2.1', 80)
unknown('unlisted.test'); refused('192.0.2.20', 7); refused('listed.test', 9)
fails(OSError, secure, '192.0.2.10', 'unlisted.test')",
    );
        assert_eq!(denials(&ran).len(), 7, "{ran:#?}");
        assert!(
            denials(&ran)
                .contains(&"unlisted.test: the operator's policy denies unlisted.test".into())
        );
        world.saw_nothing_of(&["10.0.0.10", "unlisted", "192.0.2.20", "10 9"]);
    });
}

#[test]
fn the_static_binary_resolves_without_the_hosts_name_service_modules() {
    both_backends(|site| {
        let world = World::new(site);
        std::fs::write(site.outside.join("nsswitch.conf"), "hosts: absent [UNAVAIL=return] dns\n")
            .unwrap();
        world.unconfined("getent hosts listed.test").exits(2);
        world.python("listed.test", "fetch('listed.test')");
    });
}

#[test]
fn a_granted_host_that_is_down_refuses_and_is_no_denial() {
    both_backends(|site| {
        let world = World::new(site);
        let ran = world.python(
            "'listed.test:81', absent.test",
            "refused('listed.test', 81); refused('absent.test', 80)",
        );
        assert!(denials(&ran).is_empty());
        ran.says("listed.test:81 is granted but was not reached: Connection refused")
            .says("absent.test:80 is granted but was not reached");
    });
}

#[test]
fn a_knock_out_asks_nothing_of_the_hosts_own_resolver() {
    let watch = "import select, socket, subprocess, sys
resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.bind(('127.0.0.1', 53))
subprocess.run(sys.argv[1:], check=True)
print('queries:', len(select.select([resolver], [], [], 0)[0]))";
    // Only root can take port 53.
    each_backend(|site| {
        if site.user == User::Root {
            let world = World::new(site);
            site.file("watch.py", watch).contract("tasks: {t: {run: 'true'}}");
            world
                .unconfined("python3 watch.py bash -c 'echo >/dev/udp/127.0.0.1/53'")
                .says("queries: 1");
            let prove = format!("python3 watch.py {} prove --knock-out", binary().display());
            world.unconfined(&prove).succeeded().says("queries: 0");
        }
    });
}
