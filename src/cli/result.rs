//! What a command prints and how it exits, whether it worked or not.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::contract::Diagnostics;
use crate::exit;
use crate::project;
use crate::receipt::LedgerError;
use crate::report::Text;

#[derive(Default)]
pub struct CommandOutput {
    pub code: u8,
    pub stdout: Text,
    pub stderr: Text,
}

impl CommandOutput {
    pub fn text(code: u8, stdout: Text) -> Self {
        Self { code, stdout, ..Self::default() }
    }

    pub fn json(code: u8, document: &impl Serialize) -> Self {
        match Text::json(document) {
            Ok(text) => Self::text(code, text),
            Err(error) => {
                Failure::usage(format_args!("cannot write this as JSON: {error}")).execute(true)
            }
        }
    }

    /// The document under `--json`, else the text.
    pub fn either(
        json: bool,
        code: u8,
        document: &impl Serialize,
        text: impl FnOnce() -> Text,
    ) -> Self {
        if json { Self::json(code, document) } else { Self::text(code, text()) }
    }

    /// Prints it, and returns the exit code. A reader that has gone away changes nothing.
    pub fn print(self) -> u8 {
        let _ = io::stderr().write_all(self.stderr.as_str().as_bytes());
        let mut stdout = io::stdout();
        match stdout.write_all(self.stdout.as_str().as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let _ = writeln!(io::stderr(), "pinfold: cannot write to standard output: {error}");
                if self.code == 0 { exit::USAGE } else { self.code }
            }
            _ => self.code,
        }
    }
}

/// A command that could not do its job.
pub struct Failure {
    pub code: u8,
    pub message: String,
    faults: Diagnostics,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string(), faults: Diagnostics::default() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(exit::USAGE, message)
    }

    /// For a check, whose other exit codes are verdicts.
    pub fn learned_nothing(self) -> Self {
        Self { code: exit::USAGE, ..self }
    }

    pub fn execute(self, json: bool) -> CommandOutput {
        let Self { code, message, faults } = self;
        if json {
            let error_count = (faults.errors.len() + faults.omitted).max(1);
            let summary = serde_json::json!({"error_count": error_count, "warn_count": 0});
            let document = serde_json::json!({
                "ok": false, "exit_code": code, "error": message, "errors": faults.errors, "summary": summary,
            });
            return CommandOutput::json(code, &document);
        }
        let mut stderr = Text::default();
        if faults.errors.is_empty() {
            stderr.lines("", format_args!("pinfold: {message}"))
        } else {
            stderr.lines("", message)
        };
        CommandOutput { code, stderr, ..CommandOutput::default() }
    }
}

impl From<project::Error> for Failure {
    fn from(error: project::Error) -> Self {
        let failure = Self::new(error.exit_code(), &error);
        match error {
            project::Error::Invalid(faults) => Self { faults, ..failure },
            _ => failure,
        }
    }
}

impl From<crate::admit::approval::Error> for Failure {
    fn from(error: crate::admit::approval::Error) -> Self {
        project::Error::from(error).into()
    }
}

impl From<LedgerError> for Failure {
    fn from(error: LedgerError) -> Self {
        Self::usage(error)
    }
}

/// Help, the version, or a mistake on the command line.
pub fn of_parser(error: &clap::Error, json: bool) -> CommandOutput {
    let mut text = Text::default();
    text.lines("", error.render());
    match (error.use_stderr(), json) {
        (false, _) => CommandOutput::text(0, text),
        (true, true) => Failure::usage(text.as_str().trim()).execute(true),
        (true, false) => {
            CommandOutput { code: exit::USAGE, stderr: text, ..CommandOutput::default() }
        }
    }
}
