//! What GitHub's runner is told of a run: annotations, and Markdown for the step's summary.

use std::fmt::Display;
use std::path::Path;

use super::summary::denied;
use super::{Text, at_most, neutral, word};
use crate::receipt::{Receipt, Status, Step};

/// The runner shows ten of each level for a step, and the task may have its own.
const MAX_ANNOTATIONS: usize = 5;
/// The most that one annotation lists.
const MAX_LINES: usize = 20;

/// One command to the runner. Nothing in the properties or the message can end it or start another.
pub fn command(name: &str, properties: &[(&str, String)], message: &str) -> String {
    let escape = |text: &str| {
        let lines: Vec<_> = text.lines().map(|line| neutral(line).replace('%', "%25")).collect();
        lines.join("%0A")
    };
    let property = |(key, value): &(&str, String)| {
        format!("{key}={}", escape(value).replace(':', "%3A").replace(',', "%2C"))
    };
    let properties = Vec::from_iter(properties.iter().map(property)).join(",");
    let space = if properties.is_empty() { "" } else { " " };
    format!("::{name}{space}{properties}::{}\n", escape(message))
}

/// An annotation of Pinfold's that is about no task.
pub fn own(level: &str, message: &str) -> String {
    command(level, &[("title", "Pinfold".to_owned())], message)
}

/// Empty for a run that was refused and denied nothing. `checkout` is the top of the repository, and
/// `mask` takes out of a message what must not be shown.
pub fn annotations(
    receipt: &Receipt,
    checkout: Option<&Path>,
    mask: &dyn Fn(&str) -> String,
) -> String {
    let command =
        |level, properties: &[_], message: &str| command(level, properties, &mask(message));
    let (name, whole) = (receipt.subject.name(), || super::summary(receipt));
    if let Some(refusal) = &receipt.refusal {
        let title = format!("Pinfold refused `{name}` ({})", word(refusal.reason_family));
        let mut properties = vec![("title", title)];
        if let Some(at) = refusal.obstacles.iter().find_map(|obstacle| obstacle.at.as_ref())
            && let Some((file, line)) = at.rsplit_once(':')
            && let Ok(file) = (Path::new(&receipt.workspace).join(file))
                .strip_prefix(checkout.unwrap_or(receipt.workspace.as_ref()))
        {
            properties.extend([("file", file.display().to_string()), ("line", line.to_owned())]);
        }
        return command("error", &properties, whole().as_str());
    }
    if matches!(receipt.status, Status::Unsound | Status::Invalid) {
        let title = format!("Pinfold could not confine `{name}`");
        return command("error", &[("title", title)], whole().as_str());
    }
    let level = if receipt.ok { "warning" } else { "error" };
    let of_step = |step: &Step| {
        let denials = step.denials.iter().filter(|denial| !denial.incidental).map(denied);
        let observed = step.spared_denials().map(|denial| denied(&denial));
        let lists = [
            (level, "denied", at_most(MAX_LINES, denials)),
            ("warning", "would have denied", at_most(MAX_LINES, observed)),
        ];
        let task = step.task.clone();
        lists.into_iter().filter(|(.., lines)| !lines.is_empty()).map(
            move |(level, verb, lines)| {
                let title = format!("Pinfold {verb} `{task}`");
                command(level, &[("title", title)], Text::default().each("", lines).as_str())
            },
        )
    };
    receipt.steps.iter().flat_map(of_step).take(MAX_ANNOTATIONS).collect()
}

/// The run's summary, with the lines that would grant what was denied.
pub fn summary(receipt: &Receipt) -> String {
    block(super::summary(receipt))
}

/// Indented lines are code to Markdown whatever they hold, which fenced ones are not.
pub fn block(text: impl Display) -> String {
    format!("\n### Pinfold\n\n{}\n", Text::default().lines("    ", text))
}
