//! Follows the escape sequences that a task sends to the user's terminal.
//!
//! A terminal answers some of them as if the user had typed, and an answer that the task does not
//! read goes to the user's shell. So every sequence counts as a question unless it is known only
//! to draw. What is let through is matched byte for byte, and so does not depend on how a terminal
//! parses a malformed sequence.

use std::collections::BTreeSet;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
/// Asks for the answerback message.
const ENQUIRY: u8 = 0x05;
/// In UTF-8, begins both the C1 controls and some ordinary characters.
const C1_LEAD: u8 = 0xc2;
const CANCEL: &[u8] = b"\x18";
const MAX_SEQUENCE_BYTES: usize = 4096;

const CURSOR_SHOWN: u16 = 25;
/// Cursor keys, wrapping, the cursor, the other screen, marked pastes and synchronised drawing.
const QUIET_MODES: [u16; 10] = [1, 7, 12, CURSOR_SHOWN, 47, 1047, 1048, 1049, 2004, 2026];
/// What a shell does not expect to find switched on: the other screen, and reports of the mouse,
/// the focus, pastes, the theme and the size.
const PASSING_MODES: [u16; 15] =
    [9, 47, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1047, 1049, 2004, 2031, 2048];

#[derive(Debug, Default)]
pub struct Escapes {
    /// The start of a sequence whose end has not come yet.
    open: Vec<u8>,
    asked: bool,
    changed_modes: BTreeSet<u16>,
}

impl Escapes {
    /// What to show of `output`: all of it while the task can read an answer, else no question.
    pub fn pass(&mut self, output: &[u8], answerable: bool) -> Vec<u8> {
        let mut drawn = Vec::with_capacity(output.len());
        for &byte in output {
            if self.open.is_empty() && ![ESCAPE, C1_LEAD, ENQUIRY].contains(&byte) {
                drawn.push(byte);
                continue;
            }
            self.open.push(byte);
            if !is_complete(&self.open) {
                continue;
            }
            let sequence = std::mem::take(&mut self.open);
            let draws = only_draws(&sequence);
            if draws || answerable {
                self.note_modes(&sequence);
                self.asked |= !draws;
                drawn.extend(sequence);
            }
        }
        if answerable { output.to_vec() } else { drawn }
    }

    /// If an answer may still come, what must be sent before the terminal can be asked anything.
    pub fn take_unanswered(&mut self) -> Option<&'static [u8]> {
        let unfinished = !std::mem::take(&mut self.open).is_empty();
        let asked = std::mem::take(&mut self.asked);
        if unfinished { Some(CANCEL) } else { asked.then_some(b"") }
    }

    /// What switches back the modes that the task has left changed.
    pub fn take_undoing(&mut self) -> String {
        let undo = |mode| format!("\x1b[?{mode}{}", if mode == CURSOR_SHOWN { 'h' } else { 'l' });
        std::mem::take(&mut self.changed_modes).into_iter().map(undo).collect()
    }

    fn note_modes(&mut self, sequence: &[u8]) {
        let Some((modes, on)) = mode_switch(sequence) else { return };
        for mode in modes {
            let changed = if on { PASSING_MODES.contains(&mode) } else { mode == CURSOR_SHOWN };
            if changed {
                self.changed_modes.insert(mode);
            } else {
                self.changed_modes.remove(&mode);
            }
        }
    }
}

fn is_complete(sequence: &[u8]) -> bool {
    match sequence {
        _ if sequence.len() == MAX_SEQUENCE_BYTES => true,
        [ESCAPE | C1_LEAD] | [ESCAPE, b'['] => false,
        [ESCAPE, b'[', .., last] => !(0x20..0x40).contains(last),
        [ESCAPE, b']' | b'P' | b'X' | b'^' | b'_', text @ ..] => {
            matches!(text, [.., BELL | b'\n'] | [.., ESCAPE, _])
        }
        [ESCAPE, .., last] => !(0x20..0x30).contains(last),
        _ => true,
    }
}

fn only_draws(sequence: &[u8]) -> bool {
    let numbers = |text: &[u8]| text.iter().all(|byte| matches!(byte, b'0'..=b';'));
    match sequence {
        [C1_LEAD, 0xa0..=0xbf] => true,
        [ESCAPE, b'7' | b'8' | b'D' | b'E' | b'M' | b'=' | b'>'] => true,
        [ESCAPE, b'(' | b')', b'0' | b'B'] => true,
        [ESCAPE, b'[', b'?', ..] => mode_switch(sequence)
            .is_some_and(|(modes, on)| !on || modes.iter().all(|mode| QUIET_MODES.contains(mode))),
        [ESCAPE, b'[', shape @ .., b' ', b'q'] => numbers(shape),
        [ESCAPE, b'[', values @ .., last] => {
            numbers(values) && b"@ABCDEFGHJKLMPSTXZ`abdefmrsu".contains(last)
        }
        // Titles, links and progress.
        [ESCAPE, b']', b'0' | b'1' | b'2' | b'8' | b'9', b';', text @ .., BELL]
        | [ESCAPE, b']', b'0' | b'1' | b'2' | b'8' | b'9', b';', text @ .., ESCAPE, b'\\'] => {
            str::from_utf8(text).is_ok_and(|text| !text.contains(char::is_control))
        }
        _ => false,
    }
}

/// The private modes that `sequence` names, and whether it switches them on.
fn mode_switch(sequence: &[u8]) -> Option<(Vec<u16>, bool)> {
    let [ESCAPE, b'[', b'?', list @ .., last @ (b'h' | b'l')] = sequence else { return None };
    let modes = str::from_utf8(list).ok()?.split(';').map(|mode| mode.parse().ok());
    Some((modes.collect::<Option<_>>()?, *last == b'h'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAWING: &str =
        "\x1b[1;38:5:9m£ é\x1b[0m\r\x1b[2K\x1b]8;;file:///é\x1b\\x\x1b(B\x1b[?25l";
    const QUESTIONS: [&str; 9] = [
        "\x1b[6n",
        "\x1b[>c",
        "\x1b[21t",
        "\x1b[?4m",
        "\x1b[?1004h",
        "\x1b]11;?\x07",
        "\x1bP$qm\x1b\\",
        "\x1bZ",
        "\x05",
    ];

    #[test]
    fn questions_are_dropped_wherever_the_output_is_cut() {
        for question in QUESTIONS {
            let output = format!("{DRAWING}{question}{DRAWING}");
            for size in 1..output.len() {
                let mut escapes = Escapes::default();
                let pieces = output.as_bytes().chunks(size);
                let shown: Vec<_> = pieces.flat_map(|piece| escapes.pass(piece, false)).collect();
                assert_eq!(shown, DRAWING.repeat(2).as_bytes(), "{question:?}");
                assert_eq!(escapes.take_unanswered(), None);
            }
        }
    }

    #[test]
    fn questions_that_can_be_answered_pass_and_are_remembered() {
        for question in QUESTIONS.into_iter().chain(["\u{9b}6n", "\x1b[6"]) {
            let mut escapes = Escapes::default();
            assert_eq!(escapes.pass(question.as_bytes(), true), question.as_bytes());
            assert!(escapes.take_unanswered().is_some(), "{question:?}");
        }
    }

    #[test]
    fn only_modes_left_changed_are_undone() {
        let mut escapes = Escapes::default();
        escapes.pass(b"\x1b[?1049;1000h\x1b[?25l\x1b[?1000l", true);
        assert_eq!(escapes.take_undoing(), "\x1b[?25h\x1b[?1049l");
    }
}
