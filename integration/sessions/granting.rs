//! A refused host is told to the agent and the operator, and granted with no restart.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::json;

use super::{Session, listed};
use crate::harness::{Fixture, RunResult, both_backends, each_backend, eventually};
use crate::network::world::World;

const NOTIFY: &str = r#"notify: echo "$PINFOLD_EVENT $PINFOLD_SUBJECT $PINFOLD_COMMAND" >> ~/told"#;

fn told(site: &Fixture) -> String {
    std::fs::read_to_string(site.home.join("told")).unwrap_or_default()
}

fn start<'a>(site: &'a Fixture, world: &World<'_>, flags: &[&str]) -> Session<'a> {
    let start = site.pinfold(&[&["session", "start", "--json"], flags].concat());
    Session::start_by(site, &mut world.on_host(&start))
}

fn is_refused_and_then_allowed(session: &Session<'_>, host: &str, fetch: &str) {
    let (site, id) = (session.site, &session.id);
    let command = format!("pinfold session allow {id} --net {host}");
    session.sh(fetch).task_failed().says(&command);
    session.sh(fetch).task_failed().says(&command);
    assert_eq!(listed(site)[0]["refused"], json!([host]));
    site.run(&["session", "list"]).says(&command);
    session.sh("pinfold session list").says(&command);
    eventually("the operator is told once", || told(site) == format!("refused {host} {command}\n"));

    site.run(&["session", "allow", id, "--net", host]).succeeded();
    let receipt = session.receipt_of(fetch);
    assert_eq!(receipt["ok"], true, "{receipt}");
    assert!(receipt["steps"][0]["grants"]["network"].to_string().contains(host));
    assert_eq!(receipt["steps"][0]["connections"].as_array().unwrap().len(), 1);
    assert_eq!(listed(site)[0]["refused"], json!([]));
    site.run(&["receipts"]).says("pinfold session allow");
}

#[test]
fn a_refused_host_is_told_and_then_allowed() {
    each_backend(|site| {
        let world = World::new(site.policy(&format!("{NOTIFY}\ndeny: {{network: [six.test]}}")));
        let session = start(site, &world, &["--agent"]);
        let fetch = "curl -sS --cacert ca.pem https://listed.test/page";
        is_refused_and_then_allowed(&session, "listed.test", fetch);
        let allow = |host| site.run(&["session", "allow", &session.id, "--net", host]);
        allow("six.test").exits(77).says("policy.yaml");
        allow("registry:npm").exits(2).says("start a new one");
        session.sh("curl -sS http://six.test/ || curl -sS http://unlisted.test/").task_failed();
        world.saw_nothing_of(&["six.test", "unlisted.test"]);
    });
}

#[test]
fn a_port_of_the_hosts_is_allowed() {
    each_backend(|site| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = format!("localhost:{}", server.local_addr().unwrap().port());
        let serving = std::thread::spawn(move || {
            let (mut stream, _) = server.accept().unwrap();
            let mut lines = BufReader::new(&stream).lines();
            lines.find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n").unwrap();
        });
        let session = Session::start(site.policy(NOTIFY), &["--agent"]);
        is_refused_and_then_allowed(&session, &host, &format!("curl -sS http://{host}/"));
        serving.join().unwrap();
    });
}

#[test]
fn a_running_agent_is_granted_a_host() {
    both_backends(|site| {
        let world = World::new(site);
        let fetch = "curl -sS --cacert ca.pem https://listed.test/page";
        let script = format!("! {fetch} && read go && {fetch}");
        let mut agent = world.on_host(&site.pinfold(&["exec", "--agent", "sh", "-c", &script]));
        agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let agent = agent.spawn().unwrap();
        let refused =
            || listed(site).first().is_some_and(|it| it["refused"] == json!(["listed.test"]));
        eventually("it is refused", refused);
        world.saw_nothing_of(&["listed.test"]);
        let id = listed(site)[0]["id"].take();
        site.run(&["session", "allow", id.as_str().unwrap(), "--net", "listed.test"]).succeeded();
        agent.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        RunResult::from(agent.wait_with_output().unwrap()).succeeded();
        assert!(world.seen().contains("listed.test"));
    });
}

#[test]
fn a_host_with_listed_requests_stays_as_it_is_and_another_can_be_allowed() {
    let site = &Fixture::new();
    let world = World::new(site);
    let session = start(site, &world, &["--net", "GET other.test/one"]);
    let allow = |host| site.run(&["session", "allow", &session.id, "--net", host]);
    allow("other.test").exits(125).says("some requests");
    let fetch = "curl -sS --cacert ca.pem https://listed.test/page";
    session.sh(fetch).task_failed();
    allow("listed.test").succeeded();
    let receipt = session.receipt_of(fetch);
    assert!(receipt["ok"] == true && receipt["steps"][0]["denials"] == json!([]), "{receipt}");
    assert!(world.seen().contains("listed.test"));
}

#[test]
fn a_policy_in_the_workspace_cannot_name_a_command() {
    let site = Fixture::new();
    site.file("own.yaml", NOTIFY).contract("tasks: {a: {run: 'true', approval: {approvers: x}}}");
    let request = |policy: &str, reason: &str| {
        let words = ["request", "a", "--reason", reason, "--duration=1h", "--policy", policy];
        site.run(&words).succeeded();
    };
    request("own.yaml", "first");
    request(
        site.file("../outside/real.yaml", NOTIFY).path("../outside/real.yaml").to_str().unwrap(),
        "second",
    );
    eventually("the operator is told", || told(&site).contains("real.yaml"));
    assert_eq!(told(&site).lines().count(), 1);
}
