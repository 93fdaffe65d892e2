//! A refusal: the path to the offending task, and what to do next.

use super::{Text, word};
use crate::admit::gate::{Refusal, State, Violation};
use crate::contract::plan::Subject;

/// More than this many violations are only counted. The receipt has them all.
const SHOWN: usize = 10;

pub fn refusal(subject: &Subject, refusal: &Refusal) -> Text {
    let mut text = Text::default();
    text.line(format_args!(
        "pinfold: refused `{}` ({}). Nothing ran.",
        subject.name(),
        word(refusal.reason_family)
    ));
    if refusal.closure_path.len() > 1 {
        text.line(format_args!("  {}", refusal.closure_path.join(" -> ")));
    }
    for Violation { task, why, at } in refusal.obstacles.iter().take(SHOWN) {
        let task = task.as_ref().map(|task| format!("`{task}` ")).unwrap_or_default();
        let at = at.as_ref().map(|at| format!(" ({at})")).unwrap_or_default();
        text.line(format_args!("  {task}{why}{at}"));
    }
    if refusal.obstacles.len() > SHOWN {
        text.line(format_args!("  and {} more", refusal.obstacles.len() - SHOWN));
    }
    if refusal.state == State::Prohibited {
        text.line("No approval can admit it. Do not look for another way to the same effect.");
    }
    for command in &refusal.next {
        let lead = match command.split(' ').nth(1) {
            Some("request") => "An approval can admit it. To ask for one",
            Some("resume") => "Stop here and say so. Only the operator can go on, with",
            Some("run") => "The contract offers this instead",
            Some("trust") => "That needs the operator's consent, by a policy or with",
            _ => "To see what an agent may run",
        };
        text.line(format_args!("{lead}: {command}"));
    }
    text
}
