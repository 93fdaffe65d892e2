//! Joins the user's terminal to the task's own, so that the task never holds the user's.

mod escapes;
mod raw;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};

use super::locked;
use escapes::Escapes;
use raw::Raw;

/// Lines whose echo is looked for. One more is merely shown twice.
const MAX_ECHOES: usize = 64;

/// The user's terminal, and how much of it the task gets.
#[derive(Clone, Copy, Debug)]
pub struct Outer {
    pub fd: BorrowedFd<'static>,
    /// Where the task's terminal is shown.
    pub screen: BorrowedFd<'static>,
    pub keys: Keys,
}

/// Whichever it has, a task that turns off echo or line editing gets every key meanwhile, unless
/// another program has done so first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// A line after each prompt, for a task whose standard input is something else.
    Prompted,
    /// Whole lines. In a pipeline another program, such as a pager, may own the terminal's mode.
    Lines,
    /// Every key as it is typed. The task's terminal does the echo, editing and signals.
    Raw,
}

#[derive(Debug)]
pub struct Terminal {
    pub outer: Outer,
    pub master: OwnedFd,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    raw: Option<Raw>,
    escapes: Escapes,
    /// Lines that the user's terminal has echoed, and that the task's is about to echo again.
    echoes: Vec<Vec<u8>>,
    /// The last output did not end its line.
    prompting: bool,
    /// What the last keys would have sent to the whole job, had the terminal not been raw.
    typed_signal: Option<i32>,
}

impl Terminal {
    pub fn new(outer: Outer, master: OwnedFd) -> rustix::io::Result<Self> {
        let terminal = Self { outer, master, state: Mutex::default() };
        // Otherwise the settings that can be read are a line editor's or a pager's.
        if terminal.is_foreground() && takes_lines(outer.fd) {
            tcsetattr(&terminal.master, OptionalActions::Now, &tcgetattr(outer.fd)?)?;
        }
        rustix::io::ioctl_fionbio(&terminal.master, true)?;
        terminal.synchronise();
        Ok(terminal)
    }

    /// A terminal that is not Pinfold's controlling one has no job control to defer to.
    fn is_foreground(&self) -> bool {
        tcgetpgrp(self.outer.fd).map_or(true, |group| group == rustix::process::getpgrp())
    }

    /// Copies the window size, and takes raw mode if it is due.
    pub fn synchronise(&self) {
        self.copy_size();
        self.follow(&mut locked(&self.state));
    }

    fn copy_size(&self) {
        let _ = tcgetwinsize(self.outer.fd).and_then(|size| tcsetwinsize(&self.master, size));
    }

    /// Puts the user's terminal in the mode that the task's needs now, and says whether that is raw.
    /// No event announces a change of the task's modes, or `fg` for a job that is already running.
    fn follow(&self, state: &mut State) -> bool {
        let Ok(inner) = tcgetattr(&self.master) else { return false };
        if !self.is_foreground() {
            return false;
        }
        let is_free = || state.raw.is_some() || takes_lines(self.outer.fd);
        if self.outer.keys != Keys::Raw && (is_line_mode(&inner) || !is_free()) {
            self.leave_raw(state);
            return false;
        }
        if state.raw.is_none() {
            self.copy_size();
        }
        state.raw = Raw::enter(self.outer.fd, state.raw.take(), adds_returns(&inner));
        state.raw.is_some()
    }

    fn leave_raw(&self, state: &mut State) {
        let Some(raw) = state.raw.take() else { return };
        if let Some(preface) = state.escapes.take_unanswered()
            && self.is_foreground()
        {
            raw::swallow_answers(self.outer, preface);
        }
        raw.leave(self.outer.fd);
    }

    /// Gives the user's terminal back as it was found.
    pub fn restore(&self) {
        let mut state = locked(&self.state);
        let undoing = state.escapes.take_undoing();
        if !undoing.is_empty() {
            let _ = rustix::io::write(self.outer.screen, undoing.as_bytes());
        }
        self.leave_raw(&mut state);
    }

    /// Whether what is typed now is meant for the task.
    pub fn has_keyboard(&self) -> bool {
        let mut state = locked(&self.state);
        let wants_lines = self.outer.keys == Keys::Lines || state.prompting;
        self.follow(&mut state) || wants_lines && self.is_foreground() && takes_lines(self.outer.fd)
    }

    /// The key that ends input on the task's terminal.
    pub fn end_of_file(&self) -> u8 {
        tcgetattr(&self.master).map_or(4, |settings| settings.special_codes[SpecialCodeIndex::VEOF])
    }

    /// Takes note of keys on their way to the task.
    pub fn typed(&self, keys: &[u8]) {
        let mut state = locked(&self.state);
        state.typed_signal = state.raw.as_ref().and_then(|raw| raw.signal_of(keys));
        if state.raw.is_none() && state.echoes.len() < MAX_ECHOES {
            let ended = keys.strip_suffix(b"\n").map(|line| [line, b"\r\n"].concat());
            state.echoes.push(ended.unwrap_or_else(|| keys.to_vec()));
        }
    }

    /// Whether the last keys stood for this signal.
    pub fn was_typed(&self, signal: i32) -> bool {
        locked(&self.state).typed_signal.take() == Some(signal)
    }

    /// Turns the output of the task's terminal into what the user's is to be sent.
    pub fn present(&self, output: &mut Vec<u8>) {
        let mut state = locked(&self.state);
        let answerable = self.follow(&mut state);
        state.prompting = !output.ends_with(b"\n");
        for echo in std::mem::take(&mut state.echoes) {
            if let Some(start) = output.windows(echo.len()).position(|part| part == echo) {
                output.drain(start..start + echo.len());
            }
        }
        *output = state.escapes.pass(output, answerable);
        if tcgetattr(self.outer.screen).is_ok_and(|screen| adds_returns(&screen)) {
            let is_added = |at: usize| output[at..].starts_with(b"\r\n");
            *output = (0..output.len()).filter(|at| !is_added(*at)).map(|at| output[at]).collect();
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

fn is_line_mode(settings: &Termios) -> bool {
    settings.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
}

fn takes_lines(terminal: BorrowedFd<'_>) -> bool {
    tcgetattr(terminal).is_ok_and(|settings| is_line_mode(&settings))
}

fn adds_returns(settings: &Termios) -> bool {
    settings.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR)
}
