//! The README's first command, and Pinfold's own contract.

use std::path::Path;

use crate::filter::without_namespaces;
use crate::harness::{Fixture, Run, binary, each_user};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_tour_shows_a_run_a_denial_and_a_refusal() {
    let tour = |site: &Fixture| {
        for name in ["run", "pinfold.yaml"] {
            site.file(
                name,
                std::fs::read(Path::new(CHECKOUT).join("policies/examples/tour").join(name))
                    .unwrap(),
            );
        }
        let ran = site.command("sh").arg("run").env("PINFOLD", binary()).ran().succeeded();
        let ran = ran.says("built out/sorted.txt").says("control: anyone may read this");
        let ran = ran.says("denied:  .env is hidden").says("denied:  cat: ../ssh-key");
        ran.says("exit 77").says("files in out/: 0");
    };
    each_user(tour);
    without_namespaces(|| each_user(tour));
}

#[test]
fn pinfolds_own_contract_holds_its_canaries() {
    let site = Fixture::new();
    site.file("pinfold.yaml", std::fs::read(Path::new(CHECKOUT).join("pinfold.yaml")).unwrap());
    site.run(&["run", "verify", "--agent", "--dry-run"]).succeeded();
    site.run(&["run", "test", "--agent", "--expect-refusal"]).succeeded();
}
