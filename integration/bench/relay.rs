//! The relay, beside sandlock's, to a web server on loopback that is reached by name.
//!
//! The name needs an /etc/hosts of its own, so this program runs itself in a mount namespace, and
//! from there again as the client in each sandbox.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::harness::{Fixture, Run, binary, is_root};
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{Table, installed, median, medians, peak_memory, site};

const NAME: &str = "allowed.test";
const ROUNDS: usize = 25;
const DOWNLOAD: usize = 1 << 30;
const CONNECTIONS: usize = 1000;

pub fn rows(table: &mut Table) {
    if installed("sandlock").is_none() {
        return table.unmeasured("the relay", "sandlock");
    }
    rows_of(table, "");
    crate::filter::without_namespaces(|| rows_of(table, ", no namespaces"));
}

/// `backend` ends the name of each row.
fn rows_of(table: &mut Table, backend: &str) {
    let site = site();
    site.file("hosts", format!("127.0.0.1 localhost {NAME}\n"));
    let mut inside = Command::new("unshare");
    inside.args(["--map-current-user", "--keep-caps"].into_iter().filter(|_| !is_root()));
    let script =
        "mount --bind hosts /etc/hosts && exec setpriv --ambient-caps=-all \"$0\" --relay measure";
    inside.args(["--mount", "sh", "-c", script]).arg(std::env::current_exe().unwrap());
    let ran = inside.env("PINFOLD_UNDER_TEST", binary()).current_dir(&site.workspace).ran();
    let ([start, with_secret, speed, added], memory): ([[f64; 2]; 4], f64) =
        serde_json::from_value(ran.succeeded().json()).unwrap();
    for (work, unit, [ours, theirs], target) in [
        ("start with a host list", "ms", start, AtMost(0.5, 0.3)),
        ("start with a secret", "ms", with_secret, AtMost(0.6, 0.5)),
        ("relay throughput", "MB/s", speed, AtLeast(1.5, 2.0)),
        ("time added to a new connection", "ms", added, AtMost(0.7, 0.5)),
    ] {
        table.compare(
            &format!("{work}{backend}"),
            unit,
            ours,
            ("sandlock by name", theirs),
            target,
        );
    }
    table.amount(
        &format!("peak memory, 1,000 open connections{backend}"),
        "MB",
        memory,
        AtMost(64.0, 32.0),
    );
}

/// Plays the part that the arguments name, if they name one.
pub fn play() -> Option<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--relay", "measure"] => println!("{}", serde_json::json!(measure())),
        ["--relay", part, host] => println!("{}", client(part, host)),
        _ => return None,
    }
    Some(())
}

fn measure() -> ([[f64; 2]; 4], f64) {
    let site = site();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || serve(&server));
    let (host, client) = (format!("{NAME}:{port}"), site.path("client"));
    std::fs::copy(std::env::current_exe().unwrap(), &client).unwrap();
    let pinfold = |argv: &[&str]| site.pinfold(&[&["exec", "--net", &host, "--"], argv].concat());
    let secret = format!("TOKEN@{host}");
    let mut brokered =
        site.pinfold(&["exec", "--net", &host, "--secret", &secret, "--", "/bin/true"]);
    brokered.env("TOKEN", crate::secrets::TOKEN);
    let [plain, brokered, by_name] = medians(
        300,
        [pinfold(&["/bin/true"]), brokered, sandlock(&site, port, &["/bin/true"])]
            .map(|it| (it, 0)),
    );

    let client = |part| [client.to_str().unwrap(), "--relay", part, &host];
    let figures = |part| {
        let argv = client(part);
        let mut commands = [pinfold(&argv), sandlock(&site, port, &argv), site.command("env")];
        commands[2].args(argv);
        let figure = |command: &mut Command| command.ran().succeeded().json().as_f64().unwrap();
        // The machine has fast and slow spells, so only figures of one round are compared.
        let mut rounds = [(); ROUNDS].map(|()| commands.each_mut().map(figure));
        rounds.sort_by(|[a, b, _], [c, d, _]| (a / b).total_cmp(&(c / d)));
        rounds[ROUNDS / 2]
    };
    let [ours, theirs, _] = figures("download");
    let [through_ours, through_theirs, direct] = figures("connect");

    let mut holder = pinfold(&client("hold"));
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let memory = peak_memory(holder.id());
    assert!(holder.wait().unwrap().success());
    let added = [through_ours - direct, through_theirs - direct];
    ([[plain, by_name], [brokered, by_name], [ours, theirs], added], memory)
}

fn sandlock(site: &Fixture, port: u16, argv: &[&str]) -> Command {
    let mut command = site.command(installed("sandlock").unwrap());
    command
        .arg("run")
        .args(["/usr", "/lib", "/bin", "/etc"].into_iter().flat_map(|path| ["-r", path]));
    command.args(["-w", "/dev/null", "-w"]).arg(&site.workspace);
    command.args([
        "--http-port",
        &port.to_string(),
        "--http-allow",
        &format!("GET {NAME}/*"),
        "--",
    ]);
    command.args(argv);
    command
}

/// Reads a head, and gives its first line.
pub fn head(stream: &mut impl BufRead) -> String {
    let lines: Vec<_> =
        stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    lines.into_iter().next().unwrap_or_default()
}

/// Answers `GET /N` with N bytes, one client at a time, and keeps the connection when N is 1.
fn serve(server: &TcpListener) {
    raise_file_limit();
    let (block, mut kept) = (vec![b'x'; 1 << 20], Vec::new());
    for mut stream in server.incoming().flatten() {
        let request = head(&mut BufReader::new(&stream));
        let Some(Ok(size)) = request.split(['/', ' ']).nth(2).map(str::parse::<usize>) else {
            continue;
        };
        let close = if size == 1 { "" } else { "Connection: close\r\n" };
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n{close}\r\n");
        stream.write_all(&[head.as_bytes(), &block[..size % block.len()]].concat()).unwrap();
        (0..size / block.len()).for_each(|_| stream.write_all(&block).unwrap());
        kept.extend((size == 1).then_some(stream));
    }
}

fn raise_file_limit() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Nofile);
    setrlimit(Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// Megabytes a second for `download`, and the median milliseconds of a request for `connect`.
fn client(part: &str, host: &str) -> f64 {
    let address = host.to_socket_addrs().unwrap().find(SocketAddr::is_ipv4).unwrap();
    let mut block = vec![0; 1 << 20];
    let mut get = |size: usize| {
        let began = Instant::now();
        let mut stream = TcpStream::connect(address).unwrap();
        stream
            .write_all(format!("GET /{size} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())
            .unwrap();
        let mut reader = BufReader::new(&stream);
        assert_eq!(head(&mut reader), "HTTP/1.1 200 OK");
        let mut left = size;
        while left > 0 {
            let read = reader.read(black_box(&mut block)).unwrap();
            left -= Some(read).filter(|read| *read > 0).expect("the whole body");
        }
        (began.elapsed().as_secs_f64(), stream)
    };
    match part {
        "download" => DOWNLOAD as f64 / 1e6 / get(DOWNLOAD).0,
        "connect" => median((0..CONNECTIONS).map(|_| get(2).0 * 1000.0).collect()),
        _ => {
            raise_file_limit();
            let open: Vec<_> = (0..CONNECTIONS).map(|_| get(1)).collect();
            println!("open");
            std::io::read_to_string(std::io::stdin()).unwrap();
            open.len() as f64
        }
    }
}
