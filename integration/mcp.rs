//! `pinfold mcp`, with the official Python client and with raw lines.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::agent_shell::receipts_of;
use crate::harness::{Fixture, Run, User, binary, both_backends, eventually};
use crate::sessions::listed;

/// `.ci/setup` installs the client there.
const PYTHON: &str = "/opt/pinfold-test-mcp/bin/python";

const CONTRACT: &str = r#"
agent:
  safe_tasks: [greet, flood, alone, slow]
tasks:
  greet:
    run: cat; echo "hello $OTA_INPUT_NAME"
    inputs: {name: {required: true}}
  flood: {run: "seq 500000; exit 3"}
  alone: {run: "test ! -e ${TMPDIR:-/tmp}/mark && touch ${TMPDIR:-/tmp}/mark"}
  slow: {run: "touch started; echo under way; exec sleep 600"}
  publish: {run: touch released, approval: {approvers: release}}
"#;

#[test]
fn the_official_client_lists_runs_is_refused_requests_and_cancels() {
    for (user, handshake) in [(User::Ordinary, "auto"), (User::Root, "legacy")] {
        let site = Fixture::of(user);
        let mut client = site.contract(CONTRACT).command(PYTHON);
        client.args(["-c", include_str!("mcp_client.py")]).arg(binary()).arg(handshake);
        client.ran().succeeded().says("cancels");
        assert!(site.has("started") && !site.has("released"));
        let filed = site.run(&["requests", "--json"]).json()["requests"][0].take();
        assert_eq!([&filed["requester"], &filed["target"]], ["bot", "publish"]);
        assert_eq!(receipts_of(&site, "greet")[0]["actor"], "bot");
    }
}

/// The server, spoken to line by line.
struct Server {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Server {
    fn start(site: &Fixture) -> Self {
        Self::with(site, &[])
    }

    fn with(site: &Fixture, flags: &[&str]) -> Self {
        let mut command = site.pinfold(&[&["mcp"], flags].concat());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut server = Self { process, replies };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        server.send(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}));
        server.reply(0);
        server.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        server
    }

    fn send(&mut self, line: impl std::fmt::Display) {
        self.process.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn ask(&mut self, id: u32, tool: &str, arguments: Value) {
        let params = json!({"name": tool, "arguments": arguments});
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}));
    }

    fn reply(&mut self, id: u32) -> Value {
        let mut replies =
            self.replies.by_ref().map(|line| serde_json::from_str(&line.unwrap()).unwrap());
        replies.find(|reply: &Value| reply["id"] == id).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask(1, tool, arguments);
        self.reply(1)["result"].take()
    }

    fn hang_up(mut self) {
        drop(self.process.stdin.take());
        assert!(self.process.wait().unwrap().success());
    }
}

#[test]
fn a_run_ends_and_is_recorded_when_the_client_hangs_up() {
    let site = Fixture::new();
    let mut server = Server::start(site.contract(CONTRACT));
    server.ask(7, "run_task", json!({"task": "slow"}));
    eventually("the task starts", || site.has("started"));
    assert_eq!(server.call("run_task", json!({"task": "alone"}))["isError"], false);
    server.hang_up();
    assert_eq!(receipts_of(&site, "slow")[0]["exit_code"], 143);
}

#[test]
fn a_result_counts_the_changes() {
    let site = Fixture::new();
    let contract = "agent: {safe_tasks: [edit]}\ntasks: {edit: {run: 'rm old; touch new'}}";
    let mut server = Server::start(site.contract(contract).file("old", "1"));
    let result = server.call("run_task", json!({"task": "edit"}));
    assert!(result["content"][0]["text"].as_str().unwrap().contains("changes: 1 made, 1 removed"));
    assert_eq!(result["structuredContent"]["changes"]["removed"], 1);
    server.hang_up();
    site.run(&["undo"]).succeeded();
    assert!(site.has("old") && !site.has("new"));
}

#[test]
fn every_bad_line_is_answered_and_leaves_the_server_working() {
    let site = Fixture::new();
    let mut server = Server::start(site.contract(CONTRACT));
    let (deep, long) = ("[".repeat(100_000), format!("\"{}\"", "x".repeat(17 << 20)));
    for (line, id, code) in [
        ("not json", Value::Null, -32700),
        (r#"{"jsonrpc": "2.0", "id": 3, "method": "#, Value::Null, -32700),
        (&deep, Value::Null, -32700),
        (&long, Value::Null, -32600),
        ("{}", Value::Null, -32600),
        ("[1]", Value::Null, -32600),
        (r#"{"jsonrpc": "2.0", "id": 4}"#, 4.into(), -32600),
        (r#"{"id": "five", "method": "ping"}"#, "five".into(), -32600),
        (r#"{"jsonrpc": "2.0", "id": {}, "method": "ping"}"#, Value::Null, -32600),
    ] {
        server.send("");
        server.send(line);
        let reply: Value = serde_json::from_str(&server.replies.next().unwrap().unwrap()).unwrap();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &code.into()), "{line:.60}");
    }
    server.send("\u{feff}{\"jsonrpc\": \"2.0\", \"id\": 6, \"method\": \"ping\"}\r");
    assert_eq!(server.reply(6)["result"], json!({}));
    server.ask(2, "remove_sandbox", json!({}));
    assert_eq!(server.reply(2)["error"]["code"], -32602);
    assert_eq!(server.call("run_task", json!({"task": 1}))["isError"], true);
    let greeted = server.call("run_task", json!({"task": "greet", "inputs": {"name": 7}}));
    assert_eq!(greeted["structuredContent"]["stdout"], "hello 7\n");
    server.hang_up();
}

#[test]
fn the_contract_is_fixed_but_trust_is_current() {
    let site = Fixture::new();
    let above = CONTRACT.replace("  alone: {", "  alone: {sandbox: {env: [TOKEN]}, ");
    let mut server = Server::start(site.contract(&above));
    let mut status =
        |task| server.call("run_task", json!({"task": task}))["structuredContent"]["status"].take();
    assert_eq!(status("alone"), "blocked");
    site.run(&["trust", "--yes"]).succeeded();
    assert_eq!(status("alone"), "succeeded");
    site.run(&["trust", "--revoke"]).succeeded();
    assert_eq!(status("alone"), "blocked");
    site.contract(&CONTRACT.replace("[greet,", "[publish, greet,"));
    assert_eq!(status("publish"), "blocked");
    server.hang_up();
}

#[test]
fn only_the_agents_receipts_of_this_workspace_can_be_read() {
    let site = Fixture::new();
    site.contract(CONTRACT).file(site.outside.join("pinfold.yaml"), CONTRACT);
    let id = |words: &[&str]| site.run(words).succeeded().json()["id"].take();
    let mut server = Server::start(&site);
    for (words, is_withheld) in [
        (&["run", "alone", "--json", "--agent"][..], false),
        (&["run", "alone", "--json"], true),
        (&["run", "alone", "--json", "--agent", "--file", "../outside/pinfold.yaml"], true),
    ] {
        assert_eq!(server.call("read_receipt", json!({"id": id(words)}))["isError"], is_withheld);
    }
    server.hang_up();
}

#[test]
fn a_run_that_prints_one_word_has_a_short_result() {
    let site = Fixture::new();
    let mut server = Server::start(site.contract(CONTRACT));
    let result = server.call("run_task", json!({"task": "greet", "inputs": {"name": "you"}}));
    assert_eq!(result["structuredContent"]["stdout"], "hello you\n");
    assert!(result.to_string().len() < 300, "{result}");
    server.hang_up();
}

#[test]
fn commands_share_a_session_that_follows_the_policy_and_ends_with_the_server() {
    both_backends(|site| {
        let mut plain = Server::start(site.contract(CONTRACT).file("a", "hidden"));
        assert_eq!(plain.call("run_command", json!({"command": "touch ran"}))["isError"], true);
        plain.hang_up();
        assert!(!site.has("ran"));

        let mut server = Server::with(site, &["--commands"]);
        let mut run = |arguments| server.call("run_command", arguments).to_string();
        assert!(run(json!({"command": "cp a ~ && pinfold run greet you"})).contains("hello you"));
        assert!(run(json!({"command": "cat ~/a"})).contains("hidden"));
        assert!(run(json!({"command": "sleep 600", "timeout": "100ms"})).contains("out of time"));
        let told = run(json!({"command": "getent hosts a.test"}));
        let id = listed(site)[0]["id"].take();
        assert!(told.contains(&format!("session allow {} --net a.test", id.as_str().unwrap())));

        site.policy("deny: {read: [a]}");
        let after = run(json!({"command": "cat a ~/a; echo ran"}));
        assert!(!after.contains("hidden") && after.contains("ran"), "{after}");
        site.contract(&format!("{CONTRACT}sandbox: {{hide: [b]}}"));
        assert!(run(json!({"command": "touch ran"})).contains("contract has changed"));
        site.contract(CONTRACT);
        assert!(run(json!({"command": "echo back"})).contains("back"));
        server.hang_up();
        assert!(listed(site).is_empty() && !site.has("ran"));
    });
}

#[test]
fn a_request_can_wait_for_its_decision() {
    let site = Fixture::new();
    let mut server = Server::start(site.contract(CONTRACT));
    let asked = json!({"task": "publish", "reason": "ready", "duration": "1h", "wait": "10m"});
    server.ask(5, "request_approval", asked);
    let filed = || site.run(&["requests", "--json"]).json()["requests"][0]["id"].clone();
    eventually("it is filed", || filed().is_string());
    site.run(&["reject", filed().as_str().unwrap(), "--reason", "not today"]).succeeded();
    let result = server.reply(5)["result"].take();
    assert!(result["isError"] == true && result["content"].to_string().contains("not today"));
    server.hang_up();
}
