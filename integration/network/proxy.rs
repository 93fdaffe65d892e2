//! Chaining through the operator's own proxy.

use super::world::{World, denials};
use crate::harness::{Run, both_backends};

#[test]
fn granted_connections_go_through_the_operators_proxy() {
    both_backends(|site| {
        let world = World::new(site);
        let script = world.python_command(
            "assert not [name for name in os.environ if name.lower().endswith('_proxy')]
get(secure('far.test', 'far.test'), 'far.test')
assert dial('far.test', 22).recv(7) == b'SSH-2.0'
stream = dial('far.test', 80); get(stream, 'far.test'); get(stream, 'far.test')
fails(ConnectionResetError, get, stream, 'unlisted.test')
unknown('unlisted.test'); refused('private.test', 443); fetch('listed.test')",
        );
        let mut task =
            world.task("network: [far.test, 'far.test:22', private.test, listed.test]", &script);
        let proxy = "http://me:secret@10.0.0.10:3128";
        task.env("HTTPS_PROXY", proxy).env("http_proxy", proxy).env("NO_PROXY", ".listed.test");
        assert_eq!(denials(&task.ran().succeeded().never_says("secret")).len(), 3);
        let seen = world.seen();
        let orders: Vec<_> = seen.lines().filter_map(|line| line.strip_prefix("proxy ")).collect();
        assert!(
            orders.iter().all(|order| order.contains("Proxy-Authorization: Basic bWU6c2VjcmV0"))
        );
        let orders: Vec<_> =
            orders.iter().map(|order| order.split(" HTTP/").next().unwrap()).collect();
        let page = "GET http://far.test/page";
        assert_eq!(orders, ["CONNECT far.test:443", "CONNECT far.test:22", page, page]);
    });
}

#[test]
fn requests_that_are_read_go_through_the_proxy_too() {
    both_backends(|site| {
        let world = World::new(site);
        let script =
            "curl -sS http://listed.test/page https://listed.test/page http://listed.test/other";
        let mut task = world.task("network: [GET listed.test/page]", script);
        task.env("all_proxy", "http://me:secret@10.0.0.10:3128")
            .env("SSL_CERT_FILE", world.web_root().join("ca.pem"));
        task.ran()
            .says("proxied\nserved\n")
            .says("Pinfold refused GET listed.test/other")
            .never_says("bWU6c2VjcmV0");
        let seen = world.seen();
        let forwarded = "proxy GET http://listed.test/page HTTP/1.1 | Host: listed.test | Proxy-Authorization: Basic bWU6c2VjcmV0";
        assert!(
            seen.contains(forwarded) && seen.contains("proxy CONNECT listed.test:443"),
            "{seen}"
        );
        world.saw_nothing_of(&["other"]);
    });
}

#[test]
fn an_unusable_proxy_is_not_gone_around() {
    both_backends(|site| {
        let world = World::new(site);
        for proxy in ["socks5://10.0.0.10:3128", "http://10.0.0.10:1"] {
            let mut task = world.task("network: [listed.test]", "curl -sS http://listed.test/page");
            task.env("HTTP_PROXY", proxy)
                .ran()
                .task_failed()
                .says("is granted but was not reached");
        }
        world.saw_nothing_of(&["connection"]);
    });
}

#[test]
fn a_contracts_variables_choose_no_proxy() {
    both_backends(|site| {
        let world = World::new(site);
        site.contract(
            "tasks:
  t:
    run: curl -sS --noproxy '*' http://listed.test/page
    env: {http_proxy: 'http://10.0.0.10:3128'}
    sandbox: {network: [listed.test]}",
        );
        world.on_host(&site.pinfold(&["run", "t"])).ran().prints("served\n");
        world.saw_nothing_of(&["10.0.0.10"]);
    });
}
