//! What the ledger adds to an audit.

use super::each;
use crate::harness::Fixture;

const CONTRACT: &str = "\
agent: {safe_tasks: [good, both, ships, above, plants, opaque]}
tasks:
  good: {run: 'true'}
  both: {aggregate: {tasks: [good]}}
  ships: {run: git push}
  above: {run: 'true', depends_on: [ships]}
  plants: {run: mkdir .vscode || true}
  opaque: {run: node x.js, sandbox: {network: [a.example.com]}}
";

fn claims(site: &Fixture) -> String {
    let all = &site.run(&["audit", "--json"]).json()["claims"];
    let pairs = each(all, "task").into_iter().zip(each(all, "status"));
    pairs.map(|(task, status)| format!("{task}:{status} ")).collect()
}

#[test]
fn a_claim_follows_the_commands_and_the_runs_of_this_very_contract() {
    let site = Fixture::new();
    site.contract(CONTRACT).file("x.js", "");
    let unproven = "above:contradicted both:unknown good:unknown opaque:unknown plants:unknown ships:contradicted ";
    assert_eq!(claims(&site), unproven);
    site.run(&["run", "good", "--unconfined"]).succeeded();
    assert_eq!(claims(&site), unproven);

    for task in ["good", "plants", "opaque"] {
        site.run(&["run", task, "--agent"]);
    }
    assert_eq!(
        claims(&site),
        "above:contradicted both:supported good:supported opaque:unknown plants:contradicted ships:contradicted "
    );
    site.contract(&CONTRACT.replace("'true'}", "'false'}"));
    assert_eq!(claims(&site), unproven);
}

#[test]
fn grants_that_traced_runs_never_used_are_listed() {
    let site = Fixture::new();
    site.file(site.outside.join("used/f"), "").dir(site.outside.join("idle"));
    site.contract(
        "tasks:\n  t:\n    run: cat ../outside/used/f && touch out/x\n    sandbox:\n      write: [out, spare]\n      \
         read: [../outside/used, ../outside/idle]\n      network: [a.example.com]\n",
    );
    site.run(&["trust", "--yes"]).succeeded();
    let unused = || each(&site.run(&["audit", "--json"]).json()["unused_grants"], "grant");
    site.run(&["run", "t"]).succeeded();
    assert_eq!(unused(), [""; 0]);
    site.run(&["run", "t", "--trace"]).succeeded();
    let idle = format!("read {}/idle", site.outside.display());
    assert_eq!(unused(), [&idle, "write spare", "network a.example.com"]);
}
