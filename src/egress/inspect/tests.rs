use super::*;
use crate::egress::proxy::Proxy;
use crate::egress::rules::request;
use crate::fuzz::{damage, rounds};

const GET: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
const OTHER: &str = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n";

/// What reaches a.test on port 80 when the stream arrives in pieces of `size`, and what stops it.
fn relay(stream: &[u8], size: usize, via: Option<&Forwarding>) -> (Vec<u8>, Option<Violation>) {
    let (rules, request) = (Rules::of("a.test b.test", "", ""), request("a.test:80"));
    let mut inspector = Inspector::new(&rules, &request, via);
    let (mut rest, mut passed) = (stream, Vec::new());
    while !rest.is_empty() {
        let skipped = inspector.skip().min(rest.len() as u64) as usize;
        passed.extend(rest.split_off(..skipped).unwrap());
        match inspector.feed(rest.split_off(..size.min(rest.len())).unwrap()) {
            Ok(bytes) => passed.extend(bytes),
            Err(violation) => return (passed, Some(violation)),
        }
    }
    (passed, None)
}

#[track_caller]
fn passes(stream: impl AsRef<[u8]>) {
    let stream = stream.as_ref();
    for size in [1, 2, 7, 4096] {
        assert_eq!(relay(stream, size, None), (stream.to_vec(), None), "{}", stream.escape_ascii());
    }
}

#[track_caller]
fn stops(stream: impl AsRef<[u8]>, violation: &Violation) {
    let stream = stream.as_ref();
    for size in [1, 2, 7, 4096] {
        let (passed, found) = relay(stream, size, None);
        assert_eq!(found.as_ref(), Some(violation), "{}", stream.escape_ascii());
        assert!(passed.len() < stream.len());
    }
}

fn vector(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
}

fn hello(names: &[&str], record: usize) -> Vec<u8> {
    let extension = |name: &&str| {
        let entry = [&[0][..], &vector(2, name.as_bytes())].concat();
        [&[0, 0][..], &vector(2, &vector(2, &entry))].concat()
    };
    let padding = [0, 21, 0, 2, 0, 0];
    let extensions: Vec<_> = padding.into_iter().chain(names.iter().flat_map(extension)).collect();
    let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &vector(2, &extensions)].concat();
    let message = [&[1][..], &vector(3, &body)].concat();
    message.chunks(record).flat_map(|part| [&[22, 3, 1][..], &vector(2, part)].concat()).collect()
}

fn chunked(chunks: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}")
}

#[test]
fn a_hello_must_name_the_listed_host_however_it_is_cut() {
    let other = Violation::ServerName("b.test".into());
    for record in [1, 3, 50, 1000] {
        passes([hello(&["A.test"], record), OTHER.into()].concat());
        stops(hello(&["b.test"], record), &other);
        stops(hello(&["a.test", "b.test"], record), &other);
        stops(hello(&[], record), &Violation::NoServerName);
    }
}

#[test]
fn a_hello_cannot_hide_behind_what_servers_skip() {
    let other = hello(&["b.test"], 1000);
    for skipped in [&[21, 3, 1, 0, 2, 1, 90][..], &[21, 0, 0, 0, 2, 1, 90], &[22, 3, 1, 0, 0]] {
        stops([skipped, &other].concat(), &Violation::Unreadable);
    }
    stops([&[22, 0, 0], &other[3..]].concat(), &Violation::ServerName("b.test".into()));
}

#[test]
fn every_request_on_a_connection_is_checked() {
    let post = format!("POST / HTTP/1.1\r\nhost: A.test:80\r\nContent-Length: 32\r\n\r\n{OTHER}");
    let chunks = chunked(&format!("20;x=y\r\n{OTHER}\r\n0\r\nSum: 1\r\n\r\n"));
    let upgrade = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: h2c\r\n\r\n";
    for first in ["", "\r\n", GET, "GET / HTTP/1.0\n\n", &post, &chunks, upgrade] {
        passes(format!("{first}{GET}"));
        stops(format!("{first}{OTHER}"), &Violation::Host("b.test".into()));
    }
    passes([upgrade.as_bytes(), b"\x81\x82 anything"].concat());
    passes(format!("{upgrade}PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"));
    stops("PRI * HTTP/2.0\r\n\r\n", &Violation::BareHttp2);
}

#[test]
fn every_place_that_names_a_host_is_checked() {
    passes("GET http://a.test?x HTTP/1.1\r\nHost: a.test\r\n\r\n");
    for (start, host) in [
        ("GET http://b.test/ HTTP/1.1", "b.test"),
        ("GET http://a.test:80@b.test/ HTTP/1.1", "a.test:80@b.test"),
        ("CONNECT b.test:443 HTTP/1.1", "b.test"),
        ("get / HTTP/1.1\r\nHost: b.test", "b.test"),
    ] {
        stops(format!("{start}\r\nHost: a.test\r\n\r\n"), &Violation::Host(host.into()));
    }
}

#[test]
fn ambiguous_or_endless_requests_are_refused() {
    for fields in [
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: +1",
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: xchunked",
        "Host : b.test",
        "X: 1\r\n Host: b.test",
        "X: 1\nContent-Length: 9",
        &format!("X: {}", "x".repeat(2 * MAX_HEAD_BYTES)),
    ] {
        stops(format!("GET / HTTP/1.1\r\n{fields}\r\n\r\n"), &Violation::Unreadable);
    }
    for chunks in ["1\nx\r\n", "1\r\nxy\r\n", "\r\n", "0\r\nGET http://b.test/ HTTP/1.1\r\n"] {
        stops(chunked(chunks), &Violation::Unreadable);
    }
    stops("GET\t/\thttp/1.1\r\n\r\n", &Violation::Unreadable);
    stops(
        format!("GET /{} HTTP/1.1\r\n\r\n", "x".repeat(2 * MAX_HEAD_BYTES)),
        &Violation::Unreadable,
    );
}

#[test]
fn no_other_space_gets_a_request_past() {
    passes("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
    for space in *b" \t\x0b\x0c\r\x1c\x1d\x1e\x1f\x85\xa0" {
        for line in ["GET_/ HTTP/1.1", "GET /_HTTP/1.1", "_GET / HTTP/1.1"] {
            let request = format!("{line}\r\nHost: b.test\r\n\r\n");
            let bytes =
                Vec::from_iter(request.bytes().map(|it| if it == b'_' { space } else { it }));
            let (sent, violation) = relay(&bytes, 5, None);
            assert!(violation.is_some() && sent.len() < line.len(), "{space:x} in {line}");
        }
    }
}

#[test]
fn other_protocols_pass_without_waiting() {
    for stream in
        ["SSH-2.0-OpenSSH_9.2 Debian\r\n", "ping", "SET a b", "EHLO x\r\n", "\0\0\0\x08", "\x16"]
    {
        passes(stream);
    }
    passes(format!("a {}", "b".repeat(2 * MAX_HEAD_BYTES)));
}

#[test]
fn a_proxy_is_sent_only_requests_for_the_granted_host() {
    let via = Proxy::parse("http://u:p@proxy.test:3128").unwrap().forwarding(&request("a.test:80"));
    let sent =
        "GET http://a.test/ HTTP/1.1\r\nProxy-Authorization: Basic dTpw\r\nHost: a.test\r\n\r\n";
    assert_eq!(relay(GET.repeat(2).as_bytes(), 5, Some(&via)), (sent.repeat(2).into(), None));
    let orders = [
        "GET http://b.test/\r\n",
        "CONNECT a.test:22 HTTP/1.1\r\n\r\n",
        "\x01",
        "TRACE / HTTP/1.1\r\n\r\n",
    ];
    for stream in orders {
        assert_eq!(relay(stream.as_bytes(), 5, Some(&via)), (vec![], Some(Violation::NotHttp)));
    }
}

#[test]
fn damaged_streams_are_judged_alike_however_they_are_cut() {
    let mut random = fastrand::Rng::with_seed(443);
    let seeds =
        [hello(&["a.test"], 30), hello(&["b.test"], 99), chunked("1\r\nx\r\n0\r\n\r\n").into()];
    let mut stopped = 0;
    for round in 0..rounds(15_000) {
        let mut stream = damage(&mut random, seeds[round % 3].clone());
        stream.extend(GET.bytes());
        let (whole, verdict) = relay(&stream, stream.len(), None);
        let (cut, same) = relay(&stream, random.usize(1..9), None);
        assert_eq!(verdict, same, "{}", stream.escape_ascii());
        assert!(stream.starts_with(&whole) && stream.starts_with(&cut));
        stopped += usize::from(verdict.is_some());
    }
    assert!((rounds(3000)..rounds(14_000)).contains(&stopped), "{stopped}");
}
