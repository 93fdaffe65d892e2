//! Sentences in which backquotes mark code, for a terminal, Markdown and HTML alike.

use std::fmt::Display;

/// `text` in backquotes. Its own are shown as escapes, since dropping one changes a command.
pub fn code(text: impl Display) -> String {
    format!("`{}`", text.to_string().replace('`', "\\u{60}"))
}

/// A sentence in runs, each with whether it was in backquotes.
pub fn runs(sentence: &str) -> impl Iterator<Item = (bool, &str)> {
    sentence.split('`').enumerate().map(|(index, run)| (index % 2 == 1, run))
}

/// `a`, `b` and 3 more.
pub fn listed(names: impl IntoIterator<Item: Display>) -> String {
    at_most(3, names)
}

/// The same with every name, for advice that must be whole.
pub fn in_full(names: impl IntoIterator<Item: Display>) -> String {
    at_most(usize::MAX, names)
}

fn at_most(shown: usize, names: impl IntoIterator<Item: Display>) -> String {
    let mut names = names.into_iter();
    let mut parts: Vec<_> = names.by_ref().take(shown).map(code).collect();
    parts.extend(Some(names.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    match parts.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => String::new(),
    }
}
