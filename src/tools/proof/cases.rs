//! Reads a list of cases that another program wrote.

use std::io::Read;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::contract::yaml;
use crate::verdict::{Case, Graded, Kind, Outcome};

/// The longest input, in bytes.
const MAX_BYTES: u64 = 64 << 20;

/// Grades a JSON list of cases, or an object with one under `cases`. Whatever cannot be read
/// becomes a control that errored, so the verdict is INVALID and the rest is still listed.
pub fn grade(name: &str, input: std::io::Result<impl Read>) -> Graded {
    read(name, input).unwrap_or_else(|why| vec![unreadable(name.to_owned(), why)]).into()
}

fn read(name: &str, input: std::io::Result<impl Read>) -> Result<Vec<Case>, String> {
    #[derive(Deserialize)]
    struct Report<'a> {
        #[serde(borrow)]
        cases: Vec<&'a RawValue>,
    }
    let mut bytes = Vec::new();
    let length = input.and_then(|input| input.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if length.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    let text = yaml::decode(name, &bytes).map_err(|fault| fault.message)?;
    let cases = if text.trim_start().starts_with('{') {
        serde_json::from_str::<Report>(&text).map(|report| report.cases)
    } else {
        serde_json::from_str(&text)
    };
    let cases = cases.map_err(|error| format!("it is not a JSON list of cases: {error}"))?;
    Ok(cases.into_iter().enumerate().map(|(index, raw)| case(index, raw)).collect())
}

fn case(index: usize, raw: &RawValue) -> Case {
    #[derive(Deserialize)]
    struct Written {
        name: String,
        kind: Kind,
        outcome: Outcome,
        #[serde(default)]
        detail: serde_json::Value,
    }
    let place = || format!("case {}", index + 1);
    match serde_json::from_str(raw.get()) {
        _ if !raw.get().starts_with('{') => unreadable(place(), "it is not an object".to_owned()),
        Ok(Written { name, kind, outcome, detail }) => {
            Case { name: name.into(), kind, outcome, detail: detail.as_str().map(str::to_owned) }
        }
        // The position counts from the start of the case, and would mislead.
        Err(error) => unreadable(place(), error.to_string().split(" at line ").take(1).collect()),
    }
}

fn unreadable(name: String, why: String) -> Case {
    Case { name: name.into(), kind: Kind::Control, outcome: Outcome::Error, detail: Some(why) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Verdict;

    #[test]
    fn a_damaged_list_with_a_failed_assertion_never_passes() {
        let cases = r#"[{"name": "é", "kind": "control", "outcome": "pass", "detail": [1]},
            {"name": "b", "kind": "assertion", "outcome": "fail"}]"#;
        crate::fuzz::bytes(
            &[cases.to_owned(), format!("{{\"cases\": {cases}}}")],
            10_000,
            |bytes| {
                let verdict = grade("cases", Ok(bytes)).verdict;
                assert_ne!(verdict, Verdict::Pass);
                verdict == Verdict::Fail
            },
        );
    }
}
