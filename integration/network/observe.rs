//! `--observe network`.

use serde_json::json;

use super::world::{World, denials};
use crate::harness::{Fixture, Run, both_backends};

#[test]
fn observing_reaches_unlisted_hosts_and_gives_the_lines_that_grant_them() {
    both_backends(|site| {
        let world = World::new(site);
        site.policy("ceiling: {network: [public]}");
        let script = world.python_command(
            "fetch('listed.test'); fetch('unlisted.test'); echoes(dial('six.test', 7))",
        );
        world.run("listed.test", &script).task_failed();
        world.saw_nothing_of(&["unlisted.test"]);

        let mut observing = world.task("network: [listed.test]", &script);
        let receipt = observing.args(["--observe", "network"]).ran().succeeded().json();
        assert_eq!(receipt["observed"], json!(["network"]));
        let step = &receipt["steps"][0];
        assert_eq!(step["guarantees"]["network"], "observed");
        assert_eq!(step["grants"]["network"], json!(["listed.test"]));
        let connections = json!([
            {"to": "listed.test:80", "count": 1},
            {"to": "six.test:7", "count": 1, "observed": true},
            {"to": "unlisted.test:80", "count": 1, "observed": true},
        ]);
        assert_eq!(step["connections"], connections);

        let shown = site.run(&["receipts", "show", "last"]).stdout;
        let line = shown.lines().find(|line| line.trim_start().starts_with("network: [")).unwrap();
        let enforced = world.task(line.trim(), &script).ran().succeeded().json();
        assert!(enforced["observed"].is_null() && enforced["remedies"].is_null());
    });
}

#[test]
fn observing_opens_nothing_private_denied_or_bound_by_requests() {
    both_backends(|site| {
        let world = World::new(site);
        site.policy("ceiling: {network: [public]}\ndeny: {network: [second.test]}");
        let script = world.python_command(
            "fetch('unlisted.test'); refused('10.0.0.10', 80); unknown('second.test')",
        );
        let observe = |sandbox, script: &str| {
            world.task(sandbox, script).args(["--observe", "network"]).ran().succeeded()
        };
        assert_eq!(denials(&observe("", &script)).len(), 2);
        world.saw_nothing_of(&["10.0.0.10", "second.test"]);

        let script =
            "curl -sf listed.test/page unlisted.test/page && ! curl -sf listed.test/ca.pem";
        let ran = observe("network: ['GET listed.test/page']", script);
        assert_eq!(ran.json()["steps"][0]["denials"][0]["kind"], "request");
    });
}

#[test]
fn observing_is_not_for_an_agent_to_ask_nor_beats_an_organisations_pack() {
    let site = Fixture::new();
    site.contract("tasks: {t: {run: touch ran, safe_for_agent: true}}");
    let observing = ["run", "t", "--observe", "network"];
    let inside = site.run(&[&["exec", "--agent", "--", "pinfold"][..], &observing].concat());
    inside.exits(2).says("leave out --observe");
    site.file(".ota/org-policy.yaml", "policies: {effects: {tasks: {network: deny}}}");
    site.run(&observing).exits(77).says("policy_denied");
    assert!(!site.has("ran"));
    site.run(&["run", "t"]).succeeded();
}
