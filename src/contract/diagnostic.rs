//! What is wrong with a file, where, and how to fix it.

use std::borrow::Cow;
use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

use super::Location;

/// One fault. Every text in it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Line 0 stands for the file as a whole.
    #[serde(flatten)]
    pub at: Location,
    pub message: String,
    pub fix: Option<String>,
    /// The line that `at` names.
    pub snippet: Option<String>,
}

impl Diagnostic {
    pub(crate) fn new(at: &Location, message: &str, fix: &str) -> Self {
        Self {
            at: Location { file: printable(&at.file).into(), ..at.clone() },
            message: printable(message).into_owned(),
            fix: (!fix.is_empty()).then(|| printable(fix).into_owned()),
            snippet: None,
        }
    }

    /// A fault of a whole file.
    pub(crate) fn of_file(file: &str, message: &str, fix: &str) -> Self {
        Self::new(&Location { file: file.into(), line: 0, column: 0 }, message, fix)
    }

    /// Takes the snippet from the text of the file.
    pub(super) fn quote(&mut self, text: &str) {
        const MAX_CHARS: usize = 400;
        let line = self.at.line.checked_sub(1).and_then(|index| text.lines().nth(index as usize));
        // One character for one, so that the column still holds.
        let visible = |c| if is_unprintable(c) && c != '\t' { '\u{fffd}' } else { c };
        self.snippet = line.map(|line| line.chars().take(MAX_CHARS).map(visible).collect());
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Location { file, line, column } = &self.at;
        let title = match (&self.snippet, line) {
            (Some(_), _) => self.message.clone(),
            (None, 0) => format!("{file}: {}", self.message),
            (None, _) => format!("{}: {}", self.at, self.message),
        };
        let mut group = Group::with_title(Level::ERROR.primary_title(title));
        if let Some(text) = &self.snippet {
            let start = text.char_indices().nth((*column as usize).saturating_sub(1));
            let start = start.map_or(text.len(), |(start, _)| start);
            let word = text[start..].split([' ', ',', ']', '}']).next().unwrap_or_default();
            let end = start + word.trim_end_matches(':').len();
            let snippet = Snippet::source(text).path(&**file).line_start(*line as usize);
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(start..end)));
        }
        if let Some(fix) = &self.fix {
            group = group.element(Level::HELP.with_name("fix").message(fix));
        }
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

/// Every fault that was found, in the order of the files' lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    /// How many more there were than [`Diagnostics::MAX_LISTED`].
    pub omitted: usize,
}

impl Diagnostics {
    pub(crate) const MAX_LISTED: usize = 100;

    /// Adds a fault, which is worded only if there is room for it.
    pub(crate) fn add(&mut self, diagnostic: impl FnOnce() -> Diagnostic) {
        if self.errors.len() < Self::MAX_LISTED {
            self.errors.push(diagnostic())
        } else {
            self.omitted += 1
        }
    }

    /// Adds those of `other` that are not here yet.
    pub(crate) fn merge(&mut self, other: Self) {
        self.omitted += other.omitted;
        for error in other.errors {
            if !self.errors.contains(&error) {
                self.add(|| error);
            }
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(error: Diagnostic) -> Self {
        Self { errors: vec![error], omitted: 0 }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, error) in self.errors.iter().enumerate() {
            write!(f, "{}{error}", if index == 0 { "" } else { "\n\n" })?;
        }
        match self.omitted {
            0 => Ok(()),
            more => write!(f, "\n\nand {more} more errors"),
        }
    }
}

impl std::error::Error for Diagnostics {}

/// Controls, and the marks that reorder, break or hide the text around them.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with whatever a terminal would obey spelt out as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_CHARS: usize = 64;
    if word.len() > MAX_CHARS {
        return None;
    }
    let word = word.to_lowercase();
    let reach = word.len() / 3 + 1;
    let scored = candidates.into_iter().filter(|name| name.len() <= MAX_CHARS).filter_map(|name| {
        let begins = word.len().min(name.len()) >= 3
            && (name.starts_with(&word) || word.starts_with(name) || name.ends_with(&word));
        let close = word.len().abs_diff(name.len()) <= reach;
        let distance = (close || begins).then(|| strsim::osa_distance(&word, name))?;
        (begins || distance <= reach).then_some((distance, name))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// The fix for a name that is none of `candidates`: the nearest, or else the first of them.
pub fn suggestion<'a>(word: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> String {
    const LISTED: usize = 40;
    if let Some(name) = nearest(word, candidates.clone()) {
        return format!("did you mean `{name}`?");
    }
    let names: Vec<_> = candidates.take(LISTED + 1).collect();
    match names.len() {
        0 => "none is declared: add it, or remove this".to_owned(),
        1..=LISTED => format!("use one of: {}", names.join(", ")),
        _ => format!("use one of: {}, ...", names[..LISTED].join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_never_reach_the_terminal() {
        let at = Location { file: "a\x1b[2J.yaml".into(), line: 1, column: 3 };
        let mut error = Diagnostic::new(&at, "bad \x1b]0;x\x07", "fix \u{9b}31m\n::error::");
        error.quote("k \x1b[31m\u{202e}é: v");
        assert!(!error.to_string().contains(|c| is_unprintable(c) && c != '\n'));
        assert!(!error.to_string().contains("\n::error"));
    }

    #[test]
    fn slips_find_their_word() {
        let keys = ["depends_on", "description", "run", "network"];
        assert_eq!(nearest("depends", keys), Some("depends_on"));
        assert_eq!(nearest("netwrok", keys), Some("network"));
        assert_eq!(nearest("RUN", keys), Some("run"));
        assert_eq!(nearest("timeout", keys), None);
    }
}
