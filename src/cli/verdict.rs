//! `pinfold verdict`.

use std::fs::File;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::{CommandOutput, Context};
use crate::report::{Text, count, failed_cases, word};
use crate::tools::proof::cases::grade;
use crate::verdict::{Kind, Outcome};

#[derive(Args)]
pub struct Verdict {
    /// A JSON list of {name, kind, outcome}, or `-` for standard input
    #[arg(value_name = "FILE")]
    cases: PathBuf,
}

impl Verdict {
    pub fn execute(self, context: &Context) -> CommandOutput {
        let graded = match self.cases.to_string_lossy() {
            name if name == "-" => grade("standard input", Ok(std::io::stdin())),
            name => grade(&name, File::open(&self.cases)),
        };
        let code = graded.verdict.exit_code();
        let assertions = graded.cases.iter().filter(|case| case.kind == Kind::Assertion);
        let failed: Vec<_> = assertions
            .clone()
            .filter(|case| case.outcome == Outcome::Fail)
            .map(|case| &case.name)
            .collect();
        let document = json!({"ok": code == 0, "verdict": graded.verdict, "failed_assertions": failed, "cases": graded.cases});
        CommandOutput::either(context.json, code, &document, || {
            let assertions = assertions.count();
            let (controls, assertions) =
                (count(graded.cases.len() - assertions, "control"), count(assertions, "assertion"));
            let mut text =
                Text::of(format_args!("{}: {controls}, {assertions}", word(graded.verdict)));
            failed_cases(&mut text, &graded);
            if [Kind::Control, Kind::Assertion]
                .iter()
                .any(|kind| graded.cases.iter().all(|case| case.kind != *kind))
            {
                text.line("  A verdict needs a control that passed, and an assertion.");
            }
            text
        })
    }
}
