//! Terminated TLS with many requests, a sudden end, and no descriptors.

use std::process::Stdio;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::site::{Site, TOKEN, as_one_user};
use crate::harness::{Run, eventually};
use crate::load::endings::pause;
use crate::load::journal::Paused;
use crate::load::{count, report};

/// `ask N` makes N requests that are granted, 8 at a time and by turns in both versions of HTTP, and a
/// few that are not. The server echoes the token, and the replies go to the file `replies`.
const ASK: &str = r#"rest() { echo; read _; }
get() { curl -s -m 60 -H "Authorization: Bearer $TOKEN" "$@" >>replies; }
ask() {
  for version in --http1.1 --http2; do
    get $version -Z --parallel-max 8 "https://api.test/echo/gzip?[1-$(($1 / 2))]" --compressed
    get $version https://api.test/forbidden; get $version -X DELETE https://api.test/echo/gzip
  done
}"#;

fn start(site: &Site, script: &str) -> Paused {
    let grants = ["--net", "GET api.test/echo/*", "--secret", "TOKEN@api.test"];
    let mut command = site.pinfold(&[&["exec"], &grants[..], &["--", "sh", "-c"]].concat());
    command.arg(format!("{ASK}\n{script}")).stdin(Stdio::piped()).stdout(Stdio::piped());
    site.files.file("replies", "");
    Paused(command.stderr(Stdio::null()).spawn().unwrap())
}

/// How many requests the server has had. Each was granted and had the token, and no reply has it.
fn served(site: &Site) -> usize {
    let asked = site.asked();
    assert!(
        asked.iter().all(|it| it.starts_with("GET /echo/gzip?") && it.ends_with('!')),
        "{asked:?}"
    );
    assert!(!site.files.read("replies").contains(TOKEN));
    asked.len()
}

/// The last receipt's count of the granted requests.
fn recorded(site: &Site) -> usize {
    let receipt = site.run(&["receipts", "show", "last", "--json"]).json();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let requests =
        list(&receipt["steps"][0]["connections"]).into_iter().flat_map(|it| list(&it["requests"]));
    let granted = requests.filter(|it| it["method"] == "GET" && it["path"] == "/echo/gzip");
    granted.map(|it| it["count"].as_u64().unwrap() as usize).sum()
}

#[test]
fn many_requests_are_all_swapped_and_counted() {
    as_one_user(|site| {
        let (requests, began) = (count(200, 20_000), Instant::now());
        let mut run = start(site, &format!("ask 20; rest; ask {requests} ; rest"));
        run.said();
        let early = run.descriptors().len();
        run.resume();
        run.said();
        // Without namespaces, the broker lets go of sockets some dozens at a time.
        let slack = if site.files.namespaces { 4 } else { 150 };
        eventually("the connections are closed", || run.descriptors().len() <= early + slack);
        run.resume();
        assert!(run.0.wait().unwrap().success());
        assert_eq!([served(site), recorded(site)], [requests + 20; 2]);
        assert_eq!(site.files.read("replies").matches("tok_").count(), requests + 20);
        report(site.files, site.files.namespaces, began, &format!("{requests} requests"));
    });
}

#[test]
fn a_run_that_ends_amid_requests_leaks_nothing_and_counts_all_that_it_sent() {
    as_one_user(|site| {
        let (rounds, began, random) =
            (count(4, 100), Instant::now(), &mut fastrand::Rng::with_seed(3));
        for signal in [Signal::TERM, Signal::KILL].repeat(rounds / 2) {
            let (mut run, length) =
                (start(site, "while :; do ask 40; done"), random.u64(1..20_000));
            let seen = site.files.outside.join("seen");
            eventually("requests arrive", || seen.metadata().unwrap().len() >= length);
            pause(random);
            kill_process(Pid::from_child(&run.0), signal).unwrap();
            run.0.wait().unwrap();
            // The server has one thread, and a handshake takes it several turns.
            site.unconfined("curl -s https://api.test/open").succeeded();
            let own = |line: &&str| !line.contains(r#""url":"/open""#);
            let lines: String = site.files.read(&seen).split_inclusive('\n').filter(own).collect();
            std::fs::write(&seen, lines).unwrap();
            let (served, recorded) = (served(site), recorded(site));
            assert!(signal == Signal::KILL || recorded >= served, "{recorded} of {served}");
        }
        let verified = site.pinfold(&["receipts", "verify", "--json"]).ran().succeeded().json();
        assert_eq!(verified["records"], rounds + rounds / 2);
        report(site.files, site.files.namespaces, began, &format!("{rounds} runs ended"));
    });
}

#[test]
fn a_request_whose_reply_is_not_awaited_is_in_the_receipt() {
    as_one_user(|site| {
        let script = r#"for version in 1.1 2; do
            curl -s --http$version -H "Authorization: Bearer $TOKEN" https://api.test/silent & done; read _"#;
        let grants = ["--net", "api.test", "--secret", "TOKEN@api.test"];
        let mut command =
            site.pinfold(&[&["exec"], &grants[..], &["--", "sh", "-c", script]].concat());
        let mut run = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let seen = site.files.outside.join("seen");
        eventually("both arrive", || site.files.read(&seen).matches('\n').count() == 2);
        run.wait().unwrap();
        let receipt = site.run(&["receipts", "show", "last", "--json"]).json();
        let request = &receipt["steps"][0]["connections"][0]["requests"][0];
        assert!(
            request["path"] == "/silent" && request["count"] == 2 && request["status"].is_null(),
            "{request}"
        );
    });
}

#[test]
fn with_no_descriptors_left_requests_fail_and_none_passes_unread() {
    as_one_user(|site| {
        // The relay starts with the first request.
        let script = r#"exec 3>>replies; get() { curl -s -H "Authorization: Bearer $TOKEN" "$@" >&3; }
            get -m 60 https://api.test/forbidden; rest
            get -m 1 https://api.test/forbidden & get -m 1 --compressed https://api.test/echo/gzip?0; wait; rest
            get -m 60 -f --compressed https://api.test/echo/gzip?1"#;
        let mut recoveries = 0;
        for spare in 0..count(5, 12) {
            let mut run = start(site, script);
            run.said();
            run.ration(site.files, Some(spare));
            run.resume();
            run.said();
            let (has_recovered, served) = (run.recovers(site.files), served(site));
            assert!(recorded(site) >= served && (served > 0 || !has_recovered));
            recoveries += usize::from(has_recovered);
        }
        assert!(recoveries > 0);
    });
}
