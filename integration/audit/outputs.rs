//! The HTML page, and chosen text in every output.

use crate::harness::Fixture;

#[test]
fn the_page_holds_every_part_and_loads_nothing() {
    let site = Fixture::new();
    site.contract(
        "agent: {safe_tasks: [test]}\ntasks:\n  test: {run: 'true'}\n  \
         ship: {run: git push, depends_on: [test], sandbox: {env: [GIT_TOKEN], network: [public]}}\n",
    );
    site.run(&["report", "-o", "-"]).says("no proof is recorded");
    site.run(&["run", "test"]).succeeded();
    site.run(&["run", "ship", "--agent", "--actor", "robot"]).exits(77);
    site.run(&["report"]).succeeded().says("pinfold-report.html");
    let page = site.read("pinfold-report.html");
    for part in [
        "class=\"open\"><title>test",
        "class=\"people\"><title>ship",
        "class=\"grave\" role=\"img\" title=\"GIT_TOKEN\"",
        "secret-egress/ship",
        "<b>PASS</b>",
        "What it did not prove",
        "<td>robot",
        "default-src 'none'",
    ] {
        assert!(page.contains(part), "{part} in\n{page}");
    }
    site.run(&["prove"]).succeeded();
    site.run(&["report", "-o", "-"]).says("Distinct sandboxes").never_says("another contract");
    site.contract("tasks: {}")
        .run(&["report", "-o", "-"])
        .says("of another contract")
        .says("<b>STALE</b>")
        .never_says("PASS");
    for outside in ["<script", "<link", "<img", "src=", "url(", "@import", "://"] {
        assert!(!page.contains(outside), "{outside}");
    }
    assert_eq!(page.matches("href=").count(), page.matches("href=\"#").count());
}

#[test]
fn the_page_puts_network_and_secrets_first_and_lists_no_canary_as_a_refusal() {
    let site = Fixture::new();
    let paths = Vec::from_iter((0..40).map(|n| format!("d{n}"))).join(", ");
    site.contract(&format!(
        "agent: {{refusal_canaries: [{{task: a}}]}}\nsandbox: {{write: [{paths}]}}\ntasks:\n  a: {{run: id}}\n  \
         c: {{run: id, safe_for_agent: true, sandbox: {{write: []}}}}\n  \
         b: {{run: id, sandbox: {{network: [z.test], secrets: [T@z.test]}}}}\n"
    ));
    site.run(&["run", "a", "--agent", "--expect-refusal"]).succeeded();
    let page = site.run(&["report", "-o", "-"]).says("None in this workspace").stdout;
    let column = |name: &str| page.find(&format!("<span>{name}</span>")).expect(name);
    assert!(column("z.test") < column("T@z.test") && column("T@z.test") < column("d0"));
}

#[test]
fn a_pass_goes_stale_with_age_and_with_a_newer_policy() {
    let site = Fixture::new();
    site.contract("tasks: {t: {run: id}}").policy("version: 1").run(&["prove"]).succeeded();
    let page = || site.run(&["report", "-o", "-"]);
    page().says("<b>PASS</b>");
    site.unconfined("touch -d tomorrow ~/.config/pinfold/policy.yaml").succeeded();
    page().says("<b>STALE</b>").says("older than the operator").never_says("PASS");
    let age = r#"rm ~/.config/pinfold/policy.yaml; sed -i 's/"proved_at":"..../"proved_at":"2020/' ~/.local/state/pinfold/proofs/*"#;
    site.unconfined(age).succeeded();
    page().says("over a week old").never_says("PASS");
}

#[test]
fn the_page_is_not_written_through_a_planted_link() {
    let site = Fixture::new();
    let precious = site.outside.join("precious");
    site.contract("tasks: {t: {run: id}}")
        .file(&precious, "kept")
        .link("pinfold-report.html", &precious);
    site.run(&["report"]).exits(2).says("it is a link");
    assert_eq!(site.read(precious), "kept");
}

#[test]
fn names_that_hold_markup_or_escapes_stay_text_in_every_output() {
    let chosen = "MARK<x-y a=\"'>`</title>\u{1b}[2J\u{9b}\u{202e}\n::error::|[a](b)@me##[group]";
    let quoted = serde_json::to_string(chosen).unwrap().replace('\u{9b}', "\\u009b");
    let site = Fixture::new();
    site.file("old.yaml", "tasks: {}").contract(
        &"project: {name: X}\naudit: {suppress: [{id: X, reason: X}, {id: no-positive-lane, reason: X}]}\ntasks:\n  \
          X: {run: X, safe_for_agent: true, effects: {external_state: [X]}, sandbox: {write: [X], network: [public]}}\n  \
          t: {run: make, depends_on: [X], approval: {approvers: X}}\n"
            .replace('X', &quoted),
    );
    site.run(&["run", "t", "--agent", "--actor", chosen]).exits(77);
    for command in [
        "explain t",
        "explain t --json",
        "explain t --write x",
        "audit",
        "audit --json",
        "audit --format sarif",
        "diff old.yaml pinfold.yaml",
        "diff old.yaml pinfold.yaml --json",
        "diff old.yaml pinfold.yaml --format markdown",
        "report -o -",
        "receipts export",
    ] {
        let mut ran = site.run(&command.split(' ').collect::<Vec<_>>());
        assert!(ran.code < 2 && ran.stdout.contains("MARK"), "{command}: {ran:?}");
        assert!(!ran.stdout.lines().any(|line| line.trim_start().starts_with("::")), "{command}");
        let markup: &[_] = match command.rsplit(' ').next() {
            Some("markdown") => {
                assert!(ran.stdout.lines().all(|line| line.matches('`').count() % 2 == 0));
                ran.stdout = ran.stdout.split('`').step_by(2).collect();
                &["<x-y", "[a]", "@me"]
            }
            Some("-") => &["<x-y", "a=\"'"],
            _ => &[],
        };
        ["\u{1b}", "\u{9b}", "\u{202e}", "##["]
            .iter()
            .chain(markup)
            .fold(ran, |ran, it| ran.never_says(it));
    }
}
