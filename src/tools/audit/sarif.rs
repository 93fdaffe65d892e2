//! Findings as SARIF 2.1.0.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::findings::{Finding, Rule, Severity};
use super::review::Review;
use crate::host::repository_root;
use crate::report::neutral;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Files are named from the top of the repository, as code scanning expects. With several
/// repositories they are named from `cwd`. Code scanning would show a suppressed finding as open, so
/// none is listed.
pub fn sarif(reviews: &[Review], cwd: &Path) -> Value {
    let tops = reviews.iter().map(|it| repository_root(&it.workspace).unwrap_or(&it.workspace));
    let top = match Vec::from_iter(BTreeSet::from_iter(tops))[..] {
        [only] => only,
        _ => cwd,
    };
    let (mut rules, mut results) = (BTreeMap::new(), Vec::new());
    for Review { workspace, findings, .. } in reviews {
        for finding in findings.iter().filter(|it| it.suppressed.is_none()) {
            let worst = rules.entry(finding.rule).or_insert(finding.severity);
            *worst = finding.severity.max(*worst);
            results.push(result(finding, workspace.strip_prefix(top).unwrap_or(workspace)));
        }
    }
    let driver = json!({
        "name": "pinfold",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": Vec::from_iter(rules.into_iter().map(|(rule, worst)| describe(rule, worst))),
    });
    let mut run = json!({"tool": {"driver": driver}, "columnKind": "unicodeCodePoints"});
    run["results"] = results.into();
    let mut log =
        json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0"});
    log["runs"] = vec![run].into();
    log
}

/// The level, and the score that GitHub maps back to the same severity.
fn grade(severity: Severity) -> (&'static str, &'static str) {
    match severity {
        Severity::High => ("error", "8.0"),
        Severity::Medium => ("warning", "5.0"),
        Severity::Low => ("note", "2.0"),
    }
}

fn describe(rule: Rule, worst: Severity) -> Value {
    let (level, score) = grade(worst);
    json!({
        "id": rule,
        "shortDescription": {"text": rule.title()},
        "help": {"text": rule.fix()},
        "defaultConfiguration": {"level": level},
        "properties": {"tags": ["security"], "security-severity": score},
    })
}

fn result(finding: &Finding, dir: &Path) -> Value {
    let Finding { id, rule, at, message, fix, lapsed, .. } = finding;
    let file = dir.join(&*at.file);
    let uri = utf8_percent_encode(&file.to_string_lossy(), IN_A_PATH).to_string();
    // Even in plain text, brackets make a link and braces a placeholder.
    let escapes = [("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")];
    let message =
        Vec::from_iter([message].into_iter().chain(lapsed).chain([fix]).cloned()).join(" ");
    let message = escapes.iter().fold(neutral(&message), |text, (from, to)| text.replace(from, to));
    json!({
        "ruleId": rule,
        "level": grade(finding.severity).0,
        "message": {"text": message},
        "locations": [{"physicalLocation": {
            "artifactLocation": {"uri": uri},
            "region": {"startLine": at.line.max(1), "startColumn": at.column.max(1)},
        }}],
        "partialFingerprints": {"pinfoldFinding/v1": if dir == Path::new("") { id.clone() } else { format!("{}:{id}", dir.display()) }},
    })
}
