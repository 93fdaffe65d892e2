//! Turns a step's output into whole lines of which the runner obeys only annotations and groups.

use std::collections::BTreeSet;

use crate::report::github::command;
use crate::supervisor::job::Stream;

/// A longer line is broken.
const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_MASKS: usize = 1024;

/// These only show something.
const PASSED: [&str; 6] = ["error", "warning", "notice", "debug", "group", "endgroup"];
const PROPERTIES: [&str; 6] = ["title", "file", "line", "endLine", "col", "endColumn"];
/// The runner's other commands, to say which were tried. Any unknown one is shown as text too.
const WITHHELD: [&str; 8] = [
    "add-matcher",
    "add-path",
    "echo",
    "remove-matcher",
    "save-state",
    "set-env",
    "set-output",
    "stop-commands",
];

#[derive(Default)]
pub struct Log {
    /// The runner is told of `add-mask`, and then masks in later steps too.
    pub(super) passes_masks: bool,
    /// The unfinished line of each stream.
    partial: [Vec<u8>; 2],
    masks: BTreeSet<String>,
    is_in_group: bool,
    withheld: BTreeSet<&'static str>,
}

impl Log {
    pub fn new(passes_masks: bool) -> Self {
        Self { passes_masks, ..Self::default() }
    }

    /// The lines that `bytes` completes. Only whole ones may go out, or two streams could join into
    /// a command.
    pub fn take(&mut self, stream: Stream, bytes: &[u8]) -> String {
        let (mut partial, mut out) =
            (std::mem::take(&mut self.partial[stream as usize]), String::new());
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || partial.len() >= MAX_LINE_BYTES {
                let line = String::from_utf8_lossy(&partial);
                out.push_str(&self.line(line.strip_suffix('\n').unwrap_or(&line)));
                partial.clear();
            }
        }
        self.partial[stream as usize] = partial;
        out
    }

    /// What is left of `stream` when the step has ended.
    pub fn end(&mut self, stream: Stream) -> String {
        if self.partial[stream as usize].is_empty() {
            String::new()
        } else {
            self.take(stream, b"\n")
        }
    }

    /// Closes a group that would fold away what Pinfold says next.
    pub fn close(&mut self) -> String {
        if std::mem::take(&mut self.is_in_group) {
            command("endgroup", &[], "")
        } else {
            String::new()
        }
    }

    pub fn warning(&self) -> Option<String> {
        let names = Vec::from_iter(self.withheld.iter().copied()).join(", ");
        (!names.is_empty())
            .then(|| format!("These commands to the runner were not passed on: {names}."))
    }

    /// Every mask is looked for in `text` as it is, so values that overlap are both hidden whole.
    pub fn masked(&self, text: &str) -> String {
        let found = self.masks.iter().flat_map(|mask| text.match_indices(mask));
        let mut hidden = Vec::new();
        for (start, mask) in found {
            hidden.resize(text.len(), false);
            hidden[start..start + mask.len()].fill(true);
        }
        if hidden.is_empty() {
            return text.to_owned();
        }
        let mut out = String::new();
        for (at, c) in text.char_indices() {
            if !hidden[at] {
                out.push(c);
            } else if at == 0 || !hidden[at - 1] {
                out.push_str("***");
            }
        }
        out
    }

    fn line(&mut self, line: &str) -> String {
        let parsed = line.trim_start().strip_prefix("::").and_then(|rest| rest.split_once("::"));
        let (head, data) = parsed.unwrap_or_default();
        let (name, properties) = head.split_once(' ').unwrap_or((head, ""));
        let data = unescape(data.trim_end_matches('\r'));
        if name == "add-mask" {
            return self.add_mask(&data);
        } else if !PASSED.contains(&name) {
            self.withheld.extend(WITHHELD.iter().find(|known| **known == name));
            return self.shown(line) + "\n";
        }
        if name.ends_with("group") {
            self.is_in_group = name == "group";
        }
        let properties = properties.split(',').filter_map(|pair| pair.trim().split_once('='));
        let properties = properties.filter(|(key, _)| PROPERTIES.contains(key));
        let properties = properties.map(|(key, value)| (key, self.shown(&unescape(value))));
        command(name, &Vec::from_iter(properties), &self.shown(&data))
    }

    fn shown(&self, text: &str) -> String {
        inert(&self.masked(text))
    }

    fn add_mask(&mut self, value: &str) -> String {
        let mut out = String::new();
        for line in value.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()) {
            if self.masks.len() < MAX_MASKS {
                self.masks.insert(line.to_owned());
            } else {
                self.withheld.insert("add-mask beyond 1024 values");
            }
            if self.passes_masks {
                out.push_str(&format!("::add-mask::{}\n", line.replace('%', "%25")));
            }
        }
        out
    }
}

fn unescape(text: &str) -> String {
    let escapes = [("%0D", "\r"), ("%0A", "\n"), ("%3A", ":"), ("%2C", ","), ("%25", "%")];
    escapes.iter().fold(text.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
}

/// Puts a backslash into a `::` that begins the line, and into any `##[`. Colours stay. The runner
/// also ends a line at a carriage return, and its comparisons skip invisible characters.
fn inert(line: &str) -> String {
    let mut out = String::with_capacity(line.len() + 1);
    // The last two visible ASCII characters of this line. A line starts with none.
    let mut last = [None; 2];
    for c in line.chars() {
        if matches!((last, c), ([None, Some(':')], ':') | ([Some('#'), Some('#')], '[')) {
            out.push('\\');
        }
        out.push(c);
        match c {
            '\r' => last = [None; 2],
            ' ' if last == [None; 2] => {}
            ' '..='~' => last = [last[1], Some(c)],
            _ => {}
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_output_is_unchanged() {
        let text = "\x1b[32mok\x1b[0m a::b #[test] ## [1.0] : : é\r\n 10%\r 20%\n\n";
        assert_eq!(Log::default().take(Stream::Stdout, text.as_bytes()), text);
    }

    #[test]
    fn masks_that_overlap_or_match_the_stars_hide_once() {
        let text = "::add-mask::*\n::add-mask::**\n::add-mask::abé\n::add-mask::écd\n1 abécd * 2\n";
        assert_eq!(Log::default().take(Stream::Stdout, text.as_bytes()), "1 *** *** 2\n");
    }

    #[test]
    fn no_mix_of_pieces_and_streams_makes_another_command() {
        let pieces = [
            "::",
            ":",
            "#",
            "##[",
            "[",
            "]",
            "\n",
            "\r",
            " ",
            "\u{200b}",
            "\0",
            "\u{a0}",
            "%0A",
            "%0D",
            "set-env",
            "add-mask",
            "warning",
            "::warning::",
            "::error title=",
            "::set-env name=A::",
            ",",
        ];
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..5000 {
            let (mut log, mut out) = (Log::default(), String::new());
            for _ in 0..random.usize(..16) {
                let stream = if random.u8(..4) == 0 { Stream::Stderr } else { Stream::Stdout };
                out += &log.take(stream, pieces[random.usize(..pieces.len())].as_bytes());
            }
            out += &(log.end(Stream::Stdout) + &log.end(Stream::Stderr));
            for line in out.replace(['\u{200b}', '\0'], "").split(['\r', '\n']) {
                match line.trim_start().strip_prefix("::") {
                    Some(rest) => {
                        let name = rest.split([' ', ':']).next().unwrap();
                        assert!(PASSED.contains(&name) && rest.contains("::"), "{out:?}");
                    }
                    None => assert!(!line.contains("##["), "{out:?}"),
                }
            }
        }
    }
}
