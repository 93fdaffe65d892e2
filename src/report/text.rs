//! The only way that words reach a terminal or a CI log. Contracts and tasks choose many of them.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::contract::printable;

/// `text` on one line that neither a terminal nor a CI runner obeys.
pub fn neutral(text: &str) -> String {
    let text = printable(text).replace("##[", "##\\[").replace("##vso[", "##vso\\[");
    if text.trim_start().starts_with("::") { text.replacen("::", "\\::", 1) } else { text }
}

/// Lines that have all been through [`neutral`].
#[derive(Clone, Debug, Default)]
pub struct Text(String);

impl Text {
    pub fn of(line: impl Display) -> Self {
        let mut text = Self::default();
        text.line(line);
        text
    }

    pub fn line(&mut self, line: impl Display) -> &mut Self {
        self.0.push_str(neutral(&line.to_string()).trim_end());
        self.0.push('\n');
        self
    }

    pub fn each(&mut self, prefix: &str, lines: impl IntoIterator<Item: Display>) -> &mut Self {
        lines.into_iter().fold(self, |text, line| text.line(format_args!("{prefix}{line}")))
    }

    /// Text whose line breaks are Pinfold's own, or harmless.
    pub fn lines(&mut self, indent: &str, text: impl Display) -> &mut Self {
        self.each(indent, text.to_string().lines())
    }

    /// Rows with their columns lined up.
    pub fn table<const N: usize>(
        &mut self,
        indent: &str,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> &mut Self {
        const WIDEST: usize = 48;
        let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| neutral(&cell))).collect();
        let width = |column: usize| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST)
        };
        let widths: [usize; N] = std::array::from_fn(width);
        for row in &rows {
            let cells: Vec<_> =
                row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            self.line(format_args!("{indent}{}", cells.join("  ")));
        }
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0.push_str(&other.0);
        self
    }

    /// One JSON document. It reads back as `value`, with escapes for whatever could be obeyed.
    pub fn json(value: &impl Serialize) -> serde_json::Result<Self> {
        let plain = serde_json::to_string_pretty(value)?.replace("##", "#\\u0023");
        let mut escaped = String::with_capacity(plain.len() + 1);
        for c in plain.chars() {
            let is_plain = c < '\x7f' || printable(c.encode_utf8(&mut [0; 4])).starts_with(c);
            if is_plain {
                escaped.push(c)
            } else {
                escaped.push_str(&format!("\\u{:04x}", u32::from(c)))
            }
        }
        escaped.push('\n');
        Ok(Self(escaped))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `1 task`, `2 tasks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `max` of `items`, and then how many more there are.
pub fn at_most(max: usize, items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(max).collect();
    if let more @ 1.. = items.count() {
        shown.push(format!("and {more} more"));
    }
    shown
}

/// The name that a unit variant has in JSON.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(str::to_owned))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = " ::error::a\n::add-mask::b\x1b[2J\u{9b}\u{202e} ###[group]é";

    fn is_inert(text: &Text) -> bool {
        let obeyed = |line: &str| line.trim_start().starts_with("::") || line.contains("##[");
        !text.0.lines().any(obeyed) && !text.0.contains(['\x1b', '\u{9b}', '\u{202e}'])
    }

    #[test]
    fn chosen_text_stays_text() {
        assert!(is_inert(
            Text::default().line(HOSTILE).lines("  ", HOSTILE).table("", [[HOSTILE.to_owned()]])
        ));
    }

    #[test]
    fn json_is_inert_and_loses_nothing() {
        let json = Text::json(&[HOSTILE]).unwrap();
        assert!(is_inert(&json));
        assert_eq!(serde_json::from_str::<[String; 1]>(&json.0).unwrap(), [HOSTILE]);
    }
}
