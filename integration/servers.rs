//! Services and server tasks.

use std::net::{TcpListener, TcpStream};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{ORDINARY_ID, Run, both_backends, each_backend, eventually, unshare};

/// A port that nothing on the host is using, below those that the kernel gives to other tests.
fn free_port() -> u16 {
    let mut ports = fastrand::u16(10_000..19_000)..20_000;
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn serve(port: u16) -> String {
    format!("python3 -m http.server -b 127.0.0.1 {port}")
}

#[test]
fn a_service_is_reachable_only_by_the_tasks_that_require_it() {
    each_backend(|site| {
        let port = free_port();
        site.file("page", "served\n").contract(&format!(
            "services:
  web:
    start: touch {outside}; sleep 0.2; {serve}
    endpoints: {{host: {{address: 127.0.0.1, port: {port}}}}}
    readiness: {{kind: http, path: /page, body: {{contains: served}}}}
tasks:
  stranger: {{run: '! curl -s 127.0.0.1:{port}/page'}}
  user:
    run: curl -sf $WEB/page
    requires_services: [web]
    depends_on: [stranger]
    env_bindings: {{WEB: {{from_service: {{service: web}}}}}}",
            outside = site.outside.join("x").display(),
            serve = serve(port),
        ));
        site.run(&["run", "user"]).succeeded().prints("served\n");
        assert!(!site.has(site.outside.join("x")));
    });
}

#[test]
fn a_daemon_outlives_its_start_command_and_its_stop_command_can_end_it() {
    both_backends(|site| {
        let port = free_port();
        site.file("page", "served\n").contract(&format!(
            "services:
  base: {{start: sleep 0.1; echo base >> log, stop: echo base stopped >> log}}
  web:
    depends_on: [base]
    start: '{serve} & echo $! > pid; echo web >> log'
    stop: kill $(cat pid) && echo web stopped >> log
    healthcheck: curl -sf 127.0.0.1:{port}/page
    endpoints: {{host: {{port: {port}}}}}
tasks:
  a: {{run: 'curl -sf 127.0.0.1:{port}/page >> log; exit 3', requires_services: [web]}}",
            serve = serve(port),
        ));
        site.run(&["run", "a"]).exits(3);
        assert_eq!(site.read("log"), "base\nweb\nserved\nweb stopped\nbase stopped\n");
    });
}

#[test]
fn a_server_that_is_never_ready_fails_the_run_before_its_user_starts() {
    both_backends(|site| {
        let run = |start: &str, retries: u16| {
            site.contract(&format!(
            "services: {{s: {{start: '{start}', endpoints: {{host: {{port: 8123}}}}, readiness: {{kind: tcp, retries: {retries}, interval: 200ms}}}}}}
tasks: {{a: {{run: echo a, requires_services: [s]}}}}"
        ));
            site.run(&["run", "a"]).prints("")
        };
        run("sleep 600", 2).exits(124).says("not ready");
        run("echo why >&2; exit 6", 300).exits(6).says("[s] why");
    });
}

#[test]
fn a_target_starts_its_producer_unless_the_caller_gives_an_address() {
    both_backends(|site| {
        let port = free_port();
        site.file("page", "served\n").contract(&format!(
        "tasks:
  tidy: {{run: echo tidy}}
  dev: {{run: {serve}, runtime: {{kind: service, listeners: {{web: {{http: {port}}}}}}}, after_always: [tidy]}}
  a:
    run: curl -sf $OTA_TARGET_API/page || echo $OTA_INPUT_URL
    inputs: {{url: }}
    targets: {{api: {{service: {{task: dev}}, override_input: url, activation: {{mode: ensure_ready}}}}}}",
        serve = serve(port),
    ));
        site.run(&["run", "a"]).succeeded().prints("served\ntidy\n");
        site.run(&["run", "a", "--url", "file:///absent"]).succeeded().prints("file:///absent\n");
    });
}

#[test]
fn a_service_that_the_host_runs_is_reached_only_with_consent() {
    both_backends(|site| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        site.contract(&format!(
        "services: {{db: {{manager: {{kind: host}}, endpoints: {{host: {{address: 127.0.0.1, port: {port}}}}}}}}}
tasks: {{a: {{run: 'bash -c \"echo >/dev/tcp/127.0.0.1/{port}\"', requires_services: [db]}}}}"
    ));
        site.run(&["run", "a"]).exits(77);
        assert!(listener.accept().is_err());
        site.run(&["trust", "--yes"]).succeeded();
        site.run(&["run", "a"]).succeeded();
        listener.accept().unwrap();
    });
}

#[test]
fn a_projection_tells_the_command_its_port() {
    both_backends(|site| {
        site.contract(
            "tasks:
  dev:
    launch: {kind: command, exe: echo, runtime_projection: {listener: web, adapter: uvicorn}}
    runtime: {kind: service, listeners: {web: {http: 8000}}}
    sandbox: {listen: []}",
        );
        site.run(&["run", "dev"]).succeeded().prints("--host 127.0.0.1 --port 8000\n");
    });
}

#[test]
fn an_interrupt_still_runs_the_stop_command() {
    both_backends(|site| {
        site.contract(
            "services: {s: {start: 'sleep 600 &', stop: echo stopped >> log}}
tasks: {a: {run: touch began; exec sleep 600, requires_services: [s]}}",
        );
        let mut run = site.pinfold(&["run", "a"]).spawn().unwrap();
        eventually("the task's start", || site.has("began"));
        kill_process(Pid::from_child(&run), Signal::INT).unwrap();
        assert_eq!((run.wait().unwrap().code(), site.read("log")), (Some(130), "stopped\n".into()));
    });
}

#[test]
fn a_server_in_an_aggregate_is_not_stopped() {
    both_backends(|site| {
        site.contract(
            "tasks:
  dev: {run: sleep 0.2; exit 8, runtime: {kind: service}}
  all: {aggregate: {tasks: [dev]}}",
        );
        site.run(&["run", "all"]).exits(8);
    });
}

#[test]
fn a_workflow_publishes_its_server_checks_it_and_lasts_as_long_as_it() {
    both_backends(|site| {
        let port = free_port();
        site.contract(&format!(
            "surfaces: {{app: {{kind: http, port: {port}, readiness: {{kind: http}}}}}}
checks: [{{name: up, run: 'curl -sf 127.0.0.1:{port} && touch checked'}}]
workflows: {{dev: {{run: {{task: dev}}, readiness: {{checks: [up]}}}}}}
tasks:
  dev:
    run: '{serve} & until [ -e done ]; do sleep 0.01; done; exit 8'
    runtime: {{kind: service, surfaces: [app]}}",
            serve = serve(port),
        ));
        site.run(&["up"]).exits(77);
        site.run(&["trust", "--yes"]).succeeded();
        std::thread::scope(|scope| {
            let up = scope.spawn(|| site.run(&["up"]));
            eventually("the readiness check", || site.has("checked") || up.is_finished());
            let reached = TcpStream::connect(("127.0.0.1", port));
            site.file("done", "");
            up.join().unwrap().exits(8);
            reached.unwrap();
        });
    });
}

#[test]
fn an_address_that_cannot_be_given_refuses_the_task() {
    both_backends(|site| {
        site.contract(
            "services:
           bare: {start: 'true'}
           db: {start: 'true', endpoints: {host: {port: 5432}}}
tasks:
  unbound: {run: touch ran, env_bindings: {URL: {from_service: {service: bare}}}}
  aimless: {run: touch ran, targets: {web: {}}}
  whole:
    run: echo $URL $OTA_TARGET_WEB
    env_bindings: {URL: {from_service: {service: db, format: port}}}
    targets: {web: {url: 'http://web.test'}}",
        );
        site.run(&["run", "unbound"]).exits(77).says("a service with no `endpoints`");
        site.run(&["run", "aimless"]).exits(77).says("neither `service` nor `url`");
        assert!(!site.has("ran"));
        site.run(&["run", "whole"]).succeeded().prints("5432 http://web.test\n");
    });
}

#[test]
fn a_checks_output_says_when_it_was_cut() {
    both_backends(|site| {
        for (lines, is_cut) in [(10, false), (100_000, true)] {
            site.contract(&format!(
                "checks: [{{name: c, run: seq {lines}; false}}]\n\
             tasks: {{t: {{run: 'true', requirements: {{checks: [c]}}}}}}"
            ));
            let ran = site.run(&["run", "t"]).exits(1).says(&format!("] {lines}\n"));
            assert_eq!(ran.stderr.contains("earlier output is left out"), is_cut);
        }
    });
}

#[test]
fn redis_is_spawned_by_a_test_and_reached_by_port_and_by_socket() {
    both_backends(|site| {
        let script = "redis-server --port 6379 --unixsocket redis.sock --save '' >log &
            until redis-cli set key value >/dev/null 2>&1; do kill -0 $! || exit; sleep 0.05; done
            redis-cli -s redis.sock get key; redis-cli -h ::1 client info | grep -o 'laddr=[^ ]*'";
        site.confined(script).succeeded().prints("value\nladdr=[::1]:6379\n");
    });
}

#[test]
fn postgresql_is_a_service() {
    let versions = std::fs::read_dir("/usr/lib/postgresql").unwrap();
    let bin = versions.map(|version| version.unwrap().path().join("bin")).max().unwrap();
    let bin = bin.display();
    both_backends(|site| {
        site.contract(&format!(
            "services:
  db:
    start: {bin}/initdb -N -A trust -U test ~/data >/dev/null && exec {bin}/postgres -D ~/data -k ~ -F -p 5432
    healthcheck: {bin}/pg_isready -q -h localhost -p 5432 -U test
    endpoints: {{host: {{address: 127.0.0.1, port: 5432}}}}
tasks:
  query:
    run: {bin}/psql -At -h localhost -p 5432 -U test -c 'select inet_server_port()' postgres
    requires_services: [db]"
        ));
        // It insists on a name for its user, which the tests' ordinary one lacks.
        let user = format!("test:x:{ORDINARY_ID}:{ORDINARY_ID}::/:/bin/sh\n");
        site.file(site.outside.join("passwd"), site.read("/etc/passwd") + &user);
        let script = "mount --bind passwd /etc/passwd && echo ready && cat";
        let mut host = unshare(&["--mount"], &site.outside, script);
        let ran = site.enter(host.id(), &["--mount"], &site.pinfold(&["run", "query"])).ran();
        host.wait().unwrap();
        ran.succeeded().prints("5432\n");
    });
}
