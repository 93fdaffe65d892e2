//! Findings as SARIF 2.1.0.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::findings::{Finding, Rule, Severity};
use super::review::Review;
use crate::host::repository_root;
use crate::report::neutral;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Files are named from the top of the repository, as code scanning expects.
pub fn sarif(review: &Review, workspace: &Path) -> Value {
    let top = repository_root(workspace);
    let dir = top.and_then(|top| workspace.strip_prefix(top).ok()).unwrap_or(Path::new(""));
    let mut rules = BTreeMap::new();
    for finding in &review.findings {
        rules.entry(finding.rule).or_insert(finding.severity);
    }
    let driver = json!({
        "name": "pinfold",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": Vec::from_iter(rules.into_iter().map(|(rule, worst)| describe(rule, worst))),
    });
    let results = Vec::from_iter(review.findings.iter().map(|finding| result(finding, dir)));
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
    let Finding { id, rule, at, message, fix, .. } = finding;
    let file = dir.join(&*at.file);
    let uri = utf8_percent_encode(&file.to_string_lossy(), IN_A_PATH).to_string();
    // Even in plain text, brackets make a link and braces a placeholder.
    let escapes = [("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")];
    let message = escapes.iter().fold(neutral(message), |text, (from, to)| text.replace(from, to));
    let suppressions =
        finding.suppressed.iter().map(|why| json!({"kind": "inSource", "justification": why}));
    json!({
        "ruleId": rule,
        "level": grade(finding.severity).0,
        "message": {"text": format!("{message} {fix}")},
        "locations": [{"physicalLocation": {
            "artifactLocation": {"uri": uri},
            "region": {"startLine": at.line.max(1), "startColumn": at.column.max(1)},
        }}],
        "partialFingerprints": {"pinfoldFinding/v1": id},
        "suppressions": Vec::from_iter(suppressions),
    })
}
