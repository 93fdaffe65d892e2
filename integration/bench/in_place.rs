//! What the sandbox costs on a host that gives no namespaces.

use std::process::Command;

use crate::filter::without_namespaces;
use crate::harness::Fixture;
use crate::measure::Target::AtMost;
use crate::measure::{Table, bubblewrap, median, medians, site};

const CALLS: usize = 20_000;

pub fn rows(table: &mut Table) {
    start(table);
    without_namespaces(|| {
        let site = site();
        site.run(&["exec", "--json", "--", "true"]).says("calls made by the supervisor");
        crate::work::files(&site);
        let [ours, bare] = medians(60, both(&site, "tar c tree | cat >/dev/null"));
        let work = "`tar` of 9,000 files, no namespaces";
        table.compare(work, "ms", ours, ("no sandbox", bare), AtMost(1.15, 1.15));

        site.file("out/file", "");
        let added = |calls| {
            let [ours, bare] = medians(20, both(&site, &format!("perl -e '{}'", chmods(calls))));
            ours - bare
        };
        let each = (added(CALLS) - added(0)) * 1000.0 / CALLS as f64;
        table.amount("added to a `chmod`, no namespaces", "µs", each, AtMost(30.0, 30.0));
    });
}

/// The filter is on a thread of its own, which bubblewrap must stay out of. So they take turns.
fn start(table: &mut Table) {
    let site = site();
    let ours = || medians(10, [(site.pinfold(&["exec", "--", "/bin/true"]), 0)])[0];
    let pair = |_| (without_namespaces(ours), medians(10, [(bubblewrap(&site), 0)])[0]);
    let (ours, peer) = (0..30).map(pair).unzip();
    let work = "`exec -- /bin/true`, no namespaces";
    table.compare(work, "ms", median(ours), ("bubblewrap", median(peer)), AtMost(1.0, 0.8));
}

fn chmods(calls: usize) -> String {
    format!("chmod 0600, q(out/file) or die for 1..{calls}")
}

fn both(site: &Fixture, script: &str) -> [(Command, i32); 2] {
    let mut bare = site.command("sh");
    bare.args(["-c", script]);
    [(site.pinfold(&["exec", "--", "sh", "-c", script]), 0), (bare, 0)]
}
