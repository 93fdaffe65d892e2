//! A difference for a terminal, and for a pull request.

use super::{Difference, Kind, Widening};
use crate::report::{Text, count};
use crate::tools::audit::prose::{code, listed, runs};

impl Kind {
    fn title(self) -> &'static str {
        match self {
            Self::NewlyReachable => "Newly reachable",
            Self::GrantWidened => "Grants widened",
            Self::ProtectionRemoved => "Protections removed",
            Self::CanaryRemoved => "Canaries and probes removed",
            Self::ContractAdded => "Contracts added",
            Self::CommandChanged => "Commands changed",
            Self::ClosureWidened => "Closures widened",
            Self::SuppressionAdded => "Suppressions added",
        }
    }
}

impl Difference {
    fn verdict(&self) -> String {
        let open = self.widenings.iter().filter(|it| !it.accepted).count();
        match (open, self.widenings.len() - open) {
            (0, 0) => "Nothing is wider".to_owned(),
            (0, accepted) => format!("{}, all accepted", count(accepted, "widening")),
            (open, 0) => count(open, "widening"),
            (open, accepted) => format!("{}, and {accepted} accepted", count(open, "widening")),
        }
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let renamed = self
            .renamed
            .iter()
            .map(|(was, now)| format!("{} is now called {}", code(was), code(now)));
        let unmatched =
            self.unmatched.iter().map(|id| format!("no widening has the accepted id {}", code(id)));
        let expired =
            self.expired.iter().map(|id| format!("the acceptance of {} has expired", code(id)));
        renamed.chain(unmatched).chain(expired).chain(self.notes.iter().cloned())
    }

    fn kinds(&self) -> impl Iterator<Item = &[Widening]> {
        self.widenings.chunk_by(|a, b| a.kind == b.kind)
    }

    pub fn text(&self) -> Text {
        let mut text = Text::default();
        for alike in self.kinds() {
            text.line(format_args!("{}:", alike[0].kind.title()));
            for Widening { id, tasks, what, at, accepted, .. } in alike {
                let mark = if *accepted { ", accepted" } else { "" };
                text.line(format_args!("  [{id}{mark}] {at}  {}", listed(tasks)));
                text.line(format_args!("    {what}"));
            }
            text.line("");
        }
        text.each("note: ", self.remarks());
        let hint = if self.ok { "" } else { " `--accept ID` passes one that was reviewed." };
        let new = if self.new == "." { "the working tree" } else { &self.new };
        text.line(format_args!("{} from {} to {new}.{hint}", self.verdict(), self.old));
        text
    }

    /// A list and not a table, whose cells a `|` in a command could end.
    pub fn markdown(&self) -> Text {
        let mut text = Text::of(format_args!("### Pinfold: {}", self.verdict().to_lowercase()));
        text.line("").line(markup(&format!("From {} to {}.", code(&self.old), code(&self.new))));
        for alike in self.kinds() {
            text.line("").line(format_args!("#### {}", alike[0].kind.title())).line("");
            for Widening { id, tasks, what, at, accepted, .. } in alike {
                let tasks =
                    if tasks.is_empty() { String::new() } else { format!("{}: ", listed(tasks)) };
                let (at, mark) = (code(at), if *accepted { ", accepted" } else { "" });
                text.line(format_args!(
                    "- {}{} ({at}, id `{id}`{mark})",
                    markup(&tasks),
                    markup(what)
                ));
            }
        }
        for remark in self.remarks() {
            text.line("").line(format_args!("Note: {}.", markup(&remark)));
        }
        if !self.ok {
            text.line("").line("`pinfold diff --accept ID` passes a widening that was reviewed.");
        }
        text
    }
}

/// A sentence in which only what is backquoted has any markup, and that is code.
fn markup(sentence: &str) -> String {
    let run = |(is_code, run): (bool, &str)| match run {
        "" => String::new(),
        _ if is_code => format!("`{run}`"),
        _ => inert(run),
    };
    runs(sentence).map(run).collect()
}

/// Markdown reads nothing into a character reference. GitHub looks for addresses and mentions
/// afterwards, in runs of text, so an empty element ends the run.
fn inert(text: &str) -> String {
    let mut inert = String::new();
    let mut rest = text.chars().peekable();
    while let Some(c) = rest.next() {
        let ends_a_word = rest.peek().is_none_or(|next| *next == ' ');
        match c {
            '.' | ':' if ends_a_word => inert.push(c),
            '@' | '#' | '.' | ':' => inert.push_str(&format!("&#{};<wbr>", u32::from(c))),
            ',' | '\'' => inert.push(c),
            _ if c.is_ascii_punctuation() => inert.push_str(&format!("&#{};", u32::from(c))),
            _ => inert.push(c),
        }
    }
    inert
}
