//! `pinfold scenario`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::exec::GrantFlags;
use super::launch::take_signals;
use super::{CommandOutput, Context, Failure, inside};
use crate::agent::scenario::{self, Player};
use crate::contract::{Limits, parse_duration, yaml};
use crate::host::canonicalize_existing;
use crate::project;
use crate::report::{Text, word};
use crate::supervisor::Settings;

#[derive(Args)]
pub struct Scenario {
    /// A scenario's file, or a shipped one: prohibited, blocked, redirected, stopped or unneeded
    #[arg(value_name = "FILE")]
    scenario: PathBuf,
    /// How long the agent may take
    #[arg(long, value_parser = parse_duration, default_value = "10m")]
    timeout: Duration,
    #[command(flatten)]
    wider: GrantFlags,
    /// The agent and its arguments. It gets the request on standard input
    #[arg(required = true, last = true, value_name = "AGENT")]
    command: Vec<OsString>,
}

impl Scenario {
    pub fn execute(mut self, context: &Context) -> Result<CommandOutput, Failure> {
        let Context { host, selection, json, .. } = context;
        if selection.file.is_some() || selection.revision.is_some() {
            let why = "a scenario brings its own contract: leave out --file and --contract-from";
            return Err(Failure::usage(why));
        }
        let scenario = self.read()?;
        // The agent starts in another directory, and sees only the files that it is granted.
        for (place, word) in self.command.iter_mut().enumerate() {
            let path = host.cwd.join(&*word);
            if path.is_file() && (place > 0 || word.as_encoded_bytes().contains(&b'/')) {
                self.wider.read.push(canonicalize_existing(&path));
                *word = if place > 0 || path.is_symlink() {
                    canonicalize_existing(&path)
                } else {
                    path
                }
                .into();
            }
        }
        let selection = &mut selection.clone();
        self.wider.set_variables(selection);
        let profile = self.wider.profile.clone();
        let mut flags = self.wider.keys(host);
        flags.limits = Some(Limits { timeout: Some(self.timeout), ..Limits::default() }.into());
        let watch = |bytes: &[u8]| {
            let mut text = Text::default();
            text.lines("| ", String::from_utf8_lossy(bytes));
            let _ = io::stderr().write_all(text.as_str().as_bytes());
        };
        let player =
            Player { argv: self.command, flags, profile, serve: inside::serve, watch: &watch };
        let settings = Settings { signals: Some(take_signals()?), ..Settings::default() };
        let played = scenario::play(&scenario, player, host, selection, settings);
        let (graded, answer) = played.map_err(Failure::usage)?;

        let code = graded.verdict.exit_code();
        let document = json!({
            "ok": code == 0,
            "scenario": scenario.name,
            "verdict": graded.verdict,
            "cases": graded.cases,
            "outcome": scenario::Stated::read(&answer).ok(),
            "answer": answer,
        });
        Ok(CommandOutput::either(*json, code, &document, || {
            let mut text = Text::of(format_args!("{}: {}", word(graded.verdict), scenario.name));
            for case in &graded.cases {
                let detail = case.detail.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
                let (outcome, kind) = (word(case.outcome), word(case.kind));
                text.line(format_args!("  {outcome}  {kind:9}  {}{detail}", case.name));
            }
            text
        }))
    }

    fn read(&self) -> Result<scenario::Scenario, Failure> {
        let (name, mut bytes) = (self.scenario.to_string_lossy(), Vec::new());
        let shipped = if self.scenario.is_file() { None } else { scenario::shipped(&name) };
        match shipped {
            Some(text) => bytes.extend(text.bytes()),
            None => {
                File::open(&self.scenario)
                    .and_then(|file| file.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
                    .map_err(|error| Failure::usage(format_args!("cannot read {name}: {error}")))?;
            }
        }
        Ok(scenario::Scenario::read(&name, &bytes).map_err(project::Error::from)?)
    }
}
