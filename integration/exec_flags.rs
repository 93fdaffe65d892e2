//! The flags of `exec` that programs use.

use std::io::Read;
use std::net::{SocketAddr, TcpListener, TcpStream};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde_json::Value;

use crate::harness::{Fixture, both_backends, each_backend, eventually};

fn receipt(site: &Fixture, path: &str) -> Value {
    serde_json::from_str(&site.read(path)).unwrap()
}

#[test]
fn a_command_gets_its_folder_and_variables() {
    each_backend(|site| {
        site.dir("sub");
        let script = r#"echo "${PWD##*/} $A $B""#;
        let flags = ["exec", "--cwd", "sub", "--env", "A=x=y", "--env", "B=", "--"];
        site.run(&[&flags[..], &["sh", "-c", script]].concat()).prints("sub x=y \n");
        site.run(&["exec", "--cwd", "absent", "--", "true"]).exits(126).says("cannot enter");
        site.run(&["exec", "--env", "=x", "--", "true"]).exits(2).says("NAME=VALUE");

        site.policy("deny: {env: [A]}\n");
        site.run(&["exec", "--env", "A=x", "--", "touch", "ran"]).exits(125).says("deny.env");
        assert!(!site.has("ran"));
    });
}

#[test]
fn a_command_is_held_to_its_limits() {
    both_backends(|site| {
        let hit = |flags: &[&str], script: &str| {
            let words = [&["exec", "--json"], flags, &["--", "python3", "-c", script]].concat();
            site.run(&words).json()["steps"][0]["limit_hit"].clone()
        };
        assert_eq!(hit(&["--timeout", "200ms"], "import time; time.sleep(600)"), "timeout");
        let hog = "import time; held = b'x' * (200 << 20); time.sleep(600)";
        assert_eq!(hit(&["--memory", "64MiB"], hog), "memory");
        assert_eq!(hit(&["--memory", "1GiB", "--timeout", "10m"], "pass"), Value::Null);
        site.run(&["exec", "--timeout", "0s", "--", "true"]).exits(2).says("longer than zero");
    });
}

#[test]
fn a_port_is_published() {
    both_backends(|site| {
        // While this is bound and does not listen, the kernel gives the port to no other test, and
        // Pinfold can still listen on it.
        let held = rustix::net::socket_with(
            AddressFamily::INET,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .unwrap();
        rustix::net::sockopt::set_socket_reuseaddr(&held, true).unwrap();
        rustix::net::bind(&held, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let held = TcpListener::from(held);
        let port = held.local_addr().unwrap().port();
        let script = format!(
            "import socket; s = socket.create_server(('127.0.0.1', {port})); \
             open('up', 'w'); s.accept()[0].sendall(b'hello')"
        );
        let words = ["exec", "--listen", &port.to_string(), "--", "python3", "-c", &script];
        let mut server = site.pinfold(&words).spawn().unwrap();
        eventually("the server is up", || site.has("up"));
        let mut heard = String::new();
        TcpStream::connect(("127.0.0.1", port)).unwrap().read_to_string(&mut heard).unwrap();
        assert_eq!(heard, "hello");
        assert!(server.wait().unwrap().success());
    });
}

#[test]
fn quiet_and_receipt_leave_both_streams_to_the_command() {
    let site = Fixture::new();
    let script = "echo out; echo err >&2; exit 3";
    site.confined(script).exits(3).says("failed with exit 3");
    for flag in ["--quiet", "--receipt=r.json"] {
        let ran = site.run(&["exec", flag, "--", "sh", "-c", script]).exits(3).prints("out\n");
        assert_eq!(ran.stderr, "err\n");
    }
    assert_eq!(receipt(&site, "r.json")["exit_code"], 3);

    site.run(&["exec", "--receipt", "absent/r.json", "--", "touch", "ran"]).exits(2);
    assert!(!site.has("ran"));

    site.policy("deny: {network: [denied.test]}\n");
    site.run(&["exec", "--quiet", "--net", "denied.test", "true"]).exits(77).says("denied.test");
    site.run(&["exec", "--receipt=r.json", "--net", "denied.test", "true"]).exits(77);
    assert_eq!(receipt(&site, "r.json")["status"], "blocked");
}

#[test]
fn a_command_cannot_lead_its_receipt_elsewhere() {
    let site = Fixture::new();
    let kept = site.outside.join("r.json");
    site.file(&kept, "kept").dir("out");
    let outside = site.outside.display();
    for script in
        [format!("ln -s {outside}/r.json out"), format!("mv out old; ln -s {outside} out")]
    {
        site.run(&["exec", "--receipt", "out/r.json", "--", "sh", "-c", &script]).succeeded();
        assert_eq!(site.read(&kept), "kept");
    }
    assert_eq!(receipt(&site, "old/r.json")["ok"], true);
}
