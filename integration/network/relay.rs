//! Streams arrive whole and end as they should, whatever the task does to the relay.

use std::fs;
use std::process::Stdio;

use super::world::{World, denials};
use crate::harness::{Run, both_backends, each_backend, eventually};

const PORTS: &str =
    "'listed.test:7', 'listed.test:9', 'listed.test:13', 'listed.test:19', 'listed.test:22'";

#[test]
fn any_protocol_passes_with_its_half_closes_and_resets() {
    each_backend(|site| {
        World::new(site).python(
            PORTS,
            r"ssh = dial('listed.test', 22)
assert ssh.recv(99) == b'SSH-2.0-world\r\n'
echoes(ssh, b'SSH-2.0-task\r\n')
echoes(dial('listed.test', 7), b'no newline')
upload = dial('listed.test', 9); upload.sendall(bytes(30_000_000)); upload.shutdown(socket.SHUT_WR)
assert rest(upload) == b'30000000'
broken = dial('listed.test', 13); broken.sendall(b'x')
fails(ConnectionResetError, rest, broken)",
        );
    });
}

#[test]
fn a_long_stream_that_pauses_holds_nothing_back() {
    both_backends(|site| {
        World::new(site).python(
            PORTS,
            r"stream = dial('listed.test', 7); echoes(stream, b'\0')
for size in [40_000_001, 1, 34_000_000, 100]:
    threading.Thread(target=stream.sendall, args=[bytes(size)]).start()
    while size: size -= len(stream.recv(size)) or os._exit(1)",
        );
    });
}

#[test]
fn more_streams_than_pipes_keep_their_own_bytes() {
    both_backends(|site| {
        World::new(site).python(
            PORTS,
            r"from concurrent.futures import ThreadPoolExecutor
def exchange(seed):
    data, stream = b'\0' + random.Random(seed).randbytes(8_000_000), dial('listed.test', 7)
    def send():
        stream.sendall(data[:4_000_000])
        if seed == 0: stream.send(b'!', socket.MSG_OOB)
        stream.sendall(data[4_000_000:]); stream.shutdown(socket.SHUT_WR)
    threading.Thread(target=send).start()
    time.sleep(0.1)
    if seed % 4 == 3: return stream.recv(9) and not stream.shutdown(socket.SHUT_RDWR)
    return rest(stream) == data
threading.excepthook = lambda _: None
assert all(ThreadPoolExecutor(12).map(exchange, range(12)))",
        );
    });
}

#[test]
fn what_a_task_sent_last_is_delivered_after_it_ends() {
    both_backends(|site| {
        let world = World::new(site);
        world.run(PORTS, "bash -c 'head -c 5000000 /dev/zero >/dev/tcp/listed.test/9'").succeeded();
        eventually("the count", || world.seen().contains("counted"));
        assert!(world.seen().contains("counted 5000000\n"), "{}", world.seen());
    });
}

#[test]
fn thousands_of_connections_and_stalled_readers_cost_little_memory() {
    both_backends(|site| {
        let world = World::new(site);
        let script = world.python_command(
            r"def hold(name):
    open(name, 'w').close()
    while os.path.exists(name): time.sleep(0.01)
echoes(dial('listed.test', 7)); hold('one')
stalled = [dial('listed.test', 19) for _ in range(20)]
streams = [dial('listed.test', 7) for _ in range(2000)]
for index, stream in enumerate(streams): echoes(stream, b'%d\n' % index)
hold('many')",
        );
        let mut task = world.task(&format!("network: [{PORTS}]"), &script);
        let mut running = task.stdout(Stdio::null()).spawn().unwrap();
        let [one, many] = ["one", "many"].map(|moment| {
            eventually(moment, || site.has(moment));
            let status = fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap();
            fs::remove_file(site.path(moment)).unwrap();
            let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
            resident.trim_end_matches("kB").trim().parse::<u64>().unwrap()
        });
        assert!(running.wait().unwrap().success());
        assert!(many - one < 16 << 10, "from {one} kB to {many} kB");
    });
}

#[test]
fn connections_past_the_limit_are_refused_until_others_close() {
    both_backends(|site| {
        let world = World::new(site);
        let script = world.python_command(
            r"streams = []
def flood():
    for _ in range(300): streams.append(dial('listed.test', 7))
fails(ConnectionRefusedError, flood)
assert len(streams) > 64
for stream in streams: stream.shutdown(socket.SHUT_WR); rest(stream)
echoes(dial('listed.test', 7))",
        );
        site.contract(&format!(
            "sandbox: {{network: [{PORTS}]}}
tasks:
  flood: {{run: {script}}}
  between: {{run: 'true', depends_on: [flood]}}
  after: {{run: 'test $(ulimit -Sn) = 64', depends_on: [between]}}"
        ));
        let mut limited = site.command("prlimit");
        limited
            .arg("--nofile=64:512")
            .arg(crate::harness::binary())
            .args(["run", "after", "--json"]);
        world.on_host(&limited).ran().succeeded().says("half of `ulimit -Hn`");
    });
}

#[test]
fn garbage_and_floods_leave_the_relay_working_and_the_receipt_small() {
    both_backends(|site| {
        let world = World::new(site);
        let ran = world.python(
        "'listed.test:7'",
        r"chance, dns = random.Random(1), socket.socket(type=socket.SOCK_DGRAM)
for _ in range(2000):
    dns.sendto(b'id\1\0\0\1\0\0\0\0\0\0' + chance.randbytes(chance.randrange(600)), ('127.0.0.1', 53))
for port in range(1000, 2000): refused('192.0.2.20', port)
hanging = []
for start in [b'\x16\3\1\xff\xff\1', b'GET / HTTP/1.1\r\nX: ', b'GET /'] * 50:
    hanging.append(dial('listed.test', 7))
    hanging[-1].sendall(start + b'x' * 60_000)
for _ in range(200):
    abandoned = socket.socket(); abandoned.setblocking(False)
    abandoned.connect_ex((socket.gethostbyname('listed.test'), 7)); abandoned.close()
echoes(dial('listed.test', 7))",
    );
        assert_eq!(denials(&ran).len(), 256);
        ran.says("only the first 256 network denials are listed");
    });
}
