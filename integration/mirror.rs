//! A package mirror on the loopback, serving a directory that the test fills.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::harness::Fixture;

pub struct Mirror {
    pub url: String,
    pub dir: PathBuf,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mirror {
    pub fn new(site: &Fixture) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let dir = site.outside.join(format!("mirror-{}", address.port()));
        site.dir(&dir);
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (served, seen) = (dir.clone(), requests.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (served, seen) = (served.clone(), seen.clone());
                std::thread::spawn(move || serve(&stream, &served, &seen));
            }
        });
        Self { url: format!("http://{address}"), dir, requests }
    }

    /// How many requests had `text` in their head.
    pub fn asked(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|head| head.contains(text)).count()
    }

    /// Runs a script that publishes a package, in an empty directory, with `$M` for the served directory
    /// and `$URL` for its address.
    pub fn publish(&self, site: &Fixture, script: &str) {
        let (dir, url) = (self.dir.display(), &self.url);
        let start = format!("set -e; M={dir} URL={url}; cd $(mktemp -d -p $M)");
        site.unconfined(&format!("{start}\n{script}")).succeeded();
    }
}

fn serve(mut stream: &TcpStream, dir: &Path, seen: &Mutex<Vec<String>>) -> Option<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    loop {
        let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let mut words = head.first()?.split([' ', '?']);
        let (method, path) = (words.next()?, dir.join(&words.next()?[1..]));
        seen.lock().unwrap().push(head.join("\n"));
        let is_last = head.iter().any(|line| line.eq_ignore_ascii_case("connection: close"));
        let (path, kind) = match path.is_dir() {
            true => (path.join("index.html"), "text/html"),
            false => (path, "application/json"),
        };
        let (status, body) = std::fs::read(path).map_or((404, Vec::new()), |body| (200, body));
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        );
        stream
            .write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat())
            .ok()?;
        if is_last {
            return None;
        }
    }
}

impl Fixture {
    /// Every name, size, time and byte beneath some directories of home.
    pub fn fingerprint(&self, dirs: &str) -> String {
        let list =
            format!("cd ~ && find {dirs} -printf '%p %s %T@ %m\\n' -type f -exec cksum {{}} +");
        self.unconfined(&list).succeeded().stdout
    }

    /// A contract with `setup`, which may reach one registry, and `test`, which has no network.
    pub fn setup_and_test(&self, registry: &str, setup: &str, test: &str) -> &Self {
        self.contract(&format!(
            "tasks:\n  setup:\n    run: {setup:?}\n    sandbox: {{network: [\"registry:{registry}\"]}}\n  \
             test:\n    run: {test:?}\n"
        ))
    }
}
