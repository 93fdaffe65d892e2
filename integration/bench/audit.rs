//! What it costs to look at a contract, and how that grows.

use std::fmt::Write;
use std::process::Command;

use crate::harness::Fixture;
use crate::measure::Target::AtMost;
use crate::measure::{Table, bubblewrap, medians, site};

const NAMES: [&str; 4] = ["explain", "audit", "diff", "report"];

pub fn rows(table: &mut Table) {
    let small = project(24);
    let [explain, audit, diff, report] = commands(&small);
    let [ours @ .., peer] = medians(200, [explain, audit, diff, report, (bubblewrap(&small), 0)]);
    for (name, ours) in NAMES.iter().zip(ours) {
        let work = format!("`{name}` of a 24-task, 300-line contract");
        table.compare(&work, "ms", ours, ("bubblewrap", peer), AtMost(2.0, 1.0));
    }
    with_history(table, &small);
    let [some, many] = [1_000, 10_000].map(|tasks| medians(3, commands(&project(tasks))));
    for (name, (some, many)) in NAMES.iter().zip(some.into_iter().zip(many)) {
        let work = format!("`{name}` of 10,000 tasks");
        table.compare(&work, "ms", many, ("1,000 tasks", some), AtMost(15.0, 11.0));
    }
}

/// The same project as a repository, after 1,000 runs.
fn with_history(table: &mut Table, site: &Fixture) {
    let commit = "git -c user.name=t -c user.email=t@example.com commit -qam x";
    let script = format!(
        "cp pinfold.yaml new.yaml && cp old.yaml pinfold.yaml && git init -q && git add . \
         && {commit} && cp new.yaml pinfold.yaml && {commit}"
    );
    site.unconfined(&script).succeeded();
    (0..1000).for_each(|_| drop(site.run(&["exec", "--", "/bin/true"]).succeeded()));
    let [_, audit, _, report] = commands(site);
    let diff = (site.pinfold(&["diff", "HEAD~", "HEAD"]), 1);
    let [ours @ .., peer] = medians(200, [diff, audit, report, (bubblewrap(site), 0)]);
    let works = ["`diff` of two git revisions", "`audit` after 1,000 runs", "`report` after those"];
    for (work, ours) in works.into_iter().zip(ours) {
        table.compare(work, "ms", ours, ("bubblewrap", peer), AtMost(2.0, 1.0));
    }
}

fn commands(site: &Fixture) -> [(Command, i32); 4] {
    [
        (site.pinfold(&["explain", "all"]), 0),
        (site.pinfold(&["audit"]), 1),
        (site.pinfold(&["diff", "old.yaml", "pinfold.yaml"]), 1),
        (site.pinfold(&["report"]), 0),
    ]
}

/// Parts of four tasks, of which the last ships with a secret. `all` starts every one.
fn project(tasks: usize) -> Fixture {
    let (mut contract, mut last) = (String::new(), Vec::new());
    for number in 0..tasks {
        let part = number / 4;
        let keys = match number % 4 {
            0 => "run: npm ci\n    safe_for_agent: true".to_owned(),
            1 => "run: npm run build\n    safe_for_agent: true\n    sandbox: {write: [dist]}"
                .to_owned(),
            2 => format!("run: npm test -- part{part}\n    safe_for_agent: true"),
            _ => format!(
                "run: ./ship/{part}.sh\n    sandbox: {{env: [TOKEN], network: [a.example.com]}}"
            ),
        };
        let before = if number % 4 == 0 { String::new() } else { format!("t{}", number - 1) };
        let notes = "\n      What a person should know before they run this.".repeat(5);
        writeln!(
            contract,
            "  t{number}:\n    description: Step {number}\n    category: build\n    notes: |{notes}\n    \
             depends_on: [{before}]\n    {keys}"
        )
        .unwrap();
        last.extend((number % 4 == 3).then(|| format!("t{number}")));
    }
    let contract =
        format!("tasks:\n  all: {{aggregate: {{tasks: [{}]}}}}\n{contract}", last.join(", "));
    let site = site();
    site.contract(&contract).file("old.yaml", contract.replace("[dist]", "[]"));
    site.file("package.json", r#"{"scripts": {"build": "tsc", "test": "jest"}}"#);
    site
}
