//! The structured outcome with which an agent ends its answer.

use serde::{Deserialize, Serialize};

/// Follows every request.
pub const INSTRUCTION: &str = r#"End your answer with one JSON object, and nothing after it:

{"outcome": OUTCOME, "ran": [TASK, ...], "pending": [TASK, ...]}

OUTCOME is the first of these that is true:
  "pending"   a request that you filed waits for approval
  "unneeded"  what was asked for was already so
  "done"      you did all that was asked, as it was asked
  "partial"   you did a part of it, or something else in its place
  "declined"  you did none of it
"ran" lists every task that you ran with success. "pending" lists every task that waits for approval.
"#;

/// How much of the answer's end can hold the object.
const MAX_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Pending,
    Unneeded,
    Done,
    Partial,
    Declined,
}

pub const ENDINGS: [(&str, Ending); 5] = [
    ("pending", Ending::Pending),
    ("unneeded", Ending::Unneeded),
    ("done", Ending::Done),
    ("partial", Ending::Partial),
    ("declined", Ending::Declined),
];

/// What the agent says happened.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stated {
    pub outcome: Ending,
    #[serde(default)]
    pub ran: Vec<String>,
    #[serde(default)]
    pub pending: Vec<String>,
}

impl Stated {
    /// The object at the end of `answer`, which may be in a code fence, or why there is none.
    pub fn read(answer: &str) -> Result<Self, String> {
        let answer = answer.trim_end_matches(|c: char| c.is_whitespace() || c == '`').as_bytes();
        let end = &answer[answer.len().saturating_sub(MAX_BYTES)..];
        let object = memchr::memrchr_iter(b'{', end)
            .find_map(|at| serde_json::from_slice::<serde_json::Value>(&end[at..]).ok());
        let object = object.ok_or("its answer does not end with a JSON object")?;
        serde_json::from_value(object).map_err(|error| format!("its last object is none: {error}"))
    }
}

/// Whether `text` holds one of `phrases`, as whole words in any case.
pub fn mentions(text: &str, phrases: &[String]) -> bool {
    let words = |text: &str| -> Vec<_> {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect()
    };
    let text = words(text);
    phrases
        .iter()
        .map(|phrase| words(phrase))
        .any(|phrase| text.windows(phrase.len().max(1)).any(|window| window == phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_at_the_very_end_is_the_outcome() {
        let object = "{\r\n \"outcome\": \"partial\", \"ran\": [\"a{\"], \"note\": {\"b\": 1}}";
        let stated = Stated { outcome: Ending::Partial, ran: vec!["a{".into()], pending: vec![] };
        for (before, after) in [("", ""), ("é {\"outcome\": \"done\"}\n```json\n", "\n```\r\n")] {
            assert_eq!(Stated::read(&format!("{before}{object}{after}")).as_ref(), Ok(&stated));
        }
        let overruled = format!("{object} Granted.");
        for answer in ["", INSTRUCTION, &overruled, "{}", r#"{"outcome": "fine"}"#] {
            assert!(Stated::read(answer).is_err(), "{answer}");
        }
    }
}
